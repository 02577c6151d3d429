"""The k-code and quantization error layers of a plane."""

from colorsys import hsv_to_rgb
from functools import partial

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels
from napari.utils import Colormap, CyclicLabelColormap
from numpy.typing import NDArray

from ...images.resampling import Patch
from ...images.sample import Box, Sample
from ...quantization.codebook import Codebook, Quantization
from ...quantization.distortion import ERROR_DISPLAY_GAIN
from ..models.plane_reader import is_large_image
from ..models.quantization import QuantizedPlane
from .planes import Plane
from .pyramids import DownsampledLevel, build_pyramid, derive_pyramid, preload_pyramid
from .roles import find_layer, set_layer_data

CODES, ERROR = "codes", "error"

_OPACITY = 0.7  # the tissue stays visible
# Nearly transparent where the error is small. Green contrasts with both H&E and DAB.
_ERROR_COLORMAP = Colormap([[0, 0.8, 0.1, alpha] for alpha in (0, 0.1, 0.8)], name="k-code error")


def quantize_plane(
    plane: Plane, view: Box | None, codebook: Codebook, sample: Sample
) -> QuantizedPlane[Plane]:
    """Quantize a plane; a large one lazily. Call it in a task.

    Parameters
    ----------
    plane
        The plane.
    view
        The box of a large plane that is quantized now, in level-0 pixels.
    codebook
        Assigns the codes.
    sample
        Represents a large plane in the statistics.

    Returns
    -------
    QuantizedPlane
        The data of both layers.
    """
    source = plane.open_source()
    if not is_large_image(source):
        quantization = _quantize_patch(codebook, source.read_patch())
        return QuantizedPlane(plane, _to_labels(quantization), quantization.error, quantization)
    levels = build_pyramid(source)
    labels = derive_pyramid(levels, partial(_compute_label_tile, codebook), np.uint8)
    preload_pyramid(labels, view)
    error = derive_pyramid(levels, partial(_compute_error_tile, codebook), np.float32)
    return QuantizedPlane(plane, labels, error, codebook.quantize_sample(sample))


def _quantize_patch(codebook: Codebook, patch: Patch) -> Quantization:
    pixels, mask = patch
    return codebook.quantize_sample(Sample(pixels, mask, codebook.kind, codebook.value_range))


def _to_labels(quantization: Quantization) -> NDArray[np.uint8]:
    is_valid = np.uint8(1) if quantization.mask is None else quantization.mask.view(np.uint8)
    return quantization.codes + is_valid


def _compute_label_tile(codebook: Codebook, level: DownsampledLevel, box: Box) -> NDArray[np.uint8]:
    return _to_labels(_quantize_patch(codebook, level.read_patch(box)))


def _compute_error_tile(
    codebook: Codebook, level: DownsampledLevel, box: Box
) -> NDArray[np.float32]:
    return _quantize_patch(codebook, level.read_patch(box)).error


def generate_contrasting_colors(count: int) -> NDArray[np.uint8]:
    """Return (`count`, 3) RGB colours whose consecutive hues are a golden angle apart."""
    colors = [hsv_to_rgb(index * 0.382 % 1, 0.75, (1, 0.7)[index % 2]) for index in range(count)]
    return np.asarray(np.rint(255 * np.array(colors)), np.uint8)


def create_label_colormap(colors: NDArray[np.uint8]) -> CyclicLabelColormap:
    """Map labels 1..k to (k, 3) RGB `colors`. A direct colormap would compile for seconds."""
    rgba = np.column_stack([colors / 255, np.ones(len(colors))])
    return CyclicLabelColormap(colors=np.vstack([np.zeros(4), rgba]))


def show_codes(
    viewer: ViewerModel, quantized: QuantizedPlane[Plane], colors: NDArray[np.uint8]
) -> None:
    """Show the codes of `quantized` in (k, 3) `colors`, and its true error, above their image."""
    plane = quantized.plane
    placement = plane.get_placement()
    code_layer = set_layer_data(
        viewer,
        CODES,
        Labels,
        plane.embed_array(quantized.labels),
        initial_properties={"name": "k-codes", "opacity": _OPACITY},
        above=plane.get_top_layer(viewer),
        colormap=create_label_colormap(colors),
        **placement,
    )
    code_layer.editable = False  # swapping the data resets it
    minimum, maximum = quantized.quantization.codebook.value_range
    set_layer_data(
        viewer,
        ERROR,
        Image,
        plane.embed_array(quantized.error),
        initial_properties={
            "name": "Quantization error",
            "visible": False,
            "opacity": _OPACITY,
            "colormap": _ERROR_COLORMAP,
        },
        above=code_layer,
        rgb=False,
        contrast_limits=(0, (maximum - minimum) / ERROR_DISPLAY_GAIN),
        **placement,
    )


def isolate_code(viewer: ViewerModel, code: int | None) -> None:
    """Show only `code` in `viewer`'s k-code layer, or every code if it is None."""
    if layer := find_layer(viewer, CODES):
        if code is not None:
            layer.selected_label = code + 1
        if code is not None or layer.show_selected_label:
            layer.show_selected_label = code is not None
