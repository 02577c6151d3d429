"""Repeated segmentation of one image, on cached features."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count
from threading import Event, RLock

import numpy as np
from cachetools import LRUCache

from ..concurrency import validate_callbacks
from ..images.loader import ImageLike, to_image_source
from ..search.blas import limit_blas_threads
from ..validation import check_type
from .adaptation import Adaptation, adapt_to_image
from .cell_grid import CellGrid, TissueMap
from .classifier import CellClassifier, train_classifier
from .examples import ExampleCollector, drop_empty_classes, is_on_background
from .feature_map import FeatureMap
from .feature_space import fit_feature_space
from .image_sample import ImageSample
from .inference import PixelClassifier, fit_code_scores
from .model_file import SegmenterData
from .resolution import WorkingScale, match_cell_size, select_working_scale
from .segmentation import Segmentation
from .stroke_input import to_strokes
from .strokes import SegmentClass, Strokes, StrokesLike, check_class_count

_MAX_EXAMPLES = 256


class SegmentationSession:
    """Segments one image repeatedly, as its strokes change. Any thread may use it.

    Parameters
    ----------
    image
        Anything that `open_image` opens, an array, or an `ImageSource`.
    mpp
        Micrometres per pixel, overriding the image's.

    Attributes
    ----------
    source
        The image.
    """

    def __init__(self, image: ImageLike, *, mpp: float | None = None) -> None:
        self.source = to_image_source(image, mpp)
        self._lock = RLock()
        self._feature_maps: LRUCache[WorkingScale, tuple[FeatureMap, ExampleCollector]]
        self._feature_maps = LRUCache(2)
        self._adaptation: tuple[SegmenterData, Adaptation, ExampleCollector] | None = None

    @cached_property
    def _tissue(self) -> TissueMap:
        return TissueMap(self.source)

    @limit_blas_threads()
    def train(
        self,
        strokes: StrokesLike,
        *,
        resolution: float | None = None,
        texture_scale: float | None = None,
        stop: Event | None = None,
    ) -> Segmentation:
        """Train on this image's strokes. See `segment_image` for the parameters and the result."""
        validate_callbacks(None, stop)
        annotations = to_strokes(strokes, self.source.shape)
        classes = annotations.classes
        check_class_count(classes)
        extent = annotations.measure_extent()
        scale = select_working_scale(self.source, extent, resolution, texture_scale)
        with self._lock:
            if scale not in self._feature_maps:
                sample = ImageSample(CellGrid(self.source, scale.cell_size, self._tissue), stop)
                feature_map = FeatureMap(sample, scale.texture_scale, stop=stop)
                self._feature_maps[scale] = feature_map, _create_collector(feature_map)
            feature_map, collector = self._feature_maps[scale]
        examples = collector.collect_examples(annotations, stop)
        classes, indices = drop_empty_classes(classes, examples.labels)
        examples = examples._replace(labels=indices[examples.labels])
        space = fit_feature_space(feature_map.sample_context, extent / scale.cell_size)
        pixel_classifier = PixelClassifier(
            feature_map,
            train_classifier(space, feature_map.sample_context, examples, len(classes)),
            fit_code_scores(examples.color_codes, examples.labels, len(classes)),
            annotations,
            (indices + 1).tolist(),
            is_on_background(feature_map.grid, examples),
        )
        return Segmentation(pixel_classifier, classes)

    @limit_blas_threads()
    def apply(
        self,
        segmenter: SegmenterData,
        strokes: StrokesLike | None = None,
        *,
        stop: Event | None = None,
    ) -> Segmentation:
        """Apply a `Segmenter`. See `Segmenter.segment` for the parameters and the result."""
        check_type("segmenter", segmenter, SegmenterData, "Use train_segmenter or load_segmenter.")
        validate_callbacks(None, stop)
        annotations = to_strokes(strokes, self.source.shape)
        cell_size = match_cell_size(
            self.source, segmenter.kind, segmenter.resolution, segmenter.downsample
        )
        with self._lock:
            if self._adaptation is None or self._adaptation[0] is not segmenter:
                sample = ImageSample(CellGrid(self.source, cell_size, self._tissue), stop)
                adaptation = adapt_to_image(segmenter, sample, stop)
                self._adaptation = segmenter, adaptation, _create_collector(adaptation.feature_map)
            _, (feature_map, classifier, unfamiliar_fraction), collector = self._adaptation
        classes, model_indices, stroke_indices = _merge_classes(segmenter.classes, annotations)
        classifier = _reorder_classes(classifier, model_indices, len(classes))
        labels_background = segmenter.labels_background
        if annotations.classes:
            examples = collector.collect_examples(annotations, stop)
            examples = examples._replace(labels=np.array(stroke_indices)[examples.labels])
            if len(examples.labels):
                contexts = feature_map.sample_context
                classifier = train_classifier(
                    classifier.space, contexts, examples, len(classes), classifier
                )
                labels_background |= is_on_background(feature_map.grid, examples)
        pixel_classifier = PixelClassifier(
            feature_map,
            classifier,
            np.empty((0, 0), np.float32),
            annotations,
            [index + 1 for index in stroke_indices],
            labels_background,
        )
        return Segmentation(pixel_classifier, classes, unfamiliar_fraction)


