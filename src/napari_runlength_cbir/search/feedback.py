"""Relevance feedback: re-ranking from the hits that the user judged relevant or irrelevant.

Every feedback method operates on a ranker's search vectors, so it applies to every signature method
and ranking. Each takes a `FeedbackRound` and returns (items,) distances.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..errors import get_registry_entry
from ..import_lock import SKLEARN_IMPORT_LOCK
from ..signatures.method import Signatures
from .euclidean import compute_squared_distances, compute_weighted_squared_distances
from .kernel_regression import Points, fit_kernel_regression
from .metric_learning import LearnedMetric
from .ranker import Distances, LowerBoundFunction, Ranker, SearchVectors
from .sampling import sample_stratified, sample_uniformly
from .unit_vectors import map_batches

_SAMPLE_SIZE = 2048  # items from which the store's variances and quantiles are estimated
_MAX_EXHAUSTIVE_ITEMS = 32_768  # above this, "kernel" and "rfdt" score only a shortlist
_SHORTLIST_SIZE = 8192
_MAX_KERNEL_POINTS = 1024  # the fit takes quadratic memory and cubic time
_KERNEL_RELATIVE_VARIANCE = 0.5
_KERNEL_RIDGE = 0.5
_IRRELEVANT_TARGET = -0.2  # the regression target of a relevant hit is 1
_DISTANCE_WEIGHT = 0.05
_ROCCHIO_NEGATIVE_WEIGHT = 1
_PFRL_TEMPERATURE = 4
_PFRL_NEIGHBOURS = 7


@dataclass(frozen=True, eq=False)
class FeedbackRound:
    """The judgements of one round of feedback, in the space of the search vectors.

    Attributes
    ----------
    positive
        (1 + relevant, width): the query, which counts as one relevant item, then the relevant hits.
    negative
        (irrelevant, width).
    vectors, allowed, bounds
        As for `compute_feedback_distances`.
    variances
        (width,) variance of each coordinate over the store.
    """

    positive: Points
    negative: Points
    vectors: SearchVectors
    allowed: NDArray[np.bool_] | None
    variances: Points
    bounds: LowerBoundFunction | None = None

    @property
    def total_variance(self) -> float:
        """The mean squared distance of an item from the store's mean."""
        return float(self.variances.sum())

    def stack_judged_points(self) -> tuple[Points, NDArray[np.bool_]]:
        """Return the positive and then the negative points, and a mask of the positive ones."""
        points = np.vstack([self.positive, self.negative])
        return points, np.arange(len(points)) < len(self.positive)

    def compute_distances(self, point: SearchVectors) -> Distances:
        """Return each item's distance from the (width,) `point`, over sqrt(`total_variance`)."""
        squared_distances = compute_squared_distances(point, self.vectors)
        squared_distances /= self.total_variance
        return np.sqrt(squared_distances, out=squared_distances)

    def compute_weighted_distances(self, point: Points, weights: NDArray[np.floating]) -> Distances:
        """Return `compute_distances`, with (width,) `weights` on the squared differences."""
        normalized = (weights / (weights @ self.variances)).astype(np.float32)
        squared_distances = compute_weighted_squared_distances(point, normalized, self.vectors)
        return np.sqrt(squared_distances, out=squared_distances)


def _compute_rocchio_point(judgements: FeedbackRound) -> Points:
    """Return the mean of the positive points, moved away from the mean of the negative ones."""
    point: Points = judgements.positive.mean(axis=0)
    if len(judgements.negative):
        point += _ROCCHIO_NEGATIVE_WEIGHT * (point - judgements.negative.mean(axis=0))
    return point


def rank_by_rocchio(judgements: FeedbackRound) -> Distances:
    """Move the query towards the relevant hits and away from the irrelevant ones."""
    return judgements.compute_distances(_compute_rocchio_point(judgements))


def rank_by_mars(judgements: FeedbackRound) -> Distances:
    """Weight each coordinate by 1 / its deviation over the relevant hits, from Rocchio's point."""
    # The store counts as one more hit, so that a single relevant hit yields finite weights.
    variances = len(judgements.positive) * judgements.positive.var(axis=0) + judgements.variances
    point = _compute_rocchio_point(judgements)
    return judgements.compute_weighted_distances(point, variances**-0.5)


