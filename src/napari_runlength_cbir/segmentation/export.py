"""Writing the mask, outlines and preview of a segmentation in one pass over its pixels."""

from collections.abc import Sequence
from pathlib import Path
from threading import Event

import numpy as np
from numpy.typing import NDArray

from ..annotations.formats.geojson import write_geojson
from ..concurrency import ProgressCallback
from ..file_output import write_files_atomically
from ..images.sample import Box
from .measurements import AreaCounter, ClassArea
from .outlines import OutlineTracer
from .segmentation import Segmentation
from .texture_kernels import CodeArray

_PREVIEW_SIZE = 1536
_FILL_OPACITY = 0.35


def export_segmentation(
    segmentation: Segmentation,
    paths: Sequence[Path],
    progress: ProgressCallback,
    stop: Event | None,
) -> list[ClassArea]:
    """Replace the mask, outline and preview files at `paths`, all or none, and return the areas."""
    from PIL import Image

    source, classes = segmentation.source, segmentation.classes
    counter, tracer = AreaCounter(), OutlineTracer((0, 0, *source.shape))

    def collect_block(box: Box, indices: CodeArray) -> None:
        segmentation.count_block(counter, box, indices)
        tracer.add_block(box, indices)
        source.evict_tiles(box)

    with write_files_atomically(paths, overwrite=True) as (mask_path, outline_path, preview_path):
        segmentation.save_mask(
            mask_path, True, on_block=collect_block, progress=progress, stop=stop
        )
        write_geojson(outline_path, tracer.trace_outlines(classes), source, overwrite=True)
        preview = _render_preview(segmentation, tracer.indices)
        Image.fromarray(preview).save(preview_path, "PNG", compress_level=1)
    return counter.build_rows(classes, source.mpp)


def _render_preview(segmentation: Segmentation, indices: CodeArray) -> NDArray[np.uint8]:
    """Return an RGB thumbnail with translucent classes and opaque borders."""
    thumbnail = segmentation.source.render_thumbnail(max_size=_PREVIEW_SIZE)
    rows, columns = (
        ((np.arange(size) + 0.5) * indices.shape[axis] / size).astype(np.intp)
        for axis, size in enumerate(thumbnail.shape[:2])
    )
    indices = indices[rows].take(columns, axis=1)
    opacity = np.full(indices.shape, _FILL_OPACITY, np.float32)
    opacity[1:][indices[1:] != indices[:-1]] = 1
    opacity[:, 1:][indices[:, 1:] != indices[:, :-1]] = 1
    opacity[indices == 0] = 0
    colors = np.array(
        [(0, 0, 0), *(segment_class.color for segment_class in segmentation.classes)], np.float32
    )
    blended = thumbnail + opacity[..., None] * (colors[indices] - thumbnail)
    return np.asarray(np.rint(blended), np.uint8)
