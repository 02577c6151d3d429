import numpy as np
import pytest

from napari_runlength_cbir import CbirError
from napari_runlength_cbir.search.ranker import FeatureLayout, TrainingSet
from napari_runlength_cbir.search.rankers.feature_selection import prerank_features
from napari_runlength_cbir.search.rankings import fit_ranker

RANKINGS = ("selected", "tree", "customized", "weighted")


def make_training_set(values, labels, groups=None):
    layout = FeatureLayout(tuple(f"block/{i}" for i in range(values.shape[1])), "standardized")
    labels = np.asarray(labels, np.intp)
    groups = np.arange(len(labels)) if groups is None else groups
    return TrainingSet(layout, values.astype("f4"), labels, groups, np.full(len(labels), -1))


def make_noisy_dataset(seed, item_count=120):
    """Return three labels that differ only in features 7 and 70, of 100 with unequal scales."""
    labels = np.arange(item_count) % 3
    values = np.random.default_rng(seed).normal(size=(item_count, 100))
    values[:, [7, 70]] += 6 * np.eye(3)[labels, :2]
    values[:, 20] = 5
    return (values * np.geomspace(1e-3, 1e3, 100)).astype("f4"), labels


def rank_items(ranker, query, values):
    return np.argsort(
        ranker.compute_distances(query[None], ranker.embed_signatures(values)), kind="stable"
    )


@pytest.mark.parametrize("name", RANKINGS)
def test_queries_retrieve_their_label_deterministically(name):
    (values, labels), (queries, query_labels) = make_noisy_dataset(0), make_noisy_dataset(1, 30)
    partial_labels = np.where(np.arange(120) < 90, labels, -1)
    ranker, refitted = (
        fit_ranker(name, make_training_set(values, partial_labels)) for _ in range(2)
    )
    hits = np.array([rank_items(ranker, query, values)[:10] for query in queries])
    assert (labels[hits] == query_labels[:, None]).mean() > 0.93
    assert (hits >= 90).any()
    assert np.array_equal(ranker.embed_signatures(values), refitted.embed_signatures(values))
    assert np.array_equal(
        ranker.embed_signatures(values)[5:6], ranker.embed_signatures(values[5:6])
    )
    assert rank_items(ranker, values[17], values)[0] == 17


def test_selection_finds_informative_features_and_at_most_ten():
    values, labels = make_noisy_dataset(0)
    assert set(fit_ranker("selected", make_training_set(values, labels)).features[:2]) == {7, 70}
    weak_features = (
        np.random.default_rng(0).normal(size=(300, 100)) + 0.6 * (np.arange(300) % 2)[:, None]
    )
    assert len(prerank_features(weak_features, np.arange(300) % 2, 64)) == 64
    assert (
        5
        <= len(
            fit_ranker("selected", make_training_set(weak_features, np.arange(300) % 2)).features
        )
        <= 10
    )


def test_selection_rejects_feature_that_identifies_the_case():
    rng = np.random.default_rng(0)
    groups = np.arange(240) // 20
    values = np.column_stack([groups, groups % 2 * 2 + rng.normal(size=240)])
    assert fit_ranker("selected", make_training_set(values, groups % 2, groups)).features[0] == 1


def test_tree_ranks_whole_leaf_before_nearer_items():
    values = np.r_[np.linspace(0, 9.9, 20), np.linspace(10.1, 20, 20)][:, None].astype("f4")
    ranker = fit_ranker("tree", make_training_set(values, np.arange(40) // 20))
    assert rank_items(ranker, values[19], values).tolist() == [*range(19, -1, -1), *range(20, 40)]


def test_customized_ranks_each_class_by_its_clusters():
    rng = np.random.default_rng(0)
    labels, severity = np.arange(160) % 2, np.arange(160) // 2 % 2
    values = rng.normal(size=(160, 30)).astype("f4")
    values[:, 0] += 12 * labels
    values[np.arange(160), 5 + labels] += 10 * severity - 5
    ranker = fit_ranker("customized", make_training_set(values, labels))
    assert [ranker.class_rankers[code].features[0] for code in (0, 1)] == [5, 6]
    for item in range(8):
        order = rank_items(ranker, values[item], values)
        assert (labels[order[:80]] == labels[item]).all()
        assert (severity[order[:20]] == severity[item]).all()


@pytest.mark.parametrize("name", RANKINGS)
@pytest.mark.parametrize(
    ("labels", "missing_count"), [([-1] * 6, 6), ([0] * 6, 3), ([0, 0, 0, 1, 1, 2], 1)]
)
def test_too_few_labels_error_states_missing_count(name, labels, missing_count):
    with pytest.raises(CbirError, match=f"2 labels with 3 items each. Label {missing_count} more"):
        fit_ranker(name, make_training_set(make_noisy_dataset(0, 6)[0], labels))


@pytest.mark.parametrize("name", RANKINGS)
def test_minimal_store_single_case_and_identical_items(name):
    for item_count in (6, 60):
        labels = np.arange(item_count) % 2
        values = np.column_stack([labels, labels, np.ones(item_count)]).astype("f4")
        ranker = fit_ranker(name, make_training_set(values, labels, np.zeros(item_count, np.intp)))
        assert (labels[rank_items(ranker, values[1], values)[:3]] == 1).all()
    with pytest.raises(CbirError, match="identical signatures"):
        fit_ranker(name, make_training_set(np.ones((60, 3)), labels))


def test_selection_preserves_rare_label_in_large_store():
    labels = (np.arange(5000) % 500 == 7).astype(int)
    values = np.random.default_rng(0).normal(size=(5000, 3))
    values[:, 2] += 9 * labels
    assert fit_ranker("selected", make_training_set(values, labels)).features[0] == 2