def rank_by_pfrl(judgements: FeedbackRound) -> Distances:
    """Weight each coordinate by exp(T x the relevant fraction of the hits nearest along it)."""
    points, is_relevant = judgements.stack_judged_points()
    order = np.argsort(np.abs(points[1:] - points[0]), axis=0, kind="stable")
    neighbour_count = min(_PFRL_NEIGHBOURS, (len(order) + 1) // 2)
    fractions = is_relevant[1:][order[:neighbour_count]].mean(axis=0)
    return judgements.compute_weighted_distances(points[0], np.exp(_PFRL_TEMPERATURE * fractions))


def rank_by_rfdt(judgements: FeedbackRound) -> Distances:
    """Rank the items that a decision tree classifies as relevant first, each group by distance."""
    with SKLEARN_IMPORT_LOCK:
        from sklearn.tree import DecisionTreeClassifier

    tree = DecisionTreeClassifier(criterion="entropy", random_state=0)
    tree.fit(*judgements.stack_judged_points())
    distances = judgements.compute_distances(judgements.positive[0])
    shortlist, penalty = _select_shortlist(distances, judgements.allowed), distances.max() + 1
    accepted = shortlist
    if len(shortlist):
        accepted = shortlist[tree.predict(judgements.vectors[shortlist])]
    accepted_distances = distances[accepted]
    distances += penalty
    distances[accepted] = accepted_distances
    return distances


def rank_by_kernel_ridge(judgements: FeedbackRound) -> Distances:
    """Regress relevance on the judged hits. Far from all of them, Rocchio's distance dominates."""
    points, is_relevant = judgements.stack_judged_points()
    rows = sample_stratified(is_relevant, _MAX_KERNEL_POINTS)
    targets = np.where(is_relevant[rows], 1, _IRRELEVANT_TARGET)
    total_variance = judgements.total_variance
    predict = fit_kernel_regression(
        points[rows], targets, _KERNEL_RELATIVE_VARIANCE * total_variance, _KERNEL_RIDGE
    )
    point = _compute_rocchio_point(judgements)
    distances = (judgements.bounds or judgements.compute_distances)(point)
    shortlist = _select_shortlist(distances, judgements.allowed)
    vectors = judgements.vectors.take(shortlist, axis=0)
    scores = np.exp(-map_batches(predict, vectors))
    scores += _DISTANCE_WEIGHT / total_variance * compute_squared_distances(point, vectors)
    distances += scores.max(initial=0) - distances.min()
    distances[shortlist] = scores
    return distances


def _select_shortlist(distances: Distances, allowed: NDArray[np.bool_] | None) -> NDArray[np.intp]:
    """Return every index of a small store, or about `_SHORTLIST_SIZE` nearest `allowed` items."""
    if len(distances) <= _MAX_EXHAUSTIVE_ITEMS:
        return np.arange(len(distances))
    rows = sample_uniformly(len(distances), _SAMPLE_SIZE)
    quantiles = np.sort(distances[rows if allowed is None else rows[allowed[rows]]])
    rank = _SHORTLIST_SIZE * _SAMPLE_SIZE // len(distances)
    is_near = distances <= (quantiles[rank] if rank < len(quantiles) else np.inf)
    indices = np.flatnonzero(is_near if allowed is None else is_near & allowed)
    if len(indices) > 2 * _SHORTLIST_SIZE:  # many ties, or an unrepresentative sample
        return indices[np.argpartition(distances[indices], _SHORTLIST_SIZE)[:_SHORTLIST_SIZE]]
    return indices


FEEDBACK_METHODS: dict[str, Callable[[FeedbackRound], Distances]] = {
    "kernel": rank_by_kernel_ridge,
    "rocchio": rank_by_rocchio,
    "mars": rank_by_mars,
    "pfrl": rank_by_pfrl,
    "rfdt": rank_by_rfdt,
}
DEFAULT_FEEDBACK = "kernel"


def compute_feedback_distances(
    name: str | None,
    ranker: Ranker,
    query: Signatures,
    relevant: Signatures,
    irrelevant: Signatures,
    vectors: SearchVectors,
    allowed: NDArray[np.bool_] | None = None,
    bounds: LowerBoundFunction | None = None,
) -> Distances:
    """Re-rank the items with relevance feedback.

    Parameters
    ----------
    name
        A key of `FEEDBACK_METHODS`, or None for `DEFAULT_FEEDBACK`.
    ranker
        The ranker that produced `vectors`.
    query, relevant, irrelevant
        (rows, features) signatures. Without judgements, the ranker's distances are returned.
    vectors
        (items, width), from `ranker.embed_signatures`.
    allowed
        (items,), true for the items that may be returned. A shortlist contains only these.
    bounds
        A faster substitute for exact distances when "kernel" selects its shortlist.

    Returns
    -------
    numpy.ndarray
        (items,), non-negative; smaller is more relevant.
    """
    name = DEFAULT_FEEDBACK if name is None else name
    rank_items = get_registry_entry(FEEDBACK_METHODS, name, "feedback method")
    judged = [rows for rows in (relevant, irrelevant) if len(rows)]
    if not judged or not len(vectors):
        return ranker.compute_distances(query, vectors)
    signatures = np.vstack([query, *judged])
    if isinstance(ranker, LearnedMetric):
        embedded, vectors = ranker.embed_for_comparison(signatures, vectors)
    else:
        embedded = ranker.embed_signatures(signatures)
    points = embedded.astype(np.float32)
    windows, relevant_points, negative = np.split(points, [len(query), len(query) + len(relevant)])
    sample = vectors[sample_uniformly(len(vectors), _SAMPLE_SIZE)]
    variances: Points = np.vstack([points, sample]).var(axis=0, dtype=np.float32)
    variances += 1e-6 * variances.mean() + 1e-12
    positive = np.vstack([windows.mean(axis=0), relevant_points])
    return rank_items(FeedbackRound(positive, negative, vectors, allowed, variances, bounds))
