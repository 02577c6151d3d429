"""The decision on an image's pixel size, from all the sizes that its file states."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from math import inf, isclose

_MICROMETERS_PER_UNIT = {
    name: factor
    for factor, names in {
        1e-6: "pm picometer",
        1e-4: "\u00e5 angstrom",
        1e-3: "nm nanometer nanometre",
        1.0: "um \u00b5m \u03bcm \\u00b5m micron micrometer micrometre",
        1e3: "mm millimeter millimetre",
        1e4: "cm centimeter centimetre",
        1e5: "dm decimeter",
        25_400.0: "in inch inche",
        1e6: "m meter metre",
    }.items()
    for name in names.split()
}
_UNCALIBRATED_UNITS = ("", "pixel", "px", "reference frame")
_TOLERANCE = 0.05  # relative, between x and y and between two sources
_PLAUSIBLE_MPP = (0.0001, 10_000.0)  # from electron microscopy to PET
_PLAUSIBLE_BRIGHTFIELD_SLIDE_MPP = (0.02, 100.0)
_MIN_PRINT_MPP = 5.0  # about 5,000 dpi: no printer or flatbed scanner states a smaller pixel
_SCREEN_MPP = (25_400 / 72, 25_400 / 96)  # defaults that converters copy into other metadata


class SizeOrigin(IntEnum):
    """The metadata that states a pixel size, in order of decreasing precedence."""

    OME = 0
    SCANNER = 1
    DICOM = 2
    IMAGEJ = 3
    RESOLUTION_TAGS = 4

    def __str__(self) -> str:
        names = ("OME metadata", "scanner metadata", "DICOM header", "ImageJ description")
        return (*names, "TIFF resolution tags")[self]


@dataclass(frozen=True)
class StatedPixelSize:
    """A pixel size as a header states it.

    Attributes
    ----------
    origin : SizeOrigin
        The metadata that states it.
    x, y : str, float or None
        Pixel width and height. None if absent.
    x_unit, y_unit : str
        Their units.
    """

    origin: SizeOrigin
    x: str | float | None
    y: str | float | None
    x_unit: str = "um"
    y_unit: str = "um"


def resolve_pixel_size(
    stated_sizes: Iterable[StatedPixelSize], is_rgb_slide: bool = False
) -> tuple[float | None, list[str]]:
    """Choose the valid pixel size of the highest precedence.

    A print resolution in TIFF tags is no calibration, and is ignored without a warning.

    Parameters
    ----------
    stated_sizes : iterable of StatedPixelSize
        Every size that the file states for level 0.
    is_rgb_slide : bool
        The image is an RGB slide, for which the plausible range is that of light microscopy.

    Returns
    -------
    mpp : float or None
        Micrometres per pixel, or None if no size is valid.
    warnings : list of str
        One message per size that is invalid, implausible or in conflict with `mpp`.
    """
    valid_sizes: list[tuple[SizeOrigin, float]] = []
    warnings = []
    for stated in sorted(stated_sizes, key=lambda stated: stated.origin):
        try:
            if (size := _convert_to_micrometers(stated, is_rgb_slide)) is not None:
                valid_sizes.append((stated.origin, size))
        except ValueError as error:
            warnings.append(f"The pixel size in the {stated.origin} is not used: {error}.")
    if not valid_sizes:
        return None, warnings
    origin, mpp = valid_sizes[0]
    warnings += [
        f"Pixel sizes conflict: {mpp:.4g} um in the {origin} is used, not {size:.4g} um in the "
        f"{other_origin}. Pass mpp to override it."
        for other_origin, size in valid_sizes[1:]
        if not isclose(size, mpp, rel_tol=_TOLERANCE)
    ]
    return mpp, warnings


def get_unit_factor(unit: str) -> float | None:
    """Return the micrometres in a unit of length, or None for an unknown unit.

    Parameters
    ----------
    unit : str
        A symbol or a name, singular or plural, in any case.
    """
    return _MICROMETERS_PER_UNIT.get(str(unit).strip().lower().removesuffix("s"))


def _convert_to_micrometers(stated: StatedPixelSize, is_rgb_slide: bool) -> float | None:
    """Return the size, or None if none is stated. Raise `ValueError` if it is unusable."""
    sizes = []
    for value, unit in (stated.x, stated.x_unit), (stated.y, stated.y_unit):
        if value is None or str(unit).lower().removesuffix("s") in _UNCALIBRATED_UNITS:
            continue
        if (factor := get_unit_factor(unit)) is None:
            raise ValueError(f"its unit {str(unit)[:20]!r} is unknown")
        try:
            sizes.append(float(str(value).replace(",", ".")) * factor)
        except ValueError:
            raise ValueError(f"{str(value)[:20]!r} is not a number") from None
    if not sizes:
        return None
    x, y = sizes[0], sizes[-1]
    is_print_unit = stated.origin == SizeOrigin.RESOLUTION_TAGS and stated.x_unit != "um"
    if is_print_unit and not 0 < x < _MIN_PRINT_MPP:
        return None
    minimum, maximum = _PLAUSIBLE_BRIGHTFIELD_SLIDE_MPP if is_rgb_slide else _PLAUSIBLE_MPP
    is_screen_default = stated.origin != SizeOrigin.DICOM and any(
        isclose(x, screen_mpp, rel_tol=1e-3) for screen_mpp in _SCREEN_MPP
    )
    if not (minimum <= x <= maximum and 0 < y < inf) or is_screen_default:
        raise ValueError(f"{x:.4g} x {y:.4g} um is implausible")
    if abs(x - y) > _TOLERANCE * x:
        raise ValueError(f"{x:.4g} x {y:.4g} um is not square")
    return (x + y) / 2
