"""Conversion of label arrays and annotations to `Strokes`."""

from collections.abc import Hashable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..annotations.annotation import Annotation, coerce_to_features
from ..annotations.class_records import UNCLASSIFIED
from ..annotations.colors import assign_label_colors
from ..annotations.model import AnnotationSet
from ..annotations.snapshot import AnnotationSnapshot
from ..errors import ArgumentError
from ..images.sample import Box, Mask
from ..images.tile_cache import TileIndex
from ..limits import MAX_CLASS_COUNT, check_limit
from ..validation import coerce_to_list
from .cell_grid import CELL_PIXELS, TILE_CELLS, CellGrid, subsample_list
from .strokes import InsufficientStrokesError, SampleAxis, SegmentClass, Strokes, StrokesLike
from .texture_kernels import CodeArray

_MAX_TILES_PER_CLASS = 24
_RECENT_OBJECT_COUNT = 8  # per class; their tiles are always used, so that corrections count


def to_strokes(strokes: StrokesLike | None, shape: tuple[int, int]) -> Strokes:
    """Validate and wrap the `strokes` argument for an image of `shape`. None has no classes."""
    if isinstance(strokes, AnnotationSet):
        strokes = strokes.snapshot
    if isinstance(strokes, AnnotationSnapshot):
        if strokes.shape is not None and tuple(strokes.shape) != shape:
            raise ArgumentError(f"strokes belong to an image of {strokes.shape}, not {shape}.")
        return _GeometryStrokes(strokes, shape)
    if hasattr(strokes, "shape"):
        return _ArrayStrokes(np.asarray(strokes), shape)
    hint = "Pass an (H, W) integer array, an AnnotationSet or a list of Annotation."
    annotations = coerce_to_list("strokes", strokes, Annotation, hint)
    annotation_set = AnnotationSet()
    # The classes of a traced mask are named by their values, which they keep.
    colors = {annotation.label: annotation.color for annotation in coerce_to_features(annotations)}
    for value in range(1, MAX_CLASS_COUNT + 1):
        if str(value) in colors:
            annotation_set.classes.add(str(value), colors[str(value)], value=value)
    annotation_set.add_annotations(annotations, skip_duplicates=False)
    return _GeometryStrokes(annotation_set.snapshot, shape)


