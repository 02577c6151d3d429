"""Tools, classes, autosave and the Annotations layer, without a window."""

import json
import shutil
import sqlite3
from dataclasses import replace

import numpy as np
import pytest
import shapely
from gui_driver import make_texture
from PIL import Image
from synthetic_slides import make_tissue, write_huge_slide, write_slide
from workspace_driver import HeadlessWorkspace

import napari_runlength_cbir as cbir
from napari_runlength_cbir.annotations.database import AnnotationDatabase
from napari_runlength_cbir.gui.layers.annotation_raster import EDGE, PREDICTED
from napari_runlength_cbir.gui.layers.annotations import (
    get_painted_annotations,
    get_selected_annotations,
)
from napari_runlength_cbir.gui.layers.roles import ANNOTATIONS, find_layer
from napari_runlength_cbir.gui.models import annotation_actions as actions
from napari_runlength_cbir.gui.models.autosave import AutosaveModel
from napari_runlength_cbir.gui.models.class_areas import format_class_areas
from napari_runlength_cbir.gui.models.selection import NoImageError
from napari_runlength_cbir.gui.models.tools import Tool, parse_class_key

IMAGE = make_texture(shape=(300, 600))


def read_displayed_classes(workspace):
    return workspace.read_layer(ANNOTATIONS) % EDGE


def create_box_annotation(box, label):
    return cbir.Annotation(cbir.Region.from_box(box), label)


def test_layer_follows_brush_eraser_undo_and_redo(workspace):
    workspace.add_image(IMAGE)
    assert find_layer(workspace.viewer, ANNOTATIONS) is None
    workspace.tools.set_brush_size(20)
    workspace.draw_gesture("a", [(250, 200), (250, 300)])  # across tile borders
    painted = read_displayed_classes(workspace)
    y, x = np.mgrid[:300, :600] + 0.5
    distance = np.hypot(y - 250, x - x.clip(200, 300))
    assert painted[distance < 9.5].all() and not painted[distance > 10].any()
    workspace.draw_gesture(None, [(200, 256), (299, 256)], Tool.ERASER)
    erased = read_displayed_classes(workspace)
    np.testing.assert_array_equal(erased, painted * (np.abs(x - 256) > 10))
    workspace.annotation.undo_edit()
    np.testing.assert_array_equal(read_displayed_classes(workspace), painted)
    workspace.annotation.redo_edit()
    np.testing.assert_array_equal(read_displayed_classes(workspace), erased)


def test_brush_size_is_in_screen_pixels_on_a_gigapixel_slide(workspace, tmp_path):
    workspace.open_slide(write_huge_slide(tmp_path / "huge.svs", make_tissue()))
    workspace.toggle_prediction()
    workspace.tools.set_brush_size(10)
    workspace.draw_gesture("wide", [(30_000, 30_000)], zoom=0.01)
    workspace.draw_gesture("thin", [(50_000.5, 50_000.5), (50_000.5, 50_100.5)], zoom=50)
    areas = [item.geometry.area for item in workspace.annotations]
    np.testing.assert_allclose(areas, [np.pi * 500**2, 1.5 * 100], rtol=0.03)
    assert set(np.unique(workspace.read_layer(ANNOTATIONS, 7) % EDGE)) == {0, 1, 2}


def test_select_tool_reassigns_and_deletes(workspace):
    workspace.add_image(IMAGE)
    workspace.draw_box("a", (10, 10, 50, 50))
    workspace.draw_box("b", (100, 100, 50, 50))
    workspace.draw_gesture(None, [(20, 20)], Tool.SELECT)
    workspace.tools.activate_class(2)
    assert workspace.read_class_mask("b").sum() == 5000
    workspace.draw_gesture(None, [(120, 120)], Tool.SELECT)
    workspace.tools.delete_selection()
    assert workspace.read_class_mask("b").sum() == 2500 and len(workspace.annotations) == 1


