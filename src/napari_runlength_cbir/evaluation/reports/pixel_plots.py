"""Figures of pixels, codes and run lengths."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from ...images.intensity import to_display_rgb
from ...images.sample import RGB, Sample
from ...quantization.codebook import fit_codebook, subsample_pixels
from ...search.retrieval_scores import Float64Array
from ...signatures.run_length_distributions import RunLengthCurves
from ..directionality import AngleProfile
from .figures import report_figure
from .tables import truncate_text

_MAX_SCATTER_POINTS = 4000
_BACKGROUND_COLOUR = "#8a9096"  # Pale stains are invisible on white, and dark ones on black.


def compute_principal_components(
    points: NDArray[np.float32],
) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Compute the principal components of pixel values.

    Parameters
    ----------
    points
        (n, channels) values.

    Returns
    -------
    mean : ndarray
        (channels,).
    components : ndarray
        (channels, channels): unit vectors as columns, oriented from dark to light.
    variances : ndarray
        (channels,): the variance along each component, in descending order.
    """
    variances, components = np.linalg.eigh(np.atleast_2d(np.cov(points.T, bias=True)))
    components = components * np.where(components.sum(axis=0) < 0, -1, 1)
    return points.mean(axis=0, dtype=np.float64), components[:, ::-1], variances[::-1].clip(0)


@report_figure(
    "Pixels and their principal components (Figures 6.1 and 6.2)",
    "Sampled pixels in their own colours, by channel and then by principal component, with the "
    "centroids as rings. Below, each component's histogram and its fraction of the variance.",
)
def plot_components(figure: Figure, sample: Sample, k: int, colour_space: str) -> None:
    """Plot the first three channels and principal components of `sample`, with `k` centroids."""
    palette = fit_codebook(sample, k, colour_space).palette
    points = subsample_pixels(sample.pixels, sample.mask)
    colours = to_display_rgb(points[:_MAX_SCATTER_POINTS], sample.kind, sample.value_range) / 255
    mean, components, variances = compute_principal_components(points)
    count = min(3, len(mean))
    projected, projected_palette = (points - mean) @ components, (palette - mean) @ components
    channels = ["red", "green", "blue"] if sample.kind == RGB else [f"channel {i}" for i in "012"]
    names = [f"component {index + 1}" for index in range(count)]
    views: list[tuple[NDArray[Any], NDArray[Any], list[str]]] = []
    if count > 1:
        views = [(points, palette, channels), (projected, projected_palette, names)]
    figure.set_figheight(2 + 2.6 * len(views))
    *scatter_rows, histogram_row = figure.subfigures(
        len(views) + 1, squeeze=False, height_ratios=[2.6] * len(views) + [2]
    )[:, 0]
    pairs = [list(pair) for pair in combinations(range(count), 2)]
    for row, (values, centroids, titles) in zip(scatter_rows, views, strict=True):
        for axes, pair in zip(row.subplots(1, len(pairs), squeeze=False)[0], pairs, strict=True):
            x, y = values[:_MAX_SCATTER_POINTS, pair].T
            axes.scatter(x, y, s=4, c=colours, linewidths=0, rasterized=True)
            axes.plot(*centroids[:, pair].T, "ko", markerfacecolor="none", markersize=5)
            axes.set(xlabel=titles[pair[0]], ylabel=titles[pair[1]], facecolor=_BACKGROUND_COLOUR)
    for index, axes in enumerate(histogram_row.subplots(1, count, squeeze=False)[0]):
        axes.hist(projected[:, index], 48, color=_BACKGROUND_COLOUR, histtype="stepfilled")
        axes.plot(
            projected_palette[:, index], np.zeros(k), "ko", markerfacecolor="none", clip_on=False
        )
        fraction = variances[index] / (variances.sum() or 1)
        axes.set(xlabel=f"{names[index]}: {fraction:.1%} of the variance", ylabel="pixels")


@report_figure(
    "Distortion",
    "The suggested k is the elbow, which lies furthest below the dotted chord; "
    "or 4, where that many codes already explain nearly all the variance.",
)
def plot_distortion(figure: Figure, curve: dict[int, float], suggested_k: int) -> None:
    """Plot the root-mean-square error in `curve` against log2(k), marking `suggested_k`."""
    figure.set_figheight(2.6)
    axes, bits, errors = figure.subplots(), np.log2(list(curve)), np.array(list(curve.values()))
    axes.plot(bits, errors, "o-")
    axes.plot(bits[[0, -1]], errors[[0, -1]], ":", color="grey")
    axes.plot(np.log2(suggested_k), curve[suggested_k], "*", markersize=15)
    axes.set_xticks(bits, list(map(str, curve)))
    axes.set(
        xlabel=f"k (suggested: {suggested_k})", ylabel="root-mean-square error", ylim=(0, None)
    )


