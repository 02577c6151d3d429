"""The colour spaces in which pixels can be clustered."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..errors import ArgumentError, get_registry_entry
from ..images.intensity import normalize_to_unit_range
from ..images.sample import HOUNSFIELD, RGB
from .assignment import Float32Array

type ValueRange = tuple[float, float]


@dataclass(frozen=True)
class ColourSpace:
    """An invertible conversion of (..., channels) arrays.

    Attributes
    ----------
    forward
        Converts intensities in 0..1 to the space's coordinates.
    backward
        The inverse of `forward`.
    """

    forward: Callable[[Float32Array], Float32Array]
    backward: Callable[[Float32Array], Float32Array]

    def encode_pixels(self, pixels: NDArray[np.number], value_range: ValueRange) -> Float32Array:
        """Convert (..., channels) `pixels`, whose units span `value_range`, to coordinates."""
        intensities = normalize_to_unit_range(pixels, value_range)
        return self.forward(intensities).astype(np.float32, copy=False)

    def decode_coordinates(
        self, coordinates: Float32Array, value_range: ValueRange
    ) -> Float32Array:
        """Convert (..., channels) `coordinates` to pixels whose units span `value_range`."""
        low, high = value_range
        return (low + self.backward(coordinates) * (high - low)).astype(np.float32)


def _rgb_to_lab(rgb: Float32Array) -> Float32Array:
    """Convert sRGB in 0..1 to CIELAB."""
    from skimage.color import rgb2lab

    return np.asarray(rgb2lab(rgb))


def _lab_to_rgb(lab: Float32Array) -> Float32Array:
    """Convert CIELAB to sRGB in 0..1."""
    from skimage.color import lab2rgb

    return np.asarray(lab2rgb(lab))


def _transmittance_to_density(transmittance: Float32Array) -> Float32Array:
    """Convert to optical density, adding one 8-bit step so that black has a finite density."""
    return -np.log10((255 * transmittance + 1) / 256)


def _density_to_transmittance(density: Float32Array) -> Float32Array:
    """Invert `_transmittance_to_density`."""
    return np.asarray((256 * 10**-density - 1) / 255, np.float32)


COLOUR_SPACES = {
    "rgb": None,  # no conversion, for any channel count
    "lab": ColourSpace(_rgb_to_lab, _lab_to_rgb),
    "od": ColourSpace(_transmittance_to_density, _density_to_transmittance),
}


def get_colour_space(name: str, kind: str) -> ColourSpace | None:
    """Look up a colour space, and check that it supports a pixel kind.

    Parameters
    ----------
    name
        A key of `COLOUR_SPACES`.
    kind
        The `Sample.kind` of the pixels.

    Returns
    -------
    ColourSpace or None
        None for "rgb", which needs no conversion.
    """
    space = get_registry_entry(COLOUR_SPACES, name, "colour_space")
    if (name == "lab" and kind != RGB) or (name == "od" and kind == HOUNSFIELD):
        raise ArgumentError(f"colour_space {name!r} does not support {kind} pixels. Use 'rgb'.")
    return space
