"""Stratified train, validation and test splits that keep groups whole."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from ..errors import ArgumentError
from ..store.catalog import Catalog
from ..store.items import Item
from ..validation import coerce_number, coerce_to_list

SPLIT_NAMES = ("train", "validation", "test")
DEFAULT_SPLIT = (0.7, 0.15, 0.15)


def normalize_fractions(split: Sequence[float]) -> NDArray[np.float64]:
    """Validate the three weights of `split`, and scale them to a sum of 1."""
    weights = np.array([coerce_number("split", w, 0) for w in coerce_to_list("split", split, Real)])
    if len(weights) != len(SPLIT_NAMES) or not weights.any():
        raise ArgumentError(
            f"split must be three weights for train, validation and test, not all 0, got {split!r}."
        )
    return np.asarray(weights / weights.sum())


def link_files(catalog: Catalog, duplicates: Iterable[Sequence[Item]]) -> dict[int, int]:
    """Find the connected sets of files that share a case or a duplicate.

    Parameters
    ----------
    catalog
        All items, as unlabelled ones can link two cases too.
    duplicates
        Groups of copies.

    Returns
    -------
    dict
        The number of each file's set, by file id.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    file_ids, first_rows = np.unique(catalog.file_ids, return_index=True)
    nodes = dict(zip(file_ids.tolist(), catalog.groups[first_rows].tolist(), strict=True))
    # Another process may have added files since `catalog` was read.
    linked = ([nodes[i.file_id] for i in group if i.file_id in nodes] for group in duplicates)
    edges = [edge for group in linked for edge in pairwise(group)]
    sources, targets = np.array(edges, np.intp).reshape(-1, 2).T
    graph = coo_array((np.ones(len(edges)), (sources, targets)), (max(nodes.values()) + 1,) * 2)
    components = connected_components(graph, directed=False)[1]
    return {file_id: int(components[node]) for file_id, node in nodes.items()}


def assign_splits(
    groups: Sequence[Counter[str]], fractions: NDArray[np.float64], seed: int
) -> NDArray[np.intp]:
    """Assign groups so that each split gets about its fraction of every class.

    Parameters
    ----------
    groups
        The positive amount of each class in each group, such as tiles or pixels.
    fractions
        (splits,), with a sum of 1. A split with 0 gets nothing.
    seed
        Orders groups of similar size.

    Returns
    -------
    numpy.ndarray
        (groups,) split index. A class reaches every split if its groups allow it.
    """
    totals: Counter[str] = Counter()
    for group in groups:
        totals.update(group)
    class_indices = {name: index for index, name in enumerate(totals)}
    columns = [[class_indices[name] for name in group] for group in groups]
    weights_by_group = [
        np.array([n / totals[name] for name, n in group.items()]) for group in groups
    ]
    sizes = np.array([weights.max() for weights in weights_by_group])
    order = np.argsort(-sizes * np.random.default_rng(seed).uniform(1, 1.5, len(groups))).tolist()
    active_splits = np.flatnonzero(fractions)
    filled = np.zeros((len(active_splits), len(totals)))
    group_counts = np.zeros(filled.shape, np.intp)
    splits = np.empty(len(groups), np.intp)

    def move_group(group: int, split: int, increment: int) -> None:
        splits[group] = split
        filled[split, columns[group]] += increment * weights_by_group[group]
        group_counts[split, columns[group]] += increment

    # Largest first, each group goes where the chi-squared deviation from the targets grows least.
    for group in order:
        costs = (2 * filled[:, columns[group]] + weights_by_group[group]) @ weights_by_group[group]
        move_group(group, int(np.argmin(costs / fractions[active_splits])), 1)
    for split, column in np.argwhere(group_counts == 0).tolist():
        for group in reversed(order):
            if group_counts[split, column]:
                break
            if column in columns[group] and group_counts[splits[group], columns[group]].min() > 1:
                move_group(group, splits[group], -1)
                move_group(group, split, 1)
    return active_splits[splits]
