"""Slides that OpenSlide assembles: NDPI, MRXS, SCN, BIF, CZI and others."""

import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ...errors import CbirError
from ..calibration import SizeOrigin, StatedPixelSize, resolve_pixel_size
from ..file_access import LazyFileHandle, format_error_detail, translate_read_errors
from ..pyramid import Level, TiledLevel, check_shape
from ..sample import RGB
from ..source import ImageSource

if TYPE_CHECKING:
    from openslide import OpenSlide

_TILE_SIZE = 256
# OpenSlide has one exception type for unsupported and for damaged files.
_UNSUPPORTED_FORM = re.compile(
    r"support|unrecognized|can(no|')t handle|dissimilar|multiple macro|main image", re.I
)
_PLANE_COUNT_PROPERTIES = (
    "hamamatsu.NoLayers",
    "ventana.Z-layers",
    "zeiss.Information.Image.SizeZ",
    "zeiss.Information.Image.SizeT",
)


def is_vendor_slide(path: Path) -> bool:
    """Return whether the TIFF at `path` has a vendor's layout that tifffile would misread."""
    from openslide import OpenSlide

    return OpenSlide.detect_format(path) not in (None, "generic-tiff", "aperio", "dicom")


def read_vendor_slide(path: Path) -> ImageSource:
    """Open a slide through OpenSlide.

    Parameters
    ----------
    path : Path
        The slide's main file.

    Returns
    -------
    ImageSource
        Lazy RGB levels, white where the scanner stored nothing.
    """
    if path.suffix.lower() == ".mrxs" and not path.with_suffix("").is_dir():
        raise CbirError(f"{path.name} needs its directory {path.stem} beside it. Copy both.")
    handle = LazyFileHandle(path, _RecoveringSlide)
    sizes, properties = handle.call_with_file(lambda slide: (slide.sizes, slide.properties))
    check_shape(sizes[0])
    levels: list[Level] = [
        TiledLevel((height, width, 3), np.uint8, (_TILE_SIZE,) * 2, partial(_load_tile, handle, i))
        for i, (width, height) in enumerate(sizes)
        if (width, height) not in sizes[:i]
    ]
    x_size, y_size = (properties.get(f"openslide.mpp-{axis}") for axis in "xy")
    mpp, warnings = resolve_pixel_size([StatedPixelSize(SizeOrigin.SCANNER, x_size, y_size)], True)
    warnings += [
        f"Only one of its {properties[key]} planes is read. Convert it to OME-TIFF for the others."
        for key in _PLANE_COUNT_PROPERTIES
        if properties.get(key, "1") not in ("", "0", "1")
    ]
    y, x = (int(properties.get(f"openslide.bounds-{axis}", 0)) for axis in "yx")
    return ImageSource(
        levels,
        RGB,
        mpp=mpp,
        is_slide=True,
        scan_origin=(y, x),
        closers=[handle.close],
        warnings=warnings,
    )


def _load_tile(
    handle: LazyFileHandle[_RecoveringSlide], level: int, row: int, column: int
) -> NDArray[Any]:
    """Read one tile through the shared handle."""
    return handle.call_with_file(lambda slide: slide.read_tile(level, row, column))


class _RecoveringSlide:
    """An OpenSlide object that is replaced after an error, which leaves it unusable."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._slide = self._open_slide()
        self.sizes, self.properties = self._slide.level_dimensions, dict(self._slide.properties)
        self._downsamples = self._slide.level_downsamples

    def _open_slide(self) -> OpenSlide:
        from openslide import OpenSlide, OpenSlideError, OpenSlideUnsupportedFormatError

        with translate_read_errors(self._path):
            self._path.open("rb").close()  # OpenSlide reports a missing file as unsupported
            try:
                return OpenSlide(self._path)
            except OpenSlideUnsupportedFormatError:
                raise CbirError(
                    f"{self._path.name} is truncated, or is a form that OpenSlide does not "
                    "recognise. Convert it to OME-TIFF or OME-Zarr."
                ) from None
            except OpenSlideError as error:
                if _UNSUPPORTED_FORM.search(str(error)):
                    raise NotImplementedError(format_error_detail(error)) from error
                raise

    def read_tile(self, level: int, row: int, column: int) -> NDArray[Any]:
        """Return a (256, 256, 3) tile, composited on white."""
        from openslide import OpenSlideError
        from PIL import Image

        step = _TILE_SIZE * self._downsamples[level]
        request = ((round(column * step), round(row * step)), level, (_TILE_SIZE, _TILE_SIZE))
        try:
            tile = self._slide.read_region(*request)
        except OpenSlideError:
            # The error may stem from another tile. A private object decides, and is then shared.
            slide = self._open_slide()
            tile = slide.read_region(*request)
            self._slide = slide
        background = Image.new("RGB", tile.size, "white")
        background.paste(tile, mask=tile)
        return np.asarray(background)

    def close(self) -> None:
        self._slide.close()
