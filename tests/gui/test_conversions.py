"""Conversion of layers to image sources and regions, without a window."""

import dask.array as da
import numpy as np
import pytest
import tifffile
import zarr
from gui_driver import make_texture
from hypothesis import given
from hypothesis import strategies as st
from napari.components import ViewerModel
from napari.layers import Labels

from napari_runlength_cbir import CbirError
from napari_runlength_cbir.gui.layers.image_choices import list_image_choices
from napari_runlength_cbir.gui.layers.planes import Plane
from napari_runlength_cbir.gui.layers.regions import create_region_loader, create_view_region_loader
from napari_runlength_cbir.gui.layers.roles import find_layer, set_layer_data
from napari_runlength_cbir.gui.layers.transforms import fit_camera
from napari_runlength_cbir.gui.models.selection import ImageChoice


@pytest.fixture
def viewer_model():
    return ViewerModel()


def create_plane(viewer_model, layer):
    return Plane(viewer_model, ImageChoice((layer,)))


def load_masks(viewer_model, region_layer, image):
    plane = create_plane(viewer_model, image)
    return [
        r.to_mask((0, 0, *plane.shape), plane.shape)
        for r in create_region_loader(viewer_model, region_layer, plane)()
    ]


def create_corners(y, x, height, width):
    return np.array([[y, x], [y, x + width], [y + height, x + width], [y + height, x]], float)


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array, zarr.array])
def test_displayed_plane_is_read_from_any_array(viewer_model, wrap):
    stack = np.stack([make_texture(seed) for seed in range(5)])
    layer = viewer_model.add_image(wrap(stack), rgb=True, scale=(3, 1, 1), translate=(6, 0, 0))
    viewer_model.dims.set_point(0, 15)
    source = create_plane(viewer_model, layer).open_source()
    assert source.kind == "RGB"
    np.testing.assert_array_equal(source.read().pixels, stack[3])


def test_rolled_axes_give_the_side_view_and_results_lie_on_it(viewer_model):
    stack = make_texture(shape=(20, 30), grain=1, channels=40)
    layer = viewer_model.add_image(stack, rgb=False, scale=(2, 3, 4), translate=(1, 2, 3))
    viewer_model.dims.order = (1, 0, 2)
    viewer_model.dims.set_current_step(1, 7)
    plane = create_plane(viewer_model, layer)
    pixels = plane.open_source().read().pixels[..., 0]
    np.testing.assert_array_equal(pixels, stack[:, 7])
    result = set_layer_data(
        viewer_model, "result", Labels, plane.embed_array(pixels), **plane.get_placement()
    )
    assert result.get_value(layer.data_to_world((5, 7, 9)), world=True) == stack[5, 7, 9]


def test_multiscale_alpha_is_a_mask_and_level_0_is_read(viewer_model):
    image = np.dstack([make_texture(), np.full((96, 128), 255, np.uint8)])
    image[:10, :, 3] = 0
    layer = viewer_model.add_image([da.from_array(image), da.from_array(image[::2, ::2])], rgb=True)
    sample = create_plane(viewer_model, layer).open_source().read()
    np.testing.assert_array_equal(sample.pixels, image[..., :3])
    np.testing.assert_array_equal(sample.mask, image[..., 3] > 0)


def test_split_channels_and_planes_form_one_image(viewer_model):
    image = make_texture()
    for channel, color in [(2, "blue"), (0, "red"), (1, "green")]:
        viewer_model.add_image(image[..., channel], colormap=color)
    viewer_model.add_image(np.moveaxis(image, 2, 0), name="planar")
    *_, layers, planes = list_image_choices(viewer_model)
    for choice in (layers, planes):
        source = Plane(viewer_model, choice).open_source()
        assert source.kind == "RGB"
        np.testing.assert_array_equal(source.read().pixels, image)


def test_fourth_layer_is_a_stain_not_alpha(viewer_model):
    viewer_model.add_image(make_texture(channels=4), channel_axis=2)
    assert (
        Plane(viewer_model, list_image_choices(viewer_model)[-1]).open_source().kind == "4-channel"
    )


def test_pixel_size_comes_from_units_else_from_the_file(viewer_model, plugins, tmp_path):
    path = tmp_path / "é.ome.tif"
    sizes = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25}
    tifffile.imwrite(path, make_texture(), photometric="rgb", metadata=sizes)
    (layer,) = viewer_model.open(path, plugin="napari")
    layer.scale = (7, 7)
    source = create_plane(viewer_model, layer).open_source()
    assert (source.mpp, source.path) == (0.25, path)
    layer.scale, layer.units, layer.rotate = (500, 500), ("nm", "nm"), 30
    assert create_plane(viewer_model, layer).open_source().mpp == 0.5
    assert (
        create_plane(viewer_model, viewer_model.add_image(make_texture(), scale=(2, 2)))
        .open_source()
        .mpp
        is None
    )


TRANSFORMS = st.fixed_dictionaries(
    {
        "scale": st.tuples(*[st.sampled_from([0.25, 1, 3, -2])] * 2),
        "translate": st.tuples(*[st.integers(-50, 50)] * 2),
        "rotate": st.integers(-180, 180),
    }
)


@given(TRANSFORMS, TRANSFORMS)
def test_shape_covers_the_pixels_under_it_whatever_the_transforms(
    image_transform, shapes_transform
):
    viewer_model = ViewerModel()
    image = viewer_model.add_image(make_texture(), **image_transform)
    shapes = viewer_model.add_shapes(**shapes_transform)
    corners = create_corners(9.5, 19.5, 30, 50)
    shapes.add_polygons([np.array([shapes.world_to_data(image.data_to_world(p)) for p in corners])])
    expected = np.zeros((96, 128), bool)
    expected[10:40, 20:70] = True
    np.testing.assert_array_equal(load_masks(viewer_model, shapes, image), [expected])


