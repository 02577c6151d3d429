"""DICOM slides: codecs, tile organizations, focal planes and file sets."""

import shutil
from itertools import product

import numpy as np
import openslide
import pydicom
import pytest
from pydicom import uid
from synthetic_dicom_slides import CODECS, write_level
from synthetic_slides import downsample_pixels, make_tissue
from synthetic_vendors import make_sequence

from napari_runlength_cbir import CbirError, open_image
from napari_runlength_cbir.images.discovery import find_images
from napari_runlength_cbir.images.loader import open_planes

PIXELS = make_tissue((150, 200))
GREY = np.maximum(PIXELS[..., 0], 90)


@pytest.mark.parametrize("codec", CODECS)
def test_every_codec_gives_written_colors(tmp_path, codec):
    source = open_image(write_level(tmp_path / "a.dcm", [PIXELS], 0.25, codec))
    assert (source.kind, source.mpp, source.is_slide) == ("RGB", 0.25, True)
    assert np.abs(source.levels[0][:] - PIXELS.astype(int)).mean() <= CODECS[codec][3]


@pytest.mark.parametrize("offsets", ["basic", "extended", "none", "fragmented"])
@pytest.mark.parametrize("codec", ["JPEG-LS", "JPEG XL"])
def test_frames_are_located_with_any_offset_table(tmp_path, offsets, codec):
    path = write_level(tmp_path / "a.dcm", [PIXELS], codec=codec, offsets=offsets)
    np.testing.assert_array_equal(open_image(path).levels[0], PIXELS)


@pytest.mark.parametrize(("origin", "stride"), [(-10, 64), (0, 50)], ids=["shifted", "overlapping"])
def test_sparse_frames_off_the_grid_are_composited(tmp_path, origin, stride):
    header = pydicom.dcmread(path := write_level(tmp_path / "a.dcm", [PIXELS], omit=set()))
    padded, frames, groups = np.pad(PIXELS, [(64, 64), (64, 64), (0, 0)]), [], []
    for y, x in product(range(origin, 150, stride), range(origin, 200, stride)):
        frames.append(padded[y + 64 : y + 128, x + 64 : x + 128].tobytes())
        position = make_sequence(
            RowPositionInTotalImagePixelMatrix=y + 1, ColumnPositionInTotalImagePixelMatrix=x + 1
        )
        groups += make_sequence(PlanePositionSlideSequence=position)
    header.PerFrameFunctionalGroupsSequence = groups
    header.NumberOfFrames, header.PixelData = len(frames), b"".join(frames)
    header.save_as(path)
    np.testing.assert_array_equal(open_image(path).levels[0], PIXELS)


def test_sparse_slide_matches_openslide(tmp_path):
    path = write_level(tmp_path / "a.dcm", [PIXELS], codec="JPEG", omit={(0, 1)})
    expected = np.array(openslide.OpenSlide(path).read_region((0, 0), 0, (200, 150)))
    assert not expected[:64, 64:128, 3].any()
    expected[:64, 64:128] = 255
    np.testing.assert_array_equal(open_image(path).levels[0], expected[..., :3])


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [(GREY, 255), (GREY * np.uint16(16), 4095), ((255 - GREY) // 4, 0), ((255 - PIXELS) // 8, 0)],
    ids=["grey", "12-bit grey", "fluorescence", "RGB fluorescence"],
)
def test_missing_tile_is_background(tmp_path, pixels, expected):
    level = open_image(write_level(tmp_path / "a.dcm", [pixels], omit={(0, 0)})).levels[0]
    assert (level[:64, :64] == expected).all()
    np.testing.assert_array_equal(level[64:], pixels[64:])


def test_monochrome1_is_inverted(tmp_path):
    path = write_level(tmp_path / "a.dcm", [255 - GREY], PhotometricInterpretation="MONOCHROME1")
    np.testing.assert_array_equal(open_image(path).levels[0], GREY)


def test_focal_planes_in_separate_files_are_sorted_by_depth(tmp_path):
    for name, depth in ("a", 2), ("b", 1):
        origin = make_sequence(ZOffsetInSlideCoordinateSystem=depth)
        write_level(tmp_path / name, [PIXELS // depth], TotalPixelMatrixOriginSequence=origin)
    planes = open_planes(tmp_path / "a")
    assert [plane.z_index for plane in planes] == [0, 1]
    np.testing.assert_array_equal([p.levels[0][:] for p in planes], [PIXELS, PIXELS // 2])


def test_grey_optical_paths_are_channels(tmp_path):
    channels = [GREY // 4, GREY // 8]
    paths = [make_sequence(OpticalPathIdentifier=name)[0] for name in ("DAPI", "FITC")]
    source = open_image(write_level(tmp_path / "a.dcm", channels, OpticalPathSequence=paths))
    assert source.kind == "2-channel"
    np.testing.assert_array_equal(source.levels[0], np.dstack(channels))


def test_concatenation_is_one_level_and_needs_all_files(tmp_path):
    dataset = pydicom.dcmread(write_level(tmp_path / "0.dcm", [PIXELS]))
    data, frame_size = dataset.PixelData, 64 * 64 * 3
    for index, (start, stop) in enumerate([(0, 5), (5, 12)]):
        dataset.PixelData = data[start * frame_size : stop * frame_size]
        dataset.NumberOfFrames, dataset.ConcatenationFrameOffsetNumber = stop - start, start
        dataset.save_as(tmp_path / f"{index}.dcm")
    np.testing.assert_array_equal(open_image(tmp_path / "1.dcm").levels[0], PIXELS)
    (tmp_path / "1.dcm").unlink()
    with pytest.raises(CbirError, match="5 of 12 frames"):
        open_image(tmp_path / "0.dcm")


def test_edited_copy_with_same_uids_is_separate_slide(tmp_path):
    images = {tmp_path / "a.dcm": PIXELS, tmp_path / "b.dcm": PIXELS // 2}
    for path, pixels in images.items():
        write_level(path, [pixels])
    assert find_images([tmp_path]) == list(images)
    for path, pixels in images.items():
        np.testing.assert_array_equal(open_image(path).levels[0], pixels)


def test_identical_copy_keeps_pyramid(tmp_path):
    path = write_level(tmp_path / "a.dcm", [PIXELS])
    write_level(tmp_path / "c.dcm", [downsample_pixels(PIXELS, 2)], 1)
    shutil.copy(path, tmp_path / "b.dcm")
    assert find_images([tmp_path]) == [path]
    assert open_image(tmp_path / "b.dcm").downsamples == (1, 2)


def test_second_scan_in_series_is_not_taken_for_level(tmp_path):
    paths = [
        write_level(tmp_path / "a.dcm", [PIXELS]),
        write_level(tmp_path / "b.dcm", [GREY[:60]]),
    ]
    assert find_images([tmp_path]) == paths
    assert open_image(paths[1]).shape == (60, 200)


def test_unsupported_transfer_syntax_is_named_and_not_called_damaged(tmp_path):
    path = write_level(tmp_path / "a.dcm", [PIXELS], codec=(uid.MPEG2MPML, "RGB", bytes, 0))
    with pytest.raises(CbirError, match=r"unsupported form.*MPEG2") as error_info:
        open_image(path)
    assert "damaged" not in str(error_info.value)
