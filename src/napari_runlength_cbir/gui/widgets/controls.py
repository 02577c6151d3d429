"""Small controls that the tabs share."""

from collections.abc import Callable, Mapping, Sequence
from html import escape

import numpy as np
from magicgui.widgets import ComboBox, Widget
from numpy.typing import NDArray
from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtGui import QImage, QKeyEvent, QPixmap
from qtpy.QtWidgets import (
    QHBoxLayout,
    QHeaderView,
    QLabel,
    QLineEdit,
    QMenu,
    QPushButton,
    QSizePolicy,
    QTableWidget,
    QVBoxLayout,
    QWidget,
)

type Control = QWidget | Widget
"""A Qt or magicgui widget."""

type MenuEntries = Mapping[str, Callable[[], object] | MenuEntries]
"""The text of each menu item, and its slot or submenu."""

_ERROR_STYLE = "border-left: 3px solid #e5534b; padding-left: 4px;"


class PlainTextLabel(QLabel):
    """A label that wraps, never widens its dock, and never interprets `text` as markup."""

    def __init__(self, text: str = "") -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setWordWrap(True)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.setText(text)

    def set_status(self, text: str, error: bool = False) -> None:
        """Show `text`, marked as an `error` or not."""
        self.setText(text)
        if error != bool(self.styleSheet()):
            self.setStyleSheet(_ERROR_STYLE if error else "")


class LetterKeyFilter(QObject):
    """Passes letter keys from `combo_box`, which would select an entry, to napari's bindings."""

    def __init__(self, combo_box: QWidget) -> None:
        super().__init__(combo_box)
        combo_box.installEventFilter(self)

    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:
        """Leave a letter unaccepted, so that it propagates to napari's dock."""
        if isinstance(event, QKeyEvent) and event.text().isalpha():
            event.ignore()
            return True
        return False


def create_combo_box(
    choices: Sequence[str] | Sequence[tuple[str, object]], tooltip: str = ""
) -> ComboBox:
    """Return a drop-down list of fixed `choices`, which are strings or (text, value) pairs."""
    combo_box = ComboBox(choices=choices, tooltip=tooltip)
    LetterKeyFilter(combo_box.native)
    return combo_box


def format_tooltip(text: str) -> str:
    """Escape `text` for a tooltip, which has no plain-text mode."""
    return f'<p style="white-space: pre-wrap">{escape(text)}</p>'


def create_line_edit(placeholder: str) -> QLineEdit:
    """Return a text field that shows `placeholder` while it is empty."""
    line_edit = QLineEdit()
    line_edit.setPlaceholderText(placeholder)
    return line_edit


def create_pixmap(pixels: NDArray[np.uint8]) -> QPixmap:
    """Return a copy of (H, W, 3) RGB `pixels` as a pixmap."""
    (height, width), data = pixels.shape[:2], pixels.tobytes()
    return QPixmap.fromImage(QImage(data, width, height, 3 * width, QImage.Format.Format_RGB888))


def create_button(text: str, slot: Callable[[], object], tooltip: str = "") -> QPushButton:
    """Return a button that calls `slot`. A click takes no focus, so Space still pans afterwards."""
    button = _create_unfocused_button(text, tooltip)
    button.clicked.connect(slot)
    return button


def create_menu_button(text: str, entries: MenuEntries, tooltip: str = "") -> QPushButton:
    """Return a button that opens a menu of `entries`."""
    button = _create_unfocused_button(text, tooltip)
    button.setMenu(_create_menu(button, text, entries))
    return button


def create_options_button(options: QWidget, text: str = "Options") -> QPushButton:
    """Hide the widget `options`, and return a button with `text` that toggles its visibility."""
    button = _create_unfocused_button(text, "")
    button.setCheckable(True)
    button.toggled.connect(options.setVisible)
    options.hide()
    return button


def create_row(*controls: Control, stretch: int | None = None) -> QWidget:
    """Return `controls` side by side. The one at index `stretch` takes the remaining width."""
    container = QWidget()
    layout = QHBoxLayout(container)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for index, control in enumerate(controls):
        layout.addWidget(to_qt_widget(control), int(index == stretch))
    return container


def create_page_layout(page: QWidget) -> QVBoxLayout:
    """Give `page` the compact vertical layout of a page inside a tab, and return it."""
    layout = QVBoxLayout(page)
    layout.setContentsMargins(4, 6, 4, 0)
    layout.setSpacing(4)
    return layout


def create_table(headers: Sequence[str], column_widths: Sequence[int]) -> QTableWidget:
    """Return a compact table whose rows are selected whole.

    Parameters
    ----------
    headers
        The title of each column.
    column_widths
        In pixels, for each column but the first, which takes the remaining width.
    """
    table = QTableWidget(0, len(headers))
    table.setHorizontalHeaderLabels(headers)
    table.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
    table.setWordWrap(False)
    rows, columns = table.verticalHeader(), table.horizontalHeader()
    if rows is not None and columns is not None:
        rows.hide()
        rows.setDefaultSectionSize(22)
        columns.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        for index, width in enumerate(column_widths, 1):
            columns.resizeSection(index, width)
    return table


def to_qt_widget(control: Control) -> QWidget:
    """Return the Qt widget of `control`."""
    return control.native if isinstance(control, Widget) else control


def _create_unfocused_button(text: str, tooltip: str) -> QPushButton:
    button = QPushButton(text)
    button.setToolTip(tooltip)
    button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    return button


def _create_menu(parent: QWidget, title: str, entries: MenuEntries) -> QMenu:
    menu = QMenu(title, parent)
    for text, entry in entries.items():
        if isinstance(entry, Mapping):
            menu.addMenu(_create_menu(menu, text, entry))
        else:
            menu.addAction(text, entry)
    return menu
