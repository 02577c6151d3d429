"""Fitting, saving and loading a store's appearance metric."""

import hashlib
import sqlite3
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..search.metric_serialization import MetricLoadError, deserialize_metric, serialize_metric
from ..search.ranker import TrainingSet
from ..search.rankers.appearance import AppearanceRanker, fit_appearance_ranker
from ..search.sampling import sample_uniformly
from ..signatures.method import Signatures
from .database import Database, StoreState
from .item_rows import make_stale_item_error, read_signatures
from .rows import insert_row, is_intact, update_row
from .settings import Settings

MAX_FIT_ITEMS = 20_000
METRIC_VERSION = 1  # Increment when a stored metric embeds differently; stores then refit.


@dataclass(frozen=True, eq=False)
class Metric:
    """An appearance ranker, with the hash of its arrays and the state in which it was fitted."""

    ranker: AppearanceRanker
    identity: str
    item_count: int
    last_item: int

    def is_current(self, state: StoreState) -> bool:
        """Return whether the metric is valid for the store's contents, or needs refitting."""
        if state.items <= MAX_FIT_ITEMS:
            return (self.item_count, self.last_item) == (state.items, state.last_item)
        return self.item_count / 2 < state.items < self.item_count * 2


def save_metric(db: sqlite3.Connection, metric: Metric, replace_damaged: bool) -> None:
    """Store `metric`. If it differs from the stored one, delete the stored vectors too."""
    columns = {"items": metric.item_count, "last_item": metric.last_item}
    if not replace_damaged and read_metric_identity(db) == metric.identity:
        update_row(db, "metric", db.execute("SELECT * FROM metric").fetchone(), columns)
        return
    delete_derived_data(db)
    arrays = serialize_metric(metric.ranker)
    insert_row(
        db,
        "metric",
        {"identity": metric.identity, "version": METRIC_VERSION, "arrays": arrays, **columns},
    )


def delete_derived_data(db: sqlite3.Connection) -> None:
    """Delete the stored metric and search vectors."""
    db.execute("DELETE FROM metric")
    db.execute("DELETE FROM blocks")


def read_metric_identity(db: sqlite3.Connection, version: int = METRIC_VERSION) -> str | None:
    """Return the identity of the metric that the stored vectors were computed with."""
    row = db.execute("SELECT identity FROM metric WHERE version = ?", [version]).fetchone()
    return row[0] if row else None


def load_metric(
    db: sqlite3.Connection, settings: Settings, version: int = METRIC_VERSION
) -> Metric | None:
    """Return the stored metric, or None if there is none of this `version`.

    Raises `MetricLoadError` if it is damaged.
    """
    row = db.execute("SELECT * FROM metric").fetchone()
    if row is not None and not is_intact("metric", row):
        raise MetricLoadError("The stored metric fails its checksum.")
    if row is None or row["version"] != version:
        return None
    ranker = deserialize_metric(settings.layout, row["arrays"])
    return Metric(ranker, row["identity"], row["items"], row["last_item"])


def fit_metric(database: Database, settings: Settings, state: StoreState) -> Metric:
    """Fit a metric on the items of `state`, or on a uniform sample of a large store."""
    with database.read() as db:
        rows = db.execute("SELECT id FROM items WHERE id <= ? ORDER BY id", [state.last_item])
        ids = np.fromiter((row[0] for row in rows), np.int64)
        if not len(ids):
            raise make_stale_item_error()
        signatures = read_signatures(db, settings, ids[sample_uniformly(len(ids), MAX_FIT_ITEMS)])
    signatures = signatures[argsort_by_content(signatures)]
    no_labels, groups = np.full(len(signatures), -1), np.arange(len(signatures))
    ranker = fit_appearance_ranker(
        TrainingSet(settings.layout, signatures, no_labels, groups, no_labels)
    )
    hasher = hashlib.sha256(b"".join(array.tobytes() for array in ranker.to_arrays().values()))
    return Metric(ranker, hasher.hexdigest(), state.items, state.last_item)


def argsort_by_content(signatures: Signatures) -> NDArray[np.intp]:
    """Return the order of rows by their bytes, which makes a fit independent of insertion order."""
    rows = np.ascontiguousarray(signatures)
    return np.argsort(rows.view(f"V{rows.strides[0]}").ravel(), kind="stable")
