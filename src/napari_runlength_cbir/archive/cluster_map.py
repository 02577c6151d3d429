"""The clusters of a store, painted on one image."""

from dataclasses import dataclass
from math import ceil
from threading import Event

import numpy as np
from numpy.typing import NDArray

from ..annotations.annotation import Annotation
from ..concurrency import ProgressCallback, map_ordered, raise_if_cancelled, validate_callbacks
from ..images.loader import ImageLike, open_image_source
from ..images.regions import Region
from ..images.source import ImageSource
from ..images.tiling import Boxes, compute_tile_boxes, read_tiles, snap_scale, split_into_batches
from ..limits import MAX_MAP_CELLS, check_limit
from ..store.settings import validate_pixel_size
from ..store.store import Store
from ..validation import check_type
from .clustering import Clusters


@dataclass(frozen=True, eq=False)
class ClusterMap:
    """The cluster of each tile of an image.

    Attributes
    ----------
    labels
        (rows, columns) uint8 cluster numbers, with 0 for background.
    cell_size
        The side of a cell in level-0 pixels. Cell (0, 0) starts at the image's corner, so a napari
        layer takes `scale=cell_size` and `translate=(cell_size - 1) / 2`.
    image_shape
        The level-0 (height, width), beyond which the last cells may extend.
    """

    labels: NDArray[np.uint8]
    cell_size: int
    image_shape: tuple[int, int]

    def to_annotations(self) -> list[Annotation]:
        """Return the outline of each cluster, labelled "cluster N", in level-0 pixels."""
        import shapely

        annotations = []
        for cluster in np.unique(self.labels[self.labels > 0]).tolist():
            y, x = np.array(np.nonzero(self.labels == cluster)) * self.cell_size
            bottom = np.minimum(y + self.cell_size, self.image_shape[0])
            right = np.minimum(x + self.cell_size, self.image_shape[1])
            outline = shapely.union_all(shapely.box(x, y, right, bottom)).simplify(0)
            annotations.append(Annotation(Region.from_geometry(outline), f"cluster {cluster}"))
        return annotations


def paint_clusters(
    store: Store,
    clusters: Clusters,
    image: ImageLike,
    mpp: float | None = None,
    *,
    progress: ProgressCallback | None = None,
    stop: Event | None = None,
) -> ClusterMap:
    """Assign each tissue tile of an image to its cluster.

    Parameters
    ----------
    store, clusters
        A store, and the result of its `compute_clusters`.
    image
        Any image of the store's pixel kind. The stored tiles of an indexed slide are not reread.
    mpp
        Overrides the image's micrometres per pixel.
    progress, stop
        A progress callback, and an event that raises `CancelledError`.

    Returns
    -------
    ClusterMap
        One cell per tile.
    """
    check_type("clusters", clusters, Clusters, "Call compute_clusters first.")
    report, settings = validate_callbacks(progress, stop), store.settings
    with open_image_source(settings.interpret_channels(image), validate_pixel_size(mpp)) as source:
        catalog = clusters.catalog
        rows = np.flatnonzero(catalog.file_ids == (store.get_file_id(source) or -1))
        items = store.items(catalog.ids[rows])
        items = [item for item in items if source.path is None or item.plane == source.plane]
        if mpp is None and (tiles := [item for item in items if item.kind == "tile"]):
            # A tile that was given its own label is listed as a region with the same box size.
            tiles = [item for item in items if item.box[2:] == tiles[0].box[2:]]
            boxes = np.array([item.box for item in tiles])
            numbers = clusters.assignments[catalog.get_indices([item.id for item in tiles])]
        else:
            source = source.replace(mpp=mpp or (items[0].mpp if items else source.mpp))
            tile_size = catalog.get_window_size(True)
            boxes, numbers = _assign_tiles(store, clusters, source, tile_size, report, stop)
        return _rasterize_tiles(source.shape, boxes, numbers)


def _assign_tiles(
    store: Store,
    clusters: Clusters,
    source: ImageSource,
    tile_size: int,
    progress: ProgressCallback,
    stop: Event | None,
) -> tuple[Boxes, NDArray[np.uint8]]:
    """Return the boxes of the tissue tiles of `source`, and their clusters."""
    settings = store.settings
    source, scale = settings.conform_image(source, ignore_scale=True)
    tile_size = min(tile_size, ceil(max(source.shape) / snap_scale(scale)))
    batches = split_into_batches(compute_tile_boxes(source, scale, tile_size))

    def assign_batch(boxes: Boxes) -> NDArray[np.uint8]:
        samples = read_tiles(source, boxes, tile_size)
        signatures = np.stack([*map(settings.extractor.compute_signature, samples)])
        return clusters.assign_signatures(signatures)

    numbers = [np.empty(0, np.uint8)]
    for index, batch_numbers in enumerate(map_ordered(assign_batch, batches), 1):
        raise_if_cancelled(stop)
        numbers.append(batch_numbers)
        progress(index, len(batches), "Assigning tiles")
    return np.concatenate([np.empty((0, 4), np.int64), *batches]), np.concatenate(numbers)


def _rasterize_tiles(
    shape: tuple[int, int], boxes: Boxes, numbers: NDArray[np.uint8]
) -> ClusterMap:
    """Write the number of each tile to its grid cell, in an image of `shape`."""
    cell_size = int(boxes[:, 2:].max()) if len(boxes) else max(shape)
    grid_shape = ceil(shape[0] / cell_size), ceil(shape[1] / cell_size)
    check_limit(grid_shape[0] * grid_shape[1], MAX_MAP_CELLS, "cells in a cluster map")
    labels = np.zeros(grid_shape, np.uint8)
    # Rounding up puts a last tile, which is flush with the edge, in the partial cell.
    rows, columns = (-(-boxes[:, :2] // cell_size)).T
    labels[rows, columns] = numbers
    return ClusterMap(labels, cell_size, shape)
