"""Running the viewer's models without Qt."""

import time
from queue import Empty, SimpleQueue

from napari_runlength_cbir.gui.models.task_runner import TaskRunner


class EventLoop:
    """A stand-in for Qt's event loop: pass `dispatch` to a model, then call a `run_` method."""

    def __init__(self):
        self._calls = SimpleQueue()
        self._earlier_runners = set(TaskRunner.instances)
        self.dispatch = self._calls.put

    def run_until(self, condition, timeout=120):
        """Execute queued calls until `condition()` is true. `timeout` allows for compilation."""
        deadline = time.monotonic() + timeout
        while not condition():
            assert time.monotonic() < deadline, f"The condition was not met in {timeout} s"
            try:
                call = self._calls.get(timeout=0.01)
            except Empty:
                continue
            call()

    def run_until_idle(self):
        """Execute queued calls until no runner created since this loop is busy."""
        self.run_until(
            lambda: self._calls.empty() and not any(r.is_busy for r in self._list_runners())
        )

    def close(self):
        for runner in self._list_runners():
            runner.close()

    def _list_runners(self):
        return set(TaskRunner.instances) - self._earlier_runners
