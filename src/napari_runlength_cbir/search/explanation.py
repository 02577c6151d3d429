"""Attribution of a distance to the blocks of a signature."""

import numpy as np

from ..signatures.method import Signatures
from .ranker import FeatureLayout, Ranker
from .rankers.divergence import DivergenceRanker


def explain_distance(
    ranker: Ranker, layout: FeatureLayout, query: Signatures, hit: Signatures
) -> dict[str, float]:
    """Attribute the distance between a query and a hit to the blocks.

    A block's contribution is the mean of the distance when only it differs, and of the decrease
    when only it agrees. That is exact for sums over blocks, and for squared distances after any
    linear map.

    Parameters
    ----------
    ranker
        The ranker that produced the hit.
    layout
        The blocks of the signatures.
    query
        (windows, features).
    hit
        (features,).

    Returns
    -------
    dict
        The fraction of the distance by block name. They sum to 1, or are all 0 for an exact copy.
    """
    query_mean = query.mean(axis=0)
    block_masks = np.zeros((len(layout.blocks), len(hit)), bool)
    for block_mask, block in zip(block_masks, layout.blocks.values(), strict=True):
        block_mask[block] = True
    hybrids = np.vstack(
        [np.where(block_masks, hit, query_mean), np.where(block_masks, query_mean, hit), hit]
    )
    vectors = ranker.embed_signatures(hybrids)
    distances = ranker.compute_distances(query_mean[None], vectors).astype(np.float64)
    if not isinstance(ranker, DivergenceRanker):
        distances **= 2
    block_only, block_excluded = distances[:-1].reshape(2, -1)
    contributions = np.maximum(block_only + distances[-1] - block_excluded, 0)
    if np.array_equal(query_mean, hit) or not contributions.any():
        return dict.fromkeys(layout.blocks, 0.0)
    return dict(zip(layout.blocks, (contributions / contributions.sum()).tolist(), strict=True))
