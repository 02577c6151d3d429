"""MANOVA feature selection and Bonferroni weights per category (ASSERT, sections 4.5 to 4.7)."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc, stdtrit

from ..ranker import FeatureLayout, LabelCodes, TrainingSet
from .feature_selection import (
    FeatureMatrix,
    FeatureSubsetRanker,
    compute_learnable_mask,
    find_varying_features,
    prerank_features,
    select_training_rows,
)

ALPHA = 0.1
"""The family-wise significance level of the Bonferroni intervals."""

_MAX_CATEGORY_FEATURES = 8  # all 255 subsets of them are tested
_MIN_ITEMS_PER_FEATURE = 4
_MIN_WILKS_LAMBDA = 1e-12  # keeps F finite when a feature separates the groups perfectly


@dataclass(frozen=True)
class ManovaResult:
    """A test of the difference between the means of two groups.

    Attributes
    ----------
    wilks, f, p
        Wilks' lambda, the F statistic and the p-value.
    """

    wilks: float
    f: float
    p: float


@dataclass(frozen=True, eq=False)
class CategoryAnalysis:
    """The most discriminative features of one category or label.

    Attributes
    ----------
    code, item_count
        The category's code, and its number of items.
    features
        Indices into a signature.
    test
        The MANOVA of the category against the other items, on `features`.
    weights
        The Bonferroni weight of each of `features`.
    """

    code: int
    item_count: int
    features: list[int]
    test: ManovaResult
    weights: NDArray[np.floating]


def compute_manova(values: FeatureMatrix, is_member: NDArray[np.bool_]) -> ManovaResult:
    """Test whether the mean of one group differs from that of the other items.

    With two groups the test is exact: F = (N - p - 1) / p * (1 - L) / L, on p and N - p - 1
    degrees of freedom. A feature that depends linearly on the others does not count towards p.

    Parameters
    ----------
    values
        (items, features).
    is_member
        (items,), true for the group.

    Returns
    -------
    ManovaResult
        F is 0 and p is 1 if there are no degrees of freedom.
    """
    centred = values - values.mean(axis=0, dtype=np.float64)
    indicator = is_member - is_member.mean()
    # For two groups, |W| / |B + W| is the fraction of the indicator's variance that regression on
    # the features does not explain.
    standardized = centred / np.maximum(centred.std(axis=0), 1e-300)
    coefficients, _, rank, _ = np.linalg.lstsq(standardized, indicator, rcond=1e-6)
    residual_degrees = len(values) - rank - 1
    if not rank or residual_degrees < 1:
        return ManovaResult(1.0, 0.0, 1.0)
    residuals = indicator - standardized @ coefficients
    # With equal means, rounding can push lambda above 1, where p is undefined.
    wilks = np.clip(np.sum(residuals**2) / np.sum(indicator**2), _MIN_WILKS_LAMBDA, 1)
    f = residual_degrees / rank * (1 - wilks) / wilks
    return ManovaResult(float(wilks), float(f), float(fdtrc(rank, residual_degrees, f)))


def find_best_subset(
    values: FeatureMatrix, is_member: NDArray[np.bool_]
) -> tuple[list[int], ManovaResult]:
    """Test every subset of the features, and select the smallest with the highest F.

    A subset has at most one feature per 4 items, because more would separate any two groups.

    Parameters
    ----------
    values, is_member
        As for `compute_manova`.

    Returns
    -------
    subset
        Column indices.
    test
        The MANOVA on those columns.
    """
    columns = range(values.shape[1])
    sizes = columns[: max(len(values) // _MIN_ITEMS_PER_FEATURE, 1)]
    subsets = [list(subset) for size in sizes for subset in combinations(columns, size + 1)]
    results = ((subset, compute_manova(values[:, subset], is_member)) for subset in subsets)
    return max(results, key=lambda result: np.float32(result[1].f))


def compute_bonferroni_weights(
    values: FeatureMatrix, codes: LabelCodes, code: int
) -> NDArray[np.floating]:
    """Weight each feature by how significantly it separates one category from each other one.

    The quality of a pair of categories is the difference of their means over the half-width of its
    simultaneous confidence interval, or 0 if the interval contains 0 (equations 7 to 9).

    Parameters
    ----------
    values, codes
        (items, features) and (items,).
    code
        The category to separate.

    Returns
    -------
    numpy.ndarray
        (features,) mean quality, weighted by the sizes of the other categories.
    """
    values = values.astype(np.float64)
    unique_codes, groups, sizes = np.unique(codes, return_inverse=True, return_counts=True)
    means = np.column_stack([np.bincount(groups, column) / sizes for column in values.T])
    residuals = values - means[groups]
    sums_of_squares = np.column_stack([np.bincount(groups, column**2) for column in residuals.T])
    is_target, is_other = unique_codes == code, unique_codes != code
    target_size, other_sizes = sizes[is_target], sizes[is_other, None]
    degrees_of_freedom = target_size + other_sizes - 2
    pooled_variance = (sums_of_squares[is_target] + sums_of_squares[is_other]) / degrees_of_freedom
    # A count can be constant within both categories, which would make its weight infinite.
    pooled_variance = np.maximum(pooled_variance, 1e-4 * values.var(axis=0))
    standard_error = np.sqrt(pooled_variance * (1 / target_size + 1 / other_sizes))
    half_width = stdtrit(degrees_of_freedom, 1 - ALPHA / (2 * values.shape[1])) * standard_error
    quality = np.abs(means[is_target] - means[is_other]) / half_width
    return np.asarray(np.average(np.where(quality > 1, quality, 0), 0, sizes[is_other]))


def analyse_categories(training: TrainingSet, by_category: bool) -> list[CategoryAnalysis]:
    """Analyse each group of items against the rest.

    Parameters
    ----------
    training
        The items.
    by_category
        Group by perceptual category instead of by label.

    Returns
    -------
    list of CategoryAnalysis
        One per group with enough items, in order of code.
    """
    codes, names, description = (
        (training.categories, training.category_names, "perceptual categories")
        if by_category
        else (training.labels, training.label_names, "labels")
    )
    rows = select_training_rows(training, codes, description)
    values, codes, analyses = training.signatures[rows], codes[rows], []
    for code in map(int, np.unique(codes)):
        is_member = codes == code
        name = names[code] if names else ""
        candidates = _select_candidate_features(training.layout, name, values, is_member)
        subset, test = find_best_subset(values[:, candidates], is_member)
        features = [candidates[column] for column in subset]
        weights = compute_bonferroni_weights(values[:, features], codes, code)
        analyses.append(CategoryAnalysis(code, int(is_member.sum()), features, test, weights))
    return analyses


def _select_candidate_features(
    layout: FeatureLayout, name: str, values: FeatureMatrix, is_member: NDArray[np.bool_]
) -> list[int]:
    """Return the features of the block called `name`, or else the best single features."""
    block = layout.blocks.get(name.casefold().replace("-", " "), slice(0, 0))
    features = [block.start + int(column) for column in find_varying_features(values[:, block])]
    if 0 < len(features) <= _MAX_CATEGORY_FEATURES:
        return features
    return prerank_features(values, is_member.astype(np.intp), _MAX_CATEGORY_FEATURES)


def fit_weighted_ranker(training: TrainingSet) -> FeatureSubsetRanker:
    """Combine the categories' feature weights in proportion to their item counts (equation 10).

    Labels replace perceptual categories if `training` has too few of those.
    """
    analyses = analyse_categories(training, bool(compute_learnable_mask(training.categories).any()))
    weights = np.zeros(len(training.layout.names))
    for analysis in analyses:
        weights[analysis.features] += analysis.item_count * analysis.weights
    if not weights.any():  # No difference is significant, so all features get equal weight.
        weights[[feature for analysis in analyses for feature in analysis.features]] = 1
    features = np.flatnonzero(weights)
    return FeatureSubsetRanker.from_signatures(
        training.signatures, features, weights[features] / weights.sum()
    )
