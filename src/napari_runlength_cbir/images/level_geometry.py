"""The downsample factors of pyramid levels, and the removal of their padding."""

from collections.abc import Sequence
from math import ceil, log2
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .pyramid import LazyLevel

_SPACING_TOLERANCE = 0.02  # relative; headers round the spacing of each level
# Outside this range of ratios to the previous level, a spacing is a copy or a writer's default.
_MIN_LEVEL_RATIO, _MAX_LEVEL_RATIO = 1.2, 33
_MAX_PADDING = 512  # pixels, unless a level's tiles are larger


def compute_downsample(base_shape: Sequence[int], level_shape: Sequence[int]) -> float:
    """Compute a level's downsample factor from its size, undoing the rounding of that size.

    Parameters
    ----------
    base_shape, level_shape : sequence of int
        (H, W, ...) of level 0 and of the level.

    Returns
    -------
    float
        Level-0 pixels per pixel of the level.
    """
    ratio = max(base_shape[:2]) / max(level_shape[:2])
    for factor in (2.0 ** round(log2(ratio)), float(max(1, round(ratio)))):
        if _has_downsample(base_shape, level_shape, factor):
            return factor
    return ratio


def _has_downsample(base_shape: Sequence[int], level_shape: Sequence[int], factor: float) -> bool:
    """Return whether the sizes agree with `factor` to within one pixel."""
    return all(abs(base_shape[axis] / factor - level_shape[axis]) <= 1 for axis in (0, 1))


def find_padded_downsample(
    base_shape: Sequence[int],
    level_shape: Sequence[int],
    tile_shape: Sequence[int],
    previous_downsample: float = 1,
) -> int | None:
    """Find the power of two that gives a level's size after padding to whole tiles.

    Parameters
    ----------
    base_shape, level_shape : sequence of int
        (H, W, ...) of level 0 and of the level.
    tile_shape : sequence of int
        (height, width) of the level's tiles.
    previous_downsample : float
        Only larger factors are considered.

    Returns
    -------
    int or None
        The smallest such factor, or None if there is none.
    """
    for factor in (1 << exponent for exponent in range(int(log2(previous_downsample)) + 1, 22)):
        padded = [ceil(base_shape[i] / factor / tile_shape[i]) * tile_shape[i] for i in (0, 1)]
        if padded == list(level_shape[:2]):
            return factor
    return None


def align_levels(
    levels: Sequence[LazyLevel], spacings: Sequence[float | None], warnings: list[str]
) -> list[LazyLevel]:
    """Give every level the extent of level 0, so that size ratios equal downsample factors.

    A level's stated spacing takes precedence over the ratio of sizes. Without one, padding to
    whole tiles is recognised from the sizes.

    Parameters
    ----------
    levels : sequence of LazyLevel
        Levels as stored, finest first.
    spacings : sequence of float or None
        The stated pixel size of each level, in any one unit.
    warnings : list of str
        Receives a message for each spacing that padding cannot reconcile with the level's size.

    Returns
    -------
    list of LazyLevel
        The levels, cropped or extended where necessary, in order of strictly decreasing size.
    """
    base = levels[0]
    aligned, previous, has_padding = [base], 1.0, False
    for level, spacing in zip(levels[1:], spacings[1:], strict=True):
        factor = compute_downsample(base.shape, level.shape)
        is_exact = factor.is_integer() and _has_downsample(base.shape, level.shape, factor)
        stated = spacing / spacings[0] if spacing and spacings[0] else 0
        corrected: float | None = None
        if _MIN_LEVEL_RATIO <= stated / previous <= _MAX_LEVEL_RATIO:
            corrected = _round_downsample(base, level, stated)
            if not _differs_by_padding(base, level, corrected, is_exact):
                corrected = None
                warnings.append(
                    f"Level {len(aligned)} states a downsample of {stated:.4g}, which does not fit "
                    f"its shape {level.shape[:2]}. The size ratio {factor:.4g} is used."
                )
        elif has_padding or not is_exact:
            corrected = find_padded_downsample(base.shape, level.shape, level.tile_shape, previous)
        factor = corrected or factor
        if corrected and not _has_downsample(base.shape, level.shape, factor):
            level, has_padding = _ResizedCanvasLevel(level, base.shape, factor), True
        if max(level.shape[:2]) < max(aligned[-1].shape[:2]):
            aligned.append(level)
            previous = factor
    return aligned


def _round_downsample(base: LazyLevel, level: LazyLevel, stated: float) -> float:
    """Round a stated factor that is nearly an integer, unless the sizes confirm it as it is."""
    is_near_integer = abs(stated - round(stated)) <= _SPACING_TOLERANCE * stated
    if is_near_integer and not _has_downsample(base.shape, level.shape, stated):
        return round(stated)
    return stated


def _differs_by_padding(base: LazyLevel, level: LazyLevel, factor: float, is_exact: bool) -> bool:
    """Return whether padding of either level explains the level's size at `factor`."""
    if _has_downsample(base.shape, level.shape, factor):
        return True
    if is_exact and all(level.shape[axis] % level.tile_shape[axis] for axis in (0, 1)):
        return False
    return all(
        -base.tile_shape[axis] / factor - 1
        <= level.shape[axis] - base.shape[axis] / factor
        <= max(level.tile_shape[axis], _MAX_PADDING)
        for axis in (0, 1)
    )


class _ResizedCanvasLevel(LazyLevel):
    """A level that is cropped, or extended by its edge pixels, to `base_shape` / `factor`."""

    def __init__(self, level: LazyLevel, base_shape: Sequence[int], factor: float) -> None:
        height, width = (max(1, round(size / factor)) for size in base_shape[:2])
        super().__init__((height, width, *level.shape[2:]), level.dtype)
        self._level, self.tile_shape = level, level.tile_shape
        self.reduced_levels = {
            n: _ResizedCanvasLevel(reduced, base_shape, factor * n)
            for n, reduced in level.reduced_levels.items()
        }

    def read_block(self, top: int, bottom: int, left: int, right: int) -> NDArray[Any]:
        height, width = self._level.shape[:2]
        if bottom <= height and right <= width:
            return self._level.read_block(top, bottom, left, right)
        rows = np.arange(top, bottom).clip(max=height - 1)
        columns = np.arange(left, right).clip(max=width - 1)
        y, x = int(rows[0]), int(columns[0])
        block = self._level.read_block(y, int(rows[-1]) + 1, x, int(columns[-1]) + 1)
        return block[np.ix_(rows - y, columns - x)]

    def evict_tiles(self, top: int, bottom: int, left: int, right: int) -> None:
        self._level.evict_tiles(top, bottom, left, right)
