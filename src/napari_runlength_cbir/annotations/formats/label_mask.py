"""Writing label masks: images whose pixel values are classes, with 0 for none.

Written masks carry a JSON class table: in the OME image description, or in a PNG text chunk.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from itertools import product
from math import prod
from pathlib import Path
from threading import Event

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from ...concurrency import ProgressCallback, map_ordered, raise_if_cancelled, validate_callbacks
from ...file_output import StrPath, write_atomically
from ...images.sample import Box
from ...limits import MAX_MASK_PIXELS, check_limit
from ...validation import coerce_path
from ..colors import Color, validate_color

type ClassTable = Mapping[int, tuple[str, Color | None]]
"""The name and the colour of each mask value."""

type LabelReader = Callable[[Box, tuple[int, int]], NDArray[np.uint8]]
"""Returns the labels of a level-0 box (y, x, height, width) and its (height, width)."""

FORMAT_VERSION = 1

_TABLE_KEY = "runlength_cbir_classes"
_ORIGIN_KEY = "scan_origin"
_TILE_SIZE = 512
_LEVEL_FACTOR = 4
_BLOCK_SHAPE = (1024, 4096)


def write_label_mask(
    path: StrPath,
    read_labels: LabelReader,
    shape: tuple[int, int],
    classes: ClassTable,
    mpp: float | None = None,
    overwrite: bool = False,
    *,
    scan_origin: tuple[int, int] = (0, 0),
    progress: ProgressCallback | None = None,
    stop: Event | None = None,
) -> None:
    """Write a uint8 label mask with its class table.

    Parameters
    ----------
    path
        A PNG file or, with any other suffix, a pyramidal OME-TIFF, which is streamed.
    read_labels
        Called on this thread, in row-major order, for blocks of at most 1,024 x 4,096 pixels that
        cover level 0 exactly once. Coarser levels are subsampled from them.
    shape
        The (height, width) of level 0.
    classes
        The name and the colour of each value.
    mpp
        The level-0 pixel size in micrometres.
    overwrite
        Whether to replace an existing file.
    scan_origin
        The image's `scan_origin`, which positions QuPath's annotations on the mask.
    progress
        Receives the number of rows read, the total and a message.
    stop
        Once it is set, `CancelledError` is raised and no file is left.
    """
    path, report_progress = coerce_path("path", path), validate_callbacks(progress, stop)
    rows = [{"value": int(v), "name": name, "color": color} for v, (name, color) in classes.items()]
    content = {"format_version": FORMAT_VERSION, _TABLE_KEY: rows, _ORIGIN_KEY: scan_origin}
    table = json.dumps(content, default=int)
    bands = _read_bands(read_labels, shape, report_progress, stop)
    with write_atomically(path, overwrite) as temporary_path:
        if path.suffix.lower() == ".png":
            check_limit(prod(shape), MAX_MASK_PIXELS, "pixels in a PNG mask (TIFF has no limit)")
            _write_png(temporary_path, np.vstack(list(bands)), classes, table)
        else:
            _write_pyramid(temporary_path, bands, shape, table, mpp)


def parse_class_table(description: str | None) -> dict[int, tuple[str, Color | None]]:
    """Parse the class table in an image `description`. Any other text yields an empty one."""
    with suppress(LookupError, TypeError, ValueError):
        return {
            row["value"]: (str(row["name"]), row["color"] and validate_color(row["color"]))
            for row in json.loads(description or "")[_TABLE_KEY]
        }
    return {}


def parse_scan_origin(description: str | None) -> tuple[int, int]:
    """Parse the (y, x) scan origin in an image `description`. Any other text yields (0, 0)."""
    with suppress(LookupError, OverflowError, TypeError, ValueError):
        y, x = json.loads(description or "")[_ORIGIN_KEY]
        return int(y), int(x)
    return 0, 0


def _read_bands(
    read_labels: LabelReader, shape: tuple[int, int], progress: ProgressCallback, stop: Event | None
) -> Iterator[NDArray[np.uint8]]:
    """Yield level 0 as full-width bands, from top to bottom."""
    for y in range(0, shape[0], _BLOCK_SHAPE[0]):
        band = np.empty((min(_BLOCK_SHAPE[0], shape[0] - y), shape[1]), np.uint8)
        for x in range(0, shape[1], _BLOCK_SHAPE[1]):
            raise_if_cancelled(stop)
            height, width = len(band), min(_BLOCK_SHAPE[1], shape[1] - x)
            band[:, x : x + width] = read_labels((y, x, height, width), (height, width))
        progress(y + len(band), shape[0], "Writing the mask")
        yield band


def _write_png(path: Path, labels: NDArray[np.uint8], classes: ClassTable, table: str) -> None:
    palette = np.zeros((256, 3), np.uint8)
    for value, (_, color) in classes.items():
        palette[value] = color or (255, 255, 255)
    image, text_chunks = Image.fromarray(labels), PngImagePlugin.PngInfo()
    image.putpalette(palette.tobytes())
    text_chunks.add_text("Description", table)
    image.save(path, "PNG", pnginfo=text_chunks)


def _write_pyramid(
    path: Path,
    bands: Iterator[NDArray[np.uint8]],
    shape: tuple[int, int],
    table: str,
    mpp: float | None,
) -> None:
    levels: list[_SubsampledLevel] = []
    while max(levels[-1].shape if levels else shape) > 2 * _TILE_SIZE:
        levels.append(_SubsampledLevel(shape, _LEVEL_FACTOR ** (len(levels) + 1)))

    def encode_base_level() -> Iterator[bytes]:
        for band in bands:
            for level in levels:
                level.add_band(band)
            yield from _encode_tiles(band)

    metadata: dict[str, object] = {"axes": "YX", "Description": table}
    if mpp:
        metadata |= {"PhysicalSizeX": mpp, "PhysicalSizeY": mpp}
    with tifffile.TiffWriter(path, bigtiff=prod(shape) >= 2**31, ome=True) as writer:
        write_level = partial(
            writer.write,
            dtype=np.uint8,
            tile=(_TILE_SIZE, _TILE_SIZE),
            compression="zlib",
            photometric="minisblack",
        )
        write_level(encode_base_level(), shape=shape, subifds=len(levels), metadata=metadata)
        for level in levels:
            write_level(iter(level.tiles), shape=level.shape, subfiletype=1, metadata=None)


class _SubsampledLevel:
    """Collects the compressed tiles of a coarser level from the bands of level 0."""

    def __init__(self, base_shape: tuple[int, int], downsample: int) -> None:
        self._rows, self._columns = (
            np.minimum(np.arange(0, size, downsample) + downsample // 2, size - 1)
            for size in base_shape
        )
        self.shape = len(self._rows), len(self._columns)
        self.tiles: list[bytes] = []
        self._pending = np.empty((0, self.shape[1]), np.uint8)

    def add_band(self, band: NDArray[np.uint8]) -> None:
        rows = self._rows[self._rows < len(band)]
        self._rows = self._rows[len(rows) :] - len(band)
        self._pending = np.vstack([self._pending, band[rows].take(self._columns, axis=1)])
        remainder = len(self._pending) % _TILE_SIZE if len(self._rows) else 0
        complete, self._pending = np.split(self._pending, [len(self._pending) - remainder])
        self.tiles += _encode_tiles(complete)


def _encode_tiles(band: NDArray[np.uint8]) -> Iterator[bytes]:
    """Yield the compressed tiles of `band` in row-major order, encoded on all threads."""
    corners = product(*(range(0, size, _TILE_SIZE) for size in band.shape))
    return map_ordered(
        _encode_tile, [band[y : y + _TILE_SIZE, x : x + _TILE_SIZE] for y, x in corners]
    )


def _encode_tile(block: NDArray[np.uint8]) -> bytes:
    if (block == block[0, 0]).all():
        return _encode_constant_tile(int(block[0, 0]))
    return _compress_tile(np.pad(block, [(0, _TILE_SIZE - size) for size in block.shape]))


@cache
def _encode_constant_tile(value: int) -> bytes:
    return _compress_tile(np.full((_TILE_SIZE, _TILE_SIZE), value, np.uint8))


def _compress_tile(tile: NDArray[np.uint8]) -> bytes:
    return bytes(imagecodecs.deflate_encode(tile, level=1))
