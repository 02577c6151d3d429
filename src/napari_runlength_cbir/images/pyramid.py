"""Pyramid levels that decode only the requested block."""

from collections.abc import Callable, Sequence
from itertools import product
from math import prod
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..errors import CbirError
from ..limits import (
    MAX_BYTES,
    MAX_CHANNELS,
    MAX_IMAGE_DIMENSION,
    MAX_PIXELS,
    MAX_SLIDE_PIXELS,
    check_limit,
)
from .tile_cache import TILE_CACHE, TileIndex

_STRIDED_BLOCK_SIZE = 2048


class Level(Protocol):
    """An array that can be sliced: NumPy, dask, zarr or a `LazyLevel`."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The data type."""

    def __getitem__(self, key: Any, /) -> Any: ...


def check_shape(shape: Sequence[int]) -> None:
    """Raise `CbirError` for an image that is empty or exceeds the size limits.

    Parameters
    ----------
    shape : sequence of int
        (H, W) or (H, W, channels).
    """
    if min(shape) < 1:
        raise CbirError(f"The image is empty: its shape is {tuple(shape)}.")
    check_limit(max(shape[:2]), MAX_IMAGE_DIMENSION, "pixels along a side")
    check_limit(prod(shape[:2]), MAX_SLIDE_PIXELS, "pixels in one image")
    check_limit(prod(shape[2:]), MAX_CHANNELS, "channels")


def check_fits_memory(shape: Sequence[int], dtype: DTypeLike) -> None:
    """Raise `CbirError` for an array that exceeds the in-memory limits.

    Parameters
    ----------
    shape : sequence of int
        (H, W) or (H, W, channels).
    dtype : dtype
        Data type of the array.
    """
    check_limit(prod(shape[:2]), MAX_PIXELS, "pixels to hold at once")
    check_limit(prod(shape) * np.dtype(dtype).itemsize, MAX_BYTES, "bytes to hold at once")


