"""The HTML report on one image: its codes, their error, and their run lengths."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ...errors import CbirError
from ...file_output import StrPath, check_output_path
from ...images.intensity import to_display_rgb
from ...images.loader import ImageLike
from ...images.sample import Sample
from ...quantization.api import coerce_to_sample, quantize
from ...quantization.codebook import Quantization
from ...quantization.distortion import ERROR_DISPLAY_GAIN, distortion_curve, suggest_k
from ...signatures.run_length_distributions import run_length_curves
from ..directionality import MIN_DIRECTIONAL_ELONGATION, AngleProfile, angle_profile
from ..median_cut import MAX_DEGREES_OF_FREEDOM, Distortion, compare_with_median_cut
from . import pixel_plots
from .page import NUMBERING_NOTE, EmbeddedImage, Heading, PageElement, embed_png, write_page
from .tables import Table, format_number

_MAX_THUMBNAIL_SIZE = 640  # pixels


def image_report(
    image: ImageLike | Sample,
    path: StrPath,
    k: int = 16,
    mask: ArrayLike | None = None,
    *,
    name: str | None = None,
    colour_space: str = "rgb",
    overwrite: bool = False,
) -> None:
    """Write a self-contained HTML report on the k-codes of an image.

    Parameters
    ----------
    image
        A path, an open image, or an (H, W) or (H, W, C) array.
    path
        The output file.
    k
        The number of codes.
    mask
        (H, W): only pixels where it is true are used.
    name
        The title. By default, the name of the image's file.
    colour_space
        As for `quantize`.
    overwrite
        Whether an existing file may be replaced.
    """
    check_output_path(path, overwrite)
    name = name or (Path(image).name if isinstance(image, str | PathLike) else "an image")
    sample = coerce_to_sample(image, mask)
    quantization = quantize(sample, k, colour_space=colour_space)
    curve = distortion_curve(sample, colour_space=colour_space)
    suggested_k = suggest_k(sample, colour_space=colour_space)
    height, width = quantization.codes.shape
    distortions = (
        (str(code_count), compare_with_median_cut(sample, code_count, colour_space=colour_space))
        for code_count in sorted({4, 8, 16, k})
    )
    elements: list[PageElement] = [
        f"{width:,} \N{MULTIPLICATION SIGN} {height:,} {sample.kind} pixels, quantized with "
        f"k = {k} in the {colour_space} colour space. The root-mean-square error is "
        f"{quantization.mse**0.5:.4g}, in the image's units. The suggested k is {suggested_k}.",
        _render_thumbnails(sample, quantization),
        Heading("Colours"),
        pixel_plots.plot_distortion(curve, suggested_k),
        build_median_cut_table("k", distortions),
        pixel_plots.plot_components(sample, k, colour_space),
        Heading("Runs"),
        pixel_plots.plot_run_lengths(run_length_curves(quantization)),
    ]
    try:
        profile = angle_profile(sample, k, colour_space=colour_space)
    except CbirError as error:
        elements.append(str(error))
    else:
        elements.append(pixel_plots.plot_angle_profiles({"": profile}))
        elements.append(build_direction_table([(name, profile)]))
    write_page(path, f"k-codes of {name}", [*elements, NUMBERING_NOTE], overwrite)


def build_median_cut_table(first_heading: str, rows: Iterable[tuple[str, Distortion]]) -> Table:
    """Return Zheng's Table 6.1 for the (name, distortion) pairs in `rows`."""
    return Table(
        "Error against median cut (Table 6.1)",
        [first_heading, "k-code error", "median-cut error", "F", "p"],
        [
            [
                name,
                f"{distortion.error:.2f}",
                f"{distortion.median_cut_error:.2f}",
                format_number(distortion.f),
                format_number(distortion.p, ".2g"),
            ]
            for name, distortion in rows
        ],
        "Errors are mean Euclidean distances in 8-bit RGB. F is the mean squared error of the "
        "k-codes over that of Pillow's median cut, so below 1 the k-codes are better. p is the "
        f"lower tail of F, on at most {MAX_DEGREES_OF_FREEDOM:,} degrees of freedom each way.",
    )


def build_direction_table(rows: Iterable[tuple[str, AngleProfile]]) -> Table:
    """Return a table of the canonical direction of the (name, profile) pairs in `rows`."""
    return Table(
        "Canonical direction",
        ["image", "direction", "mean run along it (px)", "elongation"],
        [
            [
                name,
                f"{profile.canonical}\N{DEGREE SIGN}" if profile.is_directional else "none",
                f"{profile.lengths.max():.2f}",
                f"{profile.elongation:.2f}",
            ]
            for name, profile in rows
        ],
        "The direction of the longest runs, anticlockwise from a row. Elongation is the mean run "
        f"length along it over that across it; below {MIN_DIRECTIONAL_ELONGATION}, the image "
        "counts as isotropic.",
    )


def _render_thumbnails(sample: Sample, quantization: Quantization) -> list[EmbeddedImage]:
    """Subsample the image, codes and error. Averaging would create colours that no code has."""
    step = -(-max(quantization.codes.shape) // _MAX_THUMBNAIL_SIZE)
    grid = np.s_[::step, ::step]
    low, high = sample.value_range
    error = np.minimum(quantization.error[grid] * (ERROR_DISPLAY_GAIN * 255 / (high - low)), 255)
    thumbnails = {
        "Image": to_display_rgb(sample.pixels[grid], sample.kind, sample.value_range),
        "k-codes (Figure 6.3)": quantization.codebook.colours[quantization.codes[grid]],
        f"Error \N{MULTIPLICATION SIGN} {ERROR_DISPLAY_GAIN} (Figure 6.4)": np.dstack(
            [error.astype(np.uint8)] * 3
        ),
    }
    if sample.mask is not None:
        for rgb in thumbnails.values():
            rgb[~sample.mask[grid]] = 255
    return [embed_png(title, rgb) for title, rgb in thumbnails.items()]
