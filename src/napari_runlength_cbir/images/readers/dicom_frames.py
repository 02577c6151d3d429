"""Decoding of single DICOM frames."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid

from .color_spaces import (
    build_jpeg_prefix,
    convert_ycbcr_to_rgb,
    has_jpeg2000_color_transform,
    is_plausible_ycbcr,
)

_NATIVE = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)
_LOSSY_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_LOSSLESS_JPEG = (uid.JPEGLossless, uid.JPEGLosslessSV1)
_JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
_HTJ2K = (uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)
_JPEG2000 = (uid.JPEG2000Lossless, uid.JPEG2000, *_HTJ2K)
_RECOMPRESSED_JPEG = "1.2.840.10008.1.2.4.111"
_JPEG_XL = ("1.2.840.10008.1.2.4.110", _RECOMPRESSED_JPEG, "1.2.840.10008.1.2.4.112")

PLUGIN_SYNTAXES = (*_LOSSLESS_JPEG, *_JPEG_LS, *_HTJ2K)
"""Transfer syntaxes for which pydicom would need a further plug-in."""


@dataclass(frozen=True)
class FrameFormat:
    """The encoding of the frames of one DICOM file.

    Attributes
    ----------
    syntax : str
        Transfer syntax UID.
    shape : tuple of int
        (rows, columns, samples).
    photometric : str
        Photometric interpretation.
    bits_allocated, bits_stored : int
        Bits per sample, and how many of them are significant.
    is_signed, is_planar : bool
        Samples are two's complement, and native frames store one sample plane after another.
    """

    syntax: str
    shape: tuple[int, int, int]
    photometric: str
    bits_allocated: int
    bits_stored: int
    is_signed: bool
    is_planar: bool

    @classmethod
    def from_header(cls, header: Dataset) -> Self:
        """Read the format from the image pixel attributes of `header`."""
        return cls(
            str(header.file_meta.TransferSyntaxUID),
            (int(header.Rows), int(header.Columns), int(header.get("SamplesPerPixel", 1))),
            str(header.PhotometricInterpretation),
            int(header.BitsAllocated),
            int(header.get("BitsStored") or header.BitsAllocated),
            bool(header.get("PixelRepresentation")),
            bool(header.get("PlanarConfiguration")),
        )

    @property
    def dtype(self) -> np.dtype[Any]:
        """The data type of decoded samples."""
        return np.dtype(f"{'ui'[self.is_signed]}{max(1, self.bits_allocated // 8)}")

    @property
    def native_byte_count(self) -> int | None:
        """The size of an uncompressed frame, or None if frames are encapsulated."""
        if self.syntax not in _NATIVE:
            return None
        sample_count = 2 if self.photometric == "YBR_FULL_422" else self.shape[2]
        return self.shape[0] * self.shape[1] * sample_count * self.dtype.itemsize

    def check_supported(self) -> None:
        """Raise `NotImplementedError` for a format that `decode_frame` cannot read."""
        compressed = (*_LOSSY_JPEG, *PLUGIN_SYNTAXES, *_JPEG2000, *_JPEG_XL, uid.RLELossless)
        if self.syntax not in (*_NATIVE, *compressed):
            raise NotImplementedError(f"the DICOM transfer syntax {uid.UID(self.syntax).name}")
        is_color = self.shape[2] == 3 and self.photometric.startswith(("RGB", "YBR", "XYB"))
        is_grey = self.shape[2] == 1 and self.photometric.startswith("MONOCHROME")
        if self.bits_allocated not in (8, 16, 32) or not (is_color or is_grey):
            raise NotImplementedError(f"{self.bits_allocated}-bit {self.photometric} DICOM pixels")

    def decode_frame(self, data: bytes) -> NDArray[Any]:
        """Decode one frame.

        Parameters
        ----------
        data : bytes
            The frame's codestream or native samples.

        Returns
        -------
        ndarray
            (rows, columns) stored values, or (rows, columns, 3) RGB.
        """
        pixels = np.atleast_3d(self._decompress_frame(data))
        if pixels.shape != self.shape and pixels.shape == (3, *self.shape[:2]):
            pixels = np.moveaxis(pixels, 0, 2)
        if pixels.shape != self.shape:
            raise ValueError(f"its shape is {pixels.shape}, but the header states {self.shape}")
        if self.shape[2] == 3:
            is_ycbcr = self._is_ycbcr(data, pixels)
            return convert_ycbcr_to_rgb(pixels, self.bits_stored) if is_ycbcr else pixels
        if self.is_signed:  # JPEG codecs have no signed samples, so extend the sign bit
            shift = 8 * pixels.itemsize - self.bits_stored
            pixels = (pixels << shift).view(f"i{pixels.itemsize}") >> shift
        return pixels[..., 0]

    def _is_ycbcr(self, data: bytes, pixels: NDArray[Any]) -> bool:
        """Return whether the decoder left the `pixels` of the frame `data` as YCbCr."""
        is_converted = self.syntax in (*_LOSSY_JPEG, _RECOMPRESSED_JPEG)
        if is_converted or not self.photometric.startswith("YBR"):
            return False
        if self.syntax not in (*_JPEG2000, *_JPEG_XL):
            return True
        if self.photometric in ("YBR_ICT", "YBR_RCT") and (
            self.syntax in _JPEG_XL or has_jpeg2000_color_transform(data)
        ):
            return False
        # The tag disagrees with the codestream, or the decoder converted subsampled chroma.
        stored = pixels[pixels.any(axis=2)]  # zeros are padding
        return bool(stored.size) and is_plausible_ycbcr([stored[None]], self.bits_stored)

    def _decompress_frame(self, data: bytes) -> NDArray[Any]:
        """Return the samples of a frame, converted to RGB only by codecs that define it."""
        import imagecodecs

        pixels: NDArray[Any]
        height, width, sample_count = self.shape
        if self.syntax in _LOSSY_JPEG:
            data = build_jpeg_prefix(data, self.photometric == "RGB") + data[2:]
            if self.bits_allocated > 8:
                return np.asarray(imagecodecs.jpeg8_decode(data))
            import simplejpeg  # type: ignore[import-untyped]

            if simplejpeg.decode_jpeg_header(data)[:2] != (height, width):
                raise ValueError("its size differs from the header")
            pixels = simplejpeg.decode_jpeg(data, "RGB" if sample_count == 3 else "GRAY")
        elif self.syntax in _LOSSLESS_JPEG:
            space = "RGB" if sample_count == 3 else None  # equal spaces disable conversion
            pixels = imagecodecs.jpeg8_decode(data, colorspace=space, outcolorspace=space)
        elif self.syntax in _JPEG_LS:
            pixels = imagecodecs.jpegls_decode(data)
        elif self.syntax in _JPEG2000:
            pixels = imagecodecs.jpeg2k_decode(data)
        elif self.syntax in _JPEG_XL:
            pixels = imagecodecs.jpegxl_decode(data)
        elif self.syntax == uid.RLELossless:
            samples = np.frombuffer(imagecodecs.dicomrle_decode(data, self.dtype), self.dtype)
            pixels = np.moveaxis(samples.reshape(sample_count, height, width), 0, 2)
        elif self.photometric == "YBR_FULL_422":
            pairs = np.frombuffer(data, self.dtype).reshape(height, width // 2, 4)
            pixels = pairs[..., [0, 2, 3, 1, 2, 3]].reshape(self.shape)
        elif self.is_planar:
            pixels = np.moveaxis(np.frombuffer(data, self.dtype).reshape(-1, height, width), 0, 2)
        else:
            pixels = np.frombuffer(data, self.dtype).reshape(self.shape)
        return pixels
