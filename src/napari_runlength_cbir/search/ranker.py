"""The `Ranker` protocol, and the data that a ranker is fitted on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ..signatures.method import DistanceName, Signatures

type Distances = NDArray[np.float32]

type SearchVectors = NDArray[np.number]
"""(items, width) float32 or int16 embeddings of signatures, or one (width,) point among them."""

type LowerBoundFunction = Callable[[SearchVectors], Distances]
"""Returns a lower bound on each item's distance from a (width,) point."""

type LabelCodes = NDArray[np.intp]
"""Labels, cases or categories as integers from 0, with -1 for none."""


@dataclass(frozen=True)
class FeatureLayout:
    """The features of a signature, and the distance that applies to them.

    Attributes
    ----------
    names
        The "block/name" of each feature.
    distance
        See `Method.distance`.
    """

    names: tuple[str, ...]
    distance: DistanceName

    @cached_property
    def blocks(self) -> dict[str, slice]:
        """The slice of a signature that each block occupies, by block name."""
        blocks: dict[str, slice] = {}
        for i, name in enumerate(self.names):
            block = name.partition("/")[0]
            blocks[block] = slice(blocks[block].start if block in blocks else i, i + 1)
        return blocks


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The items that a ranker is fitted on, in an order that depends only on their contents.

    Attributes
    ----------
    layout
        The features of the signatures.
    signatures
        (items, features).
    labels, categories
        (items,) codes of the label and of ASSERT's perceptual category.
    groups
        (items,) code of the case, or of the file if the case is unknown. Never -1.
    label_names, category_names
        The name of each code.
    """

    layout: FeatureLayout
    signatures: Signatures
    labels: LabelCodes
    groups: LabelCodes
    categories: LabelCodes
    label_names: tuple[str, ...] = ()
    category_names: tuple[str, ...] = ()


class Ranker(Protocol):
    """A fitted ranking."""

    def embed_signatures(self, signatures: Signatures) -> SearchVectors:
        """Convert signatures to search vectors. No row depends on another.

        Parameters
        ----------
        signatures
            (items, features).

        Returns
        -------
        numpy.ndarray
            (items, width).
        """

    def compute_distances(self, query: Signatures, vectors: SearchVectors) -> Distances:
        """Compute the distance from a query to each item.

        Parameters
        ----------
        query
            (windows, features) signatures, which together form one query.
        vectors
            (items, width), from `embed_signatures`.

        Returns
        -------
        numpy.ndarray
            (items,), non-negative; smaller is more similar.
        """
