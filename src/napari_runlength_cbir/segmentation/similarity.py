"""The kernel that compares cells, 1 / (1 + slope * distance)**2, and its expansions."""

import numpy as np

from ..jit import kernel
from .texture_kernels import FloatArray

_KERNEL_SLOPE = 0.3
_CHUNK_ROWS = 256  # The kernel matrix of a chunk stays in the second-level cache.


@kernel(fastmath=True)
def _convert_to_similarities(squared_distances: FloatArray, slope: float) -> None:
    """Replace each squared distance d**2 by 1 / (1 + slope * d)**2."""
    one, factor = np.float32(1), np.float32(slope)
    for i in range(len(squared_distances)):
        # The constant bounds the square root's gain on the rounding error of a zero distance.
        base = one + factor * np.sqrt(abs(squared_distances[i]) + np.float32(1e-3))
        squared_distances[i] = one / (base * base)


def _extend_points(points: FloatArray) -> FloatArray:
    """Return (n, width + 2) rows whose product with `_extend_centers` is a squared distance."""
    norms = np.einsum("ij,ij->i", points, points)[:, None]
    return np.hstack([points, norms, np.ones_like(norms)])


def _extend_centers(centers: FloatArray) -> FloatArray:
    norms = np.einsum("ij,ij->i", centers, centers)[None]
    return np.vstack([-2 * centers.T, np.ones_like(norms), norms])


def compute_squared_distances(points: FloatArray, centers: FloatArray) -> FloatArray:
    """Return the (n, m) squared distances between (n, width) `points` and (m, width) `centers`."""
    return _extend_points(points) @ _extend_centers(centers)


def measure_nearest_distances(points: FloatArray, centers: FloatArray) -> FloatArray:
    """Return the (n,) distance from each of (n, width) `points` to the nearest of `centers`."""
    return np.sqrt(np.abs(compute_squared_distances(centers, points).min(axis=0)))


def compute_similarities(
    points: FloatArray, centers: FloatArray, slope: float = _KERNEL_SLOPE
) -> FloatArray:
    """Return the (n, m) kernel matrix of (n, width) `points` and (m, width) `centers`."""
    similarities = compute_squared_distances(points, centers)
    _convert_to_similarities(similarities.ravel(), slope)
    return similarities


def evaluate_expansion(points: FloatArray, centers: FloatArray, weights: FloatArray) -> FloatArray:
    """Return `compute_similarities(points, centers) @ weights`, in bounded memory."""
    extended, matrix = _extend_points(points), _extend_centers(centers)
    scores = np.empty((len(points), weights.shape[1]), np.float32)
    for start in range(0, len(points), _CHUNK_ROWS):
        similarities = extended[start : start + _CHUNK_ROWS] @ matrix
        _convert_to_similarities(similarities.ravel(), _KERNEL_SLOPE)
        np.matmul(similarities, weights, out=scores[start : start + _CHUNK_ROWS])
    return scores
