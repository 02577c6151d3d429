"""Decoding JPEG tiles at half size, which is most of the cost of indexing a 20x slide.

The kernel gives libjpeg's pixels in 0.7 to 0.8 of the time. It takes only the forms that
scanners write, and libjpeg decodes or rejects every other tile.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import simplejpeg  # type: ignore[import-untyped]
from numpy.typing import NDArray

from .jpeg_kernels import (
    ADVANCE_SHIFT,
    END_OF_BLOCK_ADVANCE,
    MAX_CODE_BITS,
    PAIR_BITS,
    SHORT_CODE_BITS,
    SIZE_SHIFT,
    decode_half_size_scan,
)

_FRAME, _HUFFMAN, _SCAN, _QUANTIZATION, _RESTART_INTERVAL = 0xC0, 0xC4, 0xDA, 0xDB, 0xDD
_MAX_TILE_PIXELS = 1024**2  # The kernel holds all of a tile's coefficients.
_LUMA_SAMPLINGS = {b"\x11\x11\x11": 1, b"\x22\x11\x11": 2}


@dataclass(frozen=True, eq=False)
class HalfSizeDecoder:
    """Decodes the tiles that start with one JPEG header.

    Attributes
    ----------
    header : bytes
        Everything before the entropy-coded data.
    shape : tuple of int
        (h, w, 3) of a decoded tile.
    symbol_tables, pair_tables, quantization_tables, luma_sampling, is_ycbcr
        As for `decode_half_size_scan`.
    """

    header: bytes
    shape: tuple[int, int, int]
    symbol_tables: NDArray[np.uint16]
    pair_tables: NDArray[np.int8]
    quantization_tables: NDArray[np.int16]
    luma_sampling: int
    is_ycbcr: bool

    @classmethod
    def from_tile(cls, data: bytes) -> Self | None:
        """Read the header of a tile that libjpeg has decoded, and thereby validated.

        Parameters
        ----------
        data : bytes
            A self-contained JPEG stream.

        Returns
        -------
        HalfSizeDecoder or None
            None unless the tile is baseline 4:4:4 or 4:2:0 in one scan without restart markers,
            with 8-bit tables, and with sides that are multiples of its blocks.
        """
        segments, header_size = _read_segments(data)
        frame, scan = segments.get(_FRAME, b""), segments.get(_SCAN, b"")
        sampling = _LUMA_SAMPLINGS.get(frame[7::3])
        height, width = int.from_bytes(frame[1:3]), int.from_bytes(frame[3:5])
        quantization = segments.get(_QUANTIZATION, b"")
        if (
            sampling is None
            or height * width > _MAX_TILE_PIXELS
            or height % (8 * sampling)
            or width % (8 * sampling)
            or scan[1:-3:2] != frame[6::3]
            or any(segments.get(_RESTART_INTERVAL, b""))
            or max(quantization[::65], default=4) > 3
        ):
            return None
        steps = {
            quantization[i]: quantization[i + 1 : i + 65] for i in range(0, len(quantization), 65)
        }
        tables = _build_symbol_tables(segments.get(_HUFFMAN, b""))
        table_ids = [(selector >> 4, 0x10 | selector & 15) for selector in scan[2:-3:2]]
        if not all(dc in tables and ac in tables for dc, ac in table_ids):
            return None  # libjpeg supplies the standard tables.
        ac_ids = [ac for _, ac in table_ids]
        while ac_ids[-2:-1] == ac_ids[-1:]:
            ac_ids.pop()
        return cls(
            data[:header_size],
            (height // 2, width // 2, 3),
            np.array([np.r_[tables[dc], tables[ac]] for dc, ac in table_ids]),
            np.array([_build_pair_table(tables[ac]) for ac in ac_ids]),
            np.array([list(steps[i]) for i in frame[8::3]], np.int16),
            sampling,
            simplejpeg.decode_jpeg_header(data)[2] == "YCbCr",
        )

    def decode_tile(self, data: bytes) -> NDArray[np.uint8] | None:
        """Return the RGB pixels of `data`, or None if it has another header or is damaged."""
        if not data.startswith(self.header):
            return None
        pixels = np.empty(self.shape, np.uint8)
        is_decoded = decode_half_size_scan(
            np.frombuffer(data, np.uint8, offset=len(self.header)),
            self.symbol_tables,
            self.pair_tables,
            self.quantization_tables,
            self.luma_sampling,
            self.is_ycbcr,
            pixels,
        )
        return pixels if is_decoded else None


def _read_segments(data: bytes) -> tuple[dict[int, bytes], int]:
    """Return the concatenated contents of each marker's segments, and the offset of the scan."""
    segments: dict[int, bytes] = {}
    offset = 2
    while _SCAN not in segments and data[offset : offset + 1] == b"\xff" and offset + 4 < len(data):
        marker, end = data[offset + 1], offset + 2 + int.from_bytes(data[offset + 2 : offset + 4])
        segments[marker] = segments.get(marker, b"") + data[offset + 4 : end]
        offset = end
    return segments, offset


def _build_symbol_tables(definitions: bytes) -> dict[int, NDArray[np.uint16]]:
    """Convert the contents of DHT segments to the kernel's symbol tables, by class and id."""
    tables = {}
    while definitions:
        table_id, counts = definitions[0], list(definitions[1:17])
        symbols = np.array(list(definitions[17 : 17 + sum(counts)]), int)
        definitions = definitions[17 + sum(counts) :]
        lengths, sizes = np.repeat(np.arange(1, 17), counts), symbols & 15
        is_end = (sizes == 0) & (symbols != 0xF0)
        advances = np.where(is_end, END_OF_BLOCK_ADVANCE, (symbols >> 4) + 1) * (table_id >= 0x10)
        entries = (lengths + sizes) | sizes << SIZE_SHIFT | advances << ADVANCE_SHIFT
        # Canonical codes are consecutive, so each one takes the next range of keys.
        lookups = []
        for bit_count in SHORT_CODE_BITS, MAX_CODE_BITS:
            lookup = np.repeat(entries, 2**bit_count >> lengths)[: 2**bit_count]
            lookups.append(np.pad(lookup, (0, 2**bit_count - len(lookup))))
        tables[table_id] = np.concatenate(lookups).astype(np.uint16)
    return tables


def _build_pair_table(symbol_table: NDArray[np.uint16]) -> NDArray[np.int8]:
    """Decode the first two symbols of every key of `PAIR_BITS` bits with an AC table."""
    keys = np.arange(2**PAIR_BITS)
    entries = symbol_table[2**SHORT_CODE_BITS :: 2 ** (MAX_CODE_BITS - PAIR_BITS)].astype(int)
    lengths, masks = entries & 31, 2 ** (entries >> SIZE_SHIFT & 15) - 1
    advances = entries >> ADVANCE_SHIFT
    is_coefficient = (advances > 0) & (advances <= 16) & (lengths <= PAIR_BITS) & (masks < 128)
    bits = keys << lengths >> PAIR_BITS & masks
    values = np.where(2 * bits > masks, bits, bits - masks)
    second = keys << lengths & 2**PAIR_BITS - 1
    is_pair = is_coefficient[second] & (lengths + lengths[second] <= PAIR_BITS)
    fields = [
        lengths + is_pair * lengths[second],
        np.where(is_coefficient, advances + is_pair * advances[second], END_OF_BLOCK_ADVANCE),
        advances,
        values,
        np.where(is_pair, values[second], values),
    ]
    return np.column_stack(fields).astype(np.int8).ravel()
