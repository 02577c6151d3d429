"""The signature methods under comparison, each with its signatures of the dataset."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from threading import Event
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..concurrency import ProgressCallback, map_ordered, raise_if_cancelled
from ..errors import ArgumentError, CbirError
from ..search.ranker import FeatureLayout, Ranker, TrainingSet
from ..search.rankers.appearance import KL_OPTIONS
from ..search.rankings import APPEARANCE, fit_ranker
from ..signatures.method import Signatures
from ..signatures.methods import FeatureExtractor
from ..store.catalog import Ids
from ..store.id_batches import map_id_batches
from ..store.items import Item
from ..store.metric import MAX_FIT_ITEMS, argsort_by_content
from ..store.sample_extraction import compute_signatures
from ..store.snapshot import Snapshot
from ..store.store import Store
from .dataset import EvaluationDataset

type MethodVariant = tuple[str, Mapping[str, object]]
type MethodChoice = str | MethodVariant
type _SignaturesById = dict[int, dict[str, Signatures]]

MAX_RECOMPUTED_ITEMS = 5000  # read from their files, for methods other than the store's


@dataclass(frozen=True, eq=False)
class CandidateMethod:
    """A signature method with its search options.

    Attributes
    ----------
    read_signatures
        Returns the (items, features) signatures of item ids.
    options
        Options of the appearance ranking.
    snapshot
        The store's state, if its own appearance ranker is the one to score.
    """

    name: str
    layout: FeatureLayout
    read_signatures: Callable[[Ids], Signatures]
    options: Mapping[str, Any] = field(default_factory=dict)
    snapshot: Snapshot | None = None

    def fit_ranker(self, ranking: str, dataset: EvaluationDataset) -> Ranker:
        """Fit the named `ranking` as a store that held only `dataset` would."""
        if ranking == APPEARANCE and self.snapshot is not None:
            return self.snapshot.appearance[0]
        rows = dataset.sample_rows(MAX_FIT_ITEMS, balanced=ranking != APPEARANCE)
        signatures = self.read_signatures(dataset.ids[rows])
        order = argsort_by_content(signatures)
        dataset = dataset.select_rows(rows[order])
        training = TrainingSet(
            self.layout,
            signatures[order],
            dataset.training_labels.codes,
            np.unique(dataset.groups, return_inverse=True)[1],
            dataset.categories.codes,
            dataset.training_labels.names,
            dataset.categories.names,
        )
        return fit_ranker(ranking, training, **(self.options if ranking == APPEARANCE else {}))

    def compute_vectors(self, ranker: Ranker, ids: Ids, stop: Event | None) -> NDArray[Any]:
        """Return the (items, dimensions) search vectors of `ids`, computed block by block."""
        if self.snapshot is not None and ranker is self.snapshot.appearance[0]:
            return self.snapshot.appearance[1].take(self.snapshot.catalog.get_indices(ids), axis=0)
        return map_id_batches(
            lambda batch: ranker.embed_signatures(self.read_signatures(batch)), ids, stop=stop
        )

    def select_features(self, name: str, mask: NDArray[np.bool_]) -> Self:
        """Return a method called `name` with only the features where `mask` is true."""
        layout = replace(self.layout, names=tuple(np.array(self.layout.names)[mask].tolist()))
        return type(self)(
            name, layout, lambda ids: self.read_signatures(ids).compress(mask, axis=1)
        )


def parse_methods(methods: object) -> list[MethodVariant]:
    """Convert the `methods` argument of `evaluate` to (name, parameters) pairs."""
    match methods:
        case str(name):
            return [(name, {})]
        case [str(name), Mapping() as parameters] if all(isinstance(k, str) for k in parameters):
            return [(name, parameters)]
        case Iterable() if not isinstance(methods, Mapping):
            return [variant for method in methods for variant in parse_methods(method)]
    raise ArgumentError(
        f'methods takes names, or pairs such as ("zheng", {{"k": 8}}), got {methods!r}.'
    )


def build_candidate_methods(
    store: Store,
    dataset: EvaluationDataset,
    variants: Sequence[MethodVariant],
    warnings: list[str],
    progress: ProgressCallback,
    stop: Event | None,
) -> tuple[list[CandidateMethod], EvaluationDataset]:
    """Prepare the signatures of each method, reading the images for all but the store's own.

    Parameters
    ----------
    store
        The store under evaluation.
    dataset
        Its labelled items.
    variants
        The name and parameters of each method.
    warnings
        Receives a message if items are sampled or cannot be read.
    progress, stop
        The progress callback and the cancellation event.

    Returns
    -------
    methods : list of CandidateMethod
        One per distinct variant.
    dataset : EvaluationDataset
        The items for which every method has a signature.
    """
    store_extractor = store.settings.extractor
    resolved = {
        _format_title(variant): _resolve_variant(variant, store_extractor) for variant in variants
    }
    layouts = {
        title: FeatureLayout(
            tuple(extractor.list_feature_names(store.settings.kind or "")),
            extractor.method.distance,
        )
        for title, (extractor, _) in resolved.items()
    }
    others = {
        title: extractor
        for title, (extractor, _) in resolved.items()
        if extractor != store_extractor
    }
    signatures: _SignaturesById = {}
    if others:
        if len(dataset) > MAX_RECOMPUTED_ITEMS:
            warnings.append(
                f"The methods are compared on {MAX_RECOMPUTED_ITEMS:,} of {len(dataset):,} items."
            )
            dataset = dataset.select_rows(dataset.sample_rows(MAX_RECOMPUTED_ITEMS, balanced=False))
        signatures = _recompute_signatures(store, dataset.ids, others, warnings, progress, stop)
        dataset = dataset.select_rows(np.flatnonzero(np.isin(dataset.ids, list(signatures))))

    def stack_signatures(title: str, ids: Ids) -> Signatures:
        return np.stack([signatures[item_id][title] for item_id in ids.tolist()])

    methods = [
        CandidateMethod(
            title,
            layouts[title],
            partial(stack_signatures, title) if title in others else store.signatures,
            options,
            None if options or title in others else store.get_snapshot(),
        )
        for title, (_, options) in resolved.items()
    ]
    return methods, dataset


def _format_title(variant: MethodVariant) -> str:
    name, arguments = variant
    return ", ".join([name, *(f"{key}={value}" for key, value in arguments.items())])


def _resolve_variant(
    variant: MethodVariant, store_extractor: FeatureExtractor
) -> tuple[FeatureExtractor, dict[str, object]]:
    """Return the extractor and the search options. The store's method inherits its parameters."""
    name, arguments = variant
    options = {key: value for key, value in arguments.items() if key in KL_OPTIONS}
    parameters = dict(store_extractor.parameters) if name == store_extractor.name else {}
    parameters |= {key: value for key, value in arguments.items() if key not in options}
    return FeatureExtractor.from_name(name, **parameters), options


