"""The base class of every tab."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, wraps
from pathlib import Path

from napari.components import ViewerModel
from qtpy.QtCore import QEvent, QTimer, QUrl, Signal
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QFormLayout, QSizePolicy, QVBoxLayout, QWidget

from ..models.connections import Emitter, connect_event
from ..models.task_runner import Task, TaskRunner
from .controls import Control, to_qt_widget
from .dialogs import ask_save_path
from .dispatcher import dispatch_to_main_thread
from .session import Session
from .task_status import TaskStatusWidget

_FILE_FILTERS = {
    ".csv": "CSV (*.csv)",
    ".html": "HTML (*.html)",
    ".tif": "TIFF (*.tif *.tiff)",
}


class Dockable(QWidget):
    """A widget that is deleted, and so stops its tasks, when napari closes its dock."""

    def __init__(self) -> None:
        super().__init__()
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        self.column = QVBoxLayout(self)
        self.column.setContentsMargins(6, 6, 6, 4)
        self.column.setSpacing(4)

    def changeEvent(self, event: QEvent | None) -> None:
        """Detect the close: napari only removes a widget from its dock, and leaves it running."""
        if event and event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self.deleteLater()
        super().changeEvent(event)


class Panel(Dockable):
    """A tab, which also opens alone.

    A subclass fills `form` with labelled controls, adds its larger views to `column`, and puts
    `task_status` where the progress and status of `runner` should appear.

    Parameters
    ----------
    napari_viewer
        The viewer. napari passes it to a parameter of this name.

    Attributes
    ----------
    cleanup
        Closed when the widget is deleted.
    """

    activation_requested = Signal()
    """A key binding needs this tab, which may be behind another."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__()
        # napari's proxy slows every access, and its layers are not identical to the viewer's.
        self.viewer: ViewerModel = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self.session = Session.acquire_for_viewer(self.viewer)
        self.cleanup = ExitStack()
        self.cleanup.callback(self.session.release_reference)
        self.destroyed.connect(partial(_close_stack, self.cleanup))
        self.runner = self.create_runner()
        self.task_status = TaskStatusWidget(self.runner)
        self.form = create_form_layout()
        self.column.addLayout(self.form)

    def create_runner(self) -> TaskRunner:
        """Return a new runner, which is closed when the widget is deleted."""
        runner = TaskRunner(dispatch_to_main_thread)
        self.cleanup.callback(runner.close)
        return runner

    def add_row(self, label: str, control: Control) -> None:
        """Add `control` to the form, after `label`."""
        self.form.addRow(label, to_qt_widget(control))

    def connect_event(self, emitter: Emitter, callback: Callable[..., object]) -> None:
        """Connect `callback` to a napari event `emitter` for the lifetime of the widget."""
        connect_event(self.cleanup, emitter, callback)

    def connect_signal(self, signal: Emitter, callback: Callable[[], object]) -> None:
        """Call `callback()` on a model's `signal` for the lifetime of the widget."""
        # PySide cannot disconnect a method of a widget that is being deleted.
        self.connect_event(signal, lambda: callback())

    def create_debounced_slot(
        self, callback: Callable[[], object], wait_ms: int = 80
    ) -> Callable[..., None]:
        """Return a slot that calls `callback` once it has not been called for `wait_ms`."""
        # Unlike superqt's qdebounced, this timer dies with the widget and takes any arguments.
        timer = QTimer(self)
        timer.setObjectName("debounce")
        timer.setSingleShot(True)
        timer.timeout.connect(callback)
        return lambda *_: timer.start(wait_ms)

    def bind_key(self, key: str, callback: Callable[[], object]) -> None:
        """Bind `key` of the viewer to `callback` for the lifetime of the widget."""
        self.session.bind_key(self.cleanup, key, callback)

    def export_file(self, title: str, name: str, write: Callable[[Path, Task], object]) -> None:
        """Ask for a path, and write the file in a task. An HTML file is then opened.

        Parameters
        ----------
        title
            The title of the dialog.
        name
            The suggested file name. Its suffix is .csv, .html or .tif.
        write
            Called with the path and the task. The user has agreed to overwrite an existing file.
        """
        suffix = Path(name).suffix
        if (path := ask_save_path(self, title, name, _FILE_FILTERS[suffix])) is None:
            return

        def on_result(_: object) -> None:
            self.runner.set_status(f"Saved {path}")
            if suffix == ".html":
                QDesktopServices.openUrl(QUrl.fromLocalFile(str(path)))

        self.runner.run_task("Saving", partial(write, path), on_result)


def error_reporting_slot[P: Panel](method: Callable[[P], None]) -> Callable[..., None]:
    """Decorate `method` to ignore a signal's arguments, and to show a `CbirError` as the status."""

    @wraps(method)
    def call_method(self: P, *_: object) -> None:
        with self.runner.report_errors():
            method(self)

    return call_method


def create_form_layout(parent: QWidget | None = None) -> QFormLayout:
    """Return a compact form for `parent`, whose fields expand on every platform."""
    form = QFormLayout(parent)
    form.setContentsMargins(0, 0, 0, 0)
    form.setSpacing(4)
    form.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    return form


def _close_stack(stack: ExitStack, *_: object) -> None:
    stack.close()
