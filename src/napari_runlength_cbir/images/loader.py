"""Opening of files and conversion of the image arguments of public functions."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ..errors import ArgumentError, CbirError
from .array_input import ArrayInput
from .file_access import to_absolute_path, translate_read_errors
from .readers.file_sets import (
    ZARR_METADATA_FILES,
    ZIP_SUFFIXES,
    find_zipped_zarr_root,
    is_dicom,
    is_dicom_slide,
    is_zarr,
    list_dicom_files,
    list_image_files,
    read_file_header,
)
from .readers.openslide_formats import read_vendor_slide
from .source import ImageSource

if TYPE_CHECKING:
    from PIL.Image import Image

type ImageLike = str | os.PathLike[str] | ImageSource | ArrayInput | Image
"""A path, an `ImageSource`, an (H, W) or (H, W, channels) array, a pyramid or a Pillow image."""

_OPENSLIDE_SUFFIXES = (".mrxs", ".vms", ".vmu", ".svslide", ".czi")
_TIFF_SLIDE_SUFFIXES = (".svs", ".qptiff", ".ndpi", ".scn", ".bif", ".avs")

SLIDE_SUFFIXES = (*_TIFF_SLIDE_SUFFIXES, *_OPENSLIDE_SUFFIXES)
"""Extensions that only slide scanners write."""

UNSUPPORTED_SUFFIXES = (".isyntax", ".kfb", ".lif", ".nd2", ".sdpc", ".vsi")
"""Microscope formats that are reported as unsupported instead of being skipped."""

_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PACKAGE_DIRECTORY = str(Path(__file__).parents[1]) + os.sep


class ImageMetadataWarning(UserWarning):
    """A file's metadata is conflicting, implausible or incomplete."""


def open_planes(path: str | os.PathLike[str]) -> Sequence[ImageSource]:
    """Open every plane of every scene in a file, or the slices in a DICOM directory.

    Parameters
    ----------
    path : str or path-like
        Any file of an image, a Zarr directory, or a directory of DICOM files.

    Returns
    -------
    sequence of ImageSource
        The planes. Slices from a directory are in anatomical order, with their own file's path.
    """
    path = to_absolute_path(path)
    if path.name in ZARR_METADATA_FILES:  # a file dialog cannot select a directory
        path = path.parent
    with translate_read_errors(path):
        if path.is_dir() and not is_zarr(path):
            return _read_dicom_directory(path)
        files = [path] if path.is_dir() else list_image_files(path)
    path = files[0]
    with translate_read_errors(path):
        planes = _read_planes(files)
    return [
        source.replace(
            path=path,
            plane=plane,
            name=path.name,
            warnings=[f"{path.name}: {message}" for message in source.warnings],
        )
        for plane, source in enumerate(planes)
    ]


def _read_planes(files: Sequence[Path]) -> list[ImageSource]:
    """Select a reader for the main file, by content where possible, and import only that one."""
    path, suffix = files[0], files[0].suffix.lower()
    if not path.is_dir():
        if path.exists() and not path.is_file():
            raise CbirError(f"{path.name} is not a regular file.")
        if not (header := read_file_header(path)):
            raise CbirError(f"{path.name} is empty.")
    if path.is_dir() or (suffix in ZIP_SUFFIXES and find_zipped_zarr_root(path) is not None):
        from .readers.ome_zarr import read_zarr

        return read_zarr(path)
    if suffix in UNSUPPORTED_SUFFIXES:  # a VSI file would open as a TIFF of its label
        raise CbirError(
            f"{path.name} cannot be read: the {suffix} format is unsupported. "
            "Convert it to OME-TIFF or OME-Zarr."
        )
    if suffix == ".ome":
        raise CbirError(f"{path.name} is OME-XML without its TIFF files. Keep them beside it.")
    if suffix in _OPENSLIDE_SUFFIXES:
        return [read_vendor_slide(path)]
    # A DICOM file may also be a valid TIFF. Its extension then states which it is meant as.
    is_tiff = header.startswith(_TIFF_MAGIC)
    if is_dicom_slide(header) and not (is_tiff and suffix in (".svs", ".tif", ".tiff")):
        from .readers.dicom_slide import read_dicom_slide

        return read_dicom_slide(files)
    if is_dicom(header) and not is_dicom_slide(header):
        from .readers.dicom import read_dicom

        return read_dicom(path)
    if is_tiff:
        from .readers.tiff_dispatch import read_tiff_container

        return read_tiff_container(path)
    from .readers.raster import read_raster

    return read_raster(path)


