"""The pixels that a signature method receives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

type Box = tuple[int, int, int, int]
"""(y, x, height, width) in level-0 pixels."""

type Corners = NDArray[np.int64]
"""(n, 2), C-contiguous: the first row and column of each of n windows in a sample."""

type Mask = NDArray[np.bool_]

GREY, RGB, HOUNSFIELD = "grey", "RGB", "Hounsfield"


def get_kind_for_channel_count(channels: int) -> str:
    """Return the pixel kind of an image that is neither RGB nor CT.

    Parameters
    ----------
    channels : int
        Number of channels, without alpha.

    Returns
    -------
    str
        `GREY` for one channel, otherwise ``"<channels>-channel"``.
    """
    return GREY if channels == 1 else f"{channels}-channel"


def get_channel_count(kind: str) -> int:
    """Return the number of channels of a pixel kind.

    Parameters
    ----------
    kind : str
        `GREY`, `RGB`, `HOUNSFIELD` or ``"<n>-channel"``.

    Returns
    -------
    int
        Number of channels, without alpha.
    """
    return {GREY: 1, HOUNSFIELD: 1, RGB: 3}.get(kind) or int(kind.removesuffix("-channel"))


@dataclass(frozen=True, eq=False)
class Sample:
    """A patch of an image at the working resolution.

    Attributes
    ----------
    pixels : ndarray
        (H, W, channels), C-contiguous, without alpha, in the input's units.
    mask : ndarray of bool or None
        (H, W), true for the pixels to describe; None selects all. A mask has at least one true
        pixel. Pixels outside it may hold any value, including NaN.
    kind : str
        `GREY`, `RGB`, `HOUNSFIELD` or ``"<n>-channel"``.
    value_range : tuple of float
        Minimum and maximum intensity of the whole image that the patch came from.
    spacing : float or None
        Micrometres per pixel, or None if uncalibrated.
    organ, landmarks : ndarray of bool or None
        (H, W) masks of the lungs or the tissue, and of annotated fissures. Set only for methods
        that require context.
    """

    pixels: NDArray[Any]
    mask: Mask | None
    kind: str
    value_range: tuple[float, float]
    spacing: float | None = None
    organ: Mask | None = None
    landmarks: Mask | None = None

    def crop_window(self, corner: Sequence[int], shape: tuple[int, int]) -> Self:
        """Copy a window of a sample that has no organ or landmarks.

        Parameters
        ----------
        corner, shape : sequence of int
            The window's first row and column, and its (h, w).

        Returns
        -------
        Sample
            Zeros without a mask, if no pixel of the window is valid.
        """
        window = np.s_[corner[0] : corner[0] + shape[0], corner[1] : corner[1] + shape[1]]
        pixels = self.pixels[window].copy()
        mask = None if self.mask is None or self.mask[window].all() else self.mask[window]
        if mask is not None and not mask.any():
            pixels, mask = np.zeros_like(pixels), None
        return replace(self, pixels=pixels, mask=mask)
