"""The Study tab and the Areas and Tissue pages: their models, then the whole job in a window."""

import csv

import numpy as np
import pytest
from gui_driver import (
    click_widget,
    drag_on_canvas,
    press_button,
    run_menu_action,
    wait_until_idle,
)
from PIL import Image
from synthetic_slides import make_tissue, paste_on_background, write_slide
from synthetic_textures import compute_iou, generate_texture_mosaic
from workspace_driver import HeadlessWorkspace

import napari_runlength_cbir as cbir
from napari_runlength_cbir.errors import CbirError
from napari_runlength_cbir.gui.layers.roles import PREDICTION, find_layer
from napari_runlength_cbir.gui.layers.tissue_layer import TISSUE
from napari_runlength_cbir.gui.models import areas
from napari_runlength_cbir.gui.models.study import StudyModel
from napari_runlength_cbir.gui.models.study_segmenter import StudySegmenter
from napari_runlength_cbir.gui.models.task_runner import TaskRunner
from napari_runlength_cbir.gui.models.tools import Tool

IMAGE, TRUTH = generate_texture_mosaic([[2, 2, 12], [2, 12, 12]])
STROKES = {"fine": [(40, 30), (90, 200), (60, 40), (220, 60)], "coarse": [(30, 340), (210, 330)]}


@pytest.fixture
def study_directory(tmp_path):
    """Two mosaics of the same textures, and a damaged file."""
    directory = tmp_path / "study"
    directory.mkdir()
    Image.fromarray(IMAGE).save(directory / "a.png")
    Image.fromarray(IMAGE[::-1, ::-1]).save(directory / "b.png")
    (directory / "c.png").write_text("not an image")
    return directory


def paint_classes(workspace, *names):
    for name in names or STROKES:
        workspace.draw_gesture(name, STROKES[name])


def create_study(workspace):
    study = StudyModel(workspace.annotation, TaskRunner(workspace.loop.dispatch))
    annotation, runner = workspace.annotation, workspace.runner
    return study, StudySegmenter(study, annotation, workspace.segmentation, runner)


def list_statuses(workspace, study):
    workspace.wait_until_idle()
    return [slide.format_status() for slide in study.slides]


