"""Shared benchmark code: the command line, interleaved timing and the table of results."""

import argparse
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median

from rich.console import Console
from rich.table import Table
from rich.text import Text

_read_clock = time.perf_counter


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser whose first argument is the data directory."""
    default_directory = os.environ.get("RUNLENGTH_CBIR_DATA")
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "data",
        type=Path,
        nargs="?" if default_directory else None,
        default=default_directory,
        help="directory of real images (default: $RUNLENGTH_CBIR_DATA)",
    )
    return parser


def use_cpu_clock() -> None:
    """Make `time_call` count the CPU time of this process and its children, on all threads."""
    global _read_clock
    _read_clock = lambda: time.process_time() + sum(os.times()[2:4])  # noqa: E731


def time_call(call: Callable[[], object]) -> float:
    """Return the duration of one call, in seconds."""
    start = _read_clock()
    call()
    return _read_clock() - start


def measure_median_time(call: Callable[[], object], repeats: int = 5) -> float:
    """Return the median of `repeats` durations in seconds, after one call that compiles."""
    call()
    return median(time_call(call) for _ in range(repeats))


def compare_interleaved(
    calls: Mapping[str, Callable[[], object]], rounds: int = 9
) -> dict[str, float]:
    """Return each call's median duration in seconds.

    The calls alternate, so other load affects them equally, and no call repeats back to back
    on data that it has just left in the CPU cache. The first round compiles and is discarded.
    """
    durations = [{name: time_call(call) for name, call in calls.items()} for _ in range(rounds + 1)]
    return {name: median(row[name] for row in durations[1:]) for name in calls}


class Results:
    """A table of measurements, each beside its target if it has one."""

    def __init__(self, title: str) -> None:
        self.table = Table("measure", "result", "target", "met", "notes", title=title)
        self.missed_count = 0

    def add_row(
        self,
        measure: str,
        value: float,
        unit: str = "",
        *,
        at_least: float | None = None,
        at_most: float | None = None,
        notes: str = "",
    ) -> None:
        """Add a row. `value` and its bound are in `unit`."""
        target = verdict = ""
        if at_least is not None or at_most is not None:
            is_met = value >= at_least if at_most is None else value <= at_most
            target = f">= {at_least:g} {unit}" if at_most is None else f"<= {at_most:g} {unit}"
            verdict = "yes" if is_met else "NO"
            self.missed_count += not is_met
        result = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
        self.table.add_row(*map(Text, (measure, f"{result} {unit}", target, verdict, notes)))

    def print_table(self) -> int:
        """Print the table, and return an exit status: 1 if a target was missed."""
        console = Console()
        console.width = console.width if console.is_terminal else 160
        console.print(self.table)
        return int(self.missed_count > 0)
