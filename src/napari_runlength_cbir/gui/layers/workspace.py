"""The models of the annotation workspace, bound to the layers of one viewer."""

from contextlib import ExitStack

from napari.layers import Layer
from napari.utils.events import Event

from ..models.annotation_actions import import_annotations
from ..models.annotations import AnnotationModel
from ..models.connections import connect_event
from ..models.heat_map import HeatMapModel
from ..models.segmentation import SegmentationModel
from ..models.task_runner import Dispatch, TaskRunner
from ..models.tissue import TissueModel
from ..models.tools import PREDICTION_KEY, UNCERTAIN_KEY, Tool, ToolModel
from .annotation_layer import AnnotationLayer
from .annotation_raster import AnnotationLevel
from .annotation_tools import AnnotationTools
from .heat_map import HeatMapLayers
from .image_choices import is_image_layer
from .layer_selection import LayerSelection
from .planes import get_layer_levels, get_layer_path
from .prediction_layer import PredictionLayer
from .roles import PREDICTION, get_layer_role, preserve_selection
from .tissue_layer import TissueLayer
from .transforms import center_camera

_MIN_REVIEW_SIZE = 256
_REVIEW_SIZE_UM, _REVIEW_SIZE_PIXELS = 800, 1500


class Workspace:
    """Owns the annotation, tool, segmentation and heat map models, and their layers.

    Parameters
    ----------
    selection
        Supplies the viewer and its selected image.
    dispatch
        Queues a call for the main thread.

    Attributes
    ----------
    runner
        Runs imports, exports and other edits, and holds the workspace's status line.
    """

    def __init__(self, selection: LayerSelection, dispatch: Dispatch) -> None:
        self._viewer, self._dispatch = selection.viewer, dispatch
        self.runner = TaskRunner(dispatch)
        self.annotation = annotation = AnnotationModel(dispatch)
        self.tools = ToolModel(annotation)
        self.segmentation = SegmentationModel(annotation, dispatch)
        self.tissue = TissueModel(annotation, dispatch)
        self.heat_map = HeatMapModel(annotation, self.tissue, dispatch)
        self.annotation_layer = view = AnnotationLayer(selection, annotation, dispatch)
        keys = {PREDICTION_KEY: self.toggle_prediction, UNCERTAIN_KEY: self.go_to_uncertain_point}
        self.annotation_tools = AnnotationTools(view, annotation, self.tools, self.runner, keys)
        self.heat_map_layers = HeatMapLayers(selection, annotation, self.heat_map)
        self._prediction_layer = PredictionLayer(view, annotation, self.segmentation, dispatch)
        self.tissue_layer = TissueLayer(self._viewer, view, self.tissue, dispatch)
        self._connections, self._is_image_new = ExitStack(), False
        for emitter, callback in (
            (self._viewer.layers.events.inserted, self._schedule_import),
            (annotation.image_changed, self._schedule_import),
            (self._viewer.layers.events.inserted, self._on_layer_inserted),
            (annotation.image_changed, self._activate_restored_annotations),
            (annotation.history_changed, self._clear_status),
            (self.runner.busy_changed, self._schedule_import),
            (self.tools.gesture_moved, self.segmentation.prepare_for_edit),
            (self.tools.gesture_ended, self.segmentation.resume_prediction),
            (self.tissue.correction_changed, self._on_tissue_corrected),
            (self.heat_map.map_requested, self._clear_marker),
            (self.heat_map.result_changed, self._on_heat_map_changed),
        ):
            connect_event(self._connections, emitter, callback)

    def toggle_prediction(self) -> None:
        """Hide the prediction, or show it."""
        self.segmentation.display.visible = not self.segmentation.display.visible

    def go_to_uncertain_point(self) -> None:
        """Centre the camera on the next point where a stroke would help most, and circle it."""
        point, plane = self.segmentation.find_next_uncertain_point(), self.annotation_layer.plane
        assert plane is not None
        transform, mpp = (
            plane.get_current_transform(self._viewer),
            self.annotation.get_image()[0].mpp,
        )
        center_camera(self._viewer, transform.to_world((point[0] - 0.5, point[1] - 0.5)))
        # Zoom in until the texture is recognizable, but never out.
        size = max(_REVIEW_SIZE_UM / mpp, _MIN_REVIEW_SIZE) if mpp else _REVIEW_SIZE_PIXELS
        zoom = min(self._viewer.canvas.viewbox_size(self._viewer.layers)) / size
        self._viewer.scene.camera.zoom *= max(zoom / transform.compute_zoom(self._viewer), 1)
        self.annotation_tools.show_marker(point)

    def close(self) -> None:
        """Disconnect from the viewer, stop the tasks, and save any edit that is not saved yet."""
        self._connections.close()
        for component in (
            self.runner,
            self.heat_map.runner,
            self.heat_map_layers,
            self.tissue_layer,
            self.tissue,
            self._prediction_layer,
            self.segmentation,
            self.annotation_tools,
            self.annotation_layer,
            self.annotation,
        ):
            component.close()

    def _on_layer_inserted(self, event: Event) -> None:
        layer = event.value
        if get_layer_role(layer) == PREDICTION:
            layer.bind_key(PREDICTION_KEY, lambda _: self.toggle_prediction())
        self._is_image_new |= is_image_layer(layer) and get_layer_role(layer) is None

    def _activate_restored_annotations(self) -> None:
        """Select the Annotations layer of a newly opened image, so that its keys work."""
        if (annotations := self.annotation.annotations) is None:
            return
        is_image_new, self._is_image_new = self._is_image_new, False
        selection = self._viewer.layers.selection
        is_in_use = len(annotations) or self.segmentation.segmenter is not None
        if is_image_new and is_in_use and all(map(is_image_layer, selection)):
            self.tools.set_tool(Tool.PAN)  # a drag on a new slide must not paint
            selection.active = self.annotation_layer.show_layer()

    def _clear_marker(self) -> None:
        self.tools.clear_selection()
        self.annotation_layer.set_overlay(())

    def _clear_status(self) -> None:
        self.runner.set_status("")

    def _on_tissue_corrected(self) -> None:
        self.segmentation.set_tissue_mask(self.tissue.correction)

    def _on_heat_map_changed(self) -> None:
        if self.heat_map.result is not None and self.heat_map_layers.is_on_selected_plane():
            layer = self.heat_map_layers.layer
            if layer is not None and layer.visible and self.segmentation.segmentation is not None:
                self.segmentation.display.visible = False  # it would cover the map

    def _schedule_import(self, *_: object) -> None:
        if any(map(_is_opened_annotation_file, self._viewer.layers)):
            self._dispatch(self._import_opened_file)

    def _import_opened_file(self) -> None:
        """Replace a layer from napari's File > Open by an import into the selected image."""
        layer = next(filter(_is_opened_annotation_file, self._viewer.layers), None)
        if layer is None or self.annotation.source is None or self.runner.is_busy:
            return
        path = get_layer_path(layer)
        assert path is not None
        with preserve_selection(self._viewer):
            self._viewer.layers.remove(layer)
        import_annotations(self.annotation, self.runner, path)


def _is_opened_annotation_file(layer: Layer) -> bool:
    return (
        get_layer_role(layer) is None
        and getattr(layer, "multiscale", False)
        and isinstance(get_layer_levels(layer)[0], AnnotationLevel)
        and get_layer_path(layer) is not None
    )
