"""The class list of the Annotate tab, which is also the legend."""

from collections.abc import Callable
from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import (
    QAbstractItemView,
    QColorDialog,
    QHeaderView,
    QTableWidget,
    QTableWidgetItem,
    QVBoxLayout,
    QWidget,
)
from superqt.utils import signals_blocked

from ...annotations.class_records import AnnotationClass
from ...annotations.colors import Color
from ..formatting import format_count
from ..models.class_areas import format_class_areas
from ..models.tools import parse_class_key
from .controls import create_line_edit, create_menu_button, create_row, format_tooltip
from .dialogs import ask_choice, ask_confirmation
from .panel import Panel

VISIBLE_COLUMN, NAME_COLUMN, KEY_COLUMN, AREA_COLUMN = range(4)
_ROW_HEIGHT, _MIN_ROW_COUNT, _MAX_ROW_COUNT = 22, 4, 8


class ClassListWidget(QWidget):
    """A table with each class's visibility, colour, name, key and area, and a field to add one.

    Parameters
    ----------
    panel
        The tab that holds it.
    """

    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self._workspace = workspace = panel.session.workspace
        self._model, self._report_errors = workspace.annotation, workspace.runner.report_errors
        self.table = _create_table()
        self.name_edit = create_line_edit("New class: type a name, press Enter")
        entries: dict[str, Callable[[], object]] = {
            "Rename": partial(self._edit_cell, NAME_COLUMN),
            "Colour…": self._choose_color,
            "Key": partial(self._edit_cell, KEY_COLUMN),
            "Merge into…": self._merge_class,
            "Delete…": self._delete_class,
        }
        self.menu_button = create_menu_button("Class", entries, "Change the selected class.")
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        layout.addWidget(self.table)
        layout.addWidget(create_row(self.name_edit, self.menu_button, stretch=0))

        self.name_edit.returnPressed.connect(self._add_class)
        self.table.cellPressed.connect(self._on_cell_pressed)
        self.table.itemChanged.connect(self._on_item_changed)
        for signal in (self._model.classes_changed, self._model.active_class_changed):
            panel.connect_signal(signal, self._update_rows)
        for signal in (
            self._model.areas_changed,
            workspace.segmentation.areas_changed,
            workspace.segmentation.display.events.visible,
        ):
            panel.connect_signal(signal, self._update_areas)
        self._update_rows()

    def _update_areas(self) -> None:
        """Update only the last column: updating a name would reset its open editor."""
        heading, areas = format_class_areas(self._model, self._workspace.segmentation)
        with signals_blocked(self.table):
            self.table.setHorizontalHeaderLabels(["Show", "Class", "Key", heading])
            for row, record in zip(range(self.table.rowCount()), self._model.classes, strict=False):
                _get_item(self.table, row, AREA_COLUMN).setText(areas.get(record.value, ""))

    def _update_rows(self) -> None:
        table, classes = self.table, list(self._model.classes)
        table.blockSignals(True)
        table.setRowCount(len(classes))
        for row, record in enumerate(classes):
            # Items are reused: this may run inside a signal of one of them.
            visible, name, key = (_get_item(table, row, column) for column in range(AREA_COLUMN))
            visible.setCheckState(
                Qt.CheckState.Checked if record.visible else Qt.CheckState.Unchecked
            )
            name.setIcon(create_color_icon(record.color))
            name.setText(record.name)
            name.setToolTip(format_tooltip(record.name))
            key.setText(record.key or "")
            if record == self._model.active_class and table.currentRow() != row:
                table.setCurrentCell(row, NAME_COLUMN)
        table.blockSignals(False)
        row_count = min(max(len(classes), _MIN_ROW_COUNT), _MAX_ROW_COUNT)
        table.setMaximumHeight((row_count + 1) * _ROW_HEIGHT + 4)
        self.menu_button.setEnabled(bool(classes))
        self._update_areas()

    def _get_class(self, row: int) -> AnnotationClass:
        return list(self._model.classes)[row]

    def _add_class(self) -> None:
        if name := self.name_edit.text().strip():
            with self._report_errors():
                self._workspace.tools.clear_selection()
                self._model.add_class(name)
                self._workspace.tools.activate_class(self._model.get_active_class().value)
                self.name_edit.clear()

    def _on_cell_pressed(self, row: int, column: int) -> None:
        with self._report_errors():
            if column == VISIBLE_COLUMN:
                self._model.select_class(self._get_class(row))
            else:
                self._workspace.tools.activate_class(self._get_class(row).value)

    def _on_item_changed(self, item: QTableWidgetItem) -> None:
        edited_class, column = self._get_class(item.row()), item.column()
        with self._report_errors():
            if column == VISIBLE_COLUMN:
                is_checked = item.checkState() == Qt.CheckState.Checked
                self._model.classes.update(edited_class, visible=is_checked)
            elif column == NAME_COLUMN:
                with self._model.edit_classes("Rename class") as classes:
                    classes.update(edited_class, name=item.text())
            else:
                with self._model.edit_classes("Change class key") as classes:
                    classes.update(edited_class, key=parse_class_key(item.text()))
        self._update_rows()  # reverts a refused edit

    def _edit_cell(self, column: int) -> None:
        self.table.editItem(self.table.item(self.table.currentRow(), column))

    def _choose_color(self) -> None:
        edited_class = self._model.get_active_class()
        color = QColorDialog.getColor(QColor(*edited_class.color), self, "Class colour")
        if color.isValid():
            with self._report_errors(), self._model.edit_classes("Change class colour") as classes:
                classes.update(edited_class, color=(color.red(), color.green(), color.blue()))

    def _merge_class(self) -> None:
        source = self._model.get_active_class()
        targets = {record.name: record for record in self._model.classes if record != source}
        if not targets:
            self._workspace.runner.set_status("There is no other class to merge into.", error=True)
        elif target := ask_choice(
            self, "Merge", f"On every image, merge {source.name} into:", targets
        ):
            with self._report_errors(), self._model.edit_classes("Merge classes") as classes:
                classes.merge(source, target)

    def _delete_class(self) -> None:
        with self._report_errors():
            deleted_class = self._model.get_active_class()
            count = self._model.autosave.get_database().count_objects(cls=deleted_class)
            annotations = format_count(count, "annotation")
            question = f"Delete {deleted_class.name} and its {annotations}, on every image?"
            if not count or ask_confirmation(self, question, "Delete"):
                with self._model.edit_classes("Delete class") as classes:
                    classes.delete(deleted_class)


