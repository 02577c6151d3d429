"""The audit of a store as one HTML page."""

import io
from collections.abc import Iterator, Sequence
from threading import Event

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image

from ...archive.audit import Audit, compute_audit
from ...archive.clustering import DEFAULT_CLUSTER_COUNT
from ...archive.vectors import sample_rows
from ...concurrency import ProgressCallback
from ...errors import ArgumentError
from ...file_output import StrPath, check_output_path
from ...store.catalog import CategoricalColumn
from ...store.items import Item
from ...store.store import Store
from ...validation import coerce_path
from .figures import report_figure
from .page import EmbeddedImage, Heading, PageElement, encode_data_uri, write_page
from .tables import Table, truncate_text

_THUMBNAIL_SIZE = 112  # pixels
_GAP = 6
_STRIP_LENGTH = 8  # thumbnails
_MAX_PLOTTED_POINTS = 20_000
_MAX_COLORS = 20
_MAX_TABLE_ROWS = 1000


def audit_store(
    store: Store,
    path: StrPath,
    top: int = 50,
    cluster_count: int = DEFAULT_CLUSTER_COUNT,
    *,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
    stop: Event | None = None,
) -> Audit:
    """Write one HTML page on class balance, map, clusters, duplicates, label errors and outliers.

    Parameters
    ----------
    store
        A store with at least one item. It is not modified.
    path
        The output file. It shows file names, cases and thumbnails.
    top
        The maximum number of duplicate groups, label errors and outliers of each kind to show.
    cluster_count
        The number of clusters.
    overwrite
        Whether an existing file may be replaced.
    progress, stop
        A progress callback, and an event that raises `CancelledError`.

    Returns
    -------
    Audit
        The findings.
    """
    if coerce_path("path", path).resolve() == store.path.resolve():
        raise ArgumentError(f"path must not be the store itself, {store.path}.")
    check_output_path(path, overwrite)
    audit = compute_audit(store, top, cluster_count, progress=progress, stop=stop)
    elements = [
        *_describe_overview(audit),
        *_describe_clusters(store, audit),
        *_describe_duplicates(store, audit, top),
        *_describe_label_errors(store, audit),
        *_describe_outliers(store, audit),
    ]
    write_page(path, f"Audit of {store.path.name}", elements, overwrite)
    return audit


def _describe_overview(audit: Audit) -> Iterator[PageElement]:
    item_count, catalog = len(audit.embedding), audit.embedding.catalog
    yield (
        f"Items: {item_count:,}. Groups of duplicates: {len(audit.duplicates):,}. "
        f"Suspect labels: {len(audit.label_errors):,}. Outliers: {len(audit.outliers):,}. "
        "This page shows file names and cases, which may identify patients."
    )
    yield Heading("Class balance")
    rows = [
        [
            *(row.label or "(unlabelled)", f"{row.items:,}", f"{row.items / item_count:.1%}"),
            *(f"{row.files:,}", f"{row.cases:,}"),
        ]
        for row in audit.balance[:_MAX_TABLE_ROWS]
    ]
    caption = "A label needs three cases to appear in train, validation and test."
    yield Table("Labels", ["label", "items", "fraction", "files", "cases"], rows, caption)
    yield Heading("Map")
    yield "Islands that follow cases rather than labels indicate batch effects."
    cluster_names = tuple(map(str, audit.clusters.sizes))
    columns = {
        "label": catalog.labels,
        "case": catalog.cases,
        "cluster": CategoricalColumn(cluster_names, audit.clusters.assignments.astype(np.intp) - 1),
    }
    for name, column in columns.items():
        if column.names:
            yield report_figure(f"By {name}", "")(_draw_map)(audit, column)


