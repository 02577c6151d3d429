"""Reading the files of a store that is being merged, without holding a lock on it for long."""

from dataclasses import dataclass, field
from itertools import batched, groupby
from operator import itemgetter
from pathlib import Path
from threading import Event

from ...concurrency import raise_if_cancelled
from ...errors import StaleItemError, StoreDamagedError
from ...search.metric_serialization import MetricLoadError
from ..database import Database, read_format_version, read_state
from ..file_locations import resolve_path
from ..indexing.jobs import Spool, TileBatch
from ..item_rows import get_box, read_items, read_packed_signatures, read_region_rows
from ..metric import load_metric, read_metric_identity
from ..removed_boxes import PlaneBox, read_removed_boxes
from ..report import format_names
from ..rows import Row, read_row, verify_row
from ..settings import Settings
from ..tissue_masks import read_tissue_masks
from ..vectors import BLOCK_SIZE, find_mismatched_items


@dataclass
class SourceFile:
    """The verified rows of one file of the source store.

    Attributes
    ----------
    regions
        Each region's row, with its packed signature.
    tissue_masks
        By plane, the encoded corrected masks.
    removed_boxes
        Those of its removed tiles and planes.
    items
        The whole images and tiles.
    """

    row: Row
    path: Path | None
    planes: list[Row]
    regions: list[tuple[Row, bytes]]
    tissue_masks: dict[int, str]
    removed_boxes: list[PlaneBox]
    items: list[TileBatch] = field(default_factory=list)

    @property
    def display_path(self) -> Path:
        """The file, or the name of an unsaved image, for reports."""
        return self.path or Path(self.row["name"])


def verify_format1_signatures(database: Database, stop: Event | None) -> None:
    """Raise `StoreDamagedError` if a format-1 signature contradicts its stored search vector.

    Format 1 has no checksums, so copying such a signature would give it a valid one.
    """
    with database.read() as db:
        if read_format_version(db) != 1:
            return
        settings = Settings.from_json(read_state(db).settings)
        block_ids = [row[0] for row in db.execute("SELECT id FROM blocks")]
        try:
            metric = load_metric(db, settings, version=1)
        except MetricLoadError:  # It is derived data, which is not copied.
            return
    for block_id in block_ids:
        raise_if_cancelled(stop)
        with database.read() as db:
            if metric is None or read_metric_identity(db, version=1) != metric.identity:
                return
            item_ids = find_mismatched_items(db, settings, metric, block_id)
            if item_ids is not None and len(item_ids):
                names = sorted({item.name for item in read_items(db, database.directory, item_ids)})
                raise StoreDamagedError(
                    f"{database.path} is damaged: a signature of {format_names(names)} contradicts "
                    "its search vector. Rebuild that store, or remove the file from it."
                )


def read_source_file(database: Database, file_id: int, spool: Spool) -> SourceFile | None:
    """Return a file's rows, or None if it has been removed. It is reread if it is reindexed."""
    try:
        return _read_in_batches(database, file_id, spool)
    except StaleItemError:
        with database.read():
            return _read_in_batches(database, file_id, spool)


def _read_in_batches(database: Database, file_id: int, spool: Spool) -> SourceFile | None:
    with database.read() as db:
        if (row := read_row(db, "files", file_id)) is None:
            return None
        planes = db.execute("SELECT * FROM planes WHERE file_id = ?", [file_id]).fetchall()
        tissue_masks, removed = read_tissue_masks(db, file_id), read_removed_boxes(db, file_id)
        regions = [
            (region, read_packed_signatures(db, [region["item_id"]]))
            for region in read_region_rows(db, file_id)
        ]
        item_rows = db.execute(
            "SELECT id, file_id, plane, y, x, height, width, checksum FROM items"
            " WHERE file_id = ? ORDER BY id",
            [file_id],
        ).fetchall()
    path = resolve_path(row, database.directory)
    file = SourceFile(
        row, path, [verify_row("planes", plane) for plane in planes], regions, tissue_masks, removed
    )
    region_ids = {region["item_id"] for region, _ in regions}
    item_rows = [item for item in item_rows if verify_row("items", item)["id"] not in region_ids]
    for plane, plane_rows in groupby(item_rows, itemgetter("plane")):
        for batch in batched(plane_rows, BLOCK_SIZE, strict=False):
            with database.read() as db:
                signatures = read_packed_signatures(db, [item["id"] for item in batch])
            boxes = [get_box(item) for item in batch]
            file.items.append(TileBatch(plane, boxes, spool.write_bytes(signatures)))
    return file