def create_color_icon(color: Color) -> QIcon:
    """Return a square of the RGB `color`, which Qt does not tint in a selected row."""
    pixmap = QPixmap(16, 16)
    pixmap.fill(QColor(*color))
    icon = QIcon(pixmap)
    icon.addPixmap(pixmap, QIcon.Mode.Selected)
    return icon


def _create_table() -> QTableWidget:
    table = QTableWidget(0, 4)
    table.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
    table.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
    table.setEditTriggers(QAbstractItemView.EditTrigger.DoubleClicked)
    table.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # so that keys reach napari
    table.setShowGrid(False)
    table.setWordWrap(False)
    table.setMinimumHeight((_MIN_ROW_COUNT + 1) * _ROW_HEIGHT + 4)
    columns, rows = table.horizontalHeader(), table.verticalHeader()
    assert columns is not None and rows is not None
    columns.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
    columns.setSectionResizeMode(NAME_COLUMN, QHeaderView.ResizeMode.Stretch)
    columns.setHighlightSections(False)
    columns.setFixedHeight(_ROW_HEIGHT)
    rows.setMinimumSectionSize(_ROW_HEIGHT)
    rows.setDefaultSectionSize(_ROW_HEIGHT)
    rows.hide()
    return table


def _get_item(table: QTableWidget, row: int, column: int) -> QTableWidgetItem:
    """Return the item of a cell, which is created if necessary."""
    if (item := table.item(row, column)) is None:
        item, flags = QTableWidgetItem(), Qt.ItemFlag.ItemIsEnabled | Qt.ItemFlag.ItemIsSelectable
        if column == VISIBLE_COLUMN:
            flags |= Qt.ItemFlag.ItemIsUserCheckable
        elif column == AREA_COLUMN:
            item.setTextAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        else:
            flags |= Qt.ItemFlag.ItemIsEditable
        item.setFlags(flags)
        table.setItem(row, column, item)
    return item
