"""TIFF metadata: consistency checks, stated pixel sizes and bit depth."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from math import prod
from xml.etree import ElementTree

import numpy as np
from tifffile import RESUNIT, TiffFile, TiffPage, TiffPageSeries

from ...limits import MAX_PAGES, check_limit
from ..calibration import SizeOrigin, StatedPixelSize
from ..pyramid import check_shape
from .ome_xml import OmeImage
from .stacks import are_rgb_channels

_RESOLUTION_UNITS: dict[int, str] = {
    RESUNIT.INCH: "inch",
    RESUNIT.CENTIMETER: "cm",
    RESUNIT.MILLIMETER: "mm",
    RESUNIT.MICROMETER: "um",
}
_MAX_IMPLIED_PAGES = 25 * MAX_PAGES  # tifffile allocates a list of this length
_MIN_LEICA_MACRO_MPP = 6.0


@dataclass(frozen=True)
class SeriesMetadata:
    """What a file states about one series.

    Attributes
    ----------
    name : str
        Its title, which may be empty.
    pixel_sizes : list of StatedPixelSize
        Every stated size of a level-0 pixel.
    bits : int or None
        The bit depth, if it is less than that of the data type.
    is_rgb : bool
        Three channels are declared as red, green and blue.
    channel_names : list of str
        The stated names.
    """

    name: str
    pixel_sizes: list[StatedPixelSize]
    bits: int | None = None
    is_rgb: bool = False
    channel_names: list[str] = field(default_factory=list)


def check_header(tiff: TiffFile, ome_images: Sequence[OmeImage]) -> None:
    """Reject truncated stacks, and sizes past the limits before tifffile allocates for them.

    Parameters
    ----------
    tiff : TiffFile
        The open file.
    ome_images : sequence of OmeImage
        The images that its OME-XML declares.
    """
    first = tiff.pages.first
    check_shape((first.imagelength, first.imagewidth, first.samplesperpixel))
    _check_page_chain(tiff)
    shapes = re.findall(r"shape\W+([\d, ]+)", first.shaped_description or "")
    sizes = [prod(map(int, re.findall(r"\d+", shape))) for shape in shapes]
    sizes += [prod(image.shape) * image.page_count for image in ome_images]
    if sum(sizes) // first.size > _MAX_IMPLIED_PAGES:  # the first page may be a small label
        page_size = max(page.size for page in islice(tiff.pages, MAX_PAGES))
        check_limit(sum(sizes) // page_size, _MAX_IMPLIED_PAGES, "pages")
    declared_count = (tiff.imagej_metadata or {}).get("images", 1)
    check_limit(declared_count, MAX_PAGES, "pages")
    # tifffile falls back on the pages that exist, which may be only the first.
    if declared_count > 1 and tiff.series[0].kind != "imagej" and declared_count > len(tiff.pages):
        raise EOFError("it ends before its last plane")


def _check_page_chain(tiff: TiffFile) -> None:
    """Reject a page list that points past the end of the file, which tifffile would accept."""
    handle = tiff.filehandle
    handle.seek(tiff.pages.next_page_offset or 0)
    link = handle.read(tiff.tiff.offsetsize)
    offset = int.from_bytes(link, "little" if tiff.byteorder == "<" else "big")
    if offset + 8 >= handle.size:
        raise EOFError("it ends before its last page")


def read_series_metadata(
    tiff: TiffFile, series: TiffPageSeries, ome_image: OmeImage | None
) -> SeriesMetadata:
    """Collect the metadata of a series from its descriptions and tags.

    Parameters
    ----------
    tiff : TiffFile
        The open file.
    series : TiffPageSeries
        Level 0 of the series.
    ome_image : OmeImage or None
        The OME element that describes it.

    Returns
    -------
    SeriesMetadata
        The metadata.
    """
    page, name = series.keyframe, series.name
    sizes = _read_resolution_tags(tiff, page)
    if series.kind == "scn":
        mpp = _read_leica_pixel_sizes(tiff).get(page.index)
        sizes.append(StatedPixelSize(SizeOrigin.SCANNER, mpp, mpp))
        name = "macro" if mpp is None or mpp >= _MIN_LEICA_MACRO_MPP else name
    elif page.description.startswith("Aperio") or series.kind in ("motic", "mikroscan"):
        match = re.search(r"\|\s*MPP\s*=\s*([^|\s]+)", page.description)
        sizes.append(StatedPixelSize(SizeOrigin.SCANNER, match and match[1], None))
    if ome_image is None:
        return SeriesMetadata(name, sizes)
    bits = ome_image.significant_bits
    return SeriesMetadata(
        ome_image.name,
        [*sizes, ome_image.pixel_size],
        bits if series.dtype == np.uint16 and 0 < bits < 16 else None,
        are_rgb_channels(ome_image.channel_names, ome_image.channel_colors),
        ome_image.channel_names,
    )


def get_tagged_spacing(page: TiffPage, tag: str = "XResolution") -> float | None:
    """Return the pixel size that a resolution `tag` of `page` states, in its resolution unit."""
    ratio = page.tags.valueof(tag)
    return ratio[1] / ratio[0] if isinstance(ratio, tuple) and ratio[0] and ratio[1] else None


def _read_resolution_tags(tiff: TiffFile, page: TiffPage) -> list[StatedPixelSize]:
    """Interpret the resolution tags, in the unit of their own tag or of ImageJ's description."""
    x, y = get_tagged_spacing(page), get_tagged_spacing(page, "YResolution")
    imagej = tiff.imagej_metadata or {}
    imagej_unit = str(imagej.get("unit", "inch"))
    # ImageJ itself sets ResolutionUnit to centimetres only for that unit. Micro-Manager sets it
    # while its description says micrometres, and then counts pixels per centimetre.
    counts_per_centimeter = page.resolutionunit == RESUNIT.CENTIMETER and (x or 0) < 0.01
    if imagej_unit != "inch" and not (counts_per_centimeter and imagej_unit != "cm"):
        y_unit = str(imagej.get("yunit", imagej_unit))
        return [StatedPixelSize(SizeOrigin.IMAGEJ, x, y, imagej_unit, y_unit)]
    unit = _RESOLUTION_UNITS.get(page.resolutionunit, "")
    return [StatedPixelSize(SizeOrigin.RESOLUTION_TAGS, x, y, unit, unit)]


def _read_leica_pixel_sizes(tiff: TiffFile) -> dict[int | tuple[int, ...], float]:
    """Return micrometres per pixel by page index, from the view sizes in nanometres."""
    sizes: dict[int | tuple[int, ...], float] = {}
    for image in ElementTree.fromstring(tiff.scn_metadata or "").iterfind(".//{*}image"):
        if (view := image.find("{*}view")) is not None:
            for level in image.iterfind("{*}pixels/{*}dimension"):
                nanometers = float(view.attrib["sizeX"]) / int(level.attrib["sizeX"])
                sizes[int(level.attrib["ifd"])] = nanometers / 1000
    return sizes
