"""The state of the Signature tab: the run-length distributions of an image or its regions."""

from collections.abc import Callable

from psygnal import Signal

from ...images.regions import Region
from ...quantization.api import quantize
from ...signatures.run_length_distributions import RunLengthCurves, run_length_curves
from ..formatting import format_count
from .plane_reader import PlaneReader, read_sample
from .task_runner import Task, TaskRunner


class SignatureModel:
    """Counts the runs of one plane at a time.

    Parameters
    ----------
    runner
        Runs the count.
    prepare_display
        Called in the task, for slow imports that the display of the result needs.

    Attributes
    ----------
    curves
        None until a count has succeeded, and after one has failed.
    """

    curves_changed = Signal()

    def __init__(self, runner: TaskRunner, prepare_display: Callable[[], object] = bool) -> None:
        self.curves: RunLengthCurves | None = None
        self._runner, self._prepare_display = runner, prepare_display

    def compute_curves(
        self, plane: PlaneReader, load_regions: Callable[[], list[Region]], k: int, angle: int
    ) -> None:
        """Count the runs in a task.

        Parameters
        ----------
        plane, load_regions
            The image, and a loader of its regions. Without regions the whole plane is used.
        k
            The number of codes.
        angle
            The direction of the runs, in degrees.
        """

        def count_runs(_: Task) -> RunLengthCurves:
            self._prepare_display()
            sample = read_sample(plane.open_source(), load_regions())
            return run_length_curves(quantize(sample, k), angle)

        self._runner.run_task(
            "Counting runs", count_runs, self._set_curves, lambda _: self.clear_curves()
        )

    def clear_curves(self) -> None:
        """Discard the curves."""
        self.curves = None
        self.curves_changed.emit()

    def _set_curves(self, curves: RunLengthCurves) -> None:
        self.curves = curves
        runs = format_count(int(curves.counts.sum()), "run")
        self._runner.set_status(
            f"{runs}. Dashed: the same pixels shuffled. Click a code to see it alone."
        )
        self.curves_changed.emit()
