"""Labelling an image with the labels that a store holds."""

from collections.abc import Callable
from contextlib import ExitStack
from math import ceil
from threading import Event
from time import monotonic

import numpy as np

from ..annotations.annotation import Annotation
from ..concurrency import ProgressCallback, validate_callbacks
from ..errors import CbirError, ChangedFileError, MissingFileError
from ..images.loader import ImageLike, open_image_source
from ..images.regions import Region
from ..images.sample import Box
from ..images.source import ImageSource
from ..images.tissue_detection import compute_tissue_map
from ..limits import MAX_CLASS_COUNT, check_limit
from ..mapping.maps import LabelMap
from ..search.sampling import sample_stratified
from ..store.file_identity import compute_identity
from ..store.file_locations import find_unsaved_image
from ..store.items import Item
from ..store.store import Store
from ..validation import check_type
from .cell_grid import CELL_PIXELS
from .segmentation import Segmentation
from .segmenter import train_segmenter
from .session import segment_image
from .window_suggestion import suggest_window_labels

_MAX_ITEMS = 600
_MAX_IMAGES = 48
_MAX_MAP_PIXELS = 16_000_000
_MAX_MERGED_BLOCKS = 16
_SHOW_INTERVAL_SECONDS = 1.0

type _Example = tuple[ImageSource, list[Annotation]]


def suggest_labels(
    store: Store,
    image: ImageLike,
    *,
    mpp: float | None = None,
    ignore_scale: bool = False,
    view: Box | None = None,
    show: Callable[[LabelMap], object] | None = None,
    progress: ProgressCallback | None = None,
    stop: Event | None = None,
) -> LabelMap:
    """Label an image's tissue from the labelled items of a store.

    A segmenter is trained on the items' pixels, so a region counts by its content and every pixel
    of tissue gets a label. If some label has no item whose image is available, windows are compared
    with the stored signatures instead, and the doubtful ones stay blank.

    Parameters
    ----------
    store
        A store with at least two labels. One region of each is enough to start with.
    image, mpp, ignore_scale
        As for `Store.query`.
    view, show, progress, stop
        As for `Finder.find`.

    Returns
    -------
    LabelMap
        The labels, with 0 on the background.
    """
    check_type("store", store, Store)
    progress = validate_callbacks(progress, stop)
    if view is not None:
        view = Region.from_box(view).box
    names = tuple(store.get_catalog().labels.count_items()) if len(store) else ()
    if len(names) < 2:
        raise CbirError(
            f"Suggesting needs at least 2 labels in the store, and it has {len(names)}. "
            "Draw a region of each kind of tissue, and add it with its label."
        )
    check_limit(len(names), MAX_CLASS_COUNT, "labels to paint with")
    with open_image_source(image, mpp) as opened, ExitStack() as stack:
        source, scale = store.settings.conform_image(opened, ignore_scale)
        tissue, _ = compute_tissue_map(source, scale)
        if not tissue.any():
            raise CbirError("The image has no tissue to label.")
        source = source.replace(tissue_mask=tissue)
        examples = _open_examples(store, opened, source, len(names), stack)
        if len(
            {annotation.label for _, annotations in examples for annotation in annotations}
        ) < len(names):
            return suggest_window_labels(store, names, source, scale, view, show, progress, stop)
        strokes = [
            annotation for other, regions in examples if other is source for annotation in regions
        ]
        if len(examples) == 1 and strokes:
            segmentation = segment_image(source, strokes, stop=stop)
        else:
            segmenter = train_segmenter(examples, progress=progress, stop=stop)
            segmentation = segmenter.segment(source, strokes, stop=stop)
        return _render_map(segmentation, names, view, show, progress, stop)


