"""Reading the samples that represent an image or a region in a store."""

from dataclasses import dataclass

import numpy as np

from ..concurrency import map_ordered
from ..images.context import read_context_sample
from ..images.region_sampling import read_region_samples
from ..images.regions import Region
from ..images.sample import Sample
from ..images.source import ImageSource
from ..signatures.method import Signatures
from ..signatures.methods import FeatureExtractor

DEFAULT_TILE_SIZE = 128  # working pixels
MAX_UNTILED_SIZE = 2048  # along the longer side, both in level-0 and in working pixels


@dataclass(frozen=True)
class AnatomicalContext:
    """The outlines that the ASSERT methods use on one plane: the organ, and its fissures."""

    organ: Region | None = None
    landmarks: Region | None = None

    def to_columns(self) -> dict[str, bytes | None]:
        """Return the `organ` and `landmarks` columns of the `planes` table."""
        outlines = {"organ": self.organ, "landmarks": self.landmarks}
        return {
            name: None if region is None else region.to_bytes() for name, region in outlines.items()
        }


def needs_tiles(source: ImageSource, scale: float) -> bool:
    """Return whether an image is tiled by default, at `scale` level-0 pixels per working pixel."""
    return source.is_slide or max(source.shape) > MAX_UNTILED_SIZE * min(1.0, scale)


def extract_samples(
    extractor: FeatureExtractor,
    source: ImageSource,
    region: Region | None,
    scale: float,
    window_size: int,
    context: AnatomicalContext,
) -> list[Sample]:
    """Return one sample of a region or of the whole image, or several windows of a large one."""
    if extractor.method.context and (region is not None or not needs_tiles(source, scale)):
        return [read_context_sample(source, region, scale, context.organ, context.landmarks)]
    return read_region_samples(source, region, scale, window_size)


def compute_signatures(extractor: FeatureExtractor, samples: list[Sample]) -> Signatures:
    """Return the (samples, features) signatures, computing several in parallel."""
    if len(samples) == 1:
        return extractor.compute_signature(samples[0])[None]
    return np.stack(list(map_ordered(extractor.compute_signature, samples)))
