"""Commands that analyse and curate a store as a whole."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import BadParameter, Option

from .options import (
    Json,
    Mpp,
    Overwrite,
    Plane,
    StorePath,
    check_outputs,
    open_existing_store,
    parse_assignments,
)
from .terminal import print_json, print_line, print_table, print_warning, show_progress

if TYPE_CHECKING:
    from ..archive.label_errors import SuspectLabel
    from ..store.items import Item
    from ..store.store import Store

Top = Annotated[int, Option(metavar="N", help="List at most this many.")]
ClusterCount = Annotated[int, Option("--clusters", metavar="N", help="The number of clusters.")]
_ITEM_HEADER = ("label", "case", "id", "y x height width", "path")


def audit_store(
    store: StorePath = None,
    output: Annotated[Path, Option(metavar="FILE.html", help="The report.")] = Path("audit.html"),
    top: Top = 50,
    cluster_count: ClusterCount = 8,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a report on class balance, clusters, duplicates, label errors and outliers."""
    from ..evaluation.reports import audit_report

    with open_existing_store(store) as opened, show_progress() as progress:
        audit = audit_report.audit_store(
            opened, output, top, cluster_count, overwrite=overwrite, progress=progress
        )
    for warning in audit.warnings:
        print_warning(warning)
    if as_json:
        print_json(audit.to_dict() | {"report": output})
    else:
        print_line(
            f"Wrote {output}. Groups of duplicates: {len(audit.duplicates):,}. "
            f"Suspect labels: {len(audit.label_errors):,}. Outliers: {len(audit.outliers):,}."
        )


def list_duplicates(
    store: StorePath = None,
    remove: Annotated[
        bool, Option("--remove", help="Remove redundant copies from the store, after asking.")
    ] = False,
    is_confirmed: Annotated[bool, Option("--yes", help="Confirm --remove in advance.")] = False,
    as_json: Json = False,
) -> None:
    """List the groups of items that are copies of each other."""
    from ..archive.duplicates import find_duplicates

    with open_existing_store(store) as opened:
        with show_progress() as progress:
            groups = find_duplicates(opened, progress=progress)
        if as_json:
            print_json({"duplicates": [group.to_dict() for group in groups]})
        else:
            rows = [
                [number, " ".join(["labels"] * g.spans_labels + ["cases"] * g.spans_cases), *cells]
                for number, g in enumerate(groups, 1)
                for cells in map(_format_item, g)
            ]
            print_table(["group", "spans", *_ITEM_HEADER], rows)
        if remove and (copies := [item for group in groups for item in group.redundant_items]):
            question = f"Remove {len(copies):,} copies from the store? The image files remain."
            if is_confirmed or _ask_question(f"{question} [y/N]") in ("y", "yes"):
                print_warning(f"Removed {opened.remove(copies):,} items.")
            else:
                print_warning("Nothing was removed.")


def list_label_errors(
    store: StorePath = None,
    top: Top = 50,
    per_file: Annotated[
        int | None, Option(metavar="N", help="At most this many from one file.")
    ] = None,
    review: Annotated[
        bool, Option("--review", help="Ask whether to accept each suggested label.")
    ] = False,
    as_json: Json = False,
) -> None:
    """List the items whose label is most likely wrong."""
    from ..archive.label_errors import find_label_errors

    with open_existing_store(store) as opened:
        with show_progress() as progress:
            suspects = find_label_errors(opened, top, per_file, progress=progress)
        if as_json:
            print_json({"label_errors": [suspect.to_dict() for suspect in suspects]})
        else:
            rows = ([f"{s.score:.3f}", s.suggested_label, *_format_item(s.item)] for s in suspects)
            print_table(["score", "suggested", *_ITEM_HEADER], rows)
        if review:
            _review_labels(opened, suspects)


def list_outliers(store: StorePath = None, top: Top = 50, as_json: Json = False) -> None:
    """List unusual items, such as blurred or inked tiles."""
    from ..archive.outliers import find_outliers

    with open_existing_store(store) as opened, show_progress() as progress:
        outliers = find_outliers(opened, top, progress=progress)
    if as_json:
        print_json({"outliers": [outlier.to_dict() for outlier in outliers]})
    else:
        rows = ([f"{o.score:.1f}", o.reason, *_format_item(o.item)] for o in outliers)
        print_table(["score", "reason", *_ITEM_HEADER], rows)


