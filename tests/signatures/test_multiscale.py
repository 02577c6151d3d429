import multiscale_oracle as oracle
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from synthetic_archives import make_tissue

import napari_runlength_cbir as cbir
from napari_runlength_cbir.images.sample import Sample, get_kind_for_channel_count
from napari_runlength_cbir.jit import kernel
from napari_runlength_cbir.limits import MAX_CHANNELS
from napari_runlength_cbir.search.ranker import FeatureLayout
from napari_runlength_cbir.signatures.multiscale import bit_planes
from napari_runlength_cbir.signatures.multiscale.signature import (
    METHOD,
    compute_window_signatures,
    list_feature_names,
)

SEEDS = st.integers(0, 2**32 - 1)
SHAPES = st.tuples(st.integers(1, 70), st.integers(1, 140))
# Python can call a subroutine's machine code only as a kernel.
count_pixels_by_run_length = kernel()(bit_planes.count_pixels_by_run_length)
split_into_planes = kernel()(bit_planes.split_into_planes)


def compute_signature(pixels, mask=None, value_range=(0, 255)):
    return METHOD.sign(
        Sample(pixels, mask, get_kind_for_channel_count(pixels.shape[2]), value_range)
    )


def split_into_blocks(signature, channels=3):
    layout = FeatureLayout(
        tuple(list_feature_names(get_kind_for_channel_count(channels))), "learned"
    )
    assert len(layout.names) == len(signature)
    return {name: signature[block] for name, block in layout.blocks.items()}


def make_random_field(shape, channels, seed):
    """Return values in 0..1 with detail at several scales, and no ties."""
    rng = np.random.default_rng(seed)
    layers = [
        gaussian_filter(rng.normal(size=(*shape, channels)), (s, s, 0)) * s for s in (1, 3, 9)
    ]
    return 1 / (1 + np.exp(-sum(layers) * channels**0.5))


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    ("shape", "channels"), [((96, 128), 3), ((75, 61), 1), ((33, 190), 2), ((62, 62), 5)]
)
def test_every_block_matches_numpy_oracle(shape, channels, masked):
    pixels, mask = make_random_field(shape, channels, 4), np.ones(shape, bool)
    if masked:
        mask = make_random_field(shape, 1, 1)[..., 0] > 0.4
        mask[0, 0] = mask[-1, -1] = True
    actual = split_into_blocks(
        compute_signature(pixels, mask if masked else None, (0, 1)), channels
    )
    expected = oracle.compute_signature(pixels, mask)
    assert actual.keys() == expected.keys()
    for name, values in actual.items():
        # In single precision, a pixel within 1e-6 of a bin's edge may cross it. None here does.
        np.testing.assert_allclose(values**2, expected[name] ** 2, atol=1e-5, err_msg=name)


@given(SHAPES, st.integers(1, 12), SEEDS)
def test_bit_plane_run_counts_match_line_scan(shape, block_size, seed):
    codes = np.random.default_rng(seed).integers(-1, 3, shape)
    codes = codes.repeat(block_size, 0).repeat(block_size, 1)[: shape[0], : shape[1]]
    rows = np.pad(np.where(codes < 0, np.nan, codes), [(0, 0), (0, 1)], constant_values=np.nan)
    flat = np.pad(rows.ravel(), (0, -rows.size % 64), constant_values=np.nan).astype(np.float32)
    counts = np.empty(3 * len(bit_planes.RUN_LENGTHS), np.float32)
    count_pixels_by_run_length(split_into_planes(flat, np.float32([1, 2])), shape[1] + 1, counts)
    np.testing.assert_allclose(counts, oracle.count_run_pixels(codes, 3), rtol=1e-5, atol=1e-4)


@given(SHAPES, st.sampled_from([1, 3, 4]), st.floats(0, 1), SEEDS)
def test_pixels_outside_mask_are_ignored(shape, channels, coverage, seed):
    rng = np.random.default_rng(seed)
    pixels, mask = rng.uniform(0, 255, (*shape, channels)), rng.random(shape) < coverage
    mask[rng.integers(shape[0]), rng.integers(shape[1])] = True
    expected = compute_signature(pixels, mask)
    assert ((expected >= 0) & (expected <= 1)).all()
    margins = [rng.integers(9, size=2), rng.integers(9, size=2)]
    pixels, mask = np.pad(pixels, [*margins, (0, 0)]), np.pad(mask, margins)
    pixels[~mask] = rng.choice([np.nan, np.inf, -1e300, 7], pixels[~mask].shape)
    np.testing.assert_array_equal(compute_signature(pixels, mask), expected)


