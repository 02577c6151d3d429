"""The File menu of the Annotate tab, and the autosave status beside it."""

from collections.abc import Callable
from functools import partial

from napari.layers import Labels
from qtpy.QtCore import QEvent, QObject
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QHBoxLayout, QMenu, QWidget

from ...annotations.formats.registry import FileFormat
from ...errors import CbirError
from ..layers.annotations import get_painted_annotations, get_selected_annotations
from ..models import annotation_actions
from . import store_actions
from .controls import PlainTextLabel, create_menu_button, format_tooltip
from .dialogs import ask_confirmation, ask_open_path, ask_save_path
from .panel import Panel

_IMPORT_FILTER = "Annotations (*.geojson *.json *.gz *.zip *.xml *.png *.tif *.tiff);;All files (*)"
_DATABASE_FILTER = "Annotation database (*.sqlite)"
# The format, suffix and dialog filter of each menu entry.
_EXPORT_FORMATS: dict[str, tuple[FileFormat, str, str]] = {
    "QuPath GeoJSON…": ("geojson", ".geojson", "GeoJSON (*.geojson *.json)"),
    "ASAP XML…": ("asap", ".xml", "XML (*.xml)"),
    "ImageScope XML…": ("imagescope", ".xml", "XML (*.xml)"),
    "Label mask…": ("mask", ".mask.ome.tif", "Label mask (*.tif *.tiff *.png)"),
}


class AnnotationMenu(QWidget):
    """Imports and exports annotations, selects the database, and shows whether it is saved.

    Parameters
    ----------
    panel
        The tab that holds it.
    """

    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self._panel, workspace = panel, panel.session.workspace
        self._model, self._runner = workspace.annotation, workspace.runner
        self._autosave = self._model.autosave
        self.button = create_menu_button("File", {}, "Import, export, and where edits are saved.")
        self.status = PlainTextLabel()
        menu = self.button.menu()
        assert menu is not None
        self._add_action(menu, "Import annotations…", self._import_file)
        for title, predicted in (
            ("Export all annotations", None),
            ("Export drawn annotations", False),
        ):
            submenu = QMenu(title, menu)
            menu.addMenu(submenu)
            for text, export_format in _EXPORT_FORMATS.items():
                self._add_action(
                    submenu, text, partial(self._export_file, predicted, *export_format)
                )
        menu.addSeparator()
        self._add_action(menu, "Annotate the selected Shapes or Labels", self._add_region_layer)
        self._add_action(menu, "Add drawn annotations to the store", self._add_to_store)
        menu.addSeparator()
        self._add_action(menu, "New database…", self._create_database)
        self._add_action(menu, "Open database…", self._open_database)
        self._add_action(menu, "Save database as…", self._save_database_as)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.status, 1)
        layout.addWidget(self.button)
        panel.connect_signal(self._autosave.status_changed, self._update_status)
        panel.connect_signal(self._model.image_changed, self._autosave.clear_warning)
        self._update_status()

    def showEvent(self, event: QShowEvent | None) -> None:
        """Watch napari's window, which is known only once the widget is docked."""
        if window := self.window():
            window.installEventFilter(self)
        super().showEvent(event)

    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:
        """Ask before the window closes with edits that could not be saved."""
        if event and event.type() == QEvent.Type.Close and self._autosave.has_unsaved_changes:
            question = f"{self._autosave.error}\n\nCancel, and use File > Save database as."
            if not ask_confirmation(self, question, "Close anyway"):
                event.ignore()
                return True
        return False

    def _add_action(self, menu: QMenu, text: str, callback: Callable[[], object]) -> None:
        def run_action() -> None:
            with self._runner.report_errors():
                callback()

        menu.addAction(text, run_action)

    def _update_status(self) -> None:
        autosave, database = self._autosave, self._autosave.database
        problem = autosave.describe_problem()
        if problem or database is None:
            self.status.set_status(problem, error=True)
        else:
            self.status.set_status(f"Every edit is saved in {database.path.name}.")
        self.status.setToolTip(format_tooltip(str(database.path)) if database else "")

    def _import_file(self) -> None:
        self._model.get_image()
        if path := ask_open_path(self, "Import annotations", _IMPORT_FILTER):
            annotation_actions.import_annotations(self._model, self._runner, path)

    def _export_file(
        self, predicted: bool | None, file_format: FileFormat, suffix: str, pattern: str
    ) -> None:
        if not self._model.get_image()[1].snapshot.count_objects(predicted=predicted):
            raise CbirError("There is nothing to export. Paint, or accept a prediction, first.")
        stem = self._panel.session.selection.get_plane().file_stem
        # The commands pair an image with the annotation file that has its stem.
        name = f"{stem}{suffix}" if predicted is None else f"{stem}-drawn{suffix}"
        if path := ask_save_path(self, "Export annotations", name, pattern):
            model, runner = self._model, self._runner
            annotation_actions.export_annotations(model, runner, path, file_format, predicted)

    def _add_region_layer(self) -> None:
        selection = self._panel.session.selection
        if isinstance(layer := selection.region_source, str):
            raise CbirError("Select one of your Shapes or Labels layers first.")
        convert = get_painted_annotations if isinstance(layer, Labels) else get_selected_annotations
        load_regions = convert(selection.viewer, layer, selection.get_plane())
        annotation_actions.add_regions_as_annotations(self._model, self._runner, load_regions)

    def _add_to_store(self) -> None:
        load_annotations = annotation_actions.create_drawn_annotation_loader(self._model)
        self._runner.set_status("")
        store_actions.add_regions(self._panel, load_annotations)

    def _create_database(self) -> None:
        if path := ask_save_path(
            self, "New database", "annotations.sqlite", _DATABASE_FILTER, False
        ):
            if path.exists():
                raise CbirError(f"{path.name} exists. Use Open database, or choose another name.")
            self._autosave.open_database(path)

    def _open_database(self) -> None:
        if path := ask_open_path(self, "Open database", _DATABASE_FILTER):
            self._autosave.open_database(path)

    def _save_database_as(self) -> None:
        title = "Save database as"
        if path := ask_save_path(self, title, "annotations.sqlite", _DATABASE_FILTER, False):
            self._autosave.save_database_as(path)
