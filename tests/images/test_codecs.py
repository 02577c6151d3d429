"""TIFF and Zarr codecs give the written colours, and an unsupported one is named."""

import json
import shutil

import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from synthetic_dicom_slides import CODECS, to_ycbcr
from synthetic_slides import make_tissue

from napari_runlength_cbir import CbirError, open_image
from napari_runlength_cbir.images.discovery import find_images

PIXELS = make_tissue((128, 128))
GREY = np.maximum(PIXELS[..., 0], 90)


def compute_mean_error(path, expected=PIXELS):
    with open_image(path) as source:
        return np.abs(source.levels[0][:] - expected.astype(int)).mean()


def write_encoded_tiff(path, segment, tags, **options):
    """Write one encoded segment, then overwrite `tags`."""
    tifffile.imwrite(
        path, iter([segment]), shape=PIXELS.shape, dtype=np.uint8, metadata=None, **options
    )
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name, value in tags.items():
            tiff.pages.first.tags[name].overwrite(value)
    return path


@pytest.mark.parametrize("compression", [33003, 33004])
@pytest.mark.parametrize("stored", [to_ycbcr(PIXELS), PIXELS], ids=["libvips", "Bio-Formats"])
def test_jpeg2000_tagged_rgb_may_store_ycbcr(tmp_path, stored, compression):
    tile = imagecodecs.jpeg2k_encode(stored, codecformat="j2k")
    options = {"tile": (128, 128), "compression": compression}
    assert compute_mean_error(write_encoded_tiff(tmp_path / "a.tif", tile, {}, **options)) < 1.5


@pytest.mark.parametrize("layout", [{"tile": (128, 128)}, {"rowsperstrip": 128}], ids=str)
@pytest.mark.parametrize("codec", [name for name in CODECS if CODECS[name][0].name[:6] == "JPEG B"])
def test_jpeg_codestream_takes_precedence_over_photometric_tag(tmp_path, codec, layout):
    _, photometric, encode_tile, max_error = CODECS[codec]
    tags = {"PhotometricInterpretation": 2 if photometric == "RGB" else 6}
    segment = bytes(encode_tile(PIXELS))
    path = write_encoded_tiff(tmp_path / "a.tif", segment, tags, compression="jpeg", **layout)
    assert compute_mean_error(path) < max_error


def test_old_style_jpeg_with_separate_tables(tmp_path):
    stream = bytes(imagecodecs.jpeg8_encode(PIXELS, level=98, subsampling="420"))
    scan = stream.index(b"\xff\xda")
    header_size = scan + 2 + int.from_bytes(stream[scan + 2 : scan + 4])
    extratags = [(512, "H", 1, 1), (65513, "I", 1, 0), (65514, "I", 1, header_size)]
    path = write_encoded_tiff(
        tmp_path / "a.tif", stream, {}, compression="jpeg", rowsperstrip=128, extratags=extratags
    )
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tags, offset = tiff.pages.first.tags, tiff.pages.first.dataoffsets[0]
        values = {259: 6, 65513: offset, 273: offset + header_size, 279: len(stream) - header_size}
        for code, value in values.items():
            tags[code].overwrite(value)
        for code in 513, 514:  # tifffile does not write these codes
            tiff.filehandle.seek(tags[65000 + code].offset)
            tiff.filehandle.write(code.to_bytes(2, "little"))
    assert compute_mean_error(path) < 4


def test_unknown_tiff_compression_is_not_called_damage(tmp_path):
    path = write_encoded_tiff(tmp_path / "a.tif", b"data", {"Compression": 32809}, compression=8)
    with pytest.raises(CbirError, match="unsupported form: TIFF compression THUNDERSCAN"):
        open_image(path)


@pytest.mark.parametrize("compression", ["jpeg", "zlib"])
@pytest.mark.parametrize(("pixels", "expected"), [(GREY, 255), ((255 - GREY) // 4, 0)])
def test_missing_grey_tiff_tile_is_background(tmp_path, pixels, expected, compression):
    tifffile.imwrite(path := tmp_path / "a.tif", pixels, tile=(64, 64), compression=compression)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        counts = tiff.pages.first.tags["TileByteCounts"]
        counts.overwrite([0, *counts.value[1:]])
    assert (open_image(path).levels[0][:64, :64] == expected).all()


def write_zarr_chunk(path, codec_id, chunk):
    group = zarr.open_group(path, zarr_format=2)
    group.attrs["multiscales"] = [{"axes": ["y", "x"], "datasets": [{"path": "0"}]}]
    group.create_array("0", shape=GREY.shape, chunks=GREY.shape, dtype=np.uint8)
    metadata = json.loads((path / "0" / ".zarray").read_text()) | {"compressor": {"id": codec_id}}
    (path / "0" / ".zarray").write_text(json.dumps(metadata))
    (path / "0" / "0.0").write_bytes(chunk)
    return path


@pytest.mark.parametrize("codec", ["jpeg2k", "jpegxl", "jpegls", "png"])
def test_zarr_image_codec_is_decoded(tmp_path, codec):
    chunk = getattr(imagecodecs, f"{codec}_encode")(GREY)
    path = write_zarr_chunk(tmp_path / "a.zarr", f"imagecodecs_{codec}", chunk)
    assert compute_mean_error(path, GREY) == 0


@pytest.mark.parametrize("codec_id", ["pickle", "no_such_codec"])
def test_unsupported_zarr_codec_is_named(tmp_path, codec_id):
    with pytest.raises(CbirError, match=f"unsupported form.*{codec_id}"):
        open_image(write_zarr_chunk(tmp_path / "a.zarr", codec_id, b"data"))


@pytest.mark.parametrize("name", ["a.zarr.zip", "a.ozx", "download.ZIP"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_zipped_zarr_is_found_and_readable_after_close(tmp_path, name, is_nested):
    root = write_zarr_chunk(tmp_path / "a.zarr", "imagecodecs_png", imagecodecs.png_encode(GREY))
    (directory := tmp_path / "slides").mkdir()
    arguments = (tmp_path, "a.zarr") if is_nested else (root,)
    archive = shutil.make_archive(tmp_path / "archive", "zip", *arguments)
    path = shutil.move(archive, directory / name)
    shutil.make_archive(directory / "unrelated", "zip", root / "0", "0.0")
    assert find_images([directory]) == [path]
    with open_image(path) as source:
        level = source.levels[0]
    np.testing.assert_array_equal(level, GREY)
    source.close()
