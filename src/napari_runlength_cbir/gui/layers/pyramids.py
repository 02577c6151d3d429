"""Lazy pyramids that napari can display without reading a whole slide."""

from collections.abc import Callable, Sequence
from functools import partial
from math import ceil, log2, prod
from typing import Any, ClassVar, Self
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ...images.pyramid import LazyLevel, Level, TiledLevel, check_fits_memory
from ...images.resampling import Patch
from ...images.sample import Box, get_channel_count
from ...images.source import ImageSource

TILE_SIZE = 256
MAX_COARSEST_SIZE = 1024
"""napari computes the whole coarsest level whenever a layer's data is swapped."""

_TYPICAL_CANVAS_SIZE = 700

type ArrayIndex = int | slice | tuple[int | slice, ...]


class ComputedLevel(TiledLevel):
    """A level that is computed by `compute(box)`, one cached tile at a time.

    Attributes
    ----------
    source
        The image that the level displays, if there is one.
    channel
        The only channel of `source` that it displays, or None for all of them.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: DTypeLike,
        compute: Callable[[Box], NDArray[Any]],
        source: ImageSource | None = None,
        channel: int | None = None,
        *,
        is_mutable: bool = False,
    ) -> None:
        pinned = not is_mutable and max(shape[:2]) <= MAX_COARSEST_SIZE
        load_tile = partial(_compute_tile, compute, shape)
        super().__init__(shape, dtype, (TILE_SIZE, TILE_SIZE), load_tile, pinned=pinned)
        self.source, self.channel = source, channel
        # napari requests whole chunks, and requests again only when the view leaves them.
        self.chunks = (TILE_SIZE, TILE_SIZE, *shape[2:])

    def __deepcopy__(self, memo: object) -> Self:
        # A duplicated layer shares its pixels, which are read-only and may hold a file open.
        return self


def _compute_tile(
    compute: Callable[[Box], NDArray[Any]], shape: tuple[int, ...], row: int, column: int
) -> NDArray[Any]:
    y, x = row * TILE_SIZE, column * TILE_SIZE
    return compute((y, x, min(TILE_SIZE, shape[0] - y), min(TILE_SIZE, shape[1] - x)))


class DownsampledLevel(ComputedLevel):
    """An image downsampled by a power of two: (H, W) or (H, W, channels), including alpha."""

    _instances: ClassVar[WeakValueDictionary[tuple[int, str, int], DownsampledLevel]] = (
        WeakValueDictionary()
    )
    source: ImageSource

    @classmethod
    def from_source(cls, source: ImageSource, factor: int) -> DownsampledLevel:
        """Return `source` downsampled by `factor`, sharing the tiles of an existing instance."""
        key = (id(source.levels), source.kind, factor)
        if (level := cls._instances.get(key)) is None:
            channel_count = get_channel_count(source.kind) + source.has_alpha
            sizes = [ceil(size / factor) for size in source.shape]
            shape = (*sizes, channel_count) if channel_count > 1 else tuple(sizes)
            dtype = source.read_patch((0, 0, 1, 1))[0].dtype
            compute = partial(_read_downsampled, source, factor)
            level = cls._instances[key] = cls(shape, dtype, compute, source)
        return level

    def read_patch(self, box: Box) -> Patch:
        """Return the pixels and mask of a `box` of this level, like `ImageSource.read_patch`."""
        return self.source.replace(levels=[self]).read_patch(box)


def _read_downsampled(source: ImageSource, factor: int, box: Box) -> NDArray[Any]:
    y, x = box[0] * factor, box[1] * factor
    height = min(box[2] * factor, source.shape[0] - y)
    width = min(box[3] * factor, source.shape[1] - x)
    pixels, mask = source.read_patch((y, x, height, width), box[2:])
    if source.has_alpha:
        opaque = 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max
        alpha = np.full(box[2:], opaque, pixels.dtype)
        return np.dstack([pixels, alpha if mask is None else alpha * mask])
    if mask is not None and pixels.dtype.kind == "f":
        pixels = np.where(mask[..., None], pixels, np.nan)
    return pixels if pixels.shape[2] > 1 else pixels[..., 0]


def list_downsamples(shape: Sequence[int], max_size: int = MAX_COARSEST_SIZE) -> list[int]:
    """Return 1, 2, 4... up to the factor that fits an image of `shape` within `max_size`."""
    return [2**exponent for exponent in range(max(1, ceil(log2(max(shape) / max_size))) + 1)]


def build_pyramid(source: ImageSource) -> list[DownsampledLevel]:
    """Return at least two lazy levels of `source`, finest first."""
    return [
        DownsampledLevel.from_source(source, factor) for factor in list_downsamples(source.shape)
    ]


def derive_pyramid(
    levels: list[DownsampledLevel],
    compute: Callable[[DownsampledLevel, Box], NDArray[Any]],
    dtype: DTypeLike,
    channels: tuple[int, ...] = (),
    source: ImageSource | None = None,
    channel: int | None = None,
) -> list[ComputedLevel]:
    """Create a pyramid whose tiles are computed from the same tiles of another.

    Parameters
    ----------
    levels
        The input pyramid.
    compute
        Returns the output for a box of one input level.
    dtype, channels
        The output's data type, and its shape after the first two axes.
    source, channel
        See `ComputedLevel`.

    Returns
    -------
    list of ComputedLevel
        One level for each input level.
    """
    return [
        ComputedLevel(
            (*level.shape[:2], *channels), dtype, partial(compute, level), source, channel
        )
        for level in levels
    ]


def preload_pyramid(levels: Sequence[Level], box: Box | None = None) -> None:
    """Cache, in a worker, the tiles that napari would first request on the main thread.

    Parameters
    ----------
    levels
        A pyramid. Its coarsest level is read whole.
    box
        A level-0 box that is also read, at about the resolution of a canvas.
    """
    np.asarray(levels[-1])
    if box is not None:
        index = min(max(0, int(log2(max(box[2:]) / _TYPICAL_CANVAS_SIZE))), len(levels) - 1)
        y, x, height, width = (value >> index for value in box)
        levels[index][y : y + height + 1, x : x + width + 1]


class _LazyArray:
    """The part of the array protocol that napari needs besides `__getitem__`."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype, self.ndim, self.size = shape, dtype, len(shape), prod(shape)

    def __getitem__(self, key: ArrayIndex) -> NDArray[Any]:
        raise NotImplementedError

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _expand_index(self, key: ArrayIndex) -> list[int | slice]:
        keys = list(key) if isinstance(key, tuple) else [key]
        return keys + [slice(None)] * (self.ndim - len(keys))


