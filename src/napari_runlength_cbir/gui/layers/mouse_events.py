"""Helpers for napari's mouse drag callbacks, which are generators that resume at each event."""

from collections.abc import Container, Generator, Iterator, Sequence
from typing import Protocol

import numpy as np
from napari.components import ViewerModel

from .transforms import PlaneTransform

LEFT_BUTTON = 1
_MAX_CLICK_DISTANCE = 4  # screen pixels


class MouseEvent(Protocol):
    """napari's mouse event, which it updates in place during a drag.

    Attributes
    ----------
    type
        "mouse_press", "mouse_move" or "mouse_release".
    pos, position
        The pointer as (x, y) on the canvas, and in world coordinates.
    """

    type: str
    button: int
    modifiers: Container[str]
    pos: Sequence[float]
    position: Sequence[float]


class DoubleClickGuard:
    """Suspends the zoom on a double click in `viewer`, which two quick dabs would trigger."""

    def __init__(self, viewer: ViewerModel) -> None:
        self._callbacks = viewer.mouse_double_click_callbacks
        self._suspended: list[object] = []

    def set_enabled(self, is_enabled: bool) -> None:
        """Suspend napari's callback if `is_enabled`, and restore it otherwise."""
        if not is_enabled:
            self._callbacks.extend(self._suspended)
            self._suspended = []
            return
        for callback in list(self._callbacks):
            if getattr(callback, "__name__", "") == "double_click_to_zoom":
                self._callbacks.remove(callback)
                self._suspended.append(callback)


def is_click(event: MouseEvent) -> Generator[None, None, bool]:
    """Follow the press `event` to its release, and return whether it was a click, not a drag."""
    start = np.array(event.pos)
    yield
    while event.type == "mouse_move":
        yield
    return bool(np.abs(event.pos - start).max() <= _MAX_CLICK_DISTANCE)


def pan_camera(viewer: ViewerModel, event: MouseEvent) -> Iterator[None]:
    """Move `viewer`'s camera with the pointer, from the press `event` to its release."""
    camera, anchor = viewer.scene.camera, np.take(event.position, viewer.dims.displayed)
    yield
    while event.type == "mouse_move":
        offset = anchor - np.take(event.position, viewer.dims.displayed)
        camera.center = tuple(camera.center[-2:] + offset)
        yield


def get_plane_position(
    viewer: ViewerModel, transform: PlaneTransform, event: MouseEvent
) -> tuple[float, float]:
    """Return the level-0 (y, x) of `event` in `viewer` on the plane that has `transform`."""
    y, x = transform.from_world(np.take(event.position, sorted(viewer.dims.displayed))) + 0.5
    return float(y), float(x)
