"""Evaluation results as tables of plain text, shared by the terminal, the viewer and the report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...file_output import StrPath, write_csv
from ..results import SCALAR_MEASURES, EvaluationResults, MethodResult, ScoreSummary

MISSING_VALUE = "\N{EN DASH}"
_ALL_LABELS = "All labels"


@dataclass(frozen=True)
class Table:
    """Rows of text. The first column names each row."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""


def format_number(value: float | None, format_spec: str = ".3f") -> str:
    """Format `value` with `format_spec`, or return a dash for None."""
    return MISSING_VALUE if value is None else format(value, format_spec)


def truncate_text(text: str, max_length: int = 32) -> str:
    """Return `text` as one line of at most `max_length` characters, all valid in XML."""
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= max_length else f"{text[: max_length - 1]}\N{HORIZONTAL ELLIPSIS}"


def write_scores_csv(evaluation: EvaluationResults, path: StrPath, overwrite: bool) -> None:
    """Write one row per method, ranking and label, with unrounded values.

    Parameters
    ----------
    evaluation
        The results.
    path
        The output file.
    overwrite
        Whether an existing file may be replaced.
    """
    hit_columns = [f"hits: {label}" for label in evaluation.results[0].labels]
    header = ["method", "ranking", "top", "label", *SCALAR_MEASURES, *hit_columns]
    rows = (
        [
            *(result.method, result.ranking, result.top, label),
            *map(summary.get, SCALAR_MEASURES),
            *summary["hits"],
        ]
        for result in evaluation.results + evaluation.region_results
        for label, summary in [("", result.overall), *result.classes.items()]
    )
    write_csv(path, header, rows, overwrite)


def build_evaluation_tables(evaluation: EvaluationResults) -> list[Table]:
    """Return the comparison, each result by label, and any tables on ASSERT and feedback."""
    tables = [
        build_comparison_table(evaluation.results),
        *map(build_label_table, evaluation.results),
        *build_assert_tables(evaluation),
    ]
    return [*tables, build_feedback_table(evaluation)] if evaluation.feedback else tables


def build_assert_tables(evaluation: EvaluationResults) -> list[Table]:
    """Return the tables on ASSERT's features, or an empty list for another method."""
    tables = [_build_region_table(evaluation.region_results)] if evaluation.region_results else []
    return [*tables, _build_feature_table(evaluation.features)] if evaluation.features else tables


def _format_measure_headings(top: int) -> list[str]:
    return [f"P@{top}", "chance", f"R@{top}", "max recall", "P at 20% recall", "mAP"]


def _format_measures(summary: ScoreSummary) -> list[str]:
    values = (
        *(summary["precision"], summary["chance"], summary["recall"], summary["max_recall"]),
        *(summary["precision_at_20_recall"], summary["map"]),
    )
    # In a large store, recall over a few hits is far below 0.001.
    return [format_number(value, ".1e" if value and value < 0.001 else ".3f") for value in values]


def build_comparison_table(results: Sequence[MethodResult]) -> Table:
    """Return a table with one row for each of `results`."""
    top = results[0].top
    return Table(
        "Retrieval",
        ["method", *_format_measure_headings(top), "chance mAP"],
        [
            [
                result.name,
                *_format_measures(result.overall),
                format_number(result.overall["chance_map"]),
            ]
            for result in results
        ],
        f"P@{top} is the fraction of the best {top} hits that have the query's label, and chance "
        f"is that fraction in a random order. R@{top} is the fraction of the label's items among "
        "those hits, and max recall its upper bound. mAP is the mean average precision.",
    )


def build_label_table(result: MethodResult) -> Table:
    """Return a table with one row for each label of `result`, as in Zheng's Table 6.2."""
    rows = [
        [label, *_format_measures(summary), f"{summary['items']:,}", f"{summary['queries']:,}"]
        for label, summary in [*result.classes.items(), (_ALL_LABELS, result.overall)]
    ]
    header = ["label", *_format_measure_headings(result.top), "items", "queries"]
    return Table(f"By label: {result.name}", header, rows)


def build_confusion_table(result: MethodResult, label_indices: Sequence[int]) -> Table:
    """Return the confusion matrix of the labels at `label_indices`, as in Zheng's Table 6.3."""
    rows = []
    for number, label in enumerate((result.labels[index] for index in label_indices), start=1):
        hit_counts = result.classes[label]["hits"]
        cells = [format_number(hit_counts[index], ".1f") for index in label_indices]
        rows.append([f"{number}. {label}", *cells])
    return Table(
        f"Confusion: {result.name}",
        ["query's label", *map(str, range(1, len(label_indices) + 1))],
        rows,
        f"The mean number of a query's best {result.top} hits that have each label.",
    )


def _build_region_table(results: Sequence[MethodResult]) -> Table:
    first = results[0]
    summaries = [*enumerate(first.classes.items()), (None, (_ALL_LABELS, first.overall))]
    return Table(
        "Region against global features",
        ["label", "queries", *(result.name for result in results)],
        [
            [label, f"{summary['queries']:,}", *(_format_hit_count(r, index) for r in results)]
            for index, (label, summary) in summaries
        ],
        f"Relevant hits among the best {first.top}: mean, standard deviation and percentage, as in "
        "Table 1 of Kak and Pavlopoulou. Region features describe the drawn region and its "
        "contrast with the rest of the organ, and global ones the whole organ. The paper uses "
        "selected features.",
    )


def _format_hit_count(result: MethodResult, label_index: int | None) -> str:
    """Format the number of relevant hits of one label's queries, or of all for None."""
    weights = result.weights * (label_index is None or result.query_labels == label_index)
    if not weights.any():
        return MISSING_VALUE
    relevant_counts = result.scores.hits[np.arange(len(weights)), result.query_labels]
    mean = np.average(relevant_counts, weights=weights)
    deviation = np.average((relevant_counts - mean) ** 2, weights=weights) ** 0.5
    precision = np.average(result.scores.precision, weights=weights)
    return f"{mean:.2f} \N{PLUS-MINUS SIGN} {deviation:.2f} ({precision:.1%})"


def _build_feature_table(rows: Sequence[Mapping[str, object]]) -> Table:
    formats = {"group": "", "feature": "", "weight": ".2f", "items": ",", "f": ".1f", "p": ".2g"}
    return Table(
        "Features that matter",
        ["label or category", "feature", "weight", "items", "F", "p"],
        [[format(row[key], format_spec) for key, format_spec in formats.items()] for row in rows],
        "For each group, the subset of features that best separates it from the rest (MANOVA), "
        "with their Bonferroni weights. It was selected on these items, so p is optimistic.",
    )


def build_feedback_table(evaluation: EvaluationResults) -> Table:
    """Return a table with one row for each feedback method, as in ASSERT's Figure 8."""
    first, feedback = evaluation.results[0], evaluation.feedback
    page_count = len(next(iter(feedback.values())))
    return Table(
        f"Precision over rounds of feedback: {first.method}",
        ["feedback", "first search", *(f"round {page}" for page in range(1, page_count))],
        [[name, *map(format_number, precisions)] for name, precisions in feedback.items()],
        f"Each round judges {first.top} hits by their labels, and scores the next {first.top}. "
        "Judged hits are excluded, so without feedback precision falls from page to page.",
    )
