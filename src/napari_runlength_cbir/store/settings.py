"""The settings that all signatures of a store share, and conforming an image to them."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from numbers import Real

import numpy as np

from ..errors import ArgumentError, CbirError, PixelKindError, PixelSizeError, ScaleError
from ..images.context import CT_RESOLUTION, infer_hounsfield_kind
from ..images.loader import ImageLike, to_image_source
from ..images.sample import GREY, HOUNSFIELD, RGB, Sample, get_kind_for_channel_count
from ..images.source import ImageSource
from ..limits import MAX_ENLARGEMENT
from ..search.ranker import FeatureLayout
from ..signatures.method import Signatures
from ..signatures.methods import FeatureExtractor
from ..validation import check_type
from .rows import make_damage_error, translate_decode_errors

MICROSCOPY_RESOLUTION = 1.0  # um/px
_MIN_WORKING_SIZE = 4  # An image that shrinks to fewer pixels has its mpp in another unit.


@dataclass(frozen=True)
class Settings:
    """A store's signature method, kind of pixel and working resolution.

    Attributes
    ----------
    version
        The version of the method's arithmetic.
    kind
        None while the store is empty; the first image determines it.
    resolution
        Micrometres per working pixel. Once `kind` is set, None means uncalibrated.
    """

    extractor: FeatureExtractor
    version: int
    kind: str | None = None
    resolution: float | None = None

    @classmethod
    def from_arguments(
        cls,
        method: str | None,
        parameters: Mapping[str, object] | None,
        resolution: float | None,
        defaults: Settings | None = None,
    ) -> Settings:
        """Validate a user's arguments. Those that are None are taken from `defaults`, if given."""
        parameters = {} if parameters is None else parameters
        check_type("method", "" if method is None else method, str)
        check_type("parameters", parameters, Mapping)
        resolution = validate_pixel_size(resolution, "resolution")
        values = {str(name): value for name, value in parameters.items()}
        if defaults is not None:
            resolution = resolution or defaults.resolution
            if method is None or method == defaults.extractor.name:
                method, values = defaults.extractor.name, {**defaults.extractor.parameters} | values
        extractor = FeatureExtractor.from_name(method, **values)
        settings = cls(extractor, extractor.method.version, None, resolution)
        try:
            if parameters:  # Invalid values must fail before they are stored.
                pixels = np.zeros((32, 32, 3), np.uint8)
                extractor.compute_signature(Sample(pixels, None, RGB, (0, 255)))
            return cls.from_json(settings.to_json())
        except (AttributeError, TypeError, ValueError) as error:
            raise ArgumentError(f"parameters has an invalid value: {parameters}.") from error

    @staticmethod
    @lru_cache(maxsize=16)
    def from_json(text: str) -> Settings:
        """Parse the result of `to_json`."""
        with translate_decode_errors():
            values = json.loads(text)
            extractor = FeatureExtractor(values["method"], values["parameters"])
            return Settings(
                extractor, values["method_version"], values["kind"], values["resolution"]
            )

    def to_dict(self) -> dict[str, object]:
        """Return the settings as JSON values. The keys are part of the store format."""
        return {
            "method": self.extractor.name,
            "method_version": self.version,
            "parameters": dict(self.extractor.parameters),
            "kind": self.kind,
            "resolution": self.resolution,
        }

    def to_json(self) -> str:
        """Return the text of the `settings` column."""
        return json.dumps(self.to_dict(), default=lambda numpy_value: numpy_value.tolist())

    @cached_property
    def layout(self) -> FeatureLayout:
        """The names of a signature's features, and their distance."""
        names = self.extractor.list_feature_names(self.kind or HOUNSFIELD)
        return FeatureLayout(tuple(names), self.extractor.method.distance)

    def pack_signatures(self, signatures: Signatures) -> bytes:
        """Return the stored bytes of one signature, or the concatenated bytes of several."""
        if self.version != self.extractor.method.version:
            raise CbirError("A worker has another version of the method. Install one release.")
        if not np.isfinite(signatures).all():
            raise CbirError("The pixel values are too extreme to describe. Rescale the image.")
        return self.extractor.method.pack_signatures(signatures).tobytes()

    def unpack_signatures(self, data: bytes, count: int) -> Signatures:
        """Convert `count` concatenated stored signatures to a (count, features) array."""
        method, feature_count = self.extractor.method, len(self.layout.names)
        if len(data) != count * feature_count * method.storage_dtype.itemsize:
            raise make_damage_error("a signature has the wrong length")
        packed = np.frombuffer(data, method.storage_dtype).reshape(count, feature_count)
        return method.unpack_signatures(packed)

    def describe_differences(self, other: Settings) -> str:
        """Return the differences, as "its method is zheng, not histogram", or "" if none."""
        ours, theirs = self.to_dict(), other.to_dict()
        names = ["method"] if ours["method"] != theirs["method"] else list(ours)
        return "; ".join(
            f"its {name} is {ours[name] or 'uncalibrated'}, not {theirs[name] or 'uncalibrated'}"
            for name in names
            if ours[name] != theirs[name]
        )

    def resolve_from_image(self, source: ImageSource, ignore_scale: bool) -> Settings:
        """Return the settings with `kind` and `resolution` determined by the first image."""
        if self.kind is not None:
            return self
        source = infer_hounsfield_kind(source) if self.extractor.method.context else source
        resolution = self.resolution
        if resolution is None and source.mpp is not None and not ignore_scale:
            resolution = get_default_resolution(source.kind)
        return replace(self, kind=source.kind, resolution=resolution)

    def interpret_channels(self, image: ImageLike) -> ImageLike:
        """In a store of three or four channels, treat a bare array as those and not as RGB."""
        shape: tuple[int, ...] = getattr(image, "shape", ())
        if len(shape) == 3 and self.kind == get_kind_for_channel_count(shape[2]):
            return ImageSource.from_array(to_image_source(image).levels, kind=self.kind)
        return image

    def conform_image(self, source: ImageSource, ignore_scale: bool) -> tuple[ImageSource, float]:
        """Return the image in this store's kind, and its level-0 pixels per working pixel."""
        source = self._convert_kind(source)
        if self.resolution is None:
            if source.mpp is not None and not ignore_scale:
                raise ScaleError(
                    f"The image is calibrated ({source.mpp:g} um/px), but the store is "
                    "uncalibrated. Use another store for it, calibrate this one (rebuild), or "
                    "ignore the scale (--ignore-scale)."
                )
            return source.replace(mpp=None), 1.0
        if source.mpp is None:
            raise PixelSizeError(
                f"The image has no pixel size, and the store is calibrated ({self.resolution:g} "
                "um/px). Give its micrometres per pixel (mpp=, --mpp or an mpp column)."
            )
        if source.mpp > self.resolution * MAX_ENLARGEMENT:
            raise CbirError(
                f"The image's pixel size, {source.mpp:g} um, is over {MAX_ENLARGEMENT} times the "
                f"store's {self.resolution:g} um. Check it, or use a store of coarser resolution."
            )
        scale = self.resolution / source.mpp
        if scale > MAX_ENLARGEMENT and max(source.shape) < _MIN_WORKING_SIZE * scale:
            raise CbirError(
                f"At {source.mpp:g} um/px, the image is under {_MIN_WORKING_SIZE} of the store's "
                f"{self.resolution:g} um pixels long. Give its pixel size in micrometres."
            )
        return source, scale

    def _convert_kind(self, source: ImageSource) -> ImageSource:
        source = infer_hounsfield_kind(source) if self.kind == HOUNSFIELD else source
        if source.kind == self.kind:
            return source
        if self.kind in (GREY, get_kind_for_channel_count(3)):
            with suppress(CbirError):
                return source.replace(kind=self.kind)
        raise PixelKindError(
            f"The image is {source.kind}, but the store is {self.kind}. "
            f"Use a separate store for {source.kind} images."
        )


def get_default_resolution(kind: str | None) -> float:
    """Return the working resolution, in micrometres per pixel, for a kind of pixel."""
    return CT_RESOLUTION if kind == HOUNSFIELD else MICROSCOPY_RESOLUTION


def validate_pixel_size(value: float | None, name: str = "mpp") -> float | None:
    """Return a size in micrometres per pixel as a float. None is passed through."""
    if value is None:
        return None
    if isinstance(value, bool) or not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise ArgumentError(
            f"{name} must be a positive number of micrometres per pixel, not {value!r}."
        )
    return float(value)
