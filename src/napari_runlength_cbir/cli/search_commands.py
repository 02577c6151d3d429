"""The commands that search a store and evaluate its searches."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ..errors import EmptyStoreError
from .options import (
    Box,
    IgnoreScale,
    Image,
    Json,
    Mpp,
    Overwrite,
    Plane,
    Regions,
    StorePath,
    check_outputs,
    open_existing_store,
    open_query_image,
    parse_assignments,
    stage_outputs,
)
from .terminal import print_hits, print_json, print_line, print_table, print_warning, show_progress

Top = Annotated[int, Option(metavar="N", help="The number of hits.")]
Csv = Annotated[Path | None, Option(metavar="OUT.csv", help="Also write a table.")]


def _repeat_option(metavar: str, help_text: str) -> object:
    return Option(metavar=metavar, help=f"{help_text} May be repeated.")


def query_store(
    image: Image,
    store_path: StorePath = None,
    top: Top = 10,
    box: Box = None,
    regions: Regions = None,
    mask: Annotated[
        Path | None, Option(metavar="FILE", help="Search for the region where this is nonzero.")
    ] = None,
    plane: Plane = None,
    mpp: Mpp = None,
    ignore_scale: IgnoreScale = False,
    ranking: Annotated[
        str, Option(metavar="NAME", help="appearance, labels, selected, tree, customized, weighted")
    ] = "appearance",
    label: Annotated[list[str] | None, _repeat_option("TEXT", "Only hits of this label.")] = None,
    case: Annotated[list[str] | None, _repeat_option("TEXT", "Only hits of this case.")] = None,
    exclude_case: Annotated[
        list[str] | None, _repeat_option("TEXT", "No hits of this case.")
    ] = None,
    exclude_own: Annotated[bool, Option("--exclude-own", help="No hits in this image.")] = False,
    per_file: Annotated[
        int | None, Option(metavar="N", help="The maximum number of hits in one file.")
    ] = None,
    within: Annotated[float | None, Option(metavar="X", help="The maximum distance.")] = None,
    relevant: Annotated[list[int] | None, _repeat_option("ID", "A relevant hit.")] = None,
    irrelevant: Annotated[list[int] | None, _repeat_option("ID", "An irrelevant hit.")] = None,
    feedback: Annotated[
        str | None, Option(metavar="NAME", help="kernel (default), rocchio, mars, pfrl or rfdt.")
    ] = None,
    csv: Csv = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """List the stored items that most resemble an image or its regions."""
    with open_existing_store(store_path) as store:
        check_outputs(overwrite, csv, reading=[store.path, image, mask, regions])
        if not len(store):
            raise EmptyStoreError(f"The store {store.path} is empty. Index some images first.")
        options: dict[str, Any] = {
            "mpp": mpp,
            "ranking": ranking,
            "label": label,
            "case": case,
            "exclude_case": exclude_case,
            "exclude_own": exclude_own,
            "per_file": per_file,
            "within": within,
            "relevant": store.items(relevant or []),
            "irrelevant": store.items(irrelevant or []),
            "feedback": feedback,
        }
        with open_query_image(image, plane, box, regions, mask) as (source, query_regions):
            hits = store.query(
                source, top, regions=query_regions, ignore_scale=ignore_scale, **options
            )
        for name in label or ():
            if name not in store.get_catalog().labels.names:
                print_warning(f"The store has no label {name!r}.")
        for name in [*(case or ()), *(exclude_case or ())]:
            if name not in store.get_catalog().cases.names:
                print_warning(f"The store has no case {name!r}.")
        if csv:
            from ..store.hit_export import export_hits

            boxes = [region.box for region in query_regions]
            export_hits(
                csv, hits, store, overwrite=overwrite, query=image, regions=boxes, **options
            )
    if not hits:
        print_warning("No item passes the filters.")
    if as_json:
        print_json([hit.to_dict() for hit in hits])
    elif hits:
        print_hits(hits)


def evaluate_store(
    store_path: StorePath = None,
    top: Top = 10,
    method: Annotated[list[str] | None, _repeat_option("M", "Compare this method.")] = None,
    ranking: Annotated[list[str] | None, _repeat_option("NAME", "Compare this ranking.")] = None,
    merge: Annotated[
        list[str] | None, _repeat_option("OLD=NEW", "Score one label as another.")
    ] = None,
    leave_out: Annotated[
        str, Option(metavar="UNIT", help="Exclude the query's case, file or item.")
    ] = "case",
    queries: Annotated[int | None, Option(metavar="N", help="Sample this many queries.")] = None,
    rounds: Annotated[int, Option(metavar="N", help="Rounds of relevance feedback.")] = 0,
    csv: Csv = None,
    html: Annotated[Path | None, Option(metavar="OUT.html", help="Write a full report.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Measure how often a store's hits have the query's label."""
    from ..evaluation.store_evaluation import evaluate

    merged_labels = defaultdict(list)
    for old_label, new_label in parse_assignments(merge).items():
        merged_labels[new_label].append(old_label)
    with open_existing_store(store_path) as store, show_progress() as progress:
        check_outputs(overwrite, csv, html, reading=[store.path])
        evaluation = evaluate(
            store,
            top,
            methods=method,
            rankings=ranking or [],
            merge=merged_labels,
            leave_out=leave_out,
            queries=queries,
            rounds=rounds,
            progress=progress,
        )
        with stage_outputs(overwrite, csv, html) as (csv_path, html_path):
            if csv_path:
                evaluation.to_csv(csv_path)
            if html_path:
                evaluation.to_html(html_path, progress=progress)
    for warning in evaluation.notes:
        print_warning(warning)
    if as_json:
        print_json(evaluation.to_dict())
        return
    for table in evaluation.tables():
        print_line(table.title)
        print_table(table.header, table.rows)
        print_line("")
