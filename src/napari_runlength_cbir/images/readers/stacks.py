"""Planes and channels of arrays with named axes."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from math import prod

import numpy as np

from ...errors import CbirError
from ...limits import MAX_PLANES, check_limit
from ..pyramid import Level, PlaneLevel
from ..sample import RGB, get_kind_for_channel_count
from ..source import ImageSource

_DEFAULT_CHANNEL_NAME = re.compile(r"(channel|chan|ch|c)?[\s:_\d-]*|none|bf|brightfield", re.I)
_PROBE_SIZE = 64


def are_rgb_channels(names: Sequence[str], colors: Sequence[str]) -> bool:
    """Return whether channels are red, green and blue, by `names` or by RRGGBB `colors`."""
    return [name.lower() for name in names] in (["red", "green", "blue"], ["r", "g", "b"]) or (
        [color.upper() for color in colors] == ["FF0000", "00FF00", "0000FF"]
    )


def infer_brightfield_rgb(
    planes: list[ImageSource], channel_names: Sequence[str]
) -> list[ImageSource]:
    """Classify three unnamed 8-bit channels as RGB if they have a bright background.

    Parameters
    ----------
    planes : list of ImageSource
        The planes of one scene.
    channel_names : sequence of str
        The names that the file states, if any.

    Returns
    -------
    list of ImageSource
        RGB copies, or `planes` itself.
    """
    source = planes[0]
    is_candidate = source.kind == get_kind_for_channel_count(3) and source.dtype == np.uint8
    if not is_candidate or not all(
        _DEFAULT_CHANNEL_NAME.fullmatch(name.strip()) for name in channel_names
    ):
        return planes
    coarsest = source.replace(levels=source.levels[-1:], warnings=[])
    tops, lefts = (np.linspace(0, max(0, n - _PROBE_SIZE), 4, dtype=int) for n in coarsest.shape)
    boxes = [(y, x, _PROBE_SIZE, _PROBE_SIZE) for y, x in product(tops.tolist(), lefts.tolist())]
    pixels = np.concatenate([coarsest.read_patch(box)[0].reshape(-1, 3) for box in boxes])
    pixels = pixels[pixels.any(axis=1)]  # zeros are padding
    if not pixels.size or np.median(pixels.max(axis=1)) < 140 or np.median(pixels.min(axis=1)) < 60:
        return planes
    return [replace(plane, kind=RGB, is_rgb_inferred=True) for plane in planes]


def compute_plane_indices(axes: str, shape: Sequence[int]) -> list[tuple[int, int]]:
    """Compute the focal plane and time point of each plane of a stack.

    Parameters
    ----------
    axes : str
        One capital letter per axis that runs across planes. All but `T` count as depth.
    shape : sequence of int
        The length of each of those axes.

    Returns
    -------
    list of tuple of int
        (z_index, t_index) of each plane, in row-major order.
    """
    check_limit(prod(shape), MAX_PLANES, "planes")
    indices = []
    for position in np.ndindex(*shape):
        z_index = t_index = 0
        for axis, index, length in zip(axes, position, shape, strict=True):
            if axis == "T":
                t_index = index
            else:
                z_index = z_index * length + index
        indices.append((z_index, t_index))
    return indices


def split_planes(arrays: Sequence[Level], axes: str, is_rgb: bool) -> list[ImageSource]:
    """Create a lazy source for each plane of an n-dimensional pyramid.

    Parameters
    ----------
    arrays : sequence of Level
        The levels, finest first.
    axes : str
        One capital letter per axis. `C` or `S` is the channel axis.
    is_rgb : bool
        Three channels are red, green and blue.

    Returns
    -------
    list of ImageSource
        The planes in row-major order.
    """
    shape = arrays[0].shape
    if len(axes) != len(shape) or not {"Y", "X"} <= set(axes):
        raise CbirError(f"An image with axes {axes} and shape {shape} has no plane to read.")
    plane_axes = [axes.index(letter) for letter in "YXSC" if letter in axes][:3]
    stack_shape = [1 if axis in plane_axes else size for axis, size in enumerate(shape)]
    indices = compute_plane_indices(axes, stack_shape)
    channel_count = shape[plane_axes[2]] if len(plane_axes) == 3 else 1
    kind = RGB if is_rgb and channel_count == 3 else get_kind_for_channel_count(channel_count)
    plane_axes = plane_axes if channel_count > 1 else plane_axes[:2]
    return [
        ImageSource(
            [PlaneLevel(array, plane_axes, position) for array in arrays],
            kind,
            is_slide=len(arrays) > 1,
            z_index=z_index,
            t_index=t_index,
        )
        for position, (z_index, t_index) in zip(np.ndindex(*stack_shape), indices, strict=True)
    ]
