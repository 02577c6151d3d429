"""Detection of pen ink, grey padding and coverslip edges in brightfield images.

Colour alone confuses ink with blood, melanin and trichrome. Fixed thresholds therefore find only
seeds, which are too smooth or too saturated for tissue, and `ink_growth` extends them by the
colours of the image itself. All levels are of 255, with the background at `BACKGROUND_LEVEL`.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .ink_growth import BACKGROUND_LEVEL, grow_ink
from .morphology import (
    close_image,
    count_by_label,
    dilate_image,
    erode_image,
    grow_seeds,
    label_components,
    measure_lengths,
    open_mask,
    sum_windows,
)
from .sample import Mask

type _Plane = NDArray[np.int16]
type _SeedsAndMarks = tuple[Mask, Mask]

_DIRECTIONS = ((0, 2), (2, 0), (2, 2), (2, -2), (1, 2), (2, 1), (1, -2), (2, -1))
# Maximum roughness of padding, of ink on background, and of ink on sparse tissue.
_FLAT, _SMOOTH, _NEARLY_SMOOTH = 0.5, 1.5, 3.0
_MIN_SEED_PIXELS, _MIN_MARK_PIXELS = 20, 60
_MAX_RANGE_FRACTION = 0.12  # of the tissue away from ink; a more common colour range is a stain
_MIN_GREY_PIXELS = _MIN_STAIN_PIXELS = 300
_MAX_COOL_FRACTION = 0.3  # the same, for all blue and green shades
_MAX_TRACE_FRACTION = 0.06  # the same, for the colour of an isolated stroke
_MIN_BACKGROUND_FRACTION = 0.4  # of the outline of an isolated stroke
_FRINGE_SIZE = 5  # pixels: the window in which a narrow stroke fades out
_CONTEXT_SIZE = 61  # pixels
_MAX_LINE_WIDTH = 31  # pixels, of a coverslip edge or a narrow stroke
_MAX_FRINGE_WIDTH = 32  # pixels; ink lies on the coverslip, so its edges are out of focus


@dataclass(frozen=True)
class _Features:
    """(H, W) colour values averaged over 3 x 3 pixels, and the local roughness."""

    red: _Plane
    green: _Plane
    blue: _Plane
    maximum: _Plane
    minimum: _Plane
    roughness: NDArray[np.float32]


def detect_ink(planes: NDArray[np.uint8]) -> Mask:
    """Mark blue, green, black and red ink, and smooth grey artefacts.

    Parameters
    ----------
    planes : ndarray of uint8
        (3, H, W) RGB, white-balanced, ideally at 2 to 30 micrometres per pixel.

    Returns
    -------
    ndarray of bool
        (H, W), true on ink, whether it covers background or tissue.
    """
    colors = np.stack([sum_windows(plane.astype(np.int16), 3) // 9 for plane in planes])
    minimum = colors.min(axis=0)
    is_covered = minimum < BACKGROUND_LEVEL - 8
    if not is_covered.any():
        return is_covered
    red, green, blue = colors
    features = _Features(red, green, blue, colors.max(axis=0), minimum, _compute_roughness(planes))
    ink, is_stained = _detect_grey(features), minimum < BACKGROUND_LEVEL - 40
    all_seeds = []
    for detect_pen in _detect_blue_green, _detect_red, _detect_black:
        seeds, marks = detect_pen(features, is_stained)
        all_seeds += [seeds & marks] if marks.any() else []
        ink |= marks
    for strokes in _detect_isolated_strokes(features, is_stained):
        if np.count_nonzero(strokes & ~ink) > _MIN_SEED_PIXELS:
            all_seeds.append(strokes)
            ink |= dilate_image(strokes, 3)
    if not ink.any():
        return ink
    is_thin_ink = _keep_if_rare(_detect_thin_ink(features), ink, is_stained)
    ink = _select_components(ink, is_thin_ink, 0.3)
    for seeds in all_seeds:
        ink = grow_ink(ink, seeds, colors)
    ink = grow_seeds(ink, is_covered & (features.roughness < 1), _MAX_FRINGE_WIDTH)
    return np.asarray(close_image(ink, 5) & ~_detect_mixed_hues(planes))


def _compute_roughness(planes: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Return the local mean absolute second difference of intensity, in its smoothest direction.

    A narrow stroke is smooth along its own direction, whereas tissue is rough in all.
    """
    height, width = planes.shape[1:]
    total = planes.sum(axis=0, dtype=np.int16)
    padded, doubled = np.pad(total, 2, mode="reflect"), 2 * total
    minimum = np.full(total.shape, np.iinfo(np.int16).max, np.int16)
    for dy, dx in _DIRECTIONS:
        forward = padded[2 + dy : 2 + dy + height, 2 + dx : 2 + dx + width]
        backward = padded[2 - dy : 2 - dy + height, 2 - dx : 2 - dx + width]
        difference = np.abs(forward + backward - doubled) >> 1  # halved to keep sums in int16
        np.minimum(minimum, sum_windows(difference, 5), out=minimum)
    return minimum * np.float32(1 / (3 * 25))


