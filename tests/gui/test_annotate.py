"""The Annotate tab in a real window, driven by mouse and key events."""

import numpy as np
import pytest
from gui_driver import (
    LEFT_BUTTON,
    NO_MODIFIER,
    RIGHT_BUTTON,
    click_widget,
    drag_on_canvas,
    get_canvas,
    map_to_canvas,
    trigger_menu_action,
    type_on_canvas,
    wait_until,
    wait_until_idle,
)
from qtpy.QtCore import QPoint, Qt
from qtpy.QtGui import QCloseEvent, QColor
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QColorDialog, QFileDialog, QLineEdit
from synthetic_textures import compute_iou, generate_texture_mosaic

import napari_runlength_cbir as cbir
from napari_runlength_cbir.gui.layers.codes import CODES
from napari_runlength_cbir.gui.layers.heat_map import HEAT, MARKS, SUGGESTED
from napari_runlength_cbir.gui.layers.roles import ANNOTATIONS, find_layer
from napari_runlength_cbir.gui.models.tools import Tool
from napari_runlength_cbir.gui.widgets.annotate import AnnotateWidget
from napari_runlength_cbir.gui.widgets.class_list import KEY_COLUMN, NAME_COLUMN
from napari_runlength_cbir.gui.widgets.selectors import open_slide

IMAGE, TRUTH = generate_texture_mosaic([[2, 2, 2, 8, 8], [2, 8, 2, 4, 4], [2, 2, 2, 8, 4]])
FINE_RECTANGLE, COARSE_RECTANGLE = [[14, 14], [114, 200]], [[14, 398], [114, 600]]
CONTROL = Qt.KeyboardModifier.ControlModifier


@pytest.fixture
def tab(viewer):
    tab = AnnotateWidget(viewer)
    viewer.window.add_dock_widget(tab)
    return tab


def add_image(tab, pixels=IMAGE, **properties):
    layer = tab.viewer.add_image(pixels, **properties)
    wait_until_idle(tab)
    tab.viewer.reset_view()
    return layer


def add_class(tab, name):
    QTest.keyClicks(tab.class_list.name_edit, name)
    QTest.keyClick(tab.class_list.name_edit, Qt.Key.Key_Return)


def click_cell(tab, row, column):
    table = tab.class_list.table
    position = table.visualItemRect(table.item(row, column)).center()
    QTest.mouseClick(table.viewport(), LEFT_BUTTON, NO_MODIFIER, position)


def run_file_action(tab, *texts):
    trigger_menu_action(tab.file_menu.button, *texts)
    wait_until_idle(tab)
    return tab.workspace_status.message.text()


def click_and_wait(tab, button):
    click_widget(button)
    wait_until_idle(tab)


def read_class_values(tab):
    snapshot = tab.session.annotation.annotations.snapshot
    return snapshot.rasterize((0, 0, *snapshot.shape))


