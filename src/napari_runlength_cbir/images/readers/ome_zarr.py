"""OME-Zarr images, versions 0.1 to 0.5, in a directory or a ZIP archive."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.storage import ZipStore

from ...errors import CbirError
from ...limits import MAX_PIXELS
from ..calibration import SizeOrigin, StatedPixelSize, resolve_pixel_size
from ..file_access import format_error_detail, translate_read_errors
from ..level_geometry import align_levels
from ..pyramid import LazyLevel, TiledLevel, check_fits_memory
from ..sample import RGB
from ..source import ImageSource
from .file_sets import ZARR_METADATA_FILES, find_zipped_zarr_root
from .scenes import SceneCandidate, is_associated_image, select_scenes
from .stacks import are_rgb_channels, infer_brightfield_rgb, split_planes

_MIN_TILE_SIZE = 512  # each request to zarr has a high fixed cost


def read_zarr(path: Path) -> list[ImageSource]:
    """Open every plane of an image, or of each image in a bioformats2raw collection.

    Parameters
    ----------
    path : Path
        The root directory, or a ZIP archive of it.

    Returns
    -------
    list of ImageSource
        Lazy planes, excluding labels, macros and previews.
    """
    _register_image_codecs()
    closers = []
    root: Any
    if path.is_dir():
        root = zarr.open(path, mode="r")
    else:
        store = ZipStore(path, mode="r")
        root = zarr.open(store, path=find_zipped_zarr_root(path), mode="r")
        closers.append(store.close)
    groups = [root]
    if isinstance(root, zarr.Group) and "bioformats2raw.layout" in _get_metadata(root):
        groups = [root[key] for key in sorted(filter(str.isdigit, root.group_keys()), key=int)]
    names, scenes = [], []
    for group in groups:
        if multiscales := _get_metadata(group).get("multiscales"):
            name = str(multiscales[0].get("name", ""))
            if not is_associated_image(name):
                names.append(name)
                scenes.append(_create_planes(group, path))
    candidates = [
        SceneCandidate(name, planes[0].shape, planes[0].mpp, planes[0].is_slide, is_tiled=False)
        for name, planes in zip(names, scenes, strict=True)
    ]
    if not (indices := select_scenes(candidates)):
        raise CbirError(
            f"{path.name} is not an OME-Zarr image. For a plate, choose the directory of one field."
        )
    return [
        plane.replace(scene=scene, closers=closers)
        for scene, index in enumerate(indices)
        for plane in scenes[index]
    ]


@cache
def _register_image_codecs() -> None:
    """Make JPEG, JPEG 2000, JPEG XL and the other codecs of imagecodecs available to zarr."""
    import imagecodecs.numcodecs
    import imagecodecs.zarr

    imagecodecs.numcodecs.register_codecs(verbose=False)
    imagecodecs.zarr.register_codecs(verbose=False)


def _get_metadata(node: Any) -> Any:
    """Return the OME attributes of a group, which version 0.5 nests under a key."""
    attributes = node.attrs.asdict()
    return attributes.get("ome", attributes)


def _open_array(group: Any, key: str) -> Any:
    """Open one level, rejecting codecs that are unknown or that would execute code."""
    try:
        array = group[key]
    except ValueError as error:
        if "codec" in str(error).lower():  # zarr has no typed error for every version
            raise NotImplementedError(format_error_detail(error)) from error
        raise
    codecs = {k: v for k, v in array.metadata.to_dict().items() if k != "attributes"}
    if "pickle" in json.dumps(codecs, default=repr).lower():
        raise NotImplementedError("the pickle codec, which can execute code")
    check_fits_memory((np.prod(array.chunks, dtype=float), 1), array.dtype)
    return array


def _create_planes(group: Any, path: Path) -> list[ImageSource]:
    """Create the planes of one multiscale image."""
    metadata = _get_metadata(group)
    image = metadata["multiscales"][0]
    levels = [(_open_array(group, dataset["path"]), dataset) for dataset in image["datasets"]]
    levels.sort(key=lambda level: -level[0].size)  # Not every writer lists the finest level first.
    arrays = [array for array, _ in levels]
    if arrays[0].size > MAX_PIXELS and path.is_dir():
        entries = (path / arrays[0].path).iterdir()
        if all(entry.name in ZARR_METADATA_FILES for entry in entries):
            raise ValueError(f"it claims a shape of {arrays[0].shape} but contains no chunks")
    axes = [a if isinstance(a, dict) else {"name": a} for a in image.get("axes", "tczyx")]
    letters = "".join(_get_axis_letter(axis) for axis in axes)
    channels = metadata.get("omero", {}).get("channels") or []
    names, colors = ([str(channel.get(key)) for channel in channels] for key in ("label", "color"))
    # Three undescribed 8-bit channels are nearly always brightfield.
    is_rgb = are_rgb_channels(names, colors) if channels else arrays[0].dtype == np.uint8
    planes = split_planes(arrays, letters, is_rgb)
    y, x = letters.index("Y"), letters.index("X")
    scales = [_compute_scale([dataset, image]) for _, dataset in levels]
    spacings = [None if scale is None else float(scale[x]) for scale in scales]
    chunk_shapes = [(array.chunks[y], array.chunks[x]) for array in arrays]
    planes = [_attach_cached_levels(plane, chunk_shapes, spacings, path) for plane in planes]
    planes = infer_brightfield_rgb(planes, names)
    stated_sizes = []
    if (scale := scales[0]) is not None:
        units = [axes[x].get("unit", ""), axes[y].get("unit", "")]
        stated_sizes.append(StatedPixelSize(SizeOrigin.OME, scale[x], scale[y], *units))
    mpp, warnings = resolve_pixel_size(stated_sizes, planes[0].is_slide and planes[0].kind == RGB)
    return [plane.replace(mpp=mpp, warnings=[*warnings, *plane.warnings]) for plane in planes]


def _get_axis_letter(axis: dict[str, str]) -> str:
    """Return the capital letter that `split_planes` expects for an axis."""
    return {"channel": "C", "time": "T"}.get(axis.get("type", "")) or axis["name"][0].upper()


def _compute_scale(owners: Sequence[dict[str, Any]]) -> NDArray[np.float64] | None:
    """Multiply the scale transformations of a dataset and of its image."""
    scales = [
        transformation["scale"]
        for owner in owners
        for transformation in owner.get("coordinateTransformations", ())
        if "scale" in transformation
    ]
    return np.prod(scales, axis=0, dtype=float) if scales else None


def _attach_cached_levels(
    plane: ImageSource,
    chunk_shapes: Sequence[tuple[int, int]],
    spacings: Sequence[float | None],
    path: Path,
) -> ImageSource:
    """Align the levels of a plane, and read them through the tile cache."""
    levels = [level for level in plane.levels if isinstance(level, LazyLevel)]
    for level, chunk_shape in zip(levels, chunk_shapes, strict=True):
        level.tile_shape = chunk_shape
    aligned = align_levels(levels, spacings, plane.warnings)
    return plane.replace(levels=[_create_cached_level(level, path) for level in aligned])


def _create_cached_level(level: LazyLevel, path: Path) -> TiledLevel:
    """Read `level` in tiles of whole chunks. A damaged chunk costs its tile."""
    height, width = (size * max(1, _MIN_TILE_SIZE // size) for size in level.tile_shape)

    def load_tile(row: int, column: int) -> NDArray[Any]:
        with translate_read_errors(path, is_tile=True):
            return level[row * height : (row + 1) * height, column * width : (column + 1) * width]

    return TiledLevel(level.shape, level.dtype, (height, width), load_tile)
