"""The XML of Aperio ImageScope. A layer is a class, and a negative region is a hole in its layer.

Coordinates are (x, y) in level-0 pixels from the corner of the image.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

import numpy as np
import shapely
from lxml import etree
from numpy.typing import NDArray

from ..annotation import Feature
from ..class_records import UNCLASSIFIED
from ..colors import Color, validate_color
from ..geometry import Geometries, Geometry
from .common import (
    AnnotationList,
    ParsedObject,
    collect_label_colors,
    create_features,
    create_line,
    create_points,
    create_polygon,
    repair_geometries,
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

ROOT_TAG = "Annotations"

_FREEHAND, _RECTANGLE, _ELLIPSE, _ARROW, _RULER, _POINT = "012345"
# HALO uses the same schema, with names for the region types.
_NAMED_TYPES = {"Rectangle": _RECTANGLE, "Ellipse": _ELLIPSE, "Ruler": _RULER, "Pin": _POINT}
_ELLIPSE_VERTEX_COUNT = 128
_DEFAULT_COLOR = (0, 255, 0)


def parse_imagescope(root: Element) -> AnnotationList:
    """Convert the root element of an ImageScope file to features."""
    layers = root.findall("Annotation")
    layer_names = [_get_name(layer, "Name") for layer in layers]
    objects = []
    for number, (layer, layer_name) in enumerate(zip(layers, layer_names, strict=True), 1):
        # Several unnamed layers are distinct classes.
        fallback = f"Layer {layer.get('Id', number)}" if layer_names.count(None) > 1 else None
        color, regions = _parse_color(layer), layer.findall("Regions/Region")
        is_negative = np.array(
            [region.get("NegativeROA", "").strip() == "1" for region in regions], bool
        )
        geometries = repair_geometries(map(_parse_geometry, regions))
        unused_count = _subtract_negative_regions(geometries, is_negative)
        objects += [ParsedObject(None, None)] * unused_count
        for row in np.flatnonzero(~is_negative):
            text = _get_name(regions[row], "Text")
            label = None if layer_name == UNCLASSIFIED else layer_name or text or fallback
            objects.append(ParsedObject(geometries[row], label, text, color))
    return create_features(objects)


def write_imagescope(
    path: Path, features: Sequence[Feature], mpp: float | None, overwrite: bool
) -> None:
    """Write `features` to `path`, one layer for each label. `mpp` is the pixel size in um."""
    root = etree.Element(ROOT_TAG, {"MicronsPerPixel": f"{mpp:.6f}"} if mpp else {})
    colors, geometries = collect_label_colors(features), round_geometries(features)
    rows_by_label = defaultdict(list)
    for row, feature in enumerate(features):
        rows_by_label[feature.label or UNCLASSIFIED].append(row)
    for layer_id, (label, rows) in enumerate(rows_by_label.items(), 1):
        color = int.from_bytes(validate_color(colors.get(label, _DEFAULT_COLOR)), "little")
        flags = dict.fromkeys(["ReadOnly", "NameReadOnly", "LineColorReadOnly", "Incremental"], 0)
        layer = add_element(
            root, "Annotation", Id=layer_id, Name=label, **flags, Type=4, LineColor=color, Visible=1
        )
        add_element(layer, "Attributes")
        regions, region_ids = add_element(layer, "Regions"), count(1)
        add_element(regions, "RegionAttributeHeaders")
        for index, region_type, is_negative, vertices in _iterate_regions(geometries[rows]):
            region = add_element(
                regions,
                "Region",
                Id=(region_id := next(region_ids)),
                Type=region_type,
                Text=features[rows[index]].name or "",
                NegativeROA=int(is_negative),
                InputRegionId=0,
                Analyze=int(region_type == _FREEHAND),
                DisplayId=region_id,
            )
            add_element(region, "Attributes")
            parent = add_element(region, "Vertices")
            for x, y in vertices.tolist():
                etree.SubElement(parent, "Vertex", X=str(x), Y=str(y), Z="0")
        add_element(layer, "Plots")
    write_xml(path, root, overwrite)


def _iterate_regions(
    geometries: Geometries,
) -> Iterator[tuple[int, str, bool, NDArray[np.float64]]]:
    """Yield the geometry's index, the type, the sign and the vertices of each region of a layer."""
    parts, indices = shapely.get_parts(geometries, return_index=True)
    tree = shapely.STRtree(parts)
    for part, index in zip(parts, indices.tolist(), strict=True):
        if isinstance(part, shapely.Point):
            yield index, _POINT, False, shapely.get_coordinates(part)
        elif isinstance(part, shapely.LineString):
            yield from ((index, _RULER, False, segment) for segment in iterate_segments(part))
        else:
            # A negative region would also cut the layer's other regions, such as an island.
            bridged_holes: list[Geometry] = []
            negative_holes: list[Geometry] = []
            for hole in part.interiors:
                others = (other for other in parts[tree.query(hole)] if other is not part)
                is_shared = any(shapely.Polygon(hole).intersects(other) for other in others)
                (bridged_holes if is_shared else negative_holes).append(hole)
            ring = bridge_holes(shapely.Polygon(part.exterior, bridged_holes))
            yield index, _FREEHAND, False, np.vstack([ring, ring[:1]])
            for hole in negative_holes:
                yield index, _FREEHAND, True, shapely.get_coordinates(hole)


