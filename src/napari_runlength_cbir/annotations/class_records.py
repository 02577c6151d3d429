"""Immutable class records, and the invariants that a table of them satisfies."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, replace
from itertools import count

from ..errors import CbirError
from ..limits import MAX_CLASS_COUNT
from .colors import Color

UNCLASSIFIED = "Unclassified"
"""The name of the class that holds imported objects without a class."""


@dataclass(frozen=True, slots=True)
class AnnotationClass:
    """A class of annotations.

    Merging and deleting only mark this record. Objects keep their class id, so both operations
    apply to images that are not loaded, and can be undone.

    Attributes
    ----------
    id
        A random identifier, unique across processes.
    value
        The value of the class in label arrays, from 1 to 255.
    name, color, key, visible
        The unique name, the RGB colour from 0 to 255, the shortcut key and the visibility.
    merged_into
        The id of the class that this one was merged into.
    deleted
        Whether the class, and with it its objects, was deleted.
    """

    id: int
    value: int
    name: str
    color: Color
    key: str | None = None
    visible: bool = True
    merged_into: int | None = None
    deleted: bool = False

    @property
    def is_active(self) -> bool:
        """Whether the class is neither merged nor deleted."""
        return self.merged_into is None and not self.deleted


type ClassRecords = Mapping[int, AnnotationClass]
"""Active, merged and deleted classes by id, in order of creation."""


@dataclass(frozen=True, slots=True)
class ClassChange:
    """One class before and after an edit. `before` is None for a new class."""

    before: AnnotationClass | None
    after: AnnotationClass


def resolve_class(records: ClassRecords, class_id: int) -> AnnotationClass | None:
    """Follow merges from `class_id`, and return the final record, or None if there is none."""
    record = records.get(class_id)
    for _ in records:
        if record is None or record.merged_into is None:
            return record
        record = records.get(record.merged_into)
    return None


def apply_field_changes(
    record: AnnotationClass, before: AnnotationClass, after: AnnotationClass
) -> AnnotationClass:
    """Return `record` with the fields that differ between `before` and `after` set as `after`."""
    names = [field.name for field in fields(AnnotationClass)]
    changes = {n: getattr(after, n) for n in names if getattr(after, n) != getattr(before, n)}
    return replace(record, **changes)


def find_free_value(used_values: Collection[int]) -> int:
    """Return the smallest class value that is not in `used_values`."""
    value = next(value for value in count(1) if value not in used_values)
    if value > MAX_CLASS_COUNT:
        raise CbirError(f"Too many classes: the limit is {MAX_CLASS_COUNT}. Merge or delete some.")
    return value


def resolve_conflicts(
    records: ClassRecords, changed_ids: Collection[int]
) -> dict[int, AnnotationClass]:
    """Break merge cycles, and make the names, values and keys of active classes unique.

    Conflicts arise when an undo, or another window, meets a later edit.

    Parameters
    ----------
    records
        The table, possibly with conflicts.
    changed_ids
        The ids of the records to adjust. The others have no conflicts among themselves.

    Returns
    -------
    dict
        The table without conflicts, in the same order.
    """
    resolved = dict(records)
    accepted = [r for r in records.values() if r.is_active and r.id not in changed_ids]
    for class_id in changed_ids:
        record = resolved[class_id]
        if resolve_class(resolved, class_id) is None:
            record = replace(record, merged_into=None)
        if record.is_active:
            names, values = {r.name for r in accepted}, {r.value for r in accepted}
            if record.name in names:
                candidates = (f"{records[class_id].name} ({number})" for number in count(2))
                record = replace(record, name=next(n for n in candidates if n not in names))
            if record.value in values:
                record = replace(record, value=find_free_value(values))
            if any(other.key == record.key for other in accepted):
                record = replace(record, key=None)
            accepted.append(record)
        resolved[class_id] = record
    return resolved
