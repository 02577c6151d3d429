"""The choice of a working resolution and a texture scale."""

from math import log2
from typing import NamedTuple

from ..errors import PixelKindError, PixelSizeError
from ..images.source import ImageSource
from ..validation import coerce_number
from .cell_grid import CELL_PIXELS

MAX_TEXTURE_SCALE = 4.0
_DEFAULT_MPP = 1.0  # Nuclei are still several pixels wide.
_UNCALIBRATED_DOWNSAMPLE = 2
_SHORT_STROKE_PIXELS, _LONG_STROKE_PIXELS = 16, 128  # working pixels
_MIN_IMAGE_PIXELS = 64  # working pixels along the longer side
_MAX_CELL_SIZE = 1024


class WorkingScale(NamedTuple):
    """The scale at which an image is described.

    Attributes
    ----------
    cell_size
        Level-0 pixels along the side of a cell.
    texture_scale
        The factor on the radii over which features are pooled.
    """

    cell_size: int
    texture_scale: float


def select_working_scale(
    source: ImageSource,
    stroke_extent: float,
    resolution: float | None = None,
    texture_scale: float | None = None,
) -> WorkingScale:
    """Choose whichever of `resolution` and `texture_scale` is None.

    Parameters
    ----------
    source
        The image.
    stroke_extent
        The typical stroke diagonal of the finest class, in level-0 pixels.
    resolution
        Micrometres per working pixel, or level-0 pixels per working pixel if `source` is
        uncalibrated.
    texture_scale
        From 0.25 to `MAX_TEXTURE_SCALE`.

    Returns
    -------
    WorkingScale
        By default about 1 um per working pixel; finer for short strokes or a small image, and half
        as fine for long strokes.
    """
    is_refined = False
    if resolution is not None:
        cell_size = compute_cell_size(source.mpp or 1, coerce_number("resolution", resolution, 0))
    else:
        ratio = _DEFAULT_MPP / source.mpp if source.mpp else _UNCALIBRATED_DOWNSAMPLE
        downsample = 2 ** min(max(0, round(log2(ratio))), 6)
        if stroke_extent > _LONG_STROKE_PIXELS * downsample and (source.mpp or 0) < 1.5:
            downsample *= 2
        while downsample > 1 and (
            stroke_extent < _SHORT_STROKE_PIXELS * downsample
            or max(source.shape) < _MIN_IMAGE_PIXELS * downsample
        ):
            downsample, is_refined = downsample // 2, True
        cell_size = CELL_PIXELS * downsample
    if texture_scale is None:
        is_long = stroke_extent > 2 * _LONG_STROKE_PIXELS * cell_size / CELL_PIXELS
        texture_scale = 1.5 if is_long or is_refined else 1.0
    return WorkingScale(
        cell_size, coerce_number("texture_scale", texture_scale, 0.25, MAX_TEXTURE_SCALE)
    )


def compute_cell_size(pixel_size: float, resolution: float) -> int:
    """Return the level-0 pixels per cell, for a `pixel_size` in the units of `resolution`."""
    cell_size = CELL_PIXELS * resolution / pixel_size
    if not 0.75 <= cell_size <= _MAX_CELL_SIZE:
        raise PixelSizeError(
            f"A pixel size of {pixel_size:g} is too far from the working resolution of "
            f"{resolution:g}: their ratio must be from 1/256 to 5. Check mpp and resolution."
        )
    return round(cell_size)


def match_cell_size(
    source: ImageSource, kind: str, resolution: float | None, downsample: float
) -> int:
    """Return the cell size of `source` for a segmenter with these `SegmenterData` attributes."""
    name = source.name or "The image"
    if source.kind != kind:
        raise PixelKindError(
            f"{name} has {source.kind} pixels, and the segmenter takes {kind} pixels. "
            "Train a separate segmenter for each kind."
        )
    if resolution is None:
        return compute_cell_size(1, downsample)
    if source.mpp is None:
        raise PixelSizeError(
            f"{name} has no pixel size, and the segmenter works at {resolution:g} um per pixel. "
            "Pass the image's pixel size as mpp (--mpp)."
        )
    return compute_cell_size(source.mpp, resolution)
