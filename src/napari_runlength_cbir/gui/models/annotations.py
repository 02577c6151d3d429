"""The annotations of the selected image, and the classes that all images share."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext

from psygnal import Signal

from ...annotations.class_records import AnnotationClass
from ...annotations.classes import ClassLike, ClassList
from ...annotations.colors import Color
from ...annotations.database import AnnotationDatabase
from ...annotations.history import AnnotationChange
from ...annotations.image_id import ImageId
from ...annotations.measurements import measure_class_areas
from ...annotations.model import AnnotationSet
from ...errors import CbirError
from ...images.source import ImageSource
from .autosave import AutosaveModel
from .connections import connect_event
from .selection import NoImageError
from .task_runner import Dispatch, Task, TaskRunner

type SourceLoader = Callable[[], ImageSource]
"""Opens an image. It is called in a worker."""

_RETAINED_HISTORY_COUNT = 4


class AnnotationModel:
    """Loads the annotations of one image at a time from the autosave database.

    Parameters
    ----------
    dispatch
        Queues a call for the main thread.

    Attributes
    ----------
    source, annotations
        The image and its annotations. Both are None without an image, and while it loads.
    active_class
        The class that new annotations get. None only if there are no classes.
    annotated_areas
        Level-0 pixels by class value. It is updated in the background after each edit.
    runner
        Loads the image.
    """

    image_changed = Signal()
    classes_changed = Signal()
    active_class_changed = Signal()
    edited = Signal(AnnotationChange)
    history_changed = Signal()
    areas_changed = Signal()

    def __init__(self, dispatch: Dispatch) -> None:
        self.autosave = AutosaveModel()
        self.runner, self._area_runner = TaskRunner(dispatch), TaskRunner(dispatch)
        self.source: ImageSource | None = None
        self.annotations: AnnotationSet | None = None
        self.active_class: AnnotationClass | None = None
        self.annotated_areas: dict[int, float] = {}
        self.classes = ClassList()
        self._load_source: SourceLoader | None = None
        self._connections = ExitStack()
        # The database holds its sets weakly, and a set holds its undo history.
        self._recent_sets: deque[AnnotationSet] = deque(maxlen=_RETAINED_HISTORY_COUNT)
        self.autosave.database_changed.connect(self._on_database_changed)
        self._on_database_changed()

    @property
    def database(self) -> AnnotationDatabase | None:
        """The autosave database, unless it cannot be opened."""
        return self.autosave.database

    @property
    def image_id(self) -> ImageId | None:
        """The identity of the loaded image."""
        return None if self.annotations is None else self.annotations.image_id

    def open_image(self, load_source: SourceLoader | None) -> None:
        """Unload the image, then load the one that `load_source` returns in the background."""
        self._load_source, database = load_source, self.database
        self.runner.discard_task()
        self.runner.set_status("")
        self._set_image(None, None)
        if load_source is None or database is None:
            return

        def load_image(_: Task) -> tuple[ImageSource, AnnotationSet]:
            source = load_source()
            return source, database.open_annotations(ImageId.from_image(source), source.shape)

        self.runner.run_task("Loading annotations", load_image, lambda r: self._set_image(*r))

    def get_image(self) -> tuple[ImageSource, AnnotationSet]:
        """Return the image and its annotations, or raise `CbirError` with why there are none."""
        self.autosave.get_database()
        if self._load_source is None:
            raise NoImageError
        if self.source is None or self.annotations is None:
            raise CbirError(self.runner.status or "The annotations are still loading.")
        return self.source, self.annotations

    def get_active_class(self) -> AnnotationClass:
        """Return the active class, or raise `CbirError` if there are no classes."""
        if self.active_class is None:
            raise CbirError("Add a class first: type its name, and press Enter.")
        return self.active_class

    def select_class(self, annotation_class: ClassLike) -> None:
        """Make `annotation_class` the active class."""
        self.active_class = self.classes[annotation_class]
        self.active_class_changed.emit()

    def add_class(self, name: str) -> None:
        """Make the class `name` active, and add it if it does not exist."""
        if name not in self.classes:
            with self.edit_classes("Add class") as classes:
                classes.add(name)
        self.select_class(name)

    def add_missing_classes(self, colors: Mapping[str, Color | None]) -> None:
        """Add the classes that `colors` names, each with its colour unless another has that."""
        with self.edit_classes("Add classes") as classes:
            for name, color in colors.items():
                if name not in classes:
                    is_color_used = any(record.color == color for record in classes)
                    classes.add(name, None if is_color_used else color)

    @contextmanager
    def edit_classes(self, description: str) -> Iterator[ClassList]:
        """Yield the class list. Its edits become one undo step, named `description`."""
        self.autosave.get_database()
        annotations = self.annotations
        with nullcontext() if annotations is None else annotations.transaction(description):
            yield self.classes

    def undo_edit(self) -> None:
        """Revert the latest edit of the image, if there is one."""
        if self.annotations is not None:
            self.annotations.undo()

    def redo_edit(self) -> None:
        """Repeat the latest undone edit of the image, if there is one."""
        if self.annotations is not None:
            self.annotations.redo()

    def close(self) -> None:
        """Stop the tasks, and save any edit that is not saved yet."""
        self._connections.close()
        self.runner.close()
        self._area_runner.close()
        self.autosave.close()

    def _set_image(self, source: ImageSource | None, annotations: AnnotationSet | None) -> None:
        self._connections.close()
        self._area_runner.discard_task()
        self.source, self.annotations, self.annotated_areas = source, annotations, {}
        if annotations is not None:
            if not any(recent is annotations for recent in self._recent_sets):
                self._recent_sets.append(annotations)
            connect_event(self._connections, annotations.changed, self._on_edited)
            connect_event(self._connections, annotations.history_changed, self.history_changed)
            self._measure_areas()
        self.image_changed.emit()
        self.history_changed.emit()
        self.areas_changed.emit()

    def _on_database_changed(self) -> None:
        self.classes.changed.disconnect(self._on_classes_changed)
        self._recent_sets.clear()
        self.classes = ClassList() if self.database is None else self.database.classes
        self.classes.changed.connect(self._on_classes_changed)
        self.open_image(self._load_source)
        self._on_classes_changed()

    def _on_classes_changed(self) -> None:
        if self.active_class is not None and self.active_class in self.classes:
            self.active_class = self.classes[self.active_class]  # it follows a merge
        else:
            self.active_class = next(iter(self.classes), None)
        self.classes_changed.emit()

    def _on_edited(self, change: AnnotationChange) -> None:
        self.edited.emit(change)
        self._measure_areas()

    def _measure_areas(self) -> None:
        snapshot = self.get_image()[1].snapshot
        self._area_runner.run_task("", lambda _: measure_class_areas(snapshot), self._set_areas)

    def _set_areas(self, areas: dict[int, float]) -> None:
        self.annotated_areas = areas
        self.areas_changed.emit()
