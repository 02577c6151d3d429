"""The space in which the cells of one image are compared."""

from typing import NamedTuple

import numpy as np

from .texture_kernels import FloatArray

_POOLING_WEIGHTS = (1.0, 0.28, 0.2)
"""The relative variance of each pooling scale, for strokes of `REFERENCE_EXTENT`."""

REFERENCE_EXTENT = 8.0
"""The diagonal of an ordinary stroke, in cells."""

_EXTENT_RANGE = (3.0, 14.0)
_EXTENT_EXPONENT = 0.7


class FeatureSpace(NamedTuple):
    """The standardization of an image's contexts, and the size of its structures.

    Attributes
    ----------
    mean, scale
        (width,) give the contexts a mean of 0 and a total variance of 1.
    relative_extent
        The bounded stroke extent, over `REFERENCE_EXTENT`.
    """

    mean: FloatArray
    scale: FloatArray
    relative_extent: float

    def transform_contexts(self, contexts: FloatArray) -> FloatArray:
        """Return the points of (..., width) `contexts`."""
        points = contexts - self.mean
        points *= self.scale
        return points


def fit_feature_space(contexts: FloatArray, stroke_extent: float) -> FeatureSpace:
    """Fit a space to a sample of an image's cells.

    Parameters
    ----------
    contexts
        (n, width) the sample.
    stroke_extent
        The typical stroke diagonal of the finest class, in cells. Short strokes mark thin
        structures, which wide pooling would erase, so they lower its weight.

    Returns
    -------
    FeatureSpace
        The space.
    """
    scale_count = len(_POOLING_WEIGHTS)
    variances = contexts.var(axis=0).reshape(scale_count, -1).sum(axis=1)
    variances += 0.01 * variances[0] + 1e-9
    relative_extent = float(np.clip(stroke_extent, *_EXTENT_RANGE)) / REFERENCE_EXTENT
    weights = relative_extent ** (_EXTENT_EXPONENT * np.arange(scale_count)) * _POOLING_WEIGHTS
    scale = np.sqrt(weights / weights.sum() / variances).repeat(contexts.shape[1] // scale_count)
    return FeatureSpace(contexts.mean(axis=0), scale.astype(np.float32), relative_extent)
