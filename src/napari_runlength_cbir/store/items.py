"""The public records of a store: files, items and hits."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..images.sample import Box
from ..validation import coerce_to_list

type ItemKind = Literal["image", "tile", "region"]

ITEM_COLUMNS = (
    *("id", "path", "name", "plane", "kind", "y", "x", "height", "width"),
    *("label", "case", "category", "mpp"),
)


@dataclass(frozen=True, slots=True)
class StoredFile:
    """A file in a store.

    Attributes
    ----------
    path
        None for an image that was never saved.
    mpp
        The pixel size with which it was indexed, in micrometres; None in an uncalibrated store.
    items, regions
        The number of its items, and how many of those are regions.
    """

    id: int
    name: str
    path: Path | None
    label: str | None
    case: str | None
    mpp: float | None
    items: int
    regions: int


@dataclass(frozen=True)
class Item:
    """A whole image, a tile or a drawn region.

    Attributes
    ----------
    path
        None for an image that was never saved; `name` is then its layer's name.
    plane
        The index of its plane in a stack, from 0.
    box
        (y, x, height, width) in the file's level-0 pixels.
    mpp
        The pixel size with which its plane was indexed, in micrometres; None in an uncalibrated
        store.
    """

    id: int
    file_id: int
    name: str
    path: Path | None
    plane: int
    box: Box
    kind: ItemKind
    label: str | None
    case: str | None
    category: str | None
    mpp: float | None

    def to_dict(self) -> dict[str, object]:
        """Return the fields as JSON values."""
        return vars(self) | {"path": self.path and str(self.path), "box": list(self.box)}

    def to_row(self) -> list[object]:
        """Return the cells of `ITEM_COLUMNS`."""
        cells = self.to_dict() | dict(zip(("y", "x", "height", "width"), self.box, strict=True))
        return [cells[column] for column in ITEM_COLUMNS]


@dataclass(frozen=True)
class Hit(Item):
    """An item that a query found, with its distance from the query."""

    distance: float


def vote(hits: Iterable[Item]) -> tuple[str, float] | None:
    """Return the most frequent label among hits. A tie goes to the label of the better hit.

    Parameters
    ----------
    hits
        The result of a query, best first.

    Returns
    -------
    tuple of (str, float), or None
        The label and its fraction of the labelled hits; None if no hit has a label.
    """
    labels = (hit.label for hit in coerce_to_list("hits", hits, Item))
    counts = Counter(label for label in labels if label is not None)
    if not counts:
        return None
    label, count = counts.most_common(1)[0]
    return label, count / counts.total()


def find_majority_label(hits: Iterable[Item]) -> tuple[str, int] | None:
    """Return the label of at least half of all hits, unless another label ties with it.

    Unlike `vote`, this does not let a tie or a few labelled hits pass for a diagnosis.

    Parameters
    ----------
    hits
        The result of a query. Unlabelled hits count against every label.

    Returns
    -------
    tuple of (str, int), or None
        The label and its number of hits.
    """
    counts = Counter(hit.label for hit in coerce_to_list("hits", hits, Item))
    if not counts:
        return None
    (label, count), *others = counts.most_common(2)
    is_tied = bool(others) and others[0][1] == count
    return None if label is None or is_tied or 2 * count < counts.total() else (label, count)