def _detect_blue_green(f: _Features, is_stained: Mask) -> _SeedsAndMarks:
    """Mark ink that absorbs mainly red, except where it resembles nearby trichrome collagen."""
    saturation = np.maximum(f.green, f.blue) - f.red
    is_cool = (f.green - f.red > 5) | ((f.blue - f.red > 60) & (f.red < f.green + 15))
    on_background = is_cool & (f.roughness < 2 * _NEARLY_SMOOTH) & (saturation > 55)
    on_tissue = (f.green - f.red > 12) & (f.maximum < 115)
    on_tissue |= (f.blue - f.red > 70) & (f.red < f.green + 12) & (f.green < 75)
    on_tissue |= (f.red < 45) & (f.blue - f.red > 25) & (f.red < f.green + 12)
    smooth_seeds = open_mask(is_cool & (f.roughness < _SMOOTH) & (saturation > 40), 5)
    seeds = open_mask(on_background, 3) | open_mask(on_tissue, 5)
    if not (seeds.any() or smooth_seeds.any()):
        return seeds, seeds
    is_collagen = (f.green - f.red > 10) & (f.green > 85) & (f.maximum > 130) & (f.roughness > 4)
    is_collagen &= f.green - f.blue < 20  # Neither aniline blue nor light green is yellowish.
    if seeds.any():
        seeds &= _compute_local_fraction(is_collagen) < 0.08
        is_blue = (f.blue - f.red > 40) & (f.red < f.green + 15)
        has_pen = np.count_nonzero(smooth_seeds) > _MIN_STAIN_PIXELS
        tissue = is_stained & ~dilate_image(seeds, 15)
        seeds &= has_pen or not _is_common(is_cool | is_blue, tissue, _MAX_COOL_FRACTION)
    seeds |= smooth_seeds
    ink = _select_components(seeds, is_cool, 0.08)
    if _is_common(is_collagen, is_stained & ~ink, _MAX_RANGE_FRACTION):  # trichrome
        ink = _select_components(seeds, seeds, 0.08)
    # Thin green ink cancels the colour of eosin, leaving grey.
    is_cancelled = (f.red - f.green < 28) & (f.blue - f.green < 32) & (f.maximum < 150)
    return seeds, grow_seeds(ink, _keep_if_rare(is_cancelled, ink, is_stained), 20)


