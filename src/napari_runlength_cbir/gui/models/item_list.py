"""A list of any number of store items, of which only the displayed ones are read."""

from collections.abc import Sequence
from itertools import batched

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray
from psygnal import Signal

from ...concurrency import raise_if_cancelled
from ...store.catalog import Ids
from ...store.items import Item
from .store import StoreModel
from .task_runner import Task, TaskRunner

THUMBNAIL_SIZE = 96
_CACHED_ITEM_COUNT = 2000  # 55 MB of thumbnails
_BATCH_SIZE = 8

type Thumbnail = NDArray[np.uint8]


class ItemListModel:
    """Item ids, and a cache of the items and thumbnails of the rows that were requested.

    Parameters
    ----------
    store
        The selected store. Switching it empties the list.
    runner
        Reads the rows.

    Attributes
    ----------
    ids
        (rows,) item ids.
    """

    ids_changed = Signal()
    rows_loaded = Signal()
    rows_outdated = Signal()
    """The store has changed, so the displayed rows must be requested again."""

    def __init__(self, store: StoreModel, runner: TaskRunner) -> None:
        self.ids: Ids = np.empty(0, np.int64)
        self.runner, self._store = runner, store
        self._items = LRUCache[int, Item](_CACHED_ITEM_COUNT)
        self._thumbnails = LRUCache[int, Thumbnail](_CACHED_ITEM_COUNT)
        self._settings: object = None
        store.store_switched.connect(self._on_store_switched)
        store.summary_changed.connect(self._on_summary_changed)

    def set_ids(self, ids: Sequence[int] | Ids) -> None:
        """List the items with `ids`, in that order."""
        if not np.array_equal(ids, self.ids):
            self.runner.discard_task()
            self.ids = np.asarray(ids, np.int64)
            self.ids_changed.emit()

    def get_item(self, row: int) -> Item | None:
        """Return the item in `row`, or None if it has not been read."""
        return self._items.get(int(self.ids[row]))

    def get_thumbnail(self, row: int) -> Thumbnail | None:
        """Return the (h, w, 3) thumbnail in `row`, or None if it has not been read."""
        return self._thumbnails.get(int(self.ids[row]))

    def request_rows(self, start: int, stop: int) -> None:
        """Read the missing rows from `start` up to `stop`, instead of those requested before."""
        handle, ids = self._store.handle, self.ids[max(start, 0) : stop].tolist()
        unrendered = {item_id for item_id in ids if item_id not in self._thumbnails}
        missing = np.array([i for i in ids if i not in self._items or i in unrendered], np.int64)

        def read_rows(task: Task) -> None:
            store = handle.open_store()
            items = store.items(missing[np.isin(missing, store.get_catalog().ids)])
            task.send_result(self._add_items, items)
            pending = (item for item in items if item.id in unrendered)
            for batch in batched(pending, _BATCH_SIZE, strict=False):
                raise_if_cancelled(task.stop)
                thumbnails = store.read_thumbnails(batch, THUMBNAIL_SIZE)
                by_id = {item.id: pixels for item, pixels in zip(batch, thumbnails, strict=True)}
                task.send_result(self._add_thumbnails, by_id)

        if len(missing):
            self.runner.run_task("Reading thumbnails", read_rows, bool)

    def _add_items(self, items: list[Item]) -> None:
        self._items.update({item.id: item for item in items})
        self.rows_loaded.emit()

    def _add_thumbnails(self, thumbnails: dict[int, Thumbnail]) -> None:
        self._thumbnails.update(thumbnails)
        self.rows_loaded.emit()

    def _on_store_switched(self) -> None:
        self._thumbnails.clear()
        self.set_ids([])

    def _on_summary_changed(self) -> None:
        self.runner.discard_task()
        self._items.clear()
        settings = self._store.summary and self._store.summary.settings
        if settings != self._settings:  # a rebuild, which cuts other tiles
            self._settings = settings
            self._thumbnails.clear()
        self.rows_outdated.emit()
