"""Local corrections: a stroke that the classifier doubts changes the similar cells near it."""

from typing import NamedTuple

import numpy as np

from .examples import Examples, IndexArray
from .similarity import compute_similarities
from .texture_kernels import FloatArray

_RADIUS = 28  # cells, at a relative stroke extent of 1
_RADIUS_EXPONENT = 0.5
_KERNEL_SLOPE = 3.0
_RIDGE = 0.1
_POOLING_GAINS = (1.0, 1.4, 1.1)
_SCORE_GAIN = 0.85
_TARGET_MARGIN = 1.13
_OVERSHOOT = 1.35  # A stroke marks the middle of an error, whose edges must change too.
_BATCH_SIZE = 256


class Corrections(NamedTuple):
    """A kernel expansion over position, features and scores.

    Attributes
    ----------
    cells, centers, weights
        (n, 2), (n, width + classes) and (n, classes), of the doubted examples.
    radius
        The distance in cells at which their effect ends.
    """

    cells: IndexArray
    centers: FloatArray
    weights: FloatArray
    radius: int

    def correct_scores(
        self, scores: FloatArray, points: FloatArray, origin: tuple[int, int]
    ) -> None:
        """Update the (h, w, classes) `scores` of (h, w, width) `points` at cell `origin`."""
        rows, columns = (
            _compute_proximity(origin[i] + np.arange(size), self.cells[:, i], self.radius)
            for i, size in enumerate(points.shape[:2])
        )
        near = np.flatnonzero(rows.any(axis=0) & columns.any(axis=0))
        if not len(near):
            return
        points = _append_scores(points, scores)
        for start in range(0, len(near), _BATCH_SIZE):
            batch = near[start : start + _BATCH_SIZE]
            ys, xs = (np.flatnonzero(axis[:, batch].any(axis=1)) for axis in (rows, columns))
            window = slice(ys[0], ys[-1] + 1), slice(xs[0], xs[-1] + 1)
            kernels = compute_similarities(
                points[window].reshape(-1, points.shape[2]), self.centers[batch], _KERNEL_SLOPE
            ).reshape(*scores[window].shape[:2], -1)
            kernels *= columns[window[1], batch]
            scores[window] += kernels @ (rows[window[0], batch, None] * self.weights[batch])


def fit_corrections(examples: Examples, scores: FloatArray, relative_extent: float) -> Corrections:
    """Fit the corrections that raise the margins of `examples` from their (n, classes) `scores`.

    `relative_extent` is that of `FeatureSpace`.
    """
    rows = np.arange(len(scores))
    label_scores = scores[rows, examples.labels]
    shortfalls = np.maximum(_TARGET_MARGIN - (label_scores[:, None] - scores), 0)
    shortfalls[rows, examples.labels] = 0
    residuals = -shortfalls / 2
    residuals[rows, examples.labels] = shortfalls.max(axis=1) / 2
    is_active = shortfalls.any(axis=1)
    cells, centers = examples.cells[is_active], _append_scores(examples.features, scores)[is_active]
    radius = round(_RADIUS * relative_extent**_RADIUS_EXPONENT)
    gram = compute_similarities(centers, centers, _KERNEL_SLOPE)
    for axis in cells.T:
        gram *= _compute_proximity(axis, axis, radius)
    gram[np.diag_indices_from(gram)] += _RIDGE
    weights = _OVERSHOOT * np.linalg.solve(gram, residuals[is_active])
    return Corrections(cells, centers, weights.astype(np.float32), radius)


def _append_scores(points: FloatArray, scores: FloatArray) -> FloatArray:
    """Reweight the pooling scales of (..., width) `points`, and append their `scores`."""
    extended = np.concatenate([points, scores], axis=-1)
    counts = [points.shape[-1] // len(_POOLING_GAINS)] * len(_POOLING_GAINS) + [scores.shape[-1]]
    extended *= np.array([*_POOLING_GAINS, _SCORE_GAIN], np.float32).repeat(counts)
    return extended


def _compute_proximity(first: IndexArray, second: IndexArray, radius: int) -> FloatArray:
    """Return a compactly supported, positive definite kernel of two sets of cell coordinates."""
    distances = np.arange(radius + 1) / radius
    profile = np.asarray((1 - distances) ** 3 * (1 + 3 * distances), np.float32)
    return profile.take(np.abs(first[:, None] - second), mode="clip")
