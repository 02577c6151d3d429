"""ASSERT's features for the nine perceptual categories of lung CT (sections 4.1 to 4.4).

Each category is a block of the same name. The measurements of an absent structure are 0, except
its density, which is that of normal lung.
"""

from functools import cache

import numpy as np
from scipy.spatial import KDTree
from skimage.filters import threshold_otsu
from skimage.measure import regionprops

from ...images.intensity import CT_WINDOW, normalize_to_unit_range
from ...images.loader import ImageLike
from ...images.sample import HOUNSFIELD, Sample
from ...quantization.api import MaskLike
from ..method import Method, Signatures
from .lung_region import LabelImage, LungRegion, check_hounsfield, compute_roundness
from .measurements import (
    ANGLES,
    Features,
    Plane,
    compute_bounding_slices,
    compute_cooccurrence_features,
    mean_or_zero,
    read_sample_with_context,
)
from .structures import detect_structures

STRUCTURES = (
    "ground glass",
    "high attenuation",
    "low attenuation",
    "cysts",
    "cells",
    "bronchi",
    "big nodules",
    "small nodules",
    "calcifications",
)
"""The keys that `lung_structures` returns. Each names a field of `LungStructures`."""

_NORMAL_LUNG_HU = -850.0


def lung_structures(
    image: ImageLike | Sample, mask: MaskLike | None = None, *, mpp: float | None = None
) -> dict[str, LabelImage]:
    """Detect the structures that the method "assert-lung" measures.

    Parameters
    ----------
    image
        A CT slice in Hounsfield units: an (H, W) array, a path, an `ImageSource` or a `Sample`.
    mask
        (H, W), true for the pixels to search, or a `RegionLike`. None selects both lungs.
    mpp
        Micrometres per pixel. The default is the image's metadata, or else 700.

    Returns
    -------
    dict
        An (H, W) int32 label image for each of `STRUCTURES`: the pixels of each object hold its
        positive label, and all others hold 0.
    """
    sample = read_sample_with_context(image, mask, mpp)
    lung = LungRegion.from_sample(sample)
    structures = detect_structures(lung)
    label_images = {name: np.zeros(sample.pixels.shape[:2], np.int32) for name in STRUCTURES}
    for name, label_image in label_images.items():
        label_image[lung.box] = getattr(structures, name.replace(" ", "_"))
    return label_images


def compute_lung_features(sample: Sample) -> Features:
    """Measure the structures in a region of a CT slice.

    Parameters
    ----------
    sample
        Pixels in Hounsfield units. Its mask is the region.

    Returns
    -------
    dict
        The value of each feature by "category/name", in signature order.
    """
    lung = LungRegion.from_sample(sample)
    structures = detect_structures(lung)
    blocks = {
        "linear": {
            **_measure_objects(lung, structures.bronchi),
            "wall thickness mm": mean_or_zero(structures.wall_thicknesses),
        },
        "reticular": _measure_distribution(lung, structures.cells),
        "small nodules": _measure_nodules(lung, structures.small_nodules),
        "big nodules": _measure_nodules(lung, structures.big_nodules),
        "high opacities": _measure_opacity(lung, structures.high_attenuation),
        "ground glass": {
            **_measure_opacity(lung, structures.ground_glass),
            "bimodality": _compute_bimodality(lung, structures.parenchyma),
        },
        "calcification": {
            **_measure_objects(lung, structures.calcifications),
            "mean HU": _compute_mean_density(lung, structures.calcifications),
        },
        "low opacities": {
            **_measure_distribution(lung, structures.low_attenuation),
            **_measure_diffuse_change(lung, structures.low_attenuation),
        },
        "cystic": {
            **_measure_distribution(lung, structures.cysts),
            "mean HU": _compute_mean_density(lung, structures.cysts),
        },
    }
    return {
        f"{block}/{name}": value
        for block, features in blocks.items()
        for name, value in features.items()
    }


def count_objects(labels: LabelImage) -> int:
    """Return the number of distinct positive values in `labels`."""
    return len(np.unique(labels[labels > 0]))


def _compute_coverage(lung: LungRegion, objects: LabelImage) -> float:
    """Return the fraction of the region that `objects` cover."""
    return mean_or_zero(objects[lung.region] > 0)


