"""The table of the features that distinguish each label or perceptual category."""

from itertools import groupby
from operator import attrgetter

from napari.components import ViewerModel
from qtpy.QtCore import Qt
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem

from ..formatting import format_count
from ..models.feature_table import FeatureTableModel
from .controls import create_button, create_row, format_tooltip
from .panel import Panel
from .selectors import ValueComboBox


class FeaturePanel(Panel):
    """Lists each group's best features. While it is visible, it follows changes to the store."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.model = FeatureTableModel(self.session.store, self.runner)
        self.group_by = ValueComboBox("Each group is tested against all the others.")
        self.group_by.set_choices(
            [("label", "label"), ("perceptual category", "category")], "label"
        )
        self.export_button = create_button("Export CSV…", self.export_csv)
        self.tree = QTreeWidget()
        self.tree.setHeaderLabels(["Feature", "Weight", "F", "p"])
        self.tree.setIndentation(10)
        header = QHeaderView(Qt.Orientation.Horizontal)
        self.tree.setHeader(header)
        header.setStretchLastSection(False)
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.add_row("Features by", create_row(self.group_by, self.export_button, stretch=0))
        self.column.setContentsMargins(0, 0, 0, 0)
        self.column.addWidget(self.task_status)
        self.column.addWidget(self.tree, 1)
        self._schedule_update = self.create_debounced_slot(self._update_if_visible)
        self.group_by.currentIndexChanged.connect(self._schedule_update)
        self.connect_signal(self.session.store.summary_changed, self._schedule_update)
        self.connect_signal(self.model.table_changed, self._show_table)
        self._show_table()

    def export_csv(self) -> None:
        """Write the table as CSV."""
        if table := self.model.table:
            self.export_file(
                "Export features",
                "features.csv",
                lambda path, _: table.to_csv(path, overwrite=True),
            )

    def showEvent(self, event: QShowEvent | None) -> None:
        """Apply the changes made while another tab was in front."""
        self._schedule_update()

    def _update_if_visible(self) -> None:
        if self.isVisible():
            self.model.update_table(self.group_by.current_value)

    def _show_table(self) -> None:
        table = self.model.table
        self.tree.clear()
        self.export_button.setEnabled(table is not None)
        for name, group_rows in groupby(table.rows if table else [], attrgetter("group")):
            first, *_ = rows = list(group_rows)
            group = QTreeWidgetItem(self.tree, [name, "", f"{first.f:.3g}", f"{first.p:.1g}"])
            group.setToolTip(0, format_tooltip(f"{name}: {format_count(first.items, 'item')}"))
            for row in rows:
                item = QTreeWidgetItem(group, [row.feature, f"{row.weight:.2f}"])
                item.setToolTip(0, format_tooltip(row.feature))
        self.tree.expandAll()
