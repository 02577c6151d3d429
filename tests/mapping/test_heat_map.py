from itertools import count
from threading import Event

import numpy as np
import pytest
import shapely
from synthetic_slides import write_huge_slide, write_slide
from synthetic_textures import compute_iou, generate_texture_mosaic

import napari_runlength_cbir as cbir
from napari_runlength_cbir.errors import CancelledError
from napari_runlength_cbir.mapping import block_scheduler
from napari_runlength_cbir.mapping import heat_map as heat_map_module
from napari_runlength_cbir.mapping.window_grid import (
    WindowGrid,
    compute_coarse_tissue_mask,
    estimate_region_width,
)
from napari_runlength_cbir.signatures.methods import FeatureExtractor

LAYOUT = [[2, 2, 8, 8, 0], [8, 4, 4, 2, 0], [2, 8, 4, 2, 0]]
GRAIN_2_BOX, GRAIN_4_BOX = (14, 14, 100, 100), (142, 142, 100, 100)
IMAGE, GRAIN_SIZES = generate_texture_mosaic(LAYOUT)


@pytest.fixture
def computed_cells(monkeypatch):
    """The cells whose signatures were computed, in order."""
    cells, compute_signatures = [], WindowGrid.compute_signatures
    monkeypatch.setattr(
        WindowGrid,
        "compute_signatures",
        lambda grid, batch: cells.extend(batch) or compute_signatures(grid, batch),
    )
    return cells


@pytest.mark.parametrize(
    "convert",
    [
        lambda rgb: rgb,
        lambda rgb: rgb[..., 0],
        lambda rgb: rgb.astype(np.uint16) * 16,
        lambda rgb: rgb[..., 1] / 255,
        lambda rgb: 242 - np.dstack([rgb, rgb[..., :2]]),
    ],
    ids=["RGB", "grey", "12-bit", "float", "5 channels on black"],
)
def test_heat_map_finds_other_patches_of_the_query_texture(convert):
    heat = cbir.heat_map(convert(IMAGE), GRAIN_2_BOX)
    assert compute_iou(heat.mask(), GRAIN_SIZES == 2) > 0.75
    assert heat.done == 1 and 0 <= heat.similarity.min() <= heat.similarity.max() <= 1


def test_several_regions_find_each_of_their_textures():
    assert (
        compute_iou(
            cbir.heat_map(IMAGE, [GRAIN_2_BOX, GRAIN_4_BOX]).mask(), np.isin(GRAIN_SIZES, (2, 4))
        )
        > 0.75
    )


def test_box_mask_and_region_give_equal_maps():
    mask = np.zeros(GRAIN_SIZES.shape, bool)
    mask[14:114, 14:114] = True
    maps = [
        cbir.heat_map(IMAGE, r).similarity
        for r in (GRAIN_2_BOX, mask, cbir.Region.from_box(GRAIN_2_BOX))
    ]
    assert np.array_equal(maps[0], maps[1]) and np.array_equal(maps[0], maps[2])


def test_background_is_skipped_unless_the_query_is_background(computed_cells):
    finder = cbir.Finder(IMAGE)
    heat = finder.find(GRAIN_2_BOX)
    assert max(column for _, column in computed_cells) * heat.step < 540
    assert compute_iou(finder.find((100, 560, 64, 64)).mask(), GRAIN_SIZES == 0) > 0.7


def test_nan_pixels_stay_below_the_threshold():
    partly_nan = IMAGE / 255
    partly_nan[256:, :128] = np.nan
    heat = cbir.heat_map(partly_nan, GRAIN_2_BOX)
    assert not heat.mask()[280:, :100].any() and heat.mask()[200:300, 420:450].all()
    with pytest.raises(cbir.CbirError, match="no pixels"):
        cbir.heat_map(partly_nan, (280, 10, 64, 64))


def test_small_image():
    image, grain_sizes = generate_texture_mosaic([[2, 8], [8, 2]], square_size=64)
    assert compute_iou(cbir.heat_map(image, (8, 8, 40, 40)).mask(), grain_sizes == 2) > 0.6


@pytest.mark.parametrize("shape", [(1, 1), (5, 300), (20, 20), (33, 47)])
def test_image_smaller_than_a_window(shape):
    heat = cbir.heat_map(IMAGE[: shape[0], : shape[1]], (0, 0, 1, 1))
    assert heat.mask().shape == shape and heat.mask()[0, 0]


@pytest.mark.parametrize(
    ("width", "window"), [(3, 32), (80, 32), (100, 64), (200, 128), (900, 256)]
)
def test_window_size_follows_region_width(width, window):
    image, _ = generate_texture_mosaic([[2, 8]], square_size=600)
    assert cbir.heat_map(image, (0, 0, min(width, 600), 1000)).window == window


def test_width_of_a_curved_band_is_its_thickness():
    x = np.linspace(0, 2000, 500)
    band = shapely.LineString(np.column_stack([x, 300 * np.sin(x / 200)])).buffer(25)
    assert estimate_region_width(cbir.Region.from_geometry(band)) == pytest.approx(50, rel=0.1)


