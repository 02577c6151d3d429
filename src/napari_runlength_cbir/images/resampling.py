"""Area resampling: each output pixel is the mean of the input that it covers."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..jit import kernel
from .sample import Mask

type Patch = tuple[NDArray[Any], Mask | None]
"""(h, w, channels) pixels and their (h, w) validity mask; None means that all are valid."""

type Taps = tuple[NDArray[np.int64], NDArray[np.float32]]
"""For the n output pixels of an axis: the first input index (n,), and the weights (n, taps)."""

_BLOCK_SIZE = 1536  # input pixels per axis that are in memory at once


def resample_blockwise(
    read_block: Callable[[int, int, int, int], Patch],
    input_shape: tuple[int, int],
    output_shape: tuple[int, int],
) -> Patch:
    """Resample an image, with one block of it in memory at a time.

    Parameters
    ----------
    read_block : callable
        Returns the `Patch` at (top, bottom, left, right) of the input.
    input_shape, output_shape : tuple of int
        (height, width).

    Returns
    -------
    Patch
        Invalid input pixels have no weight. An output pixel is valid if at least half of it is.
    """
    if input_shape == output_shape:
        return read_block(0, input_shape[0], 0, input_shape[1])
    rows, columns = map(_split_axis, input_shape, output_shape, strict=True)
    if len(rows) == len(columns) == 1:
        patch = read_block(0, input_shape[0], 0, input_shape[1])
        return _resample_block(patch, rows[0][2], columns[0][2])
    pixels, valid = None, np.ones(output_shape, bool)
    for ys, (top, bottom), row_taps in rows:
        for xs, (left, right), column_taps in columns:
            patch = read_block(top, bottom, left, right)
            block, mask = _resample_block(patch, row_taps, column_taps)
            if pixels is None:
                pixels = np.empty((*output_shape, block.shape[2]), block.dtype)
            pixels[ys, xs] = block
            if mask is not None:
                valid[ys, xs] = mask
    assert pixels is not None
    return pixels, None if valid.all() else valid


def resize_patch(pixels: NDArray[Any], mask: Mask | None, shape: tuple[int, int]) -> Patch:
    """Resample an array that is in memory.

    Parameters
    ----------
    pixels : ndarray
        (h, w, channels).
    mask : ndarray of bool or None
        (h, w), true for valid pixels.
    shape : tuple of int
        Output (height, width).

    Returns
    -------
    Patch
        As from `resample_blockwise`.
    """

    def read_block(top: int, bottom: int, left: int, right: int) -> Patch:
        slices = np.s_[top:bottom, left:right]
        return pixels[slices], None if mask is None else mask[slices]

    return resample_blockwise(read_block, (pixels.shape[0], pixels.shape[1]), shape)


def resize_mask(mask: Mask, shape: tuple[int, int]) -> Mask:
    """Resize a mask by sampling it at the top left corner of each output pixel.

    Parameters
    ----------
    mask : ndarray of bool
        (h, w).
    shape : tuple of int
        Output (height, width).

    Returns
    -------
    ndarray of bool
        A new array of `shape`.
    """
    rows, columns = (np.arange(shape[i]) * mask.shape[i] // shape[i] for i in (0, 1))
    resized: Mask = mask.take(rows, axis=0).take(columns, axis=1)
    return resized


@lru_cache(maxsize=64)
def _split_axis(input_size: int, output_size: int) -> list[tuple[slice, tuple[int, int], Taps]]:
    """Return the output slice, the input range and the taps of each block of an axis."""
    edges = np.arange(output_size + 1) * input_size  # in 1 / output_size of an input pixel
    first = edges[:-1] // output_size
    tap_count = int((-(-edges[1:] // output_size) - first).max())
    first = np.minimum(first, input_size - tap_count)
    tap_edges = (first[:, None] + np.arange(tap_count + 1)) * output_size
    weights = np.diff(tap_edges.clip(edges[:-1, None], edges[1:, None])) / input_size
    step = max(1, _BLOCK_SIZE * output_size // max(input_size, output_size))
    blocks = []
    for start in range(0, output_size, step):
        outputs = slice(start, start + step)
        low, high = int(first[outputs][0]), int(first[outputs][-1]) + tap_count
        taps = (first[outputs] - low, weights[outputs].astype(np.float32))
        blocks.append((outputs, (low, high), taps))
    return blocks


def _resample_block(patch: Patch, row_taps: Taps, column_taps: Taps) -> Patch:
    """Resample one block, normalizing by the valid fraction of each output pixel."""
    pixels, valid = patch
    if valid is None:
        return _round_to_dtype(_apply_taps(pixels, row_taps, column_taps), pixels.dtype), None
    coverage = _apply_taps(valid[..., None].view(np.uint8), row_taps, column_taps)
    sums = _apply_taps(np.where(valid[..., None], pixels, 0), row_taps, column_taps)
    mask = coverage[..., 0] >= 0.499
    means = _round_to_dtype(sums / np.maximum(coverage, 1e-6), pixels.dtype)
    return means, None if mask.all() else mask


def _round_to_dtype(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Cast floats to `dtype`, rounding them in place for an integer type."""
    if dtype.kind != "f":
        np.rint(values, out=values)
    return values.astype(dtype, copy=False)


def _apply_taps(pixels: NDArray[Any], row_taps: Taps, column_taps: Taps) -> NDArray[np.float32]:
    """Run the kernel, which is compiled for uint8 and float32 only."""
    pixels = np.require(pixels, np.uint8 if pixels.dtype == np.uint8 else np.float32, ["C", "W"])
    height, _, channel_count = pixels.shape
    output = np.empty((len(row_taps[0]), len(column_taps[0]), channel_count), np.float32)
    row_sums = np.empty(pixels[0].size, np.float32)
    _compute_weighted_sums(pixels.reshape(height, -1), *row_taps, *column_taps, row_sums, output)
    return output


@kernel()
def _compute_weighted_sums(
    rows: NDArray[Any],
    first_row: NDArray[np.int64],
    row_weights: NDArray[np.float32],
    first_column: NDArray[np.int64],
    column_weights: NDArray[np.float32],
    row_sums: NDArray[np.float32],
    output: NDArray[np.float32],
) -> None:
    """Filter vertically into `row_sums`, then horizontally into `output`."""
    height, width, channel_count = output.shape
    for y in range(height):
        for i in range(len(row_sums)):
            row_sums[i] = 0
        for tap in range(row_weights.shape[1]):
            row, weight = rows[first_row[y] + tap], row_weights[y, tap]
            for i in range(len(row_sums)):
                row_sums[i] += weight * np.float32(row[i])
        for x in range(width):
            for channel in range(channel_count):
                start = first_column[x] * channel_count + channel
                total = np.float32(0)
                for tap in range(column_weights.shape[1]):
                    # An unsigned index avoids numba's check for negative indices.
                    index = np.uint64(start + tap * channel_count)
                    total += column_weights[x, tap] * row_sums[index]
                output[y, x, channel] = total
