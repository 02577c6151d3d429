"""The per-image records of an output directory, from which a batch resumes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from os import fsdecode, fsencode
from pathlib import Path
from typing import Literal

import msgspec

from ..file_output import StrPath, write_atomically
from ..validation import coerce_path
from .measurements import ClassArea

RECORD_DIRECTORY = ".segment-records"
OUTPUT_SUFFIXES = (".mask.ome.tif", ".outlines.geojson", ".preview.png")
_MAX_STEM_BYTES = 180

type Status = Literal["segmented", "resumed", "failed"]


@dataclass(frozen=True)
class FileResult:
    """The outcome of segmenting one file.

    Attributes
    ----------
    path
        The image.
    status
        "segmented", "resumed" if an earlier run had finished it, or "failed".
    error
        The cause of a failure, or None.
    areas, unfamiliar_fraction
        As `Segmentation.measure_areas` and `Segmentation.unfamiliar_fraction`.
    warnings
        The image's warnings, such as damaged tiles, which are labelled as background.
    mask_path, outline_path, preview_path
        The outputs, or None after a failure.
    """

    path: Path
    status: Status
    error: str | None = None
    areas: tuple[ClassArea, ...] = ()
    unfamiliar_fraction: float | None = None
    warnings: tuple[str, ...] = ()
    mask_path: Path | None = None
    outline_path: Path | None = None
    preview_path: Path | None = None


class Record(msgspec.Struct, kw_only=True):
    """What produced an image's outputs, and their measurements.

    A record is written before its outputs with an `error`, and again after them without one.
    """

    version: Literal[1] = 1  # A later version fails to decode.
    encoded_path: bytes  # A path need not be valid Unicode.
    segmenter_digest: str
    input_key: str
    edit_digest: str = ""
    error: str | None = None
    areas: tuple[ClassArea, ...] = ()
    unfamiliar_fraction: float | None = None
    warnings: tuple[str, ...] = ()

    @property
    def path(self) -> Path:
        """The image's path."""
        return Path(fsdecode(self.encoded_path))

    def to_result(self, directory: Path, stem: str, status: Status) -> FileResult:
        """Return the result with `status`, or a failure if the record has an error."""
        if self.error is not None:
            return FileResult(self.path, "failed", self.error)
        measurements = self.areas, self.unfamiliar_fraction, self.warnings
        return FileResult(self.path, status, None, *measurements, *list_outputs(directory, stem))


def list_outputs(directory: Path, stem: str) -> list[Path]:
    """Return the paths of an image's mask, outlines and preview."""
    return [directory / f"{stem}{suffix}" for suffix in OUTPUT_SUFFIXES]


def write_record(directory: Path, stem: str, record: Record) -> None:
    """Write an image's record atomically."""
    with write_atomically(directory / RECORD_DIRECTORY / f"{stem}.json", True) as temporary_path:
        temporary_path.write_bytes(msgspec.json.encode(record))


def read_records(directory: Path) -> dict[str, Record]:
    """Return the readable records in an output `directory`, by the stem of their outputs."""
    records = {}
    for path in sorted((directory / RECORD_DIRECTORY).glob("[!.]*.json")):
        try:
            records[path.stem] = msgspec.json.decode(path.read_bytes(), type=Record)
        except OSError, msgspec.DecodeError:
            continue  # The image then counts as new, so its outputs are not overwritten.
    return records


def assign_stems(paths: Sequence[Path], records: dict[str, Record]) -> list[str]:
    """Return a distinct output stem for each image: its own, plus a hash if that is ambiguous."""
    known = {record.path: stem for stem, record in records.items()}
    stems = {
        path: path.stem.removesuffix(".ome").lstrip(".").encode(errors="replace")[:_MAX_STEM_BYTES]
        for path in paths
        if path not in known
    }
    names = {path: stem.decode(errors="ignore") or "image" for path, stem in stems.items()}
    counts = Counter(name.casefold() for name in [*names.values(), *records])
    for path, name in names.items():
        is_unique = counts[name.casefold()] == 1
        known[path] = name if is_unique else f"{name}-{sha256(fsencode(path)).hexdigest()[:8]}"
    return [known[path] for path in paths]


def read_batch_results(output_directory: StrPath) -> dict[Path, FileResult]:
    """Read the outcome of earlier batches, without segmenting anything.

    Parameters
    ----------
    output_directory
        As for `segment_files`. It need not exist.

    Returns
    -------
    dict
        By image path, the result of each file. An interrupted one counts as failed.
    """
    directory = coerce_path("output_directory", output_directory)
    return {
        record.path: record.to_result(directory, stem, "segmented")
        for stem, record in read_records(directory).items()
    }
