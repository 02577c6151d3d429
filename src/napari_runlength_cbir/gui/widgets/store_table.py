"""The table of a store's files and regions."""

from qtpy.QtCore import Qt, Signal
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import (
    QAbstractItemView,
    QTableWidgetItem,
    QTableWidgetSelectionRange,
    QVBoxLayout,
    QWidget,
)

from ...store.items import Item
from ..models.store_contents import Entry, StoreContentsModel
from .controls import create_line_edit, create_table, format_tooltip
from .panel import Panel
from .task_status import TaskStatusWidget

_FIELDS = ("name", "label", "case", "items")
_EDITABLE_FIELDS = ("label", "case")
_COLUMN_WIDTHS = (105, 80, 48)  # after the name, which takes the remaining width


class StoreTable(QWidget):
    """A view of a `StoreContentsModel` in `panel`, with a filter and editable labels and cases."""

    cell_edited = Signal(object, str, str)
    """The entry, "label" or "case", and the new text."""

    def __init__(self, panel: Panel) -> None:
        super().__init__()
        store, runner = panel.session.store, panel.create_runner()
        self.model = StoreContentsModel(store, runner)
        self._displayed_entries: list[Entry] = []
        self.totals = TaskStatusWidget(runner)
        # Shows a migration, or a wait for another program's lock, while the store is being read.
        self.store_status = TaskStatusWidget(store.runner, owns_runner=False, shows_status=False)
        self.filter = create_line_edit("Filter by name, label or case")
        self.filter.setClearButtonEnabled(True)
        self.table = create_table([field.capitalize() for field in _FIELDS], _COLUMN_WIDTHS)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(4)
        for widget in (self.store_status, self.totals, self.filter, self.table):
            column.addWidget(widget)
        self._schedule_reload = panel.create_debounced_slot(self.reload_rows)
        self.filter.textChanged.connect(self._schedule_reload)
        self.table.itemChanged.connect(self._on_item_changed)
        panel.connect_signal(store.summary_changed, self._schedule_reload)
        panel.connect_signal(self.model.entries_changed, self._show_entries)

    def get_selected_entries(self) -> list[Entry]:
        """Return the entries of the selected rows."""
        ranges = self.table.selectedRanges()
        rows = {row for span in ranges for row in range(span.topRow(), span.bottomRow() + 1)}
        return [self._displayed_entries[row] for row in sorted(rows)]

    def reload_rows(self) -> None:
        """Read the rows again, once the table is visible and no cell is being edited."""
        if self.table.state() == QAbstractItemView.State.EditingState:
            self._schedule_reload()
        elif self.isVisible():
            self.model.load_entries(self.filter.text())

    def showEvent(self, event: QShowEvent | None) -> None:
        """Apply the changes made while another tab was in front."""
        self._schedule_reload()

    def _show_entries(self) -> None:
        table = self.table
        selected_keys = {(type(entry), entry.id) for entry in self.get_selected_entries()}
        table.clearSelection()
        table.blockSignals(True)
        self._displayed_entries = self.model.entries
        table.setRowCount(len(self.model.entries))
        for row, entry in enumerate(self.model.entries):
            for column, text in enumerate(_format_cells(entry)):
                cell = QTableWidgetItem(text)
                if _FIELDS[column] not in _EDITABLE_FIELDS:
                    cell.setFlags(Qt.ItemFlag.ItemIsSelectable | Qt.ItemFlag.ItemIsEnabled)
                    cell.setToolTip(format_tooltip(str(entry.path or entry.name)))
                table.setItem(row, column, cell)
            if (type(entry), entry.id) in selected_keys:
                last_column = len(_FIELDS) - 1
                table.setRangeSelected(QTableWidgetSelectionRange(row, 0, row, last_column), True)
        table.blockSignals(False)
        table.itemSelectionChanged.emit()

    def _on_item_changed(self, cell: QTableWidgetItem) -> None:
        entry = self._displayed_entries[cell.row()]
        self.cell_edited.emit(entry, _FIELDS[cell.column()], cell.text())


def _format_cells(entry: Entry) -> list[str]:
    if isinstance(entry, Item):
        name, item_count = f"    region at y {entry.box[0]}, x {entry.box[1]}", ""
    else:
        name, item_count = entry.name, f"{entry.items:,}"
    return [name, entry.label or "", entry.case or "", item_count]
