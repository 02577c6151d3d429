"""Numba intrinsics that find nearest centroids. The conventions are those of `simd`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .simd import broadcast_scalar, get_vector_pointer

REGISTER_LANES = 16
"""RGB points that fit in the registers of AVX2, together with their nearest centroids."""
GROUP_SIZE = 8
"""Centroids with which `find_nearest_in_group` compares a pixel."""


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def find_nearest_in_lanes(
    typing: Any,
    lanes: Any,
    planes: Any,
    start: Any,
    centroids: Any,
    channels: Any,
    codes: Any,
    squared_distances: Any,
) -> Any:
    """Implement `assignment.find_nearest_centroids` for a constant `lanes` points from `start`.

    LLVM vectorises only innermost loops, but the loop over points must be outermost for the
    minimum distances to stay in registers.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start, channels = arguments[2], arguments[4]
        vector_type = ir.VectorType(ir.FloatType(), lanes.literal_value)
        planes, centroids, codes, squared_distances = (
            context.make_array(signature.args[i])(context, builder, arguments[i])
            for i in (1, 3, 5, 6)
        )
        point_count = builder.extract_value(planes.shape, 1)

        def load_channel(channel: Any) -> Any:
            offset = builder.add(builder.mul(channel, point_count), start)
            pointer = get_vector_pointer(builder, planes, offset, vector_type)
            return builder.load(pointer, align=4)

        argmin, minimum = _emit_nearest_search(
            builder, vector_type, load_channel, centroids, channels
        )
        _store_vector(builder, argmin, codes, start)
        _store_vector(builder, minimum, squared_distances, start)

    inputs = lanes, planes, types.intp, centroids, types.intp
    return types.void(*inputs, codes, squared_distances), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def assign_rgb_lanes(
    typing: Any, values: Any, start: Any, centroids: Any, codes: Any, error: Any
) -> Any:
    """Write `codes` and `error` for `REGISTER_LANES` interleaved 8-bit RGB pixels from `start`.

    The pixels stay in registers, and the square roots overlap the next call's arithmetic.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start, channels = arguments[1], arguments[1].type(3)
        values, centroids, codes, error = (
            context.make_array(signature.args[i])(context, builder, arguments[i])
            for i in (0, 2, 3, 4)
        )
        vector_type = ir.VectorType(ir.FloatType(), REGISTER_LANES)
        pixel_vector = ir.VectorType(ir.IntType(8), 3 * REGISTER_LANES)
        pointer = get_vector_pointer(builder, values, builder.mul(start, channels), pixel_vector)
        pixels, planes = builder.load(pointer, align=1), []
        for channel in range(3):
            indices = ir.Constant(
                ir.VectorType(cgutils.int32_t, REGISTER_LANES),
                list(range(channel, 3 * REGISTER_LANES, 3)),
            )
            planes.append(
                builder.uitofp(builder.shuffle_vector(pixels, pixels, indices), vector_type)
            )

        def select_channel(channel: Any) -> Any:
            is_red, is_green = (builder.icmp_signed("==", channel, channel.type(i)) for i in (0, 1))
            return builder.select(is_red, planes[0], builder.select(is_green, *planes[1:]))

        argmin, minimum = _emit_nearest_search(
            builder, vector_type, select_channel, centroids, channels
        )
        sqrt_type, name = (
            ir.FunctionType(vector_type, [vector_type]),
            f"llvm.sqrt.v{REGISTER_LANES}f32",
        )
        sqrt = cgutils.get_or_insert_function(builder.module, sqrt_type, name)
        _store_vector(builder, argmin, codes, start)
        _store_vector(builder, builder.call(sqrt, [minimum]), error, start)

    return types.void(values, types.intp, centroids, codes, error), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def find_nearest_in_group(typing: Any, values: Any, pixel: Any, groups: Any, group: Any) -> Any:
    """Return the code and squared distance of the first nearest centroid of `groups[group]`.

    `values` is interleaved 8-bit RGB. `groups` is (n, 4, `GROUP_SIZE`) float32: red, green, blue
    and code. The arithmetic is that of `_emit_nearest_search`.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values, groups = (
            context.make_array(signature.args[i])(context, builder, arguments[i]) for i in (0, 2)
        )
        integer, float_type, int_type = arguments[1].type, ir.FloatType(), ir.IntType(32)
        vector_type, bits_type = (ir.VectorType(t, GROUP_SIZE) for t in (float_type, int_type))
        colour = builder.gep(values.data, [builder.mul(arguments[1], integer(3))])
        first = builder.mul(arguments[3], integer(4 * GROUP_SIZE))
        rows, total = get_vector_pointer(builder, groups, first, vector_type), None
        for channel in map(integer, range(3)):
            value = builder.uitofp(builder.load(builder.gep(colour, [channel])), float_type)
            centroids = builder.load(builder.gep(rows, [channel]), align=4)
            difference = builder.fsub(broadcast_scalar(builder, value, GROUP_SIZE), centroids)
            square = builder.fmul(difference, difference, flags=["contract"])
            total = square if total is None else builder.fadd(total, square, flags=["contract"])
        bits = builder.bitcast(total, bits_type)  # Non-negative floats are ordered as their bits.
        name = f"llvm.vector.reduce.umin.v{GROUP_SIZE}i32"
        function_type = ir.FunctionType(int_type, [bits_type])
        minimum = builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, name), [bits]
        )
        is_minimum = builder.icmp_unsigned(
            "==", bits, broadcast_scalar(builder, minimum, GROUP_SIZE)
        )
        lane = builder.cttz(builder.bitcast(is_minimum, ir.IntType(GROUP_SIZE)), cgutils.true_bit)
        offset = builder.add(
            builder.add(first, integer(3 * GROUP_SIZE)), builder.zext(lane, integer)
        )
        code = builder.fptosi(builder.load(builder.gep(groups.data, [offset])), int_type)
        results = code, builder.bitcast(minimum, float_type)
        return context.make_tuple(builder, signature.return_type, results)

    return_type = types.Tuple([types.int32, types.float32])
    return return_type(values, types.intp, groups, types.intp), generate_code


