"""Numba intrinsics for the two loops of the signature that LLVM vectorises poorly.

As in `quantization.simd`, they require C-contiguous arrays and do not check bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ...quantization.simd import LANES, broadcast_scalar, get_vector_pointer

RGB_BLOCK_WIDTH = 16
"""The number of columns that `convert_rgb_block` converts."""

_FLOAT, _BYTE, _INT32 = ir.FloatType(), ir.IntType(8), cgutils.int32_t


def _get_arrays(context: Any, builder: Any, signature: Any, arguments: Any, count: int) -> Any:
    """Return the structures of the first `count` arguments, which are arrays."""
    return [
        context.make_array(signature.args[i])(context, builder, arguments[i]) for i in range(count)
    ]


def _load_vector(builder: Any, array: Any, offset: Any, lanes: int) -> Any:
    """Emit an unaligned load of `lanes` elements of the flattened `array`, from `offset`."""
    vector_type = ir.VectorType(array.data.type.pointee, lanes)
    return builder.load(get_vector_pointer(builder, array, offset, vector_type), align=1)


def _store_vector(builder: Any, vector: Any, array: Any, offset: Any) -> None:
    """Emit an unaligned store to the flattened `array`, at `offset`."""
    builder.store(vector, get_vector_pointer(builder, array, offset, vector.type), align=1)


def _select_lanes(builder: Any, vector: Any, start: int, step: int) -> Any:
    """Emit `vector[start::step]`."""
    indices = list(range(start, vector.type.count, step))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, len(indices))(indices))


@intrinsic  # type: ignore[untyped-decorator]
def bin_word(typing: Any, values: Any, edges: Any, planes: Any, index: Any) -> Any:
    """Write column `index` of the result of `split_into_planes(values, edges)` to `planes`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        values, edges, planes = _get_arrays(context, builder, signature, arguments, 3)
        index, integer = arguments[3], arguments[3].type
        word = _load_vector(builder, values, builder.mul(index, integer(LANES)), LANES)
        # Bins are summed in 32-bit lanes, because narrowing each comparison would cost more.
        bin_type = ir.VectorType(_INT32, LANES)
        nan_bins = builder.sext(builder.fcmp_unordered("uno", word, word), bin_type)
        bins = cgutils.alloca_once_value(builder, nan_bins)
        with cgutils.for_range(builder, edges.nitems) as loop:
            edge = broadcast_scalar(builder, builder.load(builder.gep(edges.data, [loop.index])))
            is_above = builder.sext(builder.fcmp_ordered(">=", word, edge), bin_type)
            builder.store(builder.sub(builder.load(bins), is_above), bins)
        narrow_bins = builder.trunc(builder.load(bins), ir.VectorType(_BYTE, LANES))
        plane_count, word_count = cgutils.unpack_tuple(builder, planes.shape)
        with cgutils.for_range(builder, plane_count) as loop:
            plane = broadcast_scalar(builder, builder.trunc(loop.index, _BYTE))
            bits = builder.bitcast(
                builder.icmp_unsigned("==", narrow_bins, plane), ir.IntType(LANES)
            )
            offset = builder.add(builder.mul(loop.index, word_count), index)
            builder.store(bits, builder.gep(planes.data, [offset]))

    return types.void(values, edges, planes, types.intp), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def convert_rgb_block(
    typing: Any, rows: Any, brightness: Any, colours: Any, offsets: Any, strides: Any, scaling: Any
) -> Any:
    """Convert two rows of `RGB_BLOCK_WIDTH` RGB pixels, with the arithmetic of `convert_to_maps`.

    `offsets` are those of the block in the three flattened arrays. `strides` separate two rows of
    `rows`, two rows of `brightness`, and two channels of `colours`. `scaling` is (low, gain).
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = _get_arrays(context, builder, signature, arguments, 3)
        offsets, strides, scaling = (cgutils.unpack_tuple(builder, a) for a in arguments[3:])
        low, gain = (broadcast_scalar(builder, value, RGB_BLOCK_WIDTH) for value in scaling)
        zero, one, third = (low.type([value] * RGB_BLOCK_WIDTH) for value in (0.0, 1.0, 1 / 3))

        def get_location(array_index: int, count: int) -> tuple[Any, Any]:
            distance = builder.mul(strides[array_index], strides[array_index].type(count))
            return arrays[array_index], builder.add(offsets[array_index], distance)

        pair_sums = []
        for y in range(2):
            row, mean = _load_vector(builder, *get_location(0, y), 3 * RGB_BLOCK_WIDTH), zero
            for channel in range(3):
                value = _select_lanes(builder, row, channel, 3)
                value = value if value.type == low.type else builder.uitofp(value, low.type)
                value = builder.fmul(builder.fsub(value, low), gain)
                value = builder.select(builder.fcmp_ordered(">", value, zero), value, zero)
                value = builder.select(builder.fcmp_ordered("<", value, one), value, one)
                mean = builder.fadd(mean, builder.fmul(value, third))
                pair_sums.append(
                    builder.fadd(*(_select_lanes(builder, value, x, 2) for x in (0, 1)))
                )
            _store_vector(builder, mean, *get_location(1, y))
        quarter = broadcast_scalar(builder, _FLOAT(0.25), RGB_BLOCK_WIDTH // 2)
        for channel in range(3):
            total = builder.fadd(pair_sums[channel], pair_sums[3 + channel])
            _store_vector(builder, builder.fmul(total, quarter), *get_location(2, channel))

    triple = types.UniTuple(types.intp, 3)
    return types.void(rows, brightness, colours, triple, triple, scaling), generate_code
