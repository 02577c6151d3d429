"""Removing the background that filling the fat cells adds to a brightfield tissue mask."""

import numpy as np
from numpy.typing import NDArray

from .morphology import (
    close_image,
    count_by_label,
    dilate_image,
    erode_image,
    grow_seeds,
    label_components,
    measure_lengths,
    open_mask,
)
from .sample import Mask
from .tissue_mask import detect_stain

_DENSE_STAIN_CONTRAST = 90  # of 255, below the background
_MIN_DENSE_WALL_FRACTION = 0.6  # of the outline of a lumen or a tear
_MIN_GAP_LENGTH = 0.85  # in fat cell sizes; partly stained pixels make a gap appear shorter
_MAX_DUST_FRACTION = 0.08  # of the area that specks span
_MAX_SPECK_LENGTH = 0.4  # in fat cell sizes


def remove_empty_areas(
    tissue: Mask, valid: Mask, planes: NDArray[np.uint8], color: NDArray[np.int16], cell_size: int
) -> Mask:
    """Remove concavities, tears, lumens, dusty background, and the halo around dense tissue.

    Fat is spared, because its thin septa are not dense tissue.

    Parameters
    ----------
    tissue, valid : ndarray of bool
        (h, w): the result of `classify_tissue`, and the pixels that have a colour.
    planes : ndarray of uint8
        (channels, h, w), with `color` at invalid pixels.
    color : ndarray of int16
        (channels,) colour of the background.
    cell_size : int
        The width of the largest fat cell, in pixels. It is odd.

    Returns
    -------
    ndarray of bool
        (h, w), a subset of `tissue`.
    """
    contrast = color.min() - planes.min(axis=0)
    is_dense = open_mask(contrast > _DENSE_STAIN_CONTRAST, 3)
    stained = detect_stain(planes, color, cell_size) & valid
    outside = (~tissue & valid) | _find_enclosed_gaps(tissue & ~stained, is_dense, cell_size)
    if outside.any():
        is_floodable = dilate_image(is_dense, 2 * cell_size + 1)
        inner = np.s_[cell_size:-cell_size, cell_size:-cell_size]
        is_floodable |= ~close_image(np.pad(stained, cell_size), cell_size)[inner]  # at the border
        outside = grow_seeds(outside, is_floodable & ~stained, cell_size)
        # A pixel at the edge of dense tissue is stained even if tissue covers little of it.
        is_halo = (contrast < 0.4 * dilate_image(contrast, 3)) & dilate_image(is_dense, 5)
        tissue = tissue & ~grow_seeds(outside, is_halo, 1)
    return _remove_dust(tissue, stained & tissue, cell_size)


def _find_enclosed_gaps(unstained: Mask, is_dense: Mask, cell_size: int) -> Mask:
    """Mark the areas of `unstained` that are longer than a fat cell and walled by dense tissue."""
    gaps = open_mask(unstained, max(3, cell_size // 4 | 1))
    if not (gaps.any() and is_dense.any()):
        return np.zeros_like(gaps)
    labels = label_components(gaps)
    outline = gaps & ~erode_image(gaps, 3)
    is_near_dense = dilate_image(is_dense, max(7, cell_size // 2 | 1))
    dense_lengths = count_by_label(labels, outline & is_near_dense)
    is_gap = dense_lengths > _MIN_DENSE_WALL_FRACTION * count_by_label(labels, outline)
    is_gap &= measure_lengths(labels) > _MIN_GAP_LENGTH * cell_size
    enclosed: Mask = is_gap[labels]
    return enclosed


def _remove_dust(tissue: Mask, stained: Mask, cell_size: int) -> Mask:
    """Remove the components of `tissue` that have little stain, all of it in specks."""
    if np.count_nonzero(tissue) == np.count_nonzero(stained):
        return tissue
    labels = label_components(tissue)
    is_tissue = count_by_label(labels, stained) > _MAX_DUST_FRACTION * count_by_label(
        labels, tissue
    )
    if is_tissue[1:].all():
        return tissue
    pieces = label_components(stained & ~is_tissue[labels], diagonal=True)
    lengths = measure_lengths(pieces)
    lengths[np.r_[pieces[0], pieces[-1], pieces[:, 0], pieces[:, -1]]] *= 2  # cut by the border
    is_long = lengths > max(3, _MAX_SPECK_LENGTH * cell_size)
    is_tissue |= count_by_label(labels, is_long[pieces]) > 0
    remaining: Mask = is_tissue[labels]
    return remaining