def read_csv(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_study_is_trained_segmented_and_restored(workspace, study_directory):
    study, segmenter = create_study(workspace)
    study.open_directory(study_directory)
    assert list_statuses(workspace, study) == ["new", "new", "failed"]
    segmenter.train_segmenter()
    workspace.wait_until_idle()
    assert workspace.runner.status.startswith("No slide is annotated")
    workspace.open_slide(study.get_adjacent_path(1))
    paint_classes(workspace)
    assert study.current_index == 0 and study.get_adjacent_path(-1) is None
    workspace.open_slide(study.get_adjacent_path(1), close_others=True)
    with pytest.raises(CbirError, match="does not contain the slides"):
        segmenter.segment_study(study_directory)

    segmenter.segment_study(output_directory := study_directory / "results")
    expected = ["annotated, segmented", "segmented", "failed"]
    assert list_statuses(workspace, study) == expected
    assert workspace.runner.status.startswith("Segmented 2 slides. Failed: 1.")
    labels = workspace.read_layer(PREDICTION)
    assert compute_iou(labels == 1, TRUTH[::-1, ::-1] == 2) > 0.8
    rows = [row for row in read_csv(output_directory / "areas.csv") if "b" in row["image"][-5:]]
    assert [int(row["pixels"]) for row in rows] == np.bincount(labels.ravel())[1:].tolist()

    workspace.open_slide(study_directory / "a.png", close_others=True)
    segmenter.segment_study(output_directory)
    workspace.wait_until_idle()
    assert [slide.result.status for slide in study.slides] == ["resumed", "resumed", "failed"]
    restored, _ = create_study(workspace)
    restored.restore_study()
    assert list_statuses(workspace, restored) == expected
    restored.set_output_directory(study_directory / "other results")
    restored.rescan_directory()
    assert list_statuses(workspace, restored) == ["annotated", "new", "failed"]


def test_next_study_keeps_the_segmenter_but_not_its_slides(workspace, study_directory, tmp_path):
    study, segmenter = create_study(workspace)
    study.open_directory(study_directory)
    workspace.open_slide(study_directory / "a.png")
    paint_classes(workspace)
    segmenter.train_segmenter()
    workspace.wait_until_idle()
    assert segmenter.description == "Trained on 1 slide"
    (other_directory := tmp_path / "other study").mkdir()
    study.open_directory(other_directory)
    workspace.open_slide((study_directory / "b.png").move_into(other_directory), close_others=True)
    trained = workspace.segmentation.segmenter
    study.rescan_directory()
    workspace.wait_until_idle()
    segmenter.segment_study(tmp_path / "results")
    assert list_statuses(workspace, study) == ["segmented"]
    assert workspace.segmentation.segmenter is trained
    assert segmenter.description == f"Trained on 1 slide of {study_directory.name}"
    segmenter.train_segmenter()
    workspace.wait_until_idle()
    assert workspace.runner.status.startswith("No slide is annotated")


def test_saved_segmenter_predicts_an_unannotated_image(workspace, tmp_path):
    _, segmenter = create_study(workspace)
    workspace.add_image(IMAGE)
    paint_classes(workspace)
    segmenter.save_segmenter(path := tmp_path / "study.segmenter")
    workspace.wait_until_idle()
    assert segmenter.description == "Trained on 1 slide"
    segmenter.discard_segmenter()
    workspace.add_image(mirrored := IMAGE[:, ::-1].copy())
    assert workspace.segmentation.segmentation is None
    segmenter.load_segmenter(path)
    workspace.wait_until_idle()
    expected = cbir.load_segmenter(path).segment(mirrored).labels[:, :]
    np.testing.assert_array_equal(workspace.read_layer(PREDICTION), expected)


def test_areas_of_annotations_prediction_and_region(workspace, tmp_path):
    model = areas.AreaModel(workspace.annotation, workspace.segmentation, workspace.runner)
    workspace.add_image(IMAGE, scale=(2, 2), units=("um", "um"))
    assert model.get_table() is None
    workspace.draw_box("fine", (10, 10, 50, 100))
    table = model.get_table()
    assert table.scope == areas.ANNOTATED
    assert [(row.pixel_count, row.area_mm2) for row in table.rows] == [(5000, pytest.approx(0.02))]
    paint_classes(workspace, "coarse")
    labels = workspace.read_layer(PREDICTION)
    model.measure_regions(lambda: [cbir.Region.from_box((0, 200, 100, 120))])
    workspace.wait_until_idle()
    for scope, pixels in ((areas.IN_REGION, labels[:100, 200:320]), (areas.PREDICTED, labels)):
        assert model.get_table().scope == scope
        write_csv, path = model.create_csv_writer(), tmp_path / "areas.csv"
        workspace.runner.run_task("", lambda task, w=write_csv, p=path: w(p, task), bool)
        workspace.wait_until_idle()
        expected = np.bincount(pixels.ravel())[1:].tolist()
        assert [int(row["pixels"]) for row in read_csv(path)] == expected
        workspace.draw_gesture("fine", STROKES["fine"])  # a stroke ends the region's table
        labels[...] = workspace.read_layer(PREDICTION)


def test_tissue_correction_limits_the_prediction_and_is_restored(workspace, tmp_path):
    pixels = paste_on_background(make_tissue((512, 768), 0), (1024, 1280), (256, 256))
    write_slide(path := tmp_path / "slide.svs", pixels)
    image = workspace.open_slide(path)
    workspace.draw_gesture("left", [(300, 300), (700, 320)])
    workspace.draw_gesture("right", [(300, 950), (700, 930)])
    assert workspace.segmentation.segmentation.labels[500:520, 630:650].all()
    workspace.tissue_layer.show_mask("erase")
    workspace.wait_until_idle()
    layer = find_layer(workspace.viewer, TISSUE)
    assert workspace.viewer.layers.selection.active is layer and layer.mode == "erase"
    assert workspace.tissue.correction is None
    layer.brush_size = 200 // workspace.tissue.step
    layer.paint(layer.world_to_data(image.data_to_world((510, 640))), 0)
    workspace.wait_until_idle()
    assert not workspace.segmentation.segmentation.labels[500:520, 630:650].any()

    reopened = HeadlessWorkspace()
    reopened.open_slide(path)
    np.testing.assert_array_equal(reopened.tissue.correction, layer.data != 0)
    assert not reopened.segmentation.segmentation.labels[500:520, 630:650].any()
    reopened.add_image(IMAGE, units=("um", "um"))
    assert reopened.tissue.correction is None
    reopened.close()

    layer.undo()
    workspace.wait_until_idle()
    assert workspace.segmentation.segmentation.labels[500:520, 630:650].all()
    workspace.tissue.discard_correction()
    assert workspace.tissue.correction is None and not layer.visible
    annotation = workspace.annotation
    annotation.database.set_metadata(annotation.image_id, tissue_mask={"bits": "?"})
    annotation.image_changed.emit()
    assert "damaged" in workspace.tissue.runner.status


def test_study_areas_and_tissue_in_a_window(viewer, dock, study_directory, choose_paths, tmp_path):
    study = dock["Study"]
    assert "Choose a directory" in study.hint.text() and not study.segment_button.isEnabled()
    choose_paths(study_directory)
    press_button(study, study.choose_button)
    press_button(study, study.next_button)
    annotate = dock["Annotate"]
    for name, points in STROKES.items():
        annotate.workspace.annotation.add_class(name)
        annotate.workspace.tools.set_tool(Tool.BRUSH)
        drag_on_canvas(viewer, points)
        wait_until_idle(dock)

    annotate.pages.setCurrentWidget(page := annotate.areas_page)
    labels = annotate.workspace.segmentation.segmentation.labels[:, :]
    cells = [page.table.item(0, column).text() for column in range(3)]
    assert cells == ["fine", f"{(labels == 1).sum():,} px", f"{(labels == 1).mean():.1%}"]
    assert sum(fraction for _, fraction in page.bar.segments) == pytest.approx(1)
    path = choose_paths(tmp_path / "areas.csv")
    press_button(annotate, page.export_button)
    assert [row["class"] for row in read_csv(path)] == list(STROKES)
    run_menu_action(annotate, page.measure_button, "The current view")
    assert page.heading.text() == areas.IN_REGION

    annotate.pages.setCurrentWidget(page := annotate.tissue_page)
    press_button(annotate, page.remove_button)
    assert page.show_box.isChecked() and not page.reset_button.isEnabled()
    drag_on_canvas(viewer, [(120, 100), (120, 250)])
    wait_until_idle(dock)
    assert page.reset_button.isEnabled()
    click_widget(page.show_box, x=0.1)
    assert not find_layer(viewer, TISSUE).visible

    choose_paths(tmp_path / "results")
    press_button(dock["Study"], study.segment_button)
    statuses = [study.table.item(row, 1).text() for row in range(3)]
    assert statuses == ["annotated, segmented", "segmented", "failed"]
    press_button(study, study.next_button)
    assert study.table.currentRow() == 1 and find_layer(viewer, PREDICTION).visible
