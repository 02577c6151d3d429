"""Argument handling of the public quantization and signature functions."""

import numpy as np
import pytest
import shapely
from phantoms import make_lesion_sample
from synthetic_slides import make_tissue

import napari_runlength_cbir as cbir
from napari_runlength_cbir.errors import ArgumentError

IMAGE = make_tissue((48, 64), 0)
BOX = (8, 16, 24, 40)
INVALID_VALUES = ["missing", 2.5, [[1], [2, 3]], {"a": 1}, np.zeros((2, 2, 2, 2, 2)), object()]


def make_valid_arguments(function_name, directory):
    """Return a valid value for every parameter that the function checks."""
    image_arguments = {"image": IMAGE, "mask": None}
    colour_arguments = {**image_arguments, "colour_space": "rgb"}
    quantization = cbir.quantize(IMAGE, 4)
    run_arguments = {"angle": 0, "max_length": 5}
    output_arguments = {"path": directory / "out.tif", "quantization": quantization}
    return {
        "quantize": {**colour_arguments, "k": 4},
        "distortion_curve": colour_arguments,
        "suggest_k": colour_arguments,
        "signature": {
            **colour_arguments,
            **run_arguments,
            "method": "zheng",
            "k": 4,
        },
        "run_lengths": {"codes": quantization.codes, "k": 4, "mask": None, **run_arguments},
        "run_length_curves": {"quantization": quantization, **run_arguments},
        "lung_structures": {"image": make_lesion_sample("cystic", 0), "mask": None},
        "save_codes": output_arguments,
        "save_error": output_arguments,
    }[function_name]


@pytest.mark.parametrize(
    "function_name",
    [
        "quantize",
        "distortion_curve",
        "suggest_k",
        "signature",
        "run_lengths",
        "run_length_curves",
        "lung_structures",
        "save_codes",
        "save_error",
    ],
)
def test_invalid_argument_error_names_the_parameter(function_name, tmp_path):
    function = getattr(cbir, function_name)
    arguments = make_valid_arguments(function_name, tmp_path)
    for name in arguments:
        # A string is a valid type for a path.
        for value in INVALID_VALUES[1:] if name in ("image", "path") else INVALID_VALUES:
            with pytest.raises(cbir.CbirError, match=rf"(?i)\b{name}\b"):
                function(**{**arguments, name: value})
    assert not list(tmp_path.iterdir())
    function(**arguments)


@pytest.mark.parametrize("name", ["name", "cls", "size"])
def test_unknown_method_parameter_is_named(name):
    with pytest.raises(ArgumentError, match=f"no parameter '{name}'"):
        cbir.signature(IMAGE, **{name: 1})


def test_mask_passed_as_tissue_only_is_rejected():
    with pytest.raises(ArgumentError, match="tissue_only"):
        cbir.signature(IMAGE, method="zheng", tissue_only=IMAGE[..., 0] > 0)


@pytest.mark.parametrize("method", ["multiscale", "assert"])
def test_region_is_equivalent_to_its_mask(method):
    mask = np.zeros(IMAGE.shape[:2], bool)
    mask[8:32, 16:56] = True
    expected = cbir.signature(IMAGE, mask, method)
    region = cbir.Region.from_box(BOX)
    for equivalent in (
        mask.tolist(),
        BOX,
        region,
        cbir.Annotation(region, "stroma"),
        shapely.box(16, 8, 56, 32),
        [(8, 16, 10, 40), (18, 16, 14, 40)],
    ):
        np.testing.assert_array_equal(cbir.signature(IMAGE, equivalent, method), expected)


@pytest.mark.parametrize("mask", [[], (500, 500, 8, 8)])
def test_regions_without_image_pixels_are_rejected(mask):
    with pytest.raises(ArgumentError, match="mask selects no pixel"):
        cbir.quantize(IMAGE, mask=mask)
