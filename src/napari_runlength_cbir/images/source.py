"""One 2-D image from any file or array, readable at any position and scale."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..errors import CbirError
from ..limits import MAX_IMAGE_DIMENSION, check_count
from .array_input import ArrayInput, coerce_to_levels, has_alpha_channel
from .attributes import ImageAttributes
from .intensity import sample_blocks, to_display_rgb
from .patch_reader import PatchReader
from .pyramid import ChannelStackLevel, check_fits_memory
from .regions import EMPTY_REGION_MESSAGE, Region
from .resampling import Patch
from .sample import (
    GREY,
    HOUNSFIELD,
    RGB,
    Box,
    Sample,
    get_channel_count,
    get_kind_for_channel_count,
)


@dataclasses.dataclass(frozen=True, eq=False)
class ImageSource(ImageAttributes):
    """One 2-D image. It is thread-safe, and has the attributes of `ImageAttributes`."""

    @classmethod
    def from_array(
        cls,
        data: ArrayInput,
        *,
        mpp: float | None = None,
        kind: str | None = None,
        path: Path | None = None,
        plane: int = 0,
        name: str = "",
    ) -> Self:
        """Wrap a NumPy, dask or zarr array, or a list of them, finest first.

        Parameters
        ----------
        data : array or sequence of arrays
            (H, W) or (H, W, channels).
        mpp : float, optional
            Micrometres per level-0 pixel.
        kind : str, optional
            The pixel kind, with which one extra channel is alpha. By default one channel is grey
            and three are RGB; a fourth is alpha in uint8 data, or if it holds only opacity.
        path, plane, name : optional
            The file, plane index and title of the image.
        """
        levels = coerce_to_levels(data)
        channel_count = prod(levels[0].shape[2:])
        if kind is None:
            is_rgb = channel_count == 3 or (channel_count == 4 and has_alpha_channel(levels))
            kind = RGB if is_rgb else get_kind_for_channel_count(channel_count)
        stored_kind = RGB if kind == GREY and channel_count in (3, 4) else kind
        extra_count = channel_count - get_channel_count(stored_kind)
        if extra_count not in (0, 1):
            raise CbirError(f"An image with {channel_count} channels cannot be read as {kind}.")
        is_slide = len(levels) > 1
        source = cls(
            levels, stored_kind, extra_count == 1, mpp, path, plane, name, is_slide, z_index=plane
        )
        return source if kind == stored_kind else source.replace(kind=kind)

    @classmethod
    def from_channels(
        cls,
        channels: Sequence[ArrayInput],
        *,
        mpp: float | None = None,
        kind: str | None = None,
        path: Path | None = None,
        plane: int = 0,
        name: str = "",
    ) -> Self:
        """Stack 2-D arrays lazily as the channels of one image.

        Parameters
        ----------
        channels : sequence of arrays
            One (H, W) array or pyramid per channel.
        mpp, kind, path, plane, name : optional
            As for `from_array`, except that a fourth channel is not alpha by default.
        """
        pyramids = [coerce_to_levels(channel) for channel in channels]
        levels = [ChannelStackLevel(arrays) for arrays in zip(*pyramids, strict=False)]
        count = levels[0].shape[2]
        kind = kind or (RGB if count == 3 else get_kind_for_channel_count(count))
        return cls.from_array(levels, mpp=mpp, kind=kind, path=path, plane=plane, name=name)

    def replace(self, **changes: object) -> Self:
        """Return a copy that shares the pixels and has other attributes.

        Parameters
        ----------
        **changes
            New attribute values, such as `mpp` or `tissue_mask`. `kind` can change only from RGB
            with equal channels to grey, from signed grey to Hounsfield, and from inferred RGB to
            3-channel.
        """
        kind = str(changes.get("kind", self.kind))
        if kind != self.kind and not _can_change_kind(self, kind):
            raise CbirError(f"The image is {self.kind}, and cannot be read as {kind}.")
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]

    @cached_property
    def _patch_reader(self) -> PatchReader:
        count = get_channel_count(self.kind)
        return PatchReader(self.levels, self.downsamples, count, self.has_alpha, self.warnings)

    def read(
        self,
        box: Box | None = None,
        shape: tuple[int, int] | None = None,
        region: Region | None = None,
    ) -> Sample:
        """Read a box as a sample. A damaged tile, or a box with no valid pixel, raises `CbirError`.

        Parameters
        ----------
        box, shape, region : optional
            As for `read_patch`.

        Returns
        -------
        Sample
            The pixels, with their mask, kind, intensity range and spacing.
        """
        pixels, mask = self.read_patch(box, shape, region, skip_damaged=False)
        if mask is not None and not mask.any():
            raise CbirError(
                "There are no pixels to describe: all are transparent, NaN or off the image."
            )
        width = self.shape[1] if box is None else int(box[3])
        spacing = self.mpp and self.mpp * width / pixels.shape[1]
        return Sample(pixels, mask, self.kind, self.value_range, spacing)

    def read_patch(
        self,
        box: Box | None = None,
        shape: tuple[int, int] | None = None,
        region: Region | None = None,
        *,
        skip_damaged: bool = True,
    ) -> Patch:
        """Read a box from the coarsest level that has enough pixels.

        The box is snapped to that level's pixel grid, as interpolation would blur the texture.

        Parameters
        ----------
        box : tuple of int, optional
            (y, x, height, width) in level-0 pixels. By default the whole image.
        shape : tuple of int, optional
            Output (h, w). By default the size of `box`.
        region : Region, optional
            Pixels outside it are masked out.
        skip_damaged : bool
            Mask out a damaged tile and add it to `warnings`, instead of raising `CbirError`.

        Returns
        -------
        pixels : ndarray
            (h, w, channels), without alpha, in the image's data type and units.
        mask : ndarray of bool or None
            (h, w), false where transparent, NaN, damaged, off the image or outside `region`.
        """
        y, x, height, width = (0, 0, *self.shape) if box is None else map(int, box)
        shape = (height, width) if shape is None else (int(shape[0]), int(shape[1]))
        if min(height, width, *shape) < 1:
            raise CbirError(EMPTY_REGION_MESSAGE)
        check_fits_memory((*shape, *self.levels[0].shape[2:]), self.dtype)
        return self._patch_reader.read_patch((y, x, height, width), shape, region, skip_damaged)

    def is_exact_read(self, box: Box, shape: tuple[int, int]) -> bool:
        """Return whether `read_patch` gives the level-0 `box` in `shape` without resampling."""
        return self._patch_reader.is_exact_read(box, shape)

    def evict_tiles(self, box: Box) -> None:
        """Free the decoded tiles inside a box that will not be read again soon.

        Parameters
        ----------
        box : tuple of int
            (y, x, height, width) in level-0 pixels.
        """
        self._patch_reader.evict_tiles(box)

    def render_thumbnail(self, box: Box | None = None, max_size: int = 256) -> NDArray[np.uint8]:
        """Render a box in display colours.

        Parameters
        ----------
        box : tuple of int, optional
            (y, x, height, width) in level-0 pixels. By default the whole image.
        max_size : int
            Maximum height and width of the result, in pixels.

        Returns
        -------
        ndarray of uint8
            (h, w, 3), white where no pixel is valid.
        """
        shape = fit_shape(self.shape if box is None else box[2:], max_size)
        pixels, mask = self.read_patch(box, shape)
        colors = to_display_rgb(pixels, self.kind, self.value_range)
        if mask is not None:
            colors[~mask] = 255
        return colors

    def close(self) -> None:
        """Close the image's files. A later read reopens them."""
        for close_file in self.closers:
            close_file()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _can_change_kind(source: ImageSource, kind: str) -> bool:
    """Return whether the pixels of `source` can be interpreted as `kind`."""
    if (source.kind, kind) == (GREY, HOUNSFIELD):
        # Air is -1000 HU, so unsigned values and floats from 0 to 1 are raw or windowed.
        return source.dtype.kind in "if" and source.value_range != (0, 1)
    if (source.kind, kind) == (RGB, get_kind_for_channel_count(3)):
        return source.is_rgb_inferred
    return (source.kind, kind) == (RGB, GREY) and all(
        np.array_equal(block[..., 0], block[..., channel], equal_nan=True)
        for block in sample_blocks(source.levels)
        for channel in (1, 2)
    )


def fit_shape(shape: Sequence[int], max_size: int) -> tuple[int, int]:
    """Scale a shape down to a maximum size, preserving its aspect ratio.

    Parameters
    ----------
    shape : sequence of int
        (height, width).
    max_size : int
        Maximum height and width.

    Returns
    -------
    tuple of int
        (height, width), each at least 1.
    """
    check_count("max_size", max_size, MAX_IMAGE_DIMENSION)
    factor = max(1.0, max(shape) / max_size)
    return max(1, round(shape[0] / factor)), max(1, round(shape[1] / factor))
