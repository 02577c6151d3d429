"""The first prediction, preview and search after installing. It needs a display.

Each action runs in a new napari process with an empty numba cache, and is timed from a click five
seconds after the plugin opens.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from common import Results, create_parser, time_call
from qt_thread import add_dock, open_window
from qtpy.QtWidgets import QApplication

import napari_runlength_cbir as cbir
from napari_runlength_cbir.gui.models.store_handle import StoreHandle
from napari_runlength_cbir.gui.warmup import start_warm_up
from napari_runlength_cbir.gui.widgets.dock import Dock
from napari_runlength_cbir.gui.widgets.selectors import open_slide, start_drawing

CLICK_DELAY_SECONDS, TIMEOUT_SECONDS = 5, 300


def wait_until(is_done: Callable[[], object]) -> None:
    """Run the event loop until `is_done` returns true."""
    deadline = time.perf_counter() + TIMEOUT_SECONDS
    while not is_done():
        QApplication.processEvents()
        time.sleep(0.005)
        if time.perf_counter() > deadline:
            raise TimeoutError(f"The action took more than {TIMEOUT_SECONDS} s.")


def run_prediction(dock: Dock) -> None:
    """Paint two classes, and wait for their prediction to be displayed."""
    workspace, displays = dock["Annotate"].workspace, []
    workspace.segmentation.raster_changed.connect(lambda: displays.append(True))
    wait_until(lambda: workspace.annotation.annotations is not None)
    for name, (y, x) in {"epidermis": (1050, 760), "dermis": (1900, 1050)}.items():
        workspace.annotation.add_class(name)
        workspace.annotation.annotations.paint_stroke([(y, x), (y + 150, x)], 20, name)
    wait_until(lambda: displays)


def run_preview(dock: Dock) -> None:
    """Press Preview, and wait for the k-codes."""
    dock["Quantize"].update_preview()
    wait_until(lambda: dock["Quantize"].model.quantized is not None)


def run_search(dock: Dock) -> None:
    """Press Search on the whole image, and wait for the hits."""
    dock["Search"].start_search()
    wait_until(lambda: dock["Search"].model.result is not None)


def run_region_search(dock: Dock) -> None:
    """Press Draw, which compiles napari's own kernels, add a square, and search for it."""
    panel = dock["Search"]
    selection = panel.session.selection
    plane = selection.get_plane()
    start_drawing(panel)
    wait_until(lambda: selection.get_shapes_layer(plane.choice) is not None)
    selection.get_shapes_layer(plane.choice).add_rectangles(np.array([(900, 900), (1350, 1350)]))
    run_search(dock)


ACTIONS = {
    "prediction": run_prediction,
    "preview": run_preview,
    "search": run_search,
    "region-search": run_region_search,
}


def time_first_action(name: str, data_directory: Path, store_path: Path) -> float:
    """Open the plugin in this process, and return the seconds that the action takes."""
    with TemporaryDirectory() as user_directory:
        viewer = open_window(Path(user_directory))
        dock = add_dock(viewer)
        click_time = time.perf_counter() + CLICK_DELAY_SECONDS
        open_slide(dock["Annotate"], data_directory / "slides" / "CMU-1-Small-Region.svs")
        dock["Annotate"].session.store.use_store(StoreHandle(store_path))
        wait_until(lambda: time.perf_counter() >= click_time and len(viewer.layers))
        # A click is delayed for as long as the main thread is blocked.
        duration = time.perf_counter() - click_time + time_call(lambda: ACTIONS[name](dock))
        start_warm_up().join()
        viewer.close()
    return duration


def run_with_empty_cache(*arguments: object) -> float:
    """Run this script in a process without compiled code, and return the number that it prints."""
    with TemporaryDirectory() as cache_directory:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
        environment.pop("NUMBA_CACHE_LOCATOR_CLASSES", None)
        command = [sys.executable, __file__, *map(str, arguments)]
        return float(subprocess.check_output(command, env=environment).split()[-1])


def main() -> int:
    """Time the selected actions, and print the table."""
    parser = create_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=ACTIONS, default=list(ACTIONS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--store", type=Path, help="time one action in this process, on this store")
    options = parser.parse_args()
    if options.store:
        print(time_first_action(options.only[0], options.data, options.store))
        return 0
    results = Results(f"First use, {CLICK_DELAY_SECONDS} s after opening the plugin")
    with TemporaryDirectory() as directory:
        with cbir.Store(Path(directory, "ebhi.cbir")) as store:
            store.add(options.data / "ebhi" / "images", mpp=1)
        for name in options.only:
            arguments = options.data, "--only", name, "--store", store.path
            times = [run_with_empty_cache(*arguments) for _ in range(options.repeats)]
            notes = ", ".join(f"{duration:.2f}" for duration in times)
            results.add_row(f"first {name}", median(times), "s", at_most=3, notes=notes)
    return results.print_table()


if __name__ == "__main__":
    sys.exit(main())
