"""Compiled interpolation of cell scores to pixel labels."""

import numpy as np
from numpy.typing import NDArray

from ..jit import kernel, subroutine
from .texture_kernels import CodeArray, FloatArray

type Taps = tuple[NDArray[np.uintp], FloatArray]
"""For each point on an axis: the grid index before it, and its fraction of the way to the next."""


def compute_taps(coordinates: NDArray[np.float64], step: float, origin: float) -> Taps:
    """Return the taps of `coordinates` on a grid whose element 0 covers `origin` + [0, `step`)."""
    positions = (coordinates - origin) / step - 0.5
    indices = positions.astype(np.uintp)
    return indices, (positions - indices).astype(np.float32)


@kernel()
def find_uniform_labels(scores: FloatArray, min_margin: float) -> CodeArray:
    """Return (h - 1, w - 1): 1 + the class that leads by `min_margin` at four adjacent cells, or 0.

    Between such cells, no interpolation can change the label.
    """
    height, width, class_count = scores.shape
    leaders = np.empty((height, width), np.uint8)
    for y in range(height):
        for x in range(width):
            leader, best, second = 0, np.float32(-np.inf), np.float32(-np.inf)
            for index in range(class_count):
                score = scores[y, x, index]
                second = max(second, min(best, score))
                if score > best:
                    leader, best = index + 1, score
            leaders[y, x] = leader if best - second > min_margin else 0
    uniform = np.empty((height - 1, width - 1), np.uint8)
    for y in range(height - 1):
        for x in range(width - 1):
            label = leaders[y, x]
            is_same = (label == leaders[y, x + 1]) & (label == leaders[y + 1, x])
            uniform[y, x] = label if is_same & (label == leaders[y + 1, x + 1]) else 0
    return uniform


@subroutine()
def _blend_corners(
    top_left: float, top_right: float, left: float, right: float, down: float, across: float
) -> float:
    top = top_left + across * (top_right - top_left)
    return top + down * (left + across * (right - left) - top)


@kernel()
def interpolate_labels(
    scores: FloatArray,
    uniform: CodeArray,
    cell_taps: tuple[Taps, Taps],
    codes: CodeArray,
    code_scores: FloatArray,
    pixel_taps: tuple[Taps, Taps],
    labels: CodeArray,
    margins: FloatArray,
) -> None:
    """Write 1 + the class with the highest bilinearly interpolated score into (n, m) `labels`.

    Parameters
    ----------
    scores, uniform, cell_taps
        (h, w, classes) cell scores, their `find_uniform_labels`, and the row and column taps.
    codes, code_scores, pixel_taps
        The working pixels' colour codes, the (codes, classes) scores that they add, and their
        taps. An empty `code_scores` adds nothing.
    labels
        The output.
    margins
        (n, m) receives the lead of the highest score. If it is empty, uniform areas are filled
        without interpolation.
    """
    (rows, row_fractions), (columns, column_fractions) = cell_taps
    (code_rows, code_row_fractions), (code_columns, code_column_fractions) = pixel_taps
    one, has_margins, has_codes = np.uintp(1), margins.size > 0, code_scores.size > 0
    for i in range(len(rows)):
        y, down = rows[i], row_fractions[i]
        for j in range(len(columns)):
            x, across = columns[j], column_fractions[j]
            label = uniform[y, x]
            if label == 0 or has_margins:
                best = second = np.float32(-np.inf)
                for k in range(scores.shape[2]):
                    score = _blend_corners(
                        scores[y, x, k],
                        scores[y, x + one, k],
                        scores[y + one, x, k],
                        scores[y + one, x + one, k],
                        down,
                        across,
                    )
                    if has_codes:
                        v, u = code_rows[i], code_columns[j]
                        score += _blend_corners(
                            code_scores[codes[v, u], k],
                            code_scores[codes[v, u + one], k],
                            code_scores[codes[v + one, u], k],
                            code_scores[codes[v + one, u + one], k],
                            code_row_fractions[i],
                            code_column_fractions[j],
                        )
                    second = max(second, min(best, np.float32(score)))
                    if score > best:
                        label, best = np.uint8(k + 1), np.float32(score)
                if has_margins:
                    margins[i, j] = best - second
            labels[i, j] = label


def interpolate_mask(mask: NDArray[np.bool_], taps: tuple[Taps, Taps]) -> NDArray[np.bool_]:
    """Return `mask` at the points of `taps`, with smooth borders."""
    scores = np.stack([mask, ~mask], axis=2).astype(np.float32)
    labels = np.empty((len(taps[0][0]), len(taps[1][0])), np.uint8)
    empty, uniform = np.empty((0, 0), np.float32), find_uniform_labels(scores, 0.0)
    interpolate_labels(scores, uniform, taps, uniform, empty, taps, labels, empty)
    return np.equal(labels, 1)
