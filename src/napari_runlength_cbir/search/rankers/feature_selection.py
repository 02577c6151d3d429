"""Sequential forward selection of the features that discriminate labels (ASSERT, section 3)."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from ...errors import CbirError
from ...signatures.method import Signatures
from ..euclidean import compute_distances_to_mean
from ..ranker import Distances, LabelCodes, SearchVectors, TrainingSet
from ..sampling import sample_stratified

type FeatureMatrix = NDArray[np.floating]
"""(items, features)."""

MAX_CANDIDATES, MAX_FEATURES = 64, 10
MIN_ITEMS_PER_LABEL = 3  # a label with fewer is excluded from fitting
_MAX_SCORED_ITEMS = 1200  # scoring a subset takes quadratic time
_MAX_HIT_COUNT = 10
_MAX_CORRELATION = 0.98  # between candidates


@dataclass(frozen=True, eq=False)
class FeatureSubsetRanker:
    """Euclidean distance over a subset of the features, each shifted and scaled.

    Attributes
    ----------
    features
        (selected,) indices into a signature.
    centre, factor
        (selected,) shift and scale.
    """

    features: NDArray[np.intp]
    centre: NDArray[np.floating]
    factor: NDArray[np.floating]

    @classmethod
    def from_signatures(
        cls,
        signatures: Signatures,
        features: Iterable[int],
        weights: NDArray[np.floating] | float = 1,
    ) -> Self:
        """Standardize a subset of the features.

        Parameters
        ----------
        signatures
            (items, features).
        features
            The indices of features that vary over `signatures`.
        weights
            The variance of each selected feature after scaling.

        Returns
        -------
        FeatureSubsetRanker
            A ranker over `features`.
        """
        indices = np.fromiter(features, np.intp)
        values = signatures[:, indices].astype(np.float64)
        return cls(indices, values.mean(axis=0), np.sqrt(weights) / values.std(axis=0))

    def embed_signatures(self, signatures: FeatureMatrix) -> NDArray[np.float32]:
        """Return the selected features of (items, features) `signatures`, shifted and scaled."""
        return np.asarray((signatures[:, self.features] - self.centre) * self.factor, np.float32)

    def compute_distances(self, query: Signatures, vectors: SearchVectors) -> Distances:
        """Return the (items,) distances of `vectors` from the mean of the `query` windows."""
        return compute_distances_to_mean(self.embed_signatures(query), vectors)


def compute_learnable_mask(codes: LabelCodes) -> NDArray[np.bool_]:
    """Mark the items whose code has `MIN_ITEMS_PER_LABEL` items; none unless two `codes` do."""
    has_enough_items = np.bincount(codes + 1, minlength=1) >= MIN_ITEMS_PER_LABEL
    has_enough_items[0] = False
    return np.asarray(has_enough_items[codes + 1] & (has_enough_items.sum() >= 2))


def select_training_rows(
    training: TrainingSet, codes: LabelCodes, description: str = "labels"
) -> NDArray[np.intp]:
    """Select the items that a supervised ranker can be fitted on.

    Parameters
    ----------
    training
        The candidate items.
    codes
        (items,) labels or categories.
    description
        The plural noun for `codes` in an error message.

    Returns
    -------
    numpy.ndarray
        Row indices into `training`.

    Raises
    ------
    CbirError
        If too few items are labelled, or all labelled items have the same signature.
    """
    rows = np.flatnonzero(compute_learnable_mask(codes))
    if not len(rows):
        largest_counts = np.sort(np.r_[0, 0, np.bincount(codes[codes >= 0])])[-2:]
        missing_count = np.maximum(MIN_ITEMS_PER_LABEL - largest_counts, 0).sum()
        raise CbirError(
            f"Feature selection needs at least 2 {description} with {MIN_ITEMS_PER_LABEL} items "
            f"each. Label {missing_count} more, or rank by appearance."
        )
    if not len(find_varying_features(training.signatures[rows])):
        raise CbirError("All labelled items have identical signatures. Label items that differ.")
    return rows


def find_varying_features(values: FeatureMatrix) -> NDArray[np.intp]:
    """Return the indices of the columns of `values` that vary by more than rounding error."""
    return np.flatnonzero(np.ptp(values, axis=0) > 1e-6 * np.abs(values).max(axis=0))


def prerank_features(values: FeatureMatrix, codes: LabelCodes, max_count: int) -> list[int]:
    """Rank single features by ANOVA F, skipping near-duplicates of a better feature.

    Parameters
    ----------
    values, codes
        (items, features) and (items,).
    max_count
        The maximum number of features to return.

    Returns
    -------
    list
        Column indices, best first.
    """
    features = find_varying_features(values)
    signatures = values.astype(np.float32, copy=False)
    standardized = FeatureSubsetRanker.from_signatures(signatures, features).embed_signatures(
        values
    )
    # At unit total variance, the between-group variance orders the features as F does.
    between_variances = sum(
        np.mean(codes == code) * standardized[codes == code].mean(axis=0) ** 2
        for code in np.unique(codes)
    )
    selected: list[int] = []
    for column in np.argsort(-np.asarray(between_variances), kind="stable"):
        if len(selected) == max_count:
            break
        dot_products = standardized[:, column] @ standardized[:, selected]
        if (np.abs(dot_products) < _MAX_CORRELATION * len(standardized)).all():
            selected.append(column)
    return [int(feature) for feature in features[selected]]


def select_features_forward(
    score_subset: Callable[[list[int]], float], candidate_count: int, max_count: int
) -> list[int]:
    """Greedily add the best feature while the score increases.

    Parameters
    ----------
    score_subset
        Scores a list of candidate indices; higher is better.
    candidate_count
        The number of candidates.
    max_count
        The maximum number to select.

    Returns
    -------
    list
        Candidate indices, in order of selection.
    """
    selected: list[int] = []
    best_score = -np.inf
    while len(selected) < min(max_count, candidate_count):
        scores = {
            candidate: score_subset([*selected, candidate])
            for candidate in range(candidate_count)
            if candidate not in selected
        }
        best_candidate = max(scores, key=scores.__getitem__)
        if scores[best_candidate] <= best_score:
            break
        selected, best_score = [*selected, best_candidate], scores[best_candidate]
    return selected


def fit_selected_ranker(training: TrainingSet) -> FeatureSubsetRanker:
    """Select at most 10 features, by their precision at retrieving labels from other cases."""
    rows = select_training_rows(training, training.labels)
    signatures, labels = training.signatures[rows], training.labels[rows]
    # The label count is limited so that the sample has relevant items for each label.
    scored_labels = np.unique(labels)[: _MAX_SCORED_ITEMS // MIN_ITEMS_PER_LABEL]
    eligible = np.flatnonzero(np.isin(labels, scored_labels))
    scored_rows = rows[eligible[sample_stratified(labels[eligible], _MAX_SCORED_ITEMS)]]
    candidates = FeatureSubsetRanker.from_signatures(
        signatures, prerank_features(signatures, labels, MAX_CANDIDATES)
    )
    score_subset = _make_precision_scorer(
        candidates.embed_signatures(training.signatures[scored_rows]),
        training.labels[scored_rows],
        training.groups[scored_rows],
    )
    subset = select_features_forward(score_subset, len(candidates.features), MAX_FEATURES)
    return FeatureSubsetRanker.from_signatures(signatures, candidates.features[subset])


def _make_precision_scorer(
    values: FeatureMatrix, labels: LabelCodes, groups: LabelCodes
) -> Callable[[list[int]], float]:
    """Return a function from column indices to the leave-one-case-out precision on them."""
    is_same_label, is_same_case = labels[:, None] == labels, groups[:, None] == groups
    # A label that occurs in only one case can be learned only from that case.
    is_same_case &= (is_same_label & ~is_same_case).any(axis=1, keepdims=True)
    is_excluded = is_same_case | np.eye(len(labels), dtype=bool)
    relevant_counts = (is_same_label & ~is_excluded).sum(axis=1)
    hit_count = int(np.clip(np.median(relevant_counts), 1, _MAX_HIT_COUNT))
    penalty = np.where(is_excluded, np.float32(1e20), np.float32(0))

    def score_subset(features: list[int]) -> float:
        points = values[:, features]
        squared_distances = cdist(points, points, "sqeuclidean") + penalty
        # Every item that ties with the last hit is a hit, so that item order has no effect.
        thresholds = np.partition(squared_distances, hit_count - 1, axis=1)[:, hit_count - 1, None]
        is_hit = squared_distances <= thresholds
        return float(np.mean((is_hit & is_same_label).sum(axis=1) / is_hit.sum(axis=1)))

    return score_subset
