"""The window of the demo."""

import napari
from qtpy.QtCore import QSize
from qtpy.QtWidgets import QApplication

from ...annotations.database import AnnotationDatabase
from ...annotations.image_id import ImageId
from ...annotations.model import AnnotationSet
from ...sample_data.demo import Demo
from ..layers.slide_opening import add_slide
from ..layers.slide_reader import read_slide
from ..layers.transforms import compute_box_corners
from ..models.store_handle import StoreHandle
from ..models.task_runner import Task
from ..models.tools import Tool
from ..warmup import compile_shapes_kernels
from .dock import Dock
from .selectors import start_drawing

_DATABASE_NAME = "demo-annotations.sqlite"
_WELCOME_MESSAGE = "Paint a stroke to change the result. Press Q to search for the outlined tissue."
_PREFERRED_WINDOW_SIZE = QSize(1600, 900)


def show_demo(demo: Demo, run: bool = True) -> napari.Viewer:
    """Open napari on `demo`, and return the viewer. With `run`, wait until it is closed."""
    viewer = napari.Viewer(title="Run-length CBIR")
    dock = Dock(viewer)
    viewer.window.add_dock_widget(dock, name="Run-length CBIR")
    if (window := dock.window()) and (screen := dock.screen()):  # docks would fill a small window
        size = _PREFERRED_WINDOW_SIZE.boundedTo(screen.availableSize())
        window.resize(window.size().expandedTo(size))
        QApplication.processEvents()
    run_demo_steps(viewer, dock, demo)
    if run:
        napari.run()
    return viewer


def run_demo_steps(viewer: napari.Viewer, dock: Dock, demo: Demo) -> None:
    """Open the sample of `demo` in `viewer`'s `dock`, with strokes, a query region and the brush.

    The demo has its own store and annotation database, neither of which is remembered.
    """
    panel = dock["Annotate"]
    session, workspace, model = panel.session, panel.workspace, panel.session.annotation
    session.store.use_store(StoreHandle(demo.store_path))
    model.autosave.open_database(demo.store_path.with_name(_DATABASE_NAME), remember=False)
    add_slide(viewer, read_slide(demo.image_path))
    plane = session.selection.get_plane()

    def load_sample(_: Task) -> AnnotationSet:
        compile_shapes_kernels()
        source = plane.open_source()
        database: AnnotationDatabase = model.autosave.get_database()
        return database.open_annotations(ImageId.from_image(source), source.shape)

    def prepare_sample(annotations: AnnotationSet) -> None:
        if not len(annotations):  # or the user's edits from an earlier run are restored
            annotations.add_annotations(demo.strokes)
        if plane.has_same_pixels(workspace.annotation_layer.plane):
            start_drawing(panel)
            viewer.layers.selection.active.add_rectangles(compute_box_corners(demo.region.box))
            workspace.tools.set_tool(Tool.BRUSH)
            panel.runner.set_status(_WELCOME_MESSAGE)

    panel.runner.run_task("Preparing", load_sample, prepare_sample)
