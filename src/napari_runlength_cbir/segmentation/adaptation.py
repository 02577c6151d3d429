"""The adaptation of a segmenter to the staining and the tissue of a new image."""

from threading import Event
from typing import NamedTuple

import numpy as np

from ..images.sample import HOUNSFIELD, RGB
from .classifier import CellClassifier
from .color_normalization import ColorStatistics
from .feature_map import FeatureMap
from .feature_space import fit_feature_space
from .image_sample import ImageSample
from .model_file import SegmenterData
from .self_training import SelfTraining, fit_student
from .texture_kernels import FloatArray
from .transfer import TransferModel

_SELF_TRAINING = SelfTraining(
    teacher_weight=0.3,
    sharpness=10.0,
    anchor_weight=0.06,
    ridge=4e-5,
    prior_weight=0.02,
    novelty_weight=0.3,
)
_MAX_STAIN_ANGLE_DEGREES = 25
# Both normalizations weigh the same if an image's own multiplies its distance to the training
# images by a ratio, which is lower for an image of a single kind of tissue.
_HETEROGENEITY_RANGE = (0.3, 0.55)
_EQUAL_WEIGHT_RATIOS = (0.72, 1.19)
_WEIGHT_EXPONENT = 6


class Adaptation(NamedTuple):
    """An image's features, its classifier, and the fraction of it that is unfamiliar."""

    feature_map: FeatureMap
    classifier: CellClassifier
    unfamiliar_fraction: float


class _Candidate:
    """An image under one normalization, with the model's scores and distances on its sample."""

    def __init__(self, model: TransferModel, feature_map: FeatureMap, offset: FloatArray) -> None:
        self.feature_map, self.offset = feature_map, offset
        self.scores = model.compute_scores(feature_map.sample_context - offset)
        self.distances = model.measure_distances(feature_map.sample_context - offset)


def adapt_to_image(
    segmenter: SegmenterData, sample: ImageSample, stop: Event | None = None
) -> Adaptation:
    """Normalize an image's staining, and self-train a classifier on its cells.

    An image's own colour statistics remove a change of stain, but they also depend on which tissue
    it contains. So the normalization of the most similar training image is tried too. The scores of
    both are averaged, in favour of the one that brings the cells closer to the training images.

    Parameters
    ----------
    segmenter
        The trained model.
    sample
        The image's sample, at the segmenter's resolution.
    stop
        Cancels the work when set.

    Returns
    -------
    Adaptation
        The classifier's classes are the model's.
    """
    model, encoder, texture_scale = segmenter.model, segmenter.encoder, segmenter.texture_scale
    statistics = sample.statistics
    nearest = int(np.square(model.color_means - statistics.mean).sum(axis=1).argmin())
    borrowed = ColorStatistics(
        statistics.kind, model.color_means[nearest], model.color_covariances[nearest]
    )
    feature_map = FeatureMap(sample, texture_scale, borrowed, encoder, stop)
    best = _Candidate(model, feature_map, model.offsets[nearest])
    scores = best.scores
    if _is_stain_variation(statistics, model.color_means):
        feature_map = FeatureMap(sample, texture_scale, statistics, encoder, stop)
        own = _Candidate(model, feature_map, model.estimate_offset(feature_map.sample_context))
        heterogeneity = model.compare_heterogeneity(feature_map.sample_context)
        ratio = float(np.median(own.distances) / (np.median(best.distances) + 1e-9))
        ratio /= float(np.interp(heterogeneity, _HETEROGENEITY_RANGE, _EQUAL_WEIGHT_RATIOS))
        weight = np.float32(1 / (1 + ratio**_WEIGHT_EXPONENT))
        scores = weight * own.scores + (1 - weight) * best.scores
        best = own if ratio < 1 else best
    contexts = best.feature_map.sample_context
    space = fit_feature_space(contexts, segmenter.stroke_extent)
    points, anchors = map(space.transform_contexts, (contexts, model.examples + best.offset))
    student = fit_student(points, scores, anchors, model.labels, _SELF_TRAINING)
    unfamiliar_fraction = float((best.distances > 1).mean())
    return Adaptation(best.feature_map, CellClassifier(space, *student), unfamiliar_fraction)


def _is_stain_variation(statistics: ColorStatistics, training_means: FloatArray) -> bool:
    """Return whether staining or exposure could explain an image's mean colour."""
    if statistics.kind != RGB:
        return statistics.kind != HOUNSFIELD  # CT values are absolute.
    means = np.vstack([statistics.mean, training_means]).clip(min=1e-6)
    # White is the smallest of the usual full scales that the values fit.
    whites = np.array([1.0, 255.0, 4095.0, 65535.0, np.inf])
    white = np.minimum(whites[np.searchsorted(whites, means.max(axis=1))], 2.0**32)
    densities = 1e-3 - np.log(means / white[:, None])
    densities /= np.linalg.norm(densities, axis=1, keepdims=True)
    return bool((densities[1:] @ densities[0]).max() > np.cos(np.radians(_MAX_STAIN_ANGLE_DEGREES)))
