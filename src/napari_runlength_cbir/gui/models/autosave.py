"""The annotation database of a viewer, and whether its edits are saved."""

import logging
import tempfile
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from psygnal import Signal

from ...annotations.database import AnnotationDatabase
from ...annotations.last_database import read_last_database_path, write_last_database_path
from ...errors import CbirError
from ...user_directories import get_data_directory

_logger = logging.getLogger(__name__)
_RECOVERY_PREFIX = "recovered-annotations-"


class AutosaveModel:
    """Holds the database that was used last, or else the default one.

    Attributes
    ----------
    database
        None if it cannot be opened. Annotating is then disabled, because it could not be saved.
    error
        Why the database cannot be opened or written, or "".
    warning
        The latest conflict with another window, or "".
    """

    database_changed = Signal()
    status_changed = Signal()

    def __init__(self) -> None:
        self.database: AnnotationDatabase | None = None
        self.error = self.warning = ""
        try:
            self._set_database(AnnotationDatabase(read_last_database_path()))
        except CbirError as error:
            self.error = f"{error} Choose a database in the File menu of this tab."

    @property
    def has_unsaved_changes(self) -> bool:
        """Whether an edit exists only in memory."""
        return self.database is not None and self.database.has_unsaved_changes

    def describe_problem(self) -> str:
        """Return what the user must know about saving, or "" if all is well."""
        if problem := self.error or self.warning:
            return problem
        if self.database is not None and self.database.path.name.startswith(_RECOVERY_PREFIX):
            return (
                f"Saving failed earlier, so this is a recovery copy: {self.database.path}. If the "
                "original could not be read, the copy has only the images that were open. Use Save "
                "database as to keep it, or Open database to return to the original."
            )
        return ""

    def get_database(self) -> AnnotationDatabase:
        """Return the database, or raise `CbirError` with the reason why there is none."""
        if self.database is None:
            raise CbirError(self.error)
        return self.database

    def open_database(self, path: Path, remember: bool = True) -> None:
        """Switch to the database at `path`, creating it if necessary, and `remember` that."""
        if self.has_unsaved_changes:
            raise CbirError("Some edits are not saved. Use Save database as first.")
        database = AnnotationDatabase(path)
        if not path.exists():
            database.save_as(path)
        self._set_database(database)
        self.database_changed.emit()
        if remember:
            write_last_database_path(database.path)

    def save_database_as(self, path: Path) -> None:
        """Copy the database and its unsaved edits to the new file `path`, and continue there."""
        database = self.get_database()
        database.save_as(path)
        self._on_saved()
        write_last_database_path(database.path)

    def poll_database(self) -> None:
        """Retry failed saves, and load the edits of other windows."""
        if self.database is not None:
            previous_error, self.error = self.error, ""
            self.database.refresh()  # a failure sets `error` again
            if self.error != previous_error:
                self.status_changed.emit()

    def clear_warning(self) -> None:
        """Remove the warning from the status."""
        self._on_conflict("")

    def close(self) -> Path | None:
        """Save what remains. If that fails, return the path of a recovery copy."""
        if self.database is None:
            return None
        with suppress(CbirError):
            self.database.close()
            return None
        name = f"{_RECOVERY_PREFIX}{datetime.now():%Y%m%d-%H%M%S}.sqlite"
        for directory in (get_data_directory(), Path.home(), Path(tempfile.gettempdir())):
            with suppress(CbirError):
                self.database.save_as(directory / name)
                _logger.warning("Unsaved annotations were written to %s.", directory / name)
                write_last_database_path(directory / name)
            if not self.has_unsaved_changes:
                return self.database.path
        _logger.error("The last edits of the annotations could not be saved. %s", self.error)
        return None

    def _set_database(self, database: AnnotationDatabase) -> None:
        self.database, self.warning = database, ""
        database.saved.connect(self._on_saved)
        database.save_failed.connect(self._on_save_failed)
        database.conflict_detected.connect(self._on_conflict)
        self._on_saved()

    def _on_saved(self) -> None:
        self.error = ""
        self.status_changed.emit()

    def _on_save_failed(self, message: str) -> None:
        self.error = message
        self.status_changed.emit()

    def _on_conflict(self, message: str) -> None:
        self.warning = message
        self.status_changed.emit()
