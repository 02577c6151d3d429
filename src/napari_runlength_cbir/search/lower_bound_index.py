"""A quarter-size copy of the search vectors, which excludes most items without reading theirs.

A scan is limited by memory bandwidth. For each vector, the index holds the leading coordinates and
the norm of the remainder, as one byte each. Distances between these compressed vectors, less their
rounding error, never exceed the true distances, so a search that prunes with them is still exact.
"""

from threading import Lock

import numpy as np
from numpy.typing import NDArray

from ..concurrency import map_ranges
from ..jit import kernel
from .ranker import Distances, SearchVectors
from .unit_vectors import FIXED_POINT_SCALE

MIN_INDEXED_ITEMS = 50_000
"""With fewer items, a full scan is as fast as the index."""

_WIDTH = 32
_BLOCK_SIZE = 1024  # items stored coordinate-major, so that the scan vectorises over items
_INT8_SCALE = 127  # the length of a compressed unit vector
_MAX_ROUNDING_ERROR = 0.501 * _WIDTH**0.5  # of a compressed vector, in int8 steps
_MIN_BLOCKS_PER_THREAD = 200


class LowerBoundIndex:
    """A thread-safe index of an append-only array of `to_fixed_point` unit vectors.

    Parameters
    ----------
    capacity
        The maximum number of vectors.
    """

    def __init__(self, capacity: int) -> None:
        self._blocks = np.zeros((capacity // _BLOCK_SIZE + 1, _WIDTH, _BLOCK_SIZE), np.int8)
        self._indexed_count = 0
        self._lock = Lock()

    def compute_lower_bounds(self, point: SearchVectors, vectors: SearchVectors) -> Distances:
        """Compute lower bounds on `compute_fixed_point_distances`.

        Parameters
        ----------
        point
            (width,), in fixed-point units.
        vectors
            (items, width). Rows appended since the previous call are indexed first.

        Returns
        -------
        numpy.ndarray
            (items,); a bound may be negative.
        """
        self._index_new_vectors(vectors)
        compressed = _compress_vectors(point[None])[0]
        target = np.rint(compressed).astype(np.int16)
        tolerance = np.float32(_MAX_ROUNDING_ERROR + np.linalg.norm(compressed - target))
        blocks = self._blocks[: -(-len(vectors) // _BLOCK_SIZE)]
        out = np.empty((len(blocks), _BLOCK_SIZE), np.float32)
        map_ranges(
            lambda start, stop: _scan_blocks(
                target, tolerance, blocks[start:stop], out[start:stop]
            ),
            len(blocks),
            _MIN_BLOCKS_PER_THREAD,
        )
        return out.ravel()[: len(vectors)]

    def _index_new_vectors(self, vectors: SearchVectors) -> None:
        """Compress the blocks that contain rows of `vectors` that are not indexed yet."""
        with self._lock:
            if self._indexed_count < len(vectors):
                first_row = self._indexed_count - self._indexed_count % _BLOCK_SIZE
                for start in range(first_row, len(vectors), _BLOCK_SIZE):
                    rows = np.rint(_compress_vectors(vectors[start : start + _BLOCK_SIZE]))
                    self._blocks[start // _BLOCK_SIZE, :, : len(rows)] = rows.T
                self._indexed_count = len(vectors)


def _compress_vectors(vectors: SearchVectors) -> NDArray[np.float32]:
    """Return the leading coordinates and the norm of the remainder, in unrounded int8 steps."""
    scaled = vectors.astype(np.float32) * np.float32(_INT8_SCALE / FIXED_POINT_SCALE)
    remainder = scaled[:, _WIDTH - 1 :]
    scaled[:, _WIDTH - 1] = np.sqrt(np.einsum("ij,ij->i", remainder, remainder))
    return scaled[:, :_WIDTH]


@kernel(fastmath=True)
def _scan_blocks(
    target: NDArray[np.int16], tolerance: np.float32, blocks: NDArray[np.int8], out: Distances
) -> None:
    """Write each compressed vector's distance from `target`, less `tolerance`, to `out`."""
    # uint16 sums double the speed. Only nearly opposite vectors overflow, which lowers a bound.
    squared_distances = np.empty(_BLOCK_SIZE, np.uint16)
    for b in range(len(blocks)):
        for i in range(_BLOCK_SIZE):
            squared_distances[i] = 0
        for axis in range(_WIDTH):
            values, target_value = blocks[b, axis], target[axis]
            for i in range(_BLOCK_SIZE):
                difference = np.int16(target_value - values[i])
                squared_distances[i] += np.uint16(difference * difference)
        bounds = out[b]
        for i in range(_BLOCK_SIZE):
            distance = np.sqrt(np.float32(squared_distances[i]))
            bounds[i] = (distance - tolerance) * np.float32(1 / _INT8_SCALE)
