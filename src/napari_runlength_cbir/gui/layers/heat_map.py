"""The layers that display a heat map, the marks on it, and suggested labels."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress

import numpy as np
from napari.layers import Image, Labels, Layer, Points
from napari.utils import Colormap
from napari.utils.events import Event
from numpy.typing import NDArray

from ...errors import CbirError
from ...mapping.heat_colors import HEAT_COLORS, HEAT_OPACITY, HEAT_STOPS
from ...mapping.maps import HeatMap, LabelMap
from ..models.annotations import AnnotationModel
from ..models.connections import connect_event
from ..models.heat_map import HeatMapModel, Mark
from ..models.selection import WHOLE_IMAGE
from ..models.store import StoreModel
from ..models.task_runner import ErrorHandler
from .codes import CODES, ERROR, create_label_colormap
from .layer_selection import LayerSelection
from .mouse_events import LEFT_BUTTON, MouseEvent, get_plane_position, is_click
from .planes import Plane
from .roles import ANNOTATIONS, find_layer, hide_layers, move_layer_above, set_layer_data
from .transforms import Matrix

HEAT, MARKS, SUGGESTED = "heat", "marks", "suggested"

_COLORMAP = Colormap(np.array(HEAT_COLORS), controls=np.array(HEAT_STOPS), name="similarity")
_MARK_RADIUS = 9  # screen pixels
_MAX_UPSAMPLED_CELLS = 250_000


class HeatMapLayers:
    """Displays a `HeatMapModel` on the image that it was requested for, and takes its marks.

    Parameters
    ----------
    selection, annotation, model
        The source of the image and regions, of the class colours, and of the map.

    Attributes
    ----------
    plane, layer
        The plane of the latest request, and the layer of its result. Each may be None.
    """

    def __init__(
        self, selection: LayerSelection, annotation: AnnotationModel, model: HeatMapModel
    ) -> None:
        self._viewer, self._selection = selection.viewer, selection
        self._annotation, self._model = annotation, model
        self.plane: Plane | None = None
        self.layer: Layer | None = None
        self._matrix: Matrix = np.eye(3)
        self._should_reveal = False
        self._connections = ExitStack()
        for emitter, callback in (
            (model.map_requested, self._on_map_requested),
            (model.result_changed, self._show_result),
            (model.threshold_changed, self._on_threshold_changed),
            (model.marks_changed, self._show_marks),
            (model.result_accepted, self.hide_map),
            (annotation.classes_changed, self._apply_class_colors),
            (selection.plane_changed, self._on_plane_changed),
            (self._viewer.layers.events.removed, self._on_layer_removed),
        ):
            connect_event(self._connections, emitter, callback)
        self._viewer.mouse_drag_callbacks.append(self._on_mouse_pressed)
        self._connections.callback(self._viewer.mouse_drag_callbacks.remove, self._on_mouse_pressed)

    @property
    def is_refining(self) -> bool:
        """Whether clicks add marks, which they do while the heat map is the active layer."""
        return self._model.can_refine and self._viewer.layers.selection.active is self.layer

    def is_on_selected_plane(self) -> bool:
        """Return whether the map belongs to the plane that is selected and displayed."""
        with suppress(CbirError):
            return self._selection.get_plane().has_same_pixels(self.plane)
        return False

    def find_regions(self) -> None:
        """Map the selected region or, without one, the annotations of the active class."""
        plane, load_regions = self._selection.get_plane(), None
        if self._selection.region_source != WHOLE_IMAGE:
            load_regions = self._selection.get_region_loader(plane)
        self._model.view_box = plane.transform.compute_view_box(self._viewer, plane.shape)
        self._model.find_regions(plane.open_source, load_regions)
        self.plane = plane

    def suggest_labels(self, store: StoreModel, on_error: ErrorHandler | None = None) -> None:
        """Label the selected image from `store`. `on_error` receives a failure."""
        plane = self._selection.get_plane()
        self._model.view_box = plane.transform.compute_view_box(self._viewer, plane.shape)
        self._model.suggest_labels(plane.open_source, store, on_error)
        self.plane = plane

    def update_view(self) -> None:
        """Move an unfinished computation to the part of the image that is on the canvas."""
        if self.plane and self.plane.is_in_viewer(self._viewer):
            transform = self.plane.get_current_transform(self._viewer)
            self._model.view_box = transform.compute_view_box(self._viewer, self.plane.shape)
            self._model.prioritize_view()

    def hide_map(self) -> None:
        """Hide the map and its marks."""
        hide_layers(self._viewer, HEAT, MARKS, SUGGESTED)

    def close(self) -> None:
        """Disconnect from the viewer and the models."""
        self._connections.close()

    def _on_map_requested(self) -> None:
        self._should_reveal = True

    def _show_result(self) -> None:
        result, plane = self._model.result, self.plane
        if result is None or plane is None:
            return self.hide_map()
        self._matrix = plane.get_current_transform(self._viewer).matrix
        roles = (CODES, ERROR, ANNOTATIONS) if self.is_on_selected_plane() else (CODES, ERROR)
        overlays = filter(None, (find_layer(self._viewer, role) for role in roles))
        above = max([*plane.choice.layers, *overlays], key=self._viewer.layers.index)
        self.layer = None  # a layer that is replaced has not been removed by the user
        self.layer = layer = _set_map_data(self._selection, plane, result, above)
        if isinstance(result, HeatMap):
            layer.contrast_limits = (0, 2 * self._model.threshold)
        else:
            with self._model.runner.report_errors():
                self._annotation.add_missing_classes(dict.fromkeys(result.names))
            self._apply_class_colors()
        if self._should_reveal:  # only once, so that the user can hide a map that is still growing
            self._should_reveal, layer.visible = False, True
        if (marks := find_layer(self._viewer, MARKS)) is not None:
            move_layer_above(self._viewer, marks, layer)
        return None

    def _apply_class_colors(self) -> None:
        result, classes = self._model.result, self._annotation.classes
        if isinstance(result, LabelMap) and self.layer is not None:
            colors = [classes[n].color if n in classes else (128,) * 3 for n in result.names]
            self.layer.colormap = create_label_colormap(np.array(colors, np.uint8))
            self.layer.features = {"class": ["", *result.names]}

    def _on_threshold_changed(self) -> None:
        if isinstance(self._model.result, HeatMap) and self.layer is not None:
            # The colormap has its step in the middle, so this needs no pass over the map.
            self.layer.contrast_limits = (0, 2 * self._model.threshold)
            self.layer.visible = True

    def _show_marks(self) -> None:
        marks, plane = self._model.marks, self.plane
        if not marks or plane is None:
            return hide_layers(self._viewer, MARKS)
        points = np.zeros((len(marks), plane.layer.ndim))
        points[:, plane.transform.axes] = np.array([mark[:2] for mark in marks]) - 0.5
        initial = {"name": "Marks", "canvas_size_limits": (2, 18), "ndim": plane.layer.ndim}
        properties = {"initial_properties": initial, "above": self.layer, **plane.get_placement()}
        layer = set_layer_data(self._viewer, MARKS, Points, points, **properties)
        layer.editable, layer.visible, layer.selected_data = False, True, set()
        layer.size = max(plane.shape) / 30  # so that the upper size limit applies in most views
        layer.symbol = ["cross" if mark.relevant else "x" for mark in marks]
        layer.face_color = ["white" if mark.relevant else "black" for mark in marks]
        layer.border_color = ["black" if mark.relevant else "white" for mark in marks]
        return None

    def _on_mouse_pressed(self, _: object, event: MouseEvent) -> Iterator[None]:
        if not (self.is_refining and (plane := self.plane)):
            return
        is_relevant = event.button == LEFT_BUTTON and "Shift" not in event.modifiers
        if not (yield from is_click(event)) or self._viewer.dims.ndisplay != 2:
            return
        transform = plane.get_current_transform(self._viewer)
        if (transform.index, transform.axes) == (plane.transform.index, plane.transform.axes):
            mark = Mark(*get_plane_position(self._viewer, transform, event), is_relevant)
            self._model.toggle_mark(mark, _MARK_RADIUS / transform.compute_zoom(self._viewer))

    def _on_plane_changed(self) -> None:
        """Keep the map on its image when that moves, and clear it when the pixels change."""
        if (plane := self.plane) is None or not plane.is_in_viewer(self._viewer):
            return
        with suppress(CbirError):  # a slider has left the image
            if not plane.is_same_image(Plane(self._viewer, plane.choice)):
                self._clear_map()
            elif not np.allclose(plane.get_current_transform(self._viewer).matrix, self._matrix):
                self._show_result()

    def _on_layer_removed(self, event: Event) -> None:
        if self.plane and event.value in (self.layer, *self.plane.choice.layers):
            self._clear_map()

    def _clear_map(self) -> None:
        self.plane = self.layer = None
        self._model.clear_map()


def _set_map_data(
    selection: LayerSelection, plane: Plane, result: HeatMap | LabelMap, above: Layer
) -> Layer:
    """Put a map into its layer, on a grid that ends exactly at the edge of the image."""
    is_heat_map = isinstance(result, HeatMap)
    cells = result.similarity if isinstance(result, HeatMap) else result.labels
    data = _resample_to_image(cells, result.step, plane.shape)
    properties = plane.get_placement(step=np.divide(plane.shape, data.shape))
    initial: dict[str, object] = {"name": "Suggested labels", "opacity": 0.5}
    if is_heat_map:
        properties["rgb"] = False
        initial = {"name": "Heat map", "opacity": HEAT_OPACITY, "contrast_limits": (0, 2)}
        initial |= {"colormap": _COLORMAP, "interpolation2d": "linear"}
    role, layer_type = (HEAT, Image) if is_heat_map else (SUGGESTED, Labels)
    properties |= {"initial_properties": initial, "above": above}
    layer = set_layer_data(
        selection.viewer, role, layer_type, plane.embed_array(data), **properties
    )
    layer.editable = is_heat_map
    return layer


def _resample_to_image[T: np.generic](
    cells: NDArray[T], step: float, shape: tuple[int, int]
) -> NDArray[T]:
    """Resample cells of `step` pixels, whose last ones may overhang, to span exactly `shape`."""
    from scipy.ndimage import affine_transform

    if tuple(np.multiply(cells.shape, step)) == shape:
        return cells
    output_shape = np.multiply(cells.shape, 4 if cells.size <= _MAX_UPSAMPLED_CELLS else 1)
    scales = np.divide(shape, output_shape) / step
    order = int(cells.dtype.kind == "f")
    return np.asarray(
        affine_transform(cells, scales, (scales - 1) / 2, output_shape, order=order, mode="nearest")
    )
