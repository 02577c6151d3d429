"""The data of a segmenter, and its file: a ZIP archive of a JSON header and NumPy arrays."""

import zipfile
import zlib
from dataclasses import dataclass, fields
from hashlib import sha256
from io import BytesIO
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from ..errors import CbirError
from ..file_output import StrPath, write_atomically
from ..images.sample import RGB, get_channel_count
from ..limits import MAX_CLASS_COUNT, check_limit
from ..validation import coerce_path
from .feature_map import POOLING_SIGMAS, FeatureEncoder
from .feature_space import REFERENCE_EXTENT
from .pixel_features import COLOR_CODE_COUNT, MAX_DIFFERENTIATED_PLANES, SCALE_COUNT, Codebooks
from .resolution import MAX_TEXTURE_SCALE
from .strokes import SegmentClass
from .texture_kernels import DERIVATIVE_COUNT
from .transfer import TransferModel

SEGMENTER_SUFFIX = ".segmenter"
FORMAT_VERSION = 2
MAX_SEGMENTER_BYTES = 32_000_000
_FORMAT_NAME = "napari-runlength-cbir segmenter"
_HEADER_NAME = "segmenter.json"

type _Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class SegmenterData:
    """Everything that a segmenter file holds.

    Attributes
    ----------
    classes
        The classes, by ascending value.
    kind
        The kind of pixel, as `ImageSource.kind`.
    resolution
        Micrometres per working pixel, or None if the training images were uncalibrated.
    downsample
        Level-0 pixels per working pixel of the first training image. It applies if `resolution`
        is None.
    texture_scale
        The factor on the radii over which features are pooled.
    labels_background
        Whether a class was annotated on a slide's background, which is then classified too.
    stroke_extent
        The typical diagonal of the training strokes, in cells.
    encoder, model
        The learned arrays.
    """

    classes: tuple[SegmentClass, ...]
    kind: str
    resolution: float | None
    downsample: float
    texture_scale: float
    labels_background: bool
    stroke_extent: float
    encoder: FeatureEncoder
    model: TransferModel

    def __repr__(self) -> str:
        names = ", ".join(segment_class.name for segment_class in self.classes)
        return f"<{type(self).__name__} of {self.kind} pixels: {names}>"


class _Version(msgspec.Struct):
    format: str
    version: int


class _Header(_Version):
    classes: Annotated[tuple[SegmentClass, ...], msgspec.Meta(max_length=MAX_CLASS_COUNT)]
    kind: str
    resolution: Annotated[float, msgspec.Meta(gt=0)] | None
    downsample: Annotated[float, msgspec.Meta(gt=0)]
    texture_scale: Annotated[float, msgspec.Meta(ge=0.25, le=MAX_TEXTURE_SCALE)]
    labels_background: bool
    stroke_extent: Annotated[float, msgspec.Meta(ge=0)] = REFERENCE_EXTENT  # not in format 1


_SETTING_NAMES = _Header.__struct_fields__[2:]


def _serialize_members(data: SegmenterData) -> dict[str, bytes]:
    header = _Header(_FORMAT_NAME, FORMAT_VERSION, *(getattr(data, n) for n in _SETTING_NAMES))
    members = {_HEADER_NAME: msgspec.json.format(msgspec.json.encode(header))}
    arrays = vars(data.encoder.codebooks) | {"projection": data.encoder.projection}
    for name, array in (arrays | vars(data.model)).items():
        buffer = BytesIO()
        np.save(buffer, np.ascontiguousarray(array, "<u1" if name == "labels" else "<f4"))
        members[f"{name}.npy"] = buffer.getvalue()
    return members


def compute_segmenter_digest(data: SegmenterData) -> str:
    """Return a hexadecimal hash of a segmenter's content."""
    return sha256(b"".join(_serialize_members(data).values())).hexdigest()


