"""Counts and captions, as the tabs show them."""

from collections import Counter
from collections.abc import Iterable

from ..evaluation.reports.tables import truncate_text
from ..store.items import Hit

_MAX_NAMED_LABELS = 4


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or plural of `noun`: "1 file" or "1,200 files"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_label_counts(labels: Iterable[str | None]) -> str:
    """Return the most common of `labels` as "tumour (4), stroma (3), unlabelled (3)"."""
    counts = Counter(labels).most_common()
    entries = [
        f"{truncate_text(label or 'unlabelled')} ({count:,})"
        for label, count in counts[:_MAX_NAMED_LABELS]
    ]
    if other_count := sum(count for _, count in counts[_MAX_NAMED_LABELS:]):
        entries.append(f"others ({other_count:,})")
    return ", ".join(entries)


def format_caption(rank: int, hit: Hit) -> list[str]:
    """Return three lines on `hit`: its `rank` and label, its distance, and its case or file."""
    origin = hit.case or hit.name
    if hit.case and not hit.case.casefold().startswith("case"):
        origin = f"Case {hit.case}"
    lines = [f"{rank}. {hit.label or 'Unlabelled'}", f"Distance {hit.distance:.3f}", origin]
    return [" ".join(line.split()) for line in lines]
