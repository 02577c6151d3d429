"""Tiles that are read and described in strips equal those that are read one by one."""

import numpy as np
import pytest
from synthetic_slides import make_tissue, write_slide

import napari_runlength_cbir as cbir
from napari_runlength_cbir.images.tile_reading import read_tile_strips
from napari_runlength_cbir.images.tiling import compute_tile_boxes
from napari_runlength_cbir.signatures.methods import FeatureExtractor


@pytest.mark.parametrize("scale", [1, 2, 2.5, 3, 4])
@pytest.mark.parametrize("has_alpha", [False, True])
def test_strips_equal_single_tiles(tmp_path, scale, has_alpha):
    pixels = make_tissue((403, 999))
    if has_alpha:
        alpha = np.full(pixels.shape[:2], 255, np.uint8)
        alpha[:20, 300:310] = 0
        source = cbir.ImageSource.from_array(np.dstack([pixels, alpha]))
    else:
        source = cbir.open_image(write_slide(tmp_path / "slide.svs", pixels))
    boxes = np.delete(compute_tile_boxes(source, scale, 48), 2, axis=0)
    strips = list(read_tile_strips(source, boxes, 48))
    assert [list(box) for strip in strips for box in strip.boxes] == boxes.tolist()
    assert (len(strips) < len(boxes)) == (scale in ([1] if has_alpha else [1, 2, 4]))
    for method in "multiscale", "histogram":
        extractor = FeatureExtractor.from_name(method)
        for strip in strips:
            actual = extractor.compute_window_signatures(
                strip.patch, strip.corners, strip.tile_shape
            )
            expected = [
                extractor.compute_signature(source.read(box, (48, 48))) for box in strip.boxes
            ]
            np.testing.assert_array_equal(actual, expected)
