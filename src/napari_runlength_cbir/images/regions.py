"""Regions of an image, defined by a geometry or by a mask."""

import struct
from abc import ABC, abstractmethod
from functools import cached_property
from io import BytesIO
from math import ceil, floor
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import ArgumentError, CbirError
from ..limits import MAX_IMAGE_DIMENSION, MAX_VERTICES, check_limit
from .pyramid import check_fits_memory
from .sample import Box, Mask

if TYPE_CHECKING:
    from shapely import Geometry

type FloatBox = tuple[float, float, float, float]
"""A `Box` whose edges may lie between pixels."""

EMPTY_REGION_MESSAGE = "The region is empty. Draw one that covers some pixels."
_MASK_HEADER = struct.Struct("<4sqq")  # b"MASK", y, x
_MAX_BATCH_CROSSINGS = 2_000_000  # intersections of edges with pixel rows in memory at once


class Region(ABC):
    """A non-empty part of an image, in level-0 pixels.

    Geometry is (x, y), and the pixel at row r and column c covers [c, c + 1) x [r, r + 1), as in
    QuPath. That is a napari data coordinate plus 0.5.

    Attributes
    ----------
    box : tuple of int
        (y, x, height, width) of the bounding box, in whole pixels.
    area : float
        In square pixels; 0 for a point or a line.
    """

    box: Box
    area: float

    @staticmethod
    def from_geometry(geometry: Geometry) -> Region:
        """Create a region from a shapely geometry, repairing self-intersections.

        Parameters
        ----------
        geometry : shapely.Geometry
            (x, y) coordinates in level-0 pixels.

        Returns
        -------
        Region
            The region.
        """
        import shapely

        if not shapely.is_geometry(geometry):
            raise CbirError("The region is not a shapely geometry, or has a vertex that is NaN.")
        check_limit(shapely.get_num_coordinates(geometry), MAX_VERTICES, "vertices in a region")
        if geometry.is_empty:
            raise CbirError(EMPTY_REGION_MESSAGE)
        if not (np.abs(shapely.get_coordinates(geometry)) < 1000 * MAX_IMAGE_DIMENSION).all():
            raise CbirError("The region has a vertex that is NaN or far off any image.")
        geometry = shapely.force_2d(geometry)
        if not geometry.is_valid:
            from .polygon_repair import repair_geometry

            geometry = repair_geometry(geometry)
        if geometry.geom_type == "GeometryCollection":  # its members may overlap
            geometry = shapely.union_all(geometry)
        if geometry.is_empty:
            raise CbirError(EMPTY_REGION_MESSAGE)
        return _GeometryRegion(geometry)

    @staticmethod
    def from_valid_geometry(geometry: Geometry) -> Region:
        """Create a region without the checks of `from_geometry`, for callers that validate in bulk.

        Parameters
        ----------
        geometry : shapely.Geometry
            A valid, non-empty, 2-D geometry with finite coordinates, and no collection.
        """
        return _GeometryRegion(geometry)

    @staticmethod
    def from_box(box: FloatBox) -> Region:
        """Create a rectangular region.

        Parameters
        ----------
        box : tuple of float
            (y, x, height, width) in level-0 pixels.

        Returns
        -------
        Region
            The rectangle.
        """
        import shapely

        try:
            y, x, height, width = map(float, box)
        except TypeError, ValueError:
            raise CbirError("A box is four numbers: (y, x, height, width).") from None
        if min(height, width) <= 0:
            raise CbirError(EMPTY_REGION_MESSAGE)
        return Region.from_geometry(shapely.box(x, y, x + width, y + height))

    @staticmethod
    def from_mask(mask: ArrayLike, origin: tuple[int, int] = (0, 0)) -> Region:
        """Create a region from the non-zero pixels of a mask.

        Parameters
        ----------
        mask : array_like
            (H, W).
        origin : tuple of int
            (y, x) of the mask's top left corner, in level-0 pixels.

        Returns
        -------
        Region
            The region, which holds a cropped copy of the mask.
        """
        try:
            y, x = map(int, origin)
        except TypeError, ValueError, OverflowError:
            raise ArgumentError(f"origin must be two integers (y, x), got {origin!r}.") from None
        inside = np.asarray(mask).astype(bool, copy=False)
        if inside.ndim != 2:
            raise CbirError(f"A mask must be (height, width), not {inside.shape}.")
        rows, columns = np.flatnonzero(inside.any(axis=1)), np.flatnonzero(inside.any(axis=0))
        if not len(rows):
            raise CbirError(EMPTY_REGION_MESSAGE)
        inside = inside[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].copy()
        return _MaskRegion(inside, y + int(rows[0]), x + int(columns[0]))

    @staticmethod
    def from_bytes(data: bytes) -> Region:
        """Deserialize a region.

        Parameters
        ----------
        data : bytes
            The result of `to_bytes`.

        Returns
        -------
        Region
            The region.
        """
        if data.startswith(b"MASK"):
            from PIL.PngImagePlugin import PngImageFile

            _, y, x = _MASK_HEADER.unpack_from(data)
            image = PngImageFile(BytesIO(data[_MASK_HEADER.size :]))
            return _MaskRegion(np.asarray(image) != 0, y, x)
        import shapely

        return _GeometryRegion(shapely.from_wkb(data))

    @abstractmethod
    def to_bytes(self) -> bytes:
        """Serialize the region.

        Returns
        -------
        bytes
            WKB for a geometry. For a mask: ``MASK``, y and x as little-endian int64, and a PNG.
        """

    @property
    @abstractmethod
    def geometry(self) -> Geometry:
        """The region as a valid shapely geometry."""

    def to_mask(self, box: FloatBox, shape: tuple[int, int]) -> Mask:
        """Rasterize the region by pixel centre.

        Parameters
        ----------
        box : tuple of float
            (y, x, height, width) that the mask covers, in level-0 pixels.
        shape : tuple of int
            (h, w) of the mask.

        Returns
        -------
        ndarray of bool
            (h, w), true where the pixel's centre lies in the region.
        """
        check_fits_memory(shape, bool)
        ys, xs = (box[i] + (np.arange(shape[i]) + 0.5) * box[i + 2] / shape[i] for i in (0, 1))
        return self._contains_grid(ys, xs)

    @abstractmethod
    def _contains_grid(self, ys: NDArray[np.float64], xs: NDArray[np.float64]) -> Mask:
        """Test the grid of points with these ascending coordinates."""

    def __repr__(self) -> str:
        return f"<Region of {self.area:g} px in {self.box}>"


