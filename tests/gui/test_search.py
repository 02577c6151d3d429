"""The Search tab, in a window. Its rules are tested in models/test_search_model.py."""

import gc
import json
import threading
from collections import Counter

import dask.array as da
import numpy as np
import pytest
from gui_driver import (
    click_widget,
    drag_on_canvas,
    make_texture,
    press_button,
    trigger_menu_action,
    type_on_canvas,
    wait_until,
    wait_until_idle,
)
from leak_detection import exercise_viewer, measure_resources
from qtpy.QtCore import QEvent, Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QComboBox, QPushButton
from synthetic_slides import make_tissue, write_slide

import napari_runlength_cbir as cbir
from napari_runlength_cbir import cli
from napari_runlength_cbir.gui.layers.hits import OUTLINE
from napari_runlength_cbir.gui.layers.image_choices import HIT
from napari_runlength_cbir.gui.layers.montage import CAPTIONS, MONTAGE
from napari_runlength_cbir.gui.layers.roles import find_layer
from napari_runlength_cbir.gui.layers.transforms import compute_view_corners
from napari_runlength_cbir.gui.models import search
from napari_runlength_cbir.gui.models.search_request import (
    EXCLUDE_CASE,
    EXCLUDE_IMAGE,
    SearchOptions,
)
from napari_runlength_cbir.gui.models.selection import CURRENT_VIEW
from napari_runlength_cbir.gui.widgets.gallery import get_badge_rect
from napari_runlength_cbir.gui.widgets.label_source import TABLE
from napari_runlength_cbir.gui.widgets.search import SearchWidget

QUERY = make_texture(50, (96, 96), 2)


@pytest.fixture
def store(labelled_directory):
    with cbir.Store() as store:
        store.add(labelled_directory / "images", labelled_directory / "labels.csv")
        yield store


@pytest.fixture
def slides(tmp_path):
    paths = [tmp_path / f"{seed}.svs" for seed in range(2)]
    for seed, path in enumerate(paths):
        write_slide(path, make_tissue((1024, 1536), seed))
    with cbir.Store() as store:
        store.add(paths)
        yield store, paths


@pytest.fixture
def panel(viewer):
    panel = SearchWidget(viewer)
    viewer.window.add_dock_widget(panel, name="Search")
    return panel


def press_key(panel, letter):
    type_on_canvas(panel.viewer, letter)
    wait_until_idle(panel)


def click_hit(panel, index, relevant=None):
    """Click the thumbnail of a hit, or one of its badges."""
    cell = panel.gallery.visualItemRect(panel.gallery.item(index))
    point = (cell if relevant is None else get_badge_rect(cell, relevant)).center()
    modifiers = Qt.KeyboardModifier.NoModifier
    QTest.mouseClick(panel.gallery.viewport(), Qt.MouseButton.LeftButton, modifiers, point)
    wait_until_idle(panel)


def find_button(panel, text):
    return next(button for button in panel.findChildren(QPushButton) if button.text() == text)


def get_camera_state(viewer):
    return (*viewer.scene.camera.center[-2:], viewer.scene.camera.zoom)


def get_outline_box(viewer, layer):
    """Return the (y, x, height, width) of the outline, in the pixels of `layer`."""
    points = np.array([layer.world_to_data(p) for p in find_layer(viewer, OUTLINE).data[:, 0]])
    return tuple(np.rint([*points.min(axis=0) + 0.5, *np.ptp(points, axis=0)]))


def is_in_view(viewer, layer):
    view, extent = compute_view_corners(viewer), layer.extent.world[:, -2:]
    return layer.visible and ((extent >= view.min(axis=0)) & (extent <= view.max(axis=0))).all()


def assert_hit_is_open(viewer, hit):
    expected = cbir.open_image(hit.path).levels[0]
    np.testing.assert_array_equal(find_layer(viewer, HIT).data[0], expected)


