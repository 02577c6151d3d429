"""Compiled per-pixel texture measurements and their per-cell histograms.

Planes are C-contiguous. Values within a stencil's radius of the array's edge are unspecified, so
callers pass a margin. The inner loops run over whole rows, which LLVM vectorizes.
"""

import numpy as np
from numpy.typing import NDArray

from ..jit import kernel, subroutine
from ..quantization.assignment import find_nearest_centroids

type FloatArray = NDArray[np.float32]
type CodeArray = NDArray[np.uint8]
type CountArray = NDArray[np.uint16]
type PlaneStack = tuple[FloatArray, FloatArray, FloatArray]
"""Flattened (planes, pixels) values, their smoothed values, and the first ones smoothed twice."""

RUN_BIN_COUNT = 4
"""Run lengths are binned as 1, 2-3, 4-6 and 7 or more."""

DERIVATIVE_COUNT = 5


@kernel()
def smooth_plane(plane: FloatArray, stride: int, output: FloatArray) -> None:
    """Filter the flat array `plane` into `output` with three taps that are `stride` apart."""
    center, outer = np.float32(0.5), np.float32(0.25)
    middle, after, target = plane[stride:], plane[2 * stride :], output[stride:]
    for i in range(len(after)):
        target[i] = center * middle[i] + outer * (plane[i] + after[i])
    for i in range(stride):
        output[i], output[-1 - i] = plane[i], plane[-1 - i]


@kernel()
def halve_plane(plane: FloatArray, output: FloatArray) -> None:
    """Average each 2 x 2 block of the (2h, 2w) `plane` into the (h, w) `output`."""
    for y in range(output.shape[0]):
        upper, lower, target = plane[2 * y], plane[2 * y + 1], output[y]
        for x in range(len(target)):
            total = upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1]
            target[x] = total * np.float32(0.25)


@subroutine()
def _compute_derivatives(
    plane: FloatArray, smoothed: FloatArray, coarse: FloatArray, width: int, output: FloatArray
) -> None:
    """Write five rotation-invariant filter responses into the rows of `output`.

    They are the gradient magnitude, the Laplacian and the Hessian's anisotropy of `smoothed`, the
    magnitude of `plane - smoothed`, and `smoothed - coarse`. `smoothed` starts `width` + 1 pixels
    before the other arrays.
    """
    half, count = np.float32(0.5), output.shape[1]
    up, row, down = smoothed, smoothed[width:], smoothed[2 * width :]
    gradient, laplacian, anisotropy = output[0], output[1], output[2]
    for i in range(count):
        dx, dy = row[i + 2] - row[i], down[i + 1] - up[i + 1]
        gradient[i] = half * np.sqrt(dx * dx + dy * dy)
    for i in range(count):
        laplacian[i] = row[i] + row[i + 2] + up[i + 1] + down[i + 1] - np.float32(4) * row[i + 1]
    for i in range(count):
        stretch = row[i] + row[i + 2] - up[i + 1] - down[i + 1]
        shear = half * (up[i] + down[i + 2] - up[i + 2] - down[i])
        anisotropy[i] = np.sqrt(stretch * stretch + shear * shear)
    detail, band = output[3], output[4]
    for i in range(count):
        detail[i] = abs(plane[i] - row[i + 1])
        band[i] = row[i + 1] - coarse[i]


@kernel()
def compute_responses(stack: PlaneStack, width: int, start: int, output: FloatArray) -> None:
    """Write the (responses, n) `output` for n pixels from `start`, outside the outermost rows.

    The responses are the smoothed planes, then the derivatives of those that are smoothed twice.
    """
    planes, smoothed, coarse = stack
    for index in range(len(planes)):
        source, target = smoothed[index][start:], output[index]
        for i in range(len(target)):
            target[i] = source[i]
    for index in range(len(coarse)):
        _compute_derivatives(
            planes[index][start:],
            smoothed[index][start - width - 1 :],
            coarse[index][start:],
            width,
            output[len(planes) + index * DERIVATIVE_COUNT :],
        )


@kernel()
def encode_textures(
    stack: PlaneStack,
    width: int,
    start: int,
    scales: FloatArray,
    centroids: FloatArray,
    responses: FloatArray,
    distances: FloatArray,
    codes: CodeArray,
) -> None:
    """Write the nearest of `centroids` to the scaled responses of the pixels from `start`.

    The (responses, n) and (n,) buffers hold one block, which stays in the first-level cache.
    `codes` has a whole number of blocks.
    """
    for offset in range(0, len(codes), len(distances)):
        compute_responses(stack, width, start + offset, responses)
        for index in range(len(scales)):
            scale, row = scales[index], responses[index]
            for i in range(len(row)):
                row[i] *= scale
        find_nearest_centroids(responses, centroids, codes[offset:], distances)


@kernel()
def encode_column_runs(tones: CodeArray) -> CodeArray:
    """Return each pixel's tone * RUN_BIN_COUNT + the length bin of its vertical run.

    The kernels of `signatures.run_lengths` count runs without recording their positions.
    """
    height, width = tones.shape
    lengths = np.empty((height, width), np.uint8)
    for x in range(width):
        lengths[0, x] = 1
    for y in range(1, height):
        tone, other_tone, length, other_length = tones[y], tones[y - 1], lengths[y], lengths[y - 1]
        for x in range(width):
            extended = np.uint8(min(other_length[x], np.uint8(6)) + np.uint8(1))
            length[x] = extended if tone[x] == other_tone[x] else np.uint8(1)
    for y in range(height - 2, -1, -1):
        tone, other_tone, length, other_length = tones[y], tones[y + 1], lengths[y], lengths[y + 1]
        for x in range(width):
            below, current = other_length[x], length[x]
            length[x] = below if tone[x] == other_tone[x] else current
    for y in range(height):
        tone, length = tones[y], lengths[y]
        for x in range(width):
            current = length[x]
            length[x] = tone[x] * RUN_BIN_COUNT + (current > 1) + (current > 3) + (current > 6)
    return lengths


@kernel()
def add_cell_histograms(codes: CodeArray, shift: int, offset: int, cells: CountArray) -> None:
    """Count (h, w) `codes` in cells of 2**`shift` pixels, into `cells[..., offset + code]`."""
    for y in range(codes.shape[0]):
        row, counts = codes[y], cells[y >> shift]
        for x in range(len(row)):
            # Unsigned indices omit numba's check for negative ones.
            counts[np.uintp(x >> shift), np.uintp(offset + row[x])] += np.uint16(1)


@kernel()
def smooth_counts(cells: CountArray, margin: int, buffer: FloatArray, output: FloatArray) -> None:
    """Write the square roots of the smoothed (h, w, depth) `cells` inside their `margin`.

    `buffer` holds one row of `cells`, and each row of the 2-D `output` is flat too.
    """
    center, outer, depth = np.float32(0.7), np.float32(0.15), cells.shape[2]
    rows = cells.reshape(len(cells), len(buffer))
    left, middle = buffer[(margin - 1) * depth :], buffer[margin * depth :]
    right = buffer[(margin + 1) * depth :]
    for y in range(len(output)):
        above, row, below = rows[y + margin - 1], rows[y + margin], rows[y + margin + 1]
        for i in range(len(buffer)):
            sides = np.float32(above[i]) + np.float32(below[i])
            buffer[i] = center * np.float32(row[i]) + outer * sides
        target = output[y]
        for i in range(len(target)):
            target[i] = np.sqrt(center * middle[i] + outer * (left[i] + right[i]))
