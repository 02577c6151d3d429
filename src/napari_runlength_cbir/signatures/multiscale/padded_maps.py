"""The memory layout of the multiscale pyramid, and the kernels that build its levels.

A padded map is a flattened float32 image with NaN padding, and NaN outside the region. A neighbour
is then at a fixed offset, so each loop is one long vectorised pass, and a measurement that reads a
pixel outside the region is NaN and is never counted.

Constants are wrapped in `float32`: a Python float would promote to float64, at half the speed.
Subroutines that allocate nothing have `_nrt=False`, which omits atomic reference counting.
"""

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from ...jit import kernel, subroutine
from ...quantization.assignment import Float32Array
from .bit_planes import WORD_BITS
from .vector_operations import RGB_BLOCK_WIDTH, convert_rgb_block

type PaddedMap = NDArray[np.float32]
"""(size,) for one map, or (count, size). The size is a multiple of `WORD_BITS`."""

type Shape = tuple[int, int]

PADDING = 2
"""NaN columns between rows, and NaN rows above and below: the radius of the widest stencil."""

_ZERO, _ONE, _NAN = float32(0), float32(1), float32(np.nan)


@subroutine()
def get_row_offset(width: int, row: int) -> int:
    """Return the index of the first pixel of `row`, in the map of an image `width` pixels wide."""
    return (row + PADDING) * (width + PADDING) + PADDING


