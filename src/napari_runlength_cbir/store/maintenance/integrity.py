"""Verifying a store and its files, in short transactions that do not hold up writers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from ...concurrency import ProgressCallback, raise_if_cancelled, validate_callbacks
from ...errors import CancelledError, CbirError, StoreDamagedError
from ...search.metric_serialization import MetricLoadError
from ..database import Database, read_state
from ..file_identity import has_changed_since_format1, verify_contents
from ..file_locations import path_exists, resolve_path
from ..item_images import decode_overview
from ..item_rows import is_signature_intact
from ..lock_waits import monitor_lock_waits
from ..metric import load_metric, read_metric_identity
from ..rows import CHECKSUM_COLUMNS, OPTIONAL_TABLES, Row, has_table, is_intact
from ..session import StoreSession
from ..settings import Settings
from ..vectors import find_mismatched_items

_BATCH_SIZE = 256  # rows per transaction
_MAX_STRUCTURE_ERRORS = 10  # per table
_RECOMPUTED = "Nothing is lost: the next indexing recomputes it."

_INCONSISTENCIES = {
    "items have no signature": "items WHERE id NOT IN (SELECT item_id FROM signatures)",
    "items lie outside their image": "items i LEFT JOIN planes p USING (file_id, plane)"
    " WHERE p.plane IS NULL OR min(y, x) < 0 OR y + i.height > p.height OR x + i.width > p.width",
    "files have no items": "files f WHERE NOT EXISTS (SELECT * FROM items WHERE file_id = f.id)",
    "regions are filed under another image": "regions r JOIN items i ON id = item_id"
    " WHERE r.file_id != i.file_id",
    "rows refer to a row that is gone": "pragma_foreign_key_check(NULL, 'main')",
    "counts of items are wrong": "state WHERE items != (SELECT count(*) FROM items)",
}


@dataclass(frozen=True)
class StoreChecker:
    """The part of `Store` that verifies it."""

    session: StoreSession

    def check(
        self,
        full: bool = False,
        *,
        progress: ProgressCallback | None = None,
        stop: Event | None = None,
    ) -> dict[str, list[str]]:
        """Verify the store's structure and checksums, and compare its files with the disk.

        Parameters
        ----------
        full
            Hash every file completely. By default, only those whose metadata has changed are.
        progress, stop
            Called with (completed, total, description); once set, `CancelledError` is raised.

        Returns
        -------
        dict
            "damage": a message on each fault in the store. "missing" and "changed": file paths.
        """
        progress, database = validate_callbacks(progress, stop), self.session.database
        with monitor_lock_waits(progress, stop), database.share_connection() as db:
            db.text_factory = lambda data: data.decode(errors="replace")  # Text can be damaged.
            return _Verification(database, full, progress, stop).run_checks()


@dataclass
class _Verification:
    """One run of `check`."""

    database: Database
    full: bool
    progress: ProgressCallback
    stop: Event | None
    damage: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)

    def run_checks(self) -> dict[str, list[str]]:
        stages: list[Callable[[], None]] = [
            self._check_structure,
            self._check_consistency,
            self._check_items,
            self._check_regions,
            self._check_planes,
            self._check_optional_tables,
            self._check_derived_data,
            self._check_files,
        ]
        for index, stage in enumerate(stages):
            self.progress(index, len(stages), "Checking the store")
            try:
                stage()
            except StoreDamagedError as error:
                self.damage.append(str(error))
        damage = list(dict.fromkeys(self.damage))
        return {"damage": damage, "missing": self.missing, "changed": self.changed}

    def _check_structure(self) -> None:
        # `_check_items` reads every page of `signatures`. `sqlite_schema` includes the free list.
        for table in ("sqlite_schema", *self._list_tables()):
            rows = self._fetch_rows(f"PRAGMA main.integrity_check({table})")
            self.damage += [row[0] for row in rows[:_MAX_STRUCTURE_ERRORS] if row[0] != "ok"]

    def _list_tables(self) -> list[str]:
        with self.database.read() as db:
            return [table for table in CHECKSUM_COLUMNS if has_table(db, table)]

    def _check_consistency(self) -> None:
        for description, rows in _INCONSISTENCIES.items():
            if count := self._fetch_rows(f"SELECT count(*) FROM {rows}")[0][0]:
                self.damage.append(f"{count} {description}.")

    def _check_items(self) -> None:
        with self.database.read() as db:
            settings = Settings.from_json(read_state(db).settings)
        size = len(settings.layout.names) * settings.extractor.method.storage_dtype.itemsize
        faults: set[tuple[int, str]] = set()
        source = "items LEFT JOIN signatures ON item_id = id"
        for row in self._scan_rows(source, ("id",), 16 * _BATCH_SIZE):
            if not is_intact("items", row):
                faults.add((row["file_id"], "An item of {} does not match its checksum."))
            if isinstance(row["signature"], bytes) and len(row["signature"]) != size:
                faults.add((row["file_id"], "A signature of {} has the wrong length."))
            elif not is_signature_intact(row["signature"], row["signature_checksum"]):
                faults.add((row["file_id"], "A signature of {} does not match its checksum."))
        for file_id, template in sorted(faults):
            self._report_damage(file_id, template)

    def _check_regions(self) -> None:
        for row in self._scan_rows("regions", ("item_id",)):
            if not is_intact("regions", row):
                self._report_damage(row["file_id"], "A region of {} does not match its checksum.")

    def _check_planes(self) -> None:
        for row in self._scan_rows("planes", ("file_id", "plane")):
            if not is_intact("planes", row, "checksum"):
                self._report_damage(row["file_id"], "A plane of {} does not match its checksum.")
            if not (is_intact("planes", row, "overview_checksum") and _can_decode_overview(row)):
                self._report_damage(row["file_id"], "The store's thumbnail of {} is damaged.")

    def _check_optional_tables(self) -> None:
        for table in sorted(set(OPTIONAL_TABLES).intersection(self._list_tables())):
            for row in self._scan_rows(f"(SELECT rowid AS id, * FROM {table})", ("id",)):
                if not is_intact(table, row):
                    self._report_damage(row["file_id"], f"A row of {table} for {{}} is damaged.")

    def _check_derived_data(self) -> None:
        with self.database.read() as db:
            settings = Settings.from_json(read_state(db).settings)
            try:
                metric = load_metric(db, settings)
            except MetricLoadError as error:
                self.damage.append(f"{error} {_RECOMPUTED}")
                return
        if metric is None or self.damage:  # Damaged signatures cannot verify the vectors.
            return
        for (block_id,) in self._fetch_rows("SELECT id FROM blocks"):
            raise_if_cancelled(self.stop)
            with self.database.read() as db:
                if read_metric_identity(db) != metric.identity:
                    return  # Another program has replaced the metric and the vectors.
                mismatched_ids = find_mismatched_items(db, settings, metric, block_id)
            if mismatched_ids is None or len(mismatched_ids):
                self.damage.append(
                    f"Block {block_id} of search vectors does not match its signatures."
                )

    def _check_files(self) -> None:
        file_count = self._fetch_rows("SELECT count(*) FROM files")[0][0]
        for index, row in enumerate(self._scan_rows("files", ("id",))):
            if not is_intact("files", row):
                template = "The path, pixel size, label or case of {} does not match its checksum."
                self._report_damage(row["id"], template)
            elif (path := resolve_path(row, self.database.directory)) is not None:
                raise_if_cancelled(self.stop)
                self.progress(index, file_count, row["name"])
                if not path_exists(path):
                    self.missing.append(str(path))
                elif self._has_changed(path, row):
                    self.changed.append(str(path))

    def _has_changed(self, path: Path, row: Row) -> bool:
        try:
            if row["content_hash"] is None:
                return has_changed_since_format1(path, row)
            return verify_contents(path, row, self.stop, self.full) is None
        except CancelledError:
            raise
        except CbirError:  # It is no longer readable.
            return True

    def _report_damage(self, file_id: int, template: str) -> None:
        rows = self._fetch_rows("SELECT coalesce(path, name) FROM files WHERE id = ?", file_id)
        self.damage.append(template.format(rows[0][0] if rows else f"file {file_id}"))

    def _fetch_rows(self, statement: str, *parameters: object) -> list[Row]:
        raise_if_cancelled(self.stop)
        with self.database.read() as db:
            return db.execute(statement, parameters).fetchall()

    def _scan_rows(
        self, source: str, key_columns: tuple[str, ...], batch_size: int = _BATCH_SIZE
    ) -> Iterator[Row]:
        """Yield every row of `source` in order of its integer key, one transaction per batch."""
        key, placeholders = ", ".join(key_columns), ", ".join("?" * len(key_columns))
        statement = (
            f"SELECT * FROM {source} WHERE ({key}) > ({placeholders}) ORDER BY {key} LIMIT ?"
        )
        last_key = [-1] * len(key_columns)
        while rows := self._fetch_rows(statement, *last_key, batch_size):
            yield from rows
            next_key = [rows[-1][column] for column in key_columns]
            if not all(isinstance(value, int) for value in next_key) or next_key <= last_key:
                raise StoreDamagedError(f"The rows of {source.split()[0]} are out of order.")
            last_key = next_key


def _can_decode_overview(row: Row) -> bool:
    """Format 1 had no checksums, so an overview may have been damaged before it got one."""
    try:
        decode_overview(row)
    except CbirError:
        return False
    return True
