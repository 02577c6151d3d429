"""Pure functions that compute the objects of an edit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely

from ..limits import MAX_CLASS_COUNT
from .annotation import Feature
from .class_records import UNCLASSIFIED
from .classes import ClassList, replace_surrogates
from .colors import Color
from .flattening import flatten_objects
from .geometry import Geometry, extract_dimension, find_duplicates, split_by_dimension
from .objects import AnnotationObject, ObjectKind
from .snapshot import AnnotationSnapshot

KINDS_BY_DIMENSION: tuple[ObjectKind, ...] = ("point", "line", "outline")
_UNCLASSIFIED_COLOR = (255, 0, 0)  # as in QuPath


def create_objects(
    features: Sequence[Feature], classes: ClassList, first_order: int
) -> list[AnnotationObject]:
    """Convert features to objects, adding the classes that are missing.

    Parameters
    ----------
    features
        The features. Those without a label get the class `UNCLASSIFIED`.
    classes
        The class list. An existing class retains its colour.
    first_order
        The paint order of the largest object. Smaller ones lie above it, so that nested objects
        remain visible whatever their order in `features`.

    Returns
    -------
    list of AnnotationObject
        In the order of `features`.
    """
    class_ids: dict[str | None, int] = {}
    for feature in features:
        if feature.label not in class_ids:
            name = replace_surrogates(feature.label or "").strip() or UNCLASSIFIED
            if name not in classes:
                _add_class(classes, name, feature.color)
            class_ids[feature.label] = classes[name].id
    pairs = [(f, part) for f in features for part in split_by_dimension(f.region.geometry)]
    geometries = np.fromiter((geometry for _, geometry in pairs), object)
    ranks = np.argsort(np.argsort(-shapely.area(geometries), stable=True)).tolist()
    dimensions = shapely.get_dimensions(geometries).tolist()
    return [
        AnnotationObject(
            geometry,
            KINDS_BY_DIMENSION[dimension],
            class_ids[feature.label],
            first_order + rank,
            bool(feature.predicted),
            replace_surrogates(str(feature.name)) if feature.name else None,
        )
        for (feature, geometry), dimension, rank in zip(pairs, dimensions, ranks, strict=True)
    ]


def _add_class(classes: ClassList, name: str, color: Color | None) -> None:
    """Add an imported class. One that is named after a label-mask value gets that value."""
    color = _UNCLASSIFIED_COLOR if name == UNCLASSIFIED else color
    if any(record.color == color for record in classes):
        color = None
    value = int(name) if name.isdecimal() and len(name) <= 3 else 0
    is_free = 1 <= value <= MAX_CLASS_COUNT and value not in classes
    classes.add(name, color, value=value if is_free else None)


def remove_duplicates(
    objects: Sequence[AnnotationObject], snapshot: AnnotationSnapshot
) -> list[AnnotationObject]:
    """Return the `objects` that `snapshot` does not have, either as they are or as exported."""
    if not (len(snapshot) and objects):
        return list(objects)
    known = flatten_objects(snapshot.objects, snapshot.values)
    exported = {id(geometry) for _, geometry in known}
    known += [(obj, obj.geometry) for obj in snapshot.objects if id(obj.geometry) not in exported]
    is_duplicate = find_duplicates(
        np.fromiter((obj.geometry for obj in objects), object),
        np.array([2 * snapshot.get_class(obj).value + obj.predicted for obj in objects]),
        np.fromiter((geometry for _, geometry in known), object),
        np.array([2 * snapshot.get_class(obj).value + obj.predicted for obj, _ in known]),
    )
    return [obj for obj, skip in zip(objects, is_duplicate, strict=True) if not skip]


def subtract_areas(
    objects: Sequence[AnnotationObject], areas: Sequence[Geometry]
) -> tuple[list[int], list[AnnotationObject]]:
    """Cut `areas` out of `objects`. Return the ids of the affected ones, and their remainders."""
    tree = shapely.STRtree(areas)
    affected_ids, remainders = [], []
    for obj in objects:
        if len(rows := tree.query(obj.geometry, "intersects")):
            remainder = obj.geometry.difference(shapely.union_all(tree.geometries[rows]))
            affected_ids.append(obj.id)
            if not remainder.is_empty:
                remainders.append(replace(obj, geometry=remainder))
    return affected_ids, remainders


def clip_objects(objects: Sequence[AnnotationObject], area: Geometry) -> list[AnnotationObject]:
    """Return the parts of `objects` that lie inside `area`."""
    shapely.prepare(area)
    clipped = []
    for obj in objects:
        if area.covers(obj.geometry):
            clipped.append(obj)
        elif area.intersects(obj.geometry):
            dimension = shapely.get_dimensions(obj.geometry)
            geometry = extract_dimension(obj.geometry.intersection(area), dimension)
            if not geometry.is_empty:
                clipped.append(replace(obj, geometry=geometry))
    return clipped
