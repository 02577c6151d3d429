"""The lazily computed, cached features of one image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from threading import Condition, Event, Lock
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from ..concurrency import map_ordered
from ..images.sample import Mask
from ..images.tile_cache import TileIndex
from .cell_grid import CELL_PIXELS, CONTEXT_MARGIN, MARGIN_PIXELS, CellBox, CellGrid
from .color_normalization import ColorStatistics
from .image_sample import ImageSample
from .pixel_features import (
    COLOR_CODE_COUNT,
    Codebooks,
    compute_descriptors,
    fit_codebooks,
    fit_projection,
)
from .pooling import pool_cells
from .texture_kernels import CodeArray, FloatArray

INVALID_CODE = COLOR_CODE_COUNT
"""The colour code of a transparent, NaN or damaged pixel."""

POOLING_SIGMAS = (0.0, 1.5, 4.0)
"""The Gaussian deviations, in cells at texture scale 1, over which features are pooled."""

_SAMPLE_CELL_COUNT = 2048
_FEATURE_CACHE_BYTES = 96_000_000
_CONTEXT_CACHE_BYTES = 20_000_000
_RETAINED_CONTEXT_BYTES = 128_000_000


@dataclass(frozen=True, eq=False)
class FeatureEncoder:
    """The mapping from normalized pixels to the features of a cell.

    Attributes
    ----------
    codebooks
        The quantizers.
    projection
        (descriptor width, features).
    """

    codebooks: Codebooks
    projection: FloatArray


class FeatureTile(NamedTuple):
    """(rows, columns, width) cell values, and their pixels' colour codes with a 1-pixel margin."""

    values: FloatArray
    color_codes: CodeArray


def fit_encoder(
    patches: Sequence[FloatArray], stop: Event | None = None
) -> tuple[FeatureEncoder, list[FeatureTile]]:
    """Return an encoder fitted to normalized `patches`, and the descriptors of each patch."""
    codebooks = fit_codebooks(patches)
    described = list(map_ordered(lambda p: compute_descriptors(p, codebooks), patches, stop=stop))
    projection = fit_projection([values for values, _ in described], codebooks.block_sizes)
    return FeatureEncoder(codebooks, projection), [FeatureTile(*d) for d in described]


class FeatureMap:
    """The context of an image's cells, tile by tile: their features at each of `POOLING_SIGMAS`.

    Attributes
    ----------
    sample_cells, sample_context
        The (n, 2) row and column, and the (n, width) context, of a sample of tissue cells.
    get_context_tile, retain_context_tile
        Return a tile's context, with a margin of `CONTEXT_MARGIN` cells. A pass over the whole
        image does not evict a retained tile.
    """

    def __init__(
        self,
        sample: ImageSample,
        texture_scale: float,
        statistics: ColorStatistics | None = None,
        encoder: FeatureEncoder | None = None,
        stop: Event | None = None,
    ) -> None:
        self.grid, self.statistics = sample.grid, statistics or sample.statistics
        patches = sample.normalize_patches(self.statistics)
        if encoder is None:
            encoder, described = fit_encoder(patches, stop)
        else:
            describe = partial(compute_descriptors, codebooks=encoder.codebooks)
            described = [FeatureTile(*d) for d in map_ordered(describe, patches, stop=stop)]
        pooler = _ContextPooler(self.grid, self.statistics, encoder, texture_scale)
        cache = _ContextCache(pooler.pool_tile)
        self.get_context_tile, self.retain_context_tile = cache.get_tile, cache.retain_tile
        contexts = pooler.pool_sample(sample, described, cache.get_tile)
        self.sample_cells, self.sample_context = _select_sample_cells(sample, contexts)


def cache_tiles(
    compute_tile: Callable[[TileIndex], FeatureTile], max_bytes: int
) -> Callable[[TileIndex], FeatureTile]:
    """Return `compute_tile` behind a thread-safe LRU cache that computes each tile once."""
    return cached(_create_tile_cache(max_bytes), condition=Condition())(compute_tile)


def _create_tile_cache(max_bytes: int) -> LRUCache[object, FeatureTile]:
    """Return an empty cache of at most `max_bytes` of tiles."""
    return LRUCache(max_bytes, getsizeof=lambda tile: tile.values.nbytes + tile.color_codes.nbytes)


class _ContextCache:
    """Caches recent tiles, and separately those that are needed again after each stroke."""

    def __init__(self, compute_tile: Callable[[TileIndex], FeatureTile]) -> None:
        self._get_recent_tile = cache_tiles(compute_tile, _CONTEXT_CACHE_BYTES)
        self._retained, self._lock = _create_tile_cache(_RETAINED_CONTEXT_BYTES), Lock()

    def get_tile(self, tile: TileIndex) -> FeatureTile:
        """Return the context of `tile`."""
        with self._lock:
            context = self._retained.get(tile)
        return context or self._get_recent_tile(tile)

    def retain_tile(self, tile: TileIndex) -> FeatureTile:
        """Return the context of `tile`, which only other retained tiles can then evict."""
        context = self.get_tile(tile)
        with self._lock:
            self._retained[tile] = context
        return context