def test_class_edits_reach_the_layer_and_can_be_undone(workspace):
    model = workspace.annotation
    workspace.add_image(IMAGE)
    workspace.draw_box("a", (10, 10, 50, 50))
    workspace.draw_box("b", (30, 30, 50, 50))
    layer = find_layer(workspace.viewer, ANNOTATIONS)
    model.classes.update("b", visible=False)
    assert read_displayed_classes(workspace)[40, 40] == 1
    workspace.draw_box("b", (200, 200, 9, 9))
    assert read_displayed_classes(workspace)[40, 40] == 2  # drawing shows its class again
    with model.edit_classes("Edit") as classes:
        classes.update("a", name="<b>tumour", color=(255, 0, 0))
        classes.merge("b", "<b>tumour")
    assert model.active_class.name == "<b>tumour" and read_displayed_classes(workspace).max() == 1
    np.testing.assert_array_equal(layer.get_color(1 + EDGE), [1, 0, 0, 1])
    model.undo_edit()
    assert [record.name for record in model.classes] == ["a", "b"]
    assert read_displayed_classes(workspace)[40, 40] == 2


def test_areas_are_exclusive_and_calibrated(workspace):
    workspace.add_image(IMAGE, scale=(2, 2), units=("um", "um"))
    workspace.draw_box("a", (0, 0, 100, 200))
    workspace.draw_box("b", (0, 100, 100, 150))
    expected = "Annotated", {1: "0.040 mm²", 2: "0.060 mm²"}
    workspace.toggle_prediction()
    assert format_class_areas(workspace.annotation, workspace.segmentation) == expected


def test_missing_prerequisites_are_named(workspace):
    with pytest.raises(NoImageError):
        workspace.draw_gesture("a", [(1, 1)])
    workspace.annotation.classes.delete("a")
    workspace.add_image(IMAGE)
    with pytest.raises(cbir.CbirError, match="Add a class"):
        workspace.draw_gesture(None, [(1, 1)])
    assert (parse_class_key(" t"), parse_class_key("")) == ("T", None)
    for text in ("b", "10", "é"):
        with pytest.raises(cbir.CbirError, match="key"):
            parse_class_key(text)


def test_layer_follows_its_image_and_plane(workspace):
    image = workspace.add_image(np.moveaxis(IMAGE, 2, 0), rgb=False)
    workspace.viewer.dims.set_point(0, 2)
    workspace.wait_until_idle()
    workspace.draw_box("a", (10, 20, 50, 50))
    image.translate, image.scale = (0, 100, -70), (1, 2, 3)
    layer = find_layer(workspace.viewer, ANNOTATIONS)
    np.testing.assert_allclose(layer.data_to_world((0, 10, 20)), image.data_to_world((2, 10, 20)))
    for index, expected_area in ((0, 0), (2, 2500)):
        workspace.viewer.dims.set_point(0, index)
        workspace.wait_until_idle()
        assert read_displayed_classes(workspace).sum() == expected_area
    assert workspace.annotations.can_undo


def test_removing_layers_loses_nothing(workspace):
    image = workspace.add_image(IMAGE)
    workspace.draw_box("a", (10, 20, 50, 50))
    workspace.viewer.layers.remove("Annotations")
    workspace.tools.set_tool(Tool.BRUSH)
    assert read_displayed_classes(workspace).sum() == 2500
    workspace.viewer.layers.remove(image)
    workspace.wait_until_idle()
    assert not workspace.viewer.layers
    workspace.add_image(IMAGE.copy())
    assert read_displayed_classes(workspace).sum() == 2500


def test_renamed_file_is_restored_with_its_pixel_size(workspace, tmp_path):
    Image.fromarray(IMAGE).save(tmp_path / "a.png")
    workspace.open_slide(tmp_path / "a.png")
    workspace.draw_box("tumour", (10, 20, 50, 50))
    workspace.selection.set_pixel_size(0.25)
    workspace.wait_until_idle()
    later = HeadlessWorkspace()
    later.open_slide(shutil.copy(tmp_path / "a.png", tmp_path / "b.png"))
    assert later.read_class_mask("tumour").sum() == read_displayed_classes(later).sum() == 2500
    assert later.annotation.source.mpp == 0.25

    later.draw_box("stroma", (100, 100, 10, 10))  # the first window sees the second one's edit
    workspace.annotation.autosave.poll_database()
    assert (read_displayed_classes(workspace) == 2).sum() == 100
    later.close()


