"""Exporting a store as a training dataset."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Event

import numpy as np
from numpy.typing import NDArray

from ..concurrency import ProgressCallback, raise_if_cancelled, validate_callbacks
from ..errors import CbirError, OutputExistsError
from ..file_output import StrPath, write_csv, write_directory_atomically
from ..limits import MAX_CLASS_COUNT, check_count, check_limit
from ..store.items import Item
from ..store.settings import validate_pixel_size
from ..store.store import Store
from ..validation import coerce_number, coerce_path
from .dataset_annotations import AnnotationSource, iterate_annotated_planes
from .dataset_files import get_mask_path, make_directory_names, write_tiles
from .dataset_tiles import (
    MAX_DATASET_TILES,
    DatasetTile,
    OutputResolution,
    cut_annotations,
    cut_item,
)
from .duplicates import find_duplicates
from .splits import DEFAULT_SPLIT, SPLIT_NAMES, assign_splits, link_files, normalize_fractions
from .vectors import ItemIds

MAX_TILE_SIZE = 8192
DEFAULT_MASK_SIZE = 256
_MAX_DEFAULT_SIZE = 512
_MANIFEST, _CLASS_TABLE = "manifest.csv", "classes.csv"
_MANIFEST_COLUMNS = (
    *("path", "mask", "split", "label", "case", "group", "item_id", "file_id", "plane"),
    *("y", "x", "height", "width", "mpp", "coverage"),
)
_BATCH_SIZE = 8192


@dataclass(frozen=True)
class DatasetReport:
    """What `export_dataset` wrote.

    Attributes
    ----------
    manifest
        The path of the table with a row for each image.
    size
        The side of each image, in pixels.
    image_counts
        The number of images in each split.
    class_counts
        For each split, the number of images that have each class.
    warnings
        What limits the dataset, such as a class that is absent from a split.
    """

    manifest: Path
    size: int
    image_counts: dict[str, int]
    class_counts: dict[str, dict[str, int]]
    warnings: list[str]

    def to_dict(self) -> dict[str, object]:
        """Return the fields as JSON values."""
        return vars(self) | {"manifest": str(self.manifest)}


def export_dataset(
    store: Store,
    output_directory: StrPath,
    size: int | None = None,
    mpp: float | None = None,
    *,
    downsample: float = 1,
    masks: bool = False,
    annotations: AnnotationSource = None,
    split: Sequence[float] = DEFAULT_SPLIT,
    seed: int = 0,
    identifiers: bool = False,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
    stop: Event | None = None,
) -> DatasetReport:
    """Write labelled tiles by class, or image and mask pairs, with a manifest.

    The splits are stratified, and never separate a file, a case or a group of duplicates.
    The dataset appears complete or not at all.

    Parameters
    ----------
    store
        The store to export.
    output_directory
        It receives train, validation, test, manifest.csv and classes.csv.
    size
        The side of each image in pixels. Larger items are cut into several. By default, the median
        size of the labelled items, up to 512; for masks, 256.
    mpp, downsample
        The pixel size in micrometres (default: the store's), and a factor that multiplies it.
        An uncalibrated store accepts only `downsample`.
    masks, annotations
        Write image and mask pairs, which `annotations` implies. It is an `AnnotationDatabase`,
        a directory of annotation files named like the images, or a mapping from image paths to
        files, sets or lists. By default, the viewer's saved annotations and the store's regions.
    split, seed
        The weights of train, validation and test, and the seed of the assignment.
    identifiers
        Add each image's source path and case name to the manifest. They can name a patient.
    overwrite
        Replace an earlier dataset in `output_directory`.
    progress, stop
        A progress callback, and an event that raises `CancelledError`.

    Returns
    -------
    DatasetReport
        The counts and warnings.
    """
    report, fractions = validate_callbacks(progress, stop), normalize_fractions(split)
    check_count("seed", seed, 2**63, 0)
    if size is not None:
        check_count("size", size, MAX_TILE_SIZE, 8)
    resolution = OutputResolution(
        validate_pixel_size(mpp) or store.settings.resolution,
        coerce_number("downsample", downsample, 1 / 16, 1024),
    )
    directory, catalog = coerce_path("output_directory", output_directory), store.get_catalog()
    _check_output_directory(store, directory, overwrite)
    masks = masks or annotations is not None
    items, warnings = _select_items(store, catalog.ids[masks | (catalog.labels.codes >= 0)], masks)
    if size is None:
        item_sizes = [min(item.box[2:]) / resolution.compute_scale(item) for item in items]
        median_size = int(
            np.clip(np.quantile(item_sizes or [0], 0.5, method="lower"), 8, _MAX_DEFAULT_SIZE)
        )
        size = DEFAULT_MASK_SIZE if masks else median_size
    tiles: list[DatasetTile] = []
    for tile in _cut_tiles(store, items, resolution, size, masks, annotations, warnings):
        raise_if_cancelled(stop)
        tiles.append(tile)
        check_limit(len(tiles), MAX_DATASET_TILES, "tiles in one dataset")
    if not tiles:
        missing = "stored image has annotations" if masks else "item with an image file has a label"
        raise CbirError(f"There is nothing to export: no {missing}. {' '.join(warnings)}".strip())
    class_names = sorted({name for tile in tiles for name in tile.amounts})
    check_limit(len(class_names) if masks else 0, MAX_CLASS_COUNT, "classes in a mask")
    class_values = {name: value for value, name in enumerate(class_names, int(masks))}

    file_groups = link_files(catalog, find_duplicates(store, progress=report, stop=stop))
    groups, splits = _split_tiles(tiles, file_groups, fractions, seed)
    subdirectories = make_directory_names(class_names, set(catalog.cases.names))
    stems = [
        f"{split_name}/{'images' if masks else subdirectories[str(tile.item.label)]}/{number:07d}"
        for number, (tile, split_name) in enumerate(zip(tiles, splits, strict=True), 1)
    ]
    with write_directory_atomically(directory, overwrite) as staging:
        for name in SPLIT_NAMES:  # An empty one replaces that of an earlier dataset.
            (staging / name).mkdir()
        paths = write_tiles(store, staging, tiles, stems, size, class_values, report, stop)
        header = [*_MANIFEST_COLUMNS, *(("source_path", "case_name") if identifiers else ())]
        rows = _iterate_manifest_rows(tiles, paths, groups, size)
        write_csv(staging / _MANIFEST, header, (row[: len(header)] for row in rows))
        class_rows = [[v, n, None if masks else subdirectories[n]] for n, v in class_values.items()]
        write_csv(staging / _CLASS_TABLE, ["value", "label", "directory"], class_rows)

    class_counts = {name: dict.fromkeys(class_names, 0) for name in SPLIT_NAMES}
    for tile, split_name in zip(tiles, splits, strict=True):
        for name in tile.amounts:
            class_counts[split_name][name] += 1
    for fraction, (split_name, counts) in zip(fractions, class_counts.items(), strict=True):
        if fraction and (absent := [name for name, count in counts.items() if not count]):
            warnings.append(f"Too few separate cases: {split_name} has no {', '.join(absent)}.")
    image_counts = {name: splits.count(name) for name in SPLIT_NAMES}
    return DatasetReport(directory / _MANIFEST, size, image_counts, class_counts, warnings)


def _check_output_directory(store: Store, directory: Path, overwrite: bool) -> None:
    """Refuse to replace anything but an earlier dataset that holds none of the store's files."""
    if directory.is_file():
        raise OutputExistsError(f"output_directory must be a directory, and {directory} is a file.")
    entries = [directory / name for name in (*SPLIT_NAMES, _MANIFEST, _CLASS_TABLE)]
    if not (existing := [entry for entry in entries if entry.exists()]):
        return
    if not overwrite or len(existing) < len(entries):
        is_dataset = len(existing) == len(entries)
        remedy = "or overwrite it (--overwrite)" if is_dataset else "as this is no exported dataset"
        raise OutputExistsError(f"{existing[0]} exists. Choose another directory, {remedy}.")
    replaced = {entry.resolve() for entry in entries}
    for path in [store.path, *(file.path for file in store.files())]:
        if path is not None and not replaced.isdisjoint(path.resolve().parents):
            raise OutputExistsError(f"Overwriting would delete {path}. Choose another directory.")


def _select_items(store: Store, ids: ItemIds, masks: bool) -> tuple[list[Item], list[str]]:
    """Return the items that have a file, or with `masks` one per plane, and any warnings."""
    selected, unsaved_names = {}, set()
    for start in range(0, len(ids), _BATCH_SIZE):
        for item in store.items(ids[start : start + _BATCH_SIZE]):
            if item.path is None:
                unsaved_names.add(item.name)
            else:
                selected[item.file_id, item.plane, 0 if masks else item.id] = item
    warnings = [
        f"{name} was never saved to a file, and is omitted." for name in sorted(unsaved_names)
    ]
    return [selected[key] for key in sorted(selected)], warnings


def _cut_tiles(
    store: Store,
    items: list[Item],
    resolution: OutputResolution,
    size: int,
    masks: bool,
    annotations: AnnotationSource,
    warnings: list[str],
) -> Iterator[DatasetTile]:
    """Yield the tiles of the labelled `items` or, with `masks`, of their annotated planes."""

    def get_box_size(item: Item) -> int:
        return max(1, round(size * resolution.compute_scale(item)))

    if masks:
        for item, shape, snapshot in iterate_annotated_planes(store, items, annotations, warnings):
            yield from cut_annotations(item, shape, snapshot, get_box_size(item), size)
    else:
        for item in items:
            outline = store.read_region(item) if item.kind == "region" else None
            yield from cut_item(item, outline, get_box_size(item))


def _split_tiles(
    tiles: list[DatasetTile], file_groups: dict[int, int], fractions: NDArray[np.float64], seed: int
) -> tuple[list[int], list[str]]:
    """Return the group number, from 1, and the split name of each tile."""
    amounts: dict[int, Counter[str]] = defaultdict(Counter)
    for tile in tiles:
        amounts[file_groups[tile.item.file_id]].update(tile.amounts)
    numbers = {group: number for number, group in enumerate(amounts, 1)}
    split_indices = assign_splits([*amounts.values()], fractions, seed)
    groups = [numbers[file_groups[tile.item.file_id]] for tile in tiles]
    return groups, [SPLIT_NAMES[split_indices[group - 1]] for group in groups]


def _iterate_manifest_rows(
    tiles: list[DatasetTile], paths: list[str], groups: list[int], size: int
) -> Iterator[list[object]]:
    """Yield the cells of `_MANIFEST_COLUMNS`, then the source path and the case name."""
    case_numbers: dict[str, int] = {}
    for tile, path, group in zip(tiles, paths, groups, strict=True):
        item, has_mask = tile.item, tile.annotations is not None
        case = item.case and f"case-{case_numbers.setdefault(item.case, len(case_numbers) + 1)}"
        yield [
            *(path, get_mask_path(path) if has_mask else None, path.partition("/")[0]),
            *(tile.amounts.most_common(1)[0][0], case, group, None if has_mask else item.id),
            *(item.file_id, item.plane, *tile.box, item.mpp and item.mpp * tile.box[2] / size),
            *(round(tile.coverage, 4), str(item.path), item.case),
        ]
