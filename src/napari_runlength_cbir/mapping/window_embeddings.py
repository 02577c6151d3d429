"""The embedding vectors of an image's windows, computed on demand and cached by block."""

from collections.abc import Callable, Iterator
from math import ceil, sqrt
from threading import Event

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from ..concurrency import map_ordered, raise_if_cancelled
from ..images.sample import Mask
from ..signatures.method import Signatures
from .window_grid import CellIndices, GridSlices, WindowGrid

type Vectors = NDArray[np.number]
"""(n, d): the embeddings of n windows."""

type BlockOrigin = tuple[int, int]
"""The first row and column of a square of cells that is read and cached as a unit."""

# By window size: as many scattered windows as can be read in a fraction of a second.
_SAMPLE_COUNTS = {32: 768, 64: 640, 128: 384}
_MIN_SAMPLE_COUNT = 160
_MAX_CELL_VECTORS = 30_000
_ENTRY_OVERHEAD_BYTES = 400


class BlockCache(LRUCache[tuple[object, BlockOrigin], Vectors]):
    """At most `max_bytes` of vectors, shared by all the window sizes of an image."""

    def __init__(self, max_bytes: int) -> None:
        super().__init__(max_bytes, lambda vectors: vectors.nbytes + _ENTRY_OVERHEAD_BYTES)


