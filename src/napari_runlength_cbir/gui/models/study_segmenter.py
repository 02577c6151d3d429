"""Training a segmenter on a study's annotated slides, and applying it to all of them."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from operator import attrgetter
from pathlib import Path

from psygnal import Signal

from ...annotations.database import AnnotationDatabase
from ...annotations.image_id import ImageId
from ...annotations.snapshot import AnnotationSnapshot
from ...annotations.tissue_corrections import read_tissue_correction
from ...concurrency import raise_if_cancelled
from ...errors import CbirError
from ...images.loader import open_image
from ...images.source import ImageSource
from ...segmentation.batch import BatchReport, segment_files
from ...segmentation.segmenter import Segmenter, load_segmenter, train_segmenter
from ..formatting import format_count
from .annotations import AnnotationModel
from .segmentation import SegmentationModel
from .study import StudyModel
from .task_runner import Task, TaskRunner

NO_SEGMENTER = "None yet"


class StudySegmenter:
    """Trains, loads, saves and applies the segmenter that the workspace predicts with.

    Parameters
    ----------
    study
        The slides.
    annotation, segmentation
        Supply the open image and the database, and receive the segmenter.
    runner
        Runs each operation, and receives its outcome as the status.

    Attributes
    ----------
    description
        Where the segmenter came from.
    """

    description_changed = Signal()

    def __init__(
        self,
        study: StudyModel,
        annotation: AnnotationModel,
        segmentation: SegmentationModel,
        runner: TaskRunner,
    ) -> None:
        self.description = NO_SEGMENTER
        self._study, self._annotation = study, annotation
        self._segmentation, self._runner = segmentation, runner
        self._is_fixed = False  # loaded, or trained on another study
        # The images that were open at a training. They need not be in the study's directory.
        self._opened_sources: dict[ImageId, ImageSource] = {}
        self._study_directory = study.directory
        study.slides_changed.connect(self._on_slides_changed)

    def train_segmenter(self, then: Callable[[Segmenter], object] = bool) -> None:
        """Train on the open image and the study's annotated slides, and pass it to `then`."""
        database = self._annotation.autosave.get_database()
        if (source := self._annotation.source) and (image_id := self._annotation.image_id):
            self._opened_sources[image_id] = source
        sources = dict(self._opened_sources)
        slides = [
            (slide.path, slide.image_id) for slide in self._study.slides if not slide.read_error
        ]

        def train_on_slides(task: Task) -> tuple[Segmenter, int]:
            with ExitStack() as stack:
                for path, known_id in slides:
                    raise_if_cancelled(task.stop)
                    image_id = known_id or ImageId.from_image(path)
                    if image_id not in sources and database.count_objects(image_id):
                        sources[image_id] = stack.enter_context(open_image(path))
                # A fixed order gives the same segmenter, and so lets a batch resume.
                examples = [
                    _attach_annotations(database, sources[image_id], image_id)
                    for image_id in sorted(sources, key=attrgetter("digest", "plane"))
                ]
                pairs = [(source, strokes) for source, strokes in examples if strokes is not None]
                if not pairs:
                    raise CbirError("No slide is annotated. Paint two classes in the Annotate tab.")
                segmenter = train_segmenter(pairs, progress=task.report_progress, stop=task.stop)
                return segmenter, len(pairs)

        def on_result(result: tuple[Segmenter, int]) -> None:
            self._use_segmenter(result[0], f"Trained on {format_count(result[1], 'slide')}")
            then(result[0])

        self._runner.run_task("Training", train_on_slides, on_result)

    def load_segmenter(self, path: Path) -> None:
        """Use the segmenter in the file `path`."""
        self._runner.run_task(
            "Loading",
            lambda _: load_segmenter(path),
            lambda segmenter: self._use_segmenter(segmenter, path.name, is_fixed=True),
        )

    def discard_segmenter(self) -> None:
        """Predict each slide from its own annotations again."""
        self._opened_sources.clear()
        self._use_segmenter(None, NO_SEGMENTER)

    def save_segmenter(self, path: Path) -> None:
        """Write the segmenter to `path`, replacing any file."""

        def write_file(segmenter: Segmenter) -> None:
            self._runner.run_task(
                "Saving",
                lambda _: segmenter.save(path, overwrite=True),
                lambda _: self._runner.set_status(f"Saved {path}"),
            )

        self._with_current_segmenter(write_file)

    def segment_study(self, output_directory: Path, overwrite: bool = False) -> None:
        """Segment every slide. A slide's own strokes take precedence over the prediction.

        Parameters
        ----------
        output_directory
            Receives the results. Those that are current are not computed again.
        overwrite
            Replace the results of another segmenter, instead of failing those slides.
        """
        directory = self._study.directory
        if directory is None or not self._study.slides:
            raise CbirError("Choose a directory of slides first.")
        if directory.is_relative_to(output_directory):
            raise CbirError("Choose an output directory that does not contain the slides.")
        self._study.set_output_directory(output_directory)
        self._with_current_segmenter(partial(self._run_batch, output_directory, overwrite))

    def _on_slides_changed(self) -> None:
        """Retain the segmenter of the previous study, but exclude its images from training."""
        if (previous := self._study_directory) and previous != self._study.directory:
            self._opened_sources.clear()
            if self._segmentation.segmenter is not None and not self._is_fixed:
                self.description, self._is_fixed = f"{self.description} of {previous.name}", True
                self.description_changed.emit()
        self._study_directory = self._study.directory

    def _with_current_segmenter(self, callback: Callable[[Segmenter], object]) -> None:
        """Pass the fixed segmenter to `callback`, or else one trained on the latest strokes."""
        if self._is_fixed and (segmenter := self._segmentation.segmenter) is not None:
            callback(segmenter)
        else:
            self.train_segmenter(callback)

    def _run_batch(self, output_directory: Path, overwrite: bool, segmenter: Segmenter) -> None:
        database = self._annotation.autosave.get_database()
        paths = [slide.path for slide in self._study.slides]

        def load_slide(path: Path) -> tuple[ImageSource, AnnotationSnapshot | None]:
            source = open_image(path)
            return _attach_annotations(database, source, ImageId.from_image(source))

        def segment_slides(task: Task) -> BatchReport:
            return segment_files(
                segmenter,
                paths,
                output_directory,
                load_image=load_slide,
                overwrite=overwrite,
                on_result=partial(task.send_result, self._study.set_result),
                progress=task.report_progress,
                stop=task.stop,
            )

        def on_result(report: BatchReport) -> None:
            failure_count = sum(result.status == "failed" for result in report.results)
            slides = format_count(len(report.results) - failure_count, "slide")
            failures = f" Failed: {failure_count:,}." if failure_count else ""
            self._runner.set_status(f"Segmented {slides}.{failures} Areas: {report.table_path}")

        self._runner.run_task("Segmenting", segment_slides, on_result)

    def _use_segmenter(
        self, segmenter: Segmenter | None, description: str, is_fixed: bool = False
    ) -> None:
        self._segmentation.use_segmenter(segmenter)
        self.description, self._is_fixed = description, is_fixed
        self._runner.set_status("It now predicts every slide that you open." if segmenter else "")
        self.description_changed.emit()


def _attach_annotations(
    database: AnnotationDatabase, source: ImageSource, image_id: ImageId
) -> tuple[ImageSource, AnnotationSnapshot | None]:
    """Return `source` with the user's pixel size and tissue mask, and any drawn annotations."""
    if isinstance(mpp := database.get_metadata(image_id).get("mpp"), int | float):
        source = source.replace(mpp=mpp)
    if (mask := read_tissue_correction(database, image_id)) is not None:
        source = source.replace(tissue_mask=mask)
    snapshot = database.open_annotations(image_id, source.shape).snapshot
    return source, snapshot if snapshot.count_objects(predicted=False) else None
