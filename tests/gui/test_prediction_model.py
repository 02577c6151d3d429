"""The live prediction, without a window."""

from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest
from synthetic_textures import compute_iou, generate_texture_mosaic

import napari_runlength_cbir as cbir
from napari_runlength_cbir.errors import CancelledError
from napari_runlength_cbir.gui.layers.roles import ANNOTATIONS, PREDICTION, find_layer
from napari_runlength_cbir.gui.models.annotation_actions import accept_prediction
from napari_runlength_cbir.gui.models.class_areas import format_class_areas
from napari_runlength_cbir.gui.models.guidance import describe_next_step
from napari_runlength_cbir.gui.models.prediction_raster import PredictionRaster, View
from napari_runlength_cbir.segmentation.segmenter import train_segmenter

IMAGE, TRUTH = generate_texture_mosaic([[2, 2, 12], [2, 12, 12]])


@pytest.fixture
def painted(workspace):
    """A workspace with one stroke on each of two textures."""
    workspace.add_image(IMAGE)
    workspace.draw_gesture("fine", [(40, 30), (90, 200), (60, 40), (220, 60)])
    assert workspace.segmentation.segmentation is None
    workspace.draw_gesture("coarse", [(30, 340), (200, 330), (210, 170)])
    return workspace


def accept_scope(workspace, **scope):
    accept_prediction(workspace.annotation, workspace.segmentation, workspace.runner, **scope)
    workspace.wait_until_idle()
    return workspace.runner.status


def test_two_classes_fill_the_image_and_undo_removes_the_prediction(painted):
    labels, layers = painted.read_layer(PREDICTION), painted.viewer.layers
    np.testing.assert_array_equal(labels, painted.segmentation.segmentation.labels[:, :])
    assert labels.all() and compute_iou(labels == 1, TRUTH == 2) > 0.8
    assert [layer.name for layer in layers][1:] == ["Prediction", "Annotations"]
    assert layers.selection.active is find_layer(painted.viewer, ANNOTATIONS)
    expected = "Predicted", {value: f"{(labels == value).sum():,} px" for value in (1, 2)}
    assert format_class_areas(painted.annotation, painted.segmentation) == expected
    painted.annotation.undo_edit()
    assert not layers["Prediction"].visible and painted.segmentation.areas is None
    assert "two classes" in describe_next_step(painted.annotation, painted.segmentation)


@pytest.mark.parametrize("is_applied", [True, False])
def test_gesture_pauses_the_prediction_until_it_ends(painted, is_applied):
    model, tools = painted.segmentation, painted.tools
    displays = []
    model.raster_changed.connect(lambda: displays.append(True))
    tools.apply_gesture([(120, 300)], 1)
    painted.loop.run_until(lambda: displays)
    tools.track_gesture((150, 100), 1)
    painted.wait_until_idle()
    assert model.areas != model.segmentation.measure_areas()
    if is_applied:
        tools.apply_gesture([(150, 100)], 1)
    tools.gesture_ended.emit()
    painted.wait_until_idle()
    labels = model.segmentation.labels[:, :]
    assert [row.pixel_count for row in model.areas] == [(labels == v).sum() for v in (1, 2)]


def test_display_settings_and_layer_controls_agree(painted):
    layer, display = find_layer(painted.viewer, PREDICTION), painted.segmentation.display
    display.set_outlined(True)
    assert (layer.contour, layer.opacity) == (2, 1)
    layer.opacity = 0.7
    painted.annotation.classes.update("fine", color=(255, 0, 0))
    painted.annotation.classes.update("coarse", visible=False)
    assert display.opacity == 0.7 and layer.get_color(2)[3] == 0
    np.testing.assert_array_equal(layer.get_color(1), [1, 0, 0, 1])
    painted.toggle_prediction()
    assert not layer.visible
    painted.draw_gesture("third", [(240, 370)])
    assert painted.segmentation.segmentation is None  # it is paused, not stale
    painted.toggle_prediction()
    painted.wait_until_idle()
    assert layer.visible and painted.read_layer(PREDICTION)[240, 370] == 3


def test_accepting_adds_editable_outlines_under_the_drawn_ones(painted):
    labels, strokes = painted.read_layer(PREDICTION), list(painted.annotations)
    segmentation = painted.segmentation.segmentation
    accept_scope(painted, classes=[2])
    assert compute_iou(painted.read_class_mask("coarse"), labels == 2) > 0.98
    assert not painted.read_class_mask("fine", predicted=True).any()
    accept_scope(painted, load_regions=lambda: [cbir.Region.from_box((0, 0, 20, 100))])
    assert painted.read_class_mask("fine", predicted=True).sum() == (labels[:20, :100] == 1).sum()
    assert "now hidden" in accept_scope(painted)
    assert compute_iou(painted.read_class_mask("fine"), labels == 1) > 0.98
    assert list(painted.annotations)[-2:] == strokes
    assert painted.segmentation.segmentation is segmentation  # accepted outlines do not train


