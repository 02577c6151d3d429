"""Conversion of the region arguments of public functions."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import CbirError
from .regions import FloatBox, Region
from .sample import Mask

if TYPE_CHECKING:
    from shapely import Geometry


class HasRegion(Protocol):
    """An object that is located by a region, such as an `Annotation`."""

    @property
    def region(self) -> Region:
        """The object's region."""


type RegionLike = (
    Region | HasRegion | Geometry | FloatBox | NDArray[np.generic] | Iterable[RegionLike]
)
"""A region, an annotation, a geometry, a (y, x, height, width) box, an (H, W) mask, or several."""


def to_regions(regions: RegionLike | None, image_shape: tuple[int, int]) -> list[Region]:
    """Convert a region argument to a flat list of regions.

    Parameters
    ----------
    regions : RegionLike or None
        A `Region`, an `Annotation`, a shapely geometry, a (y, x, height, width) box, an (H, W)
        mask, or an iterable of those.
    image_shape : tuple of int
        (H, W) at level 0, which a mask must match.

    Returns
    -------
    list of Region
        Empty for None or an empty iterable.
    """
    if regions is None:
        return []
    if isinstance(region := getattr(regions, "region", regions), Region):
        return [region]
    if hasattr(regions, "geom_type"):
        return [Region.from_geometry(regions)]
    if getattr(regions, "ndim", None) == 2:
        return [Region.from_mask(to_bool_mask(np.asarray(regions), image_shape))]
    is_scalar_array = getattr(regions, "ndim", None) == 0
    if isinstance(regions, Iterable) and not (
        is_scalar_array or isinstance(regions, str | bytes | Mapping)
    ):
        items: list[Any] = list(regions)
        is_number = [isinstance(item, Real) for item in items]
        if not any(is_number) and all(item is not None for item in items):
            return [region for item in items for region in to_regions(item, image_shape)]
        if is_number == [True] * 4 and np.isfinite(items).all():
            return [Region.from_box(tuple(items))]
    raise CbirError(
        "A region must be a Region, an Annotation, a shapely geometry, a box (y, x, height, width) "
        f"of finite numbers or a mask, got {type(regions).__name__}."
    )


def to_bool_mask(mask: ArrayLike, shape: tuple[int, ...]) -> Mask:
    """Validate the shape of a mask, and convert it to bool.

    Parameters
    ----------
    mask : array_like
        Non-zero inside the region.
    shape : tuple of int
        (H, W) of the image.

    Returns
    -------
    ndarray of bool
        (H, W).
    """
    bool_mask = np.asarray(mask, dtype=bool)
    if bool_mask.shape != shape:
        raise CbirError(
            f"The mask has shape {bool_mask.shape} and the image {shape}. "
            "Pass a mask of the image's height and width."
        )
    return bool_mask