class StackedLevel(_LazyArray):
    """One pyramid level of every plane of a stack: (planes, H, W) or (planes, H, W, channels).

    Attributes
    ----------
    get_plane_level
        Returns this level of the plane with the given index.
    """

    def __init__(self, plane_count: int, get_plane_level: Callable[[int], ComputedLevel]) -> None:
        first = get_plane_level(0)
        super().__init__((plane_count, *first.shape), first.dtype)
        self.get_plane_level, self.chunks = get_plane_level, (1, *first.chunks)

    def __getitem__(self, key: ArrayIndex) -> NDArray[Any]:
        plane_key, *pixel_key = self._expand_index(key)
        indices = range(self.shape[0])[plane_key]
        if isinstance(indices, int):
            return self.get_plane_level(indices)[tuple(pixel_key)]
        return np.stack([self.get_plane_level(index)[tuple(pixel_key)] for index in indices])


class EmbeddedLevel(_LazyArray):
    """A lazy (H, W) `level` along `axes` of a larger `shape`, repeated along the other axes."""

    def __init__(self, level: LazyLevel, shape: tuple[int, ...], axes: tuple[int, int]) -> None:
        super().__init__(shape, level.dtype)
        self.level, self._axes = level, axes

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        check_fits_memory(self.shape, self.dtype)
        return broadcast_plane(np.asarray(self.level, dtype), self.shape, self._axes)

    def __getitem__(self, key: ArrayIndex) -> NDArray[Any]:
        keys, shape, plane_slices = self._expand_index(key), list(self.shape), []
        for axis in self._axes:
            indices = range(shape[axis])[keys[axis]]
            if isinstance(indices, int):
                plane_slices.append(slice(indices, indices + 1))
                shape[axis], keys[axis] = 1, 0
            else:
                plane_slices.append(slice(indices.start, indices.stop, indices.step))
                shape[axis], keys[axis] = len(indices), slice(None)
        block = broadcast_plane(self.level[tuple(plane_slices)], tuple(shape), self._axes)
        return np.asarray(block[tuple(keys)])


def broadcast_plane(
    block: NDArray[Any], shape: tuple[int, ...], axes: tuple[int, int]
) -> NDArray[Any]:
    """Return an (h, w) `block` along `axes` of `shape`, repeated along the other axes."""
    reshaped = block.reshape([size if axis in axes else 1 for axis, size in enumerate(shape)])
    return reshaped if reshaped.shape == shape else np.broadcast_to(reshaped, shape)
