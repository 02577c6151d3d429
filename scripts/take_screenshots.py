"""Retake the manual's screenshots from the demo. It needs a display of at least 1366 x 768.

On Linux without one: xvfb-run -s "-screen 0 1366x768x24" python scripts/take_screenshots.py
"""

import argparse
import os
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import napari
import numpy as np
import tifffile
from napari.settings import get_settings
from PIL import Image
from qtpy.QtTest import QTest

from napari_runlength_cbir import open_image
from napari_runlength_cbir.gui.models.task_runner import TaskRunner
from napari_runlength_cbir.gui.widgets.demo import show_demo
from napari_runlength_cbir.gui.widgets.dock import Dock
from napari_runlength_cbir.gui.widgets.selectors import open_slide
from napari_runlength_cbir.sample_data.demo import Demo, create_demo

DEFAULT_DIRECTORY = Path(__file__).parents[1] / "docs" / "screenshots"
WINDOW_SIZE = (1366, 740)
WEBP_QUALITY = 80
TIMEOUT_SECONDS = 300


def wait_until_idle() -> None:
    """Run the event loop until no task has been busy for half a second."""
    deadline, idle_count = time.monotonic() + TIMEOUT_SECONDS, 0
    while idle_count < 10:
        if time.monotonic() > deadline:
            raise TimeoutError(f"The demo was still busy after {TIMEOUT_SECONDS} s.")
        QTest.qWait(50)
        idle_count = 0 if any(r.is_busy for r in list(TaskRunner.instances)) else idle_count + 1


def show_annotation(viewer: napari.Viewer, dock: Dock, demo: Demo) -> None:
    """Show the demo's strokes, prediction and areas."""
    tab = dock["Annotate"]
    tab.pages.setCurrentWidget(tab.areas_page)
    viewer.reset_view()


def show_search(viewer: napari.Viewer, dock: Dock, demo: Demo) -> None:
    """Search for the demo's region."""
    for name in ("Annotations", "Prediction"):
        viewer.layers[name].visible = False
    dock["Search"].start_search()


def show_curation(viewer: napari.Viewer, dock: Dock, demo: Demo) -> None:
    """Show the store's map and thumbnails, beside its synthetic slide."""
    open_slide(dock["Browse"], demo.slide_path, close_others=True)
    dock["Browse"].map_button.click()


def show_study(viewer: napari.Viewer, dock: Dock, demo: Demo) -> None:
    """Segment a study of the annotated sample and its rotations, and open one of those."""
    (directory := demo.image_path.parent / "study").mkdir()
    shutil.copy(demo.image_path, directory)
    with open_image(demo.image_path) as source:
        metadata = {"PhysicalSizeX": source.mpp, "PhysicalSizeY": source.mpp}
    for turn_count in (1, 2, 3):
        path = directory / f"turned-{90 * turn_count:03}.ome.tif"
        tifffile.imwrite(path, np.rot90(demo.image, turn_count), metadata=metadata)
    tab = dock["Study"]
    tab.model.open_directory(directory)
    wait_until_idle()
    open_slide(tab, path, close_others=True)
    wait_until_idle()
    tab.segmenter.segment_study(directory.with_name("results"), False)
    tab.session.segmentation.display.visible = True


SCENES = {
    "annotate": show_annotation,
    "search": show_search,
    "curate": show_curation,
    "study": show_study,
}


def main() -> None:
    """Open the demo with default settings in a temporary directory, and save each scene."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path, nargs="?", default=DEFAULT_DIRECTORY)
    (output_directory := parser.parse_args().output_directory).mkdir(exist_ok=True)
    get_settings(path=None)
    with TemporaryDirectory(prefix="demo-") as directory:
        os.environ["RUNLENGTH_CBIR_HOME"] = directory
        viewer = show_demo(demo := create_demo(), run=False)
        viewer.window.resize(*WINDOW_SIZE)
        wait_until_idle()
        for name, show_scene in SCENES.items():
            show_scene(viewer, viewer.window.dock_widgets["Run-length CBIR"], demo)
            wait_until_idle()
            pixels = viewer.window.screenshot(canvas_only=False, flash=False)
            path = output_directory / f"{name}.webp"
            Image.fromarray(pixels[..., :3]).save(path, quality=WEBP_QUALITY)
            print(f"Wrote {path}")
        viewer.close()


if __name__ == "__main__":
    main()
