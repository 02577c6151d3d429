"""The linear algebra of a learned metric: feature weights, principal axes and noise whitening."""

import re
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ..concurrency import map_ranges
from .ranker import LabelCodes
from .top_k import pop_row_maxima

type Matrix = NDArray[np.floating]

_MAX_COMPONENTS = 128
_COVARIANCE_SHRINKAGE = 0.25
_PRIOR_ITEMS = 8  # the weight of the prior, as an item count
_PRIOR_VARIANCE = 0.05  # approximate total variance of a block over an archive
_BLOCK_SIZE_EXPONENT = 0.2
_BLOCK_SCALE_EXPONENT = 0.25
_BLOCK_KIND_WEIGHTS = {"edges": 1.3, "patterns": 1.15, "runs": 0.9}
_RANK_EXPONENT = 2
_ONE_WAY_WEIGHT = 0.25  # of an edge that the neighbour does not return
_FISHER_EXPONENT = 1.0
_BATCH_SIZE = 64  # rows whose temporary arrays fit the CPU cache
_MIN_BATCHES_PER_THREAD = 8


def compute_feature_weights(values: Matrix, blocks: Mapping[str, slice]) -> Matrix:
    """Compute weights that approximately equalise the variances of features and of blocks.

    A nearly constant feature is not amplified. A short block, such as the palette, gets more
    weight. A coarse one, named like "runs 4 px", gets less, because it counts fewer pixels.

    Parameters
    ----------
    values
        (items, features), centred.
    blocks
        `FeatureLayout.blocks`.

    Returns
    -------
    numpy.ndarray
        (features,).
    """
    sums_of_squares = np.einsum("ij,ij->j", values, values)
    weights = np.empty(len(sums_of_squares), np.float32)
    for name, block in blocks.items():
        size = len(sums_of_squares[block])
        variances = sums_of_squares[block] + _PRIOR_ITEMS * _PRIOR_VARIANCE / size
        factors = 1 / (variances + 0.2 * variances.mean())
        total = factors @ variances / (len(values) + _PRIOR_ITEMS) * len(blocks)
        weights[block] = np.sqrt(factors / total) * (size / 32) ** -_BLOCK_SIZE_EXPONENT
        if scale_match := re.search(r" (\d+) px$", name):
            weights[block] *= int(scale_match[1]) ** -_BLOCK_SCALE_EXPONENT
            weights[block] *= _BLOCK_KIND_WEIGHTS.get(name.split()[0], 1)
    return weights


def subtract_label_means(values: Matrix, labels: LabelCodes) -> Matrix:
    """Subtract from each row of (items, features) `values` the mean of the rows with its label."""
    _, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    sums = np.add.reduceat(values[np.argsort(codes, kind="stable")], counts.cumsum() - counts)
    return np.asarray(values - (sums / counts[:, None]).astype(values.dtype)[codes])


def compute_label_weights(values: Matrix, labels: LabelCodes) -> Matrix:
    """Weight each feature by the inverse of the fraction of its variance within labels.

    Parameters
    ----------
    values, labels
        (items, features) and (items,).

    Returns
    -------
    numpy.ndarray
        (features,), from 1 to 20.
    """
    unexplained = subtract_label_means(values, labels).var(axis=0) / (values.var(axis=0) + 1e-9)
    degrees_of_freedom = len(labels) - len(np.unique(labels))
    # With few items per label, chance alone explains much of the variance.
    unexplained = (unexplained * (len(labels) - 1) + _PRIOR_ITEMS) / (
        degrees_of_freedom + _PRIOR_ITEMS
    )
    unexplained = np.where(np.ptp(values, axis=0) > 0, unexplained.clip(0.05, 1), 1)
    return np.asarray(unexplained**-_FISHER_EXPONENT, np.float32)


