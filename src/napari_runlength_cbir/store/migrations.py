"""Migration of a format-1 store, in one transaction: a kill at any point leaves format 1."""

import logging
import signal
import sqlite3
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from threading import current_thread, main_thread
from types import FrameType

from ..errors import CancelledError, CbirError, StoreBusyError, StoreReadOnlyError, StoreWarning
from ..images.pseudonyms import load_key
from . import format1
from .database import Database, create_schema, read_format_version, read_state, update_state
from .metric import load_metric
from .rows import encode_ids
from .settings import Settings
from .vectors import find_mismatched_items

_OLD_TABLE_PREFIX = "format1_"
_WRITE_PERMISSION_BITS = 0o222
_MAX_SILENT_BYTES = 50_000_000  # A smaller store migrates in about a second.

_logger = logging.getLogger(__name__)


def migrate_if_writable(database: Database) -> None:
    """Migrate a format-1 store. If that fails, it stays unchanged and can still be searched."""
    if not all(
        path.stat().st_mode & _WRITE_PERMISSION_BITS for path in (database.path, database.directory)
    ):
        return
    try:
        with _propagate_keyboard_interrupt(), database.lock_exclusively(foreign_keys=False) as db:
            if read_format_version(db) == 1:  # Another program may have been first.
                if database.path.stat().st_size > _MAX_SILENT_BYTES:
                    _logger.warning("Migrating %s to store format 2.", database.path.name)
                _convert_tables(db)
                _flag_damaged_signatures(db)
                _reset_settings_if_empty(db)
    except StoreReadOnlyError:
        return
    except StoreBusyError, CancelledError:
        raise
    except CbirError as error:
        message = f"{database.path.name} stays in format 1, and can only be searched. {error}"
        warnings.warn(message, StoreWarning, stacklevel=3)


@contextmanager
def _propagate_keyboard_interrupt() -> Iterator[None]:
    """Restore a `KeyboardInterrupt` that sqlite3 has swallowed inside a user-defined function."""
    if current_thread() is not main_thread() or not callable(
        previous_handler := signal.getsignal(signal.SIGINT)
    ):
        yield
        return
    is_interrupted = False

    def handle_signal(number: int, frame: FrameType | None) -> None:
        nonlocal is_interrupted
        is_interrupted = True
        previous_handler(number, frame)

    signal.signal(signal.SIGINT, handle_signal)
    try:
        yield
    except CbirError:
        if is_interrupted:
            raise KeyboardInterrupt from None
        raise
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def _convert_tables(db: sqlite3.Connection) -> None:
    """Copy each table into the new schema. Dropping the old ones overwrites their pages."""
    format1.register_functions(db, load_key() if format1.has_pseudonyms(db) else None)
    db.execute("PRAGMA legacy_alter_table = ON")  # `signatures` must keep referring to `items`.
    for kind, name in db.execute(
        "SELECT type, name FROM sqlite_schema WHERE type IN ('index', 'trigger') AND sql NOT NULL"
    ).fetchall():
        db.execute(f'DROP {kind} "{name}"')
    for table in format1.CONVERTED_TABLES:
        db.execute(f"ALTER TABLE {table} RENAME TO {_OLD_TABLE_PREFIX}{table}")
    create_schema(db)
    db.execute(
        "INSERT INTO sqlite_sequence SELECT 'files', seq FROM sqlite_sequence WHERE name = ?",
        [f"{_OLD_TABLE_PREFIX}files"],
    )
    for table in format1.CONVERTED_TABLES:
        query = format1.build_query(table, _OLD_TABLE_PREFIX)
        columns = ", ".join(column[0] for column in db.execute(f"{query} LIMIT 0").description)
        db.execute(f"INSERT INTO {table} ({columns}) {query}")
    for table in format1.CONVERTED_TABLES:
        db.execute(f"DROP TABLE {_OLD_TABLE_PREFIX}{table}")
    db.execute("UPDATE state SET revision = revision + 1")


def _flag_damaged_signatures(db: sqlite3.Connection) -> None:
    """Invalidate the checksum of each signature that contradicts its stored search vector.

    Format 1 has no checksums, so without this step earlier damage would acquire a valid one.
    """
    settings = Settings.from_json(read_state(db).settings)
    try:
        metric = load_metric(db, settings, version=1)
    except CbirError:  # It is reported when the store is searched or checked.
        return
    if metric is None:
        return
    for (block_id,) in db.execute("SELECT id FROM blocks").fetchall():
        mismatched_ids = find_mismatched_items(db, settings, metric, block_id)
        if mismatched_ids is not None:
            db.execute(
                "UPDATE items SET signature_checksum = -1"
                " WHERE id IN (SELECT value FROM json_each(?))",
                [encode_ids(mismatched_ids)],
            )
        else:  # The block itself is damaged.
            db.execute("UPDATE blocks SET checksum = -1 WHERE id = ?", [block_id])


def _reset_settings_if_empty(db: sqlite3.Connection) -> None:
    state = read_state(db)
    settings = Settings.from_json(state.settings)
    if not state.items and settings.kind is not None:
        update_state(db, settings=replace(settings, kind=None, resolution=None).to_json())
