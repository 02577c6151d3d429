"""The state of the Review page: suspected label errors or duplicates, one at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from psygnal import Signal

from ...errors import CbirError
from ...store.items import Item
from ...store.store import Store
from ..formatting import format_count
from .label_history import LabelHistory
from .store import StoreModel
from .task_runner import Task, TaskRunner

LABEL_ERRORS, DUPLICATES = REVIEW_KINDS = ("Label errors", "Duplicates")
START_MESSAGE = "Press Find to list the items that need a second look."


@dataclass(frozen=True)
class Finding:
    """One decision to make.

    Attributes
    ----------
    items
        The suspect and then its evidence, or an original and then its copies.
    suggested_label
        For the first item. None for duplicates.
    redundant_items
        The copies whose removal loses no label, case or region.
    """

    items: Sequence[Item]
    description: str
    suggested_label: str | None = None
    redundant_items: Sequence[Item] = ()

    def get_role(self, index: int) -> str:
        """Return the caption of the item at `index`."""
        roles = ("Original", "Copy") if self.suggested_label is None else ("Suspect", "Similar")
        return roles[index > 0]


class ReviewModel:
    """Steps through findings, and applies the user's decisions.

    Parameters
    ----------
    store
        The selected store. Switching it clears the findings.
    labels
        Applies accepted suggestions.
    runner
        Searches and removes, and receives each outcome as the status.

    Attributes
    ----------
    index
        Of the current finding. It equals their number after the last.
    """

    finding_changed = Signal()

    def __init__(self, store: StoreModel, labels: LabelHistory, runner: TaskRunner) -> None:
        self.findings: list[Finding] = []
        self.index = 0
        self._store, self._labels, self._runner = store, labels, runner
        self._accepted_indices: list[int] = []
        store.store_switched.connect(self._clear_findings)
        runner.set_status(START_MESSAGE)

    @property
    def current_finding(self) -> Finding | None:
        """The finding that awaits a decision."""
        return self.findings[self.index] if self.index < len(self.findings) else None

    def start_review(self, kind: str) -> None:
        """Search the store for findings of `kind`, one of `REVIEW_KINDS`, in a task."""
        handle = self._store.handle
        search = _find_label_errors if kind == LABEL_ERRORS else _find_duplicates

        def on_result(findings: list[Finding]) -> None:
            self._set_findings(findings, "" if findings else f"Found no {kind.lower()}.")

        self._set_findings([], "")
        self._runner.run_task(
            "Searching", lambda task: search(handle.open_nonempty_store(), task), on_result
        )

    def move_by(self, offset: int) -> None:
        """Go `offset` findings forward, without changing the store."""
        if self.findings:
            self._show_finding(min(max(self.index + offset, 0), len(self.findings)), "")

    def accept_suggestion(self) -> None:
        """Give the current suspect its suggested label, and go to the next."""
        finding, index = self.current_finding, self.index
        if finding is None or finding.suggested_label is None:
            return

        def on_saved() -> int:
            self._accepted_indices.append(index)
            return index + 1

        ids = [finding.items[0].id]
        self._labels.relabel_items(
            lambda _: ids, finding.suggested_label, self._after_edit(on_saved)
        )

    def undo_edit(self) -> None:
        """Revert the latest relabelling, and return to the suspect that was accepted last."""
        indices = self._accepted_indices
        self._labels.undo_edit(self._after_edit(lambda: indices.pop() if indices else self.index))

    def remove_items(self, items: Sequence[Item]) -> None:
        """Remove `items`, which the user has confirmed, and go to the next finding."""
        handle, index = self._store.handle, self.index

        def on_result(count: int) -> None:
            self._store.refresh_summary()
            del self.findings[index]
            self._show_finding(index, f"Removed {format_count(count, 'item')}.")

        self._runner.run_task(
            "Removing",
            lambda _: handle.open_store().remove(items),
            on_result,
            returns_partial_result=True,
        )

    def select_removable_items(self, rows: Sequence[int]) -> Sequence[Item]:
        """Return the current duplicates at `rows`, or the redundant copies if `rows` is empty."""
        if (finding := self.current_finding) is None:
            return ()
        items = [finding.items[row] for row in rows] or finding.redundant_items
        if not items:
            raise CbirError("These differ in label or case. Select the ones to remove.")
        if len(items) == len(finding.items):
            raise CbirError("All of them are selected. Deselect the one to keep.")
        return items

    def _after_edit(self, get_next_index: Callable[[], int]) -> Callable[[str, bool], None]:
        findings = self.findings

        def on_status(status: str, is_error: bool) -> None:
            if is_error or findings is not self.findings:
                self._runner.set_status(status, is_error)
            else:
                self._show_finding(get_next_index(), status)

        return on_status

    def _clear_findings(self) -> None:
        self._runner.discard_task()
        self._set_findings([], START_MESSAGE)

    def _set_findings(self, findings: list[Finding], status: str) -> None:
        self.findings, self._accepted_indices = findings, []
        self._show_finding(0, status)

    def _show_finding(self, index: int, status: str) -> None:
        self.index = index
        if self.findings and self.current_finding is None:
            status = f"{status} That was the last one.".strip()
        self._runner.set_status(status)
        self.finding_changed.emit()


def _find_label_errors(store: Store, task: Task) -> list[Finding]:
    from ...archive.label_errors import find_label_errors

    return [
        Finding(
            [suspect.item, *suspect.evidence],
            f"Labelled {suspect.item.label}, but it resembles {suspect.suggested_label}. "
            f"Probability that the label is wrong: {suspect.score:.0%}.",
            suspect.suggested_label,
        )
        for suspect in find_label_errors(store, progress=task.report_progress, stop=task.stop)
    ]


def _find_duplicates(store: Store, task: Task) -> list[Finding]:
    from ...archive.duplicates import find_duplicates

    findings = []
    for group in find_duplicates(store, progress=task.report_progress, stop=task.stop):
        sentences = [f"{len(group):,} items show the same field."]
        if group.spans_labels:
            sentences.append(f"Their labels differ: {', '.join(group.labels)}.")
        if group.spans_cases:
            sentences.append(f"Their cases differ: {', '.join(group.cases)}.")
        findings.append(Finding(group, " ".join(sentences), None, group.redundant_items))
    return findings