@given(SHAPES, SEEDS)
def test_histograms_hold_square_roots_of_proportions(shape, seed):
    pixels = np.random.default_rng(seed).integers(256, size=(*shape, 3), dtype=np.uint8)
    signature = compute_signature(pixels)
    np.testing.assert_array_equal(compute_signature(pixels, np.ones(shape, bool)), signature)
    for name, values in split_into_blocks(signature).items():
        assert name in ("palette", "colour", "size") or np.sum(values**2) == pytest.approx(
            1, abs=1e-4
        )


@pytest.mark.parametrize("transform", [np.rot90, np.fliplr, np.flipud])
def test_signature_is_invariant_to_rotation_and_reflection(transform):
    pixels = make_random_field((64, 96), 3, 2) * 255
    np.testing.assert_allclose(
        compute_signature(transform(pixels)) ** 2, compute_signature(pixels) ** 2, atol=5e-4
    )


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [("u2", 257, 0), (">u2", 16, 0), ("f4", 1, 0), ("f2", 1, 0), ("i2", 4, -1000), ("f8", 1, 1e12)],
)
def test_signature_is_invariant_to_dtype_and_units(dtype, gain, offset):
    pixels = make_tissue(1)
    converted = (pixels.astype(float) * gain + offset).astype(dtype)
    signature = compute_signature(converted, None, (offset, 255 * gain + offset))
    np.testing.assert_allclose(signature**2, compute_signature(pixels) ** 2, atol=2e-3)


def test_colour_and_texture_are_invariant_to_exposure():
    pixels = make_random_field((64, 64), 3, 3)
    bright, dim = (
        split_into_blocks(compute_signature(pixels, None, (0, maximum))) for maximum in (1, 20)
    )
    np.testing.assert_allclose(dim.pop("palette"), bright.pop("palette") / 20, atol=1e-4)
    for name, values in dim.items():
        np.testing.assert_allclose(values**2, bright[name] ** 2, atol=5e-3, err_msg=name)


@pytest.mark.parametrize("value", [0, 128, 255])
def test_uniform_image_is_one_long_run(value):
    runs = split_into_blocks(compute_signature(np.full((64, 64, 3), value, np.uint8)))[
        "runs 1 px"
    ].reshape(8, 6)
    assert runs[-1, -1] > 0.99


def test_background_noise_is_not_texture():
    background = np.random.default_rng(0).normal(240, 0.7, (128, 128, 3)).round().astype(np.uint8)
    noisy, flat = (
        split_into_blocks(compute_signature(background)),
        split_into_blocks(compute_signature(np.full_like(background, 240))),
    )
    for name in ("runs 1 px", "patterns 1 px", "alignment 1 px"):
        assert noisy[name] @ flat[name] > 0.99


def test_multiscale_is_default_and_packs_into_one_kilobyte():
    np.testing.assert_array_equal(cbir.signature(make_tissue()), compute_signature(make_tissue()))
    largest_signature = compute_signature(
        make_random_field((32, 32), MAX_CHANNELS, 0), None, (0, 1)
    )
    assert METHOD.pack_signatures(largest_signature).nbytes <= 1024
    names = list_feature_names(get_kind_for_channel_count(MAX_CHANNELS))
    assert len(set(names)) == len(largest_signature)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_rgb_windows_equal_masked_samples(dtype):
    """A mask selects the general conversion, and its absence the vectorised one."""
    pixels = np.random.default_rng(0).uniform(0, 255, (50, 70, 3)).astype(dtype)
    patch = Sample(pixels, None, "RGB", (20, 230))
    corners = np.array([[0, 0], [18, 22]])
    signatures = compute_window_signatures(patch, corners, (32, 48))
    for (y, x), signature in zip(corners, signatures, strict=True):
        window = Sample(pixels[y : y + 32, x : x + 48], np.ones((32, 48), bool), "RGB", (20, 230))
        expected = compute_window_signatures(window, corners[:1], (32, 48))[0]
        np.testing.assert_array_equal(signature, expected)
