"""Extending seeds of ink to whole strokes, by the colours of the image itself.

No fixed colour range separates ink over tissue from every stain. The seeds give the colour of the
pen, however, and the rest of the image gives that of the tissue. Laying one over the other predicts
how the stroke looks where it crosses tissue.
"""

import numpy as np
from numpy.typing import NDArray

from .morphology import count_by_label, dilate_image, label_components, open_mask, sum_windows
from .sample import Mask

BACKGROUND_LEVEL = 243
"""Of 255: each channel of the background after white balance."""

_BIN_COUNT = 32  # per channel
_BIN_BY_LEVEL = (np.sqrt(np.arange(256) / 256) * _BIN_COUNT).astype(np.int16)  # finer in the dark
_MAX_SAMPLE_COUNT = 4000
_PEN_COUNT = 8  # seed colours that are laid over the tissue
_THICKNESSES = (0.8, 1.0, 1.25)  # of a stroke, relative to its seeds
_MIN_LIKELIHOOD_RATIO = 1.6
_MIN_SEED_FRACTION = 0.01  # of a stroke


def grow_ink(ink: Mask, seeds: Mask, colors: NDArray[np.int16]) -> Mask:
    """Mark the strokes that contain seeds.

    Parameters
    ----------
    ink, seeds : ndarray of bool
        (H, W): all the ink that is known, and the part of it that is certainly of one pen.
    colors : ndarray of int16
        (3, H, W) smoothed, white-balanced RGB from 0 to 255.

    Returns
    -------
    ndarray of bool
        (H, W): the seeds, and the connected pixels whose colour is likelier under ink than without.
    """
    known_ink, bins = ink, _compute_bins(colors)
    for _ in range(2):  # The first pass counts the unknown part of the stroke as tissue.
        if not (is_clean := ~dilate_image(ink, 7)).any():
            break
        clean_colors = _sample_colors(colors, is_clean)
        strokes = _simulate_strokes(_sample_colors(colors, seeds), clean_colors)
        ink_density = np.maximum(*map(_estimate_density, (_sample_colors(colors, seeds), strokes)))
        is_likely = ink_density > _MIN_LIKELIHOOD_RATIO * _estimate_density(clean_colors) + 1e-6
        votes = sum_windows(is_likely[bins].astype(np.int16), 5)
        candidates = open_mask(votes > 12, 3) | known_ink
        labels = label_components(candidates)
        areas, seed_areas = count_by_label(labels, candidates), count_by_label(labels, seeds)
        ink = (seed_areas > _MIN_SEED_FRACTION * areas)[labels] | known_ink
    return ink


def _sample_colors(colors: NDArray[np.int16], mask: Mask) -> NDArray[np.float32]:
    """Return the (3, n) colours of evenly spaced pixels of `mask`."""
    indices = np.flatnonzero(mask)
    indices = indices[:: 1 + len(indices) // _MAX_SAMPLE_COUNT]
    return colors.reshape(3, -1)[:, indices].astype(np.float32)


def _simulate_strokes(
    seed_colors: NDArray[np.float32], clean_colors: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Return (3, n) colours of ink over the clean pixels, both as a dye and as a pigment."""
    # The brighter seeds have the least tissue under them, but the brightest are a fringe.
    order = np.argsort(seed_colors.sum(axis=0))
    pens = seed_colors[:, order[(np.linspace(0.4, 0.9, _PEN_COUNT) * len(order)).astype(int)]]
    pens = pens[:, np.arange(clean_colors.shape[1]) % _PEN_COUNT]
    strokes = []
    for thickness in _THICKNESSES:
        transmittance = (pens / BACKGROUND_LEVEL) ** thickness
        # A pigment passes at most the light of its darkest channel, and scatters the rest.
        scattered = (transmittance - 0.7 * transmittance.min(axis=0)) * BACKGROUND_LEVEL
        strokes += [
            transmittance * clean_colors,
            0.7 * transmittance.min(axis=0) * clean_colors + scattered,
        ]
    return np.hstack(strokes)


def _compute_bins(colors: NDArray[np.number]) -> NDArray[np.int16]:
    """Return the histogram bin of each of the (3, ...) `colors`."""
    red, green, blue = _BIN_BY_LEVEL.take(colors.astype(np.intp), mode="clip")
    bins: NDArray[np.int16] = (red * _BIN_COUNT + green) * _BIN_COUNT + blue
    return bins


def _estimate_density(colors: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the smoothed fraction of the (3, n) `colors` in each bin."""
    from scipy.ndimage import gaussian_filter

    counts = np.bincount(_compute_bins(colors), minlength=_BIN_COUNT**3).astype(np.float32)
    smoothed = gaussian_filter(counts.reshape((_BIN_COUNT,) * 3), 0.8, truncate=2.5)
    return np.asarray(smoothed.ravel() / colors.shape[1])
