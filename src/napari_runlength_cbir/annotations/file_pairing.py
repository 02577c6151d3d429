"""Pairing images with the annotation files that are named after them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ..errors import CbirError

_GEOMETRY_NAME = re.compile(r"(.+)\.(?:geojson|json|xml)(?:\.gz|\.zip)?", re.IGNORECASE)
_RASTER_NAME = re.compile(r"(.+?)(?:\.ome)?\.(?:png|tiff?)", re.IGNORECASE)
_MASK_NAME = re.compile(r"(.+)[-_.](?:mask|labels)(?:\.ome)?\.(?:png|tiff?)", re.IGNORECASE)


def is_mask_name(name: str) -> bool:
    """Return whether the file `name` marks a label mask, as "slide_mask.png" does."""
    return _MASK_NAME.fullmatch(name) is not None


def pair_annotation_files(
    images: Iterable[Path], directory: Path
) -> tuple[dict[Path, Path], list[Path]]:
    """Find the annotation file of each image in a directory.

    For slide.svs, its name is "slide" or "slide.svs", followed by a GeoJSON or XML suffix, or by
    "_mask" or "_labels" and a PNG or TIFF suffix. Outside the image's own directory, the PNG or
    TIFF suffix alone is enough.

    Parameters
    ----------
    images
        Distinct image files. None of them is taken as an annotation file without "_mask".
    directory
        The directory to list. Its subdirectories are not searched.

    Returns
    -------
    pairs : dict
        The annotation file of each image that has one.
    unmatched_files : list of Path
        The annotation files that are named after no image.

    Raises
    ------
    CbirError
        If a file matches several images, or an image several files.
    """
    images_by_stem, sibling_stems = defaultdict(list), set()
    resolved_directory = directory.resolve()
    for image in images:
        stems = {image.name, image.stem, image.stem.removesuffix(".ome")}
        for stem in stems:
            images_by_stem[stem].append(image)
        if image.parent.resolve() == resolved_directory:
            sibling_stems |= stems
    pairs: dict[Path, Path] = {}
    unmatched_files = []
    for file in sorted(directory.iterdir()):
        matches = [pattern.fullmatch(file.name) for pattern in (_GEOMETRY_NAME, _MASK_NAME)]
        if (raster := _RASTER_NAME.fullmatch(file.name)) and raster[1] not in sibling_stems:
            matches.insert(0, raster)
        if file.name.startswith(".") or not any(matches) or not file.is_file():
            continue
        candidates = (images_by_stem[match[1]] for match in matches if match)
        match next(filter(None, candidates), []):
            case []:
                unmatched_files.append(file)
            case [image]:
                if (other := pairs.setdefault(image, file)) != file:
                    raise CbirError(
                        f"{image.name} has several annotation files in {directory}: {other.name} "
                        f"and {file.name}. Keep one."
                    )
            case [first, second, *_]:
                raise CbirError(f"{file.name} matches both {first} and {second}. Rename them.")
    return pairs, unmatched_files
