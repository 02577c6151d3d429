"""Euclidean distances from one point to many vectors."""

import numpy as np
from numpy.typing import NDArray

from ..concurrency import map_ranges
from ..jit import kernel
from .ranker import Distances, SearchVectors

_MIN_KERNEL_SIZE = 400_000  # array elements; below this, loading a kernel costs more than it saves
_MIN_ITEMS_PER_THREAD = 50_000


def compute_squared_distances(point: SearchVectors, vectors: SearchVectors) -> Distances:
    """Compute squared Euclidean distances.

    Parameters
    ----------
    point
        (width,).
    vectors
        (items, width), float32 or int16. A large array is never copied or converted as a whole.

    Returns
    -------
    numpy.ndarray
        (items,).
    """
    origin = np.array(point, dtype=np.float32)
    if vectors.size < _MIN_KERNEL_SIZE:
        differences = vectors - origin
        return np.asarray(np.einsum("ij,ij->i", differences, differences), dtype=np.float32)
    out = np.empty(len(vectors), np.float32)
    map_ranges(
        lambda start, stop: _sum_squared_differences(origin, vectors[start:stop], out[start:stop]),
        len(vectors),
        _MIN_ITEMS_PER_THREAD,
    )
    return out


def compute_distances_to_mean(points: SearchVectors, vectors: SearchVectors) -> Distances:
    """Return the (items,) distances of `vectors` from the mean of the (windows, width) `points`."""
    squared_distances = compute_squared_distances(points.mean(axis=0), vectors)
    return np.sqrt(squared_distances, out=squared_distances)


def compute_weighted_squared_distances(
    point: NDArray[np.float32], weights: NDArray[np.float32], vectors: SearchVectors
) -> Distances:
    """Compute weighted sums of squared differences.

    Parameters
    ----------
    point, weights
        (width,).
    vectors
        (items, width), float32 or int16.

    Returns
    -------
    numpy.ndarray
        (items,).
    """
    out = np.empty(len(vectors), np.float32)

    def compute_range(start: int, stop: int) -> None:
        _sum_weighted_squared_differences(point, weights, vectors[start:stop], out[start:stop])

    map_ranges(compute_range, len(vectors), _MIN_ITEMS_PER_THREAD)
    return out


@kernel(fastmath=True)
def _sum_squared_differences(
    point: NDArray[np.float32], vectors: SearchVectors, out: Distances
) -> None:
    """Write the squared distance from `point` to each of `vectors` to `out`."""
    for i in range(vectors.shape[0]):
        total = np.float32(0)
        for j in range(vectors.shape[1]):
            difference = point[j] - np.float32(vectors[i, j])
            total += difference * difference
        out[i] = total


@kernel(fastmath=True)
def _sum_weighted_squared_differences(
    point: NDArray[np.float32], weights: NDArray[np.float32], vectors: SearchVectors, out: Distances
) -> None:
    """Write the weighted squared distance from `point` to each of `vectors` to `out`."""
    for i in range(vectors.shape[0]):
        total = np.float32(0)
        for j in range(vectors.shape[1]):
            difference = point[j] - np.float32(vectors[i, j])
            total += weights[j] * difference * difference
        out[i] = total
