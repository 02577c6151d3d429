"""Errors that a user's input or environment can cause. Callers branch on the type."""

from collections.abc import Mapping


class CbirError(Exception):
    """Base class. The message is one line: the cause, then the remedy."""


class ArgumentError(CbirError):
    """An argument has the wrong type or value. The message names the parameter."""


class LimitError(CbirError):
    """The input exceeds a documented limit."""


class OutputExistsError(CbirError):
    """An output file exists, and `overwrite` is not set."""


class TextEncodingError(CbirError):
    """A text file cannot be decoded. Passing its `encoding` resolves this."""


class PixelSizeError(CbirError):
    """An image has no pixel size, and the store is calibrated."""


class ScaleError(CbirError):
    """An image has a pixel size, and the store is uncalibrated."""


class PixelKindError(CbirError):
    """An image's kind of pixel, such as grey or RGB, differs from the store's."""


class MissingFileError(CbirError):
    """An image file does not exist, or its drive is not mounted."""


class ChangedFileError(CbirError):
    """An image file has changed since it was indexed."""


class StaleItemError(CbirError):
    """An item or a hit is no longer in the store."""


class CancelledError(CbirError):
    """The caller's `stop` event was set before the operation had a result."""


class ClusterError(CbirError):
    """A Dask cluster is unreachable, has no workers, or has failed."""


class EmptyStoreError(CbirError):
    """The operation needs items, and the store has none."""


class StoreSettingsError(CbirError):
    """The requested method, parameters or resolution differ from the store's."""


class StoreError(CbirError):
    """The store's file cannot be used, regardless of the image being processed."""


class StoreNotFoundError(StoreError):
    """No store exists at the path."""


class StoreBusyError(StoreError):
    """Another process held the store's lock until the timeout."""


class StoreDamagedError(StoreError):
    """The store is truncated, or its data fails a checksum or a consistency check."""


class StoreReadOnlyError(StoreError):
    """The store can be searched but not modified."""


class StoreWarning(UserWarning):
    """A store had a recoverable fault, such as damaged derived data that was recomputed."""


def get_registry_entry[T](registry: Mapping[str, T], name: str, description: str) -> T:
    """Look up a name that the user chose.

    Parameters
    ----------
    registry
        The valid choices, by name.
    name
        The user's choice.
    description
        What is being chosen, such as "ranking", for the error message.

    Returns
    -------
    T
        The registry's entry.

    Raises
    ------
    ArgumentError
        If `name` is not in `registry`. The message lists the choices.
    """
    if not isinstance(name, str) or name not in registry:
        choices = ", ".join(registry)
        raise ArgumentError(f"There is no {description} {name!r}. Choose from: {choices}.")
    return registry[name]