def _compute_mean_density(lung: LungRegion, objects: LabelImage) -> float:
    """Return the mean HU of `objects`, or that of normal lung if there are none."""
    return mean_or_zero(lung.values[objects > 0]) if objects.any() else _NORMAL_LUNG_HU


def _measure_objects(lung: LungRegion, objects: LabelImage) -> Features:
    """Measure the count, the mean area and the coverage of `objects`."""
    count = count_objects(objects)
    return {
        "count": count,
        "mean area mm2": np.count_nonzero(objects) * lung.pixel_size_mm**2 / max(count, 1),
        "share of region": _compute_coverage(lung, objects),
    }


def _measure_distribution(lung: LungRegion, objects: LabelImage) -> Features:
    """Extend `_measure_objects` with the count at the pleura or a fissure."""
    return {
        **_measure_objects(lung, objects),
        "count at pleura or fissure": count_objects(objects[lung.borders]),
    }


def _measure_nodules(lung: LungRegion, objects: LabelImage) -> Features:
    """Extend `_measure_distribution` with roundness, nearest-neighbour distance and density."""
    nodules = regionprops(objects)
    centres = np.array([nodule.centroid for nodule in nodules]) * lung.pixel_size_mm
    neighbour_distances = KDTree(centres).query(centres, [2])[0] if len(nodules) > 1 else []
    return {
        **_measure_distribution(lung, objects),
        "roundness": mean_or_zero([compute_roundness(nodule) for nodule in nodules]),
        "neighbour distance mm": mean_or_zero(neighbour_distances),
        "mean HU": _compute_mean_density(lung, objects),
    }


def _measure_diffuse_change(lung: LungRegion, objects: LabelImage) -> Features:
    """Measure the coverage, the density and the co-occurrence texture of `objects`."""
    energy = homogeneity = np.zeros(len(ANGLES))
    if objects.any():
        box = compute_bounding_slices(objects > 0)
        grey = normalize_to_unit_range(lung.values[box], CT_WINDOW)
        texture = compute_cooccurrence_features(grey, objects[box] > 0, 1)
        energy, homogeneity = texture["energy"], texture["homogeneity"]
    return {
        "share of region": _compute_coverage(lung, objects),
        "mean HU": _compute_mean_density(lung, objects),
        "energy": mean_or_zero(energy),
        "homogeneity": mean_or_zero(homogeneity),
        "homogeneity range over angles": np.ptp(homogeneity),
    }


def _measure_opacity(lung: LungRegion, objects: LabelImage) -> Features:
    """Extend `_measure_diffuse_change` with the fraction of both lungs that `objects` cover."""
    return {
        **_measure_diffuse_change(lung, objects),
        "share of lungs": np.count_nonzero(objects) / lung.lung_area,
    }


def _compute_bimodality(lung: LungRegion, parenchyma: Plane) -> float:
    """Return the fraction of variance that Otsu's threshold explains: 0.64 for one Gaussian."""
    values = parenchyma[lung.region & np.isfinite(parenchyma)].astype(np.float64)
    if not len(values) or np.ptp(values) < 1:
        return 0.0
    is_upper = values > threshold_otsu(values)
    mean_difference = values[is_upper].mean() - values[~is_upper].mean()
    return float(is_upper.var() * mean_difference**2 / values.var())


def _compute_signature(sample: Sample) -> Signatures:
    """Return the features of `sample` as a vector."""
    return np.array(list(compute_lung_features(sample).values()), np.float32)


@cache
def _get_feature_names() -> tuple[str, ...]:
    """Return the feature names, by measuring a blank sample."""
    sample = Sample(np.zeros((4, 4, 1)), None, HOUNSFIELD, (0, 1), organ=np.ones((4, 4), bool))
    return tuple(compute_lung_features(sample))


def _list_feature_names(kind: str) -> list[str]:
    """Return the feature names; raise `CbirError` unless the pixel kind `kind` is CT."""
    check_hounsfield(kind)
    return list(_get_feature_names())


def list_categories() -> list[str]:
    """Return the names of the nine perceptual categories, in signature order."""
    return list(dict.fromkeys(name.partition("/")[0] for name in _get_feature_names()))


METHOD = Method(
    version=1,
    sign=_compute_signature,
    features=_list_feature_names,
    distance="standardized",
    context=True,
)
