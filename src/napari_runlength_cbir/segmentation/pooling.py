"""Gaussian means over the cells of a tile."""

from functools import lru_cache

import numpy as np

from .texture_kernels import FloatArray


def pool_cells(
    values: FloatArray, rows: range, columns: range, sigma: float, radius: int, output: FloatArray
) -> None:
    """Write the Gaussian means of `values` at a window of cells.

    Parameters
    ----------
    values
        (h, w, depth).
    rows, columns
        The window. Indices outside `values` are clipped to it.
    sigma, radius
        The deviation, and the distance at which the weights end, in cells. A radius of 0 copies.
    output
        (rows, columns, depth).
    """
    height, width, depth = values.shape
    if radius == 0:
        output[:] = values.take(rows, 0, mode="clip").take(columns, 1, mode="clip")
        return
    vertical = _build_weights(height, rows, sigma, radius) @ values.reshape(height, -1)
    weights = _build_weights(width, columns, sigma, radius)
    np.matmul(weights, vertical.reshape(-1, width, depth), out=output)


@lru_cache(maxsize=256)
def _build_weights(size: int, indices: range, sigma: float, radius: int) -> FloatArray:
    """Return the (indices, size) normalized weights of one axis."""
    distances = np.abs(np.arange(size) - np.clip(indices, 0, size - 1)[:, None])
    weights = np.exp(-0.5 * np.square(distances / sigma)) * (distances <= radius)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)