def test_shapes_in_other_units_are_converted(viewer_model):
    image = viewer_model.add_image(make_texture(), scale=(0.5, 0.5), units=("um", "um"))
    shapes = viewer_model.add_shapes([create_corners(4750, 9750, 10_000, 5000)], units=("nm", "nm"))
    (region,) = create_region_loader(viewer_model, shapes, create_plane(viewer_model, image))()
    np.testing.assert_allclose(region.geometry.bounds, (20, 10, 30, 30))


def test_ellipse_is_not_its_box_and_selected_shapes_take_precedence(viewer_model):
    image = viewer_model.add_image(make_texture())
    shapes = viewer_model.add_shapes(
        [create_corners(20, 30, 40, 80), create_corners(0, 0, 9, 9)], shape_type="ellipse"
    )
    assert len(load_masks(viewer_model, shapes, image)) == 2
    shapes.selected_data = {0}
    (mask,) = load_masks(viewer_model, shapes, image)
    y, x = np.mgrid[:96, :128]
    assert (mask != (((y - 40) / 20) ** 2 + ((x - 70) / 40) ** 2 < 1)).sum() < 12


def test_only_shapes_on_the_displayed_plane_count(viewer_model):
    image = viewer_model.add_image(np.zeros((4, 96, 128), np.uint8))
    shapes = viewer_model.add_shapes([np.insert(create_corners(10, 10, 20, 20), 0, 3, axis=1)])
    viewer_model.dims.set_point(0, 1)
    with pytest.raises(CbirError, match="no shape on this plane"):
        load_masks(viewer_model, shapes, image)
    viewer_model.dims.set_point(0, 3)
    assert load_masks(viewer_model, shapes, image)[0].sum() == 400
    assert (
        load_masks(viewer_model, viewer_model.add_shapes([create_corners(10, 10, 5, 5)]), image)[
            0
        ].sum()
        == 25
    )


@pytest.mark.parametrize("step", [1, 2])
def test_selected_label_is_found_on_any_grid(viewer_model, step):
    image = viewer_model.add_image(make_texture())
    painted = np.zeros((96 // step, 128 // step), np.uint8)
    painted[5:20, 8:30], painted[10:12, 10:14], painted[30:35, :9] = 2, 0, 1
    labels = viewer_model.add_labels(painted, scale=(step, step), translate=[(step - 1) / 2] * 2)
    labels.selected_label = 2
    expected = (painted == 2).repeat(step, 0).repeat(step, 1)
    np.testing.assert_array_equal(load_masks(viewer_model, labels, image), [expected])


class SparseSlideArray:
    """A slide-sized array that is zero but for one box, and refuses to be read whole."""

    dtype, ndim = np.dtype("u1"), 2

    def __init__(self, step=1):
        self.step, self.shape = step, (100_000 // step,) * 2
        self.size = self.shape[0] ** 2

    def __array__(self, *_, **__):
        return self[:, :]

    def __getitem__(self, key):
        y, x = (np.arange(self.shape[0])[axis_key] * self.step for axis_key in key)
        assert y.size * x.size < 20_000_000
        return np.outer((y >= 70_000) & (y < 70_300), (x >= 500) & (x < 900)).view(np.uint8)


@pytest.mark.parametrize("zoomed", [False, True])
def test_paint_on_a_slide_sized_layer_is_found_without_reading_it_whole(viewer_model, zoomed):
    image = viewer_model.add_image(
        [SparseSlideArray(), SparseSlideArray(10), SparseSlideArray(100)], contrast_limits=(0, 1)
    )
    labels = viewer_model.add_labels(
        [SparseSlideArray(), SparseSlideArray(10), SparseSlideArray(100)]
    )
    if zoomed:
        fit_camera(viewer_model, create_corners(70_000, 500, 100, 100))
    (region,) = create_region_loader(viewer_model, labels, create_plane(viewer_model, image))()
    assert region.box == (70_000, 500, 300, 400)


def test_view_is_clipped_to_the_image(viewer_model):
    image = viewer_model.add_image(make_texture(), scale=(2, 2), translate=(100, 0))
    viewer_model.canvas.size = (400, 800)
    viewer_model.scene.camera.center, viewer_model.scene.camera.zoom = (99 + 40, 255), 10
    (region,) = create_view_region_loader(viewer_model, create_plane(viewer_model, image))()
    assert region.box == (10, 108, 20, 20)
    viewer_model.scene.camera.center = (0, 900)
    with pytest.raises(CbirError, match="out of view"):
        create_view_region_loader(viewer_model, create_plane(viewer_model, image))


def test_layer_is_found_by_its_role_and_keeps_the_users_selection(viewer_model):
    shapes = viewer_model.add_shapes([create_corners(0, 0, 9, 9)])
    shapes.mode, shapes.selected_data = "add_rectangle", {0}
    first = set_layer_data(viewer_model, "result", Labels, np.ones((4, 4), np.uint8))
    first.name = "renamed"
    assert set_layer_data(viewer_model, "result", Labels, np.ones((5, 5), np.uint8)) is first
    assert find_layer(viewer_model, "result").data.shape == (5, 5)
    assert viewer_model.layers.selection.active is shapes
    assert (shapes.mode, set(shapes.selected_data)) == ("add_rectangle", {0})
