"""A region together with the organ that contains it, for methods that contrast the two."""

from dataclasses import replace

import numpy as np

from ..errors import CbirError
from .intensity import sample_blocks
from .region_sampling import expand_small_region, read_working_sample
from .regions import Region
from .sample import GREY, HOUNSFIELD, Box, Mask, Sample
from .source import ImageSource
from .tiling import compute_tile_boxes, snap_scale
from .tissue_mask import compute_tissue_mask

CT_RESOLUTION = 700.0  # micrometres per working pixel
MAX_SAMPLE_SIZE = 2048  # working pixels along a sample's longer side
_MAX_WHOLE_CONTEXT_SIZE = 1024  # working pixels: a smaller image is a region's context as a whole
_CONTEXT_MARGIN = 256  # working pixels around a region on a larger image
_MAX_AERATED_HU = -400  # every slice of lung has values below this


def infer_hounsfield_kind(source: ImageSource) -> ImageSource:
    """Interpret a grey image as CT if its values reach those of air, as only DICOM declares CT.

    Parameters
    ----------
    source : ImageSource
        Any image.

    Returns
    -------
    ImageSource
        A copy of kind `HOUNSFIELD`, or `source` itself.
    """
    is_signed = source.kind == GREY and source.dtype.kind in "if"
    if is_signed and any((block < _MAX_AERATED_HU).any() for block in sample_blocks(source.levels)):
        return source.replace(kind=HOUNSFIELD)
    return source


def read_context_sample(
    source: ImageSource,
    region: Region | None,
    scale: float,
    organ: Region | None = None,
    landmarks: Region | None = None,
) -> Sample:
    """Read a region with its surroundings.

    Parameters
    ----------
    source : ImageSource
        The image.
    region : Region or None
        Becomes the sample's mask; None selects the whole image. A region longer than
        `MAX_SAMPLE_SIZE` working pixels is cropped to a window of that size.
    scale : float
        Level-0 pixels per working pixel.
    organ : Region, optional
        The lungs or the tissue. By default it is detected from the pixels.
    landmarks : Region, optional
        Fissures.

    Returns
    -------
    Sample
        The pixels, with `organ` and `landmarks` masks.
    """
    region = None if region is None else expand_small_region(region, source, scale)
    y, x, _, _ = context_box = _compute_context_box(source, region, scale)
    sample = read_working_sample(source, context_box, scale)
    shape = rows, columns = sample.pixels.shape[:2]
    box = (y, x, rows * snap_scale(scale), columns * snap_scale(scale))
    valid = _get_valid_mask(sample)
    mask = sample.mask if region is None else region.to_mask(box, shape) & valid
    if mask is not None and not mask.any():
        raise CbirError("The region covers no pixel of the image. Draw it wider, on the image.")
    return replace(
        sample,
        mask=mask,
        organ=_detect_organ(sample) if organ is None else organ.to_mask(box, shape) & valid,
        landmarks=None if landmarks is None else landmarks.to_mask(box, shape),
    )


def _compute_context_box(source: ImageSource, region: Region | None, scale: float) -> Box:
    """Return the level-0 box to read around `region`."""
    image_box = (0, 0, *source.shape)
    # Lung segmentation needs the surrounding body, so a CT slice is not cropped.
    prefers_whole = region is None or source.kind == HOUNSFIELD
    if max(source.shape) <= (MAX_SAMPLE_SIZE if prefers_whole else _MAX_WHOLE_CONTEXT_SIZE) * scale:
        return image_box
    top, left, height, width = image_box if region is None else region.box
    if region is None:
        tiles = compute_tile_boxes(source, scale, _CONTEXT_MARGIN)
        region = Region.from_box(tiles[len(tiles) // 2].tolist() if len(tiles) else image_box)
    center = region.geometry.representative_point()
    y, height = _compute_context_range(top, top + height, center.y, source.shape[0], scale)
    x, width = _compute_context_range(left, left + width, center.x, source.shape[1], scale)
    return y, x, height, width


def _compute_context_range(
    start: float, stop: float, center: float, image_size: int, scale: float
) -> tuple[int, int]:
    """Pad a range by the margin, crop it around `center`, and return (start, length)."""
    margin = _CONTEXT_MARGIN * scale
    start, stop = max(start - margin, 0), min(stop + margin, image_size)
    length = min(stop - start, MAX_SAMPLE_SIZE * scale)
    return int(np.clip(center - length / 2, start, stop - length)), max(int(length), 1)


def get_region_and_organ_masks(sample: Sample) -> tuple[Mask, Mask]:
    """Return the pixels to describe and the organ, detecting the organ if the sample has none.

    Parameters
    ----------
    sample : Sample
        (H, W, channels) pixels.

    Returns
    -------
    region, organ : ndarray of bool
        (H, W). `organ` may be empty. For a whole CT slice, `region` is the lungs.
    """
    region = _get_valid_mask(sample)
    organ = _detect_organ(sample) if sample.organ is None else sample.organ
    if sample.kind == HOUNSFIELD and organ.any() and region[organ].all():
        return organ, organ
    return region, organ


def _get_valid_mask(sample: Sample) -> Mask:
    """Return the sample's mask as an array."""
    return np.ones(sample.pixels.shape[:2], bool) if sample.mask is None else sample.mask


def _detect_organ(sample: Sample) -> Mask:
    """Segment the lungs of a CT sample, or the tissue of any other."""
    valid = _get_valid_mask(sample)
    if sample.kind != HOUNSFIELD:
        return compute_tissue_mask(sample) & valid
    from .lung_segmentation import lung_mask

    return lung_mask(np.where(valid, sample.pixels[..., 0], np.nan), sample.spacing) & valid
