"""One revision of a store, loaded for searching, and the cache that keeps it current."""

import sqlite3
import warnings
from contextlib import suppress
from functools import partial
from threading import RLock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import EmptyStoreError, StaleItemError, StoreWarning, get_registry_entry
from ..search.lower_bound_index import MIN_INDEXED_ITEMS
from ..search.metric_serialization import MetricLoadError
from ..search.ranker import LowerBoundFunction, Ranker, TrainingSet
from ..search.rankers.labels import fit_label_ranker
from ..search.rankings import APPEARANCE, LABELS, RANKINGS, fit_ranker
from ..search.sampling import sample_uniformly
from ..signatures.method import Signatures
from .catalog import Catalog, Ids
from .database import Database, StoreState, read_state
from .id_batches import map_id_batches
from .item_rows import read_signatures
from .label_ranking_cache import get_label_ranking
from .metric import (
    MAX_FIT_ITEMS,
    Metric,
    argsort_by_content,
    fit_metric,
    load_metric,
    read_metric_identity,
    save_metric,
)
from .rows import make_damage_error, translate_decode_errors
from .settings import Settings
from .vectors import VectorTable, check_only_appended, load_vectors

type FittedRanking = tuple[Ranker, NDArray[Any]]
"""A ranker, and the (items, dimensions) search vectors in the order of the catalog."""

_DAMAGED_VECTORS = "Stored search vectors fail their checksum."


