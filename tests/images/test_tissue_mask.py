"""Tiles lie on tissue, and are read at the store's resolution."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, spatial
from synthetic_slides import (
    BACKGROUND_COLOR,
    downsample_pixels,
    make_tissue,
    paste_on_background,
    write_mosaic,
    write_slide,
)

from napari_runlength_cbir import ImageSource, Store, open_image
from napari_runlength_cbir.images.tiling import (
    compute_tile_boxes,
    read_valid_tiles,
    split_into_batches,
)
from napari_runlength_cbir.images.tissue_detection import compute_tissue_map
from napari_runlength_cbir.images.tissue_mask import compute_tissue_mask

STAINED = make_tissue((512, 512))
SHAPE, TISSUE_ORIGIN = (1536, 2048), (512, 768)
TISSUE_TILE_ORIGINS = {(y, x) for y in (512, 768) for x in (768, 1024)}


def compute_tile_origins(pixels, mpp=0.5):
    boxes = compute_tile_boxes(ImageSource.from_array(pixels, mpp=mpp), 2, 128)
    return set(map(tuple, boxes[:, :2].tolist()))


def add_sensor_noise(pixels):
    """Add a sensor's noise, and light that falls off by 3% across the slide."""
    light = np.linspace(1, 0.97, pixels.shape[1], dtype=np.float32)[:, None]
    noise = np.random.default_rng(0).integers(-3, 4, pixels.shape, np.int8)
    return (pixels * light + noise).clip(0, 255).astype(np.uint8)


def make_hot_pixel():
    pixels = np.zeros((*SHAPE, 1), np.uint16)
    pixels[0, 0] = 4100
    return pixels


def make_fat(size=512, cell_size=140):
    """Draw cells about 70 um wide, as clear as glass, between pale walls 1.5 um thick."""
    grid = np.mgrid[-1 : size // cell_size + 2, -1 : size // cell_size + 2].reshape(2, -1).T
    centres = (grid + np.random.default_rng(1).uniform(-0.3, 0.3, grid.shape)) * cell_size
    distances = spatial.KDTree(centres).query(np.moveaxis(np.indices((size, size)), 0, 2), 2)[0]
    return np.where(np.diff(distances) < 3, np.uint8([220, 170, 200]), np.uint8(BACKGROUND_COLOR))


@pytest.mark.parametrize("mpp", [0.5, None])
@pytest.mark.parametrize("specimen", [STAINED, make_fat()], ids=["stained", "fat"])
def test_tiles_cover_tissue_and_exclude_background(specimen, mpp):
    assert (
        compute_tile_origins(
            add_sensor_noise(paste_on_background(specimen, SHAPE, TISSUE_ORIGIN)), mpp
        )
        == TISSUE_TILE_ORIGINS
    )


def test_fat_is_tissue_beside_dark_tissue():
    slide = paste_on_background(make_fat(), SHAPE, TISSUE_ORIGIN)
    slide[:512, :256] = STAINED[:, :256] // 2
    assert compute_tile_origins(add_sensor_noise(slide)) == TISSUE_TILE_ORIGINS | {(0, 0), (256, 0)}


def test_real_fat_is_tissue(data):
    paths = sorted((data / "kather" / "images").glob("*ADIPOSE*/*"))
    tiles = [open_image(path).levels[0] for path in paths * 16]
    mosaic = np.vstack([np.hstack(tiles[row * 4 : row * 4 + 4]) for row in range(4)])
    assert (
        compute_tile_origins(paste_on_background(mosaic[:512, :512], SHAPE, TISSUE_ORIGIN))
        == TISSUE_TILE_ORIGINS
    )


@pytest.mark.parametrize("border", [0, 12, 255])
def test_borders_dust_and_coverslip_edge_are_not_tissue(border):
    slide = add_sensor_noise(paste_on_background(STAINED, SHAPE, TISSUE_ORIGIN))
    slide[:, 1801:1806] = 150
    slide[1200:1212, 1400:1412] = 60
    slide[:300], slide[:, :410] = border, border
    assert compute_tile_origins(slide) == TISSUE_TILE_ORIGINS


def test_black_canvas_is_not_tissue():
    slide = np.zeros((*SHAPE, 3), np.uint8)
    slide[512:1024, 768:1280] = STAINED
    assert compute_tile_origins(slide) == TISSUE_TILE_ORIGINS


def test_transparent_pixels_are_not_tissue():
    alpha = np.zeros(SHAPE, np.uint8)
    alpha[512:1024, 768:1280] = 255
    assert (
        compute_tile_origins(np.dstack([np.tile(STAINED, (3, 4, 1)), alpha])) == TISSUE_TILE_ORIGINS
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda p: p[..., 1],
        lambda p: p * np.uint16(257),
        lambda p: p / np.float32(255),
        lambda p: (p * np.float32([0.85, 0.83, 0.78])).astype(np.uint8),
        lambda p: (255 - p[..., :2]) * np.uint16(12) + 100,
        lambda p: (255 - p[..., :2]) // 8 + make_hot_pixel(),
    ],
    ids=["grey", "16-bit", "float", "dim yellow lamp", "fluorescence", "faint fluorescence"],
)
def test_tissue_is_detected_in_other_pixel_kinds(convert):
    assert (
        compute_tile_origins(
            convert(add_sensor_noise(paste_on_background(STAINED, SHAPE, TISSUE_ORIGIN)))
        )
        == TISSUE_TILE_ORIGINS
    )


