"""Unit vectors as search vectors: batched mapping, kernel similarity and fixed-point storage."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ..concurrency import map_ranges
from .blas import limit_blas_threads
from .euclidean import compute_distances_to_mean
from .ranker import Distances, SearchVectors
from .whitening import Matrix

FIXED_POINT_SCALE = 2**14
"""The length of a unit vector in int16 fixed point."""

_BATCH_SIZE = 512


def map_batches[T: np.generic, R: np.generic](
    function: Callable[[NDArray[T]], NDArray[R]], rows: NDArray[T]
) -> NDArray[R]:
    """Apply a function in parallel to batches of rows that fit the CPU cache.

    Parameters
    ----------
    function
        Maps a batch of rows to as many result rows. It is called once even if `rows` is empty.
    rows
        (items, ...).

    Returns
    -------
    numpy.ndarray
        The concatenated results, in order.
    """
    starts = range(0, max(len(rows), 1), _BATCH_SIZE)
    batches = [rows[start : start + _BATCH_SIZE] for start in starts]
    with limit_blas_threads():
        results_by_thread = map_ranges(
            lambda start, stop: [*map(function, batches[start:stop])], len(batches), 2
        )
    return np.concatenate([result for results in results_by_thread for result in results])


def compute_similarity(points: Matrix, landmarks: Matrix, concentration: float) -> Matrix:
    """Compute the Gaussian kernel of unit vectors, exp(concentration * (cosine - 1)).

    Parameters
    ----------
    points, landmarks
        (points, width) and (landmarks, width) unit vectors.
    concentration
        The inverse of the kernel's variance.

    Returns
    -------
    numpy.ndarray
        (points, landmarks), in 0..1.
    """
    values = (concentration * points) @ landmarks.T
    values -= concentration
    return np.exp(values, out=values)


def to_fixed_point(points: Matrix) -> NDArray[np.int16]:
    """Round `points` with coordinates in -1..1 to int16, which halves the time of a scan."""
    return np.rint(points * FIXED_POINT_SCALE).astype(np.int16)


def compute_fixed_point_distances(points: SearchVectors, vectors: SearchVectors) -> Distances:
    """Return the distances of fixed-point `vectors` from the mean of `points`, in unit lengths."""
    distances = compute_distances_to_mean(points, vectors)
    distances /= FIXED_POINT_SCALE
    return distances


def normalize_rows(points: Matrix) -> Matrix:
    """Scale each nonzero row of `points` to length 1."""
    norms = np.sqrt(np.einsum("ij,ij->i", points, points))[:, None]
    return np.asarray(points / np.maximum(norms, 1e-12))
