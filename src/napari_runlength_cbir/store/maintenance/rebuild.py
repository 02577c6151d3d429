"""Recomputing stored signatures: at another pixel size, resolution, tile size or method."""

import sqlite3
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event

from ...annotations.database import AnnotationDatabase
from ...concurrency import ProgressCallback, validate_callbacks
from ...errors import ArgumentError, CancelledError, CbirError, MissingFileError, StoreBusyError
from ..database import Database, read_state, update_state
from ..file_locations import path_exists, resolve_path
from ..indexing.batch_writer import run_indexing
from ..indexing.job_builder import check_executor, validate_tile_size
from ..indexing.jobs import Calibration, ExtractedFile, IndexingJob, Spool
from ..indexing.label_writer import assign_pseudonym
from ..indexing.mask_selection import load_tissue_masks
from ..indexing.pipeline import IndexingPipeline
from ..indexing.planner import IndexingPlan
from ..indexing.writer import write_file
from ..lock_waits import monitor_lock_waits
from ..metric import delete_derived_data
from ..relocation import list_stored_paths, reconcile_added_paths
from ..report import REPLACED_NOTE, AddReport, Failure, format_names
from ..rows import Row, read_row, verify_row
from ..session import StoreSession
from ..settings import Settings, get_default_resolution, validate_pixel_size
from .rekeying import read_pseudonyms, rename_assigned_pseudonyms
from .targets import Target, TargetResolver, coerce_targets

_UNUSED_MPP_NOTE = "The stored pixel size of {} was kept. To change it, use recalibrate."


@dataclass(frozen=True)
class StoreRebuilder:
    """The part of `Store` that recomputes signatures. Labels, cases and regions are kept."""

    session: StoreSession

    def recalibrate(
        self,
        targets: Target | Iterable[Target],
        mpp: float,
        *,
        progress: ProgressCallback | None = None,
        stop: Event | None = None,
    ) -> AddReport:
        """Set the pixel size of stored files, overriding their headers, and reindex them.

        In an uncalibrated store, the pixel size is recorded for a later `rebuild`.

        Parameters
        ----------
        targets
            Paths of files or directories, elements of `files()`, or items, which name their files.
        mpp
            Micrometres per level-0 pixel.
        progress, stop
            Called with (completed, total, description); once set, only finished files are kept.

        Returns
        -------
        AddReport
            The outcome for each file. One that fails keeps its pixel size and its items.
        """
        progress, database = validate_callbacks(progress, stop), self.session.database
        if mpp is None:
            raise ArgumentError("mpp must be a positive number of micrometres per pixel, not None.")
        calibration = Calibration(explicit_mpp=validate_pixel_size(mpp), is_edit=True)
        targets, report = coerce_targets(targets), AddReport()
        with monitor_lock_waits(progress, stop):
            with database.read() as db:
                settings = Settings.from_json(read_state(db).settings)
                file_ids, items = TargetResolver(db, database.directory).resolve_targets(targets)
                file_ids = sorted({*file_ids, *(item.file_id for item in items)})
                rows = [row for file_id in file_ids if (row := read_row(db, "files", file_id))]
            paths = [path for row in rows if (path := resolve_path(row, database.directory))]
            try:  # A file that took another's name must not be reindexed under that one's label.
                report.notes += reconcile_added_paths(database, paths, progress, stop)
            except CancelledError:
                return AddReport(cancelled=True)
            with database.read() as db:
                rows = [row for file_id in file_ids if (row := read_row(db, "files", file_id))]
            template = IndexingJob(Path(), settings, whole=False, calibration=calibration)
            jobs = _make_jobs(database, rows, template, report)
            if settings.resolution is None:
                report.notes.append(
                    "The store is uncalibrated. To apply the pixel size, rebuild it with a "
                    "resolution."
                )
            run_indexing(self.session, jobs, report, None, progress, stop)
        return report

    def rebuild(
        self,
        method: str | None = None,
        resolution: float | None = None,
        *,
        parameters: Mapping[str, object] | None = None,
        mpp: float | None = None,
        tile: int | None = None,
        rekey: bool = False,
        annotations: AnnotationDatabase | None = None,
        executor: Executor | None = None,
        progress: ProgressCallback | None = None,
        stop: Event | None = None,
    ) -> AddReport:
        """Recompute every item from its file, and replace the old ones in a single transaction.

        Parameters
        ----------
        method, parameters, resolution
            As for `Store`. None keeps the store's own.
        mpp
            Micrometres per pixel of the files that have none. This calibrates an uncalibrated
            store, at `resolution` or else at the default.
        tile
            The tile size of every file in working pixels, or 0. None keeps each file's own.
        rekey
            Derive the pseudonyms again, with the active key.
        annotations
            Its corrected tissue masks replace the stored ones. By default, the viewer's last
            database.
        executor
            Runs the workers. By default, the shared thread pool.
        progress, stop
            Called with (completed, total, description); once set, nothing is changed.

        Returns
        -------
        AddReport
            The outcome for each file. Under unchanged settings, one that fails keeps its items.

        Raises
        ------
        CbirError
            If the settings or the key change and any file fails. Nothing is changed.
        """
        progress, database = validate_callbacks(progress, stop), self.session.database
        check_executor(executor)
        calibration, report = Calibration(default_mpp=validate_pixel_size(mpp)), AddReport()
        try:
            with monitor_lock_waits(progress, stop), closing(_StagingArea()) as staging:
                old_settings = self.session.read_settings()
                settings = _resolve_settings(old_settings, method, parameters, resolution, mpp)
                template = IndexingJob(
                    Path(),
                    settings,
                    whole=False,
                    calibration=calibration,
                    tissue_masks=load_tissue_masks(annotations, report.notes),
                    ignore_scale=True,
                    tile=validate_tile_size(tile),
                    is_only_file=True,
                    recompute=True,
                )
                needs_all_files = rekey or settings != old_settings
                paths = list_stored_paths(database)
                report.notes += reconcile_added_paths(database, paths, progress, stop)
                with database.read() as db:
                    version = _read_item_version(db)
                    rows = db.execute("SELECT * FROM files ORDER BY id").fetchall()
                jobs = _make_jobs(database, rows, template, report)
                pipeline = IndexingPipeline(
                    database, settings, staging, report, executor, progress, stop
                )
                if not (needs_all_files and report.failed):
                    pipeline.run_jobs(jobs)
                if needs_all_files and report.failed:
                    raise _make_rebuild_error(report.failed)
                staging.commit_files(database, pipeline.settings, version, rekey)
                report.added += [plan.job.display_path for plan, _, _ in staging.files]
                report.notes += staging.list_notes()
                self.session.snapshots.clear_cache()
                self.session.finish_update(report)
        except CancelledError:
            report.cancelled = True
        return report


