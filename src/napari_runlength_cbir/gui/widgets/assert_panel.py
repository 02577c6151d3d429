"""The ASSERT tab: the lung mask, fissures, labelled regions and the structures in them."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from napari.components import ViewerModel
from napari.layers import Shapes
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QComboBox

from ..layers import lung_anatomy
from ..layers.lung_anatomy import FISSURES, LUNGS, Anatomy, create_context_loader
from ..layers.lung_structures import LungStructures, find_structures, show_structures
from ..layers.planes import Plane
from ..layers.regions import RegionLoader, get_selected_shape_indices
from ..layers.roles import find_layer
from ..models.anatomy_autosave import AnatomyAutosave
from ..models.assert_regions import AssertRegionModel, RegionDescription
from ..models.connections import connect_event
from ..models.task_runner import Task
from .controls import (
    PlainTextLabel,
    create_button,
    create_line_edit,
    create_menu_button,
    create_options_button,
    create_row,
)
from .feature_table import FeaturePanel
from .panel import Panel, error_reporting_slot
from .prompts import create_scale_error_handler
from .selectors import ValueComboBox, create_image_row, create_region_row

START_MESSAGE = "Press Draw, draw round a region, name it, and press Store regions."

_FISSURE_BRUSH_SIZE = 3  # pixels
_EDITING_HINTS = {
    LUNGS: "Correct the mask with the brush and the eraser, then Store regions.",
    FISSURES: "Paint along the fissure, then Store regions.",
}


class AssertWidget(Panel):
    """Stores pathology-bearing regions.

    Attributes
    ----------
    is_applicable
        Whether the store uses an ASSERT method. The dock shows this tab only then.
    """

    applicable_changed = Signal(bool)

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        store, selection = self.session.store, self.session.selection
        self.is_applicable, self._image = False, selection.image
        self.model = AssertRegionModel(store, self.runner, self.create_runner())
        self._slice_runner = self.create_runner()  # moving the slider must not cancel a write
        self._create_controls()
        save_edits = partial(lung_anatomy.save_edits, self.viewer)
        self._schedule_save = self.create_debounced_slot(lambda: save_edits(), 300)
        self.connect_signal(self.viewer.layers.events.removing, save_edits)
        self.cleanup.callback(save_edits)
        self._layer_connections = self.cleanup.enter_context(ExitStack())
        self.connect_signal(self.model.names_changed, self._on_names_changed)
        self.connect_signal(self.runner.busy_changed, self._update_controls)
        self.connect_signal(store.store_switched, self._on_store_switched)
        self.connect_signal(store.summary_changed, self._update_controls)
        self.connect_signal(selection.choices_changed, self._on_choices_changed)
        self.connect_signal(selection.plane_changed, self.create_debounced_slot(self._fill_slice))
        self.runner.set_status(START_MESSAGE)
        self._update_controls()

    def _create_controls(self) -> None:
        self.label = _create_editable_combo_box("The disease")
        self.category = _create_editable_combo_box("What the region looks like (optional)")
        self.case = create_line_edit("The DICOM file's patient")
        self.lungs_button = create_menu_button(
            "Lungs",
            {
                "Correct the mask": partial(self.edit_anatomy, LUNGS),
                "Paint a fissure": partial(self.edit_anatomy, FISSURES),
                "Show structures": self.show_structures,
            },
        )
        self.store_button = create_button(
            "Store regions",
            self.store_regions,
            "Store the selected shapes, or else the new ones, with the lung mask and fissures.",
        )
        self.features = FeaturePanel(self.viewer)
        self.features_button = create_options_button(self.features, "Features")
        buttons = self.store_button, self.lungs_button, self.features_button
        self._button_row = create_row(*buttons, stretch=0)
        self.add_row("Image", create_image_row(self))
        self.add_row("Region", create_region_row(self))
        self.add_row("Label", self.label)
        self.add_row("Category", self.category)
        self.add_row("Case", self.case)
        disclaimer = PlainTextLabel("For research, not for diagnosis.")
        for widget in (self._button_row, self.task_status, self.features):
            self.column.addWidget(widget, int(widget is self.features))
        self.column.addStretch()
        self.column.addWidget(disclaimer)

    def edit_anatomy(self, role: str) -> None:
        """Show the layer of `role`, `LUNGS` or `FISSURES`, and select its brush."""

        def on_result(anatomy: Anatomy) -> None:
            self._show_anatomy(anatomy)
            if layer := find_layer(self.viewer, role):
                self.viewer.layers.selection.active = layer
                layer.visible, layer.selected_label, layer.mode = True, 1, "paint"
                if role == FISSURES:
                    layer.brush_size = _FISSURE_BRUSH_SIZE
                prefix = "" if anatomy.masks[LUNGS].any() else "No lung found. "
                self.runner.set_status(prefix + _EDITING_HINTS[role])

        with self.runner.report_errors():
            read_anatomy = self._create_anatomy_reader(self.session.selection.get_plane())
            self.runner.run_task("Finding the lungs", read_anatomy, on_result)

    @error_reporting_slot
    def show_structures(self) -> None:
        """Show what "assert-lung" detects in the selected regions."""
        plane, store_model = self.session.selection.get_plane(), self.session.store
        handle, ignore_scale = store_model.handle, store_model.ignore_scale
        load_regions = self._get_region_loader(plane)
        load_context = create_context_loader(self.viewer, plane)

        def detect_structures(_: Task) -> LungStructures:
            store = handle.open_store()
            context = load_context() or store.get_context(plane.open_source())
            return find_structures(plane, load_regions(), context, store.settings, ignore_scale)

        def on_result(structures: LungStructures) -> None:
            if plane.is_in_viewer(self.viewer):
                show_structures(self.viewer, structures)
                self.runner.set_status(structures.format_summary())

        on_error = create_scale_error_handler(self, plane, self.show_structures)
        self.runner.run_task("Finding structures", detect_structures, on_result, on_error)

    @error_reporting_slot
    def store_regions(self) -> None:
        """Store the regions with their label and category, and the slice's mask and fissures."""
        plane, layer = self.session.selection.get_plane(), self.session.selection.region_source
        is_unselected = isinstance(layer, Shapes) and layer.selected_data.isdisjoint(
            get_selected_shape_indices(self.viewer, layer, plane)
        )
        self.model.store_regions(
            plane,
            self._get_region_loader(plane),
            create_context_loader(self.viewer, plane),
            RegionDescription(
                self.label.currentText(), self.category.currentText(), self.case.text()
            ),
            relabel=not is_unselected,
            slice_index=plane.transform.index,
            on_error=create_scale_error_handler(self, plane, self.store_regions),
        )

    def _get_region_loader(self, plane: Plane) -> RegionLoader:
        """Return the loader of the selected regions. A Shapes layer may have none on this slice."""
        layer = self.session.selection.region_source
        if isinstance(layer, Shapes) and not get_selected_shape_indices(self.viewer, layer, plane):
            return list
        return self.session.selection.get_region_loader(plane)

    def _create_anatomy_reader(self, plane: Plane) -> Callable[[Task], Anatomy]:
        handle, database = (
            self.session.store.handle,
            self.session.annotation.autosave.get_database(),
        )

        def read_anatomy(_: Task) -> Anatomy:
            source = plane.open_source()
            autosave = AnatomyAutosave(database, source, handle.path)
            return lung_anatomy.read_anatomy(
                plane, handle.open_store().get_context(source), autosave
            )

        return read_anatomy

    def _show_anatomy(self, anatomy: Anatomy) -> None:
        lung_anatomy.show_anatomy(self.viewer, anatomy)
        self._layer_connections.close()
        for layer in filter(None, (find_layer(self.viewer, role) for role in _EDITING_HINTS)):
            for emitter in (layer.events.paint, layer.events.set_data):  # An undo emits the second.
                connect_event(self._layer_connections, emitter, self._schedule_save)

    def _fill_slice(self) -> None:
        with self._slice_runner.report_errors():
            plane = self.session.selection.get_plane()
            if lung_anatomy.is_slice_missing(self.viewer, plane):
                read_anatomy = self._create_anatomy_reader(plane)
                self._slice_runner.run_task("", read_anatomy, self._show_anatomy)

    def _on_choices_changed(self) -> None:
        if (image := self.session.selection.image) != self._image:
            self._image = image
            self.case.clear()  # one patient's name must not be applied to the next

    def _on_store_switched(self) -> None:
        self._slice_runner.discard_task()
        lung_anatomy.detach_anatomy_layers(self.viewer)

    def _on_names_changed(self) -> None:
        for box, names in ((self.label, self.model.labels), (self.category, self.model.categories)):
            typed_text = box.currentText()
            box.set_choices([(name, name) for name in names], None)
            box.setEditText(typed_text)

    def _update_controls(self) -> None:
        self._button_row.setEnabled(not self.runner.is_busy)  # a new task would stop a write
        self.lungs_button.setVisible(self.model.accepts_ct)
        summary = self.session.store.summary
        if (is_applicable := bool(summary and summary.uses_assert)) != self.is_applicable:
            self.is_applicable = is_applicable
            self.applicable_changed.emit(is_applicable)


def _create_editable_combo_box(placeholder: str) -> ValueComboBox:
    box = ValueComboBox()
    box.setLineEdit(create_line_edit(placeholder))
    box.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
    return box
