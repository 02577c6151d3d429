"""The memory bound on the decoded tiles of all open images."""

import weakref
from collections.abc import Iterable
from threading import Lock
from typing import Any, Protocol

from cachetools import LRUCache
from numpy.typing import NDArray

type TileIndex = tuple[int, int]
"""(row, column) in a level's tile grid."""

CACHE_BYTES = 192_000_000
_MAX_GROWTH_FACTOR = 4
_ENTRY_OVERHEAD_BYTES = 500  # bookkeeping per entry, which exceeds the size of a tiny tile


class TileOwner(Protocol):
    """A level that holds its own decoded tiles."""

    cached_tiles: dict[TileIndex, NDArray[Any]]


class TileCache:
    """A thread-safe limit on decoded tiles that evicts the least recently used.

    The cache holds only sizes and weak references. Levels hold the tiles, so the memory of a slide
    is freed with the slide.

    Parameters
    ----------
    max_bytes : int
        Total size of the tiles. It grows up to fourfold for tiles above an eighth of it.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._sizes: LRUCache[tuple[weakref.ref[TileOwner], TileIndex], int]
        self._sizes = LRUCache(float("inf"), getsizeof=int)  # add_tile enforces the limit
        self._lock = Lock()

    def add_tile(self, level: TileOwner, index: TileIndex, tile: NDArray[Any]) -> None:
        """Cache a tile as the most recently used.

        Parameters
        ----------
        level : TileOwner
            The level that receives the tile.
        index : tuple of int
            (row, column) of the tile.
        tile : ndarray
            Decoded pixels.
        """
        size = tile.nbytes + _ENTRY_OVERHEAD_BYTES
        # A page stored as one large strip must stay cached with those of the other channels.
        max_bytes = max(self._max_bytes, min(_MAX_GROWTH_FACTOR * self._max_bytes, 8 * size))
        with self._lock:
            level.cached_tiles[index] = tile
            self._sizes[weakref.ref(level), index] = size
            while self._sizes.currsize > max_bytes and len(self._sizes) > 1:
                (reference, evicted_index), _ = self._sizes.popitem()
                if (owner := reference()) is not None:
                    del owner.cached_tiles[evicted_index]

    def evict_tiles(self, level: TileOwner, indices: Iterable[TileIndex]) -> None:
        """Remove tiles from the cache.

        Parameters
        ----------
        level : TileOwner
            The level that holds the tiles.
        indices : iterable of tuple of int
            (row, column) of each tile. Tiles that are not cached are ignored.
        """
        reference = weakref.ref(level)
        with self._lock:
            for index in indices:
                if (reference, index) in self._sizes:
                    del self._sizes[reference, index], level.cached_tiles[index]


TILE_CACHE = TileCache(CACHE_BYTES)
