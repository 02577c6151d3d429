"""ASSERT's general features of a region (Kak and Pavlopoulou, section 3).

Lengths are in working pixels, and grey levels span 0..1 over the image's value range.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage as ndi
from skimage.color import rgb2gray
from skimage.measure import find_contours, label, regionprops

from ...images.context import get_region_and_organ_masks
from ...images.intensity import normalize_to_unit_range
from ...images.sample import RGB, Mask, Sample, get_channel_count
from ..method import Method, Signatures
from .measurements import (
    Features,
    Plane,
    compute_bounding_slices,
    compute_cooccurrence_features,
    mean_or_zero,
    prefix_feature_names,
    smooth_masked,
)

_COOCCURRENCE_DISTANCES = (1, 2, 4, 8)
_HISTOGRAM_BINS = 16
_EDGE_THRESHOLDS = (0.005, 0.01, 0.02, 0.04, 0.08, 0.16)  # grey levels per pixel
_SEGMENT_LEVELS = 8
_SEGMENT_AREAS = (4, 8, 16, 32, 64, 128, 256, 1024)  # lower bin edges, in pixels
_HARMONICS = (-4, -3, -2, -1, 2, 3, 4, 5)


def compute_general_features(sample: Sample) -> Features:
    """Measure a region, its contrast with the rest of the organ, and the whole organ.

    Parameters
    ----------
    sample
        Its mask is the region. If it has no organ mask, one is detected.

    Returns
    -------
    dict
        The value of each feature by "block/name", in signature order.
    """
    region, organ = get_region_and_organ_masks(sample)
    pixels = normalize_to_unit_range(sample.pixels, sample.value_range)
    grey = rgb2gray(pixels) if sample.kind == RGB else pixels.mean(axis=2)
    region_features = organ_features = surround_features = _measure_appearance(pixels, grey, region)
    if organ.any() and not np.array_equal(organ, region):
        organ_features = _measure_appearance(pixels, grey, organ)
    if (surround := organ & ~region).any():
        surround_features = _measure_intensity(pixels, grey, surround)
    contrasts = {
        name: value - surround_features[name]
        for name, value in region_features.items()
        if name.endswith(("mean", "deviation"))
    }
    return {
        **region_features,
        **prefix_feature_names("shape", _measure_shape(region[compute_bounding_slices(region)])),
        **prefix_feature_names("contrast", _flatten_names(contrasts)),
        **prefix_feature_names("global", _flatten_names(organ_features)),
    }


def _flatten_names(features: Features) -> Features:
    """Change each "block/name" to "block name", so that the features can form one block."""
    return {name.replace("/", " "): value for name, value in features.items()}


def _measure_appearance(pixels: NDArray[np.float32], grey: Plane, mask: Mask) -> Features:
    """Measure the texture, intensity, histogram, edges and subregions inside `mask`."""
    box = compute_bounding_slices(mask)
    pixels, grey, mask = pixels[box], grey[box], mask[box]
    histogram = _compute_histogram(grey[mask], _HISTOGRAM_BINS)
    return {
        **prefix_feature_names("texture", _measure_texture(grey, mask)),
        **_measure_intensity(pixels, grey, mask),
        **{f"histogram/bin {i + 1}": fraction for i, fraction in enumerate(histogram)},
        **prefix_feature_names("edges", _measure_edges(grey, mask)),
        **prefix_feature_names("subregions", _measure_subregions(grey, mask)),
    }


def _compute_histogram(grey: NDArray[np.floating], bin_count: int) -> NDArray[np.float64]:
    """Return the fraction of the 1-D values `grey` in each of `bin_count` bins over 0..1."""
    bins = np.minimum(grey * bin_count, bin_count - 1).astype(np.intp)
    return np.bincount(bins, minlength=bin_count) / max(len(grey), 1)


def _measure_intensity(pixels: NDArray[np.float32], grey: Plane, mask: Mask) -> Features:
    """Measure the mean and the standard deviation of `grey` and of each channel inside `mask`."""
    planes = {"grey/": grey}
    if pixels.shape[2] > 1:
        planes |= {f"colour/channel {i + 1} ": pixels[..., i] for i in range(pixels.shape[2])}
    features: Features = {}
    for prefix, plane in planes.items():
        values = plane[mask].astype(np.float64)
        features |= {f"{prefix}mean": values.mean(), f"{prefix}deviation": values.std()}
    return features


def _measure_texture(grey: Plane, mask: Mask) -> Features:
    """Measure the co-occurrence features, averaged over angles, and their anisotropy."""
    features: Features = {}
    for distance in _COOCCURRENCE_DISTANCES:
        by_angle = compute_cooccurrence_features(grey, mask, distance)
        features |= {f"{name} at {distance} px": mean_or_zero(v) for name, v in by_angle.items()}
        contrast = by_angle["contrast"]
        features[f"anisotropy at {distance} px"] = np.ptp(contrast) / (contrast.max() or 1)
    return features


def _measure_edges(grey: Plane, mask: Mask) -> Features:
    """Measure the fraction of pixels whose Sobel gradient exceeds each of `_EDGE_THRESHOLDS`."""
    interior = ndi.minimum_filter(mask, 3, mode="constant")
    gradient = np.hypot(ndi.sobel(grey, 0)[interior], ndi.sobel(grey, 1)[interior]) / 8
    return {
        f"share above {threshold}": mean_or_zero(gradient > threshold)
        for threshold in _EDGE_THRESHOLDS
    }


def _measure_subregions(grey: Plane, mask: Mask) -> Features:
    """Segment into connected components of similar grey level, and bin them by area and level."""
    levels = np.minimum(smooth_masked(grey, mask, 1) * _SEGMENT_LEVELS, _SEGMENT_LEVELS - 1)
    segments = label((levels.astype(np.uint8) + 1) * mask, connectivity=1)[mask]
    areas, grey_sums = np.bincount(segments), np.bincount(segments, grey[mask])
    is_large = areas >= _SEGMENT_AREAS[0]
    areas, grey_sums = areas[is_large], grey_sums[is_large]
    area_histogram = np.histogram(areas, [*_SEGMENT_AREAS, np.inf])[0] / max(len(areas), 1)
    grey_histogram = _compute_histogram(grey_sums / areas, _SEGMENT_LEVELS)
    return {
        "count per 1000 px": 1000 * len(areas) / len(segments),
        **{
            f"area from {area} px": fraction
            for area, fraction in zip(_SEGMENT_AREAS, area_histogram, strict=True)
        },
        **{f"grey bin {i + 1}": fraction for i, fraction in enumerate(grey_histogram)},
    }


def _measure_shape(mask: Mask) -> Features:
    """Measure the axes, orientation, Fourier descriptors and Hu moments of `mask`."""
    (properties,) = regionprops(mask.astype(np.uint8))
    # An axis has no sign, so the angle is doubled; eccentricity makes a disc's direction zero.
    direction = properties.eccentricity**2 * np.exp(2j * properties.orientation)
    # Hu's moments are polynomials of these degrees, so these roots have comparable ranges.
    moments = np.abs(properties.moments_hu) ** (1 / np.array([1, 2, 2, 2, 4, 3, 4]))
    descriptors = _compute_fourier_descriptors(mask)
    return {
        "longer axis": properties.axis_major_length,
        "shorter axis": properties.axis_minor_length,
        "orientation cosine": direction.real,
        "orientation sine": direction.imag,
        **{f"Fourier {k}": value for k, value in zip(_HARMONICS, descriptors, strict=True)},
        **{f"Hu moment {i + 1}": moment for i, moment in enumerate(moments)},
    }


def _compute_fourier_descriptors(mask: Mask) -> NDArray[np.float64]:
    """Return the `_HARMONICS` of the largest component's outline, relative to harmonic 1."""
    components = label(mask, connectivity=1)
    largest = components == 1 + np.bincount(components.ravel())[1:].argmax()
    # The first contour is the outer one, and runs anticlockwise.
    outline = find_contours(np.pad(largest, 1), 0.5, positive_orientation="high")[0] @ [1, 1j]
    arc_lengths = np.r_[0, np.abs(np.diff(outline)).cumsum()]
    positions = np.linspace(0, arc_lengths[-1], 256, endpoint=False)
    spectrum = np.abs(np.fft.fft(np.interp(positions, arc_lengths, outline)))
    return np.asarray(spectrum[list(_HARMONICS)] / spectrum[1])


def _compute_signature(sample: Sample) -> Signatures:
    """Return the features of `sample` as a vector."""
    # A feature that is zero by symmetry must be exactly 0, or standardizing amplifies its error.
    return np.round(list(compute_general_features(sample).values()), 7).astype(np.float32)


@cache
def _get_feature_names(kind: str) -> tuple[str, ...]:
    """Return the feature names, by measuring a blank sample of the pixel kind `kind`."""
    full_mask = np.ones((4, 4), bool)
    pixels = np.zeros((4, 4, get_channel_count(kind)), np.float32)
    return tuple(compute_general_features(Sample(pixels, full_mask, kind, (0, 1), organ=full_mask)))


METHOD = Method(
    version=1,
    sign=_compute_signature,
    features=lambda kind: list(_get_feature_names(kind)),
    distance="standardized",
    context=True,
)
