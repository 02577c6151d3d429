"""A grid of thumbnails whose cost does not depend on the number of items."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from qtpy.QtCore import QAbstractTableModel, QModelIndex, QRect, Qt
from qtpy.QtGui import QColor, QKeyEvent, QPainter, QResizeEvent, QShowEvent
from qtpy.QtWidgets import (
    QHeaderView,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QTableView,
)

from ...store.items import Item
from ..layers.hits import OpenedHit, open_hit, show_hit, show_outline
from ..layers.image_choices import HIT
from ..layers.roles import find_layer
from ..layers.transforms import fit_camera
from ..models.item_list import ItemListModel
from ..models.selection import ImageChoice
from .controls import create_pixmap, format_tooltip
from .panel import Panel

COLUMN_COUNT = 4
_PADDING, _CAPTION_LINE_COUNT, _STRIPE_HEIGHT = 3, 2, 7
_ROOT = QModelIndex()

type CaptionFormatter = Callable[[int, Item], list[str]]
"""Returns two lines for an item, given its index in the list."""


def format_item_caption(_: int, item: Item) -> list[str]:
    """Return the label of `item`, and its case or else its file."""
    return [item.label or "Unlabelled", item.case or item.name]


def open_item(panel: Panel, item_id: int) -> None:
    """Show the item `item_id` of `panel`'s store within its image, zoomed and outlined."""
    handle, viewer = panel.session.store.handle, panel.viewer

    def read_item(_: object) -> OpenedHit:
        store = handle.open_store()
        return open_hit(store, store.items([item_id])[0])

    def on_result(opened: OpenedHit) -> None:
        transform = show_hit(viewer, opened, above=None)
        fit_camera(viewer, transform.to_world(opened.view_corners))
        show_outline(viewer, transform.to_world(opened.edges))
        if panel.session.selection.image is None and (layer := find_layer(viewer, HIT)):
            panel.session.selection.select_image(ImageChoice((layer,)))
        if opened.error_message:
            panel.runner.set_status(f"{opened.error_message} This is the store's overview.", True)

    panel.runner.run_task("Opening", read_item, on_result)