@subroutine()
def allocate_maps(count: int, shape: Shape) -> PaddedMap:
    """Allocate (count, size) maps of an (H, W) `shape`, with NaN padding and unset pixels."""
    height, width = shape
    size = (get_row_offset(width, height + PADDING) // WORD_BITS + 2) * WORD_BITS
    maps = np.empty((count, size), np.float32)
    for m in range(count):
        for i in range(get_row_offset(width, 0)):
            maps[m, i] = _NAN
        for y in range(1, height):
            start = np.uint64(get_row_offset(width, y) - PADDING)
            for i in range(PADDING):  # A constant count and an unsigned index leave two stores.
                maps[m, start + np.uint64(i)] = _NAN
        tail = maps[m, get_row_offset(width, height) - PADDING :]
        for i in range(len(tail)):
            tail[i] = _NAN
    return maps


@subroutine()
def fill_nan(value: float32, default: float32) -> float32:
    """Return `value`, or `default` if it is NaN."""
    return value if value == value else default


@subroutine(_nrt=False)
def _downsample_rows(upper: Float32Array, lower: Float32Array, out: PaddedMap, count: int) -> None:
    """Average the non-NaN pixels of `count` 2 x 2 blocks of two rows."""
    for x in range(count):
        a, b, c, d = upper[2 * x], upper[2 * x + 1], lower[2 * x], lower[2 * x + 1]
        a, b, c, d = fill_nan(a, b), fill_nan(b, a), fill_nan(c, d), fill_nan(d, c)
        out[x] = (fill_nan(a + b, c + d) + fill_nan(c + d, a + b)) * float32(0.25)


@subroutine(_nrt=False)
def downsample_into(image: PaddedMap, shape: Shape, out: PaddedMap) -> None:
    """Average the region's pixels in each 2 x 2 block.

    Parameters
    ----------
    image, shape
        A map and its (H, W).
    out
        Output: a map of `get_half_shape(shape)`.
    """
    width, half_width = shape[1], (shape[1] + 1) // 2
    for y in range((shape[0] + 1) // 2):
        upper = image[get_row_offset(width, 2 * y) :]
        lower = image[get_row_offset(width, 2 * y + 1) :]
        _downsample_rows(upper, lower, out[get_row_offset(half_width, y) :], half_width)


@subroutine()
def get_half_shape(shape: Shape) -> Shape:
    """Return the (H, W) of the next pyramid level: half of `shape`, rounded up."""
    return (shape[0] + 1) // 2, (shape[1] + 1) // 2


@subroutine()
def downsample_map(image: PaddedMap, shape: Shape) -> PaddedMap:
    """Return the next pyramid level of the map `image`, whose (H, W) is `shape`."""
    out: PaddedMap = allocate_maps(1, get_half_shape(shape))[0]
    downsample_into(image, shape, out)
    return out


@subroutine(forceinline=True, _nrt=False)
def _deinterleave_row(
    row: NDArray[np.number], channels: int, low: float32, gain: float32, out: Float32Array
) -> None:
    """Implement `_normalize_row`; inlined so that `channels` can be a constant."""
    for x in range(len(row) // channels):
        for c in range(channels):
            value = (float32(row[x * channels + c]) - low) * gain
            out[c, x] = min(value, _ONE) if value > _ZERO else _ZERO


@subroutine(_nrt=False)
def _normalize_row(
    row: NDArray[np.number], channels: int, low: float32, gain: float32, out: Float32Array
) -> None:
    """Scale a row of interleaved pixels to 0..1, into the (channels, width) array `out`."""
    # The loop vectorises only when the channel count is a constant.
    if channels == 1:
        _deinterleave_row(row, 1, low, gain, out)
    elif channels == 3:
        _deinterleave_row(row, 3, low, gain, out)
    else:
        _deinterleave_row(row, channels, low, gain, out)


@kernel()
def convert_to_maps(
    rows: NDArray[np.number],
    channels: int,
    corners: NDArray[np.int64],
    shape: Shape,
    mask: NDArray[np.bool_],
    low: float,
    gain: float,
) -> tuple[PaddedMap, PaddedMap]:
    """Convert windows of interleaved pixels to maps of values in 0..1.

    Parameters
    ----------
    rows, channels
        (H, W * channels), and the channel count.
    corners, shape
        The (n, 2) first row and column of each window, and their common (h, w).
    mask
        (h, w), true inside the region; or an empty array for all pixels.
    low, gain
        A value v becomes (v - low) * gain, clipped to 0..1.

    Returns
    -------
    brightness
        (n, size): the channel mean, at full resolution.
    colours
        (n * channels, size): each window's channels, at half resolution.
    """
    brightness = allocate_maps(len(corners), shape)
    colours = allocate_maps(len(corners) * channels, get_half_shape(shape))
    row_pair = np.empty((2, channels, shape[1] + 1), np.float32)
    for i in range(len(corners)):
        _convert_window(
            rows[corners[i, 0] :],
            corners[i, 1] * channels,
            shape,
            mask,
            (float32(low), float32(gain)),
            row_pair,
            brightness[i],
            colours[i * channels :],
        )
    return brightness, colours


@subroutine(_nrt=False)
def _convert_window(
    rows: NDArray[np.number],
    start: int,
    shape: Shape,
    mask: NDArray[np.bool_],
    scaling: tuple[float32, float32],
    row_pair: Float32Array,
    brightness: PaddedMap,
    colours: PaddedMap,
) -> None:
    """Implement `convert_to_maps` for the window whose first value is `rows[0, start]`."""
    (height, width), (low, gain) = shape, scaling
    channels, half_width = row_pair.shape[1], (width + 1) // 2
    if channels == 3 and not (len(mask) or height % 2 or width % RGB_BLOCK_WIDTH):
        strides = rows.shape[1], width + PADDING, colours.shape[1]
        for y in range(0, height, 2):
            source, target = y * rows.shape[1] + start, get_row_offset(width, y)
            half_target = get_row_offset(half_width, y // 2)
            for x in range(0, width, RGB_BLOCK_WIDTH):
                offsets = source + 3 * x, target + x, half_target + x // 2
                convert_rgb_block(rows, brightness, colours, offsets, strides, scaling)
        return
    channel_weight = float32(1 / channels)
    for y in range(height):
        row, mean = row_pair[y % 2], brightness[get_row_offset(width, y) :]
        _normalize_row(rows[y][start : start + width * channels], channels, low, gain, row)
        for x in range(width):
            mean[x] = _ZERO
        for c in range(channels):
            row[c, width] = _NAN
            if len(mask):
                for x in range(width):
                    row[c, x] = row[c, x] if mask[y, x] else _NAN
            for x in range(width):
                mean[x] += row[c, x] * channel_weight
            if y % 2 or y == height - 1:
                offset = get_row_offset(half_width, y // 2)
                _downsample_rows(row_pair[0, c], row[c], colours[c, offset:], half_width)
