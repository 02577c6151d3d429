"""Limiting BLAS to one thread.

BLAS threads busy-wait for each other. On matrices of the sizes used here they gain little, and
under CPU contention they make a fit up to forty times slower.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import RLock
from typing import Any

_owner_lock = RLock()


@cache
def _get_blas_controller() -> Any:
    """Return the threadpoolctl controller of the loaded BLAS libraries."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread in the whole process, as a context manager or a decorator.

    threadpoolctl lets only the thread that set a limit restore it. The first thread to enter
    therefore owns the limit, and concurrent threads leave it unchanged.
    """
    if not _owner_lock.acquire(blocking=False):
        yield
        return
    try:
        with _get_blas_controller().limit(limits=1):
            yield
    finally:
        _owner_lock.release()
