"""The results of an evaluation, as data. `reports` renders them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypedDict, cast

import numpy as np
from numpy.typing import NDArray

from ..search.ranker import LabelCodes
from ..search.rankings import APPEARANCE
from ..search.retrieval_scores import RECALL_PERCENTS, Float64Array, RetrievalScores
from ..store.catalog import Ids
from ..store.items import Item

NO_FEEDBACK = "none"
"""The key of the baseline in `EvaluationResults.feedback`."""

SCALAR_MEASURES = (
    "items",
    "queries",
    "precision",
    "recall",
    "max_recall",
    "precision_at_20_recall",
    "map",
    "chance",
    "chance_recall",
    "chance_map",
)
_RECALL_20_INDEX = RECALL_PERCENTS.tolist().index(20)


class ScoreSummary(TypedDict):
    """Means over queries, as docs/evaluation.md defines them. None where no query contributes."""

    items: int
    queries: int
    precision: float | None
    recall: float | None
    max_recall: float | None
    precision_at_20_recall: float | None
    map: float | None
    chance: float | None
    chance_recall: float | None
    chance_map: float | None
    curve: list[float | None]
    hits: list[float | None]


@dataclass(frozen=True, eq=False)
class MethodResult:
    """The scores of one method under one ranking.

    Attributes
    ----------
    top
        The number of hits that precision and recall are computed over.
    labels, counts
        (labels,): the name of each label, and its number of items.
    query_ids, query_labels, weights
        (queries,): each query's item id, the index of its label in `labels`, and the number of
        items that it represents.
    scores
        One row per query.
    """

    method: str
    ranking: str
    top: int
    labels: tuple[str, ...]
    counts: NDArray[np.intp]
    query_ids: Ids
    query_labels: LabelCodes
    weights: Float64Array
    scores: RetrievalScores

    @property
    def name(self) -> str:
        """The method, followed by the ranking unless that is the default."""
        return self.method if self.ranking == APPEARANCE else f"{self.method} ({self.ranking})"

    @cached_property
    def overall(self) -> ScoreSummary:
        """The mean of each measure over all items."""
        return self._summarize_scores(self.weights, int(self.counts.sum()))

    @cached_property
    def classes(self) -> dict[str, ScoreSummary]:
        """The means for each label. "hits" is that label's row of the confusion matrix."""
        return {
            label: self._summarize_scores(self.weights * (self.query_labels == code), int(count))
            for code, (label, count) in enumerate(zip(self.labels, self.counts, strict=True))
        }

    def _summarize_scores(self, weights: Float64Array, item_count: int) -> ScoreSummary:
        means = self.scores.compute_means(weights)
        means |= {
            "precision_at_20_recall": means["curve"][_RECALL_20_INDEX],
            "map": means["average_precision"],
            "chance_map": means["chance_average_precision"],
            "items": np.array(item_count),
            "queries": np.array(np.count_nonzero(weights)),
        }
        summary = {
            name: np.where(np.isnan(means[name]), np.array(None), means[name]).tolist()
            for name in (*SCALAR_MEASURES, "curve", "hits")
        }
        return cast(ScoreSummary, summary)

    def to_dict(self) -> dict[str, object]:
        """Return the overall means, and under "classes" each label's, as JSON values."""
        names = {"method": self.method, "ranking": self.ranking, "top": self.top}
        return {**names, **self.overall, "classes": self.classes}


@dataclass(frozen=True, eq=False)
class EvaluationResults:
    """Everything that an evaluation measured.

    Attributes
    ----------
    path
        The store's file.
    leave_out
        "case", "file" or "item".
    results
        One per method and ranking.
    region_results
        For an ASSERT store, its region features against its global ones, over the best four hits.
    feedback
        For each feedback method, the precision of the first search and then of each round.
    features
        For an ASSERT store, the discriminating features of each label.
    notes
        Warnings on what was sampled, left out or could not be computed.
    examples
        Items of the largest labels, whose pixels the HTML report analyses.
    """

    path: Path
    leave_out: str
    results: list[MethodResult]
    region_results: list[MethodResult]
    feedback: dict[str, list[float]]
    features: list[dict[str, str | float]]
    notes: list[str]
    examples: dict[str, list[Item]]

    @property
    def shown_labels(self) -> list[int]:
        """The labels that figures show, as indices into a result's `labels`."""
        return [self.results[0].labels.index(label) for label in self.examples]

    def to_dict(self) -> dict[str, object]:
        """Return all measurements as JSON values."""
        return {
            "store": str(self.path),
            "leave_out": self.leave_out,
            "labels": list(self.results[0].labels),
            "curve_recall": (RECALL_PERCENTS / 100).tolist(),
            "results": [result.to_dict() for result in self.results],
            "region_results": [result.to_dict() for result in self.region_results],
            "feedback": self.feedback,
            "features": self.features,
            "notes": self.notes,
        }
