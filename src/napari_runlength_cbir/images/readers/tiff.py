"""TIFF and OME-TIFF files, read through tifffile."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from math import prod
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import ParseError

import numpy as np
from tifffile import TiffFile, TiffPageSeries

from ...errors import CbirError
from ...limits import MAX_PAGES, check_limit
from ..calibration import resolve_pixel_size
from ..file_access import RandomAccessFile
from ..level_geometry import align_levels
from ..pyramid import ChannelStackLevel, LazyLevel, check_fits_memory
from ..sample import RGB, get_kind_for_channel_count
from ..source import ImageSource
from .ome_xml import OmeDocument, OmeImage
from .scenes import MAX_SMALL_SIZE, SceneCandidate, is_associated_image, select_scenes
from .stacks import compute_plane_indices, infer_brightfield_rgb, split_planes
from .tiff_color import ColorConverter
from .tiff_metadata import SeriesMetadata, check_header, read_series_metadata
from .tiff_pages import create_page_level
from .tiff_series import Pyramid, get_level_spacings, get_series_shape, group_levels

_NDPI_FORMAT_TAG = 65420
_SLIDE_KINDS = ("svs", "qpi", "scn", "ndpi", "avs", "huron", "motic", "mikroscan")


class _Scene(NamedTuple):
    pyramid: Pyramid
    metadata: SeriesMetadata


def read_tiff(tiff: TiffFile, path: Path) -> list[ImageSource]:
    """Open every plane of every scene in a TIFF, excluding labels, macros and previews.

    Parameters
    ----------
    tiff : TiffFile
        The open file. The sources remain readable after it is closed.
    path : Path
        Its path.

    Returns
    -------
    list of ImageSource
        Lazy planes, except that a single small image is decoded at once.
    """
    with ExitStack() as stack:
        warnings: list[str] = []
        ome_images: list[OmeImage] = []
        if document := _parse_ome_document(tiff, path, warnings):
            ome_images = document.parse_images()
            check_header(tiff, ome_images)
            if document.metadata_path and not document.metadata_path.is_file():
                raise CbirError(
                    f"{path.name} needs its metadata file {document.metadata_path.name}, which is "
                    "missing. Keep all files of the image in one directory."
                )
            tiff = stack.enter_context(TiffFile(path, omexml=document.to_indexed_xml()))
        else:
            check_header(tiff, ome_images)
        scenes = _select_scenes(tiff, ome_images, warnings)
        check_limit(sum(len(scene.pyramid[0]) for scene in scenes), MAX_PAGES, "pages")
        open_file = cache(RandomAccessFile)
        planes = [
            plane.replace(scene=index, warnings=[*warnings, *plane.warnings])
            for index, scene in enumerate(scenes)
            for plane in _create_calibrated_planes(scene, open_file)
        ]
    if len(planes) > 1 or planes[0].is_slide or max(planes[0].shape) > MAX_SMALL_SIZE:
        return planes
    with planes[0] as source:
        return [source.replace(levels=[source.levels[0][:]], closers=())]


def _parse_ome_document(tiff: TiffFile, path: Path, warnings: list[str]) -> OmeDocument | None:
    """Return the file's OME-XML, or None if it has none or it is not well-formed."""
    try:
        return OmeDocument(tiff.ome_metadata or "", path) if tiff.is_ome else None
    except ParseError as error:
        warnings.append(f"Its OME-XML is invalid ({error}), so its pages are read without it.")
        return None


def _select_scenes(
    tiff: TiffFile, ome_images: Sequence[OmeImage], warnings: list[str]
) -> list[_Scene]:
    """Return the pyramids that show the specimen, with their metadata."""
    all_series = list(tiff.series)
    is_ndpi = _NDPI_FORMAT_TAG in tiff.pages.first.tags  # its levels are unmarked strips
    if is_ndpi or (all_series and all_series[0].kind in ("ome", "scn")):
        pyramids = [series.levels for series in all_series]
    else:
        named = [s for s in all_series if not is_associated_image(s.name) and s.name != "Map"]
        pyramids = group_levels([level for series in named for level in series.levels])
    scenes = [
        _Scene(pyramid, read_series_metadata(tiff, pyramid[0], _find_image(pyramid[0], ome_images)))
        for pyramid in pyramids
    ]
    missing_count = sum(image.has_pixel_data for image in ome_images) - len(scenes)
    if missing_count > 0 and all_series and all_series[0].kind == "ome":
        warnings.append(f"{missing_count} of its OME images are missing, as are their files.")
    if scenes:
        main = max(scenes, key=lambda scene: prod(get_series_shape(scene.pyramid[0])))
        scenes = [s for s in scenes if s is main or not _is_marked_as_secondary(s.pyramid[0])]
    candidates = [
        SceneCandidate(
            metadata.name,
            get_series_shape(pyramid[0]),
            resolve_pixel_size(metadata.pixel_sizes)[0],
            len(pyramid) > 1,
            pyramid[0].keyframe.is_tiled,
        )
        for pyramid, metadata in scenes
    ]
    if not (indices := select_scenes(candidates)):
        raise CbirError(f"{tiff.filename} contains no image of a specimen.")
    return [scenes[index] for index in indices]


