"""Heat maps and label maps, and their conversion to masks, outlines and thumbnails."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import ceil
from numbers import Real

import numpy as np
import shapely
from numpy.typing import NDArray

from ..annotations.annotation import Annotation
from ..errors import ArgumentError
from ..images.regions import Region
from ..images.sample import Mask
from ..images.source import ImageSource
from ..limits import MAX_IMAGE_DIMENSION, MAX_MASK_PIXELS, check_count, check_limit
from .contours import trace_contours, trace_label_contours
from .heat_colors import HEAT_COLORS, HEAT_OPACITY, HEAT_STOPS

DEFAULT_THRESHOLD = 0.5
"""Half of the similarity that a query region's own windows have."""


@dataclass(frozen=True, eq=False)
class HeatMap:
    """The similarity of each part of an image to the query regions.

    Attributes
    ----------
    similarity
        (rows, columns), from 0 (unrelated, background or not computed) to 1 (like the region).
    step
        The width of a cell in level-0 pixels. The first cell starts at the image's corner, and the
        last may extend past its edge.
    window
        The width of a window in working pixels.
    source
        The image.
    done
        The fraction of windows that are scored: 1, except in an incomplete map.
    """

    similarity: NDArray[np.float32] = field(repr=False)
    step: int
    window: int
    source: ImageSource = field(repr=False)
    done: float = 1.0

    def mask(self, threshold: float = DEFAULT_THRESHOLD, step: int = 1) -> Mask:
        """Threshold the interpolated map.

        Parameters
        ----------
        threshold
            Between 0 and 1.
        step
            The width of an output pixel in level-0 pixels.

        Returns
        -------
        numpy.ndarray
            bool, of the image's shape divided by `step` and rounded up.
        """
        height, width = _compute_output_shape(self.source, step)
        similarity = self._interpolate_cells((height, width), (height * step, width * step))
        return similarity > _validate_threshold(threshold)

    def regions(self, threshold: float = DEFAULT_THRESHOLD) -> list[Region]:
        """Outline the areas above a threshold.

        Parameters
        ----------
        threshold
            Between 0 and 1.

        Returns
        -------
        list of Region
            Inside the image, largest first. Areas and holes smaller than a cell are dropped.
        """
        level, shape = _validate_threshold(threshold), self.source.shape
        min_area = min(self.step**2, shape[0] * shape[1] / 4)
        regions = []
        for polygon in trace_contours(self.similarity, level, self.step, shape):
            if polygon.area >= min_area:
                holes = [h for h in polygon.interiors if shapely.Polygon(h).area >= min_area]
                outline = shapely.Polygon(polygon.exterior, holes).simplify(self.step / 16)
                regions.append(Region.from_geometry(outline))
        return regions

    def annotations(
        self, label: str | None, threshold: float = DEFAULT_THRESHOLD
    ) -> list[Annotation]:
        """Return the `regions` above `threshold` as annotations with `label`."""
        return [Annotation(region, label) for region in self.regions(threshold)]

    def picture(self, side: int = 1024, threshold: float = DEFAULT_THRESHOLD) -> NDArray[np.uint8]:
        """Render the map over a thumbnail of the image.

        Parameters
        ----------
        side
            The maximum height and width in pixels.
        threshold
            The similarity at which the colour changes from blue to green.

        Returns
        -------
        numpy.ndarray
            (h, w, 3) uint8 RGB.
        """
        check_count("side", side, MAX_IMAGE_DIMENSION)
        thumbnail = self.source.render_thumbnail(max_size=side)
        similarity = self._interpolate_cells(thumbnail.shape[:2], self.source.shape)
        positions = similarity / (2 * _validate_threshold(threshold))
        *rgb, alpha = (np.interp(positions, HEAT_STOPS, c) for c in zip(*HEAT_COLORS, strict=True))
        blended = thumbnail + (255 * np.dstack(rgb) - thumbnail) * (HEAT_OPACITY * alpha[..., None])
        return np.asarray(np.rint(blended), np.uint8)

    def _interpolate_cells(
        self, shape: Sequence[int], extent: Sequence[int]
    ) -> NDArray[np.float32]:
        """Resample the first `extent` (height, width) level-0 pixels to `shape`."""
        from PIL import Image

        rows, columns = (size / self.step for size in extent)
        padding = [
            (0, max(0, ceil(needed) - available))
            for needed, available in zip((rows, columns), self.similarity.shape, strict=True)
        ]
        cells = Image.fromarray(np.pad(self.similarity, padding, "edge"))
        size, box = (shape[1], shape[0]), (0, 0, columns, rows)
        return np.asarray(cells.resize(size, Image.Resampling.BILINEAR, box))


@dataclass(frozen=True, eq=False)
class LabelMap:
    """A label for each cell of an image.

    Attributes
    ----------
    labels
        (rows, columns): 0 for no label, and otherwise 1 + the label's index in `names`.
    names
        The labels.
    step, window, source, done
        As in `HeatMap`.
    """

    labels: NDArray[np.uint8] = field(repr=False)
    names: tuple[str, ...]
    step: int
    window: int
    source: ImageSource = field(repr=False)
    done: float = 1.0

    def resample_labels(self, step: int = 1) -> NDArray[np.uint8]:
        """Return the labels of the whole image, in pixels that are `step` level-0 pixels wide."""
        rows, columns = (
            ((np.arange(size) + 0.5) * step // self.step).astype(int)
            for size in _compute_output_shape(self.source, step)
        )
        return self.labels.take(rows, 0, mode="clip").take(columns, 1, mode="clip")

    def annotations(self) -> list[Annotation]:
        """Return the outline of each connected component, with its label."""
        return [
            Annotation(Region.from_geometry(polygon), self.names[value - 1])
            for value, polygon in trace_label_contours(self.labels, self.step, self.source.shape)
        ]


def _compute_output_shape(source: ImageSource, step: int) -> tuple[int, int]:
    check_count("step", step, MAX_IMAGE_DIMENSION)
    height, width = (ceil(size / step) for size in source.shape)
    check_limit(height * width, MAX_MASK_PIXELS, "pixels in a mask (a larger step gives fewer)")
    return height, width


def _validate_threshold(threshold: float) -> float:
    if not (isinstance(threshold, Real) and 0 < threshold < 1):
        raise ArgumentError(f"threshold must be between 0 and 1, exclusive, got {threshold!r}.")
    return threshold
