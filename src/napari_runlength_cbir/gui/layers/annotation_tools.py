"""The mouse and the keys of the Annotations layer."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial

import numpy as np
from napari.components.overlays import BrushCircleOverlay
from napari.layers import Layer
from napari.utils.events import Event

from ..models.annotations import AnnotationModel
from ..models.connections import connect_event
from ..models.task_runner import TaskRunner
from ..models.tools import TOOL_KEYS, Tool, ToolModel, is_class_key
from .annotation_layer import AnnotationLayer
from .annotation_raster import EDGE, WHITE, OverlayPath
from .layer_order import bring_image_to_front
from .mouse_events import LEFT_BUTTON, DoubleClickGuard, MouseEvent, get_plane_position, pan_camera
from .roles import ANNOTATIONS, find_layer, update_properties

_BRUSH_SIZE_FACTOR = 1.3
_MARKER_RADIUS = 40  # screen pixels
_CURSORS = {Tool.BRUSH: "circle", Tool.ERASER: "circle", Tool.OUTLINE: "cross"}
_HELP = "hold <space> or drag with the right button to pan"


class AnnotationTools:
    """Binds a `ToolModel` to the layer, which is the active one while a drawing tool is.

    The keys are bound to that layer alone, so they replace none of the viewer's.

    Parameters
    ----------
    view, model, tools
        The layer, its annotations and the tool settings.
    runner
        Displays errors as its status.
    extra_keys
        Further callbacks by key.
    """

    def __init__(
        self,
        view: AnnotationLayer,
        model: AnnotationModel,
        tools: ToolModel,
        runner: TaskRunner,
        extra_keys: Mapping[str, Callable[[], object]],
    ) -> None:
        self._view, self._model, self._tools, self._runner = view, model, tools, runner
        self._viewer, self._extra_keys = view.viewer, extra_keys
        self._is_space_held, self._double_click_guard = False, DoubleClickGuard(self._viewer)
        self._points: list[tuple[float, float]] = []
        self._connections = ExitStack()
        for emitter, callback in (
            (view.layer_changed, self._bind_layer),
            (model.classes_changed, self._bind_layer),
            (model.image_changed, self._on_image_changed),
            (tools.tool_changed, self._on_tool_changed),
            (tools.brush_size_changed, self._update_cursor),
            (tools.selection_changed, self._show_selection),
            (self._viewer.scene.camera.events.zoom, self._update_cursor),
            (self._viewer.layers.selection.events.active, self._update_cursor),
        ):
            connect_event(self._connections, emitter, callback)
        for overlay in self._viewer.canvas.overlays.values():
            if isinstance(overlay, BrushCircleOverlay):
                overlay.box = False  # napari would draw a dark square inside the brush

    def show_marker(self, point: tuple[float, float]) -> None:
        """Draw a ring around the level-0 (y, x) `point`, until the next edit or gesture."""
        angles = np.linspace(0, 2 * np.pi, 48)
        offsets = np.column_stack([np.sin(angles), np.cos(angles)]) * _MARKER_RADIUS
        self._view.show_layer()
        self._view.set_overlay([OverlayPath(point + offsets / self._get_zoom(), 0, WHITE)])

    def is_layer_active(self) -> bool:
        """Return whether the layer receives the mouse and the keys."""
        layer = self._view.get_layer()
        return layer is not None and layer is self._viewer.layers.selection.active

    def close(self) -> None:
        """Disconnect from the models, and return the layer to panning."""
        self._connections.close()
        self._double_click_guard.set_enabled(False)
        if (layer := find_layer(self._viewer, ANNOTATIONS)) is not None:
            layer.keymap, layer.mouse_pan, layer.cursor = {}, True, "standard"
            if self._on_mouse_pressed in layer.mouse_drag_callbacks:
                layer.mouse_drag_callbacks.remove(self._on_mouse_pressed)

    def _bind_layer(self) -> None:
        if (layer := self._view.get_layer()) is None:
            return
        model, tools = self._model, self._tools
        class_values = {c.key: c.value for c in model.classes if c.key and is_class_key(c.key)}
        callbacks: dict[str, Callable[[], object]] = {
            **{key: partial(tools.activate_class, value) for key, value in class_values.items()},
            **{key: partial(tools.set_tool, tool) for tool, key in TOOL_KEYS.items()},
            "[": lambda: tools.set_brush_size(tools.brush_size / _BRUSH_SIZE_FACTOR - 0.5),
            "]": lambda: tools.set_brush_size(tools.brush_size * _BRUSH_SIZE_FACTOR),
            "Control-Z": model.undo_edit,
            "Control-Shift-Z": model.redo_edit,
            "Delete": tools.delete_selection,
            "Backspace": tools.delete_selection,
            "Escape": self._cancel_gesture,
            **self._extra_keys,
        }

        def hold_to_pan(_: Layer) -> Iterator[None]:
            self._set_space_held(True)
            yield
            self._set_space_held(False)

        handlers = {
            key: partial(self._call_key_callback, callback) for key, callback in callbacks.items()
        }
        layer.keymap = {**handlers, "Space": hold_to_pan}
        if self._on_mouse_pressed not in layer.mouse_drag_callbacks:
            layer.mouse_drag_callbacks.append(self._on_mouse_pressed)
            connect_event(self._connections, layer.events.brush_size, self._on_layer_size_changed)
        self._update_cursor()

    def _on_layer_size_changed(self, event: Event) -> None:
        """Follow the brush size slider of napari's layer controls."""
        if event.source.brush_size != self._tools.brush_size:
            self._tools.set_brush_size(event.source.brush_size)

    def _call_key_callback(self, callback: Callable[[], object], _: Layer) -> None:
        with self._runner.report_errors():
            callback()

    def _set_space_held(self, is_held: bool) -> None:
        self._is_space_held = is_held
        self._update_cursor()

    def _on_image_changed(self) -> None:
        self._points = []

    def _on_tool_changed(self) -> None:
        if self._tools.tool is not Tool.PAN and self._view.plane and self._model.source:
            bring_image_to_front(self._viewer, self._view.plane.choice)
            self._viewer.layers.selection.active = self._view.show_layer()
        self._update_cursor()

    def _update_cursor(self, *_: object) -> None:
        is_active = self.is_layer_active()
        self._double_click_guard.set_enabled(is_active and self._tools.tool is not Tool.PAN)
        if not is_active or (layer := self._view.get_layer()) is None:
            return
        tool = Tool.PAN if self._is_space_held else self._tools.tool
        update_properties(layer, {"brush_size": self._tools.brush_size})
        layer.mouse_pan = tool is Tool.PAN
        layer.cursor_size = self._tools.brush_size / self._viewer.scene.camera.zoom
        layer.cursor = "pointing" if tool is Tool.SELECT else _CURSORS.get(tool, "standard")
        layer.help = self._viewer.help = "" if tool is Tool.PAN else _HELP

    def _get_zoom(self) -> float:
        assert self._view.plane is not None
        return self._view.plane.get_current_transform(self._viewer).compute_zoom(self._viewer)

    def _on_mouse_pressed(self, layer: Layer, event: MouseEvent) -> Iterator[None]:
        plane = self._view.plane
        if layer.mouse_pan or plane is None or self._viewer.dims.ndisplay != 2:
            return
        if event.button != LEFT_BUTTON:
            yield from pan_camera(self._viewer, event)
            return
        transform, zoom = plane.get_current_transform(self._viewer), self._get_zoom()
        points = self._points = []
        # `_points` is replaced when the gesture is cancelled, or another image is selected.
        while event.type != "mouse_release" and points is self._points:
            points.append(get_plane_position(self._viewer, transform, event))
            self._tools.track_gesture(points[-1], zoom)
            self._show_gesture(zoom)
            yield
        if points is self._points:
            points.append(get_plane_position(self._viewer, transform, event))
            with self._runner.report_errors():
                self._tools.apply_gesture(points, zoom)
            self._show_selection()  # clears the gesture, unless an edit has done so
        self._tools.gesture_ended.emit()

    def _show_gesture(self, zoom: float) -> None:
        tool, active_class = self._tools.tool, self._model.active_class
        value = WHITE if tool is Tool.ERASER or not active_class else active_class.value + EDGE
        radius = 0 if tool is Tool.OUTLINE else self._tools.compute_radius(zoom)
        if tool is not Tool.SELECT:
            self._view.set_overlay([OverlayPath(np.array(self._points), radius, value)])

    def _cancel_gesture(self) -> None:
        self._points = []
        self._view.set_overlay(())
        self._tools.clear_selection()

    def _show_selection(self) -> None:
        import shapely

        paths = []
        if (selected := self._tools.selected_object) is not None:
            parts = shapely.get_parts(selected.geometry)
            lines = shapely.get_rings(parts) if selected.geometry.area else parts
            paths = [OverlayPath(shapely.get_coordinates(e)[:, ::-1], 0, WHITE) for e in lines]
        self._view.set_overlay(paths)
