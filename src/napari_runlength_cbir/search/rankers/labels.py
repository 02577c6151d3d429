"""A ranking learned from the store's labels: kernel ridge regression on a learned projection."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ...concurrency import map_ordered
from ...errors import CbirError
from ...signatures.method import Signatures
from ..blas import limit_blas_threads
from ..metric_learning import Projection, fit_projection
from ..ranker import Distances, SearchVectors, TrainingSet
from ..sampling import sample_stratified
from ..unit_vectors import (
    compute_fixed_point_distances,
    compute_similarity,
    map_batches,
    normalize_rows,
    to_fixed_point,
)
from ..whitening import Matrix
from .appearance import StandardizedRanker, fit_standardized_ranker

MIN_LABELS = 2
MIN_ITEMS = 2  # for each of those labels
_MAX_LANDMARKS = 1024
_MAX_LABEL_AXES = 32
_KERNEL_CONCENTRATION = 2
_RIDGE = 0.03
_APPEARANCE_AXES = 32
_APPEARANCE_WEIGHT = 0.25
_SOFTMAX_SCALE = 5
_FIT_BATCH_SIZE = 2048


@dataclass(frozen=True, eq=False)
class LabelProjection:
    """A learned projection to unit vectors, for the signatures of any method.

    Attributes
    ----------
    use_square_roots
        True if the features are probabilities, whose square roots are projected.
    standardizer
        Applied first to features in different units; otherwise None.
    projection
        The projection of the preprocessed signatures.
    """

    use_square_roots: bool
    standardizer: StandardizedRanker | None
    projection: Projection

    def __call__(self, signatures: Signatures) -> Matrix:
        """Map (items, features) `signatures` to (items, width) unit vectors."""
        values = _preprocess_signatures(signatures, self.use_square_roots, self.standardizer)
        return self.projection.compute_directions(values)


@dataclass(frozen=True, eq=False)
class LabelRanker:
    """Euclidean distance between predicted label distributions, plus appearance at a low weight.

    Labels are read only during fitting. Every item, labelled or not, is embedded by its predicted
    scores, and appearance orders the items whose scores are similar.

    Attributes
    ----------
    projection
        Maps signatures to unit vectors.
    landmarks, coefficients
        (landmarks, width) unit vectors, and their (landmarks, labels) regression coefficients.
    label_vectors
        (labels, at most 32) embedding of an item that has each label with probability 1.
    """

    projection: LabelProjection
    landmarks: Matrix
    coefficients: Matrix
    label_vectors: Matrix

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Matrix]) -> Self:
        """Rebuild a ranker from the result of `to_arrays`; other `arrays` are ignored."""
        standardizer = None
        if "factor" in arrays:
            standardizer = StandardizedRanker(arrays["offset"], arrays["factor"])
        affine_map = Projection(*(arrays[field.name] for field in fields(Projection)))
        projection = LabelProjection(bool(arrays["use_square_roots"]), standardizer, affine_map)
        return cls(projection, arrays["landmarks"], arrays["coefficients"], arrays["label_vectors"])

    def to_arrays(self) -> dict[str, Matrix]:
        """Return the fitted parameters by name."""
        arrays = vars(self) | vars(self.projection.projection)
        del arrays["projection"]
        arrays["use_square_roots"] = np.array(float(self.projection.use_square_roots))
        if (standardizer := self.projection.standardizer) is not None:
            arrays |= {"offset": standardizer.centre, "factor": standardizer.factor}
        return arrays

    def embed_signatures(self, signatures: Signatures) -> NDArray[np.int16]:
        """Return each item's expected label vector, then its leading appearance coordinates."""
        return map_batches(self._embed_batch, signatures)

    def _embed_batch(self, signatures: Signatures) -> NDArray[np.int16]:
        """Implement `embed_signatures` for one batch."""
        points = self.projection(signatures)
        similarity = compute_similarity(points, self.landmarks, _KERNEL_CONCENTRATION)
        scores = similarity @ self.coefficients
        weights = np.exp(_SOFTMAX_SCALE * (scores - scores.max(axis=1, keepdims=True)))
        label_points = weights @ self.label_vectors / weights.sum(axis=1, keepdims=True)
        appearance_points = _APPEARANCE_WEIGHT * points[:, :_APPEARANCE_AXES]
        return to_fixed_point(np.hstack([label_points, appearance_points]))

    def compute_distances(self, query: Signatures, vectors: SearchVectors) -> Distances:
        """Return the (items,) distances of `vectors` from the mean of the `query` windows."""
        return compute_fixed_point_distances(self.embed_signatures(query), vectors)


