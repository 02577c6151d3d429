"""The napari reader that turns an image file into lazy multiscale layers."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...images.file_access import to_absolute_path
from ...images.intensity import to_display_rgb
from ...images.loader import SLIDE_SUFFIXES, open_planes
from ...images.pyramid import Level
from ...images.sample import RGB, Box, get_channel_count
from ...images.source import ImageSource
from ...limits import check_limit
from .planes import FILE
from .pyramids import (
    ComputedLevel,
    DownsampledLevel,
    StackedLevel,
    build_pyramid,
    derive_pyramid,
    preload_pyramid,
)

type LayerData = tuple[Any, dict[str, Any], str]
"""napari's (data, properties, layer type)."""

MAX_SCENES = 64
"""Groups of planes in one file that differ in shape, kind or pixel size. Each needs a layer."""

_MAX_SINGLE_LEVEL_SIZE = 2048
_CHANNEL_COLORMAPS = ["cyan", "magenta", "yellow", "red", "green", "blue"]


def get_reader(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    """Return `read_slide` if `path` is one file with a slide scanner's extension, else None."""
    return read_slide if isinstance(path, str) and path.lower().endswith(SLIDE_SUFFIXES) else None


def read_slide(path: str | os.PathLike[str]) -> list[LayerData]:
    """Open an image file as lazy layers that carry its pixel size.

    Planes of equal shape, kind and pixel size form one stack, called a scene. Only the first
    scene is visible.

    Parameters
    ----------
    path
        A file, or an OME-Zarr or DICOM directory.

    Returns
    -------
    list of LayerData
        For each scene, one layer if it is RGB or grey, or else one for each channel.
    """
    scenes = defaultdict(list)
    for plane in (planes := open_planes(path)):
        scenes[plane.shape, plane.kind, plane.mpp].append(plane)
    check_limit(len(scenes), MAX_SCENES, "scenes of different size in one file")
    path = to_absolute_path(path)
    # The name of a DICOM file is its UID, and that of a plane includes its index.
    name = path.name if path.is_dir() or len(planes) > 1 else planes[0].name
    file_path = path if len(planes) > 1 else planes[0].path
    layers = []
    for index, scene in enumerate(scenes.values()):
        scene_name = f"{name} (scene {index + 1})" if len(scenes) > 1 else name
        shared = {"visible": not index, "metadata": {FILE: str(Path(file_path or path))}}
        layers += _build_scene_layers(scene, scene_name, shared, preload=not index)
    return layers


def build_single_layer_data(source: ImageSource) -> tuple[list[ComputedLevel], dict[str, object]]:
    """Return a pyramid of `source` that one Image layer can display, and its properties."""
    levels = build_pyramid(source)
    data: list[ComputedLevel] = [*levels]
    if levels[0].ndim == 2:
        return data, {"rgb": False, "contrast_limits": source.value_range}
    if source.kind != RGB or source.dtype != np.uint8:
        data = derive_pyramid(levels, partial(_read_display_rgb, source), np.uint8, (3,), source)
    return data, {"rgb": True, "contrast_limits": (0, 255)}


def _build_scene_layers(
    planes: Sequence[ImageSource], name: str, shared: dict[str, Any], preload: bool
) -> list[LayerData]:
    first, is_stack = planes[0], len(planes) > 1
    if first.mpp:
        scale, units = (1,) * is_stack + (first.mpp,) * 2, ("pixel",) * is_stack + ("um",) * 2
        shared = shared | {"scale": scale, "units": units}
    channel_count = get_channel_count(first.kind)
    channels = [None] if first.kind == RGB or channel_count == 1 else range(channel_count)
    layers = []
    for channel in channels:
        if is_stack and max(first.shape) <= _MAX_SINGLE_LEVEL_SIZE and not first.is_slide:
            data: object = _stack_finest_levels(planes, channel)
            properties: dict[str, object] = {
                "rgb": first.kind == RGB,
                "contrast_limits": first.value_range,
            }
        else:
            levels, properties = _build_channel_data(first, channel)
            if preload:
                preload_pyramid(levels)
            data = _stack_pyramids(planes, channel, levels) if is_stack else levels
            properties["multiscale"] = True
        properties["name"] = name if channel is None else f"{name} [{channel}]"
        if channel is not None:
            colormap = _CHANNEL_COLORMAPS[channel % len(_CHANNEL_COLORMAPS)]
            properties |= {"colormap": colormap, "blending": "additive"}
        layers.append((data, shared | properties, "image"))
    return layers


def _build_channel_data(
    source: ImageSource, channel: int | None
) -> tuple[list[ComputedLevel], dict[str, object]]:
    if channel is None:
        return build_single_layer_data(source)
    levels = build_pyramid(source)
    compute = partial(_read_channel, channel)
    data = derive_pyramid(levels, compute, levels[0].dtype, source=source, channel=channel)
    return data, {"rgb": False, "contrast_limits": source.value_range}


def _stack_pyramids(
    planes: Sequence[ImageSource], channel: int | None, first_pyramid: list[ComputedLevel]
) -> list[StackedLevel]:
    """Stack the pyramids of `planes`, each of which is built when it is first displayed."""

    @cache
    def get_pyramid(index: int) -> list[ComputedLevel]:
        return _build_channel_data(planes[index], channel)[0] if index else first_pyramid

    def get_level(level_index: int, plane_index: int) -> ComputedLevel:
        return get_pyramid(plane_index)[level_index]

    return [StackedLevel(len(planes), partial(get_level, i)) for i in range(len(first_pyramid))]


def _stack_finest_levels(planes: Sequence[ImageSource], channel: int | None) -> Level:
    import dask.array as da

    arrays = [da.from_array(plane.levels[0], -1, name=False, meta=np.ndarray) for plane in planes]
    stack: Level = da.stack(arrays) if channel is None else da.stack(arrays)[..., channel]
    return stack


def _read_channel(channel: int, level: DownsampledLevel, box: Box) -> NDArray[Any]:
    return level.read_patch(box)[0][..., channel].copy()


def _read_display_rgb(source: ImageSource, level: DownsampledLevel, box: Box) -> NDArray[np.uint8]:
    return to_display_rgb(level.read_patch(box)[0], source.kind, source.value_range)
