"""An image gives the same pixels in every file format."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from synthetic_slides import downsample_pixels, make_tissue

from napari_runlength_cbir import CbirError, Store, open_image
from napari_runlength_cbir.images.discovery import find_images
from napari_runlength_cbir.images.loader import open_planes

RGB = make_tissue((96, 112))
GREY = RGB[..., 1]
OPAQUE = np.full_like(GREY, 255)
PALETTE = Image.fromarray(RGB).quantize(256)


def make_tiff_writer(pixels, **options):
    return lambda path: tifffile.imwrite(path, pixels, **options)


def make_pillow_writer(pixels, mode=None, **options):
    return lambda path: Image.fromarray(pixels).convert(mode).save(path, **options)


def to_bit_depth(pixels, bits):
    return np.rint(pixels * ((2**bits - 1) / 255)).astype(np.uint16)


def make_rotation_exif():
    exif = Image.Exif()
    exif[274] = 6
    return exif


# File name: (maximum mean error of 255, writer).
COLOR_FORMATS = {
    "plain.png": (0, make_pillow_writer(RGB)),
    "UPPER.PNG": (0, make_pillow_writer(RGB)),
    "alpha.png": (0, make_pillow_writer(RGB, "RGBA")),
    "16.png": (0, lambda path: imagecodecs.imwrite(path, to_bit_depth(RGB, 16))),
    "palette.png": (3, PALETTE.save),
    "turned.png": (0, make_pillow_writer(RGB, exif=make_rotation_exif())),
    "really-png.jpg": (0, make_pillow_writer(RGB, format="PNG")),
    "plain.JPG": (3, make_pillow_writer(RGB, quality=95)),
    "progressive.jpeg": (3, make_pillow_writer(RGB, quality=95, progressive=True)),
    "cmyk.jpg": (3, make_pillow_writer(RGB, "CMYK", quality=95)),
    "turned.jpg": (3, make_pillow_writer(RGB, quality=95, exif=make_rotation_exif())),
    "plain.bmp": (0, make_pillow_writer(RGB)),
    "palette.bmp": (3, PALETTE.save),
    "plain.gif": (3, PALETTE.save),
    "plain.webp": (0, make_pillow_writer(RGB, lossless=True)),
    "plain.jp2": (0, make_pillow_writer(RGB)),
    "plain.ppm": (0, make_pillow_writer(RGB)),
    "plain.TIFF": (0, make_tiff_writer(RGB)),
    "big.tif": (0, make_tiff_writer(RGB, bigtiff=True)),
    "big-endian.tif": (0, make_tiff_writer(to_bit_depth(RGB, 16), byteorder=">")),
    "strips.tif": (0, make_tiff_writer(RGB, rowsperstrip=7)),
    "tiles.tif": (0, make_tiff_writer(RGB, tile=(64, 48))),
    "planar.tif": (
        0,
        make_tiff_writer(RGB.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"),
    ),
    "planar-tiles.tif": (
        0,
        make_tiff_writer(
            RGB.transpose(2, 0, 1), photometric="rgb", tile=(32, 32), compression="zlib"
        ),
    ),
    "alpha.tif": (0, make_tiff_writer(np.dstack([RGB, OPAQUE]))),
    "premultiplied.tif": (
        1,
        make_tiff_writer(np.dstack([RGB, OPAQUE]) // 2, extrasamples=["assocalpha"]),
    ),
    "palette.tif": (3, PALETTE.save),
    "cmyk.tif": (0, make_pillow_writer(RGB, "CMYK")),
    "cmyk-jpeg.tif": (3, make_pillow_writer(RGB, "CMYK", compression="jpeg", quality=95)),
    "ycbcr.tif": (1.5, make_pillow_writer(RGB, "YCbCr")),
    "ycbcr-lzw.tif": (1.5, make_pillow_writer(RGB, "YCbCr", compression="tiff_lzw")),
    "jpeg.tif": (3, make_tiff_writer(RGB, compression="jpeg")),
    "jpeg-tables.tif": (3, make_pillow_writer(RGB, compression="jpeg", quality=95)),
    "12.tif": (0.1, make_tiff_writer(to_bit_depth(RGB, 12))),
    "16.tif": (0, make_tiff_writer(to_bit_depth(RGB, 16), compression="lzw", predictor=True)),
    "half.tif": (0.1, make_tiff_writer((RGB / 255).astype(np.float16), photometric="rgb")),
    "float.tif": (0, make_tiff_writer(RGB / np.float32(255), photometric="rgb")),
    "float-255.tif": (0, make_tiff_writer(RGB.astype(float), photometric="rgb")),
    "turned.tif": (0, make_tiff_writer(RGB, extratags=[(274, "H", 1, 6, True)])),
    "imagej.tif": (0, make_tiff_writer(RGB, imagej=True)),
    "plain.ome.tif": (0, make_tiff_writer(RGB)),
    "channels.ome.tif": (
        0,
        make_tiff_writer(
            RGB.transpose(2, 0, 1),
            photometric="minisblack",
            metadata={"axes": "CYX", "Channel": {"Name": ["Red", "Green", "Blue"]}},
        ),
    ),
} | {
    f"{codec}.tif": (0, make_tiff_writer(RGB, compression=codec))
    for codec in ("lzw", "zlib", "packbits", "zstd", "lzma", "jpeg2000", "jpegxl", "webp", "png")
}
GREY_FORMATS = {
    "plain.png": (0, make_pillow_writer(GREY)),
    "alpha.png": (0, make_pillow_writer(GREY, "LA")),
    "16.png": (0, make_pillow_writer(to_bit_depth(GREY, 16))),
    "plain.jpg": (3, make_pillow_writer(GREY, quality=95)),
    "plain.bmp": (0, make_pillow_writer(GREY)),
    "16.pgm": (0, make_pillow_writer(to_bit_depth(GREY, 16))),
    "white.tif": (0, make_tiff_writer(255 - GREY, photometric="miniswhite")),
    "white-16.tif": (0, make_tiff_writer(~to_bit_depth(GREY, 16), photometric="miniswhite")),
    "white-float.tif": (0, make_tiff_writer(1 - GREY / 255, photometric="miniswhite")),
    "alpha.tif": (0, make_pillow_writer(GREY, "LA")),
    "jpeg-tiles.tif": (3, make_tiff_writer(GREY, compression="jpeg", tile=(64, 64))),
    "jpeg-12.tif": (3, make_tiff_writer(to_bit_depth(GREY, 12), compression="jpeg")),
    "32.tif": (0, make_tiff_writer(GREY.astype(np.int32))),
}


def read_on_byte_scale(source):
    sample = source.read()
    assert sample.mask is None
    low, high = sample.value_range
    return (sample.pixels.astype(float) - low) * 255 / (high - low)


@pytest.mark.parametrize(
    ("name", "kind"), [*((n, "RGB") for n in COLOR_FORMATS), *((n, "grey") for n in GREY_FORMATS)]
)
def test_every_format_gives_same_pixels(tmp_path, name, kind):
    formats, expected = (COLOR_FORMATS, RGB) if kind == "RGB" else (GREY_FORMATS, GREY[..., None])
    tolerance, write = formats[name]
    write(tmp_path / name)
    source = open_image(tmp_path / name)
    assert (source.kind, source.shape, source.mpp) == (kind, GREY.shape, None)
    assert np.abs(read_on_byte_scale(source) - expected).mean() <= tolerance + 1e-4


def test_every_format_gives_same_top_hit(tmp_path):
    (directory := tmp_path / "images").mkdir()
    for seed in range(12):
        Image.fromarray(make_tissue(GREY.shape, seed)).save(directory / f"{seed}.png")
    with Store(tmp_path / "store") as store:
        store.add(directory)
        for name, (_, write) in COLOR_FORMATS.items():
            write(tmp_path / name)
            assert store.query(tmp_path / name, top=1)[0].path.name == "0.png", name


@pytest.mark.parametrize("name", ["turned.jpg", "turned.png", "turned.tif"])
def test_orientation_tag_is_ignored_as_in_napari(tmp_path, name):
    from napari_builtins.io import magic_imread

    COLOR_FORMATS[name][1](path := tmp_path / name)
    np.testing.assert_array_equal(open_image(path).levels[0], magic_imread([str(path)]))


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        ("BigTIFF.tif", 0),
        ("cmyk-3c-8b.tiff", 1),
        ("dscf0013.tif", 1),
        ("flower-palette-08.tif", 0),
        ("flower-rgb-contig-08.tif", 0),
        ("flower-rgb-contig-16.tif", 1),
        ("flower-rgb-planar-08.tif", 0),
        ("flower-separated-contig-08.tif", 1),
        ("miniswhite-1c-1b.tiff", 0),
        ("tiled-jpeg-ycbcr.tif", 1),
    ],
)
def test_real_tiffs_match_libtiff(data, name, tolerance, monkeypatch):
    monkeypatch.setattr("PIL.TiffImagePlugin.READ_LIBTIFF", True)
    with Image.open(path := data / "formats" / name) as image:
        expected = np.asarray(image.convert("RGB"), int)
    assert np.abs(open_image(path).render_thumbnail(max_size=9999) - expected).max() <= tolerance


def test_real_tiffs_with_other_bit_depths(data):
    directory = data / "formats"
    twelve, sixteen = (open_image(directory / f"flower-minisblack-{n}.tif") for n in (12, 16))
    assert (twelve.value_range, sixteen.value_range) == ((0, 4095), (0, 65535))
    assert np.abs(read_on_byte_scale(twelve) - read_on_byte_scale(sixteen)).max() < 0.1
    for name in "int16.tif", "predictor-3-rgb-f32.tif":
        expected = imagecodecs.tiff_decode((directory / name).read_bytes())
        np.testing.assert_array_equal(open_image(directory / name).levels[0], expected)
    source = open_image(directory / "minisblack-2c-8b-alpha.tiff")
    assert (source.kind, source.has_alpha) == ("grey", True)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
def test_alpha_channel_becomes_mask(tmp_path, name):
    alpha = OPAQUE.copy()
    alpha[:, :40] = 0
    Image.fromarray(np.dstack([RGB, alpha])).save(tmp_path / name)
    source = open_image(tmp_path / name)
    np.testing.assert_array_equal(source.read().mask, alpha > 0)
    assert (source.render_thumbnail()[:, :40] == 255).all()


@pytest.mark.parametrize(
    ("options", "mpp"),
    [
        ({"resolution": (72, 72)}, None),
        ({"resolution": (1200, 1200)}, None),
        ({"resolution": (40_000, 40_000), "resolutionunit": "CENTIMETER"}, 0.25),
        ({"resolution": (40_000, 20_000), "resolutionunit": "CENTIMETER"}, None),
        ({"resolution": (50_800, 50_800), "resolutionunit": "INCH"}, 0.5),
        ({"resolution": (0.1, 0.1), "imagej": True, "metadata": {"unit": "micron"}}, 10),
        ({"ome": True, "metadata": {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm"}}, 0.25),
    ],
)
@pytest.mark.filterwarnings("ignore:.*not square")
def test_pixel_size_is_read_from_tiff_metadata(tmp_path, options, mpp):
    tifffile.imwrite(tmp_path / "a.tif", RGB, **options)
    assert open_image(tmp_path / "a.tif").mpp == pytest.approx(mpp)


STACK = np.stack([GREY, GREY // 2, GREY // 3])


def write_frames(path):
    first, *rest = map(Image.fromarray, STACK)
    first.save(path, save_all=True, append_images=rest)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.tif", make_tiff_writer(STACK, photometric="minisblack")),
        ("a.tif", make_tiff_writer(STACK, imagej=True, metadata={"axes": "ZYX"})),
        ("a.tif", make_tiff_writer(STACK, imagej=True, truncate=True, metadata={"axes": "TYX"})),
        (
            "a.tif",
            make_tiff_writer(STACK, photometric="minisblack", volumetric=True, tile=(16, 16, 16)),
        ),
        ("a.ome.tif", make_tiff_writer(STACK, photometric="minisblack", metadata={"axes": "ZYX"})),
        ("a.tif", write_frames),
        ("a.png", write_frames),
        ("a.gif", write_frames),
    ],
)
def test_three_plane_stack_is_not_rgb(tmp_path, name, write):
    write(path := tmp_path / name)
    with pytest.raises(CbirError, match="stack of 3 planes"):
        open_image(path)
    with pytest.raises(CbirError, match="from 0 to 2"):
        open_image(path, 3)
    for plane, pixels in enumerate(STACK):
        np.testing.assert_array_equal(open_image(path, plane).render_thumbnail()[..., 0], pixels)


def test_pages_of_different_sizes_are_separate_planes(tmp_path):
    for pixels in RGB, downsample_pixels(RGB, 4):
        tifffile.imwrite(tmp_path / "a.tif", pixels, append=True, metadata=None)
    assert [plane.shape for plane in open_planes(tmp_path / "a.tif")] == [(96, 112), (24, 28)]


def test_channel_axis_is_joined_per_plane(tmp_path):
    stack = np.stack([STACK, STACK + 1]).astype(np.uint16)
    metadata = {"axes": "ZCYX", "SignificantBits": 12}
    tifffile.imwrite(tmp_path / "a.ome.tif", stack, photometric="minisblack", metadata=metadata)
    source = open_image(tmp_path / "a.ome.tif", 1)
    assert (source.kind, source.value_range) == ("3-channel", (0, 4095))
    np.testing.assert_array_equal(source.levels[0], stack[1].transpose(1, 2, 0))


def test_multi_file_ome_tiff_is_one_image(tmp_path):
    links = "".join(
        f'<TiffData FirstC="{c}" IFD="0" PlaneCount="1"><UUID FileName="{c}.ome.tif">u{c}</UUID>'
        "</TiffData>"
        for c in range(3)
    )
    for c, pixels in enumerate(STACK):
        xml = (
            f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="u{c}"><Image>'
            '<Pixels DimensionOrder="XYCZT" Type="uint8" SizeX="112" SizeY="96" SizeC="3" '
            f'SizeZ="1" SizeT="1">{links}</Pixels></Image></OME>'
        )
        tifffile.imwrite(tmp_path / f"{c}.ome.tif", pixels, description=xml, metadata=None)
    assert find_images([tmp_path]) == [tmp_path / "0.ome.tif"]
    np.testing.assert_array_equal(open_image(tmp_path / "2.ome.tif").levels[0], np.dstack(STACK))
    (tmp_path / "1.ome.tif").unlink()
    with pytest.raises(CbirError, match="missing"):
        open_image(tmp_path / "0.ome.tif")


def test_large_stripped_tiff_is_read_lazily(tmp_path):
    pixels = np.tile(RGB, (22, 3, 1))
    for name, options in ("raw.tif", {}), ("lzw.tif", {"compression": "lzw", "rowsperstrip": 5}):
        tifffile.imwrite(tmp_path / name, pixels, **options)
        level = open_image(tmp_path / name).levels[0]
        np.testing.assert_array_equal(level[2050:, 7:90], pixels[2050:, 7:90])
        assert sum(tile.nbytes for tile in level.cached_tiles.values()) < pixels.nbytes / 20
