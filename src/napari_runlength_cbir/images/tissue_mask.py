"""Separation of tissue from background, from black borders and from a dark fluorescence field.

The Zheng and ASSERT signatures depend on `compute_tissue_mask`, so a change to the arithmetic in
this module requires new versions of those methods.
"""

from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .intensity import normalize_to_unit_range
from .morphology import close_image, dilate_image
from .resampling import resize_mask, resize_patch
from .sample import GREY, HOUNSFIELD, RGB, Mask, Sample

DETECTION_MPP = 8.0
"""The pixel size for tissue detection: micrometres, or working pixels if uncalibrated."""

_FAT_CELL_SIZE = 13  # pixels at DETECTION_MPP: gaps up to about 100 um wide count as tissue
_NOISE_LEVEL = 7  # of 255: the maximum of a scanner's noise and uneven illumination
_MIN_BACKGROUND_LEVEL = 153
_MAX_BACKGROUND_CHROMA = 25
_BLACK_LEVEL = 25


@dataclass(frozen=True)
class Background:
    """The appearance of an image where it has no tissue.

    Attributes
    ----------
    black_level : float
        If `color` is None, darker pixels are border or dark field. In the image's units.
    color : ndarray of int16 or None
        (channels,) colour of the background from 0 to 255, or None if the image shows none.
    is_dark_field : bool
        The image shows bright objects on a dark field, as in fluorescence.
    """

    black_level: float
    color: NDArray[np.int16] | None
    is_dark_field: bool = False


def to_byte_planes(pixels: NDArray[Any], value_range: tuple[float, float]) -> NDArray[np.uint8]:
    """Convert pixels to the layout on which NumPy is fastest.

    Parameters
    ----------
    pixels : ndarray
        (..., channels).
    value_range : tuple of float
        The intensities that map to 0 and 255.

    Returns
    -------
    ndarray of uint8
        A new (channels, ...) array.
    """
    if pixels.dtype != np.uint8 or value_range != (0, 255):
        pixels = np.rint(255 * normalize_to_unit_range(pixels, value_range)).astype(np.uint8)
    return np.moveaxis(pixels, -1, 0).copy()


def estimate_background(sample: Sample) -> Background:
    """Estimate a neutral or dark background.

    Parameters
    ----------
    sample : Sample
        An overview of the whole image.

    Returns
    -------
    Background
        Its `color` is the most frequent pale, neutral shade, if that covers over 5% of the image.
    """
    pixels = sample.pixels.reshape(-1, sample.pixels.shape[2])
    pixels = pixels if sample.mask is None else pixels[sample.mask.ravel()]
    pixels = pixels.compress(pixels.any(axis=1), axis=0)  # zeros are padding
    if not pixels.size:
        return Background(0, None)
    values = to_byte_planes(pixels, sample.value_range)
    maxima, minima = values.max(axis=0), values.min(axis=0)
    is_pale = (minima > _MIN_BACKGROUND_LEVEL) & (maxima - minima <= _MAX_BACKGROUND_CHROMA)
    nonblack_count = np.count_nonzero(maxima > _BLACK_LEVEL)
    if sample.kind in (GREY, RGB) and is_pale.sum() > 0.05 * nonblack_count:
        # Pure white may be padding, so its bin has a low weight.
        bins = (minima.astype(np.int16) + 2) // 4
        votes = np.bincount(bins[is_pale], minlength=65) * np.r_[np.ones(64), 0.05]
        votes[: int(np.percentile(bins[is_pale], 90)) - 10] = 0
        color = np.median(values[:, is_pale & (bins == votes.argmax())], axis=1)
        return Background(0, color.astype(np.int16))
    # Use the original values, as fluorescence may occupy a small fraction of its range.
    bottom, top = sample.value_range
    low, high = map(float, np.percentile(pixels.max(axis=1), [5, 99.9]) - bottom)
    is_dark_field = low < min(0.15 * (top - bottom), high / 2)
    black_level = bottom + (low + 0.06 * (high - low) if is_dark_field else 0.06 * high)
    return Background(black_level, None, is_dark_field)


