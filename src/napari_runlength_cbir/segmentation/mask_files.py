"""Measuring label masks that are stored in files."""

from collections.abc import Iterable
from pathlib import Path
from threading import Event

import numpy as np

from ..annotations.formats.label_mask_reader import open_label_mask
from ..annotations.formats.registry import read_annotations
from ..concurrency import ProgressCallback, validate_callbacks
from ..errors import CbirError
from ..file_output import StrPath
from ..images.discovery import find_images
from ..images.region_input import RegionLike
from ..images.regions import Region
from ..images.sample import Box
from ..limits import MAX_CLASS_COUNT, check_limit
from ..validation import coerce_number
from .batch_records import OUTPUT_SUFFIXES
from .measurements import AreaCounter, ClassArea, RegionSelection
from .strokes import SegmentClass
from .texture_kernels import CodeArray


def measure_mask(
    path: StrPath,
    region: RegionLike | None = None,
    *,
    mpp: float | None = None,
    progress: ProgressCallback | None = None,
    stop: Event | None = None,
) -> list[ClassArea]:
    """Measure the classes of a label mask, as `Segmentation.measure_areas` does.

    Parameters
    ----------
    path
        A PNG or TIFF mask. Every nonzero pixel counts as tissue.
    region
        The part of the mask to measure. By default, all of it.
    mpp
        Micrometres per pixel, overriding the file's.
    progress, stop
        A callback, and an event that raises `CancelledError` when set.

    Returns
    -------
    list of ClassArea
        One row for each value that occurs, or that the file's class table names.
    """
    progress, counter = validate_callbacks(progress, stop), AreaCounter()
    mpp = None if mpp is None else coerce_number("mpp", mpp, 1e-6)
    source, table = open_label_mask(path)
    # A palette's entries are named by their values, and need not be in use.
    names = {value: name for value, (name, _) in table.items() if value and name != str(value)}
    indices_by_value = {value: index for index, value in enumerate([0, *names])}

    def read_indices(box: Box, _: tuple[int, int]) -> CodeArray:
        y, x, height, width = box
        labels = np.asarray(source.levels[0][y : y + height, x : x + width]).ravel()
        # Only the values of runs are looked up.
        starts = np.append(0, np.flatnonzero(labels[1:] != labels[:-1]) + 1)
        values, inverse = np.unique(labels[starts], return_inverse=True)
        indices = [indices_by_value.setdefault(v, len(indices_by_value)) for v in values.tolist()]
        check_limit(len(indices_by_value) - 1, MAX_CLASS_COUNT, f"classes in the mask {path}")
        runs = np.array(indices, np.uint8)[inverse]
        return runs.repeat(np.diff(starts, append=len(labels))).reshape(height, width)

    with source:
        selection = RegionSelection(region, source.shape)
        for box in selection.iterate_blocks("Measuring areas", progress, stop):
            counter.add_block(box, selection.read_indices(read_indices, box, box[2:]))
    classes = [SegmentClass(v, names.get(v, str(v)), (0, 0, 0)) for v in indices_by_value if v]
    return sorted(counter.build_rows(classes, mpp or source.mpp), key=lambda row: row.value)


def read_mask_regions(path: Path, mask_path: Path) -> list[Region]:
    """Read the annotations in `path`, with QuPath's origin on the slide that a mask came from."""
    with open_label_mask(mask_path)[0] as source:
        return [annotation.region for annotation in read_annotations(path, source)]


def find_masks(paths: Iterable[Path]) -> list[Path]:
    """List the masks at or under `paths`. In an output directory, only its masks count."""
    masks = []
    for path in paths:
        images = find_images([path])
        masks += [
            candidate for candidate in images if candidate.name.endswith(OUTPUT_SUFFIXES[0])
        ] or images
    if not masks:
        raise CbirError("There are no masks at or under the given paths.")
    return list(dict.fromkeys(masks))
