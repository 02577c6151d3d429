"""Repeated use of one viewer, and the resources that could leak during it."""

import gc
import threading

import psutil
from gui_driver import type_on_canvas, wait_until_idle
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QApplication


def exercise_viewer(viewer, dock, iterations):
    """Quantize, search, open a hit and go back, once for each index in `iterations`."""
    quantize, search = dock["Quantize"], dock["Search"]
    for index in iterations:
        quantize.k.value = 4 + index % 11
        type_on_canvas(viewer, "q")
        wait_until_idle(quantize)
        wait_until_idle(search)
        search.open_hit(index % len(search.model.result.hits))
        wait_until_idle(search)
        assert search.navigator.is_visiting_hit, search.runner.status
        assert quantize.model.quantized.quantization.codebook.k == quantize.k.value
        viewer.window._qt_viewer.canvas.native.repaint()
        type_on_canvas(viewer, "h")


def measure_resources(viewer):
    """Return the current count of each resource that the process holds."""
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    gc.collect()
    process = psutil.Process()
    memory = process.memory_info()
    return {
        "layers": len(viewer.layers),
        "widgets": len(QApplication.allWidgets()),
        "threads": threading.active_count(),
        # Polling the store's summary opens it briefly every second.
        "open files": min(len(process.open_files()) for _ in range(3)),
        "objects": len(gc.get_objects()),
        # Excludes the pages of shared libraries, which the system evicts and reloads at any time.
        "megabytes": (memory.rss - getattr(memory, "shared", 0)) / 1e6,
    }
