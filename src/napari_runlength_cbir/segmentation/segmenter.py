"""A trained segmenter: training it, applying it, saving it and loading it."""

from collections.abc import Iterable
from threading import Event

from ..concurrency import ProgressCallback, validate_callbacks
from ..file_output import StrPath
from ..images.loader import ImageLike
from .model_file import SegmenterData, read_segmenter_file, write_segmenter_file
from .segmentation import Segmentation
from .session import SegmentationSession
from .strokes import StrokesLike
from .training import fit_segmenter, open_annotated_images


class Segmenter(SegmenterData):
    """A model that labels images like those it was trained on. See `SegmenterData` for its fields.

    Create one with `train_segmenter` or `load_segmenter`.
    """

    def segment(
        self,
        image: ImageLike,
        strokes: StrokesLike | None = None,
        *,
        mpp: float | None = None,
        stop: Event | None = None,
    ) -> Segmentation:
        """Label an image, after resampling it and adapting to its staining.

        Parameters
        ----------
        image
            An image with the segmenter's kind of pixel. It needs a pixel size if the segmenter has
            a `resolution`.
        strokes
            The image's own annotations, which keep their class and refine the result. Their classes
            match the segmenter's by name, or by value for a label array. Others are added.
        mpp
            Micrometres per pixel, overriding the image's.
        stop
            Raises `CancelledError` when set.

        Returns
        -------
        Segmentation
            Lazy labels.
        """
        return SegmentationSession(image, mpp=mpp).apply(self, strokes, stop=stop)

    def save(self, path: StrPath, overwrite: bool = False) -> None:
        """Write the segmenter to one file, atomically.

        Parameters
        ----------
        path
            The output file. The usual suffix is ".segmenter".
        overwrite
            Whether an existing file may be replaced.
        """
        write_segmenter_file(self, path, overwrite)


def load_segmenter(path: StrPath) -> Segmenter:
    """Read a file that `Segmenter.save` wrote.

    Parameters
    ----------
    path
        The file. It holds no code, so loading it runs none.

    Returns
    -------
    Segmenter
        It gives the same labels as the one that was saved.
    """
    return Segmenter(**vars(read_segmenter_file(path)))


def train_segmenter(
    examples: Iterable[tuple[ImageLike, StrokesLike]],
    *,
    mpp: float | None = None,
    resolution: float | None = None,
    texture_scale: float | None = None,
    progress: ProgressCallback | None = None,
    stop: Event | None = None,
) -> Segmenter:
    """Train a segmenter on the strokes of one or more images.

    Parameters
    ----------
    examples
        (image, strokes) pairs, as for `segment_image`. The images have one kind of pixel, and are
        all calibrated or all uncalibrated. Classes match by name, or by value in label arrays, and
        an image need not have all of them.
    mpp
        Micrometres per pixel, overriding that of every image.
    resolution, texture_scale
        As for `segment_image`.
    progress, stop
        A callback, and an event that raises `CancelledError` when set.

    Returns
    -------
    Segmenter
        The trained model.
    """
    progress = validate_callbacks(progress, stop)
    images = open_annotated_images(examples, mpp)
    return Segmenter(**vars(fit_segmenter(images, resolution, texture_scale, progress, stop)))
