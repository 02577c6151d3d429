"""Areas and connected components of a label image that is read block by block."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from threading import Event

import numpy as np
from numpy.typing import NDArray

from ..concurrency import ProgressCallback, raise_if_cancelled
from ..errors import ArgumentError
from ..file_output import StrPath, write_csv
from ..images.region_input import RegionLike, to_regions
from ..images.regions import Region
from ..images.sample import Box, Mask
from ..jit import kernel, subroutine
from .strokes import SegmentClass
from .texture_kernels import CodeArray

AREA_COLUMNS = ("value", "class", "pixels", "area_mm2", "tissue_fraction", "components")
_BLOCK_SHAPE = (1024, 4096)

type _Ids = NDArray[np.int64]


@dataclass(frozen=True)
class ClassArea:
    """The area of one class.

    Attributes
    ----------
    value, name
        The class.
    pixel_count
        Level-0 pixels.
    area_mm2
        Square millimetres, or None if the image is uncalibrated.
    tissue_fraction
        The fraction of the measured tissue that has this class.
    component_count
        The number of 4-connected components, or None in an estimate.
    """

    value: int
    name: str
    pixel_count: int
    area_mm2: float | None
    tissue_fraction: float
    component_count: int | None


def build_area_rows(
    classes: Sequence[SegmentClass],
    pixel_counts: Sequence[int],
    tissue_counts: Sequence[int],
    component_counts: Sequence[int | None],
    mpp: float | None,
) -> list[ClassArea]:
    """Return one row per class, from its pixels, those of them on tissue, and its components."""
    total = max(1, sum(tissue_counts))
    return [
        ClassArea(
            segment_class.value,
            segment_class.name,
            count,
            mpp and count * mpp**2 / 1e6,
            tissue / total,
            parts,
        )
        for segment_class, count, tissue, parts in zip(
            classes, pixel_counts, tissue_counts, component_counts, strict=True
        )
    ]


def write_area_table(
    path: StrPath, areas: Mapping[str, Sequence[ClassArea]], overwrite: bool = False
) -> None:
    """Write a CSV file with one row for each image and class.

    Parameters
    ----------
    path
        The output file.
    areas
        The rows of each image, by its name.
    overwrite
        Whether an existing file may be replaced.
    """
    rows = [(name, *astuple(row)) for name, image_rows in areas.items() for row in image_rows]
    write_csv(path, ("image", *AREA_COLUMNS), rows, overwrite)


class AreaCounter:
    """Accumulates the pixels and components of the blocks of a grid, given in row-major order."""

    def __init__(self) -> None:
        self._pixel_counts, self._tissue_counts, self._component_counts = np.zeros((3, 256), int)
        self._id_count = 0
        self._open_edges: dict[tuple[int, int, int], tuple[_Ids, CodeArray]] = {}
        self._parents: dict[int, int] = {}

    def add_block(self, box: Box, indices: CodeArray, tissue: Mask | None = None) -> None:
        """Count a block of 1 + class indices at `box`. Without `tissue`, every class is tissue."""
        if not indices.any():  # Most blocks of a slide are background, and join nothing.
            self._open_edges.pop((0, box[0], box[1]), None)
            self._open_edges.pop((1, box[0], box[1]), None)
            return
        counts, components = np.zeros((2, 256), np.int64)
        top, bottom = np.empty((2, box[3]), np.int64)
        left, right = np.empty((2, box[2]), np.int64)
        indices = np.ascontiguousarray(indices)
        first_id = self._id_count
        self._id_count += _count_components(indices, counts, components, top, bottom, left, right)
        self._pixel_counts += counts
        self._component_counts += components
        self._tissue_counts += (
            counts if tissue is None else np.bincount(indices[tissue], minlength=256)
        )
        y, x, height, width = box
        self._join_edges((0, y, x), top + first_id, indices[0])
        self._join_edges((1, y, x), left + first_id, indices[:, 0])
        self._open_edges[0, y + height, x] = bottom + first_id, indices[-1].copy()
        self._open_edges[1, y, x + width] = right + first_id, indices[:, -1].copy()

    def _join_edges(self, key: tuple[int, int, int], ids: _Ids, indices: CodeArray) -> None:
        if key not in self._open_edges:
            return
        other_ids, other_indices = self._open_edges.pop(key)
        is_new_pair = (np.diff(ids, prepend=-1) != 0) | (np.diff(other_ids, prepend=-1) != 0)
        for i in np.flatnonzero(is_new_pair & (indices == other_indices) & (indices > 0)):
            root, other_root = self._find_root(int(ids[i])), self._find_root(int(other_ids[i]))
            if root != other_root:
                self._parents[max(root, other_root)] = min(root, other_root)
                self._component_counts[indices[i]] -= 1

    def _find_root(self, node: int) -> int:
        while (parent := self._parents.get(node, node)) != node:
            self._parents[node] = self._parents.get(parent, parent)
            node = parent
        return node

    def build_rows(self, classes: Sequence[SegmentClass], mpp: float | None) -> list[ClassArea]:
        """Return the totals for `classes`, at `mpp` micrometres per pixel."""
        totals = self._pixel_counts, self._tissue_counts, self._component_counts
        pixels, tissue, components = (counts[1 : len(classes) + 1].tolist() for counts in totals)
        return build_area_rows(classes, pixels, tissue, components, mpp)


@kernel()
def _count_components(
    indices: CodeArray,
    counts: _Ids,
    components: _Ids,
    top: _Ids,
    bottom: _Ids,
    left: _Ids,
    right: _Ids,
) -> int:
    """Join overlapping row runs by union-find, and write the component ids of the four edges."""
    height, width = indices.shape
    run_count = height
    for y in range(height):
        row, following = indices[y], indices[y, 1:]
        for x in range(width - 1):
            run_count += row[x] != following[x]
    parents, ends = np.empty(run_count, np.int32), np.empty(run_count, np.int32)
    run = above = 0
    for y in range(height):
        row, start, left[y] = indices[y], 0, run
        while start < width:
            value, end = row[start], start + 1
            while end < width and row[np.uintp(end)] == value:
                end += 1
            parents[run], ends[run] = run, end
            counts[value] += end - start
            components[value] += 1
            while y and above < left[y]:
                if indices[y - 1, ends[above] - 1] == value:
                    first, second = _find_run_root(parents, above), _find_run_root(parents, run)
                    components[value] -= first != second
                    parents[max(first, second)] = min(first, second)
                above_end = ends[above]
                above += above_end <= end
                if above_end >= end:
                    break
            run, start = run + 1, end
        right[y] = run - 1
    for edge, y in ((top, 0), (bottom, height - 1)):
        run = left[y]
        for x in range(width):
            run += x == ends[run]
            edge[x] = _find_run_root(parents, run)
    for y in range(height):
        left[y], right[y] = _find_run_root(parents, left[y]), _find_run_root(parents, right[y])
    return int(run_count)


@subroutine()
def _find_run_root(parents: NDArray[np.int32], run: int) -> int:
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run


class RegionSelection:
    """The part of an image of `shape` inside any of the given regions; all of it for None.

    Attributes
    ----------
    box
        Its bounding box, inside the image.
    """

    def __init__(self, region: RegionLike | None, shape: tuple[int, int]) -> None:
        self._regions: list[Region] = to_regions(region, shape)
        if region is not None and not self._regions:
            raise ArgumentError("region is empty. Pass None to select the whole image.")
        boxes = np.array([selected.box for selected in self._regions] or [(0, 0, *shape)])
        start = boxes[:, :2].min(axis=0).clip(0)
        size = (boxes[:, :2] + boxes[:, 2:]).max(axis=0).clip(max=shape) - start
        if size.min() < 1:
            raise ArgumentError(f"region lies outside the image of {shape[0]} x {shape[1]} px.")
        self.box: Box = (int(start[0]), int(start[1]), int(size[0]), int(size[1]))

    def read_indices(
        self, read: Callable[[Box, tuple[int, int]], CodeArray], box: Box, shape: tuple[int, int]
    ) -> CodeArray:
        """Return `read(box, shape)`, with 0 outside the selection."""
        if not self._regions:
            return read(box, shape)
        inside = np.zeros(shape, bool)
        for region in self._regions:
            if all(-region.box[i + 2] < region.box[i] - box[i] < box[i + 2] for i in (0, 1)):
                inside |= region.to_mask(box, shape)
        return read(box, shape) * inside if inside.any() else inside.view(np.uint8)

    def iterate_blocks(
        self, description: str, progress: ProgressCallback, stop: Event | None
    ) -> Iterator[Box]:
        """Yield the blocks of `box` in row-major order, reporting progress."""
        (top, left, height, width), (rows, columns) = self.box, _BLOCK_SHAPE
        for y in range(0, height, rows):
            progress(y, height, description)
            for x in range(0, width, columns):
                raise_if_cancelled(stop)
                yield top + y, left + x, min(rows, height - y), min(columns, width - x)
        progress(height, height, description)