def _emit_nearest_search(
    builder: Any, vector_type: Any, get_channel: Callable[[Any], Any], centroids: Any, channels: Any
) -> tuple[Any, Any]:
    """Emit the uint8 index of each lane's nearest centroid, and the squared distance to it."""
    lanes = vector_type.count
    minimum = cgutils.alloca_once_value(builder, vector_type([np.inf] * lanes))
    argmin = cgutils.alloca_once_value(builder, ir.VectorType(cgutils.int32_t, lanes)(None))
    with cgutils.for_range(builder, builder.extract_value(centroids.shape, 0)) as code:
        total = cgutils.alloca_once_value(builder, vector_type([-0.0] * lanes))
        with cgutils.for_range(builder, channels) as channel:
            values = get_channel(channel.index)
            offset = builder.add(builder.mul(code.index, channels), channel.index)
            centroid = builder.load(builder.gep(centroids.data, [offset]))
            difference = builder.fsub(values, broadcast_scalar(builder, centroid, lanes))
            square = builder.fmul(difference, difference, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), square, flags=["contract"]), total)
        distance, min_distance = builder.load(total), builder.load(minimum)
        is_closer = builder.fcmp_ordered("<", distance, min_distance)
        index = broadcast_scalar(builder, builder.trunc(code.index, cgutils.int32_t), lanes)
        builder.store(builder.select(is_closer, index, builder.load(argmin)), argmin)
        builder.store(builder.select(is_closer, distance, min_distance), minimum)
    return builder.trunc(builder.load(argmin), ir.VectorType(ir.IntType(8), lanes)), builder.load(
        minimum
    )


def _store_vector(builder: Any, vector: Any, array: Any, start: Any) -> None:
    """Emit an unaligned store of `vector` to the elements of `array` from `start`."""
    builder.store(vector, get_vector_pointer(builder, array, start, vector.type), align=1)
