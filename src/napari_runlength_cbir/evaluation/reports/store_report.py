"""The HTML report on a store: its scores, and pixel statistics of each label."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from threading import Event

import numpy as np
from scipy import stats

from ...concurrency import ProgressCallback, map_ordered, raise_if_cancelled
from ...errors import CbirError
from ...file_output import StrPath, check_output_path
from ...images.intensity import normalize_to_unit_range
from ...images.sample import Sample
from ...quantization.api import quantize
from ...quantization.assignment import Float32Array
from ...quantization.codebook import subsample_pixels
from ...search.retrieval_scores import Float64Array
from ...signatures.run_length_distributions import run_length_curves
from ...store.items import Item
from ...store.store import Store
from ..directionality import AngleProfile, angle_profile
from ..median_cut import compare_with_median_cut
from ..results import EvaluationResults
from . import pixel_plots, score_plots
from .image_report import build_direction_table, build_median_cut_table
from .page import NUMBERING_NOTE, Heading, PageElement, write_page
from .tables import (
    build_assert_tables,
    build_comparison_table,
    build_confusion_table,
    build_feedback_table,
    build_label_table,
    truncate_text,
)

# The values of Zheng's dissertation.
_CODE_COUNT = 16
_RUN_LENGTH_COUNT = 8
_PIXELS_PER_ITEM = 100

_LEAVE_OUT_DESCRIPTIONS = {
    "case": "its own case, or its own file where no case is known",
    "file": "its own file",
    "item": "itself",
}


@dataclass(frozen=True, eq=False)
class _ItemStatistics:
    """An item's (n, channels) sampled pixels from 0 to 255, and (codes, lengths) distribution."""

    item: Item
    pixels: Float32Array
    run_lengths: Float64Array


def write_store_report(
    evaluation: EvaluationResults,
    path: StrPath,
    overwrite: bool,
    progress: ProgressCallback,
    stop: Event | None,
) -> None:
    """Write the report, omitting the pixel statistics if no image can be read.

    Parameters
    ----------
    evaluation
        The results. Their store is opened again, as the caller's may be closed.
    path
        The output file.
    overwrite
        Whether an existing file may be replaced.
    progress, stop
        The progress callback and the cancellation event.
    """
    check_output_path(path, overwrite)
    elements = [*_render_scores(evaluation, progress, stop), Heading("Pixels and runs")]
    try:
        with Store(evaluation.path, create=False) as store:
            elements += _render_pixel_statistics(store, evaluation.examples, progress, stop)
    except CbirError as error:
        elements.append(f"This section needs the images themselves. {error}")
    raise_if_cancelled(stop)
    write_page(
        path, f"Evaluation of {evaluation.path.name}", [*elements, NUMBERING_NOTE], overwrite
    )


def compute_mean_and_interval(
    values: Float64Array, cases: Sequence[object]
) -> tuple[Float64Array, Float64Array]:
    """Average values over cases. The items of one case are correlated, so they count once.

    Parameters
    ----------
    values
        (items, ...).
    cases
        The case of each item.

    Returns
    -------
    mean, half_width : ndarray
        The mean, and half the width of its 95% confidence interval, which is NaN for one case.
    """
    rows_by_case = defaultdict(list)
    for row, case in enumerate(cases):
        rows_by_case[case].append(row)
    means = np.stack([values[rows].mean(axis=0) for rows in rows_by_case.values()])
    if len(means) == 1:
        return means[0], np.full_like(means[0], np.nan)
    return means.mean(axis=0), stats.t.ppf(0.975, len(means) - 1) * stats.sem(means)


