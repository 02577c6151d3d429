"""Explicit edits of labels, cases and categories, and undoing them."""

import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from ...errors import ArgumentError, StaleItemError
from ...images.regions import Region
from ...images.sample import Box
from ...validation import check_type
from ..database import read_state
from ..item_rows import get_box, make_stale_item_error
from ..label_rules import StoredLabel, apply_edit, normalize_text
from ..reader import ItemSelection, coerce_item_ids
from ..rows import encode_ids, insert_row, read_row, schedule_scrub, update_row, verify_row
from ..session import StoreSession
from .targets import Target, TargetResolver, coerce_targets


@dataclass(frozen=True)
class LabelEdit:
    """The labels that one edit changed, for `Store.revert_labels`. It exists only in memory.

    Attributes
    ----------
    files, regions
        The old and the new label, by file id and by item id. None denotes a plain tile.
    """

    store_identity: str
    files: dict[int, tuple[StoredLabel, StoredLabel]] = field(default_factory=dict, repr=False)
    regions: dict[int, tuple[StoredLabel | None, StoredLabel | None]] = field(
        default_factory=dict, repr=False
    )

    def __len__(self) -> int:
        return len(self.files) + len(self.regions)


@dataclass(frozen=True)
class LabelEditor:
    """The part of `Store` that replaces labels, cases and categories."""

    session: StoreSession

    def relabel(
        self,
        targets: Target | Iterable[Target],
        *,
        label: str | None = None,
        case: str | None = None,
        category: str | None = None,
    ) -> None:
        """Replace labels, cases or categories. The replaced text is erased from the file.

        Parameters
        ----------
        targets
            Paths of files or directories, elements of `files()`, hits or items.
        label
            None leaves a field unchanged, and "" clears it. A tile that gets a label of its own
            becomes a region.
        case
            It applies to the whole file of each target.
        category
            For tiles and regions only.
        """
        arguments = {"label": label, "case": case, "category": category}
        values = {k: normalize_text(v, k) for k, v in arguments.items() if v is not None}
        targets, database = coerce_targets(targets), self.session.database
        with database.write() as db:
            file_ids, items = TargetResolver(db, database.directory).resolve_targets(targets)
            labelled_file_ids = {*file_ids, *(i.file_id for i in items if i.kind == "image")}
            if "category" in values and labelled_file_ids:
                raise ArgumentError(
                    "Only a region has a perceptual category. Choose regions, not files."
                )
            for file_id in {*file_ids, *(item.file_id for item in items)}:
                changes = {"case_name": values["case"]} if "case" in values else {}
                if "label" in values and file_id in labelled_file_ids:
                    changes["label"] = values["label"]
                _edit_row(db, "files", file_id, changes)
            if region_values := {k: v for k, v in values.items() if k != "case"}:
                for item in items:
                    if item.kind != "image":
                        _edit_region(db, item.id, item.file_id, item.box, region_values)
        self.session.scrubber.scrub_if_due()

    def relabel_items(self, ids: ItemSelection, label: str) -> LabelEdit:
        """Set the label of any number of items in one transaction, reversibly.

        Parameters
        ----------
        ids
            Item ids or hits. A whole image stands for its file, and a tile becomes a region.
        label
            "" clears the label, so a tile or a region inherits its file's again.

        Returns
        -------
        LabelEdit
            The argument for `revert_labels`.
        """
        item_ids, value = sorted(set(coerce_item_ids(ids))), normalize_text(label)
        tile_label = apply_edit(StoredLabel(), value)
        tile_columns = tile_label.to_columns("label")
        with self.session.database.write() as db:
            edit = LabelEdit(read_state(db).identity)
            rows = db.execute(
                "SELECT i.*, r.item_id AS region_id,"
                " (i.height, i.width) = (p.height, p.width) AS is_whole"
                " FROM json_each(?) CROSS JOIN items i ON i.id = value"
                " CROSS JOIN planes p ON (p.file_id, p.plane) = (i.file_id, i.plane)"
                " LEFT JOIN regions r ON r.item_id = i.id",
                [encode_ids(item_ids)],
            ).fetchall()
            if len(rows) < len(item_ids):
                raise make_stale_item_error()
            for row in rows:
                item_id, file_id = verify_row("items", row)["id"], row["file_id"]
                if row["region_id"] is not None:
                    old, new = _edit_row(db, "regions", item_id, {"label": value})
                    edit.regions.update({item_id: (old, new)} if old != new else {})
                elif row["is_whole"]:
                    old, new = _edit_row(db, "files", file_id, {"label": value})
                    edit.files.update({file_id: (old, new)} if old != new else {})
                elif value is not None:
                    _insert_region(db, item_id, file_id, get_box(row), tile_columns)
                    edit.regions[item_id] = None, tile_label
        self.session.scrubber.scrub_if_due()
        return edit

    def revert_labels(self, edit: LabelEdit) -> LabelEdit:
        """Undo an edit. Labels that have changed since, and removed items, are left alone.

        Parameters
        ----------
        edit
            The result of `relabel_items` or of `revert_labels` on this store.

        Returns
        -------
        LabelEdit
            Reverting it redoes `edit`.
        """
        check_type("edit", edit, LabelEdit)
        inverse = LabelEdit(edit.store_identity)
        with self.session.database.write() as db:
            if read_state(db).identity != edit.store_identity:
                raise StaleItemError("The edit was made in another store.")
            for file_id, (old, new) in edit.files.items():
                row = read_row(db, "files", file_id)
                if row is not None and StoredLabel.from_row(row, "label") == new:
                    update_row(db, "files", row, old.to_columns("label"))
                    inverse.files[file_id] = new, old
            for item_id, (old_label, new_label) in edit.regions.items():
                if change := _revert_region(db, item_id, old_label, new_label):
                    inverse.regions[item_id] = change
        self.session.scrubber.scrub_if_due()
        return inverse


