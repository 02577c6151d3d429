"""A damaged tile costs only that tile, and is reported."""

import numpy as np
import pytest
import synthetic_vendors as vendors
import tifffile
from synthetic_slides import make_tissue, write_slide

from napari_runlength_cbir import CbirError, Store, detect_tissue, open_image
from napari_runlength_cbir.images.tiling import compute_tile_boxes, read_valid_tiles

PIXELS = make_tissue((512, 1024))


def zero_bytes(path, offset, count=700):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(count))


def damage_tiff_tile(path, tile_index=1, page_index=0):
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages[page_index].dataoffsets[tile_index]
    zero_bytes(path, offset)
    return path


def write_damaged_svs(directory):
    return damage_tiff_tile(write_slide(directory / "a.svs", PIXELS))


def write_damaged_bif(directory):
    return damage_tiff_tile(vendors.write_bif(directory, PIXELS), page_index=1)


def write_damaged_dicom(directory):
    path = vendors.write_dicom_slide(directory, PIXELS)
    data = path.read_bytes()
    zero_bytes(path, data.index(b"\xff\xd8\xff", data.index(b"\xff\xd8\xff") + 1))
    return path


@pytest.mark.parametrize("write_file", [write_damaged_svs, write_damaged_bif, write_damaged_dicom])
def test_damaged_tile_is_masked_and_other_tiles_stay_readable(tmp_path, write_file):
    source = open_image(path := write_file(tmp_path))
    with pytest.raises(CbirError, match="damaged: a tile cannot be decoded"):
        source.read((0, 256, 10, 10))
    assert np.abs(source.levels[0][256:] - PIXELS[256:].astype(int)).mean() < 5
    expected = np.ones(source.shape, bool)
    expected[:256, 256:512] = False
    np.testing.assert_array_equal(source.read_patch()[1], expected)
    (warning,) = source.warnings
    assert path.name in warning
    assert "y=0, x=256" in warning
    boxes = [box for box, _ in read_valid_tiles(source, compute_tile_boxes(source, 1, 256), 256)]
    assert len(boxes) == 7
    assert (0, 256, 256, 256) not in boxes


def test_indexing_skips_and_reports_damaged_tile(tmp_path):
    with Store(tmp_path / "store") as store:
        report = store.add(path := write_damaged_svs(tmp_path))
        assert (report.added, len(store)) == ([path], 7)
        assert any("cannot be decoded" in note for note in report.notes)


def test_damaged_coarse_tile_is_replaced_from_finer_level(tmp_path):
    path = write_slide(tmp_path / "a.tif", PIXELS, compression="zlib")
    source = open_image(damage_tiff_tile(path, 0, page_index=1))
    assert detect_tissue(source).all()
    assert "level 1" in source.warnings[0]


def test_slide_without_decodable_tile_raises(tmp_path):
    path = write_slide(tmp_path / "a.svs", PIXELS[:256, :256], downsamples=(1,))
    with pytest.raises(CbirError, match="cannot be decoded"):
        detect_tissue(damage_tiff_tile(path, 0))


def test_removed_file_is_not_taken_for_damaged_tiles(tmp_path):
    with open_image(path := write_slide(tmp_path / "a.svs", PIXELS)) as source:
        pass
    path.unlink()
    with pytest.raises(CbirError, match="no file"):
        source.read_patch()
