"""The default signature: k-code run lengths and local structure over a dyadic pyramid."""

from dataclasses import replace
from itertools import product
from math import log2
from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from ...images.sample import Corners, Sample, get_channel_count
from ...jit import kernel, subroutine
from ...quantization.assignment import Float32Array
from ..method import SIZE_FEATURE, SIZE_OCTAVES, Method, Signatures
from .bit_planes import (
    count_joint_pixels,
    count_pixels_by_run_length,
    intersect_planes,
    merge_adjacent_planes,
    split_into_planes,
)
from .brightness_codes import CODE_COUNT, TONE_COUNT, compute_tone_colours, fit_brightness_codes
from .feature_maps import (
    classify_local_patterns,
    compute_alignment,
    compute_curvature,
    compute_gradient_products,
    smooth_map,
)
from .padded_maps import (
    PADDING,
    PaddedMap,
    Shape,
    allocate_maps,
    convert_to_maps,
    downsample_into,
    downsample_map,
    get_half_shape,
)

LEVEL_COUNT = 4


class JointHistogram(NamedTuple):
    """The layout of a 2-D table of pixel counts.

    Attributes
    ----------
    name
        The prefix of its block names.
    level_count
        The number of pyramid levels at which it is counted, from the finest.
    rows, columns
        The names of its bins.
    """

    name: str
    level_count: int
    rows: list[str]
    columns: list[str]


def _enumerate_names(prefix: str, count: int) -> list[str]:
    """Return "prefix 0" to "prefix count-1"."""
    return [f"{prefix} {i}" for i in range(count)]


_TONE_NAMES = _enumerate_names("tone", TONE_COUNT)
_LENGTH_NAMES = [f"length {span}" for span in ("1", "2", "3-4", "5-8", "9-16", "17+")]
_PATTERN_NAMES = [*_enumerate_names("brighter arc of", 9), "two arcs", "three or four arcs"]
_FORM_NAMES = ["peak", "crest", "pass", "saddle", "gully", "trough", "pit"]
_OUTLINE_NAMES = [
    f"{tone} {edge}" for edge in ("flat", "slope", "edge") for tone in ("dark", "light")
]
HISTOGRAMS = (
    JointHistogram("runs", 4, _enumerate_names("code", CODE_COUNT), _LENGTH_NAMES),
    JointHistogram("patterns", 3, _PATTERN_NAMES, _TONE_NAMES),
    JointHistogram("forms", 3, _FORM_NAMES, _TONE_NAMES),
    JointHistogram("edges", 4, _FORM_NAMES, _enumerate_names("slope", 4)),
    JointHistogram("alignment", 3, _enumerate_names("alignment", 5), _OUTLINE_NAMES),
)
_RUNS, _PATTERNS, _FORMS, _EDGES, _ALIGNMENT = range(len(HISTOGRAMS))
_HISTOGRAM_SHAPES = tuple((h.level_count, len(h.rows) * len(h.columns)) for h in HISTOGRAMS)
_COUNTS_SHAPE = (len(HISTOGRAMS), LEVEL_COUNT, max(size for _, size in _HISTOGRAM_SHAPES))
_TEXTURE_FEATURE_COUNT = sum(level_count * size for level_count, size in _HISTOGRAM_SHAPES)

_PATTERN_EDGES = np.arange(10, dtype=float32) + float32(0.5)
_FORM_EDGES = np.array([-2.4, -1, -0.3, 0.3, 1, 2.4], float32)
_SLOPE_EDGES = np.array([0.75, 1.5, 3], float32)
_ALIGNMENT_EDGES = np.array([-0.4, -0.15, 0.15, 0.4], float32)
_OUTLINE_EDGES = (0.12, 0.3)  # gradient magnitude over contrast
_PRIOR_PIXELS = 64
_FINE_DILATION, _COARSE_DILATION, _PRODUCT_COUNT, _BUFFER_COUNT = 1, 2, 3, 6
_NO_MASK, _ORIGIN = np.zeros((0, 0), np.bool_), np.zeros((1, 2), np.int64)
_BATCH_PIXELS = 65_536  # Their maps fit the CPU's L2 cache.


