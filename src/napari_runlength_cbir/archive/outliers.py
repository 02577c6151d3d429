"""Items that differ from the rest of a store, such as blurred or inked tiles."""

from dataclasses import dataclass
from threading import Event
from typing import Literal

import numpy as np

from ..concurrency import ProgressCallback, validate_callbacks
from ..limits import MAX_HITS, check_count
from ..search.blas import limit_blas_threads
from ..search.ranker import FeatureLayout
from ..search.whitening import compute_feature_weights, compute_principal_axes
from ..signatures.method import SIZE_FEATURE, Signatures
from ..store.items import Item
from ..store.store import Store
from .vectors import Points, map_signatures, sample_rows

type OutlierReason = Literal["blur", "colour", "appearance"]

MIN_OUTLIER_SCORE = 3.5
MIN_ITEMS = 16
_MAX_REFERENCES = 1024
_MAX_NEIGHBOUR_FRACTION = 0.03  # A more common artefact counts as normal.
# Bounds on each measure's standard deviation, for very uniform and very diverse stores.
_DEVIATION_BOUNDS = {"blur": (0.02, 0.06), "colour": (0.1, 0.25), "appearance": (0.1, 0.25)}
_COLOUR_SHRINKAGE = 0.3
_COLOUR_BLOCKS = ("palette", "colour")


@dataclass(frozen=True)
class Outlier:
    """An unusual item.

    Attributes
    ----------
    item
        The item.
    reason
        "blur", "colour" (ink, a fold or a failed stain) or "appearance" (anything else). Only the
        multiscale signature separates the first two from the last.
    score
        Its deviation from the store's median, in robust standard deviations.
    """

    item: Item
    reason: OutlierReason
    score: float

    def to_dict(self) -> dict[str, object]:
        """Return the fields as JSON values."""
        return vars(self) | {"item": self.item.to_dict()}


@limit_blas_threads()
def find_outliers(
    store: Store,
    top: int = 50,
    *,
    progress: ProgressCallback | None = None,
    stop: Event | None = None,
) -> list[Outlier]:
    """Find the items that are much blurrier than the rest, or far from all but a few of them.

    Parameters
    ----------
    store
        The store to examine. With fewer than 16 items, it has no outliers.
    top
        Return at most this many items for each reason.
    progress, stop
        A progress callback, and an event that raises `CancelledError`.

    Returns
    -------
    list of Outlier
        The items that score at least 3.5, highest first.
    """
    check_count("top", top, MAX_HITS)
    report = validate_callbacks(progress, stop)
    if len(store) < MIN_ITEMS:
        return []
    ids = store.get_catalog().ids
    model = _OutlierModel(
        store.layout, store.signatures(ids[sample_rows(len(ids), _MAX_REFERENCES)])
    )
    measures = map_signatures(store, ids, model.compute_measures, report, stop)
    # Outliers lie above the median, so the lower half shows the normal spread.
    lower, medians = np.quantile(measures, [0.1587, 0.5], axis=0)
    bounds = np.array([_DEVIATION_BOUNDS[reason] for reason in model.reasons])
    scores = (measures - medians) / np.clip(medians - lower, bounds[:, 0], bounds[:, 1])
    is_outlier = scores >= MIN_OUTLIER_SCORE
    columns = is_outlier.argmax(axis=1)  # the most specific reason that applies
    outliers = []
    for column, reason in enumerate(model.reasons):
        rows = np.flatnonzero(is_outlier[:, column] & (columns == column))
        rows = rows[np.argsort(-scores[rows, column], kind="stable")[:top]]
        for row, item in zip(rows, store.items(ids[rows]), strict=True):
            outliers.append(Outlier(item, reason, float(scores[row, column])))
    return sorted(outliers, key=lambda outlier: -outlier.score)


class _OutlierModel:
    """Computes a measure per reason, relative to a sample of reference signatures."""

    def __init__(self, layout: FeatureLayout, references: Signatures) -> None:
        self._exponent = 0.5 if layout.distance == "kl" else 1
        values = references**self._exponent
        self._centre = values.mean(axis=0)
        values = values - self._centre
        names = np.array(layout.names)
        weights = compute_feature_weights(values, layout.blocks) * (names != SIZE_FEATURE)
        self.reasons: list[OutlierReason] = ["appearance"]
        self._axes = [weights[:, None] * compute_principal_axes(values * weights)]
        # Blur removes curvature faster than slope, which fills the last slope bin.
        self._is_steep = np.strings.startswith(names, "edges 1 px/")
        self._is_steep &= np.strings.endswith(names, "slope 3")
        if self._is_steep.any():
            is_colour = np.isin(np.strings.partition(names, "/")[0], _COLOUR_BLOCKS)
            self.reasons = ["blur", "colour", "appearance"]
            # Whitening amplifies the hues that no stain of this store produces.
            axes = np.diag(weights)[:, is_colour]
            variances, rotation = np.linalg.eigh(np.cov(values @ axes, rowvar=False))
            deviations = np.sqrt(variances + _COLOUR_SHRINKAGE * variances.mean() + 1e-9)
            self._axes.insert(0, (axes @ rotation / deviations).astype(np.float32))
        self._references = [values @ axes for axes in self._axes]
        self._rank = max(3, int(_MAX_NEIGHBOUR_FRACTION * len(values)))

    def compute_measures(self, signatures: Signatures) -> Points:
        """Return the (items, reasons) measures; larger is more unusual."""
        values, measures = signatures**self._exponent - self._centre, []
        if self._is_steep.any():
            measures.append(np.square(signatures[:, self._is_steep]).sum(axis=1))
        for axes, references in zip(self._axes, self._references, strict=True):
            points, norms = values @ axes, np.square(references).sum(axis=1)
            offsets = points @ (-2 * references.T)
            offsets += norms
            offsets.partition(self._rank)
            squared_distances = offsets[:, self._rank] + np.square(points).sum(axis=1)
            # The constant prevents identical items from making the spread arbitrarily large.
            measures.append(np.log(squared_distances.clip(0) + 0.01 * norms.mean() + 1e-9) / 2)
        return np.column_stack(measures).astype(np.float32)
