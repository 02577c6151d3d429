"""A bounded sample of an image's pixels, from which everything about the image is estimated."""

from threading import Event

import numpy as np

from ..concurrency import map_ordered
from ..errors import CbirError
from ..images.sample import Mask
from .cell_grid import CELL_PIXELS, MARGIN_PIXELS, CellBox, CellGrid
from .color_normalization import ColorStatistics, measure_color_statistics
from .texture_kernels import FloatArray

type Patch = tuple[FloatArray, Mask | None]


class ImageSample:
    """The pixels of a grid's sample boxes, and the colour statistics of their tissue."""

    def __init__(self, grid: CellGrid, stop: Event | None = None) -> None:
        self.grid, self.boxes = grid, grid.select_sample_boxes()
        self.patches = list(map_ordered(grid.read_cells, self.boxes, stop=stop))
        centers = list(map(_select_cell_centers, self.patches, self.boxes, strict=True))
        valid = [is_valid for _, is_valid in centers]
        tissue = [v & grid.compute_tissue_cells(b) for v, b in zip(valid, self.boxes, strict=True)]
        self.cell_masks = tissue if any(mask.any() for mask in tissue) else valid
        pixels = np.hstack([p[:, m] for (p, _), m in zip(centers, self.cell_masks, strict=True)])
        if not pixels.size:
            raise CbirError("The image has no valid pixel: all are transparent, NaN or damaged.")
        self.statistics = measure_color_statistics(pixels, grid.source.kind)

    def normalize_patches(self, statistics: ColorStatistics) -> list[FloatArray]:
        """Return the patches, normalized by `statistics`."""
        return list(map_ordered(lambda patch: statistics.normalize_planes(*patch), self.patches))


def _select_cell_centers(patch: Patch, box: CellBox) -> tuple[FloatArray, Mask]:
    """Return one pixel of each cell, (channels, rows, columns), and its validity."""
    rows, columns = (
        slice(MARGIN_PIXELS + 1, MARGIN_PIXELS + (box[i + 1] - box[i]) * CELL_PIXELS, CELL_PIXELS)
        for i in (0, 2)
    )
    pixels = patch[0][:, rows, columns]
    return pixels, np.ones(pixels.shape[1:], bool) if patch[1] is None else patch[1][rows, columns]
