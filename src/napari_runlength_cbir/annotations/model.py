"""The annotations of one image, and the operations that edit them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Self

import shapely
from numpy.typing import ArrayLike

from ..images.regions import Region
from .annotation import Annotation, coerce_to_features
from .class_records import AnnotationClass
from .classes import ClassLike
from .editing import (
    KINDS_BY_DIMENSION,
    clip_objects,
    create_objects,
    remove_duplicates,
    subtract_areas,
)
from .geometry import (
    Geometry,
    convert_points,
    create_outline_geometry,
    create_stroke_geometry,
    split_by_dimension,
)
from .history import UndoableObjects
from .objects import AnnotationObject, ObjectKind


class AnnotationSet(UndoableObjects):
    """The strokes, outlines and points of one image, with undo and redo.

    Points are (y, x) in level-0 pixels, where pixel r covers [r, r + 1). Later objects cover
    earlier ones, and drawn objects cover predicted ones. Edit from one thread, and pass `snapshot`
    to others. Iteration yields the objects from bottom to top, and indexing takes an object id.

    Parameters
    ----------
    shape
        The (height, width) of the image. Drawn objects are clipped to it.
    classes
        The class list, which several sets can share. By default, a new one.
    image_id
        The identity of the image.

    Attributes
    ----------
    changed
        Emitted with an `AnnotationChange` after objects, or their class values, have changed.
    history_changed
        Emitted after the undo or redo stack has changed.
    """

    @classmethod
    def from_annotations(
        cls, annotations: Iterable[Annotation], shape: tuple[int, int] | None = None
    ) -> Self:
        """Create a set from `annotations`, with class values in order of first appearance."""
        annotation_set = cls(shape)
        annotation_set.add_annotations(annotations)
        return annotation_set

    def get_class(self, annotation_object: AnnotationObject) -> AnnotationClass:
        """Return the class of an object, after merges."""
        return self.snapshot.get_class(annotation_object)

    def paint_stroke(
        self, points: ArrayLike, radius: float, cls: ClassLike
    ) -> AnnotationObject | None:
        """Paint with a round brush.

        Parameters
        ----------
        points
            (n, 2) the path of the brush.
        radius
            The brush radius in level-0 pixels.
        cls
            The class, its name or its value.

        Returns
        -------
        AnnotationObject or None
            The stroke, or None if it lies outside the image.
        """
        return self._add_geometry(create_stroke_geometry(points, radius), "stroke", cls)

    def add_outline(
        self, points: ArrayLike, cls: ClassLike, holes: Sequence[ArrayLike] = ()
    ) -> AnnotationObject | None:
        """Add the area inside the ring `points` and outside `holes`. See `paint_stroke`."""
        return self._add_geometry(create_outline_geometry(points, holes), "outline", cls)

    def add_point(self, point: ArrayLike, cls: ClassLike) -> AnnotationObject | None:
        """Add a point of the class `cls`. Return it, or None if it lies outside the image."""
        return self._add_geometry(shapely.Point(convert_points(point, "point")[0]), "point", cls)

    def erase_stroke(self, points: ArrayLike, radius: float) -> None:
        """Erase with a round brush of `radius` level-0 pixels along `points`."""
        self.erase_region(Region.from_geometry(create_stroke_geometry(points, radius)))

    def erase_region(self, region: Region) -> None:
        """Cut `region` out of every object, except those of hidden classes."""
        visible_values = [record.value for record in self.classes if record.visible]
        objects = self.snapshot.find_objects(region.box, classes=visible_values)
        self._edit_objects("Erase", *subtract_areas(objects, [region.geometry]))

    def add_annotations(
        self, annotations: Annotation | Iterable[Annotation], skip_duplicates: bool = True
    ) -> list[AnnotationObject]:
        """Add annotations, and the classes that they name, as one undo step.

        Parameters
        ----------
        annotations
            Annotations or features. Among them, smaller areas cover larger ones.
        skip_duplicates
            Whether to skip those whose class, origin and geometry the set already has.

        Returns
        -------
        list of AnnotationObject
            The objects that were added.
        """
        features = coerce_to_features(annotations)
        with self.transaction("Add annotations"):
            objects = create_objects(features, self.classes, self._get_next_order())
            if skip_duplicates:
                objects = remove_duplicates(objects, self.snapshot)
            self._edit_objects("Add annotations", (), objects)
        return objects

    def accept_prediction(
        self,
        annotations: Iterable[Annotation],
        classes: Iterable[ClassLike] | None = None,
        region: Region | None = None,
    ) -> list[AnnotationObject]:
        """Add a prediction as editable objects, under the drawn ones, as one undo step.

        Parameters
        ----------
        annotations
            The labelled outlines of the prediction.
        classes, region
            Accept only these classes, and only inside this region. Earlier predicted objects are
            replaced within that scope, and wherever the new ones overlap them.

        Returns
        -------
        list of AnnotationObject
            The objects that were added.
        """
        features = [replace(feature, predicted=True) for feature in coerce_to_features(annotations)]
        with self.transaction("Accept prediction"):
            values = None
            if classes is not None:
                names = {cls if isinstance(cls, str) else self.classes[cls].name for cls in classes}
                features = [feature for feature in features if feature.label in names]
                values = [record.value for record in self.classes if record.name in names]
            objects = create_objects(features, self.classes, self._get_next_order())
            previous = self.snapshot.find_objects(classes=values, predicted=True)
            if region is None:
                self.remove_objects(obj.id for obj in previous)
            else:
                objects = clip_objects(objects, region.geometry)
                self._edit_objects("", *subtract_areas(previous, [region.geometry]))
            if classes is not None:
                others = self.snapshot.find_objects(predicted=True)
                self._edit_objects("", *subtract_areas(others, [o.geometry for o in objects]))
            self._edit_objects("", (), objects)
        return objects

    def update_object(
        self, object_id: int, geometry: Geometry | None = None, cls: ClassLike | None = None
    ) -> AnnotationObject:
        """Change the (x, y) `geometry` or the class of an object, which then counts as drawn."""
        updated = replace(self[object_id], predicted=False)
        if geometry is not None:
            geometry = split_by_dimension(Region.from_geometry(geometry).geometry)[0]
            kind = KINDS_BY_DIMENSION[shapely.get_dimensions(geometry)]
            updated = replace(updated, geometry=geometry, kind=kind)
        if cls is not None:
            updated = replace(updated, class_id=self.classes[cls].id)
        if self[object_id].predicted:  # It must not cover the objects that were drawn over it.
            updated = replace(updated, order=int(self._index.orders.min()) - 1)
        self._edit_objects("Edit annotation", (), [updated])
        return updated

    def remove_objects(self, object_ids: Iterable[int]) -> None:
        """Remove the objects with these ids as one undo step."""
        self._edit_objects("Delete annotations", [self[i].id for i in object_ids], ())

    def _add_geometry(
        self, geometry: Geometry, kind: ObjectKind, cls: ClassLike
    ) -> AnnotationObject | None:
        objects = [AnnotationObject(geometry, kind, self.classes[cls].id, self._get_next_order())]
        if self.shape is not None:
            objects = clip_objects(objects, shapely.box(0, 0, self.shape[1], self.shape[0]))
        self._edit_objects(f"Add {kind}", (), objects)
        return objects[0] if objects else None

    def _get_next_order(self) -> int:
        return int(self._index.orders.max(initial=0)) + 1
