"""Training annotations in one form, whether given as a label array or as geometry."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..annotations.annotation import Annotation
from ..annotations.colors import Color
from ..annotations.model import AnnotationSet
from ..annotations.snapshot import AnnotationSnapshot
from ..errors import CbirError
from ..images.sample import Mask
from ..images.tile_cache import TileIndex
from ..limits import MAX_CLASS_COUNT, check_limit
from .cell_grid import CellGrid
from .texture_kernels import CodeArray

type StrokesLike = NDArray[np.generic] | AnnotationSet | AnnotationSnapshot | Iterable[Annotation]
"""An (H, W) integer array with 0 for unpainted, an `AnnotationSet`, or a list of `Annotation`."""


class InsufficientStrokesError(CbirError):
    """Fewer than two classes are annotated inside the image."""


@dataclass(frozen=True)
class SegmentClass:
    """A class of a segmentation.

    Attributes
    ----------
    value
        Its value in label arrays, at least 1.
    name
        Its name. That of a class from a label array is its value as text.
    color
        Its RGB colour, from 0 to 255.
    """

    value: int
    name: str
    color: Color


class SampleAxis(NamedTuple):
    """`size` evenly spaced level-0 coordinates, at `start` + (i + 0.5) * `step`."""

    start: float
    step: float
    size: int

    def compute_centers(self) -> NDArray[np.float64]:
        """Return the (size,) coordinates."""
        return self.start + (np.arange(self.size) + 0.5) * self.step

    def select_range(self, indices: slice) -> SampleAxis:
        """Return the coordinates from `indices.start` to `indices.stop`."""
        start = self.start + indices.start * self.step
        return SampleAxis(start, self.step, indices.stop - indices.start)


class Strokes(ABC):
    """The annotations of one image.

    Attributes
    ----------
    classes
        The classes that are annotated inside the image, by ascending value.
    declared_classes
        Those and the classes that have no annotation.
    is_label_array
        Whether the classes come from a label array, and so have no real names.
    """

    classes: tuple[SegmentClass, ...]
    declared_classes: tuple[SegmentClass, ...]
    is_label_array = False

    @abstractmethod
    def rasterize_indices(self, rows: SampleAxis, columns: SampleAxis) -> CodeArray | None:
        """Return 1 + the index in `classes` at each point, or 0; None if the window has none."""

    @abstractmethod
    def rasterize_tile(self, grid: CellGrid, tile: TileIndex) -> tuple[CodeArray, int]:
        """Return a tile's class indices, in which no stroke vanishes, and the pixels per cell."""

    def identify_tile(self, grid: CellGrid, tile: TileIndex) -> Hashable:
        """Return a key that equals that of other strokes only if `rasterize_tile` does too."""
        return object()

    @abstractmethod
    def select_tiles(self, grid: CellGrid) -> list[TileIndex]:
        """Return a bounded number of tiles that contain examples of every class."""

    @abstractmethod
    def mark_tiles(self, grid: CellGrid) -> Mask:
        """Return (tile rows, tile columns), true for the tiles that contain an annotation."""

    @abstractmethod
    def measure_extent(self) -> float:
        """Return the smallest of the classes' typical stroke diagonals, in level-0 pixels."""

    @abstractmethod
    def serialize_content(self) -> bytes:
        """Return bytes that change whenever the annotations or their classes do."""

    def contains_point(self, y: int, x: int) -> bool:
        """Return whether a level-0 pixel is annotated."""
        indices = self.rasterize_indices(SampleAxis(y, 1, 1), SampleAxis(x, 1, 1))
        return indices is not None and bool(indices.any())


def check_class_count(classes: Iterable[SegmentClass]) -> None:
    """Raise `InsufficientStrokesError` unless `classes` has at least two members."""
    names = [segment_class.name for segment_class in classes]
    check_limit(len(names), MAX_CLASS_COUNT, "classes")
    if not names:
        raise InsufficientStrokesError("There are no strokes. Annotate at least 2 classes.")
    if len(names) == 1:
        raise InsufficientStrokesError(
            f"Only one class, {names[0]!r}, has strokes in the image. Annotate at least 2 classes."
        )
