"""What the XML formats share: safe parsing, vertex attributes, and polygons without holes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import shapely
from lxml import etree
from numpy.typing import NDArray

from ...errors import CbirError
from ...file_output import write_atomically
from ...limits import check_limit
from ..geometry import Geometry
from .common import read_file_content

type Element = etree._Element

MAX_XML_ELEMENTS = 3_000_000

_INVALID_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def parse_xml(path: Path) -> Element:
    """Parse a file without expanding entities or loading anything, and return its root."""
    content = read_file_content(path)
    check_limit(content.count(b"<"), MAX_XML_ELEMENTS, f"XML tags in {path}")
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_blank_text=True)
    try:
        root = etree.fromstring(content.lstrip(b" \t\r\n"), parser)
    except etree.XMLSyntaxError as error:
        raise CbirError(f"{path} is not well-formed XML: {error.msg}.") from None
    declarations = root.getroottree().docinfo.internalDTD
    if declarations is not None and declarations.entities():
        raise CbirError(f"{path} declares XML entities, which annotation files do not use.")
    return root


def write_xml(path: Path, root: Element, overwrite: bool) -> None:
    """Write the tree under `root` atomically, as indented UTF-8."""
    content = etree.tostring(root, encoding="UTF-8", xml_declaration=True, pretty_print=True)
    with write_atomically(path, overwrite) as temporary_path:
        temporary_path.write_bytes(content)


def add_element(parent: Element, tag: str, **attributes: object) -> Element:
    """Append an element to `parent`, replacing the characters that XML cannot represent."""
    values = {key: _INVALID_CHARACTERS.sub("\ufffd", str(v)) for key, v in attributes.items()}
    return etree.SubElement(parent, tag, values)


def parse_vertices(elements: Iterable[Element]) -> NDArray[np.float64]:
    """Return the (n, 2) X and Y attributes, or no vertices if one is not a number."""
    # Both programs write a decimal comma under some locales.
    texts = [element.get(axis, "").replace(",", ".") for element in elements for axis in "XY"]
    try:
        return np.array(texts, np.float64).reshape(-1, 2)
    except ValueError:
        return np.empty((0, 2))


def iterate_segments(line: Geometry) -> Iterator[NDArray[np.float64]]:
    """Yield the (2, 2) end points of each segment. Neither format has polylines."""
    vertices = shapely.get_coordinates(line)
    return (vertices[start : start + 2] for start in range(len(vertices) - 1))


def bridge_holes(polygon: Geometry) -> NDArray[np.float64]:
    """Return one (n, 2) ring that joins each hole of `polygon` by a slit of zero width.

    The holes must run opposite to the shell. The ring then encloses the polygon's area under both
    the even-odd and the non-zero winding rule.
    """
    if not shapely.get_num_interior_rings(polygon):
        return np.asarray(shapely.get_coordinates(polygon)[:-1])
    from scipy.spatial import KDTree

    rings = [shapely.get_coordinates(ring)[:-1] for ring in shapely.get_rings(polygon)]
    vertices = np.concatenate(rings)
    starts = np.cumsum([0, *map(len, rings)]).tolist()
    tree = KDTree(vertices)
    detours: defaultdict[int, list[list[int]]] = defaultdict(list)
    for start, end in pairwise(starts[1:]):
        # Linking each hole's leftmost vertex to the shell, or leftwards, cannot form a cycle.
        entry = start + int(vertices[start:end, 0].argmin())
        neighbors, neighbor_count = np.empty(0, int), 4
        while not len(neighbors):
            neighbor_count = min(4 * neighbor_count, len(vertices))
            neighbors = tree.query(vertices[entry], neighbor_count)[1]
            is_left = vertices[neighbors, 0] < vertices[entry, 0]
            neighbors = neighbors[is_left | (neighbors < starts[1])]
        anchor = int(neighbors[0])
        detours[anchor].append([*range(entry, end), *range(start, entry + 1), anchor])
    order, stack = [], list(reversed(range(starts[1])))
    while stack:
        order.append(vertex := stack.pop())
        if detours.get(vertex):
            stack += reversed(detours[vertex].pop())
    return np.asarray(vertices[order])


def split_bridged_ring(vertices: NDArray[np.float64]) -> list[NDArray[np.float64]]:
    """Undo `bridge_holes`, and return the shell followed by the holes."""
    points = [complex(x, y) for x, y in vertices.tolist()]
    if len(set(points)) >= len(points) - 1:
        return [vertices]
    edges = set(pairwise(points))
    stack: list[tuple[complex, complex, int]] = []
    indices: list[int] = [0]
    holes = []
    for index, (start, end) in enumerate(pairwise(points), 1):
        if stack and stack[-1][:2] == (end, start):
            first = stack.pop()[2]
            holes.append(vertices[indices[first:]])
            del indices[first:]
            continue
        if (end, start) in edges and start != end:
            stack.append((start, end, len(indices)))
        indices.append(index)
    rings = [vertices[indices], *(hole for hole in holes if len(hole) >= 4)]
    is_bridged = not stack and len(indices) >= 3 and shapely.Polygon(rings[0], rings[1:]).is_valid
    return rings if is_bridged else [vertices]
