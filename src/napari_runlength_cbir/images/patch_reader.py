"""Reading a box of a pyramid at any scale, with a validity mask."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise, product
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .array_input import to_kernel_dtype
from .file_access import DamagedTileError
from .intensity import is_all_finite
from .pyramid import LazyLevel, Level, read_level_block
from .regions import Region
from .resampling import Patch, resample_blockwise
from .sample import Box

_MAX_FALLBACK_PIXELS = 256_000_000  # read from a finer level in place of a damaged tile
_MAX_WARNINGS = 20  # per image

_logger = logging.getLogger(__name__)


class _Resolution(NamedTuple):
    """A stored level, or a reduced version that its codec decodes directly."""

    downsample: float
    level: Level
    stored_index: int


class PatchReader:
    """The pixel access of an `ImageSource`.

    Parameters
    ----------
    levels : sequence of Level
        Pyramid levels, finest first.
    downsamples : sequence of float
        Level-0 pixels per pixel of each level.
    channel_count : int
        Number of leading channels to return.
    has_alpha : bool
        The last channel is alpha.
    warnings : list of str
        Receives a message for each damaged tile that is skipped.
    """

    def __init__(
        self,
        levels: Sequence[Level],
        downsamples: Sequence[float],
        channel_count: int,
        has_alpha: bool,
        warnings: list[str],
    ) -> None:
        self._shape = levels[0].shape
        self._channel_count, self._has_alpha, self._warnings = channel_count, has_alpha, warnings
        self._resolutions: list[_Resolution] = []  # coarsest first
        for index, level in reversed(list(enumerate(levels))):
            coarser = self._resolutions[-1].downsample if self._resolutions else inf
            for factor, reduced in sorted(getattr(level, "reduced_levels", {}).items())[::-1]:
                if downsamples[index] * factor < 0.9 * coarser:
                    self._resolutions.append(
                        _Resolution(downsamples[index] * factor, reduced, index)
                    )
            self._resolutions.append(_Resolution(downsamples[index], level, index))

    def read_patch(
        self, box: Box, shape: tuple[int, int], region: Region | None, skip_damaged: bool
    ) -> Patch:
        """Read a box from the coarsest level that has enough pixels.

        Parameters
        ----------
        box : tuple of int
            (y, x, height, width) in level-0 pixels.
        shape : tuple of int
            Output (h, w).
        region : Region or None
            Pixels outside it are invalid.
        skip_damaged : bool
            Report a damaged tile instead of raising. Its pixels are read from the next finer
            level if possible, and are otherwise invalid.

        Returns
        -------
        Patch
            (h, w, channels) pixels and their validity mask.
        """
        resolution = self._select_resolution(box, shape)
        try:
            return self._resample_box(resolution, box, shape, region, skip_damaged=False)
        except DamagedTileError:
            if not skip_damaged:
                raise
        patch = self._resample_box(resolution, box, shape, region, skip_damaged=True)
        finer = next(
            (r for r in self._resolutions if r.stored_index < resolution.stored_index), None
        )
        if finer and box[2] * box[3] <= _MAX_FALLBACK_PIXELS * finer.downsample**2:
            with suppress(DamagedTileError):
                return self._resample_box(finer, box, shape, region, skip_damaged=False)
        return patch

    def is_exact_read(self, box: Box, shape: tuple[int, int]) -> bool:
        """Return whether a level has the level-0 `box` in exactly `shape` pixels."""
        step = self._select_resolution(box, shape).downsample
        return (shape[0] * step, shape[1] * step) == box[2:]

    def evict_tiles(self, box: Box) -> None:
        """Remove the decoded tiles inside a box from the cache.

        Parameters
        ----------
        box : tuple of int
            (y, x, height, width) in level-0 pixels.
        """
        y, x, height, width = box
        for step, level, _ in self._resolutions:
            if isinstance(level, LazyLevel):
                level.evict_tiles(*(int(edge / step) for edge in (y, y + height, x, x + width)))

    def _select_resolution(self, box: Box, shape: tuple[int, int]) -> _Resolution:
        """Return the coarsest resolution that has `shape` pixels in `box`, or else the finest."""
        for resolution in self._resolutions:
            step = resolution.downsample
            if box[2] / step + 0.5 >= shape[0] and box[3] / step + 0.5 >= shape[1]:
                break
        return resolution

    def _resample_box(
        self,
        resolution: _Resolution,
        box: Box,
        shape: tuple[int, int],
        region: Region | None,
        skip_damaged: bool,
    ) -> Patch:
        """Read `box` from one resolution, and resample it to `shape`."""
        y, x, height, width = box
        step, level, _ = resolution
        top, row_count = _snap_to_level(y, height, step, self._shape[0], level.shape[0])
        left, column_count = _snap_to_level(x, width, step, self._shape[1], level.shape[1])

        def read_block(y0: int, y1: int, x0: int, x1: int) -> Patch:
            bounds = (top + y0, top + y1, left + x0, left + x1)
            is_outside = bounds[1] > level.shape[0] or bounds[3] > level.shape[1] or min(bounds) < 0
            if not (is_outside or skip_damaged):
                pixels, valid = self._read_block(level, *bounds)
            else:
                pixels, valid = self._read_padded_block(resolution, bounds, skip_damaged)
            if region is not None:
                dy, dx = height / row_count, width / column_count
                block_box = (y + y0 * dy, x + x0 * dx, (y1 - y0) * dy, (x1 - x0) * dx)
                inside = region.to_mask(block_box, (y1 - y0, x1 - x0))
                valid = inside if valid is None else valid & inside
            return pixels, None if valid is None or valid.all() else valid

        pixels, mask = resample_blockwise(read_block, (row_count, column_count), shape)
        return np.ascontiguousarray(pixels), mask

    def _read_block(self, level: Level, top: int, bottom: int, left: int, right: int) -> Patch:
        """Read a block inside `level`, masking transparent and non-finite pixels."""
        stored = read_level_block(level, top, bottom, left, right)
        pixels = to_kernel_dtype(_select_leading_channels(stored, self._channel_count))
        valid = stored[..., -1] > 0 if self._has_alpha else None
        if pixels.dtype.kind == "f" and not is_all_finite(pixels):
            finite = np.isfinite(pixels).all(axis=2)
            valid = finite if valid is None else valid & finite
        return pixels, valid

    def _read_padded_block(
        self, resolution: _Resolution, bounds: tuple[int, int, int, int], skip_damaged: bool
    ) -> Patch:
        """Read a block that may extend past the level or, tile by tile, contain damaged tiles."""
        level = resolution.level
        top, bottom, left, right = bounds
        shape = (bottom - top, right - left, self._channel_count)
        pixels, valid = to_kernel_dtype(np.zeros(shape, level.dtype)), np.zeros(shape[:2], bool)
        tile_shape = getattr(level, "tile_shape", level.shape) if skip_damaged else level.shape
        rows = _split_at_tiles(max(top, 0), min(bottom, level.shape[0]), tile_shape[0])
        columns = _split_at_tiles(max(left, 0), min(right, level.shape[1]), tile_shape[1])
        for (y0, y1), (x0, x1) in product(rows, columns):
            target = np.s_[y0 - top : y1 - top, x0 - left : x1 - left]
            try:
                pixels[target], mask = self._read_block(level, y0, y1, x0, x1)
                valid[target] = True if mask is None else mask
            except DamagedTileError as error:
                if not skip_damaged:
                    raise
                y, x = y0 - y0 % tile_shape[0], x0 - x0 % tile_shape[1]
                self._report_damage(
                    f"{error} The tile of level {resolution.stored_index} at level-0 y="
                    f"{y * resolution.downsample:.0f}, x={x * resolution.downsample:.0f} "
                    "was skipped."
                )
        return pixels, valid

    def _report_damage(self, message: str) -> None:
        """Record and log each message once, up to a limit."""
        if len(self._warnings) >= _MAX_WARNINGS and message not in self._warnings:
            message = "Further damaged tiles were skipped."
        if message not in self._warnings:
            self._warnings.append(message)
            _logger.warning(message)


def _split_at_tiles(start: int, stop: int, tile_size: int) -> list[tuple[int, int]]:
    """Split a half-open range at the multiples of `tile_size`."""
    boundaries = range(start - start % tile_size + tile_size, stop, tile_size)
    return list(pairwise([start, *boundaries, stop])) if start < stop else []


def _select_leading_channels(stored: NDArray[Any], channel_count: int) -> NDArray[Any]:
    """Return the first `channel_count` channels of an (h, w, channels) array."""
    if stored.shape[2] == channel_count:
        return stored
    # NumPy copies one channel at a time four times as fast as a few values per pixel.
    return np.stack([stored[..., channel] for channel in range(channel_count)], axis=2)


def _snap_to_level(
    start: int, length: int, downsample: float, base_size: int, level_size: int
) -> tuple[int, int]:
    """Convert a level-0 range of one axis to (first index, count) on a level."""
    first, count = int((start / downsample + 0.5) // 1), max(1, int(length / downsample + 0.5))
    if start >= 0 and start + length <= base_size:  # rounding must not move it off the level
        count = min(count, level_size)
        first = min(first, level_size - count)
    return first, count
