"""Conversion of drawn shapes, painted labels and the current view to regions of an image.

Each `create_` function reads its layers immediately, and returns the rest of the work as a loader
that a worker can call.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import shapely
from napari.components import ViewerModel
from napari.layers import Labels, Layer, Shapes
from numpy.typing import NDArray

from ...errors import CbirError
from ...images.regions import Region
from .ownership import find_foreign_shapes, is_foreign
from .painted_regions import find_painted_mask
from .planes import Plane, get_layer_levels
from .transforms import Matrix, PlaneTransform, compute_view_corners

type RegionLoader = Callable[[], list[Region]]
"""Returns regions in level-0 pixels. It is called in a worker."""

REGION_TO_LAYER = np.array([[0, 1, -0.5], [1, 0, -0.5], [0, 0, 1]])
"""The transform from a region's (x, y) pixel corners to napari's (row, column) pixel centres."""

_ELLIPSE_VERTEX_COUNT = 256


def create_region_loader(viewer: ViewerModel, layer: Layer, plane: Plane) -> RegionLoader:
    """Return a loader of the regions of a layer.

    Parameters
    ----------
    viewer, plane
        The viewer, and the plane in whose pixels the regions are returned.
    layer
        Of a Shapes layer, the selected shapes are used, or else all on the plane. Of a Labels
        layer, the selected label is used, or else all labels.

    Returns
    -------
    RegionLoader
        It returns one region for each shape, or one for a Labels layer.
    """
    if not isinstance(layer, Labels):
        return create_shape_loader(
            viewer, layer, plane, get_selected_shape_indices(viewer, layer, plane)
        )
    transform, levels = PlaneTransform.from_layer(viewer, layer), get_layer_levels(layer)
    if not transform.is_within(levels[0]):
        raise CbirError(f"{layer.name} does not reach this plane. Choose another region.")
    view_box = transform.compute_view_box(viewer, transform.get_plane_shape(levels[0]))
    find_mask = partial(find_painted_mask, levels, transform, view_box, layer.selected_label)
    layer_to_plane = np.linalg.inv(plane.transform.matrix) @ transform.matrix

    def load_regions() -> list[Region]:
        mask, mask_to_layer = find_mask()
        return [_convert_mask_to_region(mask, layer_to_plane @ mask_to_layer)]

    return load_regions


def create_shape_loader(
    viewer: ViewerModel, layer: Shapes, plane: Plane, indices: Sequence[int]
) -> RegionLoader:
    """Return a loader of the shapes `indices` of `viewer`'s `layer`, as regions of `plane`."""
    if not indices and is_foreign(layer, plane.choice):
        remedy = "Press Draw, or select the shapes to use here."
        raise CbirError(f"{layer.name} was drawn on another image. {remedy}")
    if not indices:
        raise CbirError(f"{layer.name} has no shape on this plane. Draw round some tissue.")
    transform = PlaneTransform.from_layer(viewer, layer)
    matrix = np.linalg.inv(plane.transform.matrix) @ transform.matrix
    data, shape_types, widths = layer.data, layer.shape_type, layer.edge_width
    shapes = [(data[i][:, transform.axes], shape_types[i], widths[i]) for i in indices]
    return lambda: [transform_to_region(convert_shape_to_geometry(*s), matrix) for s in shapes]


def create_view_region_loader(viewer: ViewerModel, plane: Plane) -> RegionLoader:
    """Return a loader of the part of `plane` that is on `viewer`'s canvas."""
    if plane.transform.compute_view_box(viewer, plane.shape) is None:
        raise CbirError(f"{plane.name} is out of view. Move to it, or choose another image.")
    view = shapely.Polygon(plane.transform.from_world(compute_view_corners(viewer)))
    image = shapely.box(-0.5, -0.5, plane.shape[0] - 0.5, plane.shape[1] - 0.5)
    return lambda: [transform_to_region(view & image, np.eye(3))]


def get_selected_shape_indices(viewer: ViewerModel, layer: Shapes, plane: Plane) -> list[int]:
    """Return the selected shapes of `layer` on `viewer`'s `plane`, or else all shapes on it.

    Shapes that were drawn for another image count only if they are selected.
    """
    excluded = find_foreign_shapes(layer, plane.choice) - set(layer.selected_data)
    transform = PlaneTransform.from_layer(viewer, layer)
    stack_axes = [axis for axis in range(layer.ndim) if axis not in transform.axes]
    stack_index = [transform.index[axis] for axis in stack_axes]
    indices = [
        index
        for index, vertices in enumerate(layer.data)
        if index not in excluded and (np.rint(vertices[:, stack_axes]) == stack_index).all()
    ]
    return [index for index in indices if index in layer.selected_data] or indices


def compute_outline_segments(region: Region) -> NDArray[np.float64]:
    """Return the edges of `region` as (n, 2 ends, 2) points of its plane."""
    rings = shapely.get_rings(shapely.get_parts(region.geometry))
    lines = [shapely.get_coordinates(ring)[:, ::-1] - 0.5 for ring in rings]
    return np.concatenate([np.stack([line[:-1], line[1:]], axis=1) for line in lines])


def convert_shape_to_geometry(
    vertices: NDArray[np.floating], shape_type: str, width: float
) -> shapely.Geometry:
    """Convert one napari shape to a geometry with the same (row, column) coordinates.

    Parameters
    ----------
    vertices
        (n, 2). Those of an ellipse are the corners of its box.
    shape_type
        napari's name of the shape type.
    width
        The edge width, which gives a line or a path its area.

    Returns
    -------
    shapely.Geometry
        A polygon, which may be invalid or empty.
    """
    points = np.asarray(vertices, float)
    if shape_type in ("line", "path"):
        return shapely.LineString(points).buffer(max(width, 1) / 2)
    if shape_type == "ellipse":
        angles = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTEX_COUNT, endpoint=False)[:, None]
        first_axis, second_axis = (points[1] - points[0]) / 2, (points[3] - points[0]) / 2
        points = points.mean(axis=0) + first_axis * np.cos(angles) + second_axis * np.sin(angles)
    return shapely.Polygon(points if len(points) > 2 else None)


def transform_to_region(geometry: shapely.Geometry, matrix: Matrix) -> Region:
    """Return `geometry` as a region, where `matrix` maps its points to a plane's (row, column)."""
    from shapely.affinity import affine_transform

    (a, b, y), (c, d, x), _ = matrix
    return Region.from_geometry(affine_transform(geometry, [c, d, a, b, x + 0.5, y + 0.5]))


def _convert_mask_to_region(mask: NDArray[np.bool_], matrix: Matrix) -> Region:
    y, x = offset = np.rint(matrix[:2, 2]).astype(int).tolist()
    if np.allclose(matrix[:2], np.column_stack([np.eye(2), offset]), atol=1e-6):
        return Region.from_mask(mask, (y, x))
    return transform_to_region(Region.from_mask(mask).geometry, matrix @ REGION_TO_LAYER)