def test_windows_overlap_by_half_and_stay_on_the_image():
    grid = WindowGrid(cbir.ImageSource.from_array(IMAGE), FeatureExtractor.from_name(), 1.0, 64)
    cells, corners = [[3, 4], [3, 5], [0, 0], [11, 19]], [(80, 112), (80, 144), (0, 0), (320, 576)]
    expected = [cbir.signature(IMAGE[y : y + 64, x : x + 64]) for y, x in corners]
    np.testing.assert_array_equal(grid.compute_signatures(np.array(cells)), expected)


def test_slide_is_read_at_about_one_micrometre(tmp_path):
    doubled = IMAGE.repeat(2, 0).repeat(2, 1)
    write_slide(path := tmp_path / "slide.ome.tif", doubled, mpp=0.5)
    heat = cbir.heat_map(path, (28, 28, 200, 200))
    assert (heat.window, heat.step) == (64, 64)
    assert compute_iou(heat.mask(step=2), GRAIN_SIZES == 2) > 0.75


def test_downsampling_retains_at_least_four_windows():
    assert min(cbir.heat_map(IMAGE, GRAIN_2_BOX, mpp=1e-4).similarity.shape) >= 4


def test_later_maps_and_marks_use_cached_signatures(computed_cells):
    finder = cbir.Finder(IMAGE)
    finder.find(GRAIN_2_BOX)
    computed_cells.clear()
    second = finder.find(GRAIN_4_BOX, irrelevant=[(60, 300)])
    assert not computed_cells
    fresh = cbir.heat_map(IMAGE, GRAIN_4_BOX, irrelevant=[(60, 300)])
    np.testing.assert_allclose(second.similarity, fresh.similarity, atol=1e-5)


def test_marks_add_and_remove_similar_texture():
    finder = cbir.Finder(IMAGE)
    added = finder.find(GRAIN_2_BOX, relevant=[(64, 330), (190, 60)]).mask()
    assert added[GRAIN_SIZES == 8].mean() > 0.7 and added[GRAIN_SIZES == 2].mean() > 0.8
    assert finder.find(GRAIN_2_BOX).mask()[GRAIN_SIZES == 8].mean() < 0.1
    tinted = IMAGE.copy()
    tinted[256:, :128, 0] += 10
    finder, tinted_area = cbir.Finder(tinted), np.s_[290:, :100]
    assert finder.find(GRAIN_2_BOX).mask()[tinted_area].mean() > 0.9
    refined = finder.find(GRAIN_2_BOX, irrelevant=[(310, 40), (360, 70)]).mask()
    assert refined[tinted_area].mean() < 0.2 and refined[30:100, 30:220].mean() > 0.9


@pytest.mark.parametrize("window", [32, 64])
def test_marked_points_always_leave_or_join_the_map(window):
    finder, rng = cbir.Finder(IMAGE), np.random.default_rng(0)
    irrelevant_points = [(64, 64), (0, 0), (127, 255), *rng.integers(0, (128, 256), (5, 2))]
    for irrelevant, relevant in zip(
        irrelevant_points, rng.integers(256, (384, 640), (8, 2)), strict=True
    ):
        heat = finder.find(GRAIN_2_BOX, relevant=relevant, irrelevant=irrelevant, window=window)
        for threshold in 0.05, 0.5, 0.95:
            mask, outlines = (
                heat.mask(threshold),
                [region.geometry for region in heat.regions(threshold)],
            )
            assert mask[*relevant] and not mask[*irrelevant]
            assert not shapely.intersects_xy(
                outlines, irrelevant[1] + 0.5, irrelevant[0] + 0.5
            ).any()


def test_cache_evicts_other_window_sizes_for_a_new_pass(computed_cells):
    finder = cbir.Finder(np.tile(IMAGE, (2, 2, 1)), cache_bytes=205_000)
    for window in 64, 32:
        finder.find(GRAIN_2_BOX, window=window, view=(0, 0, 9, 9))
    computed_cells.clear()
    finder.find(GRAIN_2_BOX, window=32)
    assert not computed_cells and finder.cache.currsize <= 205_000


def test_cache_respects_its_limit_and_retains_the_view(computed_cells):
    image, _ = generate_texture_mosaic([[2, 8, 2, 8]], square_size=512)
    view, finder = (0, 1700, 300, 300), cbir.Finder(image, cache_bytes=80_000)
    first = finder.find((24, 24, 40, 40), view=view)
    assert 0 < finder.cache.currsize <= 80_000
    computed_cells.clear()
    assert np.array_equal(finder.find((24, 24, 40, 40), view=view).similarity, first.similarity)
    assert computed_cells and max(column for _, column in computed_cells) * first.step < 1700
    assert np.array_equal(cbir.heat_map(image, (24, 24, 40, 40)).similarity, first.similarity)


def test_view_is_scored_first():
    image, _ = generate_texture_mosaic([[2] * 5, [8] * 5], square_size=512)
    shown, scored_counts = [], []
    options = {"show": shown.append, "progress": lambda count, *_: scored_counts.append(count)}
    last = cbir.heat_map(image, (24, 24, 40, 40), view=(100, 2200, 300, 300), **options)
    view_cells, first = np.s_[8:24, 138:156], shown[0]
    assert first.done < 1 and not first.similarity[:, :100].any()
    assert np.array_equal(first.similarity[view_cells], last.similarity[view_cells])
    assert scored_counts == sorted(scored_counts) and scored_counts[-1] == last.similarity.size


