"""Random access to the frames of one file of a DICOM slide."""

import mmap
import re
from collections import Counter
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.encaps import generate_fragments, parse_basic_offsets, parse_fragments
from pydicom.filereader import read_dataset

from ..file_access import RandomAccessFile, translate_read_errors
from ..pyramid import check_fits_memory, check_shape
from .dicom_series import SlideInstance

type _FrameKey = tuple[int, int, int, int]
"""Optical path, focal plane, tile row and tile column."""

type _Placement = tuple[int, int, int]
"""A frame's index, and the row and column of its first pixel relative to a tile."""

_PIXEL_DATA_TAG = 0x7FE00010
_CODESTREAM_STARTS = (b"\xff\xd8", b"\xff\x4f", b"\xff\x0a", b"\0\0\0\x0cJXL ")
# pydicom would build several objects per frame to reach these elements, which takes minutes for a
# large slide. Each pattern is a tag, then an explicit or implicit length field.
_PIXEL_DATA_GROUP = re.compile(rb"\xe0\x7f(?:\x01\x00OV\0\0|\x10\x00)")
_COLUMN_POSITION = re.compile(rb"\x48\x00\x1e\x02(?:SL\x04\0|\x04\0\0\0)(....)", re.S)
_ROW_POSITION = re.compile(rb"\x48\x00\x1f\x02(?:SL\x04\0|\x04\0\0\0)(....)", re.S)
_Z_OFFSET = re.compile(rb"\x40\x00\x4a\x07(?:DS(.)\0|(.)\0\0\0)", re.S)
_OPTICAL_PATH = re.compile(rb"\x48\x00\x06\x01(?:SH(.)\0|(.)\0\0\0)", re.S)


