"""Showing one of several images, which all open at the world's origin."""

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer
from numpy.typing import NDArray

from ..models.selection import ImageChoice
from .image_choices import HIT, is_image_layer, is_region_layer, raise_above_images
from .ownership import has_own_shapes, is_foreign
from .planes import get_layer_path
from .roles import ANNOTATIONS, PREDICTION, get_layer_role, preserve_selection, update_properties
from .transforms import (
    compute_layer_corners,
    compute_unit_factors,
    compute_view_corners,
    fit_camera,
    has_compatible_units,
)


def bring_image_to_front(viewer: ViewerModel, image: ImageChoice) -> None:
    """Show `image` with its regions, and hide the other images of `viewer` that overlap it."""
    corners, is_switched = compute_layer_corners(viewer, image.layers[0]), False
    for layer in viewer.layers:
        is_other_image = is_image_layer(layer) and layer not in image.layers
        if not (is_other_image and layer.visible) or _is_sibling_channel(layer, image):
            continue
        if _has_overlap(corners, compute_layer_corners(viewer, layer)):
            layer.visible, is_switched = False, True
    if not any(layer.visible for layer in image.layers):
        is_switched = True
        for layer in image.layers:
            layer.visible = True
    if is_switched:
        _switch_overlays(viewer, image)
    view_corners = compute_view_corners(viewer)
    # Between sections of one block, the user wants to stay at the same position.
    if not _has_overlap(corners, view_corners.mean(axis=0)[None] if is_switched else view_corners):
        fit_camera(viewer, corners)


def show_image_alone(viewer: ViewerModel, image: ImageChoice, close_others: bool = False) -> None:
    """Show only a newly opened image, and fit the camera to it.

    Parameters
    ----------
    viewer, image
        The viewer, and the image to show.
    close_others
        Remove the images that were read from other files, instead of hiding them. One is always
        removed if it is calibrated and `image` is not, or the reverse: napari cannot hold both.
    """
    first = image.layers[0]
    for layer in list(viewer.layers):
        role, is_compatible = get_layer_role(layer), has_compatible_units(layer, first)
        if layer in image.layers or _is_sibling_channel(layer, image):
            continue
        if is_image_layer(layer) and role is None:
            layer.visible = False
            is_other_file = get_layer_path(layer) not in (None, get_layer_path(first))
            if is_other_file and (close_others or not is_compatible):
                with preserve_selection(viewer):
                    viewer.layers.remove(layer)
        elif role or (is_region_layer(layer) and is_foreign(layer, image)):
            if role not in (ANNOTATIONS, PREDICTION):  # those follow the selection
                layer.visible = False
            if not is_compatible:
                layer.units = (*layer.units[:-2], *first.units[-2:])
    _switch_overlays(viewer, image)
    fit_camera(viewer, compute_layer_corners(viewer, first))


def place_over_image(viewer: ViewerModel, layer: Layer, image: ImageChoice) -> None:
    """Move `layer` of `viewer` above `image` and its results, but below any later image.

    The prediction stays below the annotations.
    """
    others = [candidate for candidate in viewer.layers if candidate is not layer]
    index = max(map(others.index, image.layers)) + 1
    upper_roles = (ANNOTATIONS,) if get_layer_role(layer) == PREDICTION else ()
    while index < len(others):
        role = get_layer_role(others[index])
        if role in (None, HIT, *upper_roles):
            break
        index += 1
    if (current := viewer.layers.index(layer)) != index:
        with preserve_selection(viewer):
            viewer.layers.move(current, index + (current < index))


def _switch_overlays(viewer: ViewerModel, image: ImageChoice) -> None:
    """Hide the results and regions of other images that lie over this one, and show its own."""
    corners = compute_layer_corners(viewer, image.layers[0])
    for layer in list(viewer.layers):
        if is_region_layer(layer) and has_own_shapes(layer, image):
            update_properties(layer, {"visible": True})
            raise_above_images(viewer, layer)
        elif is_region_layer(layer) and is_foreign(layer, image):
            layer.visible = False
        elif get_layer_role(layer) not in (None, HIT, ANNOTATIONS, PREDICTION):
            extent = (layer.extent.world * compute_unit_factors(viewer, layer))[:, -2:]
            if layer.visible and _has_overlap(corners, extent):
                layer.visible = False


def _is_sibling_channel(layer: Layer, image: ImageChoice) -> bool:
    """Return whether a layer is another channel of the same image, to be displayed with it."""
    first = image.layers[0]
    return (
        is_image_layer(layer)
        and "additive" in (layer.blending, first.blending)
        and layer.data.shape == first.data.shape
        and get_layer_path(layer) == get_layer_path(first)
    )


def _has_overlap(first: NDArray[np.float64], second: NDArray[np.float64]) -> bool:
    """Return whether the bounding boxes of two (n, 2) point sets overlap."""
    return bool(((first.min(0) < second.max(0)) & (second.min(0) < first.max(0))).all())
