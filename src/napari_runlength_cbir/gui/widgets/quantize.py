"""The Quantize tab: a live preview of an image's k-codes."""

from pathlib import Path

import numpy as np
from magicgui.widgets import Slider
from napari.components import ViewerModel
from numpy.typing import NDArray
from qtpy.QtGui import QShowEvent

from ...errors import CbirError, LimitError
from ...images.sample import Sample
from ...limits import MAX_K, MAX_SAVED_PIXELS
from ...quantization.codebook import Codebook
from ..layers import codes
from ..layers.planes import Plane
from ..layers.roles import find_layer
from ..models.plane_reader import read_sample
from ..models.quantization import QuantizationModel, QuantizedPlane
from ..models.selection import NO_IMAGE
from ..models.task_runner import Task
from ..warmup import LABELS_READY
from .controls import create_button, create_combo_box, create_menu_button, create_row
from .palette import PaletteStrip
from .panel import Panel, error_reporting_slot
from .selectors import create_image_row

PALETTE, CONTRAST, ERROR, IMAGE = DISPLAY_MODES = (
    "Codes in their own colours",
    "Codes in contrasting colours",
    "Error, in green",
    "The image itself",
)
START_MESSAGE = "Drag k, or press Preview, to see the image as k colour codes."

_MODES_BY_ROLE = {codes.CODES: (PALETTE, CONTRAST), codes.ERROR: (ERROR,)}


class QuantizeWidget(Panel):
    """Shows an image as k colour codes, with their error and each code's fraction."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.model = QuantizationModel[Plane](self.runner)
        self._has_layers = False
        self.k = Slider(value=16, min=2, max=MAX_K, tooltip="The number of colour codes")
        self.display_mode, self.strip = create_combo_box(DISPLAY_MODES), PaletteStrip()
        self.preview_button = create_button("Preview", self.update_preview)
        self.suggest_button = create_button(
            "Suggest k", self.apply_suggested_k, "Find where more codes gain little."
        )
        self.export_button = create_menu_button(
            "Export", {"Codes as TIFF…": self.export_codes, "Report as HTML…": self.write_report}
        )
        self.add_row("Image", create_image_row(self))
        self.add_row("k", self.k)
        self.add_row("Show", self.display_mode)
        buttons = create_row(self.preview_button, self.suggest_button, self.export_button)
        for widget in (buttons, self.task_status, self.strip):
            self.column.addWidget(widget)
        self.column.addStretch()
        self.k.changed.connect(self.update_preview)
        self.display_mode.changed.connect(self._on_display_mode_changed)
        self.strip.code_selected.connect(lambda code: codes.isolate_code(self.viewer, code))
        self.connect_signal(self.model.codes_changed, self._show_codes)
        self.connect_signal(self.model.statistics_changed, self._show_palette)
        self.connect_signal(self.session.selection.plane_changed, self._on_plane_changed)
        self.connect_event(self.viewer.layers.events.removed, self._on_layer_removed)
        self._clear_preview()

    @error_reporting_slot
    def update_preview(self) -> None:
        """Quantize the displayed plane with the selected k."""
        plane = self.session.selection.get_plane()
        view = plane.transform.compute_view_box(self.viewer, plane.shape)

        def apply_codebook(codebook: Codebook, sample: Sample) -> QuantizedPlane[Plane]:
            quantized = codes.quantize_plane(plane, view, codebook, sample)
            LABELS_READY.wait()
            return quantized

        self.model.update_codes(plane, self.k.value, apply_codebook)

    @error_reporting_slot
    def apply_suggested_k(self) -> None:
        """Set k to the elbow of the distortion curve."""

        def set_k(k: int) -> None:
            with self.k.changed.blocked():
                self.k.value = k
            self.update_preview()

        self.model.suggest_k(self.session.selection.get_plane(), set_k)

    @error_reporting_slot
    def export_codes(self) -> None:
        """Write the codes as a palette TIFF; of a slide, the current view at full resolution."""
        if (quantized := self.model.quantized) is None:
            raise CbirError(START_MESSAGE)
        plane, box = quantized.plane, None
        if isinstance(quantized.labels, list):
            box = plane.transform.compute_view_box(self.viewer, plane.shape)
            if box is None or box[2] * box[3] > MAX_SAVED_PIXELS:
                raise LimitError("Of a slide, the current view is saved. Zoom in on it first.")

        def write_codes(path: Path, _: Task) -> None:
            from ...quantization.tiff_export import save_codes

            quantization = quantized.quantization
            if box:
                quantization = quantization.codebook.quantize_sample(plane.open_source().read(box))
            save_codes(path, quantization, overwrite=True)

        title = "Export the codes of the current view" if box else "Export the codes"
        self.export_file(title, f"{plane.file_stem}-codes.tif", write_codes)

    @error_reporting_slot
    def write_report(self) -> None:
        """Write an HTML report on the plane, and open it."""
        plane, k = self.session.selection.get_plane(), self.k.value

        def write_html(path: Path, _: Task) -> None:
            from ...evaluation.reports.image_report import image_report

            image_report(
                read_sample(plane.open_source()), path, k=k, name=plane.name, overwrite=True
            )

        self.export_file("Export the report", f"{plane.file_stem}-report.html", write_html)

    def showEvent(self, event: QShowEvent | None) -> None:
        """Apply the image that was selected on another tab."""
        self._on_plane_changed()

    @error_reporting_slot
    def _on_plane_changed(self) -> None:
        plane, selection = self.model.plane, self.session.selection
        if plane is None or not plane.is_in_viewer(self.viewer):
            self._clear_preview()
            return
        # A hidden tab updates its layers, but does not start on an image selected elsewhere.
        is_following = self.isVisible() or selection.image == plane.choice
        if is_following and selection.get_plane() is not plane:
            self.update_preview()

    def _on_layer_removed(self, *_: object) -> None:
        is_deleted = self._has_layers and find_layer(self.viewer, codes.CODES) is None
        if (plane := self.model.plane) and (is_deleted or not plane.is_in_viewer(self.viewer)):
            self._clear_preview()

    def _clear_preview(self) -> None:
        self.model.clear_codes()
        self._has_layers = False
        self.strip.clear_palette()
        self.runner.set_status(START_MESSAGE if self.session.selection.image else NO_IMAGE)

    def _get_colors(self, quantized: QuantizedPlane[Plane]) -> NDArray[np.uint8]:
        codebook = quantized.quantization.codebook
        is_contrast = self.display_mode.value == CONTRAST
        return codes.generate_contrasting_colors(codebook.k) if is_contrast else codebook.colours

    def _show_codes(self) -> None:
        if quantized := self.model.quantized:
            # `show_codes` may replace the layers, which is not a deletion by the user.
            had_layers, self._has_layers = self._has_layers, False
            codes.show_codes(self.viewer, quantized, self._get_colors(quantized))
            self._has_layers = True
            if not had_layers:
                self._update_visibility()

    def _show_palette(self) -> None:
        if quantized := self.model.quantized:
            self.strip.show_palette(self._get_colors(quantized), quantized.quantization.shares)
            codes.isolate_code(self.viewer, self.strip.code)

    def _on_display_mode_changed(self) -> None:
        quantized, layer = self.model.quantized, find_layer(self.viewer, codes.CODES)
        if quantized is None or layer is None:
            self.update_preview()
            return
        layer.colormap = codes.create_label_colormap(self._get_colors(quantized))
        self._show_palette()
        self._update_visibility()

    def _update_visibility(self) -> None:
        for role, modes in _MODES_BY_ROLE.items():
            if layer := find_layer(self.viewer, role):
                layer.visible = self.display_mode.value in modes
