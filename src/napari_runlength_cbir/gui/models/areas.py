"""The table of class areas: of the prediction, of a region in it, or of the annotations."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from psygnal import Signal

from ...errors import CbirError
from ...images.regions import Region
from ...images.source import ImageSource
from ...segmentation.measurements import ClassArea, write_area_table
from ...segmentation.segmentation import Segmentation
from .annotations import AnnotationModel
from .segmentation import SegmentationModel
from .task_runner import Task, TaskRunner

PREDICTED, IN_REGION, ANNOTATED = "Predicted", "Predicted, in the region", "Annotated"


@dataclass(frozen=True)
class AreaTable:
    """One row per class. `scope` is `PREDICTED`, `IN_REGION` or `ANNOTATED`."""

    scope: str
    rows: list[ClassArea]


class AreaModel:
    """Selects the areas of what is on the canvas, and measures regions.

    Parameters
    ----------
    annotation, segmentation
        The prediction's areas are used while it is visible, and the annotations' otherwise.
    runner
        Measures a region.
    """

    table_changed = Signal()

    def __init__(
        self, annotation: AnnotationModel, segmentation: SegmentationModel, runner: TaskRunner
    ) -> None:
        self._annotation, self._segmentation, self._runner = annotation, segmentation, runner
        self._region_rows: list[ClassArea] | None = None
        for signal in (segmentation.segmentation_changed, annotation.image_changed):
            signal.connect(self.clear_region)
        for signal in (
            segmentation.areas_changed,
            segmentation.display.events.visible,
            annotation.areas_changed,
            annotation.classes_changed,
        ):
            signal.connect(self._on_areas_changed)

    def get_table(self) -> AreaTable | None:
        """Return the current areas, or None if nothing is predicted or annotated."""
        if self._segmentation.display.visible:
            if self._region_rows is not None:
                return AreaTable(IN_REGION, self._region_rows)
            if self._segmentation.areas is not None:
                return AreaTable(PREDICTED, self._segmentation.areas)
        source, pixel_counts = self._annotation.source, self._annotation.annotated_areas
        if source is None or not any(pixel_counts.values()):
            return None
        total, pixel_area = sum(pixel_counts.values()), source.mpp and (source.mpp / 1000) ** 2
        rows = []
        for record in self._annotation.classes:
            count = round(pixel_counts.get(record.value, 0))
            area = count * pixel_area if pixel_area else None
            rows.append(ClassArea(record.value, record.name, count, area, count / total, None))
        return AreaTable(ANNOTATED, rows)

    def measure_regions(self, load_regions: Callable[[], list[Region]]) -> None:
        """Measure the prediction inside the union of the regions from `load_regions`, in a task."""
        segmentation = self._segmentation.get_segmentation()

        def on_result(rows: list[ClassArea]) -> None:
            if segmentation is self._segmentation.segmentation:
                self._region_rows = rows
                self.table_changed.emit()

        self._runner.run_task(
            "Measuring", lambda task: _measure_areas(segmentation, load_regions(), task), on_result
        )

    def clear_region(self) -> None:
        """Return to the areas of the whole image."""
        self._region_rows = None
        self.table_changed.emit()

    def create_csv_writer(self) -> Callable[[Path, Task], None]:
        """Return a function that writes the current areas in a task. An estimate is made exact."""
        if (table := self.get_table()) is None:
            raise CbirError("There are no areas yet. Paint two classes first.")
        name = _get_image_name(self._annotation.get_image()[0])
        segmentation = None if table.scope == ANNOTATED else self._segmentation.get_segmentation()

        def write_csv(path: Path, task: Task) -> None:
            rows = table.rows
            if segmentation is not None and table.scope == PREDICTED:
                rows = _measure_areas(segmentation, [], task)
            write_area_table(path, {name: rows}, overwrite=True)

        return write_csv

    def _on_areas_changed(self) -> None:
        self.table_changed.emit()


def _measure_areas(
    segmentation: Segmentation, regions: list[Region], task: Task
) -> list[ClassArea]:
    return segmentation.measure_areas(
        regions or None, progress=task.report_progress, stop=task.stop
    )


def _get_image_name(source: ImageSource) -> str:
    return source.path.name if source.path else source.name
