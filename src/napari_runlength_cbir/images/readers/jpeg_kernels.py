"""The kernel that decodes a baseline JPEG scan at half size. `half_size_jpeg` builds its tables.

The arithmetic is that of libjpeg's integer transforms and colour conversion, so the pixels are
equal. The input is untrusted and numba checks no bounds: comments state what bounds each index.
Indices are unsigned, which avoids numba's test for negative ones.
"""

import numpy as np
from numpy import int16, int32, int64, uint8, uint32, uint64
from numpy.typing import NDArray

from ...jit import kernel, subroutine
from .jpeg_intrinsics import CHUNK_BYTES, MARKER_BYTE, copy_chunk, multiply_add, peek_bits

MAX_CODE_BITS, SHORT_CODE_BITS = 16, 9
"""A symbol table is a lookup by the next 9 bits, followed by one by 16 bits for longer codes."""

SYMBOL_TABLE_SIZE = 2**SHORT_CODE_BITS + 2**MAX_CODE_BITS

SIZE_SHIFT, ADVANCE_SHIFT = 5, 9
"""A symbol's entry holds the bits to consume, the bits of its value, and its zigzag advance."""

END_OF_BLOCK_ADVANCE = 127

PAIR_BITS = 11
"""A pair table gives the one or two AC coefficients that lie within the next 11 bits."""

PAIR_FIELD_COUNT = 5
PAIR_LENGTH, PAIR_ADVANCE, FIRST_ADVANCE, FIRST_VALUE, LAST_VALUE = range(PAIR_FIELD_COUNT)
"""The fields of an entry of a pair table."""

_LANES = 64  # Blocks are transformed in groups, with one block per vector lane.
_GROUP_SIZE = 64 * _LANES
_PADDING_BYTES = 272  # more than one block can consume: 64 symbols of 31 bits, and one load
_END_OF_IMAGE = 0xD9


_ROWS, _COLUMNS = np.divmod(np.arange(64), 8)
_ZIGZAG_ORDER = np.lexsort((np.where((_ROWS + _COLUMNS) % 2, _ROWS, _COLUMNS), _ROWS + _COLUMNS))
# The butterflies of libjpeg's jpeg_idct_4x4 (rows 0 and 1) and jpeg_idct_islow (rows 2 to 5),
# multiplied out. Neither rounds within a pass. The omitted lower rows mirror these, with the odd
# frequencies negated.
_BASIS = np.array(
    [
        [16384, 20995, 15137, 7373, 0, -4926, -6270, -4176],
        [16384, 8697, -15137, -17799, 0, 11893, 6270, -1730],
        [16384, 22726, 21406, 19266, 16384, 12874, 8866, 4520],
        [16384, 19266, 8866, -4518, -16384, -22724, -21408, -12872],
        [16384, 12874, -8866, -22724, -16384, 4522, 21408, 19266],
        [16384, 4520, -21406, -12872, 16384, 19266, -8866, -22726],
    ],
    int16,
).ravel()


