"""The lazy result of segmenting one image."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from threading import Event

import numpy as np

from ..annotations.annotation import Feature
from ..annotations.formats.label_mask import write_label_mask
from ..annotations.formats.registry import write_annotations
from ..concurrency import ProgressCallback, validate_callbacks
from ..errors import ArgumentError
from ..file_output import StrPath, check_output_path
from ..images.region_input import RegionLike
from ..images.sample import Box
from ..limits import MAX_CLASS_COUNT, check_count
from ..validation import coerce_to_list
from .inference import PixelClassifier
from .label_reader import LabelReader
from .measurements import AreaCounter, ClassArea, RegionSelection, build_area_rows
from .outlines import OutlineTracer
from .strokes import SegmentClass
from .texture_kernels import CodeArray
from .uncertainty import rank_uncertain_points


class Segmentation(LabelReader):
    """A lazy label pyramid in which every pixel of tissue has exactly one class.

    Create one with `segment_image` or `Segmenter.segment`. See `LabelReader` for the labels.

    Attributes
    ----------
    unfamiliar_fraction
        The estimated fraction of the tissue that is unlike the segmenter's training images. It is 0
        for an image that was segmented from its own strokes alone.
    """

    def __init__(
        self,
        classifier: PixelClassifier,
        classes: tuple[SegmentClass, ...],
        unfamiliar_fraction: float = 0.0,
    ) -> None:
        super().__init__(classifier, classes)
        self.unfamiliar_fraction = unfamiliar_fraction

    def __repr__(self) -> str:
        names = ", ".join(segment_class.name for segment_class in self.classes)
        return f"<Segmentation {self.shape}: {names}>"

    def suggest_strokes(self, count: int = 10) -> list[tuple[int, int]]:
        """Return up to `count` separate level-0 (y, x) points at which a stroke helps most."""
        check_count("count", count, 1000)
        return rank_uncertain_points(self._classifier, count)

    @cached_property
    def _tissue_pixel_count(self) -> float:
        mask = self._classifier.grid.tissue.mask
        fraction = 1 if mask is None else int(np.count_nonzero(mask)) / mask.size
        return self.shape[0] * self.shape[1] * fraction

    def estimate_areas(self) -> list[ClassArea]:
        """Return the areas of the classes on tissue, estimated in milliseconds from a sample."""
        points = self._classifier.feature_map.sample_context
        labels = self._classifier.classifier.compute_scores(points).argmax(axis=1)
        fractions = np.bincount(labels, minlength=len(self.classes)) / len(labels)
        counts = np.rint(fractions * self._tissue_pixel_count).astype(int).tolist()
        return build_area_rows(self.classes, counts, counts, [None] * len(counts), self.source.mpp)

    def measure_areas(
        self,
        region: RegionLike | None = None,
        *,
        progress: ProgressCallback | None = None,
        stop: Event | None = None,
    ) -> list[ClassArea]:
        """Count the level-0 pixels and the connected components of each class.

        Parameters
        ----------
        region
            The part of the image to measure. By default, all of it.
        progress, stop
            A callback, and an event that raises `CancelledError` when set.

        Returns
        -------
        list of ClassArea
            One row per class.
        """
        progress, counter = validate_callbacks(progress, stop), AreaCounter()
        selection, read = (
            RegionSelection(region, self.shape),
            partial(self._read_indices, stop=stop),
        )
        for box in selection.iterate_blocks("Measuring areas", progress, stop):
            self.count_block(counter, box, selection.read_indices(read, box, box[2:]))
        return counter.build_rows(self.classes, self.source.mpp)

    def count_block(self, counter: AreaCounter, box: Box, indices: CodeArray) -> None:
        """Add the class `indices` of a level-0 `box` to `counter`, with the tissue among them."""
        tissue = None
        if self._classifier.labels_background:
            ys, xs = (np.arange(box[i], box[i] + box[i + 2]) for i in (0, 1))
            tissue = self._classifier.grid.tissue.contains_points(ys[:, None], xs)
        counter.add_block(box, indices, tissue)

    def to_annotations(
        self,
        classes: Iterable[int | str] | None = None,
        region: RegionLike | None = None,
        *,
        progress: ProgressCallback | None = None,
        stop: Event | None = None,
    ) -> list[Feature]:
        """Trace outlines that have neither gaps nor overlaps between classes.

        Parameters
        ----------
        classes
            The values or names of the classes to return. By default, all.
        region
            The part of the image to trace. Above 16 megapixels, its box is subsampled to that size.
        progress, stop
            A callback, and an event that raises `CancelledError` when set.

        Returns
        -------
        list of Feature
            One predicted feature per connected component, labelled with its class's name.
        """
        progress = validate_callbacks(progress, stop)
        names = {
            key: segment_class.name
            for segment_class in self.classes
            for key in (segment_class.value, segment_class.name)
        }
        keys = coerce_to_list(
            "classes", names if classes is None else classes, (str, int, np.integer)
        )
        if unknown := [key for key in keys if key not in names]:
            raise ArgumentError(f"classes must be among those of {self!r}, got {unknown[0]!r}.")
        selection, read = (
            RegionSelection(region, self.shape),
            partial(self._read_indices, stop=stop),
        )
        tracer, selected = OutlineTracer(selection.box), {names[key] for key in keys}
        for box in selection.iterate_blocks("Tracing outlines", progress, stop):
            tracer.add_block(box, selection.read_indices(read, box, box[2:]))
        return [
            feature for feature in tracer.trace_outlines(self.classes) if feature.label in selected
        ]

    def save_outlines(
        self,
        path: StrPath,
        overwrite: bool = False,
        *,
        progress: ProgressCallback | None = None,
        stop: Event | None = None,
    ) -> None:
        """Write `to_annotations` to `path`, in the format of its suffix, as `write_annotations`."""
        check_output_path(path, overwrite)
        features = self.to_annotations(progress=progress, stop=stop)
        write_annotations(path, features, self.source, overwrite)

    def save_mask(
        self,
        path: StrPath,
        overwrite: bool = False,
        *,
        on_block: Callable[[Box, CodeArray], None] | None = None,
        progress: ProgressCallback | None = None,
        stop: Event | None = None,
    ) -> None:
        """Write the labels as a pyramidal 8-bit OME-TIFF with its class table.

        Parameters
        ----------
        path, overwrite
            The output file, and whether an existing one may be replaced.
        on_block
            Called in row-major order with each level-0 box and its 1 + class indices.
        progress, stop
            A callback, and an event that raises `CancelledError` when set.
        """
        if self._values[-1] > MAX_CLASS_COUNT:
            raise ArgumentError(f"A mask holds class values up to 255, got {self._values[-1]}.")

        def read_block(box: Box, shape: tuple[int, int]) -> CodeArray:
            indices = self._read_indices(box, shape, stop)
            if on_block is not None:
                on_block(box, indices)
            return self._convert_to_values(indices).view(np.uint8)

        write_label_mask(
            path,
            read_block,
            self.shape,
            {
                segment_class.value: (segment_class.name, segment_class.color)
                for segment_class in self.classes
            },
            mpp=self.source.mpp,
            scan_origin=self.source.scan_origin,
            overwrite=overwrite,
            progress=validate_callbacks(progress, stop),
            stop=stop,
        )
