"""Fixtures of the viewer tests. One napari window serves all tests of a process."""

import gc

import napari
import pytest
from gui_driver import make_texture
from napari.settings import get_settings
from npe2 import PluginManager
from PIL import Image
from qtpy.QtCore import QEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QFileDialog, QInputDialog, QMessageBox
from workspace_driver import HeadlessWorkspace

from napari_runlength_cbir.gui.warmup import start_warm_up
from napari_runlength_cbir.gui.widgets.dock import Dock
from napari_runlength_cbir.gui.widgets.gl_context import make_canvas_current
from napari_runlength_cbir.gui.widgets.session import Session

get_settings(path=None)  # default settings, which are never saved over the user's
WINDOW_SIZE = (1366, 740)


@pytest.fixture(scope="session")
def shared_viewer(qapp):
    viewer = napari.Viewer(show_welcome_screen=False)
    viewer.window.resize(*WINDOW_SIZE)
    start_warm_up().join()
    QTest.qWait(100)
    yield viewer
    gc.unfreeze()
    viewer.close()


@pytest.fixture
def viewer(shared_viewer):
    """An empty napari window on a laptop's screen. A widget that outlives the test fails it."""
    viewer = shared_viewer
    # napari runs a full garbage collection for each layer that is removed. Freezing spares it
    # everything that earlier tests have imported or cached.
    gc.collect()
    gc.freeze()
    windows, keymap = set(QApplication.topLevelWidgets()), dict(viewer.keymap)
    drag_callbacks = list(viewer.mouse_drag_callbacks)
    yield viewer
    for widget in list(viewer.window.dock_widgets.values()):
        viewer.window.remove_dock_widget(widget)
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    viewer.layers.selection.clear()
    while viewer.layers:
        make_canvas_current(viewer)
        viewer.layers.pop()
    viewer.dims.ndisplay, viewer.dims.order, viewer.theme = 2, (0, 1), "dark"
    viewer.keymap = keymap
    viewer.window.resize(*WINDOW_SIZE)
    QApplication.processEvents()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    gc.collect()
    assert not Session._sessions and viewer.mouse_drag_callbacks == drag_callbacks
    assert not [
        child for child in set(QApplication.topLevelWidgets()) - windows if child.isVisible()
    ]


@pytest.fixture
def plugins():
    """Register the installed plugins, also for a test without a window."""
    PluginManager.instance().discover()


@pytest.fixture
def dock(viewer):
    dock = Dock(viewer)
    viewer.window.add_dock_widget(dock, name="Run-length CBIR")
    return dock


@pytest.fixture
def workspace():
    """The annotation workspace without a window."""
    workspace = HeadlessWorkspace()
    yield workspace
    workspace.close()


@pytest.fixture
def choose_paths(monkeypatch):
    """`choose_paths(path)` sets what the user selects in the next file dialogs."""

    def set_paths(*paths):
        names = [str(path) for path in paths]
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *a, **k: (names[0], ""))
        monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *a, **k: (names[0], ""))
        monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *a, **k: (names, ""))
        monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *a, **k: names[0])
        return paths[0]

    return set_paths


@pytest.fixture
def type_replies(monkeypatch):
    """`type_replies(*texts)` answers the next prompts, then cancels. It lists their questions."""

    def set_replies(*texts):
        questions, pending = [], list(texts)

        def execute_dialog(dialog):
            questions.append(dialog.labelText())
            dialog.setTextValue(text := pending.pop(0) if pending else "")
            return bool(text)

        monkeypatch.setattr(QInputDialog, "exec", execute_dialog)
        return questions

    return set_replies


@pytest.fixture
def choose_button(monkeypatch):
    """`choose_button(text)` answers message boxes with that button. It lists their questions."""

    def set_button(text):
        questions = []

        def execute_box(box):
            questions.append(box.text())
            next(b for b in box.buttons() if b.text().replace("&", "") == text).click()

        monkeypatch.setattr(QMessageBox, "exec", execute_box)
        return questions

    return set_button


@pytest.fixture
def labelled_directory(tmp_path):
    """A directory of twelve images, fine and coarse in grain, with its label table."""
    rows = ["path,label,case"]
    for index in range(12):
        label, grain = [("fine", 2), ("coarse", 12)][index % 2]
        (tmp_path / "images" / label).mkdir(parents=True, exist_ok=True)
        name = f"images/{label}/{index:02}.png"
        Image.fromarray(make_texture(index, (96, 96), grain)).save(tmp_path / name)
        rows.append(f"{name},{label},case {index // 4}")
    (tmp_path / "labels.csv").write_text("\n".join(rows), encoding="utf-8")
    return tmp_path
