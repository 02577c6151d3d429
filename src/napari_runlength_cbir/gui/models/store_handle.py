"""A store that is opened lazily in a task, and remembered between runs of napari."""

from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Self

from ...errors import CbirError, EmptyStoreError
from ...file_output import write_atomically
from ...store.database import get_default_store_path
from ...store.store import Store
from ...user_directories import get_data_directory

EMPTY_STORE_MESSAGE = "The store is empty. Add images in the Store tab."


class StoreHandle:
    """The path of a store, and the `Store` once a task has opened it.

    Parameters
    ----------
    path
        The store's file, which need not exist.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._store: Store | None = None
        self._lock = Lock()

    @classmethod
    def from_last_used(cls) -> Self:
        """Return the handle of the store that was selected last, or else of the default store."""
        try:
            return cls(Path(_get_last_used_path().read_text(encoding="utf-8")))
        except OSError, UnicodeError:
            return cls(get_default_store_path())

    def save_as_last_used(self) -> None:
        """Make this the store that the viewer starts with, if the data directory is writable."""
        with suppress(OSError, CbirError):
            _get_last_used_path().parent.mkdir(parents=True, exist_ok=True)
            with write_atomically(_get_last_used_path(), overwrite=True) as temporary_path:
                temporary_path.write_text(str(self.path), encoding="utf-8")

    @property
    def is_uncreated_default(self) -> bool:
        """Whether this is the default store, before anything has been added to it."""
        return self.path == get_default_store_path() and not self.path.exists()

    def open_store(self, create: bool = False, method: str | None = None) -> Store:
        """Return the store. This can migrate it or wait for a lock, so call it in a task.

        Parameters
        ----------
        create
            Create a missing file. Off by default, so that an unmounted drive is reported.
        method
            The signature method of a new store.
        """
        if (store := self._store) is None:
            if not create and self.is_uncreated_default:
                raise EmptyStoreError(EMPTY_STORE_MESSAGE)
            # Opened outside the lock: a task that waited for another's could not be cancelled.
            store = Store(self.path, method, create=create)
            with self._lock:
                store = self._store = self._store or store
        return store

    def open_nonempty_store(self) -> Store:
        """Return the store, or raise `EmptyStoreError` if it has no items."""
        if not len(store := self.open_store()):
            raise EmptyStoreError(EMPTY_STORE_MESSAGE)
        return store

    def release_store(self) -> None:
        """Drop the reference to the store. A running task keeps its own until it ends."""
        self._store = None


def _get_last_used_path() -> Path:
    return get_data_directory() / "last-store.txt"
