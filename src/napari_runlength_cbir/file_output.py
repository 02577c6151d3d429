"""Atomic, durable file output that replaces nothing without `overwrite`."""

import csv
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .errors import CbirError, OutputExistsError
from .validation import coerce_path

StrPath = str | os.PathLike[str]

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
# Text that merely looks escaped is escaped too, which makes the escaping reversible.
_NEEDS_ESCAPE = re.compile(f"'*[{re.escape(''.join(FORMULA_PREFIXES))}]")


def check_output_path(path: StrPath, overwrite: bool) -> None:
    """Raise `OutputExistsError` if an output exists and may not be replaced.

    Parameters
    ----------
    path
        The output path.
    overwrite
        Whether an existing file may be replaced.
    """
    if coerce_path("path", path).exists() and not overwrite:
        raise OutputExistsError(
            f"{path} exists. Choose another name, or overwrite it (--overwrite)."
        )


def create_directory(directory: Path) -> None:
    """Create a directory and its parents, unless they exist.

    Parameters
    ----------
    directory
        The directory.
    """
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CbirError(f"Cannot create the directory {directory}: {error.strerror}.") from error


def sync_path(path: Path) -> None:
    """Flush a file's contents, or a directory's entries, to the storage device.

    Parameters
    ----------
    path
        A writable file, or a directory.
    """
    if not path.is_dir():
        with path.open("r+b") as file:
            os.fsync(file.fileno())
        return
    with suppress(OSError):  # Windows and some network file systems cannot sync a directory.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def write_atomically(path: StrPath, overwrite: bool = False) -> Iterator[Path]:
    """Write one file, which appears complete or not at all.

    Parameters
    ----------
    path
        The output file. Its directory must exist.
    overwrite
        Whether an existing file may be replaced.

    Yields
    ------
    Path
        A temporary path with the same name, which is synced and renamed if the block succeeds.
    """
    with write_files_atomically([path], overwrite) as (temporary_path,):
        yield temporary_path


@contextmanager
def write_files_atomically(
    paths: Sequence[StrPath], overwrite: bool = False
) -> Iterator[list[Path]]:
    """Write a set of files. After any error, all the previous files are still in place.

    A kill during the final renames can leave some files absent, but never old beside new ones.

    Parameters
    ----------
    paths
        The output files. Their directories must exist.
    overwrite
        Whether existing files may be replaced.

    Yields
    ------
    list of Path
        A temporary path with the same name for each output.
    """
    targets = [coerce_path("path", path) for path in paths]
    with _translate_write_errors(", ".join(map(str, paths))), ExitStack() as stack:
        for path in paths:
            check_output_path(path, overwrite)
        temporary_paths = [
            stack.enter_context(_create_staging_directory(target.parent)) / target.name
            for target in targets
        ]
        yield temporary_paths
        _commit_renames(dict(zip(temporary_paths, targets, strict=True)), overwrite)


@contextmanager
def write_directory_atomically(directory: StrPath, overwrite: bool = False) -> Iterator[Path]:
    """Write a directory tree. A new directory appears complete or not at all.

    In an existing directory, the staged top-level entries are committed as by
    `write_files_atomically`, and all other entries are left alone.

    Parameters
    ----------
    directory
        The output directory. Missing parents are created.
    overwrite
        Whether existing entries with the staged names may be replaced.

    Yields
    ------
    Path
        An empty staging directory.
    """
    target = coerce_path("directory", directory)
    exists = target.exists()
    parent = target if exists else target.parent
    create_directory(parent)
    with _translate_write_errors(str(directory)), _create_staging_directory(parent) as staging:
        yield staging
        if exists:
            renames = {entry: target / entry.name for entry in sorted(staging.iterdir())}
            _commit_renames(renames, overwrite)
        else:
            _commit_renames({staging: target}, overwrite=False)


@contextmanager
def _translate_write_errors(description: str) -> Iterator[None]:
    """Convert I/O and encoding errors to a `CbirError` that names the output."""
    try:
        yield
    except OSError as error:
        raise CbirError(f"Cannot write {description}: {error.strerror or error}.") from error
    except UnicodeEncodeError as error:
        text = error.object[max(0, error.start - 40) : error.end + 40]
        raise CbirError(f"Cannot write {description}: {text!r} is not valid Unicode.") from error


@contextmanager
def _create_staging_directory(parent: Path) -> Iterator[Path]:
    """Create a hidden directory. Unlike `tempfile`'s, it has the parent's default permissions."""
    directory = parent / f".{uuid.uuid4().hex}.tmp"
    directory.mkdir()
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _commit_renames(renames: dict[Path, Path], overwrite: bool) -> None:
    """Sync each source and rename it to its target, undoing all renames if one fails."""
    for source, target in renames.items():
        for path in [*source.rglob("*"), source]:
            sync_path(path)
        check_output_path(target, overwrite)  # It may have appeared during the write.
        if target.is_dir() and not source.is_dir():
            raise CbirError(f"Cannot write {target}: it is a directory.")
        if target.is_file() and source.is_file():  # A private file stays private.
            with suppress(OSError):  # FAT and some network shares have no permission bits.
                source.chmod(source.stat().st_mode & target.stat().st_mode & 0o777)
    # One file replaces another atomically. Otherwise, all old entries are moved aside first.
    needs_backups = len(renames) > 1 or any(source.is_dir() for source in renames)
    backups = {
        target: source.with_name(uuid.uuid4().hex)
        for source, target in renames.items()
        if needs_backups and target.exists()
    }
    with ExitStack() as rollback:
        for source, target in [*backups.items(), *reversed(renames.items())]:
            if needs_backups:  # registered first, as Ctrl-C can arrive right after the rename
                rollback.callback(_undo_rename, source, target)
            source.replace(target)
        rollback.pop_all()
    for directory in {target.parent for target in renames.values()}:
        sync_path(directory)


def _undo_rename(source: Path, target: Path) -> None:
    if not source.exists():
        target.replace(source)


def write_csv(
    path: StrPath, header: Sequence[str], rows: Iterable[Sequence[object]], overwrite: bool = False
) -> None:
    """Write a table that spreadsheets open as UTF-8 without evaluating any cell as a formula.

    Parameters
    ----------
    path
        The output file, written atomically.
    header
        The column names.
    rows
        The cells. None is written as an empty cell.
    overwrite
        Whether an existing file may be replaced.
    """
    with (
        write_atomically(path, overwrite) as temporary_path,
        temporary_path.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_escape_formula, header))
        writer.writerows(map(_escape_formula, row) for row in rows)


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _NEEDS_ESCAPE.match(cell) else cell


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `write_csv` puts before text that starts like a formula.

    Parameters
    ----------
    cell
        A cell of a CSV file.

    Returns
    -------
    str
        The text as it was before writing.
    """
    return cell.removeprefix("'") if _NEEDS_ESCAPE.match(cell) else cell
