"""The stored form of a metric. Changing an array's name invalidates users' stores."""

import io
from dataclasses import replace

import numpy as np
import pytest

from napari_runlength_cbir.search.metric_serialization import (
    MetricLoadError,
    deserialize_metric,
    serialize_metric,
)
from napari_runlength_cbir.search.ranker import FeatureLayout, TrainingSet
from napari_runlength_cbir.search.rankings import fit_ranker

LEARNED_NAMES = ["centre", "axes", "height", "sizing", "usual_size", "noise", "landmarks", "pull"]


def make_training_set(distance, item_count=20):
    signatures = np.random.default_rng(0).uniform(0.1, 1, (item_count, 12)).astype(np.float32)
    layout = FeatureLayout(tuple(f"block {i // 4}/{i}" for i in range(12)), distance)
    no_labels = np.full(item_count, -1)
    return TrainingSet(layout, signatures, no_labels, np.arange(item_count), no_labels)


def read_arrays(data):
    with np.load(io.BytesIO(data), allow_pickle=False) as archive:
        return dict(archive)


def write_arrays(arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def learned_metric():
    """The layout and the serialized form of a learned metric."""
    training = make_training_set("learned")
    return training.layout, serialize_metric(fit_ranker("appearance", training))


@pytest.mark.parametrize("item_count", [1, 2, 20])
@pytest.mark.parametrize(
    ("distance", "expected_names"),
    [
        ("learned", LEARNED_NAMES),
        ("standardized", ["centre", "factor"]),
        ("hellinger", ["centre", "factor"]),
        ("kl", []),
    ],
)
def test_round_trip_preserves_array_names_and_vectors(distance, expected_names, item_count):
    training = make_training_set(distance, item_count)
    ranker = fit_ranker("appearance", training)
    data = serialize_metric(ranker)
    assert list(read_arrays(data)) == expected_names
    queries = make_training_set(distance).signatures
    loaded = deserialize_metric(training.layout, data)
    np.testing.assert_array_equal(
        loaded.embed_signatures(queries), ranker.embed_signatures(queries), strict=True
    )


@pytest.mark.parametrize("name", LEARNED_NAMES)
def test_missing_array_is_named(learned_metric, name):
    layout, data = learned_metric
    arrays = read_arrays(data)
    del arrays[name]
    with pytest.raises(MetricLoadError, match=f"no array '{name}'"):
        deserialize_metric(layout, write_arrays(arrays))


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("extra", np.zeros(1), "unexpected array 'extra'"),
        ("centre", np.zeros(11), r"'centre'.*shape \(11,\), expected \(12,\)"),
        ("axes", np.zeros(12), "'axes'.*shape"),
        ("landmarks", np.zeros((0, 13)), "'landmarks'.*shape"),
        ("height", np.array("1"), "'height'.*dtype"),
        ("pull", np.array(np.nan), "'pull'.*NaN"),
        ("pull", np.array(None), "not a valid .npz"),
    ],
)
def test_invalid_array_is_named(learned_metric, name, array, message):
    layout, data = learned_metric
    with pytest.raises(MetricLoadError, match=message):
        deserialize_metric(layout, write_arrays({**read_arrays(data), name: array}))


def test_corrupt_bytes_raise_metric_load_error(learned_metric):
    layout, data = learned_metric
    offset = data.index(read_arrays(data)["axes"].tobytes("A"))
    modified = data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]
    for corrupt_data in (b"", b"text", data[: len(data) // 2], modified):
        with pytest.raises(MetricLoadError, match=r"not a valid \.npz"):
            deserialize_metric(layout, corrupt_data)


def test_logarithmic_palette_is_stored_and_is_optional():
    training = make_training_set("learned", 64)
    names = tuple(name.replace("block 0", "palette") for name in training.layout.names)
    training = replace(training, layout=FeatureLayout(names, "learned"))
    ranker = fit_ranker("appearance", training)
    arrays = read_arrays(serialize_metric(ranker))
    loaded = deserialize_metric(training.layout, write_arrays(arrays))
    assert arrays.pop("logarithmic").tolist() == [1] * 4 + [0] * 8
    linear = deserialize_metric(training.layout, write_arrays(arrays))
    transformed = training.signatures.copy()
    transformed[:, :4] = np.log(transformed[:, :4] + 0.02) / 2
    expected = linear.project_signatures(transformed)
    np.testing.assert_allclose(loaded.project_signatures(training.signatures), expected, atol=1e-5)
    np.testing.assert_allclose(ranker.landmarks, expected, atol=1e-5)
