"""When a label, case or category may be replaced.

Each of these columns has a companion, such as `label_source`, that records where its value came
from. An edited value must survive until its cell in the label table changes, but the replaced text
must not stay in the file. So the source of an edit holds a keyed digest of that cell.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

from ..errors import ArgumentError, CbirError
from ..images.pseudonyms import PseudonymKey, find_key, load_key
from .rows import Row

TABLE = "table"
DIRECTORY = "directory"
TABLE_OR_DIRECTORY = "imported"  # Format 1 did not distinguish them.
ARGUMENT = "argument"
HEADER = "header"  # a DICOM patient's pseudonym
EDIT = "edit"  # or "edit:KEY_ID:DIGEST"


class StoredLabel(NamedTuple):
    """The value of a label, case or category column, with its source."""

    value: str | None = None
    source: str | None = None

    @classmethod
    def from_row(cls, row: Row | None, column: str) -> StoredLabel:
        """Read `column` and its source from a row; both are None without a row."""
        return cls() if row is None else cls(row[column], row[f"{column}_source"])

    @property
    def is_edited(self) -> bool:
        """Whether the user set or cleared the value explicitly."""
        return self.source is not None and self.source.startswith(EDIT)

    def to_columns(self, column: str) -> dict[str, str | None]:
        """Return the values of `column` and of its source column."""
        return {column: self.value, f"{column}_source": self.source}


@dataclass(frozen=True, slots=True)
class LabelAssignment:
    """The values that one indexing run proposes for one column, in order of precedence.

    Attributes
    ----------
    edit
        An explicit replacement.
    has_cell, cell
        Whether a label table has a cell for it, and the cell's text; None if blank or conflicting.
    directory
        The name of the file's directory.
    argument
        The `label` or `case` argument.
    """

    edit: str | None = None
    has_cell: bool = False
    cell: str | None = None
    directory: str | None = None
    argument: str | None = None

    @property
    def preferred_value(self) -> str | None:
        """The value that a new file would get."""
        return self.edit or self.cell or self.directory or self.argument


type LabelAssignments = Mapping[str, LabelAssignment]
"""By column: "label", "case_name" or "category"."""


def normalize_text(text: object, name: str = "label") -> str | None:
    """Return a label, case or category as it is stored: stripped, or None if blank or NaN."""
    if text is None or (isinstance(text, Real) and math.isnan(text)):
        return None
    if isinstance(text, Collection) and not isinstance(text, str):
        raise ArgumentError(f"{name} must be one string, got {type(text).__name__}.")
    return str(text).strip() or None


def has_assigned_labels(row: Row) -> bool:
    """Return whether a row of `files` has a label, or a case that is not from its header."""
    return bool(row["label"] or (row["case_name"] and row["case_name_source"] != HEADER))


def apply_edit(stored: StoredLabel, value: str | None) -> StoredLabel:
    """Return the result of explicitly setting a column to `value`."""
    if value == stored.value:
        return stored
    if stored.source in (TABLE, TABLE_OR_DIRECTORY):
        return StoredLabel(value, make_edit_source(stored.value))
    return StoredLabel(value, stored.source if stored.is_edited else EDIT)


def apply_assignment(
    stored: StoredLabel,
    assignment: LabelAssignment,
    accepts_argument: bool,
    directory_names: Collection[str] = (),
) -> StoredLabel:
    """Return the result of indexing a file or a region again, or for the first time.

    Parameters
    ----------
    stored
        The current value.
    assignment
        The proposed values.
    accepts_argument
        Whether `assignment.argument` may fill a blank. It never replaces a value.
    directory_names
        The names of the file's two enclosing directories. A value that came from a directory name
        is replaced only after the file has left that directory.

    Returns
    -------
    StoredLabel
        The new value.
    """
    if assignment.edit is not None:
        return apply_edit(stored, assignment.edit)
    if assignment.has_cell:
        stored = _apply_cell(stored, assignment.cell)
    if assignment.directory is not None:
        is_outdated = stored.source in (DIRECTORY, TABLE_OR_DIRECTORY) and (
            stored.value not in directory_names
        )
        if is_outdated or (stored.value is None and not stored.is_edited):
            return StoredLabel(assignment.directory, DIRECTORY)
    if assignment.argument is not None and accepts_argument and stored.value is None:
        return StoredLabel(assignment.argument, stored.source if stored.is_edited else ARGUMENT)
    return stored


def make_edit_source(cell: str | None, key: PseudonymKey | None = None) -> str:
    """Return the source of an edited value whose table cell is `cell`.

    Where no key can be saved, the cell is not recorded, and the edit survives any table.
    """
    try:
        key = key or load_key()
    except CbirError:
        return EDIT
    return f"{EDIT}:{key.key_id}:{key.compute_digest(f'cell:{cell or ""}')}"


def _apply_cell(stored: StoredLabel, cell: str | None) -> StoredLabel:
    if stored.source == HEADER and cell == stored.value:
        return stored  # An export repeats the pseudonym, which must still follow the header.
    if stored.is_edited and cell != stored.value:
        _, *token = str(stored.source).split(":")
        key = find_key(token[0]) if token else None
        if key is None:  # The earlier cell is unknown, so later ones are compared with this one.
            return StoredLabel(stored.value, make_edit_source(cell))
        if make_edit_source(cell, key) == stored.source:
            return stored
    elif cell is None and stored.source in (DIRECTORY, ARGUMENT, HEADER):
        return stored  # A blank cell withdraws only what a table gave.
    elif stored.is_edited and cell is None:
        return StoredLabel(None, make_edit_source(None))
    return StoredLabel(cell, TABLE)
