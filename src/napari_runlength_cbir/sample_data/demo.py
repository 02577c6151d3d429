"""The demo: an indexed store, with an image and a slide to query it with."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..annotations.annotation import Feature
from ..annotations.geometry import create_stroke_geometry
from ..concurrency import ProgressCallback, ignore_progress
from ..file_output import StrPath
from ..images.file_access import to_absolute_path
from ..images.regions import Region
from ..store.store import Store
from . import images

_BRUSH_RADIUS = 5
# For each class: its colour, and the (y, x) paths of its strokes.
_STROKES = {
    "epithelium": (
        (0, 200, 60),
        [
            [(70, 205), (140, 225), (205, 205)],
            [(70, 380), (150, 415), (235, 385)],
            [(260, 60), (350, 100)],
        ],
    ),
    "stroma": (
        (0, 110, 255),
        [[(255, 125), (300, 190), (275, 255)], [(120, 480), (250, 475), (345, 425)]],
    ),
    "lumen": ((255, 220, 0), [[(315, 14), (380, 24)], [(110, 332), (165, 360)]]),
}


@dataclass(frozen=True, eq=False)
class Demo:
    """The demo's files.

    Attributes
    ----------
    store_path
        The store.
    image, image_path, region
        The real sample, as (H, W, 3) pixels and as a calibrated file, and a gland in it.
    slide_path, slide_region
        The synthetic slide, and a region of glands in it.
    strokes
        Model-labelled brush strokes of three classes on the real sample.
    """

    store_path: Path
    image: NDArray[np.uint8]
    image_path: Path
    region: Region
    slide_path: Path
    slide_region: Region
    strokes: list[Feature]


def create_demo(
    directory: StrPath | None = None, progress: ProgressCallback = ignore_progress
) -> Demo:
    """Write and index the demo files that do not exist yet.

    Parameters
    ----------
    directory
        The output directory. By default, in the user's data directory.
    progress
        Receives the progress of indexing.

    Returns
    -------
    Demo
    """
    directory = images.get_sample_directory() if directory is None else to_absolute_path(directory)
    progress(0, 1, "Drawing synthetic tissue")
    collection_directory, label_table = images.create_synthetic_collection(directory)
    sample_path = images.create_sample_image(directory)
    slide_path = images.create_synthetic_slide(directory)
    with Store(directory / "demo.cbir") as store:
        for report in (
            store.add(collection_directory, label_table, progress=progress),
            store.add(sample_path, case="sample", tile=128, progress=progress),
            store.add(slide_path, case="synthetic slide", progress=progress),
        ):
            if report.failed:
                raise report.failed[0].error
    return Demo(
        store.path,
        images.load_immunohistochemistry(),
        sample_path,
        Region.from_box((40, 30, 150, 150)),
        slide_path,
        Region.from_box(images.SLIDE_GLANDS_BOX),
        [
            Feature(
                Region.from_geometry(create_stroke_geometry(path, _BRUSH_RADIUS)), name, color=color
            )
            for name, (color, paths) in _STROKES.items()
            for path in paths
        ],
    )
