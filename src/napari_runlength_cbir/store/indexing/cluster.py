"""A Dask cluster as the executor of the indexing pipeline."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, InvalidStateError
from contextlib import contextmanager, suppress
from functools import partial
from threading import Event, Thread
from typing import TYPE_CHECKING, Any

from ...errors import CbirError, ClusterError
from ...validation import check_type, coerce_number

if TYPE_CHECKING:
    from distributed import Client

CONNECT_TIMEOUT_SECONDS = 10
WORKER_TIMEOUT_SECONDS = 60
_POLL_INTERVAL_SECONDS = 1.0
_RESUME_HINT = "Finished files are stored: run this again for the rest."

_logger = logging.getLogger(__name__)


@contextmanager
def cluster_executor(
    address: str, worker_timeout: float = WORKER_TIMEOUT_SECONDS
) -> Iterator[Executor]:
    """Connect to a Dask scheduler, for `Store.add(executor=...)`.

    The workers need this release, and must see the images under the same paths. Only the calling
    process opens the store. The jobs of a worker that dies are rescheduled on another.

    Parameters
    ----------
    address
        The scheduler's address, such as "tcp://host:8786".
    worker_timeout
        Seconds for which jobs may wait while the cluster has no worker. The wait is logged as a
        warning, and then the jobs fail with a `ClusterError`.

    Yields
    ------
    Executor
        Submits jobs to the cluster.
    """
    address = getattr(address, "scheduler_address", address)
    check_type("address", address, str)
    worker_timeout = coerce_number("worker_timeout", worker_timeout, minimum=0)
    try:
        from distributed import Client
    except ImportError as error:
        raise CbirError("A cluster needs Dask. Install this package's 'cluster' extra.") from error
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(f"No Dask scheduler answers at {address}. Check the address.") from error
    with client, _MonitoredExecutor(client, address, worker_timeout) as executor:
        yield executor


class _MonitoredExecutor(Executor):
    """Dask's executor, whose futures fail with a `ClusterError` instead of waiting for ever."""

    def __init__(self, client: Client, address: str, worker_timeout: float) -> None:
        self._client, self._address, self._worker_timeout = client, address, worker_timeout
        self._executor = client.get_executor(pure=False)
        self._pending: set[Future[Any]] = set()
        self._closed = Event()
        Thread(target=self._monitor_workers, name="cluster-monitor", daemon=True).start()

    def submit[**P, R](
        self, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> Future[R]:
        """Submit a job to the cluster."""
        if self._client.status != "running":
            raise self._create_error("is disconnected")
        dask_future = self._executor.submit(function, *args, **kwargs)
        future: Future[R] = Future()
        self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        future.add_done_callback(lambda _: dask_future.cancel())
        dask_future.add_done_callback(partial(self._copy_outcome, future))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Stop monitoring. Closing the client cancels the remaining jobs."""
        self._closed.set()

    def _copy_outcome[R](self, future: Future[R], dask_future: Future[R]) -> None:
        from distributed import KilledWorker

        with suppress(InvalidStateError):  # `future` was cancelled or has timed out.
            if dask_future.cancelled():
                future.set_exception(self._create_error("is disconnected"))
            elif isinstance(error := dask_future.exception(), KilledWorker):
                future.set_exception(self._create_error("lost every worker that ran one job"))
            elif error is not None:
                future.set_exception(error)
            else:
                future.set_result(dask_future.result())

    def _monitor_workers(self) -> None:
        """Fail the pending jobs once the cluster has had no worker for `worker_timeout`."""
        deadline = None
        while not self._closed.wait(_POLL_INTERVAL_SECONDS):
            if not self._pending or self._has_workers() or self._closed.is_set():
                deadline = None
            elif deadline is None:
                deadline = time.monotonic() + self._worker_timeout
                _logger.warning(
                    "Waiting up to %g s for a worker to join the cluster at %s.",
                    self._worker_timeout,
                    self._address,
                )
            elif time.monotonic() >= deadline:
                cause = f"had no worker for {self._worker_timeout:g} s (worker_timeout)"
                for future in self._pending.copy():
                    with suppress(InvalidStateError):
                        future.set_exception(self._create_error(cause))

    def _has_workers(self) -> bool:
        try:
            return bool(self._client.nthreads(callback_timeout=CONNECT_TIMEOUT_SECONDS))
        except Exception:  # Dask raises many types for an unreachable scheduler or a closed client.
            return False

    def _create_error(self, cause: str) -> ClusterError:
        return ClusterError(f"The cluster at {self._address} {cause}. {_RESUME_HINT}")
