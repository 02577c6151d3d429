"""DICOM slices, multi-frame files and series. No header text is retained."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.encaps import generate_frames
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import pixel_array

from ...errors import CbirError
from ...limits import MAX_PLANES, check_limit
from ..calibration import SizeOrigin, StatedPixelSize, resolve_pixel_size
from ..file_access import translate_read_errors
from ..pyramid import TiledLevel, check_fits_memory, check_shape
from ..sample import GREY, HOUNSFIELD, RGB
from ..source import ImageSource
from .dicom_frames import PLUGIN_SYNTAXES, FrameFormat

type _Rescale = tuple[float, float]
"""Slope and intercept from stored values to Hounsfield units."""

_CT_CLASSES = (
    uid.CTImageStorage,
    uid.EnhancedCTImageStorage,
    uid.LegacyConvertedEnhancedCTImageStorage,
)


def read_dicom(path: Path) -> list[ImageSource]:
    """Open each frame of one DICOM file.

    Parameters
    ----------
    path : Path
        A DICOM file that is not part of a slide.

    Returns
    -------
    list of ImageSource
        Lazy frames. CT is in Hounsfield units.
    """
    header = pydicom.dcmread(path, stop_before_pixels=True)
    if "Rows" not in header:
        raise CbirError(f"{path.name} is a DICOM file without an image, or it is truncated.")
    return _create_frames(path, header)


def read_dicom_series(paths: Sequence[Path]) -> list[ImageSource]:
    """Open the slices in several DICOM files.

    Parameters
    ----------
    paths : sequence of Path
        The files. Those without an image are ignored.

    Returns
    -------
    list of ImageSource
        Lazy slices with one scene per series, each from feet to head if it is axial.
    """
    check_limit(len(paths), MAX_PLANES, "slices")
    slices = []
    for path in paths:
        with translate_read_errors(path):
            header = pydicom.dcmread(path, stop_before_pixels=True)
            if "Rows" in header:
                slices += [
                    (_get_sort_key(header, s.plane), s) for s in _create_frames(path, header)
                ]
    slices.sort(key=lambda pair: pair[0])
    scenes = groupby(slices, lambda pair: (pair[0][0], pair[1].shape, pair[1].kind))
    return [
        source.replace(scene=scene, z_index=z_index)
        for scene, (_, group) in enumerate(scenes)
        for z_index, (_, source) in enumerate(group)
    ]


def _get_frame_attribute(header: Dataset, frame: int, group: str, keyword: str) -> Any:
    """Look up an attribute, which an enhanced file stores in a functional group."""
    per_frame = header.get("PerFrameFunctionalGroupsSequence", ())[frame : frame + 1]
    for groups in (*per_frame, *header.get("SharedFunctionalGroupsSequence", ())):
        for item in groups.get(group, ()):
            if keyword in item:
                return item.get(keyword)
    return header.get(keyword)


def _get_sort_key(header: Dataset, frame: int) -> tuple[str, float, int]:
    """Return the series, the position along the slice normal, and the instance number."""
    get_attribute = partial(_get_frame_attribute, header, frame)
    position = get_attribute("PlanePositionSequence", "ImagePositionPatient")
    axes = get_attribute("PlaneOrientationSequence", "ImageOrientationPatient")
    normal = np.cross(*np.array(axes or [1, 0, 0, 0, 1, 0], float).reshape(2, 3))
    depth = float(np.array(position or [0, 0, 0], float) @ normal)
    return str(header.get("SeriesInstanceUID")), depth, int(header.get("InstanceNumber") or 0)


def _create_frames(path: Path, header: Dataset) -> list[ImageSource]:
    """Validate a header, and create a lazy source for each frame."""
    frame_count = int(header.get("NumberOfFrames") or 1)
    sample_count, shape = header.get("SamplesPerPixel", 1), (header.Rows, header.Columns)
    check_limit(frame_count, MAX_PLANES, "planes")
    check_shape(shape)
    check_fits_memory((*shape, sample_count), np.float32)
    syntax = header.file_meta.TransferSyntaxUID
    if syntax not in PLUGIN_SYNTAXES and not get_decoder(syntax).is_available:
        raise NotImplementedError(f"the DICOM transfer syntax {syntax.name}")
    byte_count = frame_count * shape[0] * shape[1] * header.BitsAllocated // 8
    if not (syntax.is_compressed or syntax.is_deflated) and byte_count > path.stat().st_size:
        raise EOFError("it ends before its pixels do")
    is_palette = header.PhotometricInterpretation == "PALETTE COLOR"
    kind = RGB if sample_count == 3 or is_palette else GREY
    if kind == GREY and (
        header.get("Modality") == "CT" or header.get("SOPClassUID") in _CT_CLASSES
    ):
        kind = HOUNSFIELD
    dtype = np.dtype(f"{'ui'[header.PixelRepresentation]}{max(1, header.BitsAllocated // 8)}")
    rescales = [_get_rescale(header, i) if kind == HOUNSFIELD else None for i in range(frame_count)]
    if kind == HOUNSFIELD:
        dtype = np.dtype(np.float32 if np.any(np.mod(np.array(rescales), 1)) else np.int16)
    elif is_palette:
        dtype = np.dtype(np.uint8)
    sources = []
    for frame, rescale in enumerate(rescales):
        load_frame = partial(_load_frame, path, header, frame, rescale, dtype)
        spacing = _get_frame_attribute(header, frame, "PixelMeasuresSequence", "PixelSpacing")
        y_size, x_size = spacing or (None, None)
        stated_size = StatedPixelSize(SizeOrigin.DICOM, x_size, y_size, "mm", "mm")
        mpp, warnings = resolve_pixel_size([stated_size])
        sources.append(
            ImageSource(
                [TiledLevel((*shape, 3) if kind == RGB else shape, dtype, shape, load_frame)],
                kind,
                mpp=mpp,
                path=path,
                plane=frame,
                patient_digest=_get_patient_digest(header),
                bits=header.BitsStored if dtype == np.uint16 and header.BitsStored < 16 else None,
                z_index=frame,
                warnings=warnings,
            )
        )
    return sources


def _get_rescale(header: Dataset, frame: int) -> _Rescale:
    """Return the slope and intercept of a frame."""
    slope, intercept = (
        _get_frame_attribute(header, frame, "PixelValueTransformationSequence", keyword)
        for keyword in ("RescaleSlope", "RescaleIntercept")
    )
    return float(slope or 1), float(intercept or 0)


def _load_frame(
    path: Path,
    header: Dataset,
    frame: int,
    rescale: _Rescale | None,
    dtype: np.dtype[Any],
    *_tile_index: int,
) -> NDArray[Any]:
    """Decode a frame to Hounsfield units, RGB, or grey with black at the minimum."""
    with translate_read_errors(path):
        pixels = _decode_frame(path, header, frame)
        if rescale is not None:
            pixels = (pixels * rescale[0] + rescale[1]).clip(-32768, 32767)
        elif header.PhotometricInterpretation == "PALETTE COLOR":
            pixels = apply_color_lut(pixels, header)[..., :3]
            pixels = pixels >> 8 * (pixels.itemsize - 1)
        elif header.PhotometricInterpretation == "MONOCHROME1":
            pixels = ~pixels if dtype.kind == "i" else 2**header.BitsStored - 1 - pixels
        return pixels.astype(dtype, copy=False)


def _decode_frame(path: Path, header: Dataset, frame: int) -> NDArray[Any]:
    """Return the stored values of a frame, with colour as RGB."""
    syntax = header.file_meta.TransferSyntaxUID
    if syntax not in PLUGIN_SYNTAXES:
        return pixel_array(pydicom.dcmread(path) if syntax.is_deflated else path, index=frame)
    frame_count = int(header.get("NumberOfFrames") or 1)
    frames = generate_frames(pydicom.dcmread(path).PixelData, number_of_frames=frame_count)
    return FrameFormat.from_header(header).decode_frame(next(islice(frames, frame, None)))


def _get_patient_digest(header: Dataset) -> str | None:
    """Hash the most specific identifier of the patient that the header has."""
    keywords = ("PatientID", "PatientName", "StudyInstanceUID", "SeriesInstanceUID")
    identity = next(filter(None, map(header.get, keywords)), None)
    return None if identity is None else _hash_identity(str(identity))


@lru_cache(maxsize=256)
def _hash_identity(identity: str) -> str:
    """Return the digest from which stored pseudonyms derive, so it must not change."""
    digest = hashlib.pbkdf2_hmac("sha256", identity.encode(), b"runlength-cbir", 100_000)
    return f"patient-{digest[:6].hex()}"
