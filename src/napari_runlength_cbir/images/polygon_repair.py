"""Repair of invalid geometry, in time that does not grow with the number of self-intersections."""

from math import ceil, log2

import numpy as np
import shapely
from numpy.typing import NDArray

from .sample import Mask

_MAX_EXACT_CROSSINGS = 8_000  # GEOS resolves this many in about 0.2 s
_SAMPLED_EDGE_PAIRS = 20_000
_MIN_SAMPLED_CROSSINGS = 10
_GRID_SIZE = 2048
_EDGE_BATCH_SIZE = 2_000


def repair_geometry(geometry: shapely.Geometry, keep_collapsed: bool = True) -> shapely.Geometry:
    """Make a geometry valid. A ring that crosses itself encloses whatever it winds around.

    The result is exact, except for a ring with thousands of self-intersections. That is filled on
    a grid of 1,024 to 2,048 cells across it, and traced again.

    Parameters
    ----------
    geometry
        Any geometry with finite coordinates.
    keep_collapsed
        Whether a polygon without area becomes a line or a point, rather than empty.

    Returns
    -------
    shapely.Geometry
        A valid geometry, which may be empty.
    """
    parts = shapely.get_parts(geometry)
    if not (
        isinstance(geometry, shapely.Polygon | shapely.MultiPolygon)
        and any(map(_has_many_crossings, shapely.get_rings(parts)))
    ):
        return shapely.make_valid(geometry, method="structure", keep_collapsed=keep_collapsed)
    areas = []
    for polygon in parts[~shapely.is_empty(parts)]:
        shell, *holes = map(_fill_ring, shapely.get_rings(polygon))
        areas.append(shell.difference(shapely.union_all(holes)) if holes else shell)
    return areas[0] if len(areas) == 1 else shapely.union_all(areas)


def _has_many_crossings(ring: shapely.LinearRing) -> bool:
    """Estimate the number of self-intersections from a fixed sample of edge pairs."""
    edge_count = int(shapely.get_num_coordinates(ring)) - 1
    if (pair_count := edge_count**2 / 2) < _MAX_EXACT_CROSSINGS:
        return False
    points = shapely.get_coordinates(ring) @ np.array([1, 1j])
    sample_count = min(_SAMPLED_EDGE_PAIRS, 20 * edge_count)
    pairs = np.random.default_rng(0).integers(edge_count, size=(2, sample_count))
    starts, ends = points[pairs], points[pairs + 1]
    # Two edges cross if the ends of each lie on opposite sides of the other.
    sides = [((others[::-1] - starts) * np.conj(ends - starts)).imag for others in (starts, ends)]
    crossing_count = int(np.count_nonzero((sides[0] * sides[1] < 0).all(axis=0)))
    estimate = crossing_count / sample_count * pair_count
    return crossing_count >= _MIN_SAMPLED_CROSSINGS and estimate > _MAX_EXACT_CROSSINGS


def _fill_ring(ring: shapely.LinearRing) -> shapely.Geometry:
    """Return the valid area where the winding number of `ring` is not zero."""
    if not _has_many_crossings(ring):
        return shapely.make_valid(shapely.Polygon(ring), method="structure", keep_collapsed=False)
    from contourpy import contour_generator

    vertices = shapely.get_coordinates(ring)
    step = 2.0 ** ceil(log2(np.ptp(vertices, axis=0).max() / _GRID_SIZE))
    origin = (np.floor(vertices.min(axis=0) / step) - 1) * step  # one empty cell on each side
    mask = _rasterize_ring((vertices - origin) / step)
    generator = contour_generator(z=mask.view(np.uint8), fill_type="ChunkCombinedOffsetOffset")
    # A level just above 0.5 separates cells that touch only at a corner.
    (points,), (ring_offsets,), (polygon_offsets,) = generator.filled(0.500001, 2)  # type: ignore[misc]
    if points is None:
        return shapely.Polygon()
    offsets = np.asarray(ring_offsets, np.int64), np.asarray(polygon_offsets, np.int64)
    coordinates = (points + 0.5) * step + origin
    return shapely.multipolygons(
        shapely.from_ragged_array(shapely.GeometryType.POLYGON, coordinates, offsets)
    )


def _rasterize_ring(vertices: NDArray[np.float64]) -> Mask:
    """Mark the cells around whose centre the closed ring of (x, y) `vertices` winds."""
    width, height = np.ceil(vertices.max(axis=0)).astype(int) + 1
    winding_steps = np.zeros(height * width, np.int32)
    for start in range(0, len(vertices) - 1, _EDGE_BATCH_SIZE):
        x, y = (vertices[start : start + _EDGE_BATCH_SIZE + 1] - 0.5).T
        next_rows = np.ceil(y).astype(int)
        spans = np.diff(next_rows)
        edges = np.arange(len(spans)).repeat(abs(spans))
        last_rows = np.maximum(next_rows[:-1], next_rows[1:])
        rows = (last_rows - abs(spans).cumsum())[edges] + np.arange(len(edges))
        columns = np.ceil(x[edges] + (rows - y[edges]) * np.diff(x)[edges] / np.diff(y)[edges])
        np.add.at(
            winding_steps, rows * width + columns.astype(int), np.sign(spans, dtype=np.int32)[edges]
        )
    return np.asarray(winding_steps.reshape(height, width).cumsum(axis=1, dtype=np.int32) != 0)
