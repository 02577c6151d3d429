"""The rows of a format-1 store, converted to the current format.

The same queries fill the new tables during a migration, and serve as temporary views over a
format-1 store that is read-only or is the source of a merge.
"""

import re
import secrets
import sqlite3
import zlib
from functools import cache, lru_cache
from pathlib import PurePath

from ..errors import CbirError
from ..images.discovery import IMAGE_SUFFIXES
from ..images.pseudonyms import PseudonymKey, load_key
from .label_rules import EDIT, HEADER, TABLE, TABLE_OR_DIRECTORY, make_edit_source
from .rows import CHECKSUM_COLUMNS, compute_checksum

_UNKEYED_PSEUDONYM = re.compile(r"patient-[0-9a-f]{12}")
_NON_DICOM_SUFFIXES = set(IMAGE_SUFFIXES) - {".dcm", ".dicom"}

# A case that merely looks like a pseudonym is not on any DICOM file, and keeps its name.
_PSEUDONYMS = """(SELECT case_name FROM {prefix}files
    WHERE case_name GLOB 'patient-*' AND is_unkeyed_pseudonym(case_name, name))"""

_QUERIES = {
    "state": f"""
        SELECT settings, revision, items, last_item, removals, identity,
            CASE WHEN EXISTS {_PSEUDONYMS} THEN get_key_id() END AS key_id, 0 AS scrub_pending
        FROM {{prefix}}state""",
    "files": f"""
        SELECT id, name, path, home, relative, fingerprint, digest, NULL AS content_hash,
            own_mpp, mpp, CASE WHEN own_mpp != mpp THEN mpp END AS explicit_mpp,
            NULL AS table_mpp, whole, tile,
            CASE WHEN tile = 128 AND EXISTS (SELECT * FROM {{prefix}}planes
                WHERE file_id = f.id AND max(height, width) > 2048) THEN NULL ELSE tile
            END AS requested_tile,
            side, label, infer_source(label, imported_label, path, 0) AS label_source,
            CASE WHEN case_name GLOB 'patient-*' AND case_name IN {_PSEUDONYMS}
                THEN rekey_pseudonym(case_name) ELSE case_name END AS case_name,
            infer_source(case_name, imported_case, path, is_unkeyed_pseudonym(case_name, name))
                AS case_name_source
        FROM {{prefix}}files f""",
    "planes": """
        SELECT p.*, (SELECT mpp FROM {prefix}files WHERE id = p.file_id) AS mpp
        FROM {prefix}planes p""",
    "items": """
        SELECT i.*, coalesce((SELECT crc32(signature) FROM main.signatures WHERE item_id = i.id), 0)
            AS signature_checksum
        FROM {prefix}items i""",
    "regions": f"""
        SELECT item_id, file_id, label, category, mask, outline,
            infer_source(label, imported_label, NULL, 0) AS label_source,
            CASE WHEN mask IS NOT NULL THEN '{TABLE}' WHEN category IS NOT NULL THEN '{EDIT}'
            END AS category_source
        FROM {{prefix}}regions""",
    "metric": "SELECT * FROM {prefix}metric",
    "blocks": "SELECT * FROM {prefix}blocks",
}

CONVERTED_TABLES = tuple(_QUERIES)


def build_query(table: str, prefix: str) -> str:
    """Return the SELECT that converts the format-1 table named `prefix + table`."""
    checksums = ", ".join(
        f"compute_checksum({', '.join(columns)}) AS {checksum}"
        for checksum, columns in CHECKSUM_COLUMNS[table].items()
    )
    return f"SELECT *, {checksums} FROM ({_QUERIES[table].format(prefix=prefix)})"


def register_functions(db: sqlite3.Connection, key: PseudonymKey | None = None) -> None:
    """Define the SQL functions that the queries call.

    Without `key`, the user's key is loaded only if a row needs it.
    """
    get_key = cache(lambda: key or _load_key_for_reading())

    @lru_cache(maxsize=4096)
    def hide_cell(cell: str) -> str:
        return make_edit_source(cell, get_key())

    def infer_source(
        value: str | None, imported: str | None, path: str | None, is_pseudonym: int
    ) -> str | None:
        if imported is None:
            return HEADER if is_pseudonym else None if value is None else EDIT
        if imported != value or is_pseudonym:
            return hide_cell(imported)
        return TABLE_OR_DIRECTORY if path and value in PurePath(path).parts[-3:-1] else TABLE

    db.create_function("compute_checksum", -1, compute_checksum)
    db.create_function("crc32", 1, zlib.crc32)
    db.create_function("get_key_id", 0, lambda: get_key().key_id)
    db.create_function("infer_source", 4, infer_source)
    db.create_function("is_unkeyed_pseudonym", 2, _is_unkeyed_pseudonym)
    db.create_function("rekey_pseudonym", 1, lambda case: get_key().compute_pseudonym(case))


def has_pseudonyms(db: sqlite3.Connection) -> bool:
    """Return whether the format-1 store has a pseudonym to re-key."""
    db.create_function("is_unkeyed_pseudonym", 2, _is_unkeyed_pseudonym)
    return bool(db.execute(f"SELECT EXISTS {_PSEUDONYMS.format(prefix='main.')}").fetchone()[0])


def create_views(db: sqlite3.Connection) -> None:
    """Shadow each format-1 table with a temporary view in the current format."""
    register_functions(db)
    for table in CONVERTED_TABLES:
        db.execute(f"CREATE TEMP VIEW {table} AS {build_query(table, 'main.')}")


def drop_views(db: sqlite3.Connection) -> None:
    """Undo `create_views`, after another program has migrated the store."""
    for table in CONVERTED_TABLES:
        db.execute(f"DROP VIEW temp.{table}")


def _is_unkeyed_pseudonym(case: str | None, file_name: str) -> bool:
    if case is None or not _UNKEYED_PSEUDONYM.fullmatch(case):
        return False
    return PurePath(file_name).suffix.lower() not in _NON_DICOM_SUFFIXES


def _load_key_for_reading() -> PseudonymKey:
    """Return the user's key or, where none can be saved, one that lasts for this process."""
    try:
        return load_key()
    except CbirError:
        return _get_process_key()


@cache
def _get_process_key() -> PseudonymKey:
    return PseudonymKey(secrets.token_bytes(32))