def _create_collector(feature_map: FeatureMap) -> ExampleCollector:
    return ExampleCollector(feature_map.grid, feature_map.retain_context_tile, _MAX_EXAMPLES)


def _merge_classes(
    model_classes: Sequence[SegmentClass], strokes: Strokes
) -> tuple[tuple[SegmentClass, ...], list[int], list[int]]:
    """Return the union of the classes, and the indices in it of the model's and the strokes'.

    Classes match by name, and take the strokes' value and colour. Those of a label array have no
    names, and match by value.
    """
    stroke_classes, declared = strokes.classes, strokes.declared_classes
    if strokes.is_label_array:
        by_value = {segment_class.value: segment_class for segment_class in model_classes}
        stroke_classes = declared = tuple(by_value.get(c.value, c) for c in stroke_classes)
    known = {segment_class.name: segment_class for segment_class in declared}
    used_values = {segment_class.value for segment_class in declared}
    reserved = used_values | {segment_class.value for segment_class in model_classes}
    free_values = (value for value in count(1) if value not in reserved)
    merged = {segment_class.name: segment_class for segment_class in stroke_classes}
    for segment_class in model_classes:
        value = (
            next(free_values)
            if segment_class.value in used_values and segment_class.name not in known
            else None
        )
        merged[segment_class.name] = known.get(segment_class.name) or replace(
            segment_class, value=value or segment_class.value
        )
    classes = tuple(sorted(merged.values(), key=lambda segment_class: segment_class.value))
    check_class_count(classes)
    indices = {segment_class.name: index for index, segment_class in enumerate(classes)}
    return (
        classes,
        [indices[segment_class.name] for segment_class in model_classes],
        [indices[segment_class.name] for segment_class in stroke_classes],
    )


def _reorder_classes(classifier: CellClassifier, indices: list[int], size: int) -> CellClassifier:
    """Move class i to `indices[i]` among `size` classes. The others get a probability of 0."""
    weights = np.zeros((len(classifier.centers), size), np.float32)
    weights[:, indices] = classifier.weights
    bias = np.full(size, -1 / size, np.float32)
    bias[indices] += classifier.bias + 1 / len(indices)
    return replace(classifier, weights=weights, bias=bias)


def segment_image(
    image: ImageLike,
    strokes: StrokesLike,
    *,
    mpp: float | None = None,
    resolution: float | None = None,
    texture_scale: float | None = None,
    stop: Event | None = None,
) -> Segmentation:
    """Train on an image's strokes, and label the rest of it.

    Parameters
    ----------
    image
        Anything that `open_image` opens, an array, or an `ImageSource`. A slide's background gets
        label 0 unless a class is annotated on it. An array is labelled whole.
    strokes
        An (H, W) integer array with 0 for unpainted, a list of `Annotation`, or an `AnnotationSet`,
        with 2 to 255 classes. Predicted and unclassified annotations are ignored.
    mpp
        Micrometres per pixel, overriding the image's.
    resolution
        Micrometres per working pixel; for an uncalibrated image, level-0 pixels per working pixel.
        By default it follows from the pixel size and the length of the strokes.
    texture_scale
        The factor, from 0.25 to 4, on the radii over which texture is pooled. By default 1, or 1.5
        for very long strokes and for short ones that made the resolution finer.
    stop
        Raises `CancelledError` when set.

    Returns
    -------
    Segmentation
        Lazy labels, in which annotated pixels keep their class.
    """
    session = SegmentationSession(image, mpp=mpp)
    return session.train(strokes, resolution=resolution, texture_scale=texture_scale, stop=stop)