def test_empty_slide_has_no_tiles_and_solid_tissue_has_all():
    assert not compute_tile_origins(
        add_sensor_noise(paste_on_background(STAINED[:0], SHAPE, TISSUE_ORIGIN))
    )
    assert len(compute_tile_origins(np.tile(STAINED, (2, 2, 1)))) == 16


def test_sample_mask_matches_tissue():
    mask = compute_tissue_mask(
        ImageSource.from_array(paste_on_background(STAINED, SHAPE, TISSUE_ORIGIN), mpp=0.5).read()
    )
    expected = np.zeros(SHAPE, bool)
    expected[512:1024, 768:1280] = True
    assert (mask & expected).sum() / (mask | expected).sum() > 0.95


def test_real_slide_tiles_cover_stained_area(data):
    source = open_image(data / "slides" / "CMU-1-Small-Region.svs")
    stained = ndimage.binary_opening(source.levels[0][::4, ::4, 1] < 200, iterations=2)
    covered = np.zeros_like(stained)
    for y, x, height, width in compute_tile_boxes(source, 2, 128) // 4:
        covered[y : y + height, x : x + width] = True
        assert stained[y : y + height, x : x + width].any()
    assert covered[stained].mean() > 0.97


def test_detection_and_tiling_avoid_level_0(tmp_path):
    box = (4096, 8192, 1024, 12_288)
    source = open_image(write_mosaic(tmp_path / "a.svs", STAINED, (16_384, 24_576), box, 0.25))
    for level in source.levels[0], *source.levels[0].reduced_levels.values():
        level.read_block = None  # so that any read fails
    boxes = compute_tile_boxes(source, 4, 128)
    assert boxes.tolist() == [
        [y, x, 512, 512] for y in (4096, 4608) for x in range(8192, 20_480, 512)
    ]
    assert sorted(np.vstack(split_into_batches(boxes)).tolist()) == boxes.tolist()
    for _, sample in read_valid_tiles(source, boxes, 128):
        assert sample.spacing == 1
        assert np.abs(sample.pixels - downsample_pixels(STAINED, 4).astype(int)).mean() < 9
    assert not source.levels[1].cached_tiles
    assert compute_tissue_map(source, 4, max_pixels=10_000)[0].size <= 10_000


@pytest.mark.parametrize("other_mpp", [0.5, 0.46])
def test_slide_matches_itself_at_another_resolution(tmp_path, other_mpp):
    fine = np.asarray(
        Image.fromarray(make_tissue((1024, 1024))).resize((2048, 2048), Image.BICUBIC)
    )
    size = round(2048 * 0.25 / other_mpp)
    coarse = np.asarray(Image.fromarray(fine).resize((size, size), Image.BOX))
    scans = (
        write_slide(tmp_path / "40.svs", fine, 0.25),
        write_slide(tmp_path / "20.svs", coarse, other_mpp),
    )
    decoys = [write_slide(tmp_path / f"{n}.svs", make_tissue((1024, 1024), n)) for n in (1, 2)]
    with Store(tmp_path / "store") as store:
        store.add([scans[0], *decoys])
        source = open_image(scans[1])
        for y, x in np.ndindex(4, 4):
            top, left, size = (round(n * 128 / other_mpp) for n in (y, x, 1))
            pixels = source.levels[0][top : top + size, left : left + size]
            (hit,) = store.query(pixels, top=1, mpp=other_mpp)
            assert (hit.path, hit.box) == (scans[0], (512 * y, 512 * x, 512, 512))
