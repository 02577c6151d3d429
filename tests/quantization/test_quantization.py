from itertools import permutations

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist
from skimage.color import rgb2lab
from skimage.data import immunohistochemistry
from sklearn.cluster import KMeans

import napari_runlength_cbir as cbir
from napari_runlength_cbir import concurrency
from napari_runlength_cbir.quantization import assignment
from napari_runlength_cbir.quantization.codebook import argsort_by_lightness
from napari_runlength_cbir.quantization.distortion import find_elbow

SEEDS = st.integers(0, 2**32)
TISSUE = immunohistochemistry()[::2, ::2].copy()


def assert_nearest_assignment(pixels, quantization, mask=None):
    """Assert that each pixel has the nearest palette colour, and that distance as its error."""
    mask = np.ones(pixels.shape[:2], bool) if mask is None else mask
    rows = np.atleast_3d(pixels)[mask].astype(float)
    distances, tolerance = cdist(rows, quantization.palette), 1e-5 * np.abs(rows).max()
    assigned_distances = distances[np.arange(len(rows)), quantization.codes[mask]]
    np.testing.assert_allclose(assigned_distances, distances.min(axis=1), atol=tolerance)
    np.testing.assert_allclose(quantization.error[mask], assigned_distances, atol=tolerance)
    assert quantization.codes.dtype == np.uint8
    assert not quantization.codes[~mask].any() and not quantization.error[~mask].any()


@given(SEEDS, st.integers(1, 40), st.integers(5, 40), st.sampled_from([1, 3, 5]), st.data())
def test_pixels_are_assigned_to_nearest_colour(seed, height, width, channels, data):
    rng, k = np.random.default_rng(seed), data.draw(st.integers(2, 255))
    level_count = data.draw(st.sampled_from([2, 6, 256]))
    pixels = rng.integers(0, level_count, (max(height, 6), width, channels), np.uint8)
    mask = rng.random(pixels.shape[:2]) < data.draw(st.sampled_from([0.05, 0.7, 1]))
    mask[0, 0] = True
    quantization = cbir.quantize(pixels, k, mask)
    assert quantization.palette.shape == (k, channels)
    assert_nearest_assignment(pixels, quantization, mask)
    colour_count = len(np.unique(pixels[mask], axis=0))
    assert len(np.unique(quantization.codes[mask])) == min(k, colour_count)
    assert (quantization.mse == 0) == (colour_count <= k)


@pytest.mark.parametrize(("k", "spread"), [(255, 255), (255, 12), (130, 60), (73, 255)])
def test_candidate_table_finds_the_first_nearest_centroid(k, spread, monkeypatch):
    """Integer centroids make ties frequent, and a small spread overflows the cells."""
    random = np.random.default_rng(k)
    centroids = random.integers(255 - spread, 256, (k, 3)).astype(np.float32)
    pixels = random.integers([[[0]], [[255 - spread]]], 256, (2, 5000, 3)).astype(np.uint8)
    distances = cdist(pixels.reshape(-1, 3), centroids, "sqeuclidean")
    monkeypatch.setattr(assignment, "_TABLE_COST", 0)
    codes, error = assignment.assign_codes(pixels, centroids)
    np.testing.assert_array_equal(codes.ravel(), distances.argmin(axis=1))
    np.testing.assert_allclose(error.ravel(), distances.min(axis=1) ** 0.5, rtol=1e-6)


def test_codes_of_a_large_image_equal_those_of_its_crop():
    image = np.tile(immunohistochemistry(), (1, 2, 1))
    whole = cbir.quantize(image, 255)
    codes, error = assignment.assign_codes(image[:256, :512], whole.codebook.centroids)
    np.testing.assert_array_equal(codes, whole.codes[:256, :512])
    np.testing.assert_allclose(error, whole.error[:256, :512], rtol=1e-6)


def test_all_codes_are_used_and_error_decreases_with_k():
    image, errors = TISSUE[:96, :96], []
    for k in range(2, 256):
        quantization = cbir.quantize(image, k)
        assert np.count_nonzero(quantization.shares) == k
        errors.append(quantization.mse)
    assert all(errors[2 * k - 2] < errors[k - 2] for k in range(2, 128))


@pytest.mark.parametrize("dtype", ["i1", "u2", ">u2", "i2", "u4", "i4", "i8", "f2", "f4", "f8"])
def test_codes_do_not_depend_on_dtype(dtype):
    pixels = TISSUE[:64, :64] // 2
    quantization, expected = cbir.quantize(pixels.astype(dtype)), cbir.quantize(pixels)
    assert np.array_equal(quantization.codes, expected.codes)
    assert np.array_equal(quantization.palette, expected.palette)


