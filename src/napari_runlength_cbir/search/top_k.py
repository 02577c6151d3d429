"""Selection of the smallest distances without a full sort."""

import numpy as np
from numpy.typing import NDArray

from .ranker import Distances

_SAMPLE_SIZE = 4096  # distances from which the threshold is estimated


def select_top_k(
    distances: Distances,
    top: int,
    allowed: NDArray[np.bool_] | None = None,
    max_distance: float | None = None,
    groups: NDArray[np.generic] | None = None,
    per_group: int | None = None,
) -> NDArray[np.intp]:
    """Select the nearest items that pass the filters.

    Parameters
    ----------
    distances
        (items,).
    top
        The maximum number of items to return.
    allowed
        (items,), true for the items that may be returned. None allows all.
    max_distance
        The inclusive upper limit on a returned item's distance.
    groups, per_group
        (items,) group of each item, and the maximum number returned from one group.

    Returns
    -------
    numpy.ndarray
        Indices in order of distance, with ties in order of index.
    """
    limit = np.inf if max_distance is None else max_distance
    # A full sort would cost more than computing the distances. Sort only those below a threshold
    # estimated from a sample, and raise the threshold until enough items pass.
    step = max(1, len(distances) // _SAMPLE_SIZE)
    sample = np.sort(distances[::step] if allowed is None else distances[::step][allowed[::step]])
    rank = top // step + 1
    while True:
        threshold = min(limit, sample[rank]) if rank < len(sample) else limit
        is_candidate = distances <= threshold
        if allowed is not None:
            is_candidate &= allowed
        indices = np.flatnonzero(is_candidate)
        indices = indices[np.argsort(distances[indices], kind="stable")]
        if groups is not None and per_group is not None:
            indices = indices[rank_within_groups(groups[indices]) < per_group]
        if len(indices) >= top or threshold == limit:
            return indices[:top]
        rank *= 4


def pop_row_maxima[T: np.floating](
    scores: NDArray[T], count: int
) -> tuple[NDArray[np.intp], NDArray[T]]:
    """Select the largest scores of each row, and overwrite them with minus infinity.

    For a small `count`, repeated argmax is several times faster than argpartition.

    Parameters
    ----------
    scores
        (rows, columns), small enough for the CPU cache.
    count
        The number to select from each row.

    Returns
    -------
    columns, maxima : numpy.ndarray
        (rows, count), largest first, with ties in order of column.
    """
    rows = np.arange(len(scores))
    columns = np.empty((len(rows), count), np.intp)
    maxima = np.empty(columns.shape, scores.dtype)
    for rank in range(count):
        columns[:, rank] = largest = scores.argmax(axis=1)
        maxima[:, rank] = scores[rows, largest]
        scores[rows, largest] = -np.inf
    return columns, maxima


def rank_within_groups(groups: NDArray[np.generic]) -> NDArray[np.intp]:
    """Return, for each element of the 1-D `groups`, the number of earlier equal elements."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks
