"""Connections to SQLite files, and the causes of their errors, for stores and annotations."""

import sqlite3
from contextlib import closing
from pathlib import Path

ERROR_CAUSES = {
    sqlite3.SQLITE_CANTOPEN: (
        "cannot be opened. Check that it exists and that its directory is writable"
    ),
    sqlite3.SQLITE_CORRUPT: "is damaged or truncated. Restore it from a backup",
    sqlite3.SQLITE_FULL: "cannot grow: the disk is full. Free space and try again",
    sqlite3.SQLITE_IOERR: "cannot be accessed: the disk may be full or disconnected",
}
"""For each primary result code, the text that follows the file's path in an error message."""


def open_connection(path: Path, mode: str, timeout: float) -> closing[sqlite3.Connection]:
    """Open a database in autocommit mode.

    Parameters
    ----------
    path
        An absolute path.
    mode
        "rw", or "rwc" to create the file. A read-only file opens with "rw" too, whereas "ro" could
        not roll back the journal that a killed writer left behind.
    timeout
        The seconds that a statement waits for a lock.

    Returns
    -------
    contextlib.closing
        A context manager that yields the connection and closes it.
    """
    # SQLite accepts no host in a URI, so the server of a UNC path goes into the path.
    location = path.as_uri().removeprefix("file:")
    uri = f"file:{'' if location.startswith('///') else '//'}{location}?mode={mode}"
    return closing(sqlite3.connect(uri, timeout=timeout, autocommit=True, uri=True))


def get_error_code(error: sqlite3.Error) -> int:
    """Return the primary result code of `error`, or 0 if SQLite did not raise it."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
