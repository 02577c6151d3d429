"""Tissue types without labels: k-means on the leading axes of the appearance vectors."""

from collections.abc import Callable
from dataclasses import dataclass
from threading import Event

import numpy as np
from numpy.typing import NDArray

from ..concurrency import ProgressCallback, raise_if_cancelled, validate_callbacks
from ..limits import MAX_CLASS_COUNT, check_count
from ..search.blas import limit_blas_threads
from ..search.top_k import rank_within_groups
from ..signatures.method import Signatures
from ..store.catalog import Catalog
from ..store.store import Store
from .neighbours import find_nearest, fit_centroids
from .vectors import AppearanceSpace, ItemIds, Points, sample_rows, to_points

DEFAULT_CLUSTER_COUNT = 8
_AXIS_COUNT = 17  # the constant coordinate and the 16 axes of largest variance
_MAX_FIT_ITEMS = 10_000
_TYPICAL_FRACTION = 0.2


@dataclass(frozen=True, eq=False)
class Clusters:
    """A partition of a store's items. Clusters are numbered from 1, largest first.

    Attributes
    ----------
    catalog
        The items in row order, which is that of an `Embedding` of the same revision.
    assignments
        (items,) uint8 cluster of each item.
    distances
        (items,) distance of each item from its cluster's centroid.
    assign_signatures
        Maps (n, features) signatures of the store's method to their (n,) clusters.
    """

    catalog: Catalog
    assignments: NDArray[np.uint8]
    distances: Points
    assign_signatures: Callable[[Signatures], NDArray[np.uint8]]

    @property
    def item_ids(self) -> ItemIds:
        """The (items,) id of each row, for `Store.items`."""
        return self.catalog.ids

    @property
    def sizes(self) -> dict[int, int]:
        """The number of items in each cluster, by cluster number."""
        return dict(enumerate(np.bincount(self.assignments)[1:].tolist(), 1))

    def __len__(self) -> int:
        return int(self.assignments.max())

    def get_item_ids(self, cluster: int, unlabelled_only: bool = False) -> ItemIds:
        """List the items of a cluster, nearest to its centroid first.

        Parameters
        ----------
        cluster
            Its number, from 1.
        unlabelled_only
            Omit the items that had a label when the clusters were computed.

        Returns
        -------
        numpy.ndarray
            Item ids.
        """
        rows = self._sort_rows(cluster)
        return self.item_ids[rows[self.catalog.labels.codes[rows] < 0] if unlabelled_only else rows]

    def get_typical_ids(self, cluster: int, count: int = 8) -> ItemIds:
        """Select examples from the fifth of a cluster nearest its centroid, one case at a time.

        Parameters
        ----------
        cluster
            Its number, from 1.
        count
            The maximum number of examples.

        Returns
        -------
        numpy.ndarray
            Item ids, most typical first.
        """
        check_count("count", count, 10_000)
        rows = self._sort_rows(cluster)
        rows = rows[: max(count, int(_TYPICAL_FRACTION * len(rows)))]
        order = np.argsort(rank_within_groups(self.catalog.groups[rows]), kind="stable")
        return self.item_ids[rows[order[:count]]]

    def count_labels(self, cluster: int) -> dict[str, int]:
        """Return the number of items with each label in `cluster`, most frequent first."""
        labels = self.catalog.labels
        codes, counts = np.unique(labels.codes[self._sort_rows(cluster)], return_counts=True)
        order = np.argsort(-counts, kind="stable")
        return {labels.names[codes[i]]: int(counts[i]) for i in order if codes[i] >= 0}

    def list_summaries(self) -> list[dict[str, object]]:
        """Return each cluster's number, size, label counts and typical item ids as JSON values."""
        return [
            {
                "cluster": cluster,
                "items": size,
                "labels": self.count_labels(cluster),
                "typical": self.get_typical_ids(cluster).tolist(),
            }
            for cluster, size in self.sizes.items()
        ]

    def _sort_rows(self, cluster: int) -> NDArray[np.intp]:
        """Return the rows of `cluster` by increasing distance from its centroid."""
        check_count("cluster", cluster, len(self))
        rows = np.flatnonzero(self.assignments == cluster)
        return rows[np.argsort(self.distances[rows], kind="stable")]


@limit_blas_threads()
def compute_clusters(
    store: Store,
    count: int = DEFAULT_CLUSTER_COUNT,
    *,
    progress: ProgressCallback | None = None,
    stop: Event | None = None,
) -> Clusters:
    """Group the items by appearance, ignoring their labels.

    Parameters
    ----------
    store
        A store with at least one item.
    count
        The number of clusters, up to 255. A store with fewer distinct items gets fewer.
    progress, stop
        A progress callback, and an event that raises `CancelledError`.

    Returns
    -------
    Clusters
        The same store gives the same result.
    """
    check_count("count", count, MAX_CLASS_COUNT)
    space = AppearanceSpace(store, validate_callbacks(progress, stop), stop)
    points = to_points(space.vectors[:, :_AXIS_COUNT])
    sample, repeats = np.unique(
        points[sample_rows(len(points), _MAX_FIT_ITEMS)], axis=0, return_counts=True
    )
    raise_if_cancelled(stop)
    centroids = fit_centroids(sample.repeat(repeats, axis=0), min(count, len(sample)))
    nearest, distances = find_nearest(points, centroids, 1)
    indices = nearest[:, 0]
    sizes = np.bincount(indices, minlength=len(centroids))
    order = np.argsort(-sizes, kind="stable")
    numbers = (np.argsort(order) + 1).astype(np.uint8)
    centroids = centroids[order[: np.count_nonzero(sizes)]]

    def assign_signatures(signatures: Signatures) -> NDArray[np.uint8]:
        new_points = to_points(space.embed_signatures(signatures)[:, :_AXIS_COUNT])
        return (find_nearest(new_points, centroids, 1)[0][:, 0] + 1).astype(np.uint8)

    return Clusters(space.catalog, numbers[indices], distances[:, 0], assign_signatures)
