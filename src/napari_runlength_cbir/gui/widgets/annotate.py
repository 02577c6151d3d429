"""The Annotate tab: classes, drawing tools, and the pages that extend strokes to the slide."""

from napari.components import ViewerModel
from qtpy.QtWidgets import QTabWidget

from ..models.tools import HEAT_MAP_KEY
from .annotation_menu import AnnotationMenu
from .areas import AreasPage
from .class_list import ClassListWidget
from .heat_map_controls import HeatMapPage
from .panel import Panel
from .prediction_page import PredictionPage
from .selectors import create_image_row
from .task_status import TaskStatusWidget
from .tissue import TissuePage
from .tool_bar import ToolBar


class AnnotateWidget(Panel):
    """The annotation workspace. See `Panel` for `napari_viewer`."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.workspace = self.session.workspace
        self.class_list, self.tool_bar = ClassListWidget(self), ToolBar(self)
        self.prediction_page, self.heat_map_page = PredictionPage(self), HeatMapPage(self)
        self.pages = QTabWidget()
        self.pages.addTab(self.prediction_page, "Predict")
        self.pages.addTab(self.heat_map_page, "Heat map")
        self.areas_page, self.tissue_page = AreasPage(self), TissuePage(self)
        self.pages.addTab(self.areas_page, "Areas")
        self.pages.addTab(self.tissue_page, "Tissue")
        self.file_menu = AnnotationMenu(self)
        self.workspace_status = TaskStatusWidget(self.workspace.runner, owns_runner=False)
        self.add_row("Image", create_image_row(self))
        self.column.addWidget(self.class_list)
        self.column.addWidget(self.tool_bar)
        self.column.addWidget(self.pages, 1)
        for widget in (self.task_status, self.workspace_status, self.file_menu):
            self.column.addWidget(widget)
        self.bind_key(HEAT_MAP_KEY, self.find_regions)
        # Only the latest message is shown.
        self.connect_signal(self.workspace.runner.status_changed, self._clear_status)

    def find_regions(self) -> None:
        """Show the Heat map page, and map the selected region or class."""
        self.activation_requested.emit()
        self.pages.setCurrentWidget(self.heat_map_page)
        self.heat_map_page.find_regions()

    def _clear_status(self) -> None:
        self.runner.set_status("")
