"""Comparing the pixels of pairs of stored items."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from threading import Event

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from ..concurrency import map_ordered, raise_if_cancelled
from ..errors import CbirError
from ..store.items import Item
from ..store.store import Store
from .registration import (
    MIN_COPY_CORRELATION,
    SIZE,
    DetailImage,
    compute_copy_correlation,
    compute_detail_image,
)

type ItemPair = tuple[Item, Item]

CACHED_IMAGE_COUNT = 4096  # of 32 KB each
_READ_COST = 4  # of one image, in comparisons
_PAIRS_PER_JOB = 32
_MIN_OVERVIEW_PIXELS = 48


class PairVerifier:
    """Reads and caches the images of items, and compares them.

    Parameters
    ----------
    store
        The store that holds the items.
    stop
        An event that cancels.

    Attributes
    ----------
    cost
        The work so far, in comparisons. Unlike time, it is repeatable.
    unreadable_names
        The files that could not be read, and whose stored overview is too coarse.
    """

    def __init__(self, store: Store, stop: Event | None) -> None:
        self._store, self._stop = store, stop
        self._cache: LRUCache[int, DetailImage | None] = LRUCache(CACHED_IMAGE_COUNT)
        self.cost = 0
        self.unreadable_names: set[str] = set()

    def verify_pairs(self, pairs: list[ItemPair]) -> list[bool]:
        """Return whether each of `pairs` shows the same field, which must not be blank."""
        images = self._load_images(first for first, _ in pairs)
        images |= self._load_images(second for first, second in pairs if images[first.id])

        def verify_batch(batch: list[ItemPair]) -> list[bool]:
            return [
                (first := images[pair[0].id]) is not None
                and (second := images[pair[1].id]) is not None
                and compute_copy_correlation(first, second) >= MIN_COPY_CORRELATION
                for pair in batch
            ]

        self.cost += len(pairs)
        batches = [pairs[i : i + _PAIRS_PER_JOB] for i in range(0, len(pairs), _PAIRS_PER_JOB)]
        return [verdict for batch in map_ordered(verify_batch, batches) for verdict in batch]

    def _load_images(self, items: Iterable[Item]) -> dict[int, DetailImage | None]:
        """Return the image of each item by id, opening each plane once."""
        images, uncached = {}, defaultdict(list)
        for item in dict.fromkeys(items):
            if item.id in self._cache:
                images[item.id] = self._cache[item.id]
            else:
                uncached[item.file_id, item.plane].append(item)
        for plane_images in map_ordered(self._read_plane_images, uncached.values()):
            raise_if_cancelled(self._stop)
            self._cache.update(plane_images)
            self.cost += _READ_COST * len(plane_images)
            images |= plane_images
        return images

    def _read_plane_images(self, items: list[Item]) -> dict[int, DetailImage | None]:
        """Read `items` of one plane from the file or, where it suffices, the stored overview."""
        if any(item.kind != "image" for item in items):
            with suppress(CbirError), self._store.open(items[0]) as source:
                return {
                    item.id: compute_detail_image(source.render_thumbnail(item.box, 4 * SIZE))
                    for item in sorted(items, key=lambda item: item.box)
                }
        overview, shape = self._store.read_overview(items[0])
        images: dict[int, DetailImage | None] = {}
        for item in items:
            crop = _crop_overview(overview, shape, item)
            if item.kind == "image" or min(crop.shape[:2]) >= _MIN_OVERVIEW_PIXELS:
                images[item.id] = compute_detail_image(crop)
            else:
                images[item.id] = None
                self.unreadable_names.add(item.name)
        return images


def _crop_overview(
    overview: NDArray[np.uint8], shape: tuple[int, int], item: Item
) -> NDArray[np.uint8]:
    """Return the box of `item` from the `overview` of a plane of level-0 `shape`."""
    scales = np.divide(overview.shape[:2], shape)
    top, left = np.rint(item.box[:2] * scales).astype(int)
    height, width = np.rint(item.box[2:] * scales).astype(int)
    return overview[top : top + height, left : left + width]
