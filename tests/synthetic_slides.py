"""Synthetic slides, written from any (H, W, 3) uint8 pixels. OpenSlide reads all of them."""

from functools import cache, partial

import numpy as np
import tifffile
from imagecodecs import jpeg8_encode
from PIL import Image
from scipy import ndimage

BACKGROUND_COLOR = (243, 242, 244)
LABEL_COLOR = (0, 200, 0)
"""The colour of every label and macro image, which no stain has."""

TILE_SIZE = 256


def make_tissue(shape=(512, 512), seed=0):
    """Return synthetic H&E whose cell density and tint vary with position."""
    rng = np.random.default_rng(seed)

    def generate_noise(feature_size):
        small = rng.standard_normal([n // feature_size + 2 for n in shape], np.float32)
        return np.asarray(Image.fromarray(small).resize(shape[::-1], Image.BICUBIC))

    nuclei = ndimage.uniform_filter(
        (generate_noise(9) + 0.6 * generate_noise(150) > 0.9).astype(np.float32), 3
    )
    eosin = (
        0.55 + 0.16 * generate_noise(5) + 0.16 * generate_noise(200) + 0.06 * generate_noise(2)
    ).clip(0.1)
    density = nuclei[..., None] * np.float32([0.9, 1.1, 0.4])
    density += eosin[..., None] * np.float32([0.15, 0.9, 0.4])
    return (np.float32(BACKGROUND_COLOR) * np.exp(-density)).astype(np.uint8)


def paste_on_background(pixels, shape, corner):
    """Paste `pixels` at (y, x) `corner` of a background of `shape`."""
    slide = np.full((*shape, 3), BACKGROUND_COLOR, np.uint8)
    y, x = corner
    slide[y : y + len(pixels), x : x + pixels.shape[1]] = pixels
    return slide


def downsample_pixels(pixels, factor):
    """Average squares of `factor` pixels, dropping a remainder as scanners do."""
    height, width = (n - n % factor for n in pixels.shape[:2])
    return np.asarray(Image.fromarray(pixels[:height, :width]).reduce(factor))


def make_label_image(shape):
    return np.full((*shape, 3), LABEL_COLOR, np.uint8)


def _format_aperio_description(shape, mpp):
    return f"Aperio Image Library v12\n{shape[1]}x{shape[0]} synthetic|AppMag = 20" + (
        f"|MPP = {mpp}" if mpp else ""
    )


def _get_resolution_options(mpp):
    return {"resolution": (1e4 / mpp, 1e4 / mpp), "resolutionunit": "CENTIMETER"} if mpp else {}


def write_slide(path, pixels, mpp=0.5, downsamples=(1, 4), compression="jpeg", **options):
    """Write a pyramid and return its path. `options` are passed to tifffile.

    The suffix selects the format: ``.svs`` (with thumbnail, label and macro), ``.ome.tif`` (with
    label and macro), or else a plain pyramidal TIFF.
    """
    svs, ome = path.suffix.lower() == ".svs", ".ome." in path.name.lower()
    options = {
        "tile": (TILE_SIZE, TILE_SIZE),
        "compression": compression,
        "metadata": None,
    } | options
    if compression == "jpeg":
        options.setdefault("compressionargs", {"level": 80})
    first = (
        {"description": _format_aperio_description(pixels.shape, mpp)}
        if svs
        else _get_resolution_options(mpp)
    )
    if ome:
        size = {"PhysicalSizeX": mpp, "PhysicalSizeY": mpp} if mpp else {}
        first = {"subifds": len(downsamples) - 1, "metadata": {"axes": "YXS", **size}}
    with tifffile.TiffWriter(path, ome=ome) as tiff:
        tiff.write(pixels, **options | first)
        if svs:
            tiff.write(downsample_pixels(pixels, 8), description="Aperio thumbnail", metadata=None)
        for factor in downsamples[1:]:
            tiff.write(downsample_pixels(pixels, factor), subfiletype=int(not svs), **options)
        for name, kind, (height, width) in ("label", 1, (90, 100)), ("macro", 9, (120, 320)):
            image = make_label_image((height, width))
            if svs:
                title = f"Aperio Image Library v12\n{name} {width}x{height}"
                tiff.write(image, description=title, subfiletype=kind, metadata=None)
            elif ome:
                tiff.write(image, metadata={"Name": name})
    return path


def write_mosaic(
    path, pixels, shape, box, mpp=0.5, downsamples=(1, 4, 16), deduplicate=True, rgb=False
):
    """Write an SVS (JPEG quality 80) of glass, in which `pixels` repeat over (y, x, h, w) `box`.

    Level-0 pixel (y, x) in the box is ``pixels[y % H, x % W]``. H and W must be multiples of the
    last downsample. With `deduplicate`, equal tiles are stored once, which keeps the file small.
    With `rgb`, tiles hold RGB, as Aperio's older scanners write, instead of 4:2:0 YCbCr.
    """
    stored = []
    space, sampling = ("rgb", (1, 1)) if rgb else ("ycbcr", (2, 2))
    encode_jpeg = partial(jpeg8_encode, level=80, outcolorspace=space, subsampling=sampling)
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for factor in downsamples:
            size = (shape[0] // factor, shape[1] // factor)
            tiles = _encode_mosaic_tiles(
                downsample_pixels(pixels, factor), size, [n // factor for n in box], encode_jpeg
            )
            first_index_by_tile = {}
            first_indices = [
                first_index_by_tile.setdefault(tile, index) for index, tile in enumerate(tiles)
            ]
            stored.append(first_indices)
            tiff.write(
                (
                    b"" if deduplicate and first_indices[index] != index else tile
                    for index, tile in enumerate(tiles)
                ),
                shape=(*size, 3),
                dtype=np.uint8,
                tile=(TILE_SIZE, TILE_SIZE),
                compression="jpeg",
                compressionargs={"outcolorspace": space},
                subsampling=sampling,
                description=_format_aperio_description(size, mpp),
                metadata=None,
            )
            if factor == 1:
                tiff.write(pixels[:64, :64], description="Aperio thumbnail", metadata=None)
    if deduplicate:
        with tifffile.TiffFile(path, mode="r+") as tiff:
            for page, first_indices in zip(
                [p for p in tiff.pages if p.is_tiled], stored, strict=True
            ):
                for tag in page.tags["TileOffsets"], page.tags["TileByteCounts"]:
                    tag.overwrite(np.array(tag.value)[first_indices].tolist())
    return path


def _encode_mosaic_tiles(pattern, size, box, encode_jpeg):
    def compute_tile_ranges(axis):
        """For each row or column of tiles: where the pattern starts, and the tissue's extent."""
        starts = np.arange(0, size[axis], TILE_SIZE)
        low = (box[axis] - starts).clip(0, TILE_SIZE)
        high = (box[axis] + box[axis + 2] - starts).clip(0, TILE_SIZE)
        return np.column_stack([starts % pattern.shape[axis], low, high]).tolist()

    wrapped = np.pad(pattern, [(0, TILE_SIZE), (0, TILE_SIZE), (0, 0)], "wrap")

    @cache
    def encode_tile(y=0, top=0, bottom=0, x=0, left=0, right=0):
        block = wrapped[y + top : y + bottom, x + left : x + right]
        return bytes(encode_jpeg(paste_on_background(block, (TILE_SIZE, TILE_SIZE), (top, left))))

    columns = compute_tile_ranges(1)
    return [
        encode_tile(*row, *column) if row[1] < row[2] and column[1] < column[2] else encode_tile()
        for row in compute_tile_ranges(0)
        for column in columns
    ]


def write_huge_slide(path, pixels, box=(20_000, 20_000, 60_000, 60_000), mpp=0.5):
    """Write 100,000 x 100,000 pixels in a few megabytes. `pixels` must be 256 or more a side."""
    height, width = (n - n % TILE_SIZE for n in pixels.shape[:2])
    return write_mosaic(path, pixels[:height, :width], (100_000,) * 2, box, mpp, (1, 4, 16, 64))


GIGAPIXEL_TISSUE_BOX = (4096, 4096, 24_576, 24_576)


def write_gigapixel_slide(path, pixels, rgb=False):
    """Write 32,768 x 32,768 pixels at 0.5 um/px, with levels 1, 4 and 16 and each tile stored.

    The pattern's sides are odd multiples of 16, so its phase differs between tiles.
    """
    height, width = (n - (n - 16) % 32 for n in pixels.shape[:2])
    return write_mosaic(
        path,
        pixels[:height, :width],
        (32_768,) * 2,
        GIGAPIXEL_TISSUE_BOX,
        deduplicate=False,
        rgb=rgb,
    )
