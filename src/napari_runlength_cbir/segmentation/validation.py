"""Estimating how well a segmenter labels images that it was not trained on."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from threading import Event

import numpy as np

from ..concurrency import ProgressCallback, ignore_progress, validate_callbacks
from ..errors import ArgumentError
from ..images.loader import ImageLike
from .cell_grid import CELL_PIXELS, CellGrid, TissueMap
from .segmenter import Segmenter
from .strokes import SampleAxis, StrokesLike
from .training import AnnotatedImage, fit_segmenter, open_annotated_images

MAX_FOLD_COUNT = 10


def cross_validate_segmenter(
    examples: Iterable[tuple[ImageLike, StrokesLike]],
    cases: Sequence[Hashable | None] | None = None,
    *,
    resolution: float | None = None,
    texture_scale: float | None = None,
    progress: ProgressCallback | None = None,
    stop: Event | None = None,
) -> dict[str, float]:
    """Leave out each case in turn, train on the others, and score its annotated pixels.

    Parameters
    ----------
    examples, resolution, texture_scale
        As for `train_segmenter`.
    cases
        The case of each image. By default, or for None, an image is its own case. More than 10
        cases are dealt into 10 folds.
    progress, stop
        A callback, and an event that raises `CancelledError` when set.

    Returns
    -------
    dict
        The intersection over union of each class, by name, pooled over the images. A class is
        omitted if no fold can both train and test it, as when only one case has it.
    """
    progress = validate_callbacks(progress, stop)
    images = open_annotated_images(examples, None)
    cases = [None] * len(images) if cases is None else cases
    if len(cases) != len(images):
        raise ArgumentError(
            f"cases must have one entry per image, {len(images)}; got {len(cases)}."
        )
    numbers: dict[Hashable, int] = {}
    folds = [
        numbers.setdefault(image if case is None else case, len(numbers)) % MAX_FOLD_COUNT
        for image, case in zip(images, cases, strict=True)
    ]
    confusion: Counter[tuple[str, str | None]] = Counter()
    for fold in sorted(set(folds)):
        progress(fold, len(set(folds)), "Cross-validating")
        training = [image for image, other in zip(images, folds, strict=True) if other != fold]
        if (
            len(
                {
                    segment_class.name
                    for image in training
                    for segment_class in image.strokes.classes
                }
            )
            < 2
        ):
            continue
        data = fit_segmenter(training, resolution, texture_scale, ignore_progress, stop)
        for image, other in zip(images, folds, strict=True):
            if other == fold and image.strokes.classes:
                confusion += _count_confusion(Segmenter(**vars(data)), image, stop)
    return {
        name: confusion[name, name] / sum(n for pair, n in confusion.items() if name in pair)
        for name in sorted({expected for expected, _ in confusion})
    }


def _count_confusion(
    segmenter: Segmenter, image: AnnotatedImage, stop: Event | None
) -> Counter[tuple[str, str | None]]:
    """Count working pixels by annotated and predicted name, for the segmenter's classes."""
    confusion: Counter[tuple[str, str | None]] = Counter()
    names = {segment_class.value: segment_class.name for segment_class in segmenter.classes}
    with image.use_source() as source:
        segmentation = segmenter.segment(source, stop=stop)
        cell_size = round(segmentation.downsample * CELL_PIXELS)
        grid, step = CellGrid(source, cell_size, TissueMap()), max(1, cell_size // CELL_PIXELS)
        for tile in image.strokes.select_tiles(grid):
            box = grid.get_tile_box(tile)
            shape = (max(1, box[2] // step), max(1, box[3] // step))
            rows, columns = (SampleAxis(box[i], box[i + 2] / shape[i], shape[i]) for i in (0, 1))
            if (expected := image.strokes.rasterize_indices(rows, columns)) is None:
                continue
            actual = segmentation.read_labels(box, shape, stop=stop)
            for index, segment_class in enumerate(image.strokes.classes, 1):
                if segment_class.name in names.values():
                    values, counts = np.unique(actual[expected == index], return_counts=True)
                    for value, count in zip(values.tolist(), counts.tolist(), strict=True):
                        confusion[segment_class.name, names.get(value)] += count
    return confusion
