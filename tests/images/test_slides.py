"""Slides open lazily, with OpenSlide's pixels and without associated images."""

import gc
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import openslide
import pytest
import synthetic_vendors as vendors
import tifffile
from PIL import Image
from synthetic_slides import (
    BACKGROUND_COLOR,
    LABEL_COLOR,
    downsample_pixels,
    make_label_image,
    make_tissue,
    write_huge_slide,
    write_slide,
)

from napari_runlength_cbir import CbirError, Store, open_image
from napari_runlength_cbir.images import pyramid
from napari_runlength_cbir.images.discovery import find_images
from napari_runlength_cbir.images.readers.file_sets import list_image_files
from napari_runlength_cbir.images.tile_cache import TileCache

PIXELS = make_tissue((512, 1024))
VENDORS = {
    vendors.write_ndpi: "hamamatsu",
    vendors.write_vms: "hamamatsu",
    vendors.write_mrxs: "mirax",
    vendors.write_scn: "leica",
    vendors.write_bif: "ventana",
    vendors.write_ventana_tif: "ventana",
    vendors.write_argos: "argos",
    vendors.write_huron: "huron",
    vendors.write_trestle: "trestle",
    vendors.write_philips: "philips",
    vendors.write_czi: "zeiss",
    vendors.write_dicom_slide: "dicom",
}


def compute_difference(a, b):
    assert a.shape == b.shape
    return np.abs(np.asarray(a, float) - b)


def contains_label_color(pixels):
    return (np.abs(np.asarray(pixels, int) - LABEL_COLOR).max(axis=2) < 30).any()


def assert_matches_openslide(path):
    with open_image(path) as source, openslide.OpenSlide(path) as slide:
        assert [level.shape[1::-1] for level in source.levels] == list(slide.level_dimensions)
        for number, level in enumerate(source.levels):
            expected = slide.read_region((0, 0), number, slide.level_dimensions[number])
            expected = Image.alpha_composite(Image.new("RGBA", expected.size, "white"), expected)
            np.testing.assert_array_equal(level, np.asarray(expected)[..., :3])


@pytest.mark.parametrize("name", ["a.svs", "a.tif", "Gewebe é 組織.SVS"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tile": (240, 240), "compressionargs": {"outcolorspace": "rgb"}, "subsampling": (1, 1)},
        {"compression": "lzw"},
    ],
    ids=["ycbcr", "rgb", "lzw"],
)
def test_tiff_slide_matches_openslide(tmp_path, name, options):
    path = write_slide(tmp_path / name, PIXELS, 0.25, **options)
    assert_matches_openslide(path)
    source = open_image(path)
    assert (source.mpp, source.is_slide, source.downsamples) == (0.25, True, (1, 4))
    assert compute_difference(source.levels[0], PIXELS).mean() < 5


@pytest.mark.parametrize("code", [33003, 33005])
def test_aperio_jpeg2000_color_spaces_match_openslide(tmp_path, code):
    stored = np.asarray(Image.fromarray(PIXELS).convert("YCbCr")) if code == 33003 else PIXELS
    tiles = [stored[y : y + 256, x : x + 256] for y in (0, 256) for x in (0, 256)]
    tifffile.imwrite(
        path := tmp_path / "a.svs",
        (imagecodecs.jpeg2k_encode(tile.copy(), codecformat="j2k") for tile in tiles),
        shape=(512, 512, 3),
        dtype=np.uint8,
        tile=(256, 256),
        compression=code,
        description="Aperio Image Library\n512x512|MPP = 0.5",
        metadata=None,
    )
    assert_matches_openslide(path)
    assert compute_difference(open_image(path).levels[0], PIXELS[:, :512]).mean() < 2


@pytest.mark.parametrize(
    ("name", "mpp"),
    [
        ("CMU-1-Small-Region.svs", 0.499),
        ("CMU-1-Small-Region-dicom", 0.499),
        ("tcga-cr-7395-01a-01-ts1.svs", None),
    ],
)
def test_real_slides_match_openslide(data, name, mpp):
    (path,) = find_images([data / "slides" / name])
    assert_matches_openslide(path)
    assert open_image(path).mpp == pytest.approx(mpp)


