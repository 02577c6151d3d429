"""The Areas page of the Annotate tab: a table and a bar of the classes' areas."""

from collections.abc import Sequence

from qtpy.QtCore import QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent
from qtpy.QtWidgets import QTableWidget, QTableWidgetItem, QWidget

from ...errors import CbirError
from ..layers.regions import create_view_region_loader
from ..models.areas import ANNOTATED, AreaModel, AreaTable
from ..models.class_areas import format_area
from .controls import (
    PlainTextLabel,
    create_button,
    create_menu_button,
    create_page_layout,
    create_row,
    create_table,
    format_tooltip,
)
from .panel import Panel
from .selectors import start_drawing

_EMPTY_HINT = "Paint two classes, and their areas appear here."
_HEADERS = ("Class", "Area", "Of tissue", "Pieces")


class AreaBar(QWidget):
    """One horizontal bar, divided among the classes by their fractions."""

    def __init__(self) -> None:
        super().__init__()
        self.segments: list[tuple[QColor, float]] = []
        self.setFixedHeight(14)

    def set_segments(self, segments: Sequence[tuple[QColor, float]]) -> None:
        """Show `segments`, each a colour and its fraction of the width."""
        self.segments = list(segments)
        self.update()

    def paintEvent(self, event: QPaintEvent | None) -> None:
        """Draw the segments, with a grey border that separates them from either theme."""
        with QPainter(self) as painter:
            painter.setPen(QColor("gray"))
            left = 0.0
            for color, fraction in self.segments:
                width = fraction * (self.width() - 1)
                painter.setBrush(color)
                painter.drawRect(QRectF(left, 0, width, self.height() - 1))
                left += width


class AreasPage(QWidget):
    """A view of an `AreaModel`, for the image that `panel` annotates."""

    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self._panel, self._annotation = panel, panel.session.annotation
        self.model = AreaModel(self._annotation, panel.session.segmentation, panel.runner)
        self.heading, self.bar = PlainTextLabel(), AreaBar()
        self.table = create_table(_HEADERS, (90, 80, 55))
        self.table.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.table.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # the viewer's keys stay active
        self.measure_button = create_menu_button(
            "Measure",
            {
                "The whole slide": self.model.clear_region,
                "The current view": self.measure_view,
                "A drawn region": self.measure_region,
            },
        )
        self.export_button = create_button("Export CSV…", self.export_csv)
        layout = create_page_layout(self)
        top_row = create_row(self.heading, self.measure_button, self.export_button, stretch=0)
        for widget in (top_row, self.bar, self.table):
            layout.addWidget(widget, int(widget is self.table))
        panel.connect_signal(self.model.table_changed, self._update_table)
        self._update_table()

    def measure_view(self) -> None:
        """Measure the prediction within the current view."""
        selection = self._panel.session.selection
        with self._panel.runner.report_errors():
            plane = selection.get_plane()
            self.model.measure_regions(create_view_region_loader(selection.viewer, plane))

    def measure_region(self) -> None:
        """Measure the prediction within the drawn regions, or start drawing one."""
        selection = self._panel.session.selection
        with self._panel.runner.report_errors():
            if isinstance(selection.region_source, str):
                start_drawing(self._panel)
                raise CbirError(
                    "Draw round the region, then choose Measure > A drawn region again."
                )
            self.model.measure_regions(selection.get_region_loader(selection.get_plane()))

    def export_csv(self) -> None:
        """Write the areas as CSV."""
        with self._panel.runner.report_errors():
            name = f"{self._panel.session.selection.get_plane().file_stem}-areas.csv"
            self._panel.export_file("Export the areas", name, self.model.create_csv_writer())

    def _update_table(self) -> None:
        table = self.model.get_table()
        self.heading.setText(table.scope if table else _EMPTY_HINT)
        self.measure_button.setEnabled(table is not None and table.scope != ANNOTATED)
        self.export_button.setEnabled(table is not None)
        self._fill_table(table or AreaTable(ANNOTATED, []))

    def _fill_table(self, table: AreaTable) -> None:
        source, classes = self._annotation.source, self._annotation.classes
        fraction_header = "Of annotated" if table.scope == ANNOTATED else _HEADERS[2]
        self.table.setHorizontalHeaderLabels([*_HEADERS[:2], fraction_header, _HEADERS[3]])
        self.table.setRowCount(len(table.rows))
        segments = []
        for index, row in enumerate(table.rows):
            color = QColor(*classes[row.name].color) if row.name in classes else QColor("gray")
            segments.append((color, row.tissue_fraction))
            name_cell = QTableWidgetItem(row.name)
            name_cell.setData(Qt.ItemDataRole.DecorationRole, color)
            name_cell.setToolTip(format_tooltip(row.name))
            self.table.setItem(index, 0, name_cell)
            texts = (
                format_area(row.pixel_count, source.mpp if source else None),
                f"{row.tissue_fraction:.1%}",
                "" if row.component_count is None else f"{row.component_count:,}",
            )
            for column, text in enumerate(texts, 1):
                cell = QTableWidgetItem(text)
                cell.setTextAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
                self.table.setItem(index, column, cell)
        self.bar.set_segments(segments)
