"""Figures of retrieval scores."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from ...search.retrieval_scores import RECALL_PERCENTS
from ..results import NO_FEEDBACK, MethodResult
from .figures import report_figure
from .tables import truncate_text


@report_figure(
    "Precision and recall",
    "The mean precision at the rank where a query's recall first reaches each level. It is not "
    "interpolated, so it can rise: a ranking that learns keeps each label's items together.",
)
def plot_precision_recall(figure: Figure, results: Sequence[MethodResult]) -> None:
    """Plot the curve of each of `results`, and the chance level."""
    axes = figure.subplots()
    for result in results:
        curve = np.array(result.overall["curve"], float)
        axes.plot(RECALL_PERCENTS / 100, curve, marker=".", label=truncate_text(result.name))
    axes.axhline(results[0].overall["chance"] or 0, color="grey", linestyle=":", label="chance")
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.01), ylim=(0, 1.02))
    figure.legend(loc="outside right upper")


@report_figure(
    "Precision of each query (Figure 6.7)",
    "Boxes span the interquartile range of a label's queries, with the median as a line. "
    "Triangles are means, and crosses the chance level.",
)
def plot_query_precision(
    figure: Figure, result: MethodResult, label_indices: Sequence[int]
) -> None:
    """Plot one box for each label of `result` at `label_indices`."""
    labels = [result.labels[index] for index in label_indices]
    figure.set_figheight(0.8 + 0.3 * len(labels))
    axes = figure.subplots()
    axes.boxplot(
        [result.scores.precision[result.query_labels == index] for index in label_indices],
        orientation="horizontal",
        tick_labels=list(map(truncate_text, labels)),
        showmeans=True,
        widths=0.6,
        flierprops={"marker": "."},
    )
    chance = np.array([result.classes[label]["chance"] for label in labels], float)
    axes.plot(chance, np.arange(1, len(labels) + 1), "x", color="grey")
    axes.set(xlabel=f"P@{result.top}", xlim=(-0.02, 1.02), ylim=(len(labels) + 0.6, 0.4))


@report_figure("Feedback (Figure 8 of Kak and Pavlopoulou)", "Round 0 is the first search.")
def plot_feedback_rounds(figure: Figure, feedback: Mapping[str, Sequence[float]]) -> None:
    """Plot the precision per round of each method in `feedback`."""
    axes = figure.subplots()
    for name, precisions in feedback.items():
        line_format, colour = ("o:", "grey") if name == NO_FEEDBACK else ("o-", None)
        axes.plot(precisions, line_format, color=colour, label=name)
    rounds = range(len(feedback[NO_FEEDBACK]))
    axes.set(xlabel="round", ylabel="precision of the new hits", xticks=rounds, ylim=(0, 1.02))
    figure.legend(loc="outside right upper")
