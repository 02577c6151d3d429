"""The per-user cache of the ranking by labels."""

import numpy as np
import pytest

import napari_runlength_cbir as cbir
from napari_runlength_cbir.store import label_ranking_cache, snapshot


@pytest.fixture
def fits(monkeypatch):
    """The training sets of all fits, with the cache enabled for a store of any size."""
    training_sets, fit_label_ranker = [], snapshot.fit_label_ranker

    def record_fit(training):
        training_sets.append(training)
        return fit_label_ranker(training)

    monkeypatch.setattr(label_ranking_cache, "_MIN_CACHED_ITEMS", 1)
    monkeypatch.setattr(snapshot, "fit_label_ranker", record_fit)
    return training_sets


def query_reopened_store(path):
    with cbir.Store(path) as store:
        return [(hit.id, hit.distance) for hit in store.query(store.items()[0], ranking="labels")]


@pytest.mark.parametrize("method", ["multiscale", "zheng", "assert"])
def test_cached_ranking_gives_same_hits_without_fit(method, tmp_path, image_directory, fits):
    with cbir.Store(path := tmp_path / "store.cbir", method=method) as store:
        store.add(image_directory, image_directory / "labels.csv")
    contents = path.read_bytes()
    assert query_reopened_store(path) == query_reopened_store(path)
    assert len(fits) == 1
    assert path.read_bytes() == contents


def test_each_edit_refits_and_old_files_are_deleted(store, fits, user_directory):
    items = store.items()
    for item in items[:4]:
        store.relabel(item, label="revised")
        query_reopened_store(store.path)
    store.remove(items[-1])
    query_reopened_store(store.path)
    assert len(fits) == 5
    paths = list((user_directory / "cache").iterdir())
    assert len(paths) == 4
    with np.load(paths[0]) as archive:
        assert {archive[name].dtype.kind for name in archive} == {"f", "i"}


def test_damaged_cache_file_is_replaced(store, fits, user_directory):
    expected = query_reopened_store(store.path)
    (path,) = (user_directory / "cache").iterdir()
    data = path.read_bytes()
    middle = len(data) // 2
    for damaged in (b"", data[:middle], data[:middle] + b"\xff" * 8 + data[middle + 8 :]):
        path.write_bytes(damaged)
        assert query_reopened_store(store.path) == expected
    assert query_reopened_store(store.path) == expected
    assert len(fits) == 4


def test_query_succeeds_without_writable_cache(store, fits, user_directory):
    (user_directory / "cache").touch()
    assert query_reopened_store(store.path) == query_reopened_store(store.path)
    assert len(fits) == 2
