"""Identifying an image by its contents, and detecting that it has changed.

There are three measures, in increasing order of cost. The fingerprint reads file system metadata,
the sampled digest reads up to 2 MB, and the content hash reads everything. An equal fingerprint
proves that a file is unchanged, an unequal digest that it has changed, and the hash decides the
rest.
"""

import hashlib
import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from stat import S_ISDIR
from threading import Event

import numpy as np

from ..concurrency import raise_if_cancelled
from ..images.file_access import translate_read_errors
from ..images.readers.file_sets import list_image_files
from ..images.source import ImageSource
from .rows import Row

_SAMPLE_BYTES = 1 << 16
_SAMPLE_COUNT = 32
_READ_BYTES = 1 << 20


@dataclass(frozen=True, slots=True)
class FileIdentity:
    """The columns of the `files` table that identify an image's contents."""

    fingerprint: str
    digest: str
    content_hash: str | None

    @classmethod
    def from_row(cls, row: Row) -> FileIdentity:
        """Read the identity of a stored file."""
        return cls(row["fingerprint"], row["digest"], row["content_hash"])


def compute_identity(image: Path | ImageSource, stop: Event | None = None) -> FileIdentity:
    """Return the identity of a file, which is read completely, or of an unsaved image."""
    if isinstance(image, Path):
        identity = compute_sampled_identity(image)
        return replace(identity, content_hash=compute_content_hash(image, stop))
    shape_hash = hashlib.sha256(repr(image.shape).encode()).digest()
    thumbnail = image.render_thumbnail(max_size=2048)
    digest = hashlib.sha256(shape_hash + thumbnail.tobytes()).hexdigest()
    # The thumbnail has 8 bits and 3 channels, so it does not distinguish all arrays.
    pixels, content_hash = image.levels[0], None
    if isinstance(pixels, np.ndarray):
        content_hash = hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()
    return FileIdentity(digest, digest, content_hash)


def compute_sampled_identity(path: Path) -> FileIdentity:
    """Return the identity of a file without its content hash."""
    # The fingerprint is taken first, so a file that changes meanwhile is read again later.
    return FileIdentity(compute_fingerprint(path), compute_sampled_digest(path), None)


@contextmanager
def hash_in_background(path: Path) -> Iterator[Future[str]]:
    """Run `compute_content_hash` in a thread, which stops at the end of the block."""
    stop = Event()
    with ThreadPoolExecutor(1, "content-hash") as executor:
        try:
            yield executor.submit(compute_content_hash, path, stop)
        finally:
            stop.set()


def verify_contents(
    path: Path, row: Row, stop: Event | None = None, full: bool = False
) -> FileIdentity | None:
    """Return the current identity of `path` if it has the contents of `row`, else None.

    The file is read only if its fingerprint has changed, or if `full` is set.
    """
    fingerprint = compute_fingerprint(path)
    if fingerprint == row["fingerprint"] and not full:
        return FileIdentity.from_row(row)
    if row["content_hash"] is None:
        if has_changed_since_format1(path, row):
            return None
    elif compute_sampled_digest(path) != row["digest"]:
        return None
    identity = FileIdentity(fingerprint, row["digest"], compute_content_hash(path, stop))
    return identity if row["content_hash"] in (None, identity.content_hash) else None


def has_changed(path: Path, row: Row, sample_only: bool = False) -> bool:
    """Return whether `path` lacks the contents of `row`, caching hashes for repeated reads.

    With `sample_only`, at most 2 MB are read, so an edit to a larger file can be missed.
    """
    # A Zarr directory's fingerprint is slower to compute than its sampled digest.
    fingerprint = "" if sample_only and path.is_dir() else compute_fingerprint(path)
    if fingerprint == row["fingerprint"]:
        return False
    if compute_sampled_digest(path) != row["digest"]:
        return True
    if sample_only or row["content_hash"] is None:
        return False
    return bool(_compute_cached_hash(path, fingerprint) != row["content_hash"])


def has_changed_since_format1(path: Path, row: Row) -> bool:
    """Return whether a file without a stored hash has changed, judging by its digest and date."""
    if compute_sampled_digest(path) != row["digest"]:
        return True
    if str(path) != row["path"]:
        return False  # Copying a project changes its modification times.
    with translate_read_errors(path):
        statuses = [file.stat() for file in list_image_files(path) if not file.is_dir()]
    text = " ".join(f"{status.st_size}:{status.st_mtime_ns}" for status in statuses)
    if len(statuses) != 1:
        return bool(hashlib.sha256(text.encode()).hexdigest()[:32] != row["fingerprint"])
    return statuses[0].st_size > _SAMPLE_BYTES * _SAMPLE_COUNT and text != row["fingerprint"]


def compute_fingerprint(path: Path) -> str:
    """Return text that changes when any file of the image is modified or replaced.

    Programs can restore a modification time, but not the inode's change time.
    """
    with translate_read_errors(path):
        statuses = [file.stat() for file in _list_all_files(path)]
    text = " ".join(
        f"{s.st_size}:{s.st_mtime_ns}:{s.st_ctime_ns}:{s.st_ino}"
        for s in statuses
        if not S_ISDIR(s.st_mode)
    )
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def compute_sampled_digest(path: Path) -> str:
    """Return a digest of the size and up to 2 MB of a file or directory; "" if it is unreadable."""
    hasher = hashlib.sha256()
    try:
        if path.is_dir():
            files = sorted(filter(Path.is_file, list_image_files(path)), key=Path.as_posix)
            hasher.update(repr([file.stat().st_size for file in files]).encode())
            for file in files[:: 1 + len(files) // _SAMPLE_COUNT]:
                with file.open("rb") as stream:
                    hasher.update(stream.read(_SAMPLE_BYTES))
            return hasher.hexdigest()
        if not path.is_file():  # Opening a named pipe would block.
            return ""
        with path.open("rb") as stream:
            size = stream.seek(0, os.SEEK_END)
            for offset in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLE_COUNT)):
                stream.seek(offset)
                hasher.update(stream.read(_SAMPLE_BYTES))
    except OSError:
        return ""
    return f"{size}:{hasher.hexdigest()}"


def compute_content_hash(path: Path, stop: Event | None = None) -> str:
    """Return the SHA-256 of all of an image's files, with the member names of a directory."""
    hasher = hashlib.sha256()
    with translate_read_errors(path):
        is_directory = path.is_dir()
        for file in filter(Path.is_file, _list_all_files(path)):
            if is_directory:
                hasher.update(os.fsencode(file.relative_to(path).as_posix()) + b"\0")
            with file.open("rb", buffering=0) as stream:
                while chunk := stream.read(_READ_BYTES):
                    raise_if_cancelled(stop)
                    hasher.update(chunk)
    return hasher.hexdigest()


@lru_cache(maxsize=1024)
def _compute_cached_hash(path: Path, _fingerprint: str) -> str:
    return compute_content_hash(path)


def _list_all_files(path: Path) -> list[Path]:
    """List an image's files. A slide's list can include directories, which callers skip."""
    if not path.is_dir():
        return list_image_files(path)
    files = (parent / name for parent, _, names in path.walk() for name in names)
    # File managers leave hidden files, such as .DS_Store. Zarr's own start with ".z".
    return sorted((f for f in files if f.name[0] != "." or f.name[1:2] == "z"), key=Path.as_posix)
