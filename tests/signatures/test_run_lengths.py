import csv
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import rel_entr
from synthetic_slides import make_tissue

import napari_runlength_cbir as cbir

STEPS = {0: (0, 1), 45: (-1, 1), 90: (-1, 0), 135: (-1, -1)}
IMAGE = make_tissue((96, 128), 0)


def count_runs_by_scanning(codes, k, max_length, angle, mask=None):
    """Count runs by scanning every line of pixels in Python."""
    (height, width), (dy, dx) = codes.shape, STEPS[angle]
    counts = np.zeros((k, max_length), int)
    for y, x in np.ndindex(height, width):
        if 0 <= y - dy < height and 0 <= x - dx < width:
            continue
        line = []
        while 0 <= y < height and 0 <= x < width:
            line.append(int(codes[y, x]) if mask is None or mask[y, x] else None)
            y, x = y + dy, x + dx
        for code, run in groupby(line):
            if code is not None:
                counts[code, min(len(list(run)), max_length) - 1] += 1
    return counts


DIMENSIONS = st.sampled_from([1, 2, 3, 17, 62, 63, 64, 65, 130])


@pytest.mark.parametrize("angle", STEPS)
@given(
    st.integers(0, 2**32),
    DIMENSIONS,
    DIMENSIONS,
    st.sampled_from([1, 2, 16, 31, 32, 255]),
    st.data(),
)
def test_counts_match_python_oracle(angle, seed, height, width, k, data):
    rng, block_size = np.random.default_rng(seed), data.draw(st.sampled_from([1, 3, 70]))
    blocks = rng.integers(0, k, (height, width), data.draw(st.sampled_from(["u1", "u2", "i8"])))
    codes = blocks[np.arange(height) // block_size][:, np.arange(width) // block_size]
    mask = rng.random(codes.shape) < 0.9 if data.draw(st.booleans()) else None
    max_length = data.draw(st.sampled_from([1, 5, 40, 200]))
    counts = cbir.run_lengths(codes, k, max_length, angle, mask)
    assert np.array_equal(counts, count_runs_by_scanning(codes, k, max_length, angle, mask))


@pytest.mark.parametrize("max_length", [3, 7, 40, 64, 65, 128, 129, 3000])
def test_long_runs_are_counted_across_block_boundaries(max_length):
    rng = np.random.default_rng(0)
    lengths = rng.geometric(rng.choice([0.5, 0.1, 0.002], 1500, p=[0.6, 0.35, 0.05]))
    codes = np.resize(np.repeat(rng.integers(0, 16, 1500), lengths), (20, 2501))
    assert np.array_equal(
        cbir.run_lengths(codes, 16, max_length), count_runs_by_scanning(codes, 16, max_length, 0)
    )


def test_angle_45_runs_up_to_the_right():
    antidiagonal = np.eye(3, dtype=bool)[::-1]
    assert cbir.run_lengths(antidiagonal, 2, 3, 45)[1].tolist() == [0, 0, 1]
    assert cbir.run_lengths(antidiagonal, 2, 3, 135)[1].tolist() == [3, 0, 0]


@pytest.mark.parametrize("angle", STEPS)
def test_empty_images_and_masked_values_yield_no_runs(angle):
    for shape in ((0, 5), (5, 0)):
        assert not cbir.run_lengths(np.zeros(shape, int), angle=angle).any()
    codes = np.array([[1, -1], [999, 999]])
    assert cbir.run_lengths(codes, 2, 1, angle, codes == 1).tolist() == [[0], [1]]


@pytest.mark.parametrize(
    ("codes", "options", "message"),
    [
        ([[0, 16]], {}, "must lie in"),
        ([[0, -1]], {}, "must lie in"),
        ([[0.5]], {}, "array of integers"),
        ([0, 1], {}, "2-D"),
        ([[0]], {"angle": 30}, "angle must"),
        ([[0]], {"max_length": 0}, "max_length must"),
        ([[0]], {"mask": [[1, 1]]}, "mask has shape"),
    ],
)
def test_invalid_input_raises_descriptive_error(codes, options, message):
    with pytest.raises(cbir.CbirError, match=message):
        cbir.run_lengths(codes, **options)


def test_random_curve_matches_shuffled_pixels(tmp_path):
    image = np.random.default_rng(0).choice(np.uint8([0, 99, 200]), (200, 2000), p=[0.1, 0.2, 0.7])
    curves = cbir.run_length_curves(cbir.quantize(image, 4), max_length=6)
    np.testing.assert_allclose(curves.distribution(), curves.random(), atol=0.01)
    assert curves.random().sum(axis=1) == pytest.approx([1, 1, 1, 0])
    curves.to_csv(tmp_path / "runs.csv")
    with (tmp_path / "runs.csv").open(encoding="utf-8-sig") as file:
        row = list(csv.DictReader(file))[8]
    assert (row["code"], row["colour"], row["length"]) == ("1", "#636363", "3")
    assert float(row["weighted"]) == 3 * int(row["runs"]) / curves.counts[1].sum()


def test_zheng_signature_and_distance_match_definitions(tmp_path):
    def compute_expected_signature(image, mask=None, k=16, angle=0):
        counts = (
            count_runs_by_scanning(cbir.quantize(image, k, mask).codes, k, 40, angle, mask) + 0.5
        )
        return (counts / counts.sum(axis=1, keepdims=True)).ravel()

    mask, other_image = np.tri(96, 128, dtype=bool), make_tissue((96, 128), 1)
    actual = cbir.signature(IMAGE, mask, "zheng", k=8, angle=45)
    assert actual == pytest.approx(compute_expected_signature(IMAGE, mask, 8, 45))
    with cbir.Store(tmp_path / "store.cbir", "zheng") as store:
        store.add_image(other_image)
        expected = rel_entr(
            compute_expected_signature(IMAGE), compute_expected_signature(other_image)
        ).sum()
        assert store.query(IMAGE)[0].distance == pytest.approx(expected, rel=1e-3)


def test_zheng_tissue_only_excludes_background():
    slide = np.pad(IMAGE, ((100, 100), (100, 100), (0, 0)), constant_values=245)
    with_background, without_background = (
        cbir.signature(slide, None, "zheng", tissue_only=tissue_only)
        for tissue_only in (False, True)
    )
    assert (
        with_background[-1] > 0.9 and without_background[-1] < 0.1
    )  # the lightest code's longest runs
    background = slide[:64, :64]
    assert cbir.signature(background, None, "zheng", tissue_only=True)[39] > 0.7


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257), 1 / 255])
def test_histogram_matches_numpy(scale):
    mask = np.tri(96, 128, dtype=bool)
    joint = np.histogramdd(IMAGE[mask], 8, [(0, 256)] * 3)[0].ravel()
    assert cbir.signature(IMAGE * scale, mask, "histogram") ** 2 == pytest.approx(
        joint / mask.sum()
    )
    grey = np.histogram(IMAGE[..., 1], 64, (0, 256))[0]
    actual = cbir.signature(IMAGE[..., 1] * scale, method="histogram")
    assert actual**2 == pytest.approx(grey / grey.sum())
