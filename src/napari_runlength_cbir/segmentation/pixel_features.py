"""Cell descriptors: histograms of colour k-codes, texture k-codes and run lengths."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..quantization.assignment import find_nearest_centroids
from ..quantization.kmeans import fit_by_splitting
from ..quantization.simd import LANES
from .cell_grid import CELL_PIXELS, MARGIN_PIXELS
from .texture_kernels import (
    DERIVATIVE_COUNT,
    RUN_BIN_COUNT,
    CodeArray,
    FloatArray,
    PlaneStack,
    add_cell_histograms,
    compute_responses,
    encode_column_runs,
    encode_textures,
    halve_plane,
    smooth_counts,
    smooth_plane,
)

COLOR_CODE_COUNT = 16
SCALE_COUNT = 2
"""Runs are measured at the working resolution and at half of it."""

MAX_DIFFERENTIATED_PLANES = 2
"""Derivatives are taken of the brightness and of the next plane."""

_TEXTURE_CODE_COUNT = 64
_FEATURE_COUNT = 16
_TONE_COUNT = 4
_RUN_CODE_COUNT = _TONE_COUNT * RUN_BIN_COUNT
_BLOCK_WEIGHTS = (0.6, 0.4, 3.0, 0.25)  # in the order of `Codebooks.block_sizes`
_VARIANCE_FLOOR = 0.12  # of a block's mean variance; keeps rare codes from being amplified
_COLOR_RESPONSE_GAIN = 1.3
_WINDOW_COUNT = 512
_WINDOW_PIXELS = 8  # The filters are exact at the central 2 x 2 pixels.
_PROJECTION_SAMPLE_SIZE = 1500
_BLOCK_PIXELS = 2 * LANES  # The last block overruns by less than the narrowest margin holds.
_MARGIN_CELLS = MARGIN_PIXELS // CELL_PIXELS


@dataclass(frozen=True, eq=False)
class Codebooks:
    """The quantizers of normalized pixels.

    Attributes
    ----------
    colors
        (COLOR_CODE_COUNT, planes) centroids.
    tone_edges
        (SCALE_COUNT, 3) brightness quartiles, which define the tones whose runs are measured.
    response_scales
        (scales, responses) factors that standardize the filter responses, at the finest scales.
    textures
        (scales, codes, responses) centroids of standardized responses.
    """

    colors: FloatArray
    tone_edges: FloatArray
    response_scales: FloatArray
    textures: FloatArray

    @property
    def has_mean_color(self) -> bool:
        """Whether these are from a format-1 segmenter, which has textures at every scale too."""
        return len(self.textures) == SCALE_COUNT

    @property
    def block_sizes(self) -> list[int]:
        """The widths of a descriptor's parts: colour codes, then runs and textures by scale."""
        sizes = [COLOR_CODE_COUNT]
        for level in range(SCALE_COUNT):
            sizes += [_RUN_CODE_COUNT, *map(len, self.textures[level : level + 1])]
        return [*sizes, self.colors.shape[1]] if self.has_mean_color else sizes