class _ArrayStrokes(Strokes):
    is_label_array = True

    def __init__(self, labels: NDArray[np.generic], shape: tuple[int, int]) -> None:
        if labels.shape != shape:
            raise ArgumentError(f"strokes must have the image's shape {shape}, got {labels.shape}.")
        if labels.dtype.kind not in "bui":
            raise ArgumentError(f"strokes must be an integer array, got {labels.dtype}.")
        is_painted = labels != 0
        painted = labels[is_painted]
        values = np.unique(painted)
        if len(values) and values[0] < 0:
            raise ArgumentError(f"strokes must be >= 0, with 0 for unpainted, got {values[0]}.")
        check_limit(len(values), MAX_CLASS_COUNT, "classes")
        # A copy, because the result is lazy and the caller may go on painting.
        self._indices = np.zeros(shape, np.uint8)
        self._indices[is_painted] = np.searchsorted(values, painted) + 1
        colors = assign_label_colors((str(int(value)) for value in values), {})
        self.classes = tuple(SegmentClass(int(name), name, c) for name, c in colors.items())
        self.declared_classes = self.classes

    def rasterize_indices(self, rows: SampleAxis, columns: SampleAxis) -> CodeArray | None:
        ys, xs = (
            axis.compute_centers().astype(np.intp).clip(0, size - 1)
            for axis, size in zip((rows, columns), self._indices.shape, strict=True)
        )
        window = self._indices[ys[0] : ys[-1] + 1, xs[0] : xs[-1] + 1]
        if rows.step != 1 or columns.step != 1:
            window = window[ys - ys[0]][:, xs - xs[0]]
        return window if window.any() else None

    def serialize_content(self) -> bytes:
        return repr(self.classes).encode() + self._indices.tobytes()

    def _crop_box(self, box: Box) -> CodeArray:
        return self._indices[box[0] : box[0] + box[2], box[1] : box[1] + box[3]]

    def rasterize_tile(self, grid: CellGrid, tile: TileIndex) -> tuple[CodeArray, int]:
        return self._crop_box(grid.get_tile_box(tile)), grid.cell_size

    def mark_tiles(self, grid: CellGrid) -> Mask:
        marked = np.zeros_like(grid.tissue_tiles)
        for row, column in np.ndindex(marked.shape):
            marked[row, column] = self._crop_box(grid.get_tile_box((row, column))).any()
        return marked

    def select_tiles(self, grid: CellGrid) -> list[TileIndex]:
        tiles_by_class: dict[int, list[TileIndex]] = {}
        for tile in grid.iterate_tiles((0, grid.shape[0], 0, grid.shape[1])):
            window = self._crop_box(grid.get_tile_box(tile))
            for index in np.flatnonzero(np.bincount(window[window != 0])).tolist():
                tiles_by_class.setdefault(index, []).append(tile)
        groups = (subsample_list(tiles, _MAX_TILES_PER_CLASS) for tiles in tiles_by_class.values())
        return sorted(set().union(*groups))

    def measure_extent(self) -> float:
        from scipy import ndimage

        # Strokes are grouped on a coarse grid, which is fast and joins dotted lines.
        step = max(2, max(self._indices.shape) // 256)
        ys, xs = np.divmod(np.flatnonzero(self._indices != 0), self._indices.shape[1])
        coarse = np.zeros([size // step + 1 for size in self._indices.shape], np.uint8)
        coarse[ys // step, xs // step] = self._indices[ys, xs]
        extents = []
        for index, window in enumerate(ndimage.find_objects(coarse), 1):
            if window is not None:
                components, _ = ndimage.label(coarse[window] == index, np.ones((3, 3)))
                boxes = ndimage.find_objects(components)
                sizes = [np.hypot(y.stop - y.start, x.stop - x.start) for y, x in boxes]
                extents.append(step * _select_typical_size(sizes))
        return min(extents, default=0.0)


class _GeometryStrokes(Strokes):
    def __init__(self, snapshot: AnnotationSnapshot, shape: tuple[int, int]) -> None:
        import shapely

        self._snapshot = snapshot
        self.declared_classes = tuple(
            SegmentClass(segment_class.value, segment_class.name, segment_class.color)
            for segment_class in sorted(
                snapshot.classes, key=lambda segment_class: segment_class.value
            )
            if segment_class.name != UNCLASSIFIED
        )
        values = [segment_class.value for segment_class in self.declared_classes]
        rows = snapshot.find_rows(classes=values, predicted=False)
        geometries = np.array([stroke.geometry for stroke in snapshot.objects[rows]], object)
        is_inside = shapely.intersects(geometries, shapely.box(0, 0, shape[1], shape[0]))
        if len(rows) and not is_inside.any():
            raise InsufficientStrokesError(
                f"All {len(rows)} strokes lie outside the image of {shape[0]} x {shape[1]} px. "
                "Check that they belong to this image, and are in level-0 pixels."
            )
        self._geometries, self._values = geometries[is_inside], snapshot.values[rows][is_inside]
        self.classes = tuple(
            segment_class
            for segment_class in self.declared_classes
            if segment_class.value in self._values
        )
        self._class_values = [segment_class.value for segment_class in self.classes]
        self._indices_by_value = np.zeros(256, np.uint8)
        self._indices_by_value[self._class_values] = np.arange(len(self.classes)) + 1

    def serialize_content(self) -> bytes:
        outlines = b"".join(geometry.wkb for geometry in self._geometries)
        return repr((self.declared_classes, self._values.tolist())).encode() + outlines

    def mark_tiles(self, grid: CellGrid) -> Mask:
        return self._mark_class_tiles(grid, self._class_values)

    def _mark_class_tiles(self, grid: CellGrid, values: list[int]) -> Mask:
        rows, columns = grid.tissue_tiles.shape
        box = (0, 0, rows * grid.tile_size, columns * grid.tile_size)
        return self._snapshot.rasterize(
            box, (rows, columns), mode="touched", classes=values, predicted=False
        ).astype(bool)

    def rasterize_indices(self, rows: SampleAxis, columns: SampleAxis) -> CodeArray | None:
        box = (rows.start, columns.start, rows.step * rows.size, columns.step * columns.size)
        if not len(self._snapshot.find_rows(box, classes=self._class_values, predicted=False)):
            return None
        values = self._snapshot.rasterize(
            box, (rows.size, columns.size), classes=self._class_values, predicted=False
        )
        return self._indices_by_value.take(values)

    def rasterize_tile(self, grid: CellGrid, tile: TileIndex) -> tuple[CodeArray, int]:
        box = (tile[0] * grid.tile_size, tile[1] * grid.tile_size, grid.tile_size, grid.tile_size)
        shape = (TILE_CELLS * CELL_PIXELS, TILE_CELLS * CELL_PIXELS)
        values = self._snapshot.rasterize(
            box, shape, mode="touched", classes=self._class_values, predicted=False
        )
        return self._indices_by_value.take(values), CELL_PIXELS

    def identify_tile(self, grid: CellGrid, tile: TileIndex) -> Hashable:
        y, x, height, width = grid.get_tile_box(tile)
        margin = grid.cell_size
        rows = self._snapshot.index.query_box(
            (y - margin, x - margin, height + 2 * margin, width + 2 * margin)
        )
        # An edit replaces an object, and objects compare by identity.
        indices = self._indices_by_value[self._snapshot.values[rows]]
        return tuple(self._snapshot.objects[rows]), indices.tobytes()

    def select_tiles(self, grid: CellGrid) -> list[TileIndex]:
        import shapely

        selected: set[TileIndex] = set()
        for value in self._class_values:
            touched = self._mark_class_tiles(grid, [value])
            tiles = [(row, column) for row, column in np.argwhere(touched).tolist()]
            selected.update(subsample_list(tiles, _MAX_TILES_PER_CLASS))
            recent = self._geometries[self._values == value][-_RECENT_OBJECT_COUNT:]
            points = shapely.get_coordinates(shapely.point_on_surface(recent)) // grid.tile_size
            selected.update({(int(y), int(x)) for x, y in points} & set(tiles))
        return sorted(selected)

    def measure_extent(self) -> float:
        import shapely

        bounds = shapely.bounds(self._geometries)
        sizes = np.hypot(*(bounds[:, 2:] - bounds[:, :2]).T)
        extents = [_select_typical_size(sizes[self._values == v]) for v in self._class_values]
        return min(extents, default=0.0)


def _select_typical_size(sizes: ArrayLike) -> float:
    """Return a high quantile, because corrections are short whatever the size of a structure."""
    return float(np.quantile(np.asarray(sizes), 0.8))
