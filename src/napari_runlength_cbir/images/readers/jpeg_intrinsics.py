"""Numba intrinsics for the JPEG kernel. They require contiguous arrays, and check no bounds."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

MARKER_BYTE = 0xFF

CHUNK_BYTES = 32
"""The number of bytes that `copy_chunk` reads and writes."""


def _get_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any, to: Any
) -> Any:
    """Emit a pointer to the value of type `to` that starts at `array[index]`."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), to.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def peek_bits(typing: Any, stream: Any, position: Any) -> Any:
    """Return at least 57 bits of the bytes `stream` from bit `position`, left-aligned."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        position, word_type = arguments[1], arguments[1].type
        index = builder.lshr(position, word_type(3))
        pointer = _get_pointer(context, builder, stream, arguments[0], index, word_type)
        word = builder.bswap(builder.load(pointer, align=1))
        return builder.shl(word, builder.and_(position, word_type(7)))

    return types.uint64(stream, types.uint64), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def copy_chunk(typing: Any, source: Any, source_index: Any, target: Any, target_index: Any) -> Any:
    """Copy `CHUNK_BYTES` bytes, and return how many of them precede the first `MARKER_BYTE`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        chunk_type = ir.VectorType(ir.IntType(8), CHUNK_BYTES)
        source_pointer, target_pointer = (
            _get_pointer(
                context, builder, signature.args[i], arguments[i], arguments[i + 1], chunk_type
            )
            for i in (0, 2)
        )
        builder.store(chunk := builder.load(source_pointer, align=1), target_pointer, align=1)
        is_marker = builder.icmp_unsigned("==", chunk, chunk_type([MARKER_BYTE] * CHUNK_BYTES))
        count = builder.cttz(builder.bitcast(is_marker, ir.IntType(CHUNK_BYTES)), cgutils.false_bit)
        return builder.zext(count, ir.IntType(64))

    return types.uint64(source, types.uint64, target, types.uint64), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def multiply_add(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return `left * right + addend` in 32 bits. numba's own 64 would halve the vector lanes."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.add(builder.mul(*arguments[:2]), arguments[2])

    return types.int32(types.int32, types.int32, types.int32), generate_code
