"""Evaluation of a classifier at any set of pixels, on a fixed grid of cached tiles."""

from collections.abc import Iterator
from itertools import product
from threading import Event

import numpy as np
from numpy.typing import NDArray

from ..concurrency import map_ordered, raise_if_cancelled
from ..images.sample import Box
from ..images.tile_cache import TileIndex
from ..search.blas import limit_blas_threads
from .cell_grid import CELL_PIXELS, CONTEXT_MARGIN
from .classifier import CellClassifier
from .feature_map import INVALID_CODE, FeatureMap, FeatureTile, cache_tiles
from .interpolation import compute_taps, find_uniform_labels, interpolate_labels, interpolate_mask
from .strokes import SampleAxis, Strokes
from .texture_kernels import CodeArray, FloatArray

_SCORE_CACHE_BYTES = 24_000_000
_MAX_RETAINED_VIEW_TILES = 64  # leaves most of the retained cache to the annotated tiles
_CODE_GAIN = 2.0
_CODE_EXPONENT = 6
_MIN_CODE_WEIGHT = 0.05

type _Span = tuple[int, slice]


def fit_code_scores(codes: CodeArray, labels: NDArray[np.intp], class_count: int) -> FloatArray:
    """Fit the scores that a pixel's own colour adds, which move borders onto visible edges.

    Parameters
    ----------
    codes, labels
        (n,) the colour codes and class indices of annotated pixels.
    class_count
        The number of classes.

    Returns
    -------
    numpy.ndarray
        (INVALID_CODE + 1, class_count), weighted by how well colour alone predicts each class.
        Empty if it predicts none, as in most stained tissue, whose borders then stay smooth.
    """
    keys = codes.astype(np.intp) * class_count + labels
    counts = np.bincount(keys, minlength=(INVALID_CODE + 1) * class_count).reshape(-1, class_count)
    likelihoods = counts / np.maximum(counts.sum(axis=0), 1)
    posteriors = likelihoods / (likelihoods.sum(axis=1, keepdims=True) + 1e-9)
    accuracies = (likelihoods * posteriors).sum(axis=0)
    skills = ((class_count * accuracies - 1) / (class_count - 1)).clip(0, 1)
    # With few examples, any colour code seems to predict its class.
    weights = _CODE_GAIN * (skills * (1 - 1 / np.maximum(counts.sum(axis=0), 1))) ** _CODE_EXPONENT
    if weights.max() < _MIN_CODE_WEIGHT:
        return np.empty((0, 0), np.float32)
    is_seen = counts.any(axis=1, keepdims=True)
    return np.asarray(weights * (posteriors - 0.5) * is_seen, np.float32)


