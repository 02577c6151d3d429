"""Validating the arguments of the methods that add images, and converting them to jobs."""

import os
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Literal

from ...annotations.annotation import Annotation
from ...annotations.tissue_corrections import encode_mask
from ...errors import ArgumentError
from ...file_output import StrPath
from ...images.discovery import find_images
from ...images.loader import ImageLike, to_image_source
from ...images.region_sampling import MIN_REGION_SIZE
from ...images.regions import Region
from ...limits import MAX_IMAGE_DIMENSION
from ...validation import check_type, coerce_path, coerce_to_list
from ..file_locations import make_link_resolver
from ..label_rules import LabelAssignment, normalize_text
from ..query_builder import get_plane_index
from ..sample_extraction import AnatomicalContext
from ..settings import Settings, validate_pixel_size
from .jobs import Calibration, IndexingJob, RegionJob

_REGION_HINT = "See Region.from_box, from_mask and from_geometry."


def coerce_paths(name: str, paths: StrPath | Iterable[StrPath]) -> list[Path]:
    """Convert the argument `name`, which is one path or several, to absolute paths."""
    hint = "Give files or directories. To index an array, use add_image."
    return [coerce_path(name, p) for p in coerce_to_list(name, paths, (str, os.PathLike), hint)]


def find_distinct_images(paths: list[Path]) -> list[Path]:
    """List the images at or under `paths`, once each even if linked directories lead to them."""
    resolve_links = make_link_resolver()
    return sorted({resolve_links(path): path for path in reversed(find_images(paths))}.values())


def check_executor(executor: Executor | None) -> None:
    """Reject an `executor` argument that cannot submit jobs."""
    if executor is not None and not hasattr(executor, "submit"):
        check_type("executor", executor, Executor)


def validate_tile_size(tile: int | None) -> int | None:
    """Return the `tile` argument as an int. None is passed through."""
    if tile is None:
        return None
    if not (
        isinstance(tile, Integral) and (tile == 0 or MIN_REGION_SIZE <= tile <= MAX_IMAGE_DIMENSION)
    ):
        raise ArgumentError(
            f"tile must be 0 or a whole number from {MIN_REGION_SIZE} to {MAX_IMAGE_DIMENSION:,}, "
            f"not {tile!r}."
        )
    return int(tile)


def make_job_template(
    settings: Settings,
    label: str | None,
    case: str | None,
    mpp: float | None,
    ignore_scale: bool,
    tile: int | None = None,
) -> IndexingJob:
    """Return a job that holds the validated arguments of `Store.add`, but no image yet."""
    return IndexingJob(
        Path(),
        settings,
        whole=True,
        labels={
            "label": LabelAssignment(argument=normalize_text(label, "label")),
            "case_name": LabelAssignment(argument=normalize_text(case, "case")),
        },
        calibration=Calibration(default_mpp=validate_pixel_size(mpp)),
        ignore_scale=bool(ignore_scale),
        tile=validate_tile_size(tile),
    )


def make_file_jobs(
    template: IndexingJob, paths: list[Path], directory_labels: bool, directory_cases: bool
) -> list[IndexingJob]:
    """Return a job for each path, with the label and case that its directory names give."""
    jobs = []
    for path in paths:
        labels = template.labels
        if directory_labels or directory_cases:
            label_directory = path.parent.parent if directory_cases else path.parent
            names = {
                "label": label_directory.name if directory_labels else None,
                "case_name": path.parent.name if directory_cases else None,
            }
            labels = {
                column: replace(labels[column], directory=normalize_text(name))
                for column, name in names.items()
            }
        jobs.append(replace(template, image=path, labels=labels))
    return jobs


def make_image_job(template: IndexingJob, image: ImageLike) -> IndexingJob:
    """Return the job for one image. Here, the `mpp` argument overrides the header."""
    mpp = template.calibration.default_mpp
    job = replace(template, is_only_file=True, calibration=Calibration(explicit_mpp=mpp))
    if isinstance(image, str | os.PathLike):
        # `add` would store the image under this path, so it is never stored twice.
        path = coerce_path("image", image)
        if len(paths := find_images([path])) != 1:
            raise ArgumentError(
                f"{path.name} is a directory of {len(paths):,} images. Use add for it."
            )
        return replace(job, image=paths[0])
    source = to_image_source(template.settings.interpret_channels(image))
    job = replace(job, image=source, calibration=Calibration(explicit_mpp=mpp or source.mpp))
    if source.tissue_mask is not None:
        masks = {get_plane_index(source): encode_mask(source.tissue_mask)}
        job = replace(job, tissue_masks=replace(job.tissue_masks, explicit=masks))
    return job if source.path is None else replace(job, image=coerce_path("image", source.path))


def make_region_jobs(
    annotations: Annotation | Iterable[Annotation], plane: int, relabel: bool
) -> list[RegionJob]:
    """Return a job for each annotation. With `relabel`, its labels replace stored ones."""
    hint = "Give each as Annotation(region, label)."
    jobs = []
    for annotation in coerce_to_list("annotations", annotations, Annotation, hint):
        check_type("An annotation's region", annotation.region, Region, _REGION_HINT)
        labels = {}
        for column in ("label", "category"):
            text = normalize_text(getattr(annotation, column), column)
            labels[column] = (
                LabelAssignment(edit=text) if relabel else LabelAssignment(argument=text)
            )
        jobs.append(RegionJob(plane, annotation.region, labels))
    return jobs


def update_context(
    stored: AnatomicalContext,
    organ: Region | Literal[False] | None,
    landmarks: Region | Literal[False] | None,
) -> AnatomicalContext:
    """Replace the outlines of `stored`. None keeps one, and False clears it."""
    for name, outline in (("organ", organ), ("landmarks", landmarks)):
        if outline is not None and outline is not False:
            check_type(name, outline, Region, _REGION_HINT)
    return AnatomicalContext(
        stored.organ if organ is None else organ or None,
        stored.landmarks if landmarks is None else landmarks or None,
    )
