"""Decoding baseline JPEG tiles at a fraction of their size, without the GIL."""

from itertools import count

import numpy as np
import simplejpeg  # type: ignore[import-untyped]
from numpy.typing import NDArray

from .half_size_jpeg import HalfSizeDecoder

_WARMUP_TILE_COUNT = 2000  # Fewer tiles do not repay loading the kernel, let alone compiling it.
_half_size_tile_counter = count()  # over all images


class JpegTileDecoder:
    """Decodes the tiles of one level. It is thread-safe.

    libjpeg decodes them, until the process has read so many at half size that `HalfSizeDecoder`
    takes those over. The pixels are the same.

    Parameters
    ----------
    prefix : bytes
        The result of `build_jpeg_prefix`.
    tile_shape : tuple of int
        (height, width, channels) of a whole tile. There are 1 or 3 channels.
    """

    def __init__(self, prefix: bytes, tile_shape: tuple[int, int, int]) -> None:
        self._prefix, self._tile_shape = prefix, tile_shape
        self._half_size_decoder: HalfSizeDecoder | None = None
        self._is_header_read = False

    def decode_tile(
        self, factor: int, min_shape: tuple[int, int], data: bytes
    ) -> NDArray[np.uint8]:
        """Decode one tile.

        Parameters
        ----------
        factor : int
            1, 2, 4 or 8: the reduction, which is done in the DCT domain.
        min_shape : tuple of int
            The (height, width) that the stored tile must have at least.
        data : bytes
            The stored tile.

        Returns
        -------
        ndarray of uint8
            (h, w, channels).
        """
        data = self._prefix + data[2:]
        decoder = self._half_size_decoder if factor == 2 else None
        if decoder is not None and (tile := decoder.decode_tile(data)) is not None:
            return tile
        height, width = simplejpeg.decode_jpeg_header(data)[:2]
        max_height, max_width, channel_count = self._tile_shape
        if not (min_shape[0] <= height <= max_height and min_shape[1] <= width <= max_width):
            raise ValueError(f"it is {width} x {height} pixels")
        pixels: NDArray[np.uint8] = simplejpeg.decode_jpeg(
            data,
            "RGB" if channel_count == 3 else "GRAY",
            min_height=-(-height // factor),
            min_width=-(-width // factor),
        )
        if (
            factor == 2
            and not self._is_header_read
            and (height, width, 3) == self._tile_shape
            and next(_half_size_tile_counter) >= _WARMUP_TILE_COUNT
        ):
            self._is_header_read = True
            self._half_size_decoder = HalfSizeDecoder.from_tile(data)
        return pixels
