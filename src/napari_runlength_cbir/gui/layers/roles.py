"""The layers that the plugin creates: each has a role, is created once, and has its data swapped.

Adding and removing layers is slow in napari, and takes the selection from the user's tool.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from weakref import WeakKeyDictionary

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer

ANNOTATIONS, PREDICTION = "annotations", "prediction"

# Not in layer metadata, which napari copies to duplicates and other plugins save.
_roles: WeakKeyDictionary[Layer, str] = WeakKeyDictionary()
_tracking_suspended = ContextVar("tracking_suspended", default=False)


def get_layer_role(layer: Layer) -> str | None:
    """Return the role of `layer`, or None for a layer of the user's, such as a duplicate."""
    return _roles.get(layer)


def find_layer(viewer: ViewerModel, role: str) -> Layer | None:
    """Return the layer of `viewer` that has `role`, whatever the user has named it."""
    return next((layer for layer in viewer.layers if get_layer_role(layer) == role), None)


def hide_layers(viewer: ViewerModel, *roles: str) -> None:
    """Hide the layers of `viewer` that have any of `roles`."""
    for layer in viewer.layers:
        if get_layer_role(layer) in roles:
            layer.visible = False


def remove_layer(viewer: ViewerModel, role: str) -> None:
    """Remove the layer that has `role` from `viewer`, if there is one."""
    if (layer := find_layer(viewer, role)) is not None:
        with preserve_selection(viewer):
            viewer.layers.remove(layer)


def set_layer_data(
    viewer: ViewerModel,
    role: str,
    layer_type: type[Layer],
    data: object,
    *,
    initial_properties: Mapping[str, object] | None = None,
    above: Layer | None = None,
    **properties: object,
) -> Layer:
    """Show `data` in the layer that has `role`, without changing the active layer or its tool.

    Parameters
    ----------
    viewer
        The viewer that holds the layer.
    role
        Identifies the layer.
    layer_type
        The class of the layer.
    data
        The layer's data. A list is a pyramid of two or more levels.
    initial_properties
        Properties that are set only on a new layer, such as its name. The user may change them.
    above
        The layer that this one must not lie under. By default a new layer goes on top.
    **properties
        Properties that are set on every call.

    Returns
    -------
    Layer
        The existing layer if it can hold `data`, or else its replacement.
    """
    layer = find_layer(viewer, role)
    if layer is not None and _can_hold(layer, layer_type, data, properties):
        properties.pop("rgb", None)
        layer.data = data
        update_properties(layer, properties)
        move_layer_above(viewer, layer, above)
        return layer
    if isinstance(data, list):
        properties["multiscale"] = True
    new_layer = layer_type(data, **(initial_properties or {}), **properties)
    _roles[new_layer] = role
    with preserve_selection(viewer):
        if layer is not None:
            new_layer.visible = layer.visible
            viewer.layers.remove(layer)
        # Inserting below other layers makes napari's layer list print warnings.
        viewer.layers.append(new_layer)
        if above in viewer.layers:
            viewer.layers.move(len(viewer.layers) - 1, viewer.layers.index(above) + 1)
    return new_layer


def update_properties(layer: Layer, properties: Mapping[str, object]) -> None:
    """Assign those `properties` that differ from `layer`'s; each assignment slices it again."""
    for name, value in properties.items():
        current = getattr(layer, name)
        current = getattr(current, "affine_matrix", current)
        is_comparable = isinstance(value, np.ndarray | tuple | int | float)
        if not (is_comparable and np.array_equal(current, np.asarray(value))):
            setattr(layer, name, value)


def move_layer_above(viewer: ViewerModel, layer: Layer, above: Layer | None) -> None:
    """Move `layer` to just above the layer `above`, if it lies under it in `viewer`."""
    layers = viewer.layers
    if above in layers and layers.index(layer) < layers.index(above):
        with preserve_selection(viewer):
            layers.move(layers.index(layer), layers.index(above) + 1)


def _can_hold(
    layer: Layer, layer_type: type[Layer], data: object, properties: Mapping[str, object]
) -> bool:
    """Return whether `data` agrees with the properties that napari fixes at construction."""
    return (
        isinstance(layer, layer_type)
        and bool(layer.multiscale) == isinstance(data, list)
        and getattr(layer, "rgb", False) == properties.get("rgb", False)
        and layer.ndim == np.size(np.asarray(properties.get("scale", layer.scale)))
    )


def is_selection_tracking_suspended() -> bool:
    """Return whether the layer selection is changing only because the plugin moves a layer."""
    return _tracking_suspended.get()


@contextmanager
def suspend_selection_tracking() -> Iterator[None]:
    """Change the layer selection without changing the selected image or region source."""
    with _tracking_suspended.set(True):
        yield


@contextmanager
def preserve_selection(viewer: ViewerModel) -> Iterator[None]:
    """Restore `viewer`'s selected layers and shapes on exit, since a new layer selects itself."""
    selected_layers, active = list(viewer.layers.selection), viewer.layers.selection.active
    selected_shapes = set(getattr(active, "selected_data", ()))
    with suspend_selection_tracking():
        yield
        if selected_layers := [layer for layer in selected_layers if layer in viewer.layers]:
            viewer.layers.selection.clear()
            viewer.layers.selection.update(selected_layers)
    if selected_shapes:
        active.selected_data = selected_shapes