def _subtract_negative_regions(geometries: Geometries, is_negative: NDArray[np.bool_]) -> int:
    """Cut the negative regions out of the others in place, and count those that cut nothing."""
    negatives = geometries[is_negative]
    negatives[shapely.get_dimensions(negatives) != 2] = None
    tree = shapely.STRtree(negatives)
    used_rows: set[int] = set()
    for row in np.flatnonzero(~is_negative & (shapely.get_dimensions(geometries) == 2)):
        rows = tree.query(geometries[row], "intersects")
        # A region that lies wholly inside a negative one is an island in that hole.
        if len(rows) and len(rows := rows[~shapely.covers(negatives[rows], geometries[row])]):
            geometries[row] = geometries[row].difference(shapely.union_all(negatives[rows]))
            used_rows.update(rows.tolist())
    return len(negatives) - len(used_rows)


def _get_name(element: Element, attribute_name: str) -> str | None:
    """Return the name of a layer or region, which may be stored in its attribute table."""
    names = [element.get(attribute_name, "")]
    for attribute in element.iterfind("Attributes/Attribute"):
        key, value = attribute.get("Name", ""), attribute.get("Value", "")
        # Analysis results are attributes too, with the name of a measurement and a number.
        if any(map(str.isalpha, value)):
            names.append(value)
        elif not value and key != "Description" and not key.isdecimal():
            names.append(key)
    return next(filter(None, map(str.strip, names)), None)


def _parse_geometry(region: Element) -> Geometry | None:
    vertices = parse_vertices(region.xpath("Vertices/Vertex | Vertices/V"))
    region_type = region.get("Type", _FREEHAND).strip()
    region_type = _NAMED_TYPES.get(region_type, region_type)
    if region_type == _POINT:
        return create_points(vertices)
    if region_type in (_ARROW, _RULER):
        return create_line(vertices)
    if len(vertices) == 2 and region_type == _RECTANGLE:
        (left, top), (right, bottom) = vertices
        vertices = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
    elif len(vertices) == 2 and region_type == _ELLIPSE:  # opposite corners of its bounding box
        angles = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTEX_COUNT, endpoint=False)
        circle = np.column_stack([np.cos(angles), np.sin(angles)])
        vertices = vertices.mean(axis=0) + circle * np.ptp(vertices, axis=0) / 2
    return create_polygon(split_bridged_ring(vertices))


def _parse_color(layer: Element) -> Color | None:
    """Decode the layer's Windows COLORREF, whose lowest byte is red."""
    try:
        red, green, blue = (int(layer.get("LineColor", "")) & 0xFFFFFF).to_bytes(3, "little")
    except ValueError:
        return None
    return red, green, blue
