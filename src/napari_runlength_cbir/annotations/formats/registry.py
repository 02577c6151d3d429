"""Reading and writing annotations in any supported format."""

import json
from pathlib import Path
from typing import Literal, get_args

from ...errors import CbirError
from ...file_output import StrPath
from ...images.loader import ImageLike
from ...images.source import ImageSource
from ...validation import coerce_path
from ..model import AnnotationSet
from ..snapshot import AnnotationSnapshot
from . import asap, imagescope
from .common import (
    AnnotationList,
    AnnotationsLike,
    collect_features,
    open_optional_image,
    read_file_content,
)
from .geojson import read_geojson, write_geojson
from .label_mask import write_label_mask
from .label_mask_reader import read_label_mask
from .xml_common import parse_xml

type FileFormat = Literal["geojson", "asap", "imagescope", "mask"]

FORMATS_BY_SUFFIX: dict[str, FileFormat] = {
    ".geojson": "geojson",
    ".json": "geojson",
    ".gz": "geojson",
    ".zip": "geojson",
    ".xml": "asap",
    ".tif": "mask",
    ".tiff": "mask",
    ".png": "mask",
}
"""The format that is written for each suffix."""

_MASK_SIGNATURES = (b"\x89PNG", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEADER_BYTES = 65_536
_XML_PARSERS = {asap.ROOT_TAG: asap.parse_asap, imagescope.ROOT_TAG: imagescope.parse_imagescope}


def read_annotations(path: StrPath, image: ImageLike | None = None) -> AnnotationList:
    """Read QuPath GeoJSON, ASAP XML, ImageScope XML or a label mask, recognised by its content.

    Parameters
    ----------
    path
        The file. GeoJSON and XML may be compressed with gzip or ZIP. A mask is PNG or TIFF.
    image
        The annotated image. It determines QuPath's origin and plane, and the scale of a mask.

    Returns
    -------
    AnnotationList
        A list of features in level-0 pixels, each with its class as its label. Its
        `skipped_count` is the number of degenerate objects that were skipped.
    """
    path = coerce_path("path", path)
    header = read_file_content(path, _HEADER_BYTES)
    if header.startswith(_MASK_SIGNATURES):
        with open_optional_image(image) as source:
            return read_label_mask(path, source.shape if source else None)
    text = _decode_header(header)
    if text.startswith(("{", "[")):
        return read_geojson(path, image)
    if text.startswith("<") and (root := parse_xml(path)).tag in _XML_PARSERS:
        return _XML_PARSERS[root.tag](root)
    raise CbirError(
        f"{path} is {'not an annotation file' if header else 'empty'}. The supported formats are "
        "GeoJSON, ASAP XML, ImageScope XML, and label masks in PNG or TIFF."
    )


def write_annotations(
    path: StrPath,
    annotations: AnnotationsLike,
    image: ImageLike | None = None,
    overwrite: bool = False,
    file_format: FileFormat | None = None,
) -> None:
    """Write annotations for another program, each label as a class.

    Parameters
    ----------
    path
        The output file.
    annotations
        The annotations, an `AnnotationSet` or its snapshot.
    image
        The annotated image. It determines QuPath's origin and plane, the pixel size, and the
        shape of a mask.
    overwrite
        Whether to replace an existing file.
    file_format
        "geojson", "asap", "imagescope" or "mask". By default it follows the suffix, and ``.xml``
        selects ASAP.
    """
    path = coerce_path("path", path)
    file_format = file_format or FORMATS_BY_SUFFIX.get(path.suffix.lower())
    with open_optional_image(image) as source:
        match file_format:
            case "geojson":
                write_geojson(path, annotations, source, overwrite)
            case "asap":
                asap.write_asap(path, collect_features(annotations), overwrite)
            case "imagescope":
                mpp = source.mpp if source else None
                imagescope.write_imagescope(path, collect_features(annotations), mpp, overwrite)
            case "mask":
                _write_mask(path, annotations, source, overwrite)
            case _:
                raise CbirError(
                    f"file_format must be one of {', '.join(get_args(FileFormat.__value__))}, or "
                    f"None with a path that ends in {', '.join(FORMATS_BY_SUFFIX)}; "
                    f"got {file_format!r} for {path.name}."
                )


def is_annotation_file(path: StrPath) -> bool:
    """Return whether the start of the file `path` is that of GeoJSON, ASAP or ImageScope XML."""
    try:
        text = _decode_header(read_file_content(Path(path), _HEADER_BYTES))
    except CbirError:
        return False
    if text.startswith("<"):
        return any(f"<{tag}" in text for tag in _XML_PARSERS)
    return text.startswith(("{", "[")) and (
        '"coordinates"' in text or '"FeatureCollection"' in text
    )


def _decode_header(header: bytes) -> str:
    return header.decode(json.detect_encoding(header), "ignore").lstrip()


def _write_mask(
    path: Path,
    annotations: AnnotationsLike,
    source: ImageSource | None,
    overwrite: bool,
) -> None:
    if not isinstance(annotations, AnnotationSet | AnnotationSnapshot):
        annotations = AnnotationSet.from_annotations(collect_features(annotations))
    snapshot = annotations.snapshot if isinstance(annotations, AnnotationSet) else annotations
    if (shape := source.shape if source else snapshot.shape) is None:
        raise CbirError("A label mask needs the shape of its image. Pass image.")
    classes = {record.value: (record.name, record.color) for record in snapshot.classes}
    mpp, origin = (source.mpp, source.scan_origin) if source else (None, (0, 0))
    write_label_mask(path, snapshot.rasterize, shape, classes, mpp, overwrite, scan_origin=origin)
