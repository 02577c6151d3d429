"""The public `signature` function."""

from ..images.loader import ImageLike
from ..images.sample import Sample
from ..quantization.api import MaskLike, coerce_to_sample
from .method import Signatures
from .methods import FeatureExtractor


def signature(
    image: ImageLike | Sample,
    mask: MaskLike | None = None,
    method: str | None = None,
    *,
    mpp: float | None = None,
    **parameters: object,
) -> Signatures:
    """Compute the feature vector of an image, or of the pixels inside a mask.

    Parameters
    ----------
    image
        An (H, W) or (H, W, channels) array, a path, an `ImageSource` or a `Sample`. It is read at
        its native resolution; only a `Store` resamples.
    mask
        (H, W), true for the pixels to describe, or a `RegionLike`. None selects all pixels.
    method
        The name of a signature method, or None for the default.
    mpp
        Micrometres per pixel, for methods that measure physical sizes.
    **parameters
        Parameters of the method, such as `k=8` or `tissue_only=True` for "zheng".

    Returns
    -------
    numpy.ndarray
        (features,) float32.
    """
    extractor = FeatureExtractor.from_name(method, **parameters)
    if not extractor.method.context:
        return extractor.compute_signature(coerce_to_sample(image, mask, mpp))

    from .assert_features.measurements import read_sample_with_context

    return extractor.compute_signature(read_sample_with_context(image, mask, mpp))