def embed_store(
    output: Annotated[Path, Option(metavar="FILE.csv", help="The table of coordinates.")],
    store: StorePath = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write the position of every item on a 2D map."""
    from ..archive.embedding import compute_embedding

    with open_existing_store(store) as opened, show_progress() as progress:
        check_outputs(overwrite, output, reading=[opened.path])
        embedding = compute_embedding(opened, progress=progress)
        embedding.write_csv(output, overwrite)
    if as_json:
        print_json({"output": output, "items": len(embedding)})
    else:
        print_line(f"Wrote {len(embedding):,} items to {output}.")


def list_clusters(
    store: StorePath = None,
    cluster_count: ClusterCount = 8,
    name: Annotated[
        list[str] | None,
        Option(metavar="CLUSTER=LABEL", help="Label the unlabelled items of a cluster."),
    ] = None,
    paint: Annotated[
        Path | None, Option(metavar="IMAGE", help="Outline the clusters on this image.")
    ] = None,
    output: Annotated[
        Path | None, Option(metavar="FILE.geojson", help="The outlines of --paint.")
    ] = None,
    plane: Plane = None,
    mpp: Mpp = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Group the items into tissue types, without using labels."""
    from ..annotations.formats.registry import write_annotations
    from ..archive.cluster_map import paint_clusters
    from ..archive.clustering import compute_clusters
    from ..images.loader import open_image

    names = parse_assignments(name)
    if (paint is None) != (output is None):
        raise BadParameter("--paint and --output must be used together.")
    with open_existing_store(store) as opened, show_progress() as progress:
        check_outputs(overwrite, output, reading=[opened.path, paint])
        clusters = compute_clusters(opened, cluster_count, progress=progress)
        if unknown := names.keys() - set(map(str, clusters.sizes)):
            raise BadParameter(f"--name needs a cluster from 1 to {len(clusters)}: {min(unknown)}.")
        if paint is not None and output is not None:
            with open_image(paint, plane) as source:
                cluster_map = paint_clusters(opened, clusters, source, mpp, progress=progress)
                write_annotations(output, cluster_map.to_annotations(), source, overwrite)
        for cluster, label in names.items():
            ids = clusters.get_item_ids(int(cluster), unlabelled_only=True)
            opened.relabel_items(ids, label)
            print_warning(f"Labelled {len(ids):,} items of cluster {cluster} as {label}.")
    if as_json:
        print_json({"clusters": clusters.list_summaries()})
        return
    rows = [
        [
            *(cluster, size, " ".join(map(str, clusters.get_typical_ids(cluster, 5)))),
            ", ".join(f"{k}: {n}" for k, n in list(clusters.count_labels(cluster).items())[:3]),
        ]
        for cluster, size in clusters.sizes.items()
    ]
    print_table(["cluster", "items", "typical ids", "commonest labels"], rows)


def export_dataset(
    directory: Annotated[Path, typer.Argument(metavar="DIRECTORY", help="The output directory.")],
    store: StorePath = None,
    size: Annotated[
        int | None, Option(metavar="N", help="The side of each image. Default: the items' size.")
    ] = None,
    mpp: Annotated[
        float | None, Option(metavar="X", help="Micrometres per pixel. Default: the store's.")
    ] = None,
    downsample: Annotated[float, Option(metavar="X", help="Reduce the resolution X times.")] = 1,
    masks: Annotated[
        bool, Option("--masks", help="Write image and mask pairs from annotated images.")
    ] = False,
    annotations: Annotated[
        Path | None,
        Option(metavar="DIRECTORY", help="Draw masks from annotation files named like the images."),
    ] = None,
    split: Annotated[
        tuple[float, float, float],
        Option(metavar="TRAIN VALIDATION TEST", help="The weights of the splits."),
    ] = (0.7, 0.15, 0.15),
    seed: Annotated[int, Option(metavar="N", help="The seed of the splits.")] = 0,
    identifiers: Annotated[
        bool, Option("--identifiers", help="Put source paths and case names in the manifest.")
    ] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a training dataset, split by case."""
    from ..archive import dataset_export

    with open_existing_store(store) as opened, show_progress() as progress:
        report = dataset_export.export_dataset(
            *(opened, directory, size, mpp),
            downsample=downsample,
            masks=masks,
            annotations=annotations,
            split=split,
            seed=seed,
            identifiers=identifiers,
            overwrite=overwrite,
            progress=progress,
        )
    for warning in report.warnings:
        print_warning(warning)
    if as_json:
        print_json(report.to_dict())
        return
    counts = report.class_counts
    rows = ([label, *(row[label] for row in counts.values())] for label in counts["train"])
    print_table(["label", *counts], rows)
    total = sum(report.image_counts.values())
    print_line(f"Wrote {total:,} images of {report.size} px, listed in {report.manifest}.")


def _format_item(item: Item) -> list[object]:
    """Return the cells of `_ITEM_HEADER`."""
    location = f"{item.path or item.name}{f', plane {item.plane}' if item.plane else ''}"
    return [item.label, item.case, item.id, " ".join(map(str, item.box)), location]


def _ask_question(question: str) -> str | None:
    """Return the lower-case answer from standard input, or None at its end."""
    print_warning(question)
    try:
        return input().strip().lower()
    except EOFError:
        return None


def _review_labels(store: Store, suspects: list[SuspectLabel]) -> None:
    """Ask about each suspect, and save each accepted suggestion at once."""
    for suspect in suspects:
        item, label = suspect.item, suspect.suggested_label
        answer = _ask_question(
            f"Relabel {item.name} (id {item.id}) from {item.label} to {label}? [y/N/q]"
        )
        if answer in (None, "q"):
            return
        if answer in ("y", "yes"):
            store.relabel(item, label=label)