class Snapshot:
    """The catalog and the rankings of one revision."""

    def __init__(self, database: Database, db: sqlite3.Connection, table: VectorTable) -> None:
        self.settings = Settings.from_json(table.state.settings)
        self.vector_table = table
        ids, file_ids, vectors = table.rows
        if len(ids) <= MAX_FIT_ITEMS:
            # Ties go to the earlier row, so the row order must not depend on insertion order.
            files = db.execute("SELECT id FROM files ORDER BY name, digest, path")
            ranks = {row[0]: rank for rank, row in enumerate(files)}
            order = np.argsort([ranks[file_id] for file_id in file_ids.tolist()], kind="stable")
            ids, file_ids, vectors = ids[order], file_ids[order], vectors[order]
        self.catalog = Catalog(db, ids, file_ids)
        self.appearance = table.metric.ranker, vectors
        self._database = database
        self._rankings: dict[str, FittedRanking] = {APPEARANCE: self.appearance}
        self._fit_lock = RLock()

    def get_ranker(self, name: str) -> FittedRanking:
        """Return a ranking by name, fitting it on first use."""
        get_registry_entry(RANKINGS, name, "ranking")
        if name not in self._rankings:
            with self._fit_lock:
                if name not in self._rankings:
                    self._rankings[name] = self._load_ranking(name)
        return self._rankings[name]

    def get_lower_bounds(self, name: str) -> LowerBoundFunction | None:
        """Return a function for lower bounds on a ranking's distances, if the store is large."""
        index = self.vector_table.lower_bound_index
        is_large = len(self.catalog) > max(MIN_INDEXED_ITEMS, MAX_FIT_ITEMS)
        if index is None or name != APPEARANCE or not is_large:
            return None
        return partial(index.compute_lower_bounds, vectors=self.appearance[1])

    def sample_training_data(self, selection_mask: NDArray[np.bool_] | None = None) -> TrainingSet:
        """Return the selected items, or a sample of `MAX_FIT_ITEMS` stratified by label."""
        catalog = self.catalog
        rows = np.arange(len(catalog)) if selection_mask is None else np.flatnonzero(selection_mask)
        if len(rows) > MAX_FIT_ITEMS:
            labels = catalog.labels.codes[rows]
            order = np.argsort(labels, kind="stable")
            strata = np.split(rows[order], np.flatnonzero(np.diff(labels[order])) + 1)
            quota = max(1, MAX_FIT_ITEMS // len(strata))
            rows = np.concatenate([s[sample_uniformly(len(s), quota)] for s in strata])
        signatures = self._read_signatures(catalog.ids[rows])
        order = argsort_by_content(signatures)
        rows = rows[order]
        # Groups are renumbered by first occurrence, because file ids reflect insertion order.
        _, first, groups = np.unique(catalog.groups[rows], return_index=True, return_inverse=True)
        return TrainingSet(
            self.settings.layout,
            signatures[order],
            catalog.labels.codes[rows],
            np.argsort(np.argsort(first))[groups],
            catalog.categories.codes[rows],
            catalog.labels.names,
            catalog.categories.names,
        )

    def _load_ranking(self, name: str) -> FittedRanking:
        if name != LABELS:
            return self._embed_items(fit_ranker(name, self.sample_training_data()))
        return get_label_ranking(
            self.catalog,
            self.appearance[1],
            lambda: self._embed_items(fit_label_ranker(self.sample_training_data())),
        )

    def _embed_items[R: Ranker](self, ranker: R) -> tuple[R, NDArray[Any]]:
        return ranker, map_id_batches(
            lambda batch: ranker.embed_signatures(self._read_signatures(batch)), self.catalog.ids
        )

    def _read_signatures(self, ids: Ids) -> Signatures:
        with self._database.read() as db:
            return read_signatures(db, self.settings, ids)


class SnapshotCache:
    """Provides the current snapshot, reusing what is still valid of the previous one."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._snapshot: Snapshot | None = None
        self._lock = RLock()

    def get_current(self) -> Snapshot:
        """Return what all programs have committed so far. This never writes."""
        faults: set[str] = set()
        snapshot = self._refresh_snapshot(faults)
        for fault in sorted(faults):
            message = f"{self._database.path.name}: {fault} This search recomputed the data."
            warnings.warn(message, StoreWarning, stacklevel=2)
        return snapshot

    def save_derived_data(self) -> list[str]:
        """Store the current metric and vectors, and return a note on each damaged one replaced."""
        try:
            table = self._refresh_snapshot(set()).vector_table
        except EmptyStoreError:
            return []
        faults = [_DAMAGED_VECTORS] if table.damaged_block_ids else []
        with self._database.write(increment_revision=False) as db:
            if read_state(db) != table.state:
                return []  # The later writer saves them.
            is_metric_damaged = False
            try:
                load_metric(db, Settings.from_json(table.state.settings))
            except MetricLoadError as error:
                faults.append(str(error))
                is_metric_damaged = True
            save_metric(db, table.metric, is_metric_damaged)
            table.save_blocks(db)
        table.damaged_block_ids.clear()
        return [f"{fault} The data was recomputed from the signatures." for fault in faults]

    def clear_cache(self) -> None:
        """Free the memory."""
        self._snapshot = None

    def _refresh_snapshot(self, faults: set[str]) -> Snapshot:
        """Load in short transactions. If removals keep interfering, load in a single one."""
        with self._lock, self._database.share_connection(), translate_decode_errors():
            for _ in range(2):
                with suppress(StaleItemError):
                    return self._load_snapshot(faults)
            with self._database.read(), suppress(StaleItemError):
                return self._load_snapshot(faults)
        raise make_damage_error("its items are missing")

    def _load_snapshot(self, faults: set[str]) -> Snapshot:
        database = self._database
        with database.read() as db:
            state = read_state(db)
        if not state.items:
            raise EmptyStoreError(f"The store {database.path} is empty. Add images first.")
        previous = None
        if self._snapshot is not None:
            table = self._snapshot.vector_table
            if table.state == state and table.metric.is_current(state):
                return self._snapshot
            # The file may have been replaced by another store, or rebuilt.
            if (table.state.identity, table.state.settings) == (state.identity, state.settings):
                previous = table
        metric = self._select_metric(state, previous.metric if previous else None, faults)
        table = load_vectors(database, state, metric, previous)
        with database.read() as db:
            if (current_state := check_only_appended(db, state)) != state:
                table = load_vectors(database, current_state, metric, table)
            self._snapshot = Snapshot(database, db, table)
        if table.damaged_block_ids:
            faults.add(_DAMAGED_VECTORS)
        return self._snapshot

    def _select_metric(self, state: StoreState, cached: Metric | None, faults: set[str]) -> Metric:
        settings, stored = Settings.from_json(state.settings), None
        with self._database.read() as db:
            check_only_appended(db, state)
            if cached and cached.is_current(state) and cached.identity == read_metric_identity(db):
                return cached
            try:
                stored = load_metric(db, settings)
            except MetricLoadError as error:
                faults.add(str(error))
        for metric in (stored, cached):
            if metric is not None and metric.is_current(state):
                return metric
        return fit_metric(self._database, settings, state)
