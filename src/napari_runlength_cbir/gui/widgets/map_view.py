"""A scatter plot of a store's embedding, rasterized so that a million points stay fast."""

import numpy as np
from numpy.typing import NDArray
from qtpy.QtCore import QPointF, Qt, Signal
from qtpy.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPixmap, QPolygonF, QWheelEvent
from qtpy.QtWidgets import QWidget

from .controls import create_pixmap

_BACKGROUND_COLOR = (24, 26, 30)  # in either theme, so that the points' colours mean the same
_MARGIN, _CLICK_RADIUS = 6, 6  # pixels
_MAX_ZOOM = 256
_MAX_DRAWN_POINTS = 100_000  # about one per pixel; a lasso or a click still considers every point


class MapView(QWidget):
    """Points in the unit square. Drag for a lasso, click for one point, and scroll to zoom."""

    lasso_drawn = Signal(object)
    """The (n, 2) vertices, in map coordinates."""
    point_clicked = Signal(object, float)
    """The (2,) position and the radius of the click, in map coordinates."""

    def __init__(self) -> None:
        super().__init__()
        self._coordinates: NDArray[np.float32] = np.empty((0, 2), np.float32)
        self._colors: NDArray[np.uint8] = np.empty((0, 3), np.uint8)
        self._zoom, self._origin = 1.0, np.zeros(2)
        self._pixmap: QPixmap | None = None
        self._lasso: list[QPointF] = []
        self.setMinimumHeight(170)
        self.setCursor(Qt.CursorShape.CrossCursor)

    def set_points(self, coordinates: NDArray[np.float32], colors: NDArray[np.uint8]) -> None:
        """Show (n, 2) `coordinates`, as (x, y) from 0 to 1, in (n, 3) RGB `colors`."""
        if coordinates is not self._coordinates:
            self._zoom, self._origin, self._lasso = 1.0, np.zeros(2), []
        self._coordinates, self._colors, self._pixmap = coordinates, colors, None
        self.update()

    def to_map(self, point: QPointF) -> NDArray[np.float64]:
        """Return the map coordinates of a `point` of the widget."""
        offset = np.array([point.x(), point.y()]) - _MARGIN
        return np.asarray(self._origin + offset / self._get_scale())

    def paintEvent(self, event: QPaintEvent | None) -> None:
        """Draw the points and the lasso."""
        if self._pixmap is None or self._pixmap.size() != self.size():
            self._pixmap = create_pixmap(self._rasterize_points())
        with QPainter(self) as painter:
            painter.drawPixmap(0, 0, self._pixmap)
            painter.setPen(QColor("white"))
            painter.drawPolygon(QPolygonF(self._lasso))

    def mousePressEvent(self, event: QMouseEvent | None) -> None:
        """Start a lasso."""
        if event:
            self._lasso = [event.position()]

    def mouseMoveEvent(self, event: QMouseEvent | None) -> None:
        """Extend the lasso."""
        if event:
            self._lasso.append(event.position())
            self.update()

    def mouseReleaseEvent(self, event: QMouseEvent | None) -> None:
        """Emit the lasso, or a click if the pointer has hardly moved."""
        if not self._lasso:
            return
        bounds = QPolygonF(self._lasso).boundingRect()
        if max(bounds.width(), bounds.height()) > _CLICK_RADIUS:
            self.lasso_drawn.emit(np.array([self.to_map(point) for point in self._lasso]))
        else:
            radius = float(_CLICK_RADIUS / self._get_scale().min())
            self.point_clicked.emit(self.to_map(self._lasso[0]), radius)
        self.update()

    def wheelEvent(self, event: QWheelEvent | None) -> None:
        """Zoom about the pointer."""
        if event:
            anchor = self.to_map(event.position())
            self._zoom = min(max(self._zoom * 2 ** (event.angleDelta().y() / 240), 1), _MAX_ZOOM)
            origin = self._origin + anchor - self.to_map(event.position())
            self._origin, self._pixmap, self._lasso = origin.clip(0, 1 - 1 / self._zoom), None, []
            self.update()

    def _get_scale(self) -> NDArray[np.float64]:
        """Return the widget pixels per map unit, along x and y."""
        size = np.array([self.width(), self.height()]) - 2.0 * _MARGIN
        return np.asarray(self._zoom * np.maximum(size, 1))

    def _rasterize_points(self) -> NDArray[np.uint8]:
        pixels = np.full((self.height(), self.width(), 3), _BACKGROUND_COLOR, np.uint8)
        (left, top), (right, bottom) = self._origin, self._origin + 1 / self._zoom
        map_x, map_y = self._coordinates.T
        rows = np.flatnonzero(
            (map_x >= left) & (map_x <= right) & (map_y >= top) & (map_y <= bottom)
        )
        # In a shuffled order, the items that were added last do not cover all the others.
        rows = np.random.default_rng(0).choice(rows, min(len(rows), _MAX_DRAWN_POINTS), False)
        size = 4 if len(rows) < 2000 else 2 if len(rows) < 50_000 else 1
        points = (self._coordinates[rows] - self._origin) * self._get_scale() + _MARGIN - size // 2
        x, y = points.astype(np.intp).clip(0, np.array(pixels.shape[1::-1]) - size).T
        colors = self._colors[rows]
        for dy, dx in np.ndindex(size, size):
            pixels[y + dy, x + dx] = colors
        return pixels
