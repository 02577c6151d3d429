"""Detection of walled air spaces in lung CT: honeycomb cells, bronchi and cysts.

Thresholds are in Hounsfield units (HU), lengths in mm and areas in mm^2.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage as ndi
from skimage.measure import label, regionprops
from skimage.morphology import skeletonize
from skimage.segmentation import expand_labels

from ...images.sample import Mask
from .lung_region import LabelImage, LungRegion, compute_roundness, select_objects

_LUMEN_HU, _CYST_HU, _WALL_HU = -780, -880, -500
# Partial volume keeps a wall of one or two pixels below _WALL_HU, so it is detected as a ridge.
_THIN_WALL_HU, _RIDGE_CONTRAST_HU = -720, 200
_RAY_DIRECTIONS = np.exp(2j * np.pi * np.arange(24) / 24)
_RAY_STEP = 0.1  # pixels


@dataclass(frozen=True, eq=False)
class AirSpaces:
    """The walled air spaces of a `LungRegion`.

    Attributes
    ----------
    enclosed
        Every space that walls or the pleura enclose, also outside the region.
    cells
        Honeycomb cells: the faces of the skeleton of shared walls.
    bronchi
        The lumens of bronchi in cross-section.
    wall_thicknesses
        The wall thickness of each bronchus, in mm.
    cysts
        Spaces at least 4 mm wide that are neither bronchi nor honeycomb.
    """

    enclosed: LabelImage
    cells: LabelImage
    bronchi: LabelImage
    wall_thicknesses: list[float]
    cysts: LabelImage


def detect_air_spaces(lung: LungRegion) -> AirSpaces:
    """Find the walled air spaces of `lung`, and classify those in its region."""
    walls = _detect_walls(lung)
    enclosed = _label_enclosed_spaces(lung, walls)
    clustered = _select_clustered_spaces(lung, enclosed)
    isolated = lung.select_in_region(np.where(clustered, 0, enclosed))
    thickness_by_label = _measure_bronchial_walls(lung, isolated)
    bronchi = select_objects(isolated, thickness_by_label)
    return AirSpaces(
        enclosed=enclosed,
        cells=_detect_honeycomb_cells(lung, walls, clustered),
        bronchi=bronchi,
        wall_thicknesses=list(thickness_by_label.values()),
        cysts=_select_cysts(lung, np.where(bronchi, 0, isolated)),
    )


def _detect_walls(lung: LungRegion) -> Mask:
    """Return the pixels that are dense, or that lie on a ridge of moderate density."""
    values = lung.denoised_values
    filter_size = 2 * max(round(1.4 / lung.pixel_size_mm), 1) + 1
    ridges = ndi.white_tophat(values, filter_size) > _RIDGE_CONTRAST_HU
    thin_walls: Mask = ridges & (values > _THIN_WALL_HU)
    return lung.lung_mask & (thin_walls | (values > _WALL_HU))


def _label_enclosed_spaces(lung: LungRegion, walls: Mask) -> LabelImage:
    """Label the components that contain air and that `walls` or the pleura enclose."""
    spaces = label(lung.lung_mask & ~walls, connectivity=1)
    areas = lung.measure_areas(spaces)
    has_air = np.bincount(spaces[lung.denoised_values < _LUMEN_HU], minlength=len(areas)) > 0
    is_enclosed = has_air & (areas >= 1.5) & (areas <= 700)
    is_enclosed[np.r_[spaces[0], spaces[-1], spaces[:, 0], spaces[:, -1]]] = False
    wall_lengths = np.bincount(spaces[ndi.binary_dilation(walls)], minlength=len(areas))
    perimeters = np.bincount(spaces[~ndi.binary_erosion(spaces > 0)], minlength=len(areas))
    return select_objects(spaces, np.flatnonzero(is_enclosed & (wall_lengths >= 0.4 * perimeters)))


def _select_clustered_spaces(lung: LungRegion, spaces: LabelImage) -> LabelImage:
    """Retain the `spaces` in clusters of three or more that share walls."""
    clusters = label(expand_labels(spaces, 2 / lung.pixel_size_mm + 0.5) > 0)
    labels, first_pixels = np.unique(spaces, return_index=True)
    cluster_ids = clusters.ravel()[first_pixels[1:]]
    return select_objects(spaces, labels[1:][np.bincount(cluster_ids)[cluster_ids] >= 3])


def _detect_honeycomb_cells(lung: LungRegion, walls: Mask, clustered: LabelImage) -> LabelImage:
    """Label the faces of the skeleton of the `walls` around the `clustered` spaces."""
    if not clustered.any():
        return clustered
    pleura = ndi.binary_dilation(lung.lung_mask, iterations=2) & ~lung.lung_mask
    walls = (walls | pleura) & ndi.binary_dilation(
        clustered > 0, iterations=max(round(5 / lung.pixel_size_mm), 2)
    )
    holes = label(~walls, connectivity=1)
    walls |= (lung.measure_areas(holes) < 1.5)[holes]
    faces = label(lung.lung_mask & ~skeletonize(walls), connectivity=1)
    return lung.select_in_region(select_objects(faces, faces[clustered > 0]))


def _measure_bronchial_walls(lung: LungRegion, spaces: LabelImage) -> dict[int, float]:
    """Return the wall thickness in mm, by label, of those `spaces` that are bronchi."""
    thickness_by_label = {}
    for lumen in regionprops(spaces):
        diameter = lumen.equivalent_diameter_area * lung.pixel_size_mm
        if diameter <= 15 and compute_roundness(lumen) >= 0.4:
            thickness = _measure_wall_thickness(lung, lumen.centroid, lumen.axis_major_length / 2)
            # A cyst's wall is thin for its diameter, and a cavity's has no outer boundary.
            if (diameter / 7.2) ** 2 <= thickness < np.inf:
                thickness_by_label[lumen.label] = thickness
    return thickness_by_label


def _measure_wall_thickness(lung: LungRegion, centre: tuple[float, float], radius: float) -> float:
    """Return the wall's full width at half maximum in mm, along rays from a lumen's `centre`."""
    distances = np.arange(0, radius + 7 / lung.pixel_size_mm, _RAY_STEP)
    points = np.outer(_RAY_DIRECTIONS, distances) + complex(*centre)
    profiles = ndi.map_coordinates(lung.values, [points.real, points.imag], order=1, mode="nearest")
    peak_search_length = round((radius + 2 / lung.pixel_size_mm) / _RAY_STEP)
    peaks = profiles[:, :peak_search_length].max(axis=1, keepdims=True)
    is_wall = profiles > (peaks + min(np.median(profiles.min(axis=1)) + 100, _LUMEN_HU)) / 2
    is_past_wall = np.maximum.accumulate(np.maximum.accumulate(is_wall, axis=1) & ~is_wall, axis=1)
    widths = np.where(is_past_wall[:, -1], (is_wall & ~is_past_wall).sum(axis=1), np.inf)
    # The median rejects the rays that cross the artery next to the bronchus.
    return float(np.median(widths)) * _RAY_STEP * lung.pixel_size_mm


def _select_cysts(lung: LungRegion, spaces: LabelImage) -> LabelImage:
    """Retain the `spaces` that are at least 4 mm wide and have a median below `_CYST_HU`."""
    labels = (
        space.label
        for space in regionprops(spaces, lung.denoised_values)
        if space.equivalent_diameter_area * lung.pixel_size_mm >= 4
        and np.median(space.image_intensity[space.image]) < _CYST_HU
    )
    return select_objects(spaces, labels)
