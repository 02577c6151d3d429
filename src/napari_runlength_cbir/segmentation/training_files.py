"""Pairing image files with their annotation files."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..annotations.annotation import Feature
from ..annotations.file_pairing import is_mask_name, pair_annotation_files
from ..annotations.formats.registry import read_annotations
from ..errors import CbirError
from ..images.discovery import find_images
from ..images.loader import open_image
from ..images.source import ImageSource
from ..store.label_table import WORKBOOK_SUFFIXES, read_label_table
from .batch_records import OUTPUT_SUFFIXES

_TABLE_SUFFIXES = (".csv", ".tsv", *WORKBOOK_SUFFIXES)


@dataclass(frozen=True)
class TrainingFile:
    """An image file and its annotation file.

    Attributes
    ----------
    image_path, annotation_path
        The files. The annotations are in any format that `read_annotations` reads.
    case, mpp
        From a table, or None.
    """

    image_path: Path
    annotation_path: Path
    case: str | None = None
    mpp: float | None = None

    def load_example(
        self, default_mpp: float | None, plane: int | None
    ) -> tuple[ImageSource, list[Feature]]:
        """Return the (image, strokes) pair. `default_mpp` applies if no pixel size is stated."""
        with open_image(self.image_path, plane) as source:
            annotations = read_annotations(self.annotation_path, source)
        if not any(annotation.label and not annotation.predicted for annotation in annotations):
            raise CbirError(
                f"{self.annotation_path} has no drawn annotation with a class. Predicted and "
                "unclassified annotations are not used for training."
            )
        return source.replace(mpp=self.mpp or source.mpp or default_mpp), annotations


def find_training_files(
    paths: Iterable[Path], annotation_path: Path | None = None
) -> tuple[list[TrainingFile], list[str]]:
    """Find each image's annotation file.

    Parameters
    ----------
    paths
        Images, directories of them, and tables with the columns path, mask, and optionally case
        and mpp. A table's paths are relative to it.
    annotation_path
        The directory of the annotation files, which are named after their images; or the file of
        the only image. By default they lie beside the images.

    Returns
    -------
    files : list of TrainingFile
        At least one.
    warnings : list of str
        A message for each image or row that is not used.
    """
    files, warnings, image_paths = [], [], []
    for path in paths:
        if path.suffix.lower() not in _TABLE_SUFFIXES:
            image_paths.append(path)
            continue
        rows, table_warnings = read_label_table(path)
        warnings += table_warnings
        for row in rows:
            if row.mask is None:
                warnings.append(f"Row {row.number} of {path.name} has no mask, and is not used.")
            else:
                pair = (path.parent / name.replace("\\", "/") for name in (row.path, row.mask))
                files.append(TrainingFile(next(pair), next(pair), row.case, row.mpp))
    images = [
        path
        for path in find_images(image_paths)
        if not (is_mask_name(path.name) or path.name.lower().endswith(OUTPUT_SUFFIXES))
    ]
    for path in [*images, *filter(None, [annotation_path])]:
        if not path.exists():
            raise CbirError(f"{path} does not exist.")
    if annotation_path is not None and not annotation_path.is_dir():
        if len(images) != 1:
            raise CbirError(
                f"One annotation file cannot describe {len(images)} images. Give their directory."
            )
        return [*files, TrainingFile(images[0], annotation_path)], warnings
    images_by_directory = defaultdict(list)
    for image in images:
        images_by_directory[annotation_path or image.parent].append(image)
    pairs: dict[Path, Path] = {}
    for directory, directory_images in images_by_directory.items():
        pairs |= pair_annotation_files(directory_images, directory)[0]
    files += [TrainingFile(image, pairs[image]) for image in images if image in pairs]
    used_paths = {path.resolve() for pair in pairs.items() for path in pair}
    warnings += [
        f"{image} has no annotation file, and is not used."
        for image in images
        if image.resolve() not in used_paths
    ]
    if not files:
        raise CbirError(
            "No image has an annotation file. For slide.svs, name it slide.geojson, slide.xml or "
            "slide_mask.png; or give its directory (--annotations), or a table."
        )
    return files, warnings
