"""Heat maps in the workspace, without a window."""

import numpy as np
import pytest
from synthetic_slides import write_huge_slide
from synthetic_textures import compute_iou, generate_texture_mosaic

import napari_runlength_cbir as cbir
from napari_runlength_cbir.gui.layers.heat_map import HEAT
from napari_runlength_cbir.gui.layers.roles import find_layer
from napari_runlength_cbir.gui.layers.transforms import compute_layer_corners
from napari_runlength_cbir.gui.models.heat_map import Mark
from napari_runlength_cbir.gui.models.tools import Tool

IMAGE, TRUTH = generate_texture_mosaic([[2, 2, 2, 8, 8], [2, 8, 2, 4, 4], [2, 2, 2, 8, 4]])
FINE_BOX, COARSE_BOX = (14, 14, 100, 186), (14, 398, 100, 202)


def find_regions(workspace):
    workspace.heat_map_layers.find_regions()
    workspace.wait_until_idle()
    return workspace.heat_map.result


def accept_map(workspace):
    workspace.heat_map.accept_result(workspace.runner)
    workspace.wait_until_idle()
    return workspace.runner.status


def test_map_and_its_holes_lie_on_a_rotated_layer(workspace):
    image = workspace.add_image(IMAGE, scale=(2, 3), translate=(500, -70), rotate=30)
    corners = [image.data_to_world(p) for p in [[14, 14], [14, 200], [114, 200], [114, 14]]]
    regions = workspace.viewer.add_shapes([corners], shape_type="polygon")
    result, layer = find_regions(workspace), find_layer(workspace.viewer, HEAT)
    assert layer.get_value(image.data_to_world((330, 200)), world=True) > 0.5
    assert layer.get_value(image.data_to_world((192, 192)), world=True) < 0.5
    with pytest.raises(cbir.CbirError, match="Add a class"):
        accept_map(workspace)
    workspace.annotation.add_class("fine")
    assert "as fine" in accept_map(workspace)
    assert len(next(iter(workspace.annotations)).geometry.interiors) == 1
    accepted = workspace.read_class_mask("fine", predicted=True)
    assert compute_iou(accepted, TRUTH == 2) > 0.85 and compute_iou(accepted, result.mask()) > 0.98
    assert workspace.selection.region_source is workspace.viewer.layers.selection.active is regions


def test_accepting_again_replaces_unedited_outlines_and_a_new_map_adds(workspace):
    workspace.add_image(IMAGE)
    workspace.draw_box("fine", FINE_BOX)
    result = find_regions(workspace)
    assert "Drawn annotations stay on top" in accept_map(workspace)
    assert not find_layer(workspace.viewer, HEAT).visible
    workspace.heat_map.set_threshold(0.85)
    assert find_layer(workspace.viewer, HEAT).visible
    accept_map(workspace)
    assert compute_iou(workspace.read_class_mask("fine", True), result.mask(0.85)) > 0.95
    workspace.draw_gesture(None, [(330, 200)], Tool.ERASER)
    edited = workspace.annotations.snapshot.find_object_at((330, 220))
    accept_map(workspace)
    assert edited in list(workspace.annotations)

    workspace.toggle_prediction()
    workspace.draw_box("coarse", COARSE_BOX)
    workspace.heat_map.set_threshold(0.5)
    find_regions(workspace)
    accept_map(workspace)
    assert compute_iou(workspace.read_class_mask("coarse"), TRUTH == 8) > 0.6
    assert compute_iou(workspace.read_class_mask("fine"), TRUTH == 2) > 0.5


def test_accepting_under_existing_paint_explains_why_nothing_changed(workspace):
    workspace.add_image(IMAGE)
    workspace.draw_box("fine", FINE_BOX)
    find_regions(workspace)
    workspace.draw_box("fine", (0, 0, *TRUTH.shape))
    assert "drawn annotations cover the whole map" in accept_map(workspace)
    assert workspace.runner.is_error and len(workspace.annotations) == 2


