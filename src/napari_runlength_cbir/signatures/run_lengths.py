"""Run-length counting. Run ends are detected 64 pixels at a time, then visited individually."""

from functools import reduce
from numbers import Real

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import ArrayLike, NDArray

from ..concurrency import map_ranges
from ..errors import ArgumentError
from ..jit import kernel
from ..limits import MAX_K, MAX_RUN_LENGTH, check_count
from ..quantization.api import MaskLike, coerce_to_mask
from ..quantization.simd import LANES, compare_bytes
from .short_runs import MAX_BIT_PLANE_CODES, count_runs_on_bit_planes

type RunCounts = NDArray[np.int64]

ANGLES = (0, 45, 90, 135)
_MIN_PIXELS_PER_THREAD = 500_000  # four times as many when counting on bit planes


def run_lengths(
    codes: ArrayLike,
    k: int = 16,
    max_length: int = 40,
    angle: int = 0,
    mask: MaskLike | None = None,
) -> RunCounts:
    """Count the runs of each code by length.

    Parameters
    ----------
    codes
        (H, W) integers in 0..k-1.
    k
        The number of codes.
    max_length
        The number of bins. A longer run counts once, in the last bin.
    angle
        Degrees anticlockwise as the image is displayed: 0 is along rows, 45 runs up to the right,
        90 is along columns and 135 runs up to the left.
    mask
        (H, W), true for the pixels to count, or a `RegionLike`. A run ends at the edge of the
        mask, as at the edge of the image.

    Returns
    -------
    counts
        (k, max_length), where `counts[c, n - 1]` is the number of runs of code c and length n.
    """
    check_count("k", k, MAX_K)
    check_count("max_length", max_length, MAX_RUN_LENGTH)
    if not (isinstance(angle, Real) and angle in ANGLES):
        raise ArgumentError(f"angle must be 0, 45, 90 or 135 degrees, got {angle!r}.")
    k, max_length = int(k), int(max_length)
    padded = _pad_codes(_coerce_to_codes(codes), k, mask)
    flat, (row_count, stride) = padded.ravel(), padded.shape
    end = (row_count - _count_padding_rows(stride)) * stride
    step = {0: 1, 45: stride - 1, 90: stride, 135: stride + 1}[angle]  # to a run's next pixel

    use_bit_planes = angle == 0 and k <= MAX_BIT_PLANE_CODES

    def count_range(start: int, stop: int) -> RunCounts:
        counts = np.zeros((k + 1, max_length), np.int64)
        if angle == 0:
            count_rows = count_runs_on_bit_planes if use_bit_planes else _count_row_runs
            count_rows(flat, start * stride, stop * stride, counts)
        else:
            _count_column_runs(flat, end, step, start, stop, counts)
        return counts[:k]

    line_count = end // stride if angle == 0 else step
    min_pixels = _MIN_PIXELS_PER_THREAD * (4 if use_bit_planes else 1)
    min_lines = line_count * min_pixels // max(1, end)
    return reduce(np.add, map_ranges(count_range, line_count, min_lines))


def _coerce_to_codes(codes: ArrayLike) -> NDArray[np.integer]:
    """Convert `codes` to a 2-D integer array, or raise `ArgumentError`."""
    message = "codes must be a 2-D array of integers, such as quantize(image).codes"
    try:
        array = np.asarray(codes)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{message}, got an irregular {type(codes).__name__}.") from error
    if array.ndim != 2 or array.dtype.kind not in "bui":
        raise ArgumentError(
            f"{message}, got {type(codes).__name__} of shape {array.shape} and dtype {array.dtype}."
        )
    return array


def _pad_codes(codes: NDArray[np.integer], k: int, mask: MaskLike | None) -> NDArray[np.uint8]:
    """Copy `codes` to uint8, with the sentinel `k` outside `mask`, to the right and below."""
    # Every run then ends at a change of value, so the kernels need no boundary checks.
    selection = None if mask is None else coerce_to_mask(mask, codes.shape)
    if selection is not None:
        codes = codes * selection
    if codes.max(initial=0) >= k or (codes.dtype.kind == "i" and codes.min(initial=0) < 0):
        raise ArgumentError(
            f"codes must lie in 0..{k - 1} when k is {k}, got {codes.min()}..{codes.max()}. "
            "Pass the k that they were quantized with."
        )
    height, width = codes.shape
    stride = max(width, 1) + 1
    padded = np.empty((height + _count_padding_rows(stride), stride), np.uint8)
    padded[:height, :width] = codes if selection is None else codes + ~selection * np.uint8(k)
    padded[:height, width:] = padded[height:] = k
    return padded


def _count_padding_rows(stride: int) -> int:
    """Return the number of rows that a kernel may read below the image."""
    return 2 + (2 * LANES + 1) // stride


@kernel()
def _count_row_runs(codes: NDArray[np.uint8], start: int, stop: int, counts: RunCounts) -> None:
    """Add the runs of adjacent elements of `codes[start:stop]` to `counts`."""
    last_bin = counts.shape[1] - 1
    run_start = start
    for offset in range(start, stop, LANES):
        end_bits = compare_bytes(codes, offset, codes, offset + 1)
        if stop - offset < LANES:
            end_bits &= (1 << (stop - offset)) - 1
        while end_bits:
            run_end = offset + trailing_zeros(end_bits)
            end_bits &= end_bits - 1
            # Unsigned indices skip numba's negative-index check.
            counts[codes[np.uintp(run_end)], np.uintp(min(run_end - run_start, last_bin))] += 1
            run_start = run_end + 1


@kernel()
def _count_column_runs(
    codes: NDArray[np.uint8], end: int, width: int, start: int, stop: int, counts: RunCounts
) -> None:
    """Add the runs in columns `start` to `stop` of `codes[:end]`, viewed as rows of `width`."""
    # A width of one less or one more than the image's stride maps its diagonals to columns.
    last_bin = counts.shape[1] - 1
    run_starts = np.zeros(stop, np.int32)
    for y, row_offset in enumerate(range(0, end, width)):
        row_stop = min(stop, end - row_offset)
        for column in range(start, row_stop, LANES):
            end_bits = compare_bytes(codes, row_offset + column, codes, row_offset + column + width)
            if row_stop - column < LANES:
                end_bits &= (1 << (row_stop - column)) - 1
            while end_bits:
                x = column + trailing_zeros(end_bits)
                end_bits &= end_bits - 1
                length_bin = y - run_starts[np.uintp(x)]
                counts[codes[np.uintp(row_offset + x)], np.uintp(min(length_bin, last_bin))] += 1
                run_starts[np.uintp(x)] = y + 1