def _render_scores(
    evaluation: EvaluationResults, progress: ProgressCallback, stop: Event | None
) -> list[PageElement]:
    """Return the tables and figures that need no image."""
    results, label_indices = evaluation.results, evaluation.shown_labels
    first = results[0]
    elements: list[PageElement] = [
        f"Queries: {len(first.query_ids):,}. Labelled items: {first.counts.sum():,}. "
        f"Labels: {len(first.labels):,}. A hit is relevant if it has the query's label. "
        f"A query never retrieves {_LEAVE_OUT_DESCRIPTIONS[evaluation.leave_out]}.",
        *evaluation.notes,
    ]
    if len(label_indices) < len(first.labels):
        elements.append(
            f"Figures and confusion matrices show the {len(label_indices)} largest labels."
        )
    elements += [build_comparison_table(results), score_plots.plot_precision_recall(results)]
    for index, result in enumerate(results):
        raise_if_cancelled(stop)
        progress(index, len(results), "plotting")
        elements += [
            Heading(result.name),
            build_label_table(result),
            build_confusion_table(result, label_indices),
            score_plots.plot_query_precision(result, label_indices),
        ]
    if assert_tables := build_assert_tables(evaluation):
        elements += [Heading("ASSERT's features"), *assert_tables]
    if evaluation.feedback:
        elements += [
            Heading("Feedback"),
            build_feedback_table(evaluation),
            score_plots.plot_feedback_rounds(evaluation.feedback),
        ]
    return elements


def _render_pixel_statistics(
    store: Store, examples: dict[str, list[Item]], progress: ProgressCallback, stop: Event | None
) -> list[PageElement]:
    """Return the tables and figures on the example items' pixels."""
    statistics, errors = _measure_items(store, examples, progress, stop)
    if not statistics:
        raise errors[0]
    means: dict[str, tuple[Float64Array, Float64Array]] = {}
    distortions, profiles = [], dict[str, AngleProfile]()
    for index, (label, entries) in enumerate(statistics.items()):
        raise_if_cancelled(stop)
        progress(index, len(statistics), "measuring colours and directions")
        cases = [entry.item.case or entry.item.file_id for entry in entries]
        counts = f"items: {len(entries)}, cases: {len(set(cases))}"
        means[f"{index + 1}. {truncate_text(label)} ({counts})"] = compute_mean_and_interval(
            np.stack([entry.run_lengths for entry in entries]), cases
        )
        item = entries[0].item
        sample = store.read_sample(item)
        distortions.append((f"{label}: {item.name}", compare_with_median_cut(sample, _CODE_COUNT)))
        with suppress(CbirError):  # The item is too narrow to have a direction.
            profiles[label] = angle_profile(sample, _CODE_COUNT)
    pixels = [entry.pixels for entries in statistics.values() for entry in entries]
    pooled_sample = Sample(np.concatenate(pixels)[None], None, sample.kind, (0, 255))
    elements: list[PageElement] = [
        f"From {len(pixels)} sampled items, each quantized with k = {_CODE_COUNT}. "
        "The tables show one item of each label."
        + (f" {len(errors)} more could not be read. {errors[0]}" if errors else ""),
        pixel_plots.plot_class_means(means),
        build_median_cut_table("image", distortions),
        pixel_plots.plot_components(pooled_sample, _CODE_COUNT, "rgb"),
    ]
    if profiles:
        elements.append(pixel_plots.plot_angle_profiles(profiles))
        elements.append(build_direction_table(profiles.items()))
    return elements


def _measure_items(
    store: Store, examples: dict[str, list[Item]], progress: ProgressCallback, stop: Event | None
) -> tuple[dict[str, list[_ItemStatistics]], list[CbirError]]:
    """Return the statistics of the readable items by label, and the errors of the others."""

    def measure_item(item: Item) -> _ItemStatistics | CbirError:
        raise_if_cancelled(stop)
        try:
            sample = store.read_sample(item)
        except CbirError as error:
            return error
        pixels = subsample_pixels(sample.pixels, sample.mask, _PIXELS_PER_ITEM)
        distribution = run_length_curves(quantize(sample, _CODE_COUNT)).distribution()
        scaled_pixels = 255 * normalize_to_unit_range(pixels, sample.value_range)
        return _ItemStatistics(item, scaled_pixels, distribution[:, :_RUN_LENGTH_COUNT])

    statistics, errors = defaultdict(list), []
    for index, (label, items) in enumerate(examples.items()):
        progress(index, len(examples), "reading images")
        for result in map_ordered(measure_item, items):
            if isinstance(result, CbirError):
                errors.append(result)
            else:
                statistics[label].append(result)
    return statistics, errors
