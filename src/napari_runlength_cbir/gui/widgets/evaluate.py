"""The Evaluate tab: how often the store's hits have the query's label."""

from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from magicgui.widgets import CheckBox, SpinBox
from napari.components import ViewerModel
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QAbstractItemView, QTreeWidget, QTreeWidgetItem, QVBoxLayout, QWidget

from ...evaluation.reports.tables import truncate_text
from ..models.evaluation import EvaluationModel, EvaluationOptions
from .browse import show_items
from .controls import (
    create_button,
    create_combo_box,
    create_menu_button,
    create_options_button,
    create_row,
    format_tooltip,
)
from .panel import Panel, create_form_layout, error_reporting_slot
from .selectors import ValueComboBox

if TYPE_CHECKING:
    from .evaluation_views import EvaluationView, ScorePlot


class EvaluationOptionsForm(QWidget):
    """The controls of an `EvaluationOptions`."""

    def __init__(self) -> None:
        super().__init__()
        self.top = SpinBox(value=10, min=1, max=1000, tooltip="The number of hits that count")
        self.leave_out = create_combo_box(
            [(f"leave out its {unit}", unit) for unit in ("case", "file", "item")],
            "What a query never finds. Without a case, its file is left out.",
        )
        self.methods = CheckBox(text="Methods", tooltip="Also score other signature methods.")
        self.rankings = CheckBox(text="Rankings", tooltip="Also score what learns from labels.")
        self.feedback = CheckBox(text="Feedback", tooltip="Judge hits by label, round by round.")
        form = create_form_layout(self)
        form.addRow("Hits", create_row(self.top, self.leave_out, stretch=1))
        form.addRow("Compare", create_row(self.methods, self.rankings, self.feedback))

    def get_options(self) -> EvaluationOptions:
        """Return the current values."""
        flags = (self.methods.value, self.rankings.value, self.feedback.value)
        return EvaluationOptions(self.top.value, self.leave_out.value, *flags)


class EvaluateWidget(Panel):
    """Scores the selected store, and shows one table at a time with its plot."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        import_views = partial(import_module, ".evaluation_views", __package__)
        self.model = EvaluationModel(self.session.store, self.runner, import_views)
        self.plot: ScorePlot | None = None
        self._views: dict[str, EvaluationView] = {}
        self.options = EvaluationOptionsForm()
        self.evaluate_button = create_button("Evaluate", self.run_evaluation)
        self.options_button = create_options_button(self.options)
        self.view_chooser = ValueComboBox("The table and the plot below")
        self.table = QTreeWidget()
        self.table.setRootIsDecorated(False)
        self.table.setSelectionMode(QAbstractItemView.SelectionMode.ExtendedSelection)
        self.merge_button = create_button(
            "Merge", self.merge_labels, "Score the selected labels as one."
        )
        self.export_button = create_menu_button(
            "Export", {"Scores as CSV…": self.export_csv, "Report as HTML…": self.write_report}
        )
        self._result_row = create_row(self.merge_button, self.export_button)
        top_row = create_row(self.evaluate_button, self.options_button, stretch=0)
        for widget in (top_row, self.options, self.task_status, self.view_chooser):
            self.column.addWidget(widget)
        self._view_layout = QVBoxLayout()
        self._view_layout.addWidget(self.table, 1)
        self.column.addLayout(self._view_layout, 1)
        self.column.addWidget(self._result_row)
        self.view_chooser.currentIndexChanged.connect(self._show_view)
        self.table.itemDoubleClicked.connect(self._open_cell)
        self.table.itemSelectionChanged.connect(self._update_merge_button)
        self.connect_signal(self.model.evaluation_changed, self._on_evaluation_changed)
        self._on_evaluation_changed()

    @error_reporting_slot
    def run_evaluation(self) -> None:
        """Score the store with the current options."""
        self.model.run_evaluation(self.options.get_options())

    @error_reporting_slot
    def merge_labels(self) -> None:
        """Score the selected labels as one; with fewer than two selected, undo all merging."""
        self.model.merge_labels(self._get_selected_labels())
        self.run_evaluation()

    def export_csv(self) -> None:
        """Write the scores as CSV."""
        if evaluation := self.model.evaluation:
            self.export_file(
                "Export the scores",
                f"{evaluation.path.stem}-evaluation.csv",
                lambda path, _: evaluation.to_csv(path, overwrite=True),
            )

    def write_report(self) -> None:
        """Write the HTML report, and open it."""
        if evaluation := self.model.evaluation:
            self.export_file(
                "Export the report",
                f"{evaluation.path.stem}-evaluation.html",
                lambda path, task: evaluation.to_html(path, True, task.report_progress, task.stop),
            )

    def _on_evaluation_changed(self) -> None:
        self._views = {}
        if evaluation := self.model.evaluation:
            from .evaluation_views import create_views

            self._views = {view.table.title: view for view in create_views(evaluation)}
        choices = [(title, title) for title in self._views]
        self.view_chooser.set_choices(choices, self.view_chooser.current_value)
        for widget in (self.view_chooser, self._result_row):
            widget.setVisible(evaluation is not None)
        self._show_view()

    def _show_view(self, *_: object) -> None:
        view = self._views.get(self.view_chooser.current_value)
        self.table.clear()
        self.table.setHeaderHidden(view is None)
        if view:
            from .evaluation_views import ScorePlot

            self._fill_table(view)
            if self.plot is None:
                self.plot = ScorePlot(self.viewer)
                self._view_layout.addWidget(self.plot, 1)
            self.plot.show_view(view)
        elif self.plot:
            self.plot.hide()
        self._update_merge_button()

    def _fill_table(self, view: EvaluationView) -> None:
        self.table.setColumnCount(len(view.table.header))
        self.table.setHeaderLabels(view.table.header)
        hint = " Double-click a cell to browse its items." if view.list_cell_items else ""
        self.table.setToolTip(view.table.caption and format_tooltip(view.table.caption + hint))
        for row, (name, *cells) in enumerate(view.table.rows):
            item = QTreeWidgetItem(self.table, [truncate_text(name, 22), *cells])
            item.setToolTip(0, format_tooltip(name))
            if view.colors:
                color = QColor(view.colors[row % len(view.colors)])
                item.setData(0, Qt.ItemDataRole.DecorationRole, color)
        for column in range(len(view.table.header)):
            self.table.resizeColumnToContents(column)

    def _open_cell(self, item: QTreeWidgetItem, column: int) -> None:
        view = self._views.get(self.view_chooser.current_value)
        if view and view.list_cell_items and column:
            show_items(
                self, *view.list_cell_items(self.table.indexOfTopLevelItem(item), column - 1)
            )

    def _get_selected_labels(self) -> list[str]:
        view = self._views.get(self.view_chooser.current_value)
        rows = map(self.table.indexOfTopLevelItem, self.table.selectedItems())
        return [view.labels[row] for row in rows if view and row < len(view.labels)]

    def _update_merge_button(self) -> None:
        can_merge, can_unmerge = (
            len(self._get_selected_labels()) > 1,
            bool(self.model.merged_labels),
        )
        self.merge_button.setText("Unmerge" if can_unmerge and not can_merge else "Merge")
        self.merge_button.setEnabled(can_merge or can_unmerge)
