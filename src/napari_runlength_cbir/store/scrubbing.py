"""Erasing the last copies of replaced text from the store's file.

`PRAGMA secure_delete` overwrites a value when it is replaced. But when SQLite rebalances a B-tree
it can leave a stale copy of a row in the unused part of a page. Rewriting the tables that hold
text overwrites all of their pages.
"""

import time
from contextlib import suppress

from ..errors import CancelledError, StoreError
from .database import Database

_TEXT_TABLES = ("files", "regions")
_PAUSE_FACTOR = 10  # A series of edits spends at most a tenth of its time on scrubbing.


class Scrubber:
    """Runs the scrubs that writes have scheduled in the state row."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._next_due_time = 0.0
        self.has_deferred_scrub = False

    def scrub_if_due(self) -> None:
        """Scrub, unless the last scrub was so recent that a loop of edits would be quadratic."""
        self.has_deferred_scrub = True
        if time.monotonic() >= self._next_due_time:
            self.scrub_now()

    def scrub_now(self) -> None:
        """Scrub if one is scheduled. After a failure it stays scheduled for the next write."""
        self.has_deferred_scrub = False
        with suppress(StoreError, CancelledError):
            with self._database.read() as db:
                if not db.execute("SELECT scrub_pending FROM state").fetchone()[0]:
                    return
            start_time = time.monotonic()
            with self._database.lock_exclusively(foreign_keys=False) as db:
                for table in _TEXT_TABLES:
                    db.execute(f"CREATE TEMP TABLE live_{table} AS SELECT * FROM {table}")
                    db.execute(f"DELETE FROM {table}")
                    db.execute(f"INSERT INTO {table} SELECT * FROM live_{table}")
                db.execute("UPDATE state SET scrub_pending = 0")
            end_time = time.monotonic()
            self._next_due_time = end_time + _PAUSE_FACTOR * (end_time - start_time)
