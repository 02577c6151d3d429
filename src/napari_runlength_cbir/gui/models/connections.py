"""Event connections with a limited lifetime."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Protocol


class Emitter(Protocol):
    """A napari event emitter, a psygnal signal or a Qt signal."""

    @property
    def connect(self) -> Callable[..., object]:
        """The method that adds a callback."""

    @property
    def disconnect(self) -> Callable[..., object]:
        """The method that removes a callback."""


def connect_event(stack: ExitStack, emitter: Emitter, callback: Callable[..., object]) -> None:
    """Connect `callback` to `emitter` until `stack` closes.

    Parameters
    ----------
    stack
        Closing it disconnects the callback.
    emitter
        The event source.
    callback
        Receives the emitter's arguments.
    """
    emitter.connect(callback)
    stack.callback(emitter.disconnect, callback)
