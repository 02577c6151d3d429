import tracemalloc

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.tree import DecisionTreeClassifier

from napari_runlength_cbir import CbirError
from napari_runlength_cbir.search import feedback
from napari_runlength_cbir.search.feedback import (
    FEEDBACK_METHODS,
    FeedbackRound,
    compute_feedback_distances,
)
from napari_runlength_cbir.search.kernel_regression import fit_kernel_regression
from napari_runlength_cbir.search.rankers.appearance import StandardizedRanker

IDENTITY_RANKER = StandardizedRanker(np.float32([0]), np.float32([1]))


def sample_normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def apply_feedback(method, vectors, relevant, irrelevant, allowed=None):
    judgements = vectors[:1], vectors[relevant], vectors[irrelevant]
    return compute_feedback_distances(method, IDENTITY_RANKER, *judgements, vectors, allowed)


@pytest.fixture
def judgements():
    vectors = sample_normal(300, 5) * np.float32([1, 2, 3, 4, 5])
    return FeedbackRound(vectors[:6], vectors[6:21], vectors, None, vectors.var(axis=0))


def assert_weighted_distances(distances, judgements, point, weights):
    squares = (judgements.vectors - point) ** 2 @ weights / (weights @ judgements.variances)
    np.testing.assert_allclose(distances, squares**0.5, rtol=1e-4)


def test_rocchio_and_mars_match_formulas(judgements):
    point = 2 * judgements.positive.mean(axis=0) - judgements.negative.mean(axis=0)
    assert_weighted_distances(feedback.rank_by_rocchio(judgements), judgements, point, np.ones(5))
    squares = np.sum((judgements.positive - judgements.positive.mean(axis=0)) ** 2, axis=0)
    assert_weighted_distances(
        feedback.rank_by_mars(judgements),
        judgements,
        point,
        (squares + judgements.variances) ** -0.5,
    )


def test_pfrl_matches_formula(judgements):
    vectors, relevant_fractions = judgements.vectors, []
    for feature in vectors.T:
        nearest = sorted(range(1, 21), key=lambda i, f=feature: abs(f[i] - f[0]))[:7]
        relevant_fractions.append(np.mean([i < 6 for i in nearest]))
    assert_weighted_distances(
        feedback.rank_by_pfrl(judgements),
        judgements,
        vectors[0],
        np.exp(4 * np.array(relevant_fractions)),
    )


def test_rfdt_ranks_accepted_items_first(judgements):
    tree = DecisionTreeClassifier(criterion="entropy", random_state=0)
    accepted = tree.fit(judgements.vectors[:21], np.arange(21) < 6).predict(judgements.vectors)
    expected = np.lexsort(
        [np.linalg.norm(judgements.vectors - judgements.vectors[0], axis=1), ~accepted]
    )
    np.testing.assert_array_equal(feedback.rank_by_rfdt(judgements).argsort(), expected)


def test_kernel_regression_matches_scikit_learn():
    points, rows, targets = (
        sample_normal(30, 6) + 100,
        sample_normal(50, 6, seed=1) + 100,
        sample_normal(30, 2, seed=2),
    )
    model = KernelRidge(alpha=0.3, kernel="rbf", gamma=1 / 8).fit(points.astype(float), targets)
    predict = fit_kernel_regression(points, targets, 4, 0.3)
    np.testing.assert_allclose(predict(rows), model.predict(rows.astype(float)), atol=1e-4)


@pytest.mark.parametrize("method", FEEDBACK_METHODS)
def test_feedback_increases_precision(method):
    gains = []
    for seed in range(10):
        vectors = sample_normal(600, 12, seed=seed)
        is_relevant = (vectors[:, 0] > 0) == (vectors[0, 0] > 0)
        order = np.linalg.norm(vectors - vectors[0], axis=1).argsort()
        judged, unjudged = order[1:41], order[41:]
        distances = apply_feedback(
            method, vectors, judged[is_relevant[judged]], judged[~is_relevant[judged]]
        )
        reranked = unjudged[distances[unjudged].argsort()]
        gains.append(is_relevant[reranked[:20]].mean() - is_relevant[unjudged[:20]].mean())
    assert np.mean(gains) > 0.1


@pytest.mark.parametrize("method", FEEDBACK_METHODS)
@pytest.mark.parametrize(
    ("relevant", "irrelevant"), [([1], []), ([], [1]), ([1], [2]), ([1, 1], [1])]
)
@pytest.mark.parametrize("scale", [0, 1])
def test_any_judgements_yield_finite_distances(method, relevant, irrelevant, scale):
    distances = apply_feedback(method, sample_normal(3, 4) * scale, relevant, irrelevant)
    assert distances.dtype == np.float32
    assert (np.isfinite(distances) & (distances >= 0)).all()


def test_single_irrelevant_hit_preserves_query_cluster():
    vectors = sample_normal(200, 16) * 0.3
    vectors[100:] += 3
    assert apply_feedback(None, vectors, [], [5]).argsort()[:50].max() < 100


def test_many_judgements_are_subsampled_and_preserve_rare_class():
    vectors = sample_normal(6000, 8)
    is_relevant = vectors[:, 0] > 2
    vectors[0], judged = vectors[is_relevant][0], np.arange(1, 5000)
    tracemalloc.start()
    distances = apply_feedback(
        None, vectors, judged[is_relevant[judged]], judged[~is_relevant[judged]]
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # the Gram matrix of all judgements would take 200 MB
    assert is_relevant[5000:][distances[5000:].argsort()[:10]].mean() >= 0.8


def test_no_judgements_yield_base_ranking_and_unknown_method_is_rejected():
    vectors = sample_normal(9, 4)
    expected = np.linalg.norm(vectors - vectors[0], axis=1)
    np.testing.assert_allclose(apply_feedback(None, vectors, [], []), expected, rtol=1e-5)
    with pytest.raises(CbirError, match="rocchio"):
        apply_feedback("guess", vectors, [1], [])


@pytest.mark.parametrize("allowed_fraction", [1, 0.3, 0.001, 0])
@pytest.mark.parametrize("method", ["kernel", "rfdt"])
def test_shortlist_matches_exhaustive_scoring(monkeypatch, method, allowed_fraction):
    vectors = sample_normal(100_000, 16)
    allowed = np.random.default_rng(1).random(len(vectors)) < allowed_fraction
    judged = np.linalg.norm(vectors - vectors[0], axis=1).argsort()[1:21]

    def select_top_hits():
        distances = apply_feedback(method, vectors, judged[::2], judged[1::2], allowed)
        return np.flatnonzero(allowed)[distances[allowed].argsort()[:10]]

    shortlist_hits = select_top_hits()
    monkeypatch.setattr(feedback, "_MAX_EXHAUSTIVE_ITEMS", len(vectors))
    np.testing.assert_array_equal(shortlist_hits, select_top_hits())
