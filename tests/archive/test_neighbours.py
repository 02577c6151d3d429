import numpy as np
import pytest
from scipy.spatial import KDTree

from napari_runlength_cbir.archive import neighbours


@pytest.mark.parametrize(("reference_count", "count"), [(300, 5), (3, 5), (1, 1)])
def test_find_nearest_matches_a_kd_tree(reference_count, count):
    rng = np.random.default_rng(0)
    queries, references = (rng.random((n, 6), np.float32) for n in (2000, reference_count))
    indices, distances = neighbours.find_nearest(queries, references, count)
    ranks = range(1, min(count, reference_count) + 1)
    expected_distances, expected_indices = KDTree(references).query(queries, list(ranks))
    np.testing.assert_allclose(distances, expected_distances, atol=1e-4)
    assert np.mean(indices == expected_indices) > 0.999


def test_approximate_graph_finds_close_pairs_and_most_neighbours(monkeypatch):
    monkeypatch.setattr(neighbours, "MAX_EXACT_POINTS", 1000)
    monkeypatch.setattr(neighbours, "_CELL_SIZE", 100)
    rng = np.random.default_rng(0)
    points = rng.normal(size=(5000, 6)).astype(np.float32)
    points[:100] = points[100:200] + rng.normal(0, 0.01, (100, 6))
    indices, distances = neighbours.build_neighbour_graph(points, 4)
    assert indices[:100, 1].tolist() == list(range(100, 200))
    assert np.mean(indices == KDTree(points).query(points, 4)[1]) > 0.9
    expected = np.linalg.norm(points[:, None] - points[indices], axis=2)
    np.testing.assert_allclose(distances, expected, atol=5e-3)


def test_graph_pads_missing_neighbours_with_the_point_itself():
    indices, distances = neighbours.build_neighbour_graph(np.eye(2, dtype=np.float32), 3)
    assert indices.tolist() == [[0, 1, 0], [1, 0, 1]]
    assert np.isinf(distances[:, 2]).all()
