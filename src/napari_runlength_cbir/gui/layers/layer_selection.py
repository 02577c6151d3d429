"""The selection model bound to a viewer's layer list."""

from contextlib import ExitStack

from napari.components import ViewerModel
from napari.layers import Layer, Shapes
from napari.utils.events import Event

from ..models.connections import connect_event
from ..models.selection import (
    CURRENT_VIEW,
    WHOLE_IMAGE,
    ImageChoice,
    NoImageError,
    RegionSource,
    SelectionModel,
)
from .image_choices import (
    HIT,
    contains_point,
    group_as_channels,
    is_image_layer,
    is_region_layer,
    list_image_choices,
)
from .layer_attachment import attach_layers, detach_layers
from .ownership import assign_unowned_shapes, has_own_shapes, is_foreign
from .planes import Plane, set_pixel_size_override
from .regions import RegionLoader, create_region_loader, create_view_region_loader
from .roles import find_layer, get_layer_role, is_selection_tracking_suspended
from .transforms import PlaneTransform

_PLANE_EVENTS = ("data", "scale", "translate", "rotate", "shear", "affine", "units")


class LayerSelection(SelectionModel):
    """A selection that follows the layer that the user selects, adds or draws on."""

    def __init__(self, viewer: ViewerModel) -> None:
        super().__init__()
        self.viewer = viewer
        self._plane: Plane | None = None
        self._connections, self._layer_connections = ExitStack(), ExitStack()
        layers, dims = viewer.layers, viewer.dims
        for emitter, callback in (
            (layers.events.inserted, self._on_layer_inserted),
            (layers.events.removing, self._on_layer_removing),
            (layers.events.removed, self._on_layers_changed),
            (layers.events.renamed, self._on_layers_changed),
            (layers.selection.events.changed, self._on_selected_layers_changed),
            (dims.events.point, self._on_plane_event),
            (dims.events.order, self._on_plane_event),
        ):
            connect_event(self._connections, emitter, callback)
        self._on_layers_changed()
        self._on_selected_layers_changed()

    def close(self) -> None:
        """Disconnect from the viewer."""
        self._connections.close()
        self._layer_connections.close()

    def list_images(self) -> list[ImageChoice]:
        """Return the images that can be selected, topmost first."""
        choices = list_image_choices(self.viewer)
        return choices if self.image is None or self.image in choices else [*choices, self.image]

    def list_region_sources(self) -> list[RegionSource]:
        """Return the region sources that can be selected."""
        return [WHOLE_IMAGE, CURRENT_VIEW, *filter(is_region_layer, reversed(self.viewer.layers))]

    def set_selection(self, image: ImageChoice | None, region_source: RegionSource) -> None:
        """Set the selection, and listen to the events of its layers."""
        self._layer_connections.close()
        if image != self.image:
            self._plane = None
        if image and isinstance(region_source, Shapes):
            assign_unowned_shapes(region_source, image)
        for layer in image.layers if image else ():
            for name in _PLANE_EVENTS:
                emitter = getattr(layer.events, name)
                connect_event(self._layer_connections, emitter, self._on_plane_event)
        for layer in {region_source, self.viewer.layers.selection.active}:
            if isinstance(layer, Layer) and is_region_layer(layer):
                emitter = layer.events.data if isinstance(layer, Shapes) else layer.events.paint
                connect_event(self._layer_connections, emitter, self._on_region_edited)
        super().set_selection(image, region_source)

    def select_image(self, image: ImageChoice | None) -> None:
        """Select `image`. Its own shapes, or else the whole image, replace another's region."""
        source = self.region_source
        if image and image != self.image:
            if isinstance(source, Shapes):
                source.selected_data = set()  # napari leaves the newest shape selected
            if source == WHOLE_IMAGE or (isinstance(source, Layer) and is_foreign(source, image)):
                shapes = self.get_shapes_layer(image)
                source = shapes if shapes and has_own_shapes(shapes, image) else WHOLE_IMAGE
        self.set_selection(image, source)

    def set_pixel_size(self, mpp: float) -> None:
        """Override the selected image's pixel size with `mpp` micrometres."""
        set_pixel_size_override(self.get_plane().layer, mpp)
        self.plane_changed.emit()

    def get_shapes_layer(self, image: ImageChoice) -> Shapes | None:
        """Return the Shapes layer to draw on for `image`: the selected one, or the topmost."""
        for layer in (self.region_source, *self.list_region_sources()):
            if isinstance(layer, Shapes) and not is_foreign(layer, image):
                return layer
        return None

    def get_plane(self) -> Plane:
        """Return the displayed plane of the image: the same object while nothing changes."""
        if self.image is None:
            raise NoImageError
        plane = Plane(self.viewer, self.image)
        if self._plane is None or not plane.is_same_plane(self._plane):
            self._plane = plane
        return self._plane

    def get_region_loader(self, plane: Plane) -> RegionLoader:
        """Return a loader of the selected regions of `plane`; it lists none for the whole image."""
        if isinstance(self.region_source, Layer):
            return create_region_loader(self.viewer, self.region_source, plane)
        if self.region_source == CURRENT_VIEW:
            return create_view_region_loader(self.viewer, plane)
        return list

    def _on_layer_removing(self, event: Event) -> None:
        if is_image_layer(layer := self.viewer.layers[event.index]):
            detach_layers(self.viewer, layer)

    def _on_layer_inserted(self, event: Event) -> None:
        if is_image_layer(layer := event.value) and not get_layer_role(layer):
            if (hit_layer := find_layer(self.viewer, HIT)) is not None:
                detach_layers(self.viewer, hit_layer)  # the new layer may show the hit's file
            attach_layers(self.viewer, layer)
        self._on_layers_changed()

    def _on_layers_changed(self, *_: object) -> None:
        image, source = self.image, self.region_source
        if image is None or any(layer not in self.viewer.layers for layer in image.layers):
            choices = list_image_choices(self.viewer)
            image = next(
                (choice for choice in choices if not get_layer_role(choice.layers[0])), None
            )
        self.set_selection(image, source if source in self.list_region_sources() else WHOLE_IMAGE)

    def _on_selected_layers_changed(self, *_: object) -> None:
        if is_selection_tracking_suspended():
            return
        selected = [layer for layer in self.viewer.layers if layer in self.viewer.layers.selection]
        if channels := group_as_channels(selected):
            self.select_image(channels)
        elif len(selected) == 1:
            (layer,) = selected
            if is_region_layer(layer):
                self.set_selection(self.image, layer)
            # Selecting one channel, to set its contrast, does not split the selected group.
            elif is_image_layer(layer) and not (self.image and layer in self.image.layers):
                self.select_image(ImageChoice((layer,)))

    def _on_plane_event(self, event: Event) -> None:
        if event.type == "data":  # the same array may have been modified and assigned again
            self._plane = None
        self.plane_changed.emit()

    def _on_region_edited(self, event: Event) -> None:
        layer, action = event.source, getattr(event, "action", None)
        if action in ("added", None) and layer is not self.region_source:
            self.set_selection(self.image, layer)  # its drawing tool is still active
        if action == "added" and layer.nshapes:
            self._select_image_under_newest_shape(layer)
        if action in ("added", "changed") and self.image:
            assign_unowned_shapes(layer, self.image, include_newest=action == "added")
        if action not in ("adding", "changing", "removing"):
            self.region_changed.emit()

    def _select_image_under_newest_shape(self, layer: Shapes) -> None:
        transform = PlaneTransform.from_layer(self.viewer, layer)
        center = transform.to_world(layer.data[-1][:, transform.axes].mean(axis=0))
        images = [
            choice for choice in self.list_images() if contains_point(self.viewer, choice, center)
        ]
        if images and self.image not in images:
            self.set_selection(images[0], self.region_source)
