"""The per-pixel measurements of the multiscale signature.

Inputs and outputs are padded maps of one shape (see `padded_maps`). `stride` is the offset between
their rows: the image width plus `PADDING`.
"""

import numpy as np
from numpy import float32

from ...jit import subroutine
from .bit_planes import WORD_BITS
from .padded_maps import PaddedMap, fill_nan

type _Neighbours = tuple[float32, float32, float32, float32, float32, float32, float32, float32]

_ZERO, _TWO = float32(0), float32(2)


@subroutine(_nrt=False)
def _get_aligned_length(view: PaddedMap) -> int:
    """Round a pass over `view` down so that its vector loop has no remainder; it omits padding."""
    return (len(view) - 2) // WORD_BITS * WORD_BITS


@subroutine(_nrt=False)
def _smooth_axis(image: PaddedMap, step: int, out: PaddedMap) -> None:
    """Convolve with [1, 2, 1] / 4, with taps `step` elements apart."""
    centre, following, target = image[step:], image[2 * step :], out[step:]
    for i in range(_get_aligned_length(following)):
        value = centre[i]
        total = fill_nan(image[i], value) + fill_nan(following[i], value) + _TWO * value
        target[i] = total * float32(0.25)


@subroutine(_nrt=False)
def smooth_map(
    image: PaddedMap, stride: int, dilation: int, buffer: PaddedMap, out: PaddedMap
) -> None:
    """Convolve with [1, 2, 1] / 4 along both axes. The centre replaces a tap outside the region.

    Parameters
    ----------
    image, stride
        A map and its row offset.
    dilation
        The distance between taps, in pixels; at most `PADDING`.
    buffer
        A map for the intermediate result.
    out
        The output map, which may be `image`.
    """
    _smooth_axis(image, dilation, buffer)
    _smooth_axis(buffer, dilation * stride, out)


@subroutine(_nrt=False)
def _get_neighbours(above: PaddedMap, middle: PaddedMap, below: PaddedMap, i: int) -> _Neighbours:
    """Return the eight neighbours of `middle[i + 1]`, clockwise from the upper left."""
    a, b, c, d = above[i], above[i + 1], above[i + 2], middle[i + 2]
    return a, b, c, d, below[i + 2], below[i + 1], below[i], middle[i]


@subroutine(_nrt=False)
def classify_local_patterns(image: PaddedMap, stride: int, margin: float32, out: PaddedMap) -> None:
    """Classify each pixel by the rotation-invariant pattern of its brighter neighbours.

    Parameters
    ----------
    image, stride
        A brightness map and its row offset.
    margin
        A neighbour is brighter if it exceeds the pixel by more than this.
    out
        The output map. Classes 0 to 8 are one arc of that many neighbours, 9 is two arcs and 10 is
        three or four.
    """
    middle, below, target = image[stride:], image[2 * stride :], out[stride + 1 :]
    for i in range(_get_aligned_length(below)):
        a, b, c, d, e, f, g, h = _get_neighbours(image, middle, below, i)
        threshold = middle[i + 1] + margin
        nan_or_zero = (a + b + c + d + e + f + g + h + threshold) * _ZERO
        a, b = float32(a > threshold), float32(b > threshold)
        c, d = float32(c > threshold), float32(d > threshold)
        e, f = float32(e > threshold), float32(f > threshold)
        g, h = float32(g > threshold), float32(h > threshold)
        brighter_count = a + b + c + d + e + f + g + h
        arc_count = brighter_count - (b * (a + c) + d * (c + e) + f * (e + g) + h * (g + a))
        pattern = brighter_count if arc_count < _TWO else min(arc_count + float32(7), float32(10))
        target[i] = pattern + nan_or_zero


@subroutine(_nrt=False)
def compute_curvature(
    image: PaddedMap, stride: int, noise_floor: float32, form: PaddedMap, slope: PaddedMap
) -> None:
    """Measure the local shape of a brightness surface.

    Parameters
    ----------
    image, stride
        A smoothed brightness map and its row offset.
    noise_floor
        Regularises the denominators, so that both outputs are near 0 in flat areas.
    form
        Output: the mean of the principal curvatures over half their difference. It is below -1 on
        a bright spot, -1 on a ridge, 0 on a saddle, 1 in a valley and above 1 on a dark spot.
    slope
        Output: the gradient magnitude over the curvature, which is large on an edge.
    """
    middle, below = image[stride:], image[2 * stride :]
    form, slope = form[stride + 1 :], slope[stride + 1 :]
    for i in range(_get_aligned_length(below)):
        a, b, c, d, e, f, g, h = _get_neighbours(image, middle, below, i)
        laplacian = (b + f) + (d + h) - float32(4) * middle[i + 1]
        stretch, shear = (d + h) - (b + f), ((a + e) - (c + g)) * float32(0.5)
        anisotropy = stretch * stretch + shear * shear + noise_floor * noise_floor
        form[i] = laplacian / np.sqrt(anisotropy)
        squared_gradient = (d - h) * (d - h) + (f - b) * (f - b)
        slope[i] = np.sqrt(squared_gradient / (anisotropy + laplacian * laplacian))


@subroutine(_nrt=False)
def compute_gradient_products(image: PaddedMap, stride: int, out: PaddedMap) -> None:
    """Compute the structure tensor in double-angle form, which unlike a gradient can be averaged.

    Parameters
    ----------
    image, stride
        A brightness map and its row offset.
    out
        (3, size) output: dx^2 - dy^2, 2 dx dy and dx^2 + dy^2.
    """
    middle, below = image[stride:], image[2 * stride :]
    cosine, sine, energy = out[0, stride + 1 :], out[1, stride + 1 :], out[2, stride + 1 :]
    for i in range(_get_aligned_length(below)):
        dx, dy = middle[i + 2] - middle[i] + middle[i + 1] * _ZERO, below[i + 1] - image[i + 1]
        cosine[i], sine[i], energy[i] = dx * dx - dy * dy, _TWO * dx * dy, dx * dx + dy * dy


@subroutine(_nrt=False)
def compute_alignment(
    fine: PaddedMap, coarse: PaddedMap, noise_floor: float32, out: PaddedMap
) -> None:
    """Compare the orientation of fine detail with that of coarse outlines.

    Parameters
    ----------
    fine, coarse
        (3, size) results of `compute_gradient_products` at two scales.
    noise_floor
        Regularises the denominator, so that the output is near 0 in flat areas.
    out
        The output map: 1 where the detail is parallel to the outlines, as fibres are, and -1 where
        it is perpendicular, as the nuclei of a gland are.
    """
    for i in range(len(out)):
        dot_product = fine[0, i] * coarse[0, i] + fine[1, i] * coarse[1, i]
        fine_energy = fine[2, i] + noise_floor * noise_floor
        coarse_energy = coarse[2, i] + float32(0.01) * noise_floor * noise_floor
        out[i] = dot_product / (fine_energy * coarse_energy)
