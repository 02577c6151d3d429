"""Fitting an ordered codebook of k colours to an image, and quantizing pixels with it."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from ..errors import CbirError
from ..images.intensity import to_display_rgb
from ..images.sample import RGB, Mask, Sample
from ..limits import MAX_K, check_count
from ..validation import check_type
from .assignment import Float32Array, assign_codes, gather_pixels
from .color_spaces import ColourSpace, ValueRange, get_colour_space
from .kmeans import fit_kmeans

SAMPLE_SIZE = 32_768
"""The maximum number of pixels that a codebook is fitted on."""


@dataclass(frozen=True, eq=False)
class Codebook:
    """k colours, ordered dark to light.

    If the image has fewer than k colours, the last is repeated and the repeats are never assigned.

    Attributes
    ----------
    palette
        (k, channels), in the input's units.
    centroids
        (k, channels), in the colour space in which pixels are compared.
    kind, value_range
        Those of the `Sample` that the codebook was fitted on.
    space
        The colour space of `centroids`, or None for the input's units.
    """

    palette: Float32Array
    centroids: Float32Array
    kind: str
    value_range: ValueRange
    space: ColourSpace | None = None

    @property
    def k(self) -> int:
        """The number of codes."""
        return len(self.palette)

    @cached_property
    def colours(self) -> NDArray[np.uint8]:
        """The palette as (k, 3) 8-bit RGB, for display."""
        return to_display_rgb(self.palette, self.kind, self.value_range)

    def quantize_sample(self, sample: Sample) -> Quantization:
        """Assign each pixel the code of its nearest colour.

        Parameters
        ----------
        sample
            Pixels with the same channel count as the palette.

        Returns
        -------
        Quantization
            The codes and the error inside the sample's mask.
        """
        pixels, mask = sample.pixels, sample.mask
        if pixels.shape[2] != self.palette.shape[1]:
            raise CbirError(
                f"A codebook fitted on {self.kind} pixels cannot quantize {sample.kind} pixels. "
                "Fit a new codebook."
            )
        if self.space is None:
            return Quantization(*assign_codes(pixels, self.centroids, mask), mask, self)
        coordinates = self.space.encode_pixels(pixels, self.value_range)
        codes, _ = assign_codes(coordinates, self.centroids, mask)
        residuals = np.subtract(pixels, self.palette.take(codes, axis=0), dtype=np.float32)
        if mask is not None:
            residuals[~mask] = 0
        error = np.sqrt(np.einsum("yxc,yxc->yx", residuals, residuals))
        return Quantization(codes, error, mask, self)


@dataclass(frozen=True, eq=False)
class Quantization:
    """An image as k-codes.

    Attributes
    ----------
    codes
        (H, W), 0..k-1 from dark to light.
    error
        (H, W) Euclidean distance from each pixel to its code's colour, in the input's units.
    mask
        (H, W), or None for all pixels. Outside it, `codes` and `error` are zero.
    codebook
        The codebook that `codes` index.
    """

    codes: NDArray[np.uint8]
    error: Float32Array
    mask: Mask | None
    codebook: Codebook

    @property
    def palette(self) -> Float32Array:
        """The (k, channels) colour of each code, in the input's units."""
        return self.codebook.palette

    @cached_property
    def shares(self) -> NDArray[np.float64]:
        """The (k,) fraction of the pixels inside `mask` that has each code."""
        counts = np.bincount(self.select_masked(self.codes), minlength=self.codebook.k)
        return counts / max(1, int(counts.sum()))

    @cached_property
    def mse(self) -> float:
        """The mean squared error of the pixels inside `mask`."""
        error = self.select_masked(self.error)
        return float(np.einsum("i,i", error, error, dtype=np.float64)) / max(1, len(error))

    def select_masked[T: np.generic](self, plane: NDArray[T]) -> NDArray[T]:
        """Return the values of the (H, W) array `plane` inside `mask`, as a 1-D array."""
        return plane.ravel() if self.mask is None else plane[self.mask]


def check_k(k: int) -> None:
    """Raise `ArgumentError` unless `k` is an integer from 2 to `MAX_K`."""
    check_count("k", k, MAX_K, minimum=2)


def check_quantization(quantization: object) -> None:
    """Raise `ArgumentError` unless `quantization` is a `Quantization`."""
    check_type("quantization", quantization, Quantization, "Pass the result of quantize().")


