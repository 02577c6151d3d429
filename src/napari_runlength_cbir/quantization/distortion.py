"""Quantization error as a function of k, and the choice of k."""

from dataclasses import replace

import numpy as np

from ..images.loader import ImageLike
from ..images.sample import Sample
from .api import MaskLike, coerce_to_sample
from .codebook import SAMPLE_SIZE, fit_codebook, subsample_pixels

K_CANDIDATES = (4, 8, 16, 32, 64, 128)
ERROR_DISPLAY_GAIN = 10
"""The factor by which the dissertation multiplies the error to show it."""

_SUFFICIENT_EXPLAINED_VARIANCE = 0.995


def distortion_curve(
    image: ImageLike | Sample, mask: MaskLike | None = None, *, colour_space: str = "rgb"
) -> dict[int, float]:
    """Compute the quantization error at k = 4, 8, ... 128.

    Parameters
    ----------
    image, mask, colour_space
        As for `quantize`.

    Returns
    -------
    dict
        The root-mean-square error for each k, in the input's units, over at most 262,144 pixels.
    """
    sample = coerce_to_sample(image, mask)
    points = subsample_pixels(sample.pixels, sample.mask, 8 * SAMPLE_SIZE)
    subsample = replace(sample, pixels=points[None], mask=None)
    return {
        k: fit_codebook(sample, k, colour_space).quantize_sample(subsample).mse ** 0.5
        for k in K_CANDIDATES
    }


def find_elbow(curve: dict[int, float]) -> int:
    """Return the k of `curve` ({k: error}) that lies furthest below its chord, over log2(k)."""
    bits, errors = np.log2(list(curve)), np.array(list(curve.values()))
    chord = np.interp(bits, bits[[0, -1]], errors[[0, -1]])
    return list(curve)[int(np.argmax(chord - errors))]


def suggest_k(
    image: ImageLike | Sample, mask: MaskLike | None = None, *, colour_space: str = "rgb"
) -> int:
    """Suggest the k beyond which another bit per pixel reduces the error little.

    Parameters
    ----------
    image, mask, colour_space
        As for `quantize`.

    Returns
    -------
    int
        The elbow of `distortion_curve`; or its first k, 4, if that already explains 99.5% of the
        variance, because the elbow then precedes the curve.
    """
    sample = coerce_to_sample(image, mask)
    curve = distortion_curve(sample, colour_space=colour_space)
    variance = subsample_pixels(sample.pixels, sample.mask).var(axis=0, dtype=np.float64).sum()
    min_k = K_CANDIDATES[0]
    if curve[min_k] ** 2 <= (1 - _SUFFICIENT_EXPLAINED_VARIANCE) * variance:
        return min_k
    return find_elbow(curve)
