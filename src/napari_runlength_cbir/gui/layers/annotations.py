"""Conversion of the user's own Shapes and Labels layers to labelled annotations."""

from collections.abc import Callable
from math import prod

import numpy as np
from napari.components import ViewerModel
from napari.layers import Labels, Layer, Points, Shapes
from numpy.typing import NDArray

from ...annotations.annotation import Annotation
from ...annotations.polygonize import polygonize_labels
from ...errors import CbirError
from ...limits import MAX_MASK_PIXELS, check_limit
from ..models.annotation_actions import AnnotationLoader
from .planes import Plane, get_layer_levels
from .regions import (
    REGION_TO_LAYER,
    create_region_loader,
    create_shape_loader,
    get_selected_shape_indices,
    transform_to_region,
)
from .transforms import PlaneTransform

CLASS_FEATURES = ("label", "class", "classification")
"""The features that can hold the class of each shape or point, in order of precedence."""


def get_selected_annotations(viewer: ViewerModel, layer: Layer, plane: Plane) -> AnnotationLoader:
    """Return a loader of what `create_region_loader` finds for `viewer`, `layer` and `plane`.

    A shape has the label that `get_shape_labels` finds, if any. Other regions have none.
    """
    if not isinstance(layer, Shapes):
        load_mask = create_region_loader(viewer, layer, plane)
        return lambda: [Annotation(region) for region in load_mask()]
    indices = get_selected_shape_indices(viewer, layer, plane)
    load_regions, labels = (
        create_shape_loader(viewer, layer, plane, indices),
        get_shape_labels(layer),
    )
    return lambda: [Annotation(r, labels[i]) for i, r in zip(indices, load_regions(), strict=True)]


def get_painted_annotations(viewer: ViewerModel, layer: Labels, plane: Plane) -> AnnotationLoader:
    """Return a loader of every patch of `viewer`'s `layer` on `plane`, labelled by its value."""
    transform = PlaneTransform.from_layer(viewer, layer)
    if not transform.is_within(layer.data):
        raise CbirError(f"{layer.name} does not reach this plane. Choose another region.")
    load_labels = create_label_loader(layer, transform)
    matrix = np.linalg.inv(plane.transform.matrix) @ transform.matrix @ REGION_TO_LAYER

    def load_annotations() -> list[Annotation]:
        if not (labels := load_labels()).any():
            raise CbirError("Nothing is painted on this plane. Paint over some tissue.")
        return [
            Annotation(transform_to_region(polygon, matrix), f"Label {value}")
            for value, polygon in zip(*polygonize_labels(labels), strict=True)
        ]

    return load_annotations


def create_label_loader(
    layer: Labels, transform: PlaneTransform
) -> Callable[[], NDArray[np.integer]]:
    """Return a loader of the (H, W) plane of `layer` at `transform`, if it is small enough."""
    data = get_layer_levels(layer)[0]
    pixel_count = prod(transform.get_plane_shape(data))
    check_limit(pixel_count, MAX_MASK_PIXELS, f"pixels in {layer.name} to outline")
    return lambda: np.asarray(data[transform.get_level_index(slice(None), slice(None), data, data)])


def get_shape_labels(layer: Shapes | Points) -> list[str | None]:
    """Return the class of each shape or point of `layer`, from the first of `CLASS_FEATURES`."""
    column = next((name for name in CLASS_FEATURES if name in layer.features), None)
    if column is None:
        return [None] * len(layer.data)
    return [text or None for text in layer.features[column].astype("string").fillna("")]