def list_feature_names(kind: str) -> list[str]:
    """Return the feature names for the pixel kind `kind`. Block names state their pixel size."""
    names = [f"palette/code {code}" for code in range(CODE_COUNT)]
    if (channels := get_channel_count(kind)) > 1:
        pairs = product(_enumerate_names("channel", channels), _TONE_NAMES)
        names += [f"colour/{channel}, {tone}" for channel, tone in pairs]
    names += [
        f"{histogram.name} {2**level} px/{row}, {column}"
        for histogram in HISTOGRAMS
        for level, row, column in product(
            range(histogram.level_count), histogram.rows, histogram.columns
        )
    ]
    return [*names, SIZE_FEATURE]


def compute_signature(sample: Sample) -> Signatures:
    """Return the (features,) signature of `sample`, with values in 0..1."""
    if sample.mask is not None:
        # The pyramid starts at the region's corner, so that the region's offset has no effect.
        ys, xs = np.flatnonzero(sample.mask.any(axis=1)), np.flatnonzero(sample.mask.any(axis=0))
        box = np.s_[ys[0] : ys[-1] + 1, xs[0] : xs[-1] + 1]
        sample = replace(sample, pixels=sample.pixels[box], mask=sample.mask[box].copy())
    height, width, _ = sample.pixels.shape
    signature: Signatures = compute_window_signatures(sample, _ORIGIN, (height, width))[0]
    return signature


