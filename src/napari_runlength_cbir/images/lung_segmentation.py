"""Lung segmentation in a CT slice."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage as ndi
from skimage.measure import block_reduce, label, regionprops
from skimage.morphology import disk
from skimage.segmentation import flood

from ..errors import ArgumentError, CbirError
from ..limits import MAX_PIXELS, check_limit
from .sample import Mask

_AIR_HU, _MAX_AERATED_HU = -1024.0, -250.0  # the scale minimum, and the densest aerated lung
_MAX_PADDING_HU = -1500.0  # further below air than noise extends
_DEFAULT_FIELD_OF_VIEW_MM = 360.0  # the usual field of view of a chest scan
_GRID_MM = 1.4  # pixel size for shape analysis, which also averages out noise
_MIN_AIR_SPACE_MM2 = 70.0  # a smaller space may be a honeycomb cell, so its neighbours decide
_MAX_HOLE_MM2 = 2000.0  # a larger hole in the lungs is the heart or the diaphragm


def lung_mask(hounsfield: ArrayLike, mpp: float | None = None) -> Mask:
    """Separate the lungs from body, airways, bowel gas, table, padding and outside air.

    Vessels and nodules count as lung. Consolidation against the chest wall does not, as it has
    the wall's density.

    Parameters
    ----------
    hounsfield : array_like
        (H, W), an axial slice in Hounsfield units. NaN counts as padding.
    mpp : float, optional
        Micrometres per pixel. Without it, the slice is assumed to be 360 mm wide.

    Returns
    -------
    ndarray of bool
        (H, W), all false where the slice shows no lung.
    """
    ct_slice = _validate_slice(hounsfield)
    if mpp is not None and not (isinstance(mpp, Real) and 0 < float(mpp) < np.inf):
        raise ArgumentError(f"mpp must be a finite pixel size above 0 um, got {mpp!r}.")
    pixel_size_mm = mpp / 1000 if mpp else _DEFAULT_FIELD_OF_VIEW_MM / max(ct_slice.shape)
    step = int(np.clip(round(_GRID_MM / pixel_size_mm), 1, min(ct_slice.shape)))
    padding = _detect_padding(ct_slice)
    values = np.where(padding, np.float32(_AIR_HU), ct_slice.clip(_AIR_HU, 300))
    coarse = block_reduce(values, step, np.mean, cval=_AIR_HU)
    coarse_padding = block_reduce(padding, step, np.any, cval=True)
    lungs = _segment_coarse_lungs(coarse, coarse_padding, max(pixel_size_mm * step, _GRID_MM / 2))

    def upsample_mask(mask: Mask) -> Mask:
        return mask.repeat(step, 0).repeat(step, 1)[: values.shape[0], : values.shape[1]]

    # Along the pleura the full-size pixels decide, which excludes the chest wall.
    edge = upsample_mask(ndi.binary_dilation(lungs)) & (values < _MAX_AERATED_HU) & ~padding
    inner = upsample_mask(ndi.binary_erosion(lungs))
    return _fill_holes(ndi.binary_propagation(inner, mask=inner | edge), 16 * step**2)


def _validate_slice(hounsfield: ArrayLike) -> NDArray[np.float32]:
    """Convert the input to (H, W) float32."""
    shape = np.shape(hounsfield)
    if len(shape) < 2 or shape[2:] not in ((), (1,)) or 0 in shape:
        raise CbirError(f"hounsfield must be one CT slice of shape (H, W), got {shape}.")
    check_limit(shape[0] * shape[1], MAX_PIXELS, "pixels in a CT slice")
    return np.asarray(hounsfield, np.float32).reshape(shape[:2])


def _detect_padding(values: NDArray[np.float32]) -> Mask:
    """Mark the pixels outside the scanned field, which scanners fill with any constant."""
    padding: Mask = ~np.isfinite(values) | (values < _MAX_PADDING_HU)
    height, width = values.shape
    center = np.s_[height // 3 : height - height // 3, width // 3 : width - width // 3]
    for corner in ((0, 0), (0, width - 1), (height - 1, 0), (height - 1, width - 1)):
        if not padding[corner]:
            uniform_area = flood(values, corner, connectivity=1)
            if uniform_area.sum() > max(height, width) and not uniform_area[center].any():
                padding |= uniform_area
    return padding


def _segment_coarse_lungs(values: NDArray[Any], coarse_padding: Mask, pixel_size_mm: float) -> Mask:
    """Segment the lungs on the coarse grid."""
    air = (values < _MAX_AERATED_HU) & ~coarse_padding
    body = _segment_body(~air & ~coarse_padding)
    # Opening removes thin connections between a lung and an airway or a skin fold.
    air_labels = label(ndi.binary_opening(air), connectivity=1)
    lungs, other_air = np.zeros_like(air), np.zeros_like(air)
    for air_space in regionprops(air_labels):
        if air_space.area * pixel_size_mm**2 >= _MIN_AIR_SPACE_MM2:
            is_lung = _is_lung(
                air_space.image, values[air_space.slice], body[air_space.slice], int(body.sum())
            )
            (lungs if is_lung else other_air)[air_space.slice] |= air_space.image
    other_air = ndi.binary_dilation(other_air, iterations=2) & ~lungs
    # Closing bridges the walls between a lung and its honeycomb cells.
    closed_air = _close_mask(
        air & ~other_air & (body | ndi.binary_dilation(lungs)), 2 / pixel_size_mm
    )
    component_labels = label(closed_air, connectivity=1)
    lung_pixels = np.zeros_like(air)
    for component in np.unique(component_labels[lungs]):
        # Close each lung separately, so that the gap between them stays open.
        lung_pixels |= _close_mask(component_labels == component, 5 / pixel_size_mm)
    return _fill_holes(lung_pixels, _MAX_HOLE_MM2 / pixel_size_mm**2)


def _segment_body(tissue: Mask) -> Mask:
    """Return the largest thick component with its holes filled. Tables and clothes are thin."""
    tissue_labels = label(ndi.binary_opening(tissue))
    if not tissue_labels.any():
        return np.zeros_like(tissue)
    body: Mask = ndi.binary_fill_holes(
        tissue_labels == 1 + np.bincount(tissue_labels.ravel())[1:].argmax()
    )
    return body


def _is_lung(air_space: Mask, values: NDArray[Any], body: Mask, body_area: int) -> bool:
    """Classify an air space as lung by its position, density and vessels."""
    interior = ndi.binary_erosion(_fill_holes(air_space, 0.05 * air_space.sum()), iterations=2)
    if not interior.any():
        return False
    interior_values = values[interior]
    density = np.median(interior_values)
    noise = density - np.percentile(interior_values, 16)
    has_vessels = np.mean(interior_values > density + max(150, 4 * noise)) > 0.004
    if body[air_space].mean() < 0.9:
        # Either outside the patient, or a lung that a small field of view cuts through.
        is_thick = ndi.binary_erosion(interior, iterations=6).any()
        return bool(has_vessels and is_thick and density > -930)
    is_large = air_space.sum() > 0.1 * body_area
    return bool(has_vessels or density > (-990 if is_large else -890))


def _close_mask(mask: Mask, radius: float) -> Mask:
    """Close with an octagon of this radius in pixels, which is much faster than a disc."""
    footprints = [disk(1) if i % 2 == 0 else np.ones((3, 3)) for i in range(round(radius))]
    margin = len(footprints)
    closed = np.pad(mask, margin)
    for operation in (ndi.binary_dilation, ndi.binary_erosion):
        for footprint in footprints:
            closed = operation(closed, footprint)
    return closed[margin : margin + mask.shape[0], margin : margin + mask.shape[1]]


def _fill_holes(mask: Mask, max_area: float) -> Mask:
    """Fill the holes of at most `max_area` pixels."""
    hole_labels = label(~np.pad(mask, 1), connectivity=1)
    is_filled = np.bincount(hole_labels.ravel()) <= max_area
    is_filled[0], is_filled[hole_labels[0, 0]] = True, False
    filled: Mask = is_filled[hole_labels[1:-1, 1:-1]]
    return filled