def test_mouse_and_keys_edit_a_rotated_image(viewer, tab):
    image = add_image(tab, scale=(2, 2), translate=(500, -70), rotate=30)
    tab.workspace.toggle_prediction()

    def drag_on_image(points, **options):
        drag_on_canvas(viewer, [image.data_to_world(point) for point in points], **options)

    add_class(tab, "first")
    add_class(tab, "second")
    center = viewer.scene.camera.center
    drag_on_image([(100, 100), (100, 200), (100, 300)])
    type_on_canvas(viewer, "1")
    type_on_canvas(viewer, "o")
    drag_on_image([(200, 100), (200, 300), (300, 300), (300, 100)])
    assert read_class_values(tab)[[100, 250, 150], [250, 200, 200]].tolist() == [2, 1, 0]
    assert tab.tool_bar.buttons[Tool.OUTLINE].isChecked() and viewer.scene.camera.center == center
    type_on_canvas(viewer, "e")
    type_on_canvas(viewer, "]")
    drag_on_image([(50, 200), (350, 200)])
    assert not read_class_values(tab)[:, 200].any() and tab.tool_bar.size_slider.value() > 14
    type_on_canvas(viewer, "z", CONTROL)
    assert read_class_values(tab)[250, 200] == 1
    click_widget(tab.tool_bar.redo_button)
    click_widget(tab.tool_bar.buttons[Tool.SELECT])
    drag_on_image([(100, 120)])
    type_on_canvas(viewer, Qt.Key.Key_Delete)
    expected = read_class_values(tab)
    assert set(np.unique(expected)) == {0, 1} and len(viewer.layers) == 2

    type_on_canvas(viewer, "b")
    zoom = viewer.scene.camera.zoom
    QTest.mouseDClick(get_canvas(viewer), LEFT_BUTTON, NO_MODIFIER, QPoint(1, 1))
    QTest.mouseRelease(get_canvas(viewer), LEFT_BUTTON, NO_MODIFIER, QPoint(1, 1))
    assert viewer.scene.camera.zoom == zoom
    drag_on_image([(50, 50), (60, 60), (90, 90)], button=RIGHT_BUTTON)
    assert viewer.scene.camera.center != center
    center = viewer.scene.camera.center
    QTest.keyPress(get_canvas(viewer), Qt.Key.Key_Space)
    drag_on_image([(50, 50), (60, 60), (90, 90)])
    QTest.keyRelease(get_canvas(viewer), Qt.Key.Key_Space)
    assert viewer.scene.camera.center != center and not viewer.scene.camera.mouse_pan
    np.testing.assert_array_equal(read_class_values(tab), expected)
    viewer.layers.selection.active = image
    assert tab.tool_bar.buttons[Tool.PAN].isChecked() and viewer.scene.camera.mouse_pan
    QTest.mouseDClick(get_canvas(viewer), LEFT_BUTTON, NO_MODIFIER, QPoint(1, 1))
    QTest.mouseRelease(get_canvas(viewer), LEFT_BUTTON, NO_MODIFIER, QPoint(1, 1))
    assert viewer.scene.camera.zoom > zoom


def test_stroke_is_displayed_while_it_is_drawn_and_escape_cancels_it(viewer, tab):
    add_image(tab, np.full((200, 300, 3), 255, np.uint8))
    add_class(tab, "tumour")
    (canvas, start), end = map_to_canvas(viewer, (100, 50)), map_to_canvas(viewer, (100, 250))[1]

    def read_screen_color():
        QApplication.processEvents()
        return canvas.grabFramebuffer().pixelColor((start + end) / 2).getRgb()[:3]

    QTest.mousePress(canvas, LEFT_BUTTON, NO_MODIFIER, start)
    QTest.mouseMove(canvas, end)
    wait_until(lambda: read_screen_color() == tab.session.annotation.active_class.color)
    type_on_canvas(viewer, Qt.Key.Key_Escape)
    QTest.mouseRelease(canvas, LEFT_BUTTON, NO_MODIFIER, end)
    assert read_screen_color() == (255, 255, 255) and not len(tab.session.annotation.annotations)


