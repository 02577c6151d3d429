"""The colour space of compressed tiles, whose container tag may disagree with their codestream."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# An APP14 segment that declares the three components as R, G and B. A JFIF or APP14 segment of the
# codestream itself takes precedence over it in libjpeg.
_ADOBE_RGB_SEGMENT = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
_JPEG_START = b"\xff\xd8"
_JPEG2000_START, _JPEG2000_CODING_STYLE = b"\xff\x4f\xff\x51", b"\xff\x52"
_YCBCR_TO_RGB = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]], np.float32)


def build_jpeg_prefix(data: bytes, is_tagged_rgb: bool, tables: bytes | None = None) -> bytes:
    """Build the bytes that replace a JPEG tile's start marker, making the tile self-contained.

    The container's RGB tag applies only if the codestream has no colour marker and no chroma
    subsampling.

    Parameters
    ----------
    data : bytes
        One JPEG tile.
    is_tagged_rgb : bool
        The container declares the components as RGB.
    tables : bytes, optional
        A JPEG stream of shared quantization and Huffman tables.

    Returns
    -------
    bytes
        The prefix for ``data[2:]``.
    """
    is_rgb = is_tagged_rgb and not is_jpeg_subsampled(data)
    return _JPEG_START + _ADOBE_RGB_SEGMENT * is_rgb + (tables[2:-2] if tables else b"")


def is_jpeg_subsampled(data: bytes) -> bool:
    """Return whether the components of the JPEG stream `data` differ in their sampling factors."""
    offset = 2
    while data[offset : offset + 1] == b"\xff" and offset + 4 < len(data):
        length = int.from_bytes(data[offset + 2 : offset + 4])
        if data[offset + 1] in (0xC0, 0xC1, 0xC2):  # start of frame
            return len(set(data[offset + 11 : offset + 2 + length : 3])) > 1
        offset += 2 + length
    return False


def has_jpeg2000_color_transform(data: bytes) -> bool:
    """Return whether the JPEG 2000 stream `data` enables the multi-component transform."""
    start = data.find(_JPEG2000_START)
    size_segment_end = start + 4 + int.from_bytes(data[start + 4 : start + 6])
    coding_style = data.find(_JPEG2000_CODING_STYLE, size_segment_end)
    return min(start, coding_style) >= 0 and data[coding_style + 8 : coding_style + 9] == b"\x01"


def convert_ycbcr_to_rgb(pixels: NDArray[Any], bits: int = 8) -> NDArray[Any]:
    """Convert full-range YCbCr to RGB.

    Parameters
    ----------
    pixels : ndarray
        (..., 3) unsigned integers.
    bits : int
        Their bit depth.

    Returns
    -------
    ndarray
        (..., 3), of the same data type.
    """
    rgb: NDArray[Any] = np.rint(_transform_ycbcr(pixels, bits)).clip(0, 2**bits - 1)
    return rgb.astype(pixels.dtype)


def _transform_ycbcr(pixels: NDArray[Any], bits: int) -> NDArray[Any]:
    """Return unclipped float RGB."""
    offsets = np.array([0, 1, 1], np.float32) * 2 ** (bits - 1)
    rgb: NDArray[Any] = (pixels - offsets) @ _YCBCR_TO_RGB
    return rgb


def is_plausible_ycbcr(tiles: Sequence[NDArray[Any]], bits: int = 8) -> bool:
    """Decide from decoded pixels whether they are YCbCr, where the metadata is ambiguous.

    RGB values that are misread as YCbCr leave the RGB gamut, or vary as much in "chroma" as in
    "luma".

    Parameters
    ----------
    tiles : sequence of ndarray
        (h, w, 3) unsigned integers, without padding.
    bits : int
        Their bit depth.
    """
    if not tiles:
        return False
    pixels = np.concatenate([tile[::2, ::2].reshape(-1, 3) for tile in tiles])
    rgb = _transform_ycbcr(pixels, bits) / (2**bits - 1)
    is_out_of_gamut = ((rgb < -0.06) | (rgb > 1.06)).any(axis=1)
    luma_std, chroma_std, _ = pixels.std(axis=0) / (2**bits - 1)
    return bool(is_out_of_gamut.mean() < 0.02 and chroma_std < 0.75 * luma_std + 0.02)
