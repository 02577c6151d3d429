"""Driving the widgets with real Qt input events."""

import time

import numpy as np
from qtpy.QtCore import QPoint, Qt, QTimer
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

from napari_runlength_cbir.gui.models.task_runner import TaskRunner

LEFT_BUTTON, RIGHT_BUTTON = Qt.MouseButton.LeftButton, Qt.MouseButton.RightButton
NO_MODIFIER = Qt.KeyboardModifier.NoModifier


def wait_until(condition, timeout=120):
    """Run the event loop until `condition()` is true. `timeout` allows for compilation."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"The condition was not met in {timeout} s"
        QApplication.processEvents()
        time.sleep(0.001)


def wait_until_idle(widget):
    """Wait until no task is running, and no debounced slot in `widget` is pending."""

    def is_idle():
        QApplication.processEvents()
        return not (
            any(timer.isActive() for timer in widget.findChildren(QTimer, "debounce"))
            or any(runner.is_busy for runner in list(TaskRunner.instances))
        )

    wait_until(lambda: is_idle() and is_idle())  # the second call runs what the first has queued


def click_widget(widget, x=0.5, y=0.5):
    """Click at the fractions `x` and `y` of a widget's width and height."""
    assert widget.isEnabled() and widget.isVisible()
    position = QPoint(int(widget.width() * x), int(widget.height() * y))
    QTest.mouseClick(widget, LEFT_BUTTON, NO_MODIFIER, position)


def press_button(panel, button):
    """Click a button, wait for the result, and return the panel's status."""
    QApplication.processEvents()
    click_widget(button)
    wait_until_idle(panel)
    return panel.task_status.message.text()


def trigger_menu_action(button, *texts):
    """Trigger the entry of a button's menu that starts with a text, one text for each submenu."""
    assert button.isEnabled()
    entry = button
    for text in texts:
        entry = next(action for action in entry.menu().actions() if action.text().startswith(text))
    entry.trigger()


def run_menu_action(panel, button, *texts):
    """Trigger a menu entry, wait for the result, and return the panel's status."""
    trigger_menu_action(button, *texts)
    wait_until_idle(panel)
    return panel.task_status.message.text()


def get_canvas(viewer):
    return viewer.window._qt_viewer.canvas.native


def type_on_canvas(viewer, key, modifiers=NO_MODIFIER):
    """Press a key. A capital letter is pressed with Shift."""
    if isinstance(key, str) and key.isupper():
        modifiers |= Qt.KeyboardModifier.ShiftModifier
    QTest.keyClick(get_canvas(viewer), key, modifiers)


def map_to_canvas(viewer, point):
    """Return the canvas, and the position on it of a (row, column) world point."""
    canvas, camera = get_canvas(viewer), viewer.scene.camera
    y, x = (np.subtract(point, camera.center[-2:]) * camera.zoom).tolist()
    return canvas, QPoint(round(canvas.width() / 2 + x), round(canvas.height() / 2 + y))


def drag_on_canvas(viewer, points, button=LEFT_BUTTON):
    """Press at the first world point, move through the others, and release. One is a click."""
    canvas, positions = get_canvas(viewer), [map_to_canvas(viewer, point)[1] for point in points]
    QTest.mousePress(canvas, button, NO_MODIFIER, positions[0])
    for position in positions[1:]:
        QTest.mouseMove(canvas, position)
        QTest.qWait(15)  # napari throttles mouse moves
        QApplication.processEvents()
    QTest.mouseRelease(canvas, button, NO_MODIFIER, positions[-1])


def make_texture(seed=0, shape=(96, 128), grain=4, channels=3):
    """Return random blocks of colour, `grain` pixels wide."""
    block_shape = (-(-shape[0] // grain), -(-shape[1] // grain), channels)
    blocks = np.random.default_rng(seed).integers(30, 220, block_shape, np.uint8)
    return np.ascontiguousarray(blocks.repeat(grain, 0).repeat(grain, 1)[: shape[0], : shape[1]])
