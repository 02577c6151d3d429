"""Run-length distributions for plotting, with those expected of shuffled pixels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..file_output import StrPath, write_csv
from ..quantization.codebook import Quantization, check_quantization
from .run_lengths import RunCounts, run_lengths

type Float64Array = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class RunLengthCurves:
    """The run-length distribution of each code.

    Attributes
    ----------
    counts
        (k, max_length), as returned by `run_lengths`.
    colours
        (k, 3) 8-bit RGB colour of each code.
    shares
        (k,) fraction of the pixels that has each code.
    """

    counts: RunCounts
    colours: NDArray[np.uint8]
    shares: Float64Array

    @property
    def lengths(self) -> NDArray[np.intp]:
        """The run length of each column, from 1. The last column includes all longer runs."""
        return np.arange(1, self.counts.shape[1] + 1)

    def distribution(self, weighted: bool = False) -> Float64Array:
        """Compute the observed probability of each run length.

        Parameters
        ----------
        weighted
            Multiply each probability by its length to emphasise long runs (Zheng's Figure 6.5).

        Returns
        -------
        numpy.ndarray
            (k, max_length). The row of a code without runs is zero.
        """
        run_totals = np.maximum(1, self.counts.sum(axis=1, keepdims=True))
        probability: Float64Array = self.counts / run_totals
        return probability * self.lengths if weighted else probability

    def random(self, weighted: bool = False) -> Float64Array:
        """Compute the geometric distribution that the same pixels would have if shuffled.

        Parameters
        ----------
        weighted
            As for `distribution`.

        Returns
        -------
        numpy.ndarray
            (k, max_length). The row of an unused code is zero.
        """
        fractions = self.shares[:, None]
        probability = fractions ** (self.lengths - 1) * (fractions > 0)
        probability[:, :-1] *= 1 - fractions
        return probability * self.lengths if weighted else probability

    def to_csv(self, path: StrPath, overwrite: bool = False) -> None:
        """Write a CSV file with one row per code and run length.

        Parameters
        ----------
        path
            The output file.
        overwrite
            Replace an existing file instead of raising `CbirError`.
        """
        columns = {
            "runs": self.counts,
            "probability": self.distribution(),
            "random": self.random(),
            "weighted": self.distribution(weighted=True),
            "weighted_random": self.random(weighted=True),
        }
        rows = (
            [
                code,
                f"#{self.colours[code].tobytes().hex()}",
                self.shares[code],
                column + 1,
                *(values[code, column] for values in columns.values()),
            ]
            for code, column in np.ndindex(self.counts.shape)
        )
        write_csv(path, ["code", "colour", "share", "length", *columns], rows, overwrite)


def run_length_curves(
    quantization: Quantization, angle: int = 0, max_length: int = 40
) -> RunLengthCurves:
    """Count the runs of a quantized image, inside its mask.

    Parameters
    ----------
    quantization
        The result of `quantize`.
    angle, max_length
        As for `run_lengths`.

    Returns
    -------
    RunLengthCurves
        The counts, with their observed and expected distributions.
    """
    check_quantization(quantization)
    codebook = quantization.codebook
    counts = run_lengths(quantization.codes, codebook.k, max_length, angle, quantization.mask)
    return RunLengthCurves(counts, codebook.colours, quantization.shares)
