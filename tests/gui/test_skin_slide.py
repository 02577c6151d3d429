"""The whole job on a real slide, with mouse and key events: from strokes to the next slide."""

import csv
import shutil

import numpy as np
from gui_driver import (
    click_widget,
    drag_on_canvas,
    trigger_menu_action,
    type_on_canvas,
    wait_until_idle,
)
from qtpy.QtCore import QEvent, Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QPushButton
from synthetic_slides import write_slide

import napari_runlength_cbir as cbir
from napari_runlength_cbir.gui.layers.roles import PREDICTION, find_layer
from napari_runlength_cbir.gui.widgets.class_list import AREA_COLUMN
from napari_runlength_cbir.gui.widgets.dock import Dock

MAX_ACTION_COUNT = 25
# Model-labelled level-0 (y, x) points. No stroke covers a point of EXPECTED_POINTS.
STROKES = {
    "epidermis": [[(2400, 1715), (2480, 1690), (2560, 1625)], [(2880, 1590), (2930, 1640)]],
    "follicle": [
        [(1750, 1140), (1900, 1200)],
        [(2620, 750), (2760, 670)],
        [(850, 1200), (1020, 1200)],
    ],
    "dermis": [
        [(2050, 1520), (2300, 1540)],
        [(2550, 900), (2850, 920)],
        [(1200, 980), (1500, 950)],
    ],
    "keratin": [[(1000, 1510), (1120, 1400)], [(1330, 1390), (1480, 1360)]],
}
CORRECTION = [(850, 1050), (1000, 1020)]
EXPECTED_POINTS = {
    "epidermis": [(2640, 1600), (2880, 1435)],
    "follicle": [(2250, 1230), (1250, 1215), (2880, 640)],
    "dermis": [(2850, 1280), (2150, 1020), (2500, 1450), (1900, 830), (280, 1200)],
    "keratin": [(1230, 1440), (1020, 1570)],
}
SECOND_SLIDE_POINTS = {
    "epidermis": [(2640, 1600)],
    "follicle": [(2250, 1230), (2230, 1170), (2300, 1260)],
    "dermis": [(2500, 1450), (2850, 1280), (2700, 1000), (2300, 1450)],
}
# A constant answer scores at most 0.5. benchmarks/segmentation.py measures accuracy properly.
MIN_ACCURACY = 0.75
BACKGROUND_POINTS = [(500, 400), (2000, 2100)]


class User:
    """Performs actions in the Annotate tab, waits for their results, and counts them."""

    def __init__(self, dock):
        self.tab, self.action_count = dock["Annotate"], 0
        self.viewer = self.tab.viewer
        wait_until_idle(self.tab)

    def perform_action(self, function, *arguments):
        function(*arguments)
        self.action_count += 1
        wait_until_idle(self.tab)

    def open_slide(self):
        buttons = self.tab.findChildren(QPushButton)
        self.perform_action(click_widget, next(b for b in buttons if b.text() == "Open slide…"))

    def add_class(self, name):
        name_edit = self.tab.class_list.name_edit
        self.perform_action(click_widget, name_edit)
        self.perform_action(QTest.keyClicks, name_edit, name)
        self.perform_action(QTest.keyClick, name_edit, Qt.Key.Key_Return)

    def paint_stroke(self, points):
        slide = self.tab.session.selection.image.layers[0]
        self.perform_action(drag_on_canvas, self.viewer, [slide.data_to_world(p) for p in points])

    def press_key(self, key):
        self.perform_action(type_on_canvas, self.viewer, key)

    def read_areas(self):
        table = self.tab.class_list.table
        texts = [table.item(row, AREA_COLUMN).text() for row in range(table.rowCount())]
        return [float(text.removesuffix(" mm²")) for text in texts]

    def read_predicted_class(self, point):
        value = find_layer(self.viewer, PREDICTION).data[0][point]
        return self.tab.session.annotation.classes[value].name if value else None

    def compute_accuracy(self, points_by_class):
        pairs = [(name, point) for name, points in points_by_class.items() for point in points]
        return np.mean([self.read_predicted_class(point) == name for name, point in pairs])