def test_failed_save_is_reported_and_recovered(workspace, monkeypatch, tmp_path):
    def fail_to_write(*_):
        raise cbir.CbirError("The disk is full.")

    workspace.add_image(IMAGE)
    autosave = workspace.annotation.autosave
    monkeypatch.setattr(autosave.database._file, "begin_write", fail_to_write)
    workspace.draw_box("a", (10, 20, 50, 50))
    autosave.poll_database()
    assert "disk is full" in autosave.error
    with pytest.raises(cbir.CbirError, match="not saved"):
        autosave.open_database(tmp_path / "other.sqlite")
    recovery_path = autosave.close()
    assert AnnotationDatabase(recovery_path).count_objects() == 1
    later = AutosaveModel()
    assert later.database.path == recovery_path and "recovery copy" in later.describe_problem()
    later.save_database_as(tmp_path / "study.sqlite")
    assert not later.describe_problem()


def test_chosen_database_is_remembered_and_never_silently_replaced(workspace, tmp_path):
    workspace.add_image(IMAGE)
    workspace.draw_box("a", (10, 20, 50, 50))
    workspace.annotation.autosave.open_database(path := tmp_path / "study.sqlite")
    workspace.wait_until_idle()
    assert len(workspace.annotations) == len(workspace.annotation.classes) == 0
    workspace.draw_box("b", (0, 0, 5, 5))
    assert AutosaveModel().database.count_objects(cls="b") == 1
    path.unlink()
    later = HeadlessWorkspace()
    later.add_image(IMAGE)
    with pytest.raises(cbir.CbirError, match="sqlite was not found"):
        later.draw_box("b", (0, 0, 5, 5))
    later.close()


def test_foreign_database_is_refused(workspace, tmp_path):
    connection = sqlite3.connect(path := tmp_path / "other.sqlite")
    connection.execute("CREATE TABLE patients (name)")
    connection.close()
    previous = workspace.annotation.database
    with pytest.raises(cbir.CbirError):
        workspace.annotation.autosave.open_database(path)
    assert workspace.annotation.database is previous


def test_qupath_export_round_trips(workspace, data, tmp_path):
    workspace.add_image(np.zeros((1000, 1000), np.uint8), scale=(0.5, 0.5), translate=(9, 9))
    original = data / "annotations" / "qupath-export.geojson"
    assert workspace.run_action(actions.import_annotations, original) == "Imported 9 annotations."
    assert "Saved 9" in workspace.run_action(actions.export_annotations, tmp_path / "a.geojson")
    exported = cbir.read_geojson(tmp_path / "a.geojson")
    for expected in cbir.read_geojson(original):
        (actual,) = [
            feature
            for feature in exported
            if shapely.hausdorff_distance(feature.region.geometry, expected.region.geometry) < 0.02
        ]
        assert (actual.label, actual.name) == (expected.label, expected.name)
        assert expected.label is None or actual.color == expected.color


def test_drawn_and_accepted_annotations_stay_distinguishable_through_a_file(workspace, tmp_path):
    workspace.add_image(IMAGE)
    workspace.draw_box("a", (10, 10, 50, 50))
    workspace.annotations.accept_prediction([create_box_annotation((100, 100, 60, 60), "b")])
    expected = workspace.read_layer(ANNOTATIONS)
    assert expected[30, 30] == 1 and (expected[100:160, 100:160] > PREDICTED).all()
    workspace.run_action(actions.export_annotations, tmp_path / "all.geojson")
    workspace.run_action(actions.export_annotations, tmp_path / "drawn.geojson", predicted=False)
    assert [feature.label for feature in cbir.read_geojson(tmp_path / "drawn.geojson")] == ["a"]
    status = workspace.run_action(actions.import_annotations, tmp_path / "all.geojson")
    assert status.startswith("Imported 0 annotations. Skipped 2")
    workspace.add_image(IMAGE[::-1])
    workspace.run_action(actions.import_annotations, tmp_path / "all.geojson")
    np.testing.assert_array_equal(workspace.read_layer(ANNOTATIONS), expected)