class _GridAdapter(QAbstractTableModel):
    """Folds an `ItemListModel` into rows. Unlike a list view, a table lays out no hidden cell."""

    def __init__(self, parent: QTableView, items: ItemListModel) -> None:
        super().__init__(parent)
        self._items = items

    def rowCount(self, parent: QModelIndex = _ROOT) -> int:
        return -(-len(self._items.ids) // COLUMN_COUNT)

    def columnCount(self, parent: QModelIndex = _ROOT) -> int:
        return COLUMN_COUNT

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        if role != Qt.ItemDataRole.ToolTipRole or (row := _to_row(index)) >= len(self._items.ids):
            return None
        if (item := self._items.get_item(row)) is None:
            return None
        position = "" if item.kind == "image" else f"At y {item.box[0]}, x {item.box[1]}"
        lines = (item.label, item.case, str(item.path or item.name), position)
        return format_tooltip("\n".join(filter(None, lines)))


class _ItemDelegate(QStyledItemDelegate):
    """Paints one thumbnail over its caption."""

    def __init__(self, grid: QTableView, items: ItemListModel, formatter: CaptionFormatter) -> None:
        super().__init__(grid)
        self._items, self._format_caption = items, formatter
        self.row_colors: list[QColor] = []

    def paint(
        self, painter: QPainter | None, option: QStyleOptionViewItem, index: QModelIndex
    ) -> None:
        if painter is None or (row := _to_row(index)) >= len(self._items.ids):
            return
        cell, metrics = option.rect, option.fontMetrics
        size = cell.width() - 2 * _PADDING
        frame = QRect(cell.left() + _PADDING, cell.top() + _PADDING, size, size)
        painter.save()
        if option.state & QStyle.StateFlag.State_Selected:
            painter.fillRect(cell, QColor(31, 143, 255, 150))
        if (thumbnail := self._items.get_thumbnail(row)) is None:
            painter.fillRect(frame, QColor(128, 128, 128, 60))
        else:
            pixmap = create_pixmap(thumbnail)
            target = QRect(frame)
            target.setSize(pixmap.size().scaled(frame.size(), Qt.AspectRatioMode.KeepAspectRatio))
            target.moveCenter(frame.center())
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            painter.drawPixmap(target, pixmap)
        if row < len(self.row_colors):
            painter.fillRect(frame.adjusted(0, size - _STRIPE_HEIGHT, 0, 0), self.row_colors[row])
        if (item := self._items.get_item(row)) is not None:
            painter.setPen(option.palette.text().color())
            for line_index, line in enumerate(self._format_caption(row, item)):
                baseline = frame.bottom() + 2 + metrics.ascent() + line_index * metrics.height()
                text = metrics.elidedText(" ".join(line.split()), Qt.TextElideMode.ElideRight, size)
                painter.drawText(frame.left(), baseline, text)
        painter.restore()


class ItemGrid(QTableView):
    """A view of an `ItemListModel`. A double click opens an item in its image.

    Parameters
    ----------
    panel
        The tab that holds it.
    items
        The list.
    format_caption
        Captions each item.
    """

    def __init__(
        self,
        panel: Panel,
        items: ItemListModel,
        format_caption: CaptionFormatter = format_item_caption,
    ) -> None:
        super().__init__()
        self.items, self._panel, self._adapter = items, panel, _GridAdapter(self, items)
        self.setModel(self._adapter)
        self._delegate = _ItemDelegate(self, items, format_caption)
        self.setItemDelegate(self._delegate)
        self.setShowGrid(False)
        self.setStyleSheet("QTableView { background: transparent; font-size: 8pt; }")
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)  # a constant width
        self.setVerticalScrollMode(QTableView.ScrollMode.ScrollPerItem)
        self.setMinimumHeight(125)
        if (columns := self.horizontalHeader()) is not None:
            columns.hide()
            columns.setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        if (rows := self.verticalHeader()) is not None:
            rows.hide()
            rows.setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
        self._schedule_request = panel.create_debounced_slot(self._request_visible_rows, 20)
        if (scroll_bar := self.verticalScrollBar()) is not None:
            scroll_bar.valueChanged.connect(self._schedule_request)
        self.doubleClicked.connect(self._open_item)
        panel.connect_signal(items.ids_changed, self._on_ids_changed)
        panel.connect_signal(items.rows_outdated, self._schedule_request)
        panel.connect_signal(items.rows_loaded, self._repaint_cells)

    def set_item_colors(self, colors: NDArray[np.uint8]) -> None:
        """Mark the thumbnails with stripes of (n, 3) RGB `colors`, in list order."""
        self._delegate.row_colors = [QColor(*color) for color in colors.tolist()]

    def get_selected_rows(self) -> NDArray[np.intp]:
        """Return the sorted indices of the selected items in the list."""
        mask = np.zeros((self._adapter.rowCount(), COLUMN_COUNT), bool)
        if (selection_model := self.selectionModel()) is not None:
            selection = selection_model.selection()
            for span in (selection[index] for index in range(len(selection))):
                mask[span.top() : span.bottom() + 1, span.left() : span.right() + 1] = True
        return np.flatnonzero(mask.ravel()[: len(self.items.ids)])

    def resizeEvent(self, event: QResizeEvent | None) -> None:
        """Keep the thumbnails square."""
        super().resizeEvent(event)
        if event and (rows := self.verticalHeader()) is not None:
            caption_height = _CAPTION_LINE_COUNT * self.fontMetrics().height()
            rows.setDefaultSectionSize(event.size().width() // COLUMN_COUNT + caption_height)
        self._schedule_request()

    def showEvent(self, event: QShowEvent | None) -> None:
        """Read the rows that changed while another tab was in front."""
        super().showEvent(event)
        self._schedule_request()

    def keyPressEvent(self, event: QKeyEvent | None) -> None:
        """Let letters propagate, since the view's own search would visit every row."""
        if (
            event
            and event.text().isalnum()
            and event.modifiers() != Qt.KeyboardModifier.ControlModifier
        ):
            event.ignore()
        else:
            super().keyPressEvent(event)

    def _on_ids_changed(self) -> None:
        self._adapter.beginResetModel()
        self._adapter.endResetModel()
        self.scrollToTop()
        self._schedule_request()

    def _repaint_cells(self) -> None:
        if (viewport := self.viewport()) is not None:
            viewport.update()

    def _request_visible_rows(self) -> None:
        if self.isVisible() and (first := self.rowAt(0)) >= 0:
            row_count = self.height() // self.rowHeight(first) + 3  # some are read ahead
            self.items.request_rows(first * COLUMN_COUNT, (first + row_count) * COLUMN_COUNT)

    def _open_item(self, index: QModelIndex) -> None:
        if (row := _to_row(index)) < len(self.items.ids):
            open_item(self._panel, int(self.items.ids[row]))


def _to_row(index: QModelIndex) -> int:
    return index.row() * COLUMN_COUNT + index.column()
