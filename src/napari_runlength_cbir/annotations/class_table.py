"""Reading, merging and writing the `classes` table of an annotation database."""

from collections.abc import Collection
from dataclasses import replace
from sqlite3 import Connection

from .class_records import (
    AnnotationClass,
    ClassRecords,
    apply_field_changes,
    resolve_class,
    resolve_conflicts,
)

_COLUMNS = "id, value, name, color, key, visible, merged_into, deleted"


def read_class_records(connection: Connection) -> ClassRecords:
    """Read all classes, in order of creation."""
    records = {}
    for row in connection.execute(f"SELECT {_COLUMNS} FROM classes ORDER BY position"):
        class_id, value, name, packed_color, key, visible, merged_into, deleted = row
        red, green, blue = packed_color.to_bytes(3)
        records[class_id] = AnnotationClass(
            class_id,
            value,
            name,
            (red, green, blue),
            key,
            bool(visible),
            merged_into,
            bool(deleted),
        )
    return records


def save_class_records(
    connection: Connection, base: ClassRecords, local: ClassRecords, used_ids: Collection[int]
) -> ClassRecords:
    """Merge local class edits, field by field, with those of other windows, and write the result.

    Parameters
    ----------
    connection
        In a write transaction.
    base, local
        The table as this window last read it, and as this window has it now.
    used_ids
        The class ids of the objects that are being saved. If another window has deleted one of
        these classes meanwhile, it is restored, so that the new objects are not lost.

    Returns
    -------
    ClassRecords
        The table as written.
    """
    stored = read_class_records(connection)
    merged = dict(stored)
    for record in local.values():
        if record.id in stored:
            before = base.get(record.id, record)
            merged[record.id] = apply_field_changes(stored[record.id], before, record)
        else:
            merged[record.id] = record
    for class_id in merged.keys() - stored.keys():  # Two windows may create the same class.
        if (record := merged[class_id]).is_active:
            twins = (i for i in stored if merged[i].is_active and merged[i].name == record.name)
            merged[class_id] = replace(record, merged_into=next(twins, None))
    for class_id in used_ids:
        local_target, target = resolve_class(local, class_id), resolve_class(merged, class_id)
        if local_target and local_target.is_active and target and target.deleted:
            merged[target.id] = replace(target, deleted=False)
    changed_ids = [class_id for class_id in merged if merged[class_id] != stored.get(class_id)]
    merged = resolve_conflicts(merged, changed_ids)
    for record in map(merged.__getitem__, changed_ids):
        color = int.from_bytes(record.color)
        flags = record.visible, record.merged_into, record.deleted
        connection.execute(
            f"INSERT OR REPLACE INTO classes (position, {_COLUMNS})"
            " VALUES ((SELECT position FROM classes WHERE id = ?1), ?1, ?, ?, ?, ?, ?, ?, ?)",
            (record.id, record.value, record.name, color, record.key, *flags),
        )
    return merged