def write_segmenter_file(data: SegmenterData, path: StrPath, overwrite: bool) -> None:
    """Write `data` to `path` atomically. Equal data give equal bytes."""
    with (
        write_atomically(coerce_path("path", path), overwrite) as temporary_path,
        zipfile.ZipFile(temporary_path, "w") as archive,
    ):
        for name, content in _serialize_members(data).items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def read_segmenter_file(path: StrPath) -> SegmenterData:
    """Read and validate the segmenter file at `path`."""
    path = coerce_path("path", path)
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            check_limit(size, MAX_SEGMENTER_BYTES, f"bytes in the segmenter {path.name}")
            members = {name: archive.read(name) for name in archive.namelist()}
        version = msgspec.json.decode(members[_HEADER_NAME], type=_Version)
        if version.format == _FORMAT_NAME and version.version > FORMAT_VERSION:
            raise CbirError(
                f"{path.name} has segmenter format {version.version}, and this release reads up "
                f"to {FORMAT_VERSION}. Upgrade napari-runlength-cbir."
            )
        header = msgspec.json.decode(members.pop(_HEADER_NAME), type=_Header)
        arrays = {
            name.removesuffix(".npy"): np.lib.format.read_array(BytesIO(content))
            for name, content in members.items()
        }
        return _build_data(header, arrays)
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise CbirError(f"Cannot read the segmenter {path}: {error.strerror}.") from error
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        LookupError,
        MemoryError,
        OSError,
        RuntimeError,
        ValueError,
    ) as error:
        raise CbirError(
            f"{path.name} is damaged, or is not a segmenter file ({error}). "
            "Restore it from a copy, or train it again."
        ) from error


def _build_data(header: _Header, arrays: _Arrays) -> SegmenterData:
    """Check the arrays against the header, as the kernels check no bounds."""
    channels = get_channel_count(header.kind)
    planes = channels + (header.kind != RGB and channels > 1)
    class_count = len(header.classes)
    image_count, example_count = arrays["offsets"].shape[0], arrays["labels"].shape[0]
    scale_count, code_count, response_count = arrays["textures"].shape
    differentiated_count, remainder = divmod(response_count - planes, DERIVATIVE_COUNT)
    is_supported = 0 < differentiated_count <= min(planes, MAX_DIFFERENTIATED_PLANES)
    if remainder or not is_supported or scale_count > SCALE_COUNT or code_count > 255:
        raise ValueError(f"textures has the unsupported shape {arrays['textures'].shape}")
    block_sizes = Codebooks(*(arrays[field.name] for field in fields(Codebooks))).block_sizes
    feature_count = arrays["projection"].shape[1]
    width = len(POOLING_SIGMAS) * feature_count
    shapes = {
        "colors": (COLOR_CODE_COUNT, planes),
        "tone_edges": (SCALE_COUNT, 3),
        "response_scales": (scale_count, response_count),
        "textures": (scale_count, code_count, response_count),
        "projection": (sum(block_sizes), feature_count),
        "color_means": (image_count, channels),
        "color_covariances": (image_count, channels, channels),
        "offsets": (image_count, width),
        "context_mean": (width,),
        "metric": (width, width),
        "examples": (example_count, width),
        "labels": (example_count,),
        "weights": (example_count, class_count),
        "references": (arrays["references"].shape[0], width),
        "reference_scale": (width,),
    }
    values: _Arrays = {}
    for name, shape in shapes.items():
        array = arrays[name]
        is_valid = array.shape == shape and array.size and array.dtype.kind in "uf"
        if not (is_valid and np.isfinite(array).all()):
            raise ValueError(f"{name} must hold finite numbers of shape {shape}")
        values[name] = np.ascontiguousarray(array, np.intp if name == "labels" else np.float32)
    class_values = [segment_class.value for segment_class in header.classes]
    if (
        header.format != _FORMAT_NAME
        or class_count < 2
        or class_values != sorted(set(class_values) - {0})
        or class_values[0] < 0
        or set(values["labels"].tolist()) != set(range(class_count))
    ):
        raise ValueError("the header does not match the examples")
    codebooks = Codebooks(*(values[field.name] for field in fields(Codebooks)))
    model = TransferModel(*(values[field.name] for field in fields(TransferModel)))
    settings = {name: getattr(header, name) for name in _SETTING_NAMES}
    encoder = FeatureEncoder(codebooks, values["projection"])
    return SegmenterData(**settings, encoder=encoder, model=model)
