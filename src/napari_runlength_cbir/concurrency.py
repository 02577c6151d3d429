"""The shared thread pool, progress callbacks and cancellation."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from functools import cache
from threading import Event, current_thread

from .errors import ArgumentError, CancelledError, CbirError

type ProgressCallback = Callable[[float, float, str], None]
"""Called with the completed amount, the total amount, and a description of the current step."""

_THREAD_NAME_PREFIX = "runlength-cbir-pool"
_POLL_INTERVAL_SECONDS = 0.01


def _read_thread_count() -> int:
    """Return `RUNLENGTH_CBIR_THREADS`, or the number of CPUs in this process's affinity mask."""
    text = os.environ.get("RUNLENGTH_CBIR_THREADS", "").strip()
    if not text:
        return os.process_cpu_count() or 1
    if not text.isdecimal() or int(text) < 1:
        raise CbirError(f"RUNLENGTH_CBIR_THREADS must be an integer >= 1, got {text!r}.")
    return int(text)


THREAD_COUNT = _read_thread_count()


def ignore_progress(completed: float, total: float, description: str) -> None:
    """Discard a progress report. This is the default `ProgressCallback`.

    Parameters
    ----------
    completed, total, description
        Unused.
    """


def validate_callbacks(
    progress: ProgressCallback | None, stop: Event | None = None
) -> ProgressCallback:
    """Check the `progress` and `stop` arguments of a public function.

    Parameters
    ----------
    progress
        A callable, or None.
    stop
        An object with an `is_set` method, or None.

    Returns
    -------
    ProgressCallback
        `progress`, or `ignore_progress` for None.
    """
    if stop is not None and not hasattr(stop, "is_set"):
        raise ArgumentError(f"stop must be a threading.Event or None, got {type(stop).__name__}.")
    if progress is not None and not callable(progress):
        raise ArgumentError(
            "progress must be None or a function of (completed, total, description), "
            f"got {type(progress).__name__}."
        )
    return ignore_progress if progress is None else progress


def raise_if_cancelled(stop: Event | None) -> None:
    """Raise `CancelledError` if `stop` is set.

    Parameters
    ----------
    stop
        The caller's cancellation event, if any.
    """
    if stop is not None and stop.is_set():
        raise CancelledError("Cancelled.")


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(THREAD_COUNT, thread_name_prefix=_THREAD_NAME_PREFIX)


if hasattr(os, "register_at_fork"):  # A forked child inherits the pool, but none of its threads.
    os.register_at_fork(after_in_child=_get_thread_pool.cache_clear)


def map_ordered[T, R](
    function: Callable[[T], R],
    jobs: Iterable[T],
    executor: Executor | None = None,
    max_pending: int = 2 * THREAD_COUNT,
    stop: Event | None = None,
) -> Iterator[R]:
    """Apply a function to each job in parallel.

    Parameters
    ----------
    function
        Called with one job.
    jobs
        Consumed lazily.
    executor
        By default, the shared thread pool. A nested call from that pool runs its jobs inline,
        because waiting for the pool from inside it could deadlock.
    max_pending
        The maximum number of submitted jobs whose results have not been yielded.
    stop
        Once set, waiting for a result raises `CancelledError`.

    Yields
    ------
    R
        The results, in the order of `jobs`.
    """
    if executor is None and current_thread().name.startswith(_THREAD_NAME_PREFIX):
        yield from map(function, jobs)
        return
    submit = (executor or _get_thread_pool()).submit
    pending: deque[Future[R]] = deque()

    def pop_result() -> R:
        # Polling also lets Ctrl-C through on Windows, where a lock wait is not interruptible.
        while not pending[0].done():
            raise_if_cancelled(stop)
            wait([pending[0]], _POLL_INTERVAL_SECONDS)
        return pending.popleft().result()

    try:
        for job in jobs:
            pending.append(submit(function, job))
            if len(pending) >= max_pending:
                yield pop_result()
        while pending:
            yield pop_result()
    finally:
        for future in pending:
            future.cancel()


def map_ranges[R](function: Callable[[int, int], R], length: int, min_length: int) -> list[R]:
    """Split `range(length)` into one contiguous range per thread, and process them in parallel.

    The calling thread takes the first range and any that the pool has not started, so that a
    preview does not queue behind indexing.

    Parameters
    ----------
    function
        Called with the start and stop index of one range.
    length
        The total number of indices.
    min_length
        The minimum length of a range, unless there is only one.

    Returns
    -------
    list
        The result for each range, in order.
    """
    count = max(1, min(THREAD_COUNT, length // max(1, min_length)))
    first, *others = [(length * i // count, length * (i + 1) // count) for i in range(count)]
    futures = [_get_thread_pool().submit(function, *bounds) for bounds in others]
    return [function(*first)] + [
        function(*bounds) if future.cancel() else future.result()
        for bounds, future in zip(others, futures, strict=True)
    ]
