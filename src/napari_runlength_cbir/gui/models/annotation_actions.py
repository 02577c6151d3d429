"""Edits and exports of annotations that need a background task. Each reports as a status."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ...annotations.annotation import Annotation, Feature, coerce_to_features
from ...annotations.formats.registry import FileFormat, read_annotations, write_annotations
from ...errors import CbirError
from ...images.regions import Region
from ..formatting import format_count
from .annotations import AnnotationModel
from .segmentation import SegmentationModel
from .task_runner import Task, TaskRunner

type AnnotationLoader = Callable[[], list[Annotation]]
"""Returns annotations. It is called in a worker."""


def import_annotations(model: AnnotationModel, runner: TaskRunner, path: Path) -> None:
    """Add the annotations of the file `path` to `model`'s image, in a task of `runner`."""
    source, annotations = model.get_image()

    def read_file(_: Task) -> tuple[list[Feature], int, int]:
        features = read_annotations(path, source)
        if not features:
            raise CbirError(f"{path.name} has no annotations on this plane.")
        outside_count = sum(_is_outside(feature.region, source.shape) for feature in features)
        return features, features.skipped_count, outside_count

    def add_features(result: tuple[list[Feature], int, int]) -> None:
        features, degenerate_count, outside_count = result
        with annotations.transaction("Import"):
            added_count = len(annotations.add_annotations(features))
        message = f"Imported {format_count(added_count, 'annotation')}."
        if (duplicate_count := len(features) - added_count) > 0:
            message += f" Skipped {duplicate_count:,} that the image already has."
        if degenerate_count:
            message += f" Skipped {format_count(degenerate_count, 'degenerate object')}."
        if outside_count:
            message += f" {outside_count:,} lie outside the image: is the file for another one?"
        runner.set_status(message, error=bool(outside_count))

    runner.run_task("Importing", read_file, add_features)


def export_annotations(
    model: AnnotationModel,
    runner: TaskRunner,
    path: Path,
    file_format: FileFormat | None = None,
    predicted: bool | None = None,
) -> None:
    """Write the annotations of the image, replacing any existing file.

    Parameters
    ----------
    model, runner
        The source of the annotations, and the runner of the task.
    path, file_format
        As in `write_annotations`.
    predicted
        False to write only the drawn annotations, None to write all.
    """
    source, annotations = model.get_image()
    snapshot = annotations.snapshot

    def write_file(_: Task) -> int:
        selected = snapshot.replace_index(
            snapshot.index.select_rows(snapshot.find_rows(predicted=predicted))
        )
        write_annotations(path, selected, source, overwrite=True, file_format=file_format)
        return len(selected)

    def report_count(count: int) -> None:
        runner.set_status(f"Saved {format_count(count, 'annotation')} to {path}")

    runner.run_task("Saving", write_file, report_count)


def add_regions_as_annotations(
    model: AnnotationModel, runner: TaskRunner, load_regions: AnnotationLoader
) -> None:
    """Add regions as drawn annotations of `model`'s image.

    Parameters
    ----------
    model, runner
        The model to edit, and the runner of the task.
    load_regions
        Returns the regions. Those without a label get the active class; the rest keep theirs.
    """
    annotations = model.get_image()[1]

    def add_regions(regions: list[Annotation]) -> None:
        features = [
            feature if feature.label else replace(feature, label=model.get_active_class().name)
            for feature in coerce_to_features(regions)
        ]
        added_count = len(annotations.add_annotations(features))
        reason = "" if added_count else " The image already has these regions."
        runner.set_status(f"Added {format_count(added_count, 'annotation')}.{reason}")

    runner.run_task("Outlining", lambda _: load_regions(), add_regions)


def create_drawn_annotation_loader(model: AnnotationModel) -> AnnotationLoader:
    """Return a loader of the drawn areas of the visible classes of `model`, with their labels."""
    snapshot = model.get_image()[1].snapshot
    values = [record.value for record in snapshot.classes if record.visible]

    def load_annotations() -> list[Annotation]:
        features = snapshot.to_annotations(classes=values, predicted=False)
        if not (areas := [Annotation(f.region, f.label) for f in features if f.region.area]):
            raise CbirError("No visible class has a stroke or an outline. Draw one first.")
        return areas

    return load_annotations


def accept_prediction(
    model: AnnotationModel,
    prediction: SegmentationModel,
    runner: TaskRunner,
    classes: Sequence[int] | None = None,
    load_regions: Callable[[], list[Region]] | None = None,
) -> None:
    """Turn the prediction into editable annotations, which lie under the drawn ones.

    Parameters
    ----------
    model, prediction, runner
        The model to edit, the source of the prediction, and the runner of the task.
    classes
        The values of the classes to accept. By default, all.
    load_regions
        Returns the regions inside which to accept. By default, the whole image.
    """
    annotations, segmentation = model.get_image()[1], prediction.get_segmentation()

    def trace_outlines(task: Task) -> tuple[list[Feature], Region | None]:
        import shapely

        region = None
        if load_regions is not None:
            region = Region.from_geometry(shapely.union_all([r.geometry for r in load_regions()]))
        features = segmentation.to_annotations(
            classes, region, progress=task.report_progress, stop=task.stop
        )
        if not features:
            raise CbirError("Nothing was accepted: the prediction has no such area.")
        return features, region

    def add_outlines(result: tuple[list[Feature], Region | None]) -> None:
        features, region = result
        added_count = len(annotations.accept_prediction(features, classes, region))
        message = f"Accepted {format_count(added_count, 'outline')}, shown hatched."
        if classes is None and region is None and annotations is model.annotations:
            prediction.display.visible = False
            message += " The prediction is now hidden."
        runner.set_status(message)

    runner.run_task("Outlining", trace_outlines, add_outlines)


def _is_outside(region: Region, shape: tuple[int, int]) -> bool:
    y, x, height, width = region.box
    return y >= shape[0] or x >= shape[1] or y + height <= 0 or x + width <= 0
