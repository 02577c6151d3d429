"""The cell classifier: kernel ridge regression on the strokes, then self-training on the image.

Scores are (cells, classes), and sum to 0 over the classes. The difference between the scores of two
classes is about 1 in the interior of a region, and 0 on their border.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..search.sampling import sample_uniformly
from .cell_grid import CONTEXT_MARGIN
from .corrections import Corrections, fit_corrections
from .examples import Examples, IndexArray
from .feature_space import FeatureSpace
from .pooling import pool_cells
from .self_training import SelfTraining, fit_student
from .similarity import compute_similarities, evaluate_expansion
from .texture_kernels import FloatArray

_RIDGE = 0.01  # per example of the same class, so that every class has the same total weight
_SELF_TRAINING = SelfTraining(
    teacher_weight=0.28,
    sharpness=14.0,
    anchor_weight=0.017,
    ridge=1.3e-4,
    prior_weight=0.012,
    novelty_weight=0.17,
)
_SAMPLE_CELLS_PER_CLASS = 512
_SMOOTHING_SIGMA = 1.1  # cells, at a relative stroke extent of 1
_SMOOTHING_EXPONENT = 0.75


def compute_margins(scores: FloatArray) -> FloatArray:
    """Return the (n,) lead of the highest of (n, classes) `scores` over the next."""
    second, best = np.sort(scores, axis=1)[:, -2:].T
    return np.asarray(best - second)


def encode_targets(labels: IndexArray, class_count: int) -> FloatArray:
    """Return the (n, class_count) centred one-hot scores of (n,) `labels`."""
    return np.eye(class_count, dtype=np.float32)[labels] - np.float32(1 / class_count)


def fit_teacher(
    points: FloatArray, labels: IndexArray, targets: FloatArray, ridge: float = _RIDGE
) -> FloatArray:
    """Return the (n, classes) weights of class-balanced kernel ridge regression on `points`."""
    gram = compute_similarities(points, points)
    counts = np.bincount(labels)
    weights = np.linalg.solve(gram + np.diag(np.float32(ridge * counts[labels])), targets)
    # The ridge shrinks the scores; the gain restores their scale.
    fitted, balance = gram @ weights, 1 / counts[labels, None]
    gain = (balance * targets * targets).sum() / max((balance * targets * fitted).sum(), 1e-9)
    return np.asarray(weights * min(gain, 4.0), np.float32)


@dataclass(frozen=True, eq=False)
class CellClassifier:
    """A kernel expansion in one image's feature space, with local corrections around the strokes.

    Attributes
    ----------
    space
        Maps contexts to the points that the other attributes hold.
    centers, weights, bias
        (m, width), (m, classes) and (classes,).
    examples
        The annotated cells.
    corrections
        For those among them that the expansion alone classifies with too small a margin.
    """

    space: FeatureSpace
    centers: FloatArray
    weights: FloatArray
    bias: FloatArray
    examples: Examples | None = None
    corrections: Corrections | None = None

    def compute_scores(self, contexts: FloatArray) -> FloatArray:
        """Return the (n, classes) scores of (n, width) `contexts`, without local corrections."""
        return self._score_points(self.space.transform_contexts(contexts))

    def _score_points(self, points: FloatArray) -> FloatArray:
        return evaluate_expansion(points, self.centers, self.weights) + self.bias

    def compute_tile_scores(self, contexts: FloatArray, origin: tuple[int, int]) -> FloatArray:
        """Return the smoothed scores of the (h, w, width) `contexts` at cell `origin`.

        The result is (rows, columns, classes), and keeps one cell of the contexts' margin.
        """
        height, width, _ = contexts.shape
        points = self.space.transform_contexts(contexts)
        scores = self._score_points(points.reshape(height * width, -1)).reshape(height, width, -1)
        if self.corrections is not None:
            self.corrections.correct_scores(scores, points, origin)
        radius = CONTEXT_MARGIN - 1
        sigma = _SMOOTHING_SIGMA * self.space.relative_extent**_SMOOTHING_EXPONENT
        rows, columns = range(radius, height - radius), range(radius, width - radius)
        smoothed = np.empty((len(rows), len(columns), scores.shape[2]), np.float32)
        pool_cells(scores, rows, columns, sigma, radius, smoothed)
        return smoothed

    def fit_local_corrections(self, examples: Examples) -> CellClassifier:
        """Return this classifier, corrected on the cells near and like its worst `examples`."""
        scores = self._score_points(examples.features)
        corrections = fit_corrections(examples, scores, self.space.relative_extent)
        return replace(self, examples=examples, corrections=corrections)


def train_classifier(
    space: FeatureSpace,
    contexts: FloatArray,
    examples: Examples,
    class_count: int,
    prior: CellClassifier | None = None,
) -> CellClassifier:
    """Train on an image's own strokes.

    Parameters
    ----------
    space
        The feature space. With a `prior`, it is the prior's.
    contexts
        (n, width) a sample of the image's cells.
    examples
        The annotated cells, whose features are contexts.
    class_count
        The number of classes.
    prior
        A classifier from other images, whose errors the examples correct.

    Returns
    -------
    CellClassifier
        The self-trained classifier, with local corrections.
    """
    rows = sample_uniformly(len(contexts), _SAMPLE_CELLS_PER_CLASS * class_count)
    points = space.transform_contexts(contexts[rows])
    examples = examples._replace(features=space.transform_contexts(examples.features))
    targets = encode_targets(examples.labels, class_count)
    anchors, labels = examples.features, examples.labels
    if prior is not None:
        targets -= prior._score_points(anchors)
    scores = evaluate_expansion(points, anchors, fit_teacher(anchors, labels, targets))
    if prior is not None:
        scores += prior._score_points(points)
    student = fit_student(points, scores, anchors, labels, _SELF_TRAINING)
    return CellClassifier(space, *student).fit_local_corrections(examples)
