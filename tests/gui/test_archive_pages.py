"""The Browse, Clusters and Review pages, and the store's exports, in a window."""

import numpy as np
import pytest
from gui_driver import click_widget, make_texture, press_button, run_menu_action, wait_until_idle
from PIL import Image
from qtpy.QtCore import QPoint, Qt
from qtpy.QtGui import QDesktopServices
from qtpy.QtTest import QTest

import napari_runlength_cbir as cbir
from napari_runlength_cbir.gui.layers.cluster_layer import CLUSTERS
from napari_runlength_cbir.gui.layers.image_choices import HIT
from napari_runlength_cbir.gui.layers.roles import find_layer
from napari_runlength_cbir.gui.widgets.store_exports import DatasetDialog

LEFT_BUTTON, NO_MODIFIER = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier


@pytest.fixture
def labelled_store(labelled_directory):
    with cbir.Store() as store:
        store.add(labelled_directory / "images", labelled_directory / "labels.csv")
        yield store


def click_cell(grid, row, column, modifier=NO_MODIFIER):
    point = grid.visualRect(grid.model().index(row, column)).center()
    QTest.mouseClick(grid.viewport(), LEFT_BUTTON, modifier, point)


def list_labels(store):
    return [item.label for item in store.items()]


def test_grid_relabels_and_map_selects(viewer, labelled_store, dock):
    panel, original = dock["Browse"], list_labels(labelled_store)
    wait_until_idle(dock)
    assert panel.model.items.get_thumbnail(11) is not None
    assert "Select some" in press_button(panel, panel.relabel_button)
    click_cell(panel.grid, 0, 1)
    click_cell(panel.grid, 2, 3, Qt.KeyboardModifier.ControlModifier)
    panel.label.setText("<b>new")
    assert press_button(panel, panel.relabel_button) == "Labelled 2 items as <b>new."
    relabelled_ids = sorted(item.id for item in labelled_store.items() if item.label == "<b>new")
    assert relabelled_ids == panel.model.items.ids[[1, 11]].tolist()
    assert panel.model.items.get_item(1).label == "<b>new"

    press_button(panel, panel.map_button)
    view, embedding = panel.map.view, panel.session.archive.analysis.embedding
    assert "&lt;b&gt;new" in panel.map.legend.text()
    middle, bottom = view.width() // 2, view.height() - 1
    QTest.mousePress(view, LEFT_BUTTON, NO_MODIFIER, QPoint(1, 1))
    for x, y in ((middle, 1), (middle, bottom), (1, bottom)):
        QTest.mouseMove(view, QPoint(x, y))
    QTest.mouseRelease(view, LEFT_BUTTON, NO_MODIFIER, QPoint(1, bottom))
    wait_until_idle(dock)
    expected = embedding.item_ids[embedding.coordinates[:, 0] < 0.5]
    assert len(expected) and panel.model.items.ids.tolist() == expected.tolist()
    x, y = 6 + embedding.coordinates[4] * (view.width() - 12, view.height() - 12)
    QTest.mouseClick(view, LEFT_BUTTON, NO_MODIFIER, QPoint(round(x), round(y)))
    wait_until_idle(dock)
    assert labelled_store.items(embedding.item_ids[4:5])[0].name in find_layer(viewer, HIT).name
    assert panel.session.selection.get_plane().layer is find_layer(viewer, HIT)
    press_button(panel, panel.undo_button)
    assert list_labels(labelled_store) == original


def test_cluster_becomes_label_layer_and_class(viewer, labelled_store, dock):
    panel = dock["Clusters"]
    panel.count.setValue(2)
    press_button(panel, panel.find_button)
    viewer.add_image(
        np.hstack([make_texture(seed, (192, 192), g) for seed, g in enumerate((2, 12))])
    )
    wait_until_idle(dock)
    press_button(panel, panel.paint_button)
    left, right = find_layer(viewer, CLUSTERS).data[0, [0, -1]].tolist()
    assert {left, right} == {1, 2}
    extents = [layer.extent.world for layer in (find_layer(viewer, CLUSTERS), viewer.layers[0])]
    np.testing.assert_allclose(*extents)

    annotation = panel.session.annotation
    annotation.annotations.add_annotations(
        cbir.Annotation(cbir.Region.from_box((0, 0, 9, 9)), "mine")
    )
    click_cell(panel.grid, left - 1, 0)
    panel.name.setText("dense")
    assert "class dense" in run_menu_action(panel, panel.action_button, "Start a class")
    values = annotation.annotations.snapshot.rasterize((0, 0, 192, 384))
    expected = [annotation.classes["mine"].value, annotation.classes["dense"].value, 0]
    assert values[[4, 100, 100], [4, 50, 300]].tolist() == expected
    assert (
        run_menu_action(panel, panel.action_button, "Relabel all") == "Labelled 6 items as dense."
    )
    assert set(list_labels(labelled_store)) == {"dense", "coarse"}
    run_menu_action(panel, panel.action_button, "Browse")
    assert dock.panels["Browse"].isVisible() and len(dock["Browse"].model.items.ids) == 6
    assert find_layer(viewer, CLUSTERS).visible
    viewer.add_image(make_texture())
    assert not find_layer(viewer, CLUSTERS).visible