def test_key_shows_hits_of_drawn_region_and_preserves_tool(viewer, store, dock):
    image = viewer.add_image(np.hstack([make_texture(51, (96, 96), 12), QUERY]))
    panel = dock["Search"]
    press_button(panel, find_button(panel, "Draw"))
    shapes = viewer.layers.selection.active
    for left, label in ((10, "coarse"), (106, "fine")):
        corners = [(10, left), (10, left + 70), (80, left + 70), (80, left), (20, left)]
        drag_on_canvas(viewer, corners)
        camera_state = get_camera_state(viewer)
        dock["Store"]
        press_key(panel, "q")
        assert panel.isVisible() and len(panel.model.result.request.regions) == 1
        assert f"Suggested label: {label}" in panel.task_status.message.text()
        assert (viewer.layers.selection.active, shapes.mode) == (shapes, "add_polygon_lasso")
        assert is_in_view(viewer, find_layer(viewer, MONTAGE)) and is_in_view(viewer, image)
        press_key(panel, "h")
        assert get_camera_state(viewer) == camera_state

    hits, captions = panel.model.result.hits, find_layer(viewer, CAPTIONS)
    assert captions.features["rank"].tolist() == list(range(1, 11))
    assert captions.features["distance"].tolist() == [hit.distance for hit in hits]
    assert captions.features["case"].tolist() == [hit.case for hit in hits]
    assert hits[3].case in captions.text.values[3]
    expected_caption = f"2. fine\nDistance {hits[1].distance:.3f}\n{hits[1].case}"
    assert panel.gallery.item(1).text() == expected_caption
    assert find_layer(viewer, MONTAGE).extent.world[0, 1] > 192

    shapes.selected_data, layer_count = {0, 1}, len(viewer.layers)
    press_button(panel, panel.search_button)
    regions = panel.model.result.request.regions
    assert len(regions) == 2
    assert panel.model.result.hits == store.query(image.data, regions=regions)
    assert len(viewer.layers) == layer_count


def test_hit_opens_from_gallery_or_montage_and_back_returns(viewer, store, panel):
    image = viewer.add_image(QUERY)
    query_view = get_camera_state(viewer)
    press_key(panel, "q")
    result_view, hits = get_camera_state(viewer), panel.model.result.hits
    assert hits == store.query(QUERY)

    click_hit(panel, 2)
    assert_hit_is_open(viewer, hits[2])
    center = find_layer(viewer, HIT).world_to_data(get_camera_state(viewer)[:2])
    np.testing.assert_allclose(center, 47.5)
    assert panel.session.selection.image.layers == (image,)
    press_key(panel, "j")
    assert_hit_is_open(viewer, hits[3])

    trigger_menu_action(panel.more_button, "Zoom to the hits")
    captions = find_layer(viewer, CAPTIONS)
    drag_on_canvas(viewer, [captions.data_to_world(captions.data[6] - (80, 0))])
    wait_until_idle(panel)
    assert_hit_is_open(viewer, hits[6])

    hits[0].path.unlink()
    click_hit(panel, 0)
    assert "missing" in panel.task_status.message.text()
    assert find_layer(viewer, HIT).data[0].shape == (96, 96, 3)
    for expected_view in (result_view, query_view):
        press_button(panel, panel.back_button)
        assert get_camera_state(viewer) == expected_view
    assert not panel.back_button.isEnabled() and not find_layer(viewer, OUTLINE).visible
    assert len(viewer.layers) == 5


def test_region_drawn_on_opened_hit_is_a_query(viewer, store, panel):
    viewer.add_image(QUERY)
    shapes = viewer.add_shapes([[[0, 0], [60, 60]]])
    press_key(panel, "q")
    click_hit(panel, 9)
    first_hit, layer = panel.model.result.hits[9], find_layer(viewer, HIT)
    shapes.add_rectangles([[layer.data_to_world(p) for p in ((-0.5, -0.5), (95.5, 95.5))]])
    shapes.selected_data = {1}
    press_key(panel, "q")
    assert panel.model.result.hits[0].id == first_hit.id
    click_hit(panel, 4)
    press_key(panel, "h")
    assert_hit_is_open(viewer, first_hit)


def test_mouse_and_keys_mark_repeat_export_and_undo(viewer, store, panel, choose_paths, tmp_path):
    viewer.add_image(QUERY)
    press_key(panel, "q")
    first = panel.model.result.hits
    press_key(panel, "g")
    QTest.keyClick(panel.gallery, "w")  # keys work wherever the focus is
    click_hit(panel, 7, relevant=False)
    click_hit(panel, 5, relevant=True)
    marks = {first[0]: True, first[1]: False, first[7]: False}
    assert panel.model.result.marks == marks | {first[5]: True}
    press_key(panel, "u")
    press_key(panel, "Q")
    expected = store.query(QUERY, relevant=first[:1], irrelevant=[first[1], first[7]])
    assert find_layer(viewer, CAPTIONS).features["id"].tolist() == [hit.id for hit in expected]

    path = choose_paths(tmp_path / "hits.csv")
    trigger_menu_action(panel.more_button, "Export")
    wait_until_idle(panel)
    assert expected[0].name in path.read_text("utf-8-sig")
    trigger_menu_action(panel.more_button, "Undo")
    assert (panel.model.result.hits, panel.model.result.marks) == (first, marks)

    trigger_menu_action(panel.more_button, "Why")
    click_hit(panel, 8)
    dialog = panel.explanation_dialog
    assert dialog.explanation.distance_fractions == store.explain(store.prepare(QUERY), first[8])
    assert dialog.columns[1].curves is dialog.explanation.hit.curves


