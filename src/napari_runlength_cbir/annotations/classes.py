"""The evented list of classes that the annotation sets of a study share."""

import secrets
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from types import EllipsisType
from typing import Protocol
from weakref import WeakSet

from psygnal import Signal

from ..errors import CbirError
from ..limits import MAX_CLASS_COUNT, check_count
from .class_records import (
    AnnotationClass,
    ClassChange,
    ClassRecords,
    apply_field_changes,
    find_free_value,
    resolve_class,
    resolve_conflicts,
)
from .colors import Color, assign_label_colors, validate_color

type ClassLike = AnnotationClass | str | int
"""A class, its name or its value."""

_DEFAULT_KEYS = "123456789"


class ClassUser(Protocol):
    """An annotation set or a database."""

    def uses_class(self, class_id: int) -> bool:
        """Return whether it holds an object with the class id `class_id`."""


class ClassList:
    """An ordered list of classes. Iteration yields the active ones.

    Attributes
    ----------
    records
        All classes by id, including merged and deleted ones. It is replaced, never mutated.
    users
        The holders of objects. Undoing the creation of a class that one of them uses retains it.
    changed
        Emitted with a tuple of `ClassChange` after every change.
    edited
        Emitted likewise, but not for undo, redo or changes from another window.
    """

    changed = Signal(tuple)
    edited = Signal(tuple)

    def __init__(self) -> None:
        self.records: ClassRecords = {}
        self.users = WeakSet[ClassUser]()

    def __iter__(self) -> Iterator[AnnotationClass]:
        return (record for record in self.records.values() if record.is_active)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, annotation_class: ClassLike) -> bool:
        return self._find_class(annotation_class) is not None

    def __getitem__(self, annotation_class: ClassLike) -> AnnotationClass:
        if (record := self._find_class(annotation_class)) is None:
            name = getattr(annotation_class, "name", annotation_class)
            raise CbirError(f"There is no class {name!r}. Add it to the class list first.")
        return record

    def add(
        self,
        name: str,
        color: Color | None = None,
        key: str | None = None,
        value: int | None = None,
    ) -> AnnotationClass:
        """Append a class and return it.

        Parameters
        ----------
        name
            A name that no other class has.
        color
            RGB from 0 to 255. By default, an unused colour.
        key
            The shortcut key. By default, the first unused digit from 1 to 9.
        value
            The value in label arrays, from 1 to 255. By default, the smallest unused one.
        """
        name = self._validate_name(name)
        used_values = {record.value for record in self}
        value = find_free_value(used_values) if value is None else value
        check_count("value", value, MAX_CLASS_COUNT)
        if value in used_values:
            raise CbirError(f"value {value} already belongs to the class {self[value].name!r}.")
        if color is None:
            color = assign_label_colors([name], {record.name: record.color for record in self})[
                name
            ]
        if key is None:
            used_keys = {record.key for record in self}
            key = next((digit for digit in _DEFAULT_KEYS if digit not in used_keys), None)
        record = AnnotationClass(secrets.randbits(63), int(value), name, validate_color(color), key)
        return self._commit_record(record)

    def update(
        self,
        annotation_class: ClassLike,
        *,
        name: str | None = None,
        color: Color | None = None,
        key: str | EllipsisType | None = ...,
        visible: bool | None = None,
    ) -> AnnotationClass:
        """Change the given attributes of a class and return it.

        Parameters
        ----------
        annotation_class
            The class to change.
        name, color, visible
            As in `AnnotationClass`.
        key
            The shortcut key, which any other class that has it loses, or None for no key.
        """
        record = self[annotation_class]
        return self._commit_record(
            replace(
                record,
                name=record.name if name is None else self._validate_name(name, record),
                color=record.color if color is None else validate_color(color),
                key=record.key if key is ... else key or None,
                visible=record.visible if visible is None else bool(visible),
            )
        )

    def merge(self, source: ClassLike, target: ClassLike) -> None:
        """Remove the class `source`, and assign its objects on every image to `target`."""
        record, target_id = self[source], self[target].id
        if record.id == target_id:
            raise CbirError(f"The class {record.name!r} cannot be merged into itself.")
        self._commit_record(replace(record, merged_into=target_id))

    def delete(self, annotation_class: ClassLike) -> None:
        """Remove a class, and its objects on every image."""
        self._commit_record(replace(self[annotation_class], deleted=True))

    def replay_changes(self, changes: Sequence[ClassChange], undo: bool) -> None:
        """Repeat `changes` or, with `undo`, revert them."""
        records = dict(self.records)
        for change in reversed(changes) if undo else changes:
            before, after = change.before, change.after
            if before is None:
                is_target = any(record.merged_into == after.id for record in records.values())
                if undo and (is_target or any(user.uses_class(after.id) for user in self.users)):
                    continue
                before = replace(after, deleted=True)
            start, end = (after, before) if undo else (before, after)
            records[after.id] = apply_field_changes(records[after.id], start, end)
        changed_ids = [i for i, record in records.items() if record != self.records[i]]
        self.replace_records(resolve_conflicts(records, changed_ids))

    def replace_records(self, records: ClassRecords) -> None:
        """Replace the whole table without recording an edit."""
        changes = self._compare_records(records)
        self.records = records
        if changes:
            self.changed.emit(changes)

    def _commit_record(self, record: AnnotationClass) -> AnnotationClass:
        records = {**self.records, record.id: record}
        for other in self:
            if other.id != record.id and record.key is not None and other.key == record.key:
                records[other.id] = replace(other, key=None)
        self.edited.emit(self._compare_records(records))
        self.replace_records(records)
        return resolve_class(self.records, record.id) or record

    def _compare_records(self, records: ClassRecords) -> tuple[ClassChange, ...]:
        changes = (ClassChange(self.records.get(i), record) for i, record in records.items())
        return tuple(change for change in changes if change.before != change.after)

    def _find_class(self, query: ClassLike) -> AnnotationClass | None:
        if isinstance(query, AnnotationClass):
            record = resolve_class(self.records, query.id)
            return record if record and record.is_active else None
        if isinstance(query, Integral):
            return next((record for record in self if record.value == query), None)
        return next((record for record in self if record.name == _normalize_name(str(query))), None)

    def _validate_name(self, name: str, owner: AnnotationClass | None = None) -> str:
        if not isinstance(name, str) or not name.strip() or name != replace_surrogates(name):
            raise CbirError(f"A class name must be non-empty Unicode text, got {name!r}.")
        if self._find_class(name) not in (None, owner):
            raise CbirError(f"There is already a class {name!r}. Merge them, or use another name.")
        return _normalize_name(name)


def _normalize_name(name: str) -> str:
    """Strip a name and compose its accents, so that names which look equal are equal."""
    return unicodedata.normalize("NFC", name.strip())


def replace_surrogates(text: str) -> str:
    """Replace the lone surrogates of `text`, which neither SQLite nor XML can store."""
    return text.encode(errors="replace").decode()
