"""Finding the annotations of each stored image, for a dataset of masks."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path

from ..annotations.annotation import Annotation
from ..annotations.database import AnnotationDatabase
from ..annotations.file_pairing import pair_annotation_files
from ..annotations.formats.registry import read_annotations
from ..annotations.image_id import ImageId
from ..annotations.last_database import read_last_database_path
from ..annotations.model import AnnotationSet
from ..annotations.snapshot import AnnotationSnapshot
from ..errors import ArgumentError, CbirError
from ..file_output import StrPath
from ..images.source import ImageSource
from ..store.items import Item
from ..store.store import Store
from ..validation import check_type, coerce_path

type ImageAnnotations = StrPath | AnnotationSet | Iterable[Annotation]
type AnnotationSource = StrPath | AnnotationDatabase | Mapping[StrPath, ImageAnnotations] | None
type AnnotatedPlane = tuple[Item, tuple[int, int], AnnotationSnapshot]
"""An item of a plane, the plane's level-0 (height, width), and its annotations."""


def iterate_annotated_planes(
    store: Store, planes: list[Item], source: AnnotationSource, warnings: list[str]
) -> Iterator[AnnotatedPlane]:
    """Load the annotations of the stored planes that have any.

    Parameters
    ----------
    store, planes
        The store, and one item of each of its planes that has a file.
    source
        As the `annotations` argument of `export_dataset`.
    warnings
        Receives a message if files in the directory `source` match no stored image.

    Yields
    ------
    AnnotatedPlane
        In the order of `planes`.
    """
    if source is None:
        with closing(AnnotationDatabase(read_last_database_path())) as database:
            yield from _iterate_saved_annotations(store, planes, database)
    elif isinstance(source, AnnotationDatabase):
        yield from _iterate_saved_annotations(store, planes, source)
    else:
        check_type("annotations", source, (str, os.PathLike, Mapping))
        by_path = _match_paths(planes, source, warnings)
        plane_counts = Counter(item.path for item in planes)
        for item in planes:
            if item.path is not None and item.path in by_path:
                if plane_counts[item.path] > 1:
                    raise CbirError(
                        f"{item.name} has several planes, and its annotations name none. "
                        "Import them on the right plane in the viewer, and export from there."
                    )
                with store.open(item) as image:
                    yield item, image.shape, _load_snapshot(by_path[item.path], image)


def _iterate_saved_annotations(
    store: Store, planes: list[Item], database: AnnotationDatabase
) -> Iterator[AnnotatedPlane]:
    """Yield each plane's annotations from `database` or, failing that, its labelled regions."""
    regions = defaultdict(list)
    for region in store.regions():
        if region.label is not None:
            regions[region.file_id, region.plane].append(region)
    has_objects = database.count_objects() > 0
    for item in planes:
        plane_regions = regions[item.file_id, item.plane]
        if not (has_objects or plane_regions):
            continue
        with store.open(item) as image:
            if has_objects and database.count_objects(image_id := ImageId.from_image(image)):
                yield item, image.shape, database.open_annotations(image_id, image.shape).snapshot
            elif plane_regions:
                annotations = [Annotation(store.read_region(r), r.label) for r in plane_regions]
                yield item, image.shape, _load_snapshot(annotations, image)


def _load_snapshot(annotations: ImageAnnotations, image: ImageSource) -> AnnotationSnapshot:
    """Convert a file, a set or a list of annotations of `image`."""
    if isinstance(annotations, str | os.PathLike):
        annotations = read_annotations(annotations, image)
    if not isinstance(annotations, AnnotationSet):
        annotations = AnnotationSet.from_annotations(annotations, image.shape)
    return annotations.snapshot


def _match_paths(
    planes: list[Item], source: StrPath | Mapping[StrPath, ImageAnnotations], warnings: list[str]
) -> Mapping[Path, ImageAnnotations]:
    """Key a mapping, or the files of a directory, by the paths of the stored images."""
    stored_paths = {item.path.resolve(): item.path for item in planes if item.path is not None}
    if isinstance(source, Mapping):
        resolved = {coerce_path("annotations", k).resolve(): v for k, v in source.items()}
        if unknown_paths := resolved.keys() - stored_paths.keys():
            raise ArgumentError(f"{min(unknown_paths)} is not in the store. Add it first.")
        return {stored_paths[path]: annotations for path, annotations in resolved.items()}
    if not (directory := coerce_path("annotations", source)).is_dir():
        raise ArgumentError(f"annotations must be a directory, and {directory} is not one.")
    pairs, unmatched_files = pair_annotation_files(stored_paths.values(), directory)
    if unmatched_files:
        warnings.append(
            f"{len(unmatched_files):,} of the files in {directory}, such as "
            f"{unmatched_files[0].name}, are named like no stored image, and are omitted."
        )
    return pairs
