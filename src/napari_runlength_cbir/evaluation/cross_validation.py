"""Scoring of one method and ranking: by cross-validation, or over rounds of feedback."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from threading import Event
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..concurrency import ProgressCallback, map_ordered, raise_if_cancelled
from ..errors import CbirError
from ..search.feedback import compute_feedback_distances
from ..search.ranker import Ranker
from ..search.rankings import APPEARANCE
from ..search.retrieval_scores import Float64Array, RetrievalScores, score_query
from ..search.top_k import select_top_k
from ..signatures.method import Signatures
from .candidate_methods import CandidateMethod
from .dataset import EvaluationDataset, RowIndices
from .results import NO_FEEDBACK, MethodResult


@dataclass(frozen=True, eq=False)
class _SearchIndex:
    """The candidates of some queries, with the ranker fitted on them and their search vectors."""

    dataset: EvaluationDataset
    ranker: Ranker
    vectors: NDArray[Any]


@dataclass(frozen=True, eq=False)
class RetrievalExperiment:
    """A dataset, the rows of it that are queries, and the number of hits that are scored."""

    dataset: EvaluationDataset
    query_rows: RowIndices
    top: int
    progress: ProgressCallback
    stop: Event | None

    def limit_size(self, max_items: int, max_queries: int) -> Self | None:
        """Subsample the experiment, for measurements that are too slow on a large store.

        Parameters
        ----------
        max_items, max_queries
            The maximum numbers of candidates and of queries.

        Returns
        -------
        RetrievalExperiment or None
            None if no query would have a candidate.
        """
        dataset = self.dataset.select_rows(self.dataset.sample_rows(max_items, balanced=False))
        if not dataset.has_two_groups:
            return None
        query_rows = dataset.sample_rows(max_queries, balanced=True)
        return replace(self, dataset=dataset, query_rows=query_rows)

    def score_ranking(self, method: CandidateMethod, ranking: str) -> MethodResult:
        """Score all queries. A supervised ranking is fitted per fold, on the other folds.

        Parameters
        ----------
        method
            The signature method.
        ranking
            The ranking's name.

        Returns
        -------
        MethodResult
            The scores of each query.
        """
        dataset, scored_rows, scores = self.dataset, list[int](), list[RetrievalScores]()
        for rows, index in self._iterate_folds(method, ranking):
            for query_scores in self._map_queries(partial(self._score_query, index), method, rows):
                scores.append(query_scores)
                self.progress(len(scores), len(self.query_rows), f"{method.name}, {ranking}")
            scored_rows += rows.tolist()
        rows = np.array(scored_rows)
        return MethodResult(
            method.name,
            ranking,
            self.top,
            dataset.labels.names,
            dataset.label_counts,
            dataset.ids[rows],
            dataset.labels.codes[rows],
            dataset.compute_weights(rows),
            RetrievalScores.from_batches(scores),
        )

    def simulate_feedback(
        self, method: CandidateMethod, feedback_methods: Sequence[str], round_count: int
    ) -> dict[str, list[float]]:
        """Simulate a user who judges each page of hits by its labels and searches again.

        Judged hits are excluded from later pages. The baseline `NO_FEEDBACK` only pages through
        the first ranking.

        Parameters
        ----------
        method
            The signature method, under the appearance ranking.
        feedback_methods
            The names of the feedback methods.
        round_count
            The number of rounds. There are fewer if some query runs out of candidates.

        Returns
        -------
        dict
            For each feedback method, the mean precision of the first search and of each round.
        """
        ((rows, index),) = self._iterate_folds(method, APPEARANCE)
        largest_group_size = np.unique(self.dataset.groups, return_counts=True)[1].max()
        min_candidate_count = int(len(self.dataset) - largest_group_size)
        page_count = min(round_count + 1, -(-min_candidate_count // self.top))
        names = [NO_FEEDBACK, *feedback_methods]

        def simulate_query(row: int, query: Signatures) -> list[Float64Array]:
            return [self._score_pages(method, index, n, page_count, row, query) for n in names]

        precisions = []
        for query_precisions in self._map_queries(simulate_query, method, rows):
            precisions.append(query_precisions)
            self.progress(len(precisions), len(rows), "feedback")
        means = np.average(precisions, axis=0, weights=self.dataset.compute_weights(rows))
        return dict(zip(names, means.tolist(), strict=True))

    def _iterate_folds(
        self, method: CandidateMethod, ranking: str
    ) -> Iterator[tuple[RowIndices, _SearchIndex]]:
        """Yield each fold's query rows and search index. An unsupervised ranking has one fold."""
        dataset, query_rows = self.dataset, self.query_rows
        if ranking == APPEARANCE:
            yield (
                query_rows,
                self._build_index(method, method.fit_ranker(ranking, dataset), dataset),
            )
            return
        query_folds = dataset.fold_indices[query_rows]
        for fold in np.unique(query_folds):
            raise_if_cancelled(self.stop)
            training = dataset.select_rows(np.flatnonzero(dataset.fold_indices != fold))
            try:
                ranker = method.fit_ranker(ranking, training)
            except CbirError as error:
                raise CbirError(
                    f"The ranking {ranking!r} cannot be fitted without the cases that it is "
                    f"scored on. {error}"
                ) from error
            yield query_rows[query_folds == fold], self._build_index(method, ranker, training)

    def _build_index(
        self, method: CandidateMethod, ranker: Ranker, dataset: EvaluationDataset
    ) -> _SearchIndex:
        return _SearchIndex(dataset, ranker, method.compute_vectors(ranker, dataset.ids, self.stop))

    def _map_queries[T](
        self, function: Callable[[int, Signatures], T], method: CandidateMethod, rows: RowIndices
    ) -> Iterator[T]:
        """Call `function` in parallel with each row index and its (1, features) signature."""

        def run_query(job: tuple[int, Signatures]) -> T:
            raise_if_cancelled(self.stop)
            return function(*job)

        signatures = method.read_signatures(self.dataset.ids[rows])
        return map_ordered(run_query, zip(rows.tolist(), signatures[:, None], strict=True))

    def _score_query(self, index: _SearchIndex, row: int, query: Signatures) -> RetrievalScores:
        labels = self.dataset.labels
        return score_query(
            index.ranker.compute_distances(query, index.vectors),
            index.dataset.labels.codes,
            index.dataset.groups != self.dataset.groups[row],
            labels.codes[row],
            self.top,
            len(labels.names),
        )

    def _score_pages(
        self,
        method: CandidateMethod,
        index: _SearchIndex,
        feedback_method: str,
        page_count: int,
        row: int,
        query: Signatures,
    ) -> Float64Array:
        """Return the (page_count,) precision of one query's successive pages of hits."""
        dataset, labels = self.dataset, self.dataset.labels.codes
        candidate_mask = dataset.groups != dataset.groups[row]
        distances = index.ranker.compute_distances(query, index.vectors)
        judged_rows, precisions = np.empty(0, np.intp), np.empty(page_count)
        for page in range(page_count):
            if page and feedback_method != NO_FEEDBACK:
                judged = method.read_signatures(dataset.ids[judged_rows])
                is_relevant = labels[judged_rows] == labels[row]
                distances = compute_feedback_distances(
                    feedback_method,
                    index.ranker,
                    query,
                    judged[is_relevant],
                    judged[~is_relevant],
                    index.vectors,
                    candidate_mask,
                )
            hit_rows = select_top_k(distances, self.top, candidate_mask)
            precisions[page] = np.mean(labels[hit_rows] == labels[row])
            candidate_mask[hit_rows] = False
            judged_rows = np.append(judged_rows, hit_rows)
        return precisions
