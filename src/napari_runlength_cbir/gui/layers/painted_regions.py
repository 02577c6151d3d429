"""Finding a label in a Labels layer without reading a slide-sized layer whole."""

from collections.abc import Sequence
from math import ceil, sqrt

import numpy as np

from ...errors import CbirError
from ...images.pyramid import Level
from ...images.sample import Box, Mask
from .transforms import Matrix, PlaneTransform

MAX_LABEL_PIXELS = 4096**2
"""Pixels of a Labels layer that are read at once."""


def find_painted_mask(
    levels: Sequence[Level], transform: PlaneTransform, view_box: Box | None, label: int
) -> tuple[Mask, Matrix]:
    """Locate a label in a subsampled read, then read its bounding box as finely as possible.

    Parameters
    ----------
    levels, transform
        The layer's pyramid, and its displayed plane.
    view_box
        The part of the plane that is searched first, if the layer is large.
    label
        The value to find. If it is absent or 0, any non-zero value is found.

    Returns
    -------
    mask : numpy.ndarray
        Boolean, 2-D.
    matrix : numpy.ndarray
        (3, 3), from the mask's pixels to the layer's.
    """
    height, width = transform.get_plane_shape(levels[0])
    whole_box = (0, 0, height, width)
    is_large = height * width > MAX_LABEL_PIXELS
    for box in [view_box, whole_box] if view_box and is_large else [whole_box]:
        mask, matrix = _read_mask(levels, transform, box, label)
        if not mask.any():
            continue
        bounds = _compute_bounds(mask, matrix, whole_box)
        while not _contains_box(box, bounds):  # the paint continues beyond the view
            box = _expand_box(bounds, whole_box)
            bounds = _compute_bounds(*_read_mask(levels, transform, box, label), whole_box)
        if box != whole_box or matrix[0, 0] > 1:
            return _read_mask(levels, transform, bounds, label)
        return mask, matrix
    raise CbirError("Nothing is painted on this plane. Paint over some tissue.")


def _read_mask(
    levels: Sequence[Level], transform: PlaneTransform, box: Box, label: int
) -> tuple[Mask, Matrix]:
    """Read a box as finely as `MAX_LABEL_PIXELS` allows."""
    y, x, height, width = box
    min_downsample = sqrt(height * width / MAX_LABEL_PIXELS)
    heights = [level.shape[transform.axes[0]] for level in levels]
    index = max(i for i, h in enumerate(heights) if heights[0] / h <= max(min_downsample, 1))
    downsample, level = heights[0] / heights[index], levels[index]
    stride, top, left = ceil(min_downsample / downsample), int(y / downsample), int(x / downsample)
    rows = slice(top, ceil((y + height) / downsample), stride)
    columns = slice(left, ceil((x + width) / downsample), stride)
    values = np.asarray(level[transform.get_level_index(rows, columns, levels[0], level)])
    mask = values == label
    matrix = np.diag([downsample * stride, downsample * stride, 1])
    matrix[:2, 2] = (np.array([top, left]) + 0.5) * downsample - 0.5
    return (mask if label and mask.any() else values != 0), matrix


def _compute_bounds(mask: Mask, matrix: Matrix, whole_box: Box) -> Box:
    """Return the box of the layer that contains a subsampled mask, with a margin."""
    extremes = np.array([np.flatnonzero(mask.any(axis=axis))[[0, -1]] for axis in (1, 0)]).T
    start, stop = (extremes + np.array([[-2], [2]])) * matrix[0, 0] + matrix[:2, 2]
    (top, left), (bottom, right) = np.maximum(start, 0), np.minimum(stop, whole_box[2:])
    return int(top), int(left), ceil(bottom - top), ceil(right - left)


def _contains_box(outer: Box, inner: Box) -> bool:
    offset, slack = np.subtract(inner[:2], outer[:2]), np.subtract(outer[2:], inner[2:])
    return bool((offset >= 0).all() and (offset <= slack).all())


def _expand_box(box: Box, whole_box: Box) -> Box:
    """Return a box three times as wide and high, clipped to the layer."""
    y, x, height, width = box
    top, left = max(0, y - height), max(0, x - width)
    bottom, right = min(y + 2 * height, whole_box[2]), min(x + 2 * width, whole_box[3])
    return top, left, bottom - top, right - left
