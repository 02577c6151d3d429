"""The background value for tiles that a scanner did not store."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..file_access import DamagedTileError
from ..intensity import measure_value_range

_MAX_SAMPLED_TILES = 5
_MIN_BRIGHTFIELD_MEDIAN = {1: 0.3, 3: 0.15}  # of the intensity range, by channel count


def sample_stored_tiles[Key](
    keys: Sequence[Key], decode_tile: Callable[[Key], NDArray[Any]]
) -> list[NDArray[Any]]:
    """Decode a few evenly spaced tiles, skipping damaged ones.

    Parameters
    ----------
    keys : sequence
        The identifiers of all stored tiles.
    decode_tile : callable
        Returns the pixels for an identifier.

    Returns
    -------
    list of ndarray
        At most five tiles.
    """
    count = min(len(keys), _MAX_SAMPLED_TILES)
    tiles = []
    for i in range(count):
        with suppress(DamagedTileError):
            tiles.append(decode_tile(keys[(2 * i + 1) * len(keys) // (2 * count)]))
    return tiles


def estimate_fill_value(tiles: Sequence[NDArray[Any]], bits: int | None = None) -> float:
    """Choose white for a brightfield image, and zero for a dark field.

    Parameters
    ----------
    tiles : sequence of ndarray
        (h, w) or (h, w, channels) stored tiles. Without any, the image counts as 8-bit brightfield.
    bits : int, optional
        The declared bit depth.

    Returns
    -------
    float
        The maximum of the intensity range, or 0.
    """
    if not tiles:
        return 255
    blocks = [np.atleast_3d(tile) for tile in tiles]
    white = 2.0**bits - 1 if bits else measure_value_range(blocks)[1]
    median = np.median(np.concatenate([block.max(axis=2).ravel() for block in blocks]))
    threshold = _MIN_BRIGHTFIELD_MEDIAN.get(blocks[0].shape[2], np.inf)
    return white if median > threshold * white else 0
