"""A workaround for a crash in the OpenGL driver after a layer is removed."""

from contextlib import suppress
from weakref import WeakSet

from napari.components import ViewerModel
from napari.utils.events import EventEmitter

_connected_emitters: WeakSet[EventEmitter] = WeakSet()


def protect_layer_removal(viewer: ViewerModel) -> None:
    """Call `make_canvas_current` before each layer removal, for the lifetime of `viewer`."""
    if (emitter := viewer.layers.events.removing) not in _connected_emitters:
        _connected_emitters.add(emitter)
        emitter.connect(lambda _: make_canvas_current(viewer))


def make_canvas_current(viewer: ViewerModel) -> None:
    """Make the canvas's OpenGL context the current one. Call it before a layer is removed.

    napari frees the layer's buffers in whichever context is current. After a repaint that is the
    one in which Qt composes the window, and a later draw then crashes in Mesa.

    napari has no public accessor for the canvas widget, so this is the only use of its private
    API. It does nothing if the viewer has no window, or if napari has renamed an attribute.

    Parameters
    ----------
    viewer
        The viewer whose layer is about to be removed.
    """
    with suppress(AttributeError, RuntimeError):  # RuntimeError: Qt has deleted the widget
        viewer.window._qt_viewer.canvas.native.makeCurrent()
