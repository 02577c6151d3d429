"""Writing the images, masks and tables of a dataset, under names that identify no patient."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from threading import Event

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..concurrency import ProgressCallback, map_ordered, raise_if_cancelled
from ..images.sample import RGB
from ..store.store import Store
from .dataset_tiles import DatasetTile, draw_mask

_MAX_NAME_LENGTH = 40  # characters, of up to 4 bytes
_WINDOWS_DEVICE_NAME = re.compile(r"con|prn|aux|nul|(com|lpt)\d", re.IGNORECASE)
_TILES_PER_JOB = 256


def make_directory_names(labels: Iterable[str], case_names: Collection[str]) -> dict[str, str]:
    """Choose a portable directory name for each label.

    Parameters
    ----------
    labels
        Arbitrary, distinct text.
    case_names
        A label that equals one of them may identify a patient, and is not used as a name.

    Returns
    -------
    dict
        By label: letters, digits, hyphens and underscores, distinct in any letter case.
    """
    names, used_names = {}, set()
    for label in labels:
        text = re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFKC", label))
        stem = text[:_MAX_NAME_LENGTH].strip("_-")
        if not stem or label in case_names or _WINDOWS_DEVICE_NAME.fullmatch(stem):
            stem = "class"
        name, suffix = stem, 1
        while name.casefold() in used_names:
            suffix += 1
            name = f"{stem}_{suffix}"
        names[label] = name
        used_names.add(name.casefold())
    return names


def get_mask_path(image_path: str) -> str:
    """Return the relative path of the mask that belongs to "SPLIT/images/NAME.SUFFIX"."""
    split, _, name = image_path.split("/")
    return f"{split}/masks/{Path(name).stem}.png"


def write_tiles(
    store: Store,
    directory: Path,
    tiles: Sequence[DatasetTile],
    stems: Sequence[str],
    size: int,
    class_values: Mapping[str, int],
    progress: ProgressCallback,
    stop: Event | None,
) -> list[str]:
    """Write each tile, and its mask if it has annotations.

    Parameters
    ----------
    store, directory
        The store that holds the tiles' items, and the root of the dataset.
    tiles, stems
        The tiles, ordered by plane, and the relative path of each without a suffix.
    size
        The side of an image in pixels.
    class_values
        The mask value of each class name.
    progress, stop
        A progress callback, and an event that cancels.

    Returns
    -------
    list of str
        The relative path of each image.
    """
    settings = store.settings

    def write_batch(indices: list[int]) -> list[str]:
        paths = []
        with store.open(tiles[indices[0]].item) as opened:
            source = settings.conform_image(opened, ignore_scale=True)[0]
            background = source.value_range[1 if source.kind == RGB else 0]
            for index in indices:
                tile = tiles[index]
                pixels, is_valid = source.read_patch(tile.box, (size, size), skip_damaged=False)
                if is_valid is not None:
                    pixels = np.where(is_valid[..., None], pixels, background).astype(pixels.dtype)
                paths.append(_write_image(directory, stems[index], pixels, source.kind == RGB))
                if tile.annotations is not None:
                    values = np.zeros(256, np.uint8)
                    for cls in tile.annotations.classes:
                        values[cls.value] = class_values.get(cls.name, 0)
                    mask = values[draw_mask(tile.annotations, source.shape, tile.box, size)]
                    mask_stem = get_mask_path(paths[-1]).removesuffix(".png")
                    _write_image(directory, mask_stem, mask[..., None], is_rgb=False)
        return paths

    def get_batch_key(index: int) -> tuple[int, int, int]:
        return tiles[index].item.file_id, tiles[index].item.plane, index // _TILES_PER_JOB

    paths: list[str] = []
    batches = [list(batch) for _, batch in groupby(range(len(tiles)), get_batch_key)]
    for batch_paths in map_ordered(write_batch, batches):
        raise_if_cancelled(stop)
        paths += batch_paths
        progress(len(paths), len(tiles), "Writing tiles")
    return paths


def _write_image(directory: Path, stem: str, pixels: NDArray[np.generic], is_rgb: bool) -> str:
    """Write (H, W, channels) `pixels` losslessly without metadata, and return the relative path."""
    (directory / stem).parent.mkdir(parents=True, exist_ok=True)
    pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels
    if pixels.dtype == np.uint8 and (is_rgb or pixels.ndim == 2):
        Image.fromarray(pixels).save(directory / f"{stem}.png", compress_level=1)
        return f"{stem}.png"
    import tifffile

    tifffile.imwrite(
        directory / f"{stem}.tif",
        pixels,
        photometric="rgb" if is_rgb else "minisblack",
        planarconfig="contig" if pixels.ndim == 3 else None,
        compression="zlib",
    )
    return f"{stem}.tif"
