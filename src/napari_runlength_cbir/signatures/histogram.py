"""The baseline signature: a colour histogram, which has no spatial information."""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from ..images.intensity import normalize_to_unit_range
from ..images.sample import RGB, Sample, get_channel_count
from .method import Method, Signatures

JOINT_BINS = 8  # per channel of the joint RGB histogram
CHANNEL_BINS = 64  # per channel, for every other pixel kind
_CHUNK_SIZE = 65_536  # pixels binned at once, which bounds the temporary arrays


def compute_signature(sample: Sample) -> Signatures:
    """Return the square root of each bin's fraction of the pixels of `sample`: a unit vector."""
    channels = sample.pixels.shape[2]
    rows = sample.pixels.reshape(-1, channels)
    if sample.mask is not None:
        rows = rows.compress(sample.mask.ravel(), axis=0)
    counts = np.zeros(JOINT_BINS**3 if sample.kind == RGB else CHANNEL_BINS * channels)
    for start in range(0, len(rows), _CHUNK_SIZE):
        intensities = normalize_to_unit_range(rows[start : start + _CHUNK_SIZE], sample.value_range)
        if sample.kind == RGB:
            red, green, blue = _compute_bin_indices(intensities, JOINT_BINS).T
            bins = (red * JOINT_BINS + green) * JOINT_BINS + blue
        else:
            channel_offsets = CHANNEL_BINS * np.arange(channels, dtype=np.int16)
            bins = _compute_bin_indices(intensities, CHANNEL_BINS) + channel_offsets
        counts += np.bincount(bins.ravel(), minlength=len(counts))
    return np.asarray(np.sqrt(counts / counts.sum()), np.float32)


def list_feature_names(kind: str) -> list[str]:
    """Return the bin names for the pixel kind `kind`: one block for RGB, else one per channel."""
    if kind == RGB:
        return [f"colour/R{r} G{g} B{b}" for r, g, b in product(range(JOINT_BINS), repeat=3)]
    bins = product(range(get_channel_count(kind)), range(CHANNEL_BINS))
    return [f"channel {channel}/bin {index}" for channel, index in bins]


def _compute_bin_indices(intensities: NDArray[np.float32], bin_count: int) -> NDArray[np.int16]:
    """Map `intensities` in 0..1 to `bin_count` bins of equal width."""
    return np.minimum(intensities * bin_count, bin_count - 1).astype(np.int16)


METHOD = Method(
    version=1, sign=compute_signature, features=list_feature_names, distance="hellinger"
)
