"""Plots in napari's colours. pyqtgraph is slow to import, so a task imports this module first."""

import numpy as np
import pyqtgraph as pg
from napari.components import ViewerModel
from napari.utils.theme import get_theme
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QVBoxLayout, QWidget

from ...signatures.run_length_distributions import RunLengthCurves

# Pale stains are invisible on white and dark ones on black, so it is grey in either theme.
_BACKGROUND_COLOR = (112, 118, 124)
_DECADE_COUNT = 5


class Plot(QWidget):
    """A pyqtgraph plot without menus, whose axes follow the theme of `viewer`. Draw on `item`."""

    def __init__(self, viewer: ViewerModel) -> None:
        super().__init__()
        self._viewer = viewer
        view = pg.PlotWidget(background=None, enableMenu=False)
        view.setStyleSheet("background: transparent; border: 0;")
        self.item = view.getPlotItem()
        self.item.ctrlMenu.setParent(self, Qt.WindowType.Popup)  # it would outlive the plot
        self.item.layout.setContentsMargins(1, 1, 1, 5)  # for the descenders of the axis title
        self.item.hideButtons()
        self.item.setMouseEnabled(False, False)
        self.item.getViewBox().setBackgroundColor(_BACKGROUND_COLOR)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(view)
        self.setMinimumHeight(150)
        viewer.events.theme.connect(self._apply_theme)
        self.destroyed.connect(lambda: viewer.events.theme.disconnect(self._apply_theme))
        self._apply_theme()

    def _apply_theme(self, *_: object) -> None:
        text_color = QColor(*get_theme(self._viewer.theme).text.as_rgb_tuple())
        for name in ("left", "bottom"):
            axis = self.item.getAxis(name)
            axis.enableAutoSIPrefix(False)
            axis.setPen(text_color)
            axis.setTextPen(text_color)


class RunLengthPlot(Plot):
    """Each code's run-length distribution in its colour; dashed, that of shuffled pixels."""

    def show_curves(
        self,
        curves: RunLengthCurves,
        weighted: bool = False,
        show_random: bool = True,
        code: int | None = None,
    ) -> None:
        """Replace the plot.

        Parameters
        ----------
        curves
            The distributions.
        weighted
            Multiply each probability by its run length. Otherwise the axis is logarithmic.
        show_random
            Draw the dashed lines too.
        code
            The only code to draw. By default, every code that occurs.
        """
        item = self.item
        item.clear()
        codes = np.flatnonzero(curves.counts.any(axis=1)) if code is None else [code]
        series = [(curves.random(weighted), 1, Qt.PenStyle.DashLine)] if show_random else []
        series.append((curves.distribution(weighted), 2, Qt.PenStyle.SolidLine))
        for values, width, style in series:
            if not weighted:
                values = np.log10(np.maximum(values, 10.0 ** -(_DECADE_COUNT + 1)))
            for index in codes:
                pen = pg.mkPen(curves.colours[index].tolist(), width=width, style=style)
                item.addItem(
                    pg.PlotCurveItem(curves.lengths, values[index], pen=pen, antialias=True)
                )
        suffix = " \N{MULTIPLICATION SIGN} length" if weighted else ""
        item.setLabel("left", f"probability{suffix}")
        item.setLabel("bottom", f"run length (px; {curves.lengths[-1]} includes longer)")
        item.setXRange(1, curves.lengths[-1], padding=0.02)
        ticks = [(-power, f"1e-{power}" if power else "1") for power in range(_DECADE_COUNT + 1)]
        item.getAxis("left").setTicks(None if weighted else [ticks])
        if weighted:
            item.enableAutoRange(axis="y")
        else:
            item.setYRange(-_DECADE_COUNT, 0, padding=0.02)
