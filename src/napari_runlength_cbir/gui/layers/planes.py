"""Conversion of Image layers to an `ImageSource`, and placement of results on those layers."""

import re
from collections.abc import Hashable, Sequence
from copy import copy
from dataclasses import replace
from math import prod
from pathlib import Path
from threading import Lock
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer
from numpy.typing import ArrayLike, NDArray

from ...errors import CbirError
from ...images.loader import open_planes
from ...images.pyramid import LazyLevel, Level, PlaneLevel
from ...images.sample import GREY, HOUNSFIELD, RGB, get_channel_count, get_kind_for_channel_count
from ...images.source import ImageSource
from ..models.selection import ImageChoice
from .image_choices import HIT_PREFIX
from .pyramids import ComputedLevel, EmbeddedLevel, StackedLevel, broadcast_plane
from .roles import get_layer_role
from .transforms import PlaneTransform, transform_points

FILE = "runlength_cbir_file"
"""The metadata key of the path that a layer was read from, where napari has not recorded one."""

_pixel_size_overrides: WeakKeyDictionary[Layer, dict[Hashable, float]] = WeakKeyDictionary()


def get_layer_levels(layer: Layer) -> list[Level]:
    """Return the arrays of `layer`, finest first."""
    return list(layer.data) if layer.multiscale else [layer.data]


def get_layer_source(layer: Layer) -> ImageSource | None:
    """Return the image that `layer` displays in full, if it is one of the plugin's lazy layers."""
    finest = get_layer_levels(layer)[0]
    return finest.source if isinstance(finest, ComputedLevel) and finest.channel is None else None


def get_layer_path(layer: Layer) -> Path | None:
    """Return the file that `layer` was read from."""
    path = layer.metadata.get(FILE) or layer.source.path
    return Path(path).absolute() if path else None


def get_file_key(layer: Layer) -> Hashable:
    """Return a key of the image that `layer` displays: its file, or else the layer's own id."""
    source = get_layer_source(layer)
    path, plane = (source.path, source.plane) if source else (get_layer_path(layer), 0)
    return (path, plane, layer.data.shape[: layer.ndim]) if path else layer.unique_id


def set_pixel_size_override(layer: Layer, mpp: float) -> None:
    """Use `mpp` micrometres per pixel for the image that `layer` displays, whatever it states."""
    _pixel_size_overrides.setdefault(layer, {})[get_file_key(layer)] = mpp


def get_pixel_size_override(layer: Layer) -> float | None:
    """Return the micrometres per pixel that the user set for the image that `layer` displays."""
    return _pixel_size_overrides.get(layer, {}).get(get_file_key(layer))


