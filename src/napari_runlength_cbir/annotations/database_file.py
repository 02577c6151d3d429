"""The SQLite file of an annotation database: its schema, transactions and errors."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ..errors import CbirError
from ..file_output import create_directory
from ..sqlite_access import ERROR_CAUSES, get_error_code, open_connection

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"RLAN")
LOCK_TIMEOUT_SECONDS = 2.0

_SCHEMA = """
CREATE TABLE classes (
    position INTEGER PRIMARY KEY,
    id INTEGER NOT NULL UNIQUE,
    value INTEGER NOT NULL,
    name TEXT NOT NULL,
    color INTEGER NOT NULL,  -- 0xRRGGBB
    key TEXT,
    visible INTEGER NOT NULL,
    merged_into INTEGER,
    deleted INTEGER NOT NULL
);
CREATE TABLE images (
    id INTEGER PRIMARY KEY,
    digest TEXT NOT NULL,
    plane INTEGER NOT NULL,
    revision INTEGER NOT NULL,  -- a random number, replaced by each write to the image's objects
    UNIQUE (digest, plane)
);
CREATE TABLE objects (
    id INTEGER NOT NULL UNIQUE,
    image_id INTEGER NOT NULL REFERENCES images,
    checksum INTEGER NOT NULL,  -- of the following columns
    kind TEXT NOT NULL,
    class_id INTEGER NOT NULL,
    paint_order INTEGER NOT NULL,
    predicted INTEGER NOT NULL,
    name TEXT,
    geometry BLOB NOT NULL  -- WKB, (x, y) in level-0 pixels
);
CREATE INDEX objects_by_image ON objects (image_id, class_id, id, checksum);
CREATE TABLE metadata (
    digest TEXT NOT NULL,  -- empty for the database as a whole
    plane INTEGER NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,  -- JSON
    PRIMARY KEY (digest, plane, key)
)
"""

_ERROR_CAUSES = {
    **ERROR_CAUSES,
    sqlite3.SQLITE_NOTADB: "is not an annotation database. Choose another file",
    sqlite3.SQLITE_READONLY: "is read-only",
}


class AnnotationDatabaseError(CbirError):
    """The annotation database cannot be read or written."""


class AnnotationDatabaseBusyError(AnnotationDatabaseError):
    """Another program holds a lock on the annotation database."""


class DatabaseFile:
    """Transactions on the file at `path`, which the first write creates.

    Each transaction has its own connection, so any thread may start one. The journal is SQLite's
    default rollback journal, because the write-ahead log does not work on network shares or
    read-only media.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._must_exist = False

    @contextmanager
    def begin_read(self, timeout: float | None = None) -> Iterator[sqlite3.Connection]:
        """Read one state of the database, waiting at most `timeout` seconds for a lock."""
        if self._must_exist or self.path.exists():
            with self._open_connection("rw", timeout) as connection:
                connection.execute("BEGIN")
                if self._check_format(connection):
                    yield connection
                    return
        with closing(sqlite3.connect(":memory:")) as connection:
            _create_schema(connection)
            yield connection

    @contextmanager
    def begin_write(self, timeout: float | None = None) -> Iterator[sqlite3.Connection]:
        """Write atomically and durably, waiting at most `timeout` seconds for a lock."""
        if not self._must_exist:
            create_directory(self.path.parent)
        with self._open_connection("rw" if self._must_exist else "rwc", timeout) as connection:
            connection.execute("PRAGMA secure_delete = ON")  # A name can identify a patient.
            connection.execute("BEGIN IMMEDIATE")
            if not self._check_format(connection):
                _create_schema(connection)
            yield connection
            connection.execute("COMMIT")
        self._must_exist = True

    def _check_format(self, connection: sqlite3.Connection) -> bool:
        """Return False for an empty file, True for a supported database, and raise otherwise."""
        application_id, version, table_count = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if not (application_id or table_count or self._must_exist):
            return False
        if application_id != APPLICATION_ID:
            raise AnnotationDatabaseError(f"{self.path} {_ERROR_CAUSES[sqlite3.SQLITE_NOTADB]}.")
        if version > FORMAT_VERSION:
            raise AnnotationDatabaseError(
                f"{self.path} has annotation format {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade napari-runlength-cbir."
            )
        self._must_exist = True
        return True

    @contextmanager
    def _open_connection(self, mode: str, timeout: float | None) -> Iterator[sqlite3.Connection]:
        timeout = LOCK_TIMEOUT_SECONDS if timeout is None else timeout
        try:
            with open_connection(self.path, mode, timeout) as connection:
                yield connection
        except sqlite3.DatabaseError as error:
            code = get_error_code(error)
            if code == sqlite3.SQLITE_BUSY:
                message = f"{self.path} is locked by another program."
                raise AnnotationDatabaseBusyError(message) from error
            cause = _ERROR_CAUSES.get(code, f"cannot be used: {error}")
            raise AnnotationDatabaseError(f"{self.path} {cause}.") from error


def _create_schema(connection: sqlite3.Connection) -> None:
    for statement in _SCHEMA.split(";"):
        connection.execute(statement)
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
