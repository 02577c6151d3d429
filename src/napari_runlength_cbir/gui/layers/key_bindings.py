"""Viewer key bindings that never replace those of the user or of another plugin."""

from collections.abc import Callable
from contextlib import ExitStack

from napari.components import ViewerModel
from napari.utils.key_bindings import coerce_keybinding


class KeyBindings:
    """The plugin's key bindings on one viewer.

    A key that the user or another plugin has bound on the viewer, before or after, stays theirs.
    """

    def __init__(self, viewer: ViewerModel) -> None:
        self._viewer = viewer
        self._callbacks: dict[str, list[Callable[[], object]]] = {}

    def bind_key(self, stack: ExitStack, key: str, callback: Callable[[], object]) -> None:
        """Bind a key until `stack` closes. Of several callbacks for a key, the newest is called.

        Parameters
        ----------
        stack
            Closing it removes the binding.
        key
            In napari's notation, such as "Shift-Q".
        callback
            Called without arguments.
        """
        callbacks = self._callbacks.setdefault(key, [])
        binding = coerce_keybinding(key)
        handler = self._viewer.keymap.setdefault(binding, _KeyHandler(callbacks))
        callbacks.append(callback)

        @stack.callback
        def unbind_key() -> None:
            callbacks.remove(callback)
            is_own = isinstance(handler, _KeyHandler)
            if is_own and not callbacks and self._viewer.keymap.get(binding) is handler:
                del self._viewer.keymap[binding]


class _KeyHandler:
    """Calls the newest of a key's callbacks."""

    def __init__(self, callbacks: list[Callable[[], object]]) -> None:
        self._callbacks = callbacks

    def __call__(self, _: object) -> None:
        self._callbacks[-1]()
