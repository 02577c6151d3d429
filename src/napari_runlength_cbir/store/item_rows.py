"""Reading files, items, signatures and contexts from their rows, verifying each checksum."""

import json
import sqlite3
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import StaleItemError, StoreDamagedError
from ..images.regions import Region
from ..images.sample import Box
from ..signatures.method import Signatures
from .file_locations import resolve_path
from .items import Item, ItemKind, StoredFile
from .report import format_names
from .rows import Row, encode_ids, translate_decode_errors, verify_row
from .sample_extraction import AnatomicalContext
from .settings import Settings

type ItemIds = Sequence[int] | NDArray[np.integer]

PLANE_COLUMNS = "file_id, plane, height, width, mpp, organ, landmarks, checksum"
"""The columns of `planes` that its main checksum needs. They omit the large overview."""


def make_stale_item_error() -> StaleItemError:
    """Return the error for an item that has been removed, or that belongs to another store."""
    return StaleItemError("An item is no longer in this store. Search again.")


def get_box(row: Row) -> Box:
    """Return the (y, x, height, width) of an `items` row."""
    return row["y"], row["x"], row["height"], row["width"]


def read_items(
    db: sqlite3.Connection, store_directory: Path, ids: ItemIds, skip_missing: bool = False
) -> list[Item]:
    """Return the items that have these ids, in the same order."""
    rows = db.execute(
        "SELECT i.*, r.item_id AS region_id, r.label, r.category, r.label_checksum"
        " FROM json_each(?) AS requested CROSS JOIN items i ON i.id = requested.value"
        " LEFT JOIN regions r ON r.item_id = i.id ORDER BY requested.key",
        [encode_ids(ids)],
    ).fetchall()
    if len(rows) < len(ids) and not skip_missing:
        raise make_stale_item_error()
    file_ids = [encode_ids({verify_row("items", row)["file_id"] for row in rows})]
    files = {
        row["id"]: (verify_row("files", row), resolve_path(row, store_directory))
        for row in db.execute(
            "SELECT f.* FROM json_each(?) CROSS JOIN files f ON f.id = value", file_ids
        ).fetchall()
    }
    planes = {
        (row["file_id"], row["plane"]): verify_row("planes", row, "checksum")
        for row in db.execute(
            f"SELECT {PLANE_COLUMNS} FROM json_each(?)"
            " CROSS JOIN planes ON file_id = value ->> 0 AND plane = value ->> 1",
            [json.dumps(list({(row["file_id"], row["plane"]) for row in rows}))],
        ).fetchall()
    }
    with translate_decode_errors():
        return [
            _make_item(row, *files[row["file_id"]], planes[row["file_id"], row["plane"]])
            for row in rows
        ]


def check_items_current(
    db: sqlite3.Connection, items: Sequence[Item], skip_missing: bool = False
) -> None:
    """Raise `StaleItemError` unless each item is in this store. Ids alone do not prove that."""
    rows = db.execute(
        "SELECT i.*, name FROM json_each(?) CROSS JOIN items i ON i.id = value"
        " CROSS JOIN files f ON f.id = i.file_id",
        [encode_ids(item.id for item in items)],
    )
    stored = {row["id"]: (row["file_id"], row["name"], get_box(row)) for row in rows}
    for item in items:
        if item.id not in stored:
            if not skip_missing:
                raise make_stale_item_error()
        elif stored[item.id] != (item.file_id, item.name, item.box):
            raise StaleItemError(
                f"The item of {item.name} comes from another store, or its file has been renamed. "
                "Search this store again."
            )


def read_signatures(db: sqlite3.Connection, settings: Settings, ids: ItemIds) -> Signatures:
    """Return the (items, features) signatures of these items, in the same order."""
    return settings.unpack_signatures(read_packed_signatures(db, ids), len(ids))