class _GeometryRegion(Region):
    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry

    @cached_property
    def box(self) -> Box:  # type: ignore[override]
        left, top, right, bottom = self._geometry.bounds
        y, x = floor(top), floor(left)
        return y, x, max(1, ceil(bottom) - y), max(1, ceil(right) - x)

    @cached_property
    def area(self) -> float:  # type: ignore[override]
        return float(self._geometry.area)

    @property
    def geometry(self) -> Geometry:
        return self._geometry

    def to_bytes(self) -> bytes:
        import shapely

        return bytes(shapely.to_wkb(self._geometry, byte_order=1))

    @cached_property
    def _ring_edges(self) -> NDArray[np.float64]:
        """(n, 4): x0, y0, x1, y1 of the edges of all rings."""
        import shapely

        rings = shapely.get_rings(shapely.get_parts(self._geometry))
        points, ring = shapely.get_coordinates(rings, return_index=True)
        edges: NDArray[np.float64] = np.hstack([points[:-1], points[1:]])[ring[:-1] == ring[1:]]
        return edges

    def _contains_grid(self, ys: NDArray[np.float64], xs: NDArray[np.float64]) -> Mask:
        # Even-odd scan-line fill: each edge toggles every point to its right. The cost is the
        # perimeter plus the mask's area, far below that of point-in-polygon tests.
        first, last = np.sort(np.searchsorted(ys, self._ring_edges[:, 1::2]), axis=1).T
        counts = last - first
        toggles = np.zeros((len(ys), len(xs) + 1), np.uint8)
        batch_count = 1 + counts.sum() // _MAX_BATCH_CROSSINGS
        for batch in np.array_split(np.flatnonzero(counts), batch_count):
            edge = batch.repeat(counts[batch])
            row = last[edge] - counts[batch].cumsum().repeat(counts[batch]) + np.arange(len(edge))
            x0, y0, x1, y1 = self._ring_edges[edge].T
            column = np.searchsorted(xs, x0 + (ys[row] - y0) * (x1 - x0) / (y1 - y0))
            np.bitwise_xor.at(toggles, (row, column), 1)
        return np.bitwise_xor.accumulate(toggles[:, :-1], axis=1).view(np.bool_)


class _MaskRegion(Region):
    def __init__(self, mask: Mask, y: int, x: int) -> None:
        self._mask = mask
        self.box = (y, x, mask.shape[0], mask.shape[1])
        self.area = float(np.count_nonzero(mask))

    @cached_property
    def geometry(self) -> Geometry:
        import shapely

        rows, run_edges = np.nonzero(np.diff(self._mask, axis=1, prepend=False, append=False))
        check_limit(len(run_edges), MAX_VERTICES, "vertices in a region")
        y, x = rows[::2] + self.box[0], run_edges + self.box[1]
        return shapely.union_all(shapely.box(x[::2], y, x[1::2], y + 1)).simplify(0)

    def to_bytes(self) -> bytes:
        from PIL import Image

        png = BytesIO()
        Image.fromarray(self._mask).save(png, "PNG")
        return _MASK_HEADER.pack(b"MASK", *self.box[:2]) + png.getvalue()

    def _contains_grid(self, ys: NDArray[np.float64], xs: NDArray[np.float64]) -> Mask:
        y, x, height, width = self.box
        rows, columns = np.floor(ys - y).astype(int), np.floor(xs - x).astype(int)
        mask: Mask = self._mask.take(rows, 0, mode="clip").take(columns, 1, mode="clip")
        mask[(rows < 0) | (rows >= height)] = False
        mask[:, (columns < 0) | (columns >= width)] = False
        return mask
