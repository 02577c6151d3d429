"""The Browse page: the store's items as a filtered grid of thumbnails, and as a map."""

from collections.abc import Sequence

from napari.components import ViewerModel
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QComboBox

from ...errors import CbirError
from ...store.catalog import Ids
from ..models.browser import CASE, CLUSTER, FILE, FILTER_FIELDS, LABEL, ItemFilter
from .controls import create_button, create_line_edit, create_options_button, create_row
from .dialogs import ask_confirmation
from .item_grid import ItemGrid
from .panel import Panel, error_reporting_slot
from .selectors import ValueComboBox
from .store_map import StoreMap
from .task_status import TaskStatusWidget

_MAX_LISTED_VALUES = 1000  # any other value can be typed


class BrowseWidget(Panel):
    """Shows the selected store's items, and relabels those that the user selects."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        archive = self.session.archive
        self.model, self._labels, self._analysis = archive.browser, archive.labels, archive.analysis
        self.field, self.value = ValueComboBox("Which items are listed"), QComboBox()
        self.field.set_choices([(field, field) for field in FILTER_FIELDS], self.model.filter.field)
        self.value.setLineEdit(create_line_edit("type or choose"))
        self.value.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        self.value.setSizeAdjustPolicy(self.field.sizeAdjustPolicy())
        self.map, self.grid = StoreMap(self), ItemGrid(self, self.model.items)
        self.map_button = create_options_button(self.map, "Map")
        self.label = create_line_edit("label for the selected items")
        self.relabel_button = create_button(
            "Relabel", self.relabel_selection, "Ctrl+A selects all."
        )
        self.undo_button = create_button("Undo", self.undo_relabelling)
        self.count_status = TaskStatusWidget(self.model.runner, owns_runner=False)
        self.column.addWidget(create_row(self.field, self.value, self.map_button, stretch=1))
        self.column.addWidget(self.map, 1)
        self.column.addWidget(self.count_status)
        self.column.addWidget(self.grid, 1)
        for runner in (self._analysis.catalog_runner, self._labels.runner):
            self.column.addWidget(TaskStatusWidget(runner, owns_runner=False, shows_status=False))
        self.column.addWidget(self.task_status)
        self.column.addWidget(create_row(self.label, self.relabel_button, self.undo_button))
        self.field.activated.connect(self._on_field_activated)
        self._schedule_filter = self.create_debounced_slot(self._apply_typed_filter, 150)
        self.value.editTextChanged.connect(self._schedule_filter)
        self.label.returnPressed.connect(self.relabel_selection)
        self.connect_signal(self.model.display_requested, lambda: self.activation_requested.emit())
        self.connect_signal(self.model.items.runner.status_changed, self._show_read_error)
        for signal in (
            self.model.filter_changed,
            self._analysis.catalog_changed,
            self._analysis.clusters_changed,
            self._labels.history_changed,
        ):
            self.connect_signal(signal, self._update_controls)
        self._update_controls()

    @error_reporting_slot
    def relabel_selection(self) -> None:
        """Give the selected items the typed label. A blank one clears it, once confirmed."""
        ids, label = self.model.items.ids[self.grid.get_selected_rows()], self.label.text().strip()
        if not len(ids):
            raise CbirError("Select some thumbnails first. Ctrl+A selects all.")
        if label or ask_confirmation(self, "Clear the labels of the selected items?", "Clear"):
            self._labels.relabel_items(lambda _: ids, label, self.runner.set_status)

    @error_reporting_slot
    def undo_relabelling(self) -> None:
        """Revert the latest relabelling."""
        self._labels.undo_edit(self.runner.set_status)

    def showEvent(self, event: QShowEvent | None) -> None:
        """Start reading the store when the page is first seen."""
        self._analysis.load_catalog()

    def _on_field_activated(self, _: int) -> None:
        column = self.model.get_column(field := self.field.current_value)
        self.model.set_filter(ItemFilter(field, next(iter(column.names), "") if column else ""))

    def _apply_typed_filter(self) -> None:
        if self.value.isEnabled():
            self.model.set_filter(ItemFilter(self.model.filter.field, self.value.currentText()))

    def _show_read_error(self) -> None:
        if (runner := self.model.items.runner).is_error:
            self.runner.set_status(runner.status, error=True)

    def _update_controls(self) -> None:
        item_filter, column = self.model.filter, self.model.get_column(self.model.filter.field)
        self.field.setCurrentText(item_filter.field)
        names = list(column.names[:_MAX_LISTED_VALUES]) if column else []
        self.value.setEnabled(item_filter.field in (LABEL, CASE, FILE, CLUSTER))
        self.value.blockSignals(True)
        if names != [self.value.itemText(index) for index in range(self.value.count())]:
            self.value.clear()
            self.value.addItems(names)
        if (text := item_filter.text if self.value.isEnabled() else "") != self.value.currentText():
            self.value.setEditText(text)
        self.value.blockSignals(False)
        self.undo_button.setEnabled(self._labels.can_undo)


def show_items(panel: Panel, ids: Sequence[int] | Ids, description: str) -> None:
    """List `ids` on the Browse page under `description`. It is docked if `panel` is open alone."""
    browser = panel.session.archive.browser
    if not len(browser.display_requested):
        panel.viewer.window.add_dock_widget(BrowseWidget(panel.viewer), name="Browse")
    browser.show_items(ids, description)
