"""Proposing pairs of items that may be copies, without reading any image file."""

from dataclasses import dataclass
from threading import Event

import numpy as np
from numpy.typing import NDArray

from ..concurrency import ProgressCallback
from ..signatures.method import Signatures
from ..store.catalog import Catalog
from ..store.store import Store
from .copy_metric import fit_copy_metric
from .image_hashes import hash_whole_images
from .neighbours import build_neighbour_graph
from .vectors import Points, map_signatures

type RowPairs = NDArray[np.integer]
"""(pairs, 2) rows of the catalog."""

_SIGNATURE_NEIGHBOURS, _HASH_NEIGHBOURS = 6, 3
_MIN_TEXTURED_PALETTE_RANGE = 0.25  # The eight codes of a blank tile span about 0.14.
_BATCH_SIZE = 4096


@dataclass(frozen=True, eq=False)
class CandidatePairs:
    """The pairs to consider.

    Attributes
    ----------
    certain
        Pairs with equal multiscale signatures that have too much contrast to be blank.
    identical
        The other pairs with equal signatures.
    rankings
        Lists of similar pairs, each with its most promising pairs first.
    """

    certain: RowPairs
    identical: RowPairs
    rankings: list[RowPairs]


def propose_pairs(
    store: Store, catalog: Catalog, progress: ProgressCallback, stop: Event | None
) -> CandidatePairs:
    """Pair each item with its nearest neighbours, by signature and by image hash.

    Parameters
    ----------
    store, catalog
        The store, and its items.
    progress, stop
        A progress callback, and an event that cancels.

    Returns
    -------
    CandidatePairs
        Of the items with one signature, only the first has neighbours.
    """
    records = _describe_items(store, catalog, progress, stop)
    _, first_rows, inverse = np.unique(records["hash"], return_index=True, return_inverse=True)
    is_repeat = first_rows[inverse] != np.arange(len(catalog))
    equal_pairs = np.column_stack([first_rows[inverse[is_repeat]], np.flatnonzero(is_repeat)])
    is_certain, points = records["textured"][is_repeat], records["point"]
    rows = np.flatnonzero(~is_repeat).astype(np.int32)
    # Compacting in place avoids a second copy of the largest array.
    for start in range(0, len(rows), _BATCH_SIZE):
        batch = rows[start : start + _BATCH_SIZE]
        points[start : start + len(batch)] = points[batch]
    graph = build_neighbour_graph(points[: len(rows)], _SIGNATURE_NEIGHBOURS + 1, progress, stop)
    del records, points
    rankings: list[RowPairs] = [rows[_rank_edges(*graph)]]
    image_rows, hashes = hash_whole_images(store, catalog, progress, stop)
    if (is_selected := ~is_repeat[image_rows]).any():
        graph = build_neighbour_graph(hashes[is_selected], _HASH_NEIGHBOURS + 1, progress, stop)
        rankings.insert(0, image_rows[is_selected][_rank_edges(*graph)])
    return CandidatePairs(equal_pairs[is_certain], equal_pairs[~is_certain], rankings)


def _describe_items(
    store: Store, catalog: Catalog, progress: ProgressCallback, stop: Event | None
) -> NDArray[np.void]:
    """Return each item's point in the copy metric, signature hash and proof of texture."""
    metric, layout = fit_copy_metric(store, catalog.ids, progress, stop), store.layout
    fields = [("point", "f4", metric.axes.shape[1:]), ("hash", "i8"), ("textured", "?")]

    def describe_batch(signatures: Signatures) -> NDArray[np.void]:
        records = np.zeros(len(signatures), np.dtype(fields, align=True))
        records["point"] = metric.project_signatures(signatures)
        records["hash"] = [hash(row.tobytes()) for row in signatures]
        if layout.distance == "learned" and (palette := layout.blocks.get("palette")):
            ranges = np.ptp(signatures[:, palette], axis=1)
            records["textured"] = ranges > _MIN_TEXTURED_PALETTE_RANGE
        return records

    return map_signatures(store, catalog.ids, describe_batch, progress, stop)


def _rank_edges(neighbours: NDArray[np.int32], distances: Points) -> RowPairs:
    """List each edge of a graph once, those that are short for their neighbourhood first."""
    radii = np.where(np.isfinite(distances), distances, 0).max(axis=1) + np.float32(1e-6)
    rows = np.broadcast_to(np.arange(len(neighbours), dtype=np.int32)[:, None], neighbours.shape)
    is_listed = neighbours > rows
    for rank, column in enumerate(neighbours.T):  # An edge to an earlier row may be one-way.
        is_listed[:, rank] |= ~(neighbours[column] == rows).any(axis=1)
    is_listed &= neighbours != rows
    pairs = np.column_stack([rows[is_listed], neighbours[is_listed]])
    priorities = distances[is_listed] / np.sqrt(radii[pairs[:, 0]] * radii[pairs[:, 1]])
    return np.asarray(pairs[np.argsort(priorities, kind="stable")])
