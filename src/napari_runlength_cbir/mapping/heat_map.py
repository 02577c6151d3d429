"""Heat maps: where else a region occurs in its own image. No store is needed."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from math import ceil
from threading import Event

import numpy as np
from numpy.typing import ArrayLike

from ..concurrency import ProgressCallback, validate_callbacks
from ..errors import ArgumentError
from ..images.loader import ImageLike, open_image_source, to_image_source
from ..images.morphology import dilate_image
from ..images.region_input import RegionLike, to_regions
from ..images.region_sampling import expand_small_region
from ..images.regions import Region
from ..images.sample import Box, Mask
from ..images.source import fit_shape
from ..limits import MAX_CACHED_WINDOW_BYTES, MAX_MAP_CELLS, MAX_MARKS, check_limit
from ..search.blas import limit_blas_threads
from ..search.ranker import FeatureLayout
from ..search.sampling import sample_uniformly
from ..signatures.methods import FeatureExtractor
from ..validation import coerce_number
from .block_scheduler import BlockScheduler, Scores
from .maps import HeatMap
from .marks import Marks
from .window_embeddings import BlockCache, WindowEmbeddings
from .window_grid import (
    WINDOW_SIZES,
    CellIndices,
    WindowGrid,
    compute_coarse_tissue_mask,
    compute_working_scale,
    estimate_region_width,
    select_window_size,
)
from .window_similarity import create_score_function, fit_window_embedding, smooth_scores

_MAX_QUERY_WINDOWS = 96  # over all regions
_WINDOW_WIDTH_FRACTION = 2 / 3  # of a region's width, so that two overlapping windows fit across
_MAX_DENSE_WINDOWS = 16_384  # Of more, only every second or third diagonal is computed.
_MAX_DIAGONAL_PERIOD = 3  # At a longer period, some pixels would lie in no window.
_MIN_TISSUE_FRACTION = 0.25  # of every region, for the map to skip the background


class Finder:
    """Computes heat maps of one image, and caches its signatures so that later maps are fast.

    It is not thread-safe.

    Parameters
    ----------
    image
        An array, a list of pyramid levels, a path or an `ImageSource`.
    mpp
        Micrometres per pixel. It overrides the image's own value.
    cache_bytes
        The maximum size of the cache, at 64 bytes per window.
    """

    def __init__(
        self, image: ImageLike, mpp: float | None = None, cache_bytes: int = MAX_CACHED_WINDOW_BYTES
    ) -> None:
        self.cache = BlockCache(int(coerce_number("cache_bytes", cache_bytes, minimum=0)))
        self.source = to_image_source(image, mpp)
        self._scale = compute_working_scale(self.source)
        self._extractor = FeatureExtractor.from_name("multiscale")
        self._tissue_cells: dict[int, Mask] = {}
        self._embeddings: dict[tuple[int, bool], tuple[WindowEmbeddings, Mask]] = {}

    @limit_blas_threads()
    def find(
        self,
        regions: RegionLike,
        *,
        relevant: ArrayLike = (),
        irrelevant: ArrayLike = (),
        window: int | None = None,
        view: Box | None = None,
        show: Callable[[HeatMap], object] | None = None,
        progress: ProgressCallback | None = None,
        stop: Event | None = None,
    ) -> HeatMap:
        """Map the similarity of each part of the image to the most similar of `regions`.

        Parameters
        ----------
        regions
            A `Region`, an `Annotation`, a box (y, x, height, width), a mask of the image's size, or
            a list of them.
        relevant, irrelevant
            (n, 2) level-0 (y, x) points that the map must include, and must exclude. Similar
            windows follow them.
        window
            32, 64, 128 or 256 working pixels. By default it is matched to the regions' width.
        view
            The level-0 box to compute first.
        show
            Receives incomplete maps while the computation runs.
        progress
            Receives the number of scored windows, their total and a message.
        stop
            Once it is set, `CancelledError` is raised. Computed signatures stay cached.

        Returns
        -------
        HeatMap
        """
        progress = validate_callbacks(progress, stop)
        if show is not None and not callable(show):
            raise ArgumentError(f"show must be a function or None, got {type(show).__name__}.")
        regions = self._prepare_regions(regions)
        marks = Marks.from_points(relevant, irrelevant, self.source.shape)
        grid = self._create_grid(regions, window)
        region_cells = [grid.find_covered_cells(region) for region in regions]
        embeddings, is_mapped = self._get_embeddings(grid, region_cells, stop)
        groups = [*_sample_query_cells(region_cells, is_mapped), *marks.get_cells(grid.step)]
        vectors = embeddings.get_vectors(np.vstack(groups), stop)
        *region_vectors, relevant_vectors, irrelevant_vectors = np.split(
            vectors, np.cumsum([len(group) for group in groups[:-1]])
        )
        score = create_score_function(region_vectors, relevant_vectors, irrelevant_vectors)

        def create_map(scores: Scores, completed_fraction: float) -> HeatMap:
            similarity = smooth_scores(scores, is_mapped & ~embeddings.selection_mask)
            marks.enforce_on(similarity, grid.step)
            return HeatMap(similarity, grid.step, grid.window_size, self.source, completed_fraction)

        scheduler = BlockScheduler(embeddings, score, create_map, show, progress, stop)
        return scheduler.score_windows(view)

    def _prepare_regions(self, regions: RegionLike) -> list[Region]:
        """Convert and validate the argument, and expand regions that are too small to describe."""
        regions = to_regions(regions, self.source.shape)
        if not regions:
            raise ArgumentError("There is no region to look for: regions is empty.")
        check_limit(len(regions), MAX_MARKS, "regions to look for")
        regions = [expand_small_region(region, self.source, self._scale) for region in regions]
        if self.source.has_alpha or self.source.dtype.kind == "f":
            for region in regions:  # `read` rejects a region that is all transparent or NaN.
                self.source.read(region.box, fit_shape(region.box[2:], 64))
        return regions

    def _create_grid(self, regions: Sequence[Region], window_size: int | None) -> WindowGrid:
        if window_size is None:
            width = float(np.median([estimate_region_width(region) for region in regions]))
            max_size = _WINDOW_WIDTH_FRACTION * width / self._scale
            window_size = select_window_size(max_size, self.source, self._scale)
        elif np.ndim(window_size) or window_size not in WINDOW_SIZES:
            choices = ", ".join(map(str, WINDOW_SIZES))
            raise ArgumentError(f"window must be one of {choices}, got {window_size!r}.")
        grid = WindowGrid(self.source, self._extractor, self._scale, int(window_size))
        return grid.limit_cell_count(MAX_MAP_CELLS)

    @cached_property
    def _tissue_mask_and_step(self) -> tuple[Mask, int]:
        return compute_coarse_tissue_mask(self.source, self._scale)

    def _get_embeddings(
        self, grid: WindowGrid, region_cells: Sequence[CellIndices], stop: Event | None
    ) -> tuple[WindowEmbeddings, Mask]:
        """Return the windows, and the cells to map: tissue, or all if a region is background."""
        size = grid.window_size
        if size not in self._tissue_cells:
            self._tissue_cells[size] = grid.compute_tissue_cells(*self._tissue_mask_and_step)
        is_tissue = self._tissue_cells[size]
        tissue_only = all(is_tissue[*c.T].mean() >= _MIN_TISSUE_FRACTION for c in region_cells)
        if (key := (size, tissue_only)) not in self._embeddings:
            is_mapped = is_tissue if tissue_only else np.ones_like(is_tissue)
            selection_mask = _select_computed_cells(is_mapped)
            feature_names = tuple(self._extractor.list_feature_names(self.source.kind))
            fit = partial(fit_window_embedding, FeatureLayout(feature_names, "learned"))
            embeddings = WindowEmbeddings(grid, selection_mask, fit, self.cache, stop)
            self._embeddings[key] = embeddings, is_mapped
        return self._embeddings[key]


def heat_map(
    image: ImageLike,
    regions: RegionLike,
    *,
    mpp: float | None = None,
    relevant: ArrayLike = (),
    irrelevant: ArrayLike = (),
    window: int | None = None,
    view: Box | None = None,
    show: Callable[[HeatMap], object] | None = None,
    progress: ProgressCallback | None = None,
    stop: Event | None = None,
) -> HeatMap:
    """Map where else in an image its `regions` occur.

    Parameters
    ----------
    image, mpp
        As for `Finder`.
    regions, relevant, irrelevant, window, view, show, progress, stop
        As for `Finder.find`.

    Returns
    -------
    HeatMap
    """
    with open_image_source(image, mpp) as source:
        return Finder(source).find(
            regions,
            relevant=relevant,
            irrelevant=irrelevant,
            window=window,
            view=view,
            show=show,
            progress=progress,
            stop=stop,
        )


def _select_computed_cells(is_mapped: Mask) -> Mask:
    """Thin out the cells of a large map, so that each still has a selected one within 3 x 3."""
    period = min(ceil(np.count_nonzero(is_mapped) / _MAX_DENSE_WINDOWS), _MAX_DIAGONAL_PERIOD)
    rows, columns = (np.arange(count) % max(period, 1) for count in is_mapped.shape)
    selection_mask: Mask = is_mapped & (rows[:, None] == columns)
    selection_mask |= is_mapped & ~dilate_image(selection_mask, 3)
    return selection_mask


def _sample_query_cells(region_cells: Sequence[CellIndices], is_mapped: Mask) -> list[CellIndices]:
    """Sample the cells of each region, without the background that a loose outline includes."""
    sample_count = max(4, _MAX_QUERY_WINDOWS // max(3, len(region_cells)))
    selected = (cells[is_mapped[*cells.T]] for cells in region_cells)
    return [cells[sample_uniformly(len(cells), sample_count)] for cells in selected]
