"""Deterministic k-means with a local search that escapes local minima.

Lloyd iterations alone often converge several per cent above the best error. The points are
therefore binned into a few thousand weighted grid cells, on which an iteration is cheap, and the
time saved is spent on split-merge rounds ("breathing k-means"): add centroids where the error is
largest, merge as many where that costs least, and accept the result if its error is lower.

The kernels here and in `assignment` receive their buffers as arguments. Allocating inside them
would add a third to the compilation time that precedes the first preview.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from ..jit import kernel, subroutine
from .assignment import Float32Array, find_nearest_centroids
from .simd import LANES, compare_bytes

type Float64Array = NDArray[np.float64]

_OVER_RELAXATION = 0.8  # moving a centroid this far past its cluster mean about halves the steps
_SPLIT_COUNTS = (4, 3, 2, 5, 1, 3, 2, 1)  # centroids added and merged in each round, per 16 codes
_SPLIT_MERGE_BUDGET = 1_000_000  # rounds x cells x (k + 16) x channels


def fit_kmeans(points: Float32Array, k: int) -> Float32Array:
    """Cluster points by k-means.

    Parameters
    ----------
    points
        (n, channels), with more than `k` distinct rows. Every prefix must be a uniform sample.
    k
        The number of clusters, at most 255.

    Returns
    -------
    numpy.ndarray
        (k, channels) centroids, in no particular order.
    """
    centroids, error = fit_by_splitting(points[: 64 * k], k)
    cells = _WeightedPoints(_bin_adaptively(points, k, error**0.5))
    centroids, error = cells.refine_centroids(centroids, 8)
    for splits_per_16 in _SPLIT_COUNTS[: _SPLIT_MERGE_BUDGET // (cells.planes.size * (k + 16))]:
        split_count = min(-(-splits_per_16 * k // 16), 256 - k)
        expanded, _ = cells.refine_centroids(cells.split_clusters(centroids, split_count), 8)
        merged = _merge_clusters(expanded, cells.cluster_weights, k)
        candidate, candidate_error = cells.refine_centroids(merged, 8)
        if candidate_error < error:
            centroids, error = candidate, candidate_error
    return cells.refine_centroids(centroids, 12)[0]


def fit_by_splitting(points: Float32Array, k: int) -> tuple[Float32Array, float]:
    """Return `k` centroids of `points` and their MSE, by splitting the clusters of largest error.

    This is the first third of the work of `fit_kmeans`, and takes the same arguments.
    """
    weighted = _WeightedPoints(np.column_stack([points, np.ones(len(points))]))
    centroids, error = weighted.refine_centroids(points[:1].copy(), 1)
    while len(centroids) < k:
        split_count = min((len(centroids) + 1) // 2, k - len(centroids))
        centroids = weighted.split_clusters(centroids, split_count)
        centroids, error = weighted.refine_centroids(centroids, 4)
    return centroids, error


def _bin_adaptively(points: Float32Array, k: int, rms_error: float) -> Float64Array:
    """Bin `points` on a grid that is fine enough for each of `k` clusters to span many cells."""
    # With fewer channels, a cluster spans fewer cells of one size.
    cell_size = rms_error * min(points.shape[1], 6) / 6 or 1e-7 * float(np.abs(points).max())
    for _ in range(3):
        if len(_bin_points(points[:4096], cell_size)) >= min(38 * k, 2048):
            break
        cell_size /= 2
    return _bin_points(points, cell_size)


class _WeightedPoints:
    """Points to cluster. Each row of `sums` is a point times its weight, then that weight."""

    def __init__(self, sums: Float64Array) -> None:
        self.sums = np.ascontiguousarray(sums)
        padded_count = -(-len(sums) // LANES) * LANES
        self.planes = np.zeros((sums.shape[1] - 1, padded_count), np.float32)
        self.planes[:, : len(sums)] = sums.T[:-1] / sums[:, -1]
        self.codes = np.empty(padded_count, np.uint8)
        self.squared_distances = np.empty(padded_count, np.float32)

    def refine_centroids(
        self, centroids: Float32Array, step_count: int
    ) -> tuple[Float32Array, float]:
        """Update `centroids` in place by Lloyd iterations, and return them with their MSE."""
        totals = np.zeros((len(centroids) + 1, self.sums.shape[1]))
        buffers = self.codes, np.zeros(len(self.codes), np.uint8), self.squared_distances
        error = _run_lloyd(self.sums, self.planes, centroids, step_count, *buffers, totals)
        self.cluster_weights = totals[:-1, -1].copy()
        return centroids, error

    def split_clusters(self, centroids: Float32Array, split_count: int) -> Float32Array:
        """Return `centroids` plus one in each of the `split_count` clusters of largest error."""
        expanded = np.concatenate([centroids, centroids[:split_count]])
        find_nearest_centroids(self.planes, centroids, self.codes, self.squared_distances)
        buffers = np.zeros((3, len(centroids)))
        _initialize_new_centroids(
            self.sums, self.planes, expanded, self.codes, self.squared_distances, *buffers
        )
        return expanded


def _bin_points(points: Float32Array, cell_size: float) -> Float64Array:
    """Return the (cells, channels + 1) sum and count of the points in each occupied grid cell."""
    count = min(len(points), 2**16 - 1)  # linear probing needs one free slot
    sums, keys = np.empty((count, points.shape[1] + 1)), np.empty(count, np.uint64)
    slots = np.zeros(2**16, np.uint16)  # a hash table of 1-based cell indices
    return sums[: _accumulate_cells(points, 1 / cell_size, slots, keys, sums)]


@kernel()
def _accumulate_cells(
    points: Float32Array,
    scale: float,
    slots: NDArray[np.uint16],
    keys: NDArray[np.uint64],
    sums: Float64Array,
) -> int:
    """Add each point to the row of `sums` for its grid cell, and return the cell count."""
    if points.shape[1] == 3:  # A constant count lets LLVM unroll the channel loops.
        return _accumulate_channels(points, 3, scale, slots, keys, sums)
    return _accumulate_channels(points, points.shape[1], scale, slots, keys, sums)


@subroutine(forceinline=True)
def _accumulate_channels(
    points: Float32Array,
    channels: int,
    scale: float,
    slots: NDArray[np.uint16],
    keys: NDArray[np.uint64],
    sums: Float64Array,
) -> int:
    """Implement `_accumulate_cells`."""
    cell_count = 0
    for i in range(len(keys)):
        key = np.uint64(0)
        for c in range(channels):
            key += np.uint64(np.int64(np.floor(points[i, c] * scale)))
            key *= np.uint64(0x9E3779B97F4A7C15)
        slot = np.uint16(key >> np.uint64(48))
        while slots[slot] and keys[np.uintp(slots[slot] - 1)] != key:
            slot = np.uint16(slot + 1)
        if not slots[slot]:
            keys[cell_count] = key
            for c in range(channels + 1):
                sums[cell_count, c] = 0
            cell_count += 1
            slots[slot] = cell_count
        cell = np.uintp(slots[slot] - 1)
        for c in range(channels):
            sums[cell, c] += points[i, c]
        sums[cell, channels] += 1
    return cell_count


@kernel()
def _run_lloyd(
    sums: Float64Array,
    planes: Float32Array,
    centroids: Float32Array,
    step_count: int,
    codes: NDArray[np.uint8],
    previous_codes: NDArray[np.uint8],
    squared_distances: Float32Array,
    totals: Float64Array,
) -> float:
    """Run Lloyd iterations and return the MSE. Row k of `totals` stands for "unassigned"."""
    k, channels = centroids.shape
    count = len(sums)
    for step in range(step_count):
        find_nearest_centroids(planes, centroids, codes, squared_distances)
        for offset in range(0, count, LANES):
            # After the first step few points change cluster, and only those are visited.
            changed_bits = compare_bytes(codes, offset, previous_codes, offset) if step else -1
            if count - offset < LANES:
                changed_bits &= (1 << (count - offset)) - 1
            while changed_bits:
                point = np.uintp(offset + trailing_zeros(changed_bits))
                changed_bits &= changed_bits - 1
                old_code, new_code = previous_codes[point] if step else k, codes[point]
                previous_codes[point] = new_code
                for c in range(channels + 1):
                    totals[np.uintp(old_code), c] -= sums[point, c]
                    totals[new_code, c] += sums[point, c]
        relaxation = _OVER_RELAXATION if step < step_count - 1 else 0.0
        for j in range(k):
            if totals[j, channels]:
                for c in range(channels):
                    mean = totals[j, c] / totals[j, channels]
                    centroids[j, c] = mean + relaxation * (mean - centroids[j, c])
            else:  # An empty cluster is reseeded at the point with the largest error.
                furthest = 0
                for i in range(count):
                    if squared_distances[i] > squared_distances[furthest]:
                        furthest = i
                squared_distances[furthest] = 0
                for c in range(channels):
                    centroids[j, c] = planes[c, furthest]
    find_nearest_centroids(planes, centroids, codes, squared_distances)
    error = 0.0
    for i in range(count):
        error += squared_distances[i] * sums[i, channels]
    return float(error / -totals[k, channels])


@kernel()
def _initialize_new_centroids(
    sums: Float64Array,
    planes: Float32Array,
    centroids: Float32Array,
    codes: NDArray[np.uint8],
    squared_distances: Float32Array,
    cluster_errors: Float64Array,
    squared_radii: Float64Array,
    furthest_indices: Float64Array,
) -> None:
    """Set each centroid past the first k to 10% of the way from a parent to its furthest point."""
    k, channels = len(cluster_errors), centroids.shape[1]
    for i in range(len(sums)):
        code = codes[i]
        cluster_errors[code] += squared_distances[i] * sums[i, channels]
        if squared_distances[i] > squared_radii[code]:
            squared_radii[code], furthest_indices[code] = squared_distances[i], i
    for child in range(k, len(centroids)):
        parent = 0
        for j in range(k):
            if cluster_errors[j] > cluster_errors[parent]:
                parent = j
        cluster_errors[parent] = -1
        furthest = int(furthest_indices[parent])
        for c in range(channels):
            centroids[child, c] = 0.9 * centroids[parent, c] + 0.1 * planes[c, furthest]


@kernel()
def _merge_clusters(centroids: Float32Array, weights: Float64Array, k: int) -> Float32Array:
    """Merge the pair of clusters that adds the least error (Ward's criterion) until `k` remain."""
    count, channels = centroids.shape
    for last in range(count - 1, k - 1, -1):
        min_cost, target, source = np.inf, 0, last
        for a in range(last):
            for b in range(a + 1, last + 1):
                cost = 0.0
                for c in range(channels):
                    difference = centroids[a, c] - centroids[b, c]
                    cost += difference * difference
                cost *= weights[a] * weights[b] / max(1.0, weights[a] + weights[b])
                if cost < min_cost:
                    min_cost, target, source = cost, a, b
        weights[target] += weights[source]
        source_fraction = weights[source] / max(1.0, weights[target])
        for c in range(channels):
            centroids[target, c] += source_fraction * (centroids[source, c] - centroids[target, c])
            centroids[source, c] = centroids[last, c]
        weights[source] = weights[last]
    return centroids[:k]
