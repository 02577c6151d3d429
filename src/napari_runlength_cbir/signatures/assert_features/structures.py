"""Detection of the structures that radiologists look for in lung CT.

The categories are those of Kak and Pavlopoulou, sections 4.1 to 4.4. Thresholds are in Hounsfield
units (HU), lengths in mm and areas in mm^2.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage as ndi
from skimage.measure import label, regionprops
from skimage.morphology import isotropic_dilation, isotropic_erosion

from ...images.sample import Mask
from .air_spaces import detect_air_spaces
from .lung_region import LabelImage, LungRegion, compute_roundness, select_objects
from .measurements import Plane, smooth_masked

_EMPHYSEMA_HU, _LOW_ATTENUATION_HU = -950, -920
_NODULE_HU, _SOLID_HU, _CALCIUM_HU = -400, -250, 200
# The ground-glass threshold is this offset above the clear lung nearby, clipped to this range.
_GROUND_GLASS_OFFSET_HU, _GROUND_GLASS_RANGE_HU = 130, (-720, -650)


@dataclass(frozen=True, eq=False)
class LungStructures:
    """The structures in a `LungRegion`. Every array has the region's (H, W).

    Attributes
    ----------
    ground_glass
        Lung of increased density, in which vessels remain visible.
    high_attenuation
        Lung as dense as soft tissue, and wider than a vessel.
    low_attenuation
        Emphysema: less dense than lung throughout, and below -950 HU somewhere.
    cysts, cells, bronchi, wall_thicknesses
        As in `AirSpaces`.
    big_nodules
        Dense objects of 10 mm or more, with a lower roundness threshold than small ones.
    small_nodules
        Round dense objects under 10 mm, which include vessels in cross-section.
    calcifications
        Spots that are nearly as dense as bone.
    parenchyma
        The smoothed density between the vessels, in HU; NaN far from any such lung.
    """

    ground_glass: LabelImage
    high_attenuation: LabelImage
    low_attenuation: LabelImage
    cysts: LabelImage
    cells: LabelImage
    bronchi: LabelImage
    wall_thicknesses: list[float]
    big_nodules: LabelImage
    small_nodules: LabelImage
    calcifications: LabelImage
    parenchyma: Plane


def detect_structures(lung: LungRegion) -> LungStructures:
    """Detect every kind of structure in the region of `lung`."""
    air_spaces = detect_air_spaces(lung)
    parenchyma = _compute_parenchyma_density(lung)
    small_nodules, big_nodules = _detect_nodules(lung, air_spaces.enclosed)
    return LungStructures(
        ground_glass=_detect_ground_glass(lung, parenchyma),
        high_attenuation=_detect_high_attenuation(lung),
        low_attenuation=_detect_low_attenuation(lung, air_spaces.enclosed),
        cysts=air_spaces.cysts,
        cells=air_spaces.cells,
        bronchi=air_spaces.bronchi,
        wall_thicknesses=air_spaces.wall_thicknesses,
        big_nodules=big_nodules,
        small_nodules=small_nodules,
        calcifications=_detect_calcifications(lung),
        parenchyma=parenchyma,
    )


def _detect_nodules(lung: LungRegion, air_spaces: LabelImage) -> tuple[LabelImage, LabelImage]:
    """Return the small and the big nodules, excluding the walls of `air_spaces`."""
    # Opening separates a nodule from the thin vessels that supply it.
    dense_mask = ndi.binary_opening(lung.lung_mask & (lung.denoised_values > _NODULE_HU))
    blobs = label(dense_mask, connectivity=1)
    wall_labels = set(blobs[ndi.binary_dilation(air_spaces > 0, iterations=2)].tolist())
    blobs = lung.select_in_region(blobs)
    small_labels: list[int] = []
    big_labels: list[int] = []
    for blob in regionprops(blobs, lung.values):
        is_big = blob.equivalent_diameter_area * lung.pixel_size_mm >= 10
        is_wall = blob.label in wall_labels and (not is_big or blob.area < 0.9 * blob.area_filled)
        is_subsolid = is_big and blob.intensity_mean < _SOLID_HU
        if not (is_wall or is_subsolid) and compute_roundness(blob) >= (0.35 if is_big else 0.65):
            (big_labels if is_big else small_labels).append(blob.label)
    return select_objects(blobs, small_labels), select_objects(blobs, big_labels)


def _compute_parenchyma_density(lung: LungRegion) -> Plane:
    """Return the smoothed HU between the vessels, and NaN far from any such pixel."""
    mask = lung.lung_mask & ~ndi.binary_dilation(lung.denoised_values > _SOLID_HU, iterations=2)
    density = smooth_masked(lung.values, mask, 1.2 / lung.pixel_size_mm)
    return np.where(ndi.binary_dilation(mask, iterations=2), density, np.nan)


def _detect_ground_glass(lung: LungRegion, parenchyma: Plane) -> LabelImage:
    """Label the areas where `parenchyma` is denser than the clear lung nearby."""
    values = parenchyma[lung.lung_mask & np.isfinite(parenchyma)]
    threshold = np.percentile(values, 20) + _GROUND_GLASS_OFFSET_HU if len(values) else 0
    mask = parenchyma > np.clip(threshold, *_GROUND_GLASS_RANGE_HU)
    return _label_patches(lung, _apply_opening(mask, 2 / lung.pixel_size_mm))


def _detect_high_attenuation(lung: LungRegion) -> LabelImage:
    """Label the areas above `_SOLID_HU` that are at least 8 mm wide."""
    mask = lung.lung_mask & (lung.denoised_values > _SOLID_HU)
    return _label_patches(lung, _apply_opening(mask, 4 / lung.pixel_size_mm))


def _detect_calcifications(lung: LungRegion) -> LabelImage:
    """Label the spots above `_CALCIUM_HU`."""
    # Smoothing rejects noise but shrinks a spot that air surrounds, so its rim uses raw values.
    cores = lung.denoised_values > _CALCIUM_HU
    rims = ndi.binary_dilation(cores) & (lung.values > _CALCIUM_HU)
    return _label_patches(lung, cores | rims, min_area=1.5)


def _detect_low_attenuation(lung: LungRegion, air_spaces: LabelImage) -> LabelImage:
    """Label the areas below `_LOW_ATTENUATION_HU` that contain a pixel below `_EMPHYSEMA_HU`."""
    smoothed = smooth_masked(lung.values, lung.lung_mask, 0.7 / lung.pixel_size_mm)
    patches = _label_patches(lung, (smoothed < _LOW_ATTENUATION_HU) & (air_spaces == 0))
    return select_objects(patches, patches[smoothed < _EMPHYSEMA_HU])


def _label_patches(lung: LungRegion, mask: Mask, min_area: float = 4) -> LabelImage:
    """Label the components of `mask` inside the region that cover at least `min_area` mm^2."""
    patches = label(mask & lung.region)
    return select_objects(patches, np.flatnonzero(lung.measure_areas(patches) >= min_area))


def _apply_opening(mask: Mask, radius: float) -> Mask:
    """Return the morphological opening of `mask` by a disc of `radius` pixels."""
    # On a constant mask, the distance transform behind these functions measures to a corner.
    eroded: Mask = isotropic_erosion(mask, radius) if mask.any() and not mask.all() else mask
    return isotropic_dilation(eroded, radius) if eroded.any() else eroded
