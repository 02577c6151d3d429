"""The Prediction layer: a view of the live segmentation."""

from contextlib import ExitStack
from math import ceil, floor, log2
from typing import Any, Self

import numpy as np
from napari.layers import Labels, Layer
from napari.utils import CyclicLabelColormap
from napari.utils.events import Event
from numpy.typing import DTypeLike, NDArray

from ...images.pyramid import LazyLevel
from ...segmentation.segmentation import Segmentation
from ..models.annotations import AnnotationModel
from ..models.connections import connect_event
from ..models.prediction_raster import PredictionRaster, View
from ..models.segmentation import SegmentationModel
from ..models.task_runner import Dispatch
from .annotation_layer import AnnotationLayer
from .annotation_raster import THUMBNAIL_LEVEL_SIZE
from .layer_order import place_over_image
from .pyramids import list_downsamples
from .roles import PREDICTION, find_layer, remove_layer, set_layer_data, update_properties

_OUTLINE_WIDTH = 2


class PredictionLevel(LazyLevel):
    """One level of the displayed prediction. Outside the view it has the overview's resolution.

    Attributes
    ----------
    segmentation
        The exact result, for export.
    """

    def __init__(self, raster: PredictionRaster, downsample: int) -> None:
        super().__init__([ceil(size / downsample) for size in raster.shape], np.uint8)
        self.raster, self._downsample = raster, downsample
        self.segmentation: Segmentation | None = None

    def read_block(self, top: int, bottom: int, left: int, right: int) -> NDArray[np.uint8]:
        """Return a block of class values. See `LazyLevel.read_block`."""
        return self.raster.read_labels((top, left, bottom - top, right - left), self._downsample)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        """Return the exact result. napari displays slices, but saves and converts whole levels."""
        return np.asarray(self[:] if self.segmentation is None else self.segmentation.labels, dtype)

    def __deepcopy__(self, memo: object) -> Self:
        return self


class PredictionLayer:
    """Displays a `SegmentationModel`, and tells it what is on the canvas.

    Parameters
    ----------
    annotation_view
        Supplies the plane. The prediction lies under its layer.
    annotation, model
        The source of the class colours, and of the prediction.
    dispatch
        Queues a call for the main thread.
    """

    def __init__(
        self,
        annotation_view: AnnotationLayer,
        annotation: AnnotationModel,
        model: SegmentationModel,
        dispatch: Dispatch,
    ) -> None:
        self._annotation_view, self._annotation, self._model = annotation_view, annotation, model
        self._viewer, self._dispatch = annotation_view.viewer, dispatch
        self._levels: list[PredictionLevel] = []
        self._classes: object = None
        self._connections, self._layer_connections = ExitStack(), ExitStack()
        camera = self._viewer.scene.camera
        for emitter, callback in (
            (model.raster_changed, self._on_raster_changed),
            (model.display.events, self._apply_display),
            (annotation.classes_changed, self._apply_colors),
            (annotation.image_changed, self._update_view),
            (annotation_view.placement_changed, self._on_placement_changed),
            (camera.events.center, self._update_view),
            (camera.events.zoom, self._update_view),
            (self._viewer.canvas.events.size, self._update_view),
            (self._viewer.layers.events.removed, self._on_layer_removed),
        ):
            connect_event(self._connections, emitter, callback)

    def close(self) -> None:
        """Disconnect from the models. The layer remains as a static view."""
        self._connections.close()
        self._layer_connections.close()

    def _get_layer(self) -> Layer | None:
        return find_layer(self._viewer, PREDICTION) if self._levels else None

    def _update_view(self, *_: object) -> None:
        view = None
        if (plane := self._annotation_view.plane) and self._annotation.source:
            transform = plane.transform
            if plane.is_in_viewer(self._viewer):
                transform = plane.get_current_transform(self._viewer)
            if box := transform.compute_view_box(self._viewer, plane.shape):
                view = View(box, 2 ** max(0, floor(-log2(transform.compute_zoom(self._viewer)))))
        self._model.set_view(view)

    def _on_raster_changed(self) -> None:
        raster, plane = self._model.raster, self._annotation_view.plane
        if raster is None or plane is None:
            self._levels = []
            if (layer := find_layer(self._viewer, PREDICTION)) is not None:
                layer.visible = False
                self._dispatch(self._remove_unused_layer)
            return
        layer = self._get_layer()
        if layer is None or self._levels[0].raster is not raster:
            downsamples = list_downsamples(raster.shape, THUMBNAIL_LEVEL_SIZE)
            levels, self._classes = (
                [PredictionLevel(raster, factor) for factor in downsamples],
                None,
            )
            self._levels = []
            layer = set_layer_data(
                self._viewer,
                PREDICTION,
                Labels,
                plane.embed_array(levels),
                initial_properties={"name": "Prediction"},
                **plane.get_placement(),
            )
            self._levels = levels
            self._layer_connections.close()
            for emitter in (layer.events.visible, layer.events.opacity):
                connect_event(self._layer_connections, emitter, self._on_layer_control_changed)
            place_over_image(self._viewer, layer, plane.choice)
            self._apply_display()
        self._levels[0].segmentation = self._model.segmentation
        if not self._apply_colors():
            layer.refresh(thumbnail=False, extent=False, highlight=False)

    def _remove_unused_layer(self) -> None:
        if self._annotation_view.plane is None:
            remove_layer(self._viewer, PREDICTION)

    def _apply_colors(self) -> bool:
        """Update the colormap if a class has changed, and return whether one has."""
        segmentation, layer = self._model.segmentation, self._get_layer()
        if segmentation is None or layer is None:
            return False
        classes = {
            record.value: (record.name, record.color, True) for record in segmentation.classes
        }
        classes |= {e.value: (e.name, e.color, e.visible) for e in self._annotation.classes}
        if classes == self._classes:
            return False
        self._classes, colors = classes, np.zeros((256, 4))
        for value, (_, color, is_visible) in classes.items():
            colors[value] = (*np.divide(color, 255), is_visible)
        layer.features = {"index": [0, *classes], "class": ["", *(c[0] for c in classes.values())]}
        layer.colormap = CyclicLabelColormap(colors=colors)
        return True

    def _apply_display(self, *_: object) -> None:
        if (layer := self._get_layer()) is not None:
            display = self._model.display
            is_visible = display.visible and self._annotation_view.is_image_visible()
            contour = _OUTLINE_WIDTH * display.outlined
            update_properties(layer, {"contour": contour, "opacity": display.opacity})
            update_properties(layer, {"visible": is_visible})

    def _on_layer_control_changed(self, event: Event) -> None:
        if (layer := self._get_layer()) is not None and self._annotation_view.is_image_visible():
            setattr(self._model.display, event.type, getattr(layer, event.type))

    def _on_layer_removed(self, _: Event) -> None:
        if self._levels and self._get_layer() is None:
            self._levels = []
            self._model.display.visible = False
            self._model.update_prediction()

    def _on_placement_changed(self) -> None:
        if (layer := self._get_layer()) is not None and self._annotation_view.plane:
            update_properties(layer, self._annotation_view.plane.get_placement())
        self._apply_display()
        self._update_view()
