"""Zheng's signature (2005): the run-length distribution of each k-code."""

from dataclasses import replace

import numpy as np

from ..errors import ArgumentError
from ..images.sample import Sample
from ..limits import MAX_RUN_LENGTH, check_count
from ..quantization.api import quantize
from ..quantization.codebook import check_k
from ..quantization.color_spaces import get_colour_space
from .method import Method, Signatures
from .run_lengths import run_lengths


def compute_signature(
    sample: Sample, *, k: int, max_length: int, angle: int, colour_space: str, tissue_only: bool
) -> Signatures:
    """Quantize a sample, and compute the run-length distribution of each code.

    Parameters
    ----------
    sample
        The pixels to describe.
    k, colour_space
        As for `quantize`.
    max_length, angle
        As for `run_lengths`.
    tissue_only
        Exclude the slide background, unless the sample has no tissue.

    Returns
    -------
    numpy.ndarray
        (k * max_length,) concatenated distributions, darkest code first.
    """
    if isinstance(tissue_only, np.ndarray) and tissue_only.size != 1:
        raise ArgumentError("tissue_only must be True or False, got an array. Pass it as mask.")
    if tissue_only:
        sample = _restrict_to_tissue(sample)
    quantization = quantize(sample, k, colour_space=colour_space)
    # A pseudocount of 0.5 per bin keeps the KL divergence finite.
    counts = run_lengths(quantization.codes, k, max_length, angle, quantization.mask) + 0.5
    return np.asarray(counts / counts.sum(axis=1, keepdims=True), np.float32).ravel()


def list_feature_names(
    kind: str, *, k: int, max_length: int, colour_space: str, **_: object
) -> list[str]:
    """Validate the parameters for the pixel kind `kind`, and return one block of names per code."""
    check_k(k)
    check_count("max_length", max_length, MAX_RUN_LENGTH)
    get_colour_space(colour_space, kind)
    return [f"code {code}/length {n}" for code in range(k) for n in range(1, max_length + 1)]


def _restrict_to_tissue(sample: Sample) -> Sample:
    """Remove the background from the mask of `sample`, unless no pixel would remain."""
    from ..images.tissue_mask import compute_tissue_mask

    tissue_mask = compute_tissue_mask(sample)
    if sample.mask is not None:
        tissue_mask = tissue_mask & sample.mask
    return replace(sample, mask=tissue_mask) if tissue_mask.any() else sample


METHOD = Method(
    version=1,
    sign=compute_signature,
    features=list_feature_names,
    distance="kl",
    parameters={"k": 16, "max_length": 40, "angle": 0, "colour_space": "rgb", "tissue_only": False},
)
