"""The hits as one montage layer, with a Points layer for their captions and features."""

from collections.abc import Sequence
from math import ceil, sqrt

import numpy as np
import PIL.Image
import PIL.ImageOps
from napari.components import ViewerModel
from napari.layers import Image, Layer, Points
from numpy.typing import ArrayLike, NDArray

from ...evaluation.reports.tables import truncate_text
from ...store.items import ITEM_COLUMNS, Hit
from ..formatting import format_caption
from ..models.search_request import THUMBNAIL_SIZE
from .hit_placement import find_free_space, get_world_units
from .image_choices import contains_point, list_image_choices
from .roles import find_layer, set_layer_data
from .transforms import PlaneTransform

MONTAGE, CAPTIONS = "montage", "captions"

_MARGIN, _CAPTION_HEIGHT = 6, 50
_CELL_SHAPE = np.array([THUMBNAIL_SIZE + _CAPTION_HEIGHT + 2, THUMBNAIL_SIZE + 2 * _MARGIN])
_MAX_CAPTION_LENGTH = 18
_FONT_SIZE = 6.5
_BACKGROUND_COLOR = (38, 41, 48)


def show_montage(
    viewer: ViewerModel,
    hits: Sequence[Hit],
    thumbnails: Sequence[NDArray[np.uint8]],
    above: Layer | None,
) -> None:
    """Show the montage and its captions, as tall as the user's images.

    Parameters
    ----------
    viewer
        The viewer.
    hits, thumbnails
        The hits in rank order, and the (h, w, 3) RGB thumbnail of each.
    above
        The layer that the montage must not lie under.
    """
    pixels = _build_montage(thumbnails)
    top, left, height = find_free_space(viewer)
    step = height / len(pixels)
    placement = {"scale": (step, step), "translate": (top, left), "units": get_world_units(viewer)}
    montage_layer = set_layer_data(
        viewer,
        MONTAGE,
        Image,
        pixels,
        initial_properties={"name": "Hits", "interpolation2d": "linear"},
        above=above,
        rgb=True,
        **placement,
    )
    columns = ["rank", "distance", *ITEM_COLUMNS, "caption"]
    rows = [
        [rank, hit.distance, *hit.to_row(), _format_short_caption(rank, hit)]
        for rank, hit in enumerate(hits, 1)
    ]
    caption_offset = np.array([THUMBNAIL_SIZE + _CAPTION_HEIGHT / 2, THUMBNAIL_SIZE / 2])
    caption_layer = set_layer_data(
        viewer,
        CAPTIONS,
        Points,
        _compute_origins(len(hits)) + caption_offset,
        initial_properties={"name": "Hit captions", "size": 0, "canvas_size_limits": (0, 0)},
        above=montage_layer,
        features={name: [row[index] for row in rows] for index, name in enumerate(columns)},
        text={"string": "caption", "size": _FONT_SIZE * step, "scaling": True, "color": "white"},
        **placement,
    )
    caption_layer.editable = False


def find_hit_index(viewer: ViewerModel, position: ArrayLike, hit_count: int) -> int | None:
    """Return the index of the thumbnail at world `position`, in a montage of `hit_count` hits."""
    layer = find_layer(viewer, MONTAGE)
    if layer is None or not layer.visible:
        return None
    point = np.take(position, sorted(viewer.dims.displayed[-2:]))
    # An image that was opened after the search may cover the montage.
    if any(contains_point(viewer, image, point) for image in list_image_choices(viewer)):
        return None
    offsets = PlaneTransform.from_layer(viewer, layer).from_world(point)
    offsets = offsets - _compute_origins(hit_count)
    indices = np.flatnonzero(((offsets >= 0) & (offsets < THUMBNAIL_SIZE)).all(axis=1))
    return int(indices[0]) if len(indices) else None


def _compute_grid_shape(hit_count: int) -> tuple[int, int]:
    column_count = max(1, ceil(sqrt(1.5 * hit_count)))
    return max(1, ceil(hit_count / column_count)), column_count


def _compute_origins(hit_count: int) -> NDArray[np.int_]:
    """Return the (`hit_count`, 2) top left corners of the thumbnails in a montage."""
    cells = np.column_stack(np.divmod(np.arange(hit_count), _compute_grid_shape(hit_count)[1]))
    return np.asarray(cells * _CELL_SHAPE + _MARGIN)


def _build_montage(thumbnails: Sequence[NDArray[np.uint8]]) -> NDArray[np.uint8]:
    """Arrange thumbnails in rows, each resized and padded to `THUMBNAIL_SIZE`."""
    shape, size = _compute_grid_shape(len(thumbnails)) * _CELL_SHAPE, THUMBNAIL_SIZE
    pixels = np.full((*shape, 3), _BACKGROUND_COLOR, np.uint8)
    for (y, x), thumbnail in zip(_compute_origins(len(thumbnails)), thumbnails, strict=True):
        image = PIL.ImageOps.pad(
            PIL.Image.fromarray(thumbnail), (size, size), color=_BACKGROUND_COLOR
        )
        pixels[y : y + size, x : x + size] = np.asarray(image)
    return pixels


def _format_short_caption(rank: int, hit: Hit) -> str:
    return "\n".join(truncate_text(line, _MAX_CAPTION_LENGTH) for line in format_caption(rank, hit))
