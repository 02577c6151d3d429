"""The values that pass between the stages of indexing."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple

from ...errors import StoreError
from ...images.regions import Region
from ...images.sample import Box
from ...images.source import ImageSource
from ..file_identity import FileIdentity
from ..label_rules import LabelAssignments
from ..sample_extraction import AnatomicalContext
from ..settings import Settings
from .mask_selection import TissueMasks

_MAX_SPOOL_MEMORY_BYTES = 64_000_000


@dataclass(frozen=True)
class RegionJob:
    """A region to index.

    Attributes
    ----------
    mask
        The label table's cell, if a mask file gave the outline.
    stored_item_id
        The stored region that this one replaces, and whose labels it inherits.
    """

    plane: int
    region: Region
    labels: LabelAssignments = field(default_factory=dict)
    mask: str | None = None
    stored_item_id: int | None = None


@dataclass(frozen=True)
class Calibration:
    """The sources of a file's pixel size, in micrometres. Its header ranks between the two.

    Attributes
    ----------
    explicit_mpp
        Overrides the header.
    default_mpp
        Applies where the header has no pixel size.
    has_cell, cell_mpp
        Whether a label table has an mpp cell for the file, and its value.
    is_edit
        Whether `explicit_mpp` replaces the pixel size of a stored file.
    plane_mpps
        The pixel size of each stored plane, which new regions on it must share.
    """

    explicit_mpp: float | None = None
    default_mpp: float | None = None
    has_cell: bool = False
    cell_mpp: float | None = None
    is_edit: bool = False
    plane_mpps: Mapping[int, float] = field(default_factory=dict)


@dataclass(frozen=True)
class IndexingJob:
    """What to index in one file, or in one unsaved image.

    Attributes
    ----------
    whole
        Index the image or its tiles, as opposed to regions only.
    contexts
        By plane.
    tile
        The tile size in working pixels; 0 for no tiling, or None for automatic tiling.
    is_only_file
        The caller named this file alone, so the arguments are certainly meant for it.
    recompute
        Recompute the stored items even if the file is unchanged.
    identity
        The file's identity, if it is already known.
    """

    image: Path | ImageSource
    settings: Settings
    whole: bool
    regions: Sequence[RegionJob] = ()
    contexts: Mapping[int, AnatomicalContext] = field(default_factory=dict)
    tissue_masks: TissueMasks = field(default_factory=TissueMasks)
    labels: LabelAssignments = field(default_factory=dict)
    calibration: Calibration = Calibration()
    ignore_scale: bool = False
    tile: int | None = None
    is_only_file: bool = False
    recompute: bool = False
    identity: FileIdentity | None = None

    @property
    def path(self) -> Path | None:
        """The file, if there is one."""
        return self.image if isinstance(self.image, Path) else None

    @property
    def display_path(self) -> Path:
        """The file, or the name of an unsaved image, for reports."""
        return self.image if isinstance(self.image, Path) else Path(self.image.name or "image")


@dataclass(frozen=True)
class ExtractedItem:
    """A whole image or a region, with its packed signature."""

    plane: int
    box: Box
    signature: bytes
    region_job: RegionJob | None = None


class TileBatch(NamedTuple):
    """Tiles of one plane, and a function that returns their concatenated packed signatures."""

    plane: int
    boxes: Sequence[Sequence[int]]
    read_signatures: Callable[[], bytes]


@dataclass
class ExtractedFile:
    """Everything about one file that goes into the store.

    Attributes
    ----------
    columns, planes
        Its row of the `files` table, without the location and labels, and its `planes` rows.
    patient_digest
        From a DICOM header. It is keyed before it is stored.
    tissue_masks
        By plane, the encoded corrected masks that selected its tiles.
    """

    settings: Settings
    identity: FileIdentity
    columns: dict[str, Any]
    patient_digest: str | None = None
    planes: list[dict[str, Any]] = field(default_factory=list)
    items: list[ExtractedItem] = field(default_factory=list)
    tiles: list[TileBatch] = field(default_factory=list)
    tissue_masks: dict[int, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class Spool:
    """Holds bytes until they are committed: in memory, then in an anonymous temporary file."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_MAX_SPOOL_MEMORY_BYTES)  # noqa: SIM115
        self.byte_count = 0

    def write_bytes(self, data: bytes) -> Callable[[], bytes]:
        """Append `data`, and return a function that reads it back."""
        offset, size = self.byte_count, len(data)
        try:
            self._file.seek(offset)
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            message = f"Cannot write to the temporary directory: {error.strerror}."
            raise StoreError(message) from error
        self.byte_count += size

        def read_bytes() -> bytes:
            self._file.seek(offset)
            return self._file.read(size)

        return read_bytes

    def close(self) -> None:
        """Discard the data."""
        with suppress(OSError):  # Closing flushes, which fails again on a full disk.
            self._file.close()
