"""Finding a stored file's path, and the row of a path, also after the store has moved."""

import os
import sqlite3
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from ..errors import CbirError
from .database import Database
from .file_identity import FileIdentity, compute_fingerprint, compute_sampled_digest, has_changed
from .rows import Row, verify_row


def path_exists(path: Path) -> bool:
    """Return whether a path is reachable. An unavailable network share does not raise."""
    return os.path.exists(path)  # noqa: PTH110


def make_location_columns(path: Path | None, store_directory: Path) -> dict[str, str | None]:
    """Return the `path`, `home` and `relative` columns that record a path."""
    if path is None:
        return dict.fromkeys(("path", "home", "relative"))
    relative = None
    if path.drive == store_directory.drive:
        relative = os.path.relpath(path, store_directory).replace(os.sep, "/")
    return {"path": str(path), "home": str(store_directory), "relative": relative}


def resolve_path(row: Row, store_directory: Path) -> Path | None:
    """Return a file's current path, which is relative to the store if both have moved."""
    if row["path"] is None:
        return None
    recorded_path = Path(row["path"])
    if row["home"] == str(store_directory) or row["relative"] is None:
        return recorded_path
    moved_path = Path(os.path.normpath(store_directory / row["relative"]))
    if moved_path == recorded_path or not path_exists(moved_path):
        return recorded_path
    if not path_exists(recorded_path) or compute_sampled_digest(moved_path) == row["digest"]:
        return moved_path
    return recorded_path


def make_link_resolver() -> Callable[[Path], Path]:
    """Return a function that resolves the links among a path's directories, once per directory.

    A link to a file counts as a file of its own.
    """
    resolve_directory = cache(os.path.realpath)
    return lambda path: Path(resolve_directory(path.parent), path.name)


def fold_path(path: Path) -> str:
    """Return a key that is equal for paths that differ only in letter case or Unicode form."""
    return unicodedata.normalize("NFC", str(path)).casefold()


def is_other_spelling(path: Path, stored_path: Path) -> bool:
    """Return whether a case-insensitive file system, as on Windows or macOS, equates two paths."""
    with suppress(OSError):
        return fold_path(path) == fold_path(stored_path) and path.samefile(stored_path)
    return False


def find_file_by_path(db: sqlite3.Connection, path: Path, store_directory: Path) -> Row | None:
    """Return the verified row whose current path is `path`."""
    statement = "SELECT * FROM files WHERE path = ? AND home = ?"
    if row := db.execute(statement, [str(path), str(store_directory)]).fetchone():
        return verify_row("files", row)  # The usual case needs no relative path, which is slow.
    rows: list[Row] = db.execute(
        "SELECT * FROM files WHERE path = :path OR (relative = :relative AND home != :home)"
        " ORDER BY home != :home, path != :path",
        make_location_columns(path, store_directory),
    ).fetchall()
    for row in rows:
        if resolve_path(verify_row("files", row), store_directory) == path:
            return row
    return None


def find_unsaved_image(db: sqlite3.Connection, identity: FileIdentity) -> Row | None:
    """Return the verified row of an image that has no file."""
    row = db.execute(
        "SELECT * FROM files WHERE digest = ? AND +path IS NULL"
        " AND coalesce(content_hash = ?, 1) LIMIT 1",
        [identity.digest, identity.content_hash],
    ).fetchone()
    return None if row is None else verify_row("files", row)


def identify_file(database: Database, path: Path) -> tuple[Row | None, bool]:
    """Find the row that describes the file now at `path`, without writing to the store.

    Besides the row at that path, this finds a file that is reached through a linked directory, or
    that has been renamed since it was indexed.

    Parameters
    ----------
    database
        The store's file.
    path
        An absolute path, which need not exist.

    Returns
    -------
    row : Row or None
        The file's row.
    is_replaced : bool
        Whether the row has this path but describes other contents.
    """
    row = None
    # The file may have been deleted since it was opened, or have a name that is not Unicode.
    with suppress(OSError, UnicodeEncodeError):
        str(path).encode()
        with database.read() as db:
            row = find_file_by_path(db, path, database.directory)
        if not path_exists(path) or (row is not None and _has_same_fingerprint(path, row)):
            return row, False
        if row is None and not _has_file_of_size(database, path):
            return None, False
        digest = compute_sampled_digest(path)
        if row is not None and digest == row["digest"]:
            return row, False
        if (moved_row := _find_moved_file(database, path, digest)) is not None:
            return moved_row, False
    return row, row is not None


def _has_same_fingerprint(path: Path, row: Row) -> bool:
    with suppress(CbirError):
        return not path.is_dir() and compute_fingerprint(path) == row["fingerprint"]
    return False


def _has_file_of_size(database: Database, path: Path) -> bool:
    """Use the size prefix of the digests to avoid reading most query files."""
    if path.is_dir():
        return True
    size = path.stat().st_size
    with database.read() as db:
        statement = "SELECT 1 FROM files WHERE digest BETWEEN ? AND ? LIMIT 1"
        return db.execute(statement, [f"{size}:", f"{size};"]).fetchone() is not None


def _find_moved_file(database: Database, path: Path, digest: str) -> Row | None:
    """Return the row with this digest that is `path` by another route, or has left its path."""
    with database.read() as db:
        statement = "SELECT * FROM files WHERE digest = ? AND +path IS NOT NULL"
        rows: list[Row] = db.execute(statement, [digest]).fetchall()
    resolve_links = make_link_resolver()
    vacated_rows = []
    for row in rows:
        stored_path = resolve_path(verify_row("files", row), database.directory) or path
        is_linked = resolve_links(stored_path) == resolve_links(path)
        if is_linked or is_other_spelling(path, stored_path):
            return row
        with suppress(CbirError):
            if not path_exists(stored_path) or has_changed(stored_path, row, sample_only=True):
                vacated_rows.append(row)
    return vacated_rows[0] if len(vacated_rows) == 1 else None
