"""Counting row runs on bit planes, in time that does not grow with the number of short runs.

About 95% of runs are a few pixels long. One bit marks the start of each run of a given length, and
a population count under a code's bit mask counts those of 64 pixels at once.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from ..jit import kernel, subroutine
from ..quantization.simd import LANES, compare_bytes, count_set_bits, extract_bit_plane

_CODE_BITS = 5
MAX_BIT_PLANE_CODES = 2**_CODE_BITS - 1  # one more value is the sentinel for excluded pixels
_MAX_SHORT_LENGTH = 7  # longer runs are visited individually
_BLOCK_WORDS = 256  # words processed at once; the block fits the L1 cache


@kernel()
def count_runs_on_bit_planes(
    codes: NDArray[np.uint8], start: int, stop: int, counts: NDArray[np.int64]
) -> None:
    """Count the runs that begin in `codes[start:stop]`.

    Parameters
    ----------
    codes
        Flattened codes in 0..k, where k <= `MAX_BIT_PLANE_CODES` is the sentinel.
    start, stop
        A run must begin at `start`, and two words past `stop` must be readable.
    counts
        (k + 1, max_length) output, which is added to. The sentinel's row is not meaningful.
    """
    k, last_bin = counts.shape[0] - 1, counts.shape[1] - 1
    ends = np.empty(_BLOCK_WORDS + 2, np.int64)
    planes = np.empty((_CODE_BITS, _BLOCK_WORDS), np.int64)
    starts = np.empty((_MAX_SHORT_LENGTH + 1, _BLOCK_WORDS), np.int64)
    for offset in range(start, stop, _BLOCK_WORDS * LANES):
        word_count = min(_BLOCK_WORDS, (stop - offset + LANES - 1) // LANES)
        ends[0] = -1 if offset == start or codes[offset - 1] != codes[offset] else 0
        for w in range(word_count + 1):
            ends[w + 1] = compare_bytes(codes, offset + w * LANES, codes, offset + w * LANES + 1)
        for w in range(word_count):
            for bit in range(_CODE_BITS):
                planes[bit, w] = extract_bit_plane(codes, offset + w * LANES, bit)
        _mark_run_starts(ends, word_count, starts)
        tail_length = stop - offset - (word_count - 1) * LANES
        if tail_length < LANES:
            for n in range(_MAX_SHORT_LENGTH + 1):
                starts[n, word_count - 1] &= (1 << tail_length) - 1

        for code in range(k):
            n1 = n2 = n3 = n4 = n5 = n6 = n7 = 0  # An array would not stay in registers.
            for w in range(word_count):
                code_mask = -1
                for bit in range(_CODE_BITS):
                    code_mask &= planes[bit, w] ^ ((code >> bit & 1) - 1)
                n1 += count_set_bits(code_mask & starts[0, w])
                n2 += count_set_bits(code_mask & starts[1, w])
                n3 += count_set_bits(code_mask & starts[2, w])
                n4 += count_set_bits(code_mask & starts[3, w])
                n5 += count_set_bits(code_mask & starts[4, w])
                n6 += count_set_bits(code_mask & starts[5, w])
                n7 += count_set_bits(code_mask & starts[6, w])
            for n, count in enumerate((n1, n2, n3, n4, n5, n6, n7)):
                counts[code, min(n, last_bin)] += count

        _count_long_runs(codes, offset, starts[_MAX_SHORT_LENGTH, :word_count], counts)


@subroutine()
def _count_long_runs(
    codes: NDArray[np.uint8], offset: int, starts: NDArray[np.int64], counts: NDArray[np.int64]
) -> None:
    """Count the runs whose first pixels `starts` marks from pixel `offset` on, clearing it."""
    # Each pass consumes one run from every nonzero word. Emptying one word after another would
    # cost a branch misprediction per word.
    k, last_bin = counts.shape[0] - 1, counts.shape[1] - 1
    pending_words, pending_count = np.empty(len(starts), np.uint16), 0
    for w in range(len(starts)):
        pending_words[np.uintp(pending_count)] = w
        pending_count += starts[w] != 0
    while pending_count:
        pass_length, pending_count = pending_count, 0
        for i in range(pass_length):
            word = pending_words[i]
            run_start = position = offset + word * LANES + trailing_zeros(starts[word])
            starts[word] &= starts[word] - 1
            pending_words[np.uintp(pending_count)] = word
            pending_count += starts[word] != 0
            code = codes[np.uintp(run_start)]
            end_bits = compare_bytes(codes, position, codes, position + 1)
            while position + LANES - run_start < last_bin and not end_bits and code != k:
                position += LANES
                end_bits = compare_bytes(codes, position, codes, position + 1)
            length_bin = position - run_start + trailing_zeros(end_bits)
            counts[code, np.uintp(min(length_bin, last_bin))] += 1


@subroutine()
def _mark_run_starts(ends: NDArray[np.int64], word_count: int, starts: NDArray[np.int64]) -> None:
    """Mark runs of length n + 1 in `starts[n]`, and all longer runs in its last row."""
    # `ends` marks the last pixel of each run, and has one extra word before and after the block.
    for w in range(word_count):
        word, next_word = ends[w + 1], ends[w + 2]
        open_runs = word << 1 | (ends[w] < 0)
        for n in range(_MAX_SHORT_LENGTH):
            ending = np.int64(np.uint64(word) >> np.uint64(n)) | next_word << (LANES - 1 - n) << 1
            starts[n, w] = open_runs & ending
            open_runs &= ~ending
        starts[_MAX_SHORT_LENGTH, w] = open_runs
