import numpy as np
import pytest
import shapely

from napari_runlength_cbir.images.polygon_repair import repair_geometry


def compute_winding_numbers(vertices, points):
    """Sum the angles that the edges of a ring subtend at each point."""
    offsets = (vertices @ [1, 1j])[:, None] - points @ [1, 1j]
    return np.rint(np.angle(np.roll(offsets, -1, axis=0) / offsets).sum(axis=0) / (2 * np.pi))


@pytest.mark.parametrize(("vertex_count", "size"), [(60, 1000), (1500, 1000), (2500, 90_000)])
def test_repair_follows_the_nonzero_winding_rule(vertex_count, size):
    rng = np.random.default_rng(0)
    vertices, points = rng.uniform(-size, 0, (vertex_count, 2)), rng.uniform(-size, 0, (600, 2))
    repaired = repair_geometry(shapely.Polygon(vertices))
    assert repaired.is_valid
    is_inside = compute_winding_numbers(vertices, points) != 0
    shapely.prepare(repaired)
    errors = points[shapely.contains_xy(repaired, *points.T) != is_inside]
    assert len(errors) <= (0 if vertex_count == 60 else 30)
    assert (
        shapely.distance(shapely.points(errors), shapely.LinearRing(vertices)) < size / 1024
    ).all()


def test_holes_and_other_parts_are_retained():
    vertices = np.random.default_rng(0).uniform(0, 100, (300, 2))
    hole, other_part = shapely.box(40, 40, 60, 60), shapely.box(200, 0, 210, 10)
    repaired = repair_geometry(
        shapely.MultiPolygon([shapely.Polygon(vertices, [hole.exterior]), other_part])
    )
    assert repaired.is_valid and repaired.covers(other_part) and repaired.area > 4000
    assert repaired.intersection(hole).area == 0
