"""The stored form of an appearance ranker: an `.npz` archive without pickle."""

import io
from collections.abc import Mapping

import numpy as np

from ..errors import CbirError
from .ranker import FeatureLayout
from .rankers.appearance import AppearanceRanker, load_appearance_ranker
from .whitening import Matrix


class MetricLoadError(CbirError):
    """A stored metric is unreadable, or does not match the signatures. It can be refitted."""


def serialize_metric(ranker: AppearanceRanker) -> bytes:
    """Return the fitted parameters of `ranker` as the bytes of an `.npz` archive."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **ranker.to_arrays())
    return buffer.getvalue()


def deserialize_metric(layout: FeatureLayout, data: bytes) -> AppearanceRanker:
    """Validate a stored metric, and rebuild its ranker.

    Parameters
    ----------
    layout
        The features that the metric was fitted on.
    data
        The result of `serialize_metric`.

    Returns
    -------
    AppearanceRanker
        It computes the same search vectors as the serialized ranker.

    Raises
    ------
    MetricLoadError
        If `data` is not an `.npz` archive, or an array is missing, unexpected, of the wrong shape
        or dtype, or not finite.
    """
    try:
        with np.load(io.BytesIO(data), allow_pickle=False) as archive:
            arrays = {name: np.asarray(archive[name]) for name in archive.files}
    except Exception as error:  # zipfile and the .npy parser raise many types on corrupt input.
        raise MetricLoadError(
            f"The stored metric is not a valid .npz archive ({type(error).__name__})."
        ) from error
    _validate_arrays(arrays, _get_expected_shapes(layout, arrays))
    return load_appearance_ranker(layout, arrays)


def _get_expected_shapes(
    layout: FeatureLayout, arrays: Mapping[str, Matrix]
) -> dict[str, tuple[int, ...]]:
    """Return the shape of each stored array. The dimensions that a fit chooses are in `arrays`."""
    feature_count = len(layout.names)
    if layout.distance == "kl":
        return {}
    if layout.distance != "learned":
        shape = (1,) if layout.distance == "hellinger" else (feature_count,)
        return {"centre": shape, "factor": shape}
    axis_count = np.atleast_2d(arrays.get("axes", 0)).shape[1]
    landmark_count = max(len(np.atleast_2d(arrays.get("landmarks", 0))), 1)
    return {
        "centre": (feature_count,),
        "axes": (feature_count, axis_count),
        "height": (),
        "sizing": (feature_count,),
        "usual_size": (),
        "noise": (axis_count,),
        "landmarks": (landmark_count, axis_count + 1),
        "pull": (),
        **({"logarithmic": (feature_count,)} if "logarithmic" in arrays else {}),
    }


def _validate_arrays(arrays: Mapping[str, Matrix], shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Raise `MetricLoadError` unless `arrays` are finite floats with exactly these `shapes`."""
    if missing_names := shapes.keys() - arrays.keys():
        raise MetricLoadError(f"The stored metric has no array {min(missing_names)!r}.")
    for name, array in arrays.items():
        if name not in shapes:
            raise MetricLoadError(f"The stored metric has an unexpected array {name!r}.")
        if array.shape != shapes[name]:
            problem = f"has shape {array.shape}, expected {shapes[name]}"
        elif array.dtype.kind != "f":
            problem = f"has dtype {array.dtype}, expected a floating-point type"
        elif not np.isfinite(array).all():
            problem = "contains NaN or infinity"
        else:
            continue
        raise MetricLoadError(f"The array {name!r} of the stored metric {problem}.")