def compute_principal_axes(values: Matrix) -> Matrix:
    """Compute principal axes by subspace iteration.

    If the items span too few dimensions, arbitrary axes complete the basis, so that a query that
    differs from every item is still distant.

    Parameters
    ----------
    values
        (items, features), centred.

    Returns
    -------
    numpy.ndarray
        (features, at most 128) orthonormal columns, in order of decreasing variance.
    """
    feature_count = values.shape[1]
    scatter = (values.T @ values).astype(np.float64)
    scatter[np.diag_indices(feature_count)] += 1e-5 * np.trace(scatter) / feature_count + 1e-9
    shape = feature_count, min(feature_count, _MAX_COMPONENTS)
    axes: Matrix = np.random.default_rng(0).normal(size=shape)
    for _ in range(3):
        axes = np.linalg.qr(scatter @ axes).Q
    rotation = np.linalg.eigh(axes.T @ scatter @ axes).eigenvectors[:, ::-1]
    return np.asarray(axes @ rotation, np.float32)


def find_nearest_neighbours(directions: Matrix, count: int) -> NDArray[np.intp]:
    """Find each item's nearest other items by cosine similarity.

    Parameters
    ----------
    directions
        (items, width) unit vectors.
    count
        Neighbours per item; less than the item count.

    Returns
    -------
    numpy.ndarray
        (items, count) row indices, nearest first.
    """
    points = directions.astype(np.float32)
    neighbours = np.empty((len(points), count), np.intp)
    starts = range(0, len(points), _BATCH_SIZE)

    def search_batches(first: int, stop: int) -> None:
        for start in starts[first:stop]:
            similarity = points[start : start + _BATCH_SIZE] @ points.T
            np.fill_diagonal(similarity[:, start:], -np.inf)
            neighbours[start : start + _BATCH_SIZE] = pop_row_maxima(similarity, count)[0]

    map_ranges(search_batches, len(starts), _MIN_BATCHES_PER_THREAD)
    return neighbours


def compute_neighbour_scatter(points: Matrix, neighbours: NDArray[np.intp]) -> Matrix:
    """Compute half the covariance of the differences between neighbours.

    Parameters
    ----------
    points
        (items, width).
    neighbours
        (items, count) row indices, nearest first. A pair's weight falls with its rank, and is up
        to five times as high if each item is a neighbour of the other.

    Returns
    -------
    numpy.ndarray
        (width, width).
    """
    item_count, neighbour_count = neighbours.shape
    rank_weights = (1 - np.arange(neighbour_count) / neighbour_count) ** _RANK_EXPONENT
    reverse_weights = (
        neighbours[neighbours] == np.arange(item_count)[:, None, None]
    ) @ rank_weights
    weights = np.sqrt(rank_weights * reverse_weights) + _ONE_WAY_WEIGHT * rank_weights
    # The sum of w (a - b)(a - b)^T over pairs, expanded so that no difference is materialised.
    degrees = weights.sum(axis=1) + np.bincount(neighbours.ravel(), weights.ravel(), item_count)
    batches = [np.s_[start : start + _BATCH_SIZE] for start in range(0, item_count, _BATCH_SIZE)]
    neighbour_sums = [(weights[batch, None] @ points[neighbours[batch]])[:, 0] for batch in batches]
    cross = points.T @ np.vstack(neighbour_sums)
    return np.asarray(((points.T * degrees) @ points - cross - cross.T) / degrees.sum())


def compute_whitening_axes(points: Matrix, noise: Matrix, confidence: float) -> Matrix:
    """Whiten the noise, and attenuate the axes whose variance barely exceeds it.

    Parameters
    ----------
    points
        (items, width), centred.
    noise
        (width, width) noise covariance.
    confidence
        0 only rotates the points; 1 whitens fully, except for covariance shrinkage.

    Returns
    -------
    numpy.ndarray
        (width, width) columns, in order of decreasing variance.
    """
    variances, axes = np.linalg.eigh(noise)
    mean_noise = variances.mean() + 1e-3 * points.var(axis=0).mean() + 1e-12
    strength = confidence * (1 - _COVARIANCE_SHRINKAGE)
    axes = axes / np.sqrt(strength * variances.clip(0) / mean_noise + 1 - strength)
    covariance = axes.T @ (points.T @ points) @ axes / (len(points) * mean_noise)
    signal, rotation = np.linalg.eigh(covariance)
    attenuation = 1 - confidence * 0.5 / (signal.clip(0) + 0.5)
    return np.asarray(axes @ (rotation * attenuation)[:, ::-1])