@pytest.mark.parametrize(
    ("scale", "shift"), [(257, 0), (1 / 255, 0), (1e-9, 0), (1e9, 0), (1, -1e4)]
)
def test_palette_and_error_are_in_input_units(scale, shift):
    pixels = TISSUE * float(scale) + shift
    quantization = cbir.quantize(pixels)
    assert_nearest_assignment(pixels, quantization)
    assert quantization.mse / scale**2 == pytest.approx(cbir.quantize(TISSUE).mse, rel=0.03)


@pytest.mark.parametrize("k", [2, 4, 16, 64])
@pytest.mark.parametrize("channels", [[0, 1, 2], [1]])
def test_error_matches_scikit_learn_on_all_pixels(k, channels):
    pixels = TISSUE[..., channels]
    rows = pixels.reshape(-1, len(channels)).astype(float)
    expected_mse = KMeans(k, n_init=1, random_state=0).fit(rows).inertia_ / len(rows)
    assert cbir.quantize(pixels, k).mse <= 1.02 * expected_mse


def test_separated_clusters_of_unequal_size_are_recovered():
    rng = np.random.default_rng(0)
    centres = np.array([[20, 20, 20], [90, 40, 160], [200, 120, 170], [240, 240, 240]])
    expected_codes = rng.choice(4, (200, 200), p=[0.005, 0.1, 0.195, 0.7])
    quantization = cbir.quantize(centres[expected_codes] + rng.normal(0, 2, (200, 200, 3)), 4)
    assert np.array_equal(quantization.codes, expected_codes)
    np.testing.assert_allclose(quantization.palette, centres, atol=0.5)


def test_uniform_image_and_single_outlier_are_quantized_exactly():
    image = np.full((700, 700, 3), 200, np.uint8)
    uniform = cbir.quantize(image)
    assert not uniform.codes.any() and not uniform.error.any() and (uniform.palette == 200).all()
    image[123, 456] = 9
    quantization = cbir.quantize(image)
    assert (
        np.array_equal(quantization.palette[quantization.codes], image)
        and quantization.codes[123, 456] == 0
    )
    assert cbir.quantize(np.array([[False, True]]), 2).codes.tolist() == [[0, 1]]


def test_masked_transparent_and_nan_pixels_are_ignored():
    mask = np.indices(TISSUE.shape[:2]).sum(axis=0) < 200
    expected = cbir.quantize(TISSUE, mask=mask)
    for quantization in (
        cbir.quantize(np.where(mask[..., None], TISSUE, np.uint8(3)), mask=mask.astype(int) * 7),
        cbir.quantize(np.dstack([TISSUE, mask * np.uint8(255)])),
        cbir.quantize(np.where(mask[..., None], TISSUE, np.nan)),
    ):
        assert np.array_equal(quantization.codes, expected.codes)
        assert np.array_equal(quantization.error, expected.error)


def test_result_does_not_depend_on_thread_count_or_memory_layout(monkeypatch):
    image, results = np.tile(TISSUE, (5, 5, 1))[:-1, :-3], []
    for thread_count, pixels in ((1, image), (2, image.copy()), (7, np.asfortranarray(image))):
        monkeypatch.setattr(concurrency, "THREAD_COUNT", thread_count)
        quantization = cbir.quantize(pixels)
        runs = [cbir.run_lengths(quantization.codes, angle=angle) for angle in (0, 45, 90, 135)]
        results.append(
            [
                a.tobytes()
                for a in (quantization.codes, quantization.error, quantization.palette, *runs)
            ]
        )
    assert results[0] == results[1] == results[2]


@given(st.lists(st.tuples(*[st.integers(0, 255)] * 3), min_size=2, max_size=5, unique=True))
def test_code_order_matches_zheng_when_transitive(colours):
    def is_lighter(a, b):
        return sum(x > y for x, y in zip(a, b, strict=True)) >= 2

    ordered_colours = [colours[i] for i in argsort_by_lightness(np.float32(colours), "RGB")]
    assert sorted(ordered_colours) == sorted(colours)
    for order in permutations(colours):
        if all(is_lighter(b, a) for i, a in enumerate(order) for b in order[i + 1 :]):
            assert ordered_colours == list(order)


