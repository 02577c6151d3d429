"""A list of failures and warnings."""

from collections.abc import Sequence

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QListWidget

_MAX_LINES = 2000


class DetailList(QListWidget):
    """Wrapped lines of plain text. It is hidden while there are none."""

    def __init__(self) -> None:
        super().__init__()
        self.setWordWrap(True)
        self.setVerticalScrollMode(QListWidget.ScrollMode.ScrollPerPixel)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setMaximumHeight(110)
        self.hide()

    def set_lines(self, lines: Sequence[str]) -> None:
        """Show `lines`; of very many, the first ones and the number of the others."""
        self.clear()
        self.addItems(lines[:_MAX_LINES])
        if len(lines) > _MAX_LINES:
            self.addItem(f"… and {len(lines) - _MAX_LINES:,} more.")
        self.setVisible(bool(lines))
