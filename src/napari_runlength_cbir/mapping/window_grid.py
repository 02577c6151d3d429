"""The overlapping windows of a map: their positions, their size and their signatures."""

from dataclasses import dataclass, replace
from math import ceil, floor, inf, log2, prod, sqrt
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..errors import ArgumentError
from ..images.regions import Region
from ..images.sample import Box, Mask, Sample
from ..images.source import ImageSource
from ..images.tiling import compute_mask_fractions
from ..images.tissue_detection import compute_tissue_map
from ..signatures.method import Signatures
from ..signatures.methods import FeatureExtractor
from .contours import trace_contours

WINDOW_SIZES = (32, 64, 128, 256)
"""The possible widths of a window, in working pixels."""

type CellIndices = NDArray[np.intp]
"""(n, 2): the rows and columns of cells."""

type GridSlices = tuple[slice, slice]
"""A rectangle of cells."""

_FAST_TISSUE_MASK_PIXELS = 2_500_000
_MAX_TISSUE_MASK_PIXELS = 7_000_000  # the whole area of a standard slide, at 14 um per pixel
_MAX_TISSUE_MASK_MPP = 22.0  # Coarser pixels average out the septa of fat.


def select_window_size(max_size: float, source: ImageSource, scale: float) -> int:
    """Return the largest window size within a bound, or else the smallest.

    Parameters
    ----------
    max_size
        The bound in working pixels.
    source
        The image. At least four windows fit along it, if possible.
    scale
        Level-0 pixels per working pixel.
    """
    max_size = min(max_size, max(source.shape) / scale / 4)
    return max(size for size in WINDOW_SIZES if size <= max(max_size, WINDOW_SIZES[0]))


def estimate_region_width(region: Region) -> float:
    """Return the typical width of `region` in level-0 pixels. For a band, it is the thickness."""
    # This is the short side of the rectangle with the region's area and perimeter. A disc, which
    # is more compact than any rectangle, gets about its diameter. The perimeter is traced on a
    # coarse mask, which removes hand tremor and speckle.
    y, x, height, width = region.box
    step = max(1.0, sqrt(region.area) / 50, sqrt(height * width) / 2000)
    shape = ceil(height / step), ceil(width / step)
    mask = region.to_mask((y, x, shape[0] * step, shape[1] * step), shape)
    polygons = trace_contours(mask.view(np.uint8), 0.5, step, (height, width))
    if not (
        quarter_perimeter := float(sum(polygon.simplify(step).length for polygon in polygons)) / 4
    ):
        return 0.0
    return region.area / (quarter_perimeter + sqrt(max(quarter_perimeter**2 - region.area, 0)))


