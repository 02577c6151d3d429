"""A real napari window for the benchmarks, and a sampling profiler of its main thread."""

import gc
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import napari
from common import time_call
from napari.settings import get_settings
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QApplication

from napari_runlength_cbir.gui.models.task_runner import TaskRunner
from napari_runlength_cbir.gui.widgets.dock import Dock

sys.path.append(str(Path(__file__).parents[1] / "tests"))

PLUGIN, NAPARI, COLLECTOR = "plugin code", "napari", "garbage collection"
_CATEGORIES = {"napari_runlength_cbir": PLUGIN, "napari": NAPARI, "vispy": NAPARI}
_SAMPLE_INTERVAL_SECONDS, _TIMEOUT_SECONDS = 0.002, 600


def open_window(data_directory: Path) -> napari.Viewer:
    """Open napari at a laptop's screen size, with default settings and its own user data."""
    os.environ["RUNLENGTH_CBIR_HOME"] = str(data_directory)
    get_settings(path=None)
    viewer = napari.Viewer()
    viewer.window.resize(1366, 740)
    QApplication.processEvents()
    return viewer


def add_dock(viewer: napari.Viewer) -> Dock:
    """Add the plugin's dock."""
    viewer.window.add_dock_widget(dock := Dock(viewer), name="Run-length CBIR")
    return dock


class MainThreadProfiler:
    """Runs the event loop, while a second thread samples the main thread's stack every 2 ms.

    Each sample is attributed to the innermost frame of the plugin or of napari. So a layer call
    counts as napari's, and a tile that the plugin computes for it as the plugin's. Python's
    garbage collector stops every thread wherever it is, and is counted separately.

    Attributes
    ----------
    longest_stalls
        For `PLUGIN`, `NAPARI` and `COLLECTOR`: the most seconds in one event loop iteration.
    """

    def __init__(self, dock: Dock) -> None:
        self.longest_stalls: Counter[str] = Counter()
        self._dock, self._samples = dock, Counter()
        self._collection_start = self._collection_seconds = 0.0
        gc.callbacks.append(self._record_collection)
        threading.Thread(target=self._sample_stack, daemon=True).start()

    def time_action(
        self, action: Callable[[], object], is_done: Callable[[], object] | None = None
    ) -> float:
        """Return the seconds from `action` until `is_done`; by default, until no task is left."""
        start = time.perf_counter()
        self.time_iteration(action)
        timers = self._dock.findChildren(QTimer, "debounce")

        def list_tasks() -> list[str]:
            return [runner.task.description for runner in list(TaskRunner.instances) if runner.task]

        def is_idle() -> bool:
            return not any(timer.isActive() for timer in timers) and not list_tasks()

        while not (is_done or is_idle)():
            time.sleep(0.001)
            self.time_iteration(QApplication.processEvents)
            if time.perf_counter() - start > _TIMEOUT_SECONDS:
                raise TimeoutError(f"Running after {_TIMEOUT_SECONDS} s: {list_tasks()}")
        duration = time.perf_counter() - start
        if is_done:
            self.time_action(QApplication.processEvents)
        return duration

    def time_iteration(self, call: Callable[[], object]) -> float:
        """Return the seconds that one call on the main thread takes, and record its stalls."""
        self._samples = samples = Counter()
        duration = time_call(call)
        self._samples = Counter()
        self.longest_stalls |= samples.copy()
        return duration

    def _record_collection(self, phase: str, _: object) -> None:
        if phase == "start":
            self._collection_start = time.perf_counter()
        else:
            self._collection_seconds += time.perf_counter() - self._collection_start
            self._collection_start = 0.0

    def _sample_stack(self) -> None:
        previous_time, previous_collection = time.perf_counter(), 0.0
        while threading.main_thread().is_alive():
            time.sleep(_SAMPLE_INTERVAL_SECONDS)
            frame, category = sys._current_frames().get(threading.main_thread().ident), None
            while frame and not category:
                category = _CATEGORIES.get(frame.f_globals.get("__name__", "").partition(".")[0])
                frame = frame.f_back
            now, start = time.perf_counter(), self._collection_start
            collection = self._collection_seconds + (now - start if start else 0)
            self._samples[COLLECTOR] += collection - previous_collection
            self._samples[category] += now - previous_time - (collection - previous_collection)
            previous_time, previous_collection = now, collection
