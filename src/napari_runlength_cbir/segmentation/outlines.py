"""Conversion of a label image to outlines that have neither gaps nor overlaps."""

from collections.abc import Sequence
from math import ceil

import numpy as np

from ..annotations.annotation import Feature
from ..annotations.polygonize import polygonize_labels
from ..images.regions import Region
from ..images.sample import Box
from .strokes import SegmentClass
from .texture_kernels import CodeArray

MAX_OUTLINE_PIXELS = 16_000_000
"""A larger box is subsampled before it is traced."""

_TOLERANCE_PIXELS = 1.2  # removes the steps of a staircase, whose triangles have an area of 0.5


class OutlineTracer:
    """Collects the blocks of a level-0 `box` into one bounded label image, and traces it.

    Attributes
    ----------
    indices
        (h, w) 1 + the class index at the centre of each of its pixels, or 0.
    """

    def __init__(self, box: Box) -> None:
        self._box = box
        step = ceil((box[2] * box[3] / MAX_OUTLINE_PIXELS) ** 0.5)
        shape = (ceil(box[2] / step), ceil(box[3] / step))
        self._steps = (box[2] / shape[0], box[3] / shape[1])
        self._coordinates = [
            box[i] + ((np.arange(shape[i]) + 0.5) * self._steps[i]).astype(np.intp) for i in (0, 1)
        ]
        self.indices = np.zeros(shape, np.uint8)

    def add_block(self, box: Box, indices: CodeArray) -> None:
        """Sample the level-0 block `indices` at `box`."""
        ys, xs = self._coordinates
        rows = slice(*np.searchsorted(ys, [box[0], box[0] + box[2]]))
        columns = slice(*np.searchsorted(xs, [box[1], box[1] + box[3]]))
        self.indices[rows, columns] = indices[ys[rows] - box[0]].take(xs[columns] - box[1], axis=1)

    def trace_outlines(self, classes: Sequence[SegmentClass]) -> list[Feature]:
        """Return one predicted feature per connected component. `indices` refers to `classes`."""
        import shapely

        # With the background traced too, the only outer boundary is the box, which stays exact.
        background = len(classes) + 1
        table = np.array([background, *range(1, background)], np.min_scalar_type(background))
        indices, polygons = polygonize_labels(table[self.indices])
        # In level-0 pixels, because a tolerance of subsampled ones would shrink small components.
        tolerance = _TOLERANCE_PIXELS / max(self._steps)
        simplified = shapely.coverage_simplify(polygons, tolerance, simplify_boundary=False)
        if shapely.is_valid(simplified).all():
            polygons = simplified
        scale, origin = self._steps[::-1], (self._box[1], self._box[0])
        polygons = shapely.transform(polygons, lambda xy: (xy * scale + origin).round(2))
        return [
            Feature(
                Region.from_valid_geometry(polygon),
                classes[index - 1].name,
                color=classes[index - 1].color,
                predicted=True,
            )
            for index, polygon in zip(indices.tolist(), polygons, strict=True)
            if index != background
        ]
