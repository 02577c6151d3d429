"""Ranking a store's items against the signatures of a query."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import ArgumentError, LimitError
from ..limits import MAX_HITS, check_limit
from ..search.ranker import Distances, LowerBoundFunction, Ranker
from ..search.top_k import select_top_k
from ..search.unit_vectors import compute_fixed_point_distances
from ..signatures.method import Signatures
from .catalog import Catalog, Ids
from .settings import Settings

type Names = str | Iterable[str] | None
type Indices = NDArray[np.intp]
type ItemMask = NDArray[np.bool_]

_CANDIDATES_PER_HIT = 16  # measured exactly to find the cut-off for the lower bounds


@dataclass(frozen=True, eq=False)
class Query:
    """The signatures of an image or of regions, for any number of searches of one store.

    Attributes
    ----------
    signatures
        (regions, features); or (windows, features) if `whole_slide`.
    whole_slide
        Whether the query ranks files instead of items.
    file_id
        The query's own file, if the store has it.
    scale
        The image's level-0 pixels per working pixel.
    settings
        The settings under which the signatures were computed.
    """

    signatures: Signatures
    whole_slide: bool = False
    file_id: int | None = None
    scale: float = 1.0
    settings: Settings | None = field(default=None, repr=False)


@dataclass(frozen=True)
class QueryFilter:
    """Which items may be hits, and how many. `Store.query` describes the fields."""

    top: int | None
    within: float | None
    per_file: int | None
    label: Names
    case: Names
    exclude_case: Names
    exclude_items: list[int]

    def __post_init__(self) -> None:
        for name, count in (("top", self.top), ("per_file", self.per_file)):
            if count is not None and not (isinstance(count, Integral) and count >= 1):
                raise ArgumentError(f"{name} must be a whole number from 1, not {count!r}.")
        check_limit(self.top or 0, MAX_HITS, "hits")
        if self.within is not None and not (isinstance(self.within, Real) and self.within >= 0):
            raise ArgumentError(f"within must be a distance of 0 or more, not {self.within!r}.")

    def compute_mask(self, catalog: Catalog, excluded_file_ids: list[int | None]) -> ItemMask:
        """Return the (items,) mask of the items that pass the filters."""
        allowed = np.ones(len(catalog), bool)
        if self.label is not None:
            allowed &= catalog.labels.match_names(self.label)
        if self.case is not None:
            allowed &= catalog.cases.match_names(self.case)
        if self.exclude_case is not None:
            allowed &= ~catalog.cases.match_names(self.exclude_case)
        for file_id in filter(None, excluded_file_ids):
            allowed &= catalog.file_ids != file_id
        allowed[catalog.get_indices(self.exclude_items)] = False
        return allowed

    def select_hits(self, file_ids: Ids, distances: Distances, allowed: ItemMask | None) -> Indices:
        """Return the indices of the hits, best first."""
        top = self.top or MAX_HITS + 1
        indices = select_top_k(distances, top, allowed, self.within, file_ids, self.per_file)
        if len(indices) > MAX_HITS:
            raise LimitError(f"Over {MAX_HITS:,} items match. Give top, or a smaller distance.")
        return indices

    def select_candidates(
        self,
        file_ids: Ids,
        lower_bounds: Distances,
        allowed: ItemMask,
        compute_distances: Callable[[Indices], Distances],
    ) -> Indices:
        """Return the allowed indices that their lower bound does not rule out.

        No hit is farther than the last hit among the few items with the smallest bounds.
        """
        cutoff = np.inf if self.within is None else self.within
        if self.top is not None:
            count = self.top * _CANDIDATES_PER_HIT
            per_file = self.per_file and self.per_file * _CANDIDATES_PER_HIT
            shortlist = select_top_k(lower_bounds, count, allowed, cutoff, file_ids, per_file)
            distances = compute_distances(shortlist)
            hits = self.select_hits(file_ids[shortlist], distances, None)
            cutoff = distances[hits[-1]] if len(hits) == self.top else cutoff
        indices = np.flatnonzero(lower_bounds <= cutoff)
        return indices[allowed[indices]]


def compute_file_distances(
    ranker: Ranker, windows: Signatures, vectors: NDArray[Any], file_ids: Ids, allowed: ItemMask
) -> tuple[Distances, ItemMask]:
    """Score each file by the mean, over a slide's windows, of the distance to its nearest item.

    Parameters
    ----------
    ranker, vectors
        A fitted ranking.
    windows
        The (windows, features) signatures of the slide.
    file_ids, allowed
        (items,).

    Returns
    -------
    distances : ndarray
        (items,): the score of each item's file.
    is_representative : ndarray of bool
        (items,): True for the nearest allowed item of each file.
    """
    scores = np.zeros(file_ids.max() + 1, np.float32)
    item_minima = np.full(len(file_ids), np.inf, np.float32)
    file_minima = np.empty_like(scores)
    for window in windows:
        distances = ranker.compute_distances(window[None], vectors)
        distances = np.where(allowed, distances, np.float32(np.inf))
        file_minima.fill(np.inf)
        np.minimum.at(file_minima, file_ids, distances)
        scores += file_minima / len(windows)
        np.minimum(item_minima, distances, out=item_minima)
    file_minima.fill(np.inf)
    np.minimum.at(file_minima, file_ids, item_minima)
    candidates = np.flatnonzero(allowed & (item_minima == file_minima[file_ids]))
    is_representative = np.zeros(len(file_ids), bool)
    is_representative[candidates[np.unique(file_ids[candidates], return_index=True)[1]]] = True
    return scores[file_ids], is_representative


def find_nearest_items(
    query_filter: QueryFilter,
    ranker: Ranker,
    signatures: Signatures,
    vectors: NDArray[Any],
    file_ids: Ids,
    allowed: ItemMask,
    compute_lower_bounds: LowerBoundFunction | None,
) -> tuple[Indices, Distances]:
    """Return the hits' indices and distances. With lower bounds, few items are measured."""
    if compute_lower_bounds is not None:
        points = ranker.embed_signatures(signatures)

        def compute_distances(indices: Indices) -> Distances:
            return compute_fixed_point_distances(points, vectors.take(indices, axis=0))

        candidates = query_filter.select_candidates(
            file_ids, compute_lower_bounds(points.mean(axis=0)), allowed, compute_distances
        )
        if len(candidates) < len(vectors) // 8:  # Gathering more costs more than a full scan.
            distances = compute_distances(candidates)
            hits = query_filter.select_hits(file_ids[candidates], distances, None)
            return candidates[hits], distances[hits]
    distances = ranker.compute_distances(signatures, vectors)
    hits = query_filter.select_hits(file_ids, distances, allowed)
    return hits, distances[hits]
