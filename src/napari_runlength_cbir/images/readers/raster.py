"""PNG, JPEG, BMP and the other formats that are decoded whole."""

from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageSequence, UnidentifiedImageError
from PIL.BmpImagePlugin import BmpImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from ...errors import CbirError
from ...limits import MAX_BYTES, MAX_PLANES, check_limit
from ..pyramid import check_fits_memory, check_shape
from ..sample import GREY, RGB
from ..source import ImageSource

PNG_MAGIC = b"\x89PNG"

# Opened directly, PNG and BMP obey this package's size limits instead of Pillow's lower one. The
# number is the maximum number of pixels that the format can encode in one byte.
_DIRECT_FORMATS = {
    PNG_MAGIC: (PngImageFile, 8 * 1032),
    b"\xff\xd8\xff": (JpegImageFile, 8 * 64),
    b"BM": (BmpImageFile, 128),
}
_OTHER_FORMATS = ("GIF", "JPEG2000", "PPM", "WEBP")
_DIRECT_MODES = {"L", "LA", "RGB", "RGBA", "I", "I;16", "I;16B", "F"}


def read_raster(path: Path) -> list[ImageSource]:
    """Decode every frame of a file. An orientation tag is ignored, as in napari.

    Parameters
    ----------
    path : Path
        A PNG, JPEG, BMP, GIF, JPEG 2000, PNM or WebP file.

    Returns
    -------
    list of ImageSource
        The frames, in memory.
    """
    check_limit(path.stat().st_size, MAX_BYTES, f"bytes in {path.name}")
    try:
        return _decode_frames(path.read_bytes(), path)
    except Image.DecompressionBombError:
        raise CbirError(
            f"{path.name} claims more pixels than the limit of its format's decoder. "
            "Save it as a tiled TIFF."
        ) from None


def _decode_frames(data: bytes, path: Path) -> list[ImageSource]:
    """Check the size limits, and decode the bytes of a file."""
    with _open_pillow_image(data, path) as image:
        frame_count = getattr(image, "n_frames", 1)
        shape = (image.height, image.width, len(image.getbands()))
        check_shape(shape)
        check_limit(frame_count, MAX_PLANES, "planes")
        check_fits_memory((frame_count * shape[0], *shape[1:]), np.uint8)
        if data.startswith(PNG_MAGIC) and data[24] == 16 and frame_count == 1:
            import imagecodecs  # Pillow retains only 8 bits of 16-bit colour

            return [_create_source(imagecodecs.png_decode(data))]
        return [
            convert_pillow_image(frame).replace(z_index=index)
            for index, frame in enumerate(ImageSequence.Iterator(image))
        ]


def _open_pillow_image(data: bytes, path: Path) -> Image.Image:
    """Parse the header, rejecting a size that the file cannot contain."""
    for magic, (image_class, max_pixels_per_byte) in _DIRECT_FORMATS.items():
        if data.startswith(magic):
            image: Image.Image = image_class(BytesIO(data))
            if image.width * image.height > max_pixels_per_byte * len(data):
                raise CbirError(
                    f"{path.name} is truncated or damaged: it claims {image.width:,} x "
                    f"{image.height:,} pixels, too many for its {len(data):,} bytes."
                )
            return image
    try:
        return Image.open(BytesIO(data), formats=_OTHER_FORMATS)
    except UnidentifiedImageError:
        raise CbirError(
            f"{path.name} is not an image in a known format. Save it as TIFF, PNG or JPEG."
        ) from None


def convert_pillow_image(image: Image.Image) -> ImageSource:
    """Convert the current frame of a Pillow image of any mode.

    Parameters
    ----------
    image : PIL.Image.Image
        The image.

    Returns
    -------
    ImageSource
        Grey or RGB pixels, with alpha if the image has transparency.
    """
    if image.mode not in _DIRECT_MODES or "transparency" in image.info:
        mode = "L" if image.mode in ("1", "L") else "RGB"
        image = image.convert(mode + "A" * image.has_transparency_data)
    return _create_source(np.array(image))


def _create_source(pixels: NDArray[Any]) -> ImageSource:
    """Wrap grey or RGB pixels whose even channel count implies alpha."""
    channel_count = pixels.shape[2] if pixels.ndim == 3 else 1
    return ImageSource(
        [pixels], RGB if channel_count > 2 else GREY, has_alpha=channel_count in (2, 4)
    )
