"""The choice of where the next stroke would help most."""

import numpy as np

from .classifier import compute_margins
from .inference import PixelClassifier
from .similarity import compute_squared_distances, measure_nearest_distances

_MAX_CANDIDATES = 1536
_SIMILARITY_RATE = 1.5
_NOVELTY_FACTOR = 6  # times the median squared distance to the annotated cells: entirely novel
_NEIGHBORHOOD_CELLS = 2.5
_MIN_SEPARATION_CELLS = 8


def rank_uncertain_points(pixel_classifier: PixelClassifier, count: int) -> list[tuple[int, int]]:
    """Return up to `count` level-0 (y, x) points, best first.

    A point ranks high if the cells around it have a small score margin, if it is unlike every
    annotated cell, and if many other uncertain cells resemble it. Averaging over a neighbourhood
    excludes mere borders between confident regions.
    """
    feature_map, classifier = pixel_classifier.feature_map, pixel_classifier.classifier
    selected = np.random.default_rng(0).permutation(len(feature_map.sample_cells))[:_MAX_CANDIDATES]
    cells, points = feature_map.sample_cells[selected], feature_map.sample_context[selected]
    uncertainty = np.square(1 - compute_margins(classifier.compute_scores(points)).clip(0, 1))
    points = classifier.space.transform_contexts(points)
    if (examples := classifier.examples) is not None:
        novelty = np.square(measure_nearest_distances(points, examples.features))
        novelty = (novelty / (_NOVELTY_FACTOR * np.median(novelty) + 1e-9)).clip(max=1)
        uncertainty = (uncertainty + novelty) * novelty
    squared = sum(np.square(axis[:, None] - axis) for axis in cells.T.astype(np.float32))
    neighbors = np.exp(np.maximum(-0.5 * squared / _NEIGHBORHOOD_CELLS**2, -30))
    # Dividing by the typical neighbourhood, not each point's own, ranks isolated specks low.
    sizes = neighbors.sum(axis=1)
    uncertainty = neighbors @ uncertainty / np.maximum(sizes, np.median(sizes)) + 1e-6
    similarities = np.exp(-_SIMILARITY_RATE * compute_squared_distances(points, points).clip(0, 9))
    utility = uncertainty * np.sqrt(similarities @ uncertainty)
    grid = pixel_classifier.grid
    separation = max(_MIN_SEPARATION_CELLS, max(grid.shape) / 20)
    suggestions: list[tuple[int, int]] = []
    for index in np.argsort(-utility, stable=True):
        if utility[index] < 0:
            continue
        center = (cells[index] + 0.5) * grid.cell_size
        y, x = np.minimum(center, np.array(grid.source.shape) - 1).astype(int).tolist()
        if not pixel_classifier.strokes.contains_point(y, x):
            suggestions.append((y, x))
            utility[np.square(cells - cells[index]).sum(axis=1) < separation**2] = -1
        if len(suggestions) == count:
            break
    return suggestions
