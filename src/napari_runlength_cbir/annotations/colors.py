"""Class colours that contrast with stained tissue."""

from collections.abc import Iterable, Iterator, Mapping
from colorsys import hsv_to_rgb
from numbers import Integral

from ..errors import CbirError

type Color = tuple[int, int, int]
"""Red, green and blue from 0 to 255."""

_BASE_PALETTE: list[Color] = [
    (0, 200, 60),
    (0, 110, 255),
    (255, 220, 0),
    (255, 110, 0),
    (0, 220, 220),
    (30, 30, 30),
    (150, 90, 20),
    (170, 255, 130),
]
_GOLDEN_RATIO_CONJUGATE = 0.618


def assign_label_colors(labels: Iterable[str], known: Mapping[str, Color]) -> dict[str, Color]:
    """Assign an unused colour to each label that has none.

    Parameters
    ----------
    labels
        The labels that need a colour. They may repeat.
    known
        The colours that are already assigned.

    Returns
    -------
    dict
        The colours of `known` and of `labels`.
    """
    colors, used_colors = dict(known), set(known.values())
    unused_colors = (color for color in _iterate_palette() if color not in used_colors)
    for label in labels:
        if label not in colors:
            colors[label] = next(unused_colors, _BASE_PALETTE[0])
    return colors


def validate_color(color: Iterable[int]) -> Color:
    """Return `color` as three Python integers, or raise `CbirError` if it is not 8-bit RGB."""
    values = list(color) if isinstance(color, Iterable) else []
    if len(values) != 3 or not all(isinstance(v, Integral) and 0 <= v <= 255 for v in values):
        raise CbirError(f"color must be three integers from 0 to 255, got {color!r}.")
    return int(values[0]), int(values[1]), int(values[2])


def _iterate_palette() -> Iterator[Color]:
    yield from _BASE_PALETTE
    for index in range(1000):
        red, green, blue = hsv_to_rgb(index * _GOLDEN_RATIO_CONJUGATE % 1, 0.9, 0.85)
        yield round(255 * red), round(255 * green), round(255 * blue)