class FrameReader:
    """The tiles of one slide file.

    Parameters
    ----------
    instance : SlideInstance
        The file's header.
    total_frame_count : int
        The number of frames in all files of its concatenation.

    Attributes
    ----------
    file : RandomAccessFile
        The shared file handle.
    focal_plane_count : int
        The number of focal planes per optical path.
    """

    def __init__(self, instance: SlideInstance, total_frame_count: int) -> None:
        self.instance, self._format = instance, instance.frame_format
        self._format.check_supported()
        check_shape(instance.shape)
        check_shape(self._format.shape)
        check_fits_memory(self._format.shape, self._format.dtype)
        self.file = RandomAccessFile(instance.path)
        self._grid_shape = [-(-instance.shape[i] // self._format.shape[i]) for i in (0, 1)]
        with (
            instance.path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            match = _PIXEL_DATA_GROUP.search(content, instance.header_size)
            if match is None or instance.frame_count > self.file.size:
                raise EOFError("it ends before its pixels do")
            self._pixel_group_offset = match.start()
            groups = content[instance.header_size : self._pixel_group_offset]
        self._sparse_frames = None if instance.is_tiled_full else self._parse_positions(groups)
        if self._sparse_frames:
            self.focal_plane_count = 1 + max(key[1] for key in self._sparse_frames)
            return
        plane_size = self._grid_shape[0] * self._grid_shape[1] * len(instance.optical_paths)
        self.focal_plane_count = total_frame_count // plane_size
        if not self.focal_plane_count:
            raise EOFError(
                f"it has {total_frame_count:,} of {plane_size:,} frames; a file may be missing"
            )

    def _parse_positions(self, groups: bytes) -> dict[_FrameKey, list[_Placement]]:
        """Map each tile to the frames that overlap it, from the per-frame functional groups."""
        rows, columns = (
            np.frombuffer(b"".join(pattern.findall(groups)), "<i4") - 1
            for pattern in (_ROW_POSITION, _COLUMN_POSITION)
        )
        count, (height, width, _) = self.instance.frame_count, self._format.shape
        if not len(rows):
            return {}
        if not len(rows) == len(columns) == count:
            raise ValueError(f"it states {len(rows):,} positions for {count:,} frames")
        depths = [float(text or 0) for text in _find_strings(_Z_OFFSET, groups)]
        path_indices = {name: i for i, name in enumerate(self.instance.optical_paths)}
        paths = [path_indices.get(text, 0) for text in _find_strings(_OPTICAL_PATH, groups)]
        paths = paths if len(paths) == count else [0] * count
        positions = list(zip(paths, rows.tolist(), columns.tolist(), strict=True))
        depths = depths if len(depths) == count else [0.0] * count
        # With a focus map, each tile has its own depth, and only the order at one tile counts.
        planes = {depth: i for i, depth in enumerate(sorted(set(depths)))}
        occurrences = Counter(positions)
        has_shared_depths = len(planes) == max(occurrences.values())
        frames: dict[_FrameKey, list[_Placement]] = {}
        occurrences.clear()
        for frame in sorted(range(count), key=depths.__getitem__):
            path, y, x = position = positions[frame]
            plane = planes[depths[frame]] if has_shared_depths else occurrences[position]
            occurrences[position] += 1
            for row, column in product(
                {y // height, -(-y // height)}, {x // width, -(-x // width)}
            ):
                placement = frame, y - row * height, x - column * width
                frames.setdefault((path, plane, row, column), []).append(placement)
        return frames

    def find_frames(self, path: int, plane: int, row: int, column: int) -> list[_Placement]:
        """Return this file's frames that overlap a tile. Sparse frames may lie off the grid.

        Parameters
        ----------
        path, plane : int
            Indices of the optical path and the focal plane.
        row, column : int
            Position in the tile grid.
        """
        if self._sparse_frames:
            return self._sparse_frames.get((path, plane, row, column), [])
        row_count, column_count = self._grid_shape
        frame = ((path * self.focal_plane_count + plane) * row_count + row) * column_count + column
        frame -= self.instance.first_frame
        return [(frame, 0, 0)] if 0 <= frame < self.instance.frame_count else []

    def read_frame(self, frame: int) -> NDArray[Any]:
        """Return the (h, w) or (h, w, 3) pixels of the frame with index `frame`."""
        start, stop = self._frame_offsets[frame : frame + 2]
        pixels = self.file.decode_range(start, stop - start, self._decode_frame)
        if self._format.photometric == "MONOCHROME1":
            pixels = ~pixels if self._format.is_signed else 2**self._format.bits_stored - 1 - pixels
        return pixels.astype(self._format.dtype, copy=False)

    def _decode_frame(self, data: bytes) -> NDArray[Any]:
        is_native = self._format.native_byte_count is not None
        return self._format.decode_frame(data if is_native else b"".join(generate_fragments(data)))

    @cached_property
    def _frame_offsets(self) -> list[int] | range:
        """The file offset of each frame, and of the end of the last."""
        count = self.instance.frame_count
        is_implicit = self._format.syntax == uid.ImplicitVRLittleEndian
        with translate_read_errors(self.file.path), self.file.path.open("rb") as file:
            file.seek(self._pixel_group_offset)
            tables = read_dataset(
                file, is_implicit, True, stop_when=lambda tag, *_: tag >= _PIXEL_DATA_TAG
            )
            start = file.seek(8 if is_implicit else 12, 1)
            if size := self._format.native_byte_count:
                return range(start, start + (count + 1) * size, size)
            relative_offsets = parse_basic_offsets(file)
            start = file.tell()
            if extended_table := tables.get("ExtendedOffsetTable"):
                relative_offsets = np.frombuffer(extended_table, "<u8").tolist()
            offsets = [start + offset for offset in relative_offsets]
            # A 32-bit table overflows in a file above 4 GB.
            if len(offsets) != count or offsets != sorted(set(offsets)):
                offsets = parse_fragments(file)[1]
                if len(offsets) > count:  # a frame may consist of several fragments
                    offsets = [
                        offset
                        for offset in offsets
                        if file.seek(offset + 8) and file.read(8).startswith(_CODESTREAM_STARTS)
                    ]
            if len(offsets) != count or offsets[-1] >= self.file.size:
                raise EOFError("it ends before its pixels do")
        return [*offsets, self.file.size]


def _find_strings(pattern: re.Pattern[bytes], data: bytes) -> list[str]:
    """Return the value of each element whose tag and one-byte length `pattern` matches."""
    return [
        data[match.end() : match.end() + ord(match[1] or match[2])].decode("latin-1").strip(" \0")
        for match in pattern.finditer(data)
    ]
