"""Smoothing unit vectors over the nearest-neighbour graph of a store's items.

The neighbours of an item mostly show its tissue, so their mean has less noise than the item.
"""

import weakref

import numpy as np
from numpy.typing import NDArray

from .blas import limit_blas_threads
from .ranker import SearchVectors
from .unit_vectors import FIXED_POINT_SCALE, map_batches, normalize_rows, to_fixed_point
from .whitening import Matrix

_MAX_NEIGHBOUR_COUNT = 10
_ITEMS_PER_NEIGHBOUR = 12
_DIFFUSION_STEP_COUNT = 2
_ONE_WAY_WEIGHT = 0.1  # of an edge that the neighbour does not return
_MIN_SIMILARITY_MARGIN = 1e-6  # weights tied neighbours equally, whatever their rounding


class GraphSmoother:
    """Moves each vector towards the diffused positions of its nearest landmarks.

    Parameters
    ----------
    landmarks
        (landmarks, width) unit vectors; at least two.
    weight
        The weight of the landmarks' mean direction. The vector's own weight is 1.
    """

    def __init__(self, landmarks: Matrix, weight: float) -> None:
        self._landmarks, self._weight = landmarks.astype(np.float64), weight
        self._diffused_landmarks = diffuse_landmarks(self._landmarks)
        self._smoothed_by_id: dict[int, SearchVectors] = {}

    def smooth_vectors(self, vectors: SearchVectors) -> NDArray[np.int16]:
        """Smooth (items, width) fixed-point unit `vectors`. No row depends on another."""
        return map_batches(self._smooth_batch, vectors)

    def get_smoothed_items(self, vectors: SearchVectors) -> SearchVectors:
        """Return `smooth_vectors`, cached for the lifetime of `vectors`, which must be constant."""
        if (key := id(vectors)) not in self._smoothed_by_id:
            self._smoothed_by_id[key] = self.smooth_vectors(vectors)
            weakref.finalize(vectors, self._smoothed_by_id.pop, key, None)
        return self._smoothed_by_id[key]

    def _smooth_batch(self, vectors: SearchVectors) -> NDArray[np.int16]:
        points = np.divide(vectors, FIXED_POINT_SCALE, dtype=np.float64)
        neighbours, weights = _find_weighted_neighbours(points, self._landmarks)
        local_means = _average_directions(self._diffused_landmarks[neighbours], weights)
        return to_fixed_point(normalize_rows(points + self._weight * local_means))


@limit_blas_threads()
def diffuse_landmarks(landmarks: Matrix) -> Matrix:
    """Average each landmark repeatedly with its neighbours, and mostly with the mutual ones.

    Parameters
    ----------
    landmarks
        (landmarks, width) unit vectors; at least two.

    Returns
    -------
    numpy.ndarray
        (landmarks, width) unit vectors.
    """
    neighbours, weights = _find_weighted_neighbours(landmarks, landmarks)
    is_reverse_edge = neighbours[neighbours] == np.arange(len(landmarks))[:, None, None]
    reverse_weights = (weights[neighbours] * is_reverse_edge).sum(axis=2)
    weights = np.sqrt(weights * reverse_weights) + _ONE_WAY_WEIGHT * weights
    for _ in range(_DIFFUSION_STEP_COUNT):
        landmarks = _average_directions(landmarks[neighbours], weights)
    return landmarks


def _find_weighted_neighbours(points: Matrix, landmarks: Matrix) -> tuple[NDArray[np.intp], Matrix]:
    """Return the (points, neighbours) nearest landmarks, and weights that sum to 1.

    The weight falls to about 0 at the last neighbour, so it is continuous in the point.
    """
    count = 1 + min(_MAX_NEIGHBOUR_COUNT, 1 + len(landmarks) // _ITEMS_PER_NEIGHBOUR)
    similarity = points @ landmarks.T
    neighbours = np.argpartition(similarity, -count, axis=1)[:, -count:]
    margins = np.take_along_axis(similarity, neighbours, axis=1)
    weights = np.sqrt(margins - margins.min(axis=1, keepdims=True) + _MIN_SIMILARITY_MARGIN)
    return neighbours, weights / weights.sum(axis=1, keepdims=True)


def _average_directions(vectors: Matrix, weights: Matrix) -> Matrix:
    """Normalise the sums of (points, count, width) `vectors` with (points, count) `weights`."""
    return normalize_rows((weights[:, None] @ vectors)[:, 0])
