"""The headers of DICOM slide files, and the files that form one slide."""

import filecmp
import mmap
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from math import dist
from pathlib import Path
from typing import Any, BinaryIO, cast

from pydicom import Dataset
from pydicom.filereader import read_partial

from .dicom_frames import FrameFormat

_PER_FRAME_GROUPS_TAG = 0x52009230
_MAX_ORIGIN_DISTANCE_MM = 0.5  # between the levels of one pyramid
_ASSOCIATED_IMAGE_TYPES = {"LABEL", "OVERVIEW", "THUMBNAIL", "LOCALIZER"}


@dataclass(frozen=True)
class SlideInstance:
    """The header of one file of a DICOM slide.

    Attributes
    ----------
    path : Path
        The file.
    header_size : int
        Offset of the per-frame functional groups or, without them, of the pixel data.
    series_uid, pyramid_uid : str
        Identifiers; `pyramid_uid` may be empty.
    is_volume : bool
        It shows the specimen, and is no label, overview or thumbnail.
    shape : tuple of int
        (H, W) of the total pixel matrix.
    frame_format : FrameFormat
        The encoding of its frames.
    spacing_mm : tuple or None
        Pixel spacing along (y, x).
    origin_mm : tuple of float or None
        (x, y) of the first pixel on the slide.
    z_offset : float
        Position of its first focal plane.
    optical_paths : tuple of str
        Identifiers of its channels.
    frame_count, first_frame : int
        Its number of frames, and the index of the first in a concatenation.
    is_tiled_full : bool
        Frames are in row-major order, without gaps.
    """

    path: Path
    header_size: int
    series_uid: str
    pyramid_uid: str
    is_volume: bool
    shape: tuple[int, int]
    frame_format: FrameFormat
    spacing_mm: tuple[float, float] | None
    origin_mm: tuple[float, float] | None
    z_offset: float
    optical_paths: tuple[str, ...]
    frame_count: int
    first_frame: int
    is_tiled_full: bool


def read_slide_instance(path: Path) -> SlideInstance:
    """Return the header of the slide file at `path`, cached until the file changes."""
    status = path.stat()
    return _parse_instance(path, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=20_000)
def _parse_instance(path: Path, _mtime_ns: int, _size: int) -> SlideInstance:
    """Parse a header up to the per-frame groups, which pydicom would read slowly."""
    # Unlike a file, a memory map does not allocate a corrupt element length before it reads.
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        stream = cast("BinaryIO", content)
        header = read_partial(stream, stop_when=lambda tag, *_: tag >= _PER_FRAME_GROUPS_TAG)
        header_size = content.tell()
    shared = _get_first_item(header, "SharedFunctionalGroupsSequence")
    spacing = _get_first_item(shared, "PixelMeasuresSequence").get("PixelSpacing")
    spacing = spacing or header.get("PixelSpacing")
    origin = _get_first_item(header, "TotalPixelMatrixOriginSequence")
    x, y, z = (origin.get(f"{axis}OffsetInSlideCoordinateSystem") for axis in "XYZ")
    position = _get_first_item(shared, "PlanePositionSlideSequence")
    image_type = header.get("ImageType") or ()
    paths = [
        str(item.get("OpticalPathIdentifier")) for item in header.get("OpticalPathSequence", ())
    ]
    return SlideInstance(
        path,
        header_size,
        str(header.get("SeriesInstanceUID", "")),
        str(header.get("PyramidUID", "")),
        _ASSOCIATED_IMAGE_TYPES.isdisjoint(image_type)
        and bool(image_type or header.get("SpecimenLabelInImage") != "YES"),
        (int(header.TotalPixelMatrixRows), int(header.TotalPixelMatrixColumns)),
        FrameFormat.from_header(header),
        (float(spacing[0]), float(spacing[1])) if spacing else None,
        None if x is None or y is None else (float(x), float(y)),
        float(position.get("ZOffsetInSlideCoordinateSystem") or z or 0),
        tuple(paths or map(str, range(min(int(header.get("NumberOfOpticalPaths") or 1), 1000)))),
        int(header.get("NumberOfFrames") or 1),
        int(header.get("ConcatenationFrameOffsetNumber") or 0),
        header.get("DimensionOrganizationType") == "TILED_FULL",
    )


def _get_first_item(dataset: Dataset, keyword: str) -> Any:
    """Return the first item of a sequence, or an empty dataset."""
    return (dataset.get(keyword) or [Dataset()])[0]


def list_slide_files(path: Path, neighbors: Iterable[Path]) -> list[Path]:
    """List the files of the DICOM slide that a file belongs to.

    Two different files that claim the same level are each a slide of their own, as neither can be
    attributed to the pyramid.

    Parameters
    ----------
    path : Path
        A file of the slide.
    neighbors : iterable of Path
        The other candidate files in its directory.

    Returns
    -------
    list of Path
        The levels, finest first, followed by the label, overview and thumbnail.
    """
    instances = {}
    for file in {path, *neighbors}:
        with suppress(Exception):  # a damaged neighbour is reported when it is opened itself
            instances[file] = read_slide_instance(file)
    if path not in instances or not (series_uid := instances[path].series_uid):
        return [path]
    series = sorted(
        (instance for instance in instances.values() if instance.series_uid == series_uid),
        key=lambda instance: (-instance.shape[1] * instance.is_volume, instance.path),
    )
    slides = _group_pyramids([instance for instance in series if instance.is_volume]) or [[]]
    slides[0] += [instance for instance in series if not instance.is_volume]
    slide = next(slide for slide in slides if instances[path] in slide)
    return [instance.path for instance in slide]


def _group_pyramids(volumes: Sequence[SlideInstance]) -> list[list[SlideInstance]]:
    """Split the instances of a series, sorted by decreasing width, into slides."""
    pyramids: list[list[SlideInstance]] = []
    for instance in volumes:
        pyramid = next((p for p in pyramids if _is_same_area(instance, p[0])), None)
        if pyramid is None:
            pyramids.append([instance])
        else:
            pyramid.append(instance)
    slides = []
    for pyramid in pyramids:
        claims = defaultdict(list)
        for i in pyramid:
            claims[i.shape, i.spacing_mm, i.z_offset, i.optical_paths, i.first_frame].append(i)
        conflicting = [
            instance
            for group in claims.values()
            if not all(filecmp.cmp(group[0].path, i.path, shallow=False) for i in group[1:])
            for instance in group
        ]
        slides += [[instance] for instance in conflicting]
        if remaining := [instance for instance in pyramid if instance not in conflicting]:
            slides.append(remaining)
    return sorted(slides, key=lambda slide: -slide[0].shape[1])


def _is_same_area(instance: SlideInstance, base: SlideInstance) -> bool:
    """Return whether `instance` covers the area of `base`, allowing for padding to whole tiles."""
    if instance.pyramid_uid and base.pyramid_uid:
        return instance.pyramid_uid == base.pyramid_uid
    origins = (instance.origin_mm, base.origin_mm)
    if origins[0] and origins[1] and dist(origins[0], origins[1]) > _MAX_ORIGIN_DISTANCE_MM:
        return False
    (height, width), (base_height, base_width) = instance.shape, base.shape
    if abs(height * base_width - width * base_height) <= 1.5 * (base_height + base_width):
        return True
    if not (instance.spacing_mm and base.spacing_mm):
        return True
    factor = instance.spacing_mm[1] / (base.spacing_mm[1] or 1)
    margins = [max(size, 256) for size in instance.frame_format.shape[:2]]
    return factor > 1.2 and all(
        abs(instance.shape[axis] - base.shape[axis] / factor) <= margins[axis] for axis in (0, 1)
    )