def test_four_classes_are_painted_measured_restored_and_applied(
    viewer, dock, data, choose_paths, tmp_path
):
    path = shutil.copy(data / "slides" / "CMU-1-Small-Region.svs", tmp_path / "skin.svs")
    user = User(dock)
    choose_paths(path)
    user.open_slide()
    user.action_count = 0
    viewer.scene.camera.zoom = 0.4  # so that the brush size does not depend on the dock's width
    for name, strokes in STROKES.items():
        user.add_class(name)
        for stroke in strokes:
            user.paint_stroke(stroke)
    user.press_key("3")
    user.paint_stroke(CORRECTION)
    assert user.action_count <= MAX_ACTION_COUNT
    for name, strokes in STROKES.items():
        assert {user.read_predicted_class(stroke[0]) for stroke in strokes} == {name}
    assert {user.read_predicted_class(point) for point in BACKGROUND_POINTS} == {None}
    assert user.compute_accuracy(EXPECTED_POINTS) >= MIN_ACCURACY
    areas, segmentation = user.read_areas(), user.tab.session.segmentation.segmentation
    labels, pixel_mm2 = np.asarray(segmentation.labels), 0.499**2 / 1e6
    np.testing.assert_allclose(areas, np.bincount(labels.ravel())[1:] * pixel_mm2, atol=0.001)
    assert labels[cbir.detect_tissue(path)].astype(bool).mean() > 0.98
    user.tab.pages.setCurrentWidget(user.tab.areas_page)
    table_path = choose_paths(tmp_path / "areas.csv")
    user.perform_action(click_widget, user.tab.areas_page.export_button)
    rows = list(csv.DictReader(table_path.read_text(encoding="utf-8-sig").splitlines()))
    np.testing.assert_allclose([float(row["area_mm2"]) for row in rows], areas, atol=0.001)
    user.tab.pages.setCurrentWidget(user.tab.prediction_page)

    user.press_key("c")
    assert not find_layer(viewer, PREDICTION).visible and sum(user.read_areas()) < sum(areas) / 4
    user.press_key("c")
    center = viewer.scene.camera.center
    user.press_key("x")
    assert viewer.scene.camera.center != center
    user.perform_action(trigger_menu_action, user.tab.prediction_page.accept_button, "The whole")
    accepted_areas = user.read_areas()
    np.testing.assert_allclose(accepted_areas, areas, atol=0.005)

    viewer.window.remove_dock_widget(dock)
    viewer.layers.clear()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    viewer.window.add_dock_widget(dock := Dock(viewer))
    user = User(dock)
    choose_paths(path.rename(tmp_path / "renamed.svs"))
    user.open_slide()
    assert user.read_areas() == accepted_areas
    user.press_key("c")
    assert user.read_areas() == areas

    # The other slide of the study is a mirrored part of this one, from (2200, 900).
    pixels = user.tab.session.annotation.source.read((2200, 900, 704, 768)).pixels
    write_slide(tmp_path / "second.svs", np.ascontiguousarray(pixels[:, ::-1]), mpp=0.499)
    study = dock["Study"]
    choose_paths(tmp_path)
    user.perform_action(click_widget, study.choose_button)
    user.perform_action(trigger_menu_action, study.segmenter_button, "Train")
    user.perform_action(click_widget, study.next_button)
    assert (
        user.tab.session.selection.image.name == "second.svs" and "renamed.svs" not in viewer.layers
    )
    mirrored_points = {
        name: [(y - 2200, 767 - (x - 900)) for y, x in points]
        for name, points in SECOND_SLIDE_POINTS.items()
    }
    assert user.compute_accuracy(mirrored_points) >= MIN_ACCURACY
