"""Self-training, which moves a decision boundary to where an image has few cells."""

from typing import NamedTuple

import numpy as np

from ..search.sampling import sample_stratified, sample_uniformly
from .examples import IndexArray
from .similarity import compute_similarities, measure_nearest_distances
from .texture_kernels import FloatArray

_LANDMARK_COUNT = 32
_ANCHOR_LANDMARK_COUNT = 48
_ITERATION_COUNT = 10
_NOVELTY_FLOOR = 0.05  # A flat colour has no novelty, and its logarithm must stay bounded.


class SelfTraining(NamedTuple):
    """The constants of `fit_student`.

    Attributes
    ----------
    teacher_weight
        The fraction of the teacher's scores in the scores that are sharpened.
    sharpness
        The factor on the scores before the softmax.
    anchor_weight
        The weight of all anchors together, relative to all unlabelled cells.
    ridge
        The regularization of the student's weights.
    prior_weight
        The factor on the log of each class's fraction, which keeps a rare class from spreading.
    novelty_weight
        The penalty on the log of the mean distance from a class's cells to the nearest anchor.
        A class that claims cells unlike every anchor has usually spread too far.
    """

    teacher_weight: float
    sharpness: float
    anchor_weight: float
    ridge: float
    prior_weight: float
    novelty_weight: float


class Student(NamedTuple):
    """A kernel expansion: (m, width) centres, (m, classes) weights and a (classes,) bias."""

    centers: FloatArray
    weights: FloatArray
    bias: FloatArray


def compute_probabilities(scores: FloatArray, sharpness: float) -> FloatArray:
    """Return the softmax of (classes, n) `scores` times `sharpness`."""
    odds = np.exp(np.maximum(sharpness * (scores - scores.max(axis=0)), -30))
    return np.asarray(odds / odds.sum(axis=0))


def fit_student(
    points: FloatArray,
    teacher_scores: FloatArray,
    anchors: FloatArray,
    anchor_labels: IndexArray,
    settings: SelfTraining,
) -> Student:
    """Fit a smooth classifier to its own sharpened predictions on unlabelled cells.

    Parameters
    ----------
    points, teacher_scores
        (n, width) unlabelled cells, and their (n, classes) initial scores.
    anchors, anchor_labels
        (m, width) labelled cells and their (m,) classes, which stay fixed.
    settings
        The constants.

    Returns
    -------
    Student
        The self-trained scores, plus a least-squares fit of the teacher's fraction.
    """
    (count, class_count), teacher_weight = teacher_scores.shape, settings.teacher_weight
    selected = sample_stratified(anchor_labels, max(_ANCHOR_LANDMARK_COUNT, 4 * class_count))
    centers = np.vstack([points[sample_uniformly(count, _LANDMARK_COUNT)], anchors[selected]])
    design = compute_similarities(np.vstack([points, anchors]), centers)
    anchor_weights = settings.anchor_weight / class_count / np.bincount(anchor_labels)
    row_weights = np.concatenate([np.full(count, 1 / count), anchor_weights[anchor_labels]])
    row_weights = np.asarray(row_weights / row_weights.sum(), np.float32)
    mean = row_weights @ design
    design -= mean
    weighted = design * row_weights[:, None]
    gram = (design.T @ weighted).astype(np.float64) + settings.ridge * np.eye(len(centers))
    inverse = np.linalg.inv(gram).astype(np.float32)
    novelty = np.full(len(design), _NOVELTY_FLOOR, np.float32)
    novelty[:count] += measure_nearest_distances(points, anchors)
    # Classes come first below, because NumPy reduces over a short last axis slowly.
    targets = np.empty((class_count, len(design)), np.float32)
    targets[:, count:] = np.eye(class_count)[anchor_labels].T
    scores = teacher = np.ascontiguousarray(teacher_scores.T)
    for _ in range(_ITERATION_COUNT):
        targets[:, :count] = compute_probabilities(scores, settings.sharpness)
        fractions = targets @ row_weights
        weights = (1 - teacher_weight) * (targets @ weighted) @ inverse
        mean_novelty = targets @ (row_weights * novelty) / fractions
        prior = settings.prior_weight * np.log(fractions + np.float32(1e-3))
        prior -= settings.novelty_weight * np.log(mean_novelty)
        offset = (1 - teacher_weight) * (fractions - 1 / class_count) + prior - prior.mean()
        scores = teacher_weight * teacher + offset[:, None]
        scores += weights @ design[:count].T
    targets[:, :count] = teacher + 1 / class_count
    weights += teacher_weight * (targets @ weighted) @ inverse
    offset += teacher_weight * (targets @ row_weights - 1 / class_count)
    return Student(centers, np.ascontiguousarray(weights.T), offset - weights @ mean)
