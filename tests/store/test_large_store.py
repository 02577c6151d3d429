"""The optimizations for large stores, on one that spans two blocks of vectors."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from synthetic_archives import make_tissue, save_image

from napari_runlength_cbir import Store
from napari_runlength_cbir.search import metric_learning
from napari_runlength_cbir.search.lower_bound_index import LowerBoundIndex
from napari_runlength_cbir.search.unit_vectors import normalize_rows, to_fixed_point
from napari_runlength_cbir.store import metric, query, snapshot


@given(seed=st.integers(0, 999), decay=st.sampled_from([0, 0.1, 2]), step=st.integers(1, 2500))
def test_lower_bounds_hold_as_the_index_grows(seed, decay, step):
    rng = np.random.default_rng(seed)
    points = normalize_rows(rng.normal(size=(2500, 64)) * np.exp(-decay * np.arange(64)))
    points[1] = -points[0]
    vectors, index = to_fixed_point(points), LowerBoundIndex(2500)
    index.compute_lower_bounds(vectors[0], vectors[:step])
    for rows in [0], [2, 3, 4]:
        distances = np.linalg.norm(points - points[rows].mean(axis=0), axis=1)
        bounds = index.compute_lower_bounds(vectors[rows].mean(axis=0), vectors)
        assert (bounds <= distances).all()
        assert not decay or np.median(distances - bounds) < 0.06


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("large")
    with (
        patch.object(metric, "MAX_FIT_ITEMS", 1000),
        patch.object(metric_learning, "_MAX_NEIGHBOUR_ITEMS", 256),  # too few for graph smoothing
        patch.object(snapshot, "MAX_FIT_ITEMS", 1000),
        patch.object(snapshot, "MIN_INDEXED_ITEMS", 1000),
    ):
        store = Store(directory / "store")
        for n in range(18):  # Searching in between makes the vectors and the index grow in place.
            path = save_image(directory / f"{n}.bmp", make_tissue(n % 5, n, (512, 512)))
            store.add(path, tile=32, case=f"c{n % 3}")
            store.query(make_tissue(shape=(32, 32)))
        assert len(store) > 4096
        yield store


@given(
    kind=st.integers(0, 4),
    top=st.none() | st.integers(1, 30),
    within=st.none() | st.floats(0, 1),
    per_file=st.none() | st.integers(1, 3),
    exclude_case=st.sampled_from([None, "c1", ["c0", "c1", "c2"]]),
)
def test_lower_bound_index_changes_no_hit(store, kind, **options):
    query = store.prepare(make_tissue(kind, 99, (32, 32)))
    hits = store.query(query, **options)
    with patch.object(snapshot, "MIN_INDEXED_ITEMS", 10**9):
        assert hits == Store(store.path).query(query, **options)


def test_lower_bounds_exclude_most_items(store):
    counts, candidates = [], query.QueryFilter.select_candidates

    def count_candidates(*arguments):
        counts.append(len(indices := candidates(*arguments)))
        return indices

    with patch.object(query.QueryFilter, "select_candidates", count_candidates):
        store.query(make_tissue(2, 99, (32, 32)))
    assert 10 <= counts[0] < len(store) // 8


def test_lower_bound_index_changes_no_feedback_hit(store):
    hits = store.query(query := make_tissue(1, 99, (32, 32)))
    judgements = {"relevant": hits[:3], "irrelevant": hits[3:]}
    refined_hits = store.query(query, **judgements)
    with patch.object(snapshot, "MIN_INDEXED_ITEMS", 10**9):
        assert refined_hits == store.query(query, **judgements)
    assert not store.check()["damage"]