class _ContextPooler:
    """Computes and caches the features of tiles, and pools them across tile borders."""

    def __init__(
        self,
        grid: CellGrid,
        statistics: ColorStatistics,
        encoder: FeatureEncoder,
        texture_scale: float,
    ) -> None:
        self._grid, self._projection = grid, encoder.projection
        self._sigmas = tuple(sigma * texture_scale for sigma in POOLING_SIGMAS)
        self._sampled: dict[CellBox, FeatureTile] = {}
        sampled = self._sampled

        def compute_tile(tile: TileIndex) -> FeatureTile:
            box = grid.get_tile_cells(tile)
            if box in sampled:
                return sampled[box]
            planes, valid = grid.read_cells(box)
            normalized = statistics.normalize_planes(planes, valid)
            described = FeatureTile(*compute_descriptors(normalized, encoder.codebooks))
            return _project_patch(described, valid, box, encoder.projection)

        self._get_feature_tile = cache_tiles(compute_tile, _FEATURE_CACHE_BYTES)

    def pool_sample(
        self,
        sample: ImageSample,
        described: list[FeatureTile],
        get_tile: Callable[[TileIndex], FeatureTile],
    ) -> list[FloatArray]:
        """Return the context of each sample box. A box that is not a tile is pooled on its own."""
        jobs = zip(described, sample.patches, sample.boxes, strict=True)
        tiles = list(
            map_ordered(lambda j: _project_patch(j[0], j[1][1], j[2], self._projection), jobs)
        )
        if not self._grid.is_sample_exhaustive:
            return [
                self._pool_features(tile.values, box, box)
                for tile, box in zip(tiles, sample.boxes, strict=True)
            ]
        self._sampled.update(zip(sample.boxes, tiles, strict=True))
        indices = [next(self._grid.iterate_tiles(box)) for box in sample.boxes]
        return [tile.values for tile in map_ordered(get_tile, indices)]

    def pool_tile(self, tile: TileIndex) -> FeatureTile:
        """Return the context of a tile and its margin."""
        grid, radius = self._grid, int(3 * self._sigmas[-1]) + CONTEXT_MARGIN
        box = grid.get_tile_cells(tile)
        top, bottom = max(0, box[0] - radius), min(grid.shape[0], box[1] + radius)
        left, right = max(0, box[2] - radius), min(grid.shape[1], box[3] + radius)
        features = np.empty((bottom - top, right - left, self._projection.shape[1]), np.float32)
        for neighbor in grid.iterate_tiles((top, bottom, left, right)):
            y, y_end, x, x_end = grid.get_tile_cells(neighbor)
            y0, y1, x0, x1 = max(y, top), min(y_end, bottom), max(x, left), min(x_end, right)
            values = self._get_feature_tile(neighbor).values[y0 - y : y1 - y, x0 - x : x1 - x]
            features[y0 - top : y1 - top, x0 - left : x1 - left] = values
        context = self._pool_features(features, (top, bottom, left, right), box)
        return FeatureTile(context, self._get_feature_tile(tile).color_codes)

    def _pool_features(self, features: FloatArray, extent: CellBox, box: CellBox) -> FloatArray:
        """Pool the `features` of `extent` at the cells of `box` and of its margin."""
        rows, columns = (
            range(box[i] - extent[i] - CONTEXT_MARGIN, box[i + 1] - extent[i] + CONTEXT_MARGIN)
            for i in (0, 2)
        )
        shape = (len(rows), len(columns), len(self._sigmas), features.shape[2])
        pooled = np.empty(shape, np.float32)
        for index, sigma in enumerate(self._sigmas):
            pool_cells(features, rows, columns, sigma, int(3 * sigma), pooled[:, :, index])
        return pooled.reshape(*shape[:2], -1)


def _project_patch(
    described: FeatureTile, valid: Mask | None, box: CellBox, projection: FloatArray
) -> FeatureTile:
    """Project a patch's descriptors, and crop them and its colour codes to `box`."""
    rows, columns = box[1] - box[0], box[3] - box[2]
    descriptors, codes = described
    if valid is not None:
        codes = np.where(valid, codes, np.uint8(INVALID_CODE))
    codes = codes[MARGIN_PIXELS - 1 :, MARGIN_PIXELS - 1 :]
    features = descriptors.reshape(-1, len(projection)) @ projection
    return FeatureTile(
        features.reshape(*descriptors.shape[:2], -1)[:rows, :columns],
        codes[: rows * CELL_PIXELS + 2, : columns * CELL_PIXELS + 2].copy(),
    )


def _select_sample_cells(
    sample: ImageSample, contexts: list[FloatArray]
) -> tuple[NDArray[np.intp], FloatArray]:
    """Return the (n, 2) positions and the contexts of a random sample of tissue cells."""
    positions = [np.argwhere(mask) for mask in sample.cell_masks]
    total = sum(map(len, positions))
    is_selected = np.zeros(total, bool)
    is_selected[np.random.default_rng(0).permutation(total)[:_SAMPLE_CELL_COUNT]] = True
    selections = np.split(is_selected, np.cumsum([len(indices) for indices in positions[:-1]]))
    cells, values = [], []
    for box, context, local, selection in zip(
        sample.boxes, contexts, positions, selections, strict=True
    ):
        rows, columns = local[selection].T
        cells.append(local[selection] + box[::2])
        values.append(context[rows + CONTEXT_MARGIN, columns + CONTEXT_MARGIN])
    return np.vstack(cells), np.vstack(values)
