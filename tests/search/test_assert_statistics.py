import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.multivariate.manova import MANOVA
from statsmodels.stats.weightstats import CompareMeans

from napari_runlength_cbir.search.ranker import FeatureLayout, TrainingSet
from napari_runlength_cbir.search.rankers.weighted import (
    analyse_categories,
    compute_bonferroni_weights,
    compute_manova,
    find_best_subset,
    fit_weighted_ranker,
)


def compute_reference_manova(values, is_member):
    design = np.column_stack([np.ones(len(is_member)), is_member])
    test = MANOVA(values, design).mv_test([("group", np.array([[0.0, 1.0]]))])
    return test.results["group"]["stat"].loc["Wilks' lambda"]


@given(st.integers(0, 999), st.integers(2, 6), st.integers(3, 20), st.floats(0, 2))
def test_manova_matches_statsmodels(seed, features, member_count, shift):
    rng = np.random.default_rng(seed)
    is_member = np.arange(member_count + 25) < member_count
    values = rng.normal(size=(len(is_member), features)) + shift * is_member[:, None]
    values = values @ rng.normal(size=(features, features)) * rng.uniform(0.1, 100, features)
    test, expected = compute_manova(values, is_member), compute_reference_manova(values, is_member)
    assert test.wilks == pytest.approx(expected["Value"], rel=1e-6)
    assert test.f == pytest.approx(expected["F Value"], rel=1e-5)
    assert test.p == pytest.approx(expected["Pr > F"], rel=1e-4)


def test_single_feature_equals_t_test_and_redundant_features_are_ignored():
    is_member = np.arange(30) < 12
    values = np.random.default_rng(0).normal(size=(30, 1)) + is_member[:, None]
    t, p, _ = CompareMeans.from_data(values[is_member, 0], values[~is_member, 0]).ttest_ind()
    for matrix in (values, np.column_stack([values, 3 * values, np.ones(30)])):
        assert (
            compute_manova(matrix, is_member).f,
            compute_manova(matrix, is_member).p,
        ) == pytest.approx((t**2, p))


@given(st.lists(st.integers(0, 4), min_size=3, max_size=9))
def test_equal_means_yield_p_value_of_one(counts):
    values = np.float32([*counts, *counts[::-1], *counts])[:, None]
    test = compute_manova(values, np.arange(len(values)) < len(counts))
    assert (test.f, test.p) == pytest.approx((0, 1), abs=1e-6)


def test_best_subset_finds_jointly_informative_pair():
    rng = np.random.default_rng(0)
    is_member, shared = np.arange(80) < 30, rng.normal(0, 5, 80)
    values = rng.normal(0, 0.2, (80, 4))
    values[:, 1] += shared + is_member
    values[:, 3] += shared
    subset, test = find_best_subset(values, is_member)
    assert subset == [1, 3]
    assert test.f == pytest.approx(
        compute_reference_manova(values[:, subset], is_member)["F Value"]
    )


def test_subset_size_is_limited_by_item_count():
    subset, test = find_best_subset(
        np.random.default_rng(0).normal(size=(10, 8)), np.arange(10) < 5
    )
    assert len(subset) <= 2
    assert test.f < 100


def test_bonferroni_weights_match_statsmodels_intervals():
    codes = np.repeat([0, 1, 2], [20, 30, 45])
    means = np.array([[0, 0, 0], [3, 0, 0], [1, 2, 0]])
    values = np.random.default_rng(1).normal(size=(95, 3)) + means[codes]
    values[:, 2] = np.arange(95) % 5 + 0.1 * codes  # an insignificant difference
    expected = np.zeros(3)
    for other in (1, 2):
        pair = CompareMeans.from_data(values[codes == 0], values[codes == other])
        low, high = pair.tconfint_diff(alpha=0.1 / 3)
        quality = np.abs((high + low) / (high - low)) * (low * high > 0)
        expected += quality * np.sum(codes == other) / 75
    assert (expected > 0).tolist() == [True, True, False]
    assert compute_bonferroni_weights(values, codes, 0) == pytest.approx(expected)


def test_categories_use_their_block_and_are_weighted_by_item_count():
    codes = np.repeat([0, 1, 2], [10, 20, 40])
    values = np.random.default_rng(0).normal(size=(70, 4)).astype("f4")
    values[:, :3] += 4 * np.eye(3)[codes]
    values[:, 3] += 50 * codes  # The best feature, but in no category's block.
    layout = FeatureLayout(("cystic/a", "ground glass/a", "linear/a", "other/a"), "standardized")
    names = ("cystic", "Ground-glass", "linear")
    training = TrainingSet(
        layout, values, codes * 0 - 1, np.arange(70), codes, category_names=names
    )
    analyses = analyse_categories(training, by_category=True)
    assert [analysis.features for analysis in analyses] == [[0], [1], [2]]
    weights = np.array([analysis.item_count * analysis.weights[0] for analysis in analyses])
    variances = fit_weighted_ranker(training).embed_signatures(values).var(axis=0)
    assert variances == pytest.approx(weights / weights.sum(), rel=1e-4)
