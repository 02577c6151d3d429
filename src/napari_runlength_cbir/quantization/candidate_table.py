"""Exact assignment of 8-bit RGB pixels to many centroids, by a table of the possible nearest ones.

The colour cube is divided into cells. Only a few centroids can be the nearest within one cell, and
a pixel is compared with those at once. The test is that of Kanungo's filtering algorithm.
"""

from functools import cache

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from ..concurrency import map_ranges
from ..jit import kernel
from .simd import LANES, compare_to_threshold
from .simd_search import GROUP_SIZE, find_nearest_in_group

type Float32Array = NDArray[np.float32]

_CELL_BITS = 3
_CELLS_PER_AXIS = 256 >> _CELL_BITS
_CELL_COUNT = _CELLS_PER_AXIS**3
_CELL_RADIUS = (2**_CELL_BITS - 1) / 2
_ROUNDING_MARGIN = np.float32(1)  # exceeds the float32 error of a squared distance in the cube
_MIN_CELLS_PER_THREAD = 4096


@cache
def get_cell_centers() -> Float32Array:
    """Return the (cells, 3) colour at the centre of each cell."""
    corners = np.indices((_CELLS_PER_AXIS,) * 3).reshape(3, -1).T << _CELL_BITS
    return np.ascontiguousarray(corners + _CELL_RADIUS, np.float32)


class CandidateTable:
    """The centroids that can be the nearest in each cell.

    Parameters
    ----------
    centroids
        (k, 3), of magnitude below 256.
    center_codes
        (cells,) the nearest centroid of each of `get_cell_centers`.
    """

    def __init__(self, centroids: Float32Array, center_codes: NDArray[np.uint8]) -> None:
        # Padding repeats the last centroid, which loses every tie.
        codes = np.minimum(np.arange(-(-len(centroids) // LANES) * LANES), len(centroids) - 1)
        planes = np.ascontiguousarray(np.column_stack([centroids[codes], codes]).T, np.float32)
        all_groups = planes.reshape(4, -1, GROUP_SIZE).swapaxes(0, 1)
        # A group has rows of red, green, blue and code. `all_groups` follow those of the cells.
        self._groups = np.empty((_CELL_COUNT + len(all_groups), 4, GROUP_SIZE), np.float32)
        self._groups[_CELL_COUNT:] = all_groups
        self._has_overflow = np.empty(_CELL_COUNT, np.bool_)
        planes[:3, len(centroids) :] = np.nan
        inputs = get_cell_centers(), center_codes, planes

        def fill_range(start: int, stop: int) -> None:
            buffer = np.empty(len(codes), np.float32)
            _fill_groups(*inputs, self._groups, self._has_overflow, start, stop, buffer)

        map_ranges(fill_range, _CELL_COUNT, _MIN_CELLS_PER_THREAD)

    def assign_pixels(
        self, values: NDArray[np.number], codes: NDArray[np.uint8], error: Float32Array
    ) -> None:
        """Write the (n,) `codes` and `error` of the (3 * n,) interleaved `values`."""
        _assign_pixels(values, self._groups, self._has_overflow, codes, error)


@kernel()
def _fill_groups(
    centers: Float32Array,
    center_codes: NDArray[np.uint8],
    planes: Float32Array,
    groups: Float32Array,
    has_overflow: NDArray[np.bool_],
    start: int,
    stop: int,
    advantages: Float32Array,
) -> None:
    """List the candidates of cells `start` to `stop`, by ascending code."""
    for cell in range(start, stop):
        best = center_codes[cell]
        # The most by which a centroid's squared distance is below that of `best` within the cell.
        for code in range(len(advantages)):
            advantages[code] = 0
        for channel in range(3):
            value = planes[channel, best]
            offset = np.float32(2) * centers[cell, channel] - value
            for code in range(len(advantages)):
                step = planes[channel, code] - value
                advantages[code] += step * (offset - planes[channel, code])
                advantages[code] += np.float32(2 * _CELL_RADIUS) * abs(step)
        for slot in range(GROUP_SIZE):
            groups[cell, 0, slot], groups[cell, 1, slot], groups[cell, 2, slot] = np.inf, 0, 0
        count = 0
        for first in range(0, len(advantages), LANES):
            bits = np.int64(compare_to_threshold(advantages, first, -_ROUNDING_MARGIN))
            while bits:
                if count < GROUP_SIZE:
                    for row in range(4):
                        groups[cell, row, count] = planes[row, first + trailing_zeros(bits)]
                bits &= bits - 1
                count += 1
        has_overflow[cell] = count > GROUP_SIZE


@kernel()
def _assign_pixels(
    values: NDArray[np.number],
    groups: Float32Array,
    has_overflow: NDArray[np.bool_],
    codes: NDArray[np.uint8],
    error: Float32Array,
) -> None:
    """Implement `CandidateTable.assign_pixels`."""
    for pixel in range(len(codes)):
        cell = 0
        for channel in range(3):
            cell = cell * _CELLS_PER_AXIS + (values[np.uintp(3 * pixel + channel)] >> _CELL_BITS)
        code, distance = find_nearest_in_group(values, pixel, groups, cell)
        if has_overflow[np.uintp(cell)]:
            distance = np.float32(np.inf)
            for group in range(_CELL_COUNT, len(groups)):
                other_code, other_distance = find_nearest_in_group(values, pixel, groups, group)
                if other_distance < distance:
                    code, distance = other_code, other_distance
        codes[pixel], error[pixel] = code, np.sqrt(distance)
