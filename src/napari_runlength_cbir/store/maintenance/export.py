"""Export of a store's contents in open formats."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import batched
from pathlib import Path

import numpy as np

from ...annotations.annotation import Feature
from ...annotations.formats.geojson import write_geojson
from ...errors import StoreBusyError
from ...file_output import check_output_path, write_csv, write_directory_atomically
from ...images.regions import Region
from ..database import Database, read_state
from ..item_rows import PLANE_COLUMNS, read_items, read_signatures
from ..items import ITEM_COLUMNS
from ..rows import verify_row
from ..settings import Settings
from ..vectors import BLOCK_SIZE

FILE_NAMES = ("items.csv", "signatures.npy", "regions.geojson", "settings.json")
_MAX_ATTEMPTS = 3


class _RevisionChangedError(Exception):
    """Another writer committed during the export."""


def export_store(database: Database, directory: Path, overwrite: bool) -> list[Path]:
    """Write `FILE_NAMES` from one revision of a store: all four files, or none.

    Parameters
    ----------
    database
        The store's file. It is read in short transactions, so that writers are not blocked.
    directory
        The output directory, which is created if necessary.
    overwrite
        Whether the files of an earlier export may be replaced.

    Returns
    -------
    list of Path
        The files. Row n of signatures.npy belongs to row n of items.csv.
    """
    paths = [directory / name for name in FILE_NAMES]
    for path in paths:
        check_output_path(path, overwrite)
    for _ in range(_MAX_ATTEMPTS):
        with (
            suppress(_RevisionChangedError),
            write_directory_atomically(directory, overwrite) as staging_directory,
        ):
            _Exporter(database).write_files(staging_directory)
            return paths
    raise StoreBusyError(
        f"{database.path} changed during each of {_MAX_ATTEMPTS} attempts to export it. "
        "Export it when the other program has finished writing."
    )


class _Exporter:
    """Writes the revision that is current at construction, or raises `_RevisionChangedError`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._store_directory = database.path.parent
        with database.read() as db:
            state = read_state(db)
            self._item_ids = [row[0] for row in db.execute("SELECT id FROM items ORDER BY id")]
        self._revision = state.revision
        self._settings = Settings.from_json(state.settings)

    def write_files(self, directory: Path) -> None:
        """Write `FILE_NAMES` into `directory`."""
        items_path, signatures_path, regions_path, settings_path = (
            directory / name for name in FILE_NAMES
        )
        feature_names = self._settings.layout.names if self._settings.kind else ()
        write_csv(items_path, ITEM_COLUMNS, self._iterate_item_rows())
        self._write_signatures(signatures_path, len(feature_names))
        write_geojson(regions_path, [*self._iterate_regions(), *self._read_anatomy()])
        settings = {**self._settings.to_dict(), "features": feature_names}
        settings_path.write_text(json.dumps(settings), encoding="utf-8")

    @contextmanager
    def _read_revision(self) -> Iterator[sqlite3.Connection]:
        with self._database.read() as db:
            if read_state(db).revision != self._revision:
                raise _RevisionChangedError
            yield db

    def _iterate_item_rows(self) -> Iterator[Sequence[object]]:
        for ids in batched(self._item_ids, BLOCK_SIZE, strict=False):
            with self._read_revision() as db:
                items = read_items(db, self._store_directory, ids)
            yield from (item.to_row() for item in items)

    def _write_signatures(self, path: Path, feature_count: int) -> None:
        """Stream an (items, features) float32 array to a .npy file."""
        shape = (len(self._item_ids), feature_count)
        with path.open("wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            for ids in batched(self._item_ids, BLOCK_SIZE, strict=False):
                with self._read_revision() as db:
                    signatures = read_signatures(db, self._settings, ids)
                file.write(signatures.astype("<f4").tobytes())

    def _iterate_regions(self) -> Iterator[Feature]:
        with self._read_revision() as db:
            rows = db.execute("SELECT * FROM regions").fetchall()
        outlines = {row["item_id"]: verify_row("regions", row)["outline"] for row in rows}
        for ids in batched(outlines, BLOCK_SIZE, strict=False):
            with self._read_revision() as db:
                items = read_items(db, self._store_directory, ids)
            for item in items:
                region = Region.from_bytes(outlines[item.id])
                yield Feature(region, item.label, item.category, properties=item.to_dict())

    def _read_anatomy(self) -> list[Feature]:
        """Return the corrected organ masks and the landmarks, such as fissures."""
        features = []
        for kind in ("organ", "landmarks"):
            with self._read_revision() as db:
                rows = db.execute(
                    f"SELECT p.*, name, path FROM (SELECT {PLANE_COLUMNS} FROM planes) p"
                    f" JOIN files ON id = file_id WHERE {kind} IS NOT NULL"
                ).fetchall()
            for row in rows:
                region = Region.from_bytes(verify_row("planes", row, "checksum")[kind])
                properties = {name: row[name] for name in ("file_id", "name", "path", "plane")}
                features.append(Feature(region, properties=properties | {"kind": kind}))
        return features
