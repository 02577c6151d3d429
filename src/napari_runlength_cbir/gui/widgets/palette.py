"""The palette strip."""

import numpy as np
from numpy.typing import NDArray
from qtpy.QtCore import QRectF, Qt, Signal
from qtpy.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen
from qtpy.QtWidgets import QWidget


class PaletteStrip(QWidget):
    """Each code's colour, dark to light, under a bar for its fraction of the pixels.

    Parameters
    ----------
    height
        In pixels.

    Attributes
    ----------
    code
        The selected code, or None.
    """

    code_selected = Signal(object)
    """The code that the user clicked, or None when they clicked it again."""

    def __init__(self, height: int = 72) -> None:
        super().__init__()
        self.colors: NDArray[np.uint8] = np.zeros((0, 3), np.uint8)
        self.fractions: NDArray[np.float64] = np.zeros(0)
        self.code: int | None = None
        self.setFixedHeight(height)
        self.setMouseTracking(True)

    def show_palette(self, colors: NDArray[np.uint8], fractions: NDArray[np.float64]) -> None:
        """Show (k, 3) `colors` with their (k,) `fractions`. A new k clears the selected code."""
        if len(colors) != len(self.colors):
            self.code = None
        self.colors, self.fractions = colors, fractions
        self.update()

    def clear_palette(self) -> None:
        """Show no codes."""
        self.show_palette(self.colors[:0], self.fractions[:0])

    def paintEvent(self, event: QPaintEvent | None) -> None:
        """Draw the swatches and the bars."""
        if not len(self.colors):
            return
        pitch, swatch_height = self.width() / len(self.colors), self.height() / 4
        swatch_top, width = self.height() - swatch_height - 1, max(pitch - 2, 1)
        heights = (swatch_top - 2) * self.fractions / (self.fractions.max() or 1)
        with QPainter(self) as painter:
            # A grey border separates black and white from either theme's background.
            painter.setPen(QPen(QColor(128, 128, 128, 255 if pitch > 5 else 0), 0))
            for code, (color, height) in enumerate(zip(self.colors.tolist(), heights, strict=True)):
                painter.setOpacity(1 if self.code in (None, code) else 0.25)
                painter.setBrush(QColor(*color))
                painter.drawRect(QRectF(code * pitch, swatch_top, width, swatch_height))
                painter.drawRect(QRectF(code * pitch, swatch_top - 2 - height, width, height))

    def mouseMoveEvent(self, event: QMouseEvent | None) -> None:
        """Describe the code under the pointer."""
        if event and (code := self._find_code(event)) is not None:
            fraction = self.fractions[code]
            self.setToolTip(f"Code {code} (layer value {code + 1}): {fraction:.1%} of the pixels")

    def mousePressEvent(self, event: QMouseEvent | None) -> None:
        """Select a code, or deselect it."""
        if event and event.button() == Qt.MouseButton.LeftButton:
            code = self._find_code(event)
            self.code = None if code == self.code else code
            self.update()
            self.code_selected.emit(self.code)

    def _find_code(self, event: QMouseEvent) -> int | None:
        code = int(event.position().x() * len(self.colors) / self.width())
        return code if 0 <= code < len(self.colors) else None