def _detect_red(f: _Features, is_stained: Mask) -> _SeedsAndMarks:
    """Mark red ink, which is smoother than blood, or transmits more red and less blue."""
    redness = f.red - f.green
    is_red = (redness > 25) & (3 * (f.blue - f.green) < redness + 15)
    is_red &= 4 * (f.green - f.blue) < redness
    is_pure = is_red & (2 * f.red > 344 + np.minimum(f.green, 70))
    is_saturated = (redness > 150) & (f.red - f.blue > 125) & (f.roughness < 4)
    seeds = open_mask(is_pure & ((redness > 100) & (f.roughness < _SMOOTH) | is_saturated), 3)
    is_deep = (f.red - f.blue > 95) & (f.red > 3 * f.blue) & (f.blue - f.green < 20)
    is_deep &= f.roughness < 1
    is_vivid = is_pure & (redness > 135) & (f.red - f.blue > 110) & (f.roughness < 4)
    seeds |= open_mask(is_red & (is_deep | is_vivid), 5)
    is_smooth = (f.roughness < 1) & (is_pure | (f.green < 35) & (f.roughness < _FLAT))
    seeds |= open_mask(is_red & is_smooth & (redness > 50), 7)
    is_red &= (redness > 85) & (f.red - f.blue > 70) | (f.roughness < _NEARLY_SMOOTH)
    return seeds, _select_components(seeds, _keep_if_rare(is_red, seeds, is_stained), 0.005)


def _detect_black(f: _Features, is_stained: Mask) -> _SeedsAndMarks:
    """Mark black ink, which is neither brown like melanin nor violet like dense nuclei."""
    is_dark = (f.maximum < 135) & (f.blue >= f.green - 6) & (f.maximum - f.minimum < 50)
    is_dark &= np.abs(f.blue - f.red) < 24
    is_opaque = (f.maximum < 80) & (3 * f.green > f.maximum) & (f.blue + 12 > f.red)
    is_opaque &= f.maximum - f.minimum < 28
    is_dark &= f.roughness < 3 * _NEARLY_SMOOTH  # ink attenuates the texture under it
    is_smooth = f.roughness < np.where(f.maximum < 100, _SMOOTH, _FLAT)
    is_smooth &= f.maximum - f.minimum < 35  # At coarse pixels, lymphoid tissue is smooth too.
    is_opaque |= f.maximum < 40
    if (is_opaque & is_dark).any():
        # Dense nuclei are as dark and as rough as a narrow stroke, but not between pale tissue.
        surroundings = close_image(erode_image(f.maximum, 5), _MAX_LINE_WIDTH)
        is_brown = (f.blue < f.green + 4) & (4 * f.red > 5 * f.blue + 12)
        is_opaque &= (f.roughness < _NEARLY_SMOOTH) & ~is_brown | (surroundings > f.maximum + 50)
    seeds = open_mask(is_dark & (is_opaque | is_smooth), 5)
    is_line = is_dark & ~open_mask(is_dark, _CONTEXT_SIZE)  # Pale ink is grey, as tissue may be.
    seeds |= open_mask(is_line & (f.maximum - f.minimum < 20) & (f.roughness < _SMOOTH), 3)
    return seeds, _select_components(seeds, _keep_if_rare(is_dark, seeds, is_stained), 0.03)


def _detect_isolated_strokes(f: _Features, is_stained: Mask) -> Iterator[Mask]:
    """Yield, for each pen, the long marks on background whose colour the tissue does not have.

    On a thumbnail, a stroke is only a few pixels wide, and so appears as rough as tissue.
    """
    redness = f.red - f.green
    is_cool = (redness < -12) | (f.blue - f.red > 40) & (redness < 5)
    is_red = (redness > 70) & (3 * (f.blue - f.green) < redness) & (f.blue + 15 > f.green)
    is_black = (f.maximum < 130) & (f.maximum - f.minimum < 20)
    # Blood and carbon are red and black too, so those marks must be longer.
    for in_range, min_aspect in (is_cool, 1.5), (is_red, 6), (is_black, 4):
        if not (solid := open_mask(in_range & is_stained, 3)).any():
            continue
        labels = label_components(solid)
        nearby_labels = dilate_image(labels, _FRINGE_SIZE + 2)
        outline, areas = ~dilate_image(solid, _FRINGE_SIZE), count_by_label(labels, solid)
        is_stroke = count_by_label(nearby_labels, outline & ~is_stained) > (
            _MIN_BACKGROUND_FRACTION * count_by_label(nearby_labels, outline)
        )
        lengths = measure_lengths(labels)
        is_stroke &= (areas > _MIN_SEED_PIXELS) & (areas < _MAX_LINE_WIDTH * lengths)
        is_stroke &= lengths**2 > min_aspect * areas
        tissue = is_stained & ~is_stroke[nearby_labels]
        stain_count, tissue_count = np.count_nonzero(in_range & tissue), np.count_nonzero(tissue)
        if stain_count < _MAX_TRACE_FRACTION * (tissue_count - areas[is_stroke].sum()):
            yield is_stroke[labels]


