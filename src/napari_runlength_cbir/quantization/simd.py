"""Numba intrinsics for operations that LLVM does not auto-vectorise, in its portable vector types.

They are called from kernels, require C-contiguous arrays, and do not check bounds. Each receives
numba types, and returns its signature and a function that emits its LLVM IR.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 64
"""Elements per vector. LLVM splits a vector over the registers that the CPU has."""

_BYTE_VECTOR = ir.VectorType(ir.IntType(8), LANES)
_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANES)


def get_vector_pointer(builder: Any, array: Any, offset: Any, vector_type: Any) -> Any:
    """Emit a pointer to the `vector_type` of elements of `array` that starts at `offset`."""
    return builder.bitcast(builder.gep(array.data, [offset]), vector_type.as_pointer())


def _load_bytes(context: Any, builder: Any, array_type: Any, array: Any, start: Any) -> Any:
    """Emit an unaligned load of `array[start : start + LANES]`."""
    array = context.make_array(array_type)(context, builder, array)
    return builder.load(get_vector_pointer(builder, array, start, _BYTE_VECTOR), align=1)


def broadcast_scalar(builder: Any, value: Any, lanes: int = LANES) -> Any:
    """Emit a vector that has `value` in every lane."""
    zeros = ir.VectorType(value.type, lanes)(None)
    vector = builder.insert_element(zeros, value, cgutils.int32_t(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), lanes)(None))


@intrinsic  # type: ignore[untyped-decorator]
def compare_bytes(typing: Any, left: Any, left_start: Any, right: Any, right_start: Any) -> Any:
    """Return a word whose bit i is `left[left_start + i] != right[right_start + i]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = (
            _load_bytes(context, builder, signature.args[i], *arguments[i : i + 2]) for i in (0, 2)
        )
        return builder.bitcast(builder.icmp_unsigned("!=", *operands), ir.IntType(LANES))

    return types.int64(left, types.intp, right, types.intp), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def compare_to_threshold(typing: Any, values: Any, start: Any, threshold: Any) -> Any:
    """Return a word whose bit i is `values[start + i] >= threshold`, for float32 `values`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        pointer = get_vector_pointer(builder, array, arguments[1], _FLOAT_VECTOR)
        thresholds = broadcast_scalar(builder, arguments[2])
        bits = builder.fcmp_ordered(">=", builder.load(pointer, align=4), thresholds)
        return builder.bitcast(bits, ir.IntType(LANES))

    return types.uint64(values, types.intp, types.float32), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def extract_bit_plane(typing: Any, array: Any, start: Any, bit: Any) -> Any:
    """Return a word whose bit i is bit number `bit` of the byte `array[start + i]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = _load_bytes(context, builder, signature.args[0], *arguments[:2])
        bit_mask = broadcast_scalar(builder, builder.shl(ir.IntType(8)(1), arguments[2]))
        is_set = builder.icmp_unsigned("!=", builder.and_(values, bit_mask), _BYTE_VECTOR(None))
        return builder.bitcast(is_set, ir.IntType(LANES))

    return types.int64(array, types.intp, types.uint8), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def count_set_bits(typing: Any, word: Any) -> Any:
    """Return the population count of a 64-bit `word`."""
    return types.int64(word), lambda context, builder, _, arguments: builder.ctpop(arguments[0])


@intrinsic  # type: ignore[untyped-decorator]
def prefetch_element(typing: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]` into the CPU cache. An `index` out of bounds is harmless."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        pointer = builder.bitcast(builder.gep(array.data, [arguments[1]]), cgutils.voidptr_t)
        options = [cgutils.int32_t(value) for value in (0, 3, 1)]  # read, all levels, data cache
        function_type = ir.FunctionType(ir.VoidType(), [a.type for a in (pointer, *options)])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [pointer, *options])

    return types.void(array, types.intp), generate_code
