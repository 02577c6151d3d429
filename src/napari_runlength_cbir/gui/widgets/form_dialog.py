"""The base of the dialogs that ask for several settings."""

from qtpy.QtWidgets import (
    QDialog,
    QDialogButtonBox,
    QDoubleSpinBox,
    QFormLayout,
    QVBoxLayout,
    QWidget,
)

from .controls import PlainTextLabel


class FormDialog(QDialog):
    """An `explanation`, an empty `form`, and the buttons Cancel and `verb`, over `parent`."""

    def __init__(self, parent: QWidget, title: str, explanation: str, verb: str) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setMinimumWidth(380)
        self.form = QFormLayout()
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Cancel)
        buttons.addButton(verb, QDialogButtonBox.ButtonRole.AcceptRole)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        layout = QVBoxLayout(self)
        layout.addWidget(PlainTextLabel(explanation))
        layout.addLayout(self.form)
        layout.addWidget(buttons)


def create_length_box(zero_text: str) -> QDoubleSpinBox:
    """Return a field for micrometres per pixel, which shows 0 as `zero_text`."""
    box = QDoubleSpinBox()
    box.setDecimals(4)
    box.setRange(0, 1e5)
    box.setSingleStep(0.25)
    box.setSuffix(" µm/px")
    box.setSpecialValueText(zero_text)
    return box