def compute_window_signatures(patch: Sample, corners: Corners, shape: Shape) -> Signatures:
    """Compute the signatures of equally sized windows, releasing the GIL for several at a time.

    Parameters
    ----------
    patch
        The pixels. If it has a mask, the only window must be the whole patch.
    corners, shape
        The (n, 2) first row and column of each window, and their (h, w). All lie inside `patch`.

    Returns
    -------
    numpy.ndarray
        (n, features).
    """
    pixels, mask = patch.pixels, _NO_MASK if patch.mask is None else patch.mask
    low, high = map(float, patch.value_range)
    gain = 1 / (high - low or 1)
    if pixels.dtype not in (np.uint8, np.uint16, np.float32):
        pixels, low, gain = _normalize_pixels(pixels, low, gain), 0.0, 1.0
    channels, area = pixels.shape[2], shape[0] * shape[1]
    rows = np.ascontiguousarray(pixels).reshape(len(pixels), -1)
    rows.flags.writeable = False  # on this view only, so that all input shares one compilation
    colour_feature_count = TONE_COUNT * channels * (channels > 1)
    feature_count = CODE_COUNT + colour_feature_count + _TEXTURE_FEATURE_COUNT + 1
    signatures = np.empty((len(corners), feature_count), float32)
    counts, batch_size = np.empty(_COUNTS_SHAPE, float32), max(1, _BATCH_PIXELS // area)
    for start in range(0, len(corners), batch_size):
        batch = slice(start, start + batch_size)
        maps = convert_to_maps(rows, channels, corners[batch], shape, mask, low, gain)
        _compute_batch_features(*maps, shape, counts, signatures[batch])
    signatures[:, -1] = log2(np.count_nonzero(mask) or area) / SIZE_OCTAVES
    return signatures


def _normalize_pixels(pixels: NDArray[np.number], low: float, gain: float) -> Float32Array:
    """Scale to 0..1 in float64, so that a narrow range far from zero retains its precision."""
    out = np.empty(pixels.shape, float32)
    with np.errstate(over="ignore", invalid="ignore"):  # values outside the mask are arbitrary
        offsets = np.subtract(pixels, low, dtype=np.float64) if low else pixels
        np.multiply(offsets, gain, out=out, dtype=np.float64)
    return out


@kernel()
def _compute_batch_features(
    images: PaddedMap, colours: PaddedMap, shape: Shape, counts: Float32Array, out: Float32Array
) -> None:
    """Apply `_compute_features` to each window of a result of `convert_to_maps`."""
    channels = len(colours) // len(images)
    for i in range(len(images)):
        _compute_features(
            images[i], colours[i * channels : (i + 1) * channels], shape, counts, out[i]
        )


@subroutine()
def _compute_features(
    image: PaddedMap,
    colours: PaddedMap,
    shape: Shape,
    counts: Float32Array,
    signature: Float32Array,
) -> None:
    """Write the palette, the colours and each of `HISTOGRAMS` at its levels to `signature`."""
    half_image = downsample_map(image, shape)
    code_edges, tone_edges = np.empty(CODE_COUNT - 1, float32), np.empty(TONE_COUNT - 1, float32)
    mean, deviation = fit_brightness_codes(half_image, signature[:CODE_COUNT], code_edges)
    for i in range(TONE_COUNT - 1):
        tone_edges[i] = code_edges[2 * i + 1]
    if len(colours) > 1:
        compute_tone_colours(half_image, colours, tone_edges, signature[CODE_COUNT:])
    # The terms in `mean` prevent sensor and JPEG noise from counting as texture.
    contrast = deviation + 0.01 * mean + 1e-5
    noise_floor = float32(0.005 * contrast + 0.003 * mean)
    margin = float32(0.05 * contrast + 0.008 * mean)
    outline_edges = np.empty(2, float32)
    for i in range(2):
        outline_edges[i] = (_OUTLINE_EDGES[i] * contrast) ** 2

    # From level 1 on, the gradient products of the previous level. This value only fixes the type.
    fine_products = colours
    for level in range(LEVEL_COUNT):
        stride, buffers = shape[1] + PADDING, allocate_maps(_BUFFER_COUNT, shape)
        blurred, buffer, slope, products = buffers[0], buffers[1], buffers[2], buffers[3:]
        codes = split_into_planes(image, code_edges)
        tones = merge_adjacent_planes(codes, CODE_COUNT // TONE_COUNT)
        count_pixels_by_run_length(codes, stride, counts[_RUNS, level])

        smooth_map(image, stride, _FINE_DILATION, buffer, blurred)
        compute_curvature(blurred, stride, noise_floor, buffer, slope)
        forms = split_into_planes(buffer, _FORM_EDGES)
        count_joint_pixels(forms, tones, counts[_FORMS, level])
        count_joint_pixels(forms, split_into_planes(slope, _SLOPE_EDGES), counts[_EDGES, level])

        if level:
            smooth_map(blurred, stride, _COARSE_DILATION, buffer, blurred)
            compute_gradient_products(blurred, stride, products)
            for i in range(_PRODUCT_COUNT):
                smooth_map(fine_products[i], stride, _FINE_DILATION, buffer, fine_products[i])
            compute_alignment(fine_products, products, float32(4) * noise_floor, buffer)
            outlines = intersect_planes(
                split_into_planes(products[2], outline_edges),
                merge_adjacent_planes(tones, TONE_COUNT // 2),
            )
            alignments = split_into_planes(buffer, _ALIGNMENT_EDGES)
            count_joint_pixels(alignments, outlines, counts[_ALIGNMENT, level - 1])

        if level < LEVEL_COUNT - 1:
            classify_local_patterns(image, stride, margin, buffer)
            patterns = split_into_planes(buffer, _PATTERN_EDGES)
            count_joint_pixels(patterns, tones, counts[_PATTERNS, level])

            compute_gradient_products(image, stride, products)
            fine_products = allocate_maps(_PRODUCT_COUNT, get_half_shape(shape))
            for i in range(_PRODUCT_COUNT):
                downsample_into(products[i], shape, fine_products[i])
            image = downsample_map(image, shape) if level else half_image
            shape = get_half_shape(shape)
    _normalize_histograms(counts, signature[-1 - _TEXTURE_FEATURE_COUNT :])


@subroutine()
def _normalize_histograms(counts: Float32Array, out: Float32Array) -> None:
    """Convert `counts` to square roots of proportions, concatenated in `out`."""
    # A small region has few or no pixels at a coarse level, so the next finer level is its prior.
    offset = 0
    for h in range(len(_HISTOGRAM_SHAPES)):
        level_count, size = _HISTOGRAM_SHAPES[h]
        for level in range(level_count):
            total = float32(_PRIOR_PIXELS)
            for i in range(size):
                total += counts[h, level, i]
            for i in range(size):
                prior = counts[h, level - 1, i] if level else float32(1 / size)
                counts[h, level, i] = (counts[h, level, i] + float32(_PRIOR_PIXELS) * prior) / total
                out[offset + i] = np.sqrt(counts[h, level, i])
            offset += size


METHOD = Method(
    version=1,
    sign=compute_signature,
    features=list_feature_names,
    distance="learned",
    compact=True,
    sign_windows=compute_window_signatures,
)
