"""The map and the clusters of the selected store, which last until its items change."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from psygnal import Signal

from ...store.catalog import Catalog, Ids
from ...store.store import Store
from .store import StoreModel
from .task_runner import Dispatch, Task, TaskRunner

if TYPE_CHECKING:
    from ...archive.clustering import Clusters
    from ...archive.embedding import Embedding


class StoreAnalysis:
    """Holds the current catalog, and the embedding and clusters that have its row order.

    Parameters
    ----------
    store
        The selected store.
    dispatch
        Queues a call for the main thread.

    Attributes
    ----------
    catalog
        None until `load_catalog` has finished, or if the store is empty.
    embedding, clusters
        None until they are computed, and after items were added or removed.
    """

    catalog_changed = Signal()
    embedding_changed = Signal()
    clusters_changed = Signal()

    def __init__(self, store: StoreModel, dispatch: Dispatch) -> None:
        self.catalog: Catalog | None = None
        self.embedding: Embedding | None = None
        self.clusters: Clusters | None = None
        self.catalog_runner, self.map_runner = TaskRunner(dispatch), TaskRunner(dispatch)
        self.cluster_runner = TaskRunner(dispatch)
        self._store, self._is_active = store, False
        self._settings = store.summary and store.summary.settings
        store.summary_changed.connect(self._on_summary_changed)

    def load_catalog(self) -> None:
        """Read the catalog in a task, and again after each later change to the store."""
        if not self._is_active:
            self._is_active = True
            self._on_summary_changed()

    def compute_embedding(self) -> None:
        """Compute the map in a task. A quick linear layout is shown first."""
        handle = self._store.handle

        def embed_items(task: Task) -> Embedding:
            from ...archive.embedding import compute_embedding

            return compute_embedding(
                handle.open_nonempty_store(),
                on_preview=partial(task.send_result, self._set_embedding),
                progress=task.report_progress,
                stop=task.stop,
            )

        self.load_catalog()
        self.map_runner.run_task("Computing the map", embed_items, self._set_embedding)

    def compute_clusters(self, count: int) -> None:
        """Partition the items into `count` clusters, in a task."""
        handle = self._store.handle

        def cluster_items(task: Task) -> Clusters:
            from ...archive.clustering import compute_clusters

            store = handle.open_nonempty_store()
            return compute_clusters(store, count, progress=task.report_progress, stop=task.stop)

        self.load_catalog()
        self.cluster_runner.run_task("Clustering", cluster_items, self._set_clusters)

    def create_cluster_selector(
        self, cluster: int, unlabelled_only: bool
    ) -> Callable[[Store], Ids]:
        """Return a lister of `cluster`'s items. `unlabelled_only` is tested when it is called."""
        assert self.clusters is not None
        ids = self.clusters.get_item_ids(cluster)

        def select_ids(store: Store) -> Ids:
            catalog = store.get_catalog()
            is_unlabelled = catalog.labels.codes[catalog.get_indices(ids)] < 0
            return ids[is_unlabelled] if unlabelled_only else ids

        return select_ids

    def close(self) -> None:
        """Stop the tasks."""
        for runner in (self.catalog_runner, self.map_runner, self.cluster_runner):
            runner.close()

    def _on_summary_changed(self) -> None:
        handle, summary = self._store.handle, self._store.summary
        settings = summary and summary.settings
        is_rebuilt, self._settings = self._settings not in (None, settings), settings
        if is_rebuilt or summary is None or not summary.item_count:
            for runner in (self.catalog_runner, self.map_runner, self.cluster_runner):
                runner.discard_task()
            self._set_catalog(None)
        if self._is_active and summary and summary.item_count:
            self.catalog_runner.run_task(
                "Listing the items", lambda _: _read_catalog(handle.open_store()), self._set_catalog
            )

    def _set_catalog(self, catalog: Catalog | None) -> None:
        self.catalog = catalog
        if self.embedding is not None and not _has_same_rows(self.embedding.catalog, catalog):
            self._set_embedding(None)
        if self.clusters is not None and not _has_same_rows(self.clusters.catalog, catalog):
            self._set_clusters(None)
        self.catalog_changed.emit()

    def _set_embedding(self, embedding: Embedding | None) -> None:
        self.embedding = embedding
        self.embedding_changed.emit()

    def _set_clusters(self, clusters: Clusters | None) -> None:
        self.clusters = clusters
        self.clusters_changed.emit()


def _read_catalog(store: Store) -> Catalog:
    catalog = store.get_catalog()
    _ = catalog.labels, catalog.cases  # computed here, not on the main thread
    return catalog


def _has_same_rows(first: Catalog, second: Catalog | None) -> bool:
    return second is not None and np.array_equal(first.ids, second.ids)
