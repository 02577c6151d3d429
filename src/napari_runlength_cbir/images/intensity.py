"""The intensity range of an image, and its conversion to display colours."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..concurrency import map_ranges
from .file_access import DamagedTileError
from .pyramid import Level, read_level_block
from .sample import RGB

CT_WINDOW = (-1024.0, 400.0)
"""Hounsfield units from air to just above contrast-filled vessels."""

_MAX_UNSAMPLED_PIXELS = 2048 * 2048
_CPU_CACHE_BYTES = 600_000
_BLOCK_SIZE, _BLOCKS_PER_AXIS = 256, 8


def sample_blocks(levels: Sequence[Level]) -> list[NDArray[Any]]:
    """Read blocks that represent an image: the whole image if it is small or in memory.

    Parameters
    ----------
    levels : sequence of Level
        Pyramid levels, finest first.

    Returns
    -------
    list of ndarray
        (h, w, channels) blocks. Those that contain a damaged tile are omitted, if others remain.
    """
    finest = levels[0]
    height, width = finest.shape[:2]
    if type(finest) is np.ndarray or height * width <= _MAX_UNSAMPLED_PIXELS:
        with suppress(DamagedTileError):
            return [read_level_block(finest, 0, height, 0, width)]
    # Coarse levels miss no tissue, but only level 0 has the extremes that averaging removes.
    tops, lefts = (
        np.linspace(0, max(0, size - _BLOCK_SIZE), _BLOCKS_PER_AXIS + 2, dtype=int)[1:-1].tolist()
        for size in (height, width)
    )
    blocks, errors = [], []
    for y, x in product(tops, lefts):
        bottom, right = min(y + _BLOCK_SIZE, height), min(x + _BLOCK_SIZE, width)
        try:
            blocks.append(read_level_block(finest, y, bottom, x, right))
        except DamagedTileError as error:
            errors.append(error)
    if len(levels) > 1:
        with suppress(DamagedTileError):
            blocks += sample_blocks(levels[-1:])
    if not blocks:
        raise errors[0]
    return blocks


def measure_value_range(blocks: Sequence[NDArray[Any]]) -> tuple[float, float]:
    """Return the smallest standard intensity range that contains the values.

    Parameters
    ----------
    blocks : sequence of ndarray
        (h, w, channels) blocks of one data type.

    Returns
    -------
    tuple of float
        (minimum, maximum). If no standard range fits, the 0.1th and 99.9th percentiles.
    """
    low, high = _compute_finite_extremes(blocks)
    if blocks[0].dtype.kind == "f":
        # Filtering and resampling leave floats slightly outside their nominal range.
        ranges, tolerance = [(0.0, 1.0), (0.0, 255.0)], 0.02
    else:
        sizes = [2.0**bits for bits in (8, 10, 12, 14, 16)]
        ranges, tolerance = [(0.0, n - 1) if low >= 0 else (-n / 2, n / 2 - 1) for n in sizes], 0.0
    for minimum, maximum in ranges:
        if low >= minimum - tolerance * min(maximum, high) and high <= maximum * (1 + tolerance):
            return minimum, maximum
    values = np.concatenate([block[np.isfinite(block)] for block in blocks])
    minimum, maximum = map(float, np.percentile(values, [0.1, 99.9], overwrite_input=True))
    if maximum > minimum:
        return minimum, maximum
    return low, high if high > low else low + max(1, abs(low))


def _compute_finite_extremes(blocks: Sequence[NDArray[Any]]) -> tuple[float, float]:
    """Return the minimum and maximum, ignoring NaN and infinity."""
    extremes: list[float] = []
    for block in blocks:
        block_extremes = _compute_extremes(block)
        if np.isfinite(block_extremes).all():
            extremes += map(float, block_extremes)
        elif (finite := block[np.isfinite(block)]).size:
            extremes += float(finite.min()), float(finite.max())
    return min(extremes, default=0.0), max(extremes, default=0.0)


def _compute_extremes(block: NDArray[Any]) -> tuple[Any, Any]:
    """Return the minimum and maximum, or NaN, in one pass over main memory."""
    row_count = max(1, _CPU_CACHE_BYTES // block[0].nbytes)
    chunks = [block[top : top + row_count] for top in range(0, len(block), row_count)]
    extremes = np.concatenate(
        map_ranges(lambda a, b: [(c.min(), c.max()) for c in chunks[a:b]], len(chunks), 8)
    )
    return extremes.min(), extremes.max()


def is_all_finite(pixels: NDArray[Any]) -> bool:
    """Return whether an array contains neither NaN nor infinity.

    Parameters
    ----------
    pixels : ndarray
        (h, w, channels) floats.
    """
    return all(map_ranges(lambda a, b: np.isfinite(pixels[a:b]).all(), len(pixels), 400))


def normalize_to_unit_range(
    pixels: NDArray[Any], value_range: tuple[float, float]
) -> NDArray[np.float32]:
    """Scale intensities linearly to [0, 1].

    Parameters
    ----------
    pixels : ndarray
        Any shape.
    value_range : tuple of float
        The intensities that map to 0 and 1.

    Returns
    -------
    ndarray of float32
        Same shape, clipped to [0, 1]. NaN becomes 0.
    """
    low, high = value_range
    values = pixels.astype(np.float32)
    values -= low
    values /= high - low
    return np.fmin(np.fmax(values, 0, out=values), 1, out=values)


def to_display_rgb(
    pixels: NDArray[Any], kind: str, value_range: tuple[float, float]
) -> NDArray[np.uint8]:
    """Convert pixels to display colours, with one hue per channel of a multichannel image.

    Parameters
    ----------
    pixels : ndarray
        (..., channels).
    kind : str
        Pixel kind of the image.
    value_range : tuple of float
        The intensities that map to 0 and 255.

    Returns
    -------
    ndarray of uint8
        (..., 3).
    """
    if kind == RGB and pixels.dtype == np.uint8 and value_range == (0, 255):
        return pixels.copy()
    values = normalize_to_unit_range(pixels, value_range)
    channel_count = values.shape[-1]
    if channel_count == 1:
        values = values.repeat(3, axis=-1)
    elif channel_count != 3:
        phases = np.arange(channel_count)[:, None] / channel_count - np.arange(3) / 3
        hues = np.maximum(np.cos(2 * np.pi * phases) + 0.5, 0)
        values = values @ (hues / hues.sum(axis=0)).astype(np.float32)
    colors: NDArray[np.uint8] = np.rint(values * 255).astype(np.uint8)
    return colors
