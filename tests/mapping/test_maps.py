import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from synthetic_textures import compute_iou

import napari_runlength_cbir as cbir
from napari_runlength_cbir.annotations.colors import assign_label_colors
from napari_runlength_cbir.mapping import contours


def create_heat_map(similarity, shape, step=16):
    source = cbir.ImageSource.from_array(np.full((*shape, 3), 200, np.uint8))
    return cbir.HeatMap(np.asarray(similarity, np.float32), step, 2 * step, source)


def test_ring_outline_preserves_its_hole_and_position():
    y, x = (np.indices((40, 50)) + 0.5) * 16
    heat = create_heat_map((1 - abs(np.hypot(y - 300, x - 400) - 150) / 100).clip(0), (640, 800))
    (ring,) = heat.regions(0.5)
    center = shapely.Point(400, 300)
    expected = center.buffer(200) - center.buffer(100)
    assert len(ring.geometry.interiors) == 1
    assert (ring.geometry ^ expected).area < 0.02 * expected.area
    assert compute_iou(heat.mask(0.5), ring.to_mask((0, 0, 640, 800), (640, 800))) > 0.98
    assert heat.regions(0.8)[0].area < 0.5 * ring.area


def test_outlines_reach_the_edge_of_the_image_and_no_further():
    heat = create_heat_map(np.ones((3, 4)), (33, 50))
    assert heat.regions()[0].geometry.equals(shapely.box(0, 0, 50, 33))
    assert heat.mask().all() and heat.mask(step=40).shape == (1, 2)


def test_areas_and_holes_below_one_cell_are_dropped():
    similarity = np.zeros((20, 20))
    similarity[2:12, 2:12], similarity[6, 6], similarity[16, 16] = 1, 0.4, 0.6
    (region,) = create_heat_map(similarity, (320, 320)).regions()
    assert not region.geometry.interiors
    assert create_heat_map(similarity * 0, (320, 320)).regions() == []


@given(
    arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=9), elements=st.integers(0, 3))
)
def test_label_outlines_contain_exactly_their_cells(labels):
    shape = (labels.shape[0] * 8, labels.shape[1] * 8)
    source = cbir.ImageSource.from_array(np.zeros(shape, np.uint8))
    label_map = cbir.LabelMap(labels, ("1", "2", "3"), 8, 16, source)
    y, x = (np.indices(labels.shape) + 0.5) * 8
    traced = sum(
        int(a.label) * shapely.contains_xy(a.region.geometry, x, y) for a in label_map.annotations()
    )
    assert np.array_equal(traced + np.zeros_like(labels), labels)
    assert np.array_equal(label_map.resample_labels(), labels.repeat(8, 0).repeat(8, 1))


def test_picture_is_tinted_only_where_similarity_is_high():
    thumbnail = create_heat_map(np.tile([0, 0, 1, 1], (4, 1)), (64, 64)).picture(side=32)
    assert thumbnail.shape == (32, 32, 3) and (thumbnail[:, :10] == 200).all()
    assert (thumbnail[:, 22:, 2] < 120).all()


@pytest.mark.parametrize("threshold", [0, 1, -1, np.nan, "high", None])
def test_invalid_threshold_is_rejected(threshold):
    with pytest.raises(cbir.CbirError, match="between 0 and 1"):
        create_heat_map(np.ones((2, 2)), (32, 32)).regions(threshold)


def test_vertex_limit_is_enforced(monkeypatch):
    monkeypatch.setattr(contours, "MAX_VERTICES", 100)
    with pytest.raises(cbir.CbirError, match="Too many vertices"):
        create_heat_map(np.indices((20, 20)).sum(axis=0) % 2, (320, 320)).regions()


def test_label_colors_are_unique():
    colors = assign_label_colors(map(str, range(255)), {"7": (0, 200, 60)})
    assert len(set(colors.values())) == 255 and colors["7"] == (0, 200, 60)
