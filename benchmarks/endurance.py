"""Resource growth over 500 rounds of use in one viewer. It needs a display.

Each round quantizes, searches, opens a hit, paints a stroke with the live prediction, and undoes
it. Every tenth round closes the slide and opens another.
"""

import sys
import tracemalloc
from pathlib import Path
from tempfile import TemporaryDirectory

import napari
import numpy as np
import tifffile
from common import Results, create_parser, time_call
from qt_thread import add_dock, open_window

import napari_runlength_cbir as cbir
from napari_runlength_cbir.gui.models.tools import Tool
from napari_runlength_cbir.gui.warmup import start_warm_up
from napari_runlength_cbir.gui.widgets.dock import Dock
from napari_runlength_cbir.gui.widgets.selectors import open_slide

ROUNDS_PER_SLIDE = 10
SLIDE_SIZE = 512
SLIDE_ORIGINS = [(900, 900), (1800, 900), (2300, 1300)]
WARM_UP_ROUNDS = 30  # layers are created, caches fill, and each slide is opened once
MAX_GROWTH_MB = 50  # allocator drift; retaining one round's arrays would add several times this


def write_slides(skin_path: Path, directory: Path) -> list[Path]:
    """Write calibrated crops of the skin slide, and return their paths."""
    paths, metadata = [], {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    with cbir.open_image(skin_path) as source:
        for index, origin in enumerate(SLIDE_ORIGINS):
            paths.append(directory / f"crop-{index}.ome.tif")
            pixels = source.read((*origin, SLIDE_SIZE, SLIDE_SIZE)).pixels
            tifffile.imwrite(paths[-1], pixels, photometric="rgb", metadata=metadata)
    return paths


def run_rounds(viewer: napari.Viewer, dock: Dock, paths: list[Path], round_count: int) -> None:
    """Run `round_count` rounds, changing among the slides `paths`."""
    from gui_driver import drag_on_canvas, wait_until_idle
    from leak_detection import exercise_viewer

    panel, random = dock["Annotate"], np.random.default_rng(0)
    workspace = panel.workspace

    def paint_stroke(class_name: str) -> None:
        workspace.annotation.add_class(class_name)
        workspace.tools.set_tool(Tool.BRUSH)
        top = 50 if class_name == "first" else 300  # so that no class covers the other
        points = random.uniform((top, 50), (top + 150, SLIDE_SIZE - 50), (2, 2))
        drag_on_canvas(viewer, workspace.annotation_layer.plane.transform.to_world(points))
        wait_until_idle(dock)

    for index in range(round_count):
        if index % ROUNDS_PER_SLIDE == 0:
            open_slide(panel, paths[index // ROUNDS_PER_SLIDE % len(paths)], close_others=True)
            wait_until_idle(dock)
            if not len(workspace.annotation.annotations):
                paint_stroke("first")
                paint_stroke("second")
        paint_stroke("first")
        assert workspace.segmentation.segmentation, workspace.segmentation.runner.status
        assert len(workspace.annotation.annotations) == 3
        workspace.annotation.undo_edit()
        exercise_viewer(viewer, dock, [index])
        dock["Search"].go_back()  # from the hits to the slide
        wait_until_idle(dock)


def main() -> int:
    """Run the rounds, and print the growth of each resource."""
    from leak_detection import measure_resources

    parser = create_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=500)
    parser.add_argument("--trace", action="store_true", help="list where Python memory grows")
    arguments = parser.parse_args()
    data_directory = arguments.data.resolve()
    results = Results(f"Growth over {arguments.rounds} rounds")
    skin_path = data_directory / "slides" / "CMU-1-Small-Region.svs"
    with TemporaryDirectory() as user_directory:
        viewer = open_window(Path(user_directory))
        with cbir.Store() as store:  # hits then open both a slide and plain images
            store.add([skin_path, data_directory / "ebhi" / "images"], mpp=1)
        dock, paths = add_dock(viewer), write_slides(skin_path, Path(user_directory))
        start_warm_up().join()
        run_rounds(viewer, dock, paths, WARM_UP_ROUNDS)
        baseline = measure_resources(viewer)
        if arguments.trace:
            tracemalloc.start()
        duration = time_call(lambda: run_rounds(viewer, dock, paths, arguments.rounds))
        for name, count in measure_resources(viewer).items():
            limit = {"megabytes": MAX_GROWTH_MB, "objects": None}.get(name, 0)
            notes = f"from {baseline[name]:,.0f}"
            results.add_row(name, count - baseline[name], at_most=limit, notes=notes)
        if arguments.trace:
            print(*tracemalloc.take_snapshot().statistics("lineno")[:15], sep="\n")
        results.add_row("one round, with its repaints", duration / arguments.rounds, "s")
        viewer.close()
    return results.print_table()


if __name__ == "__main__":
    sys.exit(main())
