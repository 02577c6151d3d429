"""Why a hit matched: the query and the hit as k-codes, and the parts of their distance."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ...errors import CbirError
from ...images.intensity import to_display_rgb
from ...images.sample import Sample
from ...quantization.api import coerce_to_sample, quantize
from ...signatures.run_length_distributions import RunLengthCurves, run_length_curves
from ..formatting import format_caption
from .plane_reader import PlaneReader
from .search_request import SearchResult

_MAX_BLOCKS = 12  # "zheng" has a block for each code
_MASKED_GREY = 128
_BLOCK_DESCRIPTIONS = {
    "palette": "how dark each code is",
    "colour": "the stain's hues",
    "runs": "how far one code continues",
    "patterns": "spots, corners and lines",
    "forms": "blobs, ridges and gaps",
    "edges": "how sharp the outlines are",
    "alignment": "detail along outlines (fibres) or across them (a gland's nuclei)",
    "size": "the area compared",
}


@dataclass(frozen=True, eq=False)
class SampleDescription:
    """A sample's `pixels` and `codes`, both (h, w, 3) RGB, and its run lengths."""

    title: str
    pixels: NDArray[np.uint8]
    codes: NDArray[np.uint8]
    curves: RunLengthCurves

    @classmethod
    def from_sample(cls, title: str, sample: Sample) -> Self:
        """Quantize `sample` with the default k, and describe it under `title`."""
        quantization = quantize(sample)
        pixels = to_display_rgb(sample.pixels, sample.kind, sample.value_range).copy()
        codes = quantization.codebook.colours[quantization.codes]
        if quantization.mask is not None:
            pixels[~quantization.mask] = codes[~quantization.mask] = _MASKED_GREY
        return cls(title, pixels, codes, run_length_curves(quantization))


@dataclass(frozen=True, eq=False)
class Explanation:
    """The comparison of a query with one hit.

    Attributes
    ----------
    distance_fractions
        Each block of the signature, and its fraction of the distance.
    warning
        Why the hit's thumbnail replaces its pixels, or empty.
    """

    query: SampleDescription
    hit: SampleDescription
    distance_fractions: dict[str, float]
    warning: str

    @property
    def largest_blocks(self) -> list[str]:
        """The blocks with the largest fractions, in descending order."""
        fractions = self.distance_fractions
        return sorted(fractions, key=lambda block: -fractions[block])[:_MAX_BLOCKS]

    def format_summary(self) -> str:
        """Return the status line, with a key to the names of the blocks."""
        if self.warning:
            return self.warning
        if not any(self.distance_fractions.values()):
            return "The signatures are equal."
        names = dict.fromkeys(block.split()[0] for block in self.largest_blocks)
        key = " ".join(
            f"{name.title()}: {_BLOCK_DESCRIPTIONS[name]}."
            for name in names
            if name in _BLOCK_DESCRIPTIONS
        )
        return f"Long bars are where the two differ. Click a code to see its runs alone.\n{key}"


def compute_explanation[P: PlaneReader](result: SearchResult[P], index: int) -> Explanation:
    """Compare the query of `result` with its hit at `index`. Call it in a task."""
    request, hit = result.request, result.hits[index]
    try:
        hit_sample, warning = request.store.read_sample(hit), ""
    except CbirError as error:
        hit_sample = coerce_to_sample(result.thumbnails[index])
        warning = f"{error} Its stored thumbnail is shown instead."
    suffix = " (its first region)" if len(request.regions) > 1 else ""
    hit_title = f"Hit {', '.join(format_caption(index + 1, hit))}"
    fractions = request.store.explain(request.query, hit, str(result.query_arguments["ranking"]))
    return Explanation(
        SampleDescription.from_sample(
            f"Query: {request.plane.name}{suffix}", request.read_sample()
        ),
        SampleDescription.from_sample(hit_title, hit_sample),
        fractions,
        warning,
    )