def _open_examples(
    store: Store, opened: ImageSource, source: ImageSource, label_count: int, stack: ExitStack
) -> list[_Example]:
    """Open a sample of the available labelled images. `source` stands for the target `opened`."""
    catalog = store.get_catalog()
    labelled = np.flatnonzero(catalog.labels.codes >= 0)
    selected = labelled[sample_stratified(catalog.labels.codes[labelled], _MAX_ITEMS + label_count)]
    items = store.items(catalog.ids[selected])
    unsaved_id = None
    if any(item.path is None for item in items):
        identity = compute_identity(opened)
        with store.session.database.read() as db:
            row = find_unsaved_image(db, identity)
        unsaved_id = None if row is None else row["id"]
    items_by_plane: dict[tuple[int, int], list[Item]] = {}
    for item in items:
        items_by_plane.setdefault((item.file_id, item.plane), []).append(item)
    examples, image_counts = [], dict.fromkeys((item.label for item in items), 0)
    for (file_id, plane), group in items_by_plane.items():
        labels, path = {item.label for item in group}, group[0].path
        is_target = file_id == unsaved_id or (path and (path, plane) == (opened.path, opened.plane))
        if (
            not is_target
            and min(map(image_counts.__getitem__, labels)) > _MAX_IMAGES // label_count
        ):
            continue
        try:
            stored = source if file_id == unsaved_id else stack.enter_context(store.open(group[0]))
        except MissingFileError, ChangedFileError:
            continue
        stored = source if is_target else store.settings.conform_image(stored, True)[0]
        # Regions are listed last, so that they cover the tiles of a labelled slide.
        group.sort(key=lambda item: item.kind == "region")
        examples.append((stored, [Annotation(store.read_region(i), i.label) for i in group]))
        for label in labels:
            image_counts[label] += 1
    return examples


def _merge_blocks(blocks: set[Box]) -> list[Box]:
    """Join adjacent `blocks` of a row, in row-major order, so that threads share each read."""
    merged: list[Box] = []
    for y, x, height, width in sorted(blocks):
        top, left, _, length = merged[-1] if merged else (-1, 0, 0, 0)
        if (top, left + length) == (y, x) and length < _MAX_MERGED_BLOCKS * width:
            merged[-1] = (y, left, height, length + width)
        else:
            merged.append((y, x, height, width))
    return merged


def _render_map(
    segmentation: Segmentation,
    names: tuple[str, ...],
    view: Box | None,
    show: Callable[[LabelMap], object] | None,
    progress: ProgressCallback,
    stop: Event | None,
) -> LabelMap:
    """Sample the labels block by block, those in `view` first."""
    (height, width), step = segmentation.shape, max(1, int(segmentation.downsample))
    step = max(step, ceil((height * width / _MAX_MAP_PIXELS) ** 0.5))
    labels = np.zeros((ceil(height / step), ceil(width / step)), np.uint8)
    indices = np.zeros(segmentation.classes[-1].value + 1, np.uint8)
    for segment_class in segmentation.classes:
        indices[segment_class.value] = 1 + [name.strip() for name in names].index(
            segment_class.name
        )
    window = round(CELL_PIXELS * segmentation.downsample)
    visible = segmentation.list_blocks(view) if view else []
    blocks = visible + _merge_blocks(set(segmentation.list_blocks()) - set(visible))
    shown_at = monotonic()
    for number, (y, x, block_height, block_width) in enumerate(blocks, 1):
        top, left = y // step, x // step
        bottom, right = ceil((y + block_height) / step), ceil((x + block_width) / step)
        shape = (bottom - top, right - left)
        # The last samples are moved inside the image, which the map may overhang.
        extent = min(bottom * step, height) - top * step, min(right * step, width) - left * step
        values = segmentation.read_labels((top * step, left * step, *extent), shape, stop=stop)
        labels[top:bottom, left:right] = indices[values]
        progress(number, len(blocks), "Labelling")
        is_due = number == len(visible) or monotonic() - shown_at > _SHOW_INTERVAL_SECONDS
        if show is not None and is_due and number < len(blocks):
            done = number / len(blocks)
            show(LabelMap(labels.copy(), names, step, window, segmentation.source, done))
            shown_at = monotonic()
    return LabelMap(labels, names, step, window, segmentation.source)
