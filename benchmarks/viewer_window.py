"""The window, the inputs and the table of results that the parts of viewer.py share."""

import time
from functools import partial
from pathlib import Path
from statistics import median

from common import Results
from qt_thread import COLLECTOR, NAPARI, PLUGIN, MainThreadProfiler, add_dock, open_window
from qtpy.QtWidgets import QApplication

import napari_runlength_cbir as cbir
from napari_runlength_cbir.gui.warmup import start_warm_up
from napari_runlength_cbir.gui.widgets.selectors import open_slide, start_drawing

SKIN_SLIDE = Path("slides", "CMU-1-Small-Region.svs")


class BenchmarkWindow:
    """One napari window with the dock.

    Parameters
    ----------
    data_directory
        The real images.
    cache_directory
        Holds generated slides and stores, which later runs reuse.
    user_directory
        Stands in for the user's data directory.
    """

    def __init__(self, data_directory: Path, cache_directory: Path, user_directory: Path) -> None:
        from gui_driver import get_canvas

        self.data_directory, self.cache_directory = data_directory, cache_directory
        self.user_directory = user_directory
        self.results, self.viewer = Results("The viewer"), open_window(user_directory)
        self.canvas = get_canvas(self.viewer)
        self.skin_pixels = cbir.open_image(data_directory / SKIN_SLIDE).read().pixels
        start, self.dock = time.perf_counter(), add_dock(self.viewer)
        duration_ms = 1e3 * (time.perf_counter() - start)
        self.results.add_row("Opening the dock, without imports", duration_ms, "ms")
        self.profiler, self.session = MainThreadProfiler(self.dock), self.dock["Search"].session
        self.time_action = self.profiler.time_action
        self.plugin_stalls: dict[str, float] = {}
        start_warm_up().join()

    def add_times(self, measure: str, times: list[float], max_ms: float | None = None) -> None:
        """Add the median of `times` in seconds, with the main thread's longest stalls."""
        stalls = self.profiler.longest_stalls
        texts = (f"{name} {1e3 * stalls[name]:.0f} ms" for name in (PLUGIN, NAPARI, COLLECTOR))
        notes = f"main thread: {', '.join(texts)}"
        self.results.add_row(measure, 1e3 * median(times), "ms", at_most=max_ms, notes=notes)
        self.plugin_stalls[measure] = stalls[PLUGIN]
        stalls.clear()

    def remove_layers(self) -> None:
        """Remove every layer. napari needs a repaint between removals."""
        while self.viewer.layers:
            self.viewer.layers.pop()
            self.canvas.repaint()
        self.time_action(QApplication.processEvents)
        self.profiler.longest_stalls.clear()

    def create_slide(self, is_huge: bool = False) -> Path:
        """Return the path of a slide tiled with skin: one gigapixel, or ten if `is_huge`."""
        from synthetic_slides import write_gigapixel_slide, write_huge_slide

        path = self.cache_directory / ("huge.svs" if is_huge else "gigapixel.svs")
        if not path.exists():
            write_slide = write_huge_slide if is_huge else write_gigapixel_slide
            write_slide(path, self.skin_pixels[800:1824, 700:1468])
        return path

    def open_slide(self, path: Path, tab: str) -> float:
        """Open a slide from `tab`, and return the seconds that this takes."""
        return self.time_action(partial(open_slide, self.dock[tab], path))

    def draw_square(self, y: float, x: float, size: float = 256) -> None:
        """Draw and select a square region on the selected image."""
        start_drawing(self.dock.panels["Search"])
        shapes = self.session.selection.region_source
        shapes.add_rectangles([[[y, x], [y + size, x + size]]])
        shapes.selected_data = {shapes.nshapes - 1}
        self.time_action(QApplication.processEvents)

    def time_panning(self, start: tuple[float, float], zoom: float) -> list[float]:
        """Pan by 40 screen pixels per frame, and return each frame's seconds."""
        camera = self.viewer.scene.camera
        camera.zoom = zoom

        def draw_frame(index: int) -> None:
            camera.center = (start[0], start[1] + 40 * index / zoom)
            self.canvas.grabFramebuffer()  # waits until the frame has been drawn
            QApplication.processEvents()

        return [self.profiler.time_iteration(partial(draw_frame, i)) for i in range(25)][1:]
