"""TIFF export of k-codes and their error."""

import numpy as np
import tifffile

from ..file_output import StrPath, write_atomically
from .codebook import Quantization, check_quantization


def save_codes(path: StrPath, quantization: Quantization, overwrite: bool = False) -> None:
    """Write the codes as a palette TIFF, with 4 bits per pixel if k <= 16 and otherwise 8.

    Pixels outside the mask get the value k, in white, so a masked image at k = 16 needs 8 bits.

    Parameters
    ----------
    path
        The output file.
    quantization
        The result of `quantize`.
    overwrite
        Replace an existing file instead of raising `CbirError`.
    """
    check_quantization(quantization)
    k, mask = quantization.codebook.k, quantization.mask
    codes = quantization.codes if mask is None else np.where(mask, quantization.codes, np.uint8(k))
    bit_depth = 4 if k <= 16 and codes.max() < 16 else 8
    colormap = np.full((3, 256), 65535, np.uint16)
    colormap[:, :k] = quantization.codebook.colours.T.astype(np.uint16) * 257
    with write_atomically(path, overwrite) as temporary_path:
        tifffile.imwrite(
            temporary_path, codes, colormap=colormap, bitspersample=bit_depth, metadata=None
        )
        # tifffile always writes 256 colours, and libtiff requires exactly 2 ** bit_depth.
        with tifffile.TiffFile(temporary_path, mode="r+") as tiff:
            entries = colormap[:, : 2**bit_depth].ravel().tolist()
            tiff.pages.first.tags["ColorMap"].overwrite(entries)


def save_error(path: StrPath, quantization: Quantization, overwrite: bool = False) -> None:
    """Write the error of each pixel, in the input's units, as a float32 TIFF.

    Parameters
    ----------
    path
        The output file.
    quantization
        The result of `quantize`.
    overwrite
        Replace an existing file instead of raising `CbirError`.
    """
    check_quantization(quantization)
    with write_atomically(path, overwrite) as temporary_path:
        tifffile.imwrite(
            temporary_path, quantization.error, photometric="minisblack", metadata=None
        )
