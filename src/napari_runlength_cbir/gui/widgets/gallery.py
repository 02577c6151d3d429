"""The gallery of hits."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from qtpy.QtCore import QModelIndex, QRect, QSize, Qt, Signal
from qtpy.QtGui import QColor, QKeyEvent, QMouseEvent, QPainter, QPen, QResizeEvent
from qtpy.QtWidgets import (
    QListView,
    QListWidget,
    QListWidgetItem,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
)

from ...store.items import Hit
from ..formatting import format_caption
from .controls import create_pixmap, format_tooltip

_MARK_ROLE = Qt.ItemDataRole.UserRole
_MIN_CELL_WIDTH, _PADDING, _BADGE_SIZE = 112, 3, 20  # pixels
_CAPTION_LINE_COUNT = 3
# The symbol and colour of each mark. Blue and orange differ under red-green colour blindness.
_BADGES = {True: ("\N{CHECK MARK}", "#1f8fff"), False: ("\N{MULTIPLICATION SIGN}", "#e8590c")}


class Gallery(QListWidget):
    """Captioned thumbnails, each with two badges that mark it as relevant or irrelevant."""

    hit_activated = Signal(int)
    mark_requested = Signal(int, bool)
    """The index of a hit, and whether its "relevant" badge was the one clicked."""

    def __init__(self) -> None:
        super().__init__()
        self._hit_ids: list[int] = []
        self.setViewMode(QListView.ViewMode.IconMode)
        self.setMovement(QListView.Movement.Static)
        self.setResizeMode(QListView.ResizeMode.Adjust)
        self.setVerticalScrollMode(QListView.ScrollMode.ScrollPerPixel)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)  # a constant width
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setItemDelegate(_HitDelegate(self))
        self.setStyleSheet("QListView { background: transparent; font-size: 8pt; }")
        self.setMinimumHeight(140)

    def show_hits(self, hits: Sequence[Hit], thumbnails: Sequence[NDArray[np.uint8]]) -> None:
        """Show `hits` with their (h, w, 3) `thumbnails`, and make the first one current."""
        ids = [hit.id for hit in hits]
        current_row = self.currentRow() if ids == self._hit_ids else 0  # only labels have changed
        self._hit_ids = ids
        self.clear()
        for rank, (hit, thumbnail) in enumerate(zip(hits, thumbnails, strict=True), 1):
            item = QListWidgetItem("\n".join(format_caption(rank, hit)), self)
            item.setData(Qt.ItemDataRole.DecorationRole, create_pixmap(thumbnail))
            lines = [item.text(), str(hit.path or hit.name)]
            if hit.kind != "image":
                lines.append(f"{hit.kind.capitalize()} at y {hit.box[0]}, x {hit.box[1]}")
            item.setToolTip(format_tooltip("\n".join(lines)))
        self.setCurrentRow(max(current_row, 0))

    def show_marks(self, hits: Sequence[Hit], marks: Mapping[Hit, bool]) -> None:
        """Highlight the badge of each of `hits` that is in `marks`."""
        for row, hit in enumerate(hits):
            if (item := self.item(row)) is not None:
                item.setData(_MARK_ROLE, marks.get(hit))

    def resizeEvent(self, event: QResizeEvent | None) -> None:
        """Divide the width among as many cells as fit."""
        width = (event.size().width() if event else self.width()) - 2
        cell_width = width // max(1, width // _MIN_CELL_WIDTH)
        caption_height = _CAPTION_LINE_COUNT * self.fontMetrics().height()
        self.setGridSize(QSize(cell_width, cell_width + caption_height))
        super().resizeEvent(event)

    def mousePressEvent(self, event: QMouseEvent | None) -> None:
        """Mark the hit whose badge was clicked, or else activate it."""
        if event is None:
            return
        point = event.position().toPoint()
        if not (index := self.indexAt(point)).isValid():
            return
        self.setCurrentIndex(index)
        if event.button() != Qt.MouseButton.LeftButton:
            return
        for relevant in _BADGES:
            if get_badge_rect(self.visualRect(index), relevant).contains(point):
                self.mark_requested.emit(index.row(), relevant)
                return
        self.hit_activated.emit(index.row())

    def mouseDoubleClickEvent(self, event: QMouseEvent | None) -> None:
        """Treat the second click of a double click as a click."""
        self.mousePressEvent(event)

    def keyPressEvent(self, event: QKeyEvent | None) -> None:
        """Move with the arrows and activate with Enter. Letters propagate to the viewer."""
        if event and event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter) and self.count():
            self.hit_activated.emit(self.currentRow())
        elif event and event.text():
            event.ignore()
        else:
            super().keyPressEvent(event)


def get_badge_rect(cell: QRect, relevant: bool) -> QRect:
    """Return a badge of `cell`: the `relevant` one at the top left, or the other at the right."""
    left = cell.left() + _PADDING if relevant else cell.right() + 1 - _PADDING - _BADGE_SIZE
    return QRect(left, cell.top() + _PADDING, _BADGE_SIZE, _BADGE_SIZE)


class _HitDelegate(QStyledItemDelegate):
    """Paints one cell of the gallery."""

    def __init__(self, gallery: Gallery) -> None:
        super().__init__(gallery)
        self._get_cell_size = gallery.gridSize

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex) -> QSize:
        return self._get_cell_size()

    def paint(
        self, painter: QPainter | None, option: QStyleOptionViewItem, index: QModelIndex
    ) -> None:
        if painter is None:
            return
        cell, mark = option.rect, index.data(_MARK_ROLE)
        painter.save()
        if option.state & QStyle.StateFlag.State_Selected:
            painter.fillRect(cell, QColor(128, 128, 128, 110))
        size = cell.width() - 2 * _PADDING
        frame = QRect(cell.left() + _PADDING, cell.top() + _PADDING, size, size)
        thumbnail = index.data(Qt.ItemDataRole.DecorationRole)
        scaled_size = thumbnail.size().scaled(size, size, Qt.AspectRatioMode.KeepAspectRatio)
        target = QRect(frame.topLeft(), scaled_size)
        target.moveCenter(frame.center())
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        painter.drawPixmap(target, thumbnail)
        if mark is not None:
            painter.setPen(QPen(QColor(_BADGES[mark][1]), 3))
            painter.drawRect(frame)
        painter.setPen(QColor("white"))
        for relevant, (symbol, color) in _BADGES.items():
            badge = get_badge_rect(cell, relevant)
            painter.fillRect(badge, QColor(color if mark == relevant else "#66000000"))
            painter.drawText(badge, Qt.AlignmentFlag.AlignCenter, symbol)
        painter.setPen(option.palette.text().color())
        metrics = option.fontMetrics
        for line_index, line in enumerate(index.data().split("\n")):
            baseline = frame.bottom() + 2 + metrics.ascent() + line_index * metrics.height()
            elided = metrics.elidedText(line, Qt.TextElideMode.ElideRight, size)
            painter.drawText(frame.left(), baseline, elided)
        painter.restore()
