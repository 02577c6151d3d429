"""Segmenting many files into an output directory, resumably."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import astuple, dataclass
from hashlib import sha256
from os import PathLike, fsencode
from pathlib import Path
from threading import Event

import msgspec
import numpy as np

from ..annotations.classes import replace_surrogates
from ..concurrency import (
    ProgressCallback,
    ignore_progress,
    map_ordered,
    raise_if_cancelled,
    validate_callbacks,
)
from ..errors import CancelledError, CbirError, OutputExistsError
from ..file_output import (
    StrPath,
    check_output_path,
    create_directory,
    write_csv,
)
from ..images.discovery import find_images
from ..images.loader import open_image
from ..images.source import ImageSource
from ..store.file_identity import compute_fingerprint
from ..validation import check_type, coerce_number, coerce_path, coerce_to_list
from .batch_records import (
    OUTPUT_SUFFIXES,
    RECORD_DIRECTORY,
    FileResult,
    Record,
    assign_stems,
    list_outputs,
    read_records,
    write_record,
)
from .export import export_segmentation
from .measurements import AREA_COLUMNS
from .model_file import compute_segmenter_digest
from .segmenter import Segmenter
from .stroke_input import to_strokes
from .strokes import StrokesLike

TABLE_NAME = "areas.csv"
_MAX_PENDING_JOBS = 256  # enough to keep a cluster busy

type ImageLoader = Callable[[Path], tuple[ImageSource, StrokesLike | None]]


@dataclass(frozen=True)
class BatchReport:
    """The outcome of `segment_files`.

    Attributes
    ----------
    results
        One result per image, by path.
    table_path
        The CSV table of the areas of every image that this segmenter finished in the directory.
    """

    results: list[FileResult]
    table_path: Path


@dataclass(frozen=True)
class _FileJob:
    """The picklable work on one file."""

    path: Path
    directory: Path
    stem: str
    previous: Record | None
    segmenter: Segmenter
    segmenter_digest: str
    mpp: float | None
    plane: int | None
    load_image: ImageLoader | None
    overwrite: bool

    def run_job(
        self, progress: ProgressCallback = ignore_progress, stop: Event | None = None
    ) -> FileResult:
        """Segment the file unless its outputs are current. A failure is returned, not raised."""
        raise_if_cancelled(stop)
        try:
            return self._segment_file(progress, stop)
        except CancelledError:
            raise
        except (CbirError, OSError, MemoryError) as error:
            message = replace_surrogates(str(error) or "Out of memory.")
            # A record claims the outputs beside it, which are those of another run if they exist.
            if not any(path.exists() for path in list_outputs(self.directory, self.stem)):
                write_record(self.directory, self.stem, self._create_record("", "", message))
            return FileResult(self.path, "failed", message)

    def _create_record(self, input_key: str, edit_digest: str, error: str) -> Record:
        return Record(
            encoded_path=fsencode(self.path),
            segmenter_digest=self.segmenter_digest,
            input_key=input_key,
            edit_digest=edit_digest,
            error=error,
        )

    def _segment_file(self, progress: ProgressCallback, stop: Event | None) -> FileResult:
        if self.load_image is None:
            source, strokes = open_image(self.path, self.plane), None
        else:
            source, strokes = self.load_image(self.path)
        with source:
            source = source.replace(mpp=source.mpp or self.mpp)
            input_key = f"{compute_fingerprint(self.path)} {source.plane} {source.mpp}"
            edits = sha256(to_strokes(strokes, source.shape).serialize_content())
            if source.tissue_mask is not None:
                edits.update(np.packbits(source.tissue_mask).tobytes())
            outputs, previous = list_outputs(self.directory, self.stem), self.previous
            key = (self.segmenter_digest, input_key)
            if previous and (previous.segmenter_digest, previous.input_key) == key:
                is_current = previous.error is None and previous.edit_digest == edits.hexdigest()
                if is_current and all(path.exists() for path in outputs):
                    return previous.to_result(self.directory, self.stem, "resumed")
            elif not self.overwrite and (existing := [path for path in outputs if path.exists()]):
                raise OutputExistsError(
                    f"{existing[0]} exists, and is not from this segmenter and this version of the "
                    "image. Choose another directory, or overwrite it (--overwrite)."
                )
            segmentation = self.segmenter.segment(source, strokes, stop=stop)
            record = self._create_record(input_key, edits.hexdigest(), "Interrupted.")
            write_record(self.directory, self.stem, record)
            areas = export_segmentation(segmentation, outputs, progress, stop)
        record = msgspec.structs.replace(
            record,
            error=None,
            areas=tuple(areas),
            unfamiliar_fraction=segmentation.unfamiliar_fraction,
            warnings=tuple(map(replace_surrogates, source.warnings)),
        )
        write_record(self.directory, self.stem, record)
        return record.to_result(self.directory, self.stem, "segmented")


def segment_files(
    segmenter: Segmenter,
    paths: StrPath | Iterable[StrPath],
    output_directory: StrPath,
    *,
    mpp: float | None = None,
    plane: int | None = None,
    load_image: ImageLoader | None = None,
    on_result: Callable[[FileResult], object] | None = None,
    executor: Executor | None = None,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
    stop: Event | None = None,
) -> BatchReport:
    """Write a mask, outlines and a preview for each image, and one table of areas.

    A file that fails does not stop the others. Running it again skips the files that are finished.

    Parameters
    ----------
    segmenter
        The model.
    paths
        Files and directories. The outputs of earlier batches among them are ignored.
    output_directory
        Created if missing.
    mpp
        Micrometres per pixel of the images that state none.
    plane
        The index of the plane to use in each file, for stacks.
    load_image
        Opens a path, instead of `open_image`, and gives its own strokes or None. An image whose
        strokes or tissue mask changed is segmented again.
    on_result
        Called after each file.
    executor
        Runs one job per file, such as `cluster_executor`'s, whose workers must see the same paths.
        By default, the files are processed in turn, each on all threads.
    overwrite
        Whether to replace outputs that came from another segmenter, or from a changed image.
    progress, stop
        A callback that counts files, and an event that raises `CancelledError` when set.

    Returns
    -------
    BatchReport
        The result of each file.
    """
    check_type("segmenter", segmenter, Segmenter, "Use train_segmenter or load_segmenter.")
    report_progress = validate_callbacks(progress, stop)
    mpp = None if mpp is None else coerce_number("mpp", mpp, 1e-6)
    directory = coerce_path("output_directory", output_directory)
    files = find_images(coerce_to_list("paths", paths, (str, PathLike)))
    files = [path for path in files if not path.name.endswith(OUTPUT_SUFFIXES)]
    if not files:
        raise CbirError("There are no images at or under the given paths.")
    table_path = directory / TABLE_NAME
    if directory.is_dir() and not (directory / RECORD_DIRECTORY).is_dir():
        check_output_path(table_path, overwrite)
    create_directory(directory / RECORD_DIRECTORY)
    records, digest = read_records(directory), compute_segmenter_digest(segmenter)
    settings = segmenter, digest, mpp, plane, load_image, overwrite
    jobs = [
        _FileJob(path, directory, stem, records.get(stem), *settings)
        for path, stem in zip(files, assign_stems(files, records), strict=True)
    ]
    results: list[FileResult] = []

    def run_locally(job: _FileJob) -> FileResult:
        def report_file_progress(completed: float, total: float, _: str) -> None:
            report_progress(len(results) + completed / total, len(jobs), job.path.name)

        report_file_progress(0, 1, "")
        return job.run_job(report_file_progress, stop)

    outcomes = (
        map(run_locally, jobs)
        if executor is None
        else map_ordered(_FileJob.run_job, jobs, executor, _MAX_PENDING_JOBS, stop)
    )
    try:
        for result in outcomes:
            results.append(result)
            report_progress(len(results), len(jobs), result.path.name)
            if on_result is not None:
                on_result(result)
    finally:
        failed = {result.path for result in results if result.status == "failed"}
        _write_table(table_path, digest, failed)
    return BatchReport(results, table_path)


def _write_table(path: Path, segmenter_digest: str, failed: set[Path]) -> None:
    """Tabulate this segmenter's finished records. Without any, an existing table is kept."""
    rows = [
        (replace_surrogates(str(record.path)), *astuple(area), record.unfamiliar_fraction)
        for record in sorted(read_records(path.parent).values(), key=lambda record: record.path)
        if record.segmenter_digest == segmenter_digest and record.path not in failed
        for area in record.areas
    ]
    if rows or not path.exists():
        write_csv(path, ("image", *AREA_COLUMNS, "unfamiliar_fraction"), rows, overwrite=True)
