"""Finding copies: signatures propose pairs, and their pixels confirm them."""

import warnings
from collections.abc import Iterator
from threading import Event

import numpy as np
from numpy.typing import NDArray

from ..concurrency import ProgressCallback, raise_if_cancelled, validate_callbacks
from ..errors import StoreWarning
from ..search.blas import limit_blas_threads
from ..store.items import Item
from ..store.store import Store
from .duplicate_candidates import RowPairs, propose_pairs
from .neighbours import group_rows
from .pair_verification import CACHED_IMAGE_COUNT, ItemPair, PairVerifier
from .vectors import ItemIds

_BATCH_SIZE = 2048  # pairs
# In a large store, verification ends when a window of this cost confirms too few pairs.
_WINDOW_COST = 30_000
_MIN_WINDOW_COPIES = 5


class DuplicateGroup(list[Item]):
    """Items that show the same field, as a list: the largest first, then the oldest."""

    @property
    def labels(self) -> list[str]:
        """The distinct labels of the items, sorted."""
        return sorted({item.label for item in self if item.label is not None})

    @property
    def cases(self) -> list[str]:
        """The distinct cases of the items, sorted."""
        return sorted({item.case for item in self if item.case is not None})

    @property
    def spans_labels(self) -> bool:
        """Whether the copies have different labels, of which at least one is then wrong."""
        return len(self.labels) > 1

    @property
    def spans_cases(self) -> bool:
        """Whether the copies are in different cases, which leaks into a split by case."""
        return len(self.cases) > 1

    @property
    def redundant_items(self) -> list[Item]:
        """The copies of the first item whose removal loses no label, case or drawn region."""
        original, *copies = self
        return [
            item
            for item in copies
            if item.kind != "region"
            and item.label in (None, original.label)
            and item.case in (None, original.case)
        ]

    def to_dict(self) -> dict[str, object]:
        """Return the flags and the items as JSON values."""
        flags = {"spans_cases": self.spans_cases, "spans_labels": self.spans_labels}
        return {**flags, "items": [item.to_dict() for item in self]}


@limit_blas_threads()
def find_duplicates(
    store: Store, *, progress: ProgressCallback | None = None, stop: Event | None = None
) -> list[DuplicateGroup]:
    """Find copies, also if rotated, mirrored, recompressed, resized, cropped or brightened.

    Blank items, and items of one file that touch or overlap, are not copies. Nothing is removed.
    A `StoreWarning` names the slides that were needed and could not be read.

    Parameters
    ----------
    store
        The store to examine.
    progress, stop
        A progress callback, and an event that raises `CancelledError`.

    Returns
    -------
    list of DuplicateGroup
        Those that span labels or cases come first.
    """
    report = validate_callbacks(progress, stop)
    if len(store) < 2:
        return []
    catalog = store.get_catalog()
    ids, candidates = catalog.ids, propose_pairs(store, catalog, report, stop)
    verifier, parents = PairVerifier(store, stop), np.arange(len(ids))

    def find_root(row: int) -> int:
        while parents[row] != row:
            parents[row] = parents[parents[row]]
            row = int(parents[row])
        return row

    def merge_copies(row_pairs: RowPairs, needs_verification: bool = True) -> int:
        raise_if_cancelled(stop)
        rows = [(a, b) for a, b in row_pairs.tolist() if find_root(a) != find_root(b)]
        items = store.items(ids[np.array(rows, np.intp).ravel()])
        pairs = dict(zip(rows, zip(items[::2], items[1::2], strict=True), strict=True))
        pairs = {key: pair for key, pair in pairs.items() if not _are_adjacent(pair)}
        verdicts = verifier.verify_pairs([*pairs.values()]) if needs_verification else pairs
        copies = [key for key, is_copy in zip(pairs, verdicts, strict=True) if is_copy]
        for first, second in copies:
            parents[find_root(second)] = find_root(first)
        return len(copies)

    for batch in _split_batches(candidates.certain, report):
        merge_copies(batch, needs_verification=False)
    for batch in _split_batches(candidates.identical, report):
        merge_copies(batch)
    for ranking in candidates.rankings:
        window_start, window_copies = verifier.cost, 0
        for batch in _split_batches(ranking, report):
            window_copies += merge_copies(batch)
            if len(ids) > CACHED_IMAGE_COUNT and verifier.cost - window_start > _WINDOW_COST:
                if window_copies < _MIN_WINDOW_COPIES:
                    break
                window_start, window_copies = verifier.cost, 0
    if names := verifier.unreadable_names:
        message = (
            f"Duplicates may be missing: {len(names):,} of the images, such as {min(names)}, "
            "could not be read. Relink the store, or add them again."
        )
        warnings.warn(message, StoreWarning, stacklevel=2)
    return _collect_groups(store, ids, parents)


def _split_batches(pairs: RowPairs, progress: ProgressCallback) -> Iterator[RowPairs]:
    """Yield consecutive batches of `pairs`, reporting progress."""
    for start in range(0, len(pairs), _BATCH_SIZE):
        progress(start, len(pairs), "Comparing candidates")
        yield pairs[start : start + _BATCH_SIZE]


def _are_adjacent(pair: ItemPair) -> bool:
    """Return whether two items touch or overlap in one file, on any of its planes."""
    first, second = pair
    return first.file_id == second.file_id and all(
        first.box[axis] <= second.box[axis] + second.box[axis + 2]
        and second.box[axis] <= first.box[axis] + first.box[axis + 2]
        for axis in (0, 1)
    )


def _collect_groups(store: Store, ids: ItemIds, parents: NDArray[np.intp]) -> list[DuplicateGroup]:
    """Read the items of each tree of the disjoint-set forest `parents` that has several."""
    while not np.array_equal(parents, grandparents := parents[parents]):
        parents = grandparents
    rows = np.flatnonzero(np.bincount(parents)[parents] > 1)
    if not len(rows):
        return []
    roots, codes = np.unique(parents[rows], return_inverse=True)
    items = store.items(ids[rows])
    groups = [DuplicateGroup(items[i] for i in group) for group in group_rows(codes, len(roots))]
    for group in groups:
        group.sort(key=lambda item: (-item.box[2] * item.box[3], item.id))
    return sorted(groups, key=lambda g: (-g.spans_labels, -g.spans_cases, g[0].id))
