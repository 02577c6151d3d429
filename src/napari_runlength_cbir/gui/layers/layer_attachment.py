"""Returns shapes to the same pixels of their file when it is opened again, at any position."""

from collections.abc import Hashable
from weakref import WeakKeyDictionary

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer, Shapes

from .image_choices import is_region_layer
from .ownership import get_shape_owners, set_shape_owners
from .planes import get_file_key
from .transforms import Matrix, PlaneTransform, has_compatible_units, transform_points

# For each Shapes layer: the transform from its data to the pixels of each closed file.
_detached: WeakKeyDictionary[Shapes, dict[Hashable, Matrix]] = WeakKeyDictionary()


def detach_layers(viewer: ViewerModel, image: Layer) -> None:
    """Record where the shapes in `viewer` lie on the layer `image`, before it loses its data."""
    key = get_file_key(image)
    for layer in _list_shapes_layers(viewer):
        if any(key in owner for owner in get_shape_owners(layer)):
            to_pixels = np.linalg.inv(_get_matrix(viewer, image)) @ _get_matrix(viewer, layer)
            _detached.setdefault(layer, {})[key] = to_pixels


def attach_layers(viewer: ViewerModel, image: Layer) -> None:
    """Move the shapes in `viewer` that were detached from the file of `image` onto that layer."""
    key = get_file_key(image)
    for layer in _list_shapes_layers(viewer):
        if (to_pixels := _detached.get(layer, {}).pop(key, None)) is None:
            continue
        if not has_compatible_units(layer, image):
            layer.units = (*layer.units[:-2], *image.units[-2:])
        transform, owners = PlaneTransform.from_layer(viewer, layer), get_shape_owners(layer)
        matrix = np.linalg.inv(transform.matrix) @ _get_matrix(viewer, image) @ to_pixels
        if np.allclose(matrix, np.eye(3)):
            continue
        shapes = [vertices.copy() for vertices in layer.data]
        for vertices, owner in zip(shapes, owners, strict=True):
            if key in owner:
                vertices[:, transform.axes] = transform_points(matrix, vertices[:, transform.axes])
        with layer.events.data.blocker():  # the user has not drawn anything
            layer.data = list(zip(shapes, layer.shape_type, strict=True))
        set_shape_owners(layer, owners)


def _list_shapes_layers(viewer: ViewerModel) -> list[Shapes]:
    return [
        candidate
        for candidate in viewer.layers
        if is_region_layer(candidate) and isinstance(candidate, Shapes)
    ]


def _get_matrix(viewer: ViewerModel, layer: Layer) -> Matrix:
    return PlaneTransform.from_layer(viewer, layer).matrix
