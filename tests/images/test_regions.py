"""Region geometry, against shapely's point-in-polygon test."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from synthetic_slides import make_tissue

from napari_runlength_cbir import CbirError, ImageSource, Region
from napari_runlength_cbir.images.region_sampling import (
    MAX_WINDOWS,
    expand_small_region,
    read_region_samples,
)
from napari_runlength_cbir.limits import MAX_VERTICES

coordinates = st.integers(-160, 1760).map(lambda n: n / 16)
rings = st.lists(st.tuples(coordinates, coordinates), min_size=3, max_size=9, unique=True)
outlines = rings.map(shapely.Polygon).map(Region.from_geometry)
geometries_with_holes = st.tuples(outlines, outlines).map(
    lambda pair: pair[0].geometry - pair[1].geometry
)
geometry_regions = outlines | geometries_with_holes.filter(lambda shape: not shape.is_empty).map(
    Region.from_geometry
)
masks = arrays(bool, st.tuples(st.integers(1, 12), st.integers(1, 12))).filter(np.any)
origins = st.tuples(st.integers(-20, 99), st.integers(-20, 99))
regions = geometry_regions | st.builds(Region.from_mask, masks, origins)
sizes = st.integers(1, 60)

SOURCE = ImageSource.from_array(make_tissue((100, 100)))


@given(regions, origins, st.tuples(sizes, sizes), st.tuples(sizes, sizes))
def test_mask_contains_pixel_centers_inside_geometry(region, origin, size, shape):
    ys, xs = (origin[i] + (np.arange(shape[i]) + 0.5) * size[i] / shape[i] for i in (0, 1))
    points = shapely.points(*np.meshgrid(xs, ys))
    edge = shapely.union_all(
        [p.boundary if p.area else p for p in shapely.get_parts(region.geometry)]
    )
    is_unambiguous = shapely.distance(edge, points) > 1e-6
    inside = shapely.contains(region.geometry, points)
    np.testing.assert_array_equal(
        region.to_mask((*origin, *size), shape)[is_unambiguous], inside[is_unambiguous]
    )


@given(regions)
def test_box_is_tight_and_bytes_round_trip(region):
    y, x, height, width = region.box
    left, top, right, bottom = region.geometry.bounds
    assert all(0 <= gap <= 1 for gap in (left - x, top - y, x + width - right, y + height - bottom))
    copy = Region.from_bytes(region.to_bytes())
    assert (copy.box, copy.area, copy.geometry) == (region.box, region.area, region.geometry)


@given(masks, origins)
def test_mask_round_trips_through_geometry(mask, origin):
    outline = Region.from_geometry(Region.from_mask(mask, origin).geometry)
    np.testing.assert_array_equal(outline.to_mask((*origin, *mask.shape), mask.shape), mask)
    assert outline.area == mask.sum()


@given(regions, st.sampled_from([0.5, 1, 1.3, 2]))
def test_region_gives_samples_inside_image_or_error(region, scale):
    try:
        y, x, height, width = expand_small_region(region, SOURCE, scale).box
    except CbirError as error:
        assert "off the image" in str(error)
        assert region.geometry.intersection(shapely.box(0, 0, 100, 100)).area < 1e-9
        return
    assert min(y, x) >= 0
    assert max(y + height, x + width) <= 100
    assert min(height, width) >= round(32 * scale)
    for sample in read_region_samples(SOURCE, region, scale, 32):
        assert sample.mask is None or sample.mask.any()


def test_sample_contains_pixels_under_outline():
    region = Region.from_geometry(shapely.Polygon([(10, 20), (70, 20), (10, 60)]))
    (sample,) = read_region_samples(SOURCE, region, 1, 128)
    np.testing.assert_array_equal(sample.pixels, SOURCE.levels[0][20:60, 10:70])
    assert sample.mask[[0, 0, 38, 39], [0, 58, 0, 59]].tolist() == [True, True, True, False]


def test_large_region_gives_bounded_window_count():
    rows = np.arange(3000, dtype=np.uint16)[:, None].repeat(3000, axis=1)
    disc = Region.from_geometry(shapely.Point(1500, 1500).buffer(1000))
    samples = read_region_samples(ImageSource.from_array(rows), disc, 1, 64)
    assert [sample.pixels.shape for sample in samples] == [(64, 64, 1)] * MAX_WINDOWS
    assert 500 <= samples[0].pixels.min() < 800
    assert 2200 < samples[-1].pixels.max() <= 2500


@pytest.mark.parametrize(
    ("create_region", "message"),
    [
        (lambda: Region.from_mask(np.zeros((5, 5))), "empty"),
        (lambda: Region.from_mask(np.ones((5, 5, 3))), "height, width"),
        (lambda: Region.from_box((0, 0, 0, 5)), "empty"),
        (lambda: Region.from_geometry(shapely.Polygon()), "empty"),
        (lambda: Region.from_geometry(shapely.Point(np.inf, 0)), "far off"),
        (lambda: Region.from_geometry(shapely.LineString(np.eye(MAX_VERTICES + 1, 2))), "vertices"),
    ],
)
def test_invalid_region_error_names_cause(create_region, message):
    with pytest.raises(CbirError, match=message):
        create_region()
