"""Relabelling items of the selected store, with one undo history for all tabs."""

from collections.abc import Callable, Sequence

from psygnal import Signal

from ...errors import CbirError
from ...store.catalog import Ids
from ...store.maintenance.label_edits import LabelEdit
from ...store.store import Store
from ..formatting import format_count
from .store import StoreModel
from .task_runner import TaskRunner

type StatusCallback = Callable[[str, bool], object]
"""Receives an outcome, and whether it is an error."""


class LabelHistory:
    """Applies and reverts label edits, one at a time.

    Parameters
    ----------
    store
        The selected store. Switching it clears the history.
    runner
        Runs only these edits, so that no other task can discard one.
    """

    history_changed = Signal()

    def __init__(self, store: StoreModel, runner: TaskRunner) -> None:
        self.runner, self._store = runner, store
        self._edits: list[LabelEdit] = []
        store.store_switched.connect(self._clear_history)

    @property
    def can_undo(self) -> bool:
        """Whether there is an edit to revert."""
        return bool(self._edits)

    def relabel_items(
        self,
        select_ids: Callable[[Store], Sequence[int] | Ids],
        label: str,
        on_status: StatusCallback,
    ) -> None:
        """Relabel items in a task.

        Parameters
        ----------
        select_ids
            Called in the task for the ids of the items.
        label
            The new label. "" clears it.
        on_status
            Receives the outcome.
        """

        def apply_edit(store: Store) -> tuple[LabelEdit, str]:
            ids = select_ids(store)
            edit, items = store.relabel_items(ids, label), format_count(len(ids), "item")
            return edit, f"Labelled {items} as {label}." if label else f"Cleared {items}."

        self._run_edit(apply_edit, self._edits.append, on_status)

    def undo_edit(self, on_status: StatusCallback) -> None:
        """Revert the latest edit in a task, and pass the outcome to `on_status`."""
        if not self._edits:
            raise CbirError("There is no relabelling to undo.")
        edit = self._edits[-1]
        self._run_edit(
            lambda store: (store.revert_labels(edit), "Restored the previous labels."),
            lambda _: self._edits.pop(),
            on_status,
        )

    def _run_edit(
        self,
        apply_edit: Callable[[Store], tuple[LabelEdit, str]],
        record_edit: Callable[[LabelEdit], object],
        on_status: StatusCallback,
    ) -> None:
        if self.runner.is_busy:
            raise CbirError("The previous labels are still being saved.")
        handle = self._store.handle

        def on_result(result: tuple[LabelEdit, str]) -> None:
            record_edit(result[0])
            self._store.refresh_summary()
            self.history_changed.emit()
            on_status(result[1], False)

        def on_error(error: CbirError) -> None:
            self.runner.set_status("")  # only the tab that asked shows the error
            on_status(str(error), True)

        self.runner.run_task(
            "Saving labels",
            lambda _: apply_edit(handle.open_store()),
            on_result,
            on_error,
            returns_partial_result=True,
        )

    def _clear_history(self) -> None:
        self.runner.discard_task()
        self._edits.clear()
        self.history_changed.emit()
