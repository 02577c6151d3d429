"""Terminal output. Reports go to standard output; progress and warnings to standard error."""

import json
import logging
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ..errors import StoreWarning

if TYPE_CHECKING:
    from ..concurrency import ProgressCallback
    from ..store.items import Hit


def escape_control_characters(value: object) -> str:
    """Convert `value` to text that cannot control a terminal, as a label or a file name could."""
    text = "" if value is None else str(value)
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def print_line(line: object) -> None:
    """Print one `line` of a report."""
    print(escape_control_characters(line))


def print_warning(line: object) -> None:
    """Print one `line` to standard error."""
    print(escape_control_characters(line), file=sys.stderr)


def print_json(report: object) -> None:
    """Print `report` as JSON, with paths as strings."""
    print(json.dumps(report, indent=2, default=str))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns without wrapping or truncating, so that paths can be copied.

    Parameters
    ----------
    header
        The column names; empty for none.
    rows
        The cells. None is printed as a blank.
    """
    lines = [list(map(escape_control_characters, row)) for row in [header, *rows] if row]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths, strict=True)).rstrip())


def print_hits(hits: Sequence[Hit]) -> None:
    """Print `hits` in order, with the ids that `--relevant` and `--irrelevant` take."""
    print_table(
        ["rank", "distance", "label", "case", "id", "y x height width", "path"],
        [
            [
                *(rank, f"{hit.distance:.4f}", hit.label, hit.case, hit.id),
                " ".join(map(str, hit.box)),
                f"{hit.path or hit.name}{f', plane {hit.plane}' if hit.plane else ''}",
            ]
            for rank, hit in enumerate(hits, start=1)
        ],
    )


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a progress callback that draws a bar on a terminal, and nothing in a log file."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    console = Console(stderr=True)
    with Progress(
        BarColumn(),
        TextColumn("{task.completed:,.0f}/{task.total:,.0f}"),
        TimeRemainingColumn(),
        TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as progress_bar:
        task = progress_bar.add_task("Starting", total=1)
        yield lambda completed, total, description: progress_bar.update(
            task,
            completed=completed,
            total=total,
            description=escape_control_characters(description),
        )


class _WarningHandler(logging.Handler):
    """Prints to the current standard error, which a progress bar replaces while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        print_warning(record.getMessage())


@contextmanager
def redirect_diagnostics() -> Iterator[None]:
    """Print the library's log messages, such as waits, and Python warnings as single lines."""
    logger, handler = logging.getLogger("napari_runlength_cbir"), _WarningHandler(logging.WARNING)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings(action="default", category=StoreWarning):
            warnings.showwarning = lambda message, *_, **__: print_warning(f"Warning: {message}")
            yield
    finally:
        logger.removeHandler(handler)
