"""GeoJSON as QuPath reads and writes it.

Coordinates are (x, y) in level-0 pixels. QuPath's origin is the corner of the scanned area, which
in some slide formats is not the corner of the image.
"""

import gzip
import json
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from ...errors import CbirError
from ...file_output import StrPath, write_atomically
from ...images.loader import ImageLike
from ...limits import check_limit
from ...validation import coerce_path
from ..annotation import Feature
from ..colors import Color, validate_color
from ..geometry import Geometry
from .common import (
    MAX_FILE_VERTICES,
    AnnotationList,
    AnnotationsLike,
    ParsedObject,
    collect_features,
    collect_label_colors,
    create_features,
    create_line,
    create_points,
    create_polygon,
    open_optional_image,
    read_file_content,
    round_geometries,
)

type _JsonObject = dict[str, Any]
type _Plane = tuple[int, int]

# Keys in an object's "metadata", which QuPath preserves.
_LABEL_KEY = "runlength_cbir_label"
_ORIGIN_KEY = "runlength_cbir_origin"
_EXPORT_HINT = "In QuPath, export objects as GeoJSON."


def write_geojson(
    path: StrPath,
    annotations: AnnotationsLike,
    image: ImageLike | None = None,
    overwrite: bool = False,
) -> None:
    """Write annotations for QuPath, each label as a class.

    Parameters
    ----------
    path
        The output file. A name that ends in ``.gz`` or ``.zip`` is compressed.
    annotations
        The annotations, an `AnnotationSet` or its snapshot.
    image
        The annotated image. It determines QuPath's origin, and the z and t indices.
    overwrite
        Whether to replace an existing file.
    """
    path, features = coerce_path("path", path), collect_features(annotations)
    origin, (z_index, t_index) = _get_origin_and_plane(image)
    colors = collect_label_colors(features)
    objects = []
    for feature, geometry in zip(features, round_geometries(features, origin), strict=True):
        shape = dict(geometry.__geo_interface__)
        if z_index or t_index:
            shape["plane"] = {"c": -1, "z": z_index, "t": t_index}
        properties = _create_properties(feature, colors)
        objects.append({"type": "Feature", "geometry": shape, "properties": properties})
    content = json.dumps({"type": "FeatureCollection", "features": objects}).encode()
    with write_atomically(path, overwrite) as temporary_path:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr(path.stem.removesuffix(".geojson") + ".geojson", content)
        else:
            is_gzip = path.suffix.lower() == ".gz"
            temporary_path.write_bytes(gzip.compress(content, 6) if is_gzip else content)


def read_geojson(path: StrPath, image: ImageLike | None = None) -> AnnotationList:
    """Read the areas, lines and points of a GeoJSON file, each with its class as its label.

    Parameters
    ----------
    path
        A GeoJSON file, which may be compressed with gzip or ZIP.
    image
        The annotated image. It determines QuPath's origin and, if the file has objects on several
        planes, the plane to read.

    Returns
    -------
    AnnotationList
        A list of features, whose `skipped_count` is the number of degenerate objects.
    """
    path = coerce_path("path", path)
    origin, image_plane = _get_origin_and_plane(image)
    parsed: list[tuple[_Plane, ParsedObject]] = []
    for number, content in enumerate(_load_objects(path), 1):
        try:
            parsed += _parse_object(content, origin)
        except (
            AttributeError,
            LookupError,
            OverflowError,
            RecursionError,
            TypeError,
            ValueError,
            shapely.errors.ShapelyError,
        ) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            message = f"Object {number} of {path} is not a valid GeoJSON feature: {cause}."
            raise CbirError(message) from None
    if image is not None and len({plane for plane, _ in parsed}) > 1:
        parsed = [pair for pair in parsed if pair[0] == image_plane]
    return create_features([parsed_object for _, parsed_object in parsed])


def _get_origin_and_plane(image: ImageLike | None) -> tuple[tuple[int, int], _Plane]:
    """Return the (x, y) of QuPath's origin, and the image's (z, t)."""
    with open_optional_image(image) as source:
        if source is None:
            return (0, 0), (0, 0)
        return source.scan_origin[::-1], (source.z_index, source.t_index)


def _convert_to_class_name(label: str) -> str:
    """Return a name that QuPath accepts. It refuses line breaks, and blank parts around colons."""
    name = re.sub(r"[\r\n]+", " ", label)
    if all(part.strip() for part in name.split(":")):
        return name
    return name.replace(":", "\N{MODIFIER LETTER COLON}").strip() or "_"


def _create_properties(feature: Feature, colors: Mapping[str, Color]) -> _JsonObject:
    properties: _JsonObject = {"objectType": "annotation", **(feature.properties or {})}
    metadata = {_ORIGIN_KEY: "predicted"} if feature.predicted else {}
    if feature.name:
        properties["name"] = str(feature.name)
    if feature.category:
        properties["category"] = str(feature.category)
    if feature.label:  # QuPath refuses a class that has no colour.
        name, color = _convert_to_class_name(feature.label), validate_color(colors[feature.label])
        properties["classification"] = {"name": name, "color": list(color)}
        if name != feature.label:
            metadata[_LABEL_KEY] = feature.label
    return properties | {"metadata": metadata} if metadata else properties


