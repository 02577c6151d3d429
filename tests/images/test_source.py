"""Arrays from any reader, read at any scale."""

import dask.array as da
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from synthetic_slides import downsample_pixels, make_tissue

from napari_runlength_cbir import CbirError, ImageSource, open_image
from napari_runlength_cbir.images.resampling import resize_patch

RGB = make_tissue((128, 160))
shapes = st.tuples(st.integers(1, 24), st.integers(1, 24))


@given(shapes, shapes, st.booleans())
def test_resampling_equals_area_mean_of_valid_pixels(size, shape, masked):
    rng = np.random.default_rng(0)
    pixels, valid = rng.random((*size, 2), np.float32), rng.random(size) > 0.3 * masked

    def compute_area_mean(values):
        fine = values.repeat(shape[0], axis=0).repeat(shape[1], axis=1)
        return fine.reshape(shape[0], size[0], shape[1], size[1], -1).mean(axis=(1, 3), dtype=float)

    coverage = compute_area_mean(valid)
    resized, mask = resize_patch(np.where(valid[..., None], pixels, np.nan), valid, shape)
    expected_mask = coverage[..., 0] >= 0.499
    np.testing.assert_array_equal(True if mask is None else mask, expected_mask)
    np.testing.assert_allclose(
        resized[expected_mask],
        compute_area_mean(pixels * valid[..., None])[expected_mask] / coverage[expected_mask],
        1e-4,
    )


def test_blockwise_resampling_has_no_seams():
    pixels = np.tile(RGB, (14, 21, 1))[:, :3353]
    actual, _ = resize_patch(pixels, None, (256, 479))
    assert np.abs(actual - downsample_pixels(pixels, 7).astype(int)).max() <= 1


@pytest.mark.parametrize(
    "create_source",
    [
        lambda: ImageSource.from_array(RGB[::-1].copy()[::-1]),
        lambda: ImageSource.from_array(da.from_array(RGB, chunks=50)),
        lambda: ImageSource.from_array(zarr.array(RGB, chunks=(50, 50, 1))),
        lambda: ImageSource.from_array(
            [da.from_array(RGB), da.from_array(downsample_pixels(RGB, 2))]
        ),
        lambda: ImageSource.from_array(np.dstack([RGB, np.full((128, 160), 255, np.uint8)])),
        lambda: ImageSource.from_channels([da.from_array(RGB[..., c]) for c in range(3)]),
    ],
    ids=["strided", "dask", "zarr", "pyramid", "rgba", "split channels"],
)
def test_every_array_type_gives_same_sample(create_source):
    source = create_source()
    assert (source.kind, source.shape) == ("RGB", (128, 160))
    np.testing.assert_array_equal(source.read((10, 20, 64, 80)).pixels, RGB[10:74, 20:100])
    half = source.read((10, 20, 64, 80), (32, 40)).pixels
    assert np.abs(half - downsample_pixels(RGB[10:74, 20:100], 2).astype(int)).max() <= 1


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.uint8([3, 9]), (0, 255)),
        (np.uint16([3, 255]), (0, 255)),
        (np.uint16([3, 256]), (0, 1023)),
        (np.uint16([3, 4095]), (0, 4095)),
        (np.uint16([3, 20_000]), (0, 65535)),
        (np.int16([-1000, 1500]), (-2048, 2047)),
        (np.float32([0.1, np.nan, 0.6]), (0, 1)),
        (np.float32([0.1, np.inf, 200]), (0, 255)),
        (np.linspace(1000, 2000, 1001), (1001, 1999)),
    ],
)
def test_value_range_is_smallest_standard_range(values, expected):
    source = ImageSource.from_array(values[None])
    assert source.read((0, 0, 1, 1)).value_range == pytest.approx(expected)


def test_nan_and_out_of_bounds_pixels_are_masked():
    pixels = RGB / 255
    pixels[3, 4, 1] = np.nan
    sample = ImageSource.from_array(pixels).read((-2, 0, 10, 10))
    expected = np.ones((10, 10), bool)
    expected[:2] = expected[5, 4] = False
    np.testing.assert_array_equal(sample.mask, expected)


def test_single_pixel_image_opens(tmp_path):
    for name in "a.png", "a.tif":
        Image.fromarray(RGB[:1, :1]).save(tmp_path / name)
        np.testing.assert_array_equal(open_image(tmp_path / name).read().pixels, RGB[:1, :1])


def test_only_rgb_with_equal_channels_converts_to_grey():
    grey = ImageSource.from_array(RGB[..., [1, 1, 1]]).replace(kind="grey")
    np.testing.assert_array_equal(grey.read().pixels[..., 0], RGB[..., 1])
    with pytest.raises(CbirError, match="RGB, and cannot be read as grey"):
        ImageSource.from_array(RGB).replace(kind="grey")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.zeros((0, 5)), "empty"),
        (np.full((5, 5), np.nan), "NaN"),
        (np.zeros((5, 5, 4), np.uint8), "transparent"),
        (np.zeros(5), "not one 2-D image"),
        (np.zeros((3, 64, 64)), "one plane"),
        (np.zeros((10, 64, 64)), "one plane"),
        (np.zeros((2, 64, 64, 3)), "one plane"),
        ([np.zeros((64, 64))] * 3, "not a pyramid"),
        (np.zeros((99, 99, 65)), "channels"),
        (np.zeros((5, 5), complex), "not intensities"),
    ],
)
def test_invalid_array_error_names_cause(data, message):
    with pytest.raises(CbirError, match=message):
        ImageSource.from_array(data).read()
