"""Deciding from pixels whether two images show the same field.

Both are reduced to 64 x 64 grey levels. An exhaustive search over rotation, reflection, scale and
shift aligns their coarse structure, Gauss-Newton steps refine the affine map, and the correlation
of their fine detail is the verdict. Similar tissue shares statistics, but never detail.
"""

from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .vectors import Points

SIZE = 64
MIN_COPY_CORRELATION = 0.75
_CENTRE = (SIZE - 1) / 2
_MIN_COARSE_CORRELATION = 0.55
_MIN_OVERLAP = 0.6  # of each image's area
_MIN_CONTRAST = 1.0  # root mean square of the detail, in grey levels
_MIN_TEXTURED_FRACTION = 0.15
_PROBE_COUNT, _PROBE_RADIUS = 160, 21
_ANGLE_COUNT = 48
_SCALES = (1, 0.9, 1.11, 0.81, 1.23)
_SHIFTS = (0, -2, 2, -4, 4, -6, 6)  # pixels
_REFINEMENT_STEPS = 6


@dataclass(frozen=True, eq=False, slots=True)
class DetailImage:
    """Two frequency bands of an image, each (64, 64) and divided by its local contrast."""

    coarse: Points
    fine: Points


def compute_detail_image(rgb: NDArray[np.uint8]) -> DetailImage | None:
    """Return the bands of the (H, W, 3) image `rgb`, or None if it is blank."""
    grey = Image.fromarray(rgb).convert("F").resize((SIZE, SIZE), Image.Resampling.LANCZOS)
    sharp, smooth, background = (_blur_image(np.asarray(grey), s) for s in (0.7, 1.4, 3.5))

    def compute_contrast(band: Points) -> Points:
        return np.asarray(np.sqrt(_blur_image(np.square(band), 3.5)))

    fine, coarse = sharp - (smooth + background) / 2, smooth - background
    fine_contrast = compute_contrast(fine)
    if np.mean(fine_contrast > _MIN_CONTRAST) < _MIN_TEXTURED_FRACTION:
        return None
    # Without the division, one strong edge would decide a correlation.
    return DetailImage(
        coarse / (compute_contrast(coarse) + _MIN_CONTRAST), fine / (fine_contrast + _MIN_CONTRAST)
    )


def compute_copy_correlation(first: DetailImage, second: DetailImage) -> float:
    """Align two images, and correlate their detail.

    Parameters
    ----------
    first, second
        The images to compare.

    Returns
    -------
    float
        Up to 1. It is 0 if no alignment is plausible, or if they overlap by less than 60%.
    """
    rotations, rotated_indices, poses, posed_indices = _get_search_grid()
    templates = _standardize_rows(first.coarse.take(rotated_indices))
    correlations = templates @ _standardize_rows(second.coarse.take(posed_indices)).T
    rotation_index, pose_index = divmod(int(correlations.argmax()), len(poses))
    if correlations[rotation_index, pose_index] < _MIN_COARSE_CORRELATION:
        return 0.0
    scale, *shift = poses[pose_index]
    # Maps a row (y, x, 1), relative to the centre of `first`, to (y, x) in `second`.
    transform = np.vstack([scale * rotations[rotation_index].T, shift])
    transform = _refine_transform(first.coarse, second.coarse, transform)
    points = _get_pixel_grid(1)
    positions = points @ transform
    is_inside = (np.abs(positions) <= _CENTRE + 0.5).all(axis=1)
    overlap = is_inside.mean()
    if min(overlap, overlap * abs(np.linalg.det(transform[:2]))) < _MIN_OVERLAP:
        return 0.0
    # Filtering distorts the border, and rotation fills the corners.
    is_compared = (np.hypot(*points[:, :2].T) < _CENTRE) & (np.hypot(*positions.T) < _CENTRE)
    values = [first.fine.ravel()[is_compared], _sample_image(second.fine, positions[is_compared])]
    first_values, second_values = _standardize_rows(np.stack(values))
    return float(first_values @ second_values)


