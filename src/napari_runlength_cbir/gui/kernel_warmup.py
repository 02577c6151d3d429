"""Small calls that compile the kernels of the first prediction, preview and search.

The module imports no GUI library, so that a subprocess starts quickly. Run as a program, it
compiles the group named in its argument into the disk cache.
"""

import gc
import subprocess
import sys
from contextlib import suppress
from functools import cache
from typing import cast

import numpy as np
from numpy.typing import NDArray

from ..jit import is_missing_from_cache


def compile_prediction_kernels() -> None:
    """Compile the rasterization of strokes, k-means, resampling, training and inference."""
    from ..annotations.model import AnnotationSet
    from ..segmentation.session import SegmentationSession

    strokes = AnnotationSet((64, 64))
    for row in 8, 50:
        strokes.paint_stroke([(row, 8), (row, 30)], 2, strokes.classes.add(str(row)))
    strokes.snapshot.rasterize((0, 0, 64, 64))
    np.asarray(SegmentationSession(_create_pixels()).train(strokes, resolution=2).labels)


def compile_search_kernels() -> None:
    """Compile the default signature, then the rest of quantization, which balances the groups."""
    from ..quantization.api import quantize
    from ..signatures.api import signature

    signature(pixels := _create_pixels())
    quantize(pixels, mask=pixels[..., 0] > 0)
    quantize(pixels)


KERNEL_GROUPS = {"prediction": compile_prediction_kernels, "search": compile_search_kernels}


@cache
def start_compiler_processes() -> dict[str, subprocess.Popen[bytes]]:
    """Start one subprocess for each group of kernels that the disk cache lacks.

    numba compiles one function at a time in a process, mostly while holding the GIL. Subprocesses
    use the other CPUs and leave the window responsive. If one fails, its kernels are compiled in
    this process when they are called.

    Returns
    -------
    dict
        The processes, by their keys in `KERNEL_GROUPS`. Later calls return the same ones.
    """
    from ..segmentation.interpolation import interpolate_labels
    from ..signatures.multiscale.padded_maps import convert_to_maps

    processes, discard = {}, subprocess.DEVNULL
    for name, sentinel in ("prediction", interpolate_labels), ("search", convert_to_maps):
        if is_missing_from_cache(sentinel):
            with suppress(OSError):
                command = [sys.executable, "-P", "-m", __name__, name]
                processes[name] = subprocess.Popen(command, stdout=discard, stderr=discard)
    return processes


def _create_pixels() -> NDArray[np.uint8]:
    """Return a 64 x 64 RGB image with enough colours to need k-means."""
    return (np.arange(64 * 64 * 3) ** 2 % 251).astype(np.uint8).reshape(64, 64, 3)


if __name__ == "__main__":
    gc.disable()  # Collections would take a tenth of this short process.
    # numba would spend 0.3 s on importing this, to detect a BLAS that no kernel uses.
    cast("dict[str, object]", sys.modules)["scipy.linalg"] = None
    KERNEL_GROUPS[sys.argv[1]]()
    gc.freeze()
