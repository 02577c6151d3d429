"""Candidate copies among whole images, from the coarse layout of their stored overviews.

Resizing, recompression and clipping change a signature, so that in a large store many distinct
items lie closer to a copy than its original does. They leave the layout unchanged.
"""

from threading import Event

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..concurrency import ProgressCallback, map_ordered, raise_if_cancelled
from ..search.unit_vectors import normalize_rows
from ..store.catalog import Catalog
from ..store.store import Store
from .vectors import Points

MAX_HASHED_IMAGES = 100_000  # Above this, decoding every overview would take minutes.
_SIZE = 32  # pixels
_FREQUENCY_COUNT = 8
_BATCH_SIZE = 128
_HASH_WIDTH = _FREQUENCY_COUNT**2 + (_FREQUENCY_COUNT - 1) ** 2
_WINDOW_FRACTIONS = (1, 0.9, 0.8)  # of each side

# (windows, pixels) positions, tapers that sum to 1, and (windows, frequencies, pixels) bases.
_POSITIONS = ((np.arange(_SIZE) + 0.5) / _SIZE - 0.5) / np.array(_WINDOW_FRACTIONS)[:, None]
_TAPERS = np.cos(np.pi * _POSITIONS.clip(-0.5, 0.5))
_TAPERS /= _TAPERS.sum(axis=1, keepdims=True)
_FREQUENCIES = np.arange(1 - _FREQUENCY_COUNT, _FREQUENCY_COUNT)
_BASES = _TAPERS[:, None] * np.exp(2j * np.pi * _FREQUENCIES[:, None] * _POSITIONS[:, None])
_FREQUENCY_WEIGHTS = np.sqrt(np.hypot(*np.indices((_FREQUENCY_COUNT,) * 2)))


def compute_image_hash(rgb: NDArray[np.uint8]) -> Points:
    """Return the low Fourier magnitudes of `rgb`, which quarter turns and mirroring preserve.

    A crop shifts and enlarges an image. Magnitudes ignore the shift, and their sum over centred
    windows of several sizes changes little with the scale.
    """
    grey = np.asarray(Image.fromarray(rgb).convert("L").resize((_SIZE,) * 2, Image.Resampling.BOX))
    centred = grey - _TAPERS[:, None] @ grey @ _TAPERS[..., None]
    zero = _FREQUENCY_COUNT - 1
    spectrum = np.abs(_BASES[:, zero:] @ centred @ _BASES.mT).sum(axis=0)
    # Mirroring exchanges these two quadrants.
    right, left = (_FREQUENCY_WEIGHTS * spectrum[:, zero::step] for step in (1, -1))
    parts = right + left, np.abs(right - left)[1:, 1:]
    return np.asarray(np.concatenate([*map(_sort_triangles, parts)], axis=None), np.float32)


def _sort_triangles(matrix: NDArray[np.floating]) -> NDArray[np.floating]:
    """Move the larger of each transposed pair above the diagonal, which transposition preserves."""
    is_upper = ~np.tri(len(matrix), dtype=bool)
    larger, smaller = np.maximum(matrix, matrix.T), np.minimum(matrix, matrix.T)
    return np.asarray(np.where(is_upper, larger, smaller))


def hash_whole_images(
    store: Store, catalog: Catalog, progress: ProgressCallback, stop: Event | None
) -> tuple[NDArray[np.intp], Points]:
    """Hash the items that are the only image of their file.

    Parameters
    ----------
    store, catalog
        The store, and its items.
    progress, stop
        A progress callback, and an event that cancels.

    Returns
    -------
    rows, points : numpy.ndarray
        The catalog's rows, and their (rows, 113) unit vectors. There are none if there would be
        more than `MAX_HASHED_IMAGES`.
    """
    rows = np.flatnonzero(~catalog.is_region)
    file_ids = catalog.file_ids[rows]
    rows = rows[np.bincount(file_ids)[file_ids] == 1]
    rows = rows[: 0 if len(rows) > MAX_HASHED_IMAGES else None]

    def hash_batch(start: int) -> list[Points]:
        items = store.items(catalog.ids[rows[start : start + _BATCH_SIZE]])
        return [compute_image_hash(store.read_overview(item)[0]) for item in items]

    hashes: list[Points] = []
    for batch in map_ordered(hash_batch, range(0, len(rows), _BATCH_SIZE)):
        raise_if_cancelled(stop)
        hashes += batch
        progress(len(hashes), len(rows), "Hashing images")
    points = np.array(hashes, np.float32).reshape(-1, _HASH_WIDTH)
    return rows, np.asarray(normalize_rows(points), np.float32)