def classify_tissue(sample: Sample, background: Background, relative_spacing: float = 1.0) -> Mask:
    """Classify the pixels of a coarse sample as tissue or background.

    Parameters
    ----------
    sample : Sample
        (h, w, channels) pixels.
    background : Background
        The background of the whole image.
    relative_spacing : float
        The sample's pixel size divided by `DETECTION_MPP`.

    Returns
    -------
    ndarray of bool
        (h, w), true on tissue.
    """
    valid = np.ones(sample.pixels.shape[:2], bool) if sample.mask is None else sample.mask
    if sample.kind == HOUNSFIELD:
        return valid
    cell_size = get_fat_cell_size(valid.shape, relative_spacing)
    if background.color is None:
        is_bright = (np.moveaxis(sample.pixels, 2, 0).copy() > background.black_level).any(axis=0)
        return np.asarray(close_image(valid & is_bright, cell_size) & valid)
    planes = to_byte_planes(sample.pixels, sample.value_range)
    is_nonblack = valid & (planes.max(axis=0) > _BLACK_LEVEL)
    # The edge of a black border is grey, like a stain. Small black spots are pigment.
    border = dilate_image(~dilate_image(is_nonblack, 3), 7)
    if sample.mask is not None:
        planes[:, ~valid] = background.color[:, None]
    stained = detect_stain(planes, background.color, cell_size) & ~border & valid
    # Specks and lines that remain after filling the cells are dust or a coverslip edge.
    return np.asarray(~close_image(~close_image(stained, cell_size), 3) & valid)


def get_fat_cell_size(shape: tuple[int, ...], relative_spacing: float) -> int:
    """Return the width of a fat cell, in pixels of a sample of `shape` and `relative_spacing`."""
    return max(3, min(round(_FAT_CELL_SIZE / relative_spacing), 2 * max(shape)) | 1)


def detect_stain(planes: NDArray[np.uint8], color: NDArray[np.int16], cell_size: int) -> Mask:
    """Mark pixels that are coloured, dark, or darker than their surroundings like fat septa.

    Parameters
    ----------
    planes : ndarray of uint8
        (channels, h, w).
    color : ndarray of int16
        (channels,) colour of the background.
    cell_size : int
        Odd side length of the surroundings, in pixels.

    Returns
    -------
    ndarray of bool
        (h, w).
    """
    minima = planes.min(axis=0)
    stained: Mask = minima < int(color.min()) - 5 * _NOISE_LEVEL
    stained |= close_image(minima, cell_size) - minima > _NOISE_LEVEL
    if len(planes) > 1:
        # Compare with both neutral and the background colour, as white padding may be adjacent.
        is_tinted = np.ptp(planes - color[:, None, None], axis=0) > _NOISE_LEVEL
        stained |= is_tinted & (planes.max(axis=0) - minima > _NOISE_LEVEL)
    return stained


def compute_tissue_mask(sample: Sample) -> Mask:
    """Compute the tissue mask that signature methods use within one sample.

    Parameters
    ----------
    sample : Sample
        (H, W, channels) pixels.

    Returns
    -------
    ndarray of bool
        (H, W), true on tissue including pale fat. False on any background, on black borders and
        outside the sample's mask.
    """
    pixels, mask = sample.pixels, sample.mask
    height, width = pixels.shape[:2]
    spacing = sample.spacing or 1.0
    # A small sample retains at least 64 pixels along its longer side.
    factor = max(1.0, min(DETECTION_MPP / spacing, max(height, width) / 64))
    coarse_pixels, valid = resize_patch(pixels, mask, (ceil(height / factor), ceil(width / factor)))
    coarse = replace(sample, pixels=coarse_pixels, mask=valid)
    tissue = classify_tissue(coarse, estimate_background(coarse), factor * spacing / DETECTION_MPP)
    tissue = resize_mask(tissue, (height, width))
    return tissue if mask is None else tissue & mask
