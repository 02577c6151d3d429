"""The quantization error of k-codes against that of median cut (Zheng, Table 6.1)."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from ..images.intensity import to_display_rgb
from ..images.loader import ImageLike
from ..images.sample import RGB, Sample
from ..quantization.api import coerce_to_sample
from ..quantization.codebook import fit_codebook, subsample_pixels

_MAX_PIXELS = 2**18
# Neighbouring pixels are not independent, so their number would overstate the evidence.
MAX_DEGREES_OF_FREEDOM = 1000


@dataclass(frozen=True)
class Distortion:
    """The errors of k-means and of median cut in reducing one image to k colours.

    Attributes
    ----------
    error, median_cut_error
        The mean Euclidean distance from a pixel to its palette colour, in 8-bit RGB steps.
    f, p
        The ratio of the k-codes' mean squared error to median cut's, and its lower-tail
        probability. Both are None if median cut has no error.
    """

    error: float
    median_cut_error: float
    f: float | None
    p: float | None


def compare_with_median_cut(
    image: ImageLike | Sample,
    k: int = 16,
    mask: ArrayLike | None = None,
    *,
    colour_space: str = "rgb",
) -> Distortion:
    """Quantize the same pixels, at most 262,144, by k-means and by Pillow's median cut.

    Median cut accepts only 8-bit RGB, so both methods receive the image as it is displayed.

    Parameters
    ----------
    image
        A path, an open image, or an (H, W) or (H, W, C) array.
    k
        The number of colours.
    mask
        (H, W): only pixels where it is true are used.
    colour_space
        Where k-means compares colours, as for `quantize`.

    Returns
    -------
    Distortion
        Both errors, and an F test of their ratio.
    """
    from scipy.stats import f as f_distribution

    sample = coerce_to_sample(image, mask)
    rgb = to_display_rgb(sample.pixels, sample.kind, sample.value_range)
    rgb_sample = Sample(rgb, sample.mask, RGB, (0, 255))
    pixels = subsample_pixels(rgb, sample.mask, _MAX_PIXELS).astype(np.uint8)[None]
    codebook = fit_codebook(rgb_sample, k, colour_space)
    quantization = codebook.quantize_sample(replace(rgb_sample, pixels=pixels, mask=None))
    median_cut = Image.fromarray(pixels).quantize(int(k), Image.Quantize.MEDIANCUT).convert("RGB")
    median_cut_errors = np.linalg.norm(np.asarray(median_cut, np.float64) - pixels, axis=2)
    f = p = None
    if median_cut_errors.any():
        f = quantization.mse / float(np.mean(median_cut_errors**2))
        degrees_of_freedom = min(median_cut_errors.size - 1, MAX_DEGREES_OF_FREEDOM)
        p = float(f_distribution.cdf(f, degrees_of_freedom, degrees_of_freedom))
    error = float(quantization.error.mean(dtype=np.float64))
    return Distortion(error, float(median_cut_errors.mean()), f, p)
