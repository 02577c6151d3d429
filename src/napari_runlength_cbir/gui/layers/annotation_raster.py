"""An `AnnotationSet` as the lazy pyramid of a Labels layer.

A Shapes layer slows down beyond a few thousand shapes, and napari cannot paint a multiscale Labels
layer. This pyramid rasterizes only the tiles in view, however many objects there are.

A pixel's value is its class value plus 256 times its style: 0 inside a drawn annotation, 1 on its
edge, 2 inside an accepted prediction, and 3 on its edge or hatching.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from napari.utils import CyclicLabelColormap
from numpy.typing import DTypeLike, NDArray
from PIL import Image, ImageDraw

from ...annotations.class_records import AnnotationClass
from ...annotations.model import AnnotationSet
from ...annotations.snapshot import AnnotationSnapshot
from ...images.sample import Box
from ...images.source import ImageSource
from .pyramids import TILE_SIZE, ComputedLevel, list_downsamples
from .slide_reader import LayerData

EDGE, PREDICTED = 256, 512
WHITE, BLACK = 1024, 1025
"""The values that draw the eraser's path, the selected annotation and the marker."""

THUMBNAIL_LEVEL_SIZE = 32
"""napari caches the coarsest level until its data is replaced, so it is too small to display."""

_STYLE_ALPHAS = (0.4, 1.0, 0.25, 0.8)
_HATCH_PERIOD, _LINE_WIDTH, _POINT_RADIUS = 16, 2, 5
_MARGIN = _POINT_RADIUS + 2


@dataclass(frozen=True)
class OverlayPath:
    """A line that is drawn over the annotations, such as the stroke in progress.

    Attributes
    ----------
    points
        (n, 2) level-0 (y, x).
    radius
        Half the line's width in level-0 pixels. The line is never thinner than an edge.
    value
        Its pixel value. A `WHITE` line gets a black border, so that it shows on the background.
    """

    points: NDArray[np.float64]
    radius: float
    value: int


