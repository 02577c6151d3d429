"""Customized queries (ASSERT, section 6): classify the query, then rank within its class."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, ward

from ...import_lock import SKLEARN_IMPORT_LOCK
from ...signatures.method import Signatures
from ..euclidean import compute_distances_to_mean
from ..ranker import Distances, SearchVectors, TrainingSet
from ..sampling import sample_uniformly
from .decision_tree import compute_tiered_distances
from .feature_selection import (
    MAX_FEATURES,
    FeatureMatrix,
    FeatureSubsetRanker,
    find_varying_features,
    fit_selected_ranker,
    select_features_forward,
    select_training_rows,
)

with SKLEARN_IMPORT_LOCK:
    from sklearn.mixture import GaussianMixture
    from sklearn.neighbors import KNeighborsClassifier

_NEIGHBOUR_COUNT = 7
_CANDIDATE_COUNT = 12
_MIN_ITEMS_PER_FEATURE = 10  # fewer cannot support a mixture
_MAX_ITEMS_PER_CLASS = 400
_VARIANCE_FLOOR = 0.05  # prevents a count that is mostly 0 from forming a perfect cluster
_MIN_SEPARABILITY_GAIN = 1.1  # the factor by which one more feature must raise the separability
_SHARED_FEATURE_WEIGHT = 0.1  # of the features that discriminate classes, within a class


@dataclass(frozen=True, eq=False)
class CustomizedRanker:
    """A ranker whose search vector is the class, the shared features, then the class's features.

    Attributes
    ----------
    shared_ranker
        The features that discriminate the classes.
    classifier
        Predicts the class from those features.
    class_rankers
        The features that reveal clusters within a class, by label code.
    """

    shared_ranker: FeatureSubsetRanker
    classifier: KNeighborsClassifier
    class_rankers: dict[int, FeatureSubsetRanker]

    def embed_signatures(self, signatures: Signatures) -> NDArray[np.float32]:
        """Classify and embed (items, features) `signatures`. A training item retains its label."""
        points = self.shared_ranker.embed_signatures(signatures)
        classes = self.classifier.predict(points)
        class_points = np.zeros((len(points), MAX_FEATURES), np.float32)
        for code, ranker in self.class_rankers.items():
            rows = classes == code
            class_points[rows, : len(ranker.features)] = ranker.embed_signatures(signatures[rows])
        columns = [classes, points * _SHARED_FEATURE_WEIGHT, class_points]
        return np.column_stack(columns).astype(np.float32)

    def compute_distances(self, query: Signatures, vectors: SearchVectors) -> Distances:
        """Return (items,) distances, which are below 1 in the class of the mean of `query`."""
        point = self.embed_signatures(query.mean(axis=0, keepdims=True))
        is_same_class = vectors[:, 0] == point[0, 0]
        shared_columns = np.s_[:, 1:-MAX_FEATURES]
        distances = compute_distances_to_mean(point[shared_columns], vectors[shared_columns])
        class_vectors = vectors[is_same_class, 1:]
        distances[is_same_class] = compute_distances_to_mean(point[:, 1:], class_vectors)
        return compute_tiered_distances(distances, is_same_class)


def fit_customized_ranker(training: TrainingSet) -> CustomizedRanker:
    """Select the features that discriminate the labels, then those that cluster each label."""
    shared_ranker = fit_selected_ranker(training)
    rows = select_training_rows(training, training.labels)
    labels = training.labels[rows]
    # Votes are weighted by inverse distance, and k-d tree distances are exact, so a training item
    # is always assigned its label.
    classifier = KNeighborsClassifier(
        min(_NEIGHBOUR_COUNT, len(rows)), weights="distance", algorithm="kd_tree"
    ).fit(shared_ranker.embed_signatures(training.signatures[rows]), labels)
    class_rankers = {}
    for code in np.unique(labels):
        class_rows = rows[labels == code]
        class_rows = class_rows[sample_uniformly(len(class_rows), _MAX_ITEMS_PER_CLASS)]
        members = training.signatures[class_rows]
        if len(members) >= 2 * _MIN_ITEMS_PER_FEATURE and len(find_varying_features(members)):
            class_rankers[int(code)] = select_clustering_features(members)
    return CustomizedRanker(shared_ranker, classifier, class_rankers)


def select_clustering_features(signatures: Signatures) -> FeatureSubsetRanker:
    """Forward-select the features in which EM best separates (items, features) `signatures`."""
    features = find_varying_features(signatures)
    standardizer = FeatureSubsetRanker.from_signatures(signatures, features)
    standardized = standardizer.embed_signatures(signatures).astype(np.float64)
    candidates = np.argsort(-_compute_bimodality(standardized), kind="stable")[:_CANDIDATE_COUNT]

    def score_subset(subset: list[int]) -> float:
        # Separability never decreases as features are added, so each feature is penalised.
        separability = _compute_separability(standardized[:, candidates[subset]])
        return separability / _MIN_SEPARABILITY_GAIN ** len(subset)

    max_count = min(MAX_FEATURES, len(signatures) // _MIN_ITEMS_PER_FEATURE)
    subset = select_features_forward(score_subset, len(candidates), max_count)
    return FeatureSubsetRanker.from_signatures(signatures, features[candidates[subset]])


def _compute_bimodality(standardized: FeatureMatrix) -> NDArray[np.floating]:
    """Return the variance that each feature's best split explains, with at least 10% per group."""
    item_count = len(standardized)
    lower_counts = np.arange(item_count // 10, item_count - item_count // 10)[:, None]
    lower_sums = np.sort(standardized, axis=0).cumsum(axis=0)[lower_counts[:, 0] - 1]
    return np.asarray((lower_sums**2 / (lower_counts * (item_count - lower_counts))).max(axis=0))


def _compute_separability(points: FeatureMatrix) -> float:
    """Cluster by EM, selecting the cluster count by BIC, and return trace(Sw^-1 Sb)."""
    linkage = ward(points)
    mixtures = [_fit_mixture(points, fcluster(linkage, count, "maxclust") - 1) for count in (2, 3)]
    best = min(mixtures, key=lambda mixture: mixture.bic(points))
    between_scatter = best.means_.T * best.weights_ @ best.means_
    return float(np.trace(best.precisions_ @ between_scatter))


def _fit_mixture(points: FeatureMatrix, clusters: NDArray[np.integer]) -> GaussianMixture:
    """Run EM from `clusters`. Random starts miss obvious clusters, and k-means starts are slow."""
    weights = np.bincount(clusters) / len(points)
    means = np.array([points[clusters == cluster].mean(axis=0) for cluster in range(len(weights))])
    residuals = points - means[clusters]
    covariance = residuals.T @ residuals / len(points) + _VARIANCE_FLOOR * np.eye(points.shape[1])
    return GaussianMixture(
        len(weights),
        covariance_type="tied",
        tol=1e-2,
        reg_covar=_VARIANCE_FLOOR,
        weights_init=weights,
        means_init=means,
        precisions_init=np.linalg.inv(covariance),
    ).fit(points)
