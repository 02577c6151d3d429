"""Adding a slide to the viewer so that it alone is shown."""

from contextlib import ExitStack

from napari.components import ViewerModel
from napari.layers import Layer
from napari.utils.events import Event
from napari.utils.notifications import show_warning

from ..models.connections import connect_event
from ..models.selection import ImageChoice
from ..models.task_runner import Dispatch
from .image_choices import group_as_channels, is_image_layer
from .layer_order import show_image_alone
from .planes import FILE, get_layer_levels
from .pyramids import ComputedLevel, StackedLevel
from .roles import suspend_selection_tracking
from .slide_reader import LayerData


def add_slide(viewer: ViewerModel, layer_data: list[LayerData], close_others: bool = False) -> None:
    """Add the `layer_data` of `read_slide` to `viewer`. `show_image_alone` has `close_others`."""
    with suspend_selection_tracking():
        layers = [viewer.add_image(data, **properties) for data, properties, _ in layer_data]
    _select_slide(viewer, layers, close_others)


class ReaderWatcher:
    """Shows a slide alone after napari's File > Open, or a drop, has added it through the reader.

    Parameters
    ----------
    viewer
        The viewer to watch.
    dispatch
        Queues a call for the main thread, by which time all the slide's layers have been added.
    """

    def __init__(self, viewer: ViewerModel, dispatch: Dispatch) -> None:
        self._viewer, self._dispatch = viewer, dispatch
        self._new_layers: list[Layer] = []
        self._connections = ExitStack()
        connect_event(self._connections, viewer.layers.events.inserted, self._on_layer_inserted)

    def close(self) -> None:
        """Disconnect from the viewer."""
        self._connections.close()
        self._new_layers = []

    def _on_layer_inserted(self, event: Event) -> None:
        layer, source = event.value, event.value.source
        is_from_reader = (source.reader_plugin or source.sample) and source.parent is None
        if is_from_reader and is_image_layer(layer) and FILE in layer.metadata:
            self._new_layers.append(layer)
            self._dispatch(self._show_newest_slide)

    def _show_newest_slide(self) -> None:
        layers = [candidate for candidate in self._new_layers if candidate in self._viewer.layers]
        self._new_layers = []
        if layers := [
            candidate
            for candidate in layers
            if candidate.metadata[FILE] == layers[-1].metadata[FILE]
        ]:
            _select_slide(self._viewer, layers, close_others=False)


def _select_slide(viewer: ViewerModel, layers: list[Layer], close_others: bool) -> None:
    """Select the visible ones of a file's layers, which are the channels of its first scene."""
    channels = [layer for layer in layers if layer.visible] or layers
    image = group_as_channels(channels) or ImageChoice((channels[0],))
    with suspend_selection_tracking():
        viewer.layers.selection.clear()
    viewer.layers.selection.update(image.layers)
    show_image_alone(viewer, image, close_others)
    finest = get_layer_levels(image.layers[0])[0]
    finest = finest.get_plane_level(0) if isinstance(finest, StackedLevel) else finest
    if isinstance(finest, ComputedLevel) and finest.source and finest.source.warnings:
        show_warning("\n".join(finest.source.warnings))  # such as conflicting pixel sizes
