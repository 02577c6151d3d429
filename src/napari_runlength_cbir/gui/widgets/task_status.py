"""The progress bar, Cancel button and status line of a `TaskRunner`."""

from contextlib import ExitStack
from functools import cache

from numba.core import event
from qtpy.QtCore import QCoreApplication, QTimer
from qtpy.QtWidgets import QGridLayout, QProgressBar, QWidget

from ..models.task_runner import TaskRunner
from .controls import PlainTextLabel, create_button

_FIRST_UPDATE_MS = 150  # a faster task shows no bar, so that dragging a slider does not flicker
_MAX_UPDATE_INTERVAL_MS = 1000  # with software OpenGL, each update recomposes the whole window
_BAR_STEPS = 1000
_COMPILING_MESSAGE = "The first use compiles code, which takes a few seconds."


class TaskStatusWidget(QWidget):
    """Displays a runner's progress while it is busy, and its status otherwise.

    Parameters
    ----------
    runner
        The runner to display.
    owns_runner
        Close the runner when the widget is deleted.
    shows_status
        If False, the widget is visible only while it shows progress or an error.
    """

    def __init__(
        self, runner: TaskRunner, owns_runner: bool = True, shows_status: bool = True
    ) -> None:
        super().__init__()
        self.runner = runner
        self.message, self.bar = PlainTextLabel(), QProgressBar()
        self.bar.setRange(0, _BAR_STEPS)
        self.cancel_button = create_button("Cancel", lambda: runner.cancel_task())
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.addWidget(self.bar, 0, 0)
        grid.addWidget(self.cancel_button, 0, 1)
        grid.addWidget(self.message, 1, 0, 1, 2)
        self._shows_status = shows_status
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._show_progress)
        self._compilations = _get_compilation_counter()
        _close_runners_on_quit(QCoreApplication.instance())

        connections = ExitStack()
        for signal, slot in (
            (runner.busy_changed, lambda busy: self._on_busy_changed(busy)),
            (runner.status_changed, lambda: self._show_status()),
        ):
            connections.callback(signal.disconnect, signal.connect(slot))
        if owns_runner:
            connections.callback(runner.close)
        self.destroyed.connect(lambda: connections.close())
        self.bar.hide()
        self.cancel_button.hide()
        self._on_busy_changed(runner.is_busy)

    def _on_busy_changed(self, is_busy: bool) -> None:
        if is_busy:
            self._timer.start(_FIRST_UPDATE_MS)
        else:
            self._timer.stop()
            self.bar.hide()
            self.cancel_button.hide()
        self._show_status()

    def _show_status(self) -> None:
        self.message.set_status(self.runner.status, self.runner.is_error)
        if not self._shows_status:
            self.setVisible(self.runner.is_error and self.parent() is not None)

    def _show_progress(self) -> None:
        if task := self.runner.task:
            self._timer.setInterval(min(2 * self._timer.interval(), _MAX_UPDATE_INTERVAL_MS))
            completed, total, detail = task.progress
            # An indeterminate bar is animated, and each frame would recompose the window.
            self.bar.setTextVisible(total > 0)
            self.bar.setValue(int(_BAR_STEPS * completed / total) if total else 0)
            self.bar.show()
            self.cancel_button.show()
            if not self._shows_status:
                self.show()
            detail = _COMPILING_MESSAGE if self._compilations.active_count else detail
            self.message.set_status(f"{task.description}… {detail}")


class _CompilationCounter(event.Listener):  # type: ignore[misc]
    """Counts numba's compilations in progress."""

    active_count = 0

    def on_start(self, _: object) -> None:
        self.active_count += 1

    def on_end(self, _: object) -> None:
        self.active_count -= 1


@cache
def _get_compilation_counter() -> _CompilationCounter:
    counter = _CompilationCounter()
    event.register("numba:compile", counter)
    return counter


@cache
def _close_runners_on_quit(application: QCoreApplication) -> None:
    """Stop every task on quit: the interpreter joins their threads before it exits."""

    def close_runners() -> None:
        for runner in list(TaskRunner.instances):
            runner.close()

    application.aboutToQuit.connect(close_runners)
