"""Kernel ridge regression, for relevance feedback and for maps.

scikit-learn's implementation would add its import time to the first round of feedback.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .blas import limit_blas_threads
from .ranker import SearchVectors

type Points = NDArray[np.float32]


@limit_blas_threads()
def fit_kernel_regression(
    points: Points, targets: NDArray[np.number], kernel_variance: float, ridge: float = 0.1
) -> Callable[[SearchVectors], Points]:
    """Fit kernel ridge regression with a Gaussian kernel.

    Parameters
    ----------
    points
        (points, width).
    targets
        (points,) or (points, outputs).
    kernel_variance
        The kernel at distance d is exp(-d^2 / (2 `kernel_variance`)).
    ridge
        The regularisation added to the diagonal of the Gram matrix.

    Returns
    -------
    callable
        Maps (rows, width) points to predictions, which decay to 0 far from `points`.
    """
    centre, scale = points.mean(axis=0), np.float32(kernel_variance**-0.5)
    scaled_points = (points - centre) * scale
    half_squared_norms = np.square(scaled_points).sum(axis=1) / 2

    def compute_kernel(rows: SearchVectors) -> Points:
        scaled_rows = (rows - centre) * scale
        exponents = scaled_rows @ scaled_points.T
        exponents -= half_squared_norms
        exponents -= np.einsum("ij,ij->i", scaled_rows, scaled_rows)[:, None] / 2
        return np.asarray(np.exp(exponents, out=exponents))

    gram = compute_kernel(points).astype(np.float64) + ridge * np.eye(len(points))
    coefficients = np.linalg.solve(gram, targets).astype(np.float32)
    return lambda rows: compute_kernel(rows) @ coefficients
