"""Searching a store."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from math import ceil

import numpy as np
from numpy.typing import ArrayLike

from ..errors import ArgumentError, EmptyStoreError, get_registry_entry
from ..file_output import StrPath
from ..images.loader import ImageLike
from ..images.region_input import RegionLike
from ..search.explanation import explain_distance
from ..search.ranker import Distances
from ..search.rankers.appearance import load_appearance_ranker
from ..search.rankings import APPEARANCE
from ..validation import check_type, coerce_path, coerce_to_list
from .file_locations import identify_file
from .item_rows import check_items_current, read_items, read_signatures
from .items import Hit, Item
from .query import Indices, Names, Query, QueryFilter, compute_file_distances, find_nearest_items
from .query_builder import QueryBuilder
from .session import StoreSession

type _HitSelector = Callable[[QueryFilter], tuple[Indices, Distances]]

_FEEDBACK_HINT = "Pass hits of an earlier query."


@dataclass(frozen=True)
class StoreSearcher:
    """The part of `Store` that answers queries."""

    session: StoreSession

    def query(
        self,
        /,
        image: ImageLike | Item | Query,
        top: int | None = 10,
        mask: ArrayLike | None = None,
        mpp: float | None = None,
        exclude_case: Names = None,
        ranking: str = APPEARANCE,
        *,
        regions: RegionLike | None = (),
        relevant: Item | Iterable[Item] = (),
        irrelevant: Item | Iterable[Item] = (),
        feedback: str | None = None,
        label: Names = None,
        case: Names = None,
        exclude_path: StrPath | None = None,
        exclude_own: bool = False,
        per_file: int | None = None,
        refill: bool = False,
        within: float | None = None,
        ignore_scale: bool = False,
        **options: object,
    ) -> list[Hit]:
        """Find the items that are most similar to an image, or to parts of it.

        Parameters
        ----------
        image
            An array, a path, an `ImageSource`, a stored `Item`, or the result of `prepare`.
            A whole slide ranks files, and each hit is then its file's best item.
        top, within, per_file
            The maximum number of hits (None for all), distance, and number of hits per file.
        refill
            If `per_file` leaves fewer than `top` hits, raise it until the list is full.
        mask, regions
            The part of the image to search for: an (H, W) array, or regions that form one query.
        mpp
            The image's micrometres per pixel.
        ignore_scale
            Accept a calibrated image in an uncalibrated store.
        label, case, exclude_case
            One name or several.
        exclude_path, exclude_own
            Exclude one file, or the file that the query comes from.
        ranking
            "appearance", or a ranking that learns from the store's labels, such as "labels".
        relevant, irrelevant
            Earlier hits to learn from. They are excluded from the result.
        feedback
            The name of the relevance feedback method.
        **options
            For "zheng": `divergence`, `code_weights`, `group_weights` and `length_weights`.

        Returns
        -------
        list of Hit
            In order of increasing distance; empty for an empty store.
        """
        relevant = coerce_to_list("relevant", relevant, Item, _FEEDBACK_HINT)
        irrelevant = coerce_to_list("irrelevant", irrelevant, Item, _FEEDBACK_HINT)
        _validate_feedback(relevant, irrelevant, feedback)
        judged_ids = [item.id for item in relevant + irrelevant]
        query_filter = QueryFilter(top, within, per_file, label, case, exclude_case, judged_ids)
        database = self.session.database
        with database.share_connection():
            if judged_ids:
                with database.read() as db:
                    check_items_current(db, relevant + irrelevant)
            try:
                snapshot = self.session.snapshots.get_current()
            except EmptyStoreError:
                return []
            query = QueryBuilder(self.session, snapshot).prepare(
                image, mask, mpp, regions=regions, ignore_scale=ignore_scale
            )
            catalog, signatures = snapshot.catalog, query.signatures
            ranker, vectors = snapshot.get_ranker(ranking)
            if options and ranking != APPEARANCE:
                raise ArgumentError(f"The ranking {ranking!r} has no option {min(options)!r}.")
            if options:
                ranker = load_appearance_ranker(snapshot.settings.layout, {}, **options)
            allowed = query_filter.compute_mask(
                catalog, [self._find_file_id(exclude_path), query.file_id if exclude_own else None]
            )
            bounds, distances = snapshot.get_lower_bounds(ranking), None
            if judged_ids:
                from ..search.feedback import compute_feedback_distances

                with database.read() as db:
                    judged = read_signatures(db, snapshot.settings, judged_ids)
                positive, negative = np.split(judged, [len(relevant)])
                distances = compute_feedback_distances(
                    feedback, ranker, signatures, positive, negative, vectors, allowed, bounds
                )
            elif query.whole_slide:
                distances, allowed = compute_file_distances(
                    ranker, signatures, vectors, catalog.file_ids, allowed
                )

            def select_hits(limits: QueryFilter) -> tuple[Indices, Distances]:
                if distances is None:
                    return find_nearest_items(
                        limits, ranker, signatures, vectors, catalog.file_ids, allowed, bounds
                    )
                indices = limits.select_hits(catalog.file_ids, distances, allowed)
                return indices, distances[indices]

            if query.whole_slide:
                query_filter, refill = replace(query_filter, per_file=1), False
            indices, hit_distances = (
                _refill_hits(select_hits, query_filter) if refill else select_hits(query_filter)
            )
            return self._read_hits(catalog.ids[indices].tolist(), hit_distances.tolist())

    def explain(self, query: Query, hit: Item, ranking: str = APPEARANCE) -> dict[str, float]:
        """Divide a hit's distance from a query among the blocks of the signature.

        Parameters
        ----------
        query
            The result of `prepare`.
        hit
            A stored item.
        ranking
            The ranking whose distance is explained.

        Returns
        -------
        dict
            Each block's fraction of the distance, by name.
        """
        check_type("hit", hit, Item)
        builder = QueryBuilder(self.session)
        query, signature = builder.prepare(query), builder.prepare(hit).signatures[0]
        snapshot = self.session.snapshots.get_current()
        ranker = snapshot.get_ranker(ranking)[0]
        return explain_distance(ranker, snapshot.settings.layout, query.signatures, signature)

    def _read_hits(self, ids: list[int], distances: list[float]) -> list[Hit]:
        database = self.session.database
        with database.read() as db:  # Another program may have just removed some of them.
            items = read_items(db, database.directory, ids, skip_missing=True)
        distances_by_id = dict(zip(ids, distances, strict=True))
        return [Hit(**vars(item), distance=distances_by_id[item.id]) for item in items]

    def _find_file_id(self, path: StrPath | None) -> int | None:
        if path is None:
            return None
        row, _ = identify_file(self.session.database, coerce_path("exclude_path", path))
        return None if row is None else int(row["id"])


def _validate_feedback(relevant: list[Item], irrelevant: list[Item], method: str | None) -> None:
    if method is not None:
        from ..search.feedback import FEEDBACK_METHODS

        get_registry_entry(FEEDBACK_METHODS, method, "feedback method")
    if {item.id for item in relevant} & {item.id for item in irrelevant}:
        raise ArgumentError("A hit is marked both relevant and irrelevant. Mark it one way.")


def _refill_hits(select_hits: _HitSelector, limits: QueryFilter) -> tuple[Indices, Distances]:
    """Raise `per_file` in proportion to the shortfall, until `top` is reached or no hit is left."""
    indices, distances = select_hits(limits)
    while limits.per_file and limits.top and 0 < (count := len(indices)) < limits.top:
        limits = replace(limits, per_file=ceil(limits.per_file * limits.top / count))
        indices, distances = select_hits(limits)
        if len(indices) == count:
            break
    return indices, distances