class LazyLevel:
    """A lazy (H, W) or (H, W, channels) array that supports integer and slice indexing.

    Attributes
    ----------
    tile_shape : tuple of int
        (height, width) of the unit of decoding.
    reduced_levels : dict of int to LazyLevel
        This level downsampled by each factor at which its codec decodes directly.
    """

    def __init__(self, shape: Sequence[int], dtype: DTypeLike) -> None:
        self.shape = tuple(map(int, shape))
        self.dtype = np.dtype(dtype)
        self.ndim = len(self.shape)
        self.size = prod(self.shape)
        self.tile_shape = (256, 256)
        self.reduced_levels: dict[int, LazyLevel] = {}

    def read_block(self, top: int, bottom: int, left: int, right: int) -> NDArray[Any]:
        """Read a block that lies inside the level.

        Parameters
        ----------
        top, bottom, left, right : int
            Half-open row and column ranges, in pixels of this level.

        Returns
        -------
        ndarray
            A new (h, w) or (h, w, channels) array.
        """
        raise NotImplementedError

    def evict_tiles(self, top: int, bottom: int, left: int, right: int) -> None:
        """Remove the tiles that lie entirely inside a block from the cache, if the level has any.

        Parameters
        ----------
        top, bottom, left, right : int
            Half-open row and column ranges, in pixels of this level.
        """

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.shape} {self.dtype}>"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)

    def __getitem__(self, key: Any) -> NDArray[Any]:
        keys = list(key) if isinstance(key, tuple) else [key]
        ellipsis_index = next((i for i, item in enumerate(keys) if item is Ellipsis), len(keys))
        before, after = keys[:ellipsis_index], keys[ellipsis_index + 1 :]
        keys = before + [slice(None)] * (self.ndim - len(before) - len(after)) + after
        selections = [range(self.shape[axis])[keys[axis]] for axis in (0, 1)]
        rows, columns = (s if isinstance(s, range) else range(s, s + 1) for s in selections)
        block_key = [slice(None) if isinstance(s, range) else 0 for s in selections] + keys[2:]
        result: NDArray[Any] = self._read_ranges(rows, columns)[tuple(block_key)]
        return result

    def _read_ranges(self, rows: range, columns: range) -> NDArray[Any]:
        """Read rows and columns with any step."""
        shape = (len(rows), len(columns), *self.shape[2:])
        check_fits_memory(shape, self.dtype)
        if rows and columns and rows.step == columns.step == 1:
            return self.read_block(rows.start, rows.stop, columns.start, columns.stop)
        # Read by blocks, so that a strided read never holds all the pixels that it spans.
        result = np.empty(shape, self.dtype)
        height, width = (max(1, _STRIDED_BLOCK_SIZE // abs(axis.step)) for axis in (rows, columns))
        for i, j in product(range(0, len(rows), height), range(0, len(columns), width)):
            ys, xs = rows[i : i + height], columns[j : j + width]
            block = self.read_block(min(ys), max(ys) + 1, min(xs), max(xs) + 1)
            result[i : i + height, j : j + width] = block[:: rows.step, :: columns.step]
        return result


class TiledLevel(LazyLevel):
    """A level that loads its tiles through the shared tile cache.

    Parameters
    ----------
    shape : sequence of int
        (H, W) or (H, W, channels).
    dtype : dtype
        Data type of the tiles.
    tile_shape : tuple of int
        (height, width) of a tile.
    load_tile : callable
        Returns the tile at (row, column). An edge tile may be cropped or padded.
    pinned : bool
        Bypass the cache limit, and retain tiles for the lifetime of the level.
    """

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DTypeLike,
        tile_shape: tuple[int, int],
        load_tile: Callable[[int, int], NDArray[Any]],
        pinned: bool = False,
    ) -> None:
        super().__init__(shape, dtype)
        self.tile_shape = tile_shape
        self.cached_tiles: dict[TileIndex, NDArray[Any]] = {}
        self._load_tile = load_tile
        self._pinned = pinned

    def read_block(self, top: int, bottom: int, left: int, right: int) -> NDArray[Any]:
        """Assemble a block from tiles. See `LazyLevel.read_block`."""
        height, width = self.tile_shape
        y, x = top - top % height, left - left % width
        if bottom <= y + height and right <= x + width:
            tile = self._get_tile((y // height, x // width))
            return tile[top - y : bottom - y, left - x : right - x].copy()
        block = np.empty((bottom - top, right - left, *self.shape[2:]), self.dtype)
        for y in range(top - top % height, bottom, height):
            y0, y1 = max(y, top), min(y + height, bottom)
            for x in range(left - left % width, right, width):
                x0, x1 = max(x, left), min(x + width, right)
                tile = self._get_tile((y // height, x // width))
                overlap = tile[y0 - y : y1 - y, x0 - x : x1 - x]
                block[y0 - top : y1 - top, x0 - left : x1 - left] = overlap
        return block

    def evict_tiles(self, top: int, bottom: int, left: int, right: int) -> None:
        """Remove tiles from the cache. See `LazyLevel.evict_tiles`."""
        if self.cached_tiles:
            height, width = self.tile_shape
            rows = range(-(-top // height), bottom // height)
            TILE_CACHE.evict_tiles(self, product(rows, range(-(-left // width), right // width)))

    def _get_tile(self, index: TileIndex) -> NDArray[Any]:
        """Return a tile, loading it on a cache miss."""
        tile = self.cached_tiles.get(index)
        if tile is None:
            tile = self._load_tile(*index)
        if self._pinned:
            self.cached_tiles[index] = tile
        else:
            TILE_CACHE.add_tile(self, index, tile)
        return tile


def read_level_block(level: Level, top: int, bottom: int, left: int, right: int) -> NDArray[Any]:
    """Read a block that lies inside a level of any array type.

    Parameters
    ----------
    level : Level
        (H, W) or (H, W, channels).
    top, bottom, left, right : int
        Half-open row and column ranges, in pixels of `level`.

    Returns
    -------
    ndarray
        (h, w, channels).
    """
    if isinstance(level, LazyLevel):
        pixels = level.read_block(top, bottom, left, right)
    else:
        pixels = np.asarray(level[top:bottom, left:right])
    return pixels if pixels.ndim == 3 else pixels[..., None]


class PlaneLevel(LazyLevel):
    """One plane of an array that has more axes, or another axis order.

    Parameters
    ----------
    array : Level
        The n-dimensional array.
    axes : sequence of int
        Its y axis, its x axis and, if it has one, its channel axis.
    index : sequence of int
        One entry per axis of `array`. The entries at `axes` are ignored.
    """

    def __init__(self, array: Level, axes: Sequence[int], index: Sequence[int]) -> None:
        super().__init__([array.shape[axis] for axis in axes], array.dtype)
        self._array, self._axes, self._index = array, tuple(axes), tuple(index)

    def read_block(self, top: int, bottom: int, left: int, right: int) -> NDArray[Any]:
        """Slice and transpose the array. See `LazyLevel.read_block`."""
        slices = (slice(top, bottom), slice(left, right), slice(None))
        slices_by_axis = dict(zip(self._axes, slices, strict=False))
        key = tuple(slices_by_axis.get(axis, index) for axis, index in enumerate(self._index))
        pixels = np.asarray(self._array[key])
        return pixels.transpose([sorted(self._axes).index(axis) for axis in self._axes]).copy()


class ChannelStackLevel(LazyLevel):
    """Levels of equal size, concatenated along the channel axis.

    Parameters
    ----------
    levels : sequence of Level
        (H, W) or (H, W, channels) arrays.
    """

    def __init__(self, levels: Sequence[Level]) -> None:
        if len({tuple(level.shape[:2]) for level in levels}) != 1:
            raise CbirError("The channels differ in size. Choose channels of one image.")
        channel_count = sum(prod(level.shape[2:]) for level in levels)
        dtype = np.result_type(*(level.dtype for level in levels))
        super().__init__((*levels[0].shape[:2], channel_count), dtype)
        self.tile_shape = getattr(levels[0], "tile_shape", self.tile_shape)
        self._levels = levels

    def read_block(self, top: int, bottom: int, left: int, right: int) -> NDArray[Any]:
        """Concatenate the block of every level. See `LazyLevel.read_block`."""
        blocks = [read_level_block(level, top, bottom, left, right) for level in self._levels]
        return np.concatenate(blocks, axis=2)
