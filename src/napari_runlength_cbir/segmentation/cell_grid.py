"""The working grid of an image: cells, tiles, tissue, and a sample of boxes."""

from collections.abc import Iterator
from functools import cached_property
from itertools import product
from math import gcd

import numpy as np
from numpy.typing import NDArray

from ..images.sample import Box, Mask
from ..images.source import ImageSource
from ..images.tile_cache import TileIndex
from ..images.tissue_detection import compute_tissue_map
from ..search.sampling import sample_uniformly
from .texture_kernels import FloatArray

CELL_PIXELS = 4
"""Working pixels along the side of a cell, the unit that is classified."""

MARGIN_PIXELS = 16
"""Working pixels that are read around a box of cells: the radius of the pixel features."""

CONTEXT_MARGIN = 3
"""Cells around a tile that are scored with it: 2 for smoothing, and 1 for interpolation."""

TILE_CELLS = 64
"""Cells along the side of a tile, the unit that is computed and cached."""

type CellBox = tuple[int, int, int, int]
"""(top, bottom, left, right) in cells."""

_MAX_EXHAUSTIVE_CELLS = 40_000
_SAMPLE_BOX_CELLS = 32
_SAMPLE_BOX_COUNT = 64


class TissueMap:
    """Where an image has tissue. Everywhere, unless it is a slide or has a `tissue_mask`.

    Attributes
    ----------
    mask
        (h, w), true on tissue, or None for the whole image.
    step
        Level-0 pixels per pixel of `mask`.
    """

    def __init__(self, source: ImageSource | None = None) -> None:
        self.mask: Mask | None = None
        self.step = 1
        if source is not None and (source.is_slide or source.tissue_mask is not None):
            self.mask, self.step = compute_tissue_map(source, 2)

    def contains_points(self, ys: NDArray[np.number], xs: NDArray[np.number]) -> Mask:
        """Return whether each level-0 point lies on tissue. The coordinates broadcast."""
        if self.mask is None:
            return np.ones(np.broadcast_shapes(ys.shape, xs.shape), bool)
        rows, columns = (
            np.minimum((coordinates / self.step).astype(np.intp), size - 1)
            for coordinates, size in zip((ys, xs), self.mask.shape, strict=True)
        )
        return np.asarray(self.mask[rows, columns])

    def crop_mask(self, box: Box) -> tuple[Mask, tuple[int, int]]:
        """Return the mask around a level-0 box with a 1-pixel margin, and its level-0 origin."""
        if self.mask is None:
            return np.ones((1, 1), bool), (0, 0)
        rows, columns = (
            np.arange(box[axis] // self.step - 1, (box[axis] + box[axis + 2]) // self.step + 2)
            for axis in (0, 1)
        )
        height, width = self.mask.shape
        window = self.mask[np.ix_(rows.clip(0, height - 1), columns.clip(0, width - 1))]
        return window, (int(rows[0]) * self.step, int(columns[0]) * self.step)


class CellGrid:
    """An image divided into square cells of `cell_size` level-0 pixels.

    Attributes
    ----------
    shape
        The (rows, columns) of cells. The last ones may overhang the image.
    tile_size
        Level-0 pixels along the side of a tile.
    is_sample_exhaustive
        Whether the sample boxes are all of the tiles.
    """

    def __init__(self, source: ImageSource, cell_size: int, tissue: TissueMap) -> None:
        self.source, self.cell_size, self.tissue = source, cell_size, tissue
        self.shape = (-(-source.shape[0] // cell_size), -(-source.shape[1] // cell_size))
        self.tile_size = TILE_CELLS * cell_size
        self.is_sample_exhaustive = self.shape[0] * self.shape[1] <= _MAX_EXHAUSTIVE_CELLS

    def get_tile_cells(self, tile: TileIndex) -> CellBox:
        """Return the cells of a tile."""
        return self._get_block_cells(tile, TILE_CELLS)

    def _get_block_cells(self, index: TileIndex, size: int) -> CellBox:
        top, left = index[0] * size, index[1] * size
        return top, min(top + size, self.shape[0]), left, min(left + size, self.shape[1])

    def get_tile_box(self, tile: TileIndex) -> Box:
        """Return the level-0 box of a tile, clipped to the image."""
        y, x, size = tile[0] * self.tile_size, tile[1] * self.tile_size, self.tile_size
        return y, x, min(size, self.source.shape[0] - y), min(size, self.source.shape[1] - x)

    def iterate_tiles(self, cells: CellBox) -> Iterator[TileIndex]:
        """Return an iterator over the tiles that overlap a box of cells, row by row."""
        top, bottom, left, right = cells
        rows = range(top // TILE_CELLS, (bottom - 1) // TILE_CELLS + 1)
        return product(rows, range(left // TILE_CELLS, (right - 1) // TILE_CELLS + 1))

    @cached_property
    def tissue_tiles(self) -> Mask:
        """(tile rows, tile columns), true where the interpolated tissue mask may reach a tile."""
        counts = [-(-size // TILE_CELLS) for size in self.shape]
        if (mask := self.tissue.mask) is None:
            return np.ones(counts, bool)
        for count in counts:
            edges = np.arange(count + 1) * self.tile_size // self.tissue.step
            starts = (edges[:-1] - 1).clip(0, len(mask) - 1)
            spans = zip(starts.tolist(), (edges[1:] + 2).tolist(), strict=True)
            mask = np.column_stack([mask[start:stop].any(axis=0) for start, stop in spans])
        return mask

    def compute_tissue_cells(self, cells: CellBox) -> Mask:
        """Return (rows, columns), true for the cells of a box whose centre is on tissue."""
        ys, xs = ((np.arange(*cells[i : i + 2]) + 0.5) * self.cell_size for i in (0, 2))
        return self.tissue.contains_points(ys[:, None], xs)

    def select_sample_boxes(self) -> list[CellBox]:
        """Return the tiles of a small image, or small boxes spread over a large one's tissue."""
        if self.is_sample_exhaustive:
            tiles = self.iterate_tiles((0, self.shape[0], 0, self.shape[1]))
            return [self.get_tile_cells(tile) for tile in tiles]
        counts = np.array([-(-size // _SAMPLE_BOX_CELLS) for size in self.shape])
        # Each box is probed at 4 x 4 points, so that thin tissue is found too.
        step = _SAMPLE_BOX_CELLS * self.cell_size / 4
        ys, xs = ((np.arange(4 * count) + 0.5) * step for count in counts)
        on_tissue = self.tissue.contains_points(ys[:, None], xs)
        coverage = on_tissue.reshape(counts[0], 4, counts[1], 4).sum(axis=(1, 3), dtype=np.uint8)
        candidates = np.argwhere(coverage >= min(4, int(coverage.max())))
        # A fixed stride could select a single column of the slide.
        order = np.argsort(np.arange(len(candidates)) * 0.6180339887 % 1)
        selected = candidates[np.sort(order[:_SAMPLE_BOX_COUNT])].tolist()
        return [self._get_block_cells(index, _SAMPLE_BOX_CELLS) for index in selected]

    def read_cells(self, cells: CellBox) -> tuple[FloatArray, Mask | None]:
        """Read a box of cells and its margin at the working resolution.

        Parameters
        ----------
        cells
            The box. Beyond the image's edge, the pixels are mirrored.

        Returns
        -------
        planes
            (channels, h, w) in the image's units, with h and w multiples of 16.
        valid
            (h, w), false where a pixel is transparent, NaN or damaged; None if none is.
        """
        spans = [self._compute_span(cells[2 * i], cells[2 * i + 1], i) for i in (0, 1)]
        (y, height, rows, row_padding), (x, width, columns, column_padding) = spans
        pixels, valid = self.source.read_patch((y, x, height, width), (rows, columns))
        planes, padding = pixels.transpose(2, 0, 1), (row_padding, column_padding)
        if any(row_padding + column_padding):
            planes = np.pad(planes, ((0, 0), *padding), mode="symmetric")
            valid = None if valid is None else np.pad(valid, padding, mode="symmetric")
        return planes.astype(np.float32, order="C"), valid

    def _compute_span(
        self, start: int, stop: int, axis: int
    ) -> tuple[int, int, int, tuple[int, int]]:
        """Return an axis's level-0 start and length, working length, and padding."""
        margin, size = MARGIN_PIXELS // CELL_PIXELS, self.source.shape[axis]
        start, stop = start - margin, stop + margin + (start - stop) % (16 // CELL_PIXELS)
        first = max(start, 0) * self.cell_size
        length = min(stop * self.cell_size, size) - first
        # A length of whole working pixels avoids interpolation, which would blur the texture.
        unit = self.cell_size // gcd(self.cell_size, CELL_PIXELS)
        length = length // unit * unit or length
        count = max(1, length * CELL_PIXELS // self.cell_size)
        before = max(-start, 0) * CELL_PIXELS
        return first, length, count, (before, (stop - start) * CELL_PIXELS - before - count)


def subsample_list[T](items: list[T], max_count: int) -> list[T]:
    """Return at most `max_count` evenly spaced `items`."""
    return [items[index] for index in sample_uniformly(len(items), max_count)] if items else []
