"""Training a segmenter on the strokes of several images."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from threading import Event

import numpy as np

from ..annotations.colors import assign_label_colors
from ..concurrency import ProgressCallback, raise_if_cancelled
from ..errors import ArgumentError, CbirError
from ..images.loader import ImageLike, to_image_source
from ..images.sample import HOUNSFIELD
from ..images.source import ImageSource
from ..search.blas import limit_blas_threads
from ..search.sampling import sample_uniformly
from .cell_grid import CELL_PIXELS, CellGrid, TissueMap, subsample_list
from .classifier import compute_margins, train_classifier
from .color_normalization import ColorStatistics, pool_color_statistics
from .examples import ExampleCollector, Examples, drop_empty_classes, is_on_background
from .feature_map import FeatureMap, fit_encoder
from .feature_space import fit_feature_space
from .image_sample import ImageSample
from .model_file import SegmenterData
from .resolution import match_cell_size, select_working_scale
from .similarity import measure_nearest_distances
from .stroke_input import to_strokes
from .strokes import SegmentClass, Strokes, StrokesLike, check_class_count
from .transfer import TrainingImage, fit_transfer_model

_MAX_ENCODER_IMAGES = 24
_MAX_ENCODER_PATCHES = 64
_MAX_EXAMPLES_PER_IMAGE = 512
_SAMPLE_CELLS_PER_IMAGE = 384
_MIN_PSEUDO_LABEL_MARGIN = 0.5
_MAX_PSEUDO_LABEL_NOVELTY = 1.5  # times the median distance to the nearest annotated cell


@dataclass(frozen=True, eq=False)
class AnnotatedImage:
    """A training image and its validated strokes.

    Attributes
    ----------
    source, strokes
        The image and its annotations.
    name
        Identifies the image in messages.
    is_owned
        Whether `source` was opened from a path, and is to be closed after each use.
    """

    source: ImageSource
    strokes: Strokes
    name: str
    is_owned: bool

    @contextmanager
    def use_source(self) -> Iterator[ImageSource]:
        """Yield `source`, name the image in any `CbirError`, and release an owned file."""
        try:
            with _prefix_errors(self.name):
                yield self.source
        finally:
            if self.is_owned:
                self.source.close()


@contextmanager
def _prefix_errors(name: str) -> Iterator[None]:
    try:
        yield
    except CbirError as error:
        if not str(error).startswith(f"{name} "):
            error.args = (f"{name}: {error}",)
        raise


def open_annotated_images(
    pairs: Iterable[tuple[ImageLike, StrokesLike]], mpp: float | None
) -> list[AnnotatedImage]:
    """Validate (image, strokes) `pairs`. `mpp` overrides the pixel size of every image."""
    images = []
    for number, pair in enumerate(pairs if isinstance(pairs, Iterable) else [pairs], 1):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ArgumentError(
                f"examples must be a list of (image, strokes) pairs, got a {type(pair).__name__}."
            )
        source = to_image_source(pair[0], mpp)
        name = source.name or f"Image {number}"
        is_owned = source.path is not None and not isinstance(pair[0], ImageSource)
        if is_owned:
            source.close()
        with _prefix_errors(name):
            images.append(AnnotatedImage(source, to_strokes(pair[1], source.shape), name, is_owned))
    return images


def _collect_classes(images: Sequence[AnnotatedImage]) -> tuple[SegmentClass, ...]:
    """Match classes by name. Each keeps its first value and colour, unless another has them."""
    first: dict[str, SegmentClass] = {}
    for image in images:
        for segment_class in image.strokes.classes:
            first.setdefault(segment_class.name, segment_class)
    names_by_value = {
        segment_class.value: segment_class.name for segment_class in reversed(first.values())
    }
    names_by_color = {
        segment_class.color: segment_class.name for segment_class in reversed(first.values())
    }
    colors = assign_label_colors(first, {name: color for color, name in names_by_color.items()})
    free_values = (value for value in count(1) if value not in names_by_value)
    classes = [
        replace(
            item,
            value=item.value if names_by_value[item.value] == name else next(free_values),
            color=colors[name],
        )
        for name, item in first.items()
    ]
    check_class_count(classes)
    return tuple(sorted(classes, key=lambda segment_class: segment_class.value))


@limit_blas_threads()
def fit_segmenter(
    images: Sequence[AnnotatedImage],
    resolution: float | None,
    texture_scale: float | None,
    progress: ProgressCallback,
    stop: Event | None,
) -> SegmenterData:
    """Fit the data of a segmenter to `images`. See `train_segmenter` for the parameters."""
    classes = _collect_classes(images)
    images = [image for image in images if image.strokes.classes]
    # Uncalibrated images come last, so that they are refused if any image is calibrated.
    first = max(images, key=lambda image: image.source.mpp or 0).source
    extents = [
        image.strokes.measure_extent() * (image.source.mpp or 1) / (first.mpp or 1)
        for image in images
    ]
    extent = float(np.median(extents))
    scale = select_working_scale(first, extent, resolution, texture_scale)
    extent /= scale.cell_size
    downsample = scale.cell_size / CELL_PIXELS
    resolution = first.mpp and first.mpp * downsample

    def read_sample(source: ImageSource) -> ImageSample:
        raise_if_cancelled(stop)
        cell_size = match_cell_size(source, first.kind, resolution, downsample)
        return ImageSample(CellGrid(source, cell_size, TissueMap(source)), stop)

    image_statistics, patches = [], {}
    encoder_indices = subsample_list(list(range(len(images))), _MAX_ENCODER_IMAGES)
    for index, image in enumerate(images):
        progress(index, 3 * len(images), f"Sampling {image.name}")
        with image.use_source() as source:
            sample = read_sample(source)
        image_statistics.append(sample.statistics)
        if index in encoder_indices:
            patch_count = max(4, _MAX_ENCODER_PATCHES // len(encoder_indices))
            patches[index] = subsample_list(sample.patches, patch_count)
    statistics = _select_normalizations(images, image_statistics)
    encoder, _ = fit_encoder(
        [statistics[i].normalize_planes(*patch) for i in patches for patch in patches[i]], stop
    )
    del patches

    indices = {segment_class.name: index for index, segment_class in enumerate(classes)}
    training_images, labels_background = [], False
    for index, image in enumerate(images):
        progress(len(images) + 2 * index, 3 * len(images), f"Training on {image.name}")
        with image.use_source() as source:
            features = FeatureMap(
                read_sample(source), scale.texture_scale, statistics[index], encoder, stop
            )
            collector = ExampleCollector(
                features.grid, features.get_context_tile, _MAX_EXAMPLES_PER_IMAGE
            )
            examples = collector.collect_examples(image.strokes, stop)
        labels_background |= is_on_background(features.grid, examples)
        labels = np.array([indices[segment_class.name] for segment_class in image.strokes.classes])[
            examples.labels
        ]
        is_self_normalized = statistics[index] is image_statistics[index]
        training_images.append(
            _summarize_image(features, examples._replace(labels=labels), extent, is_self_normalized)
        )
    classes, lookup = drop_empty_classes(classes, np.hstack([i.labels for i in training_images]))
    lookup = np.append(lookup, -1)  # A missing pseudo-label stays missing.
    training_images = [
        image._replace(labels=lookup[image.labels], pseudo_labels=lookup[image.pseudo_labels])
        for image in training_images
    ]
    model = fit_transfer_model(training_images, len(classes))
    progress(3 * len(images), 3 * len(images), "Trained")
    settings = first.kind, resolution, downsample, scale.texture_scale, labels_background, extent
    return SegmenterData(classes, *settings, encoder, model)


def _summarize_image(
    features: FeatureMap, examples: Examples, stroke_extent: float, is_self_normalized: bool
) -> TrainingImage:
    """Keep an image's examples, and a sample of its cells as its own strokes classify them."""
    rows = sample_uniformly(len(features.sample_context), _SAMPLE_CELLS_PER_IMAGE)
    pseudo_labels = np.full(len(rows), -1)
    class_indices, labels = np.unique(examples.labels, return_inverse=True)
    if len(class_indices) > 1:
        contexts, examples_by_index = features.sample_context, examples._replace(labels=labels)
        space = fit_feature_space(contexts, stroke_extent)
        classifier = train_classifier(space, contexts, examples_by_index, len(class_indices))
        scores = classifier.compute_scores(contexts[rows])
        is_confident = compute_margins(scores) > _MIN_PSEUDO_LABEL_MARGIN
        # The class of a cell unlike every stroke, such as glass, is arbitrary at any margin.
        points, anchors = map(space.transform_contexts, (contexts[rows], examples.features))
        novelty = measure_nearest_distances(points, anchors)
        is_confident &= novelty <= _MAX_PSEUDO_LABEL_NOVELTY * np.median(novelty)
        pseudo_labels[is_confident] = class_indices[scores[is_confident].argmax(axis=1)]
    return TrainingImage(
        features.statistics,
        is_self_normalized,
        examples.features,
        examples.labels,
        features.sample_context[rows],
        pseudo_labels,
    )


def _select_normalizations(
    images: Sequence[AnnotatedImage], statistics: list[ColorStatistics]
) -> list[ColorStatistics]:
    """Normalize an image by its own statistics only if it has several classes.

    In an image of one class, normalization would remove the colour of that class. It takes the
    statistics of the most similar image of several classes, or else those of all images together.
    """
    mixed = [
        s for s, image in zip(statistics, images, strict=True) if len(image.strokes.classes) > 1
    ]
    if not mixed or statistics[0].kind == HOUNSFIELD:
        return [pool_color_statistics(statistics)] * len(images)
    means = np.array([estimate.mean for estimate in mixed])
    return [
        candidate
        if candidate in mixed
        else mixed[np.square(means - candidate.mean).sum(axis=1).argmin()]
        for candidate in statistics
    ]