def test_huge_slide_is_previewed_and_can_be_cancelled(tmp_path, computed_cells):
    image, _ = generate_texture_mosaic([[4, 16], [16, 4]], square_size=512)
    write_huge_slide(path := tmp_path / "huge.svs", image, box=(10_240, 10_240, 40_960, 40_960))
    stop, shown = Event(), []
    with pytest.raises(CancelledError):
        cbir.heat_map(
            path,
            (10_400, 10_400, 160, 160),
            show=lambda m: (shown.append(m), stop.set()),
            stop=stop,
        )
    assert len(computed_cells) < 1000
    mask = shown[0].mask(step=512)
    assert 0.25 < mask[21:99, 21:99].mean() < 0.75 and not mask[102:].any()
    with pytest.raises(cbir.CbirError, match="larger step"):
        shown[0].mask()


@pytest.mark.parametrize(("dense_fraction", "max_fraction"), [(0.6, 0.55), (0.1, 0.4)])
def test_large_image_computes_diagonals_and_interpolates_the_rest(
    computed_cells, monkeypatch, dense_fraction, max_fraction
):
    cell_count = np.count_nonzero(GRAIN_SIZES) / 16**2
    dense = cbir.heat_map(IMAGE, GRAIN_2_BOX, window=32)
    monkeypatch.setattr(heat_map_module, "_MAX_DENSE_WINDOWS", dense_fraction * cell_count)
    computed_cells.clear()
    finder = cbir.Finder(IMAGE)
    sparse = finder.find(GRAIN_2_BOX, window=32)
    assert len(set(map(tuple, computed_cells))) < max_fraction * cell_count
    assert compute_iou(sparse.mask(), dense.mask()) > 0.9 and not sparse.similarity[:, 33:].any()
    np.testing.assert_array_equal(finder.find(GRAIN_2_BOX, window=32).similarity, sparse.similarity)


def test_too_many_cells_give_larger_windows(monkeypatch):
    monkeypatch.setattr(heat_map_module, "MAX_MAP_CELLS", 300)
    assert cbir.heat_map(IMAGE, GRAIN_2_BOX, window=32).window == 64


@pytest.mark.parametrize(
    ("regions", "options", "message"),
    [
        ([], {}, "no region"),
        (None, {}, "no region"),
        ("tumour", {}, "region must be"),
        ((1, 2, "3", 4), {}, "region must be"),
        (GRAIN_2_BOX, {"relevant": np.ones((2, 3))}, "points"),
        ((1, 2, np.nan, 4), {}, "region must be"),
        ((1, 2, 3), {}, "region must be"),
        ((0, 0, 0, 5), {}, "empty"),
        ((5000, 5000, 50, 50), {}, "off the image"),
        (np.ones((3, 3)), {}, "shape"),
        (GRAIN_2_BOX, {"view": (0, 0)}, "view"),
        (GRAIN_2_BOX, {"show": True}, "show"),
        (GRAIN_2_BOX, {"progress": True}, "progress"),
        (GRAIN_2_BOX, {"window": 48}, "one of 32"),
        (GRAIN_2_BOX, {"relevant": [(-1, 5)]}, "off the image"),
        (GRAIN_2_BOX, {"relevant": [(np.nan, 5)]}, "off the image"),
        (GRAIN_2_BOX, {"irrelevant": [1, 2, 3]}, "points"),
        (GRAIN_2_BOX, {"irrelevant": np.zeros((1001, 2))}, "Too many marks"),
    ],
)
def test_invalid_arguments_are_rejected(regions, options, message):
    with pytest.raises(cbir.CbirError, match=message):
        cbir.heat_map(IMAGE, regions, **options)


def test_publish_interval_grows_during_a_long_pass(monkeypatch):
    now, ticks, shown = [0.0], count(), []
    monkeypatch.setattr(block_scheduler, "monotonic", lambda: now[0])
    cbir.heat_map(
        np.tile(IMAGE, (10, 6, 1)),
        GRAIN_2_BOX,
        window=64,
        view=(0, 0, 200, 200),
        show=lambda _: shown.append(now[0]),
        progress=lambda *_: now.__setitem__(0, next(ticks) / 4),
    )
    intervals = np.diff(shown)
    assert intervals[0] <= 0.5 and 3 <= intervals[-1] == intervals.max() <= 3.25


@pytest.mark.parametrize(("shape", "expected_step"), [((50_000, 100_000), 32), ((10**5,) * 2, 64)])
def test_tissue_mask_of_standard_slide_resolves_fat(shape, expected_step):
    level = np.broadcast_to(np.uint8(240), (*shape, 3))
    source = cbir.ImageSource(
        [level], "RGB", mpp=0.5, tissue_mask=np.ones(np.array(shape) // 16, bool)
    )
    assert compute_coarse_tissue_mask(source, 2)[1] == expected_step
