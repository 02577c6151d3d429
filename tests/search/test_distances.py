import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, jensenshannon
from scipy.special import kl_div
from scipy.stats import entropy

from napari_runlength_cbir import CbirError
from napari_runlength_cbir.search.euclidean import compute_squared_distances
from napari_runlength_cbir.search.explanation import explain_distance
from napari_runlength_cbir.search.ranker import FeatureLayout
from napari_runlength_cbir.search.rankers.appearance import StandardizedRanker
from napari_runlength_cbir.search.rankers.divergence import DivergenceRanker
from napari_runlength_cbir.search.top_k import select_top_k

K, MAX_LENGTH = 4, 6
LAYOUT = FeatureLayout(tuple(f"code {c}/{n}" for c in range(K) for n in range(MAX_LENGTH)), "kl")
DISTRIBUTIONS = np.random.default_rng(0).dirichlet(np.ones(MAX_LENGTH), (9, K))
SIGNATURES = DISTRIBUTIONS.reshape(9, -1).astype(np.float32)


def compute_divergences(**options):
    ranker = DivergenceRanker.from_layout(LAYOUT, **options)
    return ranker.compute_distances(SIGNATURES[:1], ranker.embed_signatures(SIGNATURES))


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("kl", entropy),
        ("symmetric", lambda p, q: (entropy(p, q) + entropy(q, p)) / 2),
        ("jensen-shannon", lambda p, q: jensenshannon(p, q) ** 2),
    ],
)
def test_weighted_divergences_match_scipy(name, oracle):
    per_code = np.array(
        [list(map(oracle, DISTRIBUTIONS[0], item, strict=False)) for item in DISTRIBUTIONS]
    )
    actual = compute_divergences(
        divergence=name, code_weights=[1, 0, 2, 3], group_weights={(0, 3): 5}
    )
    assert actual == pytest.approx(per_code @ [5, 0, 2, 15], rel=1e-4, abs=1e-4)


def test_group_weights_accept_single_code():
    assert compute_divergences(group_weights={2: 5}) == pytest.approx(
        compute_divergences(code_weights=[1, 1, 5, 1])
    )


def test_length_weights_use_generalized_kl():
    weights = [9, 0, 1, 0, 0, 2]
    expected = (kl_div(DISTRIBUTIONS[0], DISTRIBUTIONS) @ weights).sum(axis=1)
    assert compute_divergences(length_weights=weights) == pytest.approx(
        expected, rel=1e-4, abs=1e-4
    )
    assert compute_divergences(length_weights=np.ones(MAX_LENGTH)) == pytest.approx(
        compute_divergences(), abs=1e-4
    )


@pytest.mark.parametrize(
    "options",
    [
        {"code_weights": [1]},
        {"length_weights": [-1] * 6},
        *({"group_weights": g} for g in ({(9,): 1}, {9: 1}, {"01": 1}, {(0.5,): 1}, [1])),
    ],
)
def test_invalid_weights_are_rejected(options):
    with pytest.raises(CbirError, match=next(iter(options))):
        compute_divergences(**options)


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
@pytest.mark.parametrize("count", [7, 110_000])
def test_squared_distances_match_scipy(dtype, count):
    vectors = np.random.default_rng(0).integers(-(2**14), 2**14, (count, 64)).astype(dtype)
    expected = cdist(vectors[3:4], vectors, "sqeuclidean")[0]
    assert np.allclose(compute_squared_distances(vectors[3], vectors), expected, rtol=1e-5)


@given(
    count=st.sampled_from([1, 30, 20_000]),
    top=st.integers(1, 60),
    allowed_fraction=st.sampled_from([0, 0.001, 0.5, 1]),
    max_distance=st.none() | st.integers(0, 50),
    per_group=st.none() | st.integers(1, 3),
    seed=st.integers(0, 99),
)
def test_top_k_matches_filtered_sort(count, top, allowed_fraction, max_distance, per_group, seed):
    rng = np.random.default_rng(seed)
    distances = rng.integers(0, 500, count).astype(np.float32)
    allowed, groups = rng.random(count) < allowed_fraction, rng.integers(0, 12, count)
    expected, group_counts = [], [0] * 12
    for i in sorted(range(count), key=distances.__getitem__):
        if allowed[i] and (max_distance is None or distances[i] <= max_distance):
            group_counts[groups[i]] += 1
            if per_group is None or group_counts[groups[i]] <= per_group:
                expected.append(i)
    assert (
        select_top_k(distances, top, allowed, max_distance, groups, per_group).tolist()
        == expected[:top]
    )


def test_explanation_matches_block_contributions():
    contributions = entropy(DISTRIBUTIONS[0], DISTRIBUTIONS[1], axis=1)
    fractions = explain_distance(
        DivergenceRanker.from_layout(LAYOUT), LAYOUT, SIGNATURES[:1], SIGNATURES[1]
    )
    assert list(fractions.values()) == pytest.approx(contributions / contributions.sum(), abs=1e-4)
    contributions = np.square(DISTRIBUTIONS[0] - DISTRIBUTIONS[1]).sum(axis=1)
    fractions = explain_distance(
        StandardizedRanker(np.float32(0), np.float32(1)), LAYOUT, SIGNATURES[:1], SIGNATURES[1]
    )
    assert list(fractions.values()) == pytest.approx(contributions / contributions.sum(), abs=1e-4)
