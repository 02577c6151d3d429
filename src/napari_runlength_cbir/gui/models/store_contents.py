"""The rows of the Store tab's table: the newest files that match a filter, and their regions."""

from collections.abc import Iterator
from itertools import islice

from psygnal import Signal

from ...store.items import Item, StoredFile
from ...store.store import Store
from ..formatting import format_count
from .store import StoreModel
from .task_runner import TaskRunner

type Entry = StoredFile | Item

MAX_ROWS = 1000
"""Keeps the table fast on a store of any size. The filter reaches the other rows."""

_EMPTY_MESSAGE = "The store is empty. Add a directory of images or slides."


class StoreContentsModel:
    """Lists the selected store.

    Parameters
    ----------
    store
        The selected store.
    runner
        Reads the rows, and receives their totals as the status.

    Attributes
    ----------
    entries
        Each file, followed by its regions.
    """

    entries_changed = Signal()

    def __init__(self, store: StoreModel, runner: TaskRunner) -> None:
        self.entries: list[Entry] = []
        self._store, self._runner = store, runner
        # An entry's id must never be used to edit another store.
        store.store_switched.connect(self._clear_entries)

    def load_entries(self, filter_text: str = "") -> None:
        """Read the entries whose name, label or case contains `filter_text`, in a task."""
        handle, summary = self._store.handle, self._store.summary
        if summary is None or not summary.item_count:
            self._clear_entries()
            return
        self._runner.run_task(
            "Listing the store",
            lambda _: list(islice(_iterate_entries(handle.open_store(), filter_text), MAX_ROWS)),
            self._set_entries,
        )

    def _clear_entries(self) -> None:
        self._runner.discard_task()
        self._set_entries([])

    def _set_entries(self, entries: list[Entry]) -> None:
        self.entries = entries
        summary = self._store.summary
        self._runner.set_status(self._format_totals(), bool(summary and summary.error_message))
        self.entries_changed.emit()

    def _format_totals(self) -> str:
        summary = self._store.summary
        if summary is None or summary.error_message:
            return summary.error_message if summary else ""
        if not summary.item_count or (settings := summary.settings) is None:
            return _EMPTY_MESSAGE
        scale = f"{settings.resolution:g} µm/px" if settings.resolution else "uncalibrated"
        item_count = format_count(summary.item_count, "item")
        totals = f"{item_count}: {settings.extractor.name}, {settings.kind}, {scale}."
        if len(self.entries) == MAX_ROWS:
            return f"{totals} The newest {MAX_ROWS:,} rows are listed; filter to find others."
        return totals if self.entries else f"{totals} None matches the filter."


def _iterate_entries(store: Store, filter_text: str) -> Iterator[Entry]:
    for file in store.files(filter_text.strip(), MAX_ROWS):
        yield file
        if file.regions:
            yield from store.regions(file)
