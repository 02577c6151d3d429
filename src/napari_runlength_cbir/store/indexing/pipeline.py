"""Running indexing jobs on any executor, and passing each finished file to a sink."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched, groupby
from threading import Event
from typing import Protocol

from ...concurrency import THREAD_COUNT, ProgressCallback, map_ordered, raise_if_cancelled
from ...errors import CancelledError, CbirError, StoreError
from ...images.tiling import split_into_batches
from ..database import Database, make_unicode_error
from ..file_identity import compute_sampled_identity, hash_in_background
from ..report import AddReport, Failure
from ..settings import Settings
from .extraction import NO_TISSUE_MESSAGE, TileJob, extract_file, extract_tiles
from .jobs import ExtractedFile, IndexingJob, Spool, TileBatch
from .planner import IndexingPlan, plan_job

_PLAN_BATCH_SIZE = 200
_LARGE_FILE_BYTES = 20_000_000  # Larger files are opened one at a time: they may be decoded whole.
_MAX_PENDING_CLUSTER_JOBS = 128
_POLL_INTERVAL_SECONDS = 0.1


class ResultSink(Protocol):
    """The destination of finished files."""

    def get_spool(self) -> Spool:
        """Return the spool for the tiles of the next file, whose extraction may take long."""

    def accept_result(self, plan: IndexingPlan, extracted: ExtractedFile | None) -> None:
        """Take a finished file. `extracted` is None if the plan needed no extraction."""


def capture_error[T, R](function: Callable[[T], R], argument: T) -> R | CbirError:
    """Return the error that one file causes instead of raising it, so the others continue."""
    try:
        return function(argument)
    except StoreError, CancelledError:
        raise
    except CbirError as error:
        return error
    except UnicodeEncodeError as error:
        return make_unicode_error(error.object)
    except Exception as error:
        return CbirError(" ".join(f"{type(error).__name__}: {error}".split()))


@dataclass
class IndexingPipeline:
    """One run over a list of jobs. Failures go to `report`, and results to `sink`."""

    database: Database
    settings: Settings
    sink: ResultSink
    report: AddReport
    executor: Executor | None
    progress: ProgressCallback
    stop: Event | None
    _finished_count: int = 0
    _job_count: int = 0

    def run_jobs(
        self,
        jobs: Sequence[IndexingJob],
        complete_job: Callable[[IndexingJob], IndexingJob] | None = None,
    ) -> None:
        """Run the jobs. `complete_job` adds data that is too large to hold for all of them."""
        self._job_count = len(jobs)
        for batch in batched(jobs, _PLAN_BATCH_SIZE, strict=False):
            plans = self._plan_jobs(batch, complete_job)
            while plans and self.settings.kind is None:  # The first image alone sets the settings.
                self._extract_single_file(plans.pop(0))
            for is_large, group in groupby(plans, _is_large_file):
                if is_large:
                    for plan in group:
                        self._extract_single_file(plan)
                else:
                    self._extract_files(list(group))

    @property
    def _max_pending(self) -> int:
        return 2 * THREAD_COUNT if self.executor is None else _MAX_PENDING_CLUSTER_JOBS

    def _plan_jobs(
        self, jobs: Sequence[IndexingJob], complete_job: Callable[[IndexingJob], IndexingJob] | None
    ) -> list[IndexingPlan]:
        raise_if_cancelled(self.stop)
        completed: Sequence[IndexingJob | CbirError] = jobs
        if complete_job is not None:
            completed = list(
                map_ordered(partial(capture_error, complete_job), jobs, stop=self.stop)
            )
        plan = partial(plan_job, self.database, stop=self.stop)
        with self.database.share_connection():
            outcomes = [
                j if isinstance(j, CbirError) else capture_error(plan, j) for j in completed
            ]
        plans = []
        for job, outcome in zip(jobs, outcomes, strict=True):
            if isinstance(outcome, CbirError):
                self._record_failure(job, outcome)
            elif outcome.needs_extraction:
                plans.append(outcome)
            else:
                self._record_result(outcome, None)
        return plans

    def _extract_single_file(self, plan: IndexingPlan) -> None:
        """Extract one file. A large one is hashed while its pixels are being read."""
        job = plan.job
        if job.path is None or job.identity is not None or not _is_large_file(plan):
            self._extract_files([plan])
        elif isinstance(identity := capture_error(compute_sampled_identity, job.path), CbirError):
            self._record_failure(job, identity)
        else:
            with hash_in_background(job.path) as content_hash:
                self._extract_files(
                    [replace(plan, job=replace(job, identity=identity))], content_hash
                )

    def _extract_files(
        self, plans: list[IndexingPlan], content_hash: Future[str] | None = None
    ) -> None:
        jobs = [replace(plan.job, settings=self.settings) for plan in plans]
        # An event cannot be sent to another process.
        extract = partial(extract_file, stop=self.stop if self.executor is None else None)
        results = map_ordered(
            partial(capture_error, extract), jobs, self.executor, self._max_pending, self.stop
        )
        for plan, result in zip(plans, results, strict=True):
            if isinstance(result, CbirError):
                self._record_failure(plan.job, result)
            elif (result[1] and (error := self._extract_tiles(*result))) or (
                content_hash and (error := self._add_content_hash(result[0], content_hash))
            ):
                self._record_failure(plan.job, error)
            else:
                self._record_result(plan, result[0])
            raise_if_cancelled(self.stop)

    def _extract_tiles(self, extracted: ExtractedFile, planes: list[TileJob]) -> CbirError | None:
        """Add the tiles to `extracted`, or return the error that prevents it."""
        spool = self.sink.get_spool()
        jobs = [replace(job, boxes=b) for job in planes for b in split_into_batches(job.boxes)]
        results = map_ordered(
            partial(capture_error, extract_tiles), jobs, self.executor, self._max_pending, self.stop
        )
        warnings = dict.fromkeys(extracted.warnings)
        try:
            for index, (job, result) in enumerate(zip(jobs, results, strict=True)):
                raise_if_cancelled(self.stop)
                if isinstance(result, CbirError):
                    return result
                warnings |= dict.fromkeys(result.warnings)
                if result.boxes:
                    read_signatures = spool.write_bytes(result.signatures)
                    extracted.tiles.append(TileBatch(job.plane, result.boxes, read_signatures))
                completed = self._finished_count + index / len(jobs)
                self.progress(completed, self._job_count, extracted.columns["name"])
        finally:
            for job in planes:
                job.source.close()
        extracted.warnings = list(warnings)
        if not extracted.tiles and all(item.region_job for item in extracted.items):
            return CbirError(next(iter(warnings), NO_TISSUE_MESSAGE))
        return None

    def _add_content_hash(self, extracted: ExtractedFile, pending: Future[str]) -> CbirError | None:
        """Complete the identity of `extracted`, or return the error that prevents it."""
        while not wait([pending], _POLL_INTERVAL_SECONDS).done:
            raise_if_cancelled(self.stop)
        if isinstance(content_hash := capture_error(Future.result, pending), CbirError):
            return content_hash
        extracted.identity = replace(extracted.identity, content_hash=content_hash)
        return None

    def _record_failure(self, job: IndexingJob, error: CbirError) -> None:
        self.report.failed.append(Failure(job.display_path, error))
        self._advance_progress(job)

    def _record_result(self, plan: IndexingPlan, extracted: ExtractedFile | None) -> None:
        if extracted is not None:
            if self.settings.kind is None and not plan.job.ignore_scale:
                self.report.began_plain = extracted.settings.resolution is None
            self.settings = extracted.settings
            name = plan.job.display_path.name
            self.report.notes += [f"{name}: {text}" for text in dict.fromkeys(extracted.warnings)]
        self.sink.accept_result(plan, extracted)
        self._advance_progress(plan.job)

    def _advance_progress(self, job: IndexingJob) -> None:
        self._finished_count += 1
        self.progress(self._finished_count, self._job_count, job.display_path.name)


def _is_large_file(plan: IndexingPlan) -> bool:
    with suppress(OSError):
        return plan.job.path is not None and plan.job.path.stat().st_size > _LARGE_FILE_BYTES
    return False