def _is_marked_as_secondary(series: TiffPageSeries) -> bool:
    """Return whether the format marks a series that is not the largest as no scene of its own."""
    return series.kind in ("svs", "qpi") or (series.kind != "ome" and series.keyframe.is_reduced)


def _find_image(series: TiffPageSeries, ome_images: Sequence[OmeImage]) -> OmeImage | None:
    """Return the OME element of a series. Micro-Manager series are matched by size."""
    if series.kind == "ome":
        return ome_images[int(series.name)]
    return next((image for image in ome_images if image.shape == get_series_shape(series)), None)


def _create_calibrated_planes(
    scene: _Scene, open_file: Callable[[Path], RandomAccessFile]
) -> list[ImageSource]:
    """Create the planes of a scene, with their kind and pixel size."""
    series, metadata = scene.pyramid[0], scene.metadata
    if (axes := _get_page_axes(series)) is None:
        check_fits_memory((series.size, 1), series.dtype)
        planes = split_planes([series.asarray()], series.axes, metadata.is_rgb)
    else:
        planes = _create_lazy_planes(scene, axes, open_file)
    planes = infer_brightfield_rgb(planes, metadata.channel_names)
    is_rgb_slide = planes[0].is_slide and planes[0].kind == RGB
    mpp, warnings = resolve_pixel_size(metadata.pixel_sizes, is_rgb_slide)
    return [plane.replace(mpp=mpp, warnings=[*warnings, *plane.warnings]) for plane in planes]


def _create_lazy_planes(
    scene: _Scene, axes: str, open_file: Callable[[Path], RandomAccessFile]
) -> list[ImageSource]:
    """Create the planes of a series whose leading `axes` run across pages."""
    pyramid, metadata = scene
    stack_shape = pyramid[0].shape[: len(axes)]
    indices = compute_plane_indices(
        axes, [1 if axis == "C" else size for axis, size in zip(axes, stack_shape, strict=True)]
    )
    # One row of page numbers per plane, with one column per channel.
    numbers = np.arange(prod(stack_shape)).reshape(stack_shape)
    numbers = np.moveaxis(numbers, axes.index("C"), -1) if "C" in axes else numbers[..., None]
    numbers = numbers.reshape(-1, numbers.shape[-1])
    converters = [ColorConverter(level.keyframe) for level in pyramid]
    kind, has_alpha = converters[0].kind, converters[0].has_alpha
    if numbers.shape[1] > 1:
        count = numbers.shape[1] * converters[0].channel_count
        kind = RGB if metadata.is_rgb and count == 3 else get_kind_for_channel_count(count)
        has_alpha = False
    planes = []
    for page_numbers, (z_index, t_index) in zip(numbers.tolist(), indices, strict=True):
        files: set[RandomAccessFile] = set()
        levels: list[LazyLevel] = []
        for series, converter in zip(pyramid, converters, strict=True):
            pages = [_open_page(series, n, converter, open_file, files) for n in page_numbers]
            levels.append(ChannelStackLevel(pages) if len(pages) > 1 else pages[0])
        warnings: list[str] = []
        planes.append(
            ImageSource(
                [*align_levels(levels, get_level_spacings(pyramid), warnings)],
                kind,
                has_alpha,
                is_slide=len(pyramid) > 1 or pyramid[0].kind in _SLIDE_KINDS,
                bits=converters[0].bits or metadata.bits,
                closers=[file.close for file in files],
                z_index=z_index,
                t_index=t_index,
                warnings=warnings,
            )
        )
    return planes


def _get_page_axes(series: TiffPageSeries) -> str | None:
    """Return the axes that run across pages, or None if a page is not one whole 2-D image."""
    page = series.keyframe
    count = len(series.axes) - len(page.axes)
    is_plane = series.axes[count:].replace("C", "S") == page.axes and page.imagedepth == 1
    return series.axes[:count] if is_plane and series.shape[count:] == page.shape else None


def _open_page(
    series: TiffPageSeries,
    page_number: int,
    converter: ColorConverter,
    open_file: Callable[[Path], RandomAccessFile],
    used_files: set[RandomAccessFile],
) -> LazyLevel:
    """Return the lazy pixels of one page, and add its file to `used_files`."""
    # A very large ImageJ stack has an IFD for its first page only. The others follow its pixels.
    page = series[0 if series.is_truncated else page_number]
    if page is None:
        raise CbirError(
            "Some planes of the image are missing. Keep all its files in one directory."
        )
    offsets = page.dataoffsets
    if series.is_truncated:
        offsets = tuple(offset + page_number * series.keyframe.nbytes for offset in offsets)
    file = open_file(Path(page.parent.filehandle.path))
    used_files.add(file)
    keyframe = page.keyframe or series.keyframe
    return create_page_level(file, keyframe, converter, offsets, page.databytecounts)
