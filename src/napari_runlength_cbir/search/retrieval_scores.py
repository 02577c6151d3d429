"""Retrieval scores of a ranking, where an item is relevant if it has the query's label."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .ranker import Distances, LabelCodes
from .top_k import select_top_k

type Float64Array = NDArray[np.float64]

RECALL_PERCENTS = np.arange(5, 101, 5)
"""The recall levels at which the precision-recall curve is sampled."""


@dataclass(frozen=True, eq=False)
class RetrievalScores:
    """One row per query. A score that needs a relevant item is NaN for a query that has none.

    Attributes
    ----------
    precision, recall
        (queries,), over the top hits.
    max_recall
        (queries,) recall of a perfect ranking.
    average_precision
        (queries,) mean of the precision at each relevant item of the whole ranking.
    chance, chance_recall, chance_average_precision
        (queries,) expected precision, recall and average precision of a random order.
    curve
        (queries, 20) precision where recall first reaches each of `RECALL_PERCENTS`.
    hits
        (queries, labels) number of top hits with each label.
    """

    precision: Float64Array
    recall: Float64Array
    max_recall: Float64Array
    average_precision: Float64Array
    chance: Float64Array
    chance_recall: Float64Array
    chance_average_precision: Float64Array
    curve: Float64Array
    hits: Float64Array

    @classmethod
    def from_batches(cls, batches: Sequence[RetrievalScores]) -> Self:
        """Concatenate the rows of `batches`."""
        names = (field.name for field in fields(cls))
        return cls(*(np.concatenate([getattr(batch, name) for batch in batches]) for name in names))

    def compute_means(self, weights: NDArray[np.number | np.bool_]) -> dict[str, Float64Array]:
        """Return the mean of each field by name, with (queries,) `weights`, ignoring NaN."""
        return {name: _compute_nan_mean(values, weights) for name, values in vars(self).items()}


def score_query(
    distances: Distances,
    labels: LabelCodes,
    allowed: NDArray[np.bool_],
    label: int,
    top: int,
    label_count: int,
) -> RetrievalScores:
    """Score the ranking of one query.

    The top hits are those that a search returns. For scores over the whole ranking, items at equal
    distance count as retrieved together, so that their order has no effect.

    Parameters
    ----------
    distances, labels
        (items,) non-negative distance from the query, and label code.
    allowed
        (items,), true for the items that may be retrieved. At least one must be true.
    label
        The query's label code.
    top
        The number of hits.
    label_count
        The number of label codes.

    Returns
    -------
    RetrievalScores
        One row.
    """
    hits = np.bincount(labels[select_top_k(distances, top, allowed)], minlength=label_count)
    precisions = _compute_precisions(distances, allowed & (labels == label), allowed)
    relevant_count, item_count = len(precisions), int(np.count_nonzero(allowed))
    relevant_or_nan, hit_count = relevant_count or np.nan, int(hits.sum())
    curve_indices = -(-RECALL_PERCENTS * relevant_count // 100) - 1
    row = {
        "precision": hits[label] / hit_count,
        "recall": hits[label] / relevant_or_nan,
        "max_recall": min(hit_count, relevant_count) / relevant_or_nan,
        "average_precision": precisions.sum() / relevant_or_nan,
        "chance": relevant_count / item_count,
        "chance_recall": hit_count * relevant_count / item_count / relevant_or_nan,
        "chance_average_precision": _compute_chance_average_precision(relevant_or_nan, item_count),
        "curve": (
            precisions[curve_indices] if relevant_count else np.full(len(curve_indices), np.nan)
        ),
        "hits": hits,
    }
    return RetrievalScores(**{name: np.array([value], np.float64) for name, value in row.items()})


def _compute_precisions(
    distances: Distances, is_relevant: NDArray[np.bool_], allowed: NDArray[np.bool_]
) -> Float64Array:
    """Return the precision at each relevant item, nearest first, using one integer sort."""
    # Non-negative floats sort as their bit patterns do, and the sign bit is free for a flag.
    keys = np.asarray(distances, np.float32).view(np.uint32) << 1
    keys |= is_relevant
    np.copyto(keys, np.uint32(2**32 - 2), where=~allowed)
    keys.sort()
    ranks = np.flatnonzero((keys.astype(np.uint8) & 1).view(np.bool_))
    tie_ends = np.flatnonzero(np.diff(keys[ranks], append=np.uint32(0)))
    return np.repeat((tie_ends + 1) / (ranks[tie_ends] + 1), np.diff(tie_ends, prepend=-1))


def _compute_chance_average_precision(relevant_count: float, item_count: int) -> float:
    """Return the expected average precision of a random order."""
    from scipy.special import digamma

    # Each of the r - 1 items before a relevant item at rank r is relevant with this probability.
    probability = (relevant_count - 1) / max(1, item_count - 1)
    harmonic_number = digamma(item_count + 1) + np.euler_gamma
    return float(probability + (1 - probability) * harmonic_number / item_count)


def _compute_nan_mean(values: Float64Array, weights: NDArray[np.number | np.bool_]) -> Float64Array:
    """Return the weighted mean of the rows of `values`, ignoring NaN."""
    rows = np.flatnonzero(weights)
    values, weights = values[rows], weights[rows]
    with np.errstate(invalid="ignore"):
        return np.asarray(weights @ np.nan_to_num(values) / (weights @ ~np.isnan(values)))
