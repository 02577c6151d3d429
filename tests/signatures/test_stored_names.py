"""The names and settings that stores and exports record. Changing one invalidates users' data."""

import hashlib

import pytest

from napari_runlength_cbir.signatures.methods import DEFAULT_METHOD, FeatureExtractor

ZHENG_DEFAULTS = {
    "k": 16,
    "max_length": 40,
    "angle": 0,
    "colour_space": "rgb",
    "tissue_only": False,
}


@pytest.mark.parametrize(
    ("name", "distance", "dtype", "parameters"),
    [
        ("multiscale", "learned", "|u1", {}),
        ("zheng", "kl", "<f4", ZHENG_DEFAULTS),
        ("histogram", "hellinger", "<f4", {}),
        ("assert", "standardized", "<f4", {}),
        ("assert-lung", "standardized", "<f4", {}),
    ],
)
def test_method_settings_are_unchanged(name, distance, dtype, parameters):
    extractor = FeatureExtractor.from_name(name)
    method = extractor.method
    assert (method.version, method.distance, method.storage_dtype.str) == (1, distance, dtype)
    assert extractor.parameters == parameters


def test_default_method_is_unchanged():
    assert DEFAULT_METHOD == "multiscale"


@pytest.mark.parametrize(
    ("method", "kind", "feature_count", "expected_digest"),
    [
        ("multiscale", "grey", 619, "a43516588c417080"),
        ("multiscale", "RGB", 631, "4c5dfd710773b8e8"),
        ("multiscale", "5-channel", 639, "5630332156e38e0e"),
        ("zheng", "RGB", 640, "c50d122216e8816c"),
        ("histogram", "grey", 64, "4a98d752c69dae01"),
        ("histogram", "RGB", 512, "bb151fa9ec808d10"),
        ("histogram", "5-channel", 320, "2bef4e52f6a904dd"),
        ("assert", "grey", 159, "0857efeac2f4309f"),
        ("assert", "RGB", 177, "35d720867102f516"),
        ("assert", "5-channel", 189, "f82567549588cc43"),
        ("assert-lung", "Hounsfield", 52, "fcbd05510b7b166e"),
    ],
)
def test_feature_names_and_order_are_unchanged(method, kind, feature_count, expected_digest):
    names = FeatureExtractor.from_name(method).list_feature_names(kind)
    digest = hashlib.sha256("\n".join(names).encode()).hexdigest()[:16]
    assert (len(names), digest) == (feature_count, expected_digest)