def _draw_map(figure: Figure, audit: Audit, column: CategoricalColumn) -> None:
    """Plot the embedding, with a colour for each of the most frequent names of `column`."""
    figure.set_size_inches(9, 5)
    axes = figure.subplots()
    rows = sample_rows(len(audit.embedding), _MAX_PLOTTED_POINTS)
    codes = column.codes[rows]
    counts = np.bincount(codes + 1, minlength=len(column.names) + 1)[1:]
    ranked_codes = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    palette = colormaps["tab20"](np.r_[0:_MAX_COLORS:2, 1:_MAX_COLORS:2])
    colors = np.full((len(column.names) + 1, 4), (0.85, 0.85, 0.85, 1))  # The last is for code -1.
    colors[ranked_codes] = palette[np.arange(len(ranked_codes)) % _MAX_COLORS]
    area = np.clip(12_000 / len(rows), 2, 30)
    x, y = audit.embedding.coordinates[rows].T
    axes.scatter(x, y, s=area, c=colors[codes], linewidths=0, rasterized=True)
    axes.set(aspect="equal")
    axes.set_axis_off()
    if len(ranked_codes) <= _MAX_COLORS:
        handles = [axes.plot([], [], "o", color=colors[code])[0] for code in ranked_codes]
        names = [f" {truncate_text(column.names[code])}" for code in ranked_codes]
        figure.legend(handles, names, loc="outside right center")


def _describe_clusters(store: Store, audit: Audit) -> Iterator[PageElement]:
    yield Heading("Clusters")
    for cluster, size in audit.clusters.sizes.items():
        counts = list(audit.clusters.count_labels(cluster).items())[:5]
        caption = ", ".join(f"{label}: {count:,}" for label, count in counts)
        items = store.items(audit.clusters.get_typical_ids(cluster, _STRIP_LENGTH))
        yield _render_strip(store, f"Cluster {cluster}: {size:,} items", items, caption)


def _describe_duplicates(store: Store, audit: Audit, top: int) -> Iterator[PageElement]:
    yield Heading("Duplicates")
    groups = audit.duplicates
    yield (
        f"Groups: {len(groups):,}, of which {min(top, len(groups)):,} are shown. "
        f"Across labels: {sum(group.spans_labels for group in groups):,}. "
        f"Across cases: {sum(group.spans_cases for group in groups):,}."
    )
    for group in groups[:top]:
        flags = ["different labels"] * group.spans_labels + ["different cases"] * group.spans_cases
        items = group[:_STRIP_LENGTH]
        caption = "; ".join(map(_describe_item, items))
        yield _render_strip(store, ", ".join([f"{len(group):,} copies", *flags]), items, caption)


def _describe_label_errors(store: Store, audit: Audit) -> Iterator[PageElement]:
    yield Heading("Label errors")
    yield from audit.warnings
    if audit.label_errors:
        yield "Each row shows the suspect item, then the most similar items of other cases."
    elif not audit.warnings:
        yield "No label is more probably wrong than right."
    for suspect in audit.label_errors:
        title = f"{suspect.item.label}, suggested {suspect.suggested_label} ({suspect.score:.0%})"
        neighbour_labels = ", ".join(str(item.label) for item in suspect.evidence)
        caption = f"{_describe_item(suspect.item)}. Its neighbours are {neighbour_labels}."
        yield _render_strip(store, title, [suspect.item, *suspect.evidence], caption)


def _describe_outliers(store: Store, audit: Audit) -> Iterator[PageElement]:
    yield Heading("Outliers")
    titles = {"blur": "Blurred", "colour": "Unusual colour, such as ink", "appearance": "Other"}
    if not audit.outliers:
        yield "None was found."
    for reason, title in titles.items():
        items = [outlier.item for outlier in audit.outliers if outlier.reason == reason]
        for start in range(0, len(items), _STRIP_LENGTH):
            batch = items[start : start + _STRIP_LENGTH]
            yield _render_strip(store, title, batch, "; ".join(map(_describe_item, batch)))


def _describe_item(item: Item) -> str:
    position = None if item.kind == "image" else f"y {item.box[0]}, x {item.box[1]}"
    details = filter(None, (f"id {item.id}", position, item.label, item.case))
    return f"{item.name} ({', '.join(details)})"


def _render_strip(store: Store, title: str, items: Sequence[Item], caption: str) -> EmbeddedImage:
    """Return the thumbnails of `items` side by side, as one JPEG."""
    pitch = _THUMBNAIL_SIZE + _GAP
    strip = Image.new("RGB", (pitch * len(items), _THUMBNAIL_SIZE), "white")
    for index, thumbnail in enumerate(store.read_thumbnails(items, _THUMBNAIL_SIZE)):
        strip.paste(Image.fromarray(thumbnail), (index * pitch, 0))
    strip.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return EmbeddedImage(title, encode_data_uri("jpeg", buffer.getvalue()), caption)
