"""Scan conversion of many polygons, lines and points into one array of object indices."""

from math import ceil, floor, isnan
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ..images.regions import FloatBox
from ..jit import kernel, subroutine
from .objects import ObjectIndex

type RasterMode = Literal["center", "touched"]


def rasterize_objects(
    index: ObjectIndex,
    rows: NDArray[np.intp],
    box: FloatBox,
    shape: tuple[int, int],
    mode: RasterMode,
    point_radius: float,
) -> NDArray[np.int32]:
    """Draw objects in order, so that later ones cover earlier ones.

    Parameters
    ----------
    index, rows
        The objects, and the rows of those to draw.
    box, shape
        The level-0 window (y, x, height, width), and the size of the output in pixels.
    mode
        Which pixels a polygon marks, as in `AnnotationSnapshot.rasterize_indices`.
    point_radius
        The radius of the disc around a point, in output pixels.

    Returns
    -------
    numpy.ndarray
        int32 of `shape`: the row of the topmost object, or -1.
    """
    output = np.full(shape, -1, np.int32)
    if len(rows):
        paths = index.paths[rows].tolist()
        vertices = np.concatenate(paths)
        vertices -= box[1], box[0]
        vertices /= box[3] / shape[1], box[2] / shape[0]
        ends = np.cumsum(np.fromiter(map(len, paths), np.int64))
        dimensions = index.dimensions[rows]
        options = mode == "touched", float(point_radius)
        buffers = np.zeros((shape[0], shape[1] + 1), np.uint8), np.zeros((shape[0], 2), np.int64)
        _draw_objects(output, vertices, ends, dimensions, rows, *options, *buffers)
    return output


@kernel()
def _draw_objects(
    output: NDArray[np.int32],
    vertices: NDArray[np.float64],
    ends: NDArray[np.int64],
    dimensions: NDArray[np.int32],
    values: NDArray[np.intp],
    draw_edges: bool,
    point_radius: float,
    crossings: NDArray[np.uint8],
    extents: NDArray[np.int64],
) -> None:
    """Draw each object's NaN-separated paths, given in output pixels, with its value."""
    start = 0
    for number in range(len(ends)):
        path, dimension, value = vertices[start : ends[number]], dimensions[number], values[number]
        start = ends[number]
        if dimension == 2:
            _fill_polygon(output, path, value, crossings, extents)
            if not draw_edges:
                continue
        is_line = dimension == 1
        for i in range(len(path) - 1):
            x, y = path[i, 0], path[i, 1]
            if dimension == 0 and not isnan(x):
                _draw_disc(output, floor(x), floor(y), point_radius, value)
            elif not isnan(x + path[i + 1, 0]):
                _draw_segment(output, x, y, path[i + 1, 0], path[i + 1, 1], is_line, value)


@subroutine()
def _fill_polygon(
    output: NDArray[np.int32],
    path: NDArray[np.float64],
    value: int,
    crossings: NDArray[np.uint8],
    extents: NDArray[np.int64],
) -> None:
    """Fill by the even-odd rule. The scratch arrays are zero on entry and on exit.

    `crossings` is the parity of the edges that cross each row just left of each pixel centre.
    `extents` is the first and the end column of each row's crossings.
    """
    height, width = output.shape
    top, bottom = height, 0
    for i in range(len(path) - 1):
        x0, y0, x1, y1 = path[i, 0], path[i, 1], path[i + 1, 0], path[i + 1, 1]
        if isnan(x0 + x1):
            continue
        if y0 > y1:  # Both polygons on a shared edge then compute identical crossings.
            x0, y0, x1, y1 = x1, y1, x0, y0
        for row in range(max(ceil(y0 - 0.5), 0), min(ceil(y1 - 0.5), height)):
            x = x0 + (row + 0.5 - y0) * (x1 - x0) / (y1 - y0)
            column = min(max(ceil(x - 0.5), 0), width)
            crossings[row, column] ^= 1
            extents[row, 0] = min(extents[row, 0], column) if extents[row, 1] else column
            extents[row, 1] = max(extents[row, 1], column + 1)
            top, bottom = min(top, row), max(bottom, row + 1)
    for row in range(top, bottom):
        parity = 0
        for column in range(extents[row, 0], extents[row, 1]):
            parity ^= crossings[row, column]
            crossings[row, column] = 0
            if parity and column < width:
                output[row, column] = value
        extents[row, 0] = extents[row, 1] = 0


@subroutine()
def _draw_segment(
    output: NDArray[np.int32], x0: float, y0: float, x1: float, y1: float, is_line: bool, value: int
) -> None:
    """Mark the pixels that a segment crosses. On a pixel border, only a line marks any."""
    height, width = output.shape
    if y0 > y1:
        x0, y0, x1, y1 = x1, y1, x0, y0
    end_row = max(ceil(y1), floor(y0) + is_line)
    for row in range(max(floor(y0), 0), min(end_row, height)):
        entry_x = x0 if row <= y0 else x0 + (row - y0) * (x1 - x0) / (y1 - y0)
        exit_x = x1 if row + 1 >= y1 else x0 + (row + 1 - y0) * (x1 - x0) / (y1 - y0)
        first = floor(min(entry_x, exit_x))
        end = max(ceil(max(entry_x, exit_x)), first + is_line)
        for column in range(max(first, 0), min(end, width)):
            output[row, column] = value


@subroutine()
def _draw_disc(output: NDArray[np.int32], x: int, y: int, radius: float, value: int) -> None:
    """Mark the pixel (y, x) and those within `radius` of it."""
    extent = int(radius)
    for row in range(max(y - extent, 0), min(y + extent + 1, output.shape[0])):
        for column in range(max(x - extent, 0), min(x + extent + 1, output.shape[1])):
            dy, dx = row - y, column - x
            if dy * dy + dx * dx <= radius * radius:  # `**` would compile two more functions
                output[row, column] = value
