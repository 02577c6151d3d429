"""Prompts for what an image or a label table lacks before the store can use it."""

from collections.abc import Callable

from qtpy.QtWidgets import QWidget

from ...errors import ArgumentError, CbirError, PixelSizeError, ScaleError
from ...store.settings import validate_pixel_size
from ...text_input import COMMON_ENCODINGS
from ..layers.planes import Plane
from ..models.task_runner import ErrorHandler
from .dialogs import ask_choice, ask_confirmation, ask_value
from .panel import Panel

_PIXEL_SIZE_HINT = "Micrometres per pixel (about 0.25 at 40x and 0.5 at 20x):"


class DialogPrompts:
    """`ImportPrompts` as modal dialogs over `parent`."""

    def __init__(self, parent: QWidget) -> None:
        self._parent = parent

    def ask_pixel_size(self, question: str, current_mpp: float | None = None) -> float | None:
        """Ask `question` for micrometres per pixel. Only `current_mpp` is filled in, no guess."""
        default = f"{current_mpp:g}" if current_mpp else ""
        text = f"{question}\n{_PIXEL_SIZE_HINT}"
        return ask_value(self._parent, "Pixel size", text, parse_pixel_size, default)

    def confirm_ignore_scale(self, description: str) -> bool:
        """Return whether the calibrated images in `description` may use an uncalibrated store."""
        question = (
            f"The pixel size of {description} is known, but the store is uncalibrated, so "
            "magnifications cannot be matched and hits may be poor.\n\n"
            "Ignore the scale, or cancel and use New or Rebuild in the Store tab."
        )
        return ask_confirmation(self._parent, question, "Ignore the scale")

    def ask_encoding(self, table_name: str) -> str | None:
        """Return the codec that the user selects for the table `table_name`, or None."""
        question = (
            f"{table_name} is not Unicode text, so its accented letters are ambiguous. Choose the "
            "encoding of the computer that saved it, or cancel and save it as CSV UTF-8."
        )
        choices = {name: codec for codec, name in COMMON_ENCODINGS.items()}
        return ask_choice(self._parent, "Table encoding", question, choices)


def parse_pixel_size(text: str) -> float | None:
    """Return `text`, which may have a decimal comma, as micrometres per pixel."""
    try:
        return validate_pixel_size(float(text.replace(",", ".")))
    except ValueError, CbirError:
        raise ArgumentError(f"The pixel size must be a number > 0, got {text!r}.") from None


def ask_pixel_size(panel: Panel, plane: Plane, current_mpp: float | None = None) -> bool:
    """Ask for the pixel size of the selected image, and apply it.

    Parameters
    ----------
    panel
        The parent of the dialog.
    plane
        A plane of the image.
    current_mpp
        Its micrometres per pixel, if it has any.

    Returns
    -------
    bool
        False if cancelled.
    """
    state = f"has {current_mpp:g} µm per pixel" if current_mpp else "has no pixel size"
    if (mpp := DialogPrompts(panel).ask_pixel_size(f"{plane.name} {state}.", current_mpp)) is None:
        return False
    # The selection may have changed while the task that asked was running.
    panel.session.selection.select_image(plane.choice)
    panel.session.selection.set_pixel_size(mpp)
    panel.runner.set_status(f"{plane.name} has {mpp:g} µm per pixel.")
    return True


def create_scale_error_handler(
    panel: Panel, plane: Plane, retry: Callable[[], object]
) -> ErrorHandler:
    """Return an `on_error` for `panel` that fixes a scale error of `plane` and calls `retry`."""

    def handle_error(error: CbirError) -> None:
        if not plane.is_in_viewer(panel.viewer):
            return
        if isinstance(error, PixelSizeError):
            panel.runner.set_status("The store needs this image's pixel size.", error=True)
            if ask_pixel_size(panel, plane):
                retry()
        elif isinstance(error, ScaleError):
            message = "This image needs a calibrated store. Use New or Rebuild in the Store tab."
            panel.runner.set_status(message, error=True)
            if DialogPrompts(panel).confirm_ignore_scale(plane.name):
                panel.session.store.ignore_scale = True
                retry()

    return handle_error
