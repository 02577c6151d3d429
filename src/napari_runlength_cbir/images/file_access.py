"""Paths, file handles and error translation that all readers share."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from threading import Lock
from typing import Protocol

from ..errors import CbirError


class DamagedTileError(CbirError):
    """One tile cannot be decoded. The other tiles of the image remain readable."""


def to_absolute_path(path: str | os.PathLike[str]) -> Path:
    """Normalize a path without resolving symbolic links.

    Parameters
    ----------
    path : str or path-like
        May be relative or start with ``~``.

    Returns
    -------
    Path
        The absolute path.
    """
    if not isinstance(path, str | os.PathLike):
        raise CbirError(f"A path is needed here, not a value of type {type(path).__name__}.")
    if "\0" in str(path):
        raise CbirError(f"{str(path)!r} is not a path: it contains a null character.")
    # Path.expanduser raises on a name such as "~draft.png".
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111


def format_error_detail(error: BaseException) -> str:
    """Return the message of a third-party exception as one short line.

    Parameters
    ----------
    error : BaseException
        Any exception.
    """
    return " ".join(str(error).split())[:200] or type(error).__name__


def _translate_error(path: Path, error: Exception, is_tile: bool = False) -> CbirError:
    """Convert a decoder or operating system exception to a `CbirError` that names the cause."""
    if isinstance(error, CbirError):
        return error
    if isinstance(error, FileNotFoundError) and not path.exists():
        return CbirError(f"There is no file {path}. Check the path, and that its drive is mounted.")
    if isinstance(error, MemoryError):
        return CbirError(f"{path.name} does not fit in memory. Save it as a tiled TIFF.")
    if isinstance(error, OSError) and error.strerror:
        return CbirError(f"Cannot read {path.name}: {error.strerror}.")
    detail = format_error_detail(error)
    if isinstance(error, NotImplementedError):
        return CbirError(f"{path.name} uses an unsupported form: {detail}. Convert it to OME-TIFF.")
    if isinstance(error, EOFError):
        return CbirError(f"{path.name} is truncated or damaged ({detail}).")
    if is_tile:
        return DamagedTileError(f"{path.name} is damaged: a tile cannot be decoded ({detail}).")
    return CbirError(f"{path.name} is damaged or truncated ({detail}).")


@contextmanager
def translate_read_errors(path: Path, is_tile: bool = False) -> Iterator[None]:
    """Convert any exception to a `CbirError`, as a decoder can raise any type on invalid bytes.

    Readers raise `NotImplementedError` for a valid but unsupported form, and `EOFError` for
    truncation.

    Parameters
    ----------
    path : Path
        The file to name in the message.
    is_tile : bool
        The block decodes one tile, so a decoder exception becomes a `DamagedTileError`.
    """
    try:
        yield
    except CbirError:
        raise
    except Exception as error:
        raise _translate_error(path, error, is_tile) from error


class _Closeable(Protocol):
    def close(self) -> None: ...


class LazyFileHandle[File: _Closeable]:
    """A file that opens on demand, and closes on request or when it is garbage-collected.

    Levels hold a reference to it, so they remain readable in a viewer after their source is gone.

    Parameters
    ----------
    path : Path
        The file.
    open_file : callable
        Opens `path`.
    """

    def __init__(self, path: Path, open_file: Callable[[Path], File]) -> None:
        self.path = path
        self._open_file = open_file
        self._file: File | None = None
        self._reader_count = 0
        self._close_requested = False
        self._lock = Lock()

    def call_with_file[T](self, function: Callable[[File], T]) -> T:
        """Call a function that decodes a tile. `close` is deferred until all such calls return.

        Parameters
        ----------
        function : callable
            Receives the open file. Its exceptions are translated as those of a tile.

        Returns
        -------
        object
            The result of `function`.
        """
        with self._lock:
            if self._file is None:
                with translate_read_errors(self.path):
                    self._file, self._close_requested = self._open_file(self.path), False
            file = self._file
            self._reader_count += 1
        try:
            return function(file)
        except CbirError:
            raise
        except Exception as error:
            raise _translate_error(self.path, error, is_tile=True) from error
        finally:
            with self._lock:
                self._reader_count -= 1
            if self._close_requested:
                self.close()

    def close(self) -> None:
        """Close the file as soon as no thread is reading it."""
        with self._lock:
            self._close_requested = True
            if self._file is not None and not self._reader_count:
                self._file.close()
                self._file = None

    def __del__(self) -> None:
        self.close()


class RandomAccessFile(LazyFileHandle[FileIO]):
    """A file from which concurrent threads read byte ranges.

    Parameters
    ----------
    path : Path
        The file.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path, FileIO)
        self.size = path.stat().st_size
        self._seek_lock = Lock()

    def decode_range[T](self, offset: int, byte_count: int, decode: Callable[[bytes], T]) -> T:
        """Read a byte range and decode it. Any number of threads may do so at once.

        Parameters
        ----------
        offset, byte_count : int
            The range, in bytes.
        decode : callable
            Receives the bytes.

        Returns
        -------
        object
            The result of `decode`.
        """

        def read_and_decode(file: FileIO) -> T:
            size = min(byte_count, self.size)  # never allocate a corrupt count
            if hasattr(os, "pread"):  # A thread that holds a lock may be waiting for the GIL.
                data = os.pread(file.fileno(), size, offset)
            else:
                with self._seek_lock:
                    file.seek(offset)
                    data = file.read(size)
            if len(data) < byte_count:
                raise EOFError("it ends before its pixels do")
            return decode(data)

        return self.call_with_file(read_and_decode)
