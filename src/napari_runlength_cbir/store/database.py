"""The SQLite file: creation, validation, connections and transactions."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.resources import files
from pathlib import Path
from threading import local
from typing import NamedTuple

from ..errors import (
    CbirError,
    StoreBusyError,
    StoreDamagedError,
    StoreError,
    StoreReadOnlyError,
)
from ..file_output import create_directory
from ..sqlite_access import ERROR_CAUSES, get_error_code, open_connection
from ..user_directories import get_data_directory
from . import format1
from .lock_waits import ATTEMPT_SECONDS, wait_for_lock
from .rows import Row, insert_row, is_intact, update_row

FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"RLCB")

_DAMAGED = ERROR_CAUSES[sqlite3.SQLITE_CORRUPT]
_NOT_A_STORE = "is not a store. Choose another file"
_READ_ONLY = "is read-only. Copy it to a writable directory to change it"
_ERRORS_BY_CODE: dict[int, tuple[type[StoreError], str]] = {
    **{code: (StoreError, cause) for code, cause in ERROR_CAUSES.items()},
    sqlite3.SQLITE_BUSY: (StoreBusyError, "is busy: another program is using it. Try again"),
    sqlite3.SQLITE_CORRUPT: (StoreDamagedError, _DAMAGED),
    sqlite3.SQLITE_NOTADB: (StoreError, _NOT_A_STORE),
    sqlite3.SQLITE_READONLY: (StoreReadOnlyError, _READ_ONLY),
}


class StoreState(NamedTuple):
    """The columns of the `state` row that identify a revision of the store."""

    settings: str
    revision: int
    items: int
    last_item: int
    removals: int
    identity: str
    key_id: str | None


def get_default_store_path() -> Path:
    """Return the path of the store that is used when none is named."""
    return get_data_directory() / "library.cbir"


def read_state(db: sqlite3.Connection) -> StoreState:
    """Return the verified state row."""
    return StoreState._make(_read_state_row(db)[: len(StoreState._fields)])


def update_state(db: sqlite3.Connection, **changes: str | None) -> None:
    """Set `settings` or `key_id` in the state row."""
    update_row(db, "state", _read_state_row(db), changes)


def read_format_version(db: sqlite3.Connection) -> int:
    """Return the store's format version."""
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def create_schema(db: sqlite3.Connection) -> None:
    """Create the tables of the current format inside the caller's transaction."""
    db.executescript(files(__package__).joinpath("schema.sql").read_text(encoding="utf-8"))
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def make_unicode_error(text: str) -> CbirError:
    """Return the error for text, such as an old file name, that has no UTF-8 encoding."""
    return CbirError(f"{text!r} is not valid Unicode, so a store cannot hold it. Rename it.")


class _ThreadState(local):
    """The connection that one thread's reads share."""

    connection: sqlite3.Connection | None = None
    has_format1_views = False


