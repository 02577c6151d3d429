"""Delivery of task results to Qt's main thread."""

from collections.abc import Callable
from contextlib import suppress

from qtpy.QtCore import QObject, Qt, Signal


class _MainThreadDispatcher(QObject):
    """Outlives all widgets, so that a thread never touches one that has been deleted."""

    call_queued = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.call_queued.connect(self._execute_call, Qt.ConnectionType.QueuedConnection)

    def _execute_call(self, call: Callable[[], object]) -> None:
        call()


_DISPATCHER = _MainThreadDispatcher()  # created on import, and therefore on the main thread


def dispatch_to_main_thread(call: Callable[[], object]) -> None:
    """Queue `call` in Qt's event loop, from any thread. This is a `Dispatch`."""
    with suppress(RuntimeError):  # Qt has shut down
        _DISPATCHER.call_queued.emit(call)
