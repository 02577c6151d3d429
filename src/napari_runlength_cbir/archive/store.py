"""The public `Store`, which adds the analyses of this package as methods."""

from ..store import store
from .cluster_map import paint_clusters
from .clustering import compute_clusters
from .dataset_export import export_dataset
from .duplicates import find_duplicates
from .embedding import compute_embedding
from .label_errors import find_label_errors
from .outliers import find_outliers


class Store(store.Store):
    """A searchable collection of images, tiles and regions. Any thread may use it.

    Opening a writable store of an earlier format migrates it.

    Parameters
    ----------
    path
        The store's file. By default, `library.cbir` in the user's data directory.
    method, parameters
        The signature method and its parameters. None means the store's own, else the default.
    resolution
        Micrometres per working pixel. None means the store's own; else the first image decides.
    create
        Create the file if it does not exist.

    Raises
    ------
    StoreSettingsError
        If the store has items and other settings. An empty store adopts the requested ones.
    """

    compute_clusters = compute_clusters
    compute_embedding = compute_embedding
    export_dataset = export_dataset
    find_duplicates = find_duplicates
    find_label_errors = find_label_errors
    find_outliers = find_outliers
    paint_clusters = paint_clusters
