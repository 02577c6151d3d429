"""Pixel sets as bit planes, 64 pixels per word, so that counting is AND and population count."""

import numpy as np
from numpy.typing import NDArray

from ...jit import subroutine
from ...quantization.assignment import Float32Array
from ...quantization.simd import count_set_bits
from .vector_operations import bin_word

type BitPlanes = NDArray[np.uint64]
"""(sets, words). Bit j of word i is pixel 64 i + j of a flattened image."""

WORD_BITS = 64
RUN_LENGTHS = (1, 2, 3, 5, 9, 17)
"""The lower edges of the run-length bins. Two overlapping segments of one length form the next."""

_ONE, _MAX_SHIFT = np.uint64(1), np.uint64(WORD_BITS - 1)


@subroutine()
def split_into_planes(values: Float32Array, edges: Float32Array) -> BitPlanes:
    """Bin values into one bit plane per interval.

    Parameters
    ----------
    values
        (pixels,), contiguous, with a length that is a multiple of 64. NaN belongs to no interval.
    edges
        Ascending and contiguous; at most 254. A value that equals an edge belongs to the interval
        above it.

    Returns
    -------
    numpy.ndarray
        (len(edges) + 1, pixels / 64).
    """
    planes = np.empty((len(edges) + 1, len(values) // WORD_BITS), np.uint64)
    for i in range(planes.shape[1]):
        bin_word(values, edges, planes, i)
    return planes


@subroutine()
def merge_adjacent_planes(planes: BitPlanes, group_size: int) -> BitPlanes:
    """Return the union of each `group_size` consecutive planes."""
    merged = np.zeros((len(planes) // group_size, planes.shape[1]), np.uint64)
    for plane in range(len(planes)):
        source, target = planes[plane], merged[plane // group_size]
        for i in range(len(source)):
            target[i] |= source[i]
    return merged


@subroutine()
def intersect_planes(first: BitPlanes, second: BitPlanes) -> BitPlanes:
    """Return `first[a] & second[b]` for every pair, in row `a * len(second) + b`."""
    planes = np.empty((len(first) * len(second), first.shape[1]), np.uint64)
    for a in range(len(first)):
        for b in range(len(second)):
            for i in range(first.shape[1]):
                planes[a * len(second) + b, i] = first[a, i] & second[b, i]
    return planes


@subroutine(_nrt=False)
def count_joint_pixels(first: BitPlanes, second: BitPlanes, counts: Float32Array) -> None:
    """Write the pixel count of `first[a] & second[b]` to `counts[a * len(second) + b]`."""
    for a in range(len(first)):
        for b in range(len(second)):
            total = 0
            for i in range(first.shape[1]):
                total += count_set_bits(first[a, i] & second[b, i])
            counts[a * len(second) + b] = total


@subroutine()
def _count_segments(planes: BitPlanes, stride: int, counts: NDArray[np.int64]) -> None:
    """Count each plane's straight segments of each of `RUN_LENGTHS`, over four directions."""
    word_count = planes.shape[1]
    # Row j marks the starts of segments of length RUN_LENGTHS[j], padded for the longest shift.
    padding = RUN_LENGTHS[-1] * (stride // WORD_BITS + 1)
    starts = np.zeros((len(RUN_LENGTHS), word_count + padding), np.uint64)
    for plane in range(len(planes)):
        total = 0
        for i in range(word_count):
            starts[0, i] = planes[plane, i]
            total += count_set_bits(planes[plane, i])
        counts[plane, 0] = 4 * total
        for step in (1, stride - 1, stride, stride + 1):
            for j in range(1, len(RUN_LENGTHS)):
                shift = np.uint64(step * (RUN_LENGTHS[j] - RUN_LENGTHS[j - 1]))
                word_shift, bit_shift, total = shift // np.uint64(WORD_BITS), shift & _MAX_SHIFT, 0
                for i in range(word_count):
                    low = starts[j - 1, np.uint64(i) + word_shift]
                    high = starts[j - 1, np.uint64(i) + word_shift + _ONE]
                    # `high` is shifted twice, because a shift by 64 is undefined.
                    shifted = low >> bit_shift | high << _ONE << _MAX_SHIFT - bit_shift
                    word = starts[j - 1, i] & shifted
                    starts[j, i] = word
                    total += count_set_bits(word)
                counts[plane, j] += total
                if total == 0:
                    break


@subroutine()
def count_pixels_by_run_length(codes: BitPlanes, stride: int, counts: Float32Array) -> None:
    """Count each code's pixels by the remaining length of their run, averaged over four directions.

    Segment counts are normalised by the number of segments that fit the region, so that the size
    and the outline of the region do not bias the runs short.

    Parameters
    ----------
    codes
        One plane per code.
    stride
        The offset between image rows, in bits. At least one clear bit must separate the rows.
    counts
        Output: the flattened (codes, `RUN_LENGTHS`) pixel counts.
    """
    bin_count = len(RUN_LENGTHS)
    region = merge_adjacent_planes(codes, len(codes))
    segment_counts = np.zeros((len(codes) + 1, bin_count), np.int64)
    _count_segments(codes, stride, segment_counts)
    _count_segments(region, stride, segment_counts[len(codes) :])
    region_counts = segment_counts[len(codes)]
    for code in range(len(codes)):
        longer_count = 0.0
        for j in range(bin_count - 1, -1, -1):
            fraction = segment_counts[code, j] / max(region_counts[j], 1)
            cumulative_count = max(fraction * region_counts[0] / 4, longer_count)
            counts[code * bin_count + j] = cumulative_count - longer_count
            longer_count = cumulative_count
