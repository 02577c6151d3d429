"""The dialog that asks how to rebuild a store."""

from qtpy.QtWidgets import QWidget

from ...signatures.methods import METHODS
from ...store.settings import Settings
from .form_dialog import FormDialog, create_length_box
from .selectors import ValueComboBox

_EXPLANATION = (
    "Every image is read again, and its signatures are recomputed. "
    "Labels, cases and regions are kept."
)


class RebuildDialog(FormDialog):
    """Asks, over `parent`, for the settings that replace a store's current `settings`."""

    def __init__(self, parent: QWidget, settings: Settings) -> None:
        super().__init__(parent, "Rebuild the store", _EXPLANATION, "Rebuild")
        self.method = ValueComboBox()
        self.method.set_choices([(name, name) for name in METHODS], settings.extractor.name)
        current = f"{settings.resolution:g} µm/px" if settings.resolution else "uncalibrated"
        self.resolution = create_length_box(f"Unchanged ({current})")
        self.mpp = create_length_box("Unknown")
        self.mpp.setToolTip("For the files that have none. It calibrates an uncalibrated store.")
        self.form.addRow("Signature method", self.method)
        self.form.addRow("Working resolution", self.resolution)
        self.form.addRow("Pixel size of the files", self.mpp)
        self.form.setRowVisible(self.mpp, not settings.resolution)

    def get_arguments(self) -> tuple[str, float | None, float | None]:
        """Return the method, the resolution and the pixel size, with None for no value."""
        return self.method.current_value, self.resolution.value() or None, self.mpp.value() or None
