"""The tissue mask of a whole image, which indexing, heat maps, segmentation and areas share."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import batched, product
from math import log2, prod

import numpy as np
from PIL import Image, ImageFilter

from ..concurrency import THREAD_COUNT, map_ranges
from ..errors import CbirError
from ..limits import MAX_PIXELS
from .loader import ImageLike, open_image_source
from .morphology import count_by_label, dilate_image, label_components, open_mask
from .resampling import resize_mask, resize_patch
from .sample import Box, Mask, Sample
from .source import ImageSource, fit_shape
from .tissue_classifier import TissueClassifier
from .tissue_mask import DETECTION_MPP

MAX_MAP_PIXELS = 48_000_000
_MAX_FULL_SIZE_FILE_PIXELS = 4096**2
_BLOCK_SIZE, _BLOCK_MARGIN = 512, 32
_OVERVIEW_SIZE = 256
_MAX_SMOOTHED_PIXELS, _MAX_SMOOTHING_FACTOR = 2_000_000, 4
_FRINGE_SIZE = 7  # pixels: a speck that lies within this window of ink belongs to it
_MIN_INK_MAP_SIZE = 400  # pixels: on a thumbnail, a stroke is a few pixels wide at this size
_MIN_INK_MPP = 3.0  # at finer pixels, nuclei and red blood cells resemble ink
_MIN_THUMBNAIL_SIZE = 256  # pixels: in a smaller tile, one fat cell may be a large fraction
_MIN_OPEN_AREA_FRACTION = 0.15  # of an image


def detect_tissue(image: ImageLike, *, mpp: float | None = None) -> Mask:
    """Separate tissue from background, pen ink, scanner padding and coverslip edges.

    To correct the result, edit it and pass ``source.replace(tissue_mask=mask)`` as the image of
    any function. It then replaces detection there.

    Parameters
    ----------
    image : ImageLike
        A path, an `ImageSource`, or an (H, W) or (H, W, channels) array.
    mpp : float, optional
        Micrometres per level-0 pixel. Overrides the image's own pixel size.

    Returns
    -------
    ndarray of bool
        True on tissue. (H, W) for an array of up to 400 megapixels, and for other images of up to
        4096 x 4096 pixels. Otherwise it spans the image at about 8 micrometres per pixel.
    """
    is_array = not isinstance(image, str | os.PathLike | ImageSource)
    with open_image_source(image, mpp) as source:
        mask, step = compute_tissue_map(source, 1)
    if prod(source.shape) > (MAX_PIXELS if is_array else _MAX_FULL_SIZE_FILE_PIXELS):
        return mask
    rows, columns = (np.arange(size) // step for size in source.shape)
    return mask.take(rows, axis=0, mode="clip").take(columns, axis=1, mode="clip")


def compute_tissue_map(
    source: ImageSource, scale: float, max_pixels: int = MAX_MAP_PIXELS
) -> tuple[Mask, int]:
    """Compute a coarse tissue mask, or resample `source.tissue_mask` if it is set.

    Parameters
    ----------
    source : ImageSource
        The image.
    scale : float
        Level-0 pixels per working pixel. It sets the resolution for an uncalibrated image.
    max_pixels : int
        Maximum size of the mask.

    Returns
    -------
    mask : ndarray of bool
        (h, w), true on tissue. A few last rows and columns may lie beyond it.
    step : int
        Level-0 pixels per mask pixel, a power of two.
    """
    if (corrected := source.tissue_mask) is not None:
        step = _choose_step(source, max(source.shape) / max(corrected.shape), max_pixels)
        return resize_mask(corrected, _get_map_shape(source, step)), step
    detection_step = DETECTION_MPP / source.mpp if source.mpp else DETECTION_MPP * scale
    step = _choose_step(source, min(detection_step, max(source.shape) / 64), max_pixels)
    shape = _get_map_shape(source, step)
    warning_count = len(source.warnings)
    overview = _read_sample(source, None, fit_shape(shape, _OVERVIEW_SIZE))
    if overview.mask is not None and not overview.mask.any() and source.warnings[warning_count:]:
        raise CbirError(source.warnings[warning_count])  # no tile is decodable
    classifier = TissueClassifier(overview)
    ink_step = step
    while (
        ink_step > 1
        and max(source.shape) / ink_step < _MIN_INK_MAP_SIZE
        and (source.mpp or _MIN_INK_MPP) * ink_step >= 2 * _MIN_INK_MPP
        and 4 * prod(source.shape) <= max_pixels * ink_step**2
    ):
        ink_step //= 2
    relative_spacing = step / detection_step
    tissue = _classify_blocks(source, classifier, step, relative_spacing, ink_step == step)
    if ink_step < step and classifier.is_brightfield:
        height, width = (min(size, n * step) for size, n in zip(source.shape, shape, strict=True))
        fine_shape = (max(1, height // ink_step), max(1, width // ink_step))
        fine = _read_sample(source, (0, 0, height, width), fine_shape)
        refined = _refine_small_image(fine, tissue, classifier, relative_spacing, bool(source.mpp))
        if refined is not None:
            tissue, step = refined, ink_step
    tissue, step = _smooth_outline(tissue, step, min(max_pixels, _MAX_SMOOTHED_PIXELS))
    # A finer step has more whole pixels, and a corrected mask is taken to span the image.
    missing_counts = np.subtract(_get_map_shape(source, step), tissue.shape).clip(0)
    return np.pad(tissue, [(0, count) for count in missing_counts], "edge"), step


def _smooth_outline(tissue: Mask, step: int, max_pixels: int) -> tuple[Mask, int]:
    """Interpolate a small mask to a finer step, because its pixels would be visible as blocks."""
    factor = 1
    while factor < min(step, _MAX_SMOOTHING_FACTOR) and 4 * tissue.size * factor**2 <= max_pixels:
        factor *= 2
    if factor == 1 or tissue.all():
        return tissue, step
    size = (tissue.shape[1] * factor, tissue.shape[0] * factor)
    image = Image.fromarray(tissue * np.uint8(255)).resize(size, Image.Resampling.BILINEAR)
    return np.asarray(image.filter(ImageFilter.BoxBlur(factor / 2))) > 127, step // factor


def _refine_small_image(
    fine: Sample,
    tissue: Mask,
    classifier: TissueClassifier,
    relative_spacing: float,
    is_calibrated: bool,
) -> Mask | None:
    """Remove ink and open background at the resolution of `fine`; None if neither occurs."""
    fine_shape = fine.pixels.shape[:2]
    inkless = classifier.mask_out_ink(fine)
    stained = classifier.detect_stain(inkless)
    # An uncalibrated image may be a thumbnail, on which gaps of a fat cell's size are background.
    may_be_thumbnail = inkless is not fine or min(fine_shape) >= _MIN_THUMBNAIL_SIZE
    background = (
        _detect_open_background(stained) if may_be_thumbnail and not is_calibrated else None
    )
    if inkless is fine and background is None:
        return None
    refined = resize_mask(tissue, fine_shape)
    if inkless is not fine and inkless.mask is not None:
        pixels, valid = resize_patch(inkless.pixels, inkless.mask, tissue.shape)
        coarse = replace(fine, pixels=pixels, mask=valid)
        inkless_tissue = classifier.classify_sample(coarse, relative_spacing)
        refined &= resize_mask(dilate_image(inkless_tissue, 5), fine_shape) | open_mask(stained, 5)
        labels = label_components(refined := refined & inkless.mask)
        refined = (count_by_label(labels, ~dilate_image(~inkless.mask, _FRINGE_SIZE)) > 0)[labels]
    return refined if background is None else refined & ~background


def _detect_open_background(stained: Mask) -> Mask | None:
    """Mark the large unstained areas of an image that also shows solid tissue."""
    if open_mask(stained, 7).mean() < 0.1 or stained.mean() > 1 - _MIN_OPEN_AREA_FRACTION:
        return None
    labels = label_components(is_open := ~dilate_image(stained, 5))
    is_large = count_by_label(labels, is_open) > _MIN_OPEN_AREA_FRACTION * stained.size
    return dilate_image(is_large[labels], 3) if is_large.any() else None


def _choose_step(source: ImageSource, target_step: float, max_pixels: int) -> int:
    """Round `target_step` to a power of two, as pyramids store, that respects `max_pixels`."""
    step: int = 2 ** max(0, round(log2(target_step)))
    while prod(source.shape) > max_pixels * step**2:
        step *= 2
    return step


def _get_map_shape(source: ImageSource, step: int) -> tuple[int, int]:
    """Return the shape of a mask with `step` level-0 pixels per pixel."""
    return max(1, source.shape[0] // step), max(1, source.shape[1] // step)


def _read_sample(source: ImageSource, box: Box | None, shape: tuple[int, int]) -> Sample:
    """Read a sample that may have no valid pixel."""
    return Sample(*source.read_patch(box, shape), source.kind, source.value_range)


def _classify_blocks(
    source: ImageSource,
    classifier: TissueClassifier,
    step: int,
    relative_spacing: float,
    exclude_ink: bool,
) -> Mask:
    """Classify overlapping blocks in parallel, with bounded memory."""
    height, width = source.shape
    row_count, column_count = _get_map_shape(source, step)
    tissue = np.empty((row_count, column_count), bool)

    def classify_block(origin: tuple[int, int]) -> None:
        y, x = origin
        top, left = max(0, y - _BLOCK_MARGIN), max(0, x - _BLOCK_MARGIN)
        rows = min(row_count, y + _BLOCK_SIZE + _BLOCK_MARGIN) - top
        columns = min(column_count, x + _BLOCK_SIZE + _BLOCK_MARGIN) - left
        box = (top * step, left * step, min(height, rows * step), min(width, columns * step))
        sample = _read_sample(source, box, (rows, columns))
        sample = classifier.mask_out_ink(sample) if exclude_ink else sample
        block = classifier.classify_sample(sample, relative_spacing)[y - top :, x - left :]
        tissue[y : y + _BLOCK_SIZE, x : x + _BLOCK_SIZE] = block[:_BLOCK_SIZE, :_BLOCK_SIZE]

    def classify_blocks(origins: Sequence[tuple[int, int]], start: int, stop: int) -> None:
        for origin in origins[start:stop]:
            classify_block(origin)

    origins = product(range(0, row_count, _BLOCK_SIZE), range(0, column_count, _BLOCK_SIZE))
    # Unlike `map_ordered`, this also uses idle threads when indexing calls it from the pool.
    for batch in batched(origins, 8 * THREAD_COUNT, strict=False):
        map_ranges(partial(classify_blocks, batch), len(batch), 1)
    return tissue