def _refine_transform(
    first: Points, second: Points, transform: NDArray[np.floating]
) -> NDArray[np.floating]:
    """Minimise the squared difference of two bands over the (3, 2) affine `transform`."""
    points = _get_pixel_grid(2)
    is_central = np.hypot(*points[:, :2].T) < _CENTRE - 4
    points, targets = points[is_central], first[::2, ::2].ravel()[is_central]
    gradients = np.moveaxis(np.array(np.gradient(first)), 0, -1)[::2, ::2].reshape(-1, 2)[
        is_central
    ]
    jacobian = (points[:, :, None] * gradients[:, None, :]).reshape(-1, 6)
    solver = np.linalg.solve(jacobian.T @ jacobian + 1e-3 * np.eye(6), jacobian.T)
    for _ in range(_REFINEMENT_STEPS):  # the inverse compositional algorithm, to first order
        positions = points @ transform
        is_inside = (np.abs(positions) <= _CENTRE).all(axis=1)
        step = solver @ ((_sample_image(second, positions) - targets) * is_inside)
        transform = transform - step.reshape(3, 2) @ transform[:2]
    return transform


def _blur_image(image: Points, sigma: float) -> Points:
    """Apply a Gaussian filter as two matrix products, which is faster at this size."""
    matrix = _get_blur_matrix(sigma)
    return matrix @ image @ matrix.T


@cache
def _get_blur_matrix(sigma: float) -> Points:
    from scipy.ndimage import gaussian_filter1d

    return np.asarray(gaussian_filter1d(np.eye(SIZE, dtype=np.float32), sigma, axis=0))


def _sample_image(image: Points, positions: NDArray[np.floating]) -> Points:
    """Interpolate `image` at (n, 2) `positions` relative to its centre."""
    from scipy.ndimage import map_coordinates

    return np.asarray(map_coordinates(image, (positions + _CENTRE).T, order=1, mode="nearest"))


def _standardize_rows(rows: Points) -> Points:
    """Normalize each row to zero mean and unit length, in place."""
    rows -= rows.mean(axis=1, keepdims=True)
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None] + 1e-6
    return rows


@cache
def _get_pixel_grid(step: int) -> NDArray[np.floating]:
    """Return (y, x, 1) of every `step`-th pixel, relative to the centre."""
    y, x = np.mgrid[:SIZE:step, :SIZE:step].reshape(2, -1) - _CENTRE
    return np.column_stack([y, x, np.ones_like(y)])


@cache
def _get_search_grid() -> tuple[
    NDArray[np.floating], NDArray[np.intp], NDArray[np.floating], NDArray[np.intp]
]:
    """Return the rotations and the (scale, y, x) poses, each with its probes' flat indices."""
    ranks = np.arange(_PROBE_COUNT)  # A Fermat spiral covers a disc evenly.
    spiral = _PROBE_RADIUS * np.sqrt((ranks + 0.5) / _PROBE_COUNT) * np.exp(2.39996j * ranks)
    probes = np.column_stack([spiral.real, spiral.imag])
    angles = np.linspace(0, 2 * np.pi, _ANGLE_COUNT, endpoint=False)
    rotations = np.array(
        [
            [[np.cos(angle), np.sin(angle)], [-parity * np.sin(angle), parity * np.cos(angle)]]
            for parity, angle in product((1, -1), angles)
        ]
    )
    poses = np.array([*product(_SCALES, _SHIFTS, _SHIFTS)])

    def to_flat_indices(positions: NDArray[np.floating]) -> NDArray[np.intp]:
        pixels = np.rint(positions + _CENTRE).astype(np.intp).clip(0, SIZE - 1)
        return np.asarray(pixels @ (SIZE, 1))

    posed_probes = poses[:, :1, None] * probes + poses[:, None, 1:]
    return rotations, to_flat_indices(probes @ rotations), poses, to_flat_indices(posed_probes)
