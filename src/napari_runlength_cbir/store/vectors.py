"""Search vectors: stored in blocks, and held in memory as one array."""

import sqlite3
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import StoreDamagedError
from ..search.lower_bound_index import LowerBoundIndex
from ..search.metric_learning import LearnedMetric
from .catalog import Ids
from .database import Database, StoreState, read_state
from .item_rows import make_stale_item_error, read_signatures
from .metric import Metric, read_metric_identity
from .rows import Row, insert_row, is_intact, make_damage_error, verify_row
from .settings import Settings

BLOCK_SIZE = 4096  # item ids per block, as in the schema's trigger
_ID_DTYPE = np.dtype("<i8")
_RELATIVE_TOLERANCE = 1e-3  # Another BLAS library rounds an embedding differently.


class VectorRows(NamedTuple):
    """The (items,) ids and file ids, and the (items, dimensions) vectors, in order of id."""

    item_ids: Ids
    file_ids: Ids
    vectors: NDArray[Any]

    def slice_rows(self, start: int, stop: int) -> VectorRows:
        """Return a view of a range of items."""
        return VectorRows(*(array[start:stop] for array in self))


@dataclass(frozen=True, eq=False)
class VectorTable:
    """The search vectors of one state of a store.

    The buffers have spare capacity that a later state fills, so adding to a large store copies
    nothing, and a running query still sees only its own rows.

    Attributes
    ----------
    damaged_block_ids
        The stored blocks that failed their checksum, and were recomputed from the signatures.
    """

    metric: Metric
    state: StoreState
    buffers: VectorRows
    lower_bound_index: LowerBoundIndex | None
    damaged_block_ids: set[int]

    @property
    def rows(self) -> VectorRows:
        """The filled part of the buffers."""
        return self.buffers.slice_rows(0, self.state.items)

    def save_blocks(self, db: sqlite3.Connection) -> None:
        """Write the blocks that the store lacks, and replace the damaged ones."""
        db.executemany("DELETE FROM blocks WHERE id = ?", zip(self.damaged_block_ids))
        stored_ids = {row[0] for row in db.execute("SELECT id FROM blocks")}
        rows = self.rows
        first_ids = np.arange(self.state.last_item // BLOCK_SIZE + 2) * BLOCK_SIZE
        offsets = np.searchsorted(rows.item_ids, first_ids)
        for block_id in np.flatnonzero(np.diff(offsets)).tolist():
            if block_id not in stored_ids:
                block = rows.slice_rows(offsets[block_id], offsets[block_id + 1])
                columns = {name: array.tobytes() for name, array in block._asdict().items()}
                insert_row(db, "blocks", {"id": block_id, **columns})


def check_only_appended(db: sqlite3.Connection, state: StoreState) -> StoreState:
    """Return the current state; raise `StaleItemError` if an item of `state` has been removed."""
    current_state = read_state(db)
    if (current_state.identity, current_state.removals) != (state.identity, state.removals):
        raise make_stale_item_error()
    return current_state


def load_vectors(
    database: Database, state: StoreState, metric: Metric, previous: VectorTable | None
) -> VectorTable:
    """Extend `previous` if it is still valid, else load every block, each in its own transaction.

    Items without a valid stored block are embedded from their signatures.
    """
    settings = Settings.from_json(state.settings)
    example = metric.ranker.embed_signatures(np.ones((1, len(settings.layout.names)), np.float32))
    if (
        previous is not None
        and (previous.metric.identity, previous.state.removals) == (metric.identity, state.removals)
        and previous.state.items <= state.items <= len(previous.buffers.item_ids)
    ):
        buffers, index = previous.buffers, previous.lower_bound_index
        row_count, last_loaded_id = previous.state.items, previous.state.last_item
        damaged_ids = set(previous.damaged_block_ids)
    else:
        capacity = 2 * state.items  # Pages that are never written take no memory.
        vectors = np.empty((capacity, example.shape[1]), example.dtype)
        buffers = VectorRows(np.empty(capacity, _ID_DTYPE), np.empty(capacity, _ID_DTYPE), vectors)
        index = LowerBoundIndex(capacity) if isinstance(metric.ranker, LearnedMetric) else None
        row_count, last_loaded_id, damaged_ids = 0, 0, set()
    for block_id in range((last_loaded_id + 1) // BLOCK_SIZE, state.last_item // BLOCK_SIZE + 1):
        with database.read() as db:
            check_only_appended(db, state)
            is_usable = read_metric_identity(db) == metric.identity
            row = _read_block_row(db, block_id) if is_usable else None
            block = None if row is None else _decode_block(row, example)
            if block is None:
                damaged_ids |= set() if row is None else {block_id}
                block = _embed_block(db, settings, metric, block_id)
        if block is not None:
            bounds = np.searchsorted(block.item_ids, [last_loaded_id, state.last_item], "right")
            for buffer, array in zip(buffers, block.slice_rows(*bounds), strict=True):
                buffer[row_count : row_count + len(array)] = array
            row_count += int(bounds[1] - bounds[0])
    if row_count != state.items:
        raise make_damage_error(f"it has {row_count:,} items, but records {state.items:,}")
    return VectorTable(metric, state, buffers, index, damaged_ids)


def find_mismatched_items(
    db: sqlite3.Connection, settings: Settings, metric: Metric, block_id: int
) -> Ids | None:
    """Return the ids of a block's items whose signature does not yield their stored vector.

    The result is None if the block as a whole is invalid.
    """
    if (row := _read_block_row(db, block_id)) is None:
        return np.empty(0, np.int64)
    try:
        with np.errstate(all="ignore"):  # Damaged values can overflow.
            expected = _embed_block(db, settings, metric, block_id)
    except StoreDamagedError:
        return None
    stored = expected and _decode_block(row, expected.vectors)
    if not (
        expected and stored and all(map(np.array_equal, expected[:2], stored[:2], strict=True))
    ):
        return None
    vectors = stored.vectors.astype(np.float64)
    tolerance = _RELATIVE_TOLERANCE * np.abs(vectors).max()
    is_mismatched = ~(np.abs(vectors - expected.vectors) <= tolerance).all(axis=1)
    if is_mismatched.all() and len(is_mismatched) > 1:
        return None
    return np.compress(is_mismatched, expected.item_ids)


def _read_block_row(db: sqlite3.Connection, block_id: int) -> Row | None:
    row: Row | None = db.execute("SELECT * FROM blocks WHERE id = ?", [block_id]).fetchone()
    return row


def _decode_block(row: Row, example: NDArray[Any]) -> VectorRows | None:
    """Return a stored block's arrays, with vectors like `example`'s, or None if it is damaged."""
    count = len(row["item_ids"]) // _ID_DTYPE.itemsize
    expected_sizes = [count * size for size in (*[_ID_DTYPE.itemsize] * 2, example[0].nbytes)]
    sizes = [len(row[name]) for name in VectorRows._fields]
    if sizes != expected_sizes or not count or not is_intact("blocks", row):
        return None
    return VectorRows(
        np.frombuffer(row["item_ids"], _ID_DTYPE),
        np.frombuffer(row["file_ids"], _ID_DTYPE),
        np.frombuffer(row["vectors"], example.dtype).reshape(count, -1),
    )


def _embed_block(
    db: sqlite3.Connection, settings: Settings, metric: Metric, block_id: int
) -> VectorRows | None:
    """Compute a block from the signatures. Return None if it has no items."""
    rows = db.execute(
        "SELECT id, file_id, plane, y, x, height, width, checksum FROM items"
        " WHERE id BETWEEN ? AND ? ORDER BY id",
        [block_id * BLOCK_SIZE, (block_id + 1) * BLOCK_SIZE - 1],
    ).fetchall()
    if not rows:
        return None
    item_ids, file_ids = np.array([verify_row("items", row)[:2] for row in rows], _ID_DTYPE).T
    vectors = metric.ranker.embed_signatures(read_signatures(db, settings, item_ids))
    return VectorRows(item_ids, file_ids, vectors)