class Plane:
    """A snapshot of the displayed plane of an image.

    Construction is fast and belongs on the main thread. `open_source` belongs in a worker.

    Attributes
    ----------
    choice, name
        The selected image, and its name in the Image list.
    layer
        The first of its layers.
    transform
        The plane's position when the snapshot was taken.
    shape
        (H, W) at level 0.
    """

    def __init__(self, viewer: ViewerModel, choice: ImageChoice) -> None:
        layer = self.layer = choice.layers[0]
        self.choice, self.name = choice, choice.name
        self.transform = PlaneTransform.from_layer(viewer, layer, choice.channel_axis)
        self.shape = self.transform.get_plane_shape(layer.data)
        if not self.transform.is_within(layer.data):
            raise CbirError(f"{self.name} does not reach this plane. Move the slider back to it.")
        self._pyramids = [get_layer_levels(channel) for channel in choice.layers]
        self._layer_shape = tuple(layer.data.shape[: layer.ndim])
        self._path = get_layer_path(layer)
        self._mpp = get_pixel_size_override(layer) or _compute_mpp(layer, self.transform.axes)
        image_axes = (*self.transform.axes, choice.channel_axis)
        self._stack_axes = [axis for axis in range(layer.ndim) if axis not in image_axes]
        self._source: ImageSource | None = None
        self._lock = Lock()

    @property
    def file_stem(self) -> str:
        """A legal file name, without a suffix, for results that are saved from this plane."""
        name = self.layer.name.removeprefix(HIT_PREFIX)
        return Path(re.sub(r'[<>:"/\\|?*]', "-", name)).stem

    def is_same_image(self, other: Plane | None) -> bool:
        """Return whether `other` is a plane of the same stack, along the same axes."""
        return (
            other is not None
            and (self.choice, self.transform.axes) == (other.choice, other.transform.axes)
            and all(a[0] is b[0] for a, b in zip(self._pyramids, other._pyramids, strict=True))
        )

    def has_same_pixels(self, other: Plane | None) -> bool:
        """Return whether `other` has the same pixels and pixel size, at any position."""
        return (
            other is not None
            and self.is_same_image(other)
            and (self.transform.index, self._mpp) == (other.transform.index, other._mpp)
        )

    def is_same_plane(self, other: Plane | None) -> bool:
        """Return whether `other` has the same pixels, pixel size and position."""
        return (
            other is not None
            and self.has_same_pixels(other)
            and np.array_equal(self.transform.matrix, other.transform.matrix)
        )

    def is_in_viewer(self, viewer: ViewerModel) -> bool:
        """Return whether all the layers are still in `viewer`."""
        return all(layer in viewer.layers for layer in self.choice.layers)

    def get_top_layer(self, viewer: ViewerModel) -> Layer | None:
        """Return the topmost of the layers that is still in `viewer`."""
        return next(
            (candidate for candidate in reversed(viewer.layers) if candidate in self.choice.layers),
            None,
        )

    def get_current_transform(self, viewer: ViewerModel) -> PlaneTransform:
        """Return the transform of the plane of these layers that `viewer` displays now."""
        return PlaneTransform.from_layer(viewer, self.layer, self.choice.channel_axis)

    def open_source(self) -> ImageSource:
        """Return the pixels, with the layer's pixel size or else its file's. Do not close them."""
        with self._lock:
            if self._source is None:
                stack_index = self.transform.index[0] if self._stack_axes == [0] else None
                source = _find_lazy_source([levels[0] for levels in self._pyramids], stack_index)
                source = source or self._add_file_attributes(self._wrap_arrays())
                self._source = source.replace(mpp=self._mpp) if self._mpp else source
            return self._source

    def sample_stack_planes(self, count: int) -> list[Plane]:
        """Return at most `count` planes, evenly spaced through the stack, for their pixels only."""
        sizes = [self._layer_shape[axis] for axis in self._stack_axes]
        if prod(sizes) == 1:
            return [self]
        planes = []
        for flat_index in np.unique(np.linspace(0, prod(sizes) - 1, count).astype(int)):
            index = np.array(self.transform.index)
            index[self._stack_axes] = np.unravel_index(flat_index, sizes)
            plane = copy(self)
            plane.transform = replace(self.transform, index=tuple(index.tolist()))
            plane._source = plane._path = None
            planes.append(plane)
        return planes

    def embed_array(
        self, data: NDArray[Any] | LazyLevel | Sequence[LazyLevel]
    ) -> Level | list[Level]:
        """Return `data`, an (h, w) array or a pyramid, with the axes of the image's layer."""
        if isinstance(data, Sequence):
            return [self._embed_level(level) for level in data]
        return self._embed_level(data)

    def get_placement(
        self, corner: tuple[float, float] = (0, 0), step: ArrayLike = 1
    ) -> dict[str, Any]:
        """Return the layer properties that align the result of `embed_array` with this plane.

        Parameters
        ----------
        corner
            The level-0 (y, x) of the top left corner of the array's first cell.
        step
            Level-0 pixels per cell: one number, or (rows, columns).

        Returns
        -------
        dict
            Keyword arguments for a layer's constructor.
        """
        layer, axes = self.layer, list(self.transform.axes)
        center, steps = np.array(self.transform.index, float), np.ones(layer.ndim)
        steps[axes] = step
        center[axes] = corner + (steps[axes] - 1) / 2
        affine = layer.affine.affine_matrix
        return {
            "scale": layer.scale * steps,
            "translate": transform_points(np.linalg.inv(affine), layer.data_to_world(center)),
            "rotate": layer.rotate,
            "shear": layer.shear,
            "affine": affine,
            "units": layer.units,
        }

    def _embed_level(self, data: NDArray[Any] | LazyLevel) -> Level:
        shape = [1] * len(self._layer_shape)
        shape[self.transform.axes[0]], shape[self.transform.axes[1]] = data.shape
        if (axis := self.choice.channel_axis) is not None:
            shape[axis] = self._layer_shape[axis]
        if len(shape) == 2:
            return data
        if isinstance(data, np.ndarray):
            return broadcast_plane(data, tuple(shape), self.transform.axes)
        return EmbeddedLevel(data, tuple(shape), self.transform.axes)

    def _wrap_arrays(self) -> ImageSource:
        pyramids = [[self._slice_level(a, levels[0]) for a in levels] for levels in self._pyramids]
        if len(pyramids) > 1:
            return ImageSource.from_channels(pyramids, name=self.name)
        (levels,) = pyramids
        # Only an RGB layer can have alpha: a fourth channel from anywhere else is a stain.
        channel_count = prod(levels[0].shape[2:])
        is_rgb = self.layer.rgb or channel_count == 3
        kind = RGB if is_rgb else get_kind_for_channel_count(channel_count)
        has_alpha = is_rgb and channel_count == 4
        return ImageSource(levels, kind, has_alpha, name=self.name, is_slide=len(levels) > 1)

    def _slice_level(self, level: Level, finest: Level) -> Level:
        """Return the plane in one level, channels last, without reading a lazy array."""
        channel_axis = len(self._layer_shape) if self.layer.rgb else self.choice.channel_axis
        axes = [*self.transform.axes] + ([] if channel_axis is None else [channel_axis])
        if axes == list(range(len(level.shape))):
            return level
        index = self.transform.get_level_index(slice(None), slice(None), finest, level)
        plane_index = [0 if isinstance(item, slice) else item for item in (*index, 0)]
        return PlaneLevel(level, axes, plane_index[: len(level.shape)])

    def _add_file_attributes(self, source: ImageSource) -> ImageSource:
        if self._path is None:
            return source
        sizes = [self._layer_shape[axis] for axis in self._stack_axes]
        index = [self.transform.index[axis] for axis in self._stack_axes]
        flat_index = int(np.ravel_multi_index(index, sizes)) if sizes else 0
        return _copy_file_attributes(source, self._path, flat_index, prod(sizes))


