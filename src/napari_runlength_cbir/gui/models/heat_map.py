"""A heat map of one class, refined by marks, or labels suggested from a store."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from math import hypot
from typing import NamedTuple

import numpy as np
from psygnal import Signal

from ...annotations.annotation import Feature
from ...annotations.image_id import ImageId
from ...annotations.model import AnnotationSet
from ...annotations.objects import AnnotationObject
from ...annotations.snapshot import AnnotationSnapshot
from ...errors import CbirError
from ...images.regions import Region
from ...images.sample import Box, Mask
from ...images.source import ImageSource, fit_shape
from ...mapping.heat_map import Finder
from ...mapping.maps import DEFAULT_THRESHOLD, HeatMap, LabelMap
from ...segmentation.label_suggestion import suggest_labels
from ..formatting import format_count
from .annotations import AnnotationModel, SourceLoader
from .store import StoreModel
from .task_runner import Dispatch, ErrorHandler, Task, TaskRunner
from .tissue import TissueModel

_MAX_EXAMPLE_COUNT = 20
_OVERLAP_RASTER_SIZE = 2048


class Mark(NamedTuple):
    """A level-0 point that is `relevant`, and so belongs in the map, or is not."""

    y: float
    x: float
    relevant: bool


@dataclass(frozen=True, eq=False)
class _Query:
    """The inputs of a heat map. `get_finder` and `load_regions` cache their results."""

    load_source: SourceLoader
    image_id: ImageId | None
    tissue_mask: Mask | None
    get_finder: Callable[[], Finder]
    load_regions: Callable[[], list[Region]]


class HeatMapModel:
    """Computes maps in the background, and accepts them as annotations.

    Parameters
    ----------
    annotation
        Supplies the active class, and receives what is accepted.
    tissue
        Supplies the user's correction of the tissue mask.
    dispatch
        Queues a call for the main thread.

    Attributes
    ----------
    result
        The latest map, which may be unfinished.
    window_size
        In working pixels, or None to choose it from the regions.
    view_box
        The level-0 box that is computed first.
    """

    map_requested = Signal()
    """The user asked for a new or refined map, which should be shown when it arrives."""
    result_changed = Signal()
    threshold_changed = Signal()
    marks_changed = Signal()
    result_accepted = Signal()

    def __init__(
        self, annotation: AnnotationModel, tissue: TissueModel, dispatch: Dispatch
    ) -> None:
        self._annotation, self._tissue, self.runner = annotation, tissue, TaskRunner(dispatch)
        self.result: HeatMap | LabelMap | None = None
        self.threshold = DEFAULT_THRESHOLD
        self.window_size: int | None = None
        self.view_box: Box | None = None
        self.marks: tuple[Mark, ...] = ()
        self._query: _Query | None = None
        self._accepted_objects: list[AnnotationObject] = []
        tissue.correction_changed.connect(self._on_tissue_corrected)

    @property
    def can_refine(self) -> bool:
        """Whether the result is a heat map that marks can change."""
        return isinstance(self.result, HeatMap) and self._query is not None

    def find_regions(
        self, load_source: SourceLoader, load_regions: Callable[[], list[Region]] | None = None
    ) -> None:
        """Start a new heat map, without marks.

        Parameters
        ----------
        load_source
            Opens the image. Passing an equal callable again reuses the cached signatures.
        load_regions
            Returns the examples. By default, the drawn annotations of the active class.
        """
        load_regions = load_regions or self._create_example_loader()
        query, mask = self._query, self._tissue.correction
        get_finder, image_id = _create_finder_loader(load_source, mask), self._annotation.image_id
        if query is not None and load_source == query.load_source and mask is query.tissue_mask:
            get_finder = query.get_finder
        self._reset_map(_Query(load_source, image_id, mask, get_finder, cache(load_regions)))
        self._recompute_heat_map()

    def suggest_labels(
        self, load_source: SourceLoader, store: StoreModel, on_error: ErrorHandler | None = None
    ) -> None:
        """Label the image that `load_source` opens from `store`. `on_error` receives a failure."""
        handle, ignore_scale, view_box = store.handle, store.ignore_scale, self.view_box
        mask = self._tissue.correction

        def compute_map(task: Task) -> LabelMap:
            return suggest_labels(
                handle.open_store(),
                _open_source(load_source, mask),
                ignore_scale=ignore_scale,
                view=view_box,
                show=partial(task.send_result, self._set_result),
                progress=task.report_progress,
                stop=task.stop,
            )

        self._reset_map(None)
        self.runner.run_task("Suggesting", compute_map, self._set_result, on_error)

    def toggle_mark(self, mark: Mark, radius: float = 0) -> None:
        """Remove the marks within `radius` level-0 pixels of `mark`, or else add it."""
        if self.result is None or not self.can_refine:
            return
        marks = tuple(m for m in self.marks if hypot(m.y - mark.y, m.x - mark.x) > radius)
        height, width = self.result.source.shape
        is_new = marks == self.marks and 0 <= mark.y < height and 0 <= mark.x < width
        self.marks = (*marks, mark) if is_new else marks
        self.marks_changed.emit()
        self.map_requested.emit()
        self._recompute_heat_map()

    def set_threshold(self, threshold: float) -> None:
        """Set the similarity, from 0 to 1, above which the map is accepted."""
        self.threshold = threshold
        self.threshold_changed.emit()

    def set_window_size(self, window_size: int | None) -> None:
        """Set `window_size`, and compute the map again."""
        self.window_size = window_size
        self.map_requested.emit()
        self._recompute_heat_map()

    def prioritize_view(self) -> None:
        """Continue an unfinished heat map from `view_box`."""
        if self.runner.is_busy and self.result is not None and self.result.done < 1:
            self._recompute_heat_map()

    def accept_result(self, runner: TaskRunner) -> None:
        """Add the map as predicted annotations, in a task of `runner`.

        Accepting the same map again replaces the earlier outlines, except those that were edited.
        """
        if (result := self.result) is None:
            raise CbirError("There is no map yet. Paint some tissue, then press Find.")
        annotations, threshold = self._annotation.get_image()[1], self.threshold
        label = self._annotation.get_active_class().name if isinstance(result, HeatMap) else None
        snapshot = annotations.snapshot

        def add_features(outcome: tuple[list[Feature], float]) -> None:
            features, covered_fraction = outcome
            with annotations.transaction("Accept map"):
                stored = annotations.stored_objects
                annotations.remove_objects(
                    o.id for o in self._accepted_objects if stored.get(o.id) is o
                )
                self._accepted_objects = annotations.add_annotations(
                    features, skip_duplicates=False
                )
            message = f"Accepted {format_count(len(features), 'outline')}"
            message += f" as {label}." if label else "."
            if covered_fraction >= 0.005:
                message += f" Drawn annotations stay on top of {covered_fraction:.0%} of it."
            if result.done < 1:
                message += f" Only {result.done:.0%} of the windows were measured."
            runner.set_status(message)
            self.result_accepted.emit()

        trace = partial(_trace_outlines, result, label, threshold, snapshot)
        runner.run_task("Outlining", lambda _: trace(), add_features)

    def clear_map(self) -> None:
        """Stop computing, and release the map and the cached signatures."""
        self.runner.discard_task()
        self._reset_map(None)

    def _create_example_loader(self) -> Callable[[], list[Region]]:
        snapshot, value = self._annotation.get_image()[1].snapshot, self._annotation.active_class
        objects = snapshot.find_objects(classes=[value.value] if value else [], predicted=False)
        if not objects:
            raise CbirError("Paint some tissue of the class, or draw a region, then press Find.")
        objects.sort(key=lambda each: each.geometry.area, reverse=True)
        return lambda: [item.region for item in objects[:_MAX_EXAMPLE_COUNT]]

    def _on_tissue_corrected(self) -> None:
        query, mask, image_id = self._query, self._tissue.correction, self._annotation.image_id
        if query is None or image_id is None or image_id != query.image_id:
            return
        if not np.array_equal(np.asarray(mask), np.asarray(query.tissue_mask)):
            get_finder = _create_finder_loader(query.load_source, mask)
            self._query = replace(query, tissue_mask=mask, get_finder=get_finder)
            self._recompute_heat_map()

    def _reset_map(self, query: _Query | None) -> None:
        self._query = query
        self.marks, self._accepted_objects, self.result = (), [], None
        self.runner.set_status("")
        self.marks_changed.emit()
        self.result_changed.emit()
        self.map_requested.emit()

    def _recompute_heat_map(self) -> None:
        if (query := self._query) is None:
            return
        marks, window_size, view_box = self.marks, self.window_size, self.view_box

        def compute_map(task: Task) -> HeatMap:
            return query.get_finder().find(
                query.load_regions(),
                relevant=[mark[:2] for mark in marks if mark.relevant],
                irrelevant=[mark[:2] for mark in marks if not mark.relevant],
                window=window_size,
                view=view_box,
                show=partial(task.send_result, self._set_result),
                progress=task.report_progress,
                stop=task.stop,
            )

        self.runner.run_task("Finding", compute_map, self._set_result)

    def _set_result(self, result: HeatMap | LabelMap) -> None:
        self.result = result
        self.result_changed.emit()


def _create_finder_loader(load_source: SourceLoader, mask: Mask | None) -> Callable[[], Finder]:
    return cache(lambda: Finder(_open_source(load_source, mask)))


def _open_source(load_source: SourceLoader, tissue_mask: Mask | None) -> ImageSource:
    source = load_source()
    return source if tissue_mask is None else source.replace(tissue_mask=tissue_mask)


def _trace_outlines(
    result: HeatMap | LabelMap, label: str | None, threshold: float, snapshot: AnnotationSnapshot
) -> tuple[list[Feature], float]:
    """Return the outlines of a map, and the fraction of their area under drawn annotations."""
    if isinstance(result, HeatMap):
        outlines = result.annotations(label, threshold)
    else:
        outlines = result.annotations()
    if not outlines:
        raise CbirError("Nothing was accepted: the map is empty. Lower the threshold.")
    features = [Feature(feature.region, feature.label, predicted=True) for feature in outlines]
    box, shape = (0, 0, *result.source.shape), fit_shape(result.source.shape, _OVERLAP_RASTER_SIZE)
    is_mapped = AnnotationSet.from_annotations(features).snapshot.rasterize(box, shape) > 0
    is_drawn = snapshot.rasterize(box, shape, predicted=False) > 0
    covered_fraction = float(is_drawn[is_mapped].mean()) if is_mapped.any() else 0
    if covered_fraction == 1:
        raise CbirError("Nothing was accepted: drawn annotations cover the whole map.")
    return features, covered_fraction