class _StagingArea:
    """A `ResultSink` that holds every file until all can be committed together."""

    def __init__(self) -> None:
        self.files: list[tuple[IndexingPlan, ExtractedFile, list[Callable[[], bytes]]]] = []
        self._spool = Spool()

    def get_spool(self) -> Spool:
        return self._spool

    def accept_result(self, plan: IndexingPlan, extracted: ExtractedFile | None) -> None:
        if extracted is not None:
            overviews = [self._spool.write_bytes(p.pop("overview")) for p in extracted.planes]
            self.files.append((plan, extracted, overviews))

    def commit_files(
        self, database: Database, settings: Settings, version: tuple[object, ...], rekey: bool
    ) -> None:
        with database.write() as db:
            if _read_item_version(db) != version:
                raise StoreBusyError(
                    "Another program changed the store's items during the rebuild. Nothing was "
                    "rebuilt. Run it again."
                )
            key_id = None if rekey else read_state(db).key_id
            update_state(db, settings=settings.to_json(), key_id=key_id)
            delete_derived_data(db)
            old_pseudonyms = read_pseudonyms(db) if rekey else {}
            for plan, extracted, overviews in self.files:
                planes = [
                    plane | {"overview": read_overview()}
                    for plane, read_overview in zip(extracted.planes, overviews, strict=True)
                ]
                row = read_row(db, "files", plan.file_id)
                extracted = replace(extracted, planes=planes)
                file_id, _ = write_file(db, database.directory, plan.job.path, row, extracted, True)
                if rekey or plan.is_replaced:
                    assign_pseudonym(db, file_id, extracted.patient_digest)
                if plan.is_replaced:  # It may now be another patient's.
                    old_pseudonyms.pop(file_id, None)
            if rekey:
                rename_assigned_pseudonyms(db, old_pseudonyms)

    def list_notes(self) -> list[str]:
        plans = [plan for plan, _, _ in self.files]
        plans_by_note = {
            REPLACED_NOTE: [plan for plan in plans if plan.is_replaced],
            _UNUSED_MPP_NOTE: [plan for plan in plans if "mpp" in plan.ignored_arguments],
        }
        return [
            note.format(format_names([plan.job.display_path.name for plan in affected_plans]))
            for note, affected_plans in plans_by_note.items()
            if affected_plans
        ]

    def close(self) -> None:
        self._spool.close()


def _resolve_settings(
    old: Settings,
    method: str | None,
    parameters: Mapping[str, object] | None,
    resolution: float | None,
    mpp: float | None,
) -> Settings:
    settings = Settings.from_arguments(method, parameters, resolution, old)
    if settings.resolution is None and mpp is not None and old.kind is not None:
        settings = replace(settings, resolution=get_default_resolution(old.kind))
    # The ASSERT methods interpret signed grey images as Hounsfield units, and the others do not.
    keeps_kind = settings.extractor.method.context == old.extractor.method.context
    return replace(settings, kind=old.kind if keeps_kind else None)


def _make_jobs(
    database: Database, rows: list[Row], template: IndexingJob, report: AddReport
) -> list[IndexingJob]:
    """Return a job for each file that is available, and record the others as failures."""
    jobs = []
    for row in rows:
        path = resolve_path(verify_row("files", row), database.directory)
        if path is None:
            error = MissingFileError("It was never saved, so the store does not have its pixels.")
            report.failed.append(Failure(Path(row["name"]), error))
        elif not path_exists(path):
            error = MissingFileError("The file is missing. Connect its drive, or relink the store.")
            report.failed.append(Failure(path, error))
        else:
            jobs.append(replace(template, image=path))
    return jobs


def _read_item_version(db: sqlite3.Connection) -> tuple[object, ...]:
    """Return a value that changes with the set of items and regions, but not with their labels."""
    state = read_state(db)
    region_ids = tuple(db.execute("SELECT count(*), total(item_id) FROM regions").fetchone())
    return state.identity, state.settings, state.last_item, state.removals, region_ids


def _make_rebuild_error(failures: list[Failure]) -> CbirError:
    first = failures[0]
    names = format_names([failure.path.name for failure in failures])
    return type(first.error)(
        f"Nothing was rebuilt, because these files cannot be recomputed: {names}. Fix or remove "
        f"them. {first.path.name}: {first.reason}"
    )
