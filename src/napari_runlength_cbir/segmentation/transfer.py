"""The part of a segmenter that generalizes across images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..search.sampling import sample_uniformly
from .classifier import encode_targets, fit_teacher
from .color_normalization import ColorStatistics
from .examples import IndexArray, select_balanced
from .self_training import compute_probabilities
from .similarity import evaluate_expansion, measure_nearest_distances
from .texture_kernels import FloatArray

_MAX_EXAMPLES = 1024
_MAX_REFERENCE_IMAGES = 64
_REFERENCE_CELL_COUNT = 384
_CENTERING = 0.85  # The fraction of an image's unexplained mean that is attributed to its staining.
_OFFSET_ITERATION_COUNT = 3
_OFFSET_SAMPLE_SIZE = 256
_FRACTION_SHARPNESS = 4.5
_NUISANCE_GAIN = 100.0
_SCATTER_GAIN = 100.0
_RIDGE = 0.005
_UNFAMILIAR_FACTOR = 1.2


class TrainingImage(NamedTuple):
    """What one image contributes to a segmenter.

    Attributes
    ----------
    statistics
        The colour statistics that normalized it.
    is_self_normalized
        Whether they are its own.
    contexts, labels
        (n, width) annotated cells and their (n,) class indices.
    sample_contexts
        (m, width) a sample of all of its tissue.
    pseudo_labels
        (m,) the class that the image's own strokes give to each of those, or -1 if in doubt.
    """

    statistics: ColorStatistics
    is_self_normalized: bool
    contexts: FloatArray
    labels: IndexArray
    sample_contexts: FloatArray
    pseudo_labels: IndexArray


@dataclass(frozen=True, eq=False)
class TransferModel:
    """Kernel ridge regression on context features from which each image's offset is subtracted.

    Attributes
    ----------
    color_means, color_covariances, offsets
        (images, channels), (images, channels, channels) and (images, width): the
        normalization of each training image.
    context_mean
        (width,) the mean over the training images.
    metric
        (width, width) shrinks the directions in which a class differs by image.
    examples, labels, weights
        (n, width), (n,) class indices, and (n, classes) regression weights.
    references, reference_scale
        (m, width) cells of the training images, and (width,) factors. A cell whose
        scaled distance to every reference is above 1 is unfamiliar.
    """

    color_means: FloatArray
    color_covariances: FloatArray
    offsets: FloatArray
    context_mean: FloatArray
    metric: FloatArray
    examples: FloatArray
    labels: IndexArray
    weights: FloatArray
    references: FloatArray
    reference_scale: FloatArray

    @cached_property
    def _projected_examples(self) -> FloatArray:
        return self.examples @ self.metric

    def estimate_offset(self, contexts: FloatArray) -> FloatArray:
        """Return the offset of a self-normalized image, from a sample of its `contexts`.

        The image's mean depends on its class fractions too, so the two are estimated in turn.
        """
        shift = contexts.mean(axis=0) - self.context_mean
        offset = np.asarray(self.context_mean + _CENTERING * shift, np.float32)
        class_means = _average_groups(self.examples, self.labels)
        contexts = contexts[sample_uniformly(len(contexts), _OFFSET_SAMPLE_SIZE)]
        for _ in range(_OFFSET_ITERATION_COUNT):
            scores = self.compute_scores(contexts - offset)
            fractions = compute_probabilities(scores.T, _FRACTION_SHARPNESS).mean(axis=1)
            offset[:] = self.context_mean + _CENTERING * (shift - fractions @ class_means)
        return offset

    def compare_heterogeneity(self, contexts: FloatArray) -> float:
        """Return how much of an image's variance survives pooling, relative to the references."""
        image, training = (
            points.var(axis=0).reshape(3, -1).sum(axis=1) + 1e-9
            for points in (contexts, self.references)
        )
        return float(image[2] / image[0] * training[0] / training[2])

    def compute_scores(self, contexts: FloatArray) -> FloatArray:
        """Return the (n, classes) scores of offset-free `contexts`."""
        return evaluate_expansion(contexts @ self.metric, self._projected_examples, self.weights)

    def measure_distances(self, contexts: FloatArray) -> FloatArray:
        """Return the (n,) scaled distance of offset-free `contexts` to the nearest reference."""
        scale = self.reference_scale
        return measure_nearest_distances(contexts * scale, self.references * scale)


def fit_transfer_model(images: Sequence[TrainingImage], class_count: int) -> TransferModel:
    """Fit a model to the training `images`, among which each of the classes has examples.

    Strokes cover few of the ways in which a class looks, so the pseudo-labels are examples too. An
    image may contain a class that was annotated only in others. A first model, of the strokes
    alone, finds those cells, whose pseudo-labels are dropped.
    """
    is_complete = all(len(np.unique(image.labels)) in (1, class_count) for image in images)
    first_model = None if is_complete else _fit_examples(images, class_count)
    extended = []
    for image in images:
        is_used = image.pseudo_labels >= 0
        if first_model is not None:
            offset = first_model.estimate_offset(image.sample_contexts)
            scores = first_model.compute_scores(image.sample_contexts - offset)
            is_used &= np.isin(scores.argmax(axis=1), image.labels)
        contexts = np.vstack([image.contexts, image.sample_contexts[is_used]])
        labels = np.concatenate([image.labels, image.pseudo_labels[is_used]])
        extended.append(image._replace(contexts=contexts, labels=labels))
    return _fit_examples(extended, class_count)


