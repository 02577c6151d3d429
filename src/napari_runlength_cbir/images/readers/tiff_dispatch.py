"""The choice between tifffile and OpenSlide for files in a TIFF container."""

from pathlib import Path

from tifffile import COMPRESSION, TiffFile

from ...errors import CbirError
from ..file_access import translate_read_errors
from ..sample import RGB
from ..source import ImageSource
from .openslide_formats import is_vendor_slide, read_vendor_slide
from .tiff import read_tiff

_NDPI_FOCAL_OFFSET_TAG = 65424


def read_tiff_container(path: Path) -> list[ImageSource]:
    """Open every plane of a TIFF-based file.

    Parameters
    ----------
    path : Path
        A file that starts with a TIFF header.

    Returns
    -------
    list of ImageSource
        For a vendor's layout, the plane that OpenSlide reads comes first.
    """
    with TiffFile(path) as tiff:
        if not tiff.pages:
            raise EOFError("it ends before its first page")
        if not _needs_openslide(tiff, path):
            return read_tiff(tiff, path)
        try:
            slide = read_vendor_slide(path)
        except CbirError as error:
            is_unsupported = isinstance(error.__cause__, NotImplementedError)
            if tiff.is_scn or (tiff.is_ndpi and is_unsupported):
                return read_tiff(tiff, path)
            raise
        try:
            with translate_read_errors(path):
                return _add_other_planes(slide, tiff, path)
        except CbirError as error:
            slide.warnings.append(f"Any further focal planes cannot be read: {error}")
            return [slide]


def _needs_openslide(tiff: TiffFile, path: Path) -> bool:
    """Return whether tiles overlap, lie on a canvas or have a vendor's own colour coding."""
    first = tiff.pages.first
    if tiff.is_ome and not tiff.is_ndpi:
        return False
    if tiff.is_ndpi or tiff.is_scn or tiff.is_bif or tiff.is_philips:
        return True
    if first.description.startswith("Aperio"):
        return first.compression == COMPRESSION.APERIO_JP2000_YCBC
    return (first.is_tiled or tiff.pages.is_multipage) and is_vendor_slide(path)


def _add_other_planes(slide: ImageSource, tiff: TiffFile, path: Path) -> list[ImageSource]:
    """Append the focal planes and fluorescence scans that OpenSlide ignores."""
    if tiff.is_scn:
        if not any(
            len(series) > 1 or series.keyframe.samplesperpixel < 3 for series in tiff.series
        ):
            return [slide]
        # OpenSlide draws the first focal plane of every brightfield scan on one canvas.
        others = [plane for plane in read_tiff(tiff, path) if plane.z_index or plane.kind != RGB]
        return [slide, *(plane.replace(scene=plane.scene + 1) for plane in others)]
    if tiff.is_bif or tiff.is_philips:
        return [slide]
    pages = [page.aspage() for page in tiff.pages if page.shape[:2] == slide.shape]
    if len(pages) < 2:
        return [slide]
    default_index = (len(pages) - 1) // 2 if tiff.is_avs else 0
    if _NDPI_FOCAL_OFFSET_TAG in pages[0].tags:
        offsets = [page.tags.valueof(_NDPI_FOCAL_OFFSET_TAG, 0) for page in pages]
        default_index = offsets.index(0)
    others = [
        plane.replace(mpp=slide.mpp, scan_origin=slide.scan_origin)
        for plane in read_tiff(tiff, path)
        if plane.shape == slide.shape and plane.z_index != default_index
    ]
    return [slide.replace(z_index=default_index), *others]
