"""Synthetic DICOM slide files in every tile organization and transfer syntax."""

from functools import partial
from itertools import product

import imagecodecs
import numpy as np
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate, encapsulate_extended
from pydicom.pixels import get_encoder
from synthetic_vendors import make_sequence, write_dicom


def to_ycbcr(pixels):
    return np.asarray(Image.fromarray(pixels).convert("YCbCr"))


def _encode_ycbcr(encode_tile):
    return lambda tile: encode_tile(to_ycbcr(tile))


def _encode_rle(tile):
    layout = {"rows": len(tile), "columns": tile.shape[1], "samples_per_pixel": 3}
    depth = {"bits_allocated": 8, "bits_stored": 8, "pixel_representation": 0}
    options = {"number_of_frames": 1, "planar_configuration": 0} | layout | depth
    return get_encoder(uid.RLELossless).encode(tile, photometric_interpretation="RGB", **options)


def _encode_422(tile):
    pairs = to_ycbcr(tile).reshape(len(tile), -1, 6)
    return pairs[..., [0, 3, 1, 2]].tobytes()


def _strip_app_segments(data):
    """Remove the JFIF and Adobe segments, and number the components as Aperio does."""
    data = bytes(data)
    while data[3] in (0xE0, 0xEE):
        data = data[:2] + data[4 + int.from_bytes(data[4:6]) :]
    data = data.replace(b"R\x11\0G\x11\0B\x11\0", b"\0\x11\0\1\x11\0\2\x11\0", 1)
    return data.replace(b"\3R\0G\0B\0", b"\3\0\0\1\0\2\0", 1)


_jpeg = partial(imagecodecs.jpeg8_encode, level=98)
_jpeg2000 = partial(imagecodecs.jpeg2k_encode, codecformat="j2k", reversible=True)
_lossless_jpeg = partial(
    imagecodecs.jpeg8_encode, lossless=True, colorspace="RGB", outcolorspace="RGB"
)
NATIVE, BASELINE, JPEG2000 = uid.ExplicitVRLittleEndian, uid.JPEGBaseline8Bit, uid.JPEG2000Lossless
_jpeg_xl = partial(imagecodecs.jpegxl_encode, lossless=True, effort=1)
JPEG_XL = uid.UID("1.2.840.10008.1.2.4.112")
_WRITABLE_SYNTAX = uid.HTJ2KLossless  # pydicom cannot write JPEG XL, whose UID is equally long.

CODECS = {
    "native": (NATIVE, "RGB", np.ndarray.tobytes, 0),
    "implicit": (uid.ImplicitVRLittleEndian, "RGB", np.ndarray.tobytes, 0),
    "native YBR": (NATIVE, "YBR_FULL", _encode_ycbcr(np.ndarray.tobytes), 1.5),
    "native 4:2:2": (NATIVE, "YBR_FULL_422", _encode_422, 4),
    "RLE": (uid.RLELossless, "RGB", _encode_rle, 0),
    "RLE YBR": (uid.RLELossless, "YBR_FULL", _encode_ycbcr(_encode_rle), 1.5),
    "JPEG": (BASELINE, "YBR_FULL_422", _jpeg, 4),
    "JFIF tagged RGB": (BASELINE, "RGB", partial(_jpeg, subsampling="444"), 4),
    "subsampled JPEG tagged RGB": (BASELINE, "RGB", lambda t: _strip_app_segments(_jpeg(t)), 4),
    "Adobe RGB tagged YBR": (BASELINE, "YBR_FULL", partial(_jpeg, outcolorspace="RGB"), 4),
    "unmarked RGB JPEG": (
        BASELINE,
        "RGB",
        lambda tile: _strip_app_segments(_jpeg(tile, outcolorspace="RGB")),
        4,
    ),
    "lossless JPEG": (uid.JPEGLosslessSV1, "RGB", _lossless_jpeg, 0),
    "lossless JPEG YBR": (uid.JPEGLosslessSV1, "YBR_FULL", _encode_ycbcr(_lossless_jpeg), 1.5),
    "JPEG-LS": (uid.JPEGLSLossless, "RGB", imagecodecs.jpegls_encode, 0),
    "JPEG-LS YBR": (uid.JPEGLSLossless, "YBR_FULL", _encode_ycbcr(imagecodecs.jpegls_encode), 1.5),
    "JPEG 2000 RCT": (JPEG2000, "YBR_RCT", partial(_jpeg2000, mct=True), 0),
    "JPEG 2000 RCT tagged RGB": (JPEG2000, "RGB", partial(_jpeg2000, mct=True), 0),
    "JPEG 2000 RCT tagged YBR_FULL": (JPEG2000, "YBR_FULL", partial(_jpeg2000, mct=True), 0),
    "JPEG 2000 RGB tagged RCT": (JPEG2000, "YBR_RCT", partial(_jpeg2000, mct=False), 0),
    "JPEG 2000 YBR": (JPEG2000, "YBR_FULL", _encode_ycbcr(partial(_jpeg2000, mct=False)), 1.5),
    "JPEG 2000 YBR as ICT": (
        JPEG2000,
        "YBR_ICT",
        _encode_ycbcr(partial(_jpeg2000, mct=False)),
        1.5,
    ),
    "JPEG XL": (JPEG_XL, "RGB", partial(_jpeg_xl, usecontainer=True), 0),
    "JPEG XL RCT": (JPEG_XL, "YBR_RCT", _jpeg_xl, 0),
    "JPEG XL XYB": (JPEG_XL, "XYB", partial(imagecodecs.jpegxl_encode, distance=0.3), 4),
    "JPEG XL YBR": (JPEG_XL, "YBR_FULL", _encode_ycbcr(_jpeg_xl), 1.5),
    "HTJ2K": (uid.HTJ2KLossless, "RGB", imagecodecs.htj2k_encode, 0),
}
"""Name: (transfer syntax, photometric interpretation, tile encoder, maximum mean error)."""


