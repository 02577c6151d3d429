"""What the annotation formats share: bounded reading, geometry validation and class colours."""

import gzip
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray

from ...errors import CbirError
from ...images.loader import ImageLike, open_image_source
from ...images.polygon_repair import repair_geometry
from ...images.regions import Region
from ...images.source import ImageSource
from ...limits import MAX_IMAGE_DIMENSION, MAX_VERTICES, check_limit
from ..annotation import Annotation, Feature, coerce_to_features
from ..colors import Color, assign_label_colors
from ..geometry import Geometries, Geometry, extract_dimension
from ..model import AnnotationSet
from ..snapshot import AnnotationSnapshot

type AnnotationsLike = Annotation | Iterable[Annotation] | AnnotationSet | AnnotationSnapshot
"""What the writers accept."""

MAX_FILE_BYTES = 500_000_000
"""The size of an annotation file, after decompression."""
MAX_FILE_VERTICES = 10_000_000
COORDINATE_DECIMALS = 2
"""The precision of written coordinates, which is QuPath's."""

_MAX_COORDINATE = 1000 * MAX_IMAGE_DIMENSION


class AnnotationList(list[Feature]):
    """The features of an annotation file.

    Attributes
    ----------
    skipped_count
        The number of degenerate objects that were skipped, such as polygons without area.
    """

    skipped_count = 0


@dataclass(slots=True)
class ParsedObject:
    """An object of a file before validation. `geometry` is None if it has too few vertices."""

    geometry: Geometry | None
    label: str | None
    name: str | None = None
    color: Color | None = None
    predicted: bool = False
    category: str | None = None


@contextmanager
def open_optional_image(image: ImageLike | None) -> Iterator[ImageSource | None]:
    """Open `image` as `open_image_source` does, or yield None without one."""
    if image is None:
        yield None
    else:
        with open_image_source(image) as source:
            yield source


def read_file_content(path: Path, byte_count: int | None = None) -> bytes:
    """Read a plain, gzip or single-member ZIP file: all of it, or the first `byte_count` bytes."""
    read_size = byte_count or MAX_FILE_BYTES + 1
    try:
        with path.open("rb") as file:
            signature = file.peek(4)[:4]
            if signature.startswith(b"\x1f\x8b"):
                content = gzip.GzipFile(fileobj=file).read(read_size)
            elif signature == b"PK\x03\x04":
                with zipfile.ZipFile(file) as archive:
                    content = archive.open(_find_archive_member(archive, path)).read(read_size)
            else:
                size = path.stat().st_size
                check_limit(byte_count or size, MAX_FILE_BYTES, f"bytes in {path}")
                content = file.read(min(size, read_size))
    except (EOFError, RuntimeError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error) as error:
        raise CbirError(f"{path} is a damaged or encrypted archive: {error}.") from error
    except OSError as error:
        raise CbirError(f"Cannot read {path}: {error.strerror or error}.") from error
    check_limit(len(content), MAX_FILE_BYTES, f"bytes in {path}")
    return content


def _find_archive_member(archive: zipfile.ZipFile, path: Path) -> str:
    """Return the name of the only annotation file, ignoring the hidden files that macOS adds."""
    names = [
        name
        for name in archive.namelist()
        if name.lower().endswith(("json", ".xml")) and not Path(name).name.startswith(".")
    ]
    if len(names) != 1:
        raise CbirError(f"{path} must hold 1 annotation file, but holds {len(names)}. Unpack it.")
    return names[0]


def create_polygon(rings: Sequence[NDArray[np.float64]]) -> Geometry | None:
    """Build a polygon from (n, 2) rings, shell first. Return None for a degenerate shell."""
    if not rings or len(rings[0]) < 3 or not all(np.isfinite(ring).all() for ring in rings):
        return None
    holes = [shapely.linearrings(ring) for ring in rings[1:] if len(ring) >= 3]
    return shapely.polygons(rings[0], holes or None)


