"""The OME-XML of an OME-TIFF, embedded or in a companion file."""

from copy import deepcopy
from dataclasses import dataclass
from math import prod
from pathlib import Path
from xml.etree import ElementTree

from ...limits import MAX_PAGES, check_limit
from ..calibration import SizeOrigin, StatedPixelSize
from ..pyramid import check_shape

MAX_COMPANION_BYTES = 100_000_000


@dataclass(frozen=True)
class OmeImage:
    """One `Image` element.

    Attributes
    ----------
    name : str
        Its title, which may be empty.
    shape : tuple of int
        (H, W).
    page_count : int
        The number of TIFF pages that it declares.
    pixel_size : StatedPixelSize
        Its physical pixel size.
    significant_bits : int
        The declared bit depth, or 0.
    channel_names, channel_colors : list of str
        Per channel, the name and the RRGGBB colour.
    has_pixel_data : bool
        It refers to TIFF pages.
    """

    name: str
    shape: tuple[int, int]
    page_count: int
    pixel_size: StatedPixelSize
    significant_bits: int
    channel_names: list[str]
    channel_colors: list[str]
    has_pixel_data: bool


class OmeDocument:
    """The OME-XML that describes a TIFF file, following a `BinaryOnly` reference.

    Parameters
    ----------
    xml : str or bytes
        The XML in the file.
    path : Path
        The file.

    Attributes
    ----------
    metadata_path : Path or None
        The file that a `BinaryOnly` element refers to. It may be missing.
    """

    def __init__(self, xml: str | bytes, path: Path) -> None:
        self._root, self._path = ElementTree.fromstring(xml), path
        self.metadata_path: Path | None = None
        if (reference := self._root.find("{*}BinaryOnly")) is not None:
            self.metadata_path = path.parent / Path(reference.get("MetadataFile", "")).name
            if self.metadata_path.is_file():
                self._root = ElementTree.fromstring(read_ome_xml(self.metadata_path))

    def list_files(self) -> list[Path]:
        """Return the existing TIFF files that the document refers to, sorted by name."""
        links = self._root.iterfind(".//{*}UUID")
        names = sorted({link.get("FileName", self._path.name) for link in links})
        return [self._path.parent / name for name in names if (self._path.parent / name).is_file()]

    def parse_images(self) -> list[OmeImage]:
        """Return the images in document order, raising `CbirError` if they exceed the limits."""
        images = [_parse_image(element) for element in self._root.iterfind("{*}Image")]
        check_limit(sum(image.page_count for image in images), MAX_PAGES, "pages")
        return images

    def to_indexed_xml(self) -> str:
        """Return the XML with each image renamed to its index.

        tifffile omits images without pixels, so only its series names identify their elements.
        """
        root = deepcopy(self._root)
        for index, image in enumerate(root.iterfind("{*}Image")):
            image.set("Name", str(index))
        return ElementTree.tostring(root, "unicode")


def read_ome_xml(path: Path) -> str | bytes:
    """Read the OME-XML of a companion file or of an OME-TIFF.

    Parameters
    ----------
    path : Path
        A file that ends in ``.ome`` or ``.xml``, or a TIFF.

    Returns
    -------
    str or bytes
        The XML. Empty for a TIFF without any.
    """
    if path.suffix.lower() in (".ome", ".xml"):
        check_limit(path.stat().st_size, MAX_COMPANION_BYTES, f"bytes in {path.name}")
        return path.read_bytes()
    from tifffile import TiffFile

    with TiffFile(path) as tiff:
        return tiff.ome_metadata or ""


def _parse_image(image: ElementTree.Element) -> OmeImage:
    """Read the attributes of an `Image` element."""
    pixels = image.find("{*}Pixels")
    pixels = ElementTree.Element("Pixels") if pixels is None else pixels
    sizes = {axis: int(pixels.get(f"Size{axis}", 1)) for axis in "YXCZT"}
    channels, tiff_data = pixels.findall("{*}Channel"), pixels.findall("{*}TiffData")
    page_count = 0
    if tiff_data:
        check_shape((sizes["Y"], sizes["X"]))
        sample_count = max(1, int(channels[0].get("SamplesPerPixel", 1))) if channels else 1
        counts = [int(data.get("PlaneCount", data.get("NumPlanes", 0))) for data in tiff_data]
        declared_count = prod(abs(sizes[axis]) for axis in "CZT") // sample_count
        page_count = max(declared_count, sum(map(abs, counts)))
    x_unit = pixels.get("PhysicalSizeXUnit", "um")
    return OmeImage(
        image.get("Name", ""),
        (sizes["Y"], sizes["X"]),
        page_count,
        StatedPixelSize(
            SizeOrigin.OME,
            pixels.get("PhysicalSizeX"),
            pixels.get("PhysicalSizeY"),
            x_unit,
            _get_y_unit(pixels, x_unit),
        ),
        int(pixels.get("SignificantBits", 0)),
        [channel.get("Name", "") for channel in channels],
        [f"{int(channel.get('Color', 0)) >> 8 & 0xFFFFFF:06X}" for channel in channels],
        bool(tiff_data),
    )


def _get_y_unit(pixels: ElementTree.Element, x_unit: str) -> str:
    """Return the unit of y. It defaults to micrometres, unless y only repeats the value of x."""
    is_repeated = pixels.get("PhysicalSizeY") == pixels.get("PhysicalSizeX")
    return pixels.get("PhysicalSizeYUnit", x_unit if is_repeated else "um")
