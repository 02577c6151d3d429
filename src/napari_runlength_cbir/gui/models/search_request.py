"""One search and its rounds of feedback, as immutable values. Compute them in a task."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...images.region_sampling import expand_small_region, read_region_samples
from ...images.regions import Region
from ...images.sample import Sample
from ...search.rankings import APPEARANCE
from ...store.hit_export import export_hits
from ...store.items import Hit, find_majority_label
from ...store.query import Query
from ...store.sample_extraction import AnatomicalContext
from ...store.settings import Settings
from ...store.store import Store
from ..formatting import format_count, format_label_counts
from .plane_reader import PlaneReader

EXCLUDE_NOTHING, EXCLUDE_IMAGE, EXCLUDE_CASE = EXCLUSION_CHOICES = (
    "Nothing",
    "This image or slide",
    "This case",
)

AUTO_PER_FILE = 3

THUMBNAIL_SIZE = 128
"""The longer edge of a hit's thumbnail, in pixels."""


@dataclass(frozen=True)
class SearchOptions:
    """The user's settings for ranking and filtering hits.

    Attributes
    ----------
    leave_out
        One of `EXCLUSION_CHOICES`.
    per_file
        0 means `AUTO_PER_FILE`, raised as far as is needed to return `top` hits.
    label
        Only hits with this label, unless it is empty.
    """

    top: int = 10
    ranking: str = APPEARANCE
    leave_out: str = EXCLUDE_NOTHING
    per_file: int = 0
    label: str = ""


@dataclass(frozen=True, eq=False)
class SearchRequest[P: PlaneReader]:
    """A query whose signature is computed once for all its rounds.

    Attributes
    ----------
    settings
        Those of `store` when the signature was computed.
    regions
        The regions that the signature describes. Empty for the whole image.
    widened_regions
        Those of `regions` that were expanded to the minimum size.
    """

    store: Store
    settings: Settings
    plane: P
    regions: list[Region]
    widened_regions: list[Region]
    query: Query

    @classmethod
    def from_plane(
        cls,
        store: Store,
        plane: P,
        regions: list[Region],
        ignore_scale: bool,
        context: AnatomicalContext | None,
    ) -> Self:
        """Compute the signature of a plane or its regions.

        Parameters
        ----------
        store
            The store to search.
        plane, regions
            The query. Without regions it is the whole plane.
        ignore_scale, context
            As for `Store.prepare`.
        """
        source, settings = plane.open_source(), store.settings
        query = store.prepare(source, regions=regions, ignore_scale=ignore_scale, context=context)
        expanded = regions
        if not settings.extractor.method.context:  # ASSERT uses a region unchanged
            expanded = [expand_small_region(region, source, query.scale) for region in regions]
        widened = [new for new, old in zip(expanded, regions, strict=True) if new.area > old.area]
        return cls(store, settings, plane, expanded, widened, query)

    def contains_hit(self, hit: Hit) -> bool:
        """Return whether `hit` lies on the query's plane."""
        source = self.plane.open_source()
        return (hit.file_id, hit.plane) == (self.query.file_id, source.plane if source.path else 0)

    def read_sample(self) -> Sample:
        """Read the first region at the working resolution; of a large one, the middle window."""
        region = next(iter(self.regions), None)
        size = self.store.get_catalog().get_window_size(False)
        windows = read_region_samples(self.plane.open_source(), region, self.query.scale, size)
        return windows[len(windows) // 2]


@dataclass(frozen=True, eq=False)
class SearchResult[P: PlaneReader]:
    """The hits of one round, and every mark since the request was made.

    Attributes
    ----------
    query_arguments
        The keyword arguments with which `Store.query` returned `hits`.
    thumbnails
        (h, w, 3) RGB, one per hit.
    marks
        True for a relevant hit, and False for an irrelevant one.
    """

    request: SearchRequest[P]
    query_arguments: Mapping[str, object]
    hits: list[Hit]
    thumbnails: list[NDArray[np.uint8]]
    marks: Mapping[Hit, bool]

    def toggle_mark(self, hit: Hit, relevant: bool) -> Self:
        """Return a copy with `hit` marked as `relevant`, or unmarked if it has that mark."""
        marks = {other: mark for other, mark in self.marks.items() if other != hit}
        if self.marks.get(hit) != relevant:
            marks[hit] = relevant
        return replace(self, marks=marks)

    def reload_labels(self) -> Self:
        """Return a copy whose hits have the labels that the store has now."""
        items = self.request.store.items([hit.id for hit in self.hits])
        hits = {
            old: replace(old, label=new.label) for old, new in zip(self.hits, items, strict=True)
        }
        marks = {hits.get(hit, hit): mark for hit, mark in self.marks.items()}
        return replace(self, hits=list(hits.values()), marks=marks)

    def format_summary(self) -> str:
        """Return the status line: the suggested label, and anything unusual about the query."""
        if not self.hits:
            return "No hits. Leave out less under Options, or add images in the Store tab."
        request, sentences = self.request, []
        if request.query.whole_slide:
            sentences.append("Slides, by similarity to this one.")
        query_image = ("image", request.query.file_id)
        voters = [hit for hit in self.hits if (hit.kind, hit.file_id) != query_image]
        if majority := find_majority_label(voters):
            total = format_count(len(voters), "hit")
            sentences.append(f"Suggested label: {majority[0]} ({majority[1]} of {total}).")
        elif any(hit.label for hit in voters):
            counts = format_label_counts(hit.label for hit in voters)
            sentences.append(f"Too mixed to suggest a label: {counts}.")
        if request.widened_regions:
            sentences.append("The region was widened to its outline.")
        if self.query_arguments.get("exclude_case", "") is None:
            sentences.append("This image has no case, so only it is left out.")
        sentences += request.plane.open_source().warnings[:1]
        return " ".join(sentences) or "Click a hit to open it."

    def write_csv(self, path: Path) -> None:
        """Write the hits to `path` with the settings that found them, replacing any file."""
        source = self.request.plane.open_source()
        export_hits(
            path,
            self.hits,
            self.request.store,
            overwrite=True,
            query=source.path or source.name,
            mpp=source.mpp,
            boxes=[region.box for region in self.request.regions],
            **self.query_arguments,
        )


def run_search[P: PlaneReader](
    request: SearchRequest[P], options: SearchOptions, marks: Mapping[Hit, bool]
) -> SearchResult[P]:
    """Return the hits of `request` under `options`, with `marks` as relevance feedback."""
    store = request.store
    arguments: dict[str, Any] = {
        "top": options.top,
        "ranking": options.ranking,
        "label": options.label or None,
        "per_file": options.per_file or AUTO_PER_FILE,
        "refill": not options.per_file,
        "exclude_own": options.leave_out != EXCLUDE_NOTHING,
        "relevant": [hit for hit, relevant in marks.items() if relevant],
        "irrelevant": [hit for hit, relevant in marks.items() if not relevant],
    }
    if options.leave_out == EXCLUDE_CASE:
        arguments["exclude_case"] = store.get_case(request.plane.open_source())
    hits = store.query(request.query, **arguments)
    thumbnails = store.read_thumbnails(hits, THUMBNAIL_SIZE)
    return SearchResult(request, arguments, hits, thumbnails, marks)
