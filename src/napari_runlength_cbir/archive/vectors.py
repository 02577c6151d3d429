"""Streaming a store's signatures, and the appearance vectors of any signature method."""

from collections.abc import Callable
from dataclasses import replace
from threading import Event

import numpy as np
from numpy.typing import NDArray

from ..concurrency import ProgressCallback, ignore_progress
from ..search.rankers.labels import fit_label_projection
from ..search.unit_vectors import FIXED_POINT_SCALE, to_fixed_point
from ..signatures.method import Signatures
from ..store.catalog import Catalog
from ..store.id_batches import map_id_batches
from ..store.store import Store

type ItemIds = NDArray[np.int64]
type Points = NDArray[np.float32]


def map_signatures[T: np.generic](
    store: Store,
    ids: ItemIds,
    function: Callable[[Signatures], NDArray[T]],
    progress: ProgressCallback = ignore_progress,
    stop: Event | None = None,
) -> NDArray[T]:
    """Apply `function` to batches of the signatures of `ids` in `store`; see `map_id_batches`."""
    return map_id_batches(lambda batch: function(store.signatures(batch)), ids, progress, stop)


class AppearanceSpace:
    """One revision of a store as unit vectors, which are learned without labels.

    Parameters
    ----------
    store
        A store with at least one item. The search vectors of a learned metric are used as they are.
    progress, stop
        A progress callback, and an event that cancels.

    Attributes
    ----------
    catalog
        The items, in row order.
    embed_signatures
        Maps (items, features) signatures to fixed-point vectors.
    vectors
        (items, width) fixed-point vectors.
    """

    def __init__(self, store: Store, progress: ProgressCallback, stop: Event | None = None) -> None:
        snapshot = store.get_snapshot()
        self.catalog: Catalog = snapshot.catalog
        self.embed_signatures: Callable[[Signatures], NDArray[np.number]]
        if snapshot.settings.layout.distance == "learned":
            ranker, self.vectors = snapshot.appearance
            self.embed_signatures = ranker.embed_signatures
            return
        training = store.sample_training_data()
        unlabelled = replace(training, labels=np.full_like(training.labels, -1))
        projection = fit_label_projection(unlabelled)
        self.embed_signatures = lambda signatures: to_fixed_point(projection(signatures))
        self.vectors = map_signatures(
            store, self.catalog.ids, self.embed_signatures, progress, stop
        )

    def get_points(self, rows: NDArray[np.intp] | slice) -> Points:
        """Return the (rows, width) unit vectors of the catalog's `rows`."""
        return to_points(self.vectors[rows])


def to_points(vectors: NDArray[np.number]) -> Points:
    """Convert fixed-point `vectors` to float32 unit vectors."""
    return np.asarray(np.divide(vectors, FIXED_POINT_SCALE, dtype=np.float32))


def sample_rows(row_count: int, max_count: int) -> NDArray[np.intp]:
    """Return at most `max_count` ascending indices below `row_count`, drawn with a fixed seed.

    Evenly spaced indices would alias with the columns of a slide's tile grid.
    """
    rng = np.random.default_rng(0)
    return np.sort(rng.choice(row_count, min(row_count, max_count), replace=False))
