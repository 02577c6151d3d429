"""Training examples: the features of the cells under the strokes."""

from collections.abc import Callable, Hashable, Sequence
from itertools import compress
from threading import Event
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..concurrency import map_ordered
from ..images.tile_cache import TileIndex
from ..search.sampling import sample_stratified
from .cell_grid import CELL_PIXELS, CONTEXT_MARGIN, TILE_CELLS, CellGrid
from .feature_map import INVALID_CODE, FeatureTile
from .strokes import InsufficientStrokesError, SegmentClass, Strokes
from .texture_kernels import CodeArray, FloatArray

_MIN_EXAMPLES_PER_CLASS = 8

type IndexArray = NDArray[np.intp]


class Examples(NamedTuple):
    """Annotated cells.

    Attributes
    ----------
    cells
        (n, 2) their rows and columns.
    labels
        (n,) their class indices.
    features
        (n, width) their features.
    color_codes
        (n,) the colour code of an annotated pixel in each.
    """

    cells: IndexArray
    labels: IndexArray
    features: FloatArray
    color_codes: CodeArray

    def select_rows(self, rows: IndexArray) -> Examples:
        """Return the examples at the indices `rows`."""
        return Examples(
            self.cells[rows], self.labels[rows], self.features[rows], self.color_codes[rows]
        )


class ExampleCollector:
    """Samples the annotated cells of one image, and caches them by tile. Any thread may use it.

    Parameters
    ----------
    grid
        The image's cells.
    get_tile
        Returns a tile's context.
    max_count
        The maximum number of examples, unless that is too few for the number of classes.
    """

    def __init__(
        self, grid: CellGrid, get_tile: Callable[[TileIndex], FeatureTile], max_count: int
    ) -> None:
        self._grid, self._get_tile, self._max_count = grid, get_tile, max_count
        self._previous: dict[Hashable, Examples] = {}

    def collect_examples(self, strokes: Strokes, stop: Event | None = None) -> Examples:
        """Sample equally from each class of `strokes`, and from each tile of a class.

        The labels index `strokes.classes`, which is not empty. Invalid pixels give no example.
        """
        max_count = max(self._max_count, _MIN_EXAMPLES_PER_CLASS * len(strokes.classes))
        tiles = {
            (tile, max_count, strokes.identify_tile(self._grid, tile)): tile
            for tile in strokes.select_tiles(self._grid) or [(0, 0)]
        }
        previous = self._previous
        missing = [key for key in tiles if key not in previous]
        sampled = map_ordered(
            lambda key: self._sample_tile(strokes, tiles[key], max_count), missing, stop=stop
        )
        known = previous | dict(zip(missing, sampled, strict=True))
        self._previous = {key: known[key] for key in tiles}
        parts = [known[key] for key in tiles]
        examples = Examples(*(np.concatenate(field) for field in zip(*parts, strict=True)))
        tile_indices = np.repeat(np.arange(len(parts)), [len(part.labels) for part in parts])
        return examples.select_rows(select_balanced(examples.labels, tile_indices, max_count))

    def _sample_tile(self, strokes: Strokes, tile: TileIndex, max_count: int) -> Examples:
        class_count = len(strokes.classes)
        indices, cell_pixels = strokes.rasterize_tile(self._grid, tile)
        context, color_codes = self._get_tile(tile)
        context = context[CONTEXT_MARGIN:-CONTEXT_MARGIN, CONTEXT_MARGIN:-CONTEXT_MARGIN]
        ys, xs = np.divmod(np.flatnonzero(indices != 0), indices.shape[1])
        keys = (ys // cell_pixels * TILE_CELLS + xs // cell_pixels) * class_count
        keys += indices[ys, xs] - 1
        keys, first = np.unique(keys, return_index=True)
        cells, labels = np.divmod(keys, class_count)
        rows, columns = np.divmod(cells, TILE_CELLS)
        height, width = color_codes.shape
        code_rows = (ys[first] * CELL_PIXELS // cell_pixels + 1).clip(max=height - 1)
        code_columns = (xs[first] * CELL_PIXELS // cell_pixels + 1).clip(max=width - 1)
        codes = color_codes[code_rows, code_columns]
        is_inside = (rows < len(context)) & (columns < context.shape[1])
        used = np.flatnonzero(is_inside & (codes != INVALID_CODE))
        used = used[sample_stratified(labels[used], max_count)]
        rows, columns = rows[used], columns[used]
        positions = np.column_stack([rows, columns]) + np.array(tile) * TILE_CELLS
        return Examples(positions, labels[used], context[rows, columns], codes[used])


def select_balanced(labels: IndexArray, groups: IndexArray, max_count: int) -> IndexArray:
    """Return at most `max_count` indices, equally from each label and from each of its groups."""
    if len(labels) <= max_count:
        return np.arange(len(labels))
    quotas = np.bincount(labels[sample_stratified(labels, max_count)])
    selected = []
    for label in np.flatnonzero(quotas):
        members = np.flatnonzero(labels == label)
        selected.append(members[sample_stratified(groups[members], quotas[label])])
    return np.sort(np.concatenate(selected))


def drop_empty_classes(
    classes: Sequence[SegmentClass], labels: IndexArray
) -> tuple[tuple[SegmentClass, ...], IndexArray]:
    """Return the `classes` that occur in `labels`, and the new index of each class, or -1.

    A class has no example if its strokes were painted over, or lie on invalid pixels.
    """
    is_present = np.bincount(labels, minlength=len(classes)) > 0
    present = tuple(compress(classes, is_present))
    if len(present) < 2:
        raise InsufficientStrokesError(
            f"The strokes of class {classes[int(is_present.argmin())].name!r} are covered by other "
            "classes, or lie on transparent or NaN pixels. Annotate at least 2 classes."
        )
    return present, np.where(is_present, is_present.cumsum() - 1, -1)


def is_on_background(grid: CellGrid, examples: Examples) -> bool:
    """Return whether most examples of some class lie outside the tissue."""
    ys, xs = ((examples.cells + 0.5) * grid.cell_size).T
    votes = np.where(grid.tissue.contains_points(ys, xs), -1, 1)
    return bool((np.bincount(examples.labels, votes) > 0).any())
