"""The Evaluate tab, in a window."""

import csv

import pytest
from gui_driver import make_texture, press_button, run_menu_action
from PIL import Image
from qtpy.QtGui import QDesktopServices

import napari_runlength_cbir as cbir
from napari_runlength_cbir.gui.models.store_handle import StoreHandle
from napari_runlength_cbir.gui.widgets.evaluate import EvaluateWidget

GRAINS = {"<b>fine</b>": 1, "coarse": 8, "medium": 3}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    rows = [("path", "label", "case")]
    for label, grain in GRAINS.items():
        for seed in range(8):
            name = f"{grain}-{seed}.png"
            Image.fromarray(make_texture(seed, (48, 48), grain)).save(directory / name)
            rows.append((name, label, f"{grain}/{seed // 2}"))
    with (directory / "labels.csv").open("w", newline="") as table:
        csv.writer(table).writerows(rows)
    with cbir.Store(directory / "store.cbir", "histogram") as store:
        store.add(directory, labels=directory / "labels.csv")
        yield store


@pytest.fixture
def panel(viewer, store):
    panel = EvaluateWidget(viewer)
    viewer.window.add_dock_widget(panel, name="Evaluate")
    panel.session.store.use_store(StoreHandle(store.path))
    return panel


def read_column(panel, index):
    table = panel.table
    return [table.topLevelItem(row).text(index) for row in range(table.topLevelItemCount())]


def test_scores_are_shown_merged_and_exported(panel, store, choose_paths, tmp_path, monkeypatch):
    panel.options.top.value = 4
    status = press_button(panel, panel.evaluate_button)
    expected = cbir.evaluate(store, 4).results[0]
    assert f"{expected.overall['precision']:.0%} of the hits are right" in status
    assert read_column(panel, 0) == [*GRAINS, "All labels"]
    precisions = [f"{scores['precision']:.3f}" for scores in expected.classes.values()]
    assert read_column(panel, 1)[:3] == precisions
    assert panel.plot.isVisible() and not panel.merge_button.isEnabled()

    for row in (1, 2):
        panel.table.topLevelItem(row).setSelected(True)
    press_button(panel, panel.merge_button)
    assert read_column(panel, 0) == ["<b>fine</b>", "coarse + medium", "All labels"]

    opened_urls = []
    monkeypatch.setattr(QDesktopServices, "openUrl", opened_urls.append)
    for action, name, text in (
        ("Scores", "scores.csv", "coarse + medium"),
        ("Report", "report.html", "&lt;b&gt;fine&lt;/b&gt;"),
    ):
        path = choose_paths(tmp_path / name)
        run_menu_action(panel, panel.export_button, action)
        assert text in path.read_text("utf-8-sig")
    assert len(opened_urls) == 1

    assert panel.merge_button.text() == "Unmerge"
    press_button(panel, panel.merge_button)
    assert read_column(panel, 0) == [*GRAINS, "All labels"]
    panel.session.store.use_store(StoreHandle(tmp_path / "other.cbir"))
    assert not read_column(panel, 0) and not panel.export_button.isVisible()


def test_methods_rankings_and_feedback_are_compared(panel):
    options = panel.options
    options.top.value = 3
    options.methods.value = options.rankings.value = options.feedback.value = True
    press_button(panel, panel.evaluate_button)
    evaluation, methods = panel.model.evaluation, ("histogram", "multiscale", "zheng")
    assert [result.name for result in evaluation.results] == [
        method + ranking for method in methods for ranking in ("", " (labels)")
    ]
    assert len(read_column(panel, 0)) == len(panel.plot.item.listDataItems()) == 6
    for index in range(panel.view_chooser.count()):
        panel.view_chooser.setCurrentIndex(index)
        assert not panel.grab().isNull() and read_column(panel, 1)
    assert read_column(panel, 0) == list(evaluation.feedback) and "rfdt" in read_column(panel, 0)
