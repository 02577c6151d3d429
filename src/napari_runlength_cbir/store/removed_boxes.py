"""The boxes of removed tiles and planes, which reindexing the same contents leaves out."""

import sqlite3
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from .rows import has_table, insert_row, verify_row

type PlaneBox = tuple[int, ...]
"""(plane, y, x, height, width), in level-0 pixels."""

_TABLE = "removed_boxes"
_COLUMNS = ("plane", "y", "x", "height", "width")
_SCHEMA = f"""CREATE TABLE IF NOT EXISTS {_TABLE} (
    file_id INTEGER NOT NULL REFERENCES files ON DELETE CASCADE,
    plane INTEGER NOT NULL,
    y INTEGER NOT NULL,
    x INTEGER NOT NULL,
    height INTEGER NOT NULL,
    width INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    PRIMARY KEY (file_id, plane, y, x, height, width) ON CONFLICT IGNORE
) STRICT"""


def add_removed_boxes(db: sqlite3.Connection, file_id: int, boxes: Sequence[PlaneBox]) -> None:
    """Record `boxes` of a file, inside the caller's transaction."""
    if boxes:
        db.execute(_SCHEMA)
    for box in boxes:
        insert_row(db, _TABLE, {"file_id": file_id, **dict(zip(_COLUMNS, box, strict=True))})


def clear_removed_boxes(db: sqlite3.Connection, file_id: int) -> None:
    """Delete the boxes of a file, inside the caller's transaction."""
    if has_table(db, _TABLE):
        db.execute(f"DELETE FROM {_TABLE} WHERE file_id = ?", [file_id])


def read_removed_boxes(db: sqlite3.Connection, file_id: int) -> list[PlaneBox]:
    """Return the recorded boxes of a file."""
    if not has_table(db, _TABLE):
        return []
    rows = db.execute(f"SELECT * FROM {_TABLE} WHERE file_id = ?", [file_id]).fetchall()
    return [tuple(map(verify_row(_TABLE, row).__getitem__, _COLUMNS)) for row in rows]


def find_covered_boxes(
    batches: Iterable[Sequence[PlaneBox]], removed: Sequence[PlaneBox]
) -> set[PlaneBox]:
    """Return the boxes of which `removed` covers over half. A batch lies close on one plane."""
    removed_array = np.array(removed)
    covered: set[PlaneBox] = set()
    for batch in batches if removed else ():
        boxes = np.array(batch)
        origin, end = boxes[:, 1:3].min(axis=0), (boxes[:, 1:3] + boxes[:, 3:]).max(axis=0)
        bounds = np.r_[boxes[0, 0], origin, end - origin][None]
        nearby = removed_array[_compute_overlaps(bounds, removed_array)[0] > 0]
        is_covered = 2 * _compute_overlaps(boxes, nearby).sum(axis=1) > boxes[:, 3:].prod(axis=1)
        covered.update(map(tuple, boxes[is_covered].tolist()))
    return covered


def _compute_overlaps(first: NDArray[np.int64], second: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the (n, m) intersection areas of (n, 5) and (m, 5) plane boxes."""
    first = first[:, None]
    starts = np.maximum(first[..., 1:3], second[:, 1:3])
    ends = np.minimum(first[..., 1:3] + first[..., 3:], second[:, 1:3] + second[:, 3:])
    return np.asarray((ends - starts).clip(0).prod(axis=2) * (first[..., 0] == second[:, 0]))
