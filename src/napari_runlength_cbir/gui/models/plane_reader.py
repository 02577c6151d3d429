"""The part of a displayed plane that models need, and the samples that they read from it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol, Self

import numpy as np

from ...errors import CbirError
from ...images.region_sampling import read_region_samples
from ...images.regions import Region
from ...images.sample import Sample
from ...images.source import ImageSource

MAX_IN_MEMORY_PIXELS = 4096**2
"""A larger area is quantized tile by tile, or represented by windows."""

_WINDOW_SIZE = 128
_MAX_STACK_PLANES = 8


class PlaneReader(Protocol):
    """One plane of an image, as it was when the user made a request. `Plane` implements it."""

    name: str

    def open_source(self) -> ImageSource:
        """Return the pixels. Call it in a task."""

    def is_same_image(self, other: Self | None) -> bool:
        """Return whether `other` is a plane of the same stack."""

    def sample_stack_planes(self, count: int) -> Sequence[Self]:
        """Return at most `count` evenly spaced planes of the stack."""


def is_large_image(source: ImageSource) -> bool:
    """Return whether `source` is too large to quantize whole."""
    return source.is_slide or source.shape[0] * source.shape[1] > MAX_IN_MEMORY_PIXELS


def read_sample(source: ImageSource, regions: Sequence[Region] = ()) -> Sample:
    """Read regions as one sample at full resolution.

    Parameters
    ----------
    source
        The image.
    regions
        None at all means the whole image.

    Returns
    -------
    Sample
        An area too large for memory is represented by windows, which on a slide lie on tissue.
    """
    if not regions:
        return _stack_samples(_read_windows(source)) if is_large_image(source) else source.read()
    samples: list[Sample] = []
    for region in regions:
        if region.box[2] * region.box[3] * len(regions) <= MAX_IN_MEMORY_PIXELS:
            samples.append(source.read(region.box, region=region))
        else:
            samples += _read_windows(source, region)
    return _stack_samples(samples)


def read_stack_sample(plane: PlaneReader) -> Sample:
    """Return the pixels to fit a codebook on: those of `plane`, or some from all of its stack."""
    planes = plane.sample_stack_planes(_MAX_STACK_PLANES)
    if len(planes) == 1:
        return read_sample(plane.open_source())
    samples = []
    for stack_plane in planes:
        with suppress(CbirError):  # a plane may be all NaN or transparent
            samples += _read_windows(stack_plane.open_source())
    return _stack_samples(samples or _read_windows(plane.open_source()))


def _read_windows(source: ImageSource, region: Region | None = None) -> list[Sample]:
    return read_region_samples(source, region, 1, _WINDOW_SIZE)


def _stack_samples(samples: list[Sample]) -> Sample:
    """Concatenate samples vertically. A masked row after each separates their runs."""
    first = samples[0]
    if len(samples) == 1:
        return first
    offsets = np.cumsum([0] + [len(sample.pixels) + 1 for sample in samples])
    shape = (offsets[-1], max(sample.pixels.shape[1] for sample in samples))
    pixels = np.zeros((*shape, first.pixels.shape[2]), first.pixels.dtype)
    mask = np.zeros(shape, bool)
    for offset, sample in zip(offsets, samples, strict=False):
        block = np.s_[offset : offset + len(sample.pixels), : sample.pixels.shape[1]]
        pixels[block], mask[block] = sample.pixels, True if sample.mask is None else sample.mask
    minima, maxima = zip(*(sample.value_range for sample in samples), strict=True)
    return Sample(pixels, mask, first.kind, (min(minima), max(maxima)), first.spacing)
