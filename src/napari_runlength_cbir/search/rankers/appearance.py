"""The default ranking, which is unsupervised."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from ...errors import ArgumentError
from ...signatures.method import Signatures
from ..euclidean import compute_distances_to_mean
from ..metric_learning import LearnedMetric, fit_learned_metric
from ..ranker import Distances, FeatureLayout, Ranker, SearchVectors, TrainingSet
from ..whitening import Matrix
from .divergence import DivergenceRanker

KL_OPTIONS = ("divergence", "code_weights", "group_weights", "length_weights")


class AppearanceRanker(Ranker, Protocol):
    """A ranker that a store can persist."""

    def to_arrays(self) -> dict[str, Matrix]:
        """Return the fitted parameters by name, for `load_appearance_ranker`."""


@dataclass(frozen=True, eq=False)
class StandardizedRanker:
    """Euclidean distance after shifting and scaling each feature.

    Attributes
    ----------
    centre, factor
        (features,) or (1,) shift and scale. These are also the array names in a stored metric.
    """

    centre: Matrix
    factor: Matrix

    def embed_signatures(self, signatures: Signatures) -> NDArray[np.float32]:
        """Shift and scale (items, features) `signatures`."""
        return ((signatures - self.centre) * self.factor).astype(np.float32, copy=False)

    def compute_distances(self, query: Signatures, vectors: SearchVectors) -> Distances:
        """Return the (items,) distances of `vectors` from the mean of the `query` windows."""
        return compute_distances_to_mean(self.embed_signatures(query), vectors)

    def to_arrays(self) -> dict[str, Matrix]:
        """Return the fitted parameters by field name."""
        return dict(vars(self))


def fit_standardized_ranker(training: TrainingSet) -> StandardizedRanker:
    """Scale the features of `training` to equal variance, then its blocks to equal weight."""
    values = training.signatures.astype(np.float64)
    deviation = values.std(axis=0)
    is_varying = deviation > 1e-6 * np.abs(values).max(axis=0)
    factor = np.divide(1, deviation, out=np.zeros_like(deviation), where=is_varying)
    for block in training.layout.blocks.values():
        factor[block] /= np.sqrt(max(1, is_varying[block].sum()) * len(training.layout.blocks))
    if not is_varying.any():  # All items are identical, so only their magnitude can set a scale.
        factor = 1 / (np.abs(values[0]) + 1) / np.sqrt(len(factor))
    return StandardizedRanker(values.mean(axis=0).astype(np.float32), factor.astype(np.float32))


def fit_appearance_ranker(training: TrainingSet, /, **options: object) -> AppearanceRanker:
    """Fit the distance that the signature method declares.

    Parameters
    ----------
    training
        The items to fit on. Their labels are ignored.
    **options
        Only for the distance "kl"; see `DivergenceRanker.from_layout`.

    Returns
    -------
    AppearanceRanker
        The ranker for `training.layout.distance`.
    """
    layout = training.layout
    if layout.distance in ("kl", "hellinger") or options:
        return load_appearance_ranker(layout, {}, **options)
    if layout.distance == "learned":
        return fit_learned_metric(training)
    return fit_standardized_ranker(training)


def load_appearance_ranker(
    layout: FeatureLayout, arrays: Mapping[str, Matrix], /, **options: object
) -> AppearanceRanker:
    """Rebuild a ranker from its fitted parameters.

    Parameters
    ----------
    layout
        The features that the ranker was fitted on.
    arrays
        The result of `AppearanceRanker.to_arrays`. `deserialize_metric` validates stored ones.
    **options
        As for `fit_appearance_ranker`. They never change the search vectors.

    Returns
    -------
    AppearanceRanker
        The ranker for `layout.distance`.
    """
    if unknown_names := options.keys() - set(KL_OPTIONS if layout.distance == "kl" else ()):
        raise ArgumentError(
            f"This method has no search option {min(unknown_names)!r}. "
            f"Only method='zheng' accepts options: {', '.join(KL_OPTIONS)}."
        )
    if layout.distance == "kl":
        return DivergenceRanker.from_layout(layout, **cast("dict[str, Any]", options))
    if layout.distance == "hellinger":
        return StandardizedRanker(np.zeros(1, np.float32), np.full(1, 0.5**0.5, np.float32))
    return LearnedMetric(**arrays) if layout.distance == "learned" else StandardizedRanker(**arrays)
