"""The Study tab: a directory of slides, and the segmenter that is applied to them."""

from functools import partial

from napari.components import ViewerModel
from qtpy.QtCore import Qt
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QTableWidget, QTableWidgetItem

from ...segmentation.batch_records import RECORD_DIRECTORY
from ...segmentation.model_file import SEGMENTER_SUFFIX
from ..formatting import format_count
from ..models.study import StudyModel
from ..models.study_segmenter import StudySegmenter
from .controls import (
    PlainTextLabel,
    create_button,
    create_menu_button,
    create_row,
    create_table,
    format_tooltip,
)
from .dialogs import ask_confirmation, ask_directory, ask_open_path, ask_save_path
from .panel import Panel, error_reporting_slot
from .selectors import open_slide
from .task_status import TaskStatusWidget

_SEGMENTER_FILTER = f"Segmenters (*{SEGMENTER_SUFFIX});;All files (*)"
_START_HINT = "Choose a directory of slides, annotate one or more, then segment them all."


class StudyWidget(Panel):
    """Steps through the slides of a directory, and segments them all."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        annotation = self.session.annotation
        # `runner` opens slides. Neither a scan nor a batch is stopped by that, or by the other.
        scan_runner, self.batch_runner = self.create_runner(), self.create_runner()
        self.model = StudyModel(annotation, scan_runner)
        self.segmenter = StudySegmenter(
            self.model, annotation, self.session.segmentation, self.batch_runner
        )
        self._create_controls()
        self.scan_status = TaskStatusWidget(scan_runner)
        self.batch_status = TaskStatusWidget(self.batch_runner)
        self.add_row("Slides", create_row(self.directory_name, self.choose_button, stretch=0))
        self.add_row("Segmenter", create_row(self.segmenter_name, self.segmenter_button, stretch=0))
        for widget in (
            self.segment_button,
            self.batch_status,
            self.hint,
            self.table,
            self.scan_status,
            self.task_status,
            create_row(self.previous_button, self.next_button),
        ):
            self.column.addWidget(widget, int(widget is self.table))
        self.table.cellClicked.connect(lambda row, _: self._open_path_at(row))
        self.connect_signal(self.model.slides_changed, self._fill_table)
        self.connect_event(self.model.status_changed, lambda row: self._update_row(row))
        for signal in (
            annotation.image_changed,
            self.segmenter.description_changed,
            self.batch_runner.busy_changed,
            scan_runner.busy_changed,
        ):
            self.connect_signal(signal, self._update_controls)
        self._update_controls()

    def _create_controls(self) -> None:
        self.directory_name, self.segmenter_name = PlainTextLabel(), PlainTextLabel()
        self.hint = PlainTextLabel()
        self.choose_button = create_button("Choose directory…", self.choose_directory)
        self.segmenter_button = create_menu_button(
            "Manage",
            {
                "Train on the annotated slides": self.train_segmenter,
                "Save…": self.save_segmenter,
                "Load…": self.load_segmenter,
                "Stop using it": self.discard_segmenter,
            },
        )
        self.segment_button = create_button(
            "Segment all slides…",
            self.segment_study,
            "Write each slide's mask, outlines and preview, and one table of areas.",
        )
        self.table = create_table(("Slide", "Status"), (150,))
        self.table.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.table.setSelectionMode(QTableWidget.SelectionMode.SingleSelection)
        self.table.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # the viewer's keys stay active
        self.previous_button = create_button("Previous", partial(self._open_adjacent_slide, -1))
        self.next_button = create_button("Next", partial(self._open_adjacent_slide, 1))

    @error_reporting_slot
    def choose_directory(self) -> None:
        """Ask for a directory, and list its slides."""
        if directory := ask_directory(self, "Choose a directory of slides"):
            self.model.open_directory(directory)

    def train_segmenter(self) -> None:
        """Train on the open image and the annotated slides."""
        with self.batch_runner.report_errors():
            self.segmenter.train_segmenter()

    def save_segmenter(self) -> None:
        """Ask for a path, and save the segmenter there."""
        name = f"study{SEGMENTER_SUFFIX}"
        if path := ask_save_path(self, "Save the segmenter", name, _SEGMENTER_FILTER):
            with self.batch_runner.report_errors():
                self.segmenter.save_segmenter(path)

    def load_segmenter(self) -> None:
        """Ask for a saved segmenter, and predict every slide with it."""
        if path := ask_open_path(self, "Load a segmenter", _SEGMENTER_FILTER):
            self.segmenter.load_segmenter(path)

    def discard_segmenter(self) -> None:
        """Predict each slide from its own annotations again."""
        with self.batch_runner.report_errors():
            self.segmenter.discard_segmenter()

    def segment_study(self) -> None:
        """Ask for an output directory, and segment every slide into it."""
        if (directory := ask_directory(self, "Choose a directory for the results")) is None:
            return
        question = (
            f"{directory.name} holds earlier results. Those that are current are kept. Replace "
            "those from another segmenter or from other strokes?"
        )
        overwrite = (directory / RECORD_DIRECTORY).exists()
        if not overwrite or ask_confirmation(self, question, "Replace"):
            with self.batch_runner.report_errors():
                self.segmenter.segment_study(directory, overwrite)

    def showEvent(self, event: QShowEvent | None) -> None:
        """List the last study when the tab is first seen, since that reads every slide."""
        with self.runner.report_errors():
            self.model.restore_study()

    def _open_adjacent_slide(self, offset: int, *_: object) -> None:
        open_slide(self, self.model.get_adjacent_path(offset), close_others=True)

    def _open_path_at(self, row: int) -> None:
        if row != self.model.current_index:
            open_slide(self, self.model.slides[row].path, close_others=True)

    def _fill_table(self) -> None:
        self.table.setRowCount(len(self.model.slides))
        for row in range(len(self.model.slides)):
            self._update_row(row)
        self._update_controls()

    def _update_row(self, row: int) -> None:
        slide = self.model.slides[row]
        name = self.model.format_name(slide)
        for column, text in enumerate((name, slide.format_status())):
            cell = QTableWidgetItem(text)
            cell.setToolTip(format_tooltip(f"{slide.path}\n{slide.format_details()}".strip()))
            self.table.setItem(row, column, cell)

    def _update_controls(self) -> None:
        model, is_idle = self.model, not self.batch_runner.is_busy
        self.directory_name.setText(model.directory.name if model.directory else "None yet")
        self.directory_name.setToolTip(format_tooltip(str(model.directory or "")))
        self.segmenter_name.setText(self.segmenter.description)
        slides = format_count(len(model.slides), "slide")
        self.hint.setText(f"{slides}. Click one to open it." if model.slides else _START_HINT)
        self.choose_button.setEnabled(is_idle)
        self.segmenter_button.setEnabled(is_idle)
        self.segment_button.setEnabled(is_idle and bool(model.slides))
        self.previous_button.setEnabled(model.get_adjacent_path(-1) is not None)
        self.next_button.setEnabled(model.get_adjacent_path(1) is not None)
        if model.current_index is None:
            self.table.clearSelection()
        else:
            self.table.selectRow(model.current_index)
