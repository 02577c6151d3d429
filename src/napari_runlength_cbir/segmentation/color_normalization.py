"""Normalization of an image's colours by the mean and covariance of its tissue."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..images.sample import RGB, Mask
from .texture_kernels import FloatArray

# Brightness, red minus green, and yellow minus blue. Haematoxylin absorbs red and eosin does not,
# so this brightness, on which texture is measured, shows nuclei whatever the amount of eosin.
_OPPONENT_AXES = np.array([[1.2, -0.2, 0], [1, -1, 0], [0.5, 0.5, -1]])
_OPPONENT_WEIGHTS = np.array([1, 0.8, 0.6])
_BRIGHT_FRACTION = 0.9  # Brighter pixels, relative to the brightest, are lumen or background.
_NOISE_FRACTION = 0.04  # of the largest deviation; keeps a constant channel from being amplified


@dataclass(frozen=True, eq=False)
class ColorStatistics:
    """The colour distribution of an image's tissue.

    Attributes
    ----------
    kind
        The kind of pixel.
    mean, covariance
        (channels,) and (channels, channels), in the image's units.
    """

    kind: str
    mean: FloatArray
    covariance: FloatArray

    @cached_property
    def _matrix(self) -> FloatArray:
        """The (planes, channels) transform of centred pixels. Plane 0 is brightness."""
        covariance, count = self.covariance.astype(np.float64), len(self.mean)
        largest = covariance.diagonal().max() or 1.0
        if self.kind == RGB:
            covariance = _OPPONENT_AXES @ covariance @ _OPPONENT_AXES.T
            factor = np.linalg.cholesky(covariance + _NOISE_FRACTION**2 * largest * np.eye(3))
            matrix = _OPPONENT_WEIGHTS[:, None] * np.linalg.solve(factor, _OPPONENT_AXES)
        else:
            # Fluorescence channels may differ in gain by orders of magnitude.
            matrix = np.diag((covariance.diagonal() + 1e-8 * largest) ** -0.5) / count**0.5
            if count > 1:
                matrix = np.vstack([matrix.sum(axis=0), matrix])
        return np.asarray(matrix, np.float32)

    def normalize_planes(self, planes: FloatArray, valid: Mask | None) -> FloatArray:
        """Return (planes, h, w) whitened values of (channels, h, w) pixels; 0 where not `valid`."""
        centered = planes.reshape(len(planes), -1) - self.mean[:, None]
        if valid is not None:
            centered[:, ~valid.ravel()] = 0
        return (self._matrix @ centered).reshape(-1, *planes.shape[1:])


def measure_color_statistics(pixels: FloatArray, kind: str) -> ColorStatistics:
    """Return the statistics of (channels, n) tissue `pixels`, omitting RGB's near-white ones."""
    if kind == RGB:
        brightness = pixels.sum(axis=0)
        rank = int(0.995 * (len(brightness) - 1))
        is_stained = brightness < _BRIGHT_FRACTION * np.partition(brightness, rank)[rank]
        if is_stained.mean() > 0.1:
            pixels = pixels.compress(is_stained, axis=1)
    mean = pixels.mean(axis=1, dtype=np.float64)
    centered = pixels - mean[:, None]
    covariance = centered @ centered.T / pixels.shape[1]
    return ColorStatistics(kind, mean.astype(np.float32), covariance.astype(np.float32))


def pool_color_statistics(statistics: Sequence[ColorStatistics]) -> ColorStatistics:
    """Return the statistics of an equal mixture of several images."""
    means = np.array([estimate.mean for estimate in statistics])
    offsets = means - means.mean(axis=0)
    within = np.mean([estimate.covariance for estimate in statistics], axis=0)
    covariance = within + offsets.T @ offsets / len(means)
    return ColorStatistics(statistics[0].kind, means.mean(axis=0), covariance.astype(np.float32))
