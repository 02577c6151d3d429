"""The tissue mask as a Labels layer that the user corrects with napari's brush and eraser."""

from contextlib import ExitStack

import numpy as np
from napari.components import ViewerModel
from napari.layers import Labels
from psygnal import Signal

from ..models.connections import connect_event
from ..models.task_runner import Dispatch
from ..models.tissue import TissueModel
from .annotation_layer import AnnotationLayer
from .codes import create_label_colormap
from .planes import Plane
from .roles import find_layer, hide_layers, set_layer_data

TISSUE = "tissue"

_COLOR, _OPACITY = (0, 200, 255), 0.3
_BRUSH_DIAMETER = 30  # screen pixels, at the zoom at which the tool is selected


class TissueLayer:
    """A view of a `TissueModel`, which saves each edit of the layer.

    Parameters
    ----------
    viewer
        Holds the layer.
    annotation_layer
        Supplies the plane of the annotated image.
    model
        The mask.
    dispatch
        Queues a call for the main thread.
    """

    visibility_changed = Signal()

    def __init__(
        self,
        viewer: ViewerModel,
        annotation_layer: AnnotationLayer,
        model: TissueModel,
        dispatch: Dispatch,
    ) -> None:
        self._viewer, self._annotation_layer = viewer, annotation_layer
        self._model, self._dispatch = model, dispatch
        self._layer: Labels | None = None  # None unless it shows the model's mask
        self._requested_mode: str | None = None
        self._connections, self._layer_connections = ExitStack(), ExitStack()
        connect_event(self._connections, model.mask_loaded, self._on_mask_loaded)
        connect_event(self._connections, viewer.layers.events.removed, self._on_layer_removed)

    @property
    def is_visible(self) -> bool:
        """Whether the mask of the annotated image is displayed."""
        return self._layer is not None and bool(self._layer.visible)

    def show_mask(self, mode: str = "pan_zoom") -> None:
        """Display the mask once it is loaded. The `mode` "paint" or "erase" selects that tool."""
        self._model.load_mask()
        self._requested_mode = mode
        if self._model.mask is not None:
            self._apply_request()

    def hide_mask(self) -> None:
        """Hide the layer."""
        self._requested_mode = None
        hide_layers(self._viewer, TISSUE)

    def close(self) -> None:
        """Save a pending edit, and disconnect from the viewer."""
        self._save_edit()
        self._connections.close()
        self._detach_layer()

    def _on_mask_loaded(self) -> None:
        self._detach_layer()
        if self._model.mask is None:
            self.hide_mask()
        else:
            self._apply_request()

    def _apply_request(self) -> None:
        mode, self._requested_mode = self._requested_mode, None
        if mode is None or (plane := self._annotation_layer.plane) is None:
            return
        layer = self._layer = self._layer or self._attach_layer(plane)
        layer.visible = True
        if mode != "pan_zoom":
            self._viewer.layers.selection.active = layer
            zoom = plane.get_current_transform(self._viewer).compute_zoom(self._viewer)
            layer.brush_size = max(1, round(_BRUSH_DIAMETER / (zoom * self._model.step)))
            layer.selected_label, layer.mode = 1, mode
        self.visibility_changed.emit()

    def _attach_layer(self, plane: Plane) -> Labels:
        assert self._model.mask is not None
        colormap = create_label_colormap(np.array([_COLOR], np.uint8))
        layer = set_layer_data(
            self._viewer,
            TISSUE,
            Labels,
            np.array(plane.embed_array(self._model.mask.astype(np.uint8))),
            initial_properties={"name": "Tissue", "colormap": colormap, "opacity": _OPACITY},
            above=plane.get_top_layer(self._viewer),
            **plane.get_placement(step=self._model.step),
        )
        layer.editable = False  # clears the undo history, which belongs to the previous mask
        layer.editable = True
        # `paint` precedes the change of the data, and an undo emits only `set_data`.
        for emitter in (layer.events.paint, layer.events.set_data):
            connect_event(self._layer_connections, emitter, self._on_layer_edited)
        connect_event(self._layer_connections, layer.events.visible, self._on_visibility_changed)
        return layer

    def _detach_layer(self) -> None:
        self._layer_connections.close()
        if self._layer is not None:
            self._layer.editable = False  # a stroke on it would not be saved
        self._layer = None
        self.visibility_changed.emit()

    def _on_layer_edited(self, _: object) -> None:
        self._dispatch(self._save_edit)

    def _on_visibility_changed(self, _: object) -> None:
        self.visibility_changed.emit()

    def _on_layer_removed(self, _: object) -> None:
        if self._layer is not None and find_layer(self._viewer, TISSUE) is not self._layer:
            self._save_edit()
            self._detach_layer()

    def _save_edit(self) -> None:
        if self._layer is not None and (plane := self._annotation_layer.plane) is not None:
            data = self._layer.data
            axes = plane.transform.axes
            index = tuple(slice(None) if axis in axes else 0 for axis in range(data.ndim))
            with self._model.runner.report_errors():
                self._model.save_correction(data[index] != 0)
