"""The immutable objects of an annotation set, and the spatial index over them."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields
from typing import Literal, Self

import numpy as np
import shapely
from numpy.typing import NDArray

from ..images.regions import FloatBox, Region
from ..images.sample import Box
from .geometry import Geometry, compute_bounding_box, extract_vertex_paths

type ObjectKind = Literal["stroke", "outline", "line", "point"]


@dataclass(frozen=True, slots=True, eq=False)
class AnnotationObject:
    """A stroke, outline, line or point set.

    Attributes
    ----------
    geometry
        A valid, non-empty shapely geometry, (x, y) in level-0 pixels. For a stroke, it is the area
        that the brush covered.
    kind
        "stroke", "outline", "line" or "point".
    class_id
        The id of the class that it was created with. `AnnotationSet.get_class` follows merges.
    order
        Its position in the paint order. Predicted objects lie under drawn ones regardless.
    predicted
        True for an accepted prediction, false for a drawn or imported object.
    name
        The object's own name, from an annotation file.
    id
        A random identifier that is unique across processes, and is preserved by edits.
    """

    geometry: Geometry = field(repr=False)
    kind: ObjectKind
    class_id: int
    order: int
    predicted: bool = False
    name: str | None = None
    id: int = field(default_factory=lambda: secrets.randbits(63))

    @property
    def box(self) -> Box:
        """The bounding box (y, x, height, width) in whole level-0 pixels."""
        return compute_bounding_box([self.geometry])

    @property
    def region(self) -> Region:
        """The geometry as a `Region`."""
        return Region.from_valid_geometry(self.geometry)


@dataclass(frozen=True, eq=False)
class ObjectIndex:
    """An immutable column store of n objects in paint order, searched by bounding box.

    A vectorised scan of 50,000 boxes takes a fraction of a millisecond and, unlike an R-tree,
    needs no rebuild after each edit.

    Attributes
    ----------
    objects, paths
        (n,) the objects, and their vertices as `extract_vertex_paths` returns them.
    ids, class_ids, orders, is_predicted
        (n,) the attributes of the objects.
    dimensions
        (n,) 0 for points, 1 for lines and 2 for areas.
    bounds
        (n, 4) minimum x, minimum y, maximum x and maximum y.
    """

    objects: NDArray[np.object_]
    paths: NDArray[np.object_]
    ids: NDArray[np.int64]
    class_ids: NDArray[np.int64]
    orders: NDArray[np.int64]
    is_predicted: NDArray[np.bool_]
    dimensions: NDArray[np.int32]
    bounds: NDArray[np.float64]

    @classmethod
    def from_objects(cls, objects: Sequence[AnnotationObject]) -> Self:
        """Build the columns of `objects`, in the given order."""
        geometries = np.fromiter((obj.geometry for obj in objects), object)
        return cls(
            np.fromiter(objects, object),
            np.fromiter(extract_vertex_paths(geometries), object),
            np.array([obj.id for obj in objects], np.int64),
            np.array([obj.class_id for obj in objects], np.int64),
            np.array([obj.order for obj in objects], np.int64),
            np.array([obj.predicted for obj in objects], bool),
            shapely.get_dimensions(geometries),
            shapely.bounds(geometries),
        )

    def select_rows(self, rows: NDArray[np.intp] | NDArray[np.bool_]) -> Self:
        """Return the index of the objects that an index array or a mask selects."""
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))

    def apply_edit(self, removed_ids: Collection[int], added: Sequence[AnnotationObject]) -> Self:
        """Return the index without the objects `removed_ids` and with the objects `added`."""
        old, new = self, self.from_objects(added)
        if removed_ids:
            old = self.select_rows(~np.isin(self.ids, np.fromiter(removed_ids, np.int64)))
        names = [column.name for column in fields(self)]
        index = type(self)(*(np.concatenate([getattr(old, n), getattr(new, n)]) for n in names))
        keys = index.orders + (~index.is_predicted).astype(np.int64) * 2**62
        if (np.diff(keys) > 0).all():
            return index
        # Two windows can assign the same order; the id breaks the tie in the same way in both.
        return index.select_rows(np.lexsort([index.ids, keys]))

    def query_box(self, box: FloatBox) -> NDArray[np.intp]:
        """Return the rows whose bounds intersect the level-0 box (y, x, height, width)."""
        y, x, height, width = box
        left, top, right, bottom = self.bounds.T
        rows = np.flatnonzero((top <= y + height) & (bottom >= y))
        return rows.compress((left[rows] <= x + width) & (right[rows] >= x))