def _recompute_signatures(
    store: Store,
    ids: Ids,
    extractors: Mapping[str, FeatureExtractor],
    warnings: list[str],
    progress: ProgressCallback,
    stop: Event | None,
) -> _SignaturesById:
    """Compute each extractor's signature of the items whose files can be read."""
    # Extractors with the same need for context share one read of the image.
    by_context = {extractor.method.context: extractor for extractor in extractors.values()}

    def process_item(item: Item) -> dict[str, Signatures] | CbirError:
        raise_if_cancelled(stop)
        try:
            samples = {
                context: store.read_samples(item, extractor)
                for context, extractor in by_context.items()
            }
        except CbirError as error:
            return error
        item_signatures = {}
        for title, extractor in extractors.items():
            method = extractor.method
            mean = compute_signatures(extractor, samples[method.context]).mean(axis=0)
            # The round trip applies the rounding of a stored signature.
            item_signatures[title] = method.unpack_signatures(method.pack_signatures(mean))
        return item_signatures

    items = store.items(ids)
    signatures: _SignaturesById = {}
    errors: list[CbirError] = []
    for item, result in zip(items, map_ordered(process_item, items), strict=True):
        if isinstance(result, CbirError):
            errors.append(result)
        else:
            signatures[item.id] = result
        progress(len(signatures) + len(errors), len(items), f"computing signatures: {item.name}")
    if errors and not signatures:
        raise CbirError(f"Another method needs the images themselves. {errors[0]}")
    if errors:
        warnings.append(f"Items left out because they cannot be read: {len(errors):,}. {errors[0]}")
    return signatures
