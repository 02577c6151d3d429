"""Which layers can be selected as the image, and which as the region source."""

from collections import defaultdict

from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer, Shapes
from numpy.typing import ArrayLike

from ...limits import MAX_CHANNELS
from ..models.selection import ImageChoice
from .roles import get_layer_role, preserve_selection
from .transforms import PlaneTransform

HIT = "hit"
"""The role of the only plugin layer that can itself be selected as the image."""
HIT_PREFIX = "Hit: "

_RGB_COLORMAPS = ["red", "green", "blue"]


def contains_point(viewer: ViewerModel, image: ImageChoice, point: ArrayLike) -> bool:
    """Return whether `image` is visible at a (row, column) world `point` of `viewer`."""
    layer = image.layers[0]
    transform = PlaneTransform.from_layer(viewer, layer, image.channel_axis)
    position = transform.from_world(point) + 0.5
    is_inside = (position >= 0) & (position < transform.get_plane_shape(layer.data))
    return bool(layer.visible and is_inside.all())


def is_image_layer(layer: Layer) -> bool:
    """Return whether `layer` holds an input image, as opposed to a result."""
    return isinstance(layer, Image) and get_layer_role(layer) in (None, HIT)


def is_region_layer(layer: Layer) -> bool:
    """Return whether `layer` holds the user's regions."""
    return isinstance(layer, Shapes | Labels) and get_layer_role(layer) is None


def raise_above_images(viewer: ViewerModel, layer: Layer) -> None:
    """Move `layer` to the top of `viewer` if an image lies above it."""
    index = viewer.layers.index(layer)
    if any(map(is_image_layer, list(viewer.layers)[index:])):
        with preserve_selection(viewer):
            viewer.layers.move(index, len(viewer.layers))


def list_image_choices(viewer: ViewerModel) -> list[ImageChoice]:
    """List each image of `viewer`, topmost first, then the groupings into channels."""
    images = [layer for layer in reversed(viewer.layers) if is_image_layer(layer)]
    layers_by_shape = defaultdict(list)
    for layer in reversed(images):
        layers_by_shape[layer.data.shape].append(layer)
    groups = [*map(group_as_channels, layers_by_shape.values()), *map(_group_planes, images)]
    return [ImageChoice((layer,)) for layer in images] + [group for group in groups if group]


def group_as_channels(layers: list[Layer]) -> ImageChoice | None:
    """Return the grey `layers` as the channels of one image, or None if their shapes differ."""
    channels = [layer for layer in layers if is_image_layer(layer) and not layer.rgb]
    shapes = {tuple(map(tuple, layer.level_shapes)) for layer in channels}
    if not 2 <= len(channels) <= MAX_CHANNELS or len(shapes) > 1:
        return None
    if sorted(layer.colormap.name for layer in channels) == sorted(_RGB_COLORMAPS):
        channels.sort(key=lambda layer: _RGB_COLORMAPS.index(layer.colormap.name))
    return ImageChoice(tuple(channels))


def _group_planes(layer: Image) -> ImageChoice | None:
    """Return a stack with its shortest axis as channels, if that axis is short enough."""
    if layer.rgb or layer.ndim < 3:
        return None
    sizes = [(size, axis) for axis, size in enumerate(layer.data.shape) if size > 1]
    if len(sizes) < 3 or min(sizes)[0] > MAX_CHANNELS:
        return None
    return ImageChoice((layer,), min(sizes)[1])
