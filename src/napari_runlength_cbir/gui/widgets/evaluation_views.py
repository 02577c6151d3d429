"""The tables of the Evaluate tab, and their plots. A task imports this module first."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from qtpy.QtCore import Qt

from ...evaluation.evaluation import Evaluation
from ...evaluation.reports import tables
from ...evaluation.results import MethodResult
from ...search.retrieval_scores import RECALL_PERCENTS
from ...store.catalog import Ids
from .plots import Plot

_COLORS = ("#ffd23f", "#ffffff", "#7fdbff", "#ff9f9f", "#9dff8a", "#101010", "#e0b0ff", "#ff8c1a")


@dataclass(frozen=True)
class EvaluationView:
    """A table, and the function that draws its plot.

    Attributes
    ----------
    labels
        The labels of the first rows.
    colors
        The colour of each row's line. The table is the legend, for which the plot is too small.
    list_cell_items
        Of a confusion matrix: returns the queries behind a row and column, and their description.
    """

    table: tables.Table
    draw: Callable[[pg.PlotItem], None] | None = None
    labels: Sequence[str] = ()
    colors: Sequence[str] = ()
    list_cell_items: Callable[[int, int], tuple[Ids, str]] | None = None


def create_views(evaluation: Evaluation) -> list[EvaluationView]:
    """Return the views of `evaluation`. The comparison is first if there are several results."""
    results, codes = evaluation.results, evaluation.shown_labels
    chance = results[0].overall["chance"]
    views = []
    for result in results:
        draw_boxes = partial(_draw_box_plot, result, codes)
        confusion_labels = [result.labels[code] for code in codes]
        views += [
            EvaluationView(tables.build_label_table(result), draw_boxes, result.labels),
            EvaluationView(
                tables.build_confusion_table(result, codes),
                None,
                confusion_labels,
                list_cell_items=partial(_list_confused_queries, result, codes),
            ),
        ]
    curves = {result.name: result.overall["curve"] for result in results}
    draw = partial(_draw_curves, "recall", RECALL_PERCENTS / 100, curves, chance)
    comparison = EvaluationView(tables.build_comparison_table(results), draw, colors=_COLORS)
    views.insert(0 if len(results) > 1 else len(views), comparison)
    views += map(EvaluationView, tables.build_assert_tables(evaluation))
    if feedback := evaluation.feedback:
        rounds = np.arange(len(next(iter(feedback.values()))))
        draw = partial(_draw_curves, "round", rounds, feedback, chance)
        views.append(EvaluationView(tables.build_feedback_table(evaluation), draw, colors=_COLORS))
    return views


class ScorePlot(Plot):
    """The plot under the table."""

    def show_view(self, view: EvaluationView) -> None:
        """Draw the plot of `view`, or hide the widget if it has none."""
        self.item.clear()
        self.setVisible(view.draw is not None)
        if view.draw:
            view.draw(self.item)


def _list_confused_queries(
    result: MethodResult, codes: Sequence[int], row: int, column: int
) -> tuple[Ids, str]:
    """Return the queries with the row's label whose hits include the column's, most hits first."""
    query_code, hit_code = codes[row], codes[column]
    hit_counts = result.scores.hits[:, hit_code] * (result.query_labels == query_code)
    order = np.argsort(-hit_counts, kind="stable")[: np.count_nonzero(hit_counts)]
    description = f"labelled {result.labels[query_code]}, with hits in {result.labels[hit_code]}"
    return result.query_ids[order], description


def _draw_curves(
    x_label: str,
    x_values: NDArray[np.number],
    curves: Mapping[str, Sequence[float | None]],
    chance: float | None,
    item: pg.PlotItem,
) -> None:
    """Draw each curve's precision, and a dotted line at `chance`."""
    for curve, color in zip(curves.values(), cycle(_COLORS)):
        pen = pg.mkPen(color, width=2)
        item.addItem(pg.PlotCurveItem(x_values, np.array(curve, float), pen=pen, antialias=True))
    item.addItem(pg.InfiniteLine(chance, 0, pg.mkPen("w", style=Qt.PenStyle.DotLine)))
    item.getAxis("left").setTicks(None)
    item.setLabel("left", "precision")
    item.setLabel("bottom", f"{x_label} (dotted: chance)")
    item.setRange(xRange=(0, max(1, float(x_values[-1]))), yRange=(0, 1), padding=0.03)


def _draw_box_plot(result: MethodResult, codes: Sequence[int], item: pg.PlotItem) -> None:
    """Draw the quartiles of each label's precision, with whiskers to the extremes."""
    for row, code in enumerate(codes):
        precisions, y = result.scores.precision[result.query_labels == code], -row
        if len(precisions):
            minimum, lower, median, upper, maximum = np.quantile(precisions, np.linspace(0, 1, 5))
            chance = result.classes[result.labels[code]]["chance"]
            box = {"x0": [lower], "x1": [upper], "y": [y], "height": 0.6}
            median_pen = pg.mkPen(_COLORS[0], width=3)
            item.addItem(pg.PlotCurveItem([minimum, maximum], [y, y], pen="w"))
            item.addItem(pg.BarGraphItem(**box, pen="w", brush="#4b5157"))
            item.addItem(pg.PlotCurveItem([median, median], [y - 0.3, y + 0.3], pen=median_pen))
            item.addItem(pg.ScatterPlotItem([chance], [y], symbol="x", pen=None, brush="w"))
    names = [tables.truncate_text(result.labels[code], 14) for code in codes]
    item.getAxis("left").setTicks([[(-row, name) for row, name in enumerate(names)]])
    item.showLabel("left", False)
    item.setLabel("bottom", f"precision of {result.top} hits (crosses: chance)")
    item.setRange(xRange=(0, 1), yRange=(0.5 - len(codes), 0.5), padding=0.03)
