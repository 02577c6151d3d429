"""Lazy access to the labels and the confidence of a segmented image."""

from collections.abc import Callable
from math import ceil
from threading import Event

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..errors import ArgumentError
from ..images.pyramid import LazyLevel, check_fits_memory
from ..images.regions import FloatBox
from ..images.sample import Box
from ..limits import MAX_IMAGE_DIMENSION, check_count
from ..validation import coerce_number
from .cell_grid import CELL_PIXELS
from .inference import PixelClassifier
from .strokes import SampleAxis, SegmentClass
from .texture_kernels import CodeArray, FloatArray

_COARSEST_LEVEL_SIZE = 1024

type _Shape = tuple[int, int]


class SampledLevel(LazyLevel):
    """A lazy 2-D array of the values that `read(box, shape)` gives at every `step`-th pixel."""

    def __init__(
        self,
        read: Callable[[Box, _Shape], NDArray[np.generic]],
        image_shape: _Shape,
        step: int,
        dtype: DTypeLike,
    ) -> None:
        super().__init__([max(1, size // step) for size in image_shape], dtype)
        self._read, self._steps = read, [min(step, size) for size in image_shape]

    def read_block(self, top: int, bottom: int, left: int, right: int) -> NDArray[np.generic]:
        """Compute a block. See `LazyLevel.read_block`."""
        (dy, dx), shape = self._steps, (bottom - top, right - left)
        return self._read((top * dy, left * dx, shape[0] * dy, shape[1] * dx), shape)


class LabelReader:
    """The labels and confidence of an image, computed on demand. Any thread may read them.

    Attributes
    ----------
    source, shape
        The image, and its (H, W) at level 0.
    classes
        The classes, by ascending value.
    downsample
        Level-0 pixels per working pixel.
    """

    def __init__(self, classifier: PixelClassifier, classes: tuple[SegmentClass, ...]) -> None:
        self._classifier, self.classes = classifier, classes
        self.source, self.shape = classifier.grid.source, classifier.grid.source.shape
        self.downsample = classifier.grid.cell_size / CELL_PIXELS
        values = [0, *(segment_class.value for segment_class in classes)]
        self._values = np.array(values, np.min_scalar_type(max(values)))

    @property
    def labels(self) -> SampledLevel:
        """The lazy (H, W) class values. 0 is background."""
        return SampledLevel(self.read_labels, self.shape, 1, self._values.dtype)

    @property
    def confidence(self) -> SampledLevel:
        """The lazy (H, W) lead of the best class over the next, from 0 to 1."""
        return SampledLevel(self.read_confidence, self.shape, 1, np.float32)

    @property
    def label_pyramid(self) -> list[SampledLevel]:
        """`labels`, then levels of half the size each, down to at most 1,024 px."""
        count = ((max(self.shape) - 1) // _COARSEST_LEVEL_SIZE).bit_length() + 1
        dtype = self._values.dtype
        return [SampledLevel(self.read_labels, self.shape, 2**i, dtype) for i in range(count)]

    def read_labels(
        self, box: FloatBox, shape: _Shape | None = None, *, stop: Event | None = None
    ) -> NDArray[np.unsignedinteger]:
        """Sample the level-0 labels at the pixel centres of a view.

        Parameters
        ----------
        box
            (y, x, height, width) in level-0 pixels. The cost grows with its area of tissue.
        shape
            The (h, w) of the result. By default, the size of `box`.
        stop
            Raises `CancelledError` when set.

        Returns
        -------
        numpy.ndarray
            (h, w) class values, with 0 for background and outside the image.
        """
        return self._convert_to_values(self._read_indices(box, shape, stop))

    def read_confidence(
        self, box: FloatBox, shape: _Shape | None = None, *, stop: Event | None = None
    ) -> FloatArray:
        """Return the (h, w) confidence, which is 1 on strokes and background. See `read_labels`."""
        return self._classifier.classify_points(*_build_axes(box, shape), True, stop)[1]

    def retain_features(self, box: Box, *, stop: Event | None = None) -> None:
        """Keep the features of a view cached for the session's later results, if the view is small.

        Parameters
        ----------
        box
            The view's level-0 (y, x, height, width).
        stop
            Raises `CancelledError` when set.
        """
        self._classifier.retain_features(box, stop)

    def list_blocks(self, box: FloatBox | None = None) -> list[Box]:
        """Return the tiles in `box` that have tissue or strokes, nearest to its centre first."""
        classifier, grid = self._classifier, self._classifier.grid
        view = (0, 0, *self.shape) if box is None else box
        rows, columns = _build_axes(view, (1, 1))
        is_used = grid.tissue_tiles | classifier.labels_background
        starts = np.argwhere(is_used | classifier.strokes.mark_tiles(grid)) * grid.tile_size
        sizes = np.minimum(grid.tile_size, np.array(self.shape) - starts)
        origin, extent = np.array([rows.start, columns.start]), np.array([rows.step, columns.step])
        is_inside = ((starts < origin + extent) & (starts + sizes > origin)).all(axis=1)
        distances = np.square(starts + grid.tile_size / 2 - origin - extent / 2).sum(axis=1)
        order = np.argsort(distances[is_inside], stable=True)
        return list(map(tuple, np.hstack([starts, sizes])[is_inside][order].tolist()))

    def _read_indices(self, box: FloatBox, shape: _Shape | None, stop: Event | None) -> CodeArray:
        return self._classifier.classify_points(*_build_axes(box, shape), False, stop)[0]

    def _convert_to_values(self, indices: CodeArray) -> NDArray[np.unsignedinteger]:
        is_identity = np.array_equal(self._values, np.arange(len(self._values)))
        return indices if is_identity else self._values[indices]


def _build_axes(box: FloatBox, shape: _Shape | None) -> tuple[SampleAxis, SampleAxis]:
    numbers = [
        coerce_number("box", n, -10 * MAX_IMAGE_DIMENSION, 10 * MAX_IMAGE_DIMENSION)
        for n in np.ravel(box)
    ]
    if len(numbers) != 4 or min(numbers[2:]) <= 0:
        raise ArgumentError(f"box must be (y, x, height, width) with a positive size, got {box}.")
    y, x, height, width = numbers
    rows, columns = (ceil(height), ceil(width)) if shape is None else shape
    for size in (rows, columns):
        check_count("shape", size, MAX_IMAGE_DIMENSION)
    check_fits_memory((rows, columns), np.float32)
    return SampleAxis(y, height / rows, rows), SampleAxis(x, width / columns, columns)
