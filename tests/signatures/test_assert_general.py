from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from phantoms import add_scanner_noise, make_chest_slice, make_ellipse_mask
from skimage.data import immunohistochemistry

from napari_runlength_cbir import signature
from napari_runlength_cbir.images.sample import GREY, HOUNSFIELD, RGB, Sample, get_channel_count
from napari_runlength_cbir.signatures.assert_features.general import compute_general_features
from napari_runlength_cbir.signatures.assert_features.measurements import (
    compute_cooccurrence_features,
)
from napari_runlength_cbir.signatures.methods import FeatureExtractor

SHAPE = (120, 120)


def compute_grey_features(grey, mask=None, organ=None):
    organ = np.ones(grey.shape, bool) if organ is None else organ
    return compute_general_features(Sample(grey[..., None], mask, GREY, (0, 1), organ=organ))


def test_cooccurrence_matches_pair_counting_inside_mask():
    rng = np.random.default_rng(0)
    levels, mask = rng.integers(0, 32, (20, 20)), rng.random((20, 20)) < 0.7
    is_valid_pair = mask[:, :-2] & mask[:, 2:]
    pairs = list(zip(levels[:, :-2][is_valid_pair], levels[:, 2:][is_valid_pair], strict=True))
    pairs += [pair[::-1] for pair in pairs]
    probabilities = np.array(list(Counter(pairs).values())) / len(pairs)
    i, j = np.transpose(pairs)
    measured = compute_cooccurrence_features((levels + 0.5) / 32, mask, 2)
    assert {name: values[0] for name, values in measured.items()} == pytest.approx(
        {
            "energy": np.sum(probabilities**2),
            "entropy": -np.sum(probabilities * np.log(probabilities)),
            "homogeneity": np.mean(1 / (1 + (i - j) ** 2)),
            "contrast": np.mean((i - j) ** 2),
            "correlation": np.corrcoef(i, j)[0, 1],
            "cluster tendency": np.var(i + j),
        }
    )


def test_shape_features_recover_axes_orientation_and_outline():
    blank, oval = np.zeros(SHAPE), make_ellipse_mask(SHAPE, (60, 60), (40, 20))
    vertical, horizontal = compute_grey_features(blank, oval), compute_grey_features(blank, oval.T)
    assert vertical["shape/longer axis"] == pytest.approx(80, rel=0.02)
    assert vertical["shape/shorter axis"] == pytest.approx(40, rel=0.02)
    assert vertical["shape/orientation cosine"] == pytest.approx(0.75, abs=0.02)
    assert horizontal["shape/orientation cosine"] == pytest.approx(-0.75, abs=0.02)
    for name in ("shape/Fourier -1", "shape/Hu moment 2"):
        assert vertical[name] == pytest.approx(horizontal[name], rel=0.01)
    ring = compute_grey_features(
        blank, make_ellipse_mask(SHAPE, (60, 60), 40) & ~make_ellipse_mask(SHAPE, (60, 60), (30, 5))
    )
    assert ring["shape/Fourier -1"] < 0.01 < 0.2 < vertical["shape/Fourier -1"]
    # A square's outline has only the harmonics 1 + 4n, which fall as 1 / k^2.
    assert compute_grey_features(blank)["shape/Fourier -3"] == pytest.approx(1 / 9, rel=0.02)


def test_edge_subregion_and_histogram_features_of_known_squares():
    grey = np.full(SHAPE, 0.3)
    for corner in (10, 45, 80):
        grey[corner : corner + 20, corner : corner + 20] = 0.45
    features = compute_grey_features(grey)
    assert features["subregions/count per 1000 px"] * 14.4 == pytest.approx(4)
    assert features["subregions/area from 256 px"] == features["subregions/grey bin 4"] == 0.75
    assert features["histogram/bin 8"] == pytest.approx(1200 / 14400)
    assert features["edges/share above 0.02"] == pytest.approx(3 * 160 / 118**2)
    assert features["edges/share above 0.16"] == 0


def test_contrast_uses_rest_of_organ_and_global_features_ignore_region():
    region, organ = make_ellipse_mask(SHAPE, (60, 60), 20), make_ellipse_mask(SHAPE, (60, 60), 50)
    grey = np.where(region, 0.7, np.where(organ, 0.2, 1.0))
    features, shifted_features = (
        compute_grey_features(grey, region, organ),
        compute_grey_features(grey, np.roll(region, 20), organ),
    )
    assert features["contrast/grey mean"] == pytest.approx(0.5)
    assert features["global/grey mean"] == pytest.approx(grey[organ].mean())
    assert all(
        features[name] == shifted_features[name] for name in features if name.startswith("global/")
    )
    assert compute_grey_features(np.where(organ, grey, np.nan), region, organ) == features


def test_sample_without_context_matches_image_with_context():
    image = immunohistochemistry()[:128, :128].copy()
    without_context = FeatureExtractor.from_name("assert").compute_signature(
        Sample(image, None, RGB, (0, 255))
    )
    assert np.array_equal(without_context, signature(image, method="assert"))


def test_whole_ct_slice_is_described_by_its_lungs():
    values, lungs = make_chest_slice()
    sample = Sample(add_scanner_noise(values)[..., None], None, HOUNSFIELD, (-1024, 400))
    expected = compute_general_features(replace(sample, mask=lungs))["grey/mean"]
    assert compute_general_features(sample)["grey/mean"] == pytest.approx(expected, rel=0.05)


@settings(max_examples=150)
@given(
    st.sampled_from([("assert", k) for k in (GREY, RGB, HOUNSFIELD, "5-channel")])
    | st.just(("assert-lung", HOUNSFIELD)),
    st.tuples(st.integers(1, 60), st.integers(1, 60)),
    st.sampled_from([0, 1, 600]),
    st.sampled_from([None, 0.02, 0.5, 0.97]),
    st.sampled_from([None, 0.5, 300, 700, 9000]),
)
def test_any_sample_yields_one_finite_value_per_feature(
    method_and_kind, shape, noise, coverage, spacing
):
    (method, kind), rng = method_and_kind, np.random.default_rng(shape)
    pixels, mask = rng.normal(-500, noise, (*shape, get_channel_count(kind))), None
    if coverage:
        mask = rng.random(shape) < coverage
        mask[0, 0] = True
        pixels[~mask] = np.nan
    extractor = FeatureExtractor.from_name(method)
    values = extractor.compute_signature(Sample(pixels, mask, kind, (-1024, 400), spacing))
    assert len(values) == len(set(extractor.list_feature_names(kind)))
    assert np.isfinite(values).all()