@limit_blas_threads()
def fit_label_ranker(training: TrainingSet) -> LabelRanker:
    """Fit the ranker on the labelled items of `training`; raise `CbirError` if too few are."""
    rows = np.flatnonzero(training.labels >= 0)
    _, labels, counts = np.unique(training.labels[rows], return_inverse=True, return_counts=True)
    if (usable_count := np.count_nonzero(counts >= MIN_ITEMS)) < MIN_LABELS:
        raise CbirError(
            f"Ranking by labels needs at least {MIN_LABELS} labels with {MIN_ITEMS} items each, "
            f"and there {'is' if usable_count == 1 else 'are'} {usable_count}. "
            "Label more items, or rank by appearance."
        )
    projection = fit_label_projection(training)
    points = map_batches(projection, training.signatures[rows])
    landmark_rows = sample_stratified(labels, _MAX_LANDMARKS)  # so that rare labels have some
    landmarks = points[landmark_rows]
    # With more labels than landmarks, a label without a landmark gets no score.
    scored_labels = np.unique(labels[landmark_rows])
    # Centred, so that an item far from every landmark scores equally for common and rare labels.
    targets = (labels[:, None] == scored_labels) - counts[scored_labels] / len(labels)

    gram = compute_similarity(landmarks, landmarks, _KERNEL_CONCENTRATION)
    if len(landmarks) == len(points):
        coefficients = np.linalg.solve(gram + _RIDGE * np.eye(len(points)), targets)
    else:
        penalty = _RIDGE * (gram + 1e-4 * np.eye(len(landmarks)))
        coefficients = _solve_normal_equations(points, targets, landmarks, penalty)
    return LabelRanker(projection, landmarks, coefficients, _make_label_vectors(len(scored_labels)))


def fit_label_projection(training: TrainingSet) -> LabelProjection:
    """Learn the projection that discriminates the labels of `training`, if it has any."""
    use_square_roots = training.layout.distance == "kl"
    needs_standardizing = training.layout.distance == "standardized"
    standardizer = fit_standardized_ranker(training) if needs_standardizing else None
    values = _preprocess_signatures(training.signatures, use_square_roots, standardizer)
    has_labels = bool((training.labels >= 0).any())
    projection = fit_projection(replace(training, signatures=values), use_labels=has_labels)
    return LabelProjection(use_square_roots, standardizer, projection)


def _solve_normal_equations(
    points: Matrix, targets: Matrix, landmarks: Matrix, penalty: Matrix
) -> Matrix:
    """Regress (points, labels) `targets` on the kernel at `landmarks`, in parallel batches."""

    def compute_terms(start: int) -> tuple[Matrix, Matrix]:
        batch = slice(start, start + _FIT_BATCH_SIZE)
        design = compute_similarity(points[batch], landmarks, _KERNEL_CONCENTRATION)
        return design.T @ design, design.T @ targets[batch]

    normal_matrix, moments = penalty.copy(), np.zeros((len(landmarks), targets.shape[1]))
    for scatter, products in map_ordered(compute_terms, range(0, len(points), _FIT_BATCH_SIZE)):
        normal_matrix += scatter
        moments += products
    return np.linalg.solve(normal_matrix, moments)


def _preprocess_signatures(
    signatures: Signatures, use_square_roots: bool, standardizer: StandardizedRanker | None
) -> Signatures:
    """Transform `signatures` so that differences are comparable between features."""
    if standardizer is not None:
        return standardizer.embed_signatures(signatures)
    return np.sqrt(signatures) if use_square_roots else signatures


def _make_label_vectors(label_count: int) -> Matrix:
    """Return a unit vector per label: orthogonal, or nearly so above `_MAX_LABEL_AXES` labels."""
    if label_count <= _MAX_LABEL_AXES:
        return np.eye(label_count)
    return normalize_rows(np.random.default_rng(0).normal(size=(label_count, _MAX_LABEL_AXES)))
