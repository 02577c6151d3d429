"""Time the Annotate tab in a real napari window, with mouse events. It needs a display."""

import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from annotations import CELL_COUNT, write_cell_export
from common import Results, create_parser, time_call
from qt_thread import add_dock, open_window
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

import napari_runlength_cbir as cbir
from napari_runlength_cbir.gui.models.annotation_actions import import_annotations
from napari_runlength_cbir.gui.models.task_runner import TaskRunner
from napari_runlength_cbir.gui.models.tools import Tool
from napari_runlength_cbir.gui.warmup import start_warm_up
from napari_runlength_cbir.gui.widgets.selectors import open_slide

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import gui_driver
from synthetic_slides import write_gigapixel_slide

PARTS = ("skin", "gigapixel", "cells")
STROKE_COUNT = 9
MAX_PAUSE_SECONDS = 2  # between actions: a user does not wait for the background prediction
# Level-0 (y, x) of four kinds of tissue in the skin slide.
SKIN_POINTS = [(900, 1210), (2180, 1020), (1400, 1390), (2450, 1680)]

type Point = tuple[float, float]


class WorkspaceBenchmark:
    """One window with the Annotate tab, and the table of results."""

    def __init__(self, directory: Path) -> None:
        self.results, self.viewer = Results("The annotation workspace"), open_window(directory)
        self.dock = add_dock(self.viewer)
        self.tab = self.dock["Annotate"]
        self.workspace, self.canvas = self.tab.workspace, gui_driver.get_canvas(self.viewer)
        self.displayed_segmentation = None
        self.workspace.segmentation.raster_changed.connect(self._on_raster_changed)
        start_warm_up().join()

    def open_slide(self, path: Path) -> None:
        """Show only the slide `path`."""
        open_slide(self.tab, path, close_others=True)
        gui_driver.wait_until_idle(self.dock)

    def to_world(self, point: Point) -> np.ndarray:
        """Convert a level-0 point to world coordinates."""
        return self.workspace.annotation_layer.plane.transform.to_world(point)

    def set_view(self, center: Point, zoom: float) -> None:
        """Centre on a level-0 point, at `zoom` screen pixels per level-0 pixel."""
        camera, transform = (
            self.viewer.scene.camera,
            self.workspace.annotation_layer.plane.transform,
        )
        camera.center = tuple(self.to_world(center))
        camera.zoom *= zoom / transform.compute_zoom(self.viewer)
        self.wait_for_tasks(MAX_PAUSE_SECONDS)

    def wait_for_tasks(self, timeout: float) -> bool:
        """Process events for at most `timeout` seconds, and return whether all tasks finished."""
        deadline = time.perf_counter() + timeout
        while time.perf_counter() < deadline:
            QTest.qWait(50)
            if not any(runner.is_busy for runner in list(TaskRunner.instances)):
                return True
            time.sleep(0.05)
        return False

    def time_action(
        self, action: Callable[[], object], is_done: Callable[[], bool]
    ) -> tuple[float, float]:
        """Return the seconds until `is_done`, and the longest turn of the event loop."""
        start_time, turn_times = time.perf_counter(), [time_call(action)]
        while not is_done():
            time.sleep(0.001)
            turn_times.append(time_call(QApplication.processEvents))
            if time.perf_counter() - start_time > 600:
                raise TimeoutError(self.workspace.segmentation.runner.status)
        return time.perf_counter() - start_time, max(turn_times)

    def time_stroke(self, point: Point, awaits_prediction: bool = True) -> tuple[float, float]:
        """Drag 40 screen pixels from a level-0 point, and time the response to the release."""
        position = gui_driver.map_to_canvas(self.viewer, self.to_world(point))[1]
        arguments = self.canvas, gui_driver.LEFT_BUTTON, gui_driver.NO_MODIFIER
        QTest.mousePress(*arguments, position)
        for _ in range(2):
            position.setY(position.y() + 20)
            QTest.mouseMove(self.canvas, position)
            QTest.qWait(50)
        previous = self.displayed_segmentation
        times = self.time_action(
            partial(QTest.mouseRelease, *arguments, position),
            lambda: not awaits_prediction or self.displayed_segmentation is not previous,
        )
        self.wait_for_tasks(MAX_PAUSE_SECONDS)
        return times

    def add_times(
        self, measure: str, times: Sequence[tuple[float, float]], target_ms: float | None = None
    ) -> None:
        """Add the median of the results of `time_action`."""
        durations, turn_times = zip(*times, strict=True)
        notes = f"longest turn of the event loop: {1000 * max(turn_times):,.0f} ms"
        self.results.add_row(
            measure, 1000 * median(durations), "ms", at_most=target_ms, notes=notes
        )

    def benchmark_prediction(self, name: str, points: Sequence[Point]) -> None:
        """Paint one class at each point, then time corrections at two zoom levels."""
        self.workspace.segmentation.display.visible = True
        for index, point in enumerate(points):
            self.workspace.annotation.add_class(f"class {index + 1}")
            self.workspace.tools.set_tool(Tool.BRUSH)
            times = self.time_stroke(point, awaits_prediction=index > 0)
            if index == 1:
                self.add_times(f"{name}: first prediction", [times])
        start_time = time.perf_counter()
        if not self.wait_for_tasks(600):
            raise TimeoutError(f"{name}: the prediction took more than 600 s.")
        seconds = time.perf_counter() - start_time
        self.results.add_row(
            f"{name}: further wait for the whole prediction and areas", seconds, "s"
        )
        for view_name in "whole slide", "full resolution":
            if view_name == "full resolution":
                self.set_view(points[-1], 1)
            offsets = range(STROKE_COUNT)
            times = [self.time_stroke(np.add(points[-1], (0, 8 * i))) for i in offsets]
            self.add_times(f"{name}: stroke to prediction, {view_name}", times, 150)

    def benchmark_cells(self, path: Path) -> None:
        """Import the cell export `path` with the prediction hidden, then pan, paint and erase."""
        workspace, name = self.workspace, f"{CELL_COUNT:,} cells"
        workspace.segmentation.display.visible = False
        start_import = partial(import_annotations, workspace.annotation, workspace.runner, path)
        times = self.time_action(start_import, lambda: not workspace.runner.is_busy)
        self.add_times(f"{name}: import", [times])
        assert len(workspace.annotation.annotations) > CELL_COUNT
        camera = self.viewer.scene.camera

        def pan_to(center: Point) -> None:
            camera.center = tuple(self.to_world(center))
            for _ in range(2):  # The first repaint requests the tiles, and the second shows them.
                self.canvas.repaint()

        for view_name, zoom in ("all in view", 0.08), ("full resolution", 1):
            self.set_view((3000, 3000), zoom)
            centers = [(3000, 3000 + 100 * step / zoom) for step in (*range(1, 6), 0)]
            times = [self.time_action(partial(pan_to, center), lambda: True) for center in centers]
            self.add_times(f"{name}: pan, {view_name}", times)
            for tool in Tool.BRUSH, Tool.ERASER:
                workspace.tools.set_tool(tool)
                times = [self.time_stroke((3000, 3000 + 20 * i / zoom), False) for i in range(5)]
                self.add_times(f"{name}: {tool.lower()} stroke, {view_name}", times)

    def _on_raster_changed(self) -> None:
        self.displayed_segmentation = self.workspace.segmentation.segmentation


def main() -> int:
    parser = create_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    skin_path = options.data / "slides" / "CMU-1-Small-Region.svs"
    with TemporaryDirectory() as name:
        benchmark = WorkspaceBenchmark(directory := Path(name))
        if "skin" in options.parts:
            benchmark.open_slide(skin_path)
            benchmark.benchmark_prediction("skin slide", SKIN_POINTS)
        if {"gigapixel", "cells"} & set(options.parts):
            with cbir.open_image(skin_path) as skin:
                pixels = np.asarray(skin.levels[0][800:1824, 700:1468])
            benchmark.open_slide(write_gigapixel_slide(directory / "gigapixel.svs", pixels))
        if "gigapixel" in options.parts:
            points = [(10_000 + 1500 * i, 10_000 + 2100 * i) for i in range(4)]
            benchmark.benchmark_prediction("1 gigapixel", points)
        if "cells" in options.parts:
            write_cell_export(path := directory / "cells.geojson")
            benchmark.benchmark_cells(path)
        benchmark.viewer.close()
    return benchmark.results.print_table()


if __name__ == "__main__":
    sys.exit(main())
