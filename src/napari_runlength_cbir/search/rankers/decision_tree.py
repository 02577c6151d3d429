"""Decision-tree retrieval (ASSERT, section 2): the query's leaf first, then by distance."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...import_lock import SKLEARN_IMPORT_LOCK
from ...signatures.method import Signatures
from ..euclidean import compute_distances_to_mean
from ..ranker import Distances, SearchVectors, TrainingSet
from .feature_selection import FeatureSubsetRanker, fit_selected_ranker, select_training_rows

with SKLEARN_IMPORT_LOCK:
    from sklearn.tree import DecisionTreeClassifier

_TARGET_LEAF_SIZE = 10  # items, so that a leaf fills a page of hits


def compute_tiered_distances(distances: Distances, is_first_tier: NDArray[np.bool_]) -> Distances:
    """Map `distances` monotonically to 0..1 where `is_first_tier`, and to 1..2 elsewhere."""
    return (distances / (1 + distances) + ~is_first_tier).astype(np.float32)


@dataclass(frozen=True, eq=False)
class DecisionTreeRanker:
    """A ranker whose search vector is an item's leaf index, then its selected features.

    Attributes
    ----------
    subset_ranker
        The selected features.
    tree
        The classifier fitted on them.
    """

    subset_ranker: FeatureSubsetRanker
    tree: DecisionTreeClassifier

    def embed_signatures(self, signatures: Signatures) -> NDArray[np.float32]:
        """Return the leaf index and the selected features of (items, features) `signatures`."""
        points = self.subset_ranker.embed_signatures(signatures)
        return np.column_stack([self.tree.apply(points), points]).astype(np.float32)

    def compute_distances(self, query: Signatures, vectors: SearchVectors) -> Distances:
        """Return (items,) distances, which are below 1 in the leaf of the mean of `query`."""
        point = self.embed_signatures(query.mean(axis=0, keepdims=True))
        distances = compute_distances_to_mean(point[:, 1:], vectors[:, 1:])
        return compute_tiered_distances(distances, vectors[:, 0] == point[0, 0])


def fit_tree_ranker(training: TrainingSet) -> DecisionTreeRanker:
    """Fit a tree on the selected features of `training`, splitting by information gain as C4.5."""
    subset_ranker = fit_selected_ranker(training)
    rows = select_training_rows(training, training.labels)
    labels = training.labels[rows]
    min_label_count = np.unique(labels, return_counts=True)[1].min()
    leaf_size = int(np.clip(min_label_count // 2, 1, _TARGET_LEAF_SIZE))
    tree = DecisionTreeClassifier(criterion="entropy", min_samples_leaf=leaf_size, random_state=0)
    tree.fit(subset_ranker.embed_signatures(training.signatures[rows]), labels)
    return DecisionTreeRanker(subset_ranker, tree)