def _read_dicom_directory(directory: Path) -> Sequence[ImageSource]:
    """Open a directory that contains one DICOM slide, or DICOM slices."""
    from .readers.dicom import read_dicom_series

    files = list_dicom_files(directory)
    slides = {list_image_files(file)[0] for file in files if is_dicom_slide(read_file_header(file))}
    if len(slides) == 1:
        return open_planes(*slides)
    if slides or not (slices := read_dicom_series(files)):
        raise CbirError(
            f"{directory.name} is a directory, and not one slide or series. Choose a file."
        )
    return [source.replace(name=directory.name) for source in slices]


def open_image(path: str | os.PathLike[str], plane: int | None = None) -> ImageSource:
    """Open an image or a slide. The pixels of a slide are decoded on demand.

    Metadata that is conflicting or implausible causes an `ImageMetadataWarning`.

    Parameters
    ----------
    path : str or path-like
        Any file of an image, a Zarr directory, or a directory of DICOM files.
    plane : int, optional
        Zero-based index among all planes of all scenes. Required if there are several.

    Returns
    -------
    ImageSource
        The image. Close it, or use it as a context manager.
    """
    if not isinstance(plane, Real | None):
        raise ArgumentError(f"plane must be an integer, got {type(plane).__name__}.")
    planes = open_planes(path)
    if (plane is None and len(planes) > 1) or (plane or 0) not in range(len(planes)):
        raise CbirError(
            f"{Path(path).name} is a stack of {len(planes)} planes. "
            f"Choose a plane from 0 to {len(planes) - 1}."
            if len(planes) > 1
            else f"{Path(path).name} has one plane, so there is no plane {plane}."
        )
    source = planes[int(plane or 0)]
    for message in source.warnings:
        warnings.warn(message, ImageMetadataWarning, skip_file_prefixes=(_PACKAGE_DIRECTORY,))
    return source


def to_image_source(image: ImageLike, mpp: float | None = None) -> ImageSource:
    """Convert an image argument to an `ImageSource`.

    Parameters
    ----------
    image : ImageLike
        A path, an `ImageSource`, an array, a pyramid or a Pillow image.
    mpp : float, optional
        Micrometres per level-0 pixel. Overrides the image's own pixel size.

    Returns
    -------
    ImageSource
        The image. If `image` is a path, the caller must close it.
    """
    if isinstance(image, ImageSource):
        source = image
    elif isinstance(image, str | os.PathLike):
        source = open_image(image)
    elif hasattr(image, "getbands"):  # as an array, a Pillow image would lose its palette
        from .readers.raster import convert_pillow_image

        source = convert_pillow_image(cast("Image", image))
    else:
        source = ImageSource.from_array(image)
    return source if mpp is None else source.replace(mpp=mpp)


@contextmanager
def open_image_source(image: ImageLike, mpp: float | None = None) -> Iterator[ImageSource]:
    """Convert an image argument for the duration of a `with` block.

    Parameters
    ----------
    image, mpp
        As for `to_image_source`.

    Yields
    ------
    ImageSource
        The image. It is closed afterwards if `image` is a path.
    """
    source = to_image_source(image, mpp)
    try:
        yield source
    finally:
        if isinstance(image, str | os.PathLike):
            source.close()
