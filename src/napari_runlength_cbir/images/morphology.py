"""Filters with square windows, several times faster than SciPy's on 8-bit and bool images."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def _filter_extremes(image: NDArray[Any], size: int, extreme: np.ufunc) -> NDArray[Any]:
    """Apply `extreme` over windows of odd `size`, doubling the covered width at each step."""
    image = np.pad(image, size // 2, mode="edge")
    covered = 1
    while covered < size:
        step = min(covered, size - covered)
        image = extreme(image[step:], image[:-step])
        image = extreme(image[:, step:], image[:, :-step])
        covered += step
    return image


def dilate_image(image: NDArray[Any], size: int) -> NDArray[Any]:
    """Return the maximum of an (H, W) `image` over windows of odd `size`, in pixels."""
    return _filter_extremes(image, size, np.maximum)


def erode_image(image: NDArray[Any], size: int) -> NDArray[Any]:
    """Return the minimum of an (H, W) `image` over windows of odd `size`, in pixels."""
    return _filter_extremes(image, size, np.minimum)


def close_image(image: NDArray[Any], size: int) -> NDArray[Any]:
    """Return the morphological closing of an (H, W) `image` by a square of odd `size`."""
    return erode_image(dilate_image(image, size), size)


def open_mask(mask: NDArray[np.bool_], size: int) -> NDArray[np.bool_]:
    """Return the morphological opening of an (H, W) `mask` by a square of odd `size`."""
    return dilate_image(erode_image(mask, size), size) if mask.any() else mask


def label_components(mask: NDArray[np.bool_], diagonal: bool = False) -> NDArray[np.int32]:
    """Label the components of an (H, W) `mask` from 1. With `diagonal`, corners connect too."""
    from scipy.ndimage import label

    labels: NDArray[np.int32] = label(mask, np.ones((3, 3)) if diagonal else None)[0]
    return labels


def count_by_label(labels: NDArray[np.int32], mask: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return the number of `mask` pixels with each value of `labels`, and 0 for label 0."""
    counts = np.bincount(labels[mask], minlength=labels.max() + 1)
    counts[0] = 0
    return counts


def measure_lengths(labels: NDArray[np.int32]) -> NDArray[np.intp]:
    """Return the longer side of each label's bounding box, and 0 for label 0."""
    from scipy.ndimage import find_objects

    boxes = find_objects(labels)
    return np.array([0, *(max(ys.stop - ys.start, xs.stop - xs.start) for ys, xs in boxes)])


def grow_seeds(
    seeds: NDArray[np.bool_], candidates: NDArray[np.bool_], max_distance: int
) -> NDArray[np.bool_]:
    """Add the `candidates` that are at most `max_distance` 4-connected steps from `seeds`."""
    for _ in range(max_distance if seeds.any() else 0):
        grown = seeds.copy()
        grown[1:] |= seeds[:-1]
        grown[:-1] |= seeds[1:]
        grown[:, 1:] |= seeds[:, :-1]
        grown[:, :-1] |= seeds[:, 1:]
        seeds = seeds | (grown & candidates)
    return seeds


def sum_windows(image: NDArray[np.int16], size: int) -> NDArray[np.int16]:
    """Return the sum of an (H, W) `image` over windows of odd `size`; it must fit int16."""
    height, width = image.shape
    image = np.pad(image, size // 2, mode="edge")
    column_sums = sum((image[i : i + height] for i in range(1, size)), image[:height])
    return sum((column_sums[:, i : i + width] for i in range(1, size)), column_sums[:, :width])