@dataclass(frozen=True, eq=False)
class WindowGrid:
    """Square cells over an image. Each is the centre of a window that is twice as wide.

    Attributes
    ----------
    source, extractor
        The image, and the signature method.
    scale
        Level-0 pixels per working pixel.
    window_size
        The width of a window in working pixels.
    """

    source: ImageSource
    extractor: FeatureExtractor
    scale: float
    window_size: int

    @property
    def step(self) -> int:
        """The width of a cell in level-0 pixels."""
        return max(1, round(self.window_size / 2 * self.scale))

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and columns."""
        return ceil(self.source.shape[0] / self.step), ceil(self.source.shape[1] / self.step)

    def limit_cell_count(self, max_count: int) -> Self:
        """Return the grid with its window size doubled until it has at most `max_count` cells."""
        if self.shape[0] * self.shape[1] <= max_count:
            return self
        return replace(self, window_size=2 * self.window_size).limit_cell_count(max_count)

    def get_slices(self, box: Box | None) -> GridSlices:
        """Return the cells that a level-0 `box` touches: at least one, and all for None."""
        try:
            y, x, height, width = (0, 0, *self.source.shape) if box is None else box
            slices = []
            for start, length, count in zip((y, x), (height, width), self.shape, strict=True):
                first = min(max(floor(start / self.step), 0), count - 1)
                stop = min(max(ceil((start + length) / self.step), first + 1), count)
                slices.append(slice(first, stop))
        except OverflowError, TypeError, ValueError:
            raise ArgumentError(f"view must be a box (y, x, height, width), got {box!r}.") from None
        return slices[0], slices[1]

    def compute_tissue_cells(
        self, tissue_mask: Mask, step: int, min_fraction: float = 0.25
    ) -> Mask:
        """Mark the cells with `min_fraction` tissue. A mask pixel is `step` level-0 pixels wide."""
        tops, lefts = (np.arange(count) * self.step for count in self.shape)
        fractions = compute_mask_fractions(tissue_mask, step, tops, lefts, (self.step, self.step))
        return fractions >= min_fraction

    def find_covered_cells(self, region: Region) -> CellIndices:
        """Return the cells that `region` covers most fully."""
        rows, columns = self.get_slices(region.box)
        height, width = rows.stop - rows.start, columns.stop - columns.start
        oversampling = 4 if height * width < 250_000 else 1
        box = np.array([rows.start, columns.start, height, width]) * self.step
        mask = region.to_mask(tuple(box), (height * oversampling, width * oversampling))
        coverage = mask.reshape(height, oversampling, width, -1).sum(axis=(1, 3), dtype=np.uint8)
        if not coverage.any():  # a point, or a thin line
            point = region.geometry.representative_point()
            rows, columns = self.get_slices((int(point.y), int(point.x), 1, 1))
            return np.array([[rows.start, columns.start]])
        return np.asarray(np.argwhere(coverage >= 0.75 * coverage.max()) + box[:2] // self.step)

    def compute_signatures(self, cells: CellIndices) -> Signatures:
        """Return the (n, features) signatures of nearby `cells`, reading their pixels once."""
        source, downsample = self.source, 2 * self.step / self.window_size
        window_extent = np.minimum(2 * self.step, source.shape)
        # A window at the edge shifts inwards, so that all windows have the same number of pixels.
        corners = (cells * self.step - self.step // 2).clip(0, source.shape - window_extent)
        origin, patch_extent = corners.min(axis=0), np.ptp(corners, axis=0) + window_extent
        patch_shape, window_shape = (
            np.maximum(np.rint(extent / downsample), 1).astype(int)
            for extent in (patch_extent, window_extent)
        )
        patch, is_valid = source.read_patch((*origin, *patch_extent), tuple(patch_shape))
        offsets = np.rint((corners - origin) / downsample).astype(int)
        height, width = window_shape.tolist()
        spacing = source.mpp and source.mpp * downsample
        return self.extractor.compute_window_signatures(
            Sample(patch, is_valid, source.kind, source.value_range, spacing),
            np.ascontiguousarray(np.minimum(offsets, patch_shape - window_shape)),
            (height, width),
        )


def compute_working_scale(source: ImageSource) -> float:
    """Return the level-0 pixels per working pixel for a heat map of `source`.

    It is the power of two that gives the pixel size nearest to 1 um, so a pyramid provides it
    without interpolation. A small image is not reduced to fewer than four windows.
    """
    exponent = round(-log2(source.mpp)) if source.mpp else 0
    return 2.0 ** max(0, min(exponent, int(log2(max(source.shape) / (4 * WINDOW_SIZES[0])))))


def compute_coarse_tissue_mask(source: ImageSource, scale: float) -> tuple[Mask, int]:
    """Return the result of `compute_tissue_map` at a size that is fast on the largest slide."""
    step = 2 ** floor(log2(_MAX_TISSUE_MASK_MPP / source.mpp)) if source.mpp else inf
    required_count = prod(source.shape) / step**2 + 1
    max_pixels = np.clip(required_count, _FAST_TISSUE_MASK_PIXELS, _MAX_TISSUE_MASK_PIXELS)
    return compute_tissue_map(source, scale, int(max_pixels))
