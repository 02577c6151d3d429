"""Nearest-centroid assignment of pixels, the inner loop of quantization."""

import numpy as np
from numpy.typing import NDArray

from ..concurrency import map_ranges
from ..images.sample import Mask
from ..jit import kernel
from .candidate_table import CandidateTable, get_cell_centers
from .simd import LANES, prefetch_element
from .simd_search import REGISTER_LANES, assign_rgb_lanes, find_nearest_in_lanes

type Float32Array = NDArray[np.float32]

_BLOCK_SIZE = 8 * LANES  # pixels deinterleaved at once; the block fits the L1 cache
_STREAMED_LANES = 32  # with any channel count; 64 spills the running minima from AVX2's registers
_PREFETCH_DISTANCE = 64  # gathered pixels
_MIN_WORK_PER_THREAD = 4_000_000  # pixels x centroids x channels
# The costs of a `CandidateTable`, in comparisons of a pixel with a centroid.
_TABLE_PIXEL_COST, _TABLE_COST = 72, 50_000_000
_KERNEL_DTYPES = tuple(map(np.dtype, ("u1", "u2", "i2", "f4", "f8")))


def assign_codes(
    pixels: NDArray[np.number], centroids: Float32Array, mask: Mask | None = None
) -> tuple[NDArray[np.uint8], Float32Array]:
    """Assign each pixel to its nearest centroid. Ties resolve to the lower code.

    Parameters
    ----------
    pixels
        (H, W, channels).
    centroids
        (k, channels), C-contiguous, in the units of `pixels`.
    mask
        (H, W), true for the pixels to assign. None selects all.

    Returns
    -------
    codes
        (H, W) index of the nearest centroid; 0 outside `mask`.
    error
        (H, W) Euclidean distance to that centroid; 0 outside `mask`.
    """
    height, width, _ = pixels.shape
    values = _flatten_pixels(pixels)
    flat_mask = _flatten_read_only(np.empty(0, np.uint8) if mask is None else mask.view(np.uint8))
    codes = np.empty(height * width, np.uint8)
    error = np.empty(height * width, np.float32)

    is_unmasked_rgb = mask is None and values.dtype == np.uint8 and centroids.shape[1] == 3
    table = None
    is_table_faster = height * width * (len(centroids) - _TABLE_PIXEL_COST) > _TABLE_COST
    if is_unmasked_rgb and is_table_faster and np.abs(centroids).max() < 256:
        table = CandidateTable(centroids, assign_codes(get_cell_centers()[None], centroids)[0][0])

    def assign_range(start: int, stop: int) -> None:
        if table is not None:
            table.assign_pixels(values[3 * start : 3 * stop], codes[start:stop], error[start:stop])
            return
        if is_unmasked_rgb and stop - start >= REGISTER_LANES:
            _assign_rgb_range(values, centroids, codes, error, start, stop)
            return
        planes = np.zeros((centroids.shape[1], _BLOCK_SIZE), np.float32)
        buffers = planes, np.empty(_BLOCK_SIZE, np.uint8), np.empty(_BLOCK_SIZE, np.float32)
        _assign_pixel_range(values, flat_mask, centroids, codes, error, start, stop, *buffers)

    map_ranges(assign_range, height * width, _MIN_WORK_PER_THREAD // centroids.size)
    return codes.reshape(height, width), error.reshape(height, width)


def gather_pixels(pixels: NDArray[np.number], indices: NDArray[np.intp]) -> Float32Array:
    """Return the (len(indices), channels) values of (H, W, channels) `pixels` at flat `indices`."""
    points = np.empty((len(indices), pixels.shape[2]), np.float32)
    _copy_pixels(_flatten_pixels(pixels), indices, points)
    return points


@kernel()
def _copy_pixels(
    values: NDArray[np.number], indices: NDArray[np.intp], points: Float32Array
) -> None:
    """Implement `gather_pixels`. Unlike in `numpy.take`, the cache misses overlap."""
    channels = points.shape[1]
    for i in range(len(indices)):
        if i + _PREFETCH_DISTANCE < len(indices):
            prefetch_element(values, channels * indices[i + _PREFETCH_DISTANCE])
        if channels == 3:
            for channel in range(3):
                points[i, channel] = values[np.uintp(3 * indices[i] + channel)]
        else:
            for channel in range(channels):
                points[i, channel] = values[np.uintp(channels * indices[i] + channel)]


def _flatten_pixels(pixels: NDArray[np.number]) -> NDArray[np.number]:
    """Flatten `pixels` to a read-only array of a dtype that the kernels accept."""
    return _flatten_read_only(
        pixels if pixels.dtype in _KERNEL_DTYPES else pixels.astype(np.float32)
    )


def _flatten_read_only[T: np.generic](array: NDArray[T]) -> NDArray[T]:
    """Flatten to a read-only view, so that writable and read-only input share one compilation."""
    flat = array.ravel().view()
    flat.flags.writeable = False
    return flat


@kernel()
def find_nearest_centroids(
    planes: Float32Array,
    centroids: Float32Array,
    codes: NDArray[np.uint8],
    squared_distances: Float32Array,
) -> None:
    """Find the nearest centroid of each point. All four arrays must be C-contiguous.

    Parameters
    ----------
    planes
        (channels, points). The point count must be a multiple of `LANES`.
    centroids
        (k, channels).
    codes, squared_distances
        (points,) outputs: the index of the nearest centroid, and the squared distance to it.
    """
    channels, point_count = planes.shape
    # A constant count lets LLVM unroll the channel loop and hold the points in registers.
    if channels == 3:
        for start in range(0, point_count, REGISTER_LANES):
            find_nearest_in_lanes(
                REGISTER_LANES, planes, start, centroids, 3, codes, squared_distances
            )
    elif channels == 1:
        for start in range(0, point_count, REGISTER_LANES):
            find_nearest_in_lanes(
                REGISTER_LANES, planes, start, centroids, 1, codes, squared_distances
            )
    else:
        for start in range(0, point_count, _STREAMED_LANES):
            find_nearest_in_lanes(
                _STREAMED_LANES, planes, start, centroids, channels, codes, squared_distances
            )


@kernel()
def _assign_rgb_range(
    values: NDArray[np.number],
    centroids: Float32Array,
    codes: NDArray[np.uint8],
    error: Float32Array,
    start: int,
    stop: int,
) -> None:
    """Write `codes` and `error` for 8-bit RGB pixels `start` to `stop`, at least one vector."""
    last_offset = stop - REGISTER_LANES  # The last vector overlaps the previous one.
    for offset in range(start, stop, REGISTER_LANES):
        assign_rgb_lanes(values, min(offset, last_offset), centroids, codes, error)


@kernel()
def _assign_pixel_range(
    values: NDArray[np.number],
    mask: NDArray[np.uint8],
    centroids: Float32Array,
    codes: NDArray[np.uint8],
    error: Float32Array,
    start: int,
    stop: int,
    planes: Float32Array,
    block_codes: NDArray[np.uint8],
    squared_distances: Float32Array,
) -> None:
    """Write `codes` and `error` for pixels `start` to `stop`. The last three arrays are buffers."""
    channels = centroids.shape[1]
    # Unsigned indices skip numba's negative-index check. Slices are avoided because each one
    # updates a reference count that all threads share.
    for offset in range(start, stop, _BLOCK_SIZE):
        count = min(_BLOCK_SIZE, stop - offset)
        if channels == 3:  # LLVM vectorises a strided load only when the stride is a constant
            for i in range(count):
                for channel in range(3):
                    planes[channel, i] = values[np.uintp(3 * (offset + i) + channel)]
        else:
            for channel in range(channels):
                for i in range(count):
                    planes[channel, i] = values[np.uintp(channels * (offset + i) + channel)]
        find_nearest_centroids(planes, centroids, block_codes, squared_distances)
        if len(mask):
            for i in range(count):
                is_selected = mask[np.uintp(offset + i)]
                block_codes[i] = block_codes[i] if is_selected else np.uint8(0)
                squared_distances[i] = squared_distances[i] if is_selected else np.float32(0)
        for i in range(count):
            codes[np.uintp(offset + i)] = block_codes[i]
            error[np.uintp(offset + i)] = np.sqrt(squared_distances[i])