def _detect_grey(f: _Features) -> Mask:
    """Mark flat areas and smooth lines that are neutral and clearly darker than the background."""
    is_grey = (f.maximum - f.minimum < 11) & (f.maximum < BACKGROUND_LEVEL - 15)
    is_grey &= np.minimum(f.red, f.blue) - f.green < 3  # A faint septum still has a pink hue.
    is_line = ~open_mask(is_grey, _MAX_LINE_WIDTH) & (f.roughness < _SMOOTH)
    seeds = open_mask(is_grey & (is_line | (f.roughness < _FLAT)), 3)
    return _select_components(seeds, is_grey, 0.3, _MIN_GREY_PIXELS)


def _detect_thin_ink(f: _Features) -> Mask:
    """Mark the colours of thin or overlapping strokes, which count only next to certain ink."""
    redness = f.red - f.green
    is_red = (redness > 78) & (2 * (f.blue - f.green) < redness)
    is_dull = (f.maximum < 150) & (f.blue < f.red + 12)
    return (is_red | is_dull | (redness < 12) & (f.minimum < 190)) & (f.roughness < 8)


def _detect_mixed_hues(planes: NDArray[np.uint8]) -> Mask:
    """Mark false-colour textures, which mix yellow, cyan and magenta as no pen or stain does."""
    is_mixed = np.ones(planes.shape[1:], bool)
    for channel in range(3):
        others = np.minimum(planes[channel - 1], planes[channel - 2]).astype(np.int16)
        if is_mixed.any():
            is_mixed &= _compute_local_fraction(others - planes[channel] > 8) > 0.02
    return is_mixed


def _compute_local_fraction(mask: Mask) -> NDArray[np.float32]:
    """Return the true fraction of `mask` in a window around each pixel."""
    from scipy.ndimage import uniform_filter

    fraction: NDArray[np.float32] = uniform_filter(mask.astype(np.float32), _CONTEXT_SIZE)
    return fraction


def _keep_if_rare(in_range: Mask, ink: Mask, is_stained: Mask) -> Mask:
    """Return the mask of a colour range, or `ink` if distant tissue has such colours."""
    if not ink.any():
        return ink
    is_distant = is_stained & ~dilate_image(ink, _CONTEXT_SIZE)
    return ink if _is_common(in_range, is_distant, _MAX_RANGE_FRACTION) else in_range


def _is_common(in_range: Mask, tissue: Mask, min_fraction: float) -> bool:
    """Return whether a colour range covers enough of `tissue` to be one of its stains."""
    min_count = min_fraction * np.count_nonzero(tissue) + _MIN_STAIN_PIXELS
    return bool(np.count_nonzero(in_range & tissue) > min_count)


def _select_components(
    seeds: Mask, candidates: Mask, min_seed_fraction: float, min_area: int = _MIN_MARK_PIXELS
) -> Mask:
    """Return the large components of `candidates` that contain enough of `seeds`."""
    if not seeds.any():
        return seeds
    labels = label_components(candidates | seeds)
    areas, seed_areas = count_by_label(labels, candidates | seeds), count_by_label(labels, seeds)
    is_mark = seed_areas >= np.maximum(min_seed_fraction * areas, _MIN_SEED_PIXELS)
    is_mark &= areas >= min_area
    # A mark that touches a large area of similarly coloured tissue is limited to its seeds.
    has_large_seeds = seed_areas >= 5 * min_area
    selected: Mask = is_mark[labels] | (seeds & has_large_seeds[labels])
    return selected
