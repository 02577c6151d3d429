"""Writing a file's planes, items and regions, inside the caller's transaction."""

import sqlite3
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from ...errors import StoreSettingsError
from ...images.regions import Region
from ..database import read_state, update_state
from ..file_locations import make_location_columns
from ..item_rows import get_box, read_region_rows
from ..removed_boxes import PlaneBox, clear_removed_boxes, find_covered_boxes, read_removed_boxes
from ..rows import (
    Columns,
    Row,
    compute_checksum,
    encode_ids,
    insert_row,
    read_row,
    schedule_scrub,
    update_row,
)
from ..settings import Settings
from ..tissue_masks import replace_tissue_masks
from ..vectors import BLOCK_SIZE
from .jobs import ExtractedFile, ExtractedItem, RegionJob, TileBatch

_REGION_LABEL_COLUMNS = ("label", "category", "label_source", "category_source")


@contextmanager
def open_savepoint(db: sqlite3.Connection) -> Iterator[None]:
    """Undo the block's writes if it raises, and keep the rest of the transaction."""
    db.execute("SAVEPOINT file")
    try:
        yield
    except Exception:
        if db.in_transaction:  # A full disk has already rolled everything back.
            db.execute("ROLLBACK TO file")
            db.execute("RELEASE file")
        raise
    db.execute("RELEASE file")


def adopt_settings(db: sqlite3.Connection, settings: Settings) -> None:
    """Apply `settings` to an empty store, or raise if a store with items has others."""
    state = read_state(db)
    if not state.items:
        update_state(db, settings=settings.to_json())
    elif differences := Settings.from_json(state.settings).describe_differences(settings):
        raise StoreSettingsError(f"The store has other settings: {differences}.")


def write_file(
    db: sqlite3.Connection,
    store_directory: Path,
    path: Path | None,
    stored_row: Row | None,
    extracted: ExtractedFile,
    recompute: bool = False,
) -> tuple[int, list[tuple[int, RegionJob]]]:
    """Insert or update a file. Its labels, and regions that were not extracted again, remain.

    Parameters
    ----------
    db
        A connection in a write transaction.
    store_directory, path
        The location of the store, and of a new file.
    stored_row
        The file's row, if it has one.
    extracted
        The data to write.
    recompute
        Whether `extracted` supersedes all of the stored file's items.

    Returns
    -------
    file_id : int
        The id of the file's row.
    regions : list of (int, RegionJob)
        The item id of each region that was written, whose labels are yet to be assigned.
    """
    adopt_settings(db, extracted.settings)
    columns = extracted.columns | asdict(extracted.identity)
    labelled_tiles: set[PlaneBox] = set()
    removed: set[PlaneBox] = set()
    if stored_row is None:
        file_id = insert_row(db, "files", columns | make_location_columns(path, store_directory))
    else:
        file_id = stored_row["id"]
        if columns["whole"]:
            labelled_tiles = _find_labelled_tiles(db, file_id) if stored_row["whole"] else set()
            removed = _apply_removals(db, stored_row, extracted, recompute)
            db.execute(
                "DELETE FROM items WHERE file_id = ?1"
                " AND id NOT IN (SELECT item_id FROM regions WHERE file_id = ?1)",
                [file_id],
            )
        if columns["whole"] or recompute:
            columns |= {
                "name": stored_row["name"],
                "whole": columns["whole"] or stored_row["whole"],
            }
            if any((item.plane, *item.box) in removed for item in extracted.items):
                columns["whole"] = False  # as after `remove`, so that `add` restores the plane
            update_row(db, "files", stored_row, columns)
    if extracted.columns["whole"]:
        replace_tissue_masks(db, file_id, extracted.tissue_masks)
    for plane in extracted.planes:
        replace_plane(db, plane | {"file_id": file_id})
    skipped = labelled_tiles | removed
    for batch in extracted.tiles:
        boxes, signatures = _skip_tiles(batch, skipped)
        if boxes:
            insert_items(db, file_id, batch.plane, boxes, signatures)
    for item in extracted.items:
        if item.region_job is None and (item.plane, *item.box) not in removed:
            insert_items(db, file_id, item.plane, [item.box], item.signature)
    regions = _write_regions(db, file_id, extracted.items)
    if recompute:  # The overview of a plane that no longer exists must not remain.
        db.execute(
            "DELETE FROM planes WHERE file_id = ?1"
            " AND plane NOT IN (SELECT plane FROM items WHERE file_id = ?1)"
            " AND plane NOT IN (SELECT value FROM json_each(?2))",
            [file_id, encode_ids(plane["plane"] for plane in extracted.planes)],
        )
    for plane_index in {box[0] for box in removed}:
        delete_plane_if_unused(db, file_id, plane_index)
    return file_id, regions


def delete_plane_if_unused(db: sqlite3.Connection, file_id: int, plane: int) -> None:
    """Delete a plane that has no item or outline, because its overview can name a patient."""
    db.execute(
        "DELETE FROM planes WHERE file_id = ?1 AND plane = ?2"
        " AND coalesce(organ, landmarks) IS NULL"
        " AND NOT EXISTS (SELECT * FROM items WHERE file_id = ?1 AND plane = ?2)",
        [file_id, plane],
    )


