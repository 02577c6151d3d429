"""The map of the Browse page, with its colours and legend."""

from html import escape

import numpy as np
from numpy.typing import NDArray
from qtpy.QtCore import Qt
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QLabel, QSizePolicy, QVBoxLayout, QWidget

from ...evaluation.reports.tables import truncate_text
from ...store.catalog import CategoricalColumn
from ..layers.codes import generate_contrasting_colors
from ..models.browser import CASE, CLUSTER, LABEL
from .controls import create_row
from .item_grid import open_item
from .map_view import MapView
from .panel import Panel
from .selectors import ValueComboBox
from .task_status import TaskStatusWidget

_NO_VALUE_COLOR = (130, 130, 130)
_MAX_LEGEND_ENTRIES = 8


class StoreMap(QWidget):
    """Shows the embedding of the store of `panel`, which is computed when it is first needed."""

    def __init__(self, panel: Panel) -> None:
        super().__init__()
        archive = panel.session.archive
        self._panel, self._analysis, self._browser = panel, archive.analysis, archive.browser
        self.view, self.legend = MapView(), QLabel()
        self.view.setToolTip(
            "Drag to list the items in a lasso. Click to open one. Scroll to zoom."
        )
        self.legend.setTextFormat(Qt.TextFormat.RichText)
        self.legend.setWordWrap(True)
        self.legend.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.legend.setStyleSheet("font-size: 8pt;")
        self.color_by = ValueComboBox("Colour by case to see batch effects.")
        self.color_by.set_choices([(f"By {f.lower()}", f) for f in (LABEL, CASE, CLUSTER)], LABEL)
        status = TaskStatusWidget(self._analysis.map_runner, owns_runner=False, shows_status=False)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(2)
        for widget in (self.view, create_row(self.legend, self.color_by, stretch=0), status):
            layout.addWidget(widget, int(widget is self.view))
        self.view.lasso_drawn.connect(lambda vertices: self._browser.select_polygon(vertices))
        self.view.point_clicked.connect(self._open_nearest_item)
        self.color_by.currentIndexChanged.connect(self._update_points)
        panel.connect_signal(self._analysis.catalog_changed, self._compute_if_needed)
        for signal in (self._analysis.embedding_changed, self._analysis.clusters_changed):
            panel.connect_signal(signal, self._update_points)

    def showEvent(self, event: QShowEvent | None) -> None:
        """Apply the changes made while the map was hidden."""
        self._compute_if_needed()

    def _compute_if_needed(self) -> None:
        analysis = self._analysis
        is_missing = analysis.embedding is None and not analysis.map_runner.is_busy
        if self.isVisible() and is_missing and analysis.catalog is not None:
            analysis.compute_embedding()
        self._update_points()

    def _open_nearest_item(self, point: NDArray[np.float64], radius: float) -> None:
        if (item_id := self._browser.find_nearest_item(point, radius)) is not None:
            open_item(self._panel, item_id)

    def _update_points(self, *_: object) -> None:
        if not self.isVisible():
            return
        embedding, field = self._analysis.embedding, self.color_by.current_value
        coordinates = np.empty((0, 2), np.float32) if embedding is None else embedding.coordinates
        column = self._browser.get_column(field)
        if column is None or len(column.codes) != len(coordinates):
            column = CategoricalColumn((), np.full(len(coordinates), -1))
        # The last row is the colour of code -1.
        palette = np.full((len(column.names) + 1, 3), _NO_VALUE_COLOR, np.uint8)
        palette[:-1] = generate_contrasting_colors(len(column.names)).reshape(-1, 3)
        if field == LABEL:  # a label that is also a class has the class's colour
            classes = self._panel.session.annotation.classes
            for record in classes:
                if record.name in column.names:
                    palette[column.names.index(record.name)] = record.color
        self.view.set_points(coordinates, palette[column.codes])
        self.legend.setText(_format_legend(column, palette, field) if len(coordinates) else "")


def _format_legend(column: CategoricalColumn, palette: NDArray[np.uint8], field: str) -> str:
    counts = np.bincount(column.codes + 1, minlength=len(column.names) + 1)[1:]
    codes = [code for code in np.argsort(-counts, kind="stable") if counts[code]]
    if not codes:
        return (
            "Find clusters on the Clusters page." if field == CLUSTER else f"No {field.lower()}s."
        )
    entries = [
        f'<span style="color: #{palette[code].tobytes().hex()}">■</span>&nbsp;'
        + escape(truncate_text(column.names[code], 16)).replace(" ", "&nbsp;")
        for code in codes[:_MAX_LEGEND_ENTRIES]
    ]
    if len(codes) > _MAX_LEGEND_ENTRIES:
        entries.append(f"and {len(codes) - _MAX_LEGEND_ENTRIES:,} more")
    return " ".join(entries)