def fit_codebooks(patches: Sequence[FloatArray]) -> Codebooks:
    """Fit the quantizers to normalized (planes, h, w) `patches`, which include their margins."""
    random = np.random.default_rng(0)
    planes = _sample_windows(patches, random)
    count, order = len(planes), random.permutation(4 * _WINDOW_COUNT)
    width, first = planes.shape[2], _WINDOW_PIXELS // 2 - 1

    def select_centers(rows: FloatArray) -> FloatArray:
        """Return the central 2 x 2 pixels of each window, from the windows' two central rows."""
        windows = rows.reshape(len(rows), 2, _WINDOW_COUNT, _WINDOW_PIXELS).swapaxes(1, 2)
        return windows[..., first : first + 2].reshape(len(rows), -1)

    colors = select_centers(planes[:, first : first + 2])
    edges = [
        np.sort(brightness)[np.arange(1, _TONE_COUNT) * len(brightness) // _TONE_COUNT]
        for brightness in (colors[0], colors[0].reshape(-1, 4).mean(axis=1))
    ]
    stack = _smooth_planes(planes, min(count, MAX_DIFFERENTIATED_PLANES))
    responses = np.empty((count + DERIVATIVE_COUNT * len(stack[2]), 2 * width), np.float32)
    compute_responses(stack, width, first * width, responses)
    responses = select_centers(responses)
    deviations = np.maximum(responses.std(axis=1), 0.02)
    deviations[1:count] *= max(1, (count - 1) / 3) ** 0.5
    deviations[:count] /= _COLOR_RESPONSE_GAIN
    # The jitter gives an image of a few flat colours more than k distinct points.
    jobs = [
        (points.T[order] + 1e-3 * random.random(points.shape[::-1], np.float32), k)
        for points, k in (
            (responses / deviations[:, None], _TEXTURE_CODE_COUNT),
            (colors, COLOR_CODE_COUNT),
        )
    ]
    textures, colors = (fit_by_splitting(*job)[0] for job in jobs)
    return Codebooks(colors, np.array(edges), np.reciprocal(deviations)[None], textures[None])


def _sample_windows(patches: Sequence[FloatArray], random: np.random.Generator) -> FloatArray:
    """Return small windows from all `patches`, side by side, to be filtered at once."""
    shapes = np.array([patch.shape[1:] for patch in patches]) - 2 * MARGIN_PIXELS
    areas = shapes.prod(axis=1)
    counts = np.diff(areas.cumsum() * _WINDOW_COUNT // areas.sum(), prepend=0)
    windows = []
    for patch, shape, count in zip(patches, shapes, counts, strict=True):
        tops, lefts = (
            random.integers(shape, size=(count, 2)).T + MARGIN_PIXELS - _WINDOW_PIXELS // 2
        )
        view = sliding_window_view(patch, (_WINDOW_PIXELS, _WINDOW_PIXELS), axis=(1, 2))
        windows.append(view[:, tops, lefts])
    stacked = np.ascontiguousarray(np.concatenate(windows, axis=1).swapaxes(1, 2))
    return stacked.reshape(len(stacked), _WINDOW_PIXELS, -1)


def compute_descriptors(planes: FloatArray, codebooks: Codebooks) -> tuple[FloatArray, CodeArray]:
    """Describe each cell of a patch.

    Parameters
    ----------
    planes
        (planes, h, w) normalized pixels, with a margin of `MARGIN_PIXELS`.
    codebooks
        The quantizers.

    Returns
    -------
    descriptors
        (rows, columns, width) for the cells inside the margin: the square roots of the histograms.
    color_codes
        (h, w) the colour k-code of each pixel.
    """
    _, height, width = planes.shape
    shape = (height // CELL_PIXELS, width // CELL_PIXELS, sum(codebooks.block_sizes))
    cells = np.zeros(shape, np.uint16)
    color_codes = _encode_colors(planes, codebooks.colors)
    add_cell_histograms(color_codes, 2, 0, cells)
    offset = COLOR_CODE_COUNT
    for level in range(SCALE_COUNT):
        if level:
            planes = _halve_planes(planes if level < len(codebooks.textures) else planes[:1])
        low, middle, high = ((planes[0] > e).view(np.uint8) for e in codebooks.tone_edges[level])
        tones = low + middle + high
        row_runs = encode_column_runs(np.ascontiguousarray(tones.T))
        for runs in (encode_column_runs(tones), np.ascontiguousarray(row_runs.T)):
            add_cell_histograms(runs, 2 - level, offset, cells)
        offset += _RUN_CODE_COUNT
        if level < len(codebooks.textures):
            scales, centroids = codebooks.response_scales[level], codebooks.textures[level]
            add_cell_histograms(
                _encode_textures(planes, scales, centroids, level), 2 - level, offset, cells
            )
            offset += codebooks.textures.shape[1]
    if codebooks.has_mean_color:
        # The offset makes the colours positive, so that one pass takes all square roots.
        colors = _halve_planes(planes).transpose(1, 2, 0)
        cells[..., offset:] = np.square(colors.clip(-32, 32) + 32) + 0.5
    rows, columns = (size - 2 * _MARGIN_CELLS for size in shape[:2])
    descriptors = np.empty((rows, columns, shape[2]), np.float32)
    buffer = np.empty(cells[0].size, np.float32)
    smooth_counts(cells, _MARGIN_CELLS, buffer, descriptors.reshape(rows, -1))
    return descriptors, color_codes


def fit_projection(descriptors: Sequence[FloatArray], block_sizes: list[int]) -> FloatArray:
    """Return the (width, features) principal axes of standardized (h, w, width) `descriptors`."""
    cell_count = sum(patch[..., 0].size for patch in descriptors)
    step = max(1, int((cell_count / _PROJECTION_SAMPLE_SIZE) ** 0.5))
    centered = np.vstack([d[::step, ::step].reshape(-1, d.shape[2]) for d in descriptors])
    centered -= centered.mean(axis=0)
    covariance = centered.T @ centered / np.float32(len(centered))
    blocks = np.split(covariance.diagonal(), np.cumsum(block_sizes[:-1]))
    scale = np.concatenate(
        [
            np.sqrt(weight / len(block) / (block + _VARIANCE_FLOOR * block.mean() + 1e-4))
            for block, weight in zip(blocks, _BLOCK_WEIGHTS, strict=True)
        ]
    )[:, None]
    axes = np.linalg.eigh(scale * covariance * scale.T)[1]
    return np.ascontiguousarray(scale * axes[:, : -_FEATURE_COUNT - 1 : -1])


def _smooth_planes(planes: FloatArray, differentiated_count: int) -> PlaneStack:
    """Return the stack of (planes, h, w) values, of which the first few get derivatives."""
    flat, width = planes.reshape(len(planes), -1), planes.shape[2]
    stack = flat, np.empty_like(flat), np.empty_like(flat[:differentiated_count])
    scratch = np.empty_like(flat[0])
    for step in (1, 2):
        for plane, output in zip(stack[step - 1], stack[step], strict=False):
            smooth_plane(plane, step, scratch)
            smooth_plane(scratch, step * width, output)
    return stack


def _encode_textures(
    planes: FloatArray, scales: FloatArray, centroids: FloatArray, level: int
) -> CodeArray:
    """Return the (h, w) texture codes of (planes, h, w) values. The outer rows are 0."""
    count, height, width = planes.shape
    stack = _smooth_planes(planes, (len(scales) - count) // DERIVATIVE_COUNT)
    codes = np.zeros(height * width, np.uint8)
    start = ((MARGIN_PIXELS - CELL_PIXELS) >> level) * width  # One cell of the margin is used.
    length = -((2 * start - len(codes)) // _BLOCK_PIXELS) * _BLOCK_PIXELS
    buffers = (
        np.empty((len(scales), _BLOCK_PIXELS), np.float32),
        np.empty(_BLOCK_PIXELS, np.float32),
    )
    encode_textures(stack, width, start, scales, centroids, *buffers, codes[start:][:length])
    return codes.reshape(height, width)


def _halve_planes(planes: FloatArray) -> FloatArray:
    halved = np.empty((len(planes), planes.shape[1] // 2, planes.shape[2] // 2), np.float32)
    for plane, output in zip(planes, halved, strict=True):
        halve_plane(plane, output)
    return halved


def _encode_colors(planes: FloatArray, centroids: FloatArray) -> CodeArray:
    """Return the (h, w) nearest centroid of (channels, h, w) values."""
    codes = np.empty(planes.shape[1:], np.uint8)
    distances = np.empty(codes.size, np.float32)
    find_nearest_centroids(planes.reshape(len(planes), -1), centroids, codes.ravel(), distances)
    return codes
