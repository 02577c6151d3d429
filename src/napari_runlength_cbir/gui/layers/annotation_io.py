"""The napari reader and writers of annotation files: File > Open, drag and drop, and Save Layer."""

from collections.abc import Callable, Mapping
from pathlib import Path

import napari
import numpy as np
import shapely
from napari.components import ViewerModel
from napari.layers import Labels, Layer, Points, Shapes
from napari.utils.notifications import show_warning

from ...annotations.annotation import Annotation
from ...annotations.formats.common import AnnotationsLike
from ...annotations.formats.registry import (
    FileFormat,
    is_annotation_file,
    read_annotations,
    write_annotations,
)
from ...annotations.geometry import compute_bounding_box
from ...annotations.model import AnnotationSet
from ...annotations.polygonize import polygonize_labels
from ...errors import CbirError
from ...images.source import ImageSource
from ...limits import MAX_IMAGE_DIMENSION, check_limit
from ..formatting import format_count
from ..models.selection import ImageChoice
from .annotation_raster import AnnotationLevel, build_annotation_layer_data
from .annotations import create_label_loader, get_shape_labels
from .image_choices import is_image_layer
from .ownership import find_foreign_shapes
from .planes import FILE, Plane, get_layer_levels
from .prediction_layer import PredictionLevel
from .pyramids import EmbeddedLevel
from .regions import REGION_TO_LAYER, convert_shape_to_geometry, transform_to_region
from .slide_reader import LayerData
from .transforms import PlaneTransform

type _LabelledGeometry = tuple[str | None, shapely.Geometry]

MASK_SUFFIXES = (".mask.ome.tif", ".mask.png")
"""The only mask names that are claimed. Claiming ``*.tif`` would make every TIFF ambiguous."""


