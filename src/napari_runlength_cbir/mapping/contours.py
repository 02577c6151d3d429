"""Interpolated outlines of a grid of cells."""

from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.affinity import translate

from ..annotations.polygonize import encode_labels
from ..limits import MAX_VERTICES, check_limit


def trace_contours(
    values: NDArray[np.number], level: float, step: float, extent: Sequence[float]
) -> list[shapely.Polygon]:
    """Trace the areas where the interpolated values exceed a level.

    Parameters
    ----------
    values
        (rows, columns) values at the cell centres.
    level
        The threshold.
    step
        The width of a cell in level-0 pixels.
    extent
        The (height, width) in level-0 pixels, at which the outlines end.

    Returns
    -------
    list of shapely.Polygon
        With holes, largest first.
    """
    from contourpy import contour_generator

    is_above = values > level
    crossing_count = sum(int(np.count_nonzero(np.diff(is_above, axis=axis))) for axis in (0, 1))
    check_limit(crossing_count, MAX_VERTICES, "vertices in the outlines")
    if not is_above.any():
        return []
    # Only the bounding box is traced, with a border of one cell. At the edge of the image, that
    # border replicates the last cell, which extends the outlines to the edge.
    indices, centers = [], []
    for axis, size in enumerate(extent):
        first, last = np.flatnonzero(is_above.any(axis=1 - axis))[[0, -1]]
        cells = np.arange(first - 1, last + 2)
        indices.append(cells.clip(0, values.shape[axis] - 1))
        starts, stops = (np.minimum((cells + offset) * step, size) for offset in (0, 1))
        centers.append(((starts + stops) / 2).clip(min=0))
    generator = contour_generator(
        centers[1], centers[0], values[np.ix_(*indices)], fill_type="OuterOffset"
    )
    rings = (
        np.split(points, offsets[1:-1])
        for points, offsets in zip(*generator.filled(level, np.inf), strict=True)
    )
    polygons = [shapely.Polygon(shell, holes).simplify(0) for shell, *holes in rings]
    return sorted(
        (polygon for polygon in polygons if polygon.area), key=lambda polygon: -polygon.area
    )


def trace_label_contours(
    labels: NDArray[np.integer], step: float, extent: Sequence[float]
) -> list[tuple[int, shapely.Polygon]]:
    """Trace each connected component of a label image, with bevelled corners.

    Parameters
    ----------
    labels
        (rows, columns) integers. 0 is the background.
    step, extent
        As for `trace_contours`.

    Returns
    -------
    list of (int, shapely.Polygon)
        The label and the outline of each component.
    """
    from scipy.ndimage import find_objects

    values, codes = encode_labels(labels)
    components = []
    for value, slices in zip(values[1:].tolist(), find_objects(codes), strict=False):
        if slices is None:
            continue
        top, left = (max(span.start - 1, 0) for span in slices)
        mask = labels[top : slices[0].stop + 1, left : slices[1].stop + 1] == value
        remaining_extent = extent[0] - top * step, extent[1] - left * step
        # A level just above 0.5 separates pixels that touch only at a corner.
        for polygon in trace_contours(mask.view(np.uint8), 0.500001, step, remaining_extent):
            components.append((value, translate(polygon, left * step, top * step)))
    return components
