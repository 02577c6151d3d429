"""Writing the labels and pseudonyms of an indexing run, inside the caller's transaction."""

import sqlite3
from collections.abc import Collection

from ...errors import CbirError
from ...images.pseudonyms import PseudonymKey, find_key, load_key
from ..database import read_state, update_state
from ..label_rules import HEADER, LabelAssignments, StoredLabel, apply_assignment
from ..rows import Row, read_row, update_row


def assign_labels(
    db: sqlite3.Connection,
    table: str,
    row: Row | None,
    assignments: LabelAssignments,
    accepts_arguments: bool = True,
    directory_names: Collection[str] = (),
) -> set[str]:
    """Apply `label_rules.apply_assignment` to a row of `files` or `regions`.

    Return the columns whose proposed value was not applied, because the stored one prevails.
    """
    if row is None:
        return set()
    changes: dict[str, str | None] = {}
    retained_columns = set()
    for column, assignment in assignments.items():
        stored = StoredLabel.from_row(row, column)
        result = apply_assignment(stored, assignment, accepts_arguments, directory_names)
        changes |= result.to_columns(column)
        if assignment.preferred_value not in (None, result.value):
            retained_columns.add(column)
    update_row(db, table, row, changes)
    return retained_columns


def assign_pseudonym(db: sqlite3.Connection, file_id: int, patient_digest: str | None) -> None:
    """Derive the case of a new or replaced file from its header, unless it has another source."""
    if (row := read_row(db, "files", file_id)) is None:
        return
    stored = StoredLabel.from_row(row, "case_name")
    is_blank = stored.value is None and not stored.is_edited
    if patient_digest is not None and (is_blank or stored.source == HEADER):
        pseudonym = load_store_key(db).compute_pseudonym(patient_digest)
        update_row(db, "files", row, StoredLabel(pseudonym, HEADER).to_columns("case_name"))
    elif stored.source == HEADER:
        update_row(db, "files", row, StoredLabel().to_columns("case_name"))


def load_store_key(db: sqlite3.Connection) -> PseudonymKey:
    """Return the key of the store's pseudonyms. A store that has none adopts the active key."""
    key_id = read_state(db).key_id
    if key_id is not None:
        if (key := find_key(key_id)) is not None:
            return key
        if has_pseudonyms(db):
            raise CbirError(
                f"The store's pseudonyms use the key {key_id}, which this user lacks, so one "
                "patient would become two cases. Import that key, give the case explicitly, or "
                "rebuild with rekey."
            )
    key = load_key()
    update_state(db, key_id=key.key_id)
    return key


def has_pseudonyms(db: sqlite3.Connection) -> bool:
    """Return whether any file's case was derived from its header."""
    statement = "SELECT 1 FROM files WHERE case_name_source = ? LIMIT 1"
    return db.execute(statement, [HEADER]).fetchone() is not None
