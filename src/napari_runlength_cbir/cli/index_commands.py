"""The commands that compute or copy signatures into a store."""

from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ..errors import StoreNotFoundError
from ..validation import coerce_path
from .options import (
    IgnoreScale,
    Json,
    Paths,
    StorePath,
    open_existing_store,
    parse_method_parameters,
)
from .terminal import print_json, print_line, print_warning, show_progress

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from ..store.report import AddReport
    from ..store.store import Store

_MAX_PRINTED_WARNINGS = 20  # A table of a whole archive has a row for each file not being added.
_MAX_FAILURES_PER_REASON = 10

MethodParameters = Annotated[
    list[str] | None, Option(metavar="NAME=VALUE", help="A parameter of the method, such as k=8.")
]
Tile = Annotated[
    int | None, Option(metavar="N", help="Cut images into tiles of this size; 0: never.")
]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Compute on this Dask cluster.")]
WorkerTimeout = Annotated[
    float, Option(metavar="SECONDS", help="How long to wait while the cluster has no worker.")
]


def index_images(
    paths: Paths,
    store_path: StorePath = None,
    labels: Annotated[
        Path | None,
        Option(metavar="TABLE", help="CSV, TSV or xlsx: path, label, case, mpp, mask, category."),
    ] = None,
    encoding: Annotated[
        str | None,
        Option(metavar="NAME", help="The table's code page, such as cp1252. Default: Unicode."),
    ] = None,
    directory_labels: Annotated[
        bool, Option("--folder-labels", help="Take each label from the directory's name.")
    ] = False,
    directory_cases: Annotated[
        bool, Option("--folder-cases", help="Take each case from it. With both: label/case/file.")
    ] = False,
    label: Annotated[str | None, Option(metavar="TEXT", help="For all other new files.")] = None,
    case: Annotated[str | None, Option(metavar="TEXT", help="For all other new files.")] = None,
    method: Annotated[
        str | None, Option(metavar="M", help="A new store's signature method. Default: multiscale.")
    ] = None,
    parameter: MethodParameters = None,
    resolution: Annotated[
        float | None, Option(metavar="X", help="A new store's working micrometres per pixel.")
    ] = None,
    tile: Tile = None,
    mpp: Annotated[
        float | None,
        Option(metavar="X", help="Micrometres per pixel of new files that state none."),
    ] = None,
    ignore_scale: IgnoreScale = False,
    scheduler: Scheduler = None,
    worker_timeout: WorkerTimeout = 60,
    as_json: Json = False,
) -> int:
    """Add images and slides to a store. Unchanged files are skipped."""
    from ..store.store import Store

    parameters = parse_method_parameters(parameter)
    with (
        _connect_to_cluster(scheduler, worker_timeout) as executor,
        Store(store_path, method, resolution, parameters=parameters) as store,
    ):
        with show_progress() as progress:
            report = store.add(
                paths,
                labels,
                encoding=encoding,
                folder_labels=directory_labels,
                folder_cases=directory_cases,
                label=label,
                case=case,
                mpp=mpp,
                ignore_scale=ignore_scale,
                tile=tile,
                executor=executor,
                progress=progress,
            )
        return _print_report(report, store, as_json) or not (report.added or report.unchanged)


def recalibrate_files(
    paths: Paths,
    mpp: Annotated[float, Option(metavar="X", help="Their correct micrometres per pixel.")],
    store_path: StorePath = None,
    as_json: Json = False,
) -> int:
    """Correct the pixel size of stored files, and recompute their signatures."""
    with open_existing_store(store_path) as store:
        with show_progress() as progress:
            report = store.recalibrate(paths, mpp, progress=progress)
        return _print_report(report, store, as_json)


def rebuild_store(
    store_path: StorePath = None,
    method: Annotated[str | None, Option(metavar="M", help="The new signature method.")] = None,
    parameter: MethodParameters = None,
    resolution: Annotated[
        float | None, Option(metavar="X", help="The new working micrometres per pixel.")
    ] = None,
    tile: Tile = None,
    mpp: Annotated[
        float | None, Option(metavar="X", help="Micrometres per pixel of files that have none.")
    ] = None,
    rekey: Annotated[
        bool, Option("--rekey", help="Recompute DICOM pseudonyms with your active key.")
    ] = False,
    scheduler: Scheduler = None,
    worker_timeout: WorkerTimeout = 60,
    as_json: Json = False,
) -> int:
    """Recompute a store from its images. Labels, cases and regions are kept."""
    parameters = parse_method_parameters(parameter) or None
    with (
        open_existing_store(store_path) as store,
        _connect_to_cluster(scheduler, worker_timeout) as executor,
    ):
        with show_progress() as progress:
            report = store.rebuild(
                method,
                resolution,
                parameters=parameters,
                mpp=mpp,
                tile=tile,
                rekey=rekey,
                executor=executor,
                progress=progress,
            )
        return _print_report(report, store, as_json)


def merge_stores(
    others: Annotated[list[Path], Argument(metavar="OTHER...", help="Stores to copy from.")],
    store_path: StorePath = None,
    as_json: Json = False,
) -> int:
    """Copy other stores of the same settings into a store, which may be new."""
    from ..store.store import Store

    for other in others:  # before the target store is created
        if not coerce_path("others", other).exists():
            raise StoreNotFoundError(f"There is no store at {other}. Check the path.")
    with Store(store_path) as store:
        with show_progress() as progress:
            report = store.merge(others, progress)
        return _print_report(report, store, as_json)


def _connect_to_cluster(
    address: str | None, worker_timeout: float
) -> AbstractContextManager[Executor | None]:
    from ..store.indexing.cluster import cluster_executor

    return nullcontext() if address is None else cluster_executor(address, worker_timeout)


def _print_report(report: AddReport, store: Store, as_json: bool) -> int:
    """Print the warnings, the failures and the summary, and return the exit status."""
    for warning in report.notes[:_MAX_PRINTED_WARNINGS]:
        print_warning(warning)
    if (omitted_count := len(report.notes) - _MAX_PRINTED_WARNINGS) > 0:
        print_warning(f"{omitted_count:,} more notes; --json lists them all.")
    counts_by_reason: Counter[str] = Counter()
    for failure in report.failed:
        counts_by_reason[failure.reason] += 1
        if counts_by_reason[failure.reason] <= _MAX_FAILURES_PER_REASON:
            print_warning(f"Failed: {failure.path}: {failure.reason}")
    for reason, count in counts_by_reason.items():
        if (omitted_count := count - _MAX_FAILURES_PER_REASON) > 0:
            print_warning(f"Failed: {omitted_count:,} more, which --json lists: {reason}")
    if as_json:
        print_json({**report.to_dict(), "store": store.path, "items": len(store)})
    else:
        print_line(f"{report.summary()} {store.path} holds {len(store):,} items.")
    return int(bool(report.failed))
