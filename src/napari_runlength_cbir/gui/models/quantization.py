"""The state of the Quantize tab: a plane's k-codes, and the codebook of its stack."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from psygnal import Signal

from ...concurrency import raise_if_cancelled
from ...images.pyramid import LazyLevel
from ...images.sample import Sample
from ...quantization.codebook import Codebook, Quantization, fit_codebook
from ...quantization.distortion import suggest_k
from .plane_reader import PlaneReader, read_stack_sample
from .task_runner import Task, TaskRunner


@dataclass(frozen=True, eq=False)
class QuantizedPlane[P: PlaneReader]:
    """A plane as k-codes, ready for display.

    Attributes
    ----------
    labels, error
        (H, W) arrays, or lazy pyramids. A label is the code plus 1, or 0 for a masked pixel.
    quantization
        Of the plane, or of the sample that represents a large one.
    """

    plane: P
    labels: NDArray[np.uint8] | Sequence[LazyLevel]
    error: NDArray[np.float32] | Sequence[LazyLevel]
    quantization: Quantization


@dataclass(eq=False)
class _CodebookCache[P: PlaneReader]:
    """The sample of one image or stack, so that a new k reads nothing. Used in tasks only."""

    plane: P
    _codebook: Codebook | None = None

    @cached_property
    def sample(self) -> Sample:
        return read_stack_sample(self.plane)

    def get_codebook(self, k: int) -> Codebook:
        if self._codebook is None or self._codebook.k != k:
            self._codebook = fit_codebook(self.sample, k)
        return self._codebook


class QuantizationModel[P: PlaneReader]:
    """Quantizes one plane at a time, with one codebook for all planes of a stack.

    Parameters
    ----------
    runner
        Runs the quantization, and receives its statistics as the status.

    Attributes
    ----------
    plane
        The plane that was requested last, or None.
    quantized
        The last result, which may be of an earlier plane.
    """

    codes_changed = Signal()
    statistics_changed = Signal()
    """The code fractions of `quantized` have been computed. The codes do not wait for them."""

    def __init__(self, runner: TaskRunner) -> None:
        self.plane: P | None = None
        self.quantized: QuantizedPlane[P] | None = None
        self._runner = runner
        self._cache: _CodebookCache[P] | None = None

    def update_codes(
        self, plane: P, k: int, quantize: Callable[[Codebook, Sample], QuantizedPlane[P]]
    ) -> None:
        """Quantize a plane in a task.

        Parameters
        ----------
        plane
            The plane.
        k
            The number of codes.
        quantize
            Applies the codebook to the plane. It also receives the sample that was fitted.
        """
        cache, self.plane = self._get_cache(plane), plane

        def compute_codes(task: Task) -> str:
            quantized = quantize(cache.get_codebook(k), cache.sample)
            task.send_result(self._set_quantized, quantized)
            raise_if_cancelled(task.stop)
            code_count = np.count_nonzero(quantized.quantization.shares)
            error = float(f"{quantized.quantization.mse**0.5:.3g}")
            return f"{code_count} codes, RMS error {error:g}. Click a code to see it alone."

        def on_result(status: str) -> None:
            self._runner.set_status(status)
            self.statistics_changed.emit()

        self._runner.run_task("Quantizing", compute_codes, on_result)

    def suggest_k(self, plane: P, on_result: Callable[[int], object]) -> None:
        """Call `on_result` with the k at the elbow of the distortion curve of `plane`."""
        cache = self._get_cache(plane)
        self._runner.run_task("Trying values of k", lambda _: suggest_k(cache.sample), on_result)

    def clear_codes(self) -> None:
        """Discard the result, the cached sample and any quantization in progress."""
        if self.plane:
            self._runner.discard_task()
        self.plane = self.quantized = self._cache = None

    def _get_cache(self, plane: P) -> _CodebookCache[P]:
        if self._cache is None or not plane.is_same_image(self._cache.plane):
            self._cache = _CodebookCache(plane)
        return self._cache

    def _set_quantized(self, quantized: QuantizedPlane[P]) -> None:
        self.quantized = quantized
        self.codes_changed.emit()
