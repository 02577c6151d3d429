"""Waiting for another program's lock: visibly, interruptibly and for a bounded time."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from threading import Event

from ..concurrency import ProgressCallback, ignore_progress, raise_if_cancelled
from ..errors import StoreBusyError

LOCK_TIMEOUT_SECONDS = 60.0

# A writer that is waiting inside SQLite blocks new readers, so it alternates with pauses.
ATTEMPT_SECONDS = 0.1
_SILENT_SECONDS = 1.0  # Shorter waits are routine: they are neither reported nor cancelled.

_logger = logging.getLogger(__name__)
_monitor: ContextVar[tuple[ProgressCallback, Event | None]] = ContextVar(
    "lock_wait_monitor", default=(ignore_progress, None)
)


@contextmanager
def monitor_lock_waits(progress: ProgressCallback | None, stop: Event | None) -> Iterator[None]:
    """Report and cancel the lock waits of every store call that this thread makes in the block.

    Parameters
    ----------
    progress
        Called during a wait with the elapsed seconds, the timeout and a description.
    stop
        Once set, a wait raises `CancelledError`. For either, None inherits from an outer block.
    """
    outer_progress, outer_stop = _monitor.get()
    if progress is None or progress is ignore_progress:
        progress = outer_progress
    with _monitor.set((progress, outer_stop if stop is None else stop)):
        yield


def wait_for_lock[T](try_acquire: Callable[[], T | None], path: Path) -> T:
    """Return the first result of `try_acquire` that is not None, or raise at the timeout."""
    start_time, is_logged = time.monotonic(), False
    while (result := try_acquire()) is None:
        elapsed = time.monotonic() - start_time
        if elapsed >= LOCK_TIMEOUT_SECONDS:
            raise StoreBusyError(
                f"{path} is busy: another program has been reading or writing it for "
                f"{LOCK_TIMEOUT_SECONDS:g} s. Try again when that program has finished."
            )
        if elapsed >= _SILENT_SECONDS:
            progress, stop = _monitor.get()
            raise_if_cancelled(stop)
            description = f"Waiting for another program to release {path.name}"
            if not is_logged:
                _logger.warning("%s, for at most %g s.", description, LOCK_TIMEOUT_SECONDS)
                is_logged = True
            progress(elapsed, LOCK_TIMEOUT_SECONDS, description)
        time.sleep(ATTEMPT_SECONDS)
    return result
