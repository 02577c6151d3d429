"""The Review page: suspected label errors and duplicates, decided with one key each."""

from functools import partial

from napari.components import ViewerModel
from qtpy.QtCore import Qt
from qtpy.QtGui import QKeyEvent

from ...store.items import Item
from ..formatting import format_count
from ..models.item_list import ItemListModel
from ..models.review import REVIEW_KINDS, ReviewModel
from .controls import PlainTextLabel, create_button, create_row
from .dialogs import ask_confirmation
from .item_grid import ItemGrid
from .panel import Panel, error_reporting_slot
from .selectors import ValueComboBox
from .task_status import TaskStatusWidget


class ReviewWidget(Panel):
    """Finds label errors or duplicates in the selected store, and applies the user's decisions."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self._labels = self.session.archive.labels
        # `runner` opens items, which must not stop a search or a removal.
        self._review_runner = self.create_runner()
        self.model = ReviewModel(self.session.store, self._labels, self._review_runner)
        self.kind = ValueComboBox()
        self.kind.set_choices([(kind, kind) for kind in REVIEW_KINDS], None)
        self.find_button = create_button("Find", self.start_review)
        self.description = PlainTextLabel()
        items = ItemListModel(self.session.store, self.create_runner())
        self.grid = ItemGrid(self, items, self._format_caption)
        self.review_status = TaskStatusWidget(self._review_runner)
        self.accept_button = create_button("", self.accept_finding)
        self.skip_button = create_button("Keep (N)", partial(self._move_by, 1))
        self.back_button = create_button("Back (B)", partial(self._move_by, -1))
        self.undo_button = create_button("Undo (U)", self.undo_relabelling)
        buttons = (self.accept_button, self.skip_button, self.back_button, self.undo_button)
        self._decision_row = create_row(*buttons, stretch=0)
        for widget in (
            create_row(self.kind, self.find_button, stretch=0),
            self.review_status,
            self.description,
            self.grid,
            TaskStatusWidget(self._labels.runner, owns_runner=False, shows_status=False),
            self.task_status,
            self._decision_row,
        ):
            self.column.addWidget(widget, int(widget is self.grid))
        self.connect_signal(self.model.finding_changed, self._show_finding)
        for signal in (self._labels.history_changed, self._review_runner.busy_changed):
            self.connect_signal(signal, self._update_buttons)
        self._update_buttons()

    def start_review(self) -> None:
        """Search for findings of the selected kind."""
        self.model.start_review(self.kind.current_value)

    @error_reporting_slot
    def accept_finding(self) -> None:
        """Apply the suggested label, or remove duplicates after confirmation."""
        self.runner.set_status("")
        if (finding := self.model.current_finding) is None:
            return
        if finding.suggested_label is not None:
            self.model.accept_suggestion()
            return
        items = self.model.select_removable_items(self.grid.get_selected_rows().tolist())
        names = ", ".join(item.name for item in items[:3]) + (", …" if len(items) > 3 else "")
        question = (
            f"Remove {format_count(len(items), 'item')} ({names}) from the store? This cannot be "
            "undone. Images stay on disk."
        )
        if ask_confirmation(self, question, "Remove"):
            self.model.remove_items(items)

    @error_reporting_slot
    def undo_relabelling(self) -> None:
        """Revert the latest relabelling."""
        self.model.undo_edit()

    def keyPressEvent(self, event: QKeyEvent | None) -> None:
        """Press the button of the key Y, N, B or U, which the viewer then does not receive."""
        buttons = {
            "y": self.accept_button,
            "n": self.skip_button,
            "b": self.back_button,
            "u": self.undo_button,
        }
        if event and (button := buttons.get(event.text().lower())) is not None:
            if not event.isAutoRepeat():
                button.click()
        else:
            super().keyPressEvent(event)

    def _move_by(self, offset: int, *_: object) -> None:
        self.runner.set_status("")
        self.model.move_by(offset)

    def _format_caption(self, row: int, item: Item) -> list[str]:
        finding = self.model.current_finding
        role = finding.get_role(row) if finding else ""
        return [item.label or "Unlabelled", f"{role}: {item.case or item.name}"]

    def _show_finding(self) -> None:
        model, finding = self.model, self.model.current_finding
        self.grid.items.set_ids([item.id for item in finding.items] if finding else [])
        position = f"{model.index + 1:,} of {len(model.findings):,}."
        self.description.setText(f"{position} {finding.description}" if finding else "")
        if finding:
            is_label = finding.suggested_label is not None
            self.accept_button.setText("Relabel (Y)" if is_label else "Remove… (Y)")
            if self.isVisible():
                self.grid.setFocus(Qt.FocusReason.OtherFocusReason)  # for the keys
        self._update_buttons()

    def _update_buttons(self) -> None:
        is_idle, has_finding = not self._review_runner.is_busy, bool(self.model.current_finding)
        self._decision_row.setVisible(bool(self.model.findings))
        self.find_button.setEnabled(is_idle)
        self.accept_button.setEnabled(is_idle and has_finding)
        self.skip_button.setEnabled(is_idle and has_finding)
        self.back_button.setEnabled(is_idle and self.model.index > 0)
        self.undo_button.setEnabled(is_idle and self._labels.can_undo)
