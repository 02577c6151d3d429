"""Moving cases to another pseudonym key, so that each patient remains one case.

A pseudonym can also be assigned by an edit or a label table, to join a file without a DICOM header
to its patient. Such a case follows the files whose header gave the pseudonym.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from threading import Event

from ...concurrency import ProgressCallback, raise_if_cancelled
from ...errors import CbirError
from ...images.loader import open_planes
from ...images.pseudonyms import PseudonymKey
from ..database import Database
from ..file_identity import has_changed
from ..file_locations import resolve_path
from ..label_rules import HEADER, StoredLabel, apply_edit
from ..rows import update_row

type CasesByFile = Mapping[int, str]


def read_pseudonyms(db: sqlite3.Connection) -> dict[int, str]:
    """Return the cases that were derived from a header, by file id."""
    return dict(db.execute("SELECT id, case_name FROM files WHERE case_name_source = ?", [HEADER]))


def rename_assigned_pseudonyms(db: sqlite3.Connection, old_pseudonyms: CasesByFile) -> None:
    """Update the assigned copies of the pseudonyms that have changed since `old_pseudonyms`."""
    new_names = _map_case_names(old_pseudonyms, read_pseudonyms(db))
    for row in db.execute("SELECT * FROM files WHERE case_name_source != ?", [HEADER]).fetchall():
        if (name := new_names.get(row["case_name"])) is not None:
            case = apply_edit(StoredLabel.from_row(row, "case_name"), name)
            update_row(db, "files", row, case.to_columns("case_name"))


def derive_cases(
    database: Database, key: PseudonymKey, progress: ProgressCallback, stop: Event | None
) -> dict[int, str]:
    """Return the cases of a store under another key, by file id, without changing the store.

    A patient's files are included if the header of any one of them is readable.
    """
    with database.read() as db:
        old_pseudonyms = read_pseudonyms(db)
        rows = db.execute("SELECT * FROM files WHERE case_name IS NOT NULL").fetchall()
    new_pseudonyms = {}
    for index, row in enumerate(rows):
        raise_if_cancelled(stop)
        if row["id"] in old_pseudonyms and (path := resolve_path(row, database.directory)):
            progress(index, len(rows), row["name"])
            with suppress(CbirError):
                if not has_changed(path, row):
                    with open_planes(path)[0] as source:
                        if source.patient_digest is not None:
                            new_pseudonyms[row["id"]] = key.compute_pseudonym(source.patient_digest)
    new_names = _map_case_names(old_pseudonyms, new_pseudonyms)
    cases = {row["id"]: name for row in rows if (name := new_names.get(row["case_name"]))}
    return cases | new_pseudonyms


def _map_case_names(old_pseudonyms: CasesByFile, new_pseudonyms: CasesByFile) -> dict[str, str]:
    """Return the new name of each old pseudonym whose files all agree on it."""
    candidates = defaultdict(set)
    for file_id in old_pseudonyms.keys() & new_pseudonyms.keys():
        candidates[old_pseudonyms[file_id]].add(new_pseudonyms[file_id])
    return {old_name: names.pop() for old_name, names in candidates.items() if len(names) == 1}
