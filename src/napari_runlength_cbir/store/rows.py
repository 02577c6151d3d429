"""Checksummed rows. SQLite detects damage to its own structure, but not to the values in it."""

import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

from ..errors import StoreDamagedError

type Row = sqlite3.Row
type Columns = Mapping[str, Any]

CHECKSUM_COLUMNS: dict[str, dict[str, tuple[str, ...]]] = {
    "state": {"checksum": ("settings", "key_id")},
    "files": {
        "checksum": (
            *("name", "path", "home", "relative", "fingerprint", "digest", "content_hash"),
            *("own_mpp", "mpp", "explicit_mpp", "table_mpp", "whole", "tile", "requested_tile"),
            *("side", "label_source", "case_name_source"),
        ),
        "label_checksum": ("label", "case_name"),
    },
    "planes": {
        "checksum": ("file_id", "plane", "height", "width", "mpp", "organ", "landmarks"),
        "overview_checksum": ("overview",),
    },
    "tissue_masks": {"checksum": ("file_id", "plane", "tissue")},
    "removed_boxes": {"checksum": ("file_id", "plane", "y", "x", "height", "width")},
    "items": {"checksum": ("id", "file_id", "plane", "y", "x", "height", "width")},
    "regions": {
        "checksum": ("item_id", "file_id", "label_source", "category_source", "mask", "outline"),
        "label_checksum": ("label", "category"),
    },
    "metric": {"checksum": ("identity", "version", "items", "last_item", "arrays")},
    "blocks": {"checksum": ("id", "item_ids", "file_ids", "vectors")},
}
"""For each table, the columns that each of its checksums covers. This is part of the format."""

OPTIONAL_TABLES = ("tissue_masks", "removed_boxes")
"""Tables of format 2 that their first row creates. The module of each name defines it."""

_PRIMARY_KEYS = {"files": "id", "regions": "item_id"}
# Replacing a value in one of these columns schedules a scrub, because it can name a patient.
_SENSITIVE_COLUMNS = {"name", "path", "home", "relative", "label", "case_name", "category", "mask"}


def compute_checksum(*values: object) -> int:
    """Return the CRC-32 of the ASCII literal of `values`, each blob replaced by its own CRC-32."""
    literal = ascii([zlib.crc32(value) if type(value) is bytes else value for value in values])
    return zlib.crc32(literal.encode())


def is_intact(table: str, row: Row, *checksums: str) -> bool:
    """Return whether a row matches the named checksums; by default, all of its table's."""
    covered_columns = CHECKSUM_COLUMNS[table]
    for checksum in checksums or covered_columns:
        if row[checksum] != compute_checksum(*map(row.__getitem__, covered_columns[checksum])):
            return False
    return True


def verify_row(table: str, row: Row, *checksums: str) -> Row:
    """Return `row`, or raise `StoreDamagedError` unless it `is_intact`."""
    if not is_intact(table, row, *checksums):
        raise make_damage_error(f"a row of its {table} table fails its checksum")
    return row


def make_damage_error(cause: str) -> StoreDamagedError:
    """Return the error for damaged data, with `cause` and the remedies."""
    return StoreDamagedError(
        f"The store is damaged: {cause}. Restore a backup, or run check to list the affected "
        "files, then remove and add them again."
    )


@contextmanager
def translate_decode_errors() -> Iterator[None]:
    """Raise `StoreDamagedError` for stored values that cannot be decoded."""
    try:
        yield
    except (LookupError, OSError, TypeError, ValueError) as error:
        raise make_damage_error("its rows are inconsistent") from error


def insert_row(db: sqlite3.Connection, table: str, columns: Columns) -> int:
    """Insert a row with its checksums, and return its rowid. Omitted columns are NULL."""
    values = _add_checksums(table, columns)
    statement = _build_insert_statement(table, tuple(values))
    return db.execute(statement, tuple(values.values())).lastrowid or 0


def update_row(db: sqlite3.Connection, table: str, row: Row, changes: Columns) -> bool:
    """Apply `changes` to a complete row that was read in the current transaction.

    The row is verified first, so that damage never acquires a valid checksum. Return whether any
    value differed.
    """
    changes = {name: value for name, value in changes.items() if row[name] != value}
    if not changes:
        return False
    values = _add_checksums(table, dict(verify_row(table, row)) | changes)
    assignments = ", ".join(f"{name} = :{name}" for name in (*changes, *CHECKSUM_COLUMNS[table]))
    condition = f" WHERE {key} = :{key}" if (key := _PRIMARY_KEYS.get(table)) else ""
    db.execute(f"UPDATE {table} SET {assignments}{condition}", values)
    if any(row[name] is not None for name in changes.keys() & _SENSITIVE_COLUMNS):
        schedule_scrub(db)
    return True


def has_table(db: sqlite3.Connection, table: str) -> bool:
    """Return whether `table` exists, which only one of `OPTIONAL_TABLES` may not."""
    statement = "SELECT 1 FROM main.sqlite_schema WHERE name = ?"
    return db.execute(statement, [table]).fetchone() is not None


def schedule_scrub(db: sqlite3.Connection) -> None:
    """Record that text was replaced or deleted. See `scrubbing`."""
    db.execute("UPDATE state SET scrub_pending = 1 WHERE NOT scrub_pending")


def read_row(db: sqlite3.Connection, table: str, row_id: int | None) -> Row | None:
    """Return the verified row of `files` or `regions` that has this id, if there is one."""
    statement = f"SELECT * FROM {table} WHERE {_PRIMARY_KEYS[table]} = ?"
    row = db.execute(statement, [row_id]).fetchone()
    return None if row is None else verify_row(table, row)


def encode_ids(ids: Iterable[Any]) -> str:
    """Encode ids for `json_each(?)`, which accepts more values than SQLite has parameters."""
    return json.dumps([int(row_id) for row_id in ids])


@cache
def _build_insert_statement(table: str, names: tuple[str, ...]) -> str:
    return f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"


def _add_checksums(table: str, columns: Columns) -> dict[str, Any]:
    """Return `columns`, converted to the types that SQLite will return, and their checksums."""
    values = dict(columns)
    for name, value in columns.items():
        if value is not None and name.endswith("mpp"):
            values[name] = float(value)
        elif hasattr(value, "__index__"):  # bool, or a NumPy integer
            values[name] = int(value)
        elif isinstance(value, str):
            values[name] = str(value)
    for checksum, names in CHECKSUM_COLUMNS[table].items():
        values[checksum] = compute_checksum(*map(values.get, names))
    return values
