"""Pointing stored files at their new paths, so that labels and regions follow the contents."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import batched
from pathlib import Path
from threading import Event

from ..concurrency import ProgressCallback, map_ordered, raise_if_cancelled
from ..errors import CancelledError, CbirError
from .database import Database
from .file_identity import FileIdentity, compute_identity, compute_sampled_digest, verify_contents
from .file_locations import (
    find_file_by_path,
    fold_path,
    is_other_spelling,
    make_link_resolver,
    make_location_columns,
    path_exists,
    resolve_path,
)
from .report import format_names
from .rows import Row, read_row, update_row, verify_row

_BATCH_SIZE = 200  # files per transaction

type _Update = tuple[Row, Path, FileIdentity]


def reconcile_added_paths(
    database: Database, paths: Sequence[Path], progress: ProgressCallback, stop: Event | None
) -> list[str]:
    """Relink the stored files among `paths` before indexing them, and return notes on that."""
    relocator = Relocator(database, progress, stop)
    relocator.reconcile_paths(paths)
    notes = []
    if count := len(relocator.relinked):
        notes.append(f"{count:,} of the files were stored under another path, and were relinked.")
    if relocator.displaced:
        names = format_names([path.name for path in relocator.displaced])
        notes.append(
            "Another stored file has taken the path of each of these, so they are now listed as "
            f"missing: {names}. Relink or remove them."
        )
    return notes


def list_stored_paths(database: Database) -> list[Path]:
    """Return the current path of every stored file."""
    with database.read() as db:
        rows = db.execute("SELECT path, home, relative, digest FROM files").fetchall()
    return [path for row in rows if (path := resolve_path(row, database.directory))]


@dataclass
class Relocator:
    """One pass that matches files on disk to the rows of a store.

    Attributes
    ----------
    relinked
        The old and the new path of each file that has moved.
    displaced
        The placeholder paths of rows whose file was overwritten by another stored file.
    """

    database: Database
    progress: ProgressCallback
    stop: Event | None
    relinked: dict[Path, Path] = field(default_factory=dict)
    displaced: list[Path] = field(default_factory=list)

    def reconcile_paths(self, paths: Sequence[Path]) -> None:
        """Update the rows of those `paths` that are stored under another path or fingerprint."""
        with self.database.read() as db:
            if db.execute("SELECT 1 FROM files WHERE path IS NOT NULL LIMIT 1").fetchone() is None:
                return
        paths = [path for path in paths if _is_unicode(path) and path_exists(path)]
        unmatched = self._refresh_rows(paths)
        if linked_paths := self._follow_links([p for p, row in unmatched.items() if row is None]):
            for path in linked_paths:
                del unmatched[path]
            unmatched |= self._refresh_rows(linked_paths)
        if unmatched:
            self._follow_contents(unmatched, set(paths))

    def _refresh_rows(self, paths: Sequence[Path]) -> dict[Path, Row | None]:
        """Refresh unchanged files, and return the other paths with the row that each one has."""
        unmatched: dict[Path, Row | None] = {}
        for batch_index, batch in enumerate(batched(paths, _BATCH_SIZE, strict=False)):
            raise_if_cancelled(self.stop)
            with self.database.read() as db:
                rows = {p: find_file_by_path(db, p, self.database.directory) for p in batch}
            updates: list[_Update] = []
            try:
                for index, (path, row) in enumerate(rows.items(), batch_index * _BATCH_SIZE):
                    identity = None if row is None else self._verify_contents(path, row)
                    if row is None or identity is None:
                        unmatched[path] = row
                    elif (identity, str(path)) != (FileIdentity.from_row(row), row["path"]):
                        updates.append((row, path, identity))
                        self.progress(index, len(paths), f"Verifying {path.name}")
            finally:
                self._write_updates(updates)
        return unmatched

    def _follow_links(self, new_paths: list[Path]) -> list[Path]:
        """Relink the rows that reach one of `new_paths` through a linked directory."""
        resolve_links = make_link_resolver()
        paths_by_target = {resolve_links(path): path for path in new_paths}
        updates = [
            (row, path, FileIdentity.from_row(row))
            for row, stored_path in self._select_rows("name", {path.name for path in new_paths})
            if (path := paths_by_target.pop(resolve_links(stored_path), None)) is not None
        ]
        self._write_updates(updates)
        self.relinked |= {Path(row["path"]): path for row, path, _ in updates}
        return [path for _, path, _ in updates]

    def _follow_contents(self, unmatched: dict[Path, Row | None], all_paths: set[Path]) -> None:
        """Relink the rows whose contents have left their path for one of `unmatched`."""
        digests = self._map_paths(compute_sampled_digest, list(unmatched))
        paths_by_key = {fold_path(path): path for path in unmatched}

        def is_respelled(stored_path: Path) -> bool:
            path = None if stored_path in all_paths else paths_by_key.get(fold_path(stored_path))
            return path is not None and is_other_spelling(path, stored_path)

        vacated_rows = [
            row
            for row, stored_path in self._select_rows("digest", set(digests.values()) - {""})
            if is_respelled(stored_path) or self._is_vacated(row, stored_path)
        ]
        vacated_digests = {row["digest"] for row in vacated_rows}
        candidates = [path for path, digest in digests.items() if digest in vacated_digests]
        identities = self._map_paths(lambda path: compute_identity(path, self.stop), candidates)
        moves: dict[Row, Path] = {}
        for column in ("content_hash", "digest"):  # Rows from format 1 have only a digest.
            taken_paths = set(moves.values())
            moves |= _pair_by_path_suffix(
                {
                    row: row[column]
                    for row in vacated_rows
                    if (row["content_hash"] is None) == (column == "digest")
                },
                {p: getattr(i, column) for p, i in identities.items() if p not in taken_paths},
            )
        updates = [(row, path, identities[path]) for row, path in moves.items()]
        moved_ids = {row["id"] for row in moves}
        for path in moves.values():
            if (occupant := unmatched[path]) is not None and occupant["id"] not in moved_ids:
                placeholder = path.with_name(f"{path.name}.replaced-{occupant['id']}")
                updates.append((occupant, placeholder, FileIdentity.from_row(occupant)))
                self.displaced.append(placeholder)
        self._write_updates(updates)
        self.relinked |= {Path(row["path"]): path for row, path in moves.items()}

    def _is_vacated(self, row: Row, stored_path: Path) -> bool:
        if not path_exists(stored_path):
            return True
        if row["content_hash"] is None:
            return compute_sampled_digest(stored_path) not in ("", row["digest"])
        return self._verify_contents(stored_path, row) is None

    def _verify_contents(self, path: Path, row: Row) -> FileIdentity | None:
        """Like `verify_contents`, but an unreadable file is left for indexing to report."""
        try:
            return verify_contents(path, row, self.stop)
        except CancelledError:
            raise
        except CbirError:
            return FileIdentity.from_row(row)

    def _map_paths[T](self, function: Callable[[Path], T], paths: list[Path]) -> dict[Path, T]:
        """Apply `function` in parallel, omitting the files that cannot be read."""

        def process_batch(batch: tuple[Path, ...]) -> dict[Path, T]:
            results = {}
            for path in batch:
                raise_if_cancelled(self.stop)
                try:
                    results[path] = function(path)
                except CancelledError:
                    raise
                except CbirError:
                    continue
            return results

        batches = batched(paths, 16, strict=False)
        results = map_ordered(process_batch, batches, stop=self.stop)
        return {path: value for result in results for path, value in result.items()}

    def _select_rows(self, column: str, values: set[str]) -> Iterator[tuple[Row, Path]]:
        """Yield the rows whose `column` is among `values`, each with its current path."""
        if not values:
            return
        with self.database.read() as db:
            rows = db.execute(
                f"SELECT * FROM files WHERE {column} IN (SELECT value FROM json_each(?))",
                [json.dumps(list(values))],
            ).fetchall()
        for row in rows:
            if path := resolve_path(verify_row("files", row), self.database.directory):
                yield row, path

    def _write_updates(self, updates: list[_Update]) -> None:
        if not updates:
            return
        with self.database.write() as db:
            for old_row, path, identity in updates:
                row = read_row(db, "files", old_row["id"])
                # Another program may have removed or reindexed the file meanwhile.
                if row is not None and row["digest"] == old_row["digest"]:
                    location = make_location_columns(path, self.database.directory)
                    update_row(db, "files", row, {"name": path.name} | location | asdict(identity))


def _pair_by_path_suffix(row_keys: dict[Row, str], path_keys: dict[Path, str]) -> dict[Row, Path]:
    """Pair rows with paths of equal key. Among copies, the longest common path suffix wins."""
    free_paths = dict(path_keys) if row_keys else {}
    pairs: dict[Row, Path] = {}
    max_depth = max((len(path.parts) for path in free_paths), default=0)
    for depth in reversed(range(max_depth + 1)):
        paths_by_suffix: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for path, key in reversed(free_paths.items()):
            paths_by_suffix[key, *path.parts[::-1][:depth]].append(path)
        for row, key in row_keys.items():
            matches = paths_by_suffix.get((key, *Path(row["path"]).parts[::-1][:depth]))
            if matches and row not in pairs:
                pairs[row] = matches.pop()
                del free_paths[pairs[row]]
    return pairs


def _is_unicode(path: Path) -> bool:
    try:
        str(path).encode()
    except UnicodeEncodeError:
        return False
    return True
