"""Conversion of a query region of any size to samples that are comparable to a store's items."""

from math import ceil

import numpy as np

from ..errors import CbirError
from .file_access import DamagedTileError
from .regions import Region
from .sample import Box, Mask, Sample
from .source import ImageSource
from .tiling import Boxes, compute_mask_fractions, compute_tile_boxes, select_grid_boxes, snap_scale
from .tissue_mask import compute_tissue_mask

MIN_REGION_SIZE = 32
"""The side length, in working pixels, below which a region has too little texture to describe."""

MAX_WINDOWS = 32
_MIN_MEAN_WIDTH = 4  # working pixels
_MAX_SINGLE_SAMPLE_RATIO = 2  # of the side of an equal-area square to the window size


def expand_small_region(region: Region, source: ImageSource, scale: float) -> Region:
    """Clip a region to the image, and expand it to at least `MIN_REGION_SIZE`.

    Parameters
    ----------
    region : Region
        In level-0 pixels.
    source : ImageSource
        The image.
    scale : float
        Level-0 pixels per working pixel.

    Returns
    -------
    Region
        The clipped region, a box around a small one, or a buffer around a thin one.
    """
    scale = snap_scale(scale)
    region = _clip_to_image(region, source)
    height, width = region.box[2:]
    min_height, min_width = (min(round(MIN_REGION_SIZE * scale), size) for size in source.shape)
    if height < min_height or width < min_width:
        box = _resize_box(region.box, max(height, min_height), max(width, min_width), source)
        return Region.from_box(box)
    if region.area < max(height, width) * min(_MIN_MEAN_WIDTH * scale, min_height, min_width):
        outline = region.geometry.buffer(MIN_REGION_SIZE * scale / 2)
        return _clip_to_image(Region.from_geometry(outline), source)
    return region


def _clip_to_image(region: Region, source: ImageSource) -> Region:
    """Return the intersection of `region` with the image, which must not be empty."""
    y, x, height, width = region.box
    if min(y, x) >= 0 and y + height <= source.shape[0] and x + width <= source.shape[1]:
        return region
    inside = region.geometry.intersection(Region.from_box((0, 0, *source.shape)).geometry)
    if inside.is_empty or (region.area and not inside.area):
        raise CbirError("The region lies off the image. Draw it on the image.")
    return Region.from_geometry(inside)


def _resize_box(box: Box, height: int, width: int, source: ImageSource) -> Box:
    """Resize `box` about its centre, and shift it into the image."""
    height, width = min(height, source.shape[0]), min(width, source.shape[1])
    y = min(max(0, box[0] - (height - box[2]) // 2), source.shape[0] - height)
    x = min(max(0, box[1] - (width - box[3]) // 2), source.shape[1] - width)
    return y, x, height, width


def read_working_sample(
    source: ImageSource, box: Box, scale: float, region: Region | None = None
) -> Sample:
    """Read a box at the working resolution.

    Parameters
    ----------
    source : ImageSource
        The image.
    box : tuple of int
        (y, x, height, width) in level-0 pixels. It is trimmed to whole working pixels, so that an
        integer scale needs no interpolation.
    scale : float
        Level-0 pixels per working pixel.
    region : Region, optional
        Pixels outside it are masked out.

    Returns
    -------
    Sample
        The pixels.
    """
    scale = snap_scale(scale)
    rows, columns = (max(1, int((size + 0.5) / scale)) for size in box[2:])
    height, width = min(box[2], round(rows * scale)), min(box[3], round(columns * scale))
    return source.read((box[0], box[1], max(1, height), max(1, width)), (rows, columns), region)


def read_region_samples(
    source: ImageSource, region: Region | None, scale: float, window: int
) -> list[Sample]:
    """Read a region as one sample or, if it is large, as evenly spaced windows.

    Parameters
    ----------
    source : ImageSource
        The image.
    region : Region or None
        None selects the whole image.
    scale : float
        Level-0 pixels per working pixel.
    window : int
        Side length of a window, in working pixels.

    Returns
    -------
    list of Sample
        At most `MAX_WINDOWS`. On a slide they lie on tissue, if the region contains any. Windows
        with a damaged tile are omitted if others remain, and recorded in `source.warnings`.
    """
    region = region and expand_small_region(region, source, scale)
    box = region.box if region else (0, 0, *source.shape)
    window_size = max(1, round(window * snap_scale(scale)))
    if box[2] * box[3] <= (_MAX_SINGLE_SAMPLE_RATIO * window_size) ** 2:
        return [read_working_sample(source, box, scale, region)]
    is_whole_slide = region is None and source.is_slide
    boxes = compute_tile_boxes(source, scale, window) if is_whole_slide else None
    if boxes is None or not len(boxes):
        boxes = _select_windows(source, region or Region.from_box(box), scale, window_size)
    indices = np.linspace(0, len(boxes), 2 * min(len(boxes), MAX_WINDOWS) + 1)[1::2].astype(int)
    samples, errors = [], []
    for y, x, height, width in boxes[indices].tolist():
        try:
            samples.append(read_working_sample(source, (y, x, height, width), scale, region))
        except DamagedTileError as error:
            errors.append(error)
            source.read_patch((y, x, height, width), (window, window))  # records the damage
    if not samples:
        raise errors[0]
    return samples


def _select_windows(source: ImageSource, region: Region, scale: float, window_size: int) -> Boxes:
    """Return the windows of `window_size` level-0 pixels that the region covers best."""
    y, x, height, width = region.box
    size = (min(window_size, height), min(window_size, width))
    tops, lefts = (
        np.linspace(0, length - extent, ceil(length / window_size - 0.25) or 1).astype(np.int64)
        for length, extent in zip((height, width), size, strict=True)
    )
    step = max(1.0, window_size / 16, max(height, width) / 2048)
    shape = (ceil(height / step), ceil(width / step))
    box = (y, x, round(shape[0] * step), round(shape[1] * step))
    pixels, valid = source.read_patch(box, shape, region)
    inside: Mask = np.ones(shape, bool) if valid is None else valid
    if not inside.any():
        raise CbirError("The region has too few valid pixels for its size. Draw a compact one.")
    if source.is_slide:
        # The windows determine a stored region's signature, so this is the signatures' own mask.
        spacing = source.mpp * step if source.mpp else step / scale
        sample = Sample(pixels, inside, source.kind, source.value_range, spacing)
        tissue = compute_tissue_mask(sample)
        inside = tissue if tissue.any() else inside
    fractions = compute_mask_fractions(inside, step, tops, lefts, size)
    return select_grid_boxes(fractions >= 0.7 * fractions.max(), tops + y, lefts + x, size)
