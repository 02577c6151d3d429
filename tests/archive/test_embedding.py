import csv

import numpy as np
import pytest
from scipy.spatial import KDTree
from sklearn.metrics import adjusted_rand_score
from synthetic_archives import make_tissue

from napari_runlength_cbir.errors import ArgumentError


@pytest.mark.parametrize("landmarks", [15, 1500])
def test_map_is_repeatable_and_keeps_each_tissue_together(labelled_store, landmarks):
    previews = []
    embedding = labelled_store.compute_embedding(landmarks, on_preview=previews.append)
    points = np.asarray(embedding)
    assert points.shape == previews[0].coordinates.shape == (30, 2)
    assert (points.min(), points.max()) == pytest.approx((0, 1), abs=1e-6)
    labels = np.array([item.label for item in labelled_store.items(embedding.item_ids)])
    assert (labels[KDTree(points).query(points, 4)[1]] == labels[:, None]).all()
    np.testing.assert_array_equal(labelled_store.compute_embedding(landmarks), points)


def test_lasso_selects_the_enclosed_items(labelled_store):
    embedding = labelled_store.compute_embedding()
    selected = embedding.select_polygon([(-1, -1), (0.5, -1), (0.5, 2), (-1, 2)])
    assert selected.tolist() == embedding.item_ids[embedding.coordinates[:, 0] <= 0.5].tolist()
    assert 0 < len(selected) < 30
    assert len(embedding.select_polygon([(0, 0), (1, 1)])) == 0
    with pytest.raises(ArgumentError, match="vertices"):
        embedding.select_polygon([1, 2, 3])


def test_table_has_each_items_position(labelled_store, tmp_path):
    embedding = labelled_store.compute_embedding()
    embedding.write_csv(tmp_path / "map.csv")
    rows = list(csv.DictReader((tmp_path / "map.csv").read_text("utf-8-sig").splitlines()))
    items = labelled_store.items([int(row["id"]) for row in rows])
    assert [(row["label"], row["case"]) for row in rows] == [(i.label, i.case) for i in items]
    np.testing.assert_allclose([[float(r["x"]), float(r["y"])] for r in rows], embedding, atol=1e-6)


@pytest.mark.parametrize("method", ["multiscale", "zheng"])
@pytest.mark.parametrize("seeds", [[0], [0, 1], [0] * 17])
def test_tiny_and_constant_stores_have_finite_results(index_images, method, seeds):
    store = index_images({f"{i}.png": make_tissue(1, s) for i, s in enumerate(seeds)}, method)
    assert np.isfinite(store.compute_embedding()).all()
    assert len(store.compute_clusters()) == len(set(seeds))
    assert store.find_outliers() == []


def test_clusters_recover_the_tissues_without_labels(labelled_store):
    labels = {item.id: item.label for item in labelled_store.items()}
    labelled = labelled_store.compute_clusters(3)
    labelled_store.relabel(labelled_store.files(), label="")
    clusters = labelled_store.compute_clusters(3)
    np.testing.assert_array_equal(clusters.assignments, labelled.assignments)
    assert adjusted_rand_score([labels[i] for i in clusters.item_ids], clusters.assignments) == 1
    assert clusters.sizes == {1: 10, 2: 10, 3: 10}
    typical_ids = clusters.get_typical_ids(2, 4)
    assert typical_ids.tolist() == clusters.get_item_ids(2)[:4].tolist()
    assert labelled.count_labels(2) == {labels[typical_ids[0]]: 10}
    assert len(labelled.get_item_ids(2, unlabelled_only=True)) == 0
    with pytest.raises(ArgumentError, match="cluster"):
        clusters.get_item_ids(4)


def test_clusters_are_painted_on_stored_and_new_images(index_images, two_tissue_image):
    store = index_images({"a.png": two_tissue_image, "b.png": two_tissue_image[::-1]}, tile=64)
    clusters = store.compute_clusters(2)
    stored = store.paint_clusters(clusters, store.files()[0].path)
    left, right = stored.labels[0, [0, 3]]
    assert {left, right} == {1, 2}
    assert (stored.cell_size, stored.labels.tolist()) == (64, [[left, left, right, right]] * 4)
    mirrored = store.paint_clusters(clusters, two_tissue_image[:240, ::-1])
    np.testing.assert_array_equal(mirrored.labels, stored.labels[:, ::-1])
    boxes = {annotation.label: annotation.region.box for annotation in mirrored.to_annotations()}
    assert boxes == {f"cluster {right}": (0, 0, 240, 128), f"cluster {left}": (0, 128, 240, 128)}
