"""Which image each of the user's shapes was drawn for.

Slides all open at the world's origin, so a shape's position cannot tell. A shape is identified by
the bytes of its vertices: an edited shape is a new one, and belongs to the image selected then.
"""

from collections.abc import Hashable
from weakref import WeakKeyDictionary

from napari.layers import Layer, Shapes

from ..models.selection import ImageChoice
from .planes import get_file_key

type Owner = frozenset[Hashable]
"""The file keys of an image's layers."""

_owners: WeakKeyDictionary[Shapes, dict[bytes, Owner]] = WeakKeyDictionary()


def get_shape_owners(layer: Shapes) -> list[Owner]:
    """Return the owner of each shape of `layer`. It is empty for a shape that has none."""
    owners = _owners.get(layer, {})
    return [owners.get(vertices.tobytes(), frozenset()) for vertices in layer.data]


def set_shape_owners(layer: Shapes, owners: list[Owner]) -> None:
    """Record `owners`, one for each shape of `layer`."""
    _owners[layer] = {v.tobytes(): owner for v, owner in zip(layer.data, owners, strict=True)}


def assign_unowned_shapes(layer: Shapes, image: ImageChoice, include_newest: bool = False) -> None:
    """Assign the shapes of `layer` that have no owner to `image`, with the last if asked to."""
    owners, image_keys = get_shape_owners(layer), _get_image_keys(image)
    if include_newest and owners:
        owners[-1] = image_keys
    set_shape_owners(layer, [owner or image_keys for owner in owners])


def find_foreign_shapes(layer: Shapes, image: ImageChoice) -> set[int]:
    """Return the indices of the shapes of `layer` that were drawn for another than `image`."""
    image_keys = _get_image_keys(image)
    return {
        i for i, owner in enumerate(get_shape_owners(layer)) if owner and not owner & image_keys
    }


def is_foreign(layer: Layer, image: ImageChoice) -> bool:
    """Return whether `layer` has shapes, none of which was drawn for `image`."""
    return isinstance(layer, Shapes) and 0 < layer.nshapes == len(find_foreign_shapes(layer, image))


def has_own_shapes(layer: Layer, image: ImageChoice) -> bool:
    """Return whether `layer` has a shape that can be used for `image`."""
    return isinstance(layer, Shapes) and layer.nshapes > len(find_foreign_shapes(layer, image))


def _get_image_keys(image: ImageChoice) -> Owner:
    return frozenset(map(get_file_key, image.layers))
