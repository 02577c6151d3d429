"""The XML of ASAP (Automated Slide Analysis Platform). A group is a class.

Coordinates are (x, y) in level-0 pixels from the corner of the image.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import shapely
from lxml import etree
from numpy.typing import NDArray

from ..annotation import Feature
from ..colors import Color, validate_color
from ..geometry import Geometry
from .common import (
    AnnotationList,
    ParsedObject,
    collect_label_colors,
    create_features,
    create_line,
    create_points,
    create_polygon,
    round_geometries,
)
from .xml_common import (
    Element,
    add_element,
    bridge_holes,
    iterate_segments,
    parse_vertices,
    split_bridged_ring,
    write_xml,
)

ROOT_TAG = "ASAP_Annotations"

_NO_GROUP = "None"
_DEFAULT_COLOR = (244, 250, 88)
_SPLINE_SAMPLES = 8  # per pair of control points


def parse_asap(root: Element) -> AnnotationList:
    """Convert the root element of an ASAP file to features."""
    group_colors = {
        group.get("Name"): _parse_color(group) for group in root.iterfind("AnnotationGroups/Group")
    }
    objects = []
    for element in root.iterfind("Annotations/Annotation"):
        group = element.get("PartOfGroup", _NO_GROUP)
        label = None if group == _NO_GROUP else group.strip() or None
        color = group_colors.get(group) or _parse_color(element)
        name = element.get("Name") or None
        objects.append(ParsedObject(_parse_geometry(element), label, name, color))
    return create_features(objects)


def write_asap(path: Path, features: Sequence[Feature], overwrite: bool) -> None:
    """Write `features` to `path`. ASAP has no holes, so each is joined to its shell by a slit."""
    root, colors = etree.Element(ROOT_TAG), collect_label_colors(features)
    annotations, groups = add_element(root, "Annotations"), add_element(root, "AnnotationGroups")
    # ASAP reserves the group name "None".
    group_names = {label: f"{label} " if label == _NO_GROUP else label for label in colors}
    for label, color in colors.items():
        attributes = {"PartOfGroup": _NO_GROUP, "Color": _format_color(color)}
        add_element(
            add_element(groups, "Group", Name=group_names[label], **attributes), "Attributes"
        )
    geometries = round_geometries(features)
    for number, (feature, geometry) in enumerate(zip(features, geometries, strict=True)):
        for annotation_type, vertices in _iterate_shapes(geometry):
            element = add_element(
                annotations,
                "Annotation",
                Name=feature.name or f"Annotation {number}",
                Type=annotation_type,
                PartOfGroup=group_names.get(feature.label or "", _NO_GROUP),
                Color=_format_color(colors.get(feature.label or "", _DEFAULT_COLOR)),
            )
            coordinates = add_element(element, "Coordinates")
            for order, (x, y) in enumerate(vertices.tolist()):
                etree.SubElement(coordinates, "Coordinate", Order=str(order), X=str(x), Y=str(y))
    write_xml(path, root, overwrite)


def _iterate_shapes(geometry: Geometry) -> Iterator[tuple[str, NDArray[np.float64]]]:
    """Yield the ASAP type and the vertices of each shape that `geometry` needs."""
    dimension = shapely.get_dimensions(geometry)
    if dimension == 0:
        vertices = shapely.get_coordinates(geometry)
        yield "Dot" if len(vertices) == 1 else "PointSet", vertices
        return
    for part in shapely.get_parts(geometry):
        if dimension == 2:
            yield "Polygon", bridge_holes(part)
        else:
            yield from (("Measurement", segment) for segment in iterate_segments(part))


def _parse_geometry(element: Element) -> Geometry | None:
    coordinates = element.findall("Coordinates/Coordinate")
    orders = [coordinate.get("Order", "").strip() for coordinate in coordinates]
    vertices = parse_vertices(coordinates)
    if len(vertices) and all(map(str.isdecimal, orders)):
        vertices = vertices[np.argsort(list(map(float, orders)), stable=True)]
    match element.get("Type", "").strip().lower():
        case "dot" | "pointset":
            return create_points(vertices)
        case "measurement":
            return create_line(vertices)
        case "spline":
            return create_polygon([_interpolate_spline(vertices)])
    return create_polygon(split_bridged_ring(vertices))


def _interpolate_spline(vertices: NDArray[np.float64]) -> NDArray[np.float64]:
    """Sample the closed centripetal Catmull-Rom spline that ASAP draws through (n, 2) points."""
    points = vertices.compress((vertices != np.roll(vertices, 1, axis=0)).any(axis=1), axis=0)
    if len(points) < 3 or not (np.abs(points) < 1e12).all():
        return points
    chords = np.roll(points, -1, axis=0) - points
    intervals = np.sqrt(np.linalg.norm(chords, axis=1, keepdims=True))
    velocities, previous_intervals = chords / intervals, np.roll(intervals, 1, axis=0)
    tangents = np.roll(velocities, 1, axis=0) * intervals + velocities * previous_intervals
    tangents /= intervals + previous_intervals
    t = np.arange(_SPLINE_SAMPLES)[:, None, None] / _SPLINE_SAMPLES
    slopes = (1 - t) * tangents - t * np.roll(tangents, -1, axis=0)
    samples = points + t**2 * (3 - 2 * t) * chords + t * (1 - t) * intervals * slopes  # Hermite
    return np.asarray(samples.swapaxes(0, 1).reshape(-1, 2))


def _parse_color(element: Element) -> Color | None:
    if not (match := re.fullmatch(r"#([0-9a-fA-F]{6})", element.get("Color", "").strip())):
        return None
    red, green, blue = bytes.fromhex(match[1])
    return red, green, blue


def _format_color(color: Color) -> str:
    return f"#{bytes(validate_color(color)).hex().upper()}"
