"""The Signature tab: the run-length distributions of an image or a region."""

from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from magicgui.widgets import CheckBox, SpinBox
from napari.components import ViewerModel
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QVBoxLayout

from ...errors import CbirError
from ...limits import MAX_K
from ...signatures.run_lengths import ANGLES
from ..models.selection import CURRENT_VIEW
from ..models.signature import SignatureModel
from .controls import create_button, create_combo_box, create_row
from .palette import PaletteStrip
from .panel import Panel
from .selectors import create_image_row, create_region_row

if TYPE_CHECKING:
    from .plots import RunLengthPlot

_DIRECTIONS = [(f"{angle}\N{DEGREE SIGN}", angle) for angle in ANGLES]


class SignatureWidget(Panel):
    """Plots each code's run lengths against those of shuffled pixels, following the selection."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.model = SignatureModel(self.runner, partial(import_module, ".plots", __package__))
        self.plot: RunLengthPlot | None = None
        self.k = SpinBox(value=16, min=2, max=MAX_K, tooltip="The number of colour codes")
        self.angle = create_combo_box(_DIRECTIONS, "The direction of the runs")
        self.weighted = CheckBox(text="Weight by length", tooltip="Emphasise the long runs.")
        self.strip = PaletteStrip(height=44)
        self.export_button = create_button("Export CSV…", self.export_csv)
        self.add_row("Image", create_image_row(self))
        self.add_row("Region", create_region_row(self))
        self.add_row("k, angle", create_row(self.k, self.angle, self.weighted))
        self.column.addWidget(self.task_status)
        self._plot_layout = QVBoxLayout()
        self._plot_layout.addStretch()
        self.column.addLayout(self._plot_layout, 1)
        self.column.addWidget(self.strip)
        self.column.addWidget(self.export_button)
        self.k.changed.connect(self.compute_curves)
        self.angle.changed.connect(self.compute_curves)
        self.weighted.changed.connect(self._draw_curves)
        self.strip.code_selected.connect(self._draw_curves)
        self._schedule_update = self.create_debounced_slot(self._update_if_visible)
        self.connect_signal(self.model.curves_changed, self._on_curves_changed)
        self.connect_signal(self.session.selection.plane_changed, self._schedule_update)
        self.connect_signal(self.session.selection.region_changed, self._schedule_update)
        camera_events = self.viewer.scene.camera.events
        for emitter in (camera_events.center, camera_events.zoom):
            self.connect_event(emitter, self._on_camera_moved)
        self._on_curves_changed()

    def compute_curves(self) -> None:
        """Count the runs of the selected image or region."""
        try:
            plane = self.session.selection.get_plane()
            load_regions = self.session.selection.get_region_loader(plane)
        except CbirError as error:  # nothing is selected yet; the message is the next step
            self.runner.discard_task()
            self.runner.set_status(str(error))
            self.model.clear_curves()
        else:
            self.model.compute_curves(plane, load_regions, self.k.value, self.angle.value)

    def export_csv(self) -> None:
        """Write the curves as CSV."""
        with self.runner.report_errors():
            name = f"{self.session.selection.get_plane().file_stem}-runs.csv"
            if curves := self.model.curves:
                self.export_file(
                    "Export run lengths", name, lambda path, _: curves.to_csv(path, overwrite=True)
                )

    def showEvent(self, event: QShowEvent | None) -> None:
        """Apply the selection that was made on another tab."""
        self._schedule_update()

    def _on_camera_moved(self, *_: object) -> None:
        if self.session.selection.region_source == CURRENT_VIEW:
            self._schedule_update()

    def _update_if_visible(self) -> None:
        if self.isVisible():
            self.compute_curves()

    def _on_curves_changed(self) -> None:
        if curves := self.model.curves:
            from .plots import RunLengthPlot

            if self.plot is None:
                self.plot = RunLengthPlot(self.viewer)
                self._plot_layout.addWidget(self.plot, 1)
            self.strip.show_palette(curves.colours, curves.shares)
            self._draw_curves()
        for widget in filter(None, (self.plot, self.strip, self.export_button)):
            widget.setVisible(curves is not None)

    def _draw_curves(self, *_: object) -> None:
        if self.plot and self.model.curves:
            self.plot.show_curves(self.model.curves, self.weighted.value, code=self.strip.code)
