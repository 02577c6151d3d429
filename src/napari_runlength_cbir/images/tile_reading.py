"""Reading the tiles that `tiling` selects, adjacent ones in a single call."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .file_access import DamagedTileError
from .sample import Box, Corners, Sample
from .source import ImageSource

_MAX_STRIP_PIXELS = 1 << 19


class TileStrip(NamedTuple):
    """Tiles of equal size that lie side by side in `patch`. Only a single tile has a mask."""

    boxes: list[Box]
    patch: Sample

    @property
    def tile_shape(self) -> tuple[int, int]:
        """(h, w) of one tile, in pixels of `patch`."""
        height, width, _ = self.patch.pixels.shape
        return height, width // len(self.boxes)

    @property
    def corners(self) -> Corners:
        """(n, 2): the first row and column of each tile in `patch`."""
        return np.outer(np.arange(len(self.boxes)), (0, self.tile_shape[1]))

    @property
    def has_valid_pixels(self) -> bool:
        """False for a tile that is entirely damaged, transparent or NaN."""
        return self.patch.mask is None or bool(self.patch.mask.any())

    def split_tiles(self) -> list[Sample]:
        """Return one sample per box, with zeros for a tile that has no valid pixel."""
        return [self.patch.crop_window(corner, self.tile_shape) for corner in self.corners]


def read_tile_strips(
    source: ImageSource, boxes: NDArray[np.int64], tile_size: int
) -> Iterator[TileStrip]:
    """Read every box, evicting the file's decoded tiles after each row.

    Parameters
    ----------
    source : ImageSource
        The image. Damage is recorded in its `warnings`.
    boxes : ndarray of int64
        (n, 4) level-0 boxes of one size, in row-major order.
    tile_size : int
        Length of a tile's longer side, in pixels.

    Yields
    ------
    TileStrip
        The boxes in order. Their pixels are those of reading each box alone.
    """
    for top, group in groupby(map(tuple, boxes.tolist()), itemgetter(0)):
        row: list[Box] = list(group)
        _, left, height, width = row[0]
        scale = max(height, width) / tile_size
        shape = (max(1, round(height / scale)), max(1, round(width / scale)))
        max_count = _MAX_STRIP_PIXELS // tile_size**2 if source.is_exact_read(row[0], shape) else 1
        for run in _split_into_runs(row, max_count):
            yield from _read_run(source, run, shape, source.mpp and source.mpp * scale)
        # Early eviction reuses memory that is still in the CPU cache, and spares a viewer's tiles.
        source.evict_tiles((top - height, left, 2 * height, row[-1][1] + width - left))


def _split_into_runs(row: list[Box], max_count: int) -> list[list[Box]]:
    """Group adjacent boxes, at most `max_count` at a time."""
    runs = [row[:1]]
    for box in row[1:]:
        if len(runs[-1]) < max_count and box[1] == runs[-1][-1][1] + box[3]:
            runs[-1].append(box)
        else:
            runs.append([box])
    return runs


def _read_run(
    source: ImageSource, run: list[Box], shape: tuple[int, int], spacing: float | None
) -> list[TileStrip]:
    """Read adjacent boxes as one strip or, if any pixel is invalid, as one strip each."""
    create_sample = partial(
        Sample, kind=source.kind, value_range=source.value_range, spacing=spacing
    )
    if len(run) > 1:
        with suppress(DamagedTileError):
            span, strip_shape = (*run[0][:3], len(run) * run[0][3]), (shape[0], len(run) * shape[1])
            pixels, mask = source.read_patch(span, strip_shape, skip_damaged=False)
            if mask is None:
                return [TileStrip(run, create_sample(pixels, None))]
    return [TileStrip([box], create_sample(*source.read_patch(box, shape))) for box in run]