def test_class_list_edits_classes(viewer, tab, monkeypatch, type_replies, choose_button):
    def type_into_editor(text):
        editor = [e for e in tab.class_list.table.findChildren(QLineEdit) if e.isVisible()][-1]
        QTest.keyClicks(editor, text)
        tab.session.annotation.areas_changed.emit()  # as when a measurement finishes
        QTest.keyClick(editor, Qt.Key.Key_Return)
        QApplication.processEvents()

    add_image(tab)
    tab.workspace.toggle_prediction()
    table, menu, classes = (
        tab.class_list.table,
        tab.class_list.menu_button,
        tab.session.annotation.classes,
    )
    for index, name in enumerate("abc"):
        add_class(tab, name)
        drag_on_canvas(viewer, [(100, 100 + 100 * index)])
    click_cell(tab, 0, NAME_COLUMN)
    for entry, text in (("Rename", "b"), ("Key", "e")):
        trigger_menu_action(menu, entry)
        type_into_editor(text)
        assert tab.workspace.runner.is_error
    assert [table.item(0, column).text() for column in (NAME_COLUMN, KEY_COLUMN)] == ["a", "1"]
    for entry, text in (("Rename", "<i>tumour"), ("Key", "t")):
        trigger_menu_action(menu, entry)
        type_into_editor(text)
    monkeypatch.setattr(QColorDialog, "getColor", lambda *_: QColor(1, 2, 3))
    trigger_menu_action(menu, "Colour")
    assert (classes[1].name, classes[1].key, classes[1].color) == ("<i>tumour", "T", (1, 2, 3))

    type_on_canvas(viewer, "2")
    type_replies("<i>tumour")
    trigger_menu_action(menu, "Merge")
    questions = choose_button("Delete")
    trigger_menu_action(menu, "Delete")
    assert "<i>tumour and its 2 annotations" in questions[0] and table.rowCount() == 1
    for _ in range(2):
        click_widget(tab.tool_bar.undo_button)
    assert read_class_values(tab)[100, [100, 200, 300]].tolist() == [1, 2, 3]
    table.item(1, 0).setCheckState(Qt.CheckState.Unchecked)
    assert not find_layer(viewer, ANNOTATIONS).data[0][100, 200]


def test_heat_map_of_real_epidermis_reaches_geojson(viewer, dock, data, choose_paths, tmp_path):
    tab = dock["Annotate"]
    open_slide(tab, data / "slides" / "CMU-1-Small-Region.svs")
    wait_until_idle(tab)
    slide, page = viewer.layers[0], tab.heat_map_page
    outline = [[2540, 1610], [2380, 1715], [2495, 1760], [2610, 1665]]
    add_class(tab, "epidermis")
    viewer.add_shapes([outline], shape_type="polygon", scale=slide.scale, units=slide.units)
    type_on_canvas(viewer, "n")
    wait_until_idle(tab)
    assert find_layer(viewer, HEAT).visible and not tab.session.store.handle.path.exists()

    page.threshold_slider.setValue(0.55)
    click_and_wait(tab, page.accept_button)
    path = choose_paths(tmp_path / "skin.geojson")
    assert "Saved" in run_file_action(tab, "Export all", "QuPath")
    exported, shape = cbir.read_geojson(path), slide.data.shape[:2]
    assert {annotation.label for annotation in exported} == {"epidermis"}
    mask = np.any([feature.region.to_mask((0, 0, *shape), shape) for feature in exported], axis=0)
    assert compute_iou(mask, tab.workspace.heat_map.result.mask(0.55)) > 0.95
    # Model-labelled (y, x) points, far from the drawn region.
    epithelium = [(950, 1200), (1200, 1240), (1880, 1190), (2250, 1230), (2780, 670), (2130, 860)]
    dermis = [(2750, 950), (2250, 1550), (2500, 1400), (2150, 1020), (1350, 960), (2850, 1250)]
    keratin, background = [(1400, 1400), (1650, 1330)], [(500, 400), (2000, 2100)]
    assert all(mask[point] for point in epithelium)
    assert not any(mask[point] for point in dermis + keratin + background)


def test_clicks_refine_the_heat_map_until_it_is_accepted(viewer, tab):
    add_image(tab, scale=(2, 2))
    add_class(tab, "fine")
    regions, page = viewer.add_shapes([FINE_RECTANGLE], scale=(2, 2)), tab.heat_map_page
    model, points = tab.workspace.heat_map, [(128, 1000), (380, 380), (380, 1100)]
    tab.find_regions()
    wait_until_idle(tab)
    initial = model.result.mask()
    drag_on_canvas(viewer, points[:1])
    assert not model.marks
    click_widget(page.refine_button)
    for point, button in zip(points, (LEFT_BUTTON, LEFT_BUTTON, RIGHT_BUTTON), strict=True):
        drag_on_canvas(viewer, [point], button)
    wait_until_idle(tab)
    marks, refined = find_layer(viewer, MARKS), model.result.mask()
    np.testing.assert_allclose(marks.data, np.divide(points, 2), atol=2)
    assert initial[TRUTH == 8].mean() < 0.2 and refined[TRUTH == 8].mean() > 0.6
    assert refined[TRUTH == 4].mean() < 0.2
    for point in points:
        drag_on_canvas(viewer, [point])
    wait_until_idle(tab)
    assert not marks.visible and np.array_equal(model.result.mask(), initial)
    click_and_wait(tab, page.accept_button)
    drag_on_canvas(viewer, points[:1])
    assert viewer.layers.selection.active is regions and not model.marks


