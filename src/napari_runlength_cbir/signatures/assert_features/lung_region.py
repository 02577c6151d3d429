"""A region of a CT slice with its surroundings, and operations on the objects labelled in it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage as ndi

from ...errors import CbirError
from ...images.context import CT_RESOLUTION, get_region_and_organ_masks
from ...images.sample import HOUNSFIELD, Mask, Sample
from .measurements import Plane, compute_bounding_slices, smooth_masked

type LabelImage = NDArray[np.int32]
"""(H, W): the pixels of each object hold its positive label, and all others hold 0."""

_MARGIN_MM = 20  # context around the region, so that structures that cross its edge are whole


def check_hounsfield(kind: str) -> None:
    """Raise `CbirError` unless the pixel kind `kind` is `HOUNSFIELD`."""
    if kind != HOUNSFIELD:
        raise CbirError(
            f"The method 'assert-lung' needs CT in Hounsfield units, but image is {kind}. "
            "Open the DICOM file, pass signed values, or use the method 'assert'."
        )


@dataclass(frozen=True, eq=False)
class LungRegion:
    """A region of a CT slice, cropped with a margin.

    Attributes
    ----------
    values
        (H, W) Hounsfield units.
    region
        (H, W), true for the pixels to describe.
    lung_mask
        (H, W), true where structures may lie.
    borders
        (H, W), true within 2 mm of the pleura or of a fissure.
    pixel_size_mm
        Millimetres per pixel.
    lung_area
        The area of both lungs, in pixels.
    box
        The slices of the sample that the arrays cover.
    """

    values: Plane
    region: Mask
    lung_mask: Mask
    borders: Mask
    pixel_size_mm: float
    lung_area: int
    box: tuple[slice, ...]

    @classmethod
    def from_sample(cls, sample: Sample) -> Self:
        """Crop the region of a CT `sample`; raise `CbirError` for any other pixel kind."""
        check_hounsfield(sample.kind)
        region, organ = get_region_and_organ_masks(sample)
        # A loose outline includes chest wall, which would be detected as a mass. But a region that
        # lies mostly outside the lung mask is dense lung that the mask missed.
        if organ[region].mean() >= 0.5:
            region = region & organ
        pixel_size_mm = (sample.spacing or CT_RESOLUTION) / 1000
        box = compute_bounding_slices(region, round(_MARGIN_MM / pixel_size_mm))
        values = np.nan_to_num(sample.pixels[box][..., 0].astype(np.float32).clip(-1100, 3071))
        lung_mask = (organ | region)[box]
        borders = ~lung_mask if sample.landmarks is None else ~lung_mask | sample.landmarks[box]
        borders = ndi.maximum_filter(borders, 2 * max(round(2 / pixel_size_mm), 1) + 1)
        lung_area = int((organ | region).sum())
        return cls(values, region[box], lung_mask, borders, pixel_size_mm, lung_area, box)

    @cached_property
    def denoised_values(self) -> Plane:
        """`values` after a Gaussian filter of 0.4 mm inside `lung_mask`."""
        return smooth_masked(self.values, self.lung_mask, 0.4 / self.pixel_size_mm)

    def measure_areas(self, objects: LabelImage) -> NDArray[np.floating]:
        """Return the area in mm^2 of each label of `objects`, indexed by label."""
        return np.bincount(objects.ravel()) * self.pixel_size_mm**2

    def select_in_region(self, objects: LabelImage) -> LabelImage:
        """Retain the `objects` that lie at least half inside `region`, or cover half of it."""
        sizes = np.bincount(objects.ravel())
        overlaps = np.bincount(objects[self.region], minlength=len(sizes))
        labels = np.flatnonzero(2 * overlaps >= np.minimum(sizes, self.region.sum()))
        return select_objects(objects, labels)


class RegionProperties(Protocol):
    """The attributes of a `skimage.measure.regionprops` result that roundness needs, in pixels."""

    area: float
    axis_major_length: float


def compute_roundness(properties: RegionProperties) -> float:
    """Return an object's area over that of the disc on its major axis, in 0..1."""
    diameter = max(properties.axis_major_length, 1)
    return float(min(4 * properties.area / (np.pi * diameter**2), 1))


def select_objects(objects: LabelImage, labels: Iterable[int]) -> LabelImage:
    """Return a copy of `objects` in which every label that is not in `labels` is 0."""
    indices = labels if isinstance(labels, np.ndarray) else list(labels)
    lookup_table = np.zeros(objects.max() + 1, np.int32)
    lookup_table[indices] = indices
    return lookup_table[objects]