def test_uncertain_points_are_visited_in_turn(painted):
    points = painted.segmentation.segmentation.suggest_strokes()
    for point in points[:2]:
        painted.go_to_uncertain_point()
        np.testing.assert_allclose(painted.viewer.scene.camera.center[-2:], np.subtract(point, 0.5))
    assert len(points) >= 2


def test_loaded_segmenter_predicts_on_the_next_image(painted, tmp_path):
    segmenter = train_segmenter([(IMAGE, painted.annotations)])
    painted.annotation.autosave.open_database(tmp_path / "new.sqlite")
    painted.annotation.add_class("other")
    painted.segmentation.use_segmenter(segmenter)
    pixels, truth = generate_texture_mosaic([[12, 2, 2], [12, 12, 2]], seed=1)
    painted.add_image(pixels)
    is_fine = painted.read_layer(PREDICTION) == painted.annotation.classes["fine"].value
    assert compute_iou(is_fine, truth == 2) > 0.7
    painted.add_image(pixels[..., 0].astype(np.float32))
    assert painted.segmentation.runner.is_error and painted.segmentation.segmentation is None


class StripedSegmentation:
    """A slide-sized result whose label is a function of the column, inside a square of tissue."""

    shape = (40_000, 50_000)

    def __init__(self, offset=0, tissue_end=16_384):
        self.offset, self.tissue_end, self.boxes = offset, tissue_end, []

    def compute_labels(self, columns):
        return (columns // 100 % 3 + 1 + self.offset).astype(np.uint8)

    def retain_features(self, box, stop):
        """Do nothing, as the stripes need no features."""

    def list_blocks(self, box):
        starts = range(0, self.tissue_end, 4096)
        y, x, height, width = box
        rows = [start for start in starts if y - 4096 < start < y + height]
        return [(r, c, 4096, 4096) for r in rows for c in starts if x - 4096 < c < x + width]

    def read_labels(self, box, shape, stop):
        if stop.is_set():
            raise CancelledError("Cancelled.")
        self.boxes.append(box)
        columns = box[1] + (np.arange(shape[1]) + 0.5) * box[3] / shape[1]
        return np.broadcast_to(self.compute_labels(columns), shape)


def test_raster_reads_the_view_first_resumes_and_drops_stale_blocks():
    raster, first = PredictionRaster(StripedSegmentation.shape), StripedSegmentation()
    task = SimpleNamespace(stop=Event(), report_progress=lambda *_: None)
    view = View((9000, 9000, 800, 1200), 2)
    with pytest.raises(CancelledError):
        raster.fill_rasters(first, view, task, notify=task.stop.set)
    assert first.boxes == [view.box] and raster.has_view(View((9100, 9100, 50, 50), 4))
    assert not raster.has_view(View(view.box, 1))
    expected = first.compute_labels(np.arange(9001, 10_200, 2))
    assert (raster.read_labels((4500, 4500, 400, 600), 2) == expected).all()

    task.stop.clear()
    for _ in range(2):
        raster.fill_rasters(first, view, task, notify=lambda: None)
    assert len(first.boxes) == 1 + (16_384 // 2048) ** 2
    assert raster.read_labels((0, 0, 1250, 1563), 32).astype(bool).sum() == 512**2

    second = StripedSegmentation(offset=3, tissue_end=4096)
    raster.fill_rasters(second, None, task, notify=lambda: None)
    overview = raster.read_labels((0, 0, 1250, 1563), 32)
    assert set(np.unique(overview)) == {0, 4, 5, 6} and np.count_nonzero(overview) == 128**2


def test_raster_displays_the_edited_block_of_a_large_view_first():
    raster, segmentation = PredictionRaster(StripedSegmentation.shape), StripedSegmentation()
    task = SimpleNamespace(stop=Event(), report_progress=lambda *_: None)
    view = View((0, 0, *raster.shape), 64)
    with pytest.raises(CancelledError):
        raster.fill_rasters(segmentation, view, task, task.stop.set, (2500, 6500, 100, 100))
    assert segmentation.boxes == [(2048, 6144, 2048, 2048)]