def read_packed_signatures(db: sqlite3.Connection, ids: ItemIds) -> bytes:
    """Return the concatenated stored signatures of these items."""
    cursor = db.cursor()
    cursor.row_factory = None  # Tuples are faster.
    rows = cursor.execute(
        "SELECT i.file_id, i.signature_checksum, s.signature FROM json_each(?)"
        " CROSS JOIN items i ON i.id = value LEFT JOIN signatures s ON s.item_id = i.id",
        [encode_ids(ids)],
    ).fetchall()
    if len(rows) < len(ids):
        raise make_stale_item_error()
    damaged_file_ids = {
        file_id for file_id, checksum, blob in rows if not is_signature_intact(blob, checksum)
    }
    if damaged_file_ids:
        statement = "SELECT name FROM files WHERE id IN (SELECT value FROM json_each(?))"
        names = [row[0] for row in db.execute(statement, [encode_ids(damaged_file_ids)])]
        raise StoreDamagedError(
            f"The store is damaged: a signature of {format_names(names)} fails its checksum. "
            "Run rebuild to recompute it, remove that file, or restore a backup."
        )
    return b"".join([row[2] for row in rows])


def is_signature_intact(blob: object, checksum: int) -> bool:
    """Return whether a stored signature matches its item's `signature_checksum`."""
    return isinstance(blob, bytes) and zlib.crc32(blob) == checksum


def select_files(db: sqlite3.Connection, containing: str, limit: int | None) -> list[Row]:
    """Return the rows that `Store.files` lists, with their numbers of items and regions."""
    text = containing.casefold()
    # SQLite's LIKE folds the case of ASCII letters only.
    db.create_function("has_text", -1, lambda *cells: any(text in c.casefold() for c in cells if c))
    return db.execute(
        f"""
        SELECT *, (SELECT count(*) FROM items WHERE file_id = f.id) AS items,
            (SELECT count(*) FROM regions WHERE file_id = f.id) AS regions
        FROM files f
        WHERE ?1 OR has_text(name, label, case_name)
            OR id IN (SELECT file_id FROM regions WHERE has_text(label))
        ORDER BY id {"" if limit is None else "DESC"} LIMIT ?2
        """,
        [not text, -1 if limit is None else int(limit)],
    ).fetchall()


def make_stored_file(row: Row, store_directory: Path) -> StoredFile:
    """Convert a row that `select_files` returned."""
    path = resolve_path(verify_row("files", row), store_directory)
    values = (row[column] for column in ("label", "case_name", "mpp", "items", "regions"))
    return StoredFile(row["id"], row["name"], path, *values)


def read_region_rows(db: sqlite3.Connection, file_id: int) -> list[Row]:
    """Return the rows of a file's regions, each with its item's plane and box."""
    rows = db.execute(
        "SELECT r.*, plane, y, x, height, width FROM regions r JOIN items ON id = item_id"
        " WHERE r.file_id = ? ORDER BY item_id",
        [file_id],
    )
    return [verify_row("regions", row) for row in rows.fetchall()]


def read_contexts(db: sqlite3.Connection, file_id: int) -> dict[int, AnatomicalContext]:
    """Return the organ and landmark outlines of each plane of a file that has any."""
    rows = db.execute(
        f"SELECT {PLANE_COLUMNS} FROM planes"
        " WHERE file_id = ? AND (organ IS NOT NULL OR landmarks IS NOT NULL)",
        [file_id],
    )
    contexts = {}
    for row in rows.fetchall():
        verify_row("planes", row, "checksum")
        outlines = (blob and Region.from_bytes(blob) for blob in (row["organ"], row["landmarks"]))
        contexts[row["plane"]] = AnatomicalContext(*outlines)
    return contexts


def read_plane_pixel_sizes(db: sqlite3.Connection, file_id: int) -> dict[int, float]:
    """Return the micrometres per pixel with which each calibrated plane of a file was indexed."""
    statement = f"SELECT {PLANE_COLUMNS} FROM planes WHERE file_id = ? AND mpp IS NOT NULL"
    rows = db.execute(statement, [file_id]).fetchall()
    return {row["plane"]: verify_row("planes", row, "checksum")["mpp"] for row in rows}


def _make_item(row: Row, file: Row, path: Path | None, plane: Row) -> Item:
    box = get_box(row)
    kind: ItemKind = "image" if box[2:] == (plane["height"], plane["width"]) else "tile"
    if row["region_id"] is not None:
        verify_row("regions", row, "label_checksum")
        kind = "region"
    return Item(
        id=row["id"],
        file_id=row["file_id"],
        name=file["name"],
        path=path,
        plane=row["plane"],
        box=box,
        kind=kind,
        label=row["label"] or file["label"],
        case=file["case_name"],
        category=row["category"],
        mpp=plane["mpp"],
    )
