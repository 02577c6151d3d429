"""Grouping of TIFF series into pyramids, which writers mark in many ways or not at all."""

from collections.abc import Sequence
from math import ceil, prod

from tifffile import TiffPageSeries

from ..level_geometry import find_padded_downsample
from .scenes import MAX_SMALL_SIZE, is_associated_image
from .tiff_metadata import get_tagged_spacing

type Pyramid = list[TiffPageSeries]
"""The levels of one image, finest first."""

_MAX_CAMERA_THUMBNAIL_SIZE = 256


def get_series_shape(series: TiffPageSeries) -> tuple[int, int]:
    """Return the (H, W) of one page of `series`."""
    return series.keyframe.imagelength, series.keyframe.imagewidth


def get_level_spacings(pyramid: Pyramid) -> list[float | None]:
    """Return the pixel size that each level of `pyramid` states in the unit of level 0, or None."""
    unit = pyramid[0].keyframe.resolutionunit
    pages = [level.keyframe for level in pyramid]
    return [get_tagged_spacing(page) if page.resolutionunit == unit else None for page in pages]


def group_levels(all_series: Sequence[TiffPageSeries]) -> list[Pyramid]:
    """Attach downsampled copies to their original, dropping thumbnails and named photographs.

    Parameters
    ----------
    all_series : sequence of TiffPageSeries
        Every series and level of a file.

    Returns
    -------
    list of Pyramid
        The images in file order.
    """
    pyramids: list[Pyramid] = []
    for series in sorted(all_series, key=lambda series: -prod(get_series_shape(series))):
        page = series.keyframe
        if is_associated_image(f"{page.description}\n{page.tags.valueof('PageName', '')}"):
            continue
        pyramid = next((p for p in pyramids if _is_downsampled_copy(series, p)), None)
        if pyramid is None:
            pyramids.append([series])
            continue
        # Strips beside tiles or beside a small image are a thumbnail, or a label of that shape.
        base = pyramid[0]
        is_thumbnail = base.keyframe.is_tiled or max(get_series_shape(base)) <= MAX_SMALL_SIZE
        if len(series) == len(base) and (page.is_tiled or not is_thumbnail):
            pyramid.append(series)
    return sorted(pyramids, key=lambda pyramid: pyramid[0].keyframe.offset)


def _is_downsampled_copy(series: TiffPageSeries, pyramid: Pyramid) -> bool:
    """Return whether `series` shows the image of `pyramid` at a lower resolution."""
    page, base = series.keyframe, pyramid[0].keyframe
    if (page.dtype, page.samplesperpixel) != (base.dtype, base.samplesperpixel):
        return False
    (height, width), (base_height, base_width) = map(get_series_shape, (series, pyramid[0]))
    # tifffile merges levels that padding makes equal in size into one series of more pages.
    if page.is_tiled and base.is_tiled and _is_padded_level(series, pyramid[0]):
        return len(series) % len(pyramid[0]) == 0
    # A camera does not mark its thumbnail, which follows the image as Exif prescribes.
    is_tiny = max(height, width) <= _MAX_CAMERA_THUMBNAIL_SIZE and 3 * width <= base_width
    is_camera_thumbnail = is_tiny and len(series) == 1 and "Make" in base.tags
    return (
        (page.is_reduced or (page.is_tiled and base.is_tiled) or is_camera_thumbnail)
        and len(series) == len(pyramid[0])
        and height * width < prod(get_series_shape(pyramid[-1])) / 1.5
        and abs(height * base_width - width * base_height) <= 1.5 * (base_height + base_width)
    )


def _is_padded_level(series: TiffPageSeries, base: TiffPageSeries) -> bool:
    """Return whether `series` has the size of a level of `base` that is padded to whole tiles."""
    shape, base_shape = get_series_shape(series), get_series_shape(base)
    tile_shape = (series.keyframe.tilelength, series.keyframe.tilewidth)
    if shape == base_shape:
        return series.keyframe.is_reduced and not base.keyframe.is_reduced
    base_spacing, spacing = get_level_spacings([base, series])
    if base_spacing and spacing and (factor := spacing / base_spacing) > 1.2:
        sizes = [ceil(size / factor) for size in base_shape]
        if all(-1 <= shape[axis] - sizes[axis] <= tile_shape[axis] for axis in (0, 1)):
            return True
    return find_padded_downsample(base_shape, shape, tile_shape) is not None
