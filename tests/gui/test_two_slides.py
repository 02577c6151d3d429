"""Several slides in one viewer: what is shown, and which regions belong to which slide."""

import numpy as np
import pytest
import shapely
from gui_driver import (
    drag_on_canvas,
    get_canvas,
    make_texture,
    press_button,
    run_menu_action,
    wait_until_idle,
)
from PIL import Image
from qtpy.QtCore import QEvent
from qtpy.QtGui import QOpenGLContext
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication
from synthetic_slides import make_tissue, write_slide
from vispy.gloo.glir import GlirParser

import napari_runlength_cbir as cbir
from napari_runlength_cbir.gui.layers.image_choices import HIT
from napari_runlength_cbir.gui.layers.roles import ANNOTATIONS, find_layer
from napari_runlength_cbir.gui.layers.transforms import compute_layer_corners, compute_view_corners
from napari_runlength_cbir.gui.models.selection import WHOLE_IMAGE
from napari_runlength_cbir.gui.widgets.selectors import ValueComboBox, open_slide, start_drawing

FIRST_SQUARE, SECOND_SQUARE = [[9.5, 9.5], [109.5, 109.5]], [[199.5, 199.5], [299.5, 299.5]]


@pytest.fixture
def slide_paths(tmp_path):
    paths = [tmp_path / "a.svs", tmp_path / "b.svs"]
    for seed, path in enumerate(paths):
        write_slide(path, make_tissue((512, 512), seed))
    return paths


@pytest.fixture
def two_slides(workspace, slide_paths):
    """A workspace with a square drawn on one slide, and another slide opened after it."""
    slide = workspace.open_slide(slide_paths[0])
    shapes = workspace.viewer.add_shapes(name="Regions", scale=slide.scale, units=slide.units)
    shapes.add_rectangles([FIRST_SQUARE])
    shapes.selected_data = {0}
    workspace.open_slide(slide_paths[1])
    return workspace


@pytest.fixture
def tab(dock, slide_paths):
    """The same in a window."""
    tab = dock["Annotate"]
    for path in slide_paths:
        open_slide(tab, path)
        wait_until_idle(tab)
        if path == slide_paths[0]:
            start_drawing(tab)
            tab.session.selection.region_source.add_rectangles([FIRST_SQUARE])
    return tab


def load_regions(selection):
    return selection.get_region_loader(selection.get_plane())()


def load_boxes(selection):
    return [region.box for region in load_regions(selection)]


def list_visible_names(viewer):
    return [layer.name for layer in viewer.layers if layer.visible]


def test_second_slide_is_shown_alone_and_in_view(two_slides, slide_paths, tmp_path):
    viewer = two_slides.viewer
    assert list_visible_names(viewer) == ["b.svs"] and "a.svs" in viewer.layers
    two_slides.draw_box("tumour", (0, 0, 50, 50))
    Image.fromarray(make_texture(shape=(900, 2000))).save(tmp_path / "uncalibrated.png")
    layer = two_slides.open_slide(tmp_path / "uncalibrated.png")
    assert list_visible_names(viewer) == ["uncalibrated.png", "Annotations"]
    assert viewer.layers.units is not None  # or napari warns of inconsistent units
    corners, view = compute_layer_corners(viewer, layer), compute_view_corners(viewer)
    assert (view.min(0) <= corners).all() and (corners <= view.max(0)).all()

    two_slides.open_slide(slide_paths[0])
    assert list_visible_names(viewer) == ["a.svs", "Annotations", "Regions"]
    assert viewer.layers.units and load_boxes(two_slides.selection) == [(10, 10, 100, 100)]
    two_slides.open_slide(slide_paths[1], close_others=True)
    assert "a.svs" not in viewer.layers and len(two_slides.annotations) == 1


def test_each_slide_has_its_own_regions(two_slides):
    selection, layers = two_slides.selection, two_slides.viewer.layers
    assert selection.region_source == WHOLE_IMAGE
    layers.selection.active = first_regions = layers["Regions"]
    with pytest.raises(cbir.CbirError, match="another image"):
        load_boxes(selection)
    assert selection.get_shapes_layer(selection.image) is None
    two_slides.viewer.add_shapes([SECOND_SQUARE], scale=(0.5, 0.5), units=("um", "um"))
    assert load_boxes(selection) == [(200, 200, 100, 100)]
    layers.selection.active = layers["a.svs"]
    assert selection.region_source is first_regions
    assert load_boxes(selection) == [(10, 10, 100, 100)]


def test_shape_drawn_with_a_still_active_tool_becomes_the_region(two_slides):
    layer = two_slides.viewer.add_shapes(scale=(0.5, 0.5), units=("um", "um"))
    two_slides.selection.set_selection(two_slides.selection.image, WHOLE_IMAGE)
    layer.add_rectangles([SECOND_SQUARE])
    assert load_boxes(two_slides.selection) == [(200, 200, 100, 100)]


