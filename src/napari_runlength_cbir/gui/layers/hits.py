"""The layer of one opened hit, and the layer that outlines a hit or a query."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Layer, Vectors
from numpy.typing import NDArray

from ...errors import CbirError
from ...images.pyramid import Level
from ...images.regions import Region
from ...images.source import ImageSource
from ...store.items import Item
from ...store.store import Store
from .hit_placement import GAP_FRACTION, find_free_space, get_world_units
from .image_choices import HIT, HIT_PREFIX, raise_above_images
from .layer_attachment import attach_layers, detach_layers
from .pyramids import preload_pyramid
from .regions import compute_outline_segments
from .roles import find_layer, hide_layers, set_layer_data
from .slide_reader import build_single_layer_data
from .transforms import PlaneTransform, compute_box_corners

OUTLINE = "outline"

_CONTEXT_FACTOR = 3  # the view of an opened tile spans this many tiles
_OUTLINE_WIDTH = 3  # screen pixels
_OUTLINE_PROPERTIES = {
    "name": "Outline",
    "vector_style": "line",
    "edge_color": "#ffd400",
    "opacity": 1,
}


@dataclass(frozen=True, eq=False)
class OpenedHit:
    """A hit's image, ready for display.

    Attributes
    ----------
    source
        The image, or the store's overview of it if there is an `error_message` about its file.
    downsample
        The file's pixels per pixel of `source`.
    edges
        (n, 2 ends, 2): the hit's outline in the pixels of `source`.
    """

    hit: Item
    source: ImageSource
    downsample: float
    edges: NDArray[np.float64]
    levels: Sequence[Level]
    layer_properties: Mapping[str, Any]
    error_message: str

    @property
    def view_corners(self) -> NDArray[np.float64]:
        """The (4, 2) corners of the hit and its context, in the pixels of `source`."""
        corners = compute_box_corners(self.hit.box) / self.downsample
        center, factor = corners.mean(axis=0), 1 if self.hit.kind == "image" else _CONTEXT_FACTOR
        return np.asarray(center + (corners - center) * factor)


def open_hit(store: Store, hit: Item) -> OpenedHit:
    """Open the image of `store`'s `hit`, and read its first view. Call it in a task."""
    try:
        source, downsample, error_message = store.open(hit), 1.0, ""
    except CbirError as error:
        overview, shape = store.read_overview(hit)
        downsample, error_message = shape[1] / overview.shape[1], str(error)
        source = ImageSource.from_array(
            overview, mpp=hit.mpp and hit.mpp * downsample, name=hit.name
        )
    levels, properties = build_single_layer_data(source)
    y, x, height, width = (round(value / downsample) for value in hit.box)
    view = (max(0, y - height), max(0, x - 2 * width), 3 * height + 1, 5 * width + 1)
    preload_pyramid(levels, view)
    edges = (compute_outline_segments(store.read_region(hit)) + 0.5) / downsample - 0.5
    return OpenedHit(hit, source, downsample, edges, levels, properties, error_message)


def show_hit(viewer: ViewerModel, opened: OpenedHit, above: Layer | None) -> PlaneTransform:
    """Show an opened hit below the montage, at its true size if the viewer has units of length.

    Parameters
    ----------
    viewer
        The viewer.
    opened
        The hit.
    above
        The layer that the hit must not lie under.

    Returns
    -------
    PlaneTransform
        Of the hit's layer.
    """
    top, left, height = find_free_space(viewer)
    units, mpp = get_world_units(viewer), opened.source.mpp
    unit = 1 * units[-1]
    step = mpp / unit.m_as("micrometer") if mpp and unit.check("[length]") else opened.downsample
    if (previous_layer := find_layer(viewer, HIT)) is not None:
        detach_layers(viewer, previous_layer)
    layer = set_layer_data(
        viewer,
        HIT,
        Image,
        opened.levels,
        above=above,
        name=HIT_PREFIX + opened.hit.name,
        scale=(step, step),
        translate=(top + (1 + 4 * GAP_FRACTION) * height, left),
        units=units,
        **opened.layer_properties,
    )
    layer.visible = True
    attach_layers(viewer, layer)
    return PlaneTransform.from_layer(viewer, layer)


def compute_world_edges(
    regions: Sequence[Region], transform: PlaneTransform
) -> NDArray[np.float64]:
    """Return the (n, 2 ends, 2) world edges of `regions` of the plane that has `transform`."""
    edges = np.concatenate([np.empty((0, 2, 2)), *map(compute_outline_segments, regions)])
    return transform.to_world(edges)


def show_outline(viewer: ViewerModel, edges: NDArray[np.float64]) -> None:
    """Draw (n, 2 ends, 2) world `edges` in `viewer`, a few pixels wide at the current zoom."""
    if not len(edges):
        hide_layers(viewer, OUTLINE)
        return
    layer = set_layer_data(
        viewer,
        OUTLINE,
        Vectors,
        np.stack([edges[:, 0], edges[:, 1] - edges[:, 0]], axis=1),
        initial_properties=_OUTLINE_PROPERTIES,
        edge_width=_OUTLINE_WIDTH / viewer.scene.camera.zoom,
        units=get_world_units(viewer),
        visible=True,
    )
    raise_above_images(viewer, layer)
