"""The annotation workspace on a viewer model, without a window."""

import numpy as np
from model_driver import EventLoop
from napari.components import ViewerModel

from napari_runlength_cbir.gui.layers.layer_selection import LayerSelection
from napari_runlength_cbir.gui.layers.roles import find_layer
from napari_runlength_cbir.gui.layers.slide_opening import add_slide
from napari_runlength_cbir.gui.layers.slide_reader import read_slide
from napari_runlength_cbir.gui.layers.workspace import Workspace
from napari_runlength_cbir.gui.models.tools import Tool


class HeadlessWorkspace(Workspace):
    """A workspace with its own viewer and event loop. Each method waits for its result."""

    def __init__(self):
        self.loop, self.viewer = EventLoop(), ViewerModel()
        self.selection = LayerSelection(self.viewer)
        super().__init__(self.selection, self.loop.dispatch)
        self.wait_until_idle = self.loop.run_until_idle

    @property
    def annotations(self):
        return self.annotation.annotations

    def add_image(self, pixels, **properties):
        layer = self.viewer.add_image(pixels, **properties)
        self.wait_until_idle()
        return layer

    def open_slide(self, path, close_others=False):
        add_slide(self.viewer, read_slide(path), close_others)
        self.wait_until_idle()
        return self.selection.image.layers[0]

    def draw_gesture(self, class_name, points, tool=Tool.BRUSH, zoom=1):
        if class_name:
            self.annotation.add_class(class_name)
        self.tools.set_tool(tool)
        self.tools.apply_gesture(points, zoom)
        self.wait_until_idle()

    def draw_box(self, class_name, box):
        y, x, height, width = box
        corners = [(y, x), (y, x + width), (y + height, x + width), (y + height, x)]
        self.draw_gesture(class_name, corners, Tool.OUTLINE)

    def run_action(self, action, *arguments, **options):
        """Call a function of `annotation_actions`, and return the status."""
        with self.runner.report_errors():
            action(self.annotation, self.runner, *arguments, **options)
        self.wait_until_idle()
        return self.runner.status

    def read_layer(self, role, level=0):
        """Return what is displayed. Converting a whole level would bypass the display's rasters."""
        return np.asarray(find_layer(self.viewer, role).data[level][:])

    def read_class_mask(self, name, predicted=None):
        snapshot = self.annotations.snapshot
        values = snapshot.rasterize((0, 0, *snapshot.shape), predicted=predicted)
        return values == self.annotation.classes[name].value

    def close(self):
        super().close()
        self.selection.close()
        self.loop.close()
