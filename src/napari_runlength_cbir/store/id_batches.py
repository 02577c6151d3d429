"""Computing one array row per item, with only a few batches of signatures in memory."""

from collections.abc import Callable
from threading import Event

import numpy as np
from numpy.typing import NDArray

from ..concurrency import ProgressCallback, ignore_progress, map_ordered, raise_if_cancelled
from ..search.blas import limit_blas_threads
from .catalog import Ids

_BATCH_SIZE = 2048


@limit_blas_threads()
def map_id_batches[T: np.generic](
    function: Callable[[Ids], NDArray[T]],
    ids: Ids,
    progress: ProgressCallback = ignore_progress,
    stop: Event | None = None,
) -> NDArray[T]:
    """Apply a function to batches of item ids in parallel.

    Parameters
    ----------
    function
        Maps (batch,) ids to one result row each.
    ids
        (items,) ids; at least one.
    progress, stop
        A progress callback, and an event that cancels.

    Returns
    -------
    numpy.ndarray
        (items, ...) results, in the order of `ids`.
    """
    raise_if_cancelled(stop)
    first, starts = function(ids[:_BATCH_SIZE]), range(_BATCH_SIZE, len(ids), _BATCH_SIZE)
    results = np.empty((len(ids), *first.shape[1:]), first.dtype)
    results[:_BATCH_SIZE] = first
    batches = map_ordered(lambda start: function(ids[start : start + _BATCH_SIZE]), starts)
    for start, batch in zip(starts, batches, strict=True):
        raise_if_cancelled(stop)
        results[start : start + _BATCH_SIZE] = batch
        progress(start, len(ids), "Reading signatures")
    return results
