"""Deterministic subsampling of items."""

import numpy as np
from numpy.typing import NDArray

from .top_k import rank_within_groups


def sample_uniformly(count: int, max_count: int) -> NDArray[np.intp]:
    """Return at most `max_count` ascending indices, evenly spaced over `range(count)`."""
    return np.arange(min(count, max_count)) * count // min(count, max_count)


def sample_stratified(
    groups: NDArray[np.generic], max_count: int, weights: NDArray[np.number] | None = None
) -> NDArray[np.intp]:
    """Sample from the groups in round-robin order, with a fixed seed.

    Parameters
    ----------
    groups
        (items,) group of each item.
    max_count
        The maximum number of items to return.
    weights
        (items,) relative sampling rate of each item's group. By default every group contributes
        equally until it is exhausted.

    Returns
    -------
    numpy.ndarray
        Ascending indices into `groups`.
    """
    permutation = np.random.default_rng(0).permutation(len(groups))
    ranks = rank_within_groups(groups[permutation])
    priorities = ranks / (1 if weights is None else weights[permutation])
    return np.sort(permutation[np.argsort(priorities, kind="stable")[:max_count]])
