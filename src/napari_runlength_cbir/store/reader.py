"""Listing what a store holds. Nothing here writes."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import batched
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from ..errors import ArgumentError
from ..search.ranker import TrainingSet
from ..search.rankings import APPEARANCE
from ..signatures.method import Signatures
from ..validation import check_type, coerce_to_list
from .catalog import Catalog
from .database import read_format_version, read_state
from .item_rows import (
    make_stale_item_error,
    make_stored_file,
    read_items,
    read_signatures,
    select_files,
)
from .items import Item, StoredFile
from .session import StoreSession
from .settings import Settings
from .snapshot import FittedRanking, Snapshot
from .vectors import BLOCK_SIZE

type ItemSelection = int | Item | Iterable[int | Item] | NDArray[np.integer]

_MAX_ID = 2**63 - 1


@dataclass(frozen=True)
class StoreReader:
    """The part of `Store` that lists its files, items and signatures."""

    session: StoreSession

    def info(self) -> dict[str, object]:
        """Return the store's path, format, settings, counts and size in bytes, as JSON values."""
        database = self.session.database
        with database.read() as db:
            state, version = read_state(db), read_format_version(db)
            counts = db.execute(
                "SELECT count(*) AS files, count(DISTINCT case_name) AS cases,"
                " (SELECT count(*) FROM regions) AS regions FROM files"
            ).fetchone()
        return {
            "path": str(database.path),
            "format": version,
            **Settings.from_json(state.settings).to_dict(),
            "items": state.items,
            **counts,
            "labels": self.get_catalog().labels.count_items() if state.items else {},
            "key_id": state.key_id,
            "bytes": database.path.stat().st_size,
        }

    def files(self, containing: str = "", limit: int | None = None) -> list[StoredFile]:
        """List the files.

        Parameters
        ----------
        containing
            Text to find, in any letter case, in a file's name, case or labels.
        limit
            The maximum number of files.

        Returns
        -------
        list of StoredFile
            In the order of adding; with a `limit`, the newest first.
        """
        check_type("containing", containing, str)
        if limit is not None and not (isinstance(limit, Integral) and 0 <= limit <= _MAX_ID):
            raise ArgumentError(f"limit must be None or a whole number from 0, not {limit!r}.")
        database = self.session.database
        with database.read() as db:
            rows = select_files(db, containing, limit)
        return [make_stored_file(row, database.directory) for row in rows]

    def items(self, ids: ItemSelection | None = None) -> list[Item]:
        """Read items.

        Parameters
        ----------
        ids
            One or more item ids or hits. By default, all items.

        Returns
        -------
        list of Item
            In the order of `ids`, or else of their own ids.
        """
        if ids is None:
            return self._select_items("SELECT id FROM items ORDER BY id")
        return self._read_items(coerce_item_ids(ids), skip_missing=False)

    def regions(self, file: StoredFile | None = None) -> list[Item]:
        """List the drawn regions.

        Parameters
        ----------
        file
            An element of `files()`. By default, the regions of all files are listed.

        Returns
        -------
        list of Item
            The items whose `kind` is "region".
        """
        if file is None:
            return self._select_items("SELECT item_id FROM regions ORDER BY item_id")
        check_type("file", file, StoredFile, "Pass an element of files().")
        statement = "SELECT item_id FROM regions WHERE file_id = ? ORDER BY item_id"
        return self._select_items(statement, file.id)

    def signatures(self, ids: ItemSelection) -> Signatures:
        """Read stored signatures.

        Parameters
        ----------
        ids
            One or more item ids or hits.

        Returns
        -------
        ndarray of float32
            (items, features), in the order of `ids`.
        """
        item_ids, database = coerce_item_ids(ids), self.session.database
        with database.share_connection():
            settings = self.session.read_settings()
            signatures = np.empty((len(item_ids), len(settings.layout.names)), np.float32)
            for start in range(0, len(item_ids), BLOCK_SIZE):
                block = slice(start, start + BLOCK_SIZE)
                with database.read() as db:
                    signatures[block] = read_signatures(db, settings, item_ids[block])
        return signatures

    def get_snapshot(self) -> Snapshot:
        """Return the current catalog and search vectors, which later changes do not affect."""
        return self.session.snapshots.get_current()

    def get_catalog(self) -> Catalog:
        """Return every item's id, file, label and case as arrays."""
        return self.get_snapshot().catalog

    def sample_training_data(self, selection_mask: NDArray[np.bool_] | None = None) -> TrainingSet:
        """Return at most 20,000 items to fit a ranking on, from the selected catalog rows."""
        return self.get_snapshot().sample_training_data(selection_mask)

    def get_ranker(self, name: str = APPEARANCE) -> FittedRanking:
        """Return a fitted ranker, and the search vector of each row of the catalog."""
        return self.get_snapshot().get_ranker(name)

    def _select_items(self, statement: str, *parameters: int) -> list[Item]:
        with self.session.database.read() as db:
            ids = [row[0] for row in db.execute(statement, parameters)]
        return self._read_items(ids, skip_missing=True)

    def _read_items(self, ids: list[int], skip_missing: bool) -> list[Item]:
        database, items = self.session.database, []
        with database.share_connection():
            for batch in batched(ids, BLOCK_SIZE, strict=False):
                with database.read() as db:
                    items += read_items(db, database.directory, batch, skip_missing)
        return items


def coerce_item_ids(ids: ItemSelection) -> list[int]:
    """Convert the `ids` argument, which is one or more ids or items, to a list of ids."""
    values = coerce_to_list("ids", ids, (int, np.integer, Item))
    item_ids = [value.id if isinstance(value, Item) else int(value) for value in values]
    if max(map(abs, item_ids), default=0) > _MAX_ID:
        raise make_stale_item_error()
    return item_ids
