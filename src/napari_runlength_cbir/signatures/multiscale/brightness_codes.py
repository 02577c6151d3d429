"""The codebook of the multiscale signature: k-means on brightness, and the colour of each tone.

The fit uses a histogram and no pixel positions, so a rotated copy gets the same codes. It takes
microseconds, whereas `quantization.codebook` alone exceeds the time budget of a whole signature.
"""

import numpy as np

from ...jit import subroutine
from ...quantization.assignment import Float32Array
from .padded_maps import PaddedMap

CODE_COUNT = 8
TONE_COUNT = CODE_COUNT // 2  # a tone is a pair of adjacent codes
_BIN_COUNT = 512
_LLOYD_STEPS = 4
_MIN_CODE_SPACING = 0.02  # relative to the mean brightness; exceeds the noise of slide background
_BITS_OF_ONE = int(np.float32(1).view(np.uint32))


@subroutine()
def _find_min_max(brightness: PaddedMap) -> tuple[np.float32, np.float32]:
    """Return the minimum and the maximum of values in 0..1, ignoring NaN."""
    # Such floats sort as their bit patterns do, with NaN last, and only an integer loop vectorises.
    bits = brightness.view(np.uint32)
    low, high = np.uint32(_BITS_OF_ONE), np.uint32(0)
    for i in range(len(bits)):
        low = min(low, bits[i])
        high = max(high, bits[i] if bits[i] <= _BITS_OF_ONE else np.uint32(0))
    return np.uint32(low).view(np.float32), np.uint32(high).view(np.float32)


@subroutine()
def fit_brightness_codes(
    brightness: PaddedMap, centres: Float32Array, edges: Float32Array
) -> tuple[float, float]:
    """Cluster brightness values by k-means on their histogram.

    The centres are initialised at evenly spaced quantiles. Where two are closer than
    `_MIN_CODE_SPACING`, the darker is lowered, so that noise is not split into codes: slide
    background is one code, and a speck of debris on it another.

    Parameters
    ----------
    brightness
        Values in 0..1.
    centres
        (`CODE_COUNT`,) output, ascending.
    edges
        (`CODE_COUNT` - 1,) output: the thresholds between adjacent codes.

    Returns
    -------
    mean, deviation
        The mean and the standard deviation of `brightness`.
    """
    low, high = _find_min_max(brightness)
    gain = np.float32((_BIN_COUNT - 1) / max(float(high - low), 1e-6))
    tables = np.zeros((3, _BIN_COUNT + 1), np.int64)
    counts, prefix_counts, prefix_sums = tables[0], tables[1], tables[2]
    for value in brightness:
        if value == value:
            counts[np.uint32((value - low) * gain + np.float32(0.5))] += 1

    # Prefix sums, in units of bins, so that a Lloyd iteration costs CODE_COUNT lookups.
    sum_of_squares = 0
    for i in range(_BIN_COUNT):
        prefix_counts[i + 1] = prefix_counts[i] + counts[i]
        prefix_sums[i + 1] = prefix_sums[i] + counts[i] * i
        sum_of_squares += counts[i] * i * i
    total = prefix_counts[_BIN_COUNT]
    mean_bin = prefix_sums[_BIN_COUNT] / total
    mean = low + mean_bin / gain

    i = 0
    for code in range(CODE_COUNT):
        while 2 * CODE_COUNT * prefix_counts[i + 1] < (2 * code + 1) * total:
            i += 1
        # The offset keeps an edge from falling exactly on a bin, where rounding would decide.
        centres[code] = low + (i + 0.25) / gain
    for step in range(_LLOYD_STEPS + 1):
        start = 0
        for code in range(CODE_COUNT if step else 0):
            edge = _BIN_COUNT if code == CODE_COUNT - 1 else (edges[code] - low) * gain + 1
            stop = int(min(max(edge, 0), _BIN_COUNT))
            pixel_count = prefix_counts[stop] - prefix_counts[start]
            if pixel_count > 0:
                centre_bin = (prefix_sums[stop] - prefix_sums[start]) / pixel_count
                centres[code] = low + centre_bin / gain
            start = stop
        for code in range(CODE_COUNT - 2, -1, -1):
            centres[code] = min(centres[code], centres[code + 1] - _MIN_CODE_SPACING * mean - 1e-6)
            edges[code] = (centres[code] + centres[code + 1]) / 2
    for code in range(CODE_COUNT):
        centres[code] = min(max(centres[code], 0), 1)
    return mean, np.sqrt(max(sum_of_squares / total - mean_bin * mean_bin, 0.0)) / gain


@subroutine(fastmath={"reassoc"})
def compute_tone_colours(
    brightness: PaddedMap, channels: PaddedMap, edges: Float32Array, out: Float32Array
) -> None:
    """Compute the relative strength of each channel in each tone.

    The strength is c^2 / (c^2 + b^2) for the channel mean c and the brightness mean b. It is 0.5
    for grey and for a tone without pixels, and does not depend on exposure.

    Parameters
    ----------
    brightness, channels
        (size,) and (channels, size) maps of one pyramid level.
    edges
        (`TONE_COUNT` - 1,) brightness thresholds between the tones.
    out
        Output: the flattened (channels, `TONE_COUNT`) strengths.
    """
    zero, one = np.float32(0), np.float32(1)
    for tone in range(TONE_COUNT):
        low = edges[tone - 1] if tone else -one
        high = edges[tone] if tone < TONE_COUNT - 1 else one + one
        brightness_total = zero
        for c in range(len(channels)):
            total = zero
            for i in range(len(brightness)):
                value = channels[c, i]
                total += value if (brightness[i] >= low) & (brightness[i] < high) else zero
            out[c * TONE_COUNT + tone] = total
            brightness_total += total / np.float32(len(channels))
        for c in range(len(channels)):
            ratio = out[c * TONE_COUNT + tone] / brightness_total if brightness_total > 0 else one
            out[c * TONE_COUNT + tone] = ratio * ratio / (ratio * ratio + one)