class WindowEmbeddings:
    """The vectors of a grid's selected cells, under a metric learned from a sample of them.

    Parameters
    ----------
    grid
        The cells and their windows.
    selection_mask
        (rows, columns), true for at least one cell.
    fit_embedding
        Takes the signatures of the sample, and returns the function from signatures to vectors.
    cache
        The cache for computed blocks.
    stop
        Cancels the computation of the sample.

    Attributes
    ----------
    sample_count
        The number of windows in a scattered sample.
    block_size
        The width of a block in cells.
    block_cell_counts
        The number of selected cells in each block.
    """

    def __init__(
        self,
        grid: WindowGrid,
        selection_mask: Mask,
        fit_embedding: Callable[[Signatures], Callable[[Signatures], Vectors]],
        cache: BlockCache,
        stop: Event | None,
    ) -> None:
        self.grid, self.selection_mask = grid, selection_mask
        self.sample_count = _SAMPLE_COUNTS.get(grid.window_size, _MIN_SAMPLE_COUNT)
        self.block_size = max(6, 1024 // grid.window_size)
        self.block_cell_counts = _split_into_squares(selection_mask, self.block_size).sum(axis=2)
        self._cache, self._cache_key = cache, object()
        cells = self.sample_cells(grid.get_slices(None), self.sample_count)[0]
        signatures = self._compute_scattered_signatures(cells, stop)
        self._embed = fit_embedding(signatures)
        self._cell_vectors = dict(zip(_to_tuples(cells), self._embed(signatures), strict=True))

    def sample_cells(self, slices: GridSlices, count: int) -> tuple[CellIndices, int]:
        """Sample selected cells on a regular grid of squares.

        Parameters
        ----------
        slices
            The part of the grid to sample.
        count
            The approximate number of squares that contain a selected cell.

        Returns
        -------
        cells
            (n, 2) the selected cell nearest to the centre of each such square.
        stride
            The width of a square in cells.
        """
        is_selected = self.selection_mask[slices]
        stride = max(1, int(sqrt(np.count_nonzero(is_selected) / count)))
        while True:
            squares = _split_into_squares(is_selected, stride)
            is_occupied = squares.any(axis=2)
            if is_occupied.sum() <= 1.25 * count:
                break
            stride = max(stride + 1, int(stride * sqrt(is_occupied.sum() / count)))
        offsets = np.indices((stride, stride)).reshape(2, -1).T
        order = np.argsort(np.square(offsets - (stride - 1) / 2).sum(axis=1), kind="stable")
        nearest_offsets = offsets[order[squares[is_occupied][:, order].argmax(axis=1)]]
        corners = np.argwhere(is_occupied) * stride + (slices[0].start, slices[1].start)
        return corners + nearest_offsets, stride

    def get_vectors(self, cells: CellIndices, stop: Event | None) -> Vectors:
        """Return the vectors of (n, 2) `cells`, selected or not, computing any that are missing."""
        if len(self._cell_vectors) > _MAX_CELL_VECTORS:
            self._cell_vectors.clear()
        vectors = [self._get_cached_cell(*cell) for cell in _to_tuples(cells)]
        if missing := [index for index, vector in enumerate(vectors) if vector is None]:
            computed = self._embed(self._compute_scattered_signatures(cells[missing], stop))
            self._cell_vectors.update(zip(_to_tuples(cells[missing]), computed, strict=True))
            for index, vector in zip(missing, computed, strict=True):
                vectors[index] = vector
        return np.array(vectors)

    def get_block_slices(self, block: BlockOrigin) -> GridSlices:
        """Return the rows and columns of the cells in `block`."""
        row, column = block
        return slice(row, row + self.block_size), slice(column, column + self.block_size)

    def get_cached_block(self, block: BlockOrigin) -> Vectors | None:
        """Return the vectors of the selected cells in `block`, in row-major order, if cached."""
        return self._cache.get((self._cache_key, block))

    def compute_blocks(
        self, blocks: list[BlockOrigin], is_visible: bool
    ) -> Iterator[tuple[BlockOrigin, Vectors]]:
        """Compute and cache blocks on all threads.

        Parameters
        ----------
        blocks
            The blocks to compute.
        is_visible
            Whether they are in the view. Other blocks evict only those of other embeddings,
            because a pass over a large slide would otherwise evict the view.

        Yields
        ------
        tuple
            Each block and its vectors, in the order of `blocks`.
        """

        def compute_block(block: BlockOrigin) -> Vectors:
            cells = np.argwhere(self.selection_mask[self.get_block_slices(block)]) + block
            return self._embed(self.grid.compute_signatures(cells))

        cache = self._cache
        evictable_keys = [key for key in cache if key[0] is not self._cache_key] if blocks else []
        for block, vectors in zip(blocks, map_ordered(compute_block, blocks), strict=True):
            max_used_bytes = cache.maxsize - cache.getsizeof(vectors)
            while not is_visible and cache.currsize > max_used_bytes and evictable_keys:
                cache.pop(evictable_keys.pop(), None)
            if max_used_bytes >= (0 if is_visible else cache.currsize):
                cache[self._cache_key, block] = vectors
            yield block, vectors

    def _get_cached_cell(self, row: int, column: int) -> Vectors | None:
        block = row - row % self.block_size, column - column % self.block_size
        if (
            self.selection_mask[row, column]
            and (vectors := self.get_cached_block(block)) is not None
        ):
            is_selected = self.selection_mask[self.get_block_slices(block)]
            flat_index = (row - block[0]) * is_selected.shape[1] + column - block[1]
            return np.asarray(vectors[np.count_nonzero(is_selected.ravel()[:flat_index])])
        return self._cell_vectors.get((row, column))

    def _compute_scattered_signatures(self, cells: CellIndices, stop: Event | None) -> Signatures:
        def compute_batch(batch: CellIndices) -> Signatures:
            raise_if_cancelled(stop)
            return np.vstack([self.grid.compute_signatures(cell[None]) for cell in batch])

        batches = np.array_split(cells, ceil(len(cells) / 16))
        return np.vstack(list(map_ordered(compute_batch, batches)))


def _to_tuples(cells: CellIndices) -> list[tuple[int, int]]:
    return [(row, column) for row, column in cells.tolist()]


def _split_into_squares(mask: Mask, size: int) -> Mask:
    """Rearrange a mask as (rows, columns, size * size) squares, padded with False."""
    rows, columns = (ceil(length / size) for length in mask.shape)
    padded = np.pad(mask, [(0, -length % size) for length in mask.shape])
    return padded.reshape(rows, size, columns, size).swapaxes(1, 2).reshape(rows, columns, -1)
