"""The half-size JPEG kernel, against libjpeg."""

import io
from unittest.mock import patch

import numpy as np
import pytest
import simplejpeg
from imagecodecs import jpeg8_encode
from PIL import Image
from synthetic_slides import make_tissue, write_slide

import napari_runlength_cbir as cbir
from napari_runlength_cbir.images.readers import half_size_jpeg, jpeg_tiles
from napari_runlength_cbir.images.readers.half_size_jpeg import HalfSizeDecoder

FORMS = [("rgb", (1, 1)), ("ycbcr", (1, 1)), ("ycbcr", (2, 2))]


def encode_jpeg(pixels, form, quality=80, **options):
    space, sampling = form
    return bytes(
        jpeg8_encode(pixels, quality, outcolorspace=space, subsampling=sampling, **options)
    )


def decode_with_libjpeg(data):
    height, width = simplejpeg.decode_jpeg_header(data)[:2]
    return simplejpeg.decode_jpeg(data, min_height=height // 2, min_width=width // 2)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(16, 16), (240, 240), (48, 272)])
def test_pixels_equal_those_of_libjpeg(form, shape):
    noise = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    images = [make_tissue(shape), noise, noise // 128 * 255, np.full_like(noise, 243)]
    for pixels in images:
        for quality, optimize in (10, False), (80, False), (80, True), (100, False):
            data = encode_jpeg(pixels, form, quality, optimize=optimize)
            decoded = HalfSizeDecoder.from_tile(data).decode_tile(data)
            np.testing.assert_array_equal(decoded, decode_with_libjpeg(data))


@pytest.mark.parametrize(
    ("mode", "shape", "options"),
    [
        ("RGB", (32, 32), {"subsampling": "4:2:2"}),
        ("RGB", (32, 32), {"progressive": True}),
        ("RGB", (32, 32), {"restart_marker_blocks": 1}),
        ("RGB", (32, 32), {"qtables": [[300] * 64]}),
        ("RGB", (32, 40), {"subsampling": "4:2:0"}),
        ("L", (32, 32), {}),
    ],
)
def test_other_forms_are_left_to_libjpeg(mode, shape, options):
    buffer = io.BytesIO()
    Image.fromarray(make_tissue(shape)).convert(mode).save(buffer, "JPEG", **options)
    assert HalfSizeDecoder.from_tile(buffer.getvalue()) is None


@pytest.mark.parametrize("form", FORMS)
def test_damaged_scan_is_declined_unless_libjpeg_accepts_it(form):
    rng = np.random.default_rng(0)
    data = encode_jpeg(make_tissue((32, 32)), form)
    decoder, declined_count = HalfSizeDecoder.from_tile(data), 0
    for _ in range(1000):
        start = rng.integers(len(decoder.header), len(data))
        insertion = rng.choice([rng.bytes(rng.integers(3)), b"\xff\x00" * 40, b"\xff\xd9", b"\0\0"])
        damaged = data[:start] + bytes(insertion) + data[start + rng.choice([1, 2, 50, 10_000]) :]
        if (decoded := decoder.decode_tile(damaged)) is None:
            declined_count += 1
        else:
            np.testing.assert_array_equal(decoded, decode_with_libjpeg(damaged))
    assert 500 < declined_count < 1000
    assert decoder.decode_tile(decoder.header) is None
    assert decoder.decode_tile(encode_jpeg(make_tissue((32, 32)), form, quality=50)) is None


def test_slide_has_the_same_pixels_before_and_after_the_warmup(tmp_path, monkeypatch):
    path = write_slide(tmp_path / "slide.svs", make_tissue((700, 600)))
    monkeypatch.setattr(jpeg_tiles, "_WARMUP_TILE_COUNT", np.inf)
    expected = cbir.open_image(path).read(shape=(350, 300)).pixels
    monkeypatch.setattr(jpeg_tiles, "_WARMUP_TILE_COUNT", 0)
    kernel = half_size_jpeg.decode_half_size_scan
    with patch.object(half_size_jpeg, "decode_half_size_scan", wraps=kernel) as spy:
        np.testing.assert_array_equal(cbir.open_image(path).read(shape=(350, 300)).pixels, expected)
    assert spy.call_count == 8
