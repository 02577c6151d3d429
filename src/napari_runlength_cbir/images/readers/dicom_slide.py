"""DICOM whole-slide images: the levels, focal planes and channels in a set of files."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import CbirError
from ...limits import MAX_PLANES, check_limit
from ..calibration import SizeOrigin, StatedPixelSize, resolve_pixel_size
from ..file_access import translate_read_errors
from ..level_geometry import align_levels
from ..pyramid import ChannelStackLevel, LazyLevel, TiledLevel
from ..sample import RGB, get_kind_for_channel_count
from ..source import ImageSource
from .dicom_series import SlideInstance, read_slide_instance
from .dicom_tiles import FrameReader
from .missing_tiles import estimate_fill_value, sample_stored_tiles
from .stacks import infer_brightfield_rgb

type _Depth = tuple[float, int]
"""The z offset of a file, and the index of a focal plane within that file."""


class _StoredLevel(NamedTuple):
    """The images of one resolution, by optical path and depth."""

    instance: SlideInstance
    images: dict[str, dict[_Depth, LazyLevel]]


def read_dicom_slide(paths: Sequence[Path]) -> list[ImageSource]:
    """Open every focal plane of a DICOM slide.

    Parameters
    ----------
    paths : sequence of Path
        The slide's files, finest level first.

    Returns
    -------
    list of ImageSource
        Lazy planes. Grey optical paths are channels, and colour optical paths are scenes.
    """
    instances_by_level = defaultdict(list)
    for path in paths:
        if (instance := read_slide_instance(path)).is_volume:
            instances_by_level[instance.shape, instance.spacing_mm].append(instance)
    if not instances_by_level:
        raise CbirError(
            f"{paths[0].name} is the label, overview or thumbnail of a DICOM slide. "
            "Keep all files of the slide in one directory."
        )
    readers: list[FrameReader] = []
    stored_levels = [
        _open_level(instances_by_level[key], readers)
        for key in sorted(instances_by_level, key=lambda key: (-key[0][1], key[1] or (0, 0)))
    ]
    base = stored_levels[0]
    frame_format = base.instance.frame_format
    is_color = frame_format.shape[2] == 3
    y_size, x_size = base.instance.spacing_mm or (None, None)
    stated_size = StatedPixelSize(SizeOrigin.DICOM, x_size, y_size, "mm", "mm")
    mpp, size_warnings = resolve_pixel_size([stated_size], is_rgb_slide=is_color)
    has_unused_bits = frame_format.dtype == np.uint16 and frame_format.bits_stored < 16
    planes = []
    for scene, names in enumerate([[n] for n in base.images] if is_color else [[*base.images]]):
        scene_planes = []
        for z_index in range(len(base.images[names[0]])):
            warnings = size_warnings.copy()
            scene_planes.append(
                ImageSource(
                    [*_select_levels(stored_levels, names, z_index, warnings)],
                    RGB if is_color else get_kind_for_channel_count(len(names)),
                    mpp=mpp,
                    is_slide=True,
                    bits=frame_format.bits_stored if has_unused_bits else None,
                    closers=[reader.file.close for reader in readers],
                    scene=scene,
                    z_index=z_index,
                    warnings=warnings,
                )
            )
        planes += infer_brightfield_rgb(scene_planes, names)
    return planes


def _open_level(instances: Sequence[SlideInstance], readers: list[FrameReader]) -> _StoredLevel:
    """Index the files of one resolution, and append their readers to `readers`."""
    concatenations: dict[tuple[float, tuple[str, ...]], dict[int, SlideInstance]] = {}
    for instance in instances:  # identical copies of a file collapse to one
        key = (instance.z_offset, instance.optical_paths)
        concatenations.setdefault(key, {}).setdefault(instance.first_frame, instance)
    images: dict[str, dict[_Depth, LazyLevel]] = defaultdict(dict)
    for (z_offset, optical_paths), files in concatenations.items():
        frame_count = sum(instance.frame_count for instance in files.values())
        group = []
        for instance in files.values():
            with translate_read_errors(instance.path):
                group.append(FrameReader(instance, frame_count))
        readers += group
        plane_count = max(reader.focal_plane_count for reader in group)
        check_limit(plane_count * len(optical_paths), MAX_PLANES, "planes")
        for path_index, name in enumerate(optical_paths):
            for plane in range(plane_count):
                images[name][z_offset, plane] = _create_level(group, path_index, plane)
    return _StoredLevel(instances[0], dict(images))


def _create_level(readers: Sequence[FrameReader], path_index: int, plane: int) -> TiledLevel:
    """Create the lazy pixels of one optical path and focal plane."""
    instance = readers[0].instance
    frame_format = instance.frame_format
    height, width, sample_count = frame_format.shape
    channels = (3,) if sample_count == 3 else ()

    @cache
    def get_background_tile() -> NDArray[Any]:
        tiles = sample_stored_tiles(range(instance.frame_count), readers[0].read_frame)
        bits = frame_format.bits_stored if frame_format.bits_stored < 16 else None
        value = estimate_fill_value(tiles, bits)
        return np.full((height, width, *channels), value, frame_format.dtype)

    def load_tile(row: int, column: int) -> NDArray[Any]:
        tile = None
        for reader in readers:
            for frame, y, x in reader.find_frames(path_index, plane, row, column):
                if y == x == 0:
                    return reader.read_frame(frame)
                tile = get_background_tile().copy() if tile is None else tile
                overlap = reader.read_frame(frame)[max(-y, 0) : height - y, max(-x, 0) : width - x]
                tile[max(y, 0) : height + y, max(x, 0) : width + x] = overlap
        return get_background_tile() if tile is None else tile

    return TiledLevel((*instance.shape, *channels), frame_format.dtype, (height, width), load_tile)


def _select_levels(
    stored_levels: Sequence[_StoredLevel], names: Sequence[str], z_index: int, warnings: list[str]
) -> list[LazyLevel]:
    """Assemble the pyramid of one focal plane from the resolutions that contain it."""
    base = stored_levels[0]
    levels: list[LazyLevel] = []
    spacings = []
    for instance, images in stored_levels:
        if len(images) == len(base.images) == 1:  # writers renumber a single optical path
            images = dict(zip(base.images, images.values(), strict=True))
        channels = [_find_plane(images.get(name, {}), base.images[name], z_index) for name in names]
        present = [channel for channel in channels if channel is not None]
        if len(present) == len(names):
            level = ChannelStackLevel(present) if len(present) > 1 else present[0]
            if not levels or (level.shape[2:], level.dtype) == (
                levels[0].shape[2:],
                levels[0].dtype,
            ):
                levels.append(level)
                spacings.append((instance.spacing_mm and instance.spacing_mm[1]) or None)
    if not levels or levels[0].shape[:2] != base.instance.shape:
        raise NotImplementedError("DICOM optical paths with different focal planes")
    return align_levels(levels, spacings, warnings)


def _find_plane(
    planes: dict[_Depth, LazyLevel], base_planes: dict[_Depth, LazyLevel], z_index: int
) -> LazyLevel | None:
    """Return a level's image of a focal plane: by rank if it has all planes, else by depth."""
    if z_index >= len(base_planes):
        return None
    if len(planes) == len(base_planes):
        return planes[sorted(planes)[z_index]]
    return planes.get(sorted(base_planes)[z_index])
