"""The corrected tissue masks with which files were indexed, which reindexing uses again."""

import sqlite3
from collections.abc import Mapping

from .rows import has_table, insert_row, verify_row

_TABLE = "tissue_masks"
_SCHEMA = f"""CREATE TABLE IF NOT EXISTS {_TABLE} (
    file_id INTEGER NOT NULL REFERENCES files ON DELETE CASCADE,
    plane INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    tissue TEXT NOT NULL,
    PRIMARY KEY (file_id, plane)
) STRICT"""


def read_tissue_masks(db: sqlite3.Connection, file_id: int) -> dict[int, str]:
    """Return the encoded mask of each plane of a file that has one."""
    if not has_table(db, _TABLE):
        return {}
    rows = db.execute(f"SELECT * FROM {_TABLE} WHERE file_id = ?", [file_id]).fetchall()
    return {row["plane"]: verify_row(_TABLE, row)["tissue"] for row in rows}


def replace_tissue_masks(db: sqlite3.Connection, file_id: int, masks: Mapping[int, str]) -> None:
    """Replace all the encoded masks of a file, inside the caller's transaction."""
    if masks or has_table(db, _TABLE):
        db.execute(_SCHEMA)
        db.execute(f"DELETE FROM {_TABLE} WHERE file_id = ?", [file_id])
    for plane, mask in masks.items():
        insert_row(db, _TABLE, {"file_id": file_id, "plane": plane, "tissue": mask})
