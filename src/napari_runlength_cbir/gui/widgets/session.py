"""The models that the tabs of one viewer share."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import ClassVar

from napari.components import ViewerModel
from qtpy.QtCore import QCoreApplication, QObject, QTimer

from ...annotations.database import AnnotationDatabase
from ..kernel_warmup import start_compiler_processes
from ..layers.key_bindings import KeyBindings
from ..layers.layer_selection import LayerSelection
from ..layers.slide_opening import ReaderWatcher
from ..layers.workspace import Workspace
from ..models.annotations import AnnotationModel
from ..models.archive import ArchiveModels
from ..models.connections import connect_event
from ..models.segmentation import SegmentationModel
from ..models.store import POLL_INTERVAL_MS, StoreModel
from ..warmup import start_warm_up
from .dispatcher import dispatch_to_main_thread
from .gl_context import protect_layer_removal


class Session(QObject):
    """Owns the models of one viewer for as long as one of its widgets is open.

    Parameters
    ----------
    viewer
        The viewer. Use `acquire_for_viewer` instead of this constructor.

    Attributes
    ----------
    selection
        The selected image and region.
    store
        The selected store.
    """

    _sessions: ClassVar[dict[int, Session]] = {}

    @classmethod
    def acquire_for_viewer(cls, viewer: ViewerModel) -> Session:
        """Return the session of `viewer`. Each call needs one of `release_reference`."""
        if id(viewer) not in cls._sessions:
            cls._sessions[id(viewer)] = cls(viewer)
        session = cls._sessions[id(viewer)]
        session._reference_count += 1
        return session

    def __init__(self, viewer: ViewerModel) -> None:
        # Without a parent it could be deleted before the widgets at exit, which would then crash.
        super().__init__(QCoreApplication.instance())
        start_compiler_processes()  # on the other CPUs, while the widgets are built
        self.viewer, self._reference_count, self._cleanup = viewer, 0, ExitStack()
        self.selection, self.store = LayerSelection(viewer), StoreModel(dispatch_to_main_thread)
        self._key_bindings = KeyBindings(viewer)
        for model in (self.selection, self.store, ReaderWatcher(viewer, dispatch_to_main_thread)):
            self._cleanup.callback(model.close)
        protect_layer_removal(viewer)  # The layers outlive the widgets.
        self._poll_timer = QTimer(self)
        self._poll_timer.timeout.connect(self.store.poll_summary)
        self._poll_timer.start(POLL_INTERVAL_MS)
        QTimer.singleShot(0, start_warm_up)  # after the widgets are built, which it would slow down

    @cached_property
    def workspace(self) -> Workspace:
        """The annotation workspace, which starts when a tab first needs it."""
        workspace = Workspace(self.selection, dispatch_to_main_thread)
        self._cleanup.callback(workspace.close)
        autosave = workspace.annotation.autosave
        connect_event(self._cleanup, self._poll_timer.timeout, lambda: autosave.poll_database())
        if application := QCoreApplication.instance():  # widgets are not deleted on quit
            connect_event(self._cleanup, application.aboutToQuit, lambda: autosave.close())
        return workspace

    @property
    def annotation(self) -> AnnotationModel:
        """The annotations of the selected image."""
        return self.workspace.annotation

    def get_annotation_database(self) -> AnnotationDatabase | None:
        """Return the workspace's database, or None if the workspace has not started."""
        return self.annotation.database if "workspace" in vars(self) else None

    @property
    def segmentation(self) -> SegmentationModel:
        """The live prediction on the selected image."""
        return self.workspace.segmentation

    @cached_property
    def archive(self) -> ArchiveModels:
        """The models for browsing and curating the selected store."""
        archive = ArchiveModels(self.store, dispatch_to_main_thread)
        self._cleanup.callback(archive.close)
        return archive

    def release_reference(self) -> None:
        """Close the models if no other widget uses them."""
        self._reference_count -= 1
        if not self._reference_count:
            del self._sessions[id(self.viewer)]
            self._cleanup.close()
            self.deleteLater()

    def bind_key(self, stack: ExitStack, key: str, callback: Callable[[], object]) -> None:
        """Bind the viewer's `key` to `callback` until `stack` closes. See `KeyBindings`."""
        self._key_bindings.bind_key(stack, key, callback)
