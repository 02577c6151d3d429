"""The window that shows the query beside a hit, and the parts of their distance."""

from importlib import import_module

from napari.components import ViewerModel
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QDialog, QGridLayout, QLabel, QProgressBar, QVBoxLayout, QWidget

from ...signatures.run_length_distributions import RunLengthCurves
from ..layers.planes import Plane
from ..models.explanation import Explanation, SampleDescription, compute_explanation
from ..models.search_request import SearchResult
from ..models.task_runner import Task
from .controls import PlainTextLabel, create_pixmap, create_row, format_tooltip
from .palette import PaletteStrip
from .panel import Panel, create_form_layout
from .task_status import TaskStatusWidget

_IMAGE_SIZE = 160


class _SampleColumn(QWidget):
    """A title, the pixels beside their codes, the palette and the curves."""

    def __init__(self, viewer: ViewerModel) -> None:
        from .plots import RunLengthPlot

        super().__init__()
        self.title, self.pixels, self.codes = PlainTextLabel(), QLabel(), QLabel()
        self.title.setWordWrap(False)  # a second line would misalign the two columns
        self.strip, self.plot = PaletteStrip(height=40), RunLengthPlot(viewer)
        self.curves: RunLengthCurves | None = None
        self.strip.code_selected.connect(self._draw_curves)
        captions = [QLabel("Pixels"), QLabel("Their colour codes")]
        for caption in captions:
            caption.setFixedWidth(_IMAGE_SIZE)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        images = create_row(self.pixels, self.codes)
        for widget in (self.title, images, create_row(*captions), self.strip, self.plot):
            column.addWidget(widget, int(widget is self.plot))

    def show_sample(self, sample: SampleDescription) -> None:
        self.title.setText(sample.title)
        self.title.setToolTip(format_tooltip(sample.title))
        for label, pixels in ((self.pixels, sample.pixels), (self.codes, sample.codes)):
            label.setFixedSize(_IMAGE_SIZE, _IMAGE_SIZE)
            pixmap = create_pixmap(pixels)
            label.setPixmap(pixmap.scaled(label.size(), Qt.AspectRatioMode.KeepAspectRatio))
        self.curves = sample.curves
        self.strip.show_palette(self.curves.colours, self.curves.shares)
        self._draw_curves()

    def _draw_curves(self, *_: object) -> None:
        if self.curves:
            self.plot.show_curves(self.curves, show_random=False, code=self.strip.code)


class ExplanationDialog(QDialog):
    """A modeless window, owned by `panel`, that shows an `Explanation`."""

    def __init__(self, panel: Panel) -> None:
        super().__init__(panel)
        self.setWindowTitle("Why it matched")
        self.resize(940, 500)
        self._viewer, self.runner = panel.viewer, panel.create_runner()
        self.task_status = TaskStatusWidget(self.runner)
        self.explanation: Explanation | None = None
        self.columns: list[_SampleColumn] = []
        self._grid, bar_container = QGridLayout(self), QWidget()
        self._bars = create_form_layout(bar_container)
        self._grid.addWidget(bar_container, 0, 2)
        self._grid.addWidget(self.task_status, 1, 0, 1, 3)
        self._grid.setRowStretch(0, 1)
        self._grid.setHorizontalSpacing(14)

    def explain_hit(self, result: SearchResult[Plane], index: int) -> None:
        """Show the window, for the hit at `index` of `result`."""

        def compare_samples(_: Task) -> Explanation:
            import_module(".plots", __package__)
            return compute_explanation(result, index)

        self.show()
        self.runner.run_task("Comparing", compare_samples, self._show_explanation)

    def _show_explanation(self, explanation: Explanation) -> None:
        self.explanation = explanation
        for index, sample in enumerate((explanation.query, explanation.hit)):
            if index == len(self.columns):
                self.columns.append(_SampleColumn(self._viewer))
                self._grid.addWidget(self.columns[index], 0, index)
            self.columns[index].show_sample(sample)
        while self._bars.rowCount():
            self._bars.removeRow(0)
        self._bars.addRow(QLabel("Fraction of the distance"))
        for block in explanation.largest_blocks:
            bar = QProgressBar()
            bar.setValue(round(100 * explanation.distance_fractions[block]))
            self._bars.addRow(block, bar)
        self.runner.set_status(explanation.format_summary())
