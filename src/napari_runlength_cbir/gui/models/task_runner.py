"""Background tasks for the viewer: one thread per runner, and only the newest result counts."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from threading import Event
from typing import ClassVar
from weakref import WeakSet

from psygnal import Signal

from ...errors import CancelledError, CbirError
from ...store.lock_waits import monitor_lock_waits

type Dispatch = Callable[[Callable[[], object]], object]
"""Queues a call for the main thread. Any thread may call it."""

type ErrorHandler = Callable[[CbirError], object]


class Task:
    """The handle that a task's function receives. Any thread may call its methods.

    Attributes
    ----------
    description
        The activity shown while it runs, such as "Searching".
    stop
        Set when the task is cancelled or superseded, or its runner is closed.
    progress
        The last (completed, total, detail) that was reported. A total of 0 means unknown.
    is_stale
        Whether its results are discarded.
    """

    def __init__(self, description: str, dispatch: Dispatch, returns_partial_result: bool) -> None:
        self.description, self.returns_partial_result = description, returns_partial_result
        self.stop = Event()
        self.progress: tuple[float, float, str] = (0, 0, "")
        self.is_stale = False
        self._dispatch = dispatch

    def report_progress(self, completed: float, total: float, detail: str) -> None:
        """Record the progress; this is a `ProgressCallback`."""
        self.progress = (completed, total, detail)

    def send_result[T](self, callback: Callable[[T], object], value: T) -> None:
        """Call `callback(value)` on the main thread, unless the task is stale by then."""
        self._dispatch(lambda: self.is_stale or callback(value))


class TaskRunner:
    """Runs one task at a time in a thread, and holds the status line of its owner.

    A new task stops the previous one and discards its result. Every method belongs on the main
    thread, where the signals are emitted too.

    Parameters
    ----------
    dispatch
        Queues a call for the main thread.

    Attributes
    ----------
    task
        The task whose result is awaited, or None.
    status, is_error
        The status line, as plain text, and whether it reports an error.
    """

    busy_changed = Signal(bool)
    status_changed = Signal()

    instances: ClassVar[WeakSet[TaskRunner]] = WeakSet()
    """The open runners, which must be closed before the interpreter joins their threads."""

    def __init__(self, dispatch: Dispatch) -> None:
        self.task: Task | None = None
        self.status, self.is_error = "", False
        self._dispatch = dispatch
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="runlength-cbir-worker")
        self.instances.add(self)

    @property
    def is_busy(self) -> bool:
        """Whether a result is awaited."""
        return self.task is not None

    def run_task[T](
        self,
        description: str,
        function: Callable[[Task], T],
        on_result: Callable[[T], object],
        on_error: ErrorHandler | None = None,
        *,
        returns_partial_result: bool = False,
    ) -> None:
        """Call `function(task)` in the thread, then `on_result` on the main thread.

        Parameters
        ----------
        description
            The activity, such as "Searching".
        function
            Must touch no widget, layer or model.
        on_result
            Receives the return value of `function`.
        on_error
            Receives a `CbirError` from `function`, after it has become the status.
        returns_partial_result
            After `cancel_task`, `function` still returns a value that `on_result` must receive.
        """
        if self not in self.instances:  # closed
            return
        was_busy = self._invalidate_task()
        task = self.task = Task(description, self._dispatch, returns_partial_result)
        future = self._executor.submit(_execute_task, function, task)
        deliver = partial(self._deliver_result, on_result, on_error)
        future.add_done_callback(partial(task.send_result, deliver))
        if not was_busy:
            self.busy_changed.emit(True)

    def cancel_task(self) -> None:
        """Stop the task at the user's request."""
        if self.task and self.task.returns_partial_result:
            self.task.stop.set()
            self.task.description = "Stopping"
        elif self.task:
            self.discard_task()
            self.set_status("Cancelled.")

    def discard_task(self) -> None:
        """Stop the task, and ignore any result that it still sends."""
        if self._invalidate_task():
            self.busy_changed.emit(False)

    def close(self) -> None:
        """Discard the task without emitting a signal, and accept no other."""
        self._invalidate_task()
        self.instances.discard(self)
        self._executor.shutdown(wait=False)

    def set_status(self, text: str, error: bool = False) -> None:
        """Set the status line to plain `text`, marked as an `error` or not."""
        self.status, self.is_error = text, error
        self.status_changed.emit()

    @contextmanager
    def report_errors(self) -> Iterator[None]:
        """Turn a `CbirError` raised on the main thread into the status, and discard the task."""
        try:
            yield
        except CbirError as error:
            self.discard_task()
            self.set_status(str(error), error=True)

    def _invalidate_task(self) -> bool:
        """Stop the task and mark it stale. Return whether there was one."""
        task, self.task = self.task, None
        if task:
            task.is_stale = True
            task.stop.set()
        return task is not None

    def _deliver_result[T](
        self, on_result: Callable[[T], object], on_error: ErrorHandler | None, future: Future[T]
    ) -> None:
        self.task = None
        self.busy_changed.emit(False)
        try:
            result = future.result()
        except CbirError as error:
            self.set_status(str(error), error=not isinstance(error, CancelledError))
            if on_error:
                on_error(error)
        except Exception as error:
            self.set_status(f"{type(error).__name__}: {error}", error=True)
            raise  # a defect: napari shows the traceback
        else:
            if self.is_error:
                self.set_status("")
            with self.report_errors():
                on_result(result)


def _execute_task[T](function: Callable[[Task], T], task: Task) -> T:
    """Call `function` unless `task` is stale. A wait for a store's lock shows as its progress."""
    if task.is_stale:
        raise CancelledError("Cancelled.")
    with monitor_lock_waits(task.report_progress, task.stop):
        return function(task)
