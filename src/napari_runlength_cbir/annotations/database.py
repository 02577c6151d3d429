"""The autosave database: the annotations of any number of images, and their shared classes."""

import json
import sqlite3
from collections import deque
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from threading import RLock
from typing import Self
from weakref import WeakValueDictionary

from psygnal import Signal

from ..errors import CbirError
from ..file_output import StrPath, check_output_path, create_directory, write_atomically
from ..user_directories import get_data_directory
from ..validation import check_type, coerce_path
from .class_records import ClassRecords, resolve_class
from .class_table import read_class_records, save_class_records
from .classes import ClassLike, ClassList
from .database_file import AnnotationDatabaseBusyError, AnnotationDatabaseError, DatabaseFile
from .history import AnnotationChange
from .image_id import ImageId
from .model import AnnotationSet
from .object_table import ObjectSynchronizer

type JsonValue = bool | int | float | str | list[JsonValue] | dict[str, JsonValue] | None

_POLL_TIMEOUT_SECONDS = 0.05
_DATABASE_KEY = ImageId("")


def get_default_database_path() -> Path:
    """Return the path of the annotation database in the user's data directory."""
    return get_data_directory() / "annotations.sqlite"


class AnnotationDatabase:
    """Saves each edit of its annotation sets and classes before the edit returns.

    A save that fails does not raise. The edit stays in memory, `save_failed` is emitted, and the
    next edit or `refresh` retries. Several processes may use one file at once.

    Parameters
    ----------
    path
        The SQLite file, which the first edit creates. By default, in the user's data directory.

    Attributes
    ----------
    classes
        The class list that all its annotation sets share.
    saved, save_failed
        Emitted after a save, and with the cause when a save fails.
    conflict_detected
        Emitted with a message about a conflicting edit from another window, or a damaged object.
    """

    saved = Signal()
    save_failed = Signal(str)
    conflict_detected = Signal(str)

    def __init__(self, path: StrPath | None = None) -> None:
        self._file = DatabaseFile(coerce_path("path", path or get_default_database_path()))
        self._lock = RLock()
        self._synchronizers = WeakValueDictionary[ImageId, ObjectSynchronizer]()
        self._unsaved: set[ObjectSynchronizer] = set()
        self._unsaved_metadata: dict[tuple[ImageId, str], str] = {}
        self._warnings: deque[str] = deque()
        self.classes = ClassList()
        with self._file.begin_read() as connection:
            self._saved_classes = self.classes.records = read_class_records(connection)
        self.classes.users.add(self)
        self.classes.changed.connect(self._on_classes_changed)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def path(self) -> Path:
        """The absolute path of the file."""
        return self._file.path

    @property
    def has_unsaved_changes(self) -> bool:
        """Whether a save has failed and not been repeated successfully."""
        has_class_edits = self.classes.records != self._saved_classes
        return bool(self._unsaved or self._unsaved_metadata or has_class_edits)

    def open_annotations(
        self, image_id: ImageId, shape: tuple[int, int] | None = None
    ) -> AnnotationSet:
        """Load the set of an image of `shape` (height, width). A worker thread may call this."""
        check_type("image_id", image_id, ImageId, "Use ImageId.from_image(image).")
        if (synchronizer := self._synchronizers.get(image_id)) is None:
            annotations = AnnotationSet(shape, self.classes, image_id)
            synchronizer = ObjectSynchronizer(image_id, annotations, self._warnings.append)
            with self._file.begin_read() as connection:
                apply_changes = synchronizer.read_changes(connection)
            if apply_changes:
                apply_changes()
            # The set owns its synchronizer through this closure; `_synchronizers` does not.
            on_changed = partial(self._on_objects_changed, synchronizer)
            annotations.changed.connect(lambda change: on_changed(change))
            with self._lock:
                synchronizer = self._synchronizers.setdefault(image_id, synchronizer)
        return synchronizer.annotations

    def get_metadata(self, image_id: ImageId | None = None) -> dict[str, JsonValue]:
        """Return the values stored for an image or, without one, for the database."""
        owner = image_id or _DATABASE_KEY
        with self._lock, self._file.begin_read() as connection:
            query = "SELECT key, value FROM metadata WHERE digest = ? AND plane = ?"
            texts = dict(connection.execute(query, (owner.digest, owner.plane)))
            texts |= {key: text for (i, key), text in self._unsaved_metadata.items() if i == owner}
        return {key: json.loads(text) for key, text in texts.items()}

    def find_metadata(self, key: str) -> dict[ImageId, JsonValue]:
        """Return the value of `key` for each image that has one."""
        with self._lock, self._file.begin_read() as connection:
            query = "SELECT digest, plane, value FROM metadata WHERE key = ?"
            texts = {ImageId(*owner): text for *owner, text in connection.execute(query, [key])}
            texts |= {i: text for (i, name), text in self._unsaved_metadata.items() if name == key}
        return {owner: json.loads(text) for owner, text in texts.items()}

    def set_metadata(self, image_id: ImageId | None, **values: JsonValue) -> None:
        """Store JSON `values` for an image or, with None, for the database."""
        texts = {(image_id or _DATABASE_KEY, key): json.dumps(values[key]) for key in values}
        with self._lock:
            self._unsaved_metadata.update(texts)
        self._try_saving()

    def count_objects(self, image_id: ImageId | None = None, cls: ClassLike | None = None) -> int:
        """Count the saved objects of one image and of one class. None selects all."""
        query = "SELECT class_id, count(*) FROM images JOIN objects ON image_id = images.id"
        condition = "" if image_id is None else "WHERE digest = ? AND plane = ?"
        parameters = () if image_id is None else (image_id.digest, image_id.plane)
        with self._file.begin_read() as connection:
            counts = connection.execute(f"{query} {condition} GROUP BY 1", parameters).fetchall()
        selected = list(self.classes) if cls is None else [self.classes[cls]]
        return sum(n for i, n in counts if resolve_class(self.classes.records, i) in selected)

    def uses_class(self, class_id: int) -> bool:
        """Return whether a saved object has, or may have, the class id `class_id`."""
        with suppress(AnnotationDatabaseError), self._file.begin_read() as connection:
            query = "SELECT 1 FROM objects WHERE class_id = ? LIMIT 1"
            return connection.execute(query, [class_id]).fetchone() is not None
        return True

    def refresh(self) -> None:
        """Retry failed saves, and load the edits of other windows. It is cheap enough to poll."""
        self._try_saving(_POLL_TIMEOUT_SECONDS)
        if self.has_unsaved_changes:
            return
        try:
            with self._lock, self._file.begin_read(_POLL_TIMEOUT_SECONDS) as connection:
                records = read_class_records(connection)
                updates = [
                    synchronizer.read_changes(connection)
                    for synchronizer in self._synchronizers.values()
                ]
        except AnnotationDatabaseBusyError:
            return
        except AnnotationDatabaseError as error:
            self.save_failed.emit(str(error))
            return
        self._adopt_classes(records)
        for apply_changes in filter(None, updates):
            apply_changes()
        self._emit_warnings()

    def save_as(self, path: StrPath) -> None:
        """Copy the database, with its unsaved edits, to the new file `path` and continue there."""
        target = DatabaseFile(coerce_path("path", path))
        check_output_path(target.path, overwrite=False)
        with self._lock:
            try:
                _copy_database(self._file, target.path)
            except AnnotationDatabaseError as error:
                self._warnings.append(f"Only the open images were saved to the new file: {error}")
                self._saved_classes = {}
                for synchronizer in self._synchronizers.values():
                    synchronizer.mark_all_dirty()
                    self._unsaved.add(synchronizer)
            self._file = target
        self._save_changes()

    def close(self) -> None:
        """Retry failed saves, and raise `CbirError` if an edit remains unsaved."""
        self._save_changes()

    def _on_objects_changed(self, owner: ObjectSynchronizer, change: AnnotationChange) -> None:
        if not change.external and (objects := change.added + change.removed):
            owner.dirty_ids.update(obj.id for obj in objects)
            self._unsaved.add(owner)
            self._try_saving()

    def _on_classes_changed(self) -> None:
        self._try_saving()

    def _try_saving(self, timeout: float | None = None) -> None:
        try:
            self._save_changes(timeout)
        except CbirError as error:
            self.save_failed.emit(f"The annotations are not saved: {error}")

    def _save_changes(self, timeout: float | None = None) -> None:
        """Write all unsaved edits in one transaction."""
        if not self.has_unsaved_changes:
            return
        with self._lock:
            used_ids = {
                o.class_id
                for synchronizer in self._unsaved
                for o in synchronizer.get_dirty_objects()
            }
            with self._file.begin_write(timeout) as connection:
                base, local = self._saved_classes, self.classes.records
                records = save_class_records(connection, base, local, used_ids)
                callbacks = [
                    synchronizer.write_changes(connection) for synchronizer in self._unsaved
                ]
                connection.executemany(
                    "INSERT OR REPLACE INTO metadata VALUES (?, ?, ?, ?)",
                    [(i.digest, i.plane, k, v) for (i, k), v in self._unsaved_metadata.items()],
                )
            for mark_saved in callbacks:
                mark_saved()
            self._unsaved.clear()
            self._unsaved_metadata.clear()
        self._adopt_classes(records)
        self.saved.emit()
        self._emit_warnings()

    def _adopt_classes(self, records: ClassRecords) -> None:
        self._saved_classes = records
        if records != self.classes.records:
            self.classes.replace_records(records)

    def _emit_warnings(self) -> None:
        while self._warnings:
            self.conflict_detected.emit(self._warnings.popleft())


def _copy_database(source: DatabaseFile, path: Path) -> None:
    """Copy a database. An unreadable source raises `AnnotationDatabaseError`."""
    with source.begin_read() as connection, closing(sqlite3.connect(":memory:")) as copy:
        connection.backup(copy)
        content = copy.serialize()
    create_directory(path.parent)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
