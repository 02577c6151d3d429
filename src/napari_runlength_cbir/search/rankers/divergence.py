"""Zheng's distance: a weighted sum, over codes, of divergences between run-length distributions.

Each divergence takes the query `p` (features,), the items' `log_q` (items, features) and `weights`
(features,), and returns (items,) values.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...errors import ArgumentError, get_registry_entry
from ...signatures.method import Signatures
from ..ranker import Distances, FeatureLayout, SearchVectors
from ..whitening import Matrix

type _Weights = NDArray[np.float32]

_BATCH_SIZE = 2048  # items compared at once, which bounds the temporary arrays


def _compute_kl(p: Signatures, log_q: SearchVectors, weights: _Weights) -> Distances:
    """Return the weighted KL(p || q)."""
    return np.asarray((weights * p) @ np.log(p) - log_q @ (weights * p))


def _compute_generalized_kl(p: Signatures, log_q: SearchVectors, weights: _Weights) -> Distances:
    """Return the weighted sum of p log(p / q) + q - p."""
    # Adding q - p leaves each code's unweighted sum unchanged and makes every term non-negative,
    # so that no length weights can rank an item before an exact copy.
    return np.asarray(_compute_kl(p, log_q, weights) + (np.exp(log_q) - p) @ weights)


def _compute_symmetric_kl(p: Signatures, log_q: SearchVectors, weights: _Weights) -> Distances:
    """Return the weighted mean of KL(p || q) and KL(q || p)."""
    return np.asarray(((p - np.exp(log_q)) * (np.log(p) - log_q)) @ weights / 2)


def _compute_jensen_shannon(p: Signatures, log_q: SearchVectors, weights: _Weights) -> Distances:
    """Return the weighted Jensen-Shannon divergence."""
    q = np.exp(log_q)
    log_mixture = np.log((p + q) / 2)
    return np.asarray((p * (np.log(p) - log_mixture) + q * (log_q - log_mixture)) @ weights / 2)


DIVERGENCES = {
    "kl": _compute_kl,
    "symmetric": _compute_symmetric_kl,
    "jensen-shannon": _compute_jensen_shannon,
}


@dataclass(frozen=True, eq=False)
class DivergenceRanker:
    """A ranker whose search vectors are the logarithms of the signatures.

    Attributes
    ----------
    divergence_function
        One of the divergences of this module.
    weights
        (features,) weight of each code and run length.
    """

    divergence_function: Callable[[Signatures, SearchVectors, _Weights], Distances]
    weights: _Weights

    @classmethod
    def from_layout(
        cls,
        layout: FeatureLayout,
        divergence: str = "kl",
        code_weights: ArrayLike | None = None,
        group_weights: Mapping[Sequence[int] | int, float] | None = None,
        length_weights: ArrayLike | None = None,
    ) -> Self:
        """Validate the options, and build the distance of Zheng's section 5.4.2c.

        Parameters
        ----------
        layout
            One block per code.
        divergence
            "kl", "symmetric" (the mean of both directions) or "jensen-shannon".
        code_weights
            One weight per code, dark to light. The default is 1 for each.
        group_weights
            A factor for each group of codes, such as ``{(0, 1, 2): 2.0}``.
        length_weights
            One weight per run length, from 1.

        Returns
        -------
        DivergenceRanker
            A ranker that needs no fitting.
        """
        function = get_registry_entry(DIVERGENCES, divergence, "divergence")
        if function is _compute_kl and length_weights is not None:
            function = _compute_generalized_kl
        k = len(layout.blocks)
        weight_by_code = _coerce_to_weights(code_weights, k, "code_weights")
        if not isinstance(group_weights, Mapping | None):
            raise ArgumentError(
                "group_weights must map each group of codes to a factor, such as {(0, 1): 2.0}, "
                f"got {type(group_weights).__name__}."
            )
        for group, factor in (group_weights or {}).items():
            codes = group if isinstance(group, Iterable) else [group]
            if not all(code in range(k) for code in codes):
                raise ArgumentError(
                    f"group_weights names {group!r}, but the codes are 0 to {k - 1}."
                )
            name = f"group_weights[{group!r}]"
            weight_by_code[list(map(int, codes))] *= _coerce_to_weights([factor], 1, name)
        max_length = len(layout.names) // k
        weight_by_length = _coerce_to_weights(length_weights, max_length, "length_weights")
        return cls(function, np.outer(weight_by_code, weight_by_length).ravel())

    def embed_signatures(self, signatures: Signatures) -> NDArray[np.float32]:
        """Return the logarithms of `signatures`, so that KL to many items is one matrix product."""
        return np.log(signatures)

    def compute_distances(self, query: Signatures, vectors: SearchVectors) -> Distances:
        """Return the (items,) divergences of `vectors` from the mean of the `query` windows."""
        p = query.mean(axis=0)
        out = np.empty(len(vectors), np.float32)
        for start in range(0, len(vectors), _BATCH_SIZE):
            rows = slice(start, start + _BATCH_SIZE)
            out[rows] = self.divergence_function(p, vectors[rows], self.weights)
        return np.maximum(out, 0, out=out)

    def to_arrays(self) -> dict[str, Matrix]:
        """Return an empty mapping: this ranker has no fitted parameters."""
        return {}


def _coerce_to_weights(values: ArrayLike | None, count: int, parameter_name: str) -> _Weights:
    """Validate `values` as (count,) non-negative weights. None means all 1."""
    try:
        weights = np.ones(count, np.float32) if values is None else np.array(values, np.float32)
    except TypeError, ValueError:
        weights = np.empty(0, np.float32)
    if weights.shape != (count,) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ArgumentError(f"{parameter_name} must be {count} finite, non-negative number(s).")
    return weights
