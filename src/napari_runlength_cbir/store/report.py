"""The results of the operations that change a store."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import CbirError

REPLACED_NOTE = (
    "The contents of {} changed. The stored labels, assigned cases and regions were kept: check "
    "that they still apply."
)

_MAX_LISTED_NAMES = 5
_UNCALIBRATED_REMARK = (
    "The first had no pixel size, so the store is uncalibrated. "
    "To mix such images with slides, start a store with a slide."
)


@dataclass(frozen=True)
class Failure:
    """A file that was not added, and the error that it caused."""

    path: Path
    error: CbirError

    @property
    def reason(self) -> str:
        """The cause, in one line."""
        return str(self.error)


@dataclass
class AddReport:
    """What adding, merging, recalibrating or rebuilding did to each file.

    Attributes
    ----------
    added
        New files, and files whose items were replaced.
    unchanged
        Files whose items were left as they were. Their labels may have been updated.
    failed
        Files that could not be processed.
    notes
        Warnings, such as unused table rows and arguments that were not applied.
    unmatched_rows
        The subset of `notes` about table rows that name no added file.
    cancelled
        Whether `stop` ended the operation early.
    began_plain
        Whether the store's first image had no pixel size, which made the store uncalibrated.
    """

    added: list[Path] = field(default_factory=list)
    unchanged: list[Path] = field(default_factory=list)
    failed: list[Failure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unmatched_rows: list[str] = field(default_factory=list)
    cancelled: bool = False
    began_plain: bool = False

    def summary(self) -> str:
        """Return the file counts, and a remark if the files made the store uncalibrated."""
        added, unchanged, failed = len(self.added), len(self.unchanged), len(self.failed)
        counts = f"Files: {added:,} added, {unchanged:,} unchanged, {failed:,} failed."
        return f"{counts} {_UNCALIBRATED_REMARK}" if self.began_plain else counts

    def to_dict(self) -> dict[str, object]:
        """Return the report as JSON values."""
        return vars(self) | {
            "added": [str(path) for path in self.added],
            "unchanged": [str(path) for path in self.unchanged],
            "failed": [{"path": str(f.path), "reason": f.reason} for f in self.failed],
        }


@dataclass(frozen=True)
class RelinkReport:
    """The files that were found again, from old path to new, and those still missing."""

    relinked: dict[Path, Path]
    missing: list[Path]


def format_names(names: Sequence[str]) -> str:
    """Join the first few names, followed by the number of the others."""
    remainder = len(names) - _MAX_LISTED_NAMES
    listed = ", ".join(names[:_MAX_LISTED_NAMES])
    return f"{listed} and {remainder:,} more" if remainder > 0 else listed
