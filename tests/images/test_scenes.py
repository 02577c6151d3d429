"""Every scene and focal plane is reachable, and no preview, label or macro is."""

import numpy as np
import openslide
import pytest
import synthetic_vendors as vendors
import tifffile
from synthetic_slides import downsample_pixels, make_label_image, make_tissue

from napari_runlength_cbir import open_image
from napari_runlength_cbir.images.loader import open_planes

PIXELS = make_tissue((512, 1024))


def write_ome_scenes(path, scenes):
    """Write (pixels, name, mpp, is_pyramid) as the images of one OME-TIFF."""
    with tifffile.TiffWriter(path) as tiff:
        for pixels, name, mpp, is_pyramid in scenes:
            metadata = {"Name": name} if name else {}
            metadata |= {"PhysicalSizeX": mpp, "PhysicalSizeY": mpp} if mpp else {}
            tiff.write(pixels, tile=(64, 64), subifds=int(is_pyramid), metadata=metadata)
            if is_pyramid:
                tiff.write(downsample_pixels(pixels, 2), tile=(64, 64), subfiletype=1)
    return path


def test_coarser_scan_is_appended_after_main_scan(tmp_path):
    scenes = [(PIXELS[:200, :300], "10x_01", 1.0, True), (PIXELS, "40x_02", 0.25, True)]
    planes = open_planes(write_ome_scenes(tmp_path / "a.ome.tif", scenes))
    assert [(p.scene, p.mpp, p.downsamples) for p in planes] == [(0, 0.25, (1, 2)), (1, 1, (1, 2))]
    np.testing.assert_array_equal(planes[1].levels[0], PIXELS[:200, :300])


@pytest.mark.parametrize(
    ("shape", "name", "mpp", "is_pyramid"),
    [
        ((300, 400), "Preview", 0.25, False),
        ((300, 400), "scan.vsi - macro image", 0.25, True),
        ((300, 400), "slide_overview", 3.4, True),
        ((300, 400), "", 12, True),
        ((300, 400), "", None, False),
        ((256, 512), "", 0.5, False),
        ((256, 512), "scan.svs #2", None, False),
    ],
)
def test_associated_images_and_flattened_levels_are_not_planes(
    tmp_path, shape, name, mpp, is_pyramid
):
    scenes = [(make_label_image(shape), name, mpp, is_pyramid), (PIXELS, "scan", 0.25, True)]
    assert open_image(write_ome_scenes(tmp_path / "a.ome.tif", scenes)).shape == (512, 1024)


def test_unmarked_stripped_preview_of_tiled_image_is_not_plane(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as tiff:
        tiff.write(PIXELS, tile=(256, 256), metadata=None)
        tiff.write(PIXELS[:300, :500], metadata=None)
    assert open_image(path).shape == (512, 1024)


def test_planes_have_depth_and_time_indices(tmp_path):
    stack = np.zeros((2, 3, 20, 20), np.uint8)
    options = {"photometric": "minisblack", "metadata": {"axes": "TZYX"}}
    tifffile.imwrite(tmp_path / "a.ome.tif", stack, **options)
    indices = [(plane.t_index, plane.z_index) for plane in open_planes(tmp_path / "a.ome.tif")]
    assert indices == list(np.ndindex(2, 3))


@pytest.mark.parametrize("write_file", [vendors.write_ndpi, vendors.write_argos])
def test_vendor_focal_planes_follow_default_plane(tmp_path, write_file):
    path = write_file(tmp_path, PIXELS, plane_count=3)
    planes = open_planes(path)
    assert [plane.z_index for plane in planes] == [1, 0, 2]
    expected = openslide.OpenSlide(path).read_region((0, 0), 0, (64, 64)).convert("RGB")
    np.testing.assert_array_equal(planes[0].levels[0][:64, :64], expected)
    for plane in planes:
        assert plane.mpp == pytest.approx(0.5)
        assert len(plane.levels) > 1
        expected = vendors.make_focal_plane(PIXELS, plane.z_index, 3)
        assert np.abs(plane.levels[0][:] - expected.astype(int)).mean() < 5


def test_scn_with_offset_macro_opens_without_macro(tmp_path):
    source = open_image(vendors.write_scn(tmp_path, PIXELS, macro_origin=(8, 8)))
    assert (source.shape, source.mpp, source.downsamples) == ((512, 1024), 0.5, (1, 4))


@pytest.mark.parametrize(
    ("pixels", "names", "expected_kind"),
    [
        (PIXELS, None, "RGB"),
        (PIXELS, ["Channel 1", "Channel 2", "Channel 3"], "RGB"),
        (PIXELS, ["DAPI", "CD3", "CD8"], "3-channel"),
        ((255 - PIXELS) // 2, None, "3-channel"),
    ],
)
def test_three_unnamed_bright_channels_are_rgb(tmp_path, pixels, names, expected_kind):
    metadata = {"axes": "CYX"} | ({"Channel": {"Name": names}} if names else {})
    path = tmp_path / "a.ome.tif"
    tifffile.imwrite(path, np.moveaxis(pixels, 2, 0), photometric="minisblack", metadata=metadata)
    source = open_image(path)
    assert source.kind == expected_kind
    np.testing.assert_array_equal(source.replace(kind="3-channel").read().pixels, pixels)
