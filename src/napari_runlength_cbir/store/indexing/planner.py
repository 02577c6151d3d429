"""Reducing a job to what the store lacks, while keeping the options of a stored file."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event

from ...images.loader import open_planes
from ...images.regions import Region
from ..database import Database
from ..file_identity import FileIdentity, compute_identity, verify_contents
from ..file_locations import find_file_by_path, find_unsaved_image
from ..item_rows import read_contexts, read_plane_pixel_sizes, read_region_rows
from ..rows import Row
from ..sample_extraction import AnatomicalContext
from ..tissue_masks import read_tissue_masks
from .jobs import Calibration, IndexingJob, RegionJob


@dataclass(frozen=True)
class IndexingPlan:
    """A job that is reduced to what the store lacks.

    Attributes
    ----------
    file_id
        The stored file, if there is one.
    unchanged_regions
        Requested regions that are already stored, and need at most their labels updated.
    is_replaced
        The stored file's contents have changed.
    accepts_arguments
        The `label` and `case` arguments may fill the blanks of the stored file.
    ignored_arguments
        The names of the arguments that differ from the stored file's options.
    """

    job: IndexingJob
    file_id: int | None = None
    unchanged_regions: tuple[RegionJob, ...] = ()
    is_replaced: bool = False
    accepts_arguments: bool = True
    ignored_arguments: tuple[str, ...] = ()

    @property
    def needs_extraction(self) -> bool:
        """Whether any pixels have to be read."""
        return bool(self.job.whole or self.job.regions or self.job.contexts)


def plan_job(database: Database, job: IndexingJob, stop: Event | None) -> IndexingPlan:
    """Drop what is already stored from a job, and add the items that have become outdated."""
    identity: FileIdentity | None
    if job.path is None:
        job = replace(job, identity=(identity := compute_identity(job.image)))
        with database.read() as db:
            row = find_unsaved_image(db, identity)
    else:
        with database.read() as db:
            row = find_file_by_path(db, job.path, database.directory)
        identity = None if row is None else verify_contents(job.path, row, stop)
    if row is None:
        return IndexingPlan(job)
    plan = _apply_stored_options(job, row, identity)
    job = plan.job
    may_change_mask = job.is_only_file and (
        job.tissue_masks.explicit or job.tissue_masks.corrections
    )
    if not plan.is_replaced and (job.recompute or plan.needs_extraction or may_change_mask):
        with database.read() as db:
            masks = replace(job.tissue_masks, stored=read_tissue_masks(db, row["id"]))
        job = replace(job, tissue_masks=masks)
        if may_change_mask and row["tile"] and not job.recompute:
            job = replace(job, recompute=_has_changed_mask(job))
    if not (job.recompute or plan.needs_extraction):
        return plan

    with database.read() as db:
        region_rows = read_region_rows(db, row["id"])
        contexts = read_contexts(db, row["id"])
        plane_mpps = read_plane_pixel_sizes(db, row["id"])
        statement = "SELECT count(*) FROM items WHERE file_id = ?"
        item_count = db.execute(statement, [row["id"]]).fetchone()[0]
    if not job.recompute:
        job = replace(job, calibration=replace(job.calibration, plane_mpps=plane_mpps))
    recompute = job.recompute or any(
        context.to_columns() != contexts.get(plane, AnatomicalContext()).to_columns()
        for plane, context in job.contexts.items()
    )
    regions, unchanged_regions = _match_regions(job, region_rows, recompute)
    # A stack that has lost one plane is not `whole`, but its other planes are still items.
    whole = job.whole or (recompute and (bool(row["whole"]) or item_count > len(region_rows)))
    contexts = {**contexts, **job.contexts} if whole or regions or recompute else {}
    job = replace(job, whole=whole, regions=regions, contexts=contexts, recompute=recompute)
    return replace(plan, job=job, unchanged_regions=tuple(unchanged_regions))


def _apply_stored_options(
    job: IndexingJob, row: Row, identity: FileIdentity | None
) -> IndexingPlan:
    """Replace the arguments, which are for new files, by the options of the stored file."""
    is_replaced = identity is None
    accepts_arguments = job.is_only_file or (job.whole and not row["whole"])
    calibration = _resolve_calibration(job, row, is_replaced)
    old_mpp = row["explicit_mpp"] or row["own_mpp"] or row["mpp"]
    new_mpp = calibration.explicit_mpp or row["own_mpp"] or calibration.default_mpp
    is_calibrated = job.settings.resolution is not None
    changes_tile = job.tile is not None and (job.tile or None) != (row["tile"] or None)
    ignored_arguments = ["tile"] if changes_tile and not accepts_arguments else []
    requested = job.calibration
    if is_calibrated:
        requested_mpp = requested.explicit_mpp if requested.cell_mpp is None else None
        if requested_mpp is None and row["own_mpp"] is None and calibration.explicit_mpp is None:
            requested_mpp = requested.default_mpp
        is_ignored = requested_mpp not in (None, new_mpp) and not (
            is_replaced and _read_header_mpp(job)
        )
    else:  # A pixel size is recorded for `rebuild`, but has no effect yet.
        is_ignored = row["own_mpp"] is None and requested.default_mpp is not None
    ignored_arguments += ["mpp"] if is_ignored else []
    job = replace(
        job,
        whole=job.whole and not row["whole"],
        identity=identity,
        calibration=calibration,
        tile=job.tile if job.tile is not None and accepts_arguments else row["requested_tile"],
        ignore_scale=job.ignore_scale or not is_replaced or old_mpp is not None,
        recompute=job.recompute
        or is_replaced
        or (changes_tile and accepts_arguments)
        or (is_calibrated and new_mpp != old_mpp),
    )
    return IndexingPlan(
        job, row["id"], (), is_replaced, accepts_arguments, tuple(ignored_arguments)
    )


def _resolve_calibration(job: IndexingJob, row: Row, is_replaced: bool) -> Calibration:
    """Keep the stored pixel size unless an edit, a changed cell or a new header replaces it."""
    requested = job.calibration
    explicit_mpp, cell_mpp = row["explicit_mpp"], row["table_mpp"]
    if is_replaced and explicit_mpp is not None and _read_header_mpp(job) != row["own_mpp"]:
        explicit_mpp = cell_mpp = None  # It corrected a header that no longer exists.
    if requested.is_edit or (is_replaced and explicit_mpp is None):
        explicit_mpp = requested.explicit_mpp
    if requested.has_cell and requested.cell_mpp != cell_mpp:
        if requested.cell_mpp is not None or explicit_mpp == cell_mpp:
            explicit_mpp = requested.cell_mpp
        cell_mpp = requested.cell_mpp
    stored_mpp = None if is_replaced and row["own_mpp"] is not None else row["mpp"]
    return Calibration(explicit_mpp, stored_mpp or requested.default_mpp, cell_mpp=cell_mpp)


def _has_changed_mask(job: IndexingJob) -> bool:
    """Return whether any plane would get another tissue mask than it was indexed with."""
    masks = job.tissue_masks
    sources = open_planes(job.image) if isinstance(job.image, Path) else [job.image]
    for plane, source in enumerate(sources):
        with source:
            if masks.select_mask(source, plane) != masks.stored.get(plane):
                return True
    return False


def _read_header_mpp(job: IndexingJob) -> float | None:
    with open_planes(job.display_path)[0] as source:
        return source.mpp


def _match_regions(
    job: IndexingJob, rows: list[Row], recompute: bool
) -> tuple[list[RegionJob], list[RegionJob]]:
    """Return the regions to extract, and the requested ones that are already up to date.

    A requested region matches a stored one that has the same mask file or the same outline.
    """
    unmatched = {row["item_id"]: row for row in rows}
    rows_by_key: dict[object, list[Row]] = defaultdict(list)
    for row in rows:
        rows_by_key[row["plane"], row["outline"]].append(row)
        if row["mask"] is not None:
            rows_by_key[row["mask"]].append(row)
    outdated: list[RegionJob] = []
    unchanged: list[RegionJob] = []
    for region_job in job.regions:
        outline = region_job.region.to_bytes()
        candidates = rows_by_key[region_job.mask] + rows_by_key[region_job.plane, outline]
        match = next((row for row in candidates if row["item_id"] in unmatched), None)
        if match is None:
            outdated.append(region_job)
            continue
        del unmatched[match["item_id"]]
        is_current = not recompute and match["outline"] == outline
        matched_job = replace(region_job, stored_item_id=match["item_id"])
        (unchanged if is_current else outdated).append(matched_job)
    if recompute:
        outdated += [
            RegionJob(row["plane"], Region.from_bytes(row["outline"]), {}, row["mask"], item_id)
            for item_id, row in unmatched.items()
        ]
    return outdated, unchanged