def test_channel_majority_precedes_sum_and_sum_breaks_cycles():
    image = np.uint8([[[11, 11, 0], [10, 10, 255]]])
    assert cbir.quantize(image, 2).codes.tolist() == [[1, 0]]
    cycle = np.float32([[1, 2, 9], [2, 4, 1], [3, 1, 2]])
    assert argsort_by_lightness(cycle, "RGB").tolist() == [2, 1, 0]
    assert (np.diff(cbir.quantize(TISSUE[..., 0]).palette[:, 0]) > 0).all()


@pytest.mark.parametrize(
    ("colour_space", "convert"),
    [("lab", lambda rgb: rgb2lab(rgb / 255)), ("od", lambda rgb: np.log10(256 / (rgb + 1.0)))],
)
def test_colour_space_affects_assignment_but_not_units(colour_space, convert):
    quantization, points = (
        cbir.quantize(TISSUE, colour_space=colour_space),
        convert(TISSUE).reshape(-1, 3),
    )
    distances = cdist(points, convert(quantization.palette))
    assert np.mean(distances.argmin(axis=1) == quantization.codes.ravel()) > 0.999
    rgb_fit_distances = cdist(points, convert(cbir.quantize(TISSUE).palette))
    assert np.mean(distances.min(axis=1) ** 2) < np.mean(rgb_fit_distances.min(axis=1) ** 2)
    residuals = TISSUE - quantization.palette[quantization.codes]
    np.testing.assert_allclose(quantization.error, np.linalg.norm(residuals, axis=2), rtol=1e-5)


@pytest.mark.parametrize("count", [4, 8, 16, 32])
def test_suggested_k_equals_distinct_colour_count(count):
    rng = np.random.default_rng(0)
    colours = rng.permutation(np.indices((4, 4, 4)).reshape(3, -1).T)[:count] * 60 + 30
    noise = rng.normal(0, 1, (128, 128, 3))
    assert cbir.suggest_k(colours[rng.integers(0, count, (128, 128))] + noise) == count


def test_distortion_curve_matches_quantization_error():
    image = gaussian_filter(TISSUE, (1, 1, 0))
    curve = cbir.distortion_curve(image)
    assert curve == pytest.approx({k: cbir.quantize(image, k).mse ** 0.5 for k in curve})
    assert find_elbow({4: 10, 8: 9, 16: 3, 32: 2.5, 64: 2}) == 16
    assert cbir.suggest_k(np.zeros((9, 9))) == 4


@pytest.mark.parametrize(("k", "bit_depth"), [(2, 4), (16, 4), (17, 8), (255, 8)])
def test_saved_codes_are_readable_by_pillow(k, bit_depth, tmp_path):
    quantization = cbir.quantize(TISSUE[:51, :77], k)
    cbir.save_codes(path := tmp_path / "codes.tif", quantization)
    with Image.open(path) as saved:
        assert saved.tag_v2[258] == (bit_depth,) and len(saved.tag_v2[320]) == 3 * 2**bit_depth
        assert np.array_equal(saved, quantization.codes)
        assert np.array_equal(
            saved.convert("RGB"), np.rint(quantization.palette)[quantization.codes]
        )
    with pytest.raises(cbir.CbirError, match="exists"):
        cbir.save_codes(path, quantization)


@pytest.mark.parametrize("k", [4, 16])
def test_saved_files_distinguish_masked_pixels_from_code_0(k, tmp_path):
    mask = TISSUE[..., 0] > 150
    quantization = cbir.quantize(TISSUE, k, mask)
    cbir.save_codes(tmp_path / "codes.tif", quantization)
    cbir.save_error(tmp_path / "error.tif", quantization)
    assert np.array_equal(
        tifffile.imread(tmp_path / "codes.tif"), np.where(mask, quantization.codes, k)
    )
    assert np.array_equal(tifffile.imread(tmp_path / "error.tif"), quantization.error)


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (TISSUE, {"k": 1}, "k must be"),
        (TISSUE, {"k": 256}, "k must be"),
        (TISSUE, {"k": 8.0}, "k must be"),
        (TISSUE, {"mask": np.ones((3, 3))}, "mask has shape"),
        (TISSUE, {"mask": np.zeros(TISSUE.shape[:2])}, "no pixel"),
        (TISSUE, {"colour_space": "hsv"}, "no colour_space"),
        (TISSUE[..., 0], {"colour_space": "lab"}, "does not support"),
        (TISSUE * 1e30, {}, "Rescale"),
    ],
)
def test_invalid_input_raises_descriptive_error(image, options, message):
    with pytest.raises(cbir.CbirError, match=message):
        cbir.quantize(image, **options)