def create_line(vertices: NDArray[np.float64]) -> Geometry | None:
    """Build a line from (n, 2) vertices. Return None if it is degenerate."""
    is_valid = len(vertices) >= 2 and np.isfinite(vertices).all()
    return shapely.linestrings(vertices) if is_valid else None


def create_points(vertices: NDArray[np.float64]) -> Geometry | None:
    """Build a point, or a set of points, from (n, 2) vertices. Return None if there is none."""
    if not (len(vertices) and np.isfinite(vertices).all()):
        return None
    return shapely.points(vertices[0]) if len(vertices) == 1 else shapely.multipoints(vertices)


def repair_geometries(geometries: Iterable[Geometry | None]) -> Geometries:
    """Return (n,) valid geometries, with None for each degenerate one."""
    repaired = np.fromiter(geometries, object)
    vertex_count = shapely.get_num_coordinates(repaired).max(initial=0)
    check_limit(vertex_count, MAX_VERTICES, "vertices in one annotation")
    repaired[~(np.abs(shapely.bounds(repaired)) < _MAX_COORDINATE).all(axis=1)] = None
    for row in np.flatnonzero(shapely.is_geometry(repaired) & ~shapely.is_valid(repaired)):
        repaired[row] = repair_geometry(repaired[row], keep_collapsed=False)
    repaired[shapely.is_empty(repaired)] = None
    return repaired


def create_features(objects: Sequence[ParsedObject]) -> AnnotationList:
    """Convert parsed objects to features, repairing invalid ones and skipping degenerate ones."""
    geometries = repair_geometries(obj.geometry for obj in objects)
    features = AnnotationList(
        Feature(
            Region.from_valid_geometry(geometry),
            obj.label,
            obj.category,
            obj.name,
            obj.color,
            obj.predicted,
        )
        for obj, geometry in zip(objects, geometries, strict=True)
        if geometry is not None
    )
    features.skipped_count = len(objects) - len(features)
    return features


def round_geometries(features: Sequence[Feature], origin: tuple[int, int] = (0, 0)) -> Geometries:
    """Prepare geometries for writing.

    Parameters
    ----------
    features
        The n features to write.
    origin
        The (x, y) to subtract from all coordinates.

    Returns
    -------
    numpy.ndarray
        (n,) geometries of one dimension each, which are valid after rounding. Rounding in the
        reading program could otherwise make an outline cross itself.
    """
    exact = np.fromiter((feature.region.geometry for feature in features), object)
    rounded = shapely.transform(exact, lambda xy: (xy - origin).round(COORDINATE_DECIMALS))
    is_collection = shapely.get_type_id(rounded) == shapely.GeometryType.GEOMETRYCOLLECTION
    for row in np.flatnonzero(is_collection | ~shapely.is_valid(rounded)):
        geometry = shapely.make_valid(shapely.transform(exact[row], lambda xy: xy - origin))
        geometry = extract_dimension(geometry, shapely.get_dimensions(geometry))
        with np.errstate(divide="ignore", invalid="ignore"):  # GEOS sets these flags for points.
            geometry = shapely.set_precision(geometry, 10.0**-COORDINATE_DECIMALS)
        first_vertex = shapely.get_coordinates(rounded[row])[0]
        rounded[row] = shapely.points(first_vertex) if geometry.is_empty else geometry
    return np.asarray(shapely.orient_polygons(rounded))


def collect_label_colors(features: Sequence[Feature]) -> dict[str, Color]:
    """Return a colour for each label: that of its features, or else an unused one."""
    known = {
        feature.label: feature.color for feature in features if feature.label and feature.color
    }
    return assign_label_colors((feature.label for feature in features if feature.label), known)


def collect_features(
    annotations: AnnotationsLike,
) -> list[Feature]:
    """Return the features to write for annotations, or for an annotation set."""
    if isinstance(annotations, AnnotationSet):
        annotations = annotations.snapshot
    if isinstance(annotations, AnnotationSnapshot):
        return annotations.to_annotations()
    return coerce_to_features(annotations)
