"""Predicting labels from signatures when some of the training labels are wrong."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..search.ranker import LabelCodes, TrainingSet
from ..search.rankers.labels import LabelProjection, fit_label_projection
from ..search.sampling import sample_stratified
from ..search.unit_vectors import compute_similarity, normalize_rows
from ..signatures.method import Signatures
from .neighbours import group_rows
from .vectors import Points

type Float64Array = NDArray[np.float64]

ERROR_RATE = 0.05
"""The prior probability that a label is wrong. All wrong labels are equally likely."""

SCORE_COUNT = 4
"""The number of scores that `LabelScorer` gives each label."""

_KERNEL_CONCENTRATION = 4
_CASE_CONCENTRATION = 4
_RIDGE = 0.3
_NEIGHBOUR_COUNT = 6
_PRIOR_WEIGHT = 0.5
_WEIGHT_PENALTY = 2
_CONFUSION_PENALTY = 5  # also of the biases, which overfit a store of few cases


@dataclass(frozen=True, eq=False)
class LabelScorer:
    """Scores for each label: kernel ridge regression, and three proximities to its examples.

    Attributes
    ----------
    projection
        Maps signatures to unit vectors.
    landmark_rows, landmarks
        The (landmarks,) rows of the training set that are retained, and their unit vectors.
    coefficients
        (landmarks, labels) regression coefficients.
    columns
        The indices of the landmarks of each label.
    """

    projection: LabelProjection
    landmark_rows: NDArray[np.intp]
    landmarks: Points
    coefficients: Points
    columns: list[NDArray[np.intp]]

    def project_signatures(self, signatures: Signatures) -> Points:
        """Map (items, features) `signatures` to (items, width) unit vectors."""
        return self.projection(signatures).astype(np.float32)

    def compute_scores(self, points: Points, pooled_points: Points) -> Points:
        """Score every label for each item.

        Parameters
        ----------
        points, pooled_points
            The (items, width) results of `project_signatures` and of `pool_within_cases`.

        Returns
        -------
        numpy.ndarray
            (items, labels, `SCORE_COUNT`) centred scores, with NaN for a label without examples.
        """
        cosines = np.stack([points, pooled_points]) @ self.landmarks.T
        scores = np.full((len(points), len(self.columns), SCORE_COUNT), np.nan, np.float32)
        regression = np.exp(_KERNEL_CONCENTRATION * (cosines[0] - 1)) @ self.coefficients
        for label, columns in enumerate(self.columns):
            if len(columns):
                nearest = np.sort(cosines.take(columns, axis=2))[..., -_NEIGHBOUR_COUNT:]
                # The nearest example is ignored, because it may be mislabelled itself.
                nearest = nearest[..., :-1] if len(columns) > 2 else nearest
                scores[:, label, 0] = regression[:, label]
                scores[:, label, 1:3] = nearest.mean(axis=2).T
                centroid = normalize_rows(self.landmarks[columns].sum(axis=0, keepdims=True))[0]
                scores[:, label, 3] = pooled_points @ centroid
        return np.asarray(scores - np.nanmean(scores, axis=1, keepdims=True))


def pool_within_cases(points: Points, peers: Points, is_peer: NDArray[np.bool_]) -> Points:
    """Average each point with the similar items of its case. No label is used.

    Parameters
    ----------
    points, peers
        (items, width) and (peers, width) unit vectors.
    is_peer
        (items, peers): True where the peer is another item of the item's case.

    Returns
    -------
    numpy.ndarray
        (items, width) unit vectors.
    """
    weights = compute_similarity(points, peers, _CASE_CONCENTRATION) * is_peer
    return np.asarray(normalize_rows(points + weights @ peers), np.float32)


def fit_label_scorer(training: TrainingSet, label_count: int, max_landmarks: int) -> LabelScorer:
    """Fit on `training`, which has `label_count` labels. Unlabelled items shape the projection."""
    projection = fit_label_projection(training)
    rows = np.flatnonzero(training.labels >= 0)
    rows = rows[sample_stratified(training.labels[rows], max_landmarks)]
    landmarks, labels = projection(training.signatures[rows]), training.labels[rows]
    gram = compute_similarity(landmarks, landmarks, _KERNEL_CONCENTRATION)
    targets = np.eye(label_count)[labels] - 1 / label_count
    coefficients = np.linalg.solve(gram + _RIDGE * np.eye(len(rows)), targets).astype(np.float32)
    columns = group_rows(labels, label_count)
    return LabelScorer(projection, rows, landmarks.astype(np.float32), coefficients, columns)


@dataclass(frozen=True, eq=False)
class Calibration:
    """A multinomial logistic regression on the scores, which learns which labels are confusable.

    Attributes
    ----------
    scales
        (`SCORE_COUNT`,) standard deviation of each kind of score.
    parameters
        A weight per kind of score, a bias per label, and a flattened (2 * labels, labels) matrix
        over the first two kinds.
    """

    scales: Points
    parameters: Float64Array

    def compute_probabilities(self, scores: Points) -> Float64Array:
        """Map (items, labels, kinds) `scores` to (items, labels) true-label probabilities."""
        features, label_count = np.nan_to_num(scores / self.scales), scores.shape[1]
        weights, biases, matrix = np.split(
            self.parameters, [SCORE_COUNT, SCORE_COUNT + label_count]
        )
        logits = features[..., :2].reshape(-1, 2 * label_count) @ matrix.reshape(-1, label_count)
        logits += features @ weights + biases
        logits[np.isnan(scores[..., 0])] = -np.inf
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def fit_calibration(scores: Points, labels: LabelCodes) -> Calibration:
    """Maximise the penalised likelihood of the observed labels, allowing for `ERROR_RATE`.

    Parameters
    ----------
    scores, labels
        (items, labels, kinds) scores from scorers that did not see the item, and (items,) labels.

    Returns
    -------
    Calibration
        With few items, it stays near a weighted sum of the standardised scores.
    """
    from scipy.optimize import minimize

    label_count = scores.shape[1]
    scales = np.sqrt(
        (np.nansum(scores**2, axis=(0, 1)) + 0.1) / (np.isfinite(scores).sum() / SCORE_COUNT + 1)
    )
    features, targets = np.nan_to_num(scores / scales), np.eye(label_count)[labels]
    prior = np.r_[np.full(SCORE_COUNT, _PRIOR_WEIGHT), np.zeros(label_count + 2 * label_count**2)]
    penalties = np.where(np.arange(len(prior)) < SCORE_COUNT, _WEIGHT_PENALTY, _CONFUSION_PENALTY)
    flip_rate = ERROR_RATE / (label_count - 1)

    def compute_loss(parameters: Float64Array) -> tuple[float, Float64Array]:
        probabilities = Calibration(scales, parameters).compute_probabilities(scores)
        explained = (1 - ERROR_RATE - flip_rate) * (probabilities * targets).sum(axis=1)
        residuals = (explained / (explained + flip_rate))[:, None] * (probabilities - targets)
        gradient = np.r_[
            np.einsum("il,ilk->k", residuals, features),
            residuals.sum(axis=0),
            (features[..., :2].reshape(-1, 2 * label_count).T @ residuals).ravel(),
        ]
        offsets = parameters - prior
        loss = penalties @ offsets**2 / 2 - np.log(explained + flip_rate).sum()
        return loss, gradient + penalties * offsets

    result = minimize(compute_loss, prior, jac=True, method="L-BFGS-B", options={"maxiter": 100})
    return Calibration(scales, result.x)


def compute_error_probabilities(
    label_probabilities: Float64Array, label_count: int
) -> Float64Array:
    """Return the posterior probability that each label is wrong, from the model's belief in it."""
    error_odds = (1 - label_probabilities) * ERROR_RATE / (label_count - 1)
    return np.asarray(error_odds / (error_odds + label_probabilities * (1 - ERROR_RATE)))
