"""The state of the Browse page: which items are listed, and how the map groups them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from psygnal import Signal

from ...store.catalog import Catalog, CategoricalColumn, Ids
from ...store.store import Store
from ..formatting import format_count
from .item_list import ItemListModel
from .store import StoreModel
from .store_analysis import StoreAnalysis
from .store_handle import EMPTY_STORE_MESSAGE
from .task_runner import Dispatch, TaskRunner

ALL, UNLABELLED, LABEL, CASE, FILE, CLUSTER, SELECTION = FILTER_FIELDS = (
    "All items",
    "Unlabelled",
    "Label",
    "Case",
    "File",
    "Cluster",
    "Selection",
)


@dataclass(frozen=True)
class ItemFilter:
    """A `field` of `FILTER_FIELDS`, and the `text` that equals its value or else occurs in it."""

    field: str = ALL
    text: str = ""


class BrowserModel:
    """Lists the selected store's items that pass a filter.

    Parameters
    ----------
    store, analysis
        The selected store, and its catalog, map and clusters.
    dispatch
        Queues a call for the main thread.

    Attributes
    ----------
    items
        The listed items.
    runner
        Applies the filter, and holds the item count as its status.
    """

    filter_changed = Signal()
    display_requested = Signal()
    """Another page has selected items that the user wants to see."""

    def __init__(self, store: StoreModel, analysis: StoreAnalysis, dispatch: Dispatch) -> None:
        self.filter, self.runner = ItemFilter(), TaskRunner(dispatch)
        self.items = ItemListModel(store, TaskRunner(dispatch))
        self._store, self._analysis = store, analysis
        self._selected_ids: Ids = np.empty(0, np.int64)
        store.store_switched.connect(self._reset_filter)
        analysis.catalog_changed.connect(self._apply_filter)
        analysis.clusters_changed.connect(self._apply_filter)
        self._apply_filter()

    def set_filter(self, item_filter: ItemFilter) -> None:
        """List the items that pass `item_filter`."""
        self.filter = item_filter
        self._analysis.load_catalog()
        self.filter_changed.emit()
        self._apply_filter()

    def show_items(self, ids: Sequence[int] | Ids, description: str) -> None:
        """List exactly the items with `ids`, under `description`, and ask for their display."""
        self._selected_ids = np.asarray(ids, np.int64)
        self.set_filter(ItemFilter(SELECTION, description))
        self.display_requested.emit()

    def select_polygon(self, vertices: ArrayLike) -> None:
        """List the items inside (n, 2) `vertices` on the map."""
        if (embedding := self._analysis.embedding) is not None:
            self.show_items(embedding.select_polygon(vertices), "in the lasso")

    def find_nearest_item(self, point: ArrayLike, max_distance: float) -> int | None:
        """Return the id of the item nearest to map `point`, if it is within `max_distance`."""
        if (embedding := self._analysis.embedding) is None:
            return None
        squared_distances = np.square(embedding.coordinates - np.asarray(point, np.float32)).sum(1)
        row = squared_distances.argmin()
        return int(embedding.item_ids[row]) if squared_distances[row] <= max_distance**2 else None

    def get_column(self, field: str) -> CategoricalColumn | None:
        """Return each item's value of `field`, for `LABEL`, `CASE` or a computed `CLUSTER`."""
        catalog, clusters = self._analysis.catalog, self._analysis.clusters
        if field == CLUSTER and clusters is not None:
            names = tuple(map(str, clusters.sizes))
            return CategoricalColumn(names, clusters.assignments.astype(np.intp) - 1)
        if catalog is not None and field in (LABEL, CASE):
            return catalog.labels if field == LABEL else catalog.cases
        return None

    def close(self) -> None:
        """Stop the tasks."""
        self.runner.close()
        self.items.runner.close()

    def _reset_filter(self) -> None:
        self.filter, self._selected_ids = ItemFilter(), self._selected_ids[:0]
        self.filter_changed.emit()

    def _apply_filter(self) -> None:
        catalog, item_filter, handle = self._analysis.catalog, self.filter, self._store.handle
        column, selected_ids = self.get_column(item_filter.field), self._selected_ids
        if catalog is None or (item_filter.field == CLUSTER and column is None):
            self.runner.discard_task()
            self.items.set_ids([])
            hint = "Find the clusters on the Clusters page first."
            self.runner.set_status(EMPTY_STORE_MESSAGE if catalog is None else hint)
            return

        def list_ids(_: object) -> Ids:
            if item_filter.field == SELECTION:
                return selected_ids[np.isin(selected_ids, catalog.ids)]
            if column is not None and len(column.codes) == len(catalog):
                return catalog.ids[_match_column(column, item_filter.text)]
            return catalog.ids[_match_items(handle.open_store(), catalog, item_filter)]

        self.runner.run_task("Filtering", list_ids, self._set_ids)

    def _set_ids(self, ids: Ids) -> None:
        self.items.set_ids(ids)
        suffix = f" {self.filter.text}" if self.filter.field == SELECTION else ""
        hint = "Double-click one to open it." if len(ids) else "Change the filter."
        self.runner.set_status(f"{format_count(len(ids), 'item')}{suffix.rstrip()}. {hint}")


def _match_column(column: CategoricalColumn, text: str) -> NDArray[np.bool_]:
    if text in column.names:
        return column.match_names(text)
    return column.match_names([n for n in column.names if text.strip().casefold() in n.casefold()])


def _match_items(store: Store, catalog: Catalog, item_filter: ItemFilter) -> NDArray[np.bool_]:
    if item_filter.field == UNLABELLED:
        return catalog.labels.codes < 0
    if item_filter.field == FILE and (text := item_filter.text.strip().casefold()):
        file_ids = [file.id for file in store.files(text) if text in file.name.casefold()]
        return np.isin(catalog.file_ids, file_ids)
    return np.ones(len(catalog), bool)