def test_drawn_annotations_are_stored_with_their_classes_and_suggest_labels(viewer, tab):
    add_image(tab)
    tab.workspace.toggle_prediction()
    tab.pages.setCurrentWidget(page := tab.heat_map_page)
    click_and_wait(tab, page.suggest_button)
    assert "empty" in page.task_status.message.text()
    regions = viewer.add_shapes()
    for name, rectangle in (("fine", FINE_RECTANGLE), ("<i>coarse", COARSE_RECTANGLE)):
        add_class(tab, name)
        viewer.layers.selection.active = regions
        regions.data = [(np.array(rectangle), "rectangle")]
        assert "Added 1" in run_file_action(tab, "Annotate the selected")
    add_class(tab, "active")
    run_file_action(tab, "Add drawn")
    stored = tab.session.store.handle.open_store().regions()
    assert [item.label for item in stored] == ["fine", "<i>coarse"]

    click_and_wait(tab, page.suggest_button)
    layer, fine = find_layer(viewer, SUGGESTED), tab.session.annotation.classes["fine"]
    color = layer.get_color(layer.get_value((64, 64), world=True))
    assert layer.visible and tuple(np.rint(255 * color[:3])) == fine.color
    click_and_wait(tab, page.accept_button)
    assert compute_iou(read_class_values(tab) == fine.value, TRUTH == 2) > 0.6


def test_exports_propose_distinct_legal_names(viewer, tab, monkeypatch):
    paths = []
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *a, **_: (paths.append(a[2]), ""))
    add_image(tab, name="Hit: a/b:c.svs")
    assert "nothing to export" in run_file_action(tab, "Export all", "QuPath")
    add_class(tab, "a")
    drag_on_canvas(viewer, [(100, 100)])
    run_file_action(tab, "Export all", "QuPath")
    run_file_action(tab, "Export drawn", "ASAP")
    assert paths[0].endswith("a-b-c.geojson") and paths[1].endswith("a-b-c-drawn.xml")


def test_unsaved_edits_are_shown_and_block_closing(
    viewer, tab, monkeypatch, choose_button, choose_paths, tmp_path
):
    def fail_to_write(*_):
        raise cbir.CbirError("The disk is full.")

    add_image(tab)
    monkeypatch.setattr(tab.session.annotation.database._file, "begin_write", fail_to_write)
    add_class(tab, "a")
    drag_on_canvas(viewer, [(100, 100)])
    assert "disk is full" in tab.file_menu.status.text()
    questions, event = choose_button("Cancel"), QCloseEvent()
    QApplication.sendEvent(tab.window(), event)
    assert "disk is full" in questions[0] and not event.isAccepted()
    choose_paths(tmp_path / "moved.sqlite")
    run_file_action(tab, "Save database as")
    assert tab.file_menu.status.text() == "Every edit is saved in moved.sqlite."
    assert tab.session.annotation.database.count_objects() == 1


def test_heat_map_key_shows_its_page_and_the_map_over_the_k_codes(viewer, dock):
    viewer.add_image(IMAGE)
    viewer.add_shapes([FINE_RECTANGLE])
    dock["Quantize"].update_preview()
    wait_until_idle(dock)
    type_on_canvas(viewer, "n")
    wait_until_idle(dock)
    assert dock.panels["Annotate"].heat_map_page.isVisible()
    heat, codes = (viewer.layers.index(find_layer(viewer, role)) for role in (HEAT, CODES))
    assert heat > codes
