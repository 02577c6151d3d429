"""Smoothing unit vectors over the graph of neighbours."""

import numpy as np

from napari_runlength_cbir.search.graph_smoothing import GraphSmoother, diffuse_landmarks
from napari_runlength_cbir.search.unit_vectors import normalize_rows, to_fixed_point


def make_directions(count, seed):
    return normalize_rows(np.random.default_rng(seed).normal(size=(count, 8)))


def compute_dense_weights(points, landmarks, count):
    similarity = points @ landmarks.T
    margins = similarity - np.sort(similarity)[:, [-count]]
    weights = np.sqrt(margins.clip(0) + 1e-6) * (margins >= 0)
    return weights / weights.sum(axis=1, keepdims=True)


def test_diffusion_matches_dense_matrices():
    landmarks = make_directions(150, 0)
    weights = compute_dense_weights(landmarks, landmarks, 11)
    transition = np.sqrt(weights * weights.T) + 0.1 * weights
    expected = normalize_rows(transition @ normalize_rows(transition @ landmarks))
    np.testing.assert_allclose(diffuse_landmarks(landmarks), expected, atol=1e-9)


def test_smoothing_matches_dense_matrices_for_each_array_of_items():
    landmarks = make_directions(40, 0)
    smoother = GraphSmoother(landmarks, 0.5)
    for seed in (1, 2):
        vectors = to_fixed_point(make_directions(30, seed))
        points = vectors / 2**14
        local_means = compute_dense_weights(points, landmarks, 5) @ diffuse_landmarks(landmarks)
        expected = normalize_rows(points + 0.5 * normalize_rows(local_means))
        smoothed = smoother.get_smoothed_items(vectors)
        np.testing.assert_allclose(smoothed / 2**14, expected, atol=1e-4)
        smoother.get_smoothed_items(vectors[:3])  # as an explanation does between two queries
        assert smoother.get_smoothed_items(vectors) is smoothed


def test_identical_landmarks_stay_in_position():
    landmarks = np.repeat(make_directions(3, 0), 20, axis=0)
    np.testing.assert_allclose(diffuse_landmarks(landmarks), landmarks)