@report_figure(
    "Run lengths along rows (Figure 6.5)",
    "Each code in its colour; dashed, the same pixels shuffled. On the left, the last length "
    "includes all longer runs. On the right it is omitted, as it would dominate the scale.",
)
def plot_run_lengths(figure: Figure, curves: RunLengthCurves) -> None:
    """Plot the run-length distributions in `curves`, unweighted and weighted by length."""
    for axes, weighted in zip(figure.subplots(1, 2), (False, True), strict=True):
        bins = slice(-1 if weighted else None)
        lengths = curves.lengths[bins]
        measured = curves.distribution(weighted)[:, bins]
        shuffled = curves.random(weighted)[:, bins]
        if not weighted:
            measured, shuffled = np.log10(np.maximum([measured, shuffled], 1e-6))
            axes.set_yticks(range(-4, 1), ["0.0001", "0.001", "0.01", "0.1", "1"])
            axes.set_ylim(-4.5, 0.1)
        for code in np.flatnonzero(curves.shares):
            colour = curves.colours[code] / 255
            axes.plot(lengths, shuffled[code], "--", color=colour, linewidth=0.6)
            axes.plot(lengths, measured[code], color=colour)
        label = "probability" + " \N{MULTIPLICATION SIGN} length" * weighted
        axes.set(xlabel="run length (px)", ylabel=label, facecolor=_BACKGROUND_COLOUR)


@report_figure(
    "Run length over angles (section 7.4.2)",
    "The mean run length in each direction, in pixels, as the image is displayed. "
    "A line marks the canonical direction of an image that has one.",
)
def plot_angle_profiles(figure: Figure, profiles: Mapping[str, AngleProfile]) -> None:
    """Plot each of `profiles` in polar coordinates, titled with its key."""
    column_count = min(3, len(profiles))
    row_count = -(-len(profiles) // column_count)
    figure.set_size_inches(3 * column_count, 2.7 * row_count)
    for number, (name, profile) in enumerate(profiles.items(), start=1):
        axes = figure.add_subplot(row_count, column_count, number, projection="polar")
        angles = np.radians(np.r_[profile.angles, profile.angles + 180, 360])
        axes.plot(angles, np.resize(profile.lengths, len(angles)))
        radius = 1.15 * profile.lengths.max()
        if profile.is_directional:
            axes.plot(np.radians(profile.canonical + np.array([0, 180])), [radius, radius])
        axes.set(title=truncate_text(name), ylim=(0, radius), xticks=np.radians([0, 45, 90, 135]))
        axes.yaxis.set_major_locator(MaxNLocator(3))


@report_figure(
    "Each label's mean run-length distribution (Figure 6.6)",
    "The first 8 lengths of each of 16 codes, from dark to light. "
    "Bars are 95% confidence intervals over cases; a label with one case has none.",
)
def plot_class_means(
    figure: Figure, means: Mapping[str, tuple[Float64Array, Float64Array]]
) -> None:
    """Plot each label's (codes, lengths) mean with the half-width of its confidence interval."""
    figure.set_figheight(0.5 + 1.25 * len(means))
    all_axes = figure.subplots(len(means), squeeze=False, sharex=True, sharey=True)[:, 0]
    for axes, (label, (mean, half_width)) in zip(all_axes, means.items(), strict=True):
        code_count, length_count = mean.shape
        x = np.arange(code_count)[:, None] + np.linspace(-0.4, 0.4, length_count)
        axes.plot(x.T, mean.T, "C0.-", markersize=3, linewidth=0.6)
        axes.vlines(x.ravel(), (mean - half_width).ravel(), (mean + half_width).ravel(), "C1")
        axes.set_title(label, loc="left")
        axes.set(xticks=range(code_count), xlim=(-0.6, code_count - 0.4))
        axes.set(ylim=(0, 1), ylabel="probability")
    all_axes[-1].set_xlabel("code, and within it run length")
