"""Interpretation of arrays that have no metadata."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import CbirError
from .intensity import sample_blocks
from .pyramid import Level

type ArrayInput = ArrayLike | Level | Sequence[Level]
"""An (H, W) or (H, W, channels) array, or the levels of a pyramid, finest first."""


def to_kernel_dtype(pixels: NDArray[Any]) -> NDArray[Any]:
    """Convert the data types that numba kernels do not accept.

    Parameters
    ----------
    pixels : ndarray
        Any shape.

    Returns
    -------
    ndarray
        In native byte order, with bool as uint8 (0 and 255) and float16 as float32.
    """
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype == np.bool_:
        return np.where(pixels, np.uint8(255), np.uint8(0))
    native = pixels.dtype.newbyteorder("=")
    return pixels.astype(np.float32 if native == np.float16 else native, copy=False)


def coerce_to_levels(data: ArrayInput) -> list[Level]:
    """Validate an array or a pyramid as one 2-D image.

    Parameters
    ----------
    data : array or sequence of arrays
        (H, W) or (H, W, channels), or such levels, finest first.

    Returns
    -------
    list of Level
        The levels. Lazy arrays are not read.
    """
    levels: list[Any]
    if isinstance(data, Sequence) and data and len(getattr(data[0], "shape", ())) > 1:
        levels = list(data)
    else:
        try:
            levels = [data if hasattr(data, "shape") else np.asarray(data)]
        except ValueError as error:
            raise CbirError("The image's rows differ in length. Pass an array.") from error
    if isinstance(data, np.ndarray) and np.any(getattr(data, "mask", False)):
        raise CbirError(
            "The image is a masked array. Pass its data, and the valid pixels as mask=."
        )
    shape = tuple(levels[0].shape)
    is_channels_first = len(shape) == 3 and shape[0] < shape[2] and min(shape[1:]) > 16
    if len(shape) not in (2, 3) or is_channels_first:
        raise CbirError(
            f"An array of shape {shape} is not one 2-D image. "
            "Pass one plane, as (height, width) or (height, width, channels)."
        )
    areas = [prod(level.shape[:2]) for level in levels]
    if areas != sorted(set(areas), reverse=True):
        raise CbirError("The arrays are not a pyramid. Pass one plane, or levels finest first.")
    return levels


def has_alpha_channel(levels: Sequence[Level]) -> bool:
    """Distinguish an alpha channel from a fourth stain.

    Parameters
    ----------
    levels : sequence of Level
        (H, W, 4) levels, finest first.

    Returns
    -------
    bool
        True for uint8, or if over 90% of the fourth channel is transparent or opaque.
    """
    if levels[0].dtype == np.uint8:
        return True
    alpha = np.concatenate([block[..., 3].ravel() for block in sample_blocks(levels)])
    opaque = alpha.max(initial=0)
    return opaque in (1, 255, 65535) and bool(np.mean((alpha == 0) | (alpha == opaque)) > 0.9)