class AnnotationLevel(ComputedLevel):
    """One level of the pyramid.

    Attributes
    ----------
    annotations
        The set that it displays.
    overlay
        Lines that are drawn over it, and are never cached.
    """

    def __init__(
        self,
        annotations: AnnotationSet,
        image_shape: tuple[int, int],
        downsample: int,
        source: ImageSource | None = None,
    ) -> None:
        def render_tile(box: Box) -> NDArray[np.uint16]:
            return _render_tile(annotations.snapshot, box, downsample)

        shape = tuple(ceil(size / downsample) for size in image_shape)
        super().__init__(shape, np.uint16, render_tile, source, is_mutable=True)
        self.annotations, self.downsample = annotations, downsample
        self.overlay: Sequence[OverlayPath] = ()

    def read_block(self, top: int, bottom: int, left: int, right: int) -> NDArray[np.uint16]:
        """Return a block of the level with the overlay. See `LazyLevel.read_block`."""
        block = super().read_block(top, bottom, left, right)
        for path in self.overlay:
            points = path.points / self.downsample - (top, left)
            radius = max(path.radius / self.downsample, _LINE_WIDTH * 0.75)
            if path.value == WHITE:
                _draw_path(block, points, radius + _LINE_WIDTH, BLACK)
            _draw_path(block, points, radius, path.value)
        return block

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        """Return class values. napari displays slices, but saves and converts whole levels."""
        height, width = self.shape
        box = 0, 0, height * self.downsample, width * self.downsample
        return np.asarray(self.annotations.snapshot.rasterize(box, (height, width)), dtype)

    def invalidate_box(self, box: Box | None) -> None:
        """Discard the cached tiles that a level-0 `box` affects, or all of them for None."""
        start, stop = np.zeros(2), np.array(self.shape)
        if box is not None:
            start = np.maximum(np.divide(box[:2], self.downsample) - _MARGIN, 0)
            stop = np.minimum(np.add(box[:2], box[2:]) / self.downsample + _MARGIN, stop)
        top, left = (int(value // TILE_SIZE) * TILE_SIZE for value in start)
        bottom, right = (ceil(value / TILE_SIZE) * TILE_SIZE for value in stop)
        self.evict_tiles(top, bottom, left, right)


def build_annotation_pyramid(
    annotations: AnnotationSet, shape: tuple[int, int], source: ImageSource | None = None
) -> list[AnnotationLevel]:
    """Return the levels that display `annotations` on the image `source`, of `shape` (H, W)."""
    downsamples = list_downsamples(shape, THUMBNAIL_LEVEL_SIZE)
    return [AnnotationLevel(annotations, shape, factor, source) for factor in downsamples]


def build_class_properties(classes: Iterable[AnnotationClass]) -> dict[str, object]:
    """Return the Labels properties that colour `classes`, and name them under the pointer."""
    colors = np.zeros((BLACK + 1, 4))
    colors[WHITE], colors[BLACK] = (1, 1, 1, 1), (0, 0, 0, 1)
    values, names = [0], [""]
    for record in classes:
        for style, alpha in enumerate(_STYLE_ALPHAS):
            values.append(record.value + EDGE * style)
            names.append(f"{record.name} (accepted)" if values[-1] > PREDICTED else record.name)
            colors[values[-1]] = (*np.divide(record.color, 255), alpha)
    # A direct colormap would compile for seconds.
    colormap = CyclicLabelColormap(colors=colors)
    return {"colormap": colormap, "features": {"index": values, "class": names}}


def build_annotation_layer_data(annotations: AnnotationSet, shape: tuple[int, int]) -> LayerData:
    """Return a read-only Labels layer of `annotations` on an image of `shape` (H, W)."""
    properties = {"multiscale": True, "opacity": 1, **build_class_properties(annotations.classes)}
    return build_annotation_pyramid(annotations, shape), properties, "labels"


def _render_tile(snapshot: AnnotationSnapshot, box: Box, downsample: int) -> NDArray[np.uint16]:
    """Return the pixel values of a box, which is in pixels of the level `downsample`."""
    y, x, height, width = box[0] - 1, box[1] - 1, box[2] + 2, box[3] + 2  # a margin for edges
    indices = snapshot.rasterize_indices(
        (y * downsample, x * downsample, height * downsample, width * downsample),
        (height, width),
        mode="touched" if downsample > 1 else "center",
        point_radius=_POINT_RADIUS,
        classes=[record.value for record in snapshot.classes if record.visible],
    )
    if indices.max() < 0:
        return np.zeros(box[2:], np.uint16)
    # The appended last entry of each table is that of index -1.
    values = np.append(snapshot.values + PREDICTED * snapshot.is_predicted, 0).astype(np.uint16)
    # Overlapping strokes of one class share a group, so that no edge separates them.
    groups = np.append(np.arange(len(snapshot)), -1)
    is_present = np.zeros(len(groups), bool)
    is_present[indices] = True
    for index in np.flatnonzero(is_present[:-1]):
        if snapshot.objects[index].kind == "stroke":
            groups[index] = -1 - int(values[index])
    pixel_groups = groups.astype(np.int32)[indices]
    center, tile = pixel_groups[1:-1, 1:-1], values[indices[1:-1, 1:-1]]
    is_edge = (center != pixel_groups[:-2, 1:-1]) | (center != pixel_groups[2:, 1:-1])
    is_edge |= (center != pixel_groups[1:-1, :-2]) | (center != pixel_groups[1:-1, 2:])
    diagonals = np.add.outer(np.arange(box[2], dtype=np.uint16), np.arange(box[3], dtype=np.uint16))
    is_edge |= (tile > PREDICTED) & (diagonals % _HATCH_PERIOD < _LINE_WIDTH)
    tile[is_edge & (tile > 0)] += EDGE
    return tile


def _draw_path(
    block: NDArray[np.uint16], points: NDArray[np.float64], radius: float, value: int
) -> None:
    """Draw a line with round ends through (y, x) points, which are in pixels of `block`."""
    top, left = np.maximum(points.min(axis=0) - radius - 1, 0).astype(int)
    bottom, right = np.maximum(points.max(axis=0) + radius + 2, 0).astype(int)
    if not (window := block[top:bottom, left:right]).size:
        return
    mask = Image.new("1", window.shape[::-1])
    draw, vertices = ImageDraw.Draw(mask), [(x - left, y - top) for y, x in points.tolist()]
    draw.line(vertices, 1, round(2 * radius))
    for vertex in vertices:
        draw.circle(vertex, radius, 1)
    window[np.asarray(mask)] = value
