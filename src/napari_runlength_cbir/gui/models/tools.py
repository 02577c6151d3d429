"""The drawing tools, which turn pointer gestures into edits."""

from collections.abc import Sequence
from enum import StrEnum
from math import ceil

from psygnal import Signal

from ...annotations.objects import AnnotationObject
from ...errors import CbirError
from .annotations import AnnotationModel

MIN_BRUSH_SIZE, MAX_BRUSH_SIZE = 2, 200
"""The range of the brush diameter, in screen pixels."""

_SELECTION_TOLERANCE = 4  # screen pixels


class Tool(StrEnum):
    """What a drag on the canvas does. The value is the text of the tool's button."""

    PAN = "Pan"
    BRUSH = "Brush"
    OUTLINE = "Outline"
    ERASER = "Eraser"
    SELECT = "Select"


TOOL_KEYS = {Tool.PAN: "Z", Tool.BRUSH: "B", Tool.OUTLINE: "O", Tool.ERASER: "E", Tool.SELECT: "S"}
PREDICTION_KEY, UNCERTAIN_KEY, HEAT_MAP_KEY = "C", "X", "N"
_RESERVED_KEYS = {*TOOL_KEYS.values(), PREDICTION_KEY, UNCERTAIN_KEY, HEAT_MAP_KEY, "V"}


def is_class_key(key: str) -> bool:
    """Return whether `key` is one ASCII digit or letter that no tool or action uses."""
    return len(key) == 1 and key.isascii() and key.isalnum() and key.upper() not in _RESERVED_KEYS


def parse_class_key(text: str) -> str | None:
    """Return `text` as the key of a class, or None if it is empty. Raise if it cannot be one."""
    key = text.strip().upper()
    if key and not is_class_key(key):
        reserved = ", ".join(sorted(_RESERVED_KEYS))
        raise CbirError(f"A class key must be one digit or letter except {reserved}, got {text!r}.")
    return key or None


class ToolModel:
    """The active tool and its settings.

    Parameters
    ----------
    annotation
        The model that the tools edit.

    Attributes
    ----------
    brush_size
        The diameter of the brush and the eraser in screen pixels, so it suits any zoom.
    selected_object
        The annotation that was clicked with the Select tool.
    """

    tool_changed = Signal()
    brush_size_changed = Signal()
    selection_changed = Signal()
    gesture_moved = Signal(tuple)
    """Emitted during a drag that will edit, with the level-0 box under the pointer."""
    gesture_ended = Signal()

    def __init__(self, annotation: AnnotationModel) -> None:
        self._annotation = annotation
        self.tool, self.brush_size = Tool.PAN, 14
        self.selected_object: AnnotationObject | None = None
        annotation.image_changed.connect(self.clear_selection)
        annotation.edited.connect(self.clear_selection)

    def set_tool(self, tool: Tool) -> None:
        """Activate `tool`. The signal is emitted even if it is already active."""
        self.tool = tool
        self.clear_selection()
        self.tool_changed.emit()

    def set_brush_size(self, size: float) -> None:
        """Set the brush diameter to `size` screen pixels, clipped to its range."""
        self.brush_size = min(max(round(size), MIN_BRUSH_SIZE), MAX_BRUSH_SIZE)
        self.brush_size_changed.emit()

    def activate_class(self, value: int) -> None:
        """Assign the class `value` to the selected annotation, or else start drawing with it."""
        self._annotation.select_class(value)
        if self.selected_object is not None:
            self._annotation.get_image()[1].update_object(self.selected_object.id, cls=value)
        else:
            self.set_tool(Tool.OUTLINE if self.tool is Tool.OUTLINE else Tool.BRUSH)

    def compute_radius(self, zoom: float) -> float:
        """Return the brush radius in level-0 pixels at `zoom` screen pixels per level-0 pixel."""
        return max(self.brush_size / zoom / 2, 0.75)  # the minimum covers a pixel's centre

    def track_gesture(self, point: tuple[float, float], zoom: float) -> None:
        """Report that a drag has reached the level-0 (y, x) `point`. See `apply_gesture`."""
        if self.tool not in (Tool.PAN, Tool.SELECT):
            radius = ceil(self.compute_radius(zoom))
            y, x = (int(coordinate) - radius for coordinate in point)
            self.gesture_moved.emit((y, x, 2 * radius, 2 * radius))

    def apply_gesture(self, points: Sequence[tuple[float, float]], zoom: float) -> None:
        """Apply the active tool along a drag.

        Parameters
        ----------
        points
            The level-0 (y, x) positions of the pointer. A click has one.
        zoom
            Screen pixels per level-0 pixel.
        """
        annotations, classes = self._annotation.get_image()[1], self._annotation.classes
        if self.tool is Tool.ERASER:
            annotations.erase_stroke(points, self.compute_radius(zoom))
        elif self.tool is Tool.SELECT:
            visible_values = [record.value for record in classes if record.visible]
            self.selected_object = annotations.snapshot.find_object_at(
                points[0], _SELECTION_TOLERANCE / zoom, classes=visible_values
            )
            self.selection_changed.emit()
        elif self.tool is not Tool.PAN:
            active_class = self._annotation.get_active_class()
            if not active_class.visible:  # or the edit would seem to do nothing
                classes.update(active_class, visible=True)
            if self.tool is Tool.BRUSH:
                annotations.paint_stroke(points, self.compute_radius(zoom), active_class)
            elif len(set(points)) >= 3:
                annotations.add_outline(points, active_class)

    def delete_selection(self) -> None:
        """Delete the selected annotation, if there is one."""
        if self.selected_object is not None:
            self._annotation.get_image()[1].remove_objects([self.selected_object.id])

    def clear_selection(self) -> None:
        """Deselect the selected annotation."""
        if self.selected_object is not None:
            self.selected_object = None
            self.selection_changed.emit()
