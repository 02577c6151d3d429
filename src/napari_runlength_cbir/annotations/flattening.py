"""Conversion of a paint order into geometries that need none, for export."""

from itertools import groupby

import numpy as np
import shapely
from numpy.typing import NDArray

from .geometry import Geometry
from .objects import AnnotationObject


def flatten_objects(
    objects: NDArray[np.object_], values: NDArray[np.uint8]
) -> list[tuple[AnnotationObject, Geometry]]:
    """Remove the overlaps that an annotation file could not express, and join touching strokes.

    A file has no paint order: readers draw smaller areas over larger ones. A smaller outline over
    a larger one, such as a cell in a tumour, therefore leaves both whole. Every other covered area
    is cut out.

    Parameters
    ----------
    objects, values
        (n,) objects from bottom to top, and their class values.

    Returns
    -------
    list of (AnnotationObject, Geometry)
        Each geometry, with an object that has its class, name and origin.
    """
    geometries = np.fromiter((obj.geometry for obj in objects), object)
    is_stroke = np.array([obj.kind == "stroke" for obj in objects], bool)
    is_predicted = np.array([obj.predicted for obj in objects], bool)
    areas = shapely.area(geometries)
    lower, upper = shapely.STRtree(geometries).query(geometries)
    hides_class = (values[lower] != values[upper]) & (
        is_stroke[lower] | is_stroke[upper] | (areas[upper] > areas[lower])
    )
    hides_prediction = is_predicted[lower] & ~is_predicted[upper]
    is_cut = (lower < upper) & (areas[lower] > 0) & (areas[upper] > 0)
    is_cut &= hides_class | hides_prediction
    visible = geometries.copy()
    pairs = zip(lower[is_cut].tolist(), upper[is_cut].tolist(), strict=True)
    for row, group in groupby(sorted(pairs), key=lambda pair: pair[0]):
        cover = shapely.union_all(geometries[[upper_row for _, upper_row in group]])
        if geometries[row].intersects(cover):
            visible[row] = geometries[row].difference(cover)
    is_visible = ~shapely.is_empty(visible)
    is_outline = is_visible & ~is_stroke
    flattened = list(zip(objects[is_outline], visible[is_outline], strict=True))
    for value in np.unique(values[is_visible & is_stroke]):
        rows = np.flatnonzero(is_visible & is_stroke & (values == value))
        parts = shapely.get_parts(shapely.union_all(visible[rows]))
        flattened += [(objects[rows[0]], part) for part in parts]
    return flattened
