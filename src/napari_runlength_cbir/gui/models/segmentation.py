"""The live prediction, which is trained again after each edit of the drawn annotations."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import ClassVar

from psygnal import Signal, SignalGroupDescriptor

from ...annotations.class_records import UNCLASSIFIED
from ...annotations.history import AnnotationChange
from ...errors import CbirError
from ...images.sample import Box, Mask
from ...segmentation.measurements import ClassArea
from ...segmentation.segmentation import Segmentation
from ...segmentation.segmenter import Segmenter
from ...segmentation.session import SegmentationSession
from .annotations import AnnotationModel
from .prediction_raster import PredictionRaster, View
from .task_runner import Dispatch, Task, TaskRunner

_FILL_OPACITY = 0.3


@dataclass
class PredictionDisplay:
    """How the prediction is displayed. While it is not `visible`, edits do not update it."""

    events: ClassVar[SignalGroupDescriptor] = SignalGroupDescriptor()

    visible: bool = True
    outlined: bool = False
    opacity: float = _FILL_OPACITY

    def set_outlined(self, outlined: bool) -> None:
        """Set `outlined`, with the opacity that suits it: thin borders need to be opaque."""
        self.outlined, self.opacity = outlined, 1.0 if outlined else _FILL_OPACITY


class SegmentationModel:
    """Keeps a segmentation of the annotated image up to date.

    Parameters
    ----------
    annotation
        Supplies the image and the strokes.
    dispatch
        Queues a call for the main thread.

    Attributes
    ----------
    segmenter
        A loaded segmenter that is applied to every image, or None to train on the image alone.
    segmentation
        The result for the latest completed training, or None.
    raster
        The labels to display, or None.
    areas
        The latest areas: an estimate shortly after each training, then exact.
    runner
        Trains, and reads the labels.
    """

    segmenter_changed = Signal()
    segmentation_changed = Signal()
    raster_changed = Signal()
    areas_changed = Signal()

    def __init__(self, annotation: AnnotationModel, dispatch: Dispatch) -> None:
        self._annotation, self.display = annotation, PredictionDisplay()
        self.runner, self._area_runner = TaskRunner(dispatch), TaskRunner(dispatch)
        self.segmenter: Segmenter | None = None
        self.segmentation: Segmentation | None = None
        self.raster: PredictionRaster | None = None
        self.areas: list[ClassArea] | None = None
        self._get_session: Callable[[], SegmentationSession] | None = None
        self._view: View | None = None
        self._edited_box: Box | None = None
        self._is_training = self._is_estimated = self._is_paused = False
        self._is_measuring = self._is_measured = False
        self._uncertain_index = 0
        annotation.image_changed.connect(self._on_image_changed)
        annotation.edited.connect(self._on_edited)
        annotation.classes_changed.connect(self._on_classes_changed)
        self.display.events.visible.connect(self._on_visibility_changed)
        self._on_image_changed()

    def use_segmenter(self, segmenter: Segmenter | None) -> None:
        """Apply `segmenter` to every image from now on, and add its classes to the list."""
        if segmenter is not None:
            self._annotation.add_missing_classes({c.name: c.color for c in segmenter.classes})
        self.segmenter = segmenter
        self.display.visible = True
        self.segmenter_changed.emit()
        self.update_prediction()

    def set_tissue_mask(self, mask: Mask | None) -> None:
        """Use `mask`, which spans the current image, instead of the detected tissue."""
        self._get_session = None
        if (source := self._annotation.source) is not None:
            source = source if mask is None else source.replace(tissue_mask=mask)
            self._get_session = cache(partial(SegmentationSession, source))
        self.update_prediction()

    def set_view(self, view: View | None) -> None:
        """Record the `view` on the canvas, and read its labels if they are missing."""
        self._view = view
        if self.raster and not (self._is_training or self.raster.has_view(view)):
            self._read_labels()

    def prepare_for_edit(self, box: Box) -> None:
        """Pause the background work, and cache the features of the level-0 `box` being painted.

        The edit would discard that work, and its training would have to wait for it.
        """
        segmentation = self.segmentation
        if segmentation is None or self._is_training or not self._is_estimated:
            return  # The previous edit is not displayed yet.
        if not self._is_paused:
            self._is_paused, self._is_measuring = True, False
            self.runner.discard_task()
        self._area_runner.run_task(
            "", lambda task: segmentation.retain_features(box, stop=task.stop), lambda _: None
        )

    def resume_prediction(self) -> None:
        """Continue after `prepare_for_edit`, unless an edit has started a new training."""
        if self._is_paused and self.segmentation is not None and not self._is_training:
            self._read_labels()

    def update_prediction(self) -> None:
        """Train on the current annotations, or remove the prediction if they do not suffice."""
        get_session, annotations = self._get_session, self._annotation.annotations
        self._area_runner.discard_task()
        self.runner.set_status("")
        if get_session is None or annotations is None or not self.display.visible:
            return self._clear_prediction()
        snapshot, segmenter = annotations.snapshot, self.segmenter
        values = [record.value for record in snapshot.classes if record.name != UNCLASSIFIED]
        if segmenter is None and len(snapshot.count_objects(classes=values, predicted=False)) < 2:
            return self._clear_prediction()

        def train_model(task: Task) -> Segmentation:
            if segmenter is None:
                return get_session().train(snapshot, stop=task.stop)
            return get_session().apply(segmenter, snapshot, stop=task.stop)

        self._is_training = True
        self.runner.run_task("Training", train_model, self._on_trained, self._clear_prediction)
        return None

    def get_segmentation(self) -> Segmentation:
        """Return the segmentation, or raise `CbirError` if there is no current one."""
        if self._is_training and self.runner.is_busy:
            raise CbirError("The prediction is being updated. Try again in a moment.")
        if self.segmentation is None or self._is_training:
            raise CbirError("There is no prediction. Paint two classes, and tick Show.")
        return self.segmentation

    def find_next_uncertain_point(self) -> tuple[float, float]:
        """Return the level-0 (y, x) where a stroke would help most; on later calls, the next."""
        if not (points := self.get_segmentation().suggest_strokes()):
            raise CbirError("No uncertain region is left.")
        self._uncertain_index += 1
        return points[(self._uncertain_index - 1) % len(points)]

    def close(self) -> None:
        """Stop the tasks."""
        self.runner.close()
        self._area_runner.close()

    def _on_image_changed(self) -> None:
        self._get_session = self._edited_box = None
        self._clear_prediction()
        if (annotations := self._annotation.annotations) is not None:
            # The prediction would cover what has been accepted.
            self.display.visible = not annotations.snapshot.is_predicted.any()
        self.set_tissue_mask(None)

    def _on_edited(self, change: AnnotationChange) -> None:
        if change.box is None or not all(item.predicted for item in change.added + change.removed):
            self._edited_box = change.box
            self.update_prediction()

    def _on_classes_changed(self) -> None:
        names = {record.value: record.name for record in self._annotation.classes}
        predicted_classes = self.segmentation.classes if self.segmentation else ()
        if any(names.get(record.value, record.name) != record.name for record in predicted_classes):
            self.update_prediction()

    def _on_visibility_changed(self, visible: bool) -> None:
        if visible and (self.segmentation is None or self._is_training):
            self.update_prediction()

    def _clear_prediction(self, *_: object) -> None:
        self.runner.discard_task()
        self._area_runner.discard_task()
        self._is_training = False
        if self.segmentation is not None:
            self.segmentation = self.raster = self.areas = None
            for signal in (self.segmentation_changed, self.raster_changed, self.areas_changed):
                signal.emit()

    def _on_trained(self, segmentation: Segmentation) -> None:
        self.segmentation, self._uncertain_index = segmentation, 0
        self._is_training = self._is_estimated = self._is_measuring = self._is_measured = False
        self.raster = self.raster or PredictionRaster(segmentation.shape)
        self._read_labels()
        self.segmentation_changed.emit()

    def _read_labels(self) -> None:
        segmentation, raster, view = self.segmentation, self.raster, self._view
        assert segmentation is not None and raster is not None
        edited_box, self._is_paused = self._edited_box, False

        def fill_rasters(task: Task) -> None:
            notify = partial(task.send_result, on_progress, None)
            raster.fill_rasters(segmentation, view, task, notify, edited_box)

        def on_progress(_: None) -> None:
            self.raster_changed.emit()
            if not self._is_estimated:  # after the view, to not delay it
                self._is_estimated = True
                self._area_runner.run_task(
                    "", lambda _: segmentation.estimate_areas(), self._set_areas
                )

        def measure_areas(task: Task) -> list[ClassArea]:
            task.send_result(self._set_areas, segmentation.estimate_areas())
            return segmentation.measure_areas(stop=task.stop)

        def on_result(_: None) -> None:
            self.raster_changed.emit()
            self._is_estimated = True
            if not (self._is_measured or self._is_measuring):
                self._is_measuring = True
                self._area_runner.run_task("", measure_areas, on_measured)

        def on_measured(areas: list[ClassArea]) -> None:
            self._is_measured = True
            self._set_areas(areas)

        self.runner.run_task("Predicting", fill_rasters, on_result)

    def _set_areas(self, areas: list[ClassArea]) -> None:
        self.areas = areas
        self.areas_changed.emit()
