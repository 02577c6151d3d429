"""Writing one file of another store, inside the caller's transaction."""

import sqlite3
from pathlib import Path
from typing import Any

from ..file_locations import make_location_columns, path_exists, resolve_path
from ..indexing.writer import insert_items, replace_plane
from ..item_rows import get_box, read_region_rows
from ..label_rules import StoredLabel
from ..removed_boxes import add_removed_boxes, clear_removed_boxes
from ..rows import Columns, Row, insert_row, update_row, verify_row
from ..tissue_masks import replace_tissue_masks
from .merge_source import SourceFile

_TILING_COLUMNS = ("whole", "tile", "requested_tile", "side")
_REGION_COLUMNS = ("label", "category", "label_source", "category_source", "mask", "outline")


def write_merged_file(
    db: sqlite3.Connection,
    store_directory: Path,
    file: SourceFile,
    stored_row: Row | None,
    pseudonym: str | None,
) -> tuple[bool, bool]:
    """Add what the store lacks of a file.

    Parameters
    ----------
    db
        A connection in a write transaction.
    store_directory
        The directory of the receiving store.
    file
        The source store's rows.
    stored_row
        The receiving store's row for the same file, if it has one.
    pseudonym
        Replaces the source's case, if given.

    Returns
    -------
    is_added : bool
        Whether any item was added.
    has_conflict : bool
        Whether the stores disagree on a label, case or category.
    """
    columns = dict(file.row) | make_location_columns(file.path, store_directory)
    columns["case_name"] = pseudonym or columns["case_name"]
    del columns["id"]
    adds_items = bool(file.items) and not (stored_row and stored_row["whole"])
    has_conflict = False
    if stored_row is None:
        file_id = insert_row(db, "files", columns)
    else:
        file_id = stored_row["id"]
        changes, has_conflict = _fill_blanks(stored_row, columns, ("label", "case_name"))
        if adds_items:
            changes |= {name: columns[name] for name in _TILING_COLUMNS}
            db.execute(  # Some planes of a stack can remain after others were removed.
                "DELETE FROM items WHERE file_id = ?1"
                " AND id NOT IN (SELECT item_id FROM regions WHERE file_id = ?1)",
                [file_id],
            )
        stored_path = resolve_path(stored_row, store_directory)
        if stored_path and file.path and not path_exists(stored_path) and path_exists(file.path):
            changes |= {name: columns[name] for name in ("name", "path", "home", "relative")}
        update_row(db, "files", stored_row, changes)
    _merge_planes(db, file_id, file.planes)
    if adds_items:
        replace_tissue_masks(db, file_id, file.tissue_masks)
        clear_removed_boxes(db, file_id)
        add_removed_boxes(db, file_id, file.removed_boxes)
        for batch in file.items:
            insert_items(db, file_id, batch.plane, batch.boxes, batch.read_signatures())
    adds_regions, has_region_conflict = _merge_regions(db, file_id, file.regions)
    return adds_items or adds_regions, has_conflict or has_region_conflict


def _fill_blanks(row: Row, source: Columns, names: tuple[str, ...]) -> tuple[dict[str, Any], bool]:
    """Return the changes that fill a row's blanks, and whether any other value differs."""
    changes: dict[str, Any] = {}
    has_conflict = False
    for name in names:
        stored = StoredLabel.from_row(row, name)
        if source[name] in (None, stored.value):
            continue
        if stored.value is None and not stored.is_edited:  # Cleared text must not return.
            changes |= StoredLabel(source[name], source[f"{name}_source"]).to_columns(name)
        else:
            has_conflict = True
    return changes, has_conflict


def _merge_planes(db: sqlite3.Connection, file_id: int, planes: list[Row]) -> None:
    rows = db.execute("SELECT * FROM planes WHERE file_id = ?", [file_id]).fetchall()
    stored_planes = {row["plane"]: verify_row("planes", row) for row in rows}
    for plane in planes:
        if (stored := stored_planes.get(plane["plane"])) is None:
            replace_plane(db, dict(plane) | {"file_id": file_id})
        elif outlines := {
            n: plane[n] for n in ("organ", "landmarks") if plane[n] and not stored[n]
        }:
            replace_plane(db, dict(stored) | outlines)


def _merge_regions(
    db: sqlite3.Connection, file_id: int, regions: list[tuple[Row, bytes]]
) -> tuple[bool, bool]:
    stored_regions = {(r["plane"], r["outline"]): r for r in read_region_rows(db, file_id)}
    is_added = has_conflict = False
    for region, signature in regions:
        columns = {name: region[name] for name in _REGION_COLUMNS}
        if (stored := stored_regions.get((region["plane"], region["outline"]))) is None:
            item_id = insert_items(db, file_id, region["plane"], [get_box(region)], signature)
            insert_row(db, "regions", columns | {"item_id": item_id, "file_id": file_id})
            is_added = True
        else:
            changes, differs = _fill_blanks(stored, columns, ("label", "category"))
            update_row(db, "regions", stored, changes)
            has_conflict |= differs
    return is_added, has_conflict
