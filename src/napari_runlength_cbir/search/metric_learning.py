"""The appearance metric that a store learns from its signatures, without labels.

Mutual nearest neighbours mostly show the same tissue, so their differences are noise: stain, focus
and crop position. The metric whitens those differences, and retains the axes with the highest ratio
of total variance to noise. A region much smaller than the items is noisier than they are, so its
low-variance axes are attenuated and it is shrunk towards the items that it resembles. In a
store of up to a few thousand items, distances are measured after smoothing over the graph of
neighbours. The stored search vectors are not smoothed.

The field names of `Projection` and `LearnedMetric` are the array names in a stored metric.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..signatures.method import SIZE_FEATURE, SIZE_OCTAVES, Signatures
from . import whitening
from .blas import limit_blas_threads
from .graph_smoothing import GraphSmoother
from .ranker import Distances, SearchVectors, TrainingSet
from .sampling import sample_uniformly
from .unit_vectors import (
    compute_fixed_point_distances,
    compute_similarity,
    map_batches,
    normalize_rows,
    to_fixed_point,
)
from .whitening import Matrix

EMBEDDING_WIDTH = 64
_MAX_FIT_ITEMS = 4096  # a larger sample changes the axes little
_MAX_NEIGHBOUR_ITEMS = 2048
_MAX_NEIGHBOUR_COUNT = 20
_ITEMS_PER_NEIGHBOUR = 12
_ITERATION_COUNT = 4
_HALF_CONFIDENCE_ITEMS = 32  # at this size, the learned and the fixed weights count equally
_LABEL_NOISE_WEIGHT = 0.7
_SMALL_REGION_NOISE = 0.25
_KERNEL_CONCENTRATION = 32
_MAX_SHRINKAGE = 2
_MIN_LOG_PALETTE_ITEMS = 32  # The logarithm is phased in between this item count and its double.
_LOG_OFFSET = 0.02
_MIN_SMOOTHED_ITEMS = 32  # Graph smoothing is phased in likewise.


@dataclass(frozen=True, eq=False)
class Projection:
    """An affine map of signatures, followed by normalisation to unit vectors.

    Attributes
    ----------
    centre, axes
        (features,) and (features, width - 1), in order of decreasing variance.
    height
        (): a constant first coordinate. A large one makes the distance nearly Euclidean, which a
        small store needs, because two items are always opposite about their mean.
    sizing
        (features,) coefficients that map a signature to the log2 of its area.
    usual_size
        (): the median log2 area of the items.
    noise
        (width - 1,) ratio of noise to variance on each axis, for an item of the median area.
    """

    centre: Matrix
    axes: Matrix
    height: Matrix
    sizing: Matrix
    usual_size: Matrix
    noise: Matrix

    def compute_directions(self, signatures: Signatures) -> Matrix:
        """Map (items, features) `signatures` to (items, width) unit vectors."""
        # In float64, so that the rounding of a row does not depend on its batch.
        points = (signatures - self.centre) @ self.axes
        # Noise is inversely proportional to area, and each axis is attenuated by a Wiener filter.
        points /= 1 + (2 ** self._compute_size_deficit(signatures) - 1) * self.noise
        return normalize_rows(np.column_stack([np.full(len(points), self.height), points]))

    def _compute_size_deficit(self, signatures: Signatures) -> Matrix:
        """Return the (items, 1) log2 of the median area over each area, clipped at 0."""
        columns = np.flatnonzero(self.sizing)
        return np.maximum(self.usual_size - signatures[:, columns] @ self.sizing[columns, None], 0)


@dataclass(frozen=True, eq=False)
class LearnedMetric(Projection):
    """A ranker whose distance is the chord between projected unit vectors, from 0 to 2.

    Attributes
    ----------
    landmarks
        (landmarks, width) directions of a sample of the items.
    pull
        (): the strength of a small region's shrinkage towards its nearest landmarks.
    logarithmic
        (features,) from 0 to 1: how far each feature is replaced by its logarithm before the
        affine map. None, for a small store or an earlier release's metric, is not stored.
    """

    landmarks: Matrix
    pull: Matrix
    logarithmic: Matrix | None = None

    def compute_directions(self, signatures: Signatures) -> Matrix:
        """Map (items, features) `signatures` to (items, width) unit vectors."""
        return super().compute_directions(_apply_logarithm(signatures, self.logarithmic))

    def project_signatures(self, signatures: Signatures) -> Matrix:
        """Return `compute_directions`, with small regions shrunk towards similar landmarks."""
        return map_batches(self._project_batch, signatures)

    def _project_batch(self, signatures: Signatures) -> Matrix:
        """Implement `project_signatures` for one batch."""
        points = self.compute_directions(signatures)
        shrinkage = self.pull * np.clip((self._compute_size_deficit(signatures) - 1) / 2, 0, 1)
        if len(rows := np.flatnonzero(shrinkage)):
            weights = compute_similarity(points[rows], self.landmarks, _KERNEL_CONCENTRATION)
            local_means = weights @ self.landmarks / weights.sum(axis=1, keepdims=True)
            points[rows] = normalize_rows(points[rows] + shrinkage[rows] * local_means)
        return points

    def embed_signatures(self, signatures: Signatures) -> NDArray[np.int16]:
        """Return the (items, width) result of `project_signatures` in fixed point."""
        return map_batches(lambda batch: to_fixed_point(self._project_batch(batch)), signatures)

    def compute_distances(self, query: Signatures, vectors: SearchVectors) -> Distances:
        """Return the (items,) distances of `vectors` from the mean of the `query` windows."""
        return compute_fixed_point_distances(*self.embed_for_comparison(query, vectors))

    def embed_for_comparison(
        self, query: Signatures, vectors: SearchVectors
    ) -> tuple[SearchVectors, SearchVectors]:
        """Return the embedded `query` and the items' `vectors`, smoothed if the store is small."""
        points = self.embed_signatures(query)
        if (smoother := self._smoother) is None:
            return points, vectors
        return smoother.smooth_vectors(points), smoother.get_smoothed_items(vectors)

    @cached_property
    def _smoother(self) -> GraphSmoother | None:
        """None for a store of few items, or of which the landmarks cover under half."""
        coverage = np.sqrt(max(0, float(self.pull)) / _MAX_SHRINKAGE)
        phase_in = min(1, len(self.landmarks) / _MIN_SMOOTHED_ITEMS - 1)
        weight = max(0, phase_in) * float(2 * coverage - 1)
        return GraphSmoother(self.landmarks, weight) if weight > 0 else None

    def to_arrays(self) -> dict[str, Matrix]:
        """Return the fitted parameters by field name."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: array for name, array in arrays.items() if array is not None}


@limit_blas_threads()
def fit_learned_metric(training: TrainingSet) -> LearnedMetric:
    """Learn the metric of `training`. With few items, it stays close to fixed weights."""
    item_count, logarithmic = len(training.signatures), None
    if item_count > _MIN_LOG_PALETTE_ITEMS and (palette := training.layout.blocks.get("palette")):
        # Stain concentration is linear in the logarithm of brightness (the Beer-Lambert law).
        logarithmic = np.zeros(len(training.layout.names), np.float32)
        logarithmic[palette] = min(1, item_count / _MIN_LOG_PALETTE_ITEMS - 1)
    values = _apply_logarithm(training.signatures, logarithmic)
    projection = fit_projection(replace(training, signatures=values), use_labels=False)
    landmarks = projection.compute_directions(
        values[sample_uniformly(item_count, _MAX_NEIGHBOUR_ITEMS)]
    )
    # Where the landmarks are only a sample, shrinkage would move rare tissue towards common tissue.
    coverage = _compute_confidence(item_count) * len(landmarks) / item_count
    return LearnedMetric(
        **vars(projection),
        landmarks=landmarks.astype(np.float32),
        pull=np.array(_MAX_SHRINKAGE * coverage**2),
        logarithmic=logarithmic,
    )


@limit_blas_threads()
def fit_projection(training: TrainingSet, *, use_labels: bool) -> Projection:
    """Learn the affine map of the metric.

    Parameters
    ----------
    training
        At least one item.
    use_labels
        Also treat the differences within a label as noise, and weight discriminative features.

    Returns
    -------
    Projection
        Its width is at most `EMBEDDING_WIDTH`.
    """
    item_count = len(training.signatures)
    confidence = _compute_confidence(item_count)
    values = training.signatures[sample_uniformly(item_count, _MAX_FIT_ITEMS)]
    is_size_feature = np.array(training.layout.names) == SIZE_FEATURE
    size_coefficients = SIZE_OCTAVES * is_size_feature.astype(np.float32)
    median_log_area = np.array(np.median(values @ size_coefficients))
    centre = values.mean(axis=0, dtype=np.float64)
    values = values - centre.astype(np.float32)
    weights = whitening.compute_feature_weights(values, training.layout.blocks)
    if use_labels:
        rows = np.flatnonzero(training.labels >= 0)
        rows = rows[sample_uniformly(len(rows), _MAX_FIT_ITEMS)]
        examples, labels = training.signatures[rows], training.labels[rows]
        weights *= whitening.compute_label_weights(examples, labels)
    weights[is_size_feature] = 0
    values *= weights
    components = whitening.compute_principal_axes(values)
    sample = values[sample_uniformly(len(values), _MAX_NEIGHBOUR_ITEMS)]
    points = (sample @ components).astype(np.float64)
    components = weights[:, None] * components

    label_weight, within_label_scatter = 0.0, np.zeros(())
    if use_labels:
        degrees_of_freedom = len(labels) - len(np.unique(labels))
        residuals = whitening.subtract_label_means(examples, labels) @ components
        label_weight = _LABEL_NOISE_WEIGHT * _compute_confidence(degrees_of_freedom)
        within_label_scatter = residuals.T @ residuals / max(degrees_of_freedom, 1)

    axes: Matrix = np.eye(points.shape[1])[:, : EMBEDDING_WIDTH - 1]
    noise: Matrix = np.zeros((points.shape[1],) * 2)
    neighbour_count = min(_MAX_NEIGHBOUR_COUNT, 1 + len(points) // _ITEMS_PER_NEIGHBOUR)
    for _ in range(_ITERATION_COUNT if item_count > 2 else 0):
        directions = normalize_rows(points @ axes)
        neighbours = whitening.find_nearest_neighbours(directions, neighbour_count)
        noise = whitening.compute_neighbour_scatter(points, neighbours)
        noise = (1 - label_weight) * noise + label_weight * within_label_scatter
        axes = whitening.compute_whitening_axes(points, noise, confidence)[:, : EMBEDDING_WIDTH - 1]
    variances = np.square(points @ axes).mean(axis=0)
    # The constant sets the scale of a store of identical items, which has no variance.
    scale = np.sqrt(variances.sum() + 0.01)
    # An axis without any variance counts as pure noise.
    noise_ratios = (np.diag(axes.T @ noise @ axes) + 1e-9) / (variances + 1e-9)
    return Projection(
        centre=centre,
        axes=components @ axes / scale,
        height=np.array(2.1 - 2 * confidence),
        sizing=size_coefficients,
        usual_size=median_log_area,
        noise=_SMALL_REGION_NOISE * confidence * noise_ratios.clip(0, 1),
    )


def _apply_logarithm(signatures: Signatures, weights: Matrix | None) -> Signatures:
    """Blend each feature, by its weight, with a logarithm whose slope is about 1 at mid-grey."""
    if weights is None:
        return signatures
    columns, result = np.flatnonzero(weights), signatures.copy()
    values = signatures[:, columns].astype(np.float64)
    result[:, columns] += weights[columns] * (np.log(values.clip(0) + _LOG_OFFSET) / 2 - values)
    return result


def _compute_confidence(item_count: int) -> float:
    """Return the weight in 0..1 of an estimate from `item_count` items, against the prior."""
    return item_count**2 / (item_count**2 + _HALF_CONFIDENCE_ITEMS**2)
