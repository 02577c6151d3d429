"""The public methods that add images and regions to a store."""

from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from threading import Event
from typing import Literal

from ...annotations.annotation import Annotation
from ...annotations.database import AnnotationDatabase
from ...concurrency import ProgressCallback, validate_callbacks
from ...errors import ArgumentError, CancelledError
from ...file_output import StrPath
from ...images.loader import ImageLike, open_image_source
from ...images.regions import Region
from ...validation import coerce_path
from ..label_matching import LabelMatches, match_label_table
from ..lock_waits import monitor_lock_waits
from ..query_builder import find_stored_image, get_plane_index
from ..relocation import list_stored_paths, reconcile_added_paths
from ..report import AddReport
from ..session import StoreSession
from .batch_writer import run_indexing
from .job_builder import (
    check_executor,
    coerce_paths,
    find_distinct_images,
    make_file_jobs,
    make_image_job,
    make_job_template,
    make_region_jobs,
    update_context,
)
from .jobs import IndexingJob
from .mask_selection import TissueMasks, load_tissue_masks
from .table_rows import apply_table_rows


@dataclass(frozen=True)
class StoreIndexer:
    """The part of `Store` that adds images and regions. Adding never overwrites."""

    session: StoreSession

    def add(
        self,
        paths: StrPath | Iterable[StrPath],
        labels: StrPath | None = None,
        *,
        encoding: str | None = None,
        folder_labels: bool = False,
        folder_cases: bool = False,
        label: str | None = None,
        case: str | None = None,
        mpp: float | None = None,
        ignore_scale: bool = False,
        tile: int | None = None,
        annotations: AnnotationDatabase | None = None,
        executor: Executor | None = None,
        progress: ProgressCallback | None = None,
        stop: Event | None = None,
    ) -> AddReport:
        """Index files. Unchanged ones are skipped, changed ones reindexed, moved ones relinked.

        Parameters
        ----------
        paths
            Files, and directories to search recursively.
        labels, encoding
            A table with a path column and any of label, case, mpp, mask and category; and its
            codec, if that is not UTF-8, or UTF-16 with a byte order mark.
        folder_labels, folder_cases
            Take a missing label, or case, from the name of each file's directory. With both, the
            layout is label/case/file.
        label, case
            For the new files that the table and the directory names leave without one.
        mpp
            Micrometres per pixel of the new files whose header has none.
        ignore_scale
            Accept calibrated images in an uncalibrated store.
        tile
            The tile size of new files in working pixels, or 0 for no tiling. By default, slides
            and images with a side above 2,048 px get tiles of 128.
        annotations
            Its corrected tissue masks select the tiles. By default, the viewer's last database.
            A stored file gets a new correction if the call names that one file alone.
        executor
            Runs the workers. By default, the shared thread pool.
        progress, stop
            Called with (completed, total, description); once set, only finished files are kept.

        Returns
        -------
        AddReport
            The outcome for each file. A file that fails does not stop the others.
        """
        progress = validate_callbacks(progress, stop)
        table = None if labels is None else coerce_path("labels", labels)
        check_executor(executor)
        database, report = self.session.database, AddReport()
        named_paths = coerce_paths("paths", paths)
        files = find_distinct_images(named_paths)
        report.notes += [] if files else ["No images were found there."]
        try:
            with monitor_lock_waits(progress, stop):
                settings = self.session.read_settings()
                template = make_job_template(settings, label, case, mpp, ignore_scale, tile)
                template = replace(
                    template,
                    is_only_file=len(files) == 1 and files == named_paths,
                    tissue_masks=load_tissue_masks(annotations, report.notes),
                )
                report.notes += reconcile_added_paths(database, files, progress, stop)
                matches = LabelMatches({}, [], [])
                if table is not None:
                    matches = match_label_table(table, files, encoding, list_stored_paths(database))
                report.notes += matches.warnings
                report.unmatched_rows += matches.unmatched_rows
                masks = {row.mask_path for rows in matches.rows.values() for row in rows}
                images = [path for path in files if path not in masks]
                jobs = make_file_jobs(template, images, folder_labels, folder_cases)
                complete_job = partial(apply_table_rows, matches.rows) if matches.rows else None
                run_indexing(self.session, jobs, report, executor, progress, stop, complete_job)
        except CancelledError:
            report.cancelled = True
        return report

    def add_image(
        self,
        image: ImageLike,
        *,
        label: str | None = None,
        case: str | None = None,
        mpp: float | None = None,
        ignore_scale: bool = False,
        annotations: AnnotationDatabase | None = None,
        progress: ProgressCallback | None = None,
        stop: Event | None = None,
    ) -> AddReport:
        """Index one image. Unlike `add`, this raises if the image does not fit the store.

        Parameters
        ----------
        image
            If it has no file, the store keeps only its signatures and a small overview.
        label, case
            They fill a blank of a stored image, but never replace a value.
        mpp
            Micrometres per pixel of a new image. It overrides the header.
        ignore_scale, annotations, progress, stop
            As for `add`.

        Returns
        -------
        AddReport
            The image is in `added` or in `unchanged`.
        """
        progress = validate_callbacks(progress, stop)
        with monitor_lock_waits(progress, stop):
            template = make_job_template(
                self.session.read_settings(), label, case, mpp, ignore_scale
            )
            report = AddReport()
            template = replace(template, tissue_masks=load_tissue_masks(annotations, report.notes))
            return self._run_job(make_image_job(template, image), report, progress, stop)

    def add_regions(
        self,
        image: ImageLike,
        annotations: Annotation | Iterable[Annotation],
        *,
        case: str | None = None,
        mpp: float | None = None,
        ignore_scale: bool = False,
        relabel: bool = False,
        organ: Region | Literal[False] | None = None,
        landmarks: Region | Literal[False] | None = None,
        progress: ProgressCallback | None = None,
        stop: Event | None = None,
    ) -> AddReport:
        """Store labelled regions of an image. This raises if the image does not fit the store.

        Parameters
        ----------
        image, case, mpp, ignore_scale, progress, stop
            As for `add_image`.
        annotations
            The regions, in level-0 pixels, with their labels and categories.
        relabel
            Replace the label and category of a stored region that has the same outline. By
            default they are kept, and the report notes the difference.
        organ, landmarks
            For the ASSERT methods, such as a lung mask and its fissures. None keeps the stored
            outline, and False clears it.

        Returns
        -------
        AddReport
            The image is in `added` or in `unchanged`.
        """
        progress = validate_callbacks(progress, stop)
        with monitor_lock_waits(progress, stop):
            template = make_job_template(
                self.session.read_settings(), None, case, mpp, ignore_scale
            )
            with open_image_source(template.settings.interpret_channels(image)) as source:
                stored = find_stored_image(self.session.database, source)
            plane = get_plane_index(source)
            regions = make_region_jobs(annotations, plane, relabel)
            contexts = {}
            if organ is not None or landmarks is not None:
                contexts[plane] = update_context(stored.context, organ, landmarks)
            if not regions and not (contexts and stored.row):
                raise ArgumentError("There are no regions to add. Draw some first.")
            job = make_image_job(template, image if source.path is None else source)
            job = replace(
                job, whole=False, regions=regions, contexts=contexts, tissue_masks=TissueMasks()
            )
            return self._run_job(job, AddReport(), progress, stop)

    def _run_job(
        self, job: IndexingJob, report: AddReport, progress: ProgressCallback, stop: Event | None
    ) -> AddReport:
        try:
            if job.path is not None:
                database = self.session.database
                report.notes += reconcile_added_paths(database, [job.path], progress, stop)
            run_indexing(self.session, [job], report, None, progress, stop)
        except CancelledError:
            report.cancelled = True
        if report.failed:
            raise report.failed[0].error
        return report