def _load_objects(path: Path) -> list[Any]:
    """Parse the file, and return its features or geometries."""
    content = read_file_content(path)
    # Counting takes a hundredth of the time of parsing.
    check_limit(content.count(b"],"), MAX_FILE_VERTICES, f"vertices in {path}")
    try:
        root = json.loads(content, object_hook=_drop_unused_members)
    except UnicodeDecodeError:
        raise CbirError(f"{path} is not JSON in UTF-8. {_EXPORT_HINT}") from None
    except (ValueError, RecursionError) as error:
        raise CbirError(f"{path} is not JSON ({error}). {_EXPORT_HINT}") from None
    objects = root.get("features", [root]) if isinstance(root, dict) else root
    if not isinstance(objects, list):
        raise CbirError(f"{path} holds no GeoJSON features. {_EXPORT_HINT}")
    return objects


def _drop_unused_members(content: _JsonObject) -> _JsonObject:
    """Free the members that are most of a cell export, as soon as they are parsed."""
    content.pop("nucleusGeometry", None)
    content.pop("measurements", None)
    return content


def _parse_object(
    content: _JsonObject, origin: tuple[int, int]
) -> Iterator[tuple[_Plane, ParsedObject]]:
    """Yield each geometry of a feature and of its children, or a bare geometry, with its plane."""
    shape = content.get("geometry", content)
    properties = content.get("properties") or {}
    if shape is not None:
        # Store exports of release 0.1 have a "label" and no "classification".
        label, color = _parse_class(properties.get("classification", properties.get("label")))
        metadata = properties.get("metadata")
        metadata = metadata if isinstance(metadata, dict) else {}
        if _LABEL_KEY in metadata and _convert_to_class_name(metadata[_LABEL_KEY]) == label:
            label = metadata[_LABEL_KEY]
        name, category = (str(properties.get(key) or "") or None for key in ("name", "category"))
        is_predicted = metadata.get(_ORIGIN_KEY) == "predicted"
        plane = shape.get("plane") or {}
        for geometry in _parse_geometries(shape, origin):
            parsed = ParsedObject(geometry, label, name, color, is_predicted, category)
            yield (int(plane.get("z", 0)), int(plane.get("t", 0))), parsed
    for child in properties.get("childObjects", ()):
        yield from _parse_object(child, origin)


def _parse_geometries(shape: _JsonObject, origin: tuple[int, int]) -> list[Geometry | None]:
    """Return one geometry, or each member of a collection. A degenerate one is None."""

    def to_array(vertices: list[Any]) -> NDArray[np.float64]:
        array = np.array(vertices, np.float64)[:, :2] if vertices else np.empty((0, 2))
        return array.reshape(len(array), 2) + origin

    if shape["type"] == "GeometryCollection":
        return [
            geometry for part in shape["geometries"] for geometry in _parse_geometries(part, origin)
        ]
    coordinates = shape["coordinates"]
    match shape["type"]:
        case "Polygon":
            return [create_polygon([to_array(ring) for ring in coordinates])]
        case "LineString":
            return [create_line(to_array(coordinates))]
        case "Point":
            return [create_points(to_array([coordinates] if coordinates else []))]
        case "MultiPoint":
            return [create_points(to_array(coordinates))]
        case "MultiLineString":
            return [shapely.multilinestrings([*map(create_line, map(to_array, coordinates)), None])]
        case "MultiPolygon":
            parts = [create_polygon([to_array(ring) for ring in part]) for part in coordinates]
            return [shapely.multipolygons([*parts, None])]
    raise ValueError(f"unknown type {shape['type']!r}")


def _parse_class(content: Any) -> tuple[str | None, Color | None]:
    """Parse a class as any QuPath version writes it. A derived class is "Tumor: Positive"."""
    if isinstance(content, str) and content.lstrip().startswith("{"):
        with suppress(ValueError):  # GDAL and GeoPandas save nested objects as JSON text.
            content = json.loads(content)
    if not isinstance(content, dict):
        if isinstance(content, list):
            return ": ".join(content) or None, None
        return None if content in (None, "") else str(content), None
    parent_label, _ = _parse_class(content.get("parentClass"))  # QuPath 0.2 and 0.3
    names = [parent_label, *(content.get("names") or [content.get("name")])]
    label = ": ".join(str(name) for name in names if name is not None) or None
    color = content.get("color", content.get("colorRGB"))
    if isinstance(color, int):  # packed, before QuPath 0.4
        color = [color >> 16, color >> 8, color]
    if not isinstance(color, list) or len(color) < 3:
        return label, None
    red, green, blue = (int(value) & 255 for value in color[:3])
    return label, (red, green, blue)
