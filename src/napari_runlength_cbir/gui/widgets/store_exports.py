"""The audit report and the training dataset of the selected store."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from qtpy.QtWidgets import QCheckBox, QSpinBox, QWidget

from ...errors import CbirError, OutputExistsError
from ..formatting import format_count
from ..models.task_runner import Task
from .dialogs import ask_confirmation, ask_directory
from .form_dialog import FormDialog, create_length_box
from .panel import Panel

if TYPE_CHECKING:
    from ...archive.dataset_export import DatasetReport

_EXPLANATION = (
    "Writes labelled tiles by class, split 70:15:15 for training, validation and test. "
    "A case or a group of duplicates is never split."
)


class DatasetDialog(FormDialog):
    """Asks, over `parent`, for the options of a dataset."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, "Export a dataset", _EXPLANATION, "Choose directory…")
        self.tile_size, self.mpp = QSpinBox(), create_length_box("As in the store")
        self.tile_size.setRange(0, 4096)
        self.tile_size.setSingleStep(32)
        self.tile_size.setSuffix(" px")
        self.tile_size.setSpecialValueText("Automatic")
        self.masks = QCheckBox("Image and mask pairs from annotated slides instead")
        self.masks.setToolTip("The annotated slides must be in the store.")
        self.form.addRow(self.masks)
        self.form.addRow("Tile size", self.tile_size)
        self.form.addRow("Pixel size", self.mpp)


def write_audit_report(panel: Panel) -> None:
    """Ask for a path, write the audit of `panel`'s store there, and open it."""
    handle = panel.session.store.handle

    def write_report(path: Path, task: Task) -> None:
        from ...evaluation.reports.audit_report import audit_store

        store = handle.open_nonempty_store()
        audit_store(store, path, overwrite=True, progress=task.report_progress, stop=task.stop)

    panel.export_file("Save the audit report", f"{handle.path.stem}-audit.html", write_report)


def export_dataset(panel: Panel, show_warnings: Callable[[list[str]], object]) -> None:
    """Ask for options and a directory, export `panel`'s store, and call `show_warnings`."""
    dialog = DatasetDialog(panel)
    is_accepted = dialog.exec()
    size, mpp = dialog.tile_size.value() or None, dialog.mpp.value() or None
    masks = dialog.masks.isChecked()
    dialog.deleteLater()
    if not is_accepted or (directory := ask_directory(panel, "Export the dataset to")) is None:
        return
    handle = panel.session.store.handle
    database = panel.session.annotation.database if masks else None

    def start_export(overwrite: bool) -> None:
        def write_dataset(task: Task) -> DatasetReport:
            from ...archive import dataset_export

            return dataset_export.export_dataset(
                handle.open_nonempty_store(),
                directory,
                size,
                mpp,
                masks=masks,
                annotations=database,
                overwrite=overwrite,
                progress=task.report_progress,
                stop=task.stop,
            )

        def on_error(error: CbirError) -> None:
            question = f"{directory.name} already holds a dataset's files. Replace them?"
            is_replaceable = isinstance(error, OutputExistsError) and not overwrite
            if is_replaceable and ask_confirmation(panel, question, "Replace"):
                start_export(overwrite=True)

        panel.runner.run_task("Exporting", write_dataset, on_result, on_error)

    def on_result(report: DatasetReport) -> None:
        images = format_count(sum(report.image_counts.values()), "image")
        panel.runner.set_status(f"Exported {images}. Manifest: {report.manifest}")
        show_warnings(list(report.warnings))

    start_export(overwrite=False)
