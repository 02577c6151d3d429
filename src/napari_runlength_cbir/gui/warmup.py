"""Background compilation and imports, which would otherwise block the first click."""

from functools import cache
from threading import Event, Lock, Thread

import numpy as np
import pint
from napari.layers import Labels, Shapes

from ..jit import omit_overload_machine_code
from .kernel_warmup import KERNEL_GROUPS, start_compiler_processes

LABELS_READY = Event()
"""Set once a Labels layer can be created without slow imports."""
LAYERS_READY = Event()
"""Set once a Shapes layer can be created without compiling."""
_SHAPES_LOCK = Lock()


@cache
def start_warm_up() -> Thread:
    """Start the warm-up, once per process, and return its thread."""
    pint.Unit("pixel")  # pint loads its units on first use, which is not thread-safe
    thread = Thread(target=_run_warm_up, name="runlength-cbir-warm-up", daemon=True)
    thread.start()
    return thread


def compile_shapes_kernels() -> None:
    """Compile napari's kernels for Shapes layers, then set `LAYERS_READY`. Call it in a thread."""
    try:
        with _SHAPES_LOCK:
            if not LAYERS_READY.is_set():
                with omit_overload_machine_code():
                    Shapes().add_polygons([[0, 0], [0, 9], [4, 4], [9, 0]])
    finally:
        LAYERS_READY.set()


def _run_warm_up() -> None:
    """Prepare each feature in the order in which users need them."""
    try:
        processes = start_compiler_processes()
        Labels(np.ones((2, 2), np.uint8))  # It belongs to no viewer, and imports pandas.
        LABELS_READY.set()
        for name, compile_kernels in KERNEL_GROUPS.items():
            if name in processes:
                processes[name].wait()
            compile_kernels()
    finally:
        LABELS_READY.set()
        compile_shapes_kernels()
