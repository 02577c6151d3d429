"""Choosing the tiles of a training dataset, from labelled items or from annotations."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import ceil

import numpy as np
from numpy.typing import NDArray

from ..annotations.snapshot import AnnotationSnapshot
from ..errors import ArgumentError, PixelSizeError
from ..images.regions import Region
from ..images.sample import Box
from ..images.tiling import snap_scale
from ..limits import MAX_ENLARGEMENT, check_limit
from ..store.items import Item

MAX_DATASET_TILES = 2_000_000
_MIN_REGION_COVERAGE = 0.75
_COVERAGE_SHAPE = (32, 32)


@dataclass(frozen=True, slots=True)
class DatasetTile:
    """One example of a dataset.

    Attributes
    ----------
    item
        The stored item that it is cut from or, for a mask, any item of its plane.
    box
        (y, x, height, width) in level-0 pixels. It may extend beyond the image.
    amounts
        By class name: 1 for the label of a tile, or the pixel count in a mask.
    coverage
        The fraction of the tile that lies in the item, or that is annotated.
    annotations
        What its mask is drawn from, if it has one.
    """

    item: Item
    box: Box
    amounts: Counter[str]
    coverage: float
    annotations: AnnotationSnapshot | None = None


@dataclass(frozen=True)
class OutputResolution:
    """The pixel size of a dataset.

    Attributes
    ----------
    mpp
        Micrometres per pixel before downsampling, or None in an uncalibrated store.
    downsample
        A further reduction factor.
    """

    mpp: float | None
    downsample: float

    def compute_scale(self, item: Item) -> float:
        """Return the level-0 pixels of `item` per output pixel."""
        if self.mpp is not None and item.mpp is None:
            raise PixelSizeError(
                f"{item.name} has no pixel size in this store, so mpp cannot apply. "
                "Use downsample (--downsample) to choose the resolution."
            )
        scale = self.downsample * (self.mpp / item.mpp if self.mpp and item.mpp else 1)
        if scale < 1 / MAX_ENLARGEMENT:
            raise ArgumentError(
                f"mpp and downsample would enlarge {item.name} {1 / scale:.3g} times, "
                f"where the limit is {MAX_ENLARGEMENT}."
            )
        return snap_scale(scale)


def cut_item(item: Item, outline: Region | None, box_size: int) -> Iterator[DatasetTile]:
    """Cut a labelled item into a centred grid of whole tiles.

    Parameters
    ----------
    item, outline
        The item and, for a region, its outline. A tile must lie 75% inside that.
    box_size
        The side of a tile in level-0 pixels.

    Yields
    ------
    DatasetTile
        At least one. If none fits, it is centred on the item and includes its surroundings.
    """
    y, x, height, width = item.box
    check_limit(height * width / box_size**2, MAX_DATASET_TILES, "tiles in one dataset")
    amounts = Counter({str(item.label): 1})

    def list_starts(start: int, length: int) -> range:
        count = max(1, length // box_size)
        first = start + (length - count * box_size) // 2
        return range(first, first + count * box_size, box_size)

    def make_tile(top: int, left: int) -> DatasetTile:
        box = top, left, box_size, box_size
        if outline is None:
            coverage = min(1, height / box_size) * min(1, width / box_size)
        else:
            coverage = float(outline.to_mask(box, _COVERAGE_SHAPE).mean())
        return DatasetTile(item, box, amounts, coverage)

    tiles = [
        make_tile(*corner) for corner in product(list_starts(y, height), list_starts(x, width))
    ]
    if outline is None:
        yield from tiles
    elif inner_tiles := [tile for tile in tiles if tile.coverage >= _MIN_REGION_COVERAGE]:
        yield from inner_tiles
    else:
        centre = outline.geometry.representative_point()
        centred = make_tile(round(centre.y - box_size / 2), round(centre.x - box_size / 2))
        yield max([centred, *tiles], key=lambda tile: tile.coverage)


def cut_annotations(
    item: Item, shape: tuple[int, int], annotations: AnnotationSnapshot, box_size: int, size: int
) -> Iterator[DatasetTile]:
    """Cut a plane into a grid of tiles, and select those with annotated pixels.

    Parameters
    ----------
    item, shape, annotations
        An item of the plane, the plane's level-0 (height, width), and its annotations.
    box_size, size
        The side of a tile in level-0 pixels, and in output pixels.

    Yields
    ------
    DatasetTile
        In row-major order.
    """
    grid_shape = ceil(shape[0] / box_size), ceil(shape[1] / box_size)
    check_limit(grid_shape[0] * grid_shape[1], 100 * MAX_DATASET_TILES, "tiles in one image")
    is_candidate = np.zeros(grid_shape, bool)
    for annotation in annotations.objects:
        y, x, height, width = annotation.box
        top, left, bottom, right = (max(0, v) // box_size for v in (y, x, y + height, x + width))
        is_candidate[top : bottom + 1, left : right + 1] = True
    check_limit(int(is_candidate.sum()), MAX_DATASET_TILES, "tiles in one dataset")
    for top, left in (np.argwhere(is_candidate) * box_size).tolist():
        box = top, left, box_size, box_size
        counts = np.bincount(draw_mask(annotations, shape, box, size).ravel(), minlength=256)
        amounts = +Counter({cls.name: int(counts[cls.value]) for cls in annotations.classes})
        if amounts:
            yield DatasetTile(item, box, amounts, amounts.total() / size**2, annotations)


def draw_mask(
    annotations: AnnotationSnapshot, shape: tuple[int, int], box: Box, size: int
) -> NDArray[np.uint8]:
    """Return the (size, size) class values in `box`, with 0 beyond an image of `shape`."""
    mask = annotations.rasterize(box, (size, size))
    mask[round((shape[0] - box[0]) * size / box[2]) :] = 0
    mask[:, round((shape[1] - box[1]) * size / box[3]) :] = 0
    return mask
