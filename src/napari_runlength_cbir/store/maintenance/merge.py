"""Copying the files, regions and labels of other stores into one store."""

import sqlite3
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from ...concurrency import ProgressCallback, raise_if_cancelled, validate_callbacks
from ...errors import (
    ArgumentError,
    CancelledError,
    ChangedFileError,
    StoreNotFoundError,
    StoreSettingsError,
)
from ...file_output import StrPath
from ...images.pseudonyms import find_key
from ..database import Database, read_state, update_state
from ..file_identity import FileIdentity
from ..file_locations import (
    find_file_by_path,
    find_unsaved_image,
    make_link_resolver,
    path_exists,
    resolve_path,
)
from ..indexing.job_builder import coerce_paths
from ..indexing.jobs import Spool
from ..indexing.label_writer import has_pseudonyms
from ..indexing.writer import adopt_settings
from ..label_rules import HEADER
from ..lock_waits import monitor_lock_waits
from ..report import AddReport, Failure, format_names
from ..rows import Row, verify_row
from ..session import StoreSession
from ..settings import Settings
from .merge_source import SourceFile, read_source_file, verify_format1_signatures
from .merge_writer import write_merged_file
from .rekeying import derive_cases

_MAX_BATCH_FILES = 200
_MAX_BATCH_BYTES = 16_000_000  # of signatures


@dataclass(frozen=True)
class StoreMerger:
    """The part of `Store` that merges other stores into it."""

    session: StoreSession

    def merge(
        self,
        others: StrPath | Iterable[StrPath],
        progress: ProgressCallback | None = None,
        *,
        stop: Event | None = None,
    ) -> AddReport:
        """Copy the files, regions and labels that this store lacks. Its own labels prevail.

        Parameters
        ----------
        others
            Stores with the same settings, which an empty store adopts. They are not changed.
        progress, stop
            Called with (completed, total, description); once set, only finished files are kept.

        Returns
        -------
        AddReport
            The outcome for each file. The notes list conflicting labels and differing keys.
        """
        progress, report = validate_callbacks(progress, stop), AddReport()
        database = self.session.database
        with monitor_lock_waits(progress, stop):
            try:
                sources = [Database(path) for path in coerce_paths("others", others)]
                _check_sources(database, sources)
                for source in sources:
                    with source.share_connection():
                        verify_format1_signatures(source, stop)
                        _Merge(database, source, report, progress, stop).copy_files()
            except CancelledError:
                report.cancelled = True
            self.session.finish_update(report)
        return report


def _check_sources(target: Database, sources: list[Database]) -> None:
    """Reject incompatible stores before anything is copied."""
    expected = None
    for database in (target, *sources):
        if database.validate_file() is None:
            raise StoreNotFoundError(f"There is no store at {database.path}.")
        if database is not target and database.path.samefile(target.path):
            raise ArgumentError(f"{target.path} cannot be merged into itself.")
        with database.read() as db:
            state = read_state(db)
        if state.items:
            settings = Settings.from_json(state.settings)
            expected = expected or settings
            if settings.version != settings.extractor.method.version:
                raise StoreSettingsError(f"{database.path} has another version of its method.")
            if differences := settings.describe_differences(expected):
                raise StoreSettingsError(f"{database.path} cannot be merged: {differences}.")


