"""The Tissue page of the Annotate tab."""

from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QWidget

from .controls import PlainTextLabel, create_button, create_page_layout, create_row
from .dialogs import ask_confirmation
from .panel import Panel
from .task_status import TaskStatusWidget

_DETECTED_HINT = "Only tissue is predicted and measured. Show the mask to check it."
_CORRECTED_HINT = "Your correction is saved with this image's annotations."


class TissuePage(QWidget):
    """Shows the tissue mask of the image that `panel` annotates, and starts its correction."""

    def __init__(self, panel: Panel) -> None:
        super().__init__()
        workspace = panel.session.workspace
        self._model, self._layer = workspace.tissue, workspace.tissue_layer
        self.show_box = QCheckBox("Show")
        self.show_box.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.add_button = create_button("Add", partial(self._show_mask, "paint"), "Paint tissue.")
        self.remove_button = create_button(
            "Remove", partial(self._show_mask, "erase"), "Erase ink, folds or dirt from the mask."
        )
        self.reset_button = create_button("Reset…", self._reset_mask, "Detect the tissue again.")
        self.hint = PlainTextLabel()
        self.task_status = TaskStatusWidget(self._model.runner, owns_runner=False)
        layout = create_page_layout(self)
        controls = create_row(self.show_box, self.add_button, self.remove_button, self.reset_button)
        for widget in (controls, self.hint, self.task_status):
            layout.addWidget(widget)
        layout.addStretch()
        self.show_box.clicked.connect(self._on_show_clicked)
        for signal in (
            self._layer.visibility_changed,
            self._model.correction_changed,
            self._model.runner.status_changed,
        ):
            panel.connect_signal(signal, self._update_controls)
        self._update_controls()

    def _show_mask(self, mode: str = "pan_zoom", *_: object) -> None:
        with self._model.runner.report_errors():
            self._layer.show_mask(mode)

    def _on_show_clicked(self, is_checked: bool) -> None:
        if is_checked:
            self._show_mask()
        else:
            self._layer.hide_mask()

    def _reset_mask(self) -> None:
        if ask_confirmation(self, "Discard your correction of this tissue mask?", "Reset"):
            with self._model.runner.report_errors():
                self._model.discard_correction()
                self._layer.show_mask()

    def _update_controls(self) -> None:
        is_corrected = self._model.correction is not None
        self.show_box.setChecked(self._layer.is_visible)
        self.reset_button.setEnabled(is_corrected)
        self.hint.setText(_CORRECTED_HINT if is_corrected else _DETECTED_HINT)
