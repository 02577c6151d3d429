"""The `evaluate` function: precision, recall and confusion of a labelled store."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from threading import Event

import numpy as np

from ..concurrency import ProgressCallback, raise_if_cancelled, validate_callbacks
from ..errors import CbirError, get_registry_entry
from ..limits import MAX_HITS, MAX_QUERIES, MAX_ROUNDS, check_count
from ..search.blas import limit_blas_threads
from ..search.feedback import FEEDBACK_METHODS
from ..search.rankings import APPEARANCE, RANKINGS
from ..search.top_k import rank_within_groups
from ..store.catalog import Catalog
from ..store.items import Item
from ..store.store import Store
from ..validation import check_type, coerce_to_list
from .candidate_methods import (
    MAX_RECOMPUTED_ITEMS,
    CandidateMethod,
    MethodChoice,
    build_candidate_methods,
    parse_methods,
)
from .cross_validation import RetrievalExperiment
from .dataset import FOLD_COUNT, EvaluationDataset, LabelMerge
from .evaluation import Evaluation
from .results import MethodResult

MAX_EXHAUSTIVE_ITEMS = 5000  # Up to this many items, each one is a query.
SAMPLED_QUERY_COUNT = 1000
FEEDBACK_QUERY_COUNT = 200
MAX_FEEDBACK_ITEMS = 20_000
MAX_SHOWN_LABELS = 24  # the largest ones, in a report's figures
_EXAMPLES_PER_LABEL = 24
_GLOBAL_FEATURE_PREFIX = "global/"
_REGION_HIT_COUNT = 4  # as in Table 1 of the ASSERT paper


@limit_blas_threads()
def evaluate(
    store: Store,
    top: int = 10,
    *,
    methods: Sequence[MethodChoice] | MethodChoice | None = None,
    rankings: Sequence[str] | str = (APPEARANCE,),
    merge: LabelMerge | None = None,
    leave_out: str = "case",
    queries: int | None = None,
    rounds: int = 0,
    feedback: Sequence[str] | str | None = None,
    progress: ProgressCallback | None = None,
    stop: Event | None = None,
) -> Evaluation:
    """Query a store with each labelled item, counting a hit as relevant if it has the same label.

    Parameters
    ----------
    store
        An open store. It is not modified.
    top
        The number of hits that precision and recall are computed over.
    methods
        Names, or pairs such as ``("zheng", {"k": 8, "divergence": "symmetric"})``. By default, the
        store's own method. Any other reads the images and computes its signatures in memory.
    rankings
        Each is scored with each method. One that learns from labels is cross-validated in five
        folds, and is never fitted on the fold of the query.
    merge
        Labels to score as one, such as ``{"benign": ["normal", "polyp"]}``.
    leave_out
        What a query never retrieves: its "case" (or its file, where no case is known), its "file",
        or only its own "item". The folds keep the same unit together.
    queries
        The maximum number of queries. By default, every item of up to 5,000, and otherwise 1,000.
    rounds
        Also simulate this many rounds of relevance feedback with the first method.
    feedback
        The feedback methods to simulate. By default, all.
    progress
        Called with (completed, total, description).
    stop
        Once set, the call raises `CancelledError`.

    Returns
    -------
    Evaluation
        The scores, which it can write as CSV or HTML.
    """
    check_type("store", store, Store, "Open the file with Store(path) first.")
    progress = validate_callbacks(progress, stop)
    check_count("top", top, MAX_HITS)
    if queries is not None:
        check_count("queries", queries, MAX_QUERIES)
    ranking_names = _parse_names("rankings", rankings, RANKINGS, "ranking") or [APPEARANCE]
    feedback_names = _parse_names("feedback", feedback, FEEDBACK_METHODS, "feedback method")
    check_count("rounds", rounds, MAX_ROUNDS, minimum=1 if feedback_names else 0)
    variants = [] if methods is None else parse_methods(methods)

    catalog = store.get_catalog()
    dataset = EvaluationDataset.from_catalog(catalog, leave_out, {} if merge is None else merge)
    warnings = _describe_missing_metadata(catalog, leave_out)
    variants = variants or [(store.settings.extractor.name, {})]
    candidates, dataset = build_candidate_methods(
        store, dataset, variants, warnings, progress, stop
    )
    if not dataset.has_two_groups:
        raise CbirError(
            f"Leaving out the query's {leave_out} leaves nothing to find. "
            f"Label items of another {leave_out}, or choose a smaller unit for leave_out."
        )

    is_exhaustive = len(dataset) <= MAX_EXHAUSTIVE_ITEMS
    max_queries = queries or (len(dataset) if is_exhaustive else SAMPLED_QUERY_COUNT)
    query_rows = dataset.sample_rows(max_queries, balanced=True)
    experiment = RetrievalExperiment(dataset, query_rows, int(top), progress, stop)
    results = [
        experiment.score_ranking(candidate, ranking)
        for candidate in candidates
        for ranking in ranking_names
    ]
    warnings += _describe_caveats(experiment, results, leave_out)
    feedback_precisions = {}
    if rounds and (
        subset := experiment.limit_size(MAX_FEEDBACK_ITEMS, queries or FEEDBACK_QUERY_COUNT)
    ):
        feedback_names = feedback_names or list(FEEDBACK_METHODS)
        feedback_precisions = subset.simulate_feedback(candidates[0], feedback_names, rounds)
        warnings.append(
            f"Feedback: {len(subset.query_rows):,} queries among {len(subset.dataset):,} items."
        )
    return Evaluation(
        store.path,
        leave_out,
        results,
        _compare_region_with_global(experiment, candidates, warnings),
        feedback_precisions,
        _list_important_features(store, warnings),
        warnings,
        _sample_examples(store, dataset),
    )


def _parse_names(
    parameter: str, names: object, registry: Mapping[str, object], description: str
) -> list[str]:
    """Return the distinct names in an argument, each of which must be in `registry`."""
    distinct_names = list(dict.fromkeys(coerce_to_list(parameter, names, str)))
    for name in distinct_names:
        get_registry_entry(registry, name, description)
    return distinct_names


def _describe_missing_metadata(catalog: Catalog, leave_out: str) -> list[str]:
    """Return warnings on the items without a label, and the labelled ones without a case."""
    warnings, is_labelled = [], catalog.labels.codes >= 0
    if count := np.count_nonzero(~is_labelled):
        warnings.append(f"Items left out because they have no label: {count:,}.")
    if leave_out == "case" and (count := np.count_nonzero(catalog.cases.codes[is_labelled] < 0)):
        warnings.append(
            f"Items without a case, for which only the file is left out: {count:,}. "
            "Hits from the same patient may inflate the scores."
        )
    return warnings


def _describe_caveats(
    experiment: RetrievalExperiment, results: list[MethodResult], leave_out: str
) -> list[str]:
    """Return warnings on how sampling, rare labels and cross-validation affect the scores."""
    warnings, dataset = [], experiment.dataset
    if len(experiment.query_rows) < len(dataset):
        warnings.append(
            f"{len(experiment.query_rows):,} of {len(dataset):,} items were queries. "
            "Each label's queries are weighted to represent all its items."
        )
    if np.count_nonzero(dataset.label_counts) < 2:
        warnings.append("There is only one label, so every hit is relevant.")
    if count := np.count_nonzero(np.isnan(results[0].scores.recall)):
        warnings.append(
            f"Queries that have no item of their label to find outside their own {leave_out}: "
            f"{count:,}. They count as 0 in precision, and are excluded from recall and mAP."
        )
    if any(result.ranking != APPEARANCE for result in results):
        warnings.append(
            f"A ranking that learns from labels is scored in {FOLD_COUNT} folds by {leave_out}: "
            "it is fitted on four, and the fifth searches those, so it has fewer items to find."
        )
    return warnings


def _compare_region_with_global(
    experiment: RetrievalExperiment, candidates: list[CandidateMethod], warnings: list[str]
) -> list[MethodResult]:
    """Score the two halves of ASSERT's signature on the drawn regions, if both exist."""
    for method in candidates:
        is_global = np.strings.startswith(np.array(method.layout.names), _GLOBAL_FEATURE_PREFIX)
        if is_global.any():
            break
    else:
        return []
    regions = experiment.dataset.select_rows(np.flatnonzero(experiment.dataset.is_region))
    subset = replace(experiment, dataset=regions, top=_REGION_HIT_COUNT).limit_size(
        MAX_RECOMPUTED_ITEMS, len(experiment.query_rows)
    )
    if subset is None:
        return []
    halves = [
        method.select_features("region", ~is_global),
        method.select_features("global", is_global),
    ]
    results = [subset.score_ranking(half, APPEARANCE) for half in halves]
    try:
        results += [subset.score_ranking(half, "selected") for half in halves]
    except CbirError as error:
        raise_if_cancelled(experiment.stop)
        warnings.append(str(error))
    return results


def _list_important_features(store: Store, warnings: list[str]) -> list[dict[str, str | float]]:
    """Return the rows of `feature_table` for an ASSERT store, and none for any other."""
    if not store.settings.extractor.method.context:
        return []
    from .feature_importance import feature_table  # imports scipy.stats

    try:
        return feature_table(store).to_dicts()
    except CbirError as error:
        warnings.append(f"There is no table of features. {error}")
        return []


def _sample_examples(store: Store, dataset: EvaluationDataset) -> dict[str, list[Item]]:
    """Sample items of the largest labels, from as many cases as possible."""
    examples = {}
    for code in np.sort(np.argsort(-dataset.label_counts, kind="stable")[:MAX_SHOWN_LABELS]):
        rows = np.flatnonzero(dataset.labels.codes == code)
        rows = np.random.default_rng(0).permutation(rows)[:MAX_EXHAUSTIVE_ITEMS]
        order = np.argsort(rank_within_groups(dataset.groups[rows]), kind="stable")
        ids = dataset.ids[rows[order[:_EXAMPLES_PER_LABEL]]]
        examples[dataset.labels.names[code]] = store.items(ids)
    return examples
