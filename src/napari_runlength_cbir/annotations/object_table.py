"""Synchronisation of one annotation set with the `objects` table of an annotation database."""

import hashlib
import json
import secrets
from collections.abc import Callable, Sequence
from sqlite3 import Connection
from typing import Any

import numpy as np
import shapely

from .image_id import ImageId
from .model import AnnotationSet
from .objects import AnnotationObject

type _Row = tuple[int, int, *tuple[object, ...]]

_CONTENT_COLUMNS = "kind, class_id, paint_order, predicted, name, geometry"


class ObjectSynchronizer:
    """Tracks which objects of one image differ from their stored rows.

    `write_changes` and `read_changes` run inside a transaction, and return a function to call
    after it has succeeded. A failed transaction therefore changes nothing in memory.

    Parameters
    ----------
    image_id, annotations
        The image and its set.
    warn
        Receives a message about each conflict or damaged object.

    Attributes
    ----------
    dirty_ids
        The ids of the objects that were added, changed or removed since the last save.
    """

    def __init__(
        self, image_id: ImageId, annotations: AnnotationSet, warn: Callable[[str], None]
    ) -> None:
        self.image_id, self.annotations, self._warn = image_id, annotations, warn
        self.dirty_ids: set[int] = set()
        self._checksums: dict[int, int] = {}
        self._revision: int | None = None

    def get_dirty_objects(self) -> list[AnnotationObject]:
        """Return the objects that were added or changed since the last save."""
        objects = self.annotations.stored_objects
        return [objects[object_id] for object_id in self.dirty_ids if object_id in objects]

    def write_changes(self, connection: Connection) -> Callable[[], None]:
        """Write the dirty objects. Where another window changed one too, retain both versions."""
        row_id, revision = self._read_image_row(connection)
        is_current, new_revision = revision == self._revision, secrets.randbits(63)
        row_id = connection.execute(
            "INSERT OR REPLACE INTO images VALUES (?, ?, ?, ?)",
            (row_id, self.image_id.digest, self.image_id.plane, new_revision),
        ).lastrowid
        rows = _encode_objects(self.get_dirty_objects())
        checksums = {row[0]: row[1] for row in rows}
        stored = self._checksums if is_current else _read_checksums(connection, row_id)
        conflict_ids = [
            object_id
            for object_id in self.dirty_ids
            if stored.get(object_id)
            not in (self._checksums.get(object_id), checksums.get(object_id))
        ]
        connection.executemany(
            "UPDATE objects SET id = ? WHERE id = ?",
            [(secrets.randbits(63), object_id) for object_id in conflict_ids],
        )
        connection.executemany("DELETE FROM objects WHERE id = ?", zip(self.dirty_ids))
        connection.executemany(
            f"INSERT INTO objects (image_id, id, checksum, {_CONTENT_COLUMNS})"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            ((row_id, *row) for row in rows),
        )

        def mark_saved() -> None:
            for object_id in self.dirty_ids:
                self._checksums.pop(object_id, None)
            self._checksums.update(checksums)
            self.dirty_ids.clear()
            if is_current:
                self._revision = new_revision
            if conflict_ids:
                self._warn(
                    f"{len(conflict_ids)} annotation(s) were also changed in another window. "
                    "What either window drew was retained."
                )

        return mark_saved

    def read_changes(self, connection: Connection) -> Callable[[], None] | None:
        """Read the rows that differ from those last seen, or return None if there are none."""
        row_id, revision = self._read_image_row(connection)
        if revision == self._revision:
            return None
        stored = _read_checksums(connection, row_id)
        changed_ids = [i for i, checksum in stored.items() if self._checksums.get(i) != checksum]
        rows = connection.execute(
            f"SELECT id, checksum, {_CONTENT_COLUMNS} FROM objects"
            " WHERE id IN (SELECT value FROM json_each(?))",
            [json.dumps(changed_ids)],
        ).fetchall()

        def apply_changes() -> None:
            objects = _decode_rows([row for row in rows if _compute_checksum(row[2:]) == row[1]])
            removed_ids = self._checksums.keys() - stored.keys()
            self._checksums, self._revision = stored, revision
            if damaged_count := len(changed_ids) - len(objects):
                self._warn(
                    f"{damaged_count} stored annotation(s) of this image are damaged and were not "
                    "loaded. Restore the annotation database from a backup."
                )
            self.annotations.apply_external_change(removed_ids, objects)

        return apply_changes

    def mark_all_dirty(self) -> None:
        """Treat every object as unsaved, for a database that has none of them."""
        self.dirty_ids = set(self.annotations.stored_objects)
        self._checksums, self._revision = {}, None

    def _read_image_row(self, connection: Connection) -> tuple[int | None, int | None]:
        row = connection.execute(
            "SELECT id, revision FROM images WHERE digest = ? AND plane = ?",
            (self.image_id.digest, self.image_id.plane),
        ).fetchone()
        return row or (None, None)


def _read_checksums(connection: Connection, row_id: int | None) -> dict[int, int]:
    return dict(connection.execute("SELECT id, checksum FROM objects WHERE image_id = ?", [row_id]))


def _encode_objects(
    objects: Sequence[AnnotationObject],
) -> list[_Row]:
    """Return the id, the checksum and the content columns of each object."""
    blobs = shapely.to_wkb(np.fromiter((obj.geometry for obj in objects), object), byte_order=1)
    rows: list[_Row] = []
    for obj, blob in zip(objects, blobs, strict=True):
        content = obj.kind, obj.class_id, obj.order, int(obj.predicted), obj.name, blob
        rows.append((obj.id, _compute_checksum(content), *content))
    return rows


def _decode_rows(rows: Sequence[tuple[Any, ...]]) -> list[AnnotationObject]:
    """Invert `_encode_objects`."""
    geometries = shapely.from_wkb(np.fromiter((row[-1] for row in rows), object))
    objects = []
    for geometry, row in zip(geometries, rows, strict=True):
        object_id, _, kind, class_id, order, predicted, name, _ = row
        attributes = kind, class_id, order, bool(predicted), name, object_id
        objects.append(AnnotationObject(geometry, *attributes))
    return objects


def _compute_checksum(content: Sequence[object]) -> int:
    """Hash the content columns of a row into a signed 64-bit integer."""
    *attributes, blob = content
    digest = hashlib.blake2b("\0".join(map(str, attributes)).encode(), digest_size=8)
    digest.update(blob if isinstance(blob, bytes) else b"")
    return int.from_bytes(digest.digest(), signed=True)
