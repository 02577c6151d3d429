"""Adding to the selected store. Nothing here replaces a stored label, case or pixel size."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from psygnal import Signal

from ...annotations.annotation import Annotation
from ...annotations.database import AnnotationDatabase
from ...errors import CbirError, PixelSizeError, ScaleError, TextEncodingError
from ...store.report import AddReport
from ...store.sample_extraction import AnatomicalContext
from ...store.store import Store
from ..formatting import format_count, format_label_counts
from .plane_reader import PlaneReader
from .store import StoreModel
from .task_runner import ErrorHandler, Task, TaskRunner

_MAX_UNMATCHED_ROWS = 5


class ImportPrompts(Protocol):
    """The questions that adding files can raise."""

    def ask_pixel_size(self, question: str) -> float | None:
        """Return micrometres per pixel, or None if cancelled."""

    def confirm_ignore_scale(self, description: str) -> bool:
        """Return whether the calibrated images in `description` may join an uncalibrated store."""

    def ask_encoding(self, table_name: str) -> str | None:
        """Return the codec of a label table, or None if cancelled."""


@dataclass(frozen=True)
class ImportOptions:
    """The arguments of `Store.add` that the user sets. They apply to new files only."""

    labels: Path | None = None
    encoding: str | None = None
    folder_labels: bool = False
    folder_cases: bool = False
    label: str | None = None
    case: str | None = None
    mpp: float | None = None


class StoreImporter:
    """Indexes files, images and regions. Cancelling keeps the files that are complete.

    Parameters
    ----------
    store
        The selected store. The default store is created by the first addition.
    runner
        Runs the indexing, and receives its outcome as the status.
    prompts
        Asks for what the files lack.
    get_database
        Returns the annotation database whose corrected tissue masks apply, or None for the last.
    """

    details_reported = Signal(list)
    """One line for each file that failed, and for each warning."""

    def __init__(
        self,
        store: StoreModel,
        runner: TaskRunner,
        prompts: ImportPrompts,
        get_database: Callable[[], AnnotationDatabase | None] = lambda: None,
    ) -> None:
        self._get_database = get_database
        self._store, self._runner, self._prompts = store, runner, prompts

    def add_paths(self, paths: Sequence[Path], options: ImportOptions) -> None:
        """Index the files and directories in `paths` with `options`.

        When files fail for their scale, the user is asked once for all, and those are retried.
        """
        self._index_paths(paths, options, None)

    def add_image(
        self,
        plane: PlaneReader,
        label: str | None = None,
        case: str | None = None,
        on_error: ErrorHandler | None = None,
    ) -> None:
        """Index `plane` with `label` and `case`. `on_error` receives a `CbirError`."""
        ignore_scale, database = self._store.ignore_scale, self._get_database()

        def add_to_store(store: Store, task: Task) -> AddReport:
            return store.add_image(
                plane.open_source(),
                label=label,
                case=case,
                ignore_scale=ignore_scale,
                annotations=database,
                progress=task.report_progress,
                stop=task.stop,
            )

        def on_result(report: AddReport) -> None:
            outcome = "Added" if report.added else "The store already has"
            self._show_report(report, f"{outcome} {plane.name}.")

        self._run_indexing(add_to_store, on_result, on_error)

    def add_regions(
        self,
        plane: PlaneReader,
        load_annotations: Callable[[], list[Annotation]],
        load_context: Callable[[], AnatomicalContext | None] = lambda: None,
        case: str | None = None,
        on_error: ErrorHandler | None = None,
    ) -> None:
        """Store regions. One that is already stored keeps its label.

        Parameters
        ----------
        plane
            Their image.
        load_annotations, load_context
            Called in the task for the labelled regions, and the lung mask and fissures.
        case
            The case of the image, if it has none yet.
        on_error
            Receives a `CbirError` of the write.
        """
        ignore_scale = self._store.ignore_scale
        labels: list[str | None] = []

        def add_to_store(store: Store, task: Task) -> AddReport:
            annotations, context = load_annotations(), load_context() or AnatomicalContext()
            labels.extend(annotation.label for annotation in annotations)
            return store.add_regions(
                plane.open_source(),
                annotations,
                case=case,
                ignore_scale=ignore_scale,
                organ=context.organ,
                landmarks=context.landmarks,
                relabel=False,
                progress=task.report_progress,
                stop=task.stop,
            )

        def on_result(report: AddReport) -> None:
            regions = format_count(len(labels), "region")
            # A warning can report a preserved label, which the counts would contradict.
            detail = f". {report.notes[0]}" if report.notes else f": {format_label_counts(labels)}."
            self._show_report(report, f"Stored {regions} of {plane.name}{detail}")

        self._run_indexing(add_to_store, on_result, on_error)

    def _index_paths(
        self, paths: Sequence[Path], options: ImportOptions, first_attempt: AddReport | None
    ) -> None:
        ignore_scale, database = self._store.ignore_scale, self._get_database()

        def add_to_store(store: Store, task: Task) -> AddReport:
            return store.add(
                paths,
                **vars(options),
                ignore_scale=ignore_scale,
                annotations=database,
                progress=task.report_progress,
                stop=task.stop,
            )

        def on_result(report: AddReport) -> None:
            if first_attempt:  # its files were added by this request too
                added = set(first_attempt.added)
                report.added += [path for path in report.unchanged if path in added]
                report.unchanged = [path for path in report.unchanged if path not in added]
            self._show_report(report, report.summary(), options.labels)
            if first_attempt or report.cancelled:
                return
            if retry_options := self._resolve_scale_errors(report, options):
                self._index_paths(paths, retry_options, report)

        def on_error(error: CbirError) -> None:
            if isinstance(error, TextEncodingError) and options.labels:
                self._runner.set_status(f"Choose the encoding of {options.labels.name}.", True)
                if encoding := self._prompts.ask_encoding(options.labels.name):
                    self._index_paths(paths, replace(options, encoding=encoding), first_attempt)

        self._run_indexing(add_to_store, on_result, on_error)

    def _resolve_scale_errors(
        self, report: AddReport, options: ImportOptions
    ) -> ImportOptions | None:
        """Ask once for all files that failed for their scale. Return the options of a retry."""
        error_counts = Counter(type(failure.error) for failure in report.failed)
        if count := error_counts[PixelSizeError]:
            question = (
                f"The store is calibrated, and {format_count(count, 'file')} gave no pixel size."
            )
            mpp = self._prompts.ask_pixel_size(question)
            return replace(options, mpp=mpp) if mpp else None
        if count := error_counts[ScaleError]:
            is_accepted = self._prompts.confirm_ignore_scale(format_count(count, "file"))
            self._store.ignore_scale = is_accepted
            return options if is_accepted else None
        return None

    def _run_indexing(
        self,
        add_to_store: Callable[[Store, Task], AddReport],
        on_result: Callable[[AddReport], object],
        on_error: ErrorHandler | None,
    ) -> None:
        handle = self._store.handle
        self._runner.run_task(
            "Adding",
            lambda task: add_to_store(handle.open_store(create=handle.is_uncreated_default), task),
            on_result,
            on_error,
            returns_partial_result=True,
        )

    def _show_report(self, report: AddReport, status: str, table_path: Path | None = None) -> None:
        if report.cancelled:
            status = f"Cancelled. {report.summary()} Add them again to continue."
        self._runner.set_status(status)
        self._store.refresh_summary()
        self.details_reported.emit(format_report_details(report, table_path))


def format_report_details(report: AddReport, table_path: Path | None = None) -> list[str]:
    """Return the failures and warnings of `report`. Unused rows of `table_path` are merged."""
    warnings, unmatched_rows = report.notes, set(report.unmatched_rows)
    if table_path and len(unmatched_rows) > _MAX_UNMATCHED_ROWS:
        warnings = [
            f"{len(unmatched_rows):,} rows of {table_path.name} match none of these files, so it "
            f"may be the wrong table. The first: {report.unmatched_rows[0]}",
            *(warning for warning in warnings if warning not in unmatched_rows),
        ]
    failures = [
        reason if (name := failure.path.name) in (reason := failure.reason) else f"{name}: {reason}"
        for failure in report.failed
    ]
    return failures + warnings
