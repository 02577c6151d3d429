"""The tissue mask of the annotated image, and the user's corrections to it."""

import numpy as np
from psygnal import Signal

from ...annotations.tissue_corrections import read_tissue_correction, write_tissue_correction
from ...images.sample import Mask
from ...images.source import ImageSource
from ...images.tissue_detection import compute_tissue_map
from .annotations import AnnotationModel
from .task_runner import Dispatch, TaskRunner

_MAX_MASK_PIXELS = 4096**2  # a larger Labels layer is slow to paint and to save


class TissueModel:
    """Loads, detects and saves the tissue mask of an `AnnotationModel`'s image.

    Parameters
    ----------
    annotation
        Supplies the image, and the database in which corrections are saved.
    dispatch
        Queues a call for the main thread.

    Attributes
    ----------
    correction
        The corrected mask, which spans the image, or None while the detected one applies.
    mask, step
        The (h, w) mask to display, or None until `load_mask` has finished, and the level-0 pixels
        per mask pixel.
    runner
        Detects the tissue.
    """

    correction_changed = Signal()
    mask_loaded = Signal()
    """`mask` was replaced by something other than `save_correction`."""

    def __init__(self, annotation: AnnotationModel, dispatch: Dispatch) -> None:
        self.correction: Mask | None = None
        self.mask: Mask | None = None
        self.step = 1
        self.runner = TaskRunner(dispatch)
        self._annotation = annotation
        annotation.image_changed.connect(self._on_image_changed)
        self._on_image_changed()

    def apply_correction(self, source: ImageSource) -> ImageSource:
        """Return `source`, the annotated image, with the corrected mask if there is one."""
        return source if self.correction is None else source.replace(tissue_mask=self.correction)

    def load_mask(self) -> None:
        """Compute `mask` in a task, unless it is loaded."""
        source = self.apply_correction(self._annotation.get_image()[0])
        if self.mask is None:
            self.runner.run_task(
                "Finding the tissue",
                lambda _: compute_tissue_map(source, 1, _MAX_MASK_PIXELS),
                lambda result: self._set_mask(*result),
            )

    def save_correction(self, mask: Mask) -> None:
        """Save `mask`, an edited copy of the loaded one, unless they are equal."""
        if self.mask is not None and not np.array_equal(mask, self.mask):
            self.mask = mask
            self._write_correction(mask)

    def discard_correction(self) -> None:
        """Return to the detected mask."""
        self._write_correction(None)
        self._set_mask(None, 1)

    def close(self) -> None:
        """Stop the task."""
        self.runner.close()

    def _write_correction(self, mask: Mask | None) -> None:
        database = self._annotation.autosave.get_database()
        if (image_id := self._annotation.image_id) is not None:
            write_tissue_correction(database, image_id, mask)
            self.correction = mask
            self.correction_changed.emit()

    def _set_mask(self, mask: Mask | None, step: int) -> None:
        self.runner.discard_task()
        self.mask, self.step = mask, step
        self.mask_loaded.emit()

    def _on_image_changed(self) -> None:
        database, image_id = self._annotation.database, self._annotation.image_id
        previous, self.correction = self.correction, None
        self.runner.set_status("")
        if database is not None and image_id is not None:
            with self.runner.report_errors():
                self.correction = read_tissue_correction(database, image_id)
        self._set_mask(None, 1)
        if self.correction is not previous:
            self.correction_changed.emit()