def test_reduced_jpeg_decoding_matches_area_average(data):
    path, box = data / "slides" / "CMU-1-Small-Region.svs", (1000, 800, 600, 600)
    full = np.asarray(openslide.OpenSlide(path).read_region((800, 1000), 0, (600, 600)))[..., :3]
    for factor in 2, 4, 8:
        actual = open_image(path).read(box, (600 // factor,) * 2).pixels
        assert compute_difference(actual, downsample_pixels(full, factor)).mean() < 0.6


@pytest.mark.parametrize("write", VENDORS, ids=lambda write: write.__name__)
def test_vendor_slide_opens_without_associated_images(tmp_path, write):
    (directory := tmp_path / "lames numérisées").mkdir()
    path = write(directory, PIXELS)
    assert openslide.OpenSlide.detect_format(path) == VENDORS[write]
    assert find_images([directory]) == [path]
    assert_matches_openslide(path)
    source = open_image(path)
    assert source.mpp == pytest.approx(0.5)
    assert source.is_slide
    y, x = source.scan_origin
    if write is vendors.write_scn:
        assert (y, x) == vendors.SCN_ORIGIN
    assert compute_difference(source.levels[0][y + 256 :, x:], PIXELS[256:]).mean() < 5
    assert not any(map(contains_label_color, source.levels))
    with Store(tmp_path / "store") as store:
        assert store.add(directory).added == [path]
        assert len(store) == 8 - (write is vendors.write_mrxs)


def test_czi_compression_that_openslide_lacks_is_named(tmp_path):
    with pytest.raises(CbirError, match=r"unsupported form.*JPEG XR"):
        open_image(vendors.write_czi(tmp_path, PIXELS, compression=4))


def test_any_dicom_file_opens_its_slide(tmp_path):
    path = vendors.write_dicom_slide(tmp_path, PIXELS)
    for file in tmp_path, *tmp_path.iterdir():
        assert (open_image(file).path, open_image(file).shape) == (path, (512, 1024))
    for level in "1.dcm", "2.dcm":
        (tmp_path / level).unlink()
    with pytest.raises(CbirError, match=r"0\.dcm"):
        open_image(tmp_path / "0.dcm")


def test_mrxs_file_set_includes_data_directory(tmp_path):
    path = vendors.write_mrxs(tmp_path, PIXELS)
    assert list_image_files(path) == [path, *sorted((tmp_path / "slide").iterdir())]


def test_mrxs_without_data_directory_is_rejected(tmp_path):
    path = vendors.write_mrxs(tmp_path, PIXELS).rename(tmp_path / "alone.mrxs")
    with pytest.raises(CbirError, match=r"alone\.mrxs.*directory"):
        open_image(path)


@pytest.mark.parametrize("name", ["a.svs", "a.ome.tif"])
def test_label_and_macro_are_neither_planes_nor_levels(tmp_path, name):
    source = open_image(write_slide(tmp_path / name, PIXELS))
    assert (source.mpp, source.downsamples) == (0.5, (1, 4))
    assert compute_difference(source.levels[0], PIXELS).mean() < 5
    assert compute_difference(source.levels[1], downsample_pixels(PIXELS, 4)).mean() < 9
    assert not any(map(contains_label_color, source.levels))


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("marked", [0, 1])
def test_unnamed_label_with_slide_aspect_is_excluded(tmp_path, first, marked):
    slide = np.tile(PIXELS, (3, 3, 1))
    pages = [(slide, 0, (256, 256)), (downsample_pixels(slide, 4), 1, (256, 256))]
    pages.insert(0 if first else 2, (make_label_image((96, 192)), marked, None))
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as tiff:
        for pixels, kind, tile in pages:
            tiff.write(pixels, subfiletype=kind, tile=tile, metadata=None)
    source = open_image(path)
    assert (source.shape, source.downsamples) == (slide.shape[:2], (1, 4))


@pytest.mark.parametrize("compression", ["jpeg", "zlib"])
def test_missing_tile_is_white(tmp_path, compression):
    path = write_slide(tmp_path / "a.svs", PIXELS, 0.5, (1,), compression)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        counts = tiff.pages.first.tags["TileByteCounts"]
        counts.overwrite([0, *counts.value[1:]])
    assert_matches_openslide(path)
    assert (open_image(path).render_thumbnail((0, 0, 256, 256), 64) == 255).all()


def test_magnification_is_not_pixel_size(tmp_path):
    source = open_image(write_slide(tmp_path / "a.svs", PIXELS, mpp=None))
    assert source.mpp is None
    assert source.replace(mpp=0.5).read((0, 0, 256, 256), (128, 128)).spacing == 1


def test_levels_support_numpy_slicing(tmp_path):
    level = open_image(write_slide(tmp_path / "a.tif", PIXELS, compression="zlib")).levels[0]
    s = np.s_
    for key in s[5], s[-1, 3], s[250:270, 500:520], s[::-7, 3::300, 1], s[..., 0], s[9:9], s[:9999]:
        np.testing.assert_array_equal(level[key], PIXELS[key])
    level[:9, :9][:] = 0
    np.testing.assert_array_equal(level[:9, :9], PIXELS[:9, :9])


def test_large_slide_is_read_lazily(tmp_path):
    source = open_image(write_huge_slide(tmp_path / "a.svs", PIXELS))
    assert source.shape == (100_000, 100_000)
    assert compute_difference(source.levels[0][51_200:51_712, 51_200:52_224], PIXELS).mean() < 5
    assert (
        compute_difference(
            source.render_thumbnail(max_size=100)[5, 5], np.array(BACKGROUND_COLOR)
        ).max()
        < 3
    )
    with pytest.raises(CbirError, match="pixels to hold at once"):
        np.asarray(source.levels[0])


def test_cache_stays_bounded_with_concurrent_read_and_close(tmp_path, monkeypatch):
    monkeypatch.setattr(pyramid, "TILE_CACHE", TileCache(200_000))
    source = open_image(write_slide(tmp_path / "a.tif", PIXELS, compression="zlib", tile=(64, 64)))

    def read_block(x):
        source.close()
        source.evict_tiles((0, 0, 512, 512))
        return np.array_equal(source.levels[0][200:300, x : x + 99], PIXELS[200:300, x : x + 99])

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(read_block, range(0, 900, 9)))
    assert 0 < sum(tile.nbytes for tile in source.levels[0].cached_tiles.values()) <= 200_000


def test_levels_remain_readable_after_source_is_deleted(tmp_path):
    with open_image(write_slide(tmp_path / "a.tif", PIXELS, compression="zlib")) as source:
        level = source.levels[0]
    del source
    gc.collect()
    np.testing.assert_array_equal(level, PIXELS)


@pytest.mark.parametrize("slide", ["S1.svs", "S1.tif", "S1.ome.tiff"])
def test_sidecar_photographs_are_skipped(tmp_path, slide):
    for name in slide, "s1_label.png", "S1-Macro.jpg", f"{slide}.label.jpg", "S2_label.png":
        (tmp_path / name).touch()
    for arguments in [tmp_path], tmp_path.iterdir():
        assert [path.name for path in find_images(arguments)] == [slide, "S2_label.png"]