class Database:
    """A store's file. A connection lasts for one call, so any thread may use this object.

    The journal is SQLite's rollback journal, because the write-ahead log needs shared memory,
    which network shares and read-only directories do not provide. A read transaction therefore
    blocks writers: keep it short, and run no callback inside it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.directory = path.parent
        self.is_closed = False
        self._thread_state = _ThreadState()

    def create_store(self, settings_json: str) -> None:
        """Create an empty store, unless another program has just done so."""
        create_directory(self.directory)
        with self._open_connection("rwc") as db:
            db.execute("PRAGMA page_size = 16384")  # 1 KB signatures waste a quarter of 4 KB pages.
            if self._begin_transaction(db, "BEGIN EXCLUSIVE") == 0:
                create_schema(db)
                insert_row(db, "state", {"settings": settings_json})
            db.execute("COMMIT")

    def validate_file(self) -> int | None:
        """Return the format version, or None if the file is absent or has length 0.

        Raises `StoreError` for anything else that is not a readable store.
        """
        if not os.path.exists(self.path):  # noqa: PTH110
            return None
        if not self.path.is_file():
            raise StoreError(f"{self.path} is a directory or a device. Name a file for the store.")
        with self._open_connection("rw") as db:
            version = self._begin_transaction(db, "BEGIN")
            application_id, page_size, page_count = db.execute(
                "SELECT * FROM pragma_application_id, pragma_page_size, pragma_page_count"
            ).fetchone()
            file_size = self.path.stat().st_size
        if file_size == 0:
            return None
        if application_id != APPLICATION_ID:
            raise StoreError(f"{self.path} {_NOT_A_STORE}.")
        if version > FORMAT_VERSION:
            raise StoreError(
                f"{self.path} has the newer store format {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade napari-runlength-cbir."
            )
        if file_size < page_size * page_count or version < 1:
            raise StoreDamagedError(f"{self.path} {_DAMAGED}.")
        return version

    @contextmanager
    def read(self) -> Iterator[sqlite3.Connection]:
        """Open a read transaction, or join this thread's current transaction.

        A format-1 store is presented through views that have the columns of the current format.
        """
        with self.share_connection() as db, self._translate_errors():
            if db.in_transaction:
                yield db
                return
            is_format1 = self._begin_transaction(db, "BEGIN") == 1
            try:
                if is_format1 != self._thread_state.has_format1_views:
                    (format1.create_views if is_format1 else format1.drop_views)(db)
                    self._thread_state.has_format1_views = is_format1
                yield db
            finally:
                if db.in_transaction:
                    db.execute("COMMIT")  # A rollback would drop the temporary views.

    @contextmanager
    def share_connection(self) -> Iterator[sqlite3.Connection]:
        """Let this thread's reads share one connection, which holds no lock between them."""
        state = self._thread_state
        if state.connection is not None:
            yield state.connection
            return
        with self._open_connection("rw") as db:
            state.connection, state.has_format1_views = db, False
            try:
                yield db
            finally:
                state.connection = None

    @contextmanager
    def write(self, increment_revision: bool = True) -> Iterator[sqlite3.Connection]:
        """Open a write transaction. Only derived data is written without a new revision."""
        with self.lock_exclusively(foreign_keys=True) as db:
            if read_format_version(db) != FORMAT_VERSION:
                raise StoreReadOnlyError(f"{self.path} {_READ_ONLY}: it is still in format 1.")
            yield db
            if increment_revision and db.total_changes:
                db.execute("UPDATE state SET revision = revision + 1")

    @contextmanager
    def lock_exclusively(self, foreign_keys: bool) -> Iterator[sqlite3.Connection]:
        """Open a transaction in any format, and commit it unless the block raises.

        The lock is exclusive from the start, so that all waiting happens before any change.
        """
        with self._open_connection("rw") as db:
            db.execute(f"PRAGMA foreign_keys = {int(foreign_keys)}")
            db.execute("PRAGMA secure_delete = ON")  # Labels and paths can name a patient.
            self._begin_transaction(db, "BEGIN EXCLUSIVE")
            yield db
            db.execute("COMMIT")

    def _begin_transaction(self, db: sqlite3.Connection, statement: str) -> int:
        """Begin a transaction, wait for its lock, and return the format version."""
        return wait_for_lock(partial(_try_begin, db, statement), self.path)

    @contextmanager
    def _open_connection(self, mode: str) -> Iterator[sqlite3.Connection]:
        if self.is_closed:
            raise StoreError(f"{self.path} has been closed. Open it again with Store(path).")
        with self._translate_errors(), open_connection(self.path, mode, ATTEMPT_SECONDS) as db:
            db.row_factory = sqlite3.Row
            yield db

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeEncodeError as error:
            raise make_unicode_error(error.object) from error
        except sqlite3.DatabaseError as error:
            fallback: tuple[type[StoreError], str] = StoreDamagedError, f"is damaged: {error}"
            if str(error).startswith("user-defined function"):  # sqlite3 discards the cause.
                fallback = StoreError, "could not be read: it was interrupted, or has invalid text"
            error_type, cause = _ERRORS_BY_CODE.get(get_error_code(error), fallback)
            raise error_type(f"{self.path} {cause}.") from error


def _try_begin(db: sqlite3.Connection, statement: str) -> int | None:
    """Begin a transaction and return the format version, or None if the file is locked."""
    try:
        db.execute(statement)
        return read_format_version(db)  # A deferred transaction locks at its first read.
    except sqlite3.OperationalError as error:
        if db.in_transaction:
            db.execute("ROLLBACK")
        if get_error_code(error) != sqlite3.SQLITE_BUSY:
            raise
        return None


def _read_state_row(db: sqlite3.Connection) -> Row:
    row: Row | None = db.execute("SELECT * FROM state").fetchone()
    if row is None or not is_intact("state", row):
        raise StoreDamagedError(
            "The store is damaged: its settings (method, version and resolution) fail their "
            "checksum. Restore it from a backup."
        )
    return row
