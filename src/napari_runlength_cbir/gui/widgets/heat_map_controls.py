"""The Heat map page of the Annotate tab: finding one class, and suggesting labels."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QWidget
from superqt import QLabeledDoubleSlider

from ...errors import CbirError, PixelSizeError, ScaleError
from ...mapping.maps import HeatMap, LabelMap
from ...mapping.window_grid import WINDOW_SIZES
from ..formatting import format_count
from ..models.tools import HEAT_MAP_KEY
from .controls import PlainTextLabel, create_button, create_page_layout, create_row
from .panel import Panel, create_form_layout
from .prompts import create_scale_error_handler
from .selectors import ValueComboBox, create_region_row
from .task_status import TaskStatusWidget

START_MESSAGE = f"Paint some tissue of one class, or draw round it, then press {HEAT_MAP_KEY}."
_REFINE_HELP = "Click what belongs; right-click or Shift-click what does not. Click again to undo."
_VIEW_DEBOUNCE_MS = 500


class HeatMapPage(QWidget):
    """Maps where the tissue of one class occurs, and accepts the map as annotations.

    Parameters
    ----------
    panel
        The tab that holds it.
    """

    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self._panel, self._workspace = panel, panel.session.workspace
        self._model = model = self._workspace.heat_map
        self._layers = layers = self._workspace.heat_map_layers
        self.find_button = create_button(
            f"Find in this slide ({HEAT_MAP_KEY})",
            self.find_regions,
            "Map where the tissue occurs.",
        )
        self.window_selector = ValueComboBox("Smaller windows give a finer, noisier map.")
        sizes = [("Auto size", None), *((f"{size} px", size) for size in WINDOW_SIZES)]
        self.window_selector.set_choices(sizes, model.window_size)
        self.threshold_slider = QLabeledDoubleSlider(Qt.Orientation.Horizontal)
        self.threshold_slider.setRange(0.05, 0.95)
        self.threshold_slider.setSingleStep(0.01)  # type: ignore[arg-type]
        self.threshold_slider.setValue(model.threshold)
        self.refine_button = create_button("Refine", self._toggle_refining, _REFINE_HELP)
        self.refine_button.setCheckable(True)
        self.accept_button = create_button(
            "Accept", self._accept_result, "Turn the map into annotations that you can edit."
        )
        self.suggest_button = create_button(
            "Suggest from store", self.suggest_labels, "Label the slide like the store's items."
        )
        self.hint = PlainTextLabel()
        self.task_status = TaskStatusWidget(model.runner, owns_runner=False)
        form = create_form_layout()
        form.addRow("Like", create_region_row(panel, "The selected class"))
        form.addRow(create_row(self.find_button, self.window_selector, stretch=0))
        form.addRow("Threshold", self.threshold_slider)
        form.addRow(create_row(self.refine_button, self.accept_button, self.suggest_button))
        layout = create_page_layout(self)
        layout.addLayout(form)
        layout.addWidget(self.hint)
        layout.addWidget(self.task_status)
        layout.addStretch()

        self.window_selector.currentIndexChanged.connect(
            lambda _: model.set_window_size(self.window_selector.current_value)
        )
        self.threshold_slider.valueChanged.connect(lambda value: model.set_threshold(value))
        for signal in (model.result_changed, panel.session.selection.plane_changed):
            panel.connect_signal(signal, self._update_controls)
        panel.connect_signal(model.result_accepted, self._stop_refining)
        active_changed = panel.viewer.layers.selection.events.active
        panel.connect_event(active_changed, lambda _: self._update_controls())
        on_camera_moved = panel.create_debounced_slot(
            lambda: layers.update_view(), _VIEW_DEBOUNCE_MS
        )
        camera = panel.viewer.scene.camera
        for emitter in (camera.events.center, camera.events.zoom):
            panel.connect_event(emitter, on_camera_moved)
        self._update_controls()

    def find_regions(self, *_: object) -> None:
        """Map where the selected region or class occurs in the selected image."""
        with self._model.runner.report_errors():
            self._layers.find_regions()

    def suggest_labels(self, *_: object) -> None:
        """Label the selected image from the store."""
        with self._model.runner.report_errors():
            plane = self._panel.session.selection.get_plane()

            def on_error(error: CbirError) -> None:
                if isinstance(error, PixelSizeError | ScaleError):
                    self._model.runner.set_status("")  # its remedy is for scripts; a dialog asks
                    create_scale_error_handler(self._panel, plane, self.suggest_labels)(error)

            self._layers.suggest_labels(self._panel.session.store, on_error)

    def _accept_result(self) -> None:
        with self._workspace.runner.report_errors():
            self._model.accept_result(self._workspace.runner)

    def _toggle_refining(self) -> None:
        if self.refine_button.isChecked() and (layer := self._layers.layer) is not None:
            self._panel.viewer.layers.selection.active, layer.visible = layer, True
        else:
            self._stop_refining()

    def _stop_refining(self) -> None:
        if self._layers.is_refining:
            source = self._panel.session.selection.region_source
            layer = (
                self._workspace.annotation_layer.get_layer() if isinstance(source, str) else source
            )
            self._panel.viewer.layers.selection.active = layer

    def _update_controls(self) -> None:
        result, is_on_plane = self._model.result, self._layers.is_on_selected_plane()
        self.threshold_slider.setEnabled(isinstance(result, HeatMap))
        self.refine_button.setEnabled(self._model.can_refine)
        self.refine_button.setChecked(self._layers.is_refining)
        self.accept_button.setEnabled(result is not None and is_on_plane)
        if result is None or self._layers.plane is None:
            hint = START_MESSAGE
        elif not is_on_plane:
            hint = f"The map is of another plane or image, {self._layers.plane.name}."
        elif isinstance(result, LabelMap):
            hint = "Check the suggestion before you accept it."
            if result.done == 1 and not result.labels.any():
                hint = "No tissue here clearly matches one of the store's labels."
        elif self._layers.is_refining:
            hint = f"{format_count(len(self._model.marks), 'mark')}. {_REFINE_HELP}"
        else:
            hint = f"Green and yellow are above the threshold ({result.window} px windows)."
        self.hint.setText(hint)
