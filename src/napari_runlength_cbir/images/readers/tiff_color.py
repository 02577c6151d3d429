"""Conversion of TIFF photometric interpretations to grey, RGB or independent channels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffPage

from ...errors import CbirError
from ..sample import GREY, RGB, get_kind_for_channel_count

_JPEG = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
_STORED_CHANNELS: dict[int, int] = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.SEPARATED: 4,
}


class ColorConverter:
    """The colour conversion for the samples of one page.

    Parameters
    ----------
    page : TiffPage
        The page.

    Attributes
    ----------
    kind, has_alpha, bits
        As in `ImageSource`.
    channel_count, dtype
        Of the converted pixels.
    is_raw_ycbcr
        True when the codec returns luma and chroma unconverted.
    """

    def __init__(self, page: TiffPage) -> None:
        self._photometric = page.photometric
        color_count = _STORED_CHANNELS.get(self._photometric, 0)
        if page.dtype is None or not 0 < color_count <= page.samplesperpixel:
            name = getattr(self._photometric, "name", self._photometric)
            raise CbirError(
                f"TIFF colours stored as {page.bitspersample}-bit {name} are unsupported. "
                "Save the image as RGB or grey."
            )
        bit_depth = page.bitspersample if isinstance(page.bitspersample, int) else 8
        self._max_value = 1.0 if page.dtype.kind == "f" else 2**bit_depth - 1
        self._color_count, self._is_subbyte = color_count, bit_depth < 8
        self._palette = _read_palette(page) if self._photometric == PHOTOMETRIC.PALETTE else None
        self.is_raw_ycbcr = self._photometric == PHOTOMETRIC.YCBCR and (
            page.compression not in _JPEG or page.planarconfig == 2
        )
        self._luma_weights = _read_rational_tag(page, "YCbCrCoefficients", [0.299, 0.587, 0.114])
        self._reference_range = _read_rational_tag(
            page, "ReferenceBlackWhite", [0, 255, 128, 255, 128, 255]
        )
        extra = page.samplesperpixel - color_count
        self.has_alpha = extra == 1 and EXTRASAMPLE.UNSPECIFIED not in page.extrasamples
        self._is_premultiplied = self.has_alpha and EXTRASAMPLE.ASSOCALPHA in page.extrasamples
        pixel = self.convert_samples(np.zeros((1, 1, page.samplesperpixel), page.dtype))
        self.channel_count, self.dtype = pixel.shape[2], pixel.dtype
        self.kind = GREY if self.channel_count - extra == 1 else RGB
        if extra > self.has_alpha:
            self.kind = get_kind_for_channel_count(self.channel_count)
        self.bits = bit_depth if self.dtype == np.uint16 and bit_depth < 16 else None

    def convert_samples(self, samples: NDArray[Any]) -> NDArray[Any]:
        """Convert (h, w, samples) `samples` to (h, w, channels) pixels."""
        color, extra = samples[..., : self._color_count], samples[..., self._color_count :]
        if self._palette is not None:
            color = self._palette[color[..., 0].astype(np.intp)]
            return np.dstack([color, np.rint(extra * (255 / self._max_value)).astype(np.uint8)])
        if self._is_premultiplied:
            color = self._round_to_dtype(
                color * (self._max_value / np.maximum(extra, 1e-6)), samples.dtype
            )
        if self._photometric == PHOTOMETRIC.MINISWHITE:
            color = ~color if color.dtype.kind in "bi" else self._max_value - color
        elif self._photometric == PHOTOMETRIC.SEPARATED:
            transmittance = self._max_value - color.astype(np.float32)
            color = self._round_to_dtype(
                transmittance[..., :3] * transmittance[..., 3:] / self._max_value, samples.dtype
            )
        elif self.is_raw_ycbcr:
            color = self._round_to_dtype(self._convert_ycbcr(color), samples.dtype)
        elif not self._is_premultiplied and not self._is_subbyte:
            return samples
        pixels = np.dstack([color, extra])
        return (
            np.rint(pixels * (255 / self._max_value)).astype(np.uint8)
            if self._is_subbyte
            else pixels
        )

    def _round_to_dtype(self, values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
        return (values if dtype.kind == "f" else np.rint(values).clip(0, self._max_value)).astype(
            dtype
        )

    def _convert_ycbcr(self, samples: NDArray[Any]) -> NDArray[Any]:
        """Convert YCbCr to RGB, as in sections 20 and 21 of TIFF 6.0."""
        black, white = self._reference_range.reshape(3, 2).T
        scaled = (samples - black) * np.array([255, 127, 127], np.float32) / (white - black)
        y, cb, cr = np.moveaxis(scaled, 2, 0)
        red_weight, green_weight, blue_weight = self._luma_weights
        red, blue = y + cr * (2 - 2 * red_weight), y + cb * (2 - 2 * blue_weight)
        return np.dstack([red, (y - red_weight * red - blue_weight * blue) / green_weight, blue])


def _read_palette(page: TiffPage) -> NDArray[np.uint8]:
    """Return the (n, 3) palette. Entries should be 16-bit, but some writers store 8."""
    entries = np.asarray(page.colormap).T
    return (entries >> 8 if entries.max() > 255 else entries).astype(np.uint8)


def _read_rational_tag(page: TiffPage, tag: str, default: list[float]) -> NDArray[np.float32]:
    """Return the values of a tag of fractions, or `default`."""
    value = page.tags.valueof(tag)
    return np.array(default if value is None else np.divide(value[::2], value[1::2]), np.float32)


def upsample_chroma(
    data: bytes, shape: tuple[int, int], x_factor: int, y_factor: int
) -> NDArray[Any]:
    """Unpack subsampled YCbCr.

    Parameters
    ----------
    data : bytes
        For each block, its luma samples and then its two chroma samples.
    shape : tuple of int
        (h, w) of the segment.
    x_factor, y_factor : int
        Width and height of a block.

    Returns
    -------
    ndarray of uint8
        (h, w, 3) YCbCr.
    """
    rows, columns, luma_count = (
        -(-shape[0] // y_factor),
        -(-shape[1] // x_factor),
        x_factor * y_factor,
    )
    blocks = np.frombuffer(data, np.uint8, rows * columns * (luma_count + 2)).reshape(
        rows, columns, -1
    )
    y = blocks[..., :luma_count].reshape(rows, columns, y_factor, x_factor).swapaxes(1, 2)
    chroma = blocks[..., luma_count:].repeat(y_factor, axis=0).repeat(x_factor, axis=1)
    return np.dstack([y.reshape(rows * y_factor, -1), chroma])[: shape[0], : shape[1]]
