"""The workers' stage of indexing, from files to signatures. It may run in another process."""

import io
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from math import ceil
from pathlib import Path
from threading import Event
from typing import NamedTuple

import numpy as np
from PIL import Image

from ...annotations.tissue_corrections import decode_mask
from ...errors import CbirError, ChangedFileError
from ...images.loader import open_planes
from ...images.region_sampling import expand_small_region
from ...images.regions import Region
from ...images.sample import Box
from ...images.source import ImageSource
from ...images.tile_reading import read_tile_strips
from ...images.tiling import Boxes, compute_tile_boxes
from ..file_identity import compute_identity
from ..sample_extraction import (
    DEFAULT_TILE_SIZE,
    AnatomicalContext,
    compute_signatures,
    extract_samples,
    needs_tiles,
)
from ..settings import Settings
from .jobs import Calibration, ExtractedFile, ExtractedItem, IndexingJob, RegionJob

NO_TISSUE_MESSAGE = "No tissue was found. To add the image whole all the same, use --tile 0."

_OVERVIEW_SIZE = 256  # pixels
_LARGE_OVERVIEW_SIZE = 1024  # for tiled and for unsaved images


class _PlaneReference(NamedTuple):
    """What another process needs to reopen a plane. The fingerprint invalidates its cache."""

    path: Path
    plane: int
    fingerprint: str
    mpp: float | None
    kind: str


@dataclass(frozen=True)
class TileJob:
    """Tiles of one plane whose signatures are yet to be computed. Unpickling reopens the file."""

    source: ImageSource
    fingerprint: str
    plane: int
    settings: Settings
    tile_size: int
    boxes: Boxes

    def __reduce__(self) -> tuple[Callable[..., TileJob], tuple[object, ...]]:
        source = self.source
        assert source.path is not None, "An unsaved image is indexed in the calling process."
        reference = _PlaneReference(
            source.path, self.plane, self.fingerprint, source.mpp, source.kind
        )
        return _restore_tile_job, (reference, self.settings, self.tile_size, self.boxes)


class TileResult(NamedTuple):
    """The boxes of the decodable tiles, their concatenated packed signatures, and any warnings."""

    boxes: list[Box]
    signatures: bytes
    warnings: list[str]


def extract_file(
    job: IndexingJob, stop: Event | None = None
) -> tuple[ExtractedFile, list[TileJob]]:
    """Compute the signatures of a file's whole images and regions, and list its tiles."""
    identity = job.identity or compute_identity(job.image, stop)
    sources = open_planes(job.image) if isinstance(job.image, Path) else [job.image]
    if any(region_job.plane >= len(sources) for region_job in job.regions):
        raise ChangedFileError(
            "A stored region lies on a plane that the file no longer has. Remove that region."
        )
    calibration = job.calibration
    if calibration.cell_mpp is None and calibration.explicit_mpp in {s.mpp for s in sources}:
        calibration = replace(calibration, explicit_mpp=None)  # It only repeats the header.
    first = sources[0]
    settings = job.settings.resolve_from_image(
        _calibrate_plane(first, 0, calibration), job.ignore_scale
    )
    columns = {
        "name": first.name or "image",
        "own_mpp": first.mpp,
        "explicit_mpp": calibration.explicit_mpp,
        "table_mpp": calibration.cell_mpp,
        "whole": job.whole,
        "requested_tile": job.tile,
    }
    extracted = ExtractedFile(settings, identity, columns, first.patient_digest)
    required_planes = {region_job.plane for region_job in job.regions} | set(job.contexts)
    tile_jobs: list[TileJob] = []
    for plane, source in enumerate(sources):
        if job.whole or plane in required_planes:
            with source:
                calibrated = _calibrate_plane(source, plane, calibration)
                tile_jobs += _extract_plane(extracted, job, calibrated, plane)
                extracted.warnings += calibrated.warnings
    if job.whole and not tile_jobs and all(item.region_job for item in extracted.items):
        raise CbirError(NO_TISSUE_MESSAGE)
    return extracted, tile_jobs


