"""A directory of slides, and which of them are annotated or segmented."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from psygnal import Signal

from ...annotations.database import AnnotationDatabase
from ...annotations.image_id import ImageId
from ...concurrency import raise_if_cancelled
from ...errors import CbirError
from ...images.discovery import find_images
from ...limits import UNFAMILIAR_WARNING_FRACTION
from ...segmentation.batch_records import OUTPUT_SUFFIXES, FileResult, read_batch_results
from .annotations import AnnotationModel
from .task_runner import Task, TaskRunner


@dataclass(eq=False)
class StudySlide:
    """One slide of a study.

    Attributes
    ----------
    image_id
        None until the file has been identified, or if that failed with `read_error`.
    result
        Its outcome in the study's output directory, or None.
    """

    path: Path
    image_id: ImageId | None = None
    read_error: str = ""
    is_annotated: bool = False
    result: FileResult | None = None

    @property
    def error_message(self) -> str:
        """Why it could not be read or segmented, or empty."""
        return self.read_error or str((self.result and self.result.error) or "")

    def format_status(self) -> str:
        """Return whether it is new, annotated, segmented or failed, as text for the table."""
        if self.error_message:
            return "failed"
        fraction = (self.result and self.result.unfamiliar_fraction) or 0
        if fraction >= UNFAMILIAR_WARNING_FRACTION:
            return f"segmented, {fraction:.0%} unfamiliar"
        states = (("annotated", self.is_annotated), ("segmented", self.result is not None))
        default = "…" if self.image_id is None else "new"
        return ", ".join(name for name, applies in states if applies) or default

    def format_details(self) -> str:
        """Return its error, or the fraction of its tissue that the segmenter did not recognize."""
        if self.error_message or self.result is None:
            return self.error_message
        return f"{self.result.unfamiliar_fraction or 0:.0%} of it is unlike the training slides."


class StudyModel:
    """Lists the slides of a directory. The annotation database remembers both directories.

    Parameters
    ----------
    annotation
        Supplies the database and the open image.
    runner
        Lists and identifies the slides.

    Attributes
    ----------
    directory, output_directory
        Where the slides and their segmentations are, or None.
    """

    slides_changed = Signal()
    status_changed = Signal(int)
    """The status of the slide at this index has changed."""

    def __init__(self, annotation: AnnotationModel, runner: TaskRunner) -> None:
        self.directory: Path | None = None
        self.output_directory: Path | None = None
        self.slides: list[StudySlide] = []
        self._indices: dict[Path, int] = {}
        self._annotation, self._runner = annotation, runner
        annotation.history_changed.connect(self._update_open_slide)
        annotation.autosave.database_changed.connect(self.rescan_directory)

    @property
    def current_index(self) -> int | None:
        """The index of the slide that is being annotated, if it is one of the study's."""
        source = self._annotation.source
        return self._indices.get(source.path) if source and source.path else None

    def get_adjacent_path(self, offset: int) -> Path | None:
        """Return the slide `offset` rows from the open one, or the first if none is open."""
        index = 0 if self.current_index is None else self.current_index + offset
        return self.slides[index].path if 0 <= index < len(self.slides) else None

    def format_name(self, slide: StudySlide) -> str:
        """Return the path of `slide` within the study's directory."""
        if self.directory and self.directory in slide.path.parents:
            return str(slide.path.relative_to(self.directory))
        return slide.path.name

    def restore_study(self) -> None:
        """Open the directory that was used last, if none is open."""
        if self.directory is None and (database := self._annotation.database) is not None:
            match database.get_metadata().get("study"):
                case {"directory": str(directory), "output_directory": str() | None as output}:
                    self.directory = Path(directory)
                    self.output_directory = Path(output) if output else None
                    self.rescan_directory()

    def open_directory(self, directory: Path) -> None:
        """Make the slides in `directory` the study."""
        if directory != self.directory:
            self.directory, self.output_directory = directory, None
        self._save_directories()
        self.rescan_directory()

    def set_output_directory(self, output_directory: Path) -> None:
        """Record the segmentations in `output_directory`, and forget those of any other."""
        if output_directory != self.output_directory:
            self.output_directory = output_directory
            self._save_directories()
            for index, slide in enumerate(self.slides):
                slide.result = None
                self.status_changed.emit(index)

    def set_result(self, result: FileResult) -> None:
        """Record the `result` of segmenting one slide."""
        if (index := self._indices.get(result.path)) is not None:
            self.slides[index].result = result
            self.status_changed.emit(index)

    def rescan_directory(self) -> None:
        """List the slides in a task, and then identify each to find its annotations."""
        directory, output_directory = self.directory, self.output_directory
        self._set_slides([])
        if directory is None or self._annotation.database is None:
            return

        def scan_slides(task: Task) -> None:
            slides = _list_slides(directory, output_directory)
            task.send_result(self._set_slides, slides)
            for index, slide in enumerate(slides):
                raise_if_cancelled(task.stop)
                task.report_progress(index, len(slides), slide.path.name)
                task.send_result(self._set_identity, (index, _identify_slide(slide.path)))

        self._runner.run_task("Looking for annotations", scan_slides, bool)

    def _save_directories(self) -> None:
        output = str(self.output_directory) if self.output_directory else None
        study = {"directory": str(self.directory), "output_directory": output}
        self._annotation.autosave.get_database().set_metadata(None, study={**study})

    def _set_slides(self, slides: list[StudySlide]) -> None:
        self.slides, self._indices = slides, {slide.path: i for i, slide in enumerate(slides)}
        self.slides_changed.emit()

    def _set_identity(self, outcome: tuple[int, ImageId | CbirError]) -> None:
        index, identity = outcome
        slide, database = self.slides[index], self._annotation.database
        if isinstance(identity, CbirError):
            slide.read_error = str(identity)
        elif database is not None:
            slide.image_id, slide.is_annotated = identity, _has_annotations(database, identity)
        self.status_changed.emit(index)

    def _update_open_slide(self) -> None:
        index, annotations = self.current_index, self._annotation.annotations
        if index is not None and annotations is not None:
            slide = self.slides[index]
            if annotations.image_id == slide.image_id:  # not another plane of its file
                slide.is_annotated = len(annotations) > 0
                self.status_changed.emit(index)


def _list_slides(directory: Path, output_directory: Path | None) -> list[StudySlide]:
    paths = [path for path in find_images([directory]) if not path.name.endswith(OUTPUT_SUFFIXES)]
    results = {}
    if output_directory is not None and output_directory.is_dir():
        results = read_batch_results(output_directory)
        paths = [path for path in paths if not path.is_relative_to(output_directory)]
    return [StudySlide(path, result=results.get(path)) for path in paths]


def _identify_slide(path: Path) -> ImageId | CbirError:
    try:
        return ImageId.from_image(path)
    except CbirError as error:
        return error


def _has_annotations(database: AnnotationDatabase, image_id: ImageId) -> bool:
    with suppress(CbirError):  # the Annotate tab reports an unreadable database
        return database.count_objects(image_id) > 0
    return False
