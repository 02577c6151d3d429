"""Areas of annotations."""

from itertools import product
from math import ceil, sqrt

import numpy as np

from .snapshot import AnnotationSnapshot

_MAX_SAMPLE_COUNT = 16_000_000
_TILE_SIZE = 512


def measure_class_areas(
    snapshot: AnnotationSnapshot, predicted: bool | None = None
) -> dict[int, float]:
    """Measure the area of each class, counting each pixel for its topmost object only.

    The result is an exact pixel count while the objects' bounding boxes cover at most 16 million
    pixels. Beyond that, it is estimated from a regular grid of about as many pixels.

    Parameters
    ----------
    snapshot
        The annotations. Points, lines and whatever lies outside the image have no area.
    predicted
        True for predicted objects only, false for drawn ones only, None for both.

    Returns
    -------
    dict
        Level-0 pixels by class value, for every class.
    """
    rows = snapshot.find_rows(predicted=predicted)
    index = snapshot.index.select_rows(rows[snapshot.index.dimensions[rows] == 2])
    bounds = index.bounds
    if snapshot.shape is not None:
        bounds = bounds.clip(0, snapshot.shape[::-1] * 2)
    counts = np.zeros(256)
    if len(bounds):
        box_area = (bounds[:, 2:] - bounds[:, :2]).prod(axis=1).sum()
        total_area = (bounds[:, 2:].max(axis=0) - bounds[:, :2].min(axis=0)).prod()
        step = max(1, ceil(sqrt(min(box_area, total_area) / _MAX_SAMPLE_COUNT)))
        extent = _TILE_SIZE * step
        tiles: set[tuple[int, int]] = set()
        for left, top, right, bottom in set(map(tuple, (bounds // extent).astype(int).tolist())):
            tiles.update(product(range(top, bottom + 1), range(left, right + 1)))
        areas_only = snapshot.replace_index(index)
        for row, column in tiles:
            box = row * extent, column * extent, extent, extent
            values = areas_only.rasterize(box, (_TILE_SIZE, _TILE_SIZE))
            counts += step**2 * np.bincount(values.ravel(), minlength=256)
    return {record.value: float(counts[record.value]) for record in snapshot.classes}
