"""Measurements of a masked patch that both ASSERT methods use."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage as ndi
from skimage.feature import graycomatrix, graycoprops

from ...images.context import infer_hounsfield_kind, read_context_sample
from ...images.loader import ImageLike, open_image_source
from ...images.regions import Region
from ...images.sample import Mask, Sample
from ...quantization.api import MaskLike, coerce_to_mask, coerce_to_sample

type Plane = NDArray[np.float32]
"""(H, W), one value per pixel."""

type Features = dict[str, float]

ANGLES = (0, 45, 90, 135)
_GREY_LEVELS = 32


def read_sample_with_context(
    image: ImageLike | Sample, mask: MaskLike | None, mpp: float | None
) -> Sample:
    """Read a region with its surroundings and its organ mask, at the native resolution.

    Parameters
    ----------
    image, mask, mpp
        As for `signature`.

    Returns
    -------
    Sample
        If `image` is a `Sample`, only its mask is changed.
    """
    if isinstance(image, Sample):
        return coerce_to_sample(image, mask, mpp)
    with open_image_source(image, mpp) as source:
        region: Region | None
        if mask is None or isinstance(mask, Region):
            region = mask
        else:
            region = Region.from_mask(coerce_to_mask(mask, source.shape))
        return read_context_sample(infer_hounsfield_kind(source), region, 1.0)


def compute_bounding_slices(mask: Mask, margin: int = 0) -> tuple[slice, ...]:
    """Return the bounding box of the non-empty (H, W) `mask`, expanded by `margin` pixels."""
    spans = (np.flatnonzero(mask.any(axis=axis)) for axis in (1, 0))
    return tuple(slice(max(span[0] - margin, 0), span[-1] + 1 + margin) for span in spans)


def mean_or_zero(values: NDArray[np.number | np.bool_] | Sequence[float]) -> float:
    """Return the mean of `values`, or 0 if there are none, so that signatures are finite."""
    return float(np.mean(values)) if len(values) else 0.0


def smooth_masked(plane: Plane, mask: Mask, sigma: float) -> Plane:
    """Apply a Gaussian filter by normalised convolution.

    Parameters
    ----------
    plane
        (H, W) values.
    mask
        (H, W), true for the pixels that contribute.
    sigma
        The standard deviation of the filter, in pixels.

    Returns
    -------
    numpy.ndarray
        (H, W); 0 beyond 3 `sigma` from `mask`.
    """
    total = ndi.gaussian_filter(np.where(mask, plane, 0), sigma, mode="constant", truncate=3)
    weight = ndi.gaussian_filter(mask.astype(np.float32), sigma, mode="constant", truncate=3)
    smoothed: Plane = total / np.maximum(weight, 1e-9)
    return smoothed


def compute_cooccurrence_features(
    grey: Plane, mask: Mask, distance: int
) -> dict[str, NDArray[np.float64]]:
    """Compute Haralick's features of the grey-level co-occurrence matrix.

    Parameters
    ----------
    grey
        (H, W) values in 0..1.
    mask
        (H, W). A pair counts if both of its pixels are inside.
    distance
        The offset between the pixels of a pair, in pixels.

    Returns
    -------
    dict
        Each feature's (4,) values at `ANGLES`; 0 at an angle that has no pair.
    """
    # Pixels outside the mask get an extra level, whose pairs are then discarded.
    levels = np.where(mask, np.clip(grey * _GREY_LEVELS, 0, _GREY_LEVELS - 1), _GREY_LEVELS)
    counts = graycomatrix(
        levels.astype(np.uint8), [distance], np.radians(ANGLES), _GREY_LEVELS + 1, symmetric=True
    )
    counts = counts[:_GREY_LEVELS, :_GREY_LEVELS]
    pair_counts = counts.sum(axis=(0, 1))[0]
    probabilities = counts[:, :, 0] / np.maximum(pair_counts, 1)
    level_sums = np.add.outer(np.arange(_GREY_LEVELS), np.arange(_GREY_LEVELS))[..., None]
    centred_sums = level_sums - (level_sums * probabilities).sum(axis=(0, 1))
    names = ("entropy", "homogeneity", "contrast", "correlation")
    return {
        "energy": (probabilities**2).sum(axis=(0, 1)),
        **{name: graycoprops(counts, name)[0] * (pair_counts > 0) for name in names},
        "cluster tendency": (centred_sums**2 * probabilities).sum(axis=(0, 1)),
    }


def prefix_feature_names(block: str, features: Features) -> Features:
    """Return `features` with each name changed to "block/name"."""
    return {f"{block}/{name}": value for name, value in features.items()}