def _find_lazy_source(levels: list[Level], stack_index: int | None) -> ImageSource | None:
    """Return the source behind the plugin's lazy layers, if they display exactly that."""
    sources, channels = set(), []
    for level in levels:
        if isinstance(level, StackedLevel) and stack_index is not None:
            level = level.get_plane_level(stack_index)
        if not isinstance(level, ComputedLevel) or level.source is None:
            return None
        sources.add(level.source)
        channels.append(level.channel)
    source = sources.pop()
    is_complete = channels in ([None], [*range(get_channel_count(source.kind))])
    return source if is_complete and not sources else None


def _copy_file_attributes(
    source: ImageSource, path: Path, plane_index: int, plane_count: int
) -> ImageSource:
    """Add what the file states about a plane, if the layer holds that plane unchanged."""
    try:
        planes = open_planes(path)
    except CbirError:  # another plugin's format, or the file has been removed
        return source
    with planes[plane_index if len(planes) == plane_count else 0] as stored:
        if stored.shape != source.shape:
            return source
        names = ["mpp", "scan_origin", "warnings"]
        stored_kind = GREY if stored.kind == HOUNSFIELD else stored.kind
        if (plane_count, source.kind) == (len(planes), stored_kind):
            names += ["path", "name", "patient_digest"]
            names += ["plane", "scene", "z_index", "t_index"]
            names += ["kind", "bits"] * (source.dtype == stored.dtype)
        return replace(source, **{name: getattr(stored, name) for name in names})


def _compute_mpp(layer: Layer, axes: tuple[int, int]) -> float | None:
    """Return micrometres per pixel, if the user's layer has units of length."""
    units = [1 * layer.units[axis] for axis in axes]
    if get_layer_role(layer) or not all(unit.check("[length]") for unit in units):
        return None
    steps = [layer.data_to_world(step) for step in np.eye(layer.ndim)[list(axes)]]
    linear = (np.array(steps) - layer.data_to_world(np.zeros(layer.ndim)))[:, axes]
    area = abs(np.linalg.det(linear)) * prod(unit.m_as("micrometer") for unit in units)
    return float(f"{area**0.5:.9g}")
