"""`detect_tissue` excludes ink, tinted background and artefacts, and retains ink-like stains."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from synthetic_slides import BACKGROUND_COLOR, make_tissue, paste_on_background

from napari_runlength_cbir import CbirError, ImageSource, detect_tissue
from napari_runlength_cbir.images.tiling import compute_tile_boxes

SLIDE = paste_on_background(make_tissue((300, 300)), (512, 512), (100, 100))
TISSUE = np.zeros((512, 512), bool)
TISSUE[100:400, 100:400] = True

# Model-labelled (y, x, height, width) boxes that lie inside ink, and inside clean tissue.
PEN_BOXES = {
    "diagnostic-slide-thumb-rgb": (
        [(490, 110, 8, 40), (313, 215, 8, 30), (320, 454, 30, 8)],
        [(125, 125, 70, 50), (225, 270, 25, 70), (412, 190, 25, 60), (470, 100, 12, 40)],
    ),
    "high-nuclei-score-red-pen-level1": (
        [(30, 225, 170, 50)],
        [(0, 0, 200, 170), (380, 0, 130, 400)],
    ),
    "medium-nuclei-score-green-pen-level1": ([(0, 0, 220, 512)], [(320, 200, 190, 310)]),
    "no-tissue-green-pen": ([(0, 0, 512, 512)], []),
    "no-tissue-red-pen": ([(0, 0, 512, 512)], []),
    "tcga-green-pen": (
        [(0, 370, 120, 60), (420, 190, 200, 90)],
        [(0, 0, 220, 250), (200, 480, 420, 270)],
    ),
    "tcga-red-pen": ([(130, 40, 170, 100)], [(130, 210, 310, 260)]),
    "very-low-nuclei-score-red-pen-level1": ([(370, 170, 140, 200)], [(0, 0, 160, 400)]),
    "wsi-blue-pen": ([(67, 150, 7, 22)], [(15, 75, 45, 35)]),
}


def read_rgb(path):
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB"))


def compute_box_fraction(mask, boxes):
    return np.concatenate([mask[y : y + h, x : x + w].ravel() for y, x, h, w in boxes]).mean()


@pytest.mark.parametrize("name", PEN_BOXES)
def test_real_ink_is_excluded_and_tissue_is_retained(data, name):
    mask = detect_tissue(read_rgb(data / "pen" / f"{name}.jpg"))
    ink_boxes, tissue_boxes = PEN_BOXES[name]
    assert compute_box_fraction(mask, ink_boxes) <= 0.15
    assert not tissue_boxes or compute_box_fraction(mask, tissue_boxes) >= 0.95


@pytest.mark.parametrize("color", [(30, 60, 170), (20, 120, 70), (25, 25, 30), (210, 30, 45)])
def test_synthetic_stroke_across_tissue_and_background_is_excluded(color):
    stroke = np.zeros(TISSUE.shape, bool)
    stroke[230:270, 20:490] = True
    density = ndimage.gaussian_filter(stroke.astype(float), 2)[..., None]
    mask = detect_tissue((SLIDE * (np.array(color) / 243) ** density).astype(np.uint8), mpp=8)
    assert mask[stroke].mean() <= 0.15
    assert mask[TISSUE & ~ndimage.binary_dilation(stroke, iterations=6)].mean() >= 0.95


@pytest.mark.parametrize("color", [(60, 110, 190), (20, 120, 70), (25, 25, 30), (200, 40, 50)])
def test_narrow_rough_stroke_on_thumbnail_is_excluded(color):
    pixels = SLIDE[::4, ::4].copy()
    pixels[112:118, 20:100] = color + np.random.default_rng(0).integers(-20, 21, (6, 80, 1))
    mask = detect_tissue(pixels)
    assert mask[112:118, 20:100].mean() <= 0.15
    assert mask[TISSUE[::4, ::4]].mean() >= 0.95


def test_black_stroke_on_tissue_without_background_is_excluded():
    pixels = make_tissue((400, 400))
    pixels[180:220] = pixels[180:220] // 8 + 20
    mask = detect_tissue(pixels, mpp=8)
    assert mask[180:220].mean() <= 0.15
    assert mask[:170].mean() >= 0.95


def test_tear_in_dense_tissue_is_background():
    pixels = SLIDE.copy()
    pixels[150:350, 240:248] = BACKGROUND_COLOR  # 64 um wide, like a fat cell
    mask = detect_tissue(pixels, mpp=8)
    assert mask[150:350, 240:248].mean() < 0.05
    assert mask[100:400, 100:238].mean() > 0.99


def test_outline_of_small_slide_is_finer_than_the_detection_grid():
    disc = np.hypot(*np.mgrid[-256:256, -256:256]) < 200
    pixels = np.where(disc[..., None], make_tissue(), np.uint8(BACKGROUND_COLOR))
    mask = detect_tissue(pixels, mpp=1)
    assert np.count_nonzero(mask != disc) < 0.02 * np.count_nonzero(disc)


@pytest.mark.parametrize("tint", [(240, 232, 205), (205, 220, 240), (150, 150, 150)])
@pytest.mark.parametrize("padding", [0, 255])
def test_tinted_background_and_padding_are_excluded(tint, padding):
    pixels = (SLIDE * (np.array(tint) / 244)).astype(np.uint8)
    pixels[:, :50] = padding
    assert np.mean(detect_tissue(pixels, mpp=8) == TISSUE) > 0.98


def test_grey_padding_and_wide_coverslip_edge_are_excluded():
    pixels = SLIDE.copy()
    pixels[:, :60], pixels[:, 450:462] = 128, 170
    assert np.mean(detect_tissue(pixels, mpp=8) == TISSUE) > 0.98


@pytest.mark.parametrize(
    "stain_vectors",
    [
        [[0.15, 0.9, 0.5], [1.8, 0.9, 0.2]],
        [[0.15, 0.9, 0.5], [1.5, 0.4, 0.6]],
        [[1.2, 1.6, 2.1], [0.07, 0.99, 0.11]],
        [[0.27, 0.57, 0.78], [0.3, 0.3, 0.1]],
    ],
    ids=["blue trichrome", "green trichrome", "melanin", "DAB"],
)
def test_synthetic_restain_is_tissue(data, stain_vectors):
    pixels = read_rgb(data / "pen" / "tcga-red-pen.jpg")[130:, 210:]
    unmixing = np.linalg.pinv([[0.65, 0.7, 0.29], [0.07, 0.99, 0.11]])
    amounts = (-np.log(np.maximum(pixels, 1) / 245) @ unmixing).clip(0)
    assert detect_tissue((243 * np.exp(-amounts @ stain_vectors)).astype(np.uint8)).mean() >= 0.95


@pytest.mark.parametrize("label", ["DEBRIS", "ADIPOSE"])
@pytest.mark.parametrize("mpp", [0.5, None])
def test_real_blood_and_fat_are_tissue(data, label, mpp):
    paths = sorted((data / "kather" / "images").glob(f"*{label}*/*"))
    assert min(detect_tissue(path, mpp=mpp).mean() for path in paths) >= 0.95


def test_corrected_mask_replaces_detection():
    corrected = np.zeros((8, 8), bool)
    corrected[:2, :2] = True
    source = ImageSource.from_array(SLIDE).replace(tissue_mask=corrected)
    np.testing.assert_array_equal(detect_tissue(source), corrected.repeat(64, 0).repeat(64, 1))
    assert compute_tile_boxes(source, 1, 128).tolist() == [[0, 0, 128, 128]]
    with pytest.raises(CbirError, match="tissue_mask must span"):
        source.replace(tissue_mask=corrected[:2])
