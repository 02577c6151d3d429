"""Damaged files and unusual directories give a correct result or an error that names the cause."""

import json
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
import synthetic_vendors as vendors
import tifffile
from PIL import Image
from synthetic_slides import make_tissue, write_slide

from napari_runlength_cbir import CbirError, open_image
from napari_runlength_cbir.images.discovery import find_images
from napari_runlength_cbir.images.loader import open_planes

PIXELS = make_tissue((512, 512))
SMALL_PIXELS = PIXELS[:64, :64]


def write_pillow(path, pixels=SMALL_PIXELS, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def write_tiff(path, pixels=SMALL_PIXELS, **options):
    tifffile.imwrite(path, pixels, **{"metadata": None} | options)
    return path


WRITERS = {
    **{
        f"a.{suffix}": write_pillow for suffix in ("png", "jpg", "bmp", "gif", "webp", "jp2", "ppm")
    },
    "raw.tif": write_tiff,
    "lzw.tif": lambda path: write_pillow(path, compression="tiff_lzw"),
    "tiles.tif": lambda path: write_tiff(path, compression="jpeg", tile=(32, 32)),
    "stack.tif": lambda path: write_tiff(path, np.stack([SMALL_PIXELS] * 5), compression="zlib"),
    "a.svs": lambda path: write_slide(path, PIXELS),
    "a.ome.tif": lambda path: write_slide(path, PIXELS),
    "imagej.tif": lambda path: write_tiff(
        path, np.stack([SMALL_PIXELS] * 5), imagej=True, metadata={}
    ),
    "bare.tif": lambda path: write_tiff(
        path, np.stack([SMALL_PIXELS] * 5), imagej=True, truncate=True, metadata={}
    ),
    "a.dcm": lambda path: vendors.write_ct(path, SMALL_PIXELS[..., 0].astype(np.uint16)),
    "slide.ndpi": lambda path: vendors.write_ndpi(path.parent, PIXELS),
}


def read_all_planes(path):
    return [plane.read().pixels for plane in open_planes(path)]


@pytest.mark.parametrize("name", WRITERS)
def test_truncated_file_gives_same_pixels_or_error(tmp_path, name):
    path = WRITERS[name](tmp_path / name)
    data, expected, error_count = path.read_bytes(), read_all_planes(path), 0
    for size in 0, 3, 20, *(len(data) * n // 12 for n in range(1, 12)):
        path.write_bytes(data[:size])
        try:
            np.testing.assert_array_equal(read_all_planes(path), expected)
        except CbirError as error:
            assert name in str(error)
            assert "\n" not in str(error)
            error_count += 1
    assert error_count >= 8  # the others lose only associated images


@pytest.mark.filterwarnings("ignore:::pydicom")
@pytest.mark.parametrize("name", WRITERS)
def test_corrupted_header_raises_only_cbir_error(tmp_path, name):
    path = WRITERS[name](tmp_path / name)
    data, rng = path.read_bytes(), np.random.default_rng(0)
    for _ in range(25):
        corrupted = np.frombuffer(data, np.uint8).copy()
        corrupted[rng.integers(0, 600, 3) - 200] = rng.integers(0, 256, 3)
        path.write_bytes(corrupted)
        try:
            assert all(plane.render_thumbnail(max_size=32).size for plane in open_planes(path))
        except CbirError as error:
            assert "\n" not in str(error)


def patch_bytes(path, position, struct_format, *values):
    data = bytearray(path.read_bytes())
    struct.pack_into(
        struct_format,
        data,
        data.index(position) if isinstance(position, bytes) else position,
        *values,
    )
    path.write_bytes(data)
    return path


def write_oversized_png(directory, size):
    path = patch_bytes(write_pillow(directory / "a.png"), 16, ">II", size, size)
    return patch_bytes(path, 29, ">I", zlib.crc32(path.read_bytes()[12:29]))


def overwrite_tags(path, **tags):
    with tifffile.TiffFile(path, mode="r+") as file:
        for name, value in tags.items():
            file.pages.first.tags[name].overwrite(value, dtype="I")
    return path


def make_oversized_tiff_writer(*tags, **options):
    def write_file(directory, size):
        sizes = dict.fromkeys(["ImageWidth", "ImageLength", *tags], size)
        return overwrite_tags(write_tiff(directory / "a.tif", **options), **sizes)

    return write_file


def make_description_writer(text):
    return lambda directory, n: write_tiff(
        directory / "a.tif", SMALL_PIXELS[..., 0], description=text.format(n=n * n)
    )


def make_ome_writer(sizes):
    return make_description_writer(
        '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"><Image><Pixels '
        f'DimensionOrder="XYCZT" Type="uint8" SizeC="1" SizeT="1" {sizes}><TiffData/></Pixels>'
        "</Image></OME>"
    )


def write_oversized_zarr(directory, size):
    (path := directory / "a.zarr" / "0").mkdir(parents=True)
    array = {"shape": [2 * size] * 2, "chunks": [512, 512], "dtype": "|u1", "fill_value": 0}
    array |= {"compressor": None, "filters": None, "order": "C", "zarr_format": 2}
    image = {"multiscales": [{"axes": ["y", "x"], "datasets": [{"path": "0"}]}]}
    for name, value in ("0/.zarray", array), (".zgroup", {"zarr_format": 2}), (".zattrs", image):
        (path.parent / name).write_text(json.dumps(value))
    return path.parent


def clamp_to_uint16(size):
    return min(size, 65_000)


OVERSIZED_WRITERS = {
    "png": write_oversized_png,
    "jpeg": lambda directory, size: patch_bytes(
        write_pillow(directory / "a.jpg"),
        b"\x08\x00\x40\x00\x40",
        ">BHH",
        8,
        clamp_to_uint16(size),
        clamp_to_uint16(size),
    ),
    "bmp": lambda directory, size: patch_bytes(
        write_pillow(directory / "a.bmp"), 18, "<ii", size, size
    ),
    "gif": lambda directory, size: patch_bytes(
        write_pillow(directory / "a.gif"), 6, "<HH", *[clamp_to_uint16(size)] * 2
    ),
    "strips": make_oversized_tiff_writer(),
    "one strip": make_oversized_tiff_writer("RowsPerStrip"),
    "one packed strip": make_oversized_tiff_writer("RowsPerStrip", compression="zlib"),
    "tiles": make_oversized_tiff_writer(tile=(64, 64)),
    "one tile": make_oversized_tiff_writer(
        "TileWidth", "TileLength", tile=(64, 64), compression="jpeg"
    ),
    "samples": lambda directory, size: overwrite_tags(
        write_tiff(directory / "a.tif"), SamplesPerPixel=size
    ),
    "imagej planes": make_description_writer("ImageJ=1.11a\nimages={n}\nslices={n}\n"),
    "ome planes": make_ome_writer('SizeX="64" SizeY="64" SizeZ="{n}"'),
    "ome size": make_ome_writer('SizeX="{n}" SizeY="{n}" SizeZ="1"'),
    "shape": make_description_writer('{{"shape": [{n}, 64, 64]}}'),
    "zarr": write_oversized_zarr,
    "dicom": lambda directory, size: vendors.write_ct(
        directory / "a.dcm",
        np.zeros((8, 8), "u2"),
        Rows=clamp_to_uint16(size),
        Columns=clamp_to_uint16(size),
    ),
    "dicom frames": lambda directory, size: vendors.write_ct(
        directory / "a.dcm", np.zeros((8, 8), "u2"), NumberOfFrames=size
    ),
}


@pytest.mark.parametrize("size", [19_000, 200_000, 2**31 - 1])
@pytest.mark.parametrize("variant", OVERSIZED_WRITERS)
def test_oversized_header_is_rejected_before_allocation(tmp_path, variant, size):
    path = OVERSIZED_WRITERS[variant](tmp_path, size)
    tracemalloc.start()
    try:
        with pytest.raises(CbirError) as error_info:
            open_planes(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100e6
    assert "does not fit in memory" not in str(error_info.value)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.png", None, "no file"),
        ("a.png", b"", "is empty"),
        ("a.png", b"<html>", "not an image"),
        ("a.tif", b"II*\0\0\1\0\0", "truncated.*before its first page"),
        ("a.czi", b"ZISRAW", "Convert it"),
        ("a.nd2", b"data", "format is unsupported"),
    ],
)
def test_non_image_error_names_cause(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(CbirError, match=message):
        open_image(tmp_path / name)


def test_find_images_skips_hidden_files_and_link_loops(tmp_path):
    names = ["A.PNG", "côlon 1/é 組織.Jpeg", "côlon 1/deep/b.tif", "label.png"]
    images = [write_pillow(tmp_path / name) for name in names] + [
        write_slide(tmp_path / "s.svs", PIXELS)
    ]
    for name in ".hidden.png", "._A.PNG", ".cache/a.png", "__MACOSX/a.png", "s_label.jpg":
        write_pillow(tmp_path / name)
    for name in "Thumbs.db", "labels.csv", "LICENSE":
        (tmp_path / name).write_text("text")
    (tmp_path / "côlon 1" / "loop").symlink_to(tmp_path, target_is_directory=True)
    (tmp_path / "again").symlink_to(tmp_path / "côlon 1", target_is_directory=True)
    (tmp_path / "self").symlink_to(tmp_path / "self")
    assert find_images([tmp_path, tmp_path / "A.PNG"]) == sorted(images)
    assert all(open_image(path).read().pixels.any() for path in images)