def fit_codebook(sample: Sample, k: int, colour_space: str = "rgb") -> Codebook:
    """Fit a codebook by k-means.

    Parameters
    ----------
    sample
        Only the pixels inside its mask are used.
    k
        The number of codes, from 2 to `MAX_K`.
    colour_space
        The key in `COLOUR_SPACES` of the space in which pixels are clustered.

    Returns
    -------
    Codebook
        k colours, ordered dark to light.
    """
    check_k(k)
    space = get_colour_space(colour_space, sample.kind)
    points = _select_training_points(sample, k)
    palette = _find_distinct_colours(points, k)
    if palette is not None:
        centroids = space.encode_pixels(palette, sample.value_range) if space else palette
    elif space is None:
        palette = centroids = fit_kmeans(points, int(k))
    else:
        centroids = fit_kmeans(space.encode_pixels(points, sample.value_range), int(k))
        palette = space.decode_coordinates(centroids, sample.value_range)
    order = argsort_by_lightness(palette, sample.kind)[np.minimum(np.arange(k), len(palette) - 1)]
    return Codebook(palette[order], centroids[order], sample.kind, sample.value_range, space)


def argsort_by_lightness(palette: Float32Array, kind: str) -> NDArray[np.intp]:
    """Order colours from dark to light.

    Zheng defines one RGB colour as lighter than another when two of its channels are greater. That
    relation is not transitive, so colours are sorted by the number of colours that they are
    lighter than, then by channel sum.

    Parameters
    ----------
    palette
        (k, channels).
    kind
        The pixel kind. Kinds other than RGB are sorted by channel sum alone.

    Returns
    -------
    numpy.ndarray
        (k,) indices into `palette`.
    """
    channel_sums = palette.sum(axis=1, dtype=np.float64)
    if kind != RGB:
        return np.argsort(channel_sums, kind="stable")
    darker_counts = ((palette[:, None] > palette).sum(axis=2) >= 2).sum(axis=1)
    return np.lexsort((channel_sums, darker_counts))


def subsample_pixels(
    pixels: NDArray[np.number], mask: Mask | None, count: int = SAMPLE_SIZE
) -> Float32Array:
    """Select pixels by a deterministic low-discrepancy sequence.

    Parameters
    ----------
    pixels
        (H, W, channels).
    mask
        (H, W), true for the candidate pixels. None selects from all.
    count
        The maximum number of pixels to return.

    Returns
    -------
    numpy.ndarray
        (at most count, channels). Every prefix is also a uniform sample.
    """
    candidates = None if mask is None else np.flatnonzero(mask)
    candidate_count = pixels.shape[0] * pixels.shape[1] if candidates is None else len(candidates)
    indices = (
        (_compute_golden_sequence(count) * candidate_count).astype(np.intp)
        if candidate_count > count
        else _compute_golden_permutation(candidate_count)
    )
    indices = indices if candidates is None else candidates[indices]
    if pixels.dtype == np.uint8:
        return gather_pixels(pixels, indices)
    points = pixels.reshape(-1, pixels.shape[2]).take(indices, axis=0)
    magnitude = np.abs(points).max() if points.dtype.kind == "f" else 0
    if magnitude and not 1e-15 < magnitude < 1e15:
        # Squared distances would overflow or underflow float32.
        raise CbirError(
            f"The largest absolute pixel value of image is {magnitude:.3g}. "
            "Rescale it to between 1e-15 and 1e15."
        )
    return points.astype(np.float32)


@lru_cache(maxsize=8)
def _compute_golden_sequence(count: int) -> NDArray[np.float64]:
    """Return multiples of the golden ratio modulo 1, which alias with no image width."""
    return np.asarray(np.arange(count) * ((5**0.5 - 1) / 2) % 1, np.float64)


@lru_cache(maxsize=4)
def _compute_golden_permutation(count: int) -> NDArray[np.intp]:
    """Return a permutation of `range(count)` in which every prefix is a uniform sample."""
    return np.argsort(_compute_golden_sequence(count))


def _select_training_points(sample: Sample, k: int) -> Float32Array:
    """Subsample pixels, adding pixels of missed colours while there are at most `k` colours."""
    points = subsample_pixels(sample.pixels, sample.mask)
    while (colours := _find_distinct_colours(points, k)) is not None:
        missed_mask = assign_codes(sample.pixels, colours, sample.mask)[1] > 0
        if not missed_mask.any():
            return colours
        points = np.concatenate([points, subsample_pixels(sample.pixels, missed_mask, 4 * k)])
    return points


def _find_distinct_colours(points: Float32Array, max_count: int) -> Float32Array | None:
    """Return the distinct rows of `points`, or None if there are more than `max_count`."""
    distinct: set[bytes] = set()
    for start in range(0, len(points), 256):
        colours = points[start : start + 256] + 0  # which turns -0.0 into 0.0
        distinct.update(colours.view(f"V{points[0].nbytes}").ravel().tolist())
        if len(distinct) > max_count:
            return None
    return np.frombuffer(b"".join(sorted(distinct)), np.float32).reshape(len(distinct), -1).copy()
