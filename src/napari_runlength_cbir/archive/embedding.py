"""A 2-D map of a store: t-SNE of a sample of landmarks, and interpolation of the other items."""

from collections.abc import Callable
from dataclasses import dataclass
from threading import Event

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..concurrency import ProgressCallback, map_ordered, raise_if_cancelled, validate_callbacks
from ..errors import ArgumentError
from ..file_output import StrPath, write_csv
from ..import_lock import SKLEARN_IMPORT_LOCK
from ..limits import check_count
from ..search.blas import limit_blas_threads
from ..store.catalog import Catalog
from ..store.store import Store
from .neighbours import find_nearest
from .vectors import AppearanceSpace, ItemIds, Points, sample_rows

DEFAULT_LANDMARKS = 1500
MAX_LANDMARKS = 20_000
_MIN_TSNE_POINTS = 10
_PERPLEXITY = 20
_EXAGGERATED_ITERATIONS, _ITERATIONS = 50, 150
_NEIGHBOUR_COUNT = 5
_BLEND_RADIUS = 0.05  # as a fraction of the map's extent
_BATCH_SIZE = 8192


@dataclass(frozen=True, eq=False)
class Embedding:
    """The position of every item on a map where similar items lie close together.

    `numpy.asarray` converts it to its `coordinates`.

    Attributes
    ----------
    catalog
        The items in row order. Its `labels`, `cases` and `file_ids` can colour the points.
    coordinates
        (items, 2) float32 (x, y), from 0 to 1.
    """

    catalog: Catalog
    coordinates: Points

    @property
    def item_ids(self) -> ItemIds:
        """The (items,) id of each row, for `Store.items`."""
        return self.catalog.ids

    def __len__(self) -> int:
        return len(self.coordinates)

    def __array__(self, dtype: None = None, copy: bool | None = None) -> Points:
        return np.array(self.coordinates, dtype, copy=copy)

    def write_csv(self, path: StrPath, overwrite: bool = False) -> None:
        """Write each item's id, file id, coordinates, label and case.

        Parameters
        ----------
        path
            The output file.
        overwrite
            Whether an existing file may be replaced.
        """
        catalog = self.catalog
        names = [
            np.array([*c.names, None], object)[c.codes] for c in (catalog.labels, catalog.cases)
        ]
        rows = zip(catalog.ids, catalog.file_ids, *self.coordinates.T, *names, strict=True)
        write_csv(path, ["id", "file_id", "x", "y", "label", "case"], rows, overwrite)

    def select_polygon(self, vertices: ArrayLike) -> ItemIds:
        """Select the items inside a lasso.

        Parameters
        ----------
        vertices
            (n, 2) map coordinates of an outline, which may cross itself.

        Returns
        -------
        numpy.ndarray
            The ids of the items inside; empty for fewer than three vertices.
        """
        import shapely

        ring = np.asarray(vertices, float)
        if ring.size and (ring.shape[1:] != (2,) or not np.isfinite(ring).all()):
            raise ArgumentError(f"vertices must be finite and of shape (n, 2), got {ring.shape}.")
        if len(ring) < 3:
            return self.item_ids[:0]
        polygon = shapely.make_valid(shapely.Polygon(ring), method="structure")
        shapely.prepare(polygon)
        return np.asarray(self.item_ids[shapely.intersects_xy(polygon, *self.coordinates.T)])


@limit_blas_threads()
def compute_embedding(
    store: Store,
    landmarks: int = DEFAULT_LANDMARKS,
    *,
    on_preview: Callable[[Embedding], None] | None = None,
    progress: ProgressCallback | None = None,
    stop: Event | None = None,
) -> Embedding:
    """Lay out every item in two dimensions, by appearance alone.

    Parameters
    ----------
    store
        A store with at least one item.
    landmarks
        The number of items that t-SNE lays out. Each other item is placed among its nearest
        landmarks. More of them resolve rarer tissue, and take proportionally longer.
    on_preview
        Called with a layout on the two principal axes, before t-SNE starts.
    progress, stop
        A progress callback, and an event that raises `CancelledError`.

    Returns
    -------
    Embedding
        The same store gives the same result.
    """
    check_count("landmarks", landmarks, MAX_LANDMARKS, _MIN_TSNE_POINTS)
    report = validate_callbacks(progress, stop)
    space = AppearanceSpace(store, report, stop)
    item_count = len(space.catalog)
    # Identical items, such as blank tiles, share one landmark.
    points = np.unique(space.get_points(sample_rows(item_count, landmarks)), axis=0)
    centre = points.mean(axis=0)
    axes = np.linalg.eigh((points - centre).T @ (points - centre)).eigenvectors[:, :-3:-1]

    def project_items(project_batch: Callable[[Points], Points]) -> Embedding:
        batches = [np.s_[i : i + _BATCH_SIZE] for i in range(0, item_count, _BATCH_SIZE)]
        positions = map_ordered(
            lambda rows: project_batch(space.get_points(rows)), batches, stop=stop
        )
        return Embedding(space.catalog, _scale_to_unit_square(np.concatenate([*positions])))

    def project_linearly(batch: Points) -> Points:
        return np.asarray((batch - centre) @ axes, np.float32)

    if len(points) < _MIN_TSNE_POINTS:
        return project_items(project_linearly)
    if on_preview is not None:
        on_preview(project_items(project_linearly))
    layout = _scale_to_unit_square(_run_tsne(points, project_linearly(points), report, stop))
    return project_items(lambda batch: _interpolate_positions(batch, points, layout))


def _run_tsne(
    points: Points, initial_layout: Points, progress: ProgressCallback, stop: Event | None
) -> Points:
    """Return the (points, 2) t-SNE layout, on one thread so that it is repeatable."""
    with SKLEARN_IMPORT_LOCK:
        from openTSNE import TSNE

    def report_iteration(iteration: int, _error: float, _layout: object) -> None:
        raise_if_cancelled(stop)
        progress(iteration, _ITERATIONS, "Laying out the map")

    raise_if_cancelled(stop)
    model = TSNE(
        perplexity=min(_PERPLEXITY, (len(points) - 1) // 3),
        early_exaggeration_iter=_EXAGGERATED_ITERATIONS,
        n_iter=_ITERATIONS,
        theta=0.7,
        initialization=1e-4 * initial_layout.astype(float) / initial_layout[:, 0].std(),
        neighbors="exact",
        negative_gradient_method="bh",
        callbacks=report_iteration,
        random_state=0,
    )
    return np.asarray(model.fit(points), np.float32)


def _interpolate_positions(points: Points, landmarks: Points, layout: Points) -> Points:
    """Place each point at a weighted mean of the `layout` of its nearest `landmarks`."""
    indices, distances = find_nearest(points, landmarks, _NEIGHBOUR_COUNT)
    positions = layout[indices]
    # Blending with a landmark that is far away on the map would put points between clusters.
    separations = np.linalg.norm(positions - positions[:, :1], axis=2)
    weights = np.exp(-np.square(separations / _BLEND_RADIUS)) / (distances + 1e-3) ** 4
    weights /= weights.sum(axis=1, keepdims=True)
    return np.asarray(np.einsum("ik,ikj->ij", weights, positions), np.float32)


def _scale_to_unit_square(positions: NDArray[np.floating]) -> Points:
    """Centre (n, 2) `positions` in 0..1, preserving their aspect ratio."""
    low, high = positions.min(axis=0), positions.max(axis=0)
    scaled = (positions - (low + high) / 2) / ((high - low).max() or 1) + 0.5
    return np.asarray(scaled.clip(0, 1), np.float32)