def test_map_ends_at_the_edge_of_the_image(workspace):
    image = workspace.add_image(IMAGE[:333, :601])
    workspace.draw_box("fine", FINE_BOX)
    find_regions(workspace)
    viewer, layer = workspace.viewer, find_layer(workspace.viewer, HEAT)
    expected = compute_layer_corners(viewer, image)
    np.testing.assert_allclose(compute_layer_corners(viewer, layer), expected, atol=1e-6)
    result = workspace.heat_map.result
    centers = (np.argwhere(np.ones_like(result.similarity[:-1, :-1])) + 0.5) * result.step - 0.5
    displayed = [layer.get_value(center, world=True) for center in centers]
    np.testing.assert_allclose(displayed, result.similarity[:-1, :-1].ravel(), atol=0.15)


def test_map_follows_its_image_until_the_pixels_change(workspace):
    image = workspace.add_image(IMAGE)
    workspace.draw_box("fine", FINE_BOX)
    find_regions(workspace)
    layer, image.translate = find_layer(workspace.viewer, HEAT), (1000, 0)
    assert layer.get_value((1064, 64), world=True) > 0.5
    image.data = IMAGE[::-1]
    assert not layer.visible and workspace.heat_map.result is None


def test_map_lies_directly_above_its_own_image_and_annotations(workspace):
    layers = workspace.viewer.layers
    for pixels in (IMAGE, IMAGE[:, :384]):
        image = workspace.add_image(pixels)
        assert not workspace.heat_map_layers.is_on_selected_plane()
        workspace.draw_box("fine", FINE_BOX)
        find_regions(workspace)
        assert layers.index(find_layer(workspace.viewer, HEAT)) == layers.index(image) + 2


def test_stack_is_mapped_on_the_displayed_plane(workspace):
    workspace.add_image(np.stack([IMAGE[::-1, ::-1, 0], IMAGE[..., 0], IMAGE[..., 1]]))
    workspace.viewer.dims.set_point(0, 1)
    workspace.wait_until_idle()
    workspace.draw_box("fine", FINE_BOX)
    find_regions(workspace)
    workspace.heat_map.toggle_mark(Mark(64, 64, relevant=True))
    workspace.wait_until_idle()
    accept_map(workspace)
    assert compute_iou(workspace.read_class_mask("fine"), TRUTH == 2) > 0.8
    workspace.viewer.dims.set_point(0, 0)
    workspace.wait_until_idle()
    assert not len(workspace.annotations) and not workspace.heat_map_layers.is_on_selected_plane()


def test_computation_can_be_cancelled_or_lose_its_slide(workspace, tmp_path):
    pixels = generate_texture_mosaic([[4, 16], [16, 4]], square_size=512)[0]
    slide, model = (
        workspace.open_slide(write_huge_slide(tmp_path / "a.svs", pixels)),
        workspace.heat_map,
    )
    workspace.draw_box("fine", (20_500, 20_500, 400, 400))
    workspace.heat_map_layers.find_regions()
    workspace.loop.run_until(lambda: model.result is not None)
    model.runner.cancel_task()
    assert model.result.done < 1 and "of the windows were measured" in accept_map(workspace)
    workspace.heat_map_layers.find_regions()
    workspace.viewer.layers.remove(slide)
    assert not model.runner.is_busy and model.result is None


def test_map_respects_a_corrected_tissue_mask(workspace):
    workspace.add_image(IMAGE)
    workspace.draw_box("fine", FINE_BOX)
    assert find_regions(workspace).mask()[300:, :384].any()
    workspace.tissue.load_mask()
    workspace.wait_until_idle()
    mask = workspace.tissue.mask.copy()
    mask[len(mask) // 2 :] = False
    workspace.tissue.save_correction(mask)
    workspace.wait_until_idle()
    assert not workspace.heat_map.result.mask()[300:].any()
    assert not find_regions(workspace).mask()[300:].any()
    workspace.tissue.discard_correction()
    workspace.wait_until_idle()
    assert workspace.heat_map.result.mask()[300:, :384].any()


def test_missing_examples_are_named(workspace):
    with pytest.raises(cbir.CbirError, match="Open an image"):
        find_regions(workspace)
    workspace.add_image(IMAGE)
    with pytest.raises(cbir.CbirError, match="Paint some tissue"):
        find_regions(workspace)
    workspace.viewer.add_shapes([[[900, 900], [990, 990]]])
    assert find_regions(workspace) is None and "image" in workspace.heat_map.runner.status