def test_review_keys_confusion_cell_and_hit_relabelling(
    viewer, labelled_store, labelled_directory, dock, choose_button, type_replies
):
    labelled_store.relabel(labelled_store.files("04.png"), label="coarse")
    panel = dock["Evaluate"]
    panel.options.top.value = 2
    press_button(panel, panel.evaluate_button)
    panel.view_chooser.setCurrentIndex(1)
    panel.table.itemDoubleClicked.emit(panel.table.topLevelItem(0), 2)
    wait_until_idle(dock)
    assert [i.name for i in labelled_store.items(dock["Browse"].model.items.ids)] == ["04.png"]

    panel = dock["Review"]
    press_button(panel, panel.find_button)
    for key, label, index in (("y", "fine", 1), ("u", "coarse", 0), ("n", "coarse", 1)):
        QTest.keyClick(panel.grid, key)
        wait_until_idle(dock)
        assert (labelled_store.files("04.png")[0].label, panel.model.index) == (label, index)

    with Image.open(labelled_directory / "images" / "coarse" / "01.png") as image:
        image.rotate(90).save(labelled_directory / "copy.png")
    labelled_store.add(labelled_directory / "copy.png")
    panel.kind.setCurrentText("Duplicates")
    press_button(panel, panel.find_button)
    for answer, item_count in (("Cancel", 13), ("Remove", 12)):
        questions = choose_button(answer)
        press_button(panel, panel.accept_button)
        assert "copy.png" in questions[0] and len(labelled_store) == item_count

    viewer.add_image(make_texture(50, (96, 96), 12))
    panel = dock["Search"]
    press_button(panel, panel.search_button)
    panel.gallery.setCurrentRow(2)
    type_replies("rare")
    for action, label in (("Relabel", "rare"), ("Undo the last relabelling", "coarse")):
        run_menu_action(panel, panel.more_button, action)
        assert panel.gallery.currentItem().text().startswith(f"3. {label}")
        assert labelled_store.items([panel.model.result.hits[2].id])[0].label == label


def test_grid_of_a_million_items_reads_only_visible_rows(labelled_store, dock):
    panel, requests = dock["Browse"], []
    wait_until_idle(dock)
    panel.model.items.request_rows = lambda start, stop: requests.append((start, stop))
    panel.model.items.set_ids(np.arange(1_000_000))
    wait_until_idle(dock)
    panel.grid.scrollToBottom()
    panel.grid.selectAll()
    wait_until_idle(dock)
    assert requests[-1][1] >= 1_000_000 and max(stop - start for start, stop in requests) < 50
    assert len(panel.grid.get_selected_rows()) == 1_000_000
    click_widget(panel.grid.viewport())
    assert len(panel.grid.get_selected_rows()) == 1


def test_audit_and_dataset_are_exported(
    labelled_store, dock, choose_paths, choose_button, tmp_path, monkeypatch
):
    panel, opened_urls = dock["Store"], []
    monkeypatch.setattr(QDesktopServices, "openUrl", opened_urls.append)
    path = choose_paths(tmp_path / "audit.html")
    assert run_menu_action(panel, panel.store_button, "Audit") == f"Saved {path}"
    assert "coarse" in path.read_text("utf-8") and len(opened_urls) == 1

    monkeypatch.setattr(DatasetDialog, "exec", lambda dialog: dialog.tile_size.setValue(64) or True)
    directory, questions = choose_paths(tmp_path / "dataset"), choose_button("Replace")
    directory.mkdir()
    for question_count in (0, 1):
        assert run_menu_action(panel, panel.store_button, "Export").startswith("Exported 12 images")
        assert len(questions) == question_count
    assert {Image.open(path).size for path in directory.rglob("*.png")} == {(64, 64)}
