"""Applying a file's rows of a label table to its indexing job."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ...errors import CbirError
from ...images.loader import open_image, open_planes
from ...images.regions import Region
from ..label_rules import LabelAssignment
from ..label_table import LabelRow
from .jobs import IndexingJob, RegionJob

_MAX_HARD_MASK_VALUES = 16


def apply_table_rows(rows_by_file: dict[Path, list[LabelRow]], job: IndexingJob) -> IndexingJob:
    """Add the cells of a file's rows to its job. A row with a mask adds a region, not the image."""
    if (rows := rows_by_file.get(job.display_path)) is None:
        return job
    labels = dict(job.labels)
    labels["case_name"] = _add_cell(labels["case_name"], rows[0], "case")
    image_row = next((row for row in rows if row.mask is None), None)
    if image_row is not None:
        labels["label"] = _add_cell(labels["label"], image_row, "label")
    regions = [
        RegionJob(
            0,
            _read_image_mask(row.mask_path, job.display_path),
            {name: _add_cell(LabelAssignment(), row, name) for name in ("label", "category")},
            row.mask,
        )
        for row in rows
        if row.mask_path is not None
    ]
    mpp = rows[0].mpp
    calibration = replace(
        job.calibration,
        explicit_mpp=mpp,
        has_cell=mpp is not None or "mpp" in rows[0].cleared,
        cell_mpp=mpp,
    )
    return replace(
        job, whole=image_row is not None, regions=regions, labels=labels, calibration=calibration
    )


def read_mask(path: Path, shape: tuple[int, int]) -> Region:
    """Return the region that a mask file marks on an image of `shape` (H, W)."""
    try:
        with open_image(path) as source:
            values, is_valid = source.read_patch()
            max_value = source.value_range[1]
    except CbirError as error:
        raise CbirError(f"The mask cannot be read. {error}") from error
    if values.shape[:2] != shape:
        raise CbirError(f"The mask {path.name} is {values.shape[:2]}, but the image {shape}.")
    values = values.max(axis=2) if is_valid is None else np.where(is_valid, values.max(axis=2), 0)
    # A binary mask has intermediate values along its edge after resizing or JPEG compression.
    is_soft = values.max() == max_value and len(np.unique(values)) > _MAX_HARD_MASK_VALUES
    is_inside = values > (max_value / 2 if is_soft else 0)
    if not is_inside.any():
        raise CbirError(f"The mask {path.name} is empty.")
    return Region.from_mask(is_inside)


def _add_cell(assignment: LabelAssignment, row: LabelRow, field: str) -> LabelAssignment:
    cell = getattr(row, field)
    return replace(assignment, has_cell=cell is not None or field in row.cleared, cell=cell)


def _read_image_mask(mask_path: Path, image_path: Path) -> Region:
    image, *other_planes = open_planes(image_path)
    image.close()
    if other_planes:
        raise CbirError(f"The mask {mask_path.name} has one plane, but the image is a stack.")
    return read_mask(mask_path, image.shape)