def pad_to_tiles(pixels, tile_size):
    """Extend (H, W, ...) pixels by their edge to whole tiles."""
    padding = [(0, -size % tile_size) for size in pixels.shape[:2]] + [(0, 0)] * (pixels.ndim - 2)
    return np.pad(pixels, padding, "edge")


def write_level(
    path, planes, mpp=0.5, codec="native", tile_size=64, offsets="basic", omit=None, **attributes
):
    """Write one level of a slide, with one (H, W) or (H, W, 3) array per focal plane.

    `offsets` is "basic", "extended", "none" or "fragmented". With `omit`, a set of (row, column),
    the file is TILED_SPARSE, in reverse order and without those tiles. `codec` is a key of
    `CODECS`, or a value like those.
    """
    syntax, photometric, encode_tile, _ = CODECS.get(codec, codec)
    first, stated_syntax = planes[0], syntax
    syntax = _WRITABLE_SYNTAX if syntax == JPEG_XL else syntax
    frames, groups = [], []
    for depth, plane in enumerate(pad_to_tiles(plane, tile_size) for plane in planes):
        for y, x in product(*(range(0, size, tile_size) for size in plane.shape[:2])):
            if (y // tile_size, x // tile_size) not in (omit or ()):
                frames.append(
                    bytes(encode_tile(plane[y : y + tile_size, x : x + tile_size].copy()))
                )
                position = make_sequence(
                    RowPositionInTotalImagePixelMatrix=y + 1,
                    ColumnPositionInTotalImagePixelMatrix=x + 1,
                    ZOffsetInSlideCoordinateSystem=depth * 1.5,
                )
                groups += make_sequence(PlanePositionSlideSequence=position)
    header = {"DimensionOrganizationType": "TILED_FULL"}
    if omit is not None:
        frames.reverse()
        header = {
            "DimensionOrganizationType": "TILED_SPARSE",
            "PerFrameFunctionalGroupsSequence": groups[::-1],
        }
    if not syntax.is_compressed:
        header["PixelData"] = b"".join(frames)
    elif offsets == "extended":
        keys = ("PixelData", "ExtendedOffsetTable", "ExtendedOffsetTableLengths")
        header |= zip(keys, encapsulate_extended(frames), strict=True)
    else:
        header["PixelData"] = encapsulate(frames, 1 + (offsets == "fragmented"), offsets == "basic")
    measures = make_sequence(PixelSpacing=[round(mpp / 1000, 10)] * 2)
    header |= {
        "SeriesInstanceUID": "1.2.3",
        "ImageType": ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
        "TotalPixelMatrixRows": len(first),
        "TotalPixelMatrixColumns": first.shape[1],
        "SharedFunctionalGroupsSequence": make_sequence(PixelMeasuresSequence=measures),
        "Rows": tile_size,
        "Columns": tile_size,
        "NumberOfFrames": len(frames),
        "SamplesPerPixel": 3 if first.ndim == 3 else 1,
        "PlanarConfiguration": 0,
        "PhotometricInterpretation": photometric if first.ndim == 3 else "MONOCHROME2",
        "BitsAllocated": 8 * first.itemsize,
        "BitsStored": 8 * first.itemsize,
        "HighBit": 8 * first.itemsize - 1,
        "PixelRepresentation": 0,
    }
    path.parent.mkdir(exist_ok=True)
    write_dicom(path, uid.VLWholeSlideMicroscopyImageStorage, syntax, **header | attributes)
    if syntax != stated_syntax:
        path.write_bytes(path.read_bytes().replace(syntax.encode(), stated_syntax.encode(), 1))
    return path
