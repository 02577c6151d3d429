"""The rasters from which a prediction is displayed while it is still being computed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from math import ceil, dist, log2
from time import monotonic

import numpy as np
from numpy.typing import NDArray

from ...images.sample import Box
from ...segmentation.segmentation import Segmentation
from .task_runner import Task

_MAX_OVERVIEW_SIZE = 2048
_MAX_SINGLE_READ_PIXELS = 8_000_000
_BLOCK_SIZE = 2048
_UPDATE_INTERVAL_SECONDS = 0.5


@dataclass(frozen=True)
class View:
    """The level-0 `box` that is on the canvas, and the `downsample` at which it is displayed."""

    box: Box
    downsample: int


@dataclass(frozen=True, eq=False)
class _Patch:
    """Labels at a power-of-two downsample, starting at cell (top, left) of that level."""

    top: int
    left: int
    downsample: int
    labels: NDArray[np.uint8]

    def find_cells(self, box: Box) -> tuple[slice, slice]:
        """Return the slices of `labels` that overlap a level-0 box."""
        rows, columns = (
            slice(
                max(box[axis] // self.downsample - origin, 0),
                max(ceil((box[axis] + box[axis + 2]) / self.downsample) - origin, 0),
            )
            for axis, origin in enumerate((self.top, self.left))
        )
        return rows, columns

    def copy_into(self, target: _Patch) -> None:
        """Overwrite the cells of `target` whose centres lie in this patch."""
        slices, indices = [], []
        for axis, offsets in enumerate(((target.top, self.top), (target.left, self.left))):
            centers = (np.arange(target.labels.shape[axis]) + offsets[0] + 0.5) * target.downsample
            cells = (centers // self.downsample).astype(int) - offsets[1]
            start, stop = np.searchsorted(cells, [0, self.labels.shape[axis]])
            slices.append(slice(start, stop))
            indices.append(cells[start:stop])
        target.labels[*slices] = self.labels.take(indices[0], 0).take(indices[1], 1)


@dataclass
class _Progress:
    """How much of one segmentation has been read into the rasters."""

    segmentation: Segmentation
    overview_blocks: set[Box] = field(default_factory=set)
    view: View | None = None


class PredictionRaster:
    """An overview of the whole image, and a finer patch for the current view.

    Reading never waits for a computation. A new segmentation overwrites the previous one block by
    block, so the display does not flicker. One worker thread calls `fill_rasters`.

    Parameters
    ----------
    shape
        The (height, width) of the image in level-0 pixels.
    """

    def __init__(self, shape: tuple[int, int]) -> None:
        self.shape = shape
        downsample = 2 ** max(0, ceil(log2(max(shape) / _MAX_OVERVIEW_SIZE)))
        self._overview = _create_patch(View((0, 0, *shape), downsample))
        self._view_patch: _Patch | None = None
        self._progress: _Progress | None = None

    def read_labels(self, box: Box, downsample: int) -> NDArray[np.uint8]:
        """Return the class values in `box`, which is in pixels of the level `downsample`."""
        target = _Patch(box[0], box[1], downsample, np.zeros(box[2:], np.uint8))
        for patch in filter(None, (self._overview, self._view_patch)):
            patch.copy_into(target)
        return target.labels

    def has_view(self, view: View | None) -> bool:
        """Return whether `view` needs no finer labels than those that have been read."""
        if view is None or view.downsample >= self._overview.downsample:
            return True
        previous = self._progress.view if self._progress else None
        if previous is None or previous.downsample > view.downsample:
            return False
        margins = np.subtract(view.box[:2], previous.box[:2])
        return bool((margins >= 0).all() and (margins + view.box[2:] <= previous.box[2:]).all())

    def fill_rasters(
        self,
        segmentation: Segmentation,
        view: View | None,
        task: Task,
        notify: Callable[[], None],
        edited_box: Box | None = None,
    ) -> None:
        """Read the view, then the rest of the image. A repeated call resumes.

        Parameters
        ----------
        segmentation
            The source of the labels.
        view
            The part to read first.
        task
            Receives the progress, and stops the call.
        notify
            Called in the worker whenever the display should be refreshed.
        edited_box
            The level-0 box of the latest edit. A large view is read outwards from it.
        """
        if self._progress is None or self._progress.segmentation is not segmentation:
            self._progress = _Progress(segmentation)
        progress, overview = self._progress, self._overview
        if view is not None and not self.has_view(view):
            patch = _create_patch(view)
            for previous in filter(None, (overview, self._view_patch)):
                previous.copy_into(patch)
            self._view_patch, progress.view = patch, None
            segmentation.retain_features(view.box, stop=task.stop)
            blocks = _list_blocks(segmentation, view.box, edited_box)
            _clear_outside_blocks(patch, blocks)
            _read_blocks(patch, segmentation, blocks, set(), task, notify)
            progress.view = view
            notify()
        elif progress.view is None:
            self._view_patch = None  # it shows an earlier segmentation
        blocks = _list_blocks(segmentation, (0, 0, *self.shape), edited_box)
        if view is not None:
            blocks.sort(key=lambda block: not _is_overlapping(block, view.box))
        _clear_outside_blocks(overview, blocks)
        _read_blocks(overview, segmentation, blocks, progress.overview_blocks, task, notify)


def _create_patch(view: View) -> _Patch:
    y, x, height, width = view.box
    top, left = y // view.downsample, x // view.downsample
    shape = ceil((y + height) / view.downsample) - top, ceil((x + width) / view.downsample) - left
    return _Patch(top, left, view.downsample, np.zeros(shape, np.uint8))


def _is_overlapping(first: Box, second: Box) -> bool:
    return all(-first[i + 2] < first[i] - second[i] < second[i + 2] for i in (0, 1))


def _list_blocks(segmentation: Segmentation, box: Box, focus_box: Box | None) -> list[Box]:
    """List the blocks of `box` that hold labels, outwards from `focus_box` or else the centre.

    A block spans several of the segmentation's tiles, which it computes in parallel.
    """
    if box[2] * box[3] <= _MAX_SINGLE_READ_PIXELS:
        return [box]
    size = _BLOCK_SIZE
    origins = dict.fromkeys(
        (row * size, column * size)
        for y, x, height, width in segmentation.list_blocks(box)
        for row in range(y // size, ceil((y + height) / size))
        for column in range(x // size, ceil((x + width) / size))
    )
    y, x, height, width = focus_box or box
    center = (y + (height - size) / 2, x + (width - size) / 2)
    return [(*origin, size, size) for origin in sorted(origins, key=partial(dist, center))]


def _clear_outside_blocks(patch: _Patch, blocks: list[Box]) -> None:
    """Set the cells of `patch` that none of `blocks` covers to background."""
    is_background = np.ones(patch.labels.shape, bool)
    for block in blocks:
        is_background[patch.find_cells(block)] = False
    patch.labels[is_background] = 0


def _read_blocks(
    patch: _Patch,
    segmentation: Segmentation,
    blocks: list[Box],
    completed: set[Box],
    task: Task,
    notify: Callable[[], None],
) -> None:
    """Read those of `blocks` that are not in `completed`, and add them to it."""
    last_update, step = monotonic(), patch.downsample
    for index, block in enumerate(blocks):
        rows, columns = patch.find_cells(block)
        if block in completed or not (cells := patch.labels[rows, columns]).size:
            continue
        y, x = (patch.top + rows.start) * step, (patch.left + columns.start) * step
        height = min(cells.shape[0] * step, segmentation.shape[0] - y)
        width = min(cells.shape[1] * step, segmentation.shape[1] - x)
        cells[:] = segmentation.read_labels((y, x, height, width), cells.shape, stop=task.stop)
        completed.add(block)
        task.report_progress(index + 1, len(blocks), "")
        is_first_of_several = len(completed) == 1 < len(blocks)
        if is_first_of_several or monotonic() - last_update > _UPDATE_INTERVAL_SECONDS:
            notify()
            last_update = monotonic()