def test_each_option_repeats_the_search(viewer, plugins, store, labelled_directory, panel):
    path, options = labelled_directory / "images" / "fine" / "00.png", panel.options
    viewer.open(path, plugin="napari")
    press_key(panel, "q")
    best = panel.model.result.hits[0]
    assert (best.path, best.distance) == (path, 0)
    assert options.ranking.values == ["appearance", "labels"] and not options.isVisible()
    click_widget(panel.options_button)
    options.leave_out.value = EXCLUDE_CASE
    options.ranking.setCurrentText("Stored labels")
    options.top.setValue(5)
    wait_until_idle(panel)
    assert options.isVisible() and options.get_options() == SearchOptions(5, "labels", EXCLUDE_CASE)
    assert panel.model.result.hits == store.query(path, 5, exclude_case="case 0", ranking="labels")
    QTest.keyClicks(options.label, "absent")
    QTest.keyClick(options.label, Qt.Key.Key_Return)
    wait_until_idle(panel)
    assert "No hits" in panel.task_status.message.text()
    assert not len(find_layer(viewer, CAPTIONS).data)
    for letter in "gj":
        press_key(panel, letter)


def test_slide_with_rotation_and_translation(viewer, slides, panel, choose_paths):
    paths = slides[1]
    choose_paths(paths[0])
    press_button(panel, find_button(panel, "Open slide…"))
    slide = viewer.layers[0]
    assert slide.multiscale and tuple(slide.scale) == (0.5, 0.5)
    press_key(panel, "q")
    assert [hit.path for hit in panel.model.result.hits] == paths
    assert "Slides" in panel.task_status.message.text()

    slide.rotate, slide.translate = 30, (100, -40)
    ring = np.array([(256, 512), (256, 768), (512, 768), (512, 512)]) - 0.5
    shapes = viewer.add_shapes(units=slide.units)
    shapes.add_polygons([[slide.data_to_world(point) for point in ring]])
    press_key(panel, "q")
    hits = panel.model.result.hits
    assert (hits[0].path, hits[0].box) == (paths[0], (256, 512, 256, 256))
    assert [hit.path for hit in hits].count(paths[0]) == len(hits) / 2 == 5
    click_hit(panel, 0)
    assert find_layer(viewer, HIT) is None
    assert get_outline_box(viewer, slide) == hits[0].box

    panel.options.leave_out.value = EXCLUDE_IMAGE
    panel.options.per_file.setValue(2)
    wait_until_idle(panel)
    assert [hit.path for hit in panel.model.result.hits] == [paths[1]] * 2
    click_hit(panel, 1)
    layer, (y, x, height, width) = find_layer(viewer, HIT), panel.model.result.hits[1].box
    assert layer.data.shape == (1024, 1536, 3) and layer.units == slide.units
    assert get_outline_box(viewer, layer) == (y, x, height, width)
    center = layer.world_to_data(get_camera_state(viewer)[:2])
    np.testing.assert_allclose(center, (y + height / 2, x + width / 2), atol=1)

    press_key(panel, "h")
    shapes.data = [[slide.data_to_world(point) for point in ring / 32 + 300]]
    press_key(panel, "q")
    assert get_outline_box(viewer, slide)[2:] == (64, 64)
    assert "widened" in panel.task_status.message.text()


@pytest.mark.parametrize("view", ["default", "transposed", "3D"])
def test_painted_plane_of_lazy_stack_is_a_query(viewer, store, panel, view):
    stack = np.stack([make_texture(seed, (96, 96), 2 + 5 * seed) for seed in range(3)])
    viewer.add_image(da.from_array(stack, 32), rgb=True)
    mask = np.zeros(stack.shape[:3], np.uint8)
    mask[2, 10:80, 20:70] = 1
    viewer.add_labels(mask)
    viewer.dims.set_point(0, 2)
    viewer.dims.order = (0, 2, 1) if view == "transposed" else (0, 1, 2)
    viewer.dims.ndisplay = 3 if view == "3D" else 2
    press_key(panel, "q")
    assert panel.model.result.hits == store.query(stack[2], mask=mask[2])
    camera_state = get_camera_state(viewer)
    click_hit(panel, 0)
    assert get_outline_box(viewer, find_layer(viewer, HIT)) == (0, 0, 96, 96)
    press_key(panel, "h")
    assert (get_camera_state(viewer), viewer.dims.point[0]) == (camera_state, 2)


def test_missing_pixel_size_is_asked_for_once(viewer, slides, panel, type_replies):
    viewer.add_image(pixels := make_tissue((256, 256), 0))
    type_replies()
    assert "pixel size" in press_button(panel, panel.search_button)
    questions = type_replies("-1", "0,5")
    press_button(panel, panel.search_button)
    assert panel.model.result.hits == slides[0].query(pixels, mpp=0.5, per_file=5)
    panel.session.selection.set_selection(panel.session.selection.image, CURRENT_VIEW)
    press_button(panel, panel.search_button)
    assert len(questions) == 2 and panel.model.result.request.regions


