import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from skimage.measure import label as label_components

import napari_runlength_cbir as cbir
from napari_runlength_cbir.annotations.model import AnnotationSet
from napari_runlength_cbir.annotations.polygonize import polygonize_labels


def create_snapshot(*geometries):
    regions = map(cbir.Region.from_geometry, geometries)
    return AnnotationSet.from_annotations(
        [cbir.Annotation(region, "a") for region in regions]
    ).snapshot


@pytest.mark.parametrize("seed", range(5))
def test_rasterization_matches_geos_predicates(seed):
    rng = np.random.default_rng(seed)
    polygon = shapely.make_valid(shapely.Polygon(rng.uniform(0, 90, (12, 2))))
    polygon -= shapely.Point(45, 45).buffer(9)
    top, left, step = *rng.uniform(-10, 30, 2), rng.uniform(0.7, 3)
    y, x = np.indices((40, 50)) * step + np.array([top, left])[:, None, None]
    pixels = shapely.box(x, y, x + step, y + step)
    expected = {
        "center": shapely.contains_xy(polygon, x + step / 2, y + step / 2),
        "touched": shapely.intersects(polygon, pixels),
    }
    for mode, mask in expected.items():
        box = top, left, 40 * step, 50 * step
        np.testing.assert_array_equal(
            create_snapshot(polygon).rasterize(box, (40, 50), mode=mode), mask
        )


def test_thin_objects_survive_downsampling():
    stroke = shapely.LineString([(100, 130), (90_000, 130)]).buffer(2)
    line = shapely.LineString([(1000, 5000), (1000, 8500)])
    snapshot = create_snapshot(stroke, line, shapely.Point(50_500, 50_500))
    labels = snapshot.rasterize((0, 0, 100_000, 100_000), (100, 100), mode="touched")
    assert labels[0, :91].all() and labels[5:9, 1].all() and labels[50, 50]
    assert labels.sum() == 91 + 4 + 1
    assert snapshot.rasterize((50_501, 50_495, 10, 10), point_radius=2).sum() == 4


def test_tiles_equal_the_whole_window():
    rng = np.random.default_rng(0)
    snapshot = create_snapshot(*shapely.buffer(shapely.points(rng.uniform(0, 256, (300, 2))), 7))
    tiles = [
        [snapshot.rasterize_indices((y, x, 64, 64), (32, 32)) for x in range(0, 256, 64)]
        for y in range(0, 256, 64)
    ]
    expected = snapshot.rasterize_indices((0, 0, 256, 256), (128, 128))
    np.testing.assert_array_equal(np.block(tiles), expected)


@given(
    arrays(np.int32, array_shapes(min_dims=2, max_dims=2, max_side=12), elements=st.integers(0, 2)),
    st.sampled_from([1, -70_000]),
)
def test_polygonize_labels_is_exact(labels, factor):
    values, polygons = polygonize_labels(labels * factor)
    assert shapely.is_valid(polygons).all() and shapely.coverage_is_valid(polygons)
    assert len(polygons) == label_components(labels, connectivity=1).max()
    assert shapely.area(polygons).sum() == np.count_nonzero(labels)
    y, x = np.indices(labels.shape) + 0.5
    traced = (values * shapely.contains_xy(polygons, x[..., None], y[..., None])).sum(axis=2)
    np.testing.assert_array_equal(traced, labels * factor)


def test_polygonize_noise_gives_valid_polygons():
    labels = np.random.default_rng(0).choice(3, (60, 70), p=[0.15, 0.7, 0.15])
    values, polygons = polygonize_labels(labels)
    assert shapely.is_valid(polygons).all() and shapely.coverage_is_valid(polygons)
    assert shapely.area(polygons[values == 1]).sum() == np.count_nonzero(labels == 1)
