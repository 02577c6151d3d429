"""The world position of the hit layers: to the right of the user's images, so they hide none."""

import numpy as np
import pint
from napari.components import ViewerModel

from .image_choices import is_image_layer
from .roles import get_layer_role
from .transforms import compute_box_corners, compute_layer_corners

GAP_FRACTION = 0.05
"""The distance between the user's images and the hits, as a fraction of the images' height."""

_DEFAULT_HEIGHT = 512


def find_free_space(viewer: ViewerModel) -> tuple[float, float, float]:
    """Return the world (top, left, height) of the space beside `viewer`'s visible images."""
    images = [layer for layer in filter(is_image_layer, viewer.layers) if not get_layer_role(layer)]
    images = [layer for layer in images if layer.visible] or images
    corners = np.concatenate(
        [compute_layer_corners(viewer, layer) for layer in images]
        or [compute_box_corners((0, 0, _DEFAULT_HEIGHT, 1))]
    )
    (top, _), (bottom, right) = corners.min(axis=0), corners.max(axis=0)
    return top, right + GAP_FRACTION * (bottom - top), bottom - top


def get_world_units(viewer: ViewerModel) -> tuple[pint.Unit, ...]:
    """Return the (y, x) units of `viewer`, or of the user's lowest layer if its layers disagree."""
    layer_units = (layer.units for layer in viewer.layers if get_layer_role(layer) is None)
    return tuple(viewer.layers.units or next(layer_units, (pint.Unit("pixel"),) * 2))[-2:]
