"""The state of the ASSERT tab: the regions stored so far, and the names on offer."""

from collections.abc import Callable
from dataclasses import dataclass

from psygnal import Signal

from ...annotations.annotation import Annotation
from ...errors import CbirError
from ...images.regions import Region
from ...images.sample import HOUNSFIELD
from ...store.sample_extraction import AnatomicalContext
from ..formatting import format_count
from .plane_reader import PlaneReader
from .store import StoreModel
from .task_runner import ErrorHandler, Task, TaskRunner


@dataclass(frozen=True)
class RegionDescription:
    """The disease `label`, perceptual `category` and `case` that the user has typed."""

    label: str = ""
    category: str = ""
    case: str = ""


class AssertRegionModel:
    """Stores pathology-bearing regions with their slice's lung mask and fissures.

    Parameters
    ----------
    store
        The selected store.
    runner
        Runs the writes.
    name_runner
        Reads the store's labels, which must not cancel a write.

    Attributes
    ----------
    labels, categories
        The names to offer.
    """

    names_changed = Signal()

    def __init__(self, store: StoreModel, runner: TaskRunner, name_runner: TaskRunner) -> None:
        self.labels: list[str] = []
        self.categories: list[str] = []
        self._store, self._runner, self._name_runner = store, runner, name_runner
        self._stored_keys: set[object] = set()
        store.summary_changed.connect(self._read_names)
        self._read_names()

    @property
    def accepts_ct(self) -> bool:
        """Whether the store holds CT, or has no pixel kind yet."""
        settings = self._store.summary.settings if self._store.summary else None
        return settings is None or settings.kind in (None, HOUNSFIELD)

    def store_regions(
        self,
        plane: PlaneReader,
        load_regions: Callable[[], list[Region]],
        load_context: Callable[[], AnatomicalContext | None],
        description: RegionDescription,
        *,
        relabel: bool,
        slice_index: tuple[int, ...] = (),
        on_error: ErrorHandler | None = None,
    ) -> None:
        """Store regions in a task.

        Parameters
        ----------
        plane
            Their image.
        load_regions, load_context
            Called in the task for the regions, and the lung mask and fissures.
        description
            Applies to all the regions.
        relabel
            The user selected the regions, so `description` replaces their stored label and
            category. Otherwise regions that are already stored are left unchanged.
        slice_index
            The position of `plane` in its stack.
        on_error
            Receives a `CbirError` of the write.
        """
        handle, ignore_scale = self._store.handle, self._store.ignore_scale
        skipped_keys = set() if relabel else set(self._stored_keys)

        def write_regions(task: Task) -> tuple[set[object], str]:
            source, context, regions = plane.open_source(), load_context(), load_regions()
            plane_key = (handle.path, source.path, source.name, slice_index)
            keyed = (((plane_key, region.to_bytes()), region) for region in regions)
            new = {key: region for key, region in keyed if key not in skipped_keys}
            if not new and context is None:
                raise CbirError(
                    "These regions are stored. Select one to give it another label."
                    if regions
                    else "There is no region to store. Press Draw, and draw round one."
                )
            report = handle.open_store().add_regions(
                source,
                [
                    Annotation(region, description.label, description.category)
                    for region in new.values()
                ],
                case=description.case,
                ignore_scale=ignore_scale,
                organ=None if context is None else context.organ or False,
                landmarks=None if context is None else context.landmarks or False,
                relabel=relabel,
                progress=task.report_progress,
                stop=task.stop,
            )
            if report.cancelled:
                return set(), "Cancelled."
            status = _format_outcome(len(new), description.label.strip(), context is not None)
            return {*new}, " ".join([status, *report.notes])

        def on_result(result: tuple[set[object], str]) -> None:
            self._stored_keys |= result[0]
            self._runner.set_status(result[1])
            self._store.refresh_summary()

        self._runner.run_task(
            "Storing", write_regions, on_result, on_error, returns_partial_result=True
        )

    def _read_names(self) -> None:
        handle, summary, accepts_ct = self._store.handle, self._store.summary, self.accepts_ct
        if not (summary and summary.uses_assert):
            return

        def read_names(_: Task) -> tuple[list[str], list[str]]:
            from ...signatures.assert_features.lung import list_categories

            categories = list_categories() if accepts_ct else []
            if not summary.item_count:
                return [], categories
            catalog = handle.open_store().get_catalog()
            return [*catalog.labels.names], [
                *dict.fromkeys([*categories, *catalog.categories.names])
            ]

        def on_result(names: tuple[list[str], list[str]]) -> None:
            self.labels, self.categories = names
            self.names_changed.emit()

        self._name_runner.run_task("Reading the labels", read_names, on_result)


def _format_outcome(region_count: int, label: str, has_context: bool) -> str:
    clauses = []
    if region_count:
        suffix = f"as {label}" if label else "with no new label"
        clauses.append(f"{format_count(region_count, 'region')} {suffix}")
    if has_context:
        clauses.append("the lung mask and fissures")
    return f"Stored {', and '.join(clauses)}."
