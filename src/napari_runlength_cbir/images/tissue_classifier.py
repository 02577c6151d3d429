"""The background model of one image: its background colour, and whether it may contain ink."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .ink_detection import detect_ink
from .ink_growth import BACKGROUND_LEVEL
from .morphology import dilate_image, erode_image
from .sample import RGB, Mask, Sample
from .tissue_gaps import remove_empty_areas
from .tissue_mask import (
    Background,
    classify_tissue,
    detect_stain,
    estimate_background,
    get_fat_cell_size,
    to_byte_planes,
)

_BALANCE_TOLERANCE = 2  # of 255


class TissueClassifier:
    """The background model of one image, applied to samples of that image.

    Parameters
    ----------
    overview : Sample
        The whole image at low resolution.

    Attributes
    ----------
    is_brightfield : bool
        The image is a colour brightfield image, which may contain ink.
    """

    def __init__(self, overview: Sample) -> None:
        self._background = estimate_background(overview)
        self._gains: NDArray[np.float32] | None = None
        self.is_brightfield = False
        if overview.kind != RGB:
            return
        planes = to_byte_planes(overview.pixels, overview.value_range)
        if (tint := _estimate_tinted_background(planes)) is not None:
            self._gains = (BACKGROUND_LEVEL / tint).astype(np.float32)
            self._background = Background(0, np.full(3, BACKGROUND_LEVEL, np.int16))
        # Black ink on solid tissue resembles a dark field, but fluorescence has a dark channel.
        is_dark_field = self._background.is_dark_field and np.median(planes.min(axis=0)) < 50
        is_bright = not is_dark_field and np.median(planes.max(axis=0)) > 100
        has_color = bool(np.ptp(planes, axis=0).any())
        self.is_brightfield = has_color and bool(self._background.color is not None or is_bright)

    def mask_out_ink(self, sample: Sample) -> Sample:
        """Remove ink from a sample's mask.

        Parameters
        ----------
        sample : Sample
            (h, w, channels) pixels of the image.

        Returns
        -------
        Sample
            `sample` itself if it contains no ink.
        """
        if not self.is_brightfield:
            return sample
        color = self._background.color
        color = np.full(3, BACKGROUND_LEVEL, np.int16) if color is None else color
        planes = self._get_balanced_planes(sample, color)
        if np.abs(color - BACKGROUND_LEVEL).max() > _BALANCE_TOLERANCE:
            planes = _scale_planes(planes, BACKGROUND_LEVEL / color)
        ink = detect_ink(planes)
        if not ink.any():
            return sample
        return replace(sample, mask=~ink if sample.mask is None else sample.mask & ~ink)

    def classify_sample(self, sample: Sample, relative_spacing: float) -> Mask:
        """Classify the valid pixels of a sample.

        Parameters
        ----------
        sample : Sample
            (h, w, channels) pixels of the image.
        relative_spacing : float
            The sample's pixel size divided by `DETECTION_MPP`.

        Returns
        -------
        ndarray of bool
            (h, w), true on tissue.
        """
        tissue = classify_tissue(self._balance_white(sample), self._background, relative_spacing)
        color = self._background.color
        if color is None or not tissue.any():
            return tissue
        planes = self._get_balanced_planes(sample, color)
        valid = np.ones_like(tissue) if sample.mask is None else sample.mask
        cell_size = get_fat_cell_size(tissue.shape, relative_spacing)
        return remove_empty_areas(tissue, valid, planes, color, cell_size)

    def detect_stain(self, sample: Sample) -> Mask:
        """Mark the stained pixels of a sample, without filling the gaps between them.

        Parameters
        ----------
        sample : Sample
            (h, w, channels) pixels of the image.

        Returns
        -------
        ndarray of bool
            (h, w). All valid pixels, if the image shows no background.
        """
        valid = np.ones(sample.pixels.shape[:2], bool) if sample.mask is None else sample.mask
        if (color := self._background.color) is None:
            return valid
        return detect_stain(self._get_balanced_planes(sample, color), color, 5) & valid

    def _get_balanced_planes(self, sample: Sample, color: NDArray[np.int16]) -> NDArray[np.uint8]:
        """Return white-balanced (3, h, w) bytes, with `color` at invalid pixels."""
        balanced = self._balance_white(sample)
        planes = to_byte_planes(balanced.pixels, balanced.value_range)
        if sample.mask is not None:
            planes[:, ~sample.mask] = color[:, None]
        return planes

    def _balance_white(self, sample: Sample) -> Sample:
        """Scale the channels so that tinted background becomes neutral."""
        if self._gains is None:
            return sample
        planes = _scale_planes(to_byte_planes(sample.pixels, sample.value_range), self._gains)
        return replace(sample, pixels=np.moveaxis(planes, 0, 2), value_range=(0, 255))


def _scale_planes(planes: NDArray[np.uint8], gains: NDArray[np.floating]) -> NDArray[np.uint8]:
    """Multiply each of the (3, h, w) `planes` by its gain."""
    scaled = planes * gains.astype(np.float32)[:, None, None]
    return np.asarray(np.rint(scaled, out=scaled).clip(0, 255), np.uint8)


def _estimate_tinted_background(planes: NDArray[np.uint8]) -> NDArray[np.float64] | None:
    """Return the (3,) colour of tinted or dim background: the brightest large, uniform area.

    None if the background is neutral and bright, or if the image shows none.
    """
    total = planes.sum(axis=0, dtype=np.int16)
    is_content = (planes.min(axis=0) < 250) & (planes.max(axis=0) > 25)  # not padding
    is_uniform = is_content & (dilate_image(total, 3) - erode_image(total, 3) <= 12)
    if not is_uniform.any():
        return None
    brightest = np.percentile(total[is_uniform], 98)
    is_background = is_uniform & (total > brightest - 45)
    # Next to white, which may itself be the background, a pale uniform area may be tissue.
    min_fraction = 0.4 if np.mean(planes.min(axis=0) >= 250) > 0.02 else 0.05
    if (
        is_background.sum() < min_fraction * is_content.sum()
        or np.mean(total[is_content] > brightest + 30) > 0.03
    ):
        return None
    color: NDArray[np.float64] = np.median(planes[:, is_background], axis=1)
    chroma = np.ptp(color)
    is_eosin_hue = color[1] + 10 < min(color[0], color[2])
    if color.min() < 120 or chroma > (35 if is_eosin_hue else 85):
        return None
    return color if chroma >= 20 or color.min() <= 160 else None
