"""The pixels of one TIFF page, decoded one tile or a few strips at a time."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import compress, count, islice
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tifffile import COMPRESSION, PHOTOMETRIC, TIFF, TiffPage

from ..file_access import RandomAccessFile, translate_read_errors
from ..pyramid import LazyLevel, TiledLevel, check_fits_memory, check_shape
from .color_spaces import (
    build_jpeg_prefix,
    convert_ycbcr_to_rgb,
    is_jpeg_subsampled,
    is_plausible_ycbcr,
)
from .jpeg_tiles import JpegTileDecoder
from .missing_tiles import estimate_fill_value, sample_stored_tiles
from .tiff_color import ColorConverter, upsample_chroma

_BAND_HEIGHT = 32  # rows of a stripped page that are decoded together
_LARGE_SEGMENT_PIXELS = 4096 * 4096  # a larger tile or strip must have a plausible byte count
_MAX_PIXELS_PER_BYTE = 50_000  # a blank page has about 32,000 under Zstandard
_BASELINE_FRAME_MARKER = b"\xff\xc0"
# libvips and Aperio store YCbCr under these codes and an RGB tag, whereas Bio-Formats stores RGB.
_AMBIGUOUS_JPEG2000 = (COMPRESSION.APERIO_JP2000_YCBC, COMPRESSION.JPEG_2000_LOSSY)


def create_page_level(
    file: RandomAccessFile,
    page: TiffPage,
    converter: ColorConverter,
    offsets: Sequence[int],
    byte_counts: Sequence[int],
) -> LazyLevel:
    """Create the lazy pixels of a page.

    Parameters
    ----------
    file : RandomAccessFile
        The file that holds the page.
    page : TiffPage
        A page with the same layout and compression.
    converter : ColorConverter
        The colour conversion of that layout.
    offsets, byte_counts : sequence of int
        The location of each tile or strip.

    Returns
    -------
    LazyLevel
        (H, W) or (H, W, channels).
    """
    height, width = page.imagelength, page.imagewidth
    check_shape((height, width, page.samplesperpixel))
    if page.compression not in TIFF.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        raise NotImplementedError(f"TIFF compression {name}")
    channels = (converter.channel_count,) if converter.channel_count > 1 else ()
    if page.compression == COMPRESSION.OJPEG and not file.decode_range(
        offsets[-1], 2, lambda marker: marker == b"\xff\xd8"
    ):
        check_fits_memory((height, width, *channels), np.uint8)
        load_page = partial(_decode_old_style_jpeg, file, page)
        return TiledLevel((height, width, *channels), np.uint8, (height, width), load_page)
    decoder = _PageDecoder(file, page, converter, offsets, byte_counts)

    def create_level(factor: int, load_tile: Callable[[int, int], NDArray[Any]]) -> TiledLevel:
        shape = (-(-height // factor), -(-width // factor), *channels)
        tile_shape = (decoder.tile_shape[0] // factor, decoder.tile_shape[1] // factor)
        load = load_tile if channels else lambda row, column: load_tile(row, column)[..., 0]
        return TiledLevel(shape, converter.dtype, tile_shape, load)

    if not decoder.is_baseline_jpeg():
        return create_level(1, decoder.load_tile)
    level = create_level(1, partial(decoder.load_jpeg_tile, 1))
    level.reduced_levels = {
        factor: create_level(factor, partial(decoder.load_jpeg_tile, factor))
        for factor in (2, 4, 8)
    }
    return level


def _decode_old_style_jpeg(file: RandomAccessFile, page: TiffPage, *_index: int) -> NDArray[Any]:
    """Decode a whole page through libtiff, as its segments lack their JPEG headers."""
    from PIL import Image

    with translate_read_errors(file.path), Image.open(file.path, formats=["TIFF"]) as image:
        image.seek(page.index)
        return np.asarray(image.convert("RGB" if page.samplesperpixel > 1 else "L"))


class _PageDecoder:
    """Decodes the segments (tiles or strips) of one page to (h, w, channels) arrays."""

    def __init__(
        self,
        file: RandomAccessFile,
        page: TiffPage,
        converter: ColorConverter,
        offsets: Sequence[int],
        byte_counts: Sequence[int],
    ) -> None:
        self._file, self._page, self._converter = file, page, converter
        self._offsets, self._byte_counts = offsets, byte_counts
        height, width = page.imagelength, page.imagewidth
        self._plane_count = page.samplesperpixel if page.planarconfig == 2 else 1
        self._segment_shape = segment_height, segment_width = (
            (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, width)
        )
        self._grid_shape = (-(-height // segment_height), -(-width // segment_width))
        claim = f"it claims {width:,} x {height:,} pixels"
        if min(len(offsets), len(byte_counts)) < self._plane_count * prod(self._grid_shape):
            raise ValueError(f"{claim} but lists too few segments")
        # Each read checks its own segment, as a pass over all of them would delay opening.
        if offsets[-1] + byte_counts[-1] > file.size:
            raise EOFError("it ends before its pixels do")
        # Uncompressed pixels often form one strip, which can be read in bands.
        self._is_raw = not page.is_tiled and page.is_final and self._grid_shape[0] == 1
        area = segment_height * segment_width
        if (self._is_raw and sum(byte_counts) < page.nbytes) or (
            area > _LARGE_SEGMENT_PIXELS and area > _MAX_PIXELS_PER_BYTE * max(byte_counts)
        ):
            raise ValueError(f"{claim} but contains too few bytes")
        self._strips_per_band = 1 if page.is_tiled else max(1, _BAND_HEIGHT // segment_height)
        band_height = _BAND_HEIGHT if self._is_raw else self._strips_per_band * segment_height
        self.tile_shape = (band_height, segment_width)
        check_fits_memory((*self.tile_shape, page.samplesperpixel), converter.dtype)
        self._decode = page.decode
        self._is_tagged_rgb = page.photometric == PHOTOMETRIC.RGB

    def is_baseline_jpeg(self) -> bool:
        """Return whether the tiles are baseline JPEG, which decodes directly to a smaller size."""
        page = self._page
        if not (
            page.is_tiled
            and page.compression == COMPRESSION.JPEG
            and page.jpegheader is None
            and page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
            and (page.bitspersample, self._plane_count, len(page.extrasamples)) == (8, 1, 0)
            and page.tilelength % 8 == page.tilewidth % 8 == 0
        ):
            return False
        # A damaged first tile must not change how the others are decoded.
        for index in islice(compress(count(), self._byte_counts), 3):
            if _BASELINE_FRAME_MARKER in (data := self._read_segment(index, bytes)):
                prefix = build_jpeg_prefix(data, self._is_tagged_rgb, page.jpegtables)
                shape = (*self.tile_shape, self._converter.channel_count)
                self._jpeg_decoder = JpegTileDecoder(prefix, shape)
                return True
        return False

    def load_jpeg_tile(self, factor: int, row: int, column: int) -> NDArray[Any]:
        """Decode a tile at 1 / `factor` of its size."""
        index = row * self._grid_shape[1] + column
        if not self._byte_counts[index]:
            return self._create_background(*(size // factor for size in self.tile_shape))
        min_shape = self._get_valid_shape(row, column)  # an edge tile may be cropped
        return self._read_segment(index, partial(self._jpeg_decoder.decode_tile, factor, min_shape))

    def load_tile(self, row: int, column: int) -> NDArray[Any]:
        """Decode a tile, or a band of strips."""
        if self._is_raw:
            planes = [self._read_raw_band(plane, row) for plane in range(self._plane_count)]
            return self._converter.convert_samples(np.dstack(planes))
        first_row = row * self._strips_per_band
        rows = range(first_row, min(first_row + self._strips_per_band, self._grid_shape[0]))
        return np.concatenate([self._load_segment(i * self._grid_shape[1] + column) for i in rows])

    def _load_segment(self, index: int) -> NDArray[Any]:
        """Return the final colours of a segment, which may be missing."""
        if not all(self._byte_counts[index :: prod(self._grid_shape)]):
            return self._create_background(
                *self._get_valid_shape(*divmod(index, self._grid_shape[1]))
            )
        pixels = self._decode_planes(index)
        return convert_ycbcr_to_rgb(pixels) if self._is_untagged_ycbcr else pixels

    def _decode_planes(self, index: int) -> NDArray[Any]:
        """Decode all sample planes of a stored segment, and apply the photometric tag."""
        height, width = self._get_valid_shape(*divmod(index, self._grid_shape[1]))
        indices = [index + plane * prod(self._grid_shape) for plane in range(self._plane_count)]
        planes = [self._read_segment(i, partial(self._decode_samples, i, height)) for i in indices]
        with translate_read_errors(self._file.path, is_tile=True):
            samples = np.dstack([plane[:height, :width] for plane in planes])
            if samples.shape[:2] != (height, width):
                raise ValueError(f"its shape is {samples.shape}")
            return self._converter.convert_samples(samples)

    def _decode_samples(self, index: int, height: int, data: bytes) -> NDArray[Any]:
        """Decompress the bytes of one segment to (h, w, samples)."""
        page = self._page
        if self._converter.is_raw_ycbcr and page.is_subsampled and page.subsampling:
            if page.compression != COMPRESSION.NONE:
                data = TIFF.DECOMPRESSORS[page.compression](data)
            return upsample_chroma(data, (height, self._segment_shape[1]), *page.subsampling)
        if (
            page.compression == COMPRESSION.JPEG
            and self._is_tagged_rgb
            and is_jpeg_subsampled(data)
        ):
            from imagecodecs import jpeg8_decode

            return np.asarray(jpeg8_decode(data, tables=page.jpegtables))
        decoded = self._decode(data, index, jpegtables=page.jpegtables, jpegheader=page.jpegheader)
        segment = np.asarray(decoded[0])[0, ...]
        if segment.shape[2] * self._plane_count != page.samplesperpixel:
            raise ValueError("its channel count differs from the header")
        return segment

    def _read_raw_band(self, plane: int, row: int) -> NDArray[Any]:
        """Read a band of rows from one uncompressed strip."""
        page = self._page
        dtype = np.dtype(page.parent.byteorder + np.dtype(page.dtype).char)
        stride = page.nbytes // (page.imagelength * self._plane_count)
        height = min(_BAND_HEIGHT, page.imagelength - row * _BAND_HEIGHT)
        offset = self._offsets[plane] + row * _BAND_HEIGHT * stride
        band = self._file.decode_range(offset, height * stride, partial(np.frombuffer, dtype=dtype))
        return band.reshape(height, page.imagewidth, -1).astype(page.dtype)

    def _read_segment[T](self, index: int, decode: Callable[[bytes], T]) -> T:
        return self._file.decode_range(self._offsets[index], self._byte_counts[index], decode)

    def _get_valid_shape(self, row: int, column: int) -> tuple[int, int]:
        """Return the height and width of the part of a segment that lies inside the page."""
        (height, width), page = self._segment_shape, self._page
        return (
            min(height, page.imagelength - row * height),
            min(width, page.imagewidth - column * width),
        )

    def _sample_segments(self) -> list[NDArray[Any]]:
        """Decode a few of the stored segments."""
        stored = np.flatnonzero(self._byte_counts[: prod(self._grid_shape)]).tolist()
        return sample_stored_tiles(stored, self._decode_planes)

    @cached_property
    def _is_untagged_ycbcr(self) -> bool:
        page = self._page
        is_ambiguous = page.compression in _AMBIGUOUS_JPEG2000 and self._is_tagged_rgb
        is_rgb8 = (page.samplesperpixel, page.bitspersample) == (3, 8)
        return is_ambiguous and is_rgb8 and is_plausible_ycbcr(self._sample_segments())

    @cached_property
    def _fill_value(self) -> float:
        if self._converter.has_alpha:
            return 0
        return estimate_fill_value(self._sample_segments(), self._converter.bits)

    def _create_background(self, height: int, width: int) -> NDArray[Any]:
        """Return the pixels of a segment that the scanner did not store."""
        shape = (height, width, self._converter.channel_count)
        return np.full(shape, self._fill_value, self._converter.dtype)