class PixelClassifier:
    """Labels the pixels of one image. A pixel's result does not depend on the others requested.

    Parameters
    ----------
    feature_map, classifier
        The image's features and the classifier of its cells.
    code_scores
        From `fit_code_scores`.
    strokes, stroke_indices
        The annotations that override the classifier, and for each of their classes, 1 + its index
        among the classifier's.
    labels_background
        Classify a slide's background too.
    """

    def __init__(
        self,
        feature_map: FeatureMap,
        classifier: CellClassifier,
        code_scores: FloatArray,
        strokes: Strokes,
        stroke_indices: list[int],
        labels_background: bool,
    ) -> None:
        self.feature_map, self.classifier, self.strokes = feature_map, classifier, strokes
        self.grid, self.labels_background = feature_map.grid, labels_background
        self._code_scores = code_scores
        self._code_range = float(np.ptp(code_scores, axis=1).max()) if code_scores.size else 0.0
        self._stroke_indices = np.array([0, *stroke_indices], np.uint8)

        def compute_score_tile(tile: TileIndex) -> FeatureTile:
            top, _, left, _ = feature_map.grid.get_tile_cells(tile)
            context, codes = feature_map.get_context_tile(tile)
            origin = top - CONTEXT_MARGIN, left - CONTEXT_MARGIN
            return FeatureTile(classifier.compute_tile_scores(context, origin), codes)

        self._get_score_tile = cache_tiles(compute_score_tile, _SCORE_CACHE_BYTES)

    def is_tile_classified(self, tile: TileIndex) -> bool:
        """Return whether a tile may have a pixel that is not background, strokes aside."""
        return self.labels_background or bool(self.grid.tissue_tiles[tile])

    def retain_features(self, box: Box, stop: Event | None = None) -> None:
        """Keep the features of a level-0 `box` cached for later classifiers, if it is small."""
        rows, columns = (
            {
                index
                for index, _ in self._split_axis(
                    box[axis] + np.arange(0.5, box[axis + 2], dtype=np.float64), axis
                )
            }
            for axis in (0, 1)
        )
        if len(rows) * len(columns) <= _MAX_RETAINED_VIEW_TILES:
            tiles = filter(self.is_tile_classified, product(sorted(rows), sorted(columns)))
            with limit_blas_threads():
                list(map_ordered(self.feature_map.retain_context_tile, tiles, stop=stop))

    def classify_points(
        self, rows: SampleAxis, columns: SampleAxis, with_confidence: bool, stop: Event | None
    ) -> tuple[CodeArray, FloatArray]:
        """Classify the level-0 pixels that contain a grid of points.

        Parameters
        ----------
        rows, columns
            The coordinates. Points outside the image are background.
        with_confidence
            Whether to compute the confidence. Otherwise it is empty.
        stop
            Cancels the work when set.

        Returns
        -------
        indices
            (rows, columns): 1 + the class index, or 0 for background.
        confidence
            (rows, columns) from 0 to 1.
        """
        indices = np.zeros((rows.size, columns.size), np.uint8)
        confidence = np.ones(indices.shape if with_confidence else (0, 0), np.float32)
        ys, xs = (np.floor(axis.compute_centers()) + 0.5 for axis in (rows, columns))

        def classify_tile(spans: tuple[_Span, _Span]) -> None:
            raise_if_cancelled(stop)
            (row, row_slice), (column, column_slice) = spans
            window = row_slice, column_slice
            if self.is_tile_classified((row, column)):
                result = self._interpolate_tile(
                    (row, column), ys[row_slice], xs[column_slice], with_confidence
                )
                indices[window] = result[0]
                if with_confidence:
                    confidence[window] = np.where(result[0], result[1].clip(0, 1), 1)
            painted = self.strokes.rasterize_indices(
                rows.select_range(row_slice), columns.select_range(column_slice)
            )
            if painted is not None:
                is_painted = painted != 0
                indices[window][is_painted] = self._stroke_indices[painted[is_painted]]
                if with_confidence:
                    confidence[window][is_painted] = 1

        jobs = product(self._split_axis(ys, 0), self._split_axis(xs, 1))
        with limit_blas_threads():
            for _ in map_ordered(classify_tile, jobs, max_pending=16, stop=stop):
                pass
        return indices, confidence

    def _split_axis(self, coordinates: NDArray[np.float64], axis: int) -> Iterator[_Span]:
        """Yield each tile index along an axis, with the slice of `coordinates` inside it."""
        size = self.grid.source.shape[axis]
        edges = np.searchsorted(coordinates, [*range(0, size, self.grid.tile_size), size])
        for index in np.flatnonzero(np.diff(edges)).tolist():
            yield index, slice(int(edges[index]), int(edges[index + 1]))

    def _interpolate_tile(
        self, tile: TileIndex, ys: NDArray[np.float64], xs: NDArray[np.float64], with_margins: bool
    ) -> tuple[CodeArray, FloatArray]:
        scores, codes = self._get_score_tile(tile)
        box = self.grid.get_tile_box(tile)
        cell_taps, pixel_taps = (
            (compute_taps(ys, step, box[0] - step), compute_taps(xs, step, box[1] - step))
            for step in (self.grid.cell_size, self.grid.cell_size / CELL_PIXELS)
        )
        labels = np.empty((len(ys), len(xs)), np.uint8)
        margins = np.empty(labels.shape if with_margins else (0, 0), np.float32)
        uniform = find_uniform_labels(scores, self._code_range)
        interpolate_labels(
            scores, uniform, cell_taps, codes, self._code_scores, pixel_taps, labels, margins
        )
        if codes.max() == INVALID_CODE:
            rows, columns = (first + (fraction >= 0.5) for first, fraction in pixel_taps)
            labels[codes[np.ix_(rows, columns)] == INVALID_CODE] = 0
        tissue, (top, left) = self.grid.tissue.crop_mask(box)
        if not (self.labels_background or tissue.all()):
            step = self.grid.tissue.step
            taps = compute_taps(ys, step, top), compute_taps(xs, step, left)
            labels *= interpolate_mask(tissue, taps)
        return labels, margins
