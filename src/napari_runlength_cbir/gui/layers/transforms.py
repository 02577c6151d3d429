"""Transforms between the pixels of a layer's displayed plane and the viewer's world.

Points are (row, column) throughout, with pixel centres at integers, as in napari. A `Region` has
(x, y) points with pixel corners at integers; the `regions` module converts between the two.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer
from numpy.typing import ArrayLike, NDArray

from ...images.pyramid import Level
from ...images.sample import Box

type Matrix = NDArray[np.floating]
"""A homogeneous (ndim + 1, ndim + 1) transform."""


def compute_world_matrix(viewer: ViewerModel, layer: Layer) -> Matrix:
    """Return the transform from `layer`'s data to the world of `viewer`, in world units."""
    origin = np.array(layer.data_to_world(np.zeros(layer.ndim)))
    matrix = np.eye(layer.ndim + 1)
    matrix[:-1, -1] = origin
    for axis, unit_vector in enumerate(np.eye(layer.ndim)):
        matrix[:-1, axis] = layer.data_to_world(unit_vector) - origin
    return np.diag([*compute_unit_factors(viewer, layer), 1]) @ matrix


def compute_unit_factors(viewer: ViewerModel, layer: Layer) -> list[float]:
    """Return `viewer`'s world units per unit of `layer`, for each axis.

    `Layer.data_to_world` ignores these factors. The canvas applies them when the units of all
    layers have the same dimensionality.
    """
    pairs = zip(layer.units, (viewer.layers.units or layer.units)[-layer.ndim :], strict=True)
    return [1 if unit == world_unit else (1 * unit).m_as(world_unit) for unit, world_unit in pairs]


def has_compatible_units(first: Layer, second: Layer) -> bool:
    """Return whether the last two axes of the layers `first` and `second` are convertible."""
    pairs = zip(first.units[-2:], second.units[-2:], strict=True)
    return all(unit.dimensionality == other.dimensionality for unit, other in pairs)


def transform_points(matrix: Matrix, points: ArrayLike) -> NDArray[np.float64]:
    """Return (..., ndim) `points` transformed by `matrix`."""
    return np.asarray(np.asarray(points, float) @ matrix[:-1, :-1].T + matrix[:-1, -1])


def compute_box_corners(box: tuple[float, float, float, float]) -> NDArray[np.float64]:
    """Return the (4, 2) outer corners of a (y, x, height, width) `box`, clockwise."""
    y, x, height, width = box
    return np.subtract([[y, x], [y, x + width], [y + height, x + width], [y + height, x]], 0.5)


def compute_layer_corners(viewer: ViewerModel, layer: Layer) -> NDArray[np.float64]:
    """Return the (4, 2) world corners of the plane of an image `layer` that `viewer` displays."""
    transform = PlaneTransform.from_layer(viewer, layer)
    return transform.to_world(compute_box_corners((0, 0, *transform.get_plane_shape(layer.data))))


def compute_view_corners(viewer: ViewerModel) -> NDArray[np.float64]:
    """Return the (4, 2) world corners of `viewer`'s canvas, with axes in ascending order."""
    camera = viewer.scene.camera
    half_size = np.array(viewer.canvas.viewbox_size(viewer.layers)) / camera.zoom / 2
    points = camera.center[-2:] + half_size * np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]])
    return np.asarray(points[:, np.argsort(viewer.dims.displayed[-2:])])


def center_camera(viewer: ViewerModel, point: ArrayLike) -> None:
    """Move `viewer`'s camera to a world `point`, given with axes in ascending order."""
    viewer.scene.camera.center = tuple(np.take(point, np.argsort(viewer.dims.displayed[-2:])))


def fit_camera(viewer: ViewerModel, points: ArrayLike, canvas_fraction: float = 0.9) -> None:
    """Move `viewer`'s camera so that (n, 2) world `points` span `canvas_fraction` of the canvas."""
    array = np.asarray(points, float)
    minimum, maximum = array.min(axis=0), array.max(axis=0)
    extent = (maximum - minimum)[np.argsort(viewer.dims.displayed[-2:])]
    center_camera(viewer, (minimum + maximum) / 2)
    canvas_size = viewer.canvas.viewbox_size(viewer.layers)
    viewer.scene.camera.zoom = canvas_fraction * min(canvas_size / extent)


