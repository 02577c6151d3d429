"""Vectorised shapely operations for annotation geometry, which is (x, y) in level-0 pixels."""

from collections.abc import Sequence
from math import ceil, floor
from numbers import Real

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from ..errors import CbirError
from ..images.polygon_repair import repair_geometry
from ..images.regions import Region
from ..images.sample import Box
from ..limits import MAX_IMAGE_DIMENSION, MAX_VERTICES, check_limit

type Geometry = shapely.Geometry
type Geometries = NDArray[np.object_]
"""(n,) shapely geometries."""

_DUPLICATE_TOLERANCE = 0.05  # pixels; annotation files round coordinates to 0.01


def convert_points(points: ArrayLike, name: str = "points") -> NDArray[np.float64]:
    """Validate the argument `name`, one or more (y, x) points, and return them as (n, 2) (x, y)."""
    try:
        array = np.atleast_2d(np.asarray(points, np.float64))
    except TypeError, ValueError:
        array = np.empty((0, 0))
    if array.shape[1:] != (2,) or not len(array) or not np.isfinite(array).all():
        raise CbirError(f"{name} must be one or more finite (y, x) points in level-0 pixels.")
    check_limit(len(array), MAX_VERTICES, name)
    return array[:, ::-1]


def create_stroke_geometry(points: ArrayLike, radius: float) -> Geometry:
    """Return the area that a round brush of `radius` pixels covers along (y, x) `points`."""
    if not (isinstance(radius, Real) and 0 < radius <= MAX_IMAGE_DIMENSION):
        raise CbirError(f"radius must be > 0 and <= {MAX_IMAGE_DIMENSION:,}, got {radius!r}.")
    vertices = convert_points(points)
    path = shapely.linestrings(vertices) if len(vertices) > 1 else shapely.points(vertices[0])
    return Region.from_geometry(path.buffer(radius)).geometry


def create_outline_geometry(points: ArrayLike, holes: Sequence[ArrayLike] = ()) -> Geometry:
    """Return the valid polygon inside the (y, x) ring `points` and outside the rings `holes`."""
    shell, *hole_rings = (convert_points(ring) for ring in (points, *holes))
    if len(shell) >= 3:
        polygon = shapely.Polygon(shell, [ring for ring in hole_rings if len(ring) >= 3])
        polygon = repair_geometry(polygon, keep_collapsed=False)
        if polygon.area:
            return Region.from_geometry(polygon).geometry
    raise CbirError("An outline must enclose an area: it needs 3 points that are not collinear.")


def extract_dimension(geometry: Geometry, dimension: int) -> Geometry:
    """Return the points (0), lines (1) or areas (2) of a geometry. The result can be empty."""
    if geometry.geom_type != "GeometryCollection" and shapely.get_dimensions(geometry) == dimension:
        return geometry
    parts = shapely.get_parts(geometry)
    return shapely.union_all(parts[shapely.get_dimensions(parts) == dimension])


def split_by_dimension(geometry: Geometry) -> list[Geometry]:
    """Split a geometry collection into its areas, its lines and its points."""
    if not isinstance(geometry, shapely.GeometryCollection):
        return [geometry]
    parts = (extract_dimension(geometry, dimension) for dimension in (2, 1, 0))
    return [part for part in parts if not part.is_empty]


def compute_bounding_box(geometries: Sequence[Geometry]) -> Box:
    """Return the whole-pixel box (y, x, height, width) around one or more geometries."""
    left, top, right, bottom = shapely.total_bounds(np.fromiter(geometries, object))
    y, x = floor(top), floor(left)
    return y, x, max(1, ceil(bottom) - y), max(1, ceil(right) - x)


def extract_vertex_paths(geometries: Geometries) -> list[NDArray[np.float64]]:
    """Return the (m, 2) vertices of each geometry, with a NaN row after each ring or part."""
    paths = geometries.copy()
    is_area = shapely.get_dimensions(geometries) == 2
    paths[is_area] = shapely.boundary(geometries[is_area])
    parts, owners = shapely.get_parts(paths, return_index=True)
    counts = shapely.get_num_coordinates(parts)
    vertices = np.insert(shapely.get_coordinates(parts), np.cumsum(counts), np.nan, axis=0)
    ends = np.cumsum(np.bincount(owners, counts + 1, len(geometries))).astype(int).tolist()
    return [vertices[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def find_duplicates(
    geometries: Geometries,
    keys: NDArray[np.int64],
    known_geometries: Geometries,
    known_keys: NDArray[np.int64],
) -> NDArray[np.bool_]:
    """Mark the geometries that equal a known geometry, or one of its parts, with the same key.

    Parameters
    ----------
    geometries, keys
        (n,) geometries, and integers that must also match, such as class values.
    known_geometries, known_keys
        (m,) the same for the existing objects.

    Returns
    -------
    numpy.ndarray
        (n,) bool. The tolerance allows for the rounding of annotation files.
    """
    is_multipart = shapely.get_num_geometries(known_geometries) > 1
    parts, owners = shapely.get_parts(known_geometries[is_multipart], return_index=True)
    known = np.concatenate([known_geometries, parts])
    known_keys = np.concatenate([known_keys, known_keys[is_multipart][owners]])
    bounds, known_bounds = shapely.bounds(geometries), shapely.bounds(known)
    tree = shapely.STRtree(shapely.points(known_bounds[:, :2]))
    new, old = tree.query(shapely.points(bounds[:, :2]), "dwithin", 2 * _DUPLICATE_TOLERANCE)
    has_same_bounds = np.abs(bounds[new] - known_bounds[old]).max(axis=1) <= _DUPLICATE_TOLERANCE
    is_candidate = has_same_bounds & (keys[new] == known_keys[old])
    new, old = new[is_candidate], old[is_candidate]
    is_duplicate = np.zeros(len(geometries), bool)
    normalized = shapely.normalize(geometries[new]), shapely.normalize(known[old])
    is_duplicate[new[shapely.equals_exact(*normalized, _DUPLICATE_TOLERANCE)]] = True
    for new_row, old_row in zip(new, old, strict=True):
        if not is_duplicate[new_row]:
            is_duplicate[new_row] = _are_nearly_equal(geometries[new_row], known[old_row])
    return is_duplicate


def _are_nearly_equal(first: Geometry, second: Geometry) -> bool:
    """Return whether each geometry lies within the tolerance of the other."""
    pairs = (first, second), (second, first)
    return all(outer.buffer(_DUPLICATE_TOLERANCE, 2).covers(inner) for outer, inner in pairs)