def replace_plane(db: sqlite3.Connection, columns: Columns) -> None:
    """Insert a row into `planes`, replacing any row of the same file and plane."""
    db.execute("DELETE FROM planes WHERE file_id = :file_id AND plane = :plane", dict(columns))
    insert_row(db, "planes", columns)


def insert_items(
    db: sqlite3.Connection,
    file_id: int,
    plane: int,
    boxes: Sequence[Sequence[int]],
    packed_signatures: bytes,
) -> int:
    """Insert items with their concatenated signatures, and return the first one's id."""
    first_id, size = read_state(db).last_item + 1, len(packed_signatures) // len(boxes)
    item_rows, signature_rows = [], []
    for index, box in enumerate(boxes):
        signature = packed_signatures[index * size : (index + 1) * size]
        values = (first_id + index, file_id, plane, *map(int, box))
        item_rows.append((*values, compute_checksum(*values), zlib.crc32(signature)))
        signature_rows.append((first_id + index, signature))
    db.executemany("INSERT INTO items VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", item_rows)
    db.executemany("INSERT INTO signatures VALUES (?, ?)", signature_rows)
    last_id = first_id + len(boxes) - 1
    db.execute("UPDATE state SET items = items + ?, last_item = ?", [len(boxes), last_id])
    db.execute("DELETE FROM blocks WHERE id >= ?", [first_id // BLOCK_SIZE])
    return first_id


def _apply_removals(
    db: sqlite3.Connection, stored_row: Row, extracted: ExtractedFile, recompute: bool
) -> set[PlaneBox]:
    """Return the extracted images and tiles that were removed, or forget outdated removals."""
    identity = extracted.identity
    is_same_file = stored_row["digest"] == identity.digest
    if recompute and is_same_file and stored_row["content_hash"] in (None, identity.content_hash):
        removed = read_removed_boxes(db, stored_row["id"])
        batches = [[(batch.plane, *box) for box in batch.boxes] for batch in extracted.tiles]
        batches += [[(item.plane, *item.box)] for item in extracted.items if not item.region_job]
        covered = find_covered_boxes(batches, removed)
        # One large tile may cover what remained, and a file must keep an item.
        return covered if len(covered) < sum(map(len, batches)) else set()
    clear_removed_boxes(db, stored_row["id"])
    return set()


def _find_labelled_tiles(db: sqlite3.Connection, file_id: int) -> set[PlaneBox]:
    """Return the (plane, *box) of the regions that took the place of a tile when relabelled."""
    regions = {
        (row["plane"], *get_box(row))
        for row in read_region_rows(db, file_id)
        if row["outline"] == Region.from_box(get_box(row)).to_bytes()
    }
    if not regions:
        return set()
    rows = db.execute("SELECT plane, y, x, height, width FROM items WHERE file_id = ?", [file_id])
    counts = Counter(key for key in map(tuple, rows) if key in regions)
    return {key for key, count in counts.items() if count == 1}


def _skip_tiles(batch: TileBatch, skipped: set[PlaneBox]) -> tuple[Sequence[Sequence[int]], bytes]:
    """Return the boxes and signatures of a batch, without those whose (plane, *box) is skipped."""
    signatures = batch.read_signatures()
    if not skipped:
        return batch.boxes, signatures
    size = len(signatures) // len(batch.boxes)
    indices = [i for i, box in enumerate(batch.boxes) if (batch.plane, *box) not in skipped]
    boxes = [batch.boxes[index] for index in indices]
    return boxes, b"".join(signatures[index * size : (index + 1) * size] for index in indices)


def _write_regions(
    db: sqlite3.Connection, file_id: int, items: list[ExtractedItem]
) -> list[tuple[int, RegionJob]]:
    region_items = [(item, item.region_job) for item in items if item.region_job is not None]
    if not region_items:
        return []
    ids_by_outline = {
        (r["plane"], r["outline"]): r["item_id"] for r in read_region_rows(db, file_id)
    }
    written = []
    for item, job in region_items:
        outline = job.region.to_bytes()
        # The old labels are read only now, so that an edit made during indexing is not lost.
        old_row = read_row(db, "regions", job.stored_item_id) or read_row(
            db, "regions", ids_by_outline.get((item.plane, outline))
        )
        if old_row is None and job.stored_item_id is not None:
            continue  # It has been removed during indexing.
        item_id = insert_items(db, file_id, item.plane, [item.box], item.signature)
        ids_by_outline[item.plane, outline] = item_id
        columns = {"item_id": item_id, "file_id": file_id, "outline": outline, "mask": job.mask}
        if old_row is not None:
            columns |= {name: old_row[name] for name in _REGION_LABEL_COLUMNS}
            columns["mask"] = job.mask or old_row["mask"]
            db.execute("DELETE FROM items WHERE id = ?", [old_row["item_id"]])
            schedule_scrub(db)
        insert_row(db, "regions", columns)
        written.append((item_id, job))
    return written