@kernel()
def decode_half_size_scan(
    scan: NDArray[uint8],
    symbol_tables: NDArray[np.uint16],
    pair_tables: NDArray[np.int8],
    quantization_tables: NDArray[int16],
    luma_sampling: int,
    is_ycbcr: bool,
    pixels: NDArray[uint8],
) -> bool:
    """Decode an interleaved scan of three components that has no restart markers.

    Parameters
    ----------
    scan
        The entropy-coded bytes, with the end-of-image marker.
    symbol_tables
        (3, 2 * `SYMBOL_TABLE_SIZE`): each component's DC and AC table. 0 is an invalid code.
    pair_tables
        (n, 2**`PAIR_BITS` * `PAIR_FIELD_COUNT`). Components past n share the last table, which
        saves CPU cache. An advance of `END_OF_BLOCK_ADVANCE` defers to the symbol table.
    quantization_tables
        (3, 64) in zigzag order.
    luma_sampling
        1 for 4:4:4, or 2 for 4:2:0.
    is_ycbcr
        Convert the components to RGB.
    pixels
        (h, w, 3) output. Both sides are multiples of 4 * `luma_sampling`.

    Returns
    -------
    bool
        False if the scan is irregular in any way. `pixels` is then undefined.
    """
    height, width, _ = pixels.shape
    stream = np.empty(len(scan) + _PADDING_BYTES, uint8)
    bit_count = 8 * _remove_stuffing(scan, stream)
    column_count = width // (4 * luma_sampling)
    predictions, position = np.zeros(3, int64), 0
    luma_count, block_count = luma_sampling * luma_sampling, height * width // 16
    coefficients = np.empty((3, (block_count // _LANES + 1) * _GROUP_SIZE), int16)
    for c in range(3):
        for i in range(
            ((block_count // luma_count if c else block_count) // _LANES + 1) * _GROUP_SIZE
        ):
            coefficients[c, i] = 0
    for row in range(height // (4 * luma_sampling)):
        for column in range(column_count):
            for index in range(luma_count + 2):
                component, block = max(0, index - luma_count + 1), row * column_count + column
                if component == 0:
                    y, x = row * luma_sampling + (index >> 1), column * luma_sampling + (index & 1)
                    block = y * column_count * luma_sampling + x
                if not 0 <= position < bit_count:
                    return False
                position, predictions[component] = _decode_block(
                    stream,
                    position,
                    predictions[component],
                    symbol_tables,
                    pair_tables,
                    uint64(component),
                    coefficients,
                    uint64(block // _LANES * _GROUP_SIZE + block % _LANES),
                )
    if not max(0, bit_count - 8) < position <= bit_count:
        return False
    planes = np.empty((3, height * width // 4), uint32)
    for c in range(3):
        size = 4 * luma_sampling if c else 4
        _transform_plane(coefficients[c], quantization_tables[c], size, width // 4, planes[c])
    _interleave_planes(planes.view(uint8), is_ycbcr, pixels)
    return True


@subroutine()
def _remove_stuffing(scan: NDArray[uint8], stream: NDArray[uint8]) -> int:
    """Copy without the 0 after each 0xFF. Return the count, or 0 unless the last marker is next."""
    index, count, end = uint64(0), uint64(0), uint64(max(len(scan) - 1, 0))
    while index < end:
        if index + uint64(CHUNK_BYTES) < end:  # `count` is at most `index`
            length = copy_chunk(scan, index, stream, count)
            index, count = index + length, count + length
        byte = stream[count] = scan[index]
        index += uint64(1)
        if byte == MARKER_BYTE:
            if scan[index]:
                return int(int64(count)) if scan[index] == _END_OF_IMAGE else 0
            index += uint64(1)
        count += uint64(1)
    return 0


@subroutine(forceinline=True, _nrt=False)  # Reference counting would double the time.
def _decode_block(
    stream: NDArray[uint8],
    position: int,
    prediction: int,
    symbol_tables: NDArray[np.uint16],
    pair_tables: NDArray[np.int8],
    component: uint64,
    coefficients: NDArray[int16],
    offset: uint64,
) -> tuple[int, int]:
    """Write a block's coefficients in zigzag order. Return the next position, or -1, and its DC.

    libjpeg branches on each symbol's kind and length, and mispredicts often. Here most symbols are
    decoded in pairs, without a branch.
    """
    index, table = 0, uint64(0)
    pair_table = min(component, uint64(len(pair_tables) - 1))
    while True:
        window = peek_bits(stream, position)
        entry = symbol_tables[component, table + (window >> uint64(64 - SHORT_CODE_BITS))]
        if not entry:
            key = uint64(1 << SHORT_CODE_BITS) + (window >> uint64(64 - MAX_CODE_BITS))
            entry = symbol_tables[component, table + key]
        length, mask = entry & 31, (1 << (entry >> SIZE_SHIFT & 15)) - 1
        position += length
        if entry >> ADVANCE_SHIFT == END_OF_BLOCK_ADVANCE:
            return position, prediction
        index += entry >> ADVANCE_SHIFT
        if not entry or index > 63:
            return -1, 0
        bits = int64(window >> uint64(64 - length)) & mask
        value = bits - (mask & (bits + bits - mask) >> 63)  # a leading 0 bit means negative
        if not table:
            value = prediction = prediction + value
            table = uint64(SYMBOL_TABLE_SIZE)
        coefficients[component, offset + uint64(index * _LANES)] = value
        if index == 63:
            return position, prediction
        while True:
            # The key comes from the previous window, so that its lookup overlaps the next load.
            key = (window << uint64(length) >> uint64(64 - PAIR_BITS)) * uint64(PAIR_FIELD_COUNT)
            window = peek_bits(stream, position)
            last_index = index + pair_tables[pair_table, key + uint64(PAIR_ADVANCE)]
            if last_index >= 63:
                break
            index += pair_tables[pair_table, key + uint64(FIRST_ADVANCE)]
            first_value = pair_tables[pair_table, key + uint64(FIRST_VALUE)]
            last_value = pair_tables[pair_table, key + uint64(LAST_VALUE)]
            length = pair_tables[pair_table, key + uint64(PAIR_LENGTH)]
            coefficients[component, offset + uint64(index * _LANES)] = first_value
            coefficients[component, offset + uint64(last_index * _LANES)] = last_value
            position, index = position + length, last_index


@subroutine(forceinline=True)
def _apply_basis(
    values: NDArray[int16], stride: int, size: int, shift: int, out: NDArray[int16]
) -> None:
    """Transform the (8, `stride`) `values` to (`size`, `stride`), and round off `shift` bits."""
    for row in range(size >> 1):
        basis = _BASIS[8 * (row + (size >> 1) - 2) :]
        upper, lower = out[row * stride :], out[(size - 1 - row) * stride :]
        for i in range(stride):
            even, odd = int32(1 << (shift - 1)), int32(0)
            for j in range(4):
                even = multiply_add(basis[2 * j], values[uint64(i + 2 * j * stride)], even)
                odd = multiply_add(basis[2 * j + 1], values[uint64(i + (2 * j + 1) * stride)], odd)
            upper[i] = multiply_add(odd, 1, even) >> shift
            lower[i] = multiply_add(odd, -1, even) >> shift


@subroutine()
def _transform_plane(
    coefficients: NDArray[int16],
    steps: NDArray[int16],
    size: int,
    width: int,
    plane: NDArray[uint32],
) -> None:
    """Transform each block to `size` x `size` samples. A row has `width` words of 4 samples."""
    column_count, block_count = 4 * width // size, 4 * len(plane) // (size * size)
    group, rows = np.empty(_GROUP_SIZE, int16), np.empty(_GROUP_SIZE, int16)
    samples = np.empty(8 * _LANES, int16)
    words, targets = np.empty(_LANES, uint32), np.empty(_LANES, uint32)
    block_row = block_column = 0
    for first in range(0, block_count, _LANES):
        for lane in range(_LANES):
            targets[lane] = block_row * size * width + block_column * (size >> 2)
            block_column += 1
            if block_column == column_count:
                block_row, block_column = block_row + 1, 0
        for index in range(64):
            source, target = 64 * first + index * _LANES, _ZIGZAG_ORDER[index] * _LANES
            step = steps[index]
            for lane in range(_LANES):
                group[uint64(target + lane)] = step * coefficients[uint64(source + lane)]
        _apply_basis(group, 8 * _LANES, size, 12, rows)
        for y in range(size):
            _apply_basis(rows[y * 8 * _LANES :], _LANES, size, 19, samples)
            for x in range(size >> 2):
                for lane in range(_LANES):
                    word = 0
                    for i in range(4):
                        sample = samples[uint64((4 * x + i) * _LANES + lane)]
                        word |= int(_clip_to_byte(sample + 128)) << 8 * i
                    words[lane] = word
                for lane in range(min(_LANES, block_count - first)):
                    plane[uint64(targets[lane] + y * width + x)] = words[lane]


@subroutine(forceinline=True)
def _clip_to_byte(value: int | int32) -> int32:
    """Clip to 0..255, in 32 bits so that vectors stay narrow."""
    return min(max(int32(value), int32(0)), int32(255))


@subroutine()
def _interleave_planes(planes: NDArray[uint8], is_ycbcr: bool, pixels: NDArray[uint8]) -> None:
    """Write the (3, n) `planes` to `pixels` as RGB."""
    pixels = pixels.reshape(-1)
    for i in range(planes.shape[1]):
        red, green, blue = int32(planes[0, i]), int32(planes[1, i]), int32(planes[2, i])
        if is_ycbcr:
            luma, cb, cr = red, green - 128, blue - 128
            red = _clip_to_byte(luma + (int32(91881 * cr + 32768) >> 16))
            green = _clip_to_byte(luma + (int32(32768 - 22554 * cb - 46802 * cr) >> 16))
            blue = _clip_to_byte(luma + (int32(116130 * cb + 32768) >> 16))
        pixels[3 * i], pixels[3 * i + 1], pixels[3 * i + 2] = red, green, blue
