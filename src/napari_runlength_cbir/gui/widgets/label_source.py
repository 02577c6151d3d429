"""The Store tab's controls for the labels and cases of what is added."""

from pathlib import Path

from ...store.label_rules import normalize_text
from ..models.store_importer import ImportOptions
from .controls import create_line_edit, create_row
from .dialogs import ask_open_path
from .panel import Panel
from .selectors import ValueComboBox

TYPED, TABLE, DIRECTORY_LABELS, DIRECTORY_LABELS_AND_CASES = _SOURCES = (
    "As typed below",
    "From a table…",
    "Directories: label/file",
    "Directories: label/case/file",
)
_TABLE_FILTER = "Tables (*.csv *.tsv *.txt *.xlsx *.xls *.ods);;All files (*)"


class LabelSourceControls:
    """Adds to `panel` the list of label sources, and the fields for a typed label and case."""

    def __init__(self, panel: Panel) -> None:
        self._panel = panel
        self._table_path: Path | None = None
        self.source = ValueComboBox("Where the labels and cases of added files come from")
        self.source.set_choices([(source, source) for source in _SOURCES], TYPED)
        self.label, self.case = create_line_edit("label"), create_line_edit("case")
        panel.add_row("Labelling", self.source)
        panel.add_row("", create_row(self.label, self.case))
        self.source.activated.connect(lambda _: self._on_source_activated())

    def get_typed_values(self) -> tuple[str | None, str | None]:
        """Return the typed label and case, with None for a blank field."""
        return normalize_text(self.label.text()), normalize_text(self.case.text())

    def get_import_options(self) -> ImportOptions:
        """Return the options for adding files."""
        source, (label, case) = self.source.current_value, self.get_typed_values()
        return ImportOptions(
            labels=self._table_path if source == TABLE else None,
            folder_labels=source in (DIRECTORY_LABELS, DIRECTORY_LABELS_AND_CASES),
            folder_cases=source == DIRECTORY_LABELS_AND_CASES,
            label=label,
            case=case,
        )

    def _on_source_activated(self) -> None:
        if self.source.current_value != TABLE:
            return
        if path := ask_open_path(self._panel, "Choose a label table", _TABLE_FILTER):
            self._table_path = path
            self.source.setItemText(self.source.currentIndex(), f"From {path.name}")
            self._panel.runner.set_status("Now add the directory or files that the table names.")
        elif self._table_path is None:
            self.source.setCurrentIndex(0)
