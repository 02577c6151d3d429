"""The attributes of one 2-D image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import isfinite
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import ArgumentError, CbirError
from .intensity import CT_WINDOW, measure_value_range, sample_blocks
from .level_geometry import compute_downsample
from .pseudonyms import compute_pseudonym
from .pyramid import Level, check_shape
from .sample import HOUNSFIELD, Mask, get_channel_count


@dataclass(frozen=True, eq=False)
class ImageAttributes:
    """The validated fields and derived properties of an `ImageSource`.

    Attributes
    ----------
    levels : list of array
        (H, W) or (H, W, channels), finest first, with any alpha as the last channel. The levels of
        a slide are lazy.
    kind : str
        ``"grey"``, ``"RGB"``, ``"Hounsfield"`` or ``"<n>-channel"``.
    has_alpha : bool
        The last channel of `levels` is alpha.
    mpp : float or None
        Micrometres per level-0 pixel, or None if uncalibrated.
    path, plane, name
        The file (the main one of a multi-file image), the index among its planes, and a title.
    is_slide : bool
        True for a pyramid or a slide scanner's format.
    patient_digest : str or None
        For DICOM slices, the unkeyed hash behind `patient`. It must never be written to a file.
    bits : int or None
        The declared bit depth, if it is less than that of the data type.
    scan_origin : tuple of int
        (y, x) of the scanned area in level-0 pixels, which is QuPath's origin.
    closers : sequence of callable
        Functions that close the image's files.
    scene, z_index, t_index : int
        The index of the scene in the file, and of the focal plane and time point in that scene.
        The planes of one scene have the same shape, kind and pixel size.
    is_rgb_inferred : bool
        Three unnamed channels were classified as RGB from their content.
    tissue_mask : ndarray of bool or None
        A corrected tissue mask that replaces detection. It spans the image, at any resolution.
    warnings : list of str
        Unused or conflicting metadata, and the damaged tiles that were skipped so far. Copies
        from `replace` share the list.
    """

    levels: list[Level] = field(repr=False)
    kind: str
    has_alpha: bool = False
    mpp: float | None = None
    path: Path | None = None
    plane: int = 0
    name: str = ""
    is_slide: bool = False
    patient_digest: str | None = field(default=None, repr=False)
    bits: int | None = None
    scan_origin: tuple[int, int] = (0, 0)
    closers: Sequence[Callable[[], None]] = field(default=(), repr=False)
    scene: int = 0
    z_index: int = 0
    t_index: int = 0
    is_rgb_inferred: bool = field(default=False, repr=False)
    tissue_mask: Mask | None = field(default=None, repr=False)
    warnings: list[str] = field(default_factory=list, repr=False)

    def __post_init__(self) -> None:
        check_shape(self.levels[0].shape)
        if self.dtype.kind not in "buif":
            raise CbirError(f"Pixels of type {self.dtype} are not intensities. Convert them first.")
        mpp: object = self.mpp
        if mpp is not None and not (isinstance(mpp, Real) and isfinite(mpp) and float(mpp) > 0):
            raise ArgumentError(f"mpp must be a finite pixel size above 0 um, got {self.mpp!r}.")
        if self.tissue_mask is not None:
            object.__setattr__(self, "tissue_mask", self._validate_tissue_mask(self.tissue_mask))

    def _validate_tissue_mask(self, tissue_mask: Mask) -> Mask:
        """Convert the mask to bool, and check that it has the image's aspect ratio."""
        mask, (height, width) = np.asarray(tissue_mask, bool), self.shape
        if (
            mask.ndim != 2
            or not mask.size
            or abs(mask.shape[0] * width - mask.shape[1] * height) > height + width
        ):
            raise CbirError(
                f"tissue_mask must span the image {self.shape} at any resolution, "
                f"got shape {mask.shape}."
            )
        return mask

    @property
    def patient(self) -> str | None:
        """The keyed pseudonym of a DICOM slice's patient, or None."""
        return self.patient_digest and compute_pseudonym(self.patient_digest)

    @cached_property
    def shape(self) -> tuple[int, int]:
        """(H, W) at level 0."""
        height, width = self.levels[0].shape[:2]
        return int(height), int(width)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The data type of the levels."""
        dtype: np.dtype[Any] = np.dtype(self.levels[0].dtype)
        return dtype

    @cached_property
    def downsamples(self) -> tuple[float, ...]:
        """Level-0 pixels per pixel of each level."""
        return tuple(compute_downsample(self.shape, level.shape) for level in self.levels)

    @cached_property
    def value_range(self) -> tuple[float, float]:
        """The minimum and maximum intensity, estimated from a sample for a large lazy image."""
        if self.kind == HOUNSFIELD:
            return CT_WINDOW
        if self.bits:
            return 0.0, 2.0**self.bits - 1
        if self.dtype in (np.uint8, np.bool_):
            return 0.0, 255.0
        channel_count = get_channel_count(self.kind)
        return measure_value_range([b[..., :channel_count] for b in sample_blocks(self.levels)])