@dataclass
class _Merge:
    """The merge of one source store."""

    target: Database
    source: Database
    report: AddReport
    progress: ProgressCallback
    stop: Event | None
    _conflicts: list[str] = field(default_factory=list)
    _copied_pseudonyms: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        with self.source.read() as db:
            self._source_state = read_state(db)
            rows = db.execute("SELECT id, digest FROM files ORDER BY id").fetchall()
            source_key_id = self._source_state.key_id if has_pseudonyms(db) else None
        self._file_ids = [row["id"] for row in rows]
        self._digest_counts = Counter(row["digest"] for row in rows)
        with self.target.read() as db:
            self._key_id = read_state(db).key_id if has_pseudonyms(db) else source_key_id
        self._is_keyed_differently = source_key_id not in (None, self._key_id)
        self._resolve_links = make_link_resolver()

    def copy_files(self) -> None:
        index, total, cases = 0, len(self._file_ids), self._derive_cases()
        try:
            while index < total:
                batch: list[tuple[SourceFile, str | None]] = []
                with closing(Spool()) as spool:
                    while index < total and len(batch) < _MAX_BATCH_FILES:
                        raise_if_cancelled(self.stop)
                        file = read_source_file(self.source, self._file_ids[index], spool)
                        index += 1
                        if file is not None:
                            batch.append((file, cases.get(file.row["id"])))
                            self.progress(index, total, file.row["name"])
                        if spool.byte_count > _MAX_BATCH_BYTES:
                            break
                    self._write_batch(batch)
        finally:
            self._add_notes()

    def _derive_cases(self) -> dict[int, str]:
        """Return the source's cases under the target's key, if that differs and is available."""
        key = find_key(self._key_id or "") if self._is_keyed_differently else None
        return {} if key is None else derive_cases(self.source, key, self.progress, self.stop)

    def _write_batch(self, batch: list[tuple[SourceFile, str | None]]) -> None:
        with self.source.read() as db:
            if read_state(db).settings != self._source_state.settings:
                raise StoreSettingsError(f"{self.source.path} was rebuilt during the merge.")
        report = AddReport()
        with self.target.write() as db:
            adopt_settings(db, Settings.from_json(self._source_state.settings))
            if self._key_id is not None:
                update_state(db, key_id=self._key_id)
            for file, pseudonym in batch:
                row = self._find_same_file(db, file)
                if row is not None and not _is_same_version(row, file.row):
                    reason = "The stores hold different versions of it. Index it again in both."
                    report.failed.append(Failure(file.display_path, ChangedFileError(reason)))
                    continue
                is_added, has_conflict = write_merged_file(
                    db, self.target.directory, file, row, pseudonym
                )
                (report.added if is_added else report.unchanged).append(file.display_path)
                self._conflicts += [file.row["name"]] if has_conflict else []
                if pseudonym is None and file.row["case_name_source"] == HEADER:
                    self._copied_pseudonyms.append(file.row["name"])
        self.report.added += report.added
        self.report.unchanged += report.unchanged
        self.report.failed += report.failed

    def _find_same_file(self, db: sqlite3.Connection, file: SourceFile) -> Row | None:
        """Find a file by its path, or by its contents if that match is unambiguous."""
        if file.path is None:
            return find_unsaved_image(db, FileIdentity.from_row(file.row))
        if (row := find_file_by_path(db, file.path, self.target.directory)) is not None:
            return row
        if self._digest_counts[file.row["digest"]] > 1:
            return None
        statement = "SELECT * FROM files WHERE digest = ? AND +path IS NOT NULL LIMIT 2"
        rows: list[Row] = db.execute(statement, [file.row["digest"]]).fetchall()
        if len(rows) != 1 or not _has_same_contents(verify_row("files", rows[0]), file.row):
            return None
        path: Path = resolve_path(rows[0], self.target.directory) or file.path
        is_copy = (
            path_exists(path)
            and path_exists(file.path)
            and self._resolve_links(path) != self._resolve_links(file.path)
        )
        return None if is_copy else rows[0]

    def _add_notes(self) -> None:
        if self._conflicts:
            self.report.notes.append(
                f"{self.source.path.name} has other labels for {format_names(self._conflicts)}. "
                "This store's are kept."
            )
        if self._is_keyed_differently:
            outcome = "They were derived again from the files, so each patient remains one case."
            if self._copied_pseudonyms:
                outcome = (
                    f"Those of {format_names(self._copied_pseudonyms)} were copied as they are, "
                    "so one patient may now be two cases. To fix that, rebuild with rekey."
                )
            self.report.notes.append(
                f"{self.source.path.name} is keyed differently: its pseudonyms use the key "
                f"{self._source_state.key_id}, and this store's use {self._key_id}. {outcome}"
            )
        elif self._copied_pseudonyms and find_key(self._key_id or "") is None:
            self.report.notes.append(
                f"{self.source.path.name} is keyed differently: its pseudonyms use the key "
                f"{self._key_id}, which this user lacks. To add DICOM files, import that key, or "
                "rebuild with rekey."
            )


def _has_same_contents(first: Row, second: Row) -> bool:
    hashes = {first["content_hash"], second["content_hash"]} - {None}
    return first["digest"] == second["digest"] and len(hashes) <= 1


def _is_same_version(first: Row, second: Row) -> bool:
    return _has_same_contents(first, second) and first["mpp"] == second["mpp"]