def extract_tiles(job: TileJob) -> TileResult:
    """Compute the signatures of a batch of tiles, omitting those that cannot be decoded."""
    boxes, signatures = [], []
    compute_strip_signatures = job.settings.extractor.compute_window_signatures
    for strip in read_tile_strips(job.source, job.boxes, job.tile_size):
        if strip.has_valid_pixels:
            boxes += strip.boxes
            signatures.append(
                compute_strip_signatures(strip.patch, strip.corners, strip.tile_shape)
            )
    packed = job.settings.pack_signatures(np.vstack(signatures)) if boxes else b""
    return TileResult(boxes, packed, list(job.source.warnings))


def _calibrate_plane(source: ImageSource, plane: int, calibration: Calibration) -> ImageSource:
    mpp = calibration.plane_mpps.get(plane) or calibration.explicit_mpp or source.mpp
    return source.replace(mpp=mpp or calibration.default_mpp)


def _extract_plane(
    extracted: ExtractedFile, job: IndexingJob, original: ImageSource, plane: int
) -> list[TileJob]:
    """Add a plane's row and items to `extracted`, and return its tile job, if it has one."""
    settings, columns = extracted.settings, extracted.columns
    source, scale = settings.conform_image(original, job.ignore_scale)
    tile_size = DEFAULT_TILE_SIZE if job.tile is None and needs_tiles(source, scale) else job.tile
    working_size = ceil(max(source.shape) / scale)
    window_size = min(working_size, tile_size or working_size)
    context = job.contexts.get(plane, AnatomicalContext())

    def compute_packed_signature(region: Region | None) -> bytes:
        extractor = settings.extractor
        samples = extract_samples(extractor, source, region, scale, window_size, context)
        return settings.pack_signatures(compute_signatures(extractor, samples).mean(axis=0))

    tile_jobs = []
    if job.whole and working_size == window_size:
        signature = compute_packed_signature(None)
        if plane in job.tissue_masks.stored:  # A later rebuild may tile the plane again.
            extracted.tissue_masks[plane] = job.tissue_masks.stored[plane]
        extracted.items.append(ExtractedItem(plane, (0, 0, *source.shape), signature))
    elif job.whole:
        masked = source
        if (mask := job.tissue_masks.select_mask(original, plane)) is not None:
            masked = source.replace(tissue_mask=decode_mask(mask))
            extracted.tissue_masks[plane] = mask
        if len(boxes := compute_tile_boxes(masked, scale, window_size)):
            fingerprint = extracted.identity.fingerprint
            tile_jobs.append(TileJob(source, fingerprint, plane, settings, window_size, boxes))
    for region_job in job.regions:
        if region_job.plane == plane:
            box = _compute_region_box(region_job, source, scale)
            signature = compute_packed_signature(region_job.region)
            extracted.items.append(ExtractedItem(plane, box, signature, region_job))
    columns.setdefault("mpp", source.mpp)
    columns["tile"] = columns.get("tile") or tile_size
    columns["side"] = max(columns.get("side", 1), window_size)
    is_large = working_size > window_size or job.path is None
    overview = _encode_overview(source, _LARGE_OVERVIEW_SIZE if is_large else _OVERVIEW_SIZE)
    height, width = source.shape
    extracted.planes.append(
        {"plane": plane, "height": height, "width": width, "mpp": source.mpp, "overview": overview}
        | context.to_columns()
    )
    return tile_jobs


def _compute_region_box(region_job: RegionJob, source: ImageSource, scale: float) -> Box:
    try:
        return expand_small_region(region_job.region, source, scale).box
    except CbirError as error:
        if region_job.stored_item_id is None:
            raise
        raise ChangedFileError(
            f"The file has changed, and its stored region at {region_job.region.box} now lies off "
            "it. Nothing was replaced. Restore the file, or remove that region."
        ) from error


def _encode_overview(source: ImageSource, max_size: int) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(source.render_thumbnail(max_size=max_size)).save(buffer, "JPEG", quality=80)
    return buffer.getvalue()


def _restore_tile_job(
    reference: _PlaneReference, settings: Settings, tile_size: int, boxes: Boxes
) -> TileJob:
    source = _reopen_plane(reference)
    return TileJob(source, reference.fingerprint, reference.plane, settings, tile_size, boxes)


@lru_cache(maxsize=2)
def _reopen_plane(reference: _PlaneReference) -> ImageSource:
    source = open_planes(reference.path)[reference.plane]
    return replace(source, mpp=reference.mpp, kind=reference.kind)
