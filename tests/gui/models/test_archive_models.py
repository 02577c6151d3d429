"""Browsing, clustering, relabelling and reviewing a store, without a window."""

import numpy as np
import pytest
from PIL import Image

import napari_runlength_cbir as cbir
from napari_runlength_cbir.errors import CbirError
from napari_runlength_cbir.gui.models import browser, review
from napari_runlength_cbir.gui.models.archive import ArchiveModels
from napari_runlength_cbir.gui.models.store_handle import StoreHandle


@pytest.fixture
def labelled_store(labelled_directory):
    with cbir.Store() as store:
        store.add(labelled_directory / "images", labelled_directory / "labels.csv")
        yield store


@pytest.fixture
def archive_models(labelled_store, loop, store_model):
    models = ArchiveModels(store_model, loop.dispatch)
    models.analysis.load_catalog()
    store_model.refresh_summary()
    loop.run_until_idle()
    return models


def read_labels(store):
    return {item.name: item.label for item in store.items()}


def test_filters_and_undo_follow_the_labels(loop, runner, labelled_store, archive_models):
    def list_names(*arguments):
        model.set_filter(browser.ItemFilter(*arguments))
        loop.run_until_idle()
        return sorted(item.name[:2] for item in labelled_store.items(model.items.ids))

    model, labels, original = (
        archive_models.browser,
        archive_models.labels,
        read_labels(labelled_store),
    )
    assert len(model.items.ids) == 12
    assert list_names(browser.CASE, "case 1") == ["04", "05", "06", "07"]
    assert list_names(browser.FILE, "1") == ["01", "10", "11"]
    assert not list_names(browser.UNLABELLED) and not list_names(browser.CLUSTER, "1")
    assert list_names(browser.LABEL, "FIN") == ["00", "02", "04", "06", "08", "10"]
    model.items.request_rows(0, 2)
    loop.run_until_idle()
    item = model.items.get_item(1)
    np.testing.assert_array_equal(model.items.get_thumbnail(1), labelled_store.picture(item, 96))
    assert model.items.get_item(2) is None

    ids = model.items.ids[:2]
    labels.relabel_items(lambda _: ids, "other", runner.set_status)
    with pytest.raises(CbirError, match="still being saved"):
        labels.relabel_items(lambda _: ids, "lost", runner.set_status)
    loop.run_until_idle()
    assert runner.status == "Labelled 2 items as other." and len(model.items.ids) == 4
    labels.undo_edit(runner.set_status)
    loop.run_until_idle()
    assert read_labels(labelled_store) == original and len(model.items.ids) == 6
    assert not labels.can_undo


def test_map_and_clusters_last_until_items_change(
    loop, runner, store_model, labelled_store, archive_models, tmp_path
):
    analysis, model = archive_models.analysis, archive_models.browser
    labelled_store.relabel(labelled_store.files(), label="")
    analysis.compute_embedding()
    analysis.compute_clusters(2)
    loop.run_until_idle()
    points, ids = analysis.embedding.coordinates, analysis.embedding.item_ids
    model.select_polygon([(-1, -1), (0.5, -1), (0.5, 2), (-1, 2)])
    loop.run_until_idle()
    assert model.items.ids.tolist() == ids[points[:, 0] <= 0.5].tolist()
    assert model.find_nearest_item(points[3], 0.001) == ids[3]
    assert model.find_nearest_item((5, 5), 0.1) is None

    first, *others = labelled_store.items(analysis.clusters.get_item_ids(1))
    labelled_store.relabel(first, label="set after clustering")
    selector = analysis.create_cluster_selector(1, unlabelled_only=True)
    archive_models.labels.relabel_items(selector, "named", runner.set_status)
    loop.run_until_idle()
    labels = read_labels(labelled_store)
    assert labels[first.name] == "set after clustering"
    assert {name for name in labels if labels[name] == "named"} == {item.name for item in others}
    assert analysis.clusters is not None and analysis.embedding is not None

    labelled_store.remove(first)
    store_model.refresh_summary()
    loop.run_until_idle()
    assert analysis.clusters is None and analysis.embedding is None
    store_model.use_store(StoreHandle(tmp_path / "other.cbir"))
    assert not len(model.items.ids) and not archive_models.labels.can_undo


def test_label_error_is_accepted_and_undone(
    loop, runner, store_model, labelled_store, archive_models
):
    labelled_store.relabel(labelled_store.files("04.png"), label="coarse")
    model = review.ReviewModel(store_model, archive_models.labels, runner)
    model.start_review(review.LABEL_ERRORS)
    loop.run_until_idle()
    assert model.current_finding.items[0].name == "04.png"
    for action, expected in (
        (model.accept_suggestion, ("fine", 1)),
        (model.undo_edit, ("coarse", 0)),
    ):
        action()
        loop.run_until_idle()
        assert (read_labels(labelled_store)["04.png"], model.index) == expected
    model.move_by(1000)
    assert model.current_finding is None and "last one" in runner.status


def test_conflicting_duplicate_is_removed_only_if_selected(
    loop, runner, store_model, labelled_store, labelled_directory, archive_models
):
    with Image.open(labelled_directory / "images" / "coarse" / "01.png") as image:
        image.rotate(90).save(copy_path := labelled_directory / "copy.png")
    labelled_store.add(copy_path, label="fine", case="case 9")
    model = review.ReviewModel(store_model, archive_models.labels, runner)
    model.start_review(review.DUPLICATES)
    loop.run_until_idle()
    assert "labels differ: coarse, fine" in model.current_finding.description
    for rows in ([], [0, 1]):
        with pytest.raises(CbirError, match="elect"):
            model.select_removable_items(rows)
    model.remove_items(model.select_removable_items([1]))
    loop.run_until_idle()
    assert len(labelled_store) == 12 and not labelled_store.files("copy") and copy_path.exists()