def test_uncalibrated_store_asks_once_before_ignoring_scale(viewer, store, panel, choose_button):
    viewer.add_image(QUERY, units=("um", "um"))
    questions = choose_button("Ignore the scale")
    for _ in range(2):
        press_button(panel, panel.search_button)
    assert len(questions) == 1
    assert panel.model.result.hits == store.query(QUERY)


def test_empty_states_name_the_next_step(viewer, panel):
    assert "Open an image" in press_button(panel, panel.search_button)
    viewer.add_image(QUERY)
    assert "Store tab" in press_button(panel, panel.search_button)
    for letter in "QgwujkhJ":
        press_key(panel, letter)


@pytest.mark.parametrize("interruption", ["delete the image", "close the dock"])
def test_running_search_tolerates(viewer, store, panel, monkeypatch, interruption):
    image, run_search = viewer.add_image(QUERY), search.run_search
    started, resume, finished = (threading.Event() for _ in range(3))

    def run_blocked_search(*arguments):
        assert threading.current_thread() is not threading.main_thread()
        started.set()
        resume.wait()
        try:
            return run_search(*arguments)
        finally:
            finished.set()

    monkeypatch.setattr(search, "run_search", run_blocked_search)
    QApplication.processEvents()
    click_widget(panel.search_button)
    wait_until(started.is_set)
    if interruption == "close the dock":
        viewer.window.remove_dock_widget(panel)
        QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
        resume.set()
        wait_until(finished.is_set)
        QTest.qWait(50)
        type_on_canvas(viewer, "q")
        assert list(viewer.layers) == [image]
    else:
        viewer.layers.remove(image)
        resume.set()
        wait_until_idle(panel)
        assert panel.model.result.hits == store.query(QUERY) and not panel.model.can_undo
        click_hit(panel, 0)
        assert find_layer(viewer, HIT)


def test_viewer_command_line_and_python_agree_on_ebhi(
    viewer, plugins, dock, data, choose_paths, tmp_path, capsys
):
    def summarize_hits(hits):
        return [(str(hit.path), hit.distance, hit.label, hit.case) for hit in hits]

    images, table = data / "ebhi" / "images", data / "ebhi" / "labels.csv"
    query, store_panel = sorted(images.glob("*/*"))[100], dock["Store"]
    choose_paths(table)
    store_panel.labelling.source.setCurrentText(TABLE)
    store_panel.labelling.source.activated.emit(1)
    choose_paths(images)
    assert "511 added" in press_button(store_panel, store_panel.directory_button)
    viewer.open(query, plugin="napari")
    press_key(panel := dock["Search"], "q")
    expected = summarize_hits(panel.model.result.hits)
    assert len(expected) == 10 and all(expected[0][2:])

    with cbir.Store(tmp_path / "python.cbir") as store:
        store.add(images, labels=table)
        assert summarize_hits(store.query(query)) == expected
    store_option = ["--store", str(tmp_path / "cli.cbir")]
    assert cli.run_command(["index", str(images), "--labels", str(table), *store_option]) == 0
    capsys.readouterr()
    assert cli.run_command(["query", str(query), "--json", *store_option]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert [(row["path"], row["distance"], row["label"], row["case"]) for row in rows] == expected


def test_repeated_use_leaks_nothing(viewer, slides, dock):
    viewer.add_image(make_tissue((256, 256), 5), scale=(0.5, 0.5), units=("um", "um"))
    exercise_viewer(viewer, dock, range(3))
    baseline = measure_resources(viewer)
    exercise_viewer(viewer, dock, range(12))
    growth = {name: count - baseline[name] for name, count in measure_resources(viewer).items()}
    assert max(growth[name] for name in ("layers", "widgets", "threads", "open files")) <= 0, growth
    instance_counts = Counter(type(instance).__name__ for instance in gc.get_objects())
    for name in ("SearchResult", "OpenedHit", "QuantizedPlane"):
        assert 1 <= instance_counts[name] <= 2, name


def test_keys_work_while_a_combo_box_has_focus(viewer, store, panel):
    viewer.add_image(QUERY)
    selection = panel.session.selection
    selection.set_selection(selection.image, CURRENT_VIEW)
    combo_boxes = panel.findChildren(QComboBox)
    QTest.keyClick(combo_boxes[0], "q")
    wait_until_idle(panel)
    for combo_box in combo_boxes:
        QTest.keyClick(combo_box, "w")  # also the first letter of "Whole image"
    assert list(panel.model.result.marks.values()) == [False] * len(combo_boxes)
    assert selection.region_source == CURRENT_VIEW
