"""Removing files and items, and relinking moved files."""

import sqlite3
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from threading import Event

from ...concurrency import ProgressCallback, validate_callbacks
from ...errors import CbirError, MissingFileError, StoreWarning
from ...file_output import StrPath
from ..database import Database, read_state, update_state
from ..file_identity import has_changed
from ..file_locations import path_exists, resolve_path
from ..indexing.job_builder import coerce_paths, find_distinct_images
from ..indexing.writer import delete_plane_if_unused
from ..items import Item
from ..label_rules import StoredLabel
from ..lock_waits import monitor_lock_waits
from ..metric import delete_derived_data
from ..relocation import Relocator, list_stored_paths
from ..removed_boxes import add_removed_boxes
from ..report import AddReport, RelinkReport
from ..rows import encode_ids, read_row, schedule_scrub, update_row, verify_row
from ..session import StoreSession
from ..settings import Settings
from .targets import Target, TargetResolver, coerce_targets

_ID_SET = "(SELECT value FROM json_each(?))"
_HAS_OUTLINES = """(EXISTS (SELECT * FROM regions WHERE file_id = files.id) OR EXISTS (
    SELECT * FROM planes WHERE file_id = files.id AND coalesce(organ, landmarks) IS NOT NULL))"""


@dataclass(frozen=True)
class StoreEditor:
    """The part of `Store` that removes items and updates paths."""

    session: StoreSession

    def remove(self, targets: Target | Iterable[Target]) -> int:
        """Remove files or items from the store. The images themselves are not touched.

        A store that becomes empty forgets its kind of pixel and its resolution.

        Parameters
        ----------
        targets
            Paths of files or directories, elements of `files()`, hits or items.

        Returns
        -------
        int
            The number of items that were removed.
        """
        targets, database = coerce_targets(targets), self.session.database
        with database.write() as db:
            old_count = read_state(db).items
            resolver = TargetResolver(db, database.directory)
            _delete_rows(db, *resolver.resolve_targets(targets, skip_missing=True))
            state = read_state(db)
            if old_count and not state.items:
                settings = replace(
                    Settings.from_json(state.settings),
                    kind=None,
                    resolution=self.session.requested_resolution,
                )
                update_state(db, settings=settings.to_json(), key_id=None)
                delete_derived_data(db)
        self._finish_removal()
        return old_count - state.items

    def relink(
        self,
        paths: StrPath | Iterable[StrPath] = (),
        *,
        progress: ProgressCallback | None = None,
        stop: Event | None = None,
    ) -> RelinkReport:
        """Find moved and renamed files by their contents.

        Parameters
        ----------
        paths
            The directories or files to search. Files that moved with the store need none.
        progress, stop
            Called with (completed, total, description); once set, `CancelledError` is raised.

        Returns
        -------
        RelinkReport
            The files that were found, and those that are still missing.
        """
        progress, database = validate_callbacks(progress, stop), self.session.database
        search_paths = coerce_paths("paths", paths)
        for path in search_paths:
            if not path_exists(path):
                raise MissingFileError(f"There is no directory {path}. Check its drive too.")
        with monitor_lock_waits(progress, stop):
            with database.read() as db:
                statement = "SELECT path, home, relative, digest FROM files WHERE home != ?"
                rows = db.execute(statement, [str(database.directory)]).fetchall()
            moved_paths = filter(None, (resolve_path(row, database.directory) for row in rows))
            candidates: list[Path] = sorted({*moved_paths, *find_distinct_images(search_paths)})
            removed_copies = _remove_unlabelled_copies(database, set(candidates))
            relocator = Relocator(database, progress, stop)
            relocator.reconcile_paths(candidates)
            if removed_copies:
                self._finish_removal()
            self.session.scrubber.scrub_now()
            missing = [path for path in list_stored_paths(database) if not path_exists(path)]
        return RelinkReport(relocator.relinked, missing)

    def _finish_removal(self) -> None:
        self.session.finish_update(report := AddReport())
        for message in report.notes + [failure.reason for failure in report.failed]:
            warnings.warn(message, StoreWarning, stacklevel=4)


def _remove_unlabelled_copies(database: Database, candidates: set[Path]) -> int:
    """Free the path of each missing file's only copy, if that is stored without any user data.

    A file is stored twice if it was copied, indexed and then deleted, or renamed in format 1.
    """
    with database.read() as db:
        rows = db.execute(
            f"SELECT *, {_HAS_OUTLINES} AS has_outlines"
            " FROM files WHERE digest IN (SELECT digest FROM files WHERE path IS NOT NULL"
            " GROUP BY digest HAVING count(*) = 2) ORDER BY digest, id"
        ).fetchall()
    copies = []
    for _, group in groupby(rows, itemgetter("digest")):
        paths = {verify_row("files", row): resolve_path(row, database.directory) for row in group}
        present = [(row, path) for row, path in paths.items() if path and path_exists(path)]
        if len(present) != 1:
            continue
        ((copy, path),) = present
        (original,) = paths.keys() - {copy}
        has_other_labels = any(
            copy[column] != original[column]
            and (copy[column] or StoredLabel.from_row(copy, column).is_edited)
            for column in ("label", "case_name")
        )
        is_redundant = not (has_other_labels or copy["has_outlines"]) and all(
            copy[column] == original[column] for column in ("whole", "mpp", "tile")
        )
        with suppress(CbirError):
            if is_redundant and path in candidates and not has_changed(path, original):
                copies.append(copy)
    if not copies:
        return 0
    with database.write() as db:
        # A row that has been edited meanwhile has other checksums, and stays.
        db.executemany(
            "DELETE FROM files WHERE (id, checksum, label_checksum) = (?, ?, ?)"
            f" AND NOT {_HAS_OUTLINES}",
            map(itemgetter("id", "checksum", "label_checksum"), copies),
        )
        schedule_scrub(db)
    return len(copies)


def _delete_rows(db: sqlite3.Connection, file_ids: list[int], items: list[Item]) -> None:
    """Delete files and items, and then each file that has lost its last item."""
    item_ids = encode_ids(item.id for item in items)
    stored_ids = {
        row[0] for row in db.execute(f"SELECT id FROM items WHERE id IN {_ID_SET}", [item_ids])
    }
    for item in items:
        if item.kind != "region" and item.id in stored_ids:
            add_removed_boxes(db, item.file_id, [(item.plane, *item.box)])
    db.execute(f"DELETE FROM files WHERE id IN {_ID_SET}", [encode_ids(file_ids)])
    db.execute(f"DELETE FROM items WHERE id IN {_ID_SET}", [item_ids])
    db.execute(
        f"DELETE FROM files WHERE id IN {_ID_SET}"
        " AND NOT EXISTS (SELECT * FROM items WHERE file_id = files.id)",
        [encode_ids(item.file_id for item in items)],
    )
    for file_id, plane in {(item.file_id, item.plane) for item in items}:
        delete_plane_if_unused(db, file_id, plane)
    for file_id in {i.file_id for i in items if i.kind == "image" and i.id in stored_ids}:
        if (row := read_row(db, "files", file_id)) is not None:
            update_row(db, "files", row, {"whole": 0})
    if db.total_changes:
        schedule_scrub(db)
