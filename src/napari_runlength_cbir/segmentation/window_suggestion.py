"""Labelling windows by stored signatures, for a store whose images are unavailable."""

from collections.abc import Callable
from dataclasses import replace
from threading import Event

import numpy as np
from numpy.typing import NDArray

from ..concurrency import ProgressCallback
from ..errors import CbirError
from ..images.sample import Box
from ..images.source import ImageSource
from ..images.tiling import snap_scale
from ..limits import MAX_MAP_CELLS
from ..mapping.block_scheduler import BlockScheduler, Scores
from ..mapping.maps import LabelMap
from ..mapping.window_embeddings import BlockCache, WindowEmbeddings
from ..mapping.window_grid import (
    WindowGrid,
    compute_coarse_tissue_mask,
    estimate_region_width,
    select_window_size,
)
from ..search.blas import limit_blas_threads
from ..search.kernel_regression import fit_kernel_regression
from ..search.ranker import TrainingSet
from ..search.rankers.labels import fit_label_projection
from ..search.sampling import sample_stratified, sample_uniformly
from ..signatures.method import Signatures
from ..store.sample_extraction import DEFAULT_TILE_SIZE
from ..store.store import Store

_MAX_EXAMPLES = 1500
_KERNEL_VARIANCE = 0.75  # a squared distance between unit vectors
_MIN_TISSUE_FRACTION = 0.9  # A window that is half background resembles fat.
_MIN_SCORE = 0.3
_MIN_MARGIN = 0.25


@limit_blas_threads()
def suggest_window_labels(
    store: Store,
    names: tuple[str, ...],
    source: ImageSource,
    scale: float,
    view: Box | None,
    show: Callable[[LabelMap], object] | None,
    progress: ProgressCallback,
    stop: Event | None,
) -> LabelMap:
    """Assign to each window of tissue the label of the stored items that it resembles.

    A window stays blank if it resembles none of them, or those of two labels.

    Parameters
    ----------
    store, names
        The store and its labels.
    source, scale
        From `conform_image` of the store's settings.
    view, show, progress, stop
        As for `Finder.find`.

    Returns
    -------
    LabelMap
        One label per window.
    """
    extractor, catalog = store.settings.extractor, store.get_catalog()
    if extractor.method.context:
        raise CbirError(
            f"The method {extractor.name!r} describes outlined regions, not windows. Suggest "
            "labels from a store of the default method, or make the store's images available."
        )
    labelled = np.flatnonzero(catalog.labels.codes >= 0)
    is_selected = np.zeros(len(catalog.ids), bool)
    is_selected[labelled[sample_stratified(catalog.labels.codes[labelled], _MAX_EXAMPLES)]] = True
    window_size = _select_window_size(store, catalog.ids[is_selected], source, scale)
    grid = WindowGrid(source, extractor, snap_scale(scale), window_size)
    grid = grid.limit_cell_count(MAX_MAP_CELLS)
    tissue = grid.compute_tissue_cells(
        *compute_coarse_tissue_mask(source, scale), _MIN_TISSUE_FRACTION
    )
    if not tissue.any():
        raise CbirError("The image has no tissue that is wide enough to label.")
    examples = store.sample_training_data(is_selected)
    windows = WindowEmbeddings(
        grid, tissue, lambda sample: _fit_labeler(examples, names, sample), BlockCache(0), stop
    )

    def create_map(scores: Scores, done: float) -> LabelMap:
        labels = np.fmax(scores, 0).astype(np.uint8)
        return LabelMap(labels, names, grid.step, grid.window_size, source, done)

    return BlockScheduler(windows, np.asarray, create_map, show, progress, stop).score_windows(view)


def _select_window_size(
    store: Store, ids: NDArray[np.int64], source: ImageSource, scale: float
) -> int:
    """Match the window to the examples' median width, up to that of a tile."""
    resolution, widths = store.settings.resolution, []
    for item in store.items(ids[sample_uniformly(len(ids), 25)]):
        pixel_size = item.mpp / resolution if item.mpp and resolution else 1
        widths.append(estimate_region_width(store.read_region(item)) * pixel_size)
    # A tile is slightly under its nominal size if the scale was rounded.
    width = min(1.05 * float(np.median(widths)), DEFAULT_TILE_SIZE)
    return select_window_size(width, source, scale)


def _fit_labeler(
    examples: TrainingSet, names: tuple[str, ...], sample: Signatures
) -> Callable[[Signatures], NDArray[np.float32]]:
    """Return the function from signatures to 1 + the index in `names`, or 0."""
    # The image's own windows show how its tissue varies, which a few examples cannot.
    signatures = np.vstack([examples.signatures, sample])
    missing = np.full(len(signatures), -1)
    project = fit_label_projection(
        replace(
            examples, signatures=signatures, labels=missing, groups=missing + 1, categories=missing
        )
    )
    codes = np.array([examples.label_names.index(name) for name in names])
    targets = (examples.labels[:, None] == codes).astype(np.float32)
    points = project(examples.signatures).astype(np.float32)
    compute_scores = fit_kernel_regression(points, targets, _KERNEL_VARIANCE)

    def label_windows(windows: Signatures) -> NDArray[np.float32]:
        scores = compute_scores(project(windows).astype(np.float32))
        second, best = np.sort(scores, axis=1)[:, -2:].T
        is_confident = (best >= _MIN_SCORE) & (best - second >= _MIN_MARGIN)
        return np.where(is_confident, scores.argmax(axis=1) + 1, 0).astype(np.float32)

    return label_windows
