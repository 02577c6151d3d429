"""Discovery of the images in directories."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

from ..errors import CbirError
from .file_access import to_absolute_path, translate_read_errors
from .loader import SLIDE_SUFFIXES, UNSUPPORTED_SUFFIXES
from .readers.file_sets import (
    ZARR_METADATA_FILES,
    ZIP_SUFFIXES,
    find_zipped_zarr_root,
    is_dicom,
    is_zarr,
    list_image_files,
    may_be_dicom,
    read_file_header,
)

IMAGE_SUFFIXES = (
    *(".tif", ".tiff", ".btf", ".tf2", ".tf8", ".dcm", ".dicom", ".ozx"),
    *(".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".jp2", ".j2k", ".pgm", ".ppm"),
    *SLIDE_SUFFIXES,
)
"""Lower-case extensions of the files that are selected in a directory."""

_SYSTEM_DIRECTORIES = {"__MACOSX", "$RECYCLE.BIN", "System Volume Information", "@eaDir"}
_SIDECAR_STEM = re.compile(r"(.+?)[-_. ](?:(label|macro)|overview|preview|thumb|thumbnail)")
_POSSIBLE_SLIDE_NAME = re.compile(r"(.+?)(?:\.ome)?\.(?:tiff?|btf|tf2|tf8|zarr(?:\.zip)?|ozx)")


def find_images(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """List the images at or under some paths.

    Parameters
    ----------
    paths : iterable of str or path-like
        Files and directories.

    Returns
    -------
    list of Path
        The absolute path of each image's main file, sorted. A file in `paths`, or a directory that
        cannot be listed, is included even if it is unreadable, so that opening it reports why.
    """
    candidates: set[Path] = set()
    visited: set[str] = set()
    for argument in map(to_absolute_path, paths):
        path = argument.parent if argument.name in ZARR_METADATA_FILES else argument
        is_directory = os.path.isdir(path)  # noqa: PTH112 (Path.is_dir can raise)
        candidates.update(_walk_directory(path, visited) if is_directory else [path])
    main_files: set[Path] = set()
    secondary_files: set[Path] = set()
    for path in sorted(candidates - _find_sidecar_images(candidates)):
        if path not in secondary_files:
            main_file, *other_files = _list_files_or_self(path)
            main_files.add(main_file)
            secondary_files.update(other_files)
    return sorted(main_files - secondary_files)


def _find_sidecar_images(paths: set[Path]) -> set[Path]:
    """Select the photographs that scanners export under a slide's name plus a keyword.

    A TIFF need not be a slide, so only a label or a macro counts as its sidecar.
    """
    matches = {path: m for path in paths if (m := _SIDECAR_STEM.fullmatch(path.stem.lower()))}
    slides: set[tuple[Path, str]] = set()
    possible_slides: set[tuple[Path, str]] = set()
    for path in paths if matches else ():
        name, stem = path.name.lower(), path.stem.lower()
        if name.endswith(SLIDE_SUFFIXES):
            slides |= {(path.parent, name), (path.parent, stem)}
        elif match := _POSSIBLE_SLIDE_NAME.fullmatch(name):
            possible_slides |= {(path.parent, text) for text in (name, stem, match[1])}
    return {
        path
        for path, match in matches.items()
        if (path.parent, match[1]) in slides
        or (match[2] and (path.parent, match[1]) in possible_slides)
    }


def _list_files_or_self(path: Path) -> list[Path]:
    """List the files of an image, or only `path` if it is a directory or unreadable."""
    with suppress(CbirError), translate_read_errors(path):
        if not path.is_dir():
            return list_image_files(path)
    return [path]


def _walk_directory(root: Path, visited: set[str]) -> Iterator[Path]:
    """Visit real directories before symbolic links, so that an image appears under its own path."""
    pending = [root]
    while pending:
        directory = pending.pop()
        if (real_path := os.path.realpath(directory)) in visited:
            continue
        visited.add(real_path)
        try:
            entries = None if is_zarr(directory) else sorted(directory.iterdir())
        except OSError:
            entries = None
        if entries is None:
            yield directory
            continue
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _SYSTEM_DIRECTORIES:
                continue
            if os.path.isdir(entry):  # noqa: PTH112 (Path.is_dir can raise)
                pending.insert(0 if entry.is_symlink() else len(pending), entry)
            elif _is_image_file(entry):
                yield entry


def _is_image_file(path: Path) -> bool:
    """Return whether `path` is an image, by extension or, for DICOM and ZIP, by content."""
    suffix = path.suffix.lower()
    if suffix in IMAGE_SUFFIXES + UNSUPPORTED_SUFFIXES or path.name.lower().endswith(".zarr.zip"):
        return True
    try:
        if suffix in ZIP_SUFFIXES:
            return path.is_file() and find_zipped_zarr_root(path) is not None
        return may_be_dicom(path) and path.is_file() and is_dicom(read_file_header(path))
    except NotImplementedError:  # opening the file reports the unsupported form
        return True
    except OSError, ValueError, BadZipFile:
        return False
