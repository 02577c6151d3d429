"""Recognition of files, and the sets of files that form one image."""

import configparser
import os
import zipfile
from pathlib import Path, PurePosixPath

from .ome_xml import OmeDocument, read_ome_xml

ZARR_METADATA_FILES = (".zgroup", ".zarray", ".zattrs", "zarr.json")
ZIP_SUFFIXES = (".zip", ".ozx")

_MAX_LISTED_ZARR_FILES = 1024  # approximate
_DICOM_SUFFIXES = ("", ".dcm", ".dicom", ".ima")
_DICOM_SLIDE_UID = b"1.2.840.10008.5.1.4.1.1.77.1.6"  # VL Whole Slide Microscopy Image Storage


def read_file_header(path: Path) -> bytes:
    """Return enough leading bytes of the file at `path` to identify its format."""
    with path.open("rb") as file:
        return file.read(512)


def is_dicom(header: bytes) -> bool:
    """Return whether `header`, from `read_file_header`, starts a DICOM file."""
    return header[128:132] == b"DICM"


def is_dicom_slide(header: bytes) -> bool:
    """Return whether `header`, from `read_file_header`, starts a file of a DICOM slide."""
    return is_dicom(header) and _DICOM_SLIDE_UID in header


def may_be_dicom(path: Path) -> bool:
    """Return whether `path` is named like a DICOM file, which may end in nothing or in a UID."""
    has_suffix = path.suffix.lower() in _DICOM_SUFFIXES or path.suffix[1:].isdigit()
    return has_suffix and not path.name.startswith(".") and path.name.upper() != "DICOMDIR"


def list_dicom_files(directory: Path) -> list[Path]:
    """Return the DICOM files directly in `directory`, sorted by name."""
    files = [path for path in sorted(directory.iterdir()) if may_be_dicom(path) and path.is_file()]
    return [path for path in files if is_dicom(read_file_header(path))]


def is_zarr(directory: Path) -> bool:
    """Return whether `directory` is the root of a Zarr hierarchy."""
    return any((directory / name).is_file() for name in ZARR_METADATA_FILES)


def find_zipped_zarr_root(path: Path) -> str | None:
    """Find the Zarr hierarchy in a ZIP archive.

    Parameters
    ----------
    path : Path
        The archive.

    Returns
    -------
    str or None
        The directory of its root within the archive ("" at the top), or None if there is none.
    """
    with zipfile.ZipFile(path) as archive:
        entries = [PurePosixPath(n) for n in archive.namelist() if n.endswith(ZARR_METADATA_FILES)]
    directories = {entry.parent.parts for entry in entries if entry.name in ZARR_METADATA_FILES}
    if not directories:
        return None
    root = min(directories, key=len)
    if any(directory[: len(root)] != root for directory in directories):
        raise NotImplementedError("a ZIP archive of several Zarr images")
    return "/".join(root)


def list_image_files(path: Path) -> list[Path]:
    """List the files of the image that a path belongs to.

    Stores compute their digests over this list, so its order must not change.

    Parameters
    ----------
    path : Path
        Any file of the image, or a Zarr directory.

    Returns
    -------
    list of Path
        The main file first. For Zarr, the metadata and an even sample of the chunks.
    """
    name = path.name.lower()
    if path.is_dir():
        return [path, *_sample_zarr_files(path, _MAX_LISTED_ZARR_FILES)]
    if name.endswith(".mrxs"):
        return [path, *sorted(path.with_suffix("").glob("*"))]
    if name.endswith((".vms", ".vmu")):
        return [path, *_list_hamamatsu_files(path)]
    if ".ome.tif" in name or ".ome.bt" in name or name.endswith(".ome"):
        return _list_ome_files(path)
    if may_be_dicom(path) and is_dicom_slide(read_file_header(path)):
        from .dicom_series import list_slide_files

        return list_slide_files(path, filter(may_be_dicom, path.parent.iterdir()))
    return [path]


def _sample_zarr_files(directory: Path, max_count: int) -> list[Path]:
    """List the metadata files and an even sample of about `max_count` chunks."""
    names = sorted(os.listdir(directory))  # noqa: PTH208 (most names never become paths)
    chunks = [name for name in names if name not in ZARR_METADATA_FILES]
    sampled = [directory / name for name in chunks[:: 1 + (len(chunks) - 1) // max_count or 1]]
    files = [directory / name for name in names if name in ZARR_METADATA_FILES]
    for path in sampled:
        files += _sample_zarr_files(path, max_count // len(sampled)) if path.is_dir() else [path]
    return files


def _list_hamamatsu_files(path: Path) -> list[Path]:
    """List the files that a VMS or VMU index names, including the macro photograph."""
    index = configparser.ConfigParser(interpolation=None, strict=False)
    index.read(path, encoding="latin-1")
    values = {value for section in index.values() for value in section.values()}
    return sorted(file for file in path.parent.iterdir() if file.name in values)


def _list_ome_files(path: Path) -> list[Path]:
    """List the TIFF files of an OME-TIFF, followed by any companion file."""
    if not (xml := read_ome_xml(path)):
        return [path]
    document = OmeDocument(xml, path)
    files = document.list_files()
    companion = path if path.suffix.lower() == ".ome" else document.metadata_path
    if companion and companion not in files and companion.is_file():
        files.append(companion)
    return files if path in files else [path]  # a renamed file still lists its old name
