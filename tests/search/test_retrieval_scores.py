from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, precision_recall_curve

from napari_runlength_cbir.search.retrieval_scores import (
    RECALL_PERCENTS,
    RetrievalScores,
    score_query,
)

ITEMS = st.lists(st.tuples(st.integers(0, 12), st.integers(0, 2), st.booleans()), max_size=60)


def score_ranking(distances, labels, top=2, allowed=None):
    allowed = np.ones(len(labels), bool) if allowed is None else np.array(allowed)
    return score_query(np.float32(distances), np.array(labels), allowed, 0, top, 3)


@given(ITEMS, st.integers(1, 70))
def test_scores_match_python_and_scikit_learn_with_ties(items, top):
    items = [*items, (5, 0, True)]
    distances, labels, allowed = zip(*items, strict=True)
    scores = score_ranking(distances, labels, top, allowed)

    ranked = sorted((item for item in items if item[2]), key=lambda item: item[0])
    is_relevant = [label == 0 for _, label, _ in ranked]
    hits = [label for _, label, _ in ranked[:top]]
    assert scores.hits.tolist() == [[hits.count(label) for label in range(3)]]
    assert scores.precision == pytest.approx(hits.count(0) / len(hits))
    assert scores.recall == pytest.approx(hits.count(0) / sum(is_relevant))
    assert scores.max_recall == pytest.approx(min(1, top / sum(is_relevant)))
    assert scores.chance == pytest.approx(sum(is_relevant) / len(is_relevant))

    similarities = [-distance for distance, _, _ in ranked]
    assert scores.average_precision == pytest.approx(
        average_precision_score(is_relevant, similarities)
    )
    precisions, recalls, _ = precision_recall_curve(is_relevant, similarities)
    expected_curve = [precisions[recalls >= r / 100 - 1e-9][-1] for r in RECALL_PERCENTS]
    assert scores.curve[0] == pytest.approx(expected_curve)


@pytest.mark.parametrize("labels", [[0], [0, 1], [0, 0, 1, 2, 1], [0, 0, 0, 0, 1]])
def test_chance_equals_mean_over_all_permutations(labels):
    all_orders = RetrievalScores.from_batches(
        [score_ranking(order, labels) for order in permutations(range(len(labels)))]
    )
    assert all_orders.chance == pytest.approx(all_orders.precision.mean())
    assert all_orders.chance_recall == pytest.approx(all_orders.recall.mean())
    assert all_orders.chance_average_precision == pytest.approx(all_orders.average_precision.mean())


def test_query_without_relevant_items_affects_only_precision():
    two_queries = RetrievalScores.from_batches(
        [score_ranking([1, 2, 3], [0, 1, 0]), score_ranking([1, 2, 3], [1, 1, 2])]
    )
    means = two_queries.compute_means(np.array([1.0, 3.0]))
    assert means["precision"] == 0.5 / 4
    assert means["recall"] == 0.5
    assert means["average_precision"] == pytest.approx((1 + 2 / 3) / 2)
    assert np.isnan(two_queries.compute_means(np.array([0.0, 1.0]))["curve"]).all()