def _fit_examples(images: Sequence[TrainingImage], class_count: int) -> TransferModel:
    labels = np.concatenate([image.labels for image in images])
    groups = np.repeat(np.arange(len(images)), [len(image.labels) for image in images])
    contexts = np.vstack([image.contexts for image in images])
    context_mean, offsets = _fit_offsets(images, class_count)
    contexts -= offsets[groups]
    sample = np.vstack([i.sample_contexts - o for i, o in zip(images, offsets, strict=True)])
    # Each pooling scale gets the same variance.
    variances = np.vstack([sample, contexts]).var(axis=0).reshape(3, -1).sum(axis=1)
    scale = np.repeat(
        (3 * (variances + 0.01 * variances[0] + 1e-9)) ** -0.5, contexts.shape[1] // 3
    )
    metric = scale[:, None] * _fit_nuisance_filter(contexts * scale, labels, groups)
    metric /= np.sqrt((contexts @ metric).var(axis=0).sum()) + 1e-6
    rows = select_balanced(labels, groups, max(_MAX_EXAMPLES, 8 * class_count))
    examples, labels = contexts[rows], labels[rows]
    weights = fit_teacher(examples @ metric, labels, encode_targets(labels, class_count), _RIDGE)

    # The widest pooling would extend an unfamiliar area far into its surroundings.
    scale[-len(scale) // 3 :] = 0
    sample = sample[np.random.default_rng(0).permutation(len(sample))[:4096]]
    split = min(_REFERENCE_CELL_COUNT, len(sample) // 2)
    references = np.vstack([sample[:split], examples[:: 1 + len(examples) // 256]])
    distances = measure_nearest_distances(sample[split:] * scale, references * scale)
    threshold = max(_UNFAMILIAR_FACTOR * float(np.quantile(distances, 0.99)), 0.4)
    stored = slice(None, None, -(-len(images) // _MAX_REFERENCE_IMAGES))
    return TransferModel(
        np.array([image.statistics.mean for image in images[stored]]),
        np.array([image.statistics.covariance for image in images[stored]]),
        offsets[stored],
        context_mean,
        metric,
        examples,
        labels,
        weights,
        references,
        scale / np.float32(threshold),
    )


def _fit_offsets(
    images: Sequence[TrainingImage], class_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return the mean context, and each image's offset as `estimate_offset` defines it."""
    means = np.array([image.sample_contexts.mean(axis=0) for image in images])
    fractions = np.array([_measure_class_fractions(image, class_count) for image in images])
    present = [np.unique(image.labels) for image in images]
    labels, owners = np.hstack(present), np.repeat(range(len(images)), list(map(len, present)))
    group_means = np.vstack([_average_groups(image.contexts, image.labels) for image in images])
    context_mean = means.mean(axis=0)
    gains = np.float32(_CENTERING) * np.array([[image.is_self_normalized] for image in images])
    offsets = context_mean + gains * (means - context_mean)
    for _ in range(_OFFSET_ITERATION_COUNT):
        class_means = _average_groups(group_means - offsets[owners], labels)
        offsets = context_mean + gains * (means - context_mean - fractions @ class_means)
    return context_mean, offsets


def _measure_class_fractions(image: TrainingImage, class_count: int) -> FloatArray:
    """Return the fractions of the pseudo-labels, or of the annotated cells if there are none."""
    labels = image.pseudo_labels[image.pseudo_labels >= 0]
    counts = np.bincount(labels if len(labels) else image.labels, minlength=class_count)
    return np.asarray(counts / counts.sum(), np.float32)


def _average_groups(points: FloatArray, keys: IndexArray) -> FloatArray:
    """Return the mean of the (n, width) `points` for each distinct key, in ascending order."""
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    sums = np.add.reduceat(points[np.argsort(inverse, stable=True)], counts.cumsum() - counts)
    return np.asarray(sums / counts[:, None], np.float32)


def _fit_nuisance_filter(points: FloatArray, labels: IndexArray, groups: IndexArray) -> FloatArray:
    """Return the matrix that whitens the variation of each class's mean between images."""
    keys, inverse = np.unique(labels * (groups.max() + 1) + groups, return_inverse=True)
    means = _average_groups(points, inverse).astype(np.float64)
    residuals = points - means[inverse]
    for label in np.unique(labels):
        is_member = keys // (groups.max() + 1) == label
        means[is_member] -= means[is_member].mean(axis=0)
    covariance = _NUISANCE_GAIN * means.T @ means / len(means)
    covariance += _SCATTER_GAIN * residuals.T @ residuals / len(residuals)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    return np.asarray(eigenvectors / np.sqrt(1 + eigenvalues), np.float32)
