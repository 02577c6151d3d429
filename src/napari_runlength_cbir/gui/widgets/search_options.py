"""The Search tab's options for ranking and filtering hits."""

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QSpinBox, QWidget

from ...search.rankings import APPEARANCE, RANKINGS
from ..models.search_request import AUTO_PER_FILE, EXCLUSION_CHOICES, SearchOptions
from .controls import create_combo_box, create_line_edit
from .panel import create_form_layout
from .selectors import ValueComboBox

MAX_DISPLAYED_HITS = 200

_GENERAL_RANKINGS = {APPEARANCE: "Appearance", "labels": "Stored labels"}


class SearchOptionsForm(QWidget):
    """The controls of a `SearchOptions`."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.ranking = ValueComboBox("Stored labels: by what tells the store's labels apart.")
        self.leave_out = create_combo_box(EXCLUSION_CHOICES, "Keep these out of the hits.")
        self.top, self.per_file, self.label = QSpinBox(), QSpinBox(), create_line_edit("any")
        self.top.setRange(1, MAX_DISPLAYED_HITS)
        self.top.setValue(SearchOptions.top)
        self.per_file.setRange(0, MAX_DISPLAYED_HITS)
        self.per_file.setSpecialValueText("Auto")
        self.per_file.setToolTip(f"Auto: {AUTO_PER_FILE} from one slide, or more to fill the list.")
        form = create_form_layout(self)
        form.addRow("Rank by", self.ranking)
        form.addRow("Leave out", self.leave_out.native)
        form.addRow("Hits", self.top)
        form.addRow("Per slide", self.per_file)
        form.addRow("Only label", self.label)
        self.set_ranking_choices(include_assert=False)
        for spin_box in (self.top, self.per_file):
            spin_box.setKeyboardTracking(False)
        for signal in (
            self.ranking.currentIndexChanged,
            self.leave_out.native.currentIndexChanged,
            self.top.valueChanged,
            self.per_file.valueChanged,
            self.label.returnPressed,
        ):
            signal.connect(self.changed)

    def get_options(self) -> SearchOptions:
        """Return the current values."""
        return SearchOptions(
            self.top.value(),
            self.ranking.current_value,
            self.leave_out.value,
            self.per_file.value(),
            self.label.text().strip(),
        )

    def set_ranking_choices(self, include_assert: bool) -> None:
        """List the general rankings, and with `include_assert` all the others too."""
        names = list(RANKINGS if include_assert else _GENERAL_RANKINGS)
        if names != self.ranking.values:
            choices = [(_GENERAL_RANKINGS.get(name, name.capitalize()), name) for name in names]
            self.ranking.set_choices(choices, self.ranking.current_value)
