"""Resolution of the paths written in a label table to files, in linear time."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache, cached_property
from os.path import realpath
from pathlib import Path, PurePosixPath

from ..images.discovery import IMAGE_SUFFIXES
from ..images.readers.file_sets import is_zarr
from ..validation import coerce_path

type _Parts = tuple[str, ...]
"""The components of a path, case-folded and in Unicode normal form C."""

NO_MATCH = "matches no file"
NOT_ADDED = "is not among the files being added"
_UNCERTAIN = (
    "may not be {path}, as only the ends of the two paths agree. "
    "If it is, write its path relative to the table's directory"
)
_MAX_DEPTH = 64  # components of a foreign path that are compared
_ABSOLUTE_PATH = re.compile(r"([A-Za-z]:)?[/\\]")
_EXTENSIONS = (*IMAGE_SUFFIXES, ".zarr", ".ima")


def match_paths(
    cases: Mapping[str, str | None],
    directory: Path,
    paths: Iterable[Path],
    stored_paths: Iterable[Path] = (),
) -> dict[str, Path | str]:
    """Find the file that each path of a table certainly refers to.

    A path is first taken relative to the table's directory. If nothing exists there, it may be
    the end of exactly one file's path, in any letter case, with or without the image extension.
    An absolute path from another computer matches if its tree was copied along with the table.

    Parameters
    ----------
    cases
        The case that the table states for each path, keyed by the path as written.
    directory
        The table's directory, as an absolute path.
    paths
        The absolute paths of the files being added.
    stored_paths
        Files that the store already has. They are never matched, but they make a partial path
        that also fits them ambiguous.

    Returns
    -------
    dict
        For each written path, its file, or else the reason as a predicate such as `NO_MATCH`.
    """
    index = _FileIndex(paths, stored_paths)
    list_image_names = cache(_list_image_names)

    def match_local_path(text: str) -> Path | str | None:
        written = PurePosixPath(text.replace("\\", "/"))
        direct = coerce_path("path", directory / written)
        for path in (directory / text, direct):
            if path in index.paths:
                return path
        # A plain directory can have the name of a slide without its extension, as for MRXS.
        if is_zarr(direct) if direct.is_dir() else direct.exists():
            return index.find_same_file(direct) or NOT_ADDED
        if index.find_by_suffix(parts := _normalize_parts(direct.parts)):
            return index.match_suffix(parts)
        if direct.parent.is_dir():
            if parts[-1] in list_image_names(direct.parent):
                return NOT_ADDED
            if len(written.parts) > 1:  # It names this directory, so it abbreviates no other.
                return NO_MATCH
        if _ABSOLUTE_PATH.match(text):
            return None
        return index.match_suffix(_normalize_parts(written.parts))

    matches = {text: match for text in cases if (match := match_local_path(text))}
    foreign_cases = {text: case for text, case in cases.items() if text not in matches}
    matched_paths = {match for match in matches.values() if isinstance(match, Path)}
    return matches | _match_foreign_paths(foreign_cases, directory, index, matched_paths)


def _match_foreign_paths(
    cases: Mapping[str, str | None], directory: Path, index: _FileIndex, matched_paths: set[Path]
) -> dict[str, Path | str]:
    """Match absolute paths from another computer by replacing one old root with one new root.

    The new root is the table's directory or an ancestor, and everything below it must agree.
    """
    table_parts = _normalize_parts(directory.parts)
    # The first part is the drive, or empty.
    written_parts = {
        text: _normalize_parts(re.split(r"[/\\]+", text)[1:][-_MAX_DEPTH:]) for text in cases
    }
    old_directories = {parts[:end] for parts in written_parts.values() for end in range(len(parts))}
    results: dict[str, Path | str] = {}
    candidates: dict[tuple[_Parts, _Parts], dict[str, Path]] = defaultdict(dict)
    for text, parts in written_parts.items():
        suffixes = (parts[start:] for start in range(len(parts) - 1))  # with at least one directory
        suffix = next(filter(index.find_by_suffix, suffixes), ())
        results[text] = path = index.match_suffix(suffix)
        if not isinstance(path, Path):
            continue
        if suffix == parts:
            matched_paths.add(path)
            continue
        results[text] = _UNCERTAIN.format(path=path)
        old_root, new_root = parts[: -len(suffix)], _normalize_parts(path.parts)[: -len(suffix)]
        is_other_directory = (
            (*old_root[:-1], new_root[-1]) in old_directories  # The table knows both names.
            or re.split(r"\d+", old_root[-1]) == re.split(r"\d+", new_root[-1])  # case1 and case2
            or _normalize_parts([cases[text] or ""])[0] in set(old_root) - set(new_root)
        )
        if new_root == table_parts[: len(new_root)] and not is_other_directory:
            candidates[old_root, new_root][text] = path
    min_depth = min((len(new_root) for _, new_root in candidates), default=0)
    best = [matches for (_, root), matches in candidates.items() if len(root) == min_depth]
    if len(best) == 1:
        results |= {text: path for text, path in best[0].items() if path not in matched_paths}
    return results


class _FileIndex:
    """Look-up of files by the end of their path, or by identity. Each index is built on demand."""

    def __init__(self, paths: Iterable[Path], stored_paths: Iterable[Path]) -> None:
        self.paths = dict.fromkeys(paths)
        self._stored_paths = stored_paths
        self._suffix_indexes: dict[int, dict[_Parts, list[Path]]] = {}
        self._resolve_directory = cache(realpath)

    def match_suffix(self, suffix: _Parts) -> Path | str:
        """Return the only file whose path ends with `suffix`, or the reason why there is none."""
        match self.find_by_suffix(suffix):
            case []:
                return NO_MATCH
            case [path]:
                return path if path in self.paths else NOT_ADDED
            case paths:
                return f"matches {len(paths):,} added or stored files; write more of its path"

    def find_by_suffix(self, suffix: _Parts) -> list[Path]:
        """Return the added and stored files whose paths end with `suffix`."""
        length = len(suffix)
        if not 0 < length <= self._max_depth:
            return []
        if length not in self._suffix_indexes:
            index = self._suffix_indexes[length] = defaultdict(list)
            for path, parts in self._parts_by_path.items():
                for name in _get_name_variants(parts[-1]):
                    index[*parts[-length:-1], name].append(path)
        return self._suffix_indexes[length].get(suffix, [])

    def find_same_file(self, path: Path) -> Path | None:
        """Return the added file that an existing path leads to through links or letter case."""
        if match := self._paths_by_location.get(self._resolve_parent(path)):
            return match
        if match := self._paths_by_target.get(realpath(path)):
            return match
        with suppress(OSError):
            for candidate in self.find_by_suffix(_normalize_parts(path.parts)):
                if candidate in self.paths and candidate.samefile(path):
                    return candidate
        return None

    def _resolve_parent(self, path: Path) -> tuple[str, str]:
        return self._resolve_directory(path.parent), path.name

    @cached_property
    def _parts_by_path(self) -> dict[Path, _Parts]:
        other_paths = (
            path
            for path in self._stored_paths
            if path not in self.paths and self._resolve_parent(path) not in self._paths_by_location
        )
        return {path: _normalize_parts(path.parts) for path in [*self.paths, *other_paths]}

    @cached_property
    def _max_depth(self) -> int:
        return max(map(len, self._parts_by_path.values()), default=0)

    @cached_property
    def _paths_by_location(self) -> dict[tuple[str, str], Path]:
        return {self._resolve_parent(path): path for path in self.paths}

    @cached_property
    def _paths_by_target(self) -> dict[str, Path]:
        return {realpath(path): path for path in self.paths}


def _normalize_parts(parts: Iterable[str]) -> _Parts:
    return tuple(unicodedata.normalize("NFC", part).casefold() for part in parts)


def _get_name_variants(name: str) -> set[str]:
    """Return a file name with and without its image extension. "s21.2.png" never gives "s21"."""
    stem = name.rpartition(".")[0]
    if not name.endswith(_EXTENSIONS) or stem.endswith(_EXTENSIONS):
        return {name}
    return {name, stem, stem.removesuffix(".ome")}


def _list_image_names(directory: Path) -> set[str]:
    """Return the normalized name variants of the images in a directory."""
    with suppress(OSError):
        names = _normalize_parts(entry.name for entry in directory.iterdir())
        return {
            variant
            for name in names
            if name.endswith(_EXTENSIONS)
            for variant in _get_name_variants(name)
        }
    return set()
