"""Selection and reading of the tiles that contain tissue."""

from collections.abc import Iterator
from math import ceil

import numpy as np
from numpy.typing import NDArray

from ..errors import CbirError
from ..limits import MAX_TILES, check_limit
from .sample import Box, Mask, Sample
from .source import ImageSource
from .tile_reading import read_tile_strips
from .tissue_detection import compute_tissue_map

type Boxes = NDArray[np.int64]
"""(n, 4): y, x, height and width in level-0 pixels."""

type _Positions = NDArray[np.int64]

MIN_TISSUE_FRACTION = 0.25
"""The fraction of a tile that must be tissue."""

_BATCH_SHAPE = (4, 32)  # rows and columns of tiles


def snap_scale(scale: float) -> float:
    """Round a scale that is within 2% of an integer, such as 1 / 0.499.

    Scanners are not calibrated more precisely, and an integer scale needs no interpolation.

    Parameters
    ----------
    scale : float
        Level-0 pixels per working pixel.
    """
    nearest = round(scale)
    return float(nearest) if abs(scale - nearest) <= 0.02 * nearest else scale


def compute_mask_fractions(
    mask: Mask, step: float, tops: _Positions, lefts: _Positions, size: tuple[int, int]
) -> NDArray[np.float32]:
    """Compute the true fraction of a mask in each box of a grid.

    Parameters
    ----------
    mask : ndarray of bool
        (h, w).
    step : float
        Level-0 pixels per mask pixel.
    tops, lefts : ndarray of int
        Level-0 positions of the grid's rows and columns.
    size : tuple of int
        (height, width) of a box in level-0 pixels.

    Returns
    -------
    ndarray of float32
        (len(tops), len(lefts)).
    """

    def to_mask_ranges(starts: _Positions, length: int, limit: int) -> tuple[_Positions, ...]:
        first = np.minimum(np.rint(starts / step).astype(np.int64), limit - 1)
        return first, np.rint((starts + length) / step).astype(np.int64).clip(first + 1, limit)

    left, right = to_mask_ranges(lefts, size[1], mask.shape[1])
    fractions = np.empty((len(tops), len(lefts)), np.float32)
    row_ranges = zip(*to_mask_ranges(tops, size[0], mask.shape[0]), strict=True)
    for row, (top, bottom) in enumerate(row_ranges):
        sums = np.r_[0, mask[top:bottom].sum(axis=0, dtype=np.int32).cumsum()]
        fractions[row] = (sums[right] - sums[left]) / ((bottom - top) * (right - left))
    return fractions


def _compute_tile_starts(length: int, tile_size: int, stride: float) -> _Positions:
    """Position tiles along an axis. A last one, flush with the edge, covers a large remainder."""
    starts = np.rint(np.arange(ceil(length / stride)) * stride).astype(np.int64)
    starts = starts[starts + tile_size <= length]
    remainder = length - tile_size - starts[-1]
    return np.append(starts, length - tile_size) if remainder >= stride / 2 else starts


def select_grid_boxes(
    selection_mask: Mask, tops: _Positions, lefts: _Positions, size: tuple[int, int]
) -> Boxes:
    """List the selected boxes of a grid in row-major order.

    Parameters
    ----------
    selection_mask : ndarray of bool
        (len(tops), len(lefts)).
    tops, lefts : ndarray of int
        Level-0 positions of the grid's rows and columns.
    size : tuple of int
        (height, width) of a box in level-0 pixels.

    Returns
    -------
    ndarray of int64
        (n, 4) boxes.
    """
    rows, columns = np.nonzero(selection_mask)
    return np.column_stack([tops[rows], lefts[columns], np.tile(size, (len(rows), 1))])


def compute_tile_boxes(
    source: ImageSource, scale: float, tile_size: int, step: int | None = None
) -> Boxes:
    """Select the tiles that contain tissue.

    Parameters
    ----------
    source : ImageSource
        The image.
    scale : float
        Level-0 pixels per working pixel.
    tile_size : int
        Side length of a tile, in working pixels.
    step : int, optional
        Distance between tiles, in working pixels. By default `tile_size`.

    Returns
    -------
    ndarray of int64
        (n, 4) level-0 boxes in row-major order, all inside the image.
    """
    step = tile_size if step is None else step
    if min(tile_size, step) < 1:
        raise CbirError(f"A tile must be at least 1 pixel, not {min(tile_size, step)}.")
    scale = snap_scale(scale)
    box_size = max(1, round(tile_size * scale))
    stride = max(1.0, box_size * step / tile_size)
    height, width = source.shape
    check_limit(height * width / stride**2, MAX_TILES, "tiles in one image")
    size = (min(box_size, height), min(box_size, width))
    tops = _compute_tile_starts(height, size[0], stride)
    lefts = _compute_tile_starts(width, size[1], stride)
    fractions = compute_mask_fractions(*compute_tissue_map(source, scale), tops, lefts, size)
    # If no tile reaches the minimum fraction, select those with the most tissue.
    selection_mask = (fractions > 0) & (
        fractions >= min(MIN_TISSUE_FRACTION, float(fractions.max()))
    )
    return select_grid_boxes(selection_mask, tops, lefts, size)


def split_into_batches(boxes: Boxes) -> list[Boxes]:
    """Split tiles into spatially compact batches, which share the file's stored tiles.

    Parameters
    ----------
    boxes : ndarray of int64
        (n, 4) boxes on a grid.

    Returns
    -------
    list of ndarray
        (m, 4) boxes of each batch.
    """
    if not len(boxes):
        return []
    rows, columns = (
        np.unique(boxes[:, axis], return_inverse=True)[1] // _BATCH_SHAPE[axis] for axis in (0, 1)
    )
    batch_ids = rows * (columns.max() + 1) + columns
    order = np.argsort(batch_ids, kind="stable")
    return np.split(boxes[order], np.flatnonzero(np.diff(batch_ids[order])) + 1)


def read_valid_tiles(
    source: ImageSource, boxes: Boxes, tile_size: int
) -> Iterator[tuple[Box, Sample]]:
    """Read tiles, omitting those that are entirely damaged, transparent or NaN.

    Parameters
    ----------
    source : ImageSource
        The image. Damage is recorded in its `warnings`.
    boxes : ndarray of int64
        (n, 4) level-0 boxes in row-major order.
    tile_size : int
        Length of a sample's longer side, in pixels.

    Yields
    ------
    box : tuple of int
        The tile's box.
    sample : Sample
        Its pixels.
    """
    for strip in read_tile_strips(source, boxes, tile_size):
        if strip.has_valid_pixels:
            yield from zip(strip.boxes, strip.split_tiles(), strict=True)


def read_tiles(source: ImageSource, boxes: Boxes, tile_size: int) -> Iterator[Sample]:
    """Read one sample per box, with zeros for a tile that has no valid pixel.

    Parameters
    ----------
    source, boxes, tile_size
        As for `read_valid_tiles`.

    Yields
    ------
    Sample
        The pixels of each box, in order.
    """
    for strip in read_tile_strips(source, boxes, tile_size):
        yield from strip.split_tiles()
