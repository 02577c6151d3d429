"""Exact conversion of a label array to polygons."""

import numpy as np
import shapely
from numpy.typing import NDArray

from ..jit import kernel
from ..limits import check_limit
from .geometry import Geometries

MAX_BOUNDARY_EDGES = 20_000_000


def polygonize_labels(labels: NDArray[np.integer]) -> tuple[NDArray[np.int64], Geometries]:
    """Trace each 4-connected component of a label array along its pixel borders.

    The polygons are valid, and have neither gaps nor overlaps. Neighbours share their vertices,
    as `shapely.coverage_simplify` requires.

    Parameters
    ----------
    labels
        (H, W) integers. 0 is the background.

    Returns
    -------
    values
        (n,) the label of each polygon, in ascending order.
    polygons
        (n,) polygons with holes, (x, y) in pixels of `labels`.
    """
    from scipy import ndimage

    edge_count = np.count_nonzero(labels[1:] != labels[:-1])
    edge_count += np.count_nonzero(labels[:, 1:] != labels[:, :-1])
    check_limit(int(edge_count), MAX_BOUNDARY_EDGES, "boundary pixels in the label mask")
    label_values, codes = encode_labels(labels)
    codes = np.pad(codes, 1)
    values, polygons = [np.empty(0, np.int64)], [np.empty(0, object)]
    for code, slices in enumerate(ndimage.find_objects(codes), 1):
        if slices is None:
            continue
        top, left = slices[0].start - 1, slices[1].start - 1
        window = np.ascontiguousarray(codes[top : slices[0].stop + 1, left : slices[1].stop + 1])
        components, component_count = ndimage.label(window == code)
        vertices, ring_indices, owners = _trace_rings(components, window)
        rings = shapely.linearrings(vertices + np.array([left - 1, top - 1]), indices=ring_indices)
        order = np.argsort(owners, stable=True)  # A component's shell is traced before its holes.
        polygons.append(shapely.polygons(rings[order], indices=owners[order] - 1))
        values.append(np.full(component_count, label_values[code], np.int64))
    return np.concatenate(values), np.concatenate(polygons)


def encode_labels(
    labels: NDArray[np.integer],
) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
    """Return a table of label values, and (H, W) small indices into it with 0 for background."""
    if labels.min(initial=0) >= 0 and labels.max(initial=0) <= 255:
        return np.arange(256), labels.astype(np.uint8, copy=False)
    is_foreground = labels != 0
    values, inverse = np.unique(labels[is_foreground], return_inverse=True)
    codes = np.zeros(labels.shape, np.int32)
    codes[is_foreground] = inverse + 1
    return np.insert(values, 0, 0), codes


@kernel()
def _trace_rings(
    components: NDArray[np.int32], codes: NDArray[np.integer]
) -> tuple[NDArray[np.float64], NDArray[np.int64], NDArray[np.int64]]:
    """Return the (x, y) vertices, the ring of each vertex and the component of each ring.

    Each ring is followed with its component on the right. `components` has a border of zeros.
    """
    height, width = components.shape
    # By direction (east, south, west, north): the step, and the pixel ahead on the right.
    step_y, step_x = (0, 1, 0, -1), (1, 0, -1, 0)
    right_y, right_x = (0, 0, -1, -1), (0, -1, -1, 0)
    edge_count = 0
    for y in range(1, height):
        for x in range(1, width):
            edge_count += components[y, x] != components[y - 1, x]
            edge_count += components[y, x] != components[y, x - 1]
    vertices, ring_indices = np.empty((edge_count, 2)), np.empty(edge_count, np.int64)
    owners = np.empty(edge_count // 4, np.int64)
    is_top_edge_traced = np.zeros((height, width), np.bool_)
    vertex_count = ring_count = 0
    for start_y in range(1, height):
        for start_x in range(1, width):
            component = components[start_y, start_x]
            if not component or components[start_y - 1, start_x]:
                continue
            if is_top_edge_traced[start_y, start_x]:
                continue
            y, x, direction = start_y, start_x, 0
            while not (direction == 0 and is_top_edge_traced[y, x]):
                if direction == 0:
                    is_top_edge_traced[y, x] = True
                left = (direction + 3) % 4
                neighbor_code = codes[y + right_y[left], x + right_x[left]]
                y, x = y + step_y[direction], x + step_x[direction]
                # Turning left where a component touches itself diagonally keeps rings simple.
                if components[y + right_y[left], x + right_x[left]] == component:
                    direction = left
                elif components[y + right_y[direction], x + right_x[direction]] != component:
                    direction = (direction + 1) % 4
                elif codes[y + right_y[left], x + right_x[left]] == neighbor_code:
                    continue
                vertices[vertex_count, 0], vertices[vertex_count, 1] = x, y
                ring_indices[vertex_count] = ring_count
                vertex_count += 1
            owners[ring_count] = component
            ring_count += 1
    return vertices[:vertex_count], ring_indices[:vertex_count], owners[:ring_count]
