"""The metrics that are learned from a store, with labels and without."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from synthetic_archives import make_tissue
from threadpoolctl import threadpool_info

import napari_runlength_cbir as cbir
from napari_runlength_cbir.search import whitening
from napari_runlength_cbir.search.blas import limit_blas_threads
from napari_runlength_cbir.search.feedback import compute_feedback_distances
from napari_runlength_cbir.search.graph_smoothing import GraphSmoother
from napari_runlength_cbir.search.metric_learning import fit_learned_metric
from napari_runlength_cbir.search.ranker import FeatureLayout, TrainingSet
from napari_runlength_cbir.search.rankers import labels as label_ranking
from napari_runlength_cbir.search.rankers.appearance import load_appearance_ranker
from napari_runlength_cbir.search.rankings import fit_ranker
from napari_runlength_cbir.search.unit_vectors import compute_similarity, normalize_rows
from napari_runlength_cbir.signatures.multiscale.signature import list_feature_names

make_rng = np.random.default_rng


def make_training_set(signatures, labels=None, names=None, distance="learned"):
    count, width = signatures.shape
    layout = FeatureLayout(tuple(names or (f"block {i // 8}/{i}" for i in range(width))), distance)
    no_labels = np.full(count, -1)
    labels = no_labels if labels is None else np.asarray(labels)
    return TrainingSet(layout, signatures.astype(np.float32), labels, np.arange(count), no_labels)


@cache
def compute_tissue_signature(kind, seed):
    return cbir.signature(make_tissue(kind, seed))


def make_tissue_training_set(kinds):
    return make_training_set(
        np.array([compute_tissue_signature(k, n) for n, k in enumerate(kinds)]),
        kinds,
        list_feature_names("RGB"),
    )


def make_clustered_training_set(count, labels=4, seed=0):
    """Return classes that differ slightly, under large unrelated nuisance variation."""
    rng, shared_rng, codes = make_rng(seed), make_rng(99), np.arange(count) % labels
    nuisance = rng.normal(size=(count, 12)) @ shared_rng.normal(size=(12, 96))
    values = (
        1.2 * shared_rng.normal(size=(labels, 96))[codes]
        + nuisance
        + rng.normal(0, 0.3, (count, 96))
    )
    return make_training_set(0.5 + values / 50, codes)


def compute_precision(ranker, dataset, queries, top=5):
    vectors = ranker.embed_signatures(dataset.signatures)
    order = [
        np.argsort(ranker.compute_distances(q[None], vectors))[:top] for q in queries.signatures
    ]
    return np.mean(dataset.labels[np.array(order)] == queries.labels[:, None])


def test_neighbours_and_scatter_match_python_loops():
    points = make_rng(0).normal(size=(150, 6))
    neighbours = whitening.find_nearest_neighbours(normalize_rows(points), 4)
    np.testing.assert_array_equal(
        neighbours, cdist(points, points, "cosine").argsort(axis=1)[:, 1:5]
    )
    pairs = [(a, b) for a in range(150) for b in neighbours[a]]
    by_rank = dict(zip(pairs, [1, 9 / 16, 4 / 16, 1 / 16] * 150, strict=True))
    weights = [
        (by_rank[a, b] * by_rank.get((b, a), 0)) ** 0.5 + by_rank[a, b] / 4 for a, b in pairs
    ]
    squares = [np.outer(points[a] - points[b], points[a] - points[b]) / 2 for a, b in pairs]
    expected = np.average(squares, axis=0, weights=weights)
    np.testing.assert_allclose(
        whitening.compute_neighbour_scatter(points, neighbours), expected, atol=1e-12
    )


def test_principal_axes_match_svd():
    values = make_rng(0).normal(size=(400, 200)) * 0.97 ** np.arange(200)
    expected = np.linalg.svd(values, full_matrices=False).Vh[:20]
    cosines = np.diag(expected @ whitening.compute_principal_axes(values))
    np.testing.assert_allclose(np.abs(cosines), 1, atol=1e-4)


def test_label_weights_favour_discriminative_features():
    labels, values = np.arange(300) % 3 * 7, make_rng(0).normal(size=(300, 3))
    values[:, 0] += labels
    values[:, 2] = 1
    expected = values - np.array([values[labels == label].mean(axis=0) for label in labels])
    np.testing.assert_allclose(whitening.subtract_label_means(values, labels), expected, atol=1e-12)
    informative, noise, constant = whitening.compute_label_weights(values, labels)
    assert informative > 10
    assert (noise, constant) == (pytest.approx(1, abs=0.05), 1)


@pytest.mark.parametrize("kinds", [(1,), (1, 2), (1, 1, 2), (0, 1, 2, 3, 4) * 2, (1, 2) * 5])
def test_small_store_retrieves_same_tissue(kinds):
    dataset = make_tissue_training_set(kinds)
    ranker = fit_learned_metric(dataset)
    vectors = ranker.embed_signatures(dataset.signatures)
    for row, kind in enumerate(kinds):
        assert ranker.compute_distances(dataset.signatures[[row]], vectors)[row] == 0
        distances = [
            ranker.compute_distances(compute_tissue_signature(k, 50)[None], vectors)
            for k in range(5)
        ]
        assert kinds[distances[kind].argmin()] == kind
        assert np.argmin([query_distances[row] for query_distances in distances]) == kind


def test_store_of_identical_items_distinguishes_queries():
    dataset = make_training_set(
        np.array([compute_tissue_signature(1, 0)] * 40), names=list_feature_names("RGB")
    )
    ranker = fit_learned_metric(dataset)
    vectors = ranker.embed_signatures(dataset.signatures)
    to_copy, to_similar, to_different = (
        ranker.compute_distances(compute_tissue_signature(*kind_and_seed)[None], vectors)[0]
        for kind_and_seed in ((1, 0), (1, 1), (3, 0))
    )
    assert to_copy == 0 < to_similar < to_different


def test_learning_suppresses_nuisance_and_labels_improve_it():
    dataset, queries = (
        make_clustered_training_set(200, labels=8),
        make_clustered_training_set(80, labels=8, seed=1),
    )
    hits = cdist(queries.signatures, dataset.signatures).argsort(axis=1)[:, :5]
    euclidean_precision = np.mean(dataset.labels[hits] == queries.labels[:, None])
    learned_precision = compute_precision(fit_learned_metric(dataset), dataset, queries)
    assert (
        euclidean_precision + 0.1
        < learned_precision
        <= compute_precision(fit_ranker("labels", dataset), dataset, queries)
    )


def test_small_region_is_attenuated_and_shrunk_towards_landmarks():
    dataset = make_tissue_training_set((0, 1, 2, 3, 4) * 12)
    ranker, median_sized = fit_learned_metric(dataset), compute_tissue_signature(1, 99)
    small, large = median_sized.copy(), median_sized.copy()
    small[-1], large[-1] = median_sized[-1] - 3 / 32, median_sized[-1] + 3 / 32
    rows = np.array([median_sized, large, small])
    before, after = ranker.compute_directions(rows), ranker.project_signatures(rows)
    np.testing.assert_array_equal(after[:2], before[[0, 0]])
    attenuation = before[2, 1:] / before[0, 1:]
    assert attenuation[0] > 1.5 * attenuation[-1] > 0
    assert (ranker.landmarks @ after[2]).max() > (ranker.landmarks @ before[2]).max()
    np.testing.assert_array_equal(
        ranker.embed_signatures(rows)[2:], ranker.embed_signatures(rows[2:])
    )


def test_small_crops_retrieve_their_tissue():
    kinds = (0, 1, 2, 3, 4) * 8
    crops = [cbir.signature(make_tissue(kind, 200 + n, (32, 32))) for n, kind in enumerate(kinds)]
    dataset = make_tissue_training_set(kinds)
    assert (
        compute_precision(
            fit_learned_metric(dataset), dataset, make_training_set(np.array(crops), kinds)
        )
        > 0.8
    )


def test_appearance_ignores_labels_and_round_trips():
    dataset = make_clustered_training_set(100)
    ranker = fit_ranker("appearance", dataset)
    loaded = load_appearance_ranker(
        dataset.layout, fit_learned_metric(make_training_set(dataset.signatures)).to_arrays()
    )
    np.testing.assert_array_equal(
        loaded.embed_signatures(dataset.signatures), ranker.embed_signatures(dataset.signatures)
    )


def test_feedback_uses_the_smoothed_vectors():
    dataset = make_clustered_training_set(100)
    ranker, query = fit_learned_metric(dataset), dataset.signatures[:1]
    vectors = ranker.embed_signatures(dataset.signatures)
    distances = compute_feedback_distances("rocchio", ranker, query, query, query[:0], vectors)
    expected = ranker.compute_distances(query, vectors)
    np.testing.assert_allclose(distances / distances.max(), expected / expected.max(), atol=1e-5)


@pytest.mark.parametrize("ranking", ["appearance", "labels"])
def test_vectors_are_compact_and_independent_of_batch(ranking):
    dataset = make_clustered_training_set(600)
    ranker = fit_ranker(ranking, dataset)
    vectors = ranker.embed_signatures(dataset.signatures)
    assert vectors.dtype == np.int16
    assert vectors.shape[1] <= 64
    row_by_row = np.vstack([ranker.embed_signatures(row[None]) for row in dataset.signatures])
    np.testing.assert_array_equal(row_by_row, vectors)
    assert ranker.embed_signatures(dataset.signatures[:0]).shape == (0, vectors.shape[1])
    compared = vectors
    if ranking == "appearance":
        weight = 2 * 600**2 / (600**2 + 32**2) - 1
        compared = GraphSmoother(ranker.landmarks, weight).smooth_vectors(vectors)
    expected = np.linalg.norm(compared - compared[:3].mean(axis=0), axis=1) / 2**14
    np.testing.assert_allclose(
        ranker.compute_distances(dataset.signatures[:3], vectors), expected, rtol=1e-4
    )


@pytest.mark.parametrize("count", [32, 4096])
def test_tiny_and_large_stores_are_not_smoothed(count):
    dataset = make_clustered_training_set(count)
    ranker = fit_learned_metric(dataset)
    vectors = ranker.embed_signatures(dataset.signatures)
    expected = np.linalg.norm(vectors - vectors[0].astype(float), axis=1) / 2**14
    distances = ranker.compute_distances(dataset.signatures[:1], vectors)
    np.testing.assert_allclose(distances, expected, rtol=1e-4)


def test_label_scores_match_scikit_learn():
    dataset, queries = (
        make_clustered_training_set(90, labels=3),
        make_clustered_training_set(20, seed=1),
    )
    ranker = fit_ranker("labels", dataset)
    points = ranker.projection(queries.signatures)
    model = KernelRidge(alpha=0.03, kernel="rbf", gamma=1)
    model.fit(ranker.projection(dataset.signatures), np.eye(3)[dataset.labels] - 1 / 3)
    scores = compute_similarity(points, ranker.landmarks, 2) @ ranker.coefficients
    np.testing.assert_allclose(scores, model.predict(points), atol=1e-8)


def test_label_scores_on_landmarks_match_nystroem_ridge(monkeypatch):
    monkeypatch.setattr(label_ranking, "_MAX_LANDMARKS", 30)
    monkeypatch.setattr(label_ranking, "_FIT_BATCH_SIZE", 40)
    dataset = make_clustered_training_set(90, labels=3)
    ranker = fit_ranker("labels", dataset)
    points = ranker.projection(dataset.signatures)
    features = Nystroem(gamma=1, n_components=30).fit(ranker.landmarks).transform(points)
    model = Ridge(0.03, fit_intercept=False).fit(features, np.eye(3)[dataset.labels] - 1 / 3)
    scores = compute_similarity(points, ranker.landmarks, 2) @ ranker.coefficients
    np.testing.assert_allclose(scores, model.predict(features), atol=1e-4)


@pytest.mark.parametrize(("count", "labels"), [(1500, 4), (400, 50)])
def test_label_ranker_scales_to_many_items_and_labels(count, labels):
    dataset = make_clustered_training_set(count, labels)
    assert (
        compute_precision(
            fit_ranker("labels", dataset), dataset, make_clustered_training_set(100, labels, seed=1)
        )
        > 0.95
    )


@pytest.mark.parametrize("distance", ["kl", "hellinger", "standardized"])
def test_label_ranker_supports_every_distance(distance):
    dataset = make_clustered_training_set(120)
    dataset = replace(dataset, layout=replace(dataset.layout, distance=distance))
    assert (
        compute_precision(
            fit_ranker("labels", dataset), dataset, make_clustered_training_set(40, seed=1)
        )
        > 0.95
    )


def test_unlabelled_tissue_remains_retrievable():
    dataset = make_tissue_training_set((0, 1, 2, 3, 4) * 4)
    sparse_labels = np.where((dataset.labels < 2) & (np.arange(20) < 10), dataset.labels, -1)
    ranker = fit_ranker("labels", replace(dataset, labels=sparse_labels))
    queries = make_training_set(
        np.array([compute_tissue_signature(kind, 50) for kind in range(5)]), range(5)
    )
    assert compute_precision(ranker, dataset, queries, top=3) == 1


@pytest.mark.parametrize("labels", [[-1] * 4, [0] * 4, [0, 0, 0, 1], [0, 1, 2, 3]])
def test_too_few_labels_error_states_minimum(labels):
    with pytest.raises(cbir.CbirError, match="at least 2 labels with 2 items each"):
        fit_ranker("labels", replace(make_clustered_training_set(4), labels=np.array(labels)))


def test_blas_thread_count_is_restored_after_overlapping_limits():
    def get_thread_counts():
        return {library["filepath"]: library["num_threads"] for library in threadpool_info()}

    first, second, before = limit_blas_threads(), limit_blas_threads(), get_thread_counts()
    with ThreadPoolExecutor(1) as executor:
        executor.submit(first.__enter__).result()
        assert min(get_thread_counts().values()) == 1
        second.__enter__()
        executor.submit(first.__exit__, None, None, None).result()
        second.__exit__(None, None, None)
    assert get_thread_counts() == before
