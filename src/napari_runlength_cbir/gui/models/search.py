"""The state of the Search tab: the hits, their marks and the undo history."""

from collections.abc import Callable

from psygnal import Signal

from ...images.regions import Region
from ...store.sample_extraction import AnatomicalContext
from .plane_reader import PlaneReader
from .search_request import SearchOptions, SearchRequest, SearchResult, run_search
from .store import StoreModel
from .task_runner import ErrorHandler, Task, TaskRunner


class SearchModel[P: PlaneReader]:
    """Searches the selected store, with rounds of relevance feedback.

    Parameters
    ----------
    store
        Switching or rebuilding it clears the results.
    runner
        Runs the searches.

    Attributes
    ----------
    result
        None before the first search.
    """

    request_changed = Signal()
    """`result` is the first round of a new request. The other two signals follow."""
    hits_changed = Signal()
    """`result` has other hits, or is None. `result_changed` follows."""
    result_changed = Signal()

    def __init__(self, store: StoreModel, runner: TaskRunner) -> None:
        self.result: SearchResult[P] | None = None
        self._store, self._runner = store, runner
        self._history: list[SearchResult[P]] = []
        store.store_switched.connect(self._clear_results)
        store.summary_changed.connect(self._on_summary_changed)

    @property
    def can_undo(self) -> bool:
        """Whether there is a mark or a round to undo."""
        return bool(self._history)

    def start_search(
        self,
        plane: P,
        options: SearchOptions,
        load_regions: Callable[[], list[Region]] = list,
        load_context: Callable[[], AnatomicalContext | None] = lambda: None,
        on_error: ErrorHandler | None = None,
    ) -> None:
        """Search with a new query.

        Parameters
        ----------
        plane
            The query's image.
        options
            The ranking and the filters.
        load_regions, load_context
            Called in the task for the query's regions, and its lung mask and fissures.
        on_error
            Receives a `CbirError` of the search.
        """
        handle, ignore_scale = self._store.handle, self._store.ignore_scale

        def find_hits(_: Task) -> SearchResult[P]:
            store = handle.open_nonempty_store()
            regions, context = load_regions(), load_context()
            request = SearchRequest.from_plane(store, plane, regions, ignore_scale, context)
            return run_search(request, options, {})

        def on_result(result: SearchResult[P]) -> None:
            self._history.clear()
            self._set_result(result, is_new_request=True)

        self._runner.run_task("Searching", find_hits, on_result, on_error)

    def repeat_search(self, options: SearchOptions) -> None:
        """Repeat the query with `options`, learning from the marks. Marked hits do not return."""
        if result := self.result:
            self._runner.run_task(
                "Searching",
                lambda _: run_search(result.request, options, result.marks),
                self._push_result,
            )

    def toggle_mark(self, index: int, relevant: bool) -> None:
        """Mark the hit at `index` as `relevant` or not, or remove that mark from it."""
        if self.result:
            self._runner.discard_task()  # a round in progress would lose this mark
            self._push_result(self.result.toggle_mark(self.result.hits[index], relevant))

    def reload_labels(self, status: str = "", is_error: bool = False) -> None:
        """Read the hits' labels again, then show `status`, the outcome of an edit or `is_error`."""
        if (result := self.result) is None or is_error or self._runner.is_busy:
            self._runner.set_status(status, is_error)
            return

        def on_result(relabelled: SearchResult[P]) -> None:
            self._set_result(relabelled)
            self._runner.set_status(status)

        self._runner.run_task("Reading labels", lambda _: result.reload_labels(), on_result)

    def undo_step(self) -> None:
        """Undo the last mark or round."""
        if self._history:
            self._runner.discard_task()
            self._set_result(self._history.pop())

    def _on_summary_changed(self) -> None:
        """Clear the results after a rebuild, which makes the query's signature incomparable."""
        settings = self._store.summary and self._store.summary.settings
        if self.result and settings and settings != self.result.request.settings:
            self._clear_results()

    def _clear_results(self) -> None:
        self._runner.discard_task()
        self._history.clear()
        self._set_result(None)

    def _push_result(self, result: SearchResult[P]) -> None:
        if self.result:
            self._history.append(self.result)
        self._set_result(result)

    def _set_result(self, result: SearchResult[P] | None, is_new_request: bool = False) -> None:
        previous, self.result = self.result, result
        if is_new_request:
            self.request_changed.emit()
        if (previous and previous.hits) is not (result and result.hits):
            self.hits_changed.emit()
        self.result_changed.emit()
