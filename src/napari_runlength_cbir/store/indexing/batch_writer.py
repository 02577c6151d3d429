"""Committing finished files in batches. Each file is in the store completely or not at all."""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from threading import Event

from ...concurrency import ProgressCallback
from ...errors import CancelledError, CbirError, StoreDamagedError, StoreError
from ..database import make_unicode_error
from ..file_locations import find_file_by_path, find_unsaved_image
from ..label_rules import has_assigned_labels
from ..lock_waits import monitor_lock_waits
from ..report import REPLACED_NOTE, AddReport, Failure, format_names
from ..rows import read_row, update_row
from ..session import StoreSession
from .jobs import ExtractedFile, IndexingJob, Spool
from .label_writer import assign_labels, assign_pseudonym
from .pipeline import IndexingPipeline
from .planner import IndexingPlan
from .writer import open_savepoint, write_file

_COMMIT_INTERVAL_SECONDS = 1.0  # Small files share a commit, which costs several disk flushes.
_CHECKPOINT_INTERVAL_SECONDS = 60.0  # Bounds the vectors that readers derive during a long run.

_NOTES = {
    "label": "Adding never overwrites: the stored label of {} was kept. To change it, use relabel.",
    "case_name": "Adding never overwrites: the stored case of {} was kept. "
    "To change it, use relabel.",
    "region": "The stored label or category of a region of {} was kept. To change it, use relabel.",
    "mpp": "Adding never overwrites: the stored pixel size of {} was kept. To change it, use "
    "recalibrate; to calibrate an uncalibrated store, use rebuild.",
    "tile": "The stored tile size of {} was kept. To change it, add that file alone, or rebuild.",
    "header_mpp": "mpp was not used for {}: each keeps its own pixel size, from its header.",
    "replaced": REPLACED_NOTE,
}


def run_indexing(
    session: StoreSession,
    jobs: Sequence[IndexingJob],
    report: AddReport,
    executor: Executor | None,
    progress: ProgressCallback,
    stop: Event | None,
    complete_job: Callable[[IndexingJob], IndexingJob] | None = None,
) -> None:
    """Run jobs and commit their results, recording the outcome of each in `report`."""
    writer = BatchWriter(session, report)
    settings = jobs[0].settings if jobs else session.read_settings()
    pipeline = IndexingPipeline(
        session.database, settings, writer, report, executor, progress, stop
    )
    try:
        try:
            pipeline.run_jobs(jobs, complete_job)
        except CancelledError:
            report.cancelled = True
        except BaseException:
            # Keep the finished files after Ctrl-C too, but do not wait long for a lock.
            (interrupted := Event()).set()
            with suppress(CbirError), monitor_lock_waits(None, interrupted):
                writer.commit_batch()
            raise
        writer.commit_batch()
    except CancelledError:
        report.cancelled = True
    finally:
        writer.close()
    session.finish_update(report)


class BatchWriter:
    """A `ResultSink` that commits to the store about once a second."""

    def __init__(self, session: StoreSession, report: AddReport) -> None:
        self._session, self._report = session, report
        self._pending: list[tuple[IndexingPlan, ExtractedFile | None]] = []
        self._spool = Spool()
        self._commit_time = self._checkpoint_time = time.monotonic()
        self._names_by_note: dict[str, list[str]] = defaultdict(list)

    def get_spool(self) -> Spool:
        """Commit the pending files, and return an empty spool."""
        self.commit_batch()
        self._spool.close()
        self._spool = Spool()
        return self._spool

    def accept_result(self, plan: IndexingPlan, extracted: ExtractedFile | None) -> None:
        """Queue a finished file, and commit if it is tiled or the interval has passed."""
        self._pending.append((plan, extracted))
        is_due = time.monotonic() - self._commit_time > _COMMIT_INTERVAL_SECONDS
        if is_due or (extracted is not None and extracted.tiles):
            self.commit_batch()
            if self._commit_time - self._checkpoint_time > _CHECKPOINT_INTERVAL_SECONDS:
                with suppress(StoreDamagedError):  # It is reported once, at the end of the run.
                    self._report.notes += self._session.snapshots.save_derived_data()
                self._checkpoint_time = time.monotonic()

    def commit_batch(self) -> None:
        """Write the pending files in one transaction."""
        batch, self._pending = self._pending, []
        if not batch:
            return
        outcomes: list[set[str] | CbirError] = []
        with self._session.database.write() as db:
            for plan, extracted in batch:
                try:
                    with open_savepoint(db):
                        outcomes.append(self._write_result(db, plan, extracted))
                except StoreError:
                    raise
                except CbirError as error:
                    outcomes.append(error)
                except UnicodeEncodeError as error:
                    outcomes.append(make_unicode_error(error.object))
        report = self._report
        for (plan, extracted), outcome in zip(batch, outcomes, strict=True):
            path = plan.job.display_path
            if isinstance(outcome, CbirError):
                report.failed.append(Failure(path, outcome))
                continue
            (report.unchanged if extracted is None else report.added).append(path)
            for note_key in outcome:
                self._names_by_note[note_key].append(path.name)
        self._commit_time = time.monotonic()

    def close(self) -> None:
        """Add one note of each kind to the report, and discard the spool."""
        self._spool.close()
        # They come first, because a label table can cause thousands of other notes.
        self._report.notes[:0] = [
            template.format(format_names(names))
            for note_key, template in _NOTES.items()
            if (names := self._names_by_note.get(note_key))
        ]

    def _write_result(
        self, db: sqlite3.Connection, plan: IndexingPlan, extracted: ExtractedFile | None
    ) -> set[str]:
        """Write one file and its labels, and return the keys of the notes that apply to it."""
        job, directory = plan.job, self._session.database.directory
        notes = set(plan.ignored_arguments)
        row, file_id = read_row(db, "files", plan.file_id), plan.file_id
        if plan.file_id is not None and row is None:
            raise CbirError("Another program removed the file during indexing. Add it again.")
        regions = [(region.stored_item_id, region) for region in plan.unchanged_regions]
        if row is not None and not job.recompute:
            calibration = job.calibration
            changes = {"explicit_mpp": calibration.explicit_mpp, "table_mpp": calibration.cell_mpp}
            if update_row(db, "files", row, changes):
                row = read_row(db, "files", plan.file_id)
        if extracted is not None:
            if row is None:  # Another program may have added it since planning.
                row = (
                    find_file_by_path(db, job.path, directory)
                    if job.path
                    else find_unsaved_image(db, extracted.identity)
                )
            file_id, new_regions = write_file(
                db, directory, job.path, row, extracted, job.recompute
            )
            regions += new_regions
            columns, default_mpp = extracted.columns, job.calibration.default_mpp
            if row is None and default_mpp and columns["mpp"] == columns["own_mpp"] != default_mpp:
                notes.add("header_mpp")
        current_row = row if extracted is None else read_row(db, "files", file_id)
        directory_names = job.path.parts[-3:-1] if job.path else ()
        notes |= assign_labels(
            db, "files", current_row, job.labels, plan.accepts_arguments, directory_names
        )
        for item_id, region in regions:
            if assign_labels(db, "regions", read_row(db, "regions", item_id), region.labels):
                notes.add("region")
        if extracted is not None and file_id is not None and (row is None or plan.is_replaced):
            assign_pseudonym(db, file_id, extracted.patient_digest)
        if row is not None and plan.is_replaced and (has_assigned_labels(row) or regions):
            notes.add("replaced")
        return notes
