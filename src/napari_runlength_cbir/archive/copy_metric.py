"""A metric under which an altered copy stays close to its original.

It is learned for each store and method: a sample of the items is cropped, resized, rotated,
brightened and recompressed, and the resulting changes of the signatures are whitened away.
"""

import io
from contextlib import suppress
from dataclasses import dataclass, replace
from threading import Event

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..concurrency import ProgressCallback, map_ordered, raise_if_cancelled
from ..errors import CbirError
from ..images.resampling import resize_patch
from ..images.sample import Sample
from ..search.blas import limit_blas_threads
from ..search.unit_vectors import normalize_rows
from ..signatures.method import SIZE_FEATURE, Signatures
from ..store.items import Item
from ..store.store import Store
from .vectors import ItemIds, Points, sample_rows

WIDTH = 48
_MAX_EXAMPLES = 256
_MAX_EXAMPLE_PIXELS = 64_000_000  # of all examples together
_COPY_COUNT = 5
_MAX_SAMPLE_SIZE = 256  # pixels
_MAX_FIT_ITEMS = 4096
_SHRINKAGE = 0.3


@dataclass(frozen=True, eq=False)
class CopyMetric:
    """An affine map of signatures to unit vectors.

    Attributes
    ----------
    centre, axes
        (features,) and (features, at most `WIDTH`).
    use_square_roots
        True if the features are probabilities, whose square roots are projected.
    """

    centre: Points
    axes: Points
    use_square_roots: bool

    def project_signatures(self, signatures: Signatures) -> Points:
        """Map (items, features) `signatures` to (items, width) unit vectors."""
        values = np.sqrt(signatures) if self.use_square_roots else signatures
        return np.asarray(normalize_rows((values - self.centre) @ self.axes), np.float32)


@limit_blas_threads()
def fit_copy_metric(
    store: Store, ids: ItemIds, progress: ProgressCallback, stop: Event | None
) -> CopyMetric:
    """Learn the metric of a store.

    Parameters
    ----------
    store, ids
        The store, and the ids of its items.
    progress, stop
        A progress callback, and an event that cancels.

    Returns
    -------
    CopyMetric
        If no image can be read, it only standardises the features.
    """
    settings = store.settings
    use_square_roots = settings.layout.distance == "kl"
    exponent = 0.5 if use_square_roots else 1
    values = store.signatures(ids[sample_rows(len(ids), _MAX_FIT_ITEMS)]).astype(float) ** exponent
    examples = store.items(ids[sample_rows(len(ids), _MAX_EXAMPLES)])
    mean_area = np.mean([item.box[2] * item.box[3] for item in examples])
    examples = examples[:: max(1, min(16, int(len(examples) * mean_area / _MAX_EXAMPLE_PIXELS)))]

    def compute_residuals(job: tuple[int, Item]) -> NDArray[np.floating]:
        rng = np.random.default_rng(job[0])
        with suppress(CbirError):  # The file is unavailable, or a copy has no valid pixel.
            sample = _crop_centre(store.read_sample(job[1]))
            copies = [sample, *(alter_sample(sample, rng) for _ in range(_COPY_COUNT))]
            signatures = np.stack([*map(settings.extractor.compute_signature, copies)]) ** exponent
            return np.asarray(np.nan_to_num(signatures - signatures.mean(axis=0)))
        return np.zeros((0, values.shape[1]))

    residuals = [np.zeros((1, values.shape[1]))]
    for batch in map_ordered(compute_residuals, enumerate(examples)):
        raise_if_cancelled(stop)
        residuals.append(batch)
        progress(len(residuals) - 1, len(examples), "Learning how copies differ")
    noise, centre = np.concatenate(residuals), values.mean(axis=0)
    variances = noise.var(axis=0) + 0.01 * values.var(axis=0)
    scales = 1 / np.sqrt(variances + 0.01 * np.median(variances) + 1e-12)
    scales[np.array(settings.layout.names) == SIZE_FEATURE] = 0
    noise *= scales
    eigenvalues, eigenvectors = np.linalg.eigh(noise.T @ noise / len(noise))
    axes = scales[:, None] * eigenvectors / np.sqrt(eigenvalues.clip(0) + _SHRINKAGE)
    whitened = (values - centre) @ axes
    axes = axes @ np.linalg.eigh(whitened.T @ whitened).eigenvectors[:, : -WIDTH - 1 : -1]
    return CopyMetric(centre.astype(np.float32), axes.astype(np.float32), use_square_roots)


def alter_sample(sample: Sample, rng: np.random.Generator) -> Sample:
    """Apply each kind of change to `sample` with a probability, drawing from `rng`."""
    pixels, mask = sample.pixels, sample.mask
    crop, resize, brighten, recompress, rotate = rng.random(5) < (0.5, 0.5, 0.5, 0.5, 0.1)
    if crop:
        shape = np.ceil(np.array(pixels.shape[:2]) * rng.uniform(0.85, 1)).astype(int)
        top, left = rng.integers(pixels.shape[:2] - shape + 1)
        window = np.s_[top : top + shape[0], left : left + shape[1]]
        pixels, mask = pixels[window], None if mask is None else mask[window]
    if resize:
        height, width = np.ceil(np.array(pixels.shape[:2]) * 2 ** rng.uniform(-1, 0.6))
        pixels, mask = resize_patch(pixels, mask, (int(height), int(width)))
    if brighten:
        pixels = (pixels * rng.uniform(0.85, 1.25)).clip(*sample.value_range).astype(pixels.dtype)
    if pixels.dtype == np.uint8 and pixels.shape[2] in (1, 3):
        image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
        if rotate:
            angle, fill = float(rng.uniform(3, 45)), str(rng.choice(["white", "black"]))
            image = image.rotate(angle, Image.Resampling.BILINEAR, fillcolor=fill)
        if recompress:
            image.save(buffer := io.BytesIO(), "JPEG", quality=int(rng.integers(40, 95)))
            image = Image.open(buffer)
        pixels = np.asarray(image).reshape(pixels.shape)
    return replace(sample, pixels=pixels, mask=mask if np.any(mask) else None)


def _crop_centre(sample: Sample) -> Sample:
    """Return the central `_MAX_SAMPLE_SIZE` pixels of `sample`, without anatomical context."""
    top, left = (max(0, size - _MAX_SAMPLE_SIZE) // 2 for size in sample.pixels.shape[:2])
    window = np.s_[top : top + _MAX_SAMPLE_SIZE, left : left + _MAX_SAMPLE_SIZE]
    mask = None if sample.mask is None or not sample.mask[window].any() else sample.mask[window]
    return replace(sample, pixels=sample.pixels[window], mask=mask, organ=None, landmarks=None)
