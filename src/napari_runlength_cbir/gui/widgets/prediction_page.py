"""The Predict page of the Annotate tab."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QLabel, QSlider, QWidget

from ...errors import CbirError
from ..layers.regions import create_view_region_loader
from ..models.annotation_actions import accept_prediction
from ..models.guidance import describe_next_step
from ..models.selection import CURRENT_VIEW, WHOLE_IMAGE
from ..models.tools import PREDICTION_KEY, UNCERTAIN_KEY
from .controls import (
    PlainTextLabel,
    create_button,
    create_menu_button,
    create_page_layout,
    create_row,
)
from .panel import Panel
from .selectors import ValueComboBox, start_drawing
from .task_status import TaskStatusWidget


class PredictionPage(QWidget):
    """Controls how the live prediction is displayed, and accepts it.

    Parameters
    ----------
    panel
        The tab that holds it.
    """

    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self._panel, self._workspace = panel, panel.session.workspace
        model, annotation = self._workspace.segmentation, self._workspace.annotation
        display = model.display
        self.show_box = QCheckBox(f"Show ({PREDICTION_KEY})")
        self.style_selector = ValueComboBox("Draw the prediction filled, or only its borders.")
        self.style_selector.set_choices([("Fill", False), ("Outline", True)], display.outlined)
        self.opacity_slider = QSlider(Qt.Orientation.Horizontal)
        self.opacity_slider.setRange(5, 100)
        for control in (self.show_box, self.style_selector, self.opacity_slider):
            control.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.uncertain_button = create_button(
            f"Next uncertain region ({UNCERTAIN_KEY})",
            self._go_to_uncertain_point,
            "Go to where another stroke would help most.",
        )
        entries = {
            "The whole slide": lambda: self._accept_prediction(),
            "The selected class": lambda: self._accept_prediction(only_active_class=True),
            "The current view": lambda: self._accept_prediction(scope=CURRENT_VIEW),
            "A drawn region": lambda: self._accept_prediction(scope=None),
        }
        tooltip = "Turn the prediction into annotations that you can edit. Drawn ones stay."
        self.accept_button = create_menu_button("Accept", entries, tooltip)
        self.hint = PlainTextLabel()
        self.task_status = TaskStatusWidget(model.runner, owns_runner=False)
        layout = create_page_layout(self)
        display_controls = (
            self.show_box,
            self.style_selector,
            QLabel("Opacity"),
            self.opacity_slider,
        )
        layout.addWidget(create_row(*display_controls, stretch=3))
        layout.addWidget(create_row(self.uncertain_button, self.accept_button, stretch=0))
        layout.addWidget(self.hint)
        layout.addWidget(self.task_status)
        layout.addStretch()

        self.show_box.toggled.connect(lambda checked: setattr(display, "visible", checked))
        self.style_selector.currentIndexChanged.connect(lambda i: display.set_outlined(bool(i)))
        self.opacity_slider.valueChanged.connect(lambda v: setattr(display, "opacity", v / 100))
        panel.connect_event(display.events, lambda _: self._update_controls())
        for signal in (
            model.segmentation_changed,
            annotation.image_changed,
            annotation.classes_changed,
            annotation.history_changed,
            annotation.runner.status_changed,
        ):
            panel.connect_signal(signal, self._update_controls)
        self._update_controls()

    def _update_controls(self) -> None:
        model = self._workspace.segmentation
        self.show_box.setChecked(model.display.visible)
        self.opacity_slider.blockSignals(True)
        self.opacity_slider.setValue(round(100 * model.display.opacity))
        self.opacity_slider.blockSignals(False)
        for button in (self.uncertain_button, self.accept_button):
            button.setEnabled(model.segmentation is not None)
        self.hint.setText(describe_next_step(self._workspace.annotation, model))

    def _go_to_uncertain_point(self) -> None:
        with self._workspace.runner.report_errors():
            self._workspace.go_to_uncertain_point()

    def _accept_prediction(
        self, only_active_class: bool = False, scope: str | None = WHOLE_IMAGE
    ) -> None:
        """Accept within `WHOLE_IMAGE`, `CURRENT_VIEW` or, for None, the drawn region."""
        workspace, selection = self._workspace, self._panel.session.selection
        with workspace.runner.report_errors():
            plane, load_regions = selection.get_plane(), None
            if scope == CURRENT_VIEW:
                load_regions = create_view_region_loader(selection.viewer, plane)
            elif scope is None and isinstance(selection.region_source, str):
                start_drawing(self._panel)
                raise CbirError("Draw round the region, then choose Accept > A drawn region again.")
            elif scope is None:
                load_regions = selection.get_region_loader(plane)
            annotation = workspace.annotation
            classes = [annotation.get_active_class().value] if only_active_class else None
            runner = workspace.runner
            accept_prediction(annotation, workspace.segmentation, runner, classes, load_regions)
