"""Resolving the paths, files and items that an edit names to stored rows."""

import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from ...errors import ArgumentError, CbirError
from ...file_output import StrPath
from ...validation import coerce_path, coerce_to_list
from ..file_locations import make_link_resolver, make_location_columns, resolve_path
from ..item_rows import check_items_current, make_stale_item_error
from ..items import Item, StoredFile

type Target = StrPath | StoredFile | Item

_LOCATION_COLUMNS = "id, path, home, relative, digest"


def coerce_targets(targets: Target | Iterable[Target]) -> list[Target]:
    """Convert the `targets` argument to a list, consuming any iterator before a lock is taken."""
    hint = "Give files, directories, hits or items."
    return coerce_to_list("targets", targets, (str, os.PathLike, StoredFile, Item), hint)


class TargetResolver:
    """Resolves targets in one transaction. It verifies no checksum, so damage can be removed."""

    def __init__(self, db: sqlite3.Connection, store_directory: Path) -> None:
        self._db, self._store_directory = db, store_directory
        self._resolve_links = make_link_resolver()

    def resolve_targets(
        self, targets: list[Target], skip_missing: bool = False
    ) -> tuple[list[int], list[Item]]:
        """Return the ids of whole files, and the items. A directory stands for all its files."""
        file_ids: list[int] = []
        items = [target for target in targets if isinstance(target, Item)]
        check_items_current(self._db, items, skip_missing)
        for target in targets:
            if isinstance(target, StoredFile):
                row = self._db.execute(
                    "SELECT name FROM files WHERE id = ?", [target.id]
                ).fetchone()
                if not skip_missing if row is None else row["name"] != target.name:
                    raise make_stale_item_error()
                file_ids.append(target.id)
            elif not isinstance(target, Item):
                file_ids += self._find_file_ids(target)
        return list(dict.fromkeys(file_ids)), items

    def _find_file_ids(self, target: StrPath) -> list[int]:
        if not str(target).strip():
            raise ArgumentError("A path in targets is blank. Name a file or a directory.")
        path = coerce_path("targets", target)
        file_ids = self._find_by_prefix(path) + self._unsaved_ids.get(str(target), [])
        if not file_ids:
            is_directory = os.path.isdir(path)  # noqa: PTH112
            real_path = Path(os.path.realpath(path)) if is_directory else self._resolve_links(path)
            file_ids = self._ids_by_real_path.get(real_path, [])
        if not file_ids:
            raise CbirError(f"The store has no file at or under {path}.")
        return file_ids

    def _find_by_prefix(self, path: Path) -> list[int]:
        """Use the indexes on the recorded and the relative path."""
        location = make_location_columns(path, self._store_directory)
        rows = []
        for column, separator in (("path", os.sep), ("relative", "/")):
            if (value := location[column]) is None:
                continue
            prefix = value.removesuffix(separator) + separator
            if column == "relative" and self._store_directory.is_relative_to(path):
                prefix = ""  # Any relative path can lead into an ancestor of the store.
            rows += self._db.execute(
                f"SELECT {_LOCATION_COLUMNS} FROM files"
                f" WHERE {column} = ? OR {column} BETWEEN ? AND ?",
                [value, prefix, prefix + chr(0x10FFFF)],
            ).fetchall()
        paths = {row["id"]: resolve_path(row, self._store_directory) for row in set(rows)}
        return sorted(i for i, current in paths.items() if current and current.is_relative_to(path))

    @cached_property
    def _unsaved_ids(self) -> dict[str, list[int]]:
        ids_by_name = defaultdict(list)
        for file_id, name in self._db.execute("SELECT id, name FROM files WHERE path IS NULL"):
            ids_by_name[name].append(file_id)
        return ids_by_name

    @cached_property
    def _ids_by_real_path(self) -> dict[Path, list[int]]:
        """The files at or under each real path. It is built once for all targets."""
        ids_by_path, ids_by_directory = defaultdict(list), defaultdict(list)
        for row in self._db.execute(f"SELECT {_LOCATION_COLUMNS} FROM files").fetchall():
            if (path := resolve_path(row, self._store_directory)) is not None:
                real_path = self._resolve_links(path)
                ids_by_path[real_path].append(row["id"])
                ids_by_directory[real_path.parent].append(row["id"])
        for directory, file_ids in ids_by_directory.items():
            for ancestor in (directory, *directory.parents):
                ids_by_path[ancestor] += file_ids
        return ids_by_path