def _edit_row(
    db: sqlite3.Connection, table: str, row_id: int, values: dict[str, str | None]
) -> tuple[StoredLabel, StoredLabel]:
    """Set columns of a file or a region, and return its old and its new label."""
    if (row := read_row(db, table, row_id)) is None:
        raise make_stale_item_error()
    results = {name: apply_edit(StoredLabel.from_row(row, name), v) for name, v in values.items()}
    changes: dict[str, str | None] = {}
    for name, result in results.items():
        changes |= result.to_columns(name)
    update_row(db, table, row, changes)
    old_label = StoredLabel.from_row(row, "label")
    return old_label, results.get("label", old_label)


def _edit_region(
    db: sqlite3.Connection, item_id: int, file_id: int, box: Box, values: dict[str, str | None]
) -> None:
    """Set columns of a region. A tile becomes one, so that its label outlasts a new tiling."""
    if read_row(db, "regions", item_id) is None:
        if not any(values.values()):
            return
        _insert_region(db, item_id, file_id, box, {})
    _edit_row(db, "regions", item_id, values)


def _insert_region(
    db: sqlite3.Connection, item_id: int, file_id: int, box: Box, columns: dict[str, str | None]
) -> None:
    outline = _encode_outline(box)
    insert_row(
        db, "regions", {"item_id": item_id, "file_id": file_id, "outline": outline, **columns}
    )


@lru_cache(maxsize=65_536)  # Slides share their tile grid, and this is half the cost of an insert.
def _encode_outline(box: Box) -> bytes:
    return Region.from_box(box).to_bytes()


def _revert_region(
    db: sqlite3.Connection, item_id: int, old: StoredLabel | None, new: StoredLabel | None
) -> tuple[StoredLabel | None, StoredLabel | None] | None:
    """Restore `old` if the item's label is still `new`, and return the change that was made."""
    row = read_row(db, "regions", item_id)
    if (row and StoredLabel.from_row(row, "label")) != new:
        return None
    if row is None:
        item = db.execute("SELECT * FROM items WHERE id = ?", [item_id]).fetchone()
        if item is None or old is None:
            return None
        box = get_box(verify_row("items", item))
        _insert_region(db, item_id, item["file_id"], box, old.to_columns("label"))
    elif old is None and row["category"] is None:
        db.execute("DELETE FROM regions WHERE item_id = ?", [item_id])
        schedule_scrub(db)
    else:
        old = old or StoredLabel()
        update_row(db, "regions", row, old.to_columns("label"))
    return new, old
