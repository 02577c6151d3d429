"""The record of which annotation database the viewer used last."""

from pathlib import Path

from ..errors import CbirError
from ..file_output import create_directory, write_atomically
from ..user_directories import get_data_directory


def read_last_database_path() -> Path | None:
    """Return the recorded database, or None for the default. Raise `CbirError` if it is missing."""
    try:
        path = Path(_get_record_path().read_text(encoding="utf-8"))
    except OSError:
        return None
    if not path.is_file():
        raise CbirError(f"The annotation database {path} was not found.")
    return path


def write_last_database_path(path: Path) -> None:
    """Record `path` as the database that the viewer opens next time."""
    try:
        create_directory(_get_record_path().parent)
        with write_atomically(_get_record_path(), overwrite=True) as temporary_path:
            temporary_path.write_text(str(path), encoding="utf-8")
    except CbirError as error:
        message = f"Annotations are saved in {path}, but you must open it again next time: {error}"
        raise CbirError(message) from error


def _get_record_path() -> Path:
    return get_data_directory() / "last-annotation-database.txt"
