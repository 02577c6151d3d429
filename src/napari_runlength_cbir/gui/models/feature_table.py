"""The features that distinguish each label or perceptual category of an ASSERT store."""

from typing import TYPE_CHECKING

from psygnal import Signal

from .store import StoreModel
from .task_runner import Task, TaskRunner

if TYPE_CHECKING:
    from ...evaluation.feature_importance import FeatureTable

_EMPTY_MESSAGE = "Store some labelled regions to see which features tell them apart."


class FeatureTableModel:
    """Computes the feature table once for each revision of the store and each grouping.

    Parameters
    ----------
    store
        The selected store.
    runner
        Runs the computation.

    Attributes
    ----------
    table
        None while it is being computed, or when there are too few labelled regions.
    """

    table_changed = Signal()

    def __init__(self, store: StoreModel, runner: TaskRunner) -> None:
        self.table: FeatureTable | None = None
        self._store, self._runner = store, runner
        self._request_key: object = None

    def update_table(self, group_by: str) -> None:
        """Compute the table for `group_by`, "label" or "category", unless it is current."""
        handle, summary = self._store.handle, self._store.summary
        request_key = summary and (handle, summary.revision, group_by)
        if request_key == self._request_key:
            return
        self._request_key = request_key
        self._set_table(None)
        if not summary or not summary.item_count:
            self._runner.discard_task()
            self._runner.set_status(_EMPTY_MESSAGE)
            return

        def compute_table(_: Task) -> FeatureTable:
            from ...evaluation.feature_importance import feature_table

            return feature_table(handle.open_store(), group_by)

        # Too few regions is the normal state of a new store, so it is not marked as an error.
        self._runner.run_task(
            "Testing features",
            compute_table,
            self._set_table,
            lambda error: self._runner.set_status(str(error)),
        )

    def _set_table(self, table: FeatureTable | None) -> None:
        self.table = table
        self._runner.set_status("")
        self.table_changed.emit()
