"""The mean run length in every direction, and the canonical direction (Zheng, section 7.4.2)."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import CbirError
from ..images.loader import ImageLike
from ..images.sample import Sample
from ..quantization.api import coerce_to_sample
from ..quantization.codebook import fit_codebook

ANGLES = np.arange(0, 180, 5)
MIN_DIRECTIONAL_ELONGATION = 1.15
_STEP_COUNT = 16_384  # sampled steps per angle


@dataclass(frozen=True, eq=False)
class AngleProfile:
    """The mean run length as a function of direction.

    Attributes
    ----------
    angles
        (36,): degrees anticlockwise from a row, as the image is displayed.
    lengths
        (36,): the mean run length at each angle, in pixels.
    """

    angles: NDArray[np.intp]
    lengths: NDArray[np.float64]

    @property
    def canonical(self) -> int:
        """The angle of the longest runs, in degrees. It is meaningful only if `is_directional`."""
        return int(self.angles[self.lengths.argmax()])

    @property
    def elongation(self) -> float:
        """The ratio of the mean run lengths along and across the canonical direction."""
        index = int(self.lengths.argmax())
        return float(self.lengths[index] / self.lengths[index - len(self.lengths) // 2])

    @property
    def is_directional(self) -> bool:
        """Whether runs are at least 15% longer along the canonical direction than across it."""
        return self.elongation >= MIN_DIRECTIONAL_ELONGATION


def angle_profile(
    image: ImageLike | Sample,
    k: int = 16,
    mask: ArrayLike | None = None,
    *,
    colour_space: str = "rgb",
) -> AngleProfile:
    """Measure the mean run length every 5 degrees.

    The mean run length is the number of one-pixel steps divided by the number that change the
    code. Steps start between pixels, so that interpolation blurs every angle equally; rotating the
    image would leave 0 and 90 degrees unblurred. The outline of the image or the mask does not
    bias any angle either.

    Parameters
    ----------
    image
        A path, an open image, or an (H, W) or (H, W, C) array.
    k
        The number of codes.
    mask
        (H, W): only pixels where it is true are measured.
    colour_space
        As for `quantize`.

    Returns
    -------
    AngleProfile
        The mean run length at each angle, in pixels.
    """
    from scipy import ndimage

    sample = coerce_to_sample(image, mask)
    codebook = fit_codebook(sample, k, colour_space)
    shape = sample.pixels.shape[:2]
    valid_mask = np.ones(shape, bool) if sample.mask is None else sample.mask
    interior_indices = np.flatnonzero(ndimage.minimum_filter(valid_mask, 5, mode="constant"))
    if not len(interior_indices):
        raise CbirError("The image is too narrow to have a direction. It needs 5 x 5 pixels.")
    rng = np.random.default_rng(0)
    centres = np.array(np.unravel_index(np.sort(rng.choice(interior_indices, _STEP_COUNT)), shape))
    start_points = centres + rng.uniform(-0.5, 0.5, centres.shape)

    def interpolate_codes(points: NDArray[np.float64]) -> NDArray[np.uint8]:
        corners = points.astype(np.intp)
        (y, x), (dy, dx) = corners, (points - corners).astype(np.float32)[..., None]
        upper, lower = (
            (1 - dx) * sample.pixels[row, x] + dx * sample.pixels[row, x + 1] for row in (y, y + 1)
        )
        pixels = ((1 - dy) * upper + dy * lower).astype(np.float32)
        return codebook.quantize_sample(replace(sample, pixels=pixels[None], mask=None)).codes

    start_codes = interpolate_codes(start_points)
    steps = np.column_stack([-np.sin(np.radians(ANGLES)), np.cos(np.radians(ANGLES))])
    change_counts = [
        np.count_nonzero(interpolate_codes(start_points + step[:, None]) != start_codes)
        for step in steps
    ]
    # The second term ends a run that never changes at the edge of the image.
    return AngleProfile(ANGLES, _STEP_COUNT / (np.array(change_counts) + _STEP_COUNT / max(shape)))
