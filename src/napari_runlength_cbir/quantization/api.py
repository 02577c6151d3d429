"""The public `quantize` function, and the conversion of its `image` and `mask` arguments."""

from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from ..errors import ArgumentError, CbirError
from ..images.loader import ImageLike, open_image_source
from ..images.region_input import RegionLike, to_bool_mask, to_regions
from ..images.sample import Mask, Sample
from .codebook import Quantization, fit_codebook

type MaskLike = ArrayLike | RegionLike
"""An (H, W) array that is nonzero at the selected pixels, or regions, which are united."""


def quantize(
    image: ImageLike | Sample,
    k: int = 16,
    mask: MaskLike | None = None,
    *,
    colour_space: str = "rgb",
) -> Quantization:
    """Reduce an image to k colours by k-means. The result is deterministic.

    Parameters
    ----------
    image
        An (H, W) or (H, W, channels) array, a path, an `ImageSource` or a `Sample`.
        Transparent and NaN pixels are excluded.
    k
        The number of codes, from 2 to 255.
    mask
        (H, W), true for the pixels to quantize, or a `RegionLike`. None selects all pixels.
    colour_space
        The space in which colours are compared: "rgb" (the unconverted values), "lab" (CIELAB) or
        "od" (optical density). The palette and the error are always in the input's units.

    Returns
    -------
    Quantization
        The (H, W) `codes` and `error`, and the (k, channels) `palette`.
    """
    sample = coerce_to_sample(image, mask)
    return fit_codebook(sample, k, colour_space).quantize_sample(sample)


def coerce_to_sample(
    image: ImageLike | Sample, mask: MaskLike | None = None, mpp: float | None = None
) -> Sample:
    """Read a whole image at its native resolution.

    Parameters
    ----------
    image, mask
        As for `quantize`.
    mpp
        Micrometres per pixel, overriding the image's metadata. Ignored for a `Sample`.

    Returns
    -------
    Sample
        Its mask is the intersection of `mask` and the image's valid pixels.
    """
    if isinstance(image, Sample):
        sample = image
    else:
        with open_image_source(image, mpp) as source:
            sample = source.read()
    if mask is None:
        return sample
    selection = coerce_to_mask(mask, sample.pixels.shape[:2])
    selection = selection.copy() if sample.mask is None else selection & sample.mask
    if not selection.any():
        raise ArgumentError("mask selects no pixel of the image. Draw a larger region.")
    return replace(sample, mask=selection)


def coerce_to_mask(mask: MaskLike, shape: tuple[int, ...]) -> Mask:
    """Convert a `mask` argument to a boolean array.

    Parameters
    ----------
    mask
        An array that is nonzero at the selected pixels, or a `RegionLike`.
    shape
        The image's (H, W), which an array must match.

    Returns
    -------
    numpy.ndarray
        (H, W) bool. It may share memory with `mask`.
    """
    try:
        array = np.asarray(mask)
    except TypeError, ValueError:  # a ragged sequence, such as regions of several types
        array = np.empty(())
    if array.shape == shape or getattr(mask, "ndim", 0) >= 2:
        return to_bool_mask(array, shape)
    height, width = shape
    try:
        regions = to_regions(cast("RegionLike", mask), (height, width))
    except CbirError as error:
        if array.ndim >= 2:  # nested lists that are not boxes
            return to_bool_mask(array, shape)
        raise ArgumentError(
            f"mask must be a region or an array of shape {shape}. {error}"
        ) from error
    selection = np.zeros(shape, bool)
    for region in regions:
        selection |= region.to_mask((0, 0, height, width), (height, width))
    return selection
