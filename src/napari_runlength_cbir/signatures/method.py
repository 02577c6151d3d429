"""The declaration of a signature method."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

type Signatures = NDArray[np.float32]
"""(features,) for one sample, or (items, features)."""

SIZE_FEATURE, SIZE_OCTAVES = "size/area", 32
"""This feature is log2(pixel count) / 32. A learned metric estimates the others' noise from it."""

type DistanceName = Literal["kl", "hellinger", "learned", "standardized"]


@dataclass(frozen=True)
class Method:
    """A function from a `Sample` to a feature vector, with its metadata.

    Attributes
    ----------
    version
        Incremented whenever the arithmetic changes, so that old and new vectors never mix.
    sign
        `sign(sample, **parameters)` returns a finite (features,) vector.
    features
        `features(kind, **parameters)` returns the name of each feature, as "block/name". The
        features of a block are adjacent; distances are weighted and explained by block.
    distance
        "kl": each block is a probability distribution. "hellinger": square roots of proportions.
        "learned": a metric learned from the store. "standardized": features in different units.
    parameters
        The default of each parameter, as a JSON value.
    compact
        True if the features lie in 0..1 and 8 bits of precision suffice.
    context
        True if a region's sample must include its surroundings, the organ and the landmarks.
    sign_windows
        Optional. `sign_windows(patch, corners, shape, **parameters)` returns what `sign` would for
        each window of a sample without a mask, but faster.
    """

    version: int
    sign: Callable[..., Signatures]
    features: Callable[..., list[str]]
    distance: DistanceName
    parameters: Mapping[str, object] = field(default_factory=dict)
    compact: bool = False
    context: bool = False
    sign_windows: Callable[..., Signatures] | None = None

    @property
    def storage_dtype(self) -> np.dtype[np.number]:
        """The dtype of a stored feature."""
        return np.dtype("u1" if self.compact else "<f4")

    def pack_signatures(self, signatures: Signatures) -> NDArray[np.number]:
        """Convert (..., features) `signatures` to `storage_dtype`."""
        values = np.rint(signatures * 255) if self.compact else signatures
        return values.astype(self.storage_dtype)

    def unpack_signatures(self, packed: NDArray[np.number]) -> Signatures:
        """Convert (..., features) `packed` values from `storage_dtype` to float32 signatures."""
        return np.asarray(np.divide(packed, 255 if self.compact else 1, dtype=np.float32))
