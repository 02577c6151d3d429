"""The points that a user marks as belonging, or not belonging, to a heat map."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import ArgumentError
from ..limits import MAX_MARKS, check_limit
from .window_grid import CellIndices

_CORNER_OFFSETS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


@dataclass(frozen=True, eq=False)
class Marks:
    """Relevant and irrelevant points, each (n, 2) as (y, x) in level-0 pixels."""

    relevant: NDArray[np.float64]
    irrelevant: NDArray[np.float64]

    @classmethod
    def from_points(
        cls, relevant: ArrayLike, irrelevant: ArrayLike, shape: tuple[int, int]
    ) -> Self:
        """Validate two arguments, each one point or several, for an image of `shape`."""
        return cls(
            _validate_points("relevant", relevant, shape),
            _validate_points("irrelevant", irrelevant, shape),
        )

    def get_cells(self, step: int) -> list[CellIndices]:
        """Return the cells, `step` pixels wide, of the relevant and of the irrelevant points."""
        return [(points // step).astype(np.intp) for points in (self.relevant, self.irrelevant)]

    def enforce_on(self, similarity: NDArray[np.float32], step: int) -> None:
        """Set the map to 1 at relevant points and to 0 at irrelevant ones, in place.

        Regression and smoothing only move a marked window part of the way. A point's value is
        interpolated from four cells, so all four are set. The nearest mark decides a shared cell.

        Parameters
        ----------
        similarity
            (rows, columns) values.
        step
            The cell size in level-0 pixels.
        """
        positions = np.vstack([self.relevant, self.irrelevant]) / step - 0.5
        values = np.repeat([1, 0], [4 * len(self.relevant), 4 * len(self.irrelevant)])
        cells = np.floor(positions).astype(int)[:, None] + _CORNER_OFFSETS
        cells = cells.clip(0, np.subtract(similarity.shape, 1))
        distances = np.square(cells - positions[:, None]).sum(axis=2).ravel()
        order = np.argsort(-distances, stable=True)
        for (row, column), value in zip(cells.reshape(-1, 2)[order], values[order], strict=True):
            similarity[row, column] = value


def _validate_points(name: str, points: ArrayLike, shape: tuple[int, int]) -> NDArray[np.float64]:
    try:
        array = np.asarray(() if points is None else points, np.float64)
        array = array.reshape(1 if array.shape == (2,) else len(array), 2)
    except TypeError, ValueError:
        raise ArgumentError(f"{name} must be a list of (y, x) points.") from None
    check_limit(len(array), MAX_MARKS, "marks")
    if not ((array >= 0) & (array < shape)).all():
        raise ArgumentError(f"A point of {name} lies off the image, whose (y, x) size is {shape}.")
    return array
