"""Reading label masks: grey, palette or RGB images whose pixel values are classes."""

from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import tifffile
from lxml import etree
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from ...errors import CbirError
from ...file_output import StrPath
from ...images.file_access import translate_read_errors
from ...images.loader import open_image
from ...images.source import ImageSource
from ...limits import MAX_CLASS_COUNT, MAX_MASK_PIXELS, check_limit
from ...validation import coerce_path
from ..class_records import UNCLASSIFIED
from ..colors import validate_color
from ..polygonize import polygonize_labels
from .common import AnnotationList, ParsedObject, create_features
from .label_mask import ClassTable, parse_class_table, parse_scan_origin

_LOSSY_COMPRESSIONS = {"JPEG", "OJPEG", "ALT_JPEG", "JPEG_LOSSY"}
_PIXELS_DESCRIPTION = "pixels in a label mask without a pyramid"


def open_label_mask(path: StrPath) -> tuple[ImageSource, ClassTable]:
    """Open a label mask at full resolution, without tracing it.

    Parameters
    ----------
    path
        A PNG or TIFF mask. A grey TIFF is read lazily.

    Returns
    -------
    labels
        A one-channel integer image, with the file's pixel size and scan origin. Close it after use.
    classes
        The names and colours that the file gives to its values. It may be empty.
    """
    path = coerce_path("path", path)
    with translate_read_errors(path):
        if _is_png(path):
            with PngImagePlugin.PngImageFile(path) as image:
                description, is_lazy = image.info.get("Description"), False
        else:
            with tifffile.TiffFile(path) as tiff:
                series, description = _get_mask_series(tiff, path), _read_ome_description(tiff)
                is_grey = series.keyframe.photometric == tifffile.PHOTOMETRIC.MINISBLACK
                is_lazy = is_grey and series.axes == "YX" and series.dtype.kind in "iu"
    classes: ClassTable = parse_class_table(description)
    if is_lazy:
        source = open_image(path)
    else:
        labels, _, classes = _load_labels(path)
        source = ImageSource.from_array(labels)
    return source.replace(scan_origin=parse_scan_origin(description)), classes


def read_label_mask(path: Path, image_shape: tuple[int, int] | None = None) -> AnnotationList:
    """Trace each connected component of a PNG or TIFF label mask.

    Parameters
    ----------
    path
        A grey, palette or RGB mask. Of a pyramid, the finest level within the limit is read.
    image_shape
        The (height, width) of the annotated image, to which a downsampled mask is scaled.

    Returns
    -------
    AnnotationList
        Features labelled from the class table, or else with their value or colour. A mask with
        more than 255 values holds instances: its features have names and no labels.
    """
    labels, full_shape, classes = _load_labels(path)
    target_shape = np.array(image_shape or full_shape)
    scales = target_shape / labels.shape
    # Each side of a downsampled mask may have been rounded up or down.
    if (target_shape / (np.array(labels.shape) + 1.001)).max() > (
        target_shape / np.maximum(np.array(labels.shape) - 1, 1e-9)
    ).min():
        raise CbirError(
            f"The mask {path} has the shape {labels.shape}, which does not fit an image of the "
            f"shape {tuple(target_shape.tolist())}."
        )
    values, polygons = polygonize_labels(labels)
    polygons = shapely.transform(polygons, lambda xy: xy * scales[::-1])
    has_instances = len(np.unique(values)) > MAX_CLASS_COUNT
    objects = []
    for value, polygon in zip(values.tolist(), polygons, strict=True):
        label, color = classes.get(value, (str(value), None))
        if has_instances:
            objects.append(ParsedObject(polygon, None, label))
        else:
            objects.append(
                ParsedObject(polygon, None if label == UNCLASSIFIED else label, None, color)
            )
    return create_features(objects)


def _is_png(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x89PNG"


def _load_labels(path: Path) -> tuple[NDArray[np.integer], tuple[int, ...], ClassTable]:
    """Return the finest labels within the limit, the shape of level 0, and the classes."""
    with translate_read_errors(path):
        pixels, full_shape, classes = _read_png(path) if _is_png(path) else _read_tiff(path)
    labels, color_classes = _convert_to_labels(pixels, path)
    return labels, full_shape, color_classes or classes


def _read_png(path: Path) -> tuple[NDArray[Any], tuple[int, ...], ClassTable]:
    with PngImagePlugin.PngImageFile(path) as image:
        check_limit(image.width * image.height, MAX_MASK_PIXELS, _PIXELS_DESCRIPTION)
        pixels, palette = np.asarray(image), image.getpalette() or []
        colors = zip(palette[::3], palette[1::3], palette[2::3], strict=True)
        classes = {value: (str(value), color) for value, color in enumerate(colors)}
        return pixels, pixels.shape[:2], classes | parse_class_table(image.info.get("Description"))


def _read_tiff(path: Path) -> tuple[NDArray[Any], tuple[int, ...], ClassTable]:
    with tifffile.TiffFile(path) as tiff:
        series = _get_mask_series(tiff, path)
        shapes = [
            (level.keyframe.imagelength, level.keyframe.imagewidth) for level in series.levels
        ]
        check_limit(prod(shapes[-1]), MAX_MASK_PIXELS, _PIXELS_DESCRIPTION)
        pixels = series.levels[sum(prod(shape) > MAX_MASK_PIXELS for shape in shapes)].asarray()
        pixels = np.moveaxis(pixels, 0, -1) if series.axes == "SYX" else pixels
        return pixels, shapes[0], parse_class_table(_read_ome_description(tiff))


def _get_mask_series(tiff: tifffile.TiffFile, path: Path) -> tifffile.TiffPageSeries:
    series = tiff.series[0]
    if getattr(series.keyframe.compression, "name", "") in _LOSSY_COMPRESSIONS:
        raise CbirError(f"{path} is JPEG-compressed, so it is an image and not a label mask.")
    if series.axes not in ("YX", "YXS", "SYX"):
        raise CbirError(f"The mask {path} must be one plane, but has the shape {series.shape}.")
    return series


def _read_ome_description(tiff: tifffile.TiffFile) -> str:
    if not tiff.ome_metadata:
        return ""
    root = etree.fromstring(tiff.ome_metadata.encode(), etree.XMLParser(resolve_entities=False))
    return str(root.findtext("{*}Image/{*}Description", ""))


def _convert_to_labels(pixels: NDArray[Any], path: Path) -> tuple[NDArray[np.integer], ClassTable]:
    """Return (H, W) integer labels, and the classes of a colour mask. Black is the background."""
    if pixels.ndim == 3:
        if pixels.shape[2] in (2, 4):
            pixels = pixels[..., :-1] * (pixels[..., -1:] > 0)
        if (pixels == pixels[..., :1]).all():
            pixels = pixels[..., 0]
    if pixels.ndim == 2:
        with np.errstate(invalid="ignore"):
            labels = pixels if pixels.dtype.kind in "iu" else pixels.astype(np.int32)
        if labels is pixels or (labels == pixels).all():
            return labels, {}
    elif pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        colors = Image.fromarray(np.ascontiguousarray(pixels)).getcolors(MAX_CLASS_COUNT + 1) or []
        classes = {
            int.from_bytes(color): (f"#{bytes(color).hex()}", color)
            for color in (validate_color(np.ravel(color)) for _, color in colors)
        }
        if classes:
            return pixels @ np.array([1 << 16, 1 << 8, 1], np.int32), classes
    raise CbirError(f"{path} is not a label mask: it needs integer values or at most 256 colours.")