@dataclass(frozen=True, eq=False)
class PlaneTransform:
    """The position of a layer's displayed plane, in its data and in the world.

    Attributes
    ----------
    axes
        The layer's axes that are the plane's rows and columns.
    index
        The plane's index along each axis of the layer; 0 along `axes`.
    matrix
        (3, 3), from the plane's pixels to the world.
    """

    axes: tuple[int, int]
    index: tuple[int, ...]
    matrix: Matrix

    @classmethod
    def from_layer(cls, viewer: ViewerModel, layer: Layer, channel_axis: int | None = None) -> Self:
        """Locate the displayed plane of a layer.

        Parameters
        ----------
        viewer
            Its sliders and axis order select the plane.
        layer
            Any layer of the viewer.
        channel_axis
            An axis of the layer that is never taken for rows or columns.

        Returns
        -------
        PlaneTransform
            A snapshot, which does not follow later changes.
        """
        axis_offset = viewer.dims.ndim - layer.ndim
        layer_order = [axis - axis_offset for axis in viewer.dims.order if axis >= axis_offset]
        rows, columns = sorted([axis for axis in layer_order if axis != channel_axis][-2:])
        matrix = compute_world_matrix(viewer, layer)
        position = transform_points(np.linalg.inv(matrix), viewer.dims.point[axis_offset:])
        index = np.rint(position).astype(int)
        index[[rows, columns] if channel_axis is None else [rows, columns, channel_axis]] = 0
        matrix[:-1, -1] = transform_points(matrix, index)
        plane_axes = [rows, columns, -1]
        return cls((rows, columns), tuple(index.tolist()), matrix[np.ix_(plane_axes, plane_axes)])

    def get_level_index(
        self, rows: slice, columns: slice, finest: Level, level: Level
    ) -> tuple[int | slice, ...]:
        """Return the index of the plane's `rows` and `columns` in `level`, a level of `finest`."""
        sizes = zip(self.index, level.shape, finest.shape, strict=False)
        level_index: list[int | slice] = [i * size // full_size for i, size, full_size in sizes]
        level_index[self.axes[0]], level_index[self.axes[1]] = rows, columns
        return tuple(level_index)

    def get_plane_shape(self, data: Level) -> tuple[int, int]:
        """Return the plane's (height, width) in `data`: the layer's data, or one level of it."""
        return data.shape[self.axes[0]], data.shape[self.axes[1]]

    def is_within(self, data: Level) -> bool:
        """Return whether the layer's `data` extends to this plane."""
        return all(0 <= i < size for i, size in zip(self.index, data.shape, strict=False))

    def to_world(self, points: ArrayLike) -> NDArray[np.float64]:
        """Return (n, 2) `points` of the plane in world coordinates."""
        return transform_points(self.matrix, points)

    def from_world(self, points: ArrayLike) -> NDArray[np.float64]:
        """Return (n, 2) world `points` in the plane's coordinates."""
        return transform_points(np.linalg.inv(self.matrix), points)

    def compute_zoom(self, viewer: ViewerModel) -> float:
        """Return the pixels of `viewer`'s canvas per pixel of the plane."""
        return float(viewer.scene.camera.zoom * abs(np.linalg.det(self.matrix[:2, :2])) ** 0.5)

    def compute_view_box(self, viewer: ViewerModel, shape: tuple[int, ...]) -> Box | None:
        """Return the box of a plane of `shape` that is on `viewer`'s canvas, or None."""
        points = self.from_world(compute_view_corners(viewer)) + 0.5
        top, left = np.maximum(np.floor(points.min(axis=0)), 0)
        bottom, right = np.minimum(np.ceil(points.max(axis=0)), shape[:2])
        if bottom <= top or right <= left:
            return None
        return int(top), int(left), int(bottom - top), int(right - left)
