"""The similarity of an image's windows to the query regions, corrected by the user's marks."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ..images.sample import Mask
from ..jit import kernel
from ..search.kernel_regression import Points, fit_kernel_regression
from ..search.metric_learning import fit_projection
from ..search.ranker import FeatureLayout, TrainingSet
from ..search.sampling import sample_uniformly
from ..search.unit_vectors import compute_similarity, normalize_rows
from ..search.whitening import find_nearest_neighbours
from ..signatures.method import Signatures
from .block_scheduler import Scores
from .window_embeddings import Vectors

type _PointScorer = Callable[[Points], Points]

_INT8_SCALE = 127  # the length of a quantized unit vector
_PROJECTION_HEIGHT = 0.1
_LANDMARK_COUNT = 512
_NEIGHBOR_COUNT = 10
_KERNEL_SHARPNESS = 16
_SHRINKAGE = 1.5
_MAX_SELF_SIMILARITY = 0.85  # A homogeneous region would otherwise exclude its own boundary.
_MARK_BANDWIDTH = 0.8  # as a squared distance between unit vectors


def fit_window_embedding(
    layout: FeatureLayout, sample: Signatures
) -> Callable[[Signatures], Vectors]:
    """Learn a metric from a sample of windows.

    Parameters
    ----------
    layout
        The features of the signatures.
    sample
        (n, features) signatures from across the image.

    Returns
    -------
    callable
        Maps signatures to int8 vectors of length about 127.
    """
    unlabelled = np.full(len(sample), -1)
    training_set = TrainingSet(layout, sample, unlabelled, np.arange(len(sample)), unlabelled)
    # The map uses angles about the mean window, however few windows there are.
    projection = fit_projection(training_set, use_labels=False)
    # The vectors are rounded to int8, so the projection does not need float64.
    centre, axes = projection.centre.astype(np.float32), projection.axes.astype(np.float32)
    projection = replace(projection, centre=centre, axes=axes, height=np.array(_PROJECTION_HEIGHT))
    landmark_signatures = sample[sample_uniformly(len(sample), _LANDMARK_COUNT)]
    landmarks = projection.compute_directions(landmark_signatures).astype(np.float32)
    neighbors = find_nearest_neighbours(landmarks, min(_NEIGHBOR_COUNT, len(landmarks) // 12))
    targets = _SHRINKAGE * (landmarks + landmarks[neighbors].sum(axis=1)) / (1 + neighbors.shape[1])

    def embed_signatures(signatures: Signatures) -> Vectors:
        # A small window is noisy, so it is shrunk towards the landmarks that it resembles.
        points = projection.compute_directions(signatures).astype(np.float32)
        weights = compute_similarity(points, landmarks, _KERNEL_SHARPNESS)
        points = normalize_rows(points + weights @ targets / weights.sum(axis=1, keepdims=True))
        return np.asarray(np.rint(points * _INT8_SCALE), np.int8)

    return embed_signatures


def create_score_function(
    regions: Sequence[Vectors], relevant: Vectors, irrelevant: Vectors
) -> Callable[[Vectors], Points]:
    """Build the function that scores windows.

    Parameters
    ----------
    regions
        For each query region, the (n, d) vectors of its windows.
    relevant, irrelevant
        The vectors of the marked windows.

    Returns
    -------
    callable
        Maps (n, d) vectors to (n,) scores: about 1 for windows like a region or a relevant mark,
        and about 0 for unrelated ones.
    """
    region_points = [_dequantize_vectors(vectors) for vectors in regions]
    score = _create_cosine_scorer(region_points)
    if len(relevant) + len(irrelevant):
        marks = _dequantize_vectors(relevant), _dequantize_vectors(irrelevant)
        score = _add_mark_correction(score, np.vstack(region_points), *marks)
    return lambda vectors: score(_dequantize_vectors(vectors))


@kernel()
def smooth_scores(scores: Scores, is_interpolated: Mask) -> Scores:
    """Filter scores with a separable 1-3-1 kernel that ignores NaN.

    Parameters
    ----------
    scores
        (rows, columns), NaN for a cell without a score.
    is_interpolated
        (rows, columns), true for the cells without a score that take that of their neighbours.

    Returns
    -------
    numpy.ndarray
        (rows, columns) from 0 to 1. Other cells without a score are 0.
    """
    row_count, column_count = scores.shape
    smoothed = np.empty((row_count, column_count), np.float32)
    for y in range(row_count):
        for x in range(column_count):
            weighted_sum, weight_sum = 0.0, 1e-9
            if is_interpolated[y, x] or not np.isnan(scores[y, x]):
                for i in range(max(y - 1, 0), min(y + 2, row_count)):
                    for j in range(max(x - 1, 0), min(x + 2, column_count)):
                        if not np.isnan(scores[i, j]):
                            weight = (3 if i == y else 1) * (3 if j == x else 1)
                            weighted_sum += weight * scores[i, j]
                            weight_sum += weight
            smoothed[y, x] = min(max(weighted_sum / weight_sum, 0.0), 1.0)
    return smoothed


def _dequantize_vectors(vectors: Vectors) -> Points:
    return np.asarray(vectors * np.float32(1 / _INT8_SCALE))


def _create_cosine_scorer(regions: Sequence[Points]) -> _PointScorer:
    """Score by the cosine to the nearest region's mean, relative to that region's own median."""
    means = normalize_rows(np.stack([points.mean(axis=0) for points in regions]))
    medians = np.array(
        [np.median(points @ mean) for points, mean in zip(regions, means, strict=True)]
    )
    axes = (means.T / medians.clip(0.1, _MAX_SELF_SIMILARITY)).astype(np.float32)
    return lambda points: (points @ axes).max(axis=1)


def _add_mark_correction(
    score: _PointScorer, region_points: Points, relevant: Points, irrelevant: Points
) -> _PointScorer:
    """Add a regression of the residuals at the marks. It is zero far from them."""
    anchors = region_points[sample_uniformly(len(region_points), 16)]
    residuals = np.concatenate(
        [np.zeros(len(anchors)), (1 - score(relevant)).clip(0), (-score(irrelevant)).clip(max=0)]
    )
    training_points = np.vstack([anchors, relevant, irrelevant])
    correction = fit_kernel_regression(training_points, residuals, _MARK_BANDWIDTH)
    return lambda points: score(points) + correction(points)
