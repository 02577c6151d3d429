"""The Annotations layer: a view of the selected image's `AnnotationSet`."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress

import numpy as np
from napari.layers import Labels, Layer
from psygnal import Signal

from ...annotations.history import AnnotationChange
from ...errors import CbirError
from ..models.annotations import AnnotationModel
from ..models.connections import connect_event
from ..models.task_runner import Dispatch
from .annotation_raster import (
    AnnotationLevel,
    OverlayPath,
    build_annotation_pyramid,
    build_class_properties,
)
from .layer_order import place_over_image
from .layer_selection import LayerSelection
from .planes import Plane, get_pixel_size_override
from .roles import ANNOTATIONS, find_layer, remove_layer, set_layer_data, update_properties


class AnnotationLayer:
    """Opens the selected plane in the model, and displays its annotations.

    The layer is created once the image has annotations, or a tool needs it. Removing it loses
    nothing.

    Parameters
    ----------
    selection, model
        The source of the plane, and of its annotations.
    dispatch
        Queues a call for the main thread.

    Attributes
    ----------
    plane
        The plane that the model has loaded or is loading.
    """

    layer_changed = Signal()
    """The layer was created, or its data was replaced."""
    placement_changed = Signal()
    """The image was moved, scaled or rotated, or was made visible."""

    def __init__(
        self, selection: LayerSelection, model: AnnotationModel, dispatch: Dispatch
    ) -> None:
        self.viewer, self._selection, self._model = selection.viewer, selection, model
        self._dispatch = dispatch
        self.plane: Plane | None = None
        self._levels: list[AnnotationLevel] = []
        self._visible_values: set[int] = set()
        self._connections, self._image_connections = ExitStack(), ExitStack()
        for signal, callback in (
            (selection.plane_changed, self._on_plane_changed),
            (model.image_changed, self._on_image_changed),
            (model.edited, self._on_edited),
            (model.classes_changed, self._on_classes_changed),
        ):
            connect_event(self._connections, signal, callback)
        self._on_plane_changed()

    def get_layer(self) -> Layer | None:
        """Return the layer, if it is in the viewer and displays the model's annotations."""
        return find_layer(self.viewer, ANNOTATIONS) if self._levels else None

    def is_image_visible(self) -> bool:
        """Return whether any layer of the image is visible."""
        return self.plane is not None and any(layer.visible for layer in self.plane.choice.layers)

    def show_layer(self) -> Layer:
        """Return the layer, after creating it or making it visible if necessary."""
        source, annotations = self._model.get_image()
        assert self.plane is not None
        if (layer := self.get_layer()) is None:
            self._levels = build_annotation_pyramid(annotations, source.shape, source)
            self._visible_values = {
                record.value for record in annotations.classes if record.visible
            }
            properties = build_class_properties(annotations.classes)
            layer = set_layer_data(
                self.viewer,
                ANNOTATIONS,
                Labels,
                self.plane.embed_array(self._levels),
                initial_properties={"name": "Annotations", "opacity": 1},
                **properties,
                **self.plane.get_placement(),
            )
            self.layer_changed.emit()
        place_over_image(self.viewer, layer, self.plane.choice)
        update_properties(layer, {"visible": True})
        return layer

    def set_overlay(self, paths: Sequence[OverlayPath]) -> None:
        """Draw `paths` over the annotations, in place of the previous ones."""
        if self._levels and (paths or self._levels[0].overlay):
            for level in self._levels:
                level.overlay = paths
            self._refresh_layer()

    def close(self) -> None:
        """Disconnect from the models. The layer remains as a static view."""
        self.set_overlay(())
        self._connections.close()
        self._image_connections.close()

    def _on_plane_changed(self) -> None:
        previous, self.plane = self.plane, None
        with suppress(CbirError):  # no image, or a slider has left it
            self.plane = self._selection.get_plane()
        if self.plane is None or not self.plane.has_same_pixels(previous):
            self._image_connections.close()
            for layer in self.plane.choice.layers if self.plane else ():
                connect_event(self._image_connections, layer.events.visible, self._on_image_toggled)
            self._model.open_image(self.plane.open_source if self.plane else None)
        elif previous and not np.array_equal(
            self.plane.transform.matrix, previous.transform.matrix
        ):
            if (layer := self.get_layer()) is not None:
                update_properties(layer, self.plane.get_placement())
            self.placement_changed.emit()

    def _on_image_toggled(self, _: object) -> None:
        if self.is_image_visible() and (layer := self.get_layer()) is not None:
            layer.visible = True
            self.placement_changed.emit()

    def _on_image_changed(self) -> None:
        self._levels = []
        layer, annotations = find_layer(self.viewer, ANNOTATIONS), self._model.annotations
        if annotations is None or self.plane is None:
            if layer is not None:
                layer.visible = False
                # The layer list may be in the middle of removing the image.
                self._dispatch(self._remove_unused_layer)
        elif not self._synchronize_pixel_size(self.plane) and (layer or len(annotations)):
            # Over a hidden image, the annotations would seem to belong to another.
            self.show_layer().visible = self.is_image_visible()

    def _remove_unused_layer(self) -> None:
        if self._selection.image is None:
            remove_layer(self.viewer, ANNOTATIONS)

    def _synchronize_pixel_size(self, plane: Plane) -> bool:
        """Save the pixel size that the user set, or restore it. Return whether that reloads."""
        database, image_id = self._model.autosave.get_database(), self._model.image_id
        mpp = get_pixel_size_override(plane.layer)
        with self._model.runner.report_errors():
            saved_mpp = database.get_metadata(image_id).get("mpp")
            if mpp is not None and mpp != saved_mpp:
                database.set_metadata(image_id, mpp=mpp)
            elif mpp is None and isinstance(saved_mpp, int | float):
                self._selection.set_pixel_size(saved_mpp)
        return self._model.annotations is None

    def _on_edited(self, change: AnnotationChange) -> None:
        for level in self._levels:
            level.invalidate_box(change.box)
            level.overlay = ()
        if self.get_layer() is not None:
            self._refresh_layer()
        if change.added:
            self.show_layer()

    def _on_classes_changed(self) -> None:
        visible_values = {record.value for record in self._model.classes if record.visible}
        if visible_values != self._visible_values:
            self._visible_values = visible_values
            for level in self._levels:
                level.invalidate_box(None)
        if (layer := self.get_layer()) is not None:
            update_properties(layer, build_class_properties(self._model.classes))

    def _refresh_layer(self) -> None:
        if (layer := self.get_layer()) is not None:
            layer.refresh(thumbnail=False, extent=False, highlight=False)
