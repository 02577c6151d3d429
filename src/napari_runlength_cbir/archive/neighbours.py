"""Nearest neighbours of many points at once: exact, or approximate with an inverted file."""

from collections.abc import Iterator
from threading import Event, Lock

import numpy as np
from numpy.typing import NDArray

from ..concurrency import ProgressCallback, ignore_progress, map_ordered, raise_if_cancelled
from ..import_lock import SKLEARN_IMPORT_LOCK
from ..search.blas import limit_blas_threads
from ..search.top_k import pop_row_maxima
from .vectors import Points, sample_rows

type Neighbours = tuple[NDArray[np.int32], Points]
"""(points, count) row indices and Euclidean distances, nearest first."""

MAX_EXACT_POINTS = 16_384
_BLOCK_ELEMENTS = 2**18  # of a similarity matrix that fits the CPU cache
_CELL_SIZE = 512
_MAX_CELLS = 2048
_PROBE_COUNT = 4
_KMEANS_SAMPLES_PER_CELL = 24
_thread_limit_lock = Lock()


def find_nearest(queries: Points, references: Points, count: int) -> Neighbours:
    """Find the nearest references of each query by exhaustive search.

    Parameters
    ----------
    queries, references
        (queries, width) and (references, width).
    count
        Neighbours per query. It is reduced to the number of references.

    Returns
    -------
    Neighbours
        Ties go to the earlier reference.
    """
    count = min(count, len(references))
    indices = np.empty((len(queries), count), np.int32)
    scores = np.empty((len(queries), count), np.float32)
    offsets = np.einsum("ij,ij->i", references, references) / 2
    batch_size = max(16, _BLOCK_ELEMENTS // len(references))
    for start in range(0, len(queries), batch_size):
        batch = np.s_[start : start + batch_size]
        similarity = queries[batch] @ references.T
        similarity -= offsets
        indices[batch], scores[batch] = pop_row_maxima(similarity, count)
    squared_distances = np.einsum("ij,ij->i", queries, queries)[:, None] - 2 * scores
    return indices, np.sqrt(squared_distances.clip(0))


def fit_centroids(points: Points, count: int, *, fast: bool = False) -> Points:
    """Run seeded k-means on one thread, so that the thread count cannot change the result.

    Parameters
    ----------
    points
        (points, width), of which at least `count` are distinct.
    count
        The number of centroids.
    fast
        Run a few iterations from one random start.

    Returns
    -------
    numpy.ndarray
        (count, width).
    """
    with SKLEARN_IMPORT_LOCK:
        from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    options = {"init": "random", "n_init": 1, "max_iter": 6} if fast else {"n_init": 4}
    with _thread_limit_lock, limit_blas_threads(), threadpool_limits(1, "openmp"):
        model = KMeans(count, random_state=0, **options).fit(points)
    return np.asarray(model.cluster_centers_, np.float32)


@limit_blas_threads()
def build_neighbour_graph(
    points: Points,
    count: int,
    progress: ProgressCallback = ignore_progress,
    stop: Event | None = None,
) -> Neighbours:
    """Find the nearest points of each point, which normally include itself.

    Above `MAX_EXACT_POINTS`, the points are partitioned by k-means, and each is compared only
    with those of its four nearest cells.

    Parameters
    ----------
    points
        (points, width), distinct.
    count
        Neighbours per point.
    progress, stop
        A progress callback, and an event that cancels.

    Returns
    -------
    Neighbours
        A missing neighbour is the point's own index, at an infinite distance.
    """
    indices = np.repeat(np.arange(len(points), dtype=np.int32)[:, None], count, axis=1)
    distances = np.full((len(points), count), np.inf, np.float32)

    def search_cell(
        cell: tuple[NDArray[np.intp], NDArray[np.intp]],
    ) -> tuple[NDArray[np.intp], NDArray[np.intp], Points]:
        queries, members = cell
        nearest, cell_distances = find_nearest(points[queries], points[members], count)
        return queries, members[nearest], cell_distances

    probe_count = _PROBE_COUNT if len(points) > MAX_EXACT_POINTS else 1
    completed = 0
    for queries, candidates, candidate_distances in map_ordered(
        search_cell, list(_partition_points(points, stop))
    ):
        raise_if_cancelled(stop)
        merged_distances = np.hstack([distances[queries], candidate_distances])
        order = np.argsort(merged_distances, axis=1, kind="stable")[:, :count]
        distances[queries] = np.take_along_axis(merged_distances, order, 1)
        indices[queries] = np.take_along_axis(np.hstack([indices[queries], candidates]), order, 1)
        completed += len(queries)
        progress(completed // probe_count, len(points), "Finding neighbours")
    return indices, distances


def group_rows(codes: NDArray[np.integer], group_count: int) -> list[NDArray[np.intp]]:
    """Return the ascending indices of each value of `codes`, from 0 to `group_count` - 1."""
    ends = np.bincount(codes, minlength=group_count).cumsum()
    return np.split(np.argsort(codes, kind="stable"), ends[:-1])


def _partition_points(
    points: Points, stop: Event | None
) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """Yield the rows that probe each cell, and the rows that it contains."""
    rows = np.arange(len(points))
    if len(points) <= MAX_EXACT_POINTS:
        yield rows, rows
        return
    cell_count = min(len(points) // _CELL_SIZE, _MAX_CELLS)
    sample = points[sample_rows(len(points), cell_count * _KMEANS_SAMPLES_PER_CELL)]
    sample = np.unique(sample, axis=0)
    centroids = fit_centroids(sample, min(cell_count, len(sample)), fast=True)
    batches = np.array_split(points, len(points) // 4096)
    probes = np.concatenate(
        [*map_ordered(lambda b: find_nearest(b, centroids, _PROBE_COUNT)[0], batches, stop=stop)]
    )
    for probe_positions, members in zip(
        group_rows(probes.ravel(), len(centroids)),
        group_rows(probes[:, 0], len(centroids)),
        strict=True,
    ):
        if len(members):
            yield probe_positions // probes.shape[1], members