def test_import_adds_only_what_has_changed(workspace, tmp_path):
    workspace.add_image(IMAGE)
    workspace.draw_box("a", (10, 10, 100, 100))
    (first,) = workspace.annotations.snapshot.to_annotations()
    notched = cbir.Region.from_geometry(first.region.geometry - shapely.box(60, 60, 62, 62))
    changed = [replace(first, label="other"), replace(first, region=notched), first]
    cbir.write_geojson(tmp_path / "a.geojson", changed)
    assert "Imported 2" in workspace.run_action(actions.import_annotations, tmp_path / "a.geojson")


def test_import_names_bad_and_misplaced_files(workspace, tmp_path):
    workspace.add_image(IMAGE)
    (path := tmp_path / "a.geojson").write_text("<html>")
    assert workspace.run_action(actions.import_annotations, path) and workspace.runner.is_error
    path.write_text(json.dumps({"type": "Point", "coordinates": [5000, 1]}))
    assert "1 lie outside the image" in workspace.run_action(actions.import_annotations, path)


def test_touching_cells_are_displayed_with_their_own_edges(workspace):
    workspace.add_image(IMAGE)
    boxes = [(y, x, 6, 6) for y in range(0, 300, 6) for x in range(0, 600, 6)]
    workspace.annotations.add_annotations([create_box_annotation(box, "cell") for box in boxes])
    cell = np.pad(np.ones((4, 4), np.uint16), 1, constant_values=1 + EDGE)
    np.testing.assert_array_equal(workspace.read_layer(ANNOTATIONS), np.tile(cell, (50, 100)))


def test_user_shapes_keep_their_own_labels(workspace):
    workspace.add_image(IMAGE)
    boxes = [[[0, 0], [5, 5]], [[10, 10], [15, 15]]]
    layer = workspace.viewer.add_shapes(boxes, features={"label": ["own", None]})
    layer.selected_data = {0, 1}
    workspace.annotation.add_class("typed")
    loader = get_selected_annotations(workspace.viewer, layer, workspace.selection.get_plane())
    workspace.run_action(actions.add_regions_as_annotations, loader)
    drawn = actions.create_drawn_annotation_loader(workspace.annotation)()
    assert {feature.label: feature.region.box[0] for feature in drawn} == {"own": 0, "typed": 10}


def test_user_labels_layer_is_converted_by_value(workspace):
    workspace.add_image(IMAGE)
    painted = np.zeros((30, 30), np.int32)
    painted[5:10, 10:20], painted[20:, :5] = 70_000, 3
    layer = workspace.viewer.add_labels(painted, scale=(2, 2), translate=(0.5, 0.5))
    loader = get_painted_annotations(workspace.viewer, layer, workspace.selection.get_plane())
    boxes = {feature.label: feature.region.box for feature in loader()}
    assert boxes == {"Label 70000": (10, 20, 10, 20), "Label 3": (40, 0, 20, 10)}


def test_each_slide_has_its_own_annotations_and_shares_the_classes(workspace, tmp_path):
    for seed, name in enumerate(["a.svs", "b.svs"]):
        write_slide(tmp_path / name, make_tissue((256, 256), seed))
    first = workspace.open_slide(tmp_path / "a.svs")
    workspace.draw_box("tumour", (10, 10, 50, 50))
    workspace.open_slide(tmp_path / "b.svs")
    assert not read_displayed_classes(workspace).any() and "tumour" in workspace.annotation.classes
    workspace.viewer.layers.selection.active = first
    workspace.wait_until_idle()
    assert not find_layer(workspace.viewer, ANNOTATIONS).visible  # like its image
    workspace.tools.set_tool(Tool.BRUSH)
    visible_names = [layer.name for layer in workspace.viewer.layers if layer.visible]
    assert visible_names == ["a.svs", "Annotations"]
    assert read_displayed_classes(workspace).sum() == 2500
