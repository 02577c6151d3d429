"""An immutable view of an annotation set, for rendering, training and export."""

from collections.abc import Iterable
from math import ceil, isfinite

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from ..errors import CbirError
from ..images.pyramid import check_fits_memory
from ..images.regions import FloatBox, Region
from .annotation import Feature
from .class_records import UNCLASSIFIED, AnnotationClass, ClassRecords, resolve_class
from .flattening import flatten_objects
from .geometry import convert_points
from .objects import AnnotationObject, ObjectIndex
from .rasterization import RasterMode, rasterize_objects


class AnnotationSnapshot:
    """The objects and classes of an annotation set at one time. Any thread may read it.

    The methods share two filters. `classes` is an iterable of class values, and `predicted` is
    true for predicted objects only and false for drawn ones only. None disables a filter.

    Attributes
    ----------
    shape
        The (height, width) of the image in level-0 pixels, if known.
    classes
        The active classes.
    index
        The spatial index of the n objects of those classes.
    objects, values, is_predicted
        (n,) the objects from bottom to top, their class values and their origins.
    """

    def __init__(
        self, index: ObjectIndex, records: ClassRecords, shape: tuple[int, int] | None
    ) -> None:
        self.shape, self._records = shape, records
        self.classes = tuple(record for record in records.values() if record.is_active)
        self._classes_by_id = {
            class_id: record
            for class_id in records
            if (record := resolve_class(records, class_id)) and record.is_active
        }
        values = np.zeros(len(index.ids), np.uint8)
        for class_id, record in self._classes_by_id.items():
            values[index.class_ids == class_id] = record.value
        self.index = index if values.all() else index.select_rows(values > 0)
        self.values = values[values > 0]
        self.objects, self.is_predicted = self.index.objects, self.index.is_predicted

    def __len__(self) -> int:
        return len(self.objects)

    def replace_index(self, index: ObjectIndex) -> AnnotationSnapshot:
        """Return a snapshot of the objects in `index`, with the same classes and shape."""
        return AnnotationSnapshot(index, self._records, self.shape)

    def get_class(self, annotation_object: AnnotationObject) -> AnnotationClass:
        """Return the class of an object, after merges."""
        return self._classes_by_id[annotation_object.class_id]

    def find_rows(
        self,
        box: FloatBox | None = None,
        *,
        classes: Iterable[int] | None = None,
        predicted: bool | None = None,
    ) -> NDArray[np.intp]:
        """Return the indices into `objects` of those whose bounds intersect a level-0 `box`."""
        rows = np.arange(len(self)) if box is None else self.index.query_box(box)
        if classes is not None:
            rows = rows[np.isin(self.values[rows], list(classes))]
        return rows if predicted is None else rows[self.is_predicted[rows] == predicted]

    def find_objects(
        self,
        box: FloatBox | None = None,
        *,
        classes: Iterable[int] | None = None,
        predicted: bool | None = None,
    ) -> list[AnnotationObject]:
        """Return the objects whose bounds intersect a level-0 `box`, from bottom to top."""
        return list(self.objects[self.find_rows(box, classes=classes, predicted=predicted)])

    def find_object_at(
        self,
        point: ArrayLike,
        tolerance: float = 0,
        *,
        classes: Iterable[int] | None = None,
        predicted: bool | None = None,
    ) -> AnnotationObject | None:
        """Return the topmost object within `tolerance` level-0 pixels of the (y, x) `point`."""
        x, y = convert_points(point, "point")[0]
        box = y - tolerance, x - tolerance, 2 * tolerance, 2 * tolerance
        candidates = reversed(self.find_objects(box, classes=classes, predicted=predicted))
        target = shapely.Point(x, y)
        return next((c for c in candidates if c.geometry.distance(target) <= tolerance), None)

    def count_objects(
        self, *, classes: Iterable[int] | None = None, predicted: bool | None = None
    ) -> dict[int, int]:
        """Return the number of objects by class value, for the classes that have any."""
        values = self.values[self.find_rows(classes=classes, predicted=predicted)]
        return {value: count for value, count in enumerate(np.bincount(values).tolist()) if count}

    def rasterize_indices(
        self,
        box: FloatBox,
        shape: tuple[int, int] | None = None,
        *,
        mode: RasterMode = "center",
        point_radius: float = 0,
        classes: Iterable[int] | None = None,
        predicted: bool | None = None,
    ) -> NDArray[np.int32]:
        """Find the topmost object at each pixel of a window.

        Parameters
        ----------
        box
            The window (y, x, height, width) in level-0 pixels. It may be fractional.
        shape
            The (height, width) of the result. By default, the size of `box`.
        mode
            With "center", an area marks the pixels whose centre it contains. With "touched", it
            marks all that it overlaps, so that thin strokes survive any downsample.
        point_radius
            The radius of the disc around a point, in output pixels.
        classes, predicted
            Filters, applied before objects cover each other.

        Returns
        -------
        numpy.ndarray
            int32 of `shape`: an index into `objects`, or -1 for none and outside the image.
        """
        y, x, height, width = box
        if not (all(map(isfinite, box)) and height > 0 and width > 0):
            raise CbirError(f"box must be finite and have a positive size, got {box}.")
        shape = (ceil(height), ceil(width)) if shape is None else shape
        if min(shape) < 1 or mode not in ("center", "touched"):
            raise CbirError(f"Cannot rasterize with shape={shape} and mode={mode!r}.")
        check_fits_memory(shape, np.int32)
        scales = height / shape[0], width / shape[1]
        margin = (point_radius + 1) * max(scales)
        padded_box = y - margin, x - margin, height + 2 * margin, width + 2 * margin
        rows = self.find_rows(padded_box, classes=classes, predicted=predicted)
        indices = rasterize_objects(self.index, rows, box, shape, mode, point_radius)
        for axis, size in enumerate(self.shape or ()):
            starts = box[axis] + np.arange(shape[axis]) * scales[axis]
            indices.swapaxes(0, axis)[(starts + scales[axis] <= 0) | (starts >= size)] = -1
        return indices

    def rasterize(
        self,
        box: FloatBox,
        shape: tuple[int, int] | None = None,
        *,
        mode: RasterMode = "center",
        point_radius: float = 0,
        classes: Iterable[int] | None = None,
        predicted: bool | None = None,
    ) -> NDArray[np.uint8]:
        """Return the uint8 class value of each pixel, or 0. See `rasterize_indices`."""
        indices = self.rasterize_indices(
            box, shape, mode=mode, point_radius=point_radius, classes=classes, predicted=predicted
        )
        return np.append(self.values, np.uint8(0))[indices]

    def to_annotations(
        self, *, classes: Iterable[int] | None = None, predicted: bool | None = None
    ) -> list[Feature]:
        """Return the objects as features for export, as `flatten_objects` describes."""
        rows = self.find_rows(classes=classes, predicted=predicted)
        features = []
        for obj, geometry in flatten_objects(self.objects[rows], self.values[rows]):
            record = self.get_class(obj)
            label = None if record.name == UNCLASSIFIED else record.name
            region = Region.from_valid_geometry(geometry)
            features.append(Feature(region, label, None, obj.name, record.color, obj.predicted))
        return features
