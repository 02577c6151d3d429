"""The store that all tabs share, and a summary that follows changes by any program."""

from contextlib import suppress
from dataclasses import dataclass

from psygnal import Signal

from ...errors import CancelledError, CbirError
from ...store.settings import Settings
from .store_handle import StoreHandle
from .task_runner import Dispatch, TaskRunner

POLL_INTERVAL_MS = 1000
"""How often the owner of a `StoreModel` calls `poll_summary`."""


@dataclass(frozen=True)
class StoreSummary:
    """The size and settings of a store. One that cannot be read has only an `error_message`."""

    item_count: int = 0
    revision: int = -1
    settings: Settings | None = None
    error_message: str = ""

    @property
    def uses_assert(self) -> bool:
        """Whether the store's signature method is one of ASSERT's."""
        return self.settings is not None and bool(self.settings.extractor.method.context)


class StoreModel:
    """The selected store. It starts as the one that was selected last.

    Parameters
    ----------
    dispatch
        Queues a call for the main thread.

    Attributes
    ----------
    handle
        Read it on the main thread, and call its `open_store` in a task.
    summary
        None until the selected store has been read.
    ignore_scale
        The user has agreed to use calibrated images with this uncalibrated store.
    runner
        Reads the summary.
    """

    store_switched = Signal()
    """`handle` has been replaced. `summary_changed` follows."""
    summary_changed = Signal()

    def __init__(self, dispatch: Dispatch) -> None:
        self.handle = StoreHandle.from_last_used()
        self.summary: StoreSummary | None = None
        self.ignore_scale = False
        self.runner = TaskRunner(dispatch)
        self.refresh_summary()

    def use_store(self, handle: StoreHandle) -> None:
        """Switch every tab to the store of `handle`."""
        self.handle.release_store()
        self.handle, self.summary, self.ignore_scale = handle, None, False
        self.store_switched.emit()
        self.summary_changed.emit()
        self.refresh_summary()

    def refresh_summary(self) -> None:
        """Read the summary again now, as is needed after a write."""
        handle = self.handle
        self.runner.run_task(
            "Reading the store", lambda _: _read_summary(handle), self._on_summary_read
        )

    def poll_summary(self) -> None:
        """Read the summary again, unless the previous read is still waiting for a lock."""
        if not self.runner.is_busy:
            self.refresh_summary()

    def close(self) -> None:
        """Stop reading, and release the store."""
        self.runner.close()
        self.handle.release_store()

    def _on_summary_read(self, summary: StoreSummary) -> None:
        handle, previous, self.summary = self.handle, self.summary, summary
        if previous is None and summary.item_count:
            self.runner.run_task("Loading the store", lambda _: _preload_index(handle), bool)
        if summary != previous:
            self.summary_changed.emit()


def _read_summary(handle: StoreHandle) -> StoreSummary:
    if handle.is_uncreated_default:
        return StoreSummary()
    try:
        store = handle.open_store()
        return StoreSummary(len(store), store.revision, store.settings)
    except CancelledError:
        raise
    except CbirError as error:
        return StoreSummary(error_message=str(error))


def _preload_index(handle: StoreHandle) -> None:
    """Read the search vectors and compile the scan, so that the first search is fast too."""
    with suppress(CbirError):  # a search reports it
        store = handle.open_store()
        for item in store.items(store.get_catalog().ids[:1]):
            store.query(item, top=1, per_file=1)