def test_reopened_slide_gets_its_regions_back_on_the_same_pixels(two_slides, slide_paths):
    slide = two_slides.viewer.layers["b.svs"]
    slide.rotate, slide.translate, slide.units = 20, (0.3, -0.1), ("mm", "mm")
    slide.scale = slide.scale / 1000
    ring = [slide.data_to_world(p) for p in [(200, 200), (200, 300), (300, 300), (300, 200)]]
    shapes = two_slides.viewer.add_shapes(scale=slide.scale, units=slide.units)
    shapes.add_polygons([np.divide(ring, slide.scale)])
    (expected,) = load_regions(two_slides.selection)
    two_slides.viewer.layers.remove(slide)
    two_slides.open_slide(slide_paths[1])
    (actual,) = load_regions(two_slides.selection)
    assert shapely.hausdorff_distance(actual.geometry, expected.geometry) < 0.05


def test_shared_layer_gives_only_the_selected_slides_shapes(viewer, dock, tab):
    selection = tab.session.selection
    layer = viewer.layers.selection.active = viewer.layers["Regions"]
    layer.visible, layer.selected_data = True, {0}
    assert load_boxes(selection) == [(10, 10, 100, 100)]
    layer.mode = "add_polygon_lasso"
    drag_on_canvas(viewer, [(100, 100), (100, 150), (150, 150), (150, 100), (110, 100)])
    layer.selected_data = set()
    assert layer.nshapes == 2 and [box[0] > 150 for box in load_boxes(selection)] == [True]
    store_panel = dock["Store"]
    assert "Stored 1 region of b" in run_menu_action(store_panel, store_panel.add_button, "Drawn")


def test_choosing_an_image_shows_it_with_its_shapes(viewer, tab):
    first, images = viewer.layers["a.svs"], tab.findChild(ValueComboBox)
    viewer.scene.camera.center = (9000, 9000)
    images.setCurrentText("a.svs")
    assert list_visible_names(viewer) == ["a.svs", "Regions"]
    assert viewer.layers.selection.active is first
    np.testing.assert_allclose(first.world_to_data(viewer.scene.camera.center[-2:]), 255.5)
    assert load_boxes(tab.session.selection) == [(10, 10, 100, 100)]
    images.setCurrentText("b.svs")
    assert list_visible_names(viewer) == ["b.svs"]
    assert tab.session.selection.region_source == WHOLE_IMAGE


def test_annotations_of_a_hit_follow_its_file(viewer, dock, tab, tmp_path):
    def visit_hit(index):
        search.open_hit(index)
        wait_until_idle(dock)
        return find_layer(viewer, HIT)

    for seed in (2, 3):
        write_slide(tmp_path / f"{seed}.svs", make_tissue((512, 512), seed))
    with cbir.Store() as store:
        store.add([tmp_path / "2.svs", tmp_path / "3.svs"])
    search, model = dock["Search"], tab.session.annotation
    press_button(search, search.search_button)
    hit_layer = viewer.layers.selection.active = visit_hit(0)
    wait_until_idle(dock)
    hit_path, region = model.source.path, cbir.Region.from_box((50, 60, 80, 80))
    model.annotations.add_annotations([cbir.Annotation(region, "tumour")])
    assert visit_hit(1) is hit_layer and not len(model.annotations)
    assert visit_hit(0) is hit_layer and len(model.annotations) == 1
    layer = find_layer(viewer, ANNOTATIONS)
    assert layer.visible and np.array_equal(layer.translate, hit_layer.translate)
    press_button(search, search.back_button)
    assert tab.session.selection.image.name == "b.svs"
    open_slide(tab, hit_path)
    wait_until_idle(tab)
    assert [item.box for item in model.annotations] == [region.box]


def test_removed_slide_is_freed_in_the_canvas_context(viewer, dock, tab, monkeypatch):
    canvas, parse_commands, is_canvas_context = get_canvas(viewer), GlirParser.parse, []

    def record_context(parser, commands):
        if any(command[0] == "DELETE" for command in commands):
            is_canvas_context.append(QOpenGLContext.currentContext() is canvas.context())
        parse_commands(parser, commands)

    monkeypatch.setattr(GlirParser, "parse", record_context)
    for name in ("a.svs", "b.svs"):
        QTest.qWait(100)
        canvas.doneCurrent()
        viewer.layers.remove(name)
        if name == "a.svs":  # The second slide outlives the widgets.
            viewer.window.remove_dock_widget(dock)
            QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    canvas.grabFramebuffer()
    assert is_canvas_context and all(is_canvas_context)
