"""Assignment of a label table's rows to the files being added."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..validation import coerce_path
from .file_locations import path_exists
from .label_table import LabelRow, read_label_table
from .path_matching import NO_MATCH, NOT_ADDED, match_paths

_MAX_LISTED = 10  # row numbers or file names in one warning


@dataclass(frozen=True)
class LabelMatches:
    """The rows of a label table, by file.

    Attributes
    ----------
    rows
        Each matched file's rows: one per mask, and at most one without a mask.
    warnings
        The unused columns and rows, the conflicts, and the files that get no label.
    unmatched_rows
        Those of `warnings` on rows that refer to none of the files. A table of a whole archive
        has many.
    """

    rows: dict[Path, list[LabelRow]]
    warnings: list[str]
    unmatched_rows: list[str]


def match_label_table(
    table: Path,
    paths: Sequence[Path],
    encoding: str | None = None,
    stored_paths: Iterable[Path] = (),
) -> LabelMatches:
    """Read a label table, and assign each row to the one file that it certainly refers to.

    Parameters
    ----------
    table
        The absolute path of the table.
    paths
        The absolute paths of the files being added.
    encoding
        The codec of a text table. By default, UTF-8, or UTF-16 with a byte order mark.
    stored_paths
        Files that the store already has. A partial path that also fits one is ambiguous.

    Returns
    -------
    LabelMatches
        The rows by file, and warnings on everything that is not used.
    """
    rows, warnings = read_label_table(table, encoding)
    matches = match_paths({row.path: row.case for row in rows}, table.parent, paths, stored_paths)
    rows_by_file: dict[Path, list[LabelRow]] = defaultdict(list)
    unused_rows: dict[str, list[int]] = defaultdict(list)
    for row in rows:
        if isinstance(match := matches[row.path], Path):
            rows_by_file[match].append(_resolve_mask(row, table.parent, match.parent))
        else:
            unused_rows[row.path].append(row.number)
    merged: dict[Path, list[LabelRow]] = {}
    for path, file_rows in rows_by_file.items():
        merged[path], conflicts = _merge_rows(file_rows)
        warnings += [
            f"{table.name}, {_format_row_numbers(numbers)}: conflict on the {field} of "
            f"{path.name}; it is left blank."
            for field, numbers in conflicts
        ]
    summary, details = _describe_unlabelled_files(table, paths, merged)
    warnings += summary
    unmatched = list[str]()
    for text, numbers in unused_rows.items():
        message = f"{table.name}, {_format_row_numbers(numbers)}: {text} {matches[text]}."
        (unmatched if matches[text] in (NO_MATCH, NOT_ADDED) else warnings).append(message)
    return LabelMatches(merged, [*warnings, *unmatched, *details], unmatched)


def _resolve_mask(row: LabelRow, *directories: Path) -> LabelRow:
    """Set `mask_path` from the first of `directories` that contains the row's mask."""
    if row.mask is None:
        return row
    mask = row.mask.replace("\\", "/")
    candidates = [coerce_path("mask", directory / mask) for directory in directories]
    return replace(row, mask=mask, mask_path=next(filter(path_exists, candidates), candidates[0]))


def _merge_rows(rows: list[LabelRow]) -> tuple[list[LabelRow], list[tuple[str, list[int]]]]:
    """Merge one file's rows into one per mask, and list each conflict's field and row numbers."""
    conflicts: list[tuple[str, list[int]]] = []

    def merge_fields(group: list[LabelRow], *fields: str) -> tuple[dict[str, Any], set[str]]:
        values, cleared = {}, set()
        for field in fields:
            filled_rows = [row for row in group if getattr(row, field) is not None]
            distinct = {getattr(row, field) for row in filled_rows}
            values[field] = next(iter(distinct)) if len(distinct) == 1 else None
            if len(distinct) > 1:
                conflicts.append((field, [row.number for row in filled_rows]))
            if len(distinct) > 1 or (not distinct and any(field in row.cleared for row in group)):
                cleared.add(field)
        return values, cleared

    file_values, file_cleared = merge_fields(rows, "case", "mpp")
    rows_by_mask: dict[Path | None, list[LabelRow]] = defaultdict(list)
    for row in rows:
        rows_by_mask[row.mask_path].append(row)
    merged = []
    for group in rows_by_mask.values():
        values, cleared = merge_fields(group, "label", "category")
        merged.append(
            replace(group[0], **file_values, **values, cleared=frozenset(file_cleared | cleared))
        )
    return merged, conflicts


def _describe_unlabelled_files(
    table: Path, paths: Sequence[Path], rows_by_file: dict[Path, list[LabelRow]]
) -> tuple[list[str], list[str]]:
    """Return warnings that list the first files without a label, and one on each further file."""
    mask_paths = {row.mask_path for rows in rows_by_file.values() for row in rows}
    groups = {
        "no usable row": [p for p in paths if p not in rows_by_file and p not in mask_paths],
        "a blank label": [
            path
            for path, rows in rows_by_file.items()
            if all("label" in row.cleared for row in rows)
        ],
    }
    summary, details = list[str](), list[str]()
    for reason, group in groups.items():
        names = [
            str(path.relative_to(table.parent) if path.is_relative_to(table.parent) else path)
            for path in group
        ]
        if names:
            summary.append(f"{table.name} has {reason} for: {_format_list(names)}.")
        details += [f"{table.name} has {reason} for: {name}." for name in names[_MAX_LISTED:]]
    return summary, details


def _format_row_numbers(numbers: Sequence[int]) -> str:
    return f"{'rows' if len(numbers) > 1 else 'row'} {_format_list(list(map(str, numbers)))}"


def _format_list(texts: Sequence[str]) -> str:
    """Join the first texts as "a, b and c", and count the rest."""
    listed = list(texts[:_MAX_LISTED])
    if len(texts) > _MAX_LISTED:
        listed.append(f"{len(texts) - _MAX_LISTED:,} more")
    return " and ".join(filter(None, [", ".join(listed[:-1]), listed[-1]]))