def get_reader(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    """Return `read_annotation_layer` if `path` is one annotation file, else None."""
    if isinstance(path, str) and (path.lower().endswith(MASK_SUFFIXES) or is_annotation_file(path)):
        return read_annotation_layer
    return None


def read_annotation_layer(path: str) -> list[LayerData]:
    """Read an annotation file as one lazy Labels layer, aligned with the current image.

    The Annotate tab replaces such a layer by an import into the selected image.

    Parameters
    ----------
    path
        A file that `read_annotations` supports.

    Returns
    -------
    list of LayerData
        The layer.
    """
    viewer = napari.current_viewer()
    plane = None if viewer is None else _find_image_plane(viewer)
    features = read_annotations(path, plane.open_source() if plane else None)
    if not features:
        raise CbirError(f"{Path(path).name} has no annotations on this plane.")
    if features.skipped_count:
        skipped = format_count(features.skipped_count, "degenerate object")
        show_warning(f"Skipped {skipped} of {Path(path).name}.")
    if plane is None:
        y, x, height, width = compute_bounding_box([f.region.geometry for f in features])
        shape = max(y + height + 1, 1), max(x + width + 1, 1)
        check_limit(max(shape), MAX_IMAGE_DIMENSION, "pixels along a side of the annotated area")
    else:
        shape = plane.shape
    annotations = AnnotationSet.from_annotations(features, shape)
    levels, properties, layer_type = build_annotation_layer_data(annotations, shape)
    properties |= {"name": Path(path).name, "metadata": {FILE: str(Path(path).absolute())}}
    if viewer is not None and plane is not None:
        units = (viewer.layers.units or plane.layer.units)[-2:]
        properties |= {"affine": plane.transform.matrix, "units": units}
    return [(levels, properties, layer_type)]


def write_geojson_layer(path: str, data: object, properties: Mapping[str, object]) -> list[str]:
    """Save the layer with `data` and `properties` to `path` as QuPath GeoJSON."""
    return _write_layer(path, data, properties, "geojson")


def write_asap_layer(path: str, data: object, properties: Mapping[str, object]) -> list[str]:
    """Save the layer with `data` and `properties` to `path` as ASAP XML."""
    return _write_layer(path, data, properties, "asap")


def write_imagescope_layer(path: str, data: object, properties: Mapping[str, object]) -> list[str]:
    """Save the layer with `data` and `properties` to `path` as ImageScope XML."""
    return _write_layer(path, data, properties, "imagescope")


def write_mask_layer(path: str, data: object, properties: Mapping[str, object]) -> list[str]:
    """Save the layer with `data` and `properties` to `path` as a label mask."""
    return _write_layer(path, data, properties, "mask")


def _write_layer(
    path: str, data: object, properties: Mapping[str, object], file_format: FileFormat
) -> list[str]:
    """Write a layer. napari's dialog has already confirmed that an existing file is replaced."""
    viewer = napari.current_viewer()
    name = str(properties["name"])
    layer = viewer.layers[name] if viewer is not None and name in viewer.layers else None
    if viewer is None or layer is None or not _is_same_data(layer.data, data):
        # Without its viewer, a layer's own coordinates are taken as the image's pixels.
        layer_type = (
            "shapes"
            if "shape_type" in properties
            else "points"
            if "symbol" in properties
            else "labels"
        )
        viewer = ViewerModel()
        layer = viewer.add_layer(Layer.create(data, dict(properties), layer_type))
    level = _get_finest_level(layer)
    if file_format == "mask" and isinstance(level, PredictionLevel) and level.segmentation:
        level.segmentation.save_mask(path, overwrite=True)
    else:
        annotations, source = _convert_layer(viewer, layer)
        write_annotations(path, annotations, source, overwrite=True, file_format=file_format)
    return [path]


def _is_same_data(first: object, second: object) -> bool:
    """Compare by identity. A Shapes layer returns a new list of the same arrays each time."""
    if isinstance(first, list) and isinstance(second, list):
        return list(map(id, first)) == list(map(id, second))
    return first is second or (isinstance(first, np.ndarray) and np.shares_memory(first, second))


def _find_image_plane(viewer: ViewerModel) -> Plane | None:
    """Return the displayed plane of the selected image, or else of the topmost visible one."""
    images = [layer for layer in reversed(viewer.layers) if is_image_layer(layer)]
    images.sort(key=lambda layer: (layer not in viewer.layers.selection, not layer.visible))
    return Plane(viewer, ImageChoice((images[0],))) if images else None


def _get_finest_level(layer: Layer) -> object:
    """Return level 0 of a Labels layer without its stack axes, or None for another layer type."""
    level = get_layer_levels(layer)[0] if isinstance(layer, Labels) else None
    return level.level if isinstance(level, EmbeddedLevel) else level


def _convert_layer(viewer: ViewerModel, layer: Layer) -> tuple[AnnotationsLike, ImageSource | None]:
    """Return the annotations of a Labels, Shapes or Points layer, and their image."""
    level = _get_finest_level(layer)
    if isinstance(level, AnnotationLevel) and level.source is not None:
        return level.annotations, level.source
    plane = _find_image_plane(viewer)
    source = plane.open_source() if plane else None
    if isinstance(level, AnnotationLevel):
        return level.annotations, source
    if isinstance(level, PredictionLevel) and level.segmentation is not None:
        return level.segmentation.to_annotations(), level.segmentation.source
    transform = PlaneTransform.from_layer(viewer, layer)
    matrix = np.linalg.inv(plane.transform.matrix) @ transform.matrix if plane else np.eye(3)
    if isinstance(layer, Labels):
        labelled_geometries, matrix = _trace_labels(layer, transform), matrix @ REGION_TO_LAYER
    else:
        labelled_geometries = _convert_shapes(layer, transform, plane)
    if not labelled_geometries:
        raise CbirError(f"{layer.name} has nothing to save on the displayed plane of this image.")
    return [
        Annotation(transform_to_region(g, matrix), label) for label, g in labelled_geometries
    ], source


def _trace_labels(layer: Labels, transform: PlaneTransform) -> list[_LabelledGeometry]:
    """Return the (x, y) outline of each component on the displayed plane, named by its value."""
    if not transform.is_within(layer.data):
        return []
    values, polygons = polygonize_labels(create_label_loader(layer, transform)())
    return list(zip(map(str, values), polygons, strict=True))


def _convert_shapes(
    layer: Shapes | Points, transform: PlaneTransform, plane: Plane | None
) -> list[_LabelledGeometry]:
    """Return the (row, column) geometry of each shape or point on the displayed plane."""
    is_shapes = isinstance(layer, Shapes)
    shape_types = layer.shape_type if is_shapes else ["point"] * len(layer.data)
    excluded = find_foreign_shapes(layer, plane.choice) if plane and is_shapes else set()
    stack_axes = [axis for axis in range(layer.ndim) if axis not in transform.axes]
    stack_index = [transform.index[axis] for axis in stack_axes]
    labels, geometries = get_shape_labels(layer), []
    for index, vertices in enumerate(map(np.atleast_2d, layer.data)):
        if index in excluded or (np.rint(vertices[:, stack_axes]) != stack_index).any():
            continue
        points = vertices[:, transform.axes].astype(float)
        match shape_types[index]:
            case "point":
                geometry = shapely.Point(points[0])
            case "line" | "path":
                geometry = shapely.LineString(points)
            case shape_type:
                geometry = convert_shape_to_geometry(points, shape_type, 0)
        if not geometry.is_empty:
            geometries.append((labels[index], geometry))
    return geometries
