"""Explicit changes to the selected store: relabel, recalibrate, remove, relink and rebuild."""

from collections.abc import Callable, Sequence
from pathlib import Path

from psygnal import Signal

from ...annotations.database import AnnotationDatabase
from ...errors import OutputExistsError
from ...store.report import AddReport
from ...store.store import Store
from ..formatting import format_count
from .store import StoreModel
from .store_contents import Entry
from .store_handle import StoreHandle
from .store_importer import format_report_details
from .task_runner import Task, TaskRunner

type _Outcome = tuple[str, list[str]]
"""A status line, and one line for each detail."""


class StoreEditor:
    """Switches, edits and checks the selected store, each in a task.

    Parameters
    ----------
    store
        The selected store.
    runner
        Runs the operations, and receives their outcome as the status.
    get_database
        Returns the annotation database whose corrected tissue masks apply, or None for the last.
    """

    details_reported = Signal(list)
    """One line for each problem that an operation found."""
    edit_finished = Signal()
    """An operation has ended, whether it succeeded or not."""

    def __init__(
        self,
        store: StoreModel,
        runner: TaskRunner,
        get_database: Callable[[], AnnotationDatabase | None] = lambda: None,
    ) -> None:
        self._store, self._runner, self._get_database = store, runner, get_database

    def switch_store(self, path: Path, new_method: str | None = None) -> None:
        """Select the store at `path`. With `new_method`, create it; no file is ever replaced."""
        handle = StoreHandle(path)

        def open_store(_: Task) -> None:
            if new_method and path.exists():
                raise OutputExistsError(f"{path.name} exists. Open it, or choose another name.")
            handle.open_store(create=bool(new_method), method=new_method)
            handle.save_as_last_used()

        def on_result(_: None) -> None:
            self._runner.set_status("")
            self.details_reported.emit([])
            self._store.use_store(handle)

        self._runner.run_task("Opening", open_store, on_result)

    def relabel_entries(
        self, entries: Sequence[Entry], label: str | None = None, case: str | None = None
    ) -> None:
        """Set the `label` and `case` of `entries`. None leaves one unchanged, and "" clears it."""

        def relabel_rows(store: Store, _: Task) -> _Outcome:
            store.relabel(entries, label=label, case=case)
            return f"Relabelled {format_count(len(entries), 'row')}.", []

        self._run_edit("Saving", relabel_rows)

    def recalibrate_entries(self, entries: Sequence[Entry], mpp: float) -> None:
        """Index the files of `entries` again, with `mpp` micrometres per pixel."""

        def recalibrate_files(store: Store, task: Task) -> _Outcome:
            report = store.recalibrate(entries, mpp, progress=task.report_progress, stop=task.stop)
            return _describe_report(report, "Recalibrated")

        self._run_edit("Recalibrating", recalibrate_files)

    def remove_entries(self, entries: Sequence[Entry]) -> None:
        """Remove `entries` from the store. Their images stay on disk."""
        self._run_edit(
            "Removing",
            lambda store, _: (f"Removed {format_count(store.remove(entries), 'item')}.", []),
        )

    def relink_files(self, directory: Path) -> None:
        """Find the store's missing files in `directory`, by their contents."""

        def find_files(store: Store, _: Task) -> _Outcome:
            report = store.relink(directory)
            relinked = format_count(len(report.relinked), "file")
            details = [f"Missing: {path}" for path in report.missing]
            return f"Found {relinked}. Missing: {len(report.missing):,}.", details

        self._run_edit("Relinking", find_files)

    def rebuild_store(self, method: str, resolution: float | None, mpp: float | None) -> None:
        """Recompute every signature, keeping labels, cases and regions.

        Parameters
        ----------
        method
            The signature method.
        resolution
            Micrometres per working pixel, or None to keep the store's.
        mpp
            Micrometres per pixel of the files that state none.
        """
        database = self._get_database()

        def recompute_signatures(store: Store, task: Task) -> _Outcome:
            report = store.rebuild(
                method,
                resolution,
                mpp=mpp,
                annotations=database,
                progress=task.report_progress,
                stop=task.stop,
            )
            return _describe_report(report, "Rebuilt")

        self._run_edit("Rebuilding", recompute_signatures)

    def check_store(self, full: bool = False) -> None:
        """Report damage, and missing or changed files. With `full`, read every file whole."""

        def find_problems(store: Store, task: Task) -> _Outcome:
            problems = store.check(full, progress=task.report_progress, stop=task.stop)
            details = [
                f"{kind.capitalize()}: {problem}" for kind in problems for problem in problems[kind]
            ]
            if not details:
                return "The store is intact, and no file is missing or changed.", []
            return f"Found {format_count(len(details), 'problem')}.", details

        self._run_edit("Checking", find_problems)

    def _run_edit(self, description: str, edit: Callable[[Store, Task], _Outcome]) -> None:
        handle = self._store.handle

        def on_result(outcome: _Outcome) -> None:
            self._runner.set_status(outcome[0])
            self.details_reported.emit(outcome[1])
            self._store.refresh_summary()
            self.edit_finished.emit()

        self._runner.run_task(
            description,
            lambda task: edit(handle.open_store(), task),
            on_result,
            lambda _: self.edit_finished.emit(),
            returns_partial_result=True,
        )


def count_replaced_entries(entries: Sequence[Entry], label: str | None, case: str | None) -> int:
    """Return how many of `entries` have a value that `label` or `case` would replace."""
    return sum(
        any(new and old and new != old for new, old in ((label, entry.label), (case, entry.case)))
        for entry in entries
    )


def _describe_report(report: AddReport, verb: str) -> _Outcome:
    status = f"{verb} {format_count(len(report.added), 'file')}."
    if report.failed:
        status += f" Failed: {len(report.failed):,}."
    return f"Cancelled. {status}" if report.cancelled else status, format_report_details(report)
