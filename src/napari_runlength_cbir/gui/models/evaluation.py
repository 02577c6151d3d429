"""The state of the Evaluate tab: the scores of the selected store, and the merged labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from psygnal import Signal

from ...search.rankings import APPEARANCE, RANKINGS
from .store import StoreModel
from .store_handle import EMPTY_STORE_MESSAGE
from .task_runner import Task, TaskRunner

if TYPE_CHECKING:
    from ...evaluation.evaluation import Evaluation

START_MESSAGE = (
    "Press Evaluate to search with every labelled item, and see how often its hits have its label."
)
STALE_MESSAGE = "The store has changed since these scores. Press Evaluate again."

_COMPARED_METHODS = ("multiscale", "zheng", "histogram")
_FEEDBACK_ROUNDS = 4


@dataclass(frozen=True)
class EvaluationOptions:
    """What to score. `top` and `leave_out` are as for `evaluate`; the flags add comparisons."""

    top: int = 10
    leave_out: str = "case"
    compare_methods: bool = False
    compare_rankings: bool = False
    simulate_feedback: bool = False


class EvaluationModel:
    """Scores the selected store.

    Parameters
    ----------
    store
        Switching it clears the scores and the merged labels.
    runner
        Runs the evaluation, and receives its headline as the status.
    prepare_display
        Called in the task, for slow imports that the display of the result needs.

    Attributes
    ----------
    evaluation
        None until the store has been scored.
    merged_labels
        Each merged name, and the store's labels that are scored under it.
    """

    evaluation_changed = Signal()

    def __init__(
        self, store: StoreModel, runner: TaskRunner, prepare_display: Callable[[], object] = bool
    ) -> None:
        self.evaluation: Evaluation | None = None
        self.merged_labels: dict[str, list[str]] = {}
        self._store, self._runner, self._prepare_display = store, runner, prepare_display
        self._revision = -1
        store.store_switched.connect(self._on_store_switched)
        store.summary_changed.connect(self._on_summary_changed)
        runner.set_status(START_MESSAGE)

    def run_evaluation(self, options: EvaluationOptions) -> None:
        """Score the store with `options`, in a task."""
        handle, merged_labels = self._store.handle, dict(self.merged_labels)

        def score_store(task: Task) -> tuple[Evaluation, int]:
            from ...evaluation.store_evaluation import evaluate

            store = handle.open_nonempty_store()
            extractor, revision = store.settings.extractor, store.revision
            rankings = list(RANKINGS) if extractor.method.context else ["labels"]
            labels = store.get_catalog().labels.count_items()  # a merged one may be gone
            evaluation = evaluate(
                store,
                options.top,
                methods=[extractor.name, *(_COMPARED_METHODS if options.compare_methods else ())],
                rankings=[APPEARANCE, *(rankings if options.compare_rankings else ())],
                merge={name: labels.keys() & members for name, members in merged_labels.items()},
                leave_out=options.leave_out,
                rounds=_FEEDBACK_ROUNDS if options.simulate_feedback else 0,
                progress=task.report_progress,
                stop=task.stop,
            )
            self._prepare_display()
            return evaluation, revision

        self._runner.run_task("Evaluating", score_store, lambda result: self._set_scores(*result))

    def merge_labels(self, names: Sequence[str]) -> None:
        """Score `names` as one label from now on. With fewer than two, undo all merging."""
        if len(names) > 1:
            members = sorted(old for name in names for old in self.merged_labels.pop(name, [name]))
            self.merged_labels[" + ".join(members)] = members
        else:
            self.merged_labels.clear()

    def _set_scores(self, evaluation: Evaluation, revision: int) -> None:
        self.evaluation, self._revision = evaluation, revision
        scores = evaluation.results[0].overall
        headline = (
            f"{scores['precision']:.0%} of the hits are right; "
            f"by chance, {scores['chance']:.0%} would be."
        )
        self._runner.set_status(" ".join([headline, *evaluation.notes]))
        self.evaluation_changed.emit()

    def _on_store_switched(self) -> None:
        self._runner.discard_task()
        self.merged_labels.clear()
        self.evaluation = None
        self._runner.set_status(START_MESSAGE)
        self.evaluation_changed.emit()

    def _on_summary_changed(self) -> None:
        summary = self._store.summary
        if summary and self.evaluation is None and not self._runner.is_busy:
            hint = START_MESSAGE if summary.item_count else EMPTY_STORE_MESSAGE
            self._runner.set_status(summary.error_message or hint, bool(summary.error_message))
        elif self.evaluation and summary and summary.revision > self._revision:
            self._runner.set_status(STALE_MESSAGE)
