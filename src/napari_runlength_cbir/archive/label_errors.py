"""Ranking labels by how likely they are wrong, with cross-validation by case."""

from dataclasses import dataclass
from functools import partial
from threading import Event

import numpy as np
from numpy.typing import NDArray

from ..concurrency import (
    ProgressCallback,
    map_ordered,
    raise_if_cancelled,
    validate_callbacks,
)
from ..errors import CbirError
from ..limits import MAX_CLASS_COUNT, MAX_HITS, check_count, check_limit
from ..search.blas import limit_blas_threads
from ..search.ranker import LabelCodes, TrainingSet
from ..search.sampling import sample_stratified
from ..search.top_k import rank_within_groups
from ..search.unit_vectors import map_batches
from ..signatures.method import Signatures
from ..store.items import Item
from ..store.store import Store
from .label_model import (
    SCORE_COUNT,
    Calibration,
    LabelScorer,
    compute_error_probabilities,
    fit_calibration,
    fit_label_scorer,
    pool_within_cases,
)
from .neighbours import find_nearest
from .vectors import ItemIds, Points, map_signatures

_FOLD_COUNT = 10
_MAX_TRAINING_ITEMS = 4096
_MAX_LANDMARKS, _MAX_LANDMARKS_OF_LARGE_STORE = 2048, 1024
_LARGE_STORE_ITEMS = 50_000
_EVIDENCE_COUNT = 5


class TooFewLabelsError(CbirError):
    """No label can be checked against other cases."""


@dataclass(frozen=True)
class SuspectLabel:
    """An item whose label may be wrong.

    Attributes
    ----------
    item
        The item, with its present label.
    suggested_label
        The most probable other label.
    score
        The probability that the present label is wrong, from 0 to 1, if one label in 20 is.
    evidence
        The most similar labelled items of other cases, nearest first.
    """

    item: Item
    suggested_label: str
    score: float
    evidence: tuple[Item, ...]

    def to_dict(self) -> dict[str, object]:
        """Return the fields as JSON values."""
        evidence = [item.to_dict() for item in self.evidence]
        return vars(self) | {"item": self.item.to_dict(), "evidence": evidence}


@dataclass(frozen=True, eq=False)
class _FoldModel:
    """A scorer that was trained without one fold's labels, and a sample of that fold."""

    scorer: LabelScorer
    landmark_ids: ItemIds
    peer_ids: ItemIds
    peer_groups: LabelCodes
    peer_points: Points

    def compute_scores(self, points: Points, ids: ItemIds, groups: LabelCodes) -> Points:
        def score_rows(rows: NDArray[np.intp]) -> Points:
            is_peer = (groups[rows, None] == self.peer_groups) & (ids[rows, None] != self.peer_ids)
            pooled_points = pool_within_cases(points[rows], self.peer_points, is_peer)
            return self.scorer.compute_scores(points[rows], pooled_points)

        return map_batches(score_rows, np.arange(len(points)))

    def find_evidence(self, signatures: Signatures) -> ItemIds:
        points = self.scorer.project_signatures(signatures)
        return self.landmark_ids[find_nearest(points, self.scorer.landmarks, _EVIDENCE_COUNT)[0]]


@limit_blas_threads()
def find_label_errors(
    store: Store,
    top: int = 50,
    per_file: int | None = None,
    *,
    progress: ProgressCallback | None = None,
    stop: Event | None = None,
) -> list[SuspectLabel]:
    """Rank the labelled items by how likely their label is wrong.

    Each is judged by a classifier that was trained without the labels of its case or, if it has
    none, of its file. The classifier does see their signatures.
    A label that occurs in no other case cannot be judged, and is omitted.

    Parameters
    ----------
    store
        A store with at least two labels and two cases.
    top, per_file
        Return at most this many items, and at most this many from one file.
    progress, stop
        A progress callback, and an event that raises `CancelledError`.

    Returns
    -------
    list of SuspectLabel
        Most suspect first. A score below 0.5 means that the label is probably right.
    """
    check_count("top", top, MAX_HITS)
    if per_file is not None:
        check_count("per_file", per_file, MAX_HITS)
    report, catalog = validate_callbacks(progress, stop), store.get_catalog()
    rows = np.flatnonzero(catalog.labels.codes >= 0)
    codes, labels = np.unique(catalog.labels.codes[rows], return_inverse=True)
    check_limit(len(codes), MAX_CLASS_COUNT, "labels to check")
    ids, groups = catalog.ids[rows], catalog.groups[rows]
    folds = _assign_folds(labels, groups)
    models, calibrations = _fit_fold_models(store, ids, labels, groups, folds, report, stop)
    scores, suggestions = np.full(len(ids), -1.0), np.zeros(len(ids), np.intp)
    for fold, model in models.items():
        fold_rows = np.flatnonzero(folds == fold)
        has_examples = np.array([len(columns) > 0 for columns in model.scorer.columns])
        fold_rows = fold_rows[has_examples[labels[fold_rows]]]
        for start in range(0, len(fold_rows), _LARGE_STORE_ITEMS):
            report(int(np.sum(scores >= 0)), len(ids), "Checking labels")
            batch = fold_rows[start : start + _LARGE_STORE_ITEMS]
            points = map_signatures(store, ids[batch], model.scorer.project_signatures, stop=stop)
            label_scores = model.compute_scores(points, ids[batch], groups[batch])
            probabilities = calibrations[fold].compute_probabilities(label_scores)
            stored_labels = np.arange(len(batch)), labels[batch]
            scores[batch] = compute_error_probabilities(probabilities[stored_labels], len(codes))
            probabilities[stored_labels] = -1
            suggestions[batch] = probabilities.argmax(axis=1)
    ranked = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= 0)]
    if not len(ranked):
        raise TooFewLabelsError(
            "Checking labels needs at least 2 labels, and examples of them in several cases "
            "(or files, where no case is known). Label more items."
        )
    if per_file is not None:
        ranked = ranked[rank_within_groups(catalog.file_ids[rows[ranked]]) < per_file]
    ranked = ranked[:top]
    evidence_ids: dict[int, list[int]] = {}
    for fold, model in models.items():
        if len(fold_rows := ranked[folds[ranked] == fold]):
            neighbours = map_signatures(store, ids[fold_rows], model.find_evidence, stop=stop)
            evidence_ids |= dict(zip(fold_rows.tolist(), neighbours.tolist(), strict=True))
    needed_ids = np.unique(np.concatenate([ids[ranked], *evidence_ids.values()]))
    items = {item.id: item for item in store.items(needed_ids)}
    return [
        SuspectLabel(
            items[int(ids[row])],
            catalog.labels.names[codes[suggestions[row]]],
            float(scores[row]),
            tuple(items[item_id] for item_id in evidence_ids[row]),
        )
        for row in ranked.tolist()
    ]


def _assign_folds(labels: LabelCodes, groups: LabelCodes) -> NDArray[np.intp]:
    """Deal whole groups to the folds in order of their majority label, to spread each label."""
    pairs, counts = np.unique(groups * (MAX_CLASS_COUNT + 1) + labels, return_counts=True)
    pair_groups, pair_labels = np.divmod(pairs[np.argsort(-counts)], MAX_CLASS_COUNT + 1)
    distinct_groups, majority_rows = np.unique(pair_groups, return_index=True)
    positions = np.argsort(np.argsort(pair_labels[majority_rows], kind="stable"))
    return np.asarray(positions[np.searchsorted(distinct_groups, groups)] % _FOLD_COUNT)


def _fit_fold_models(
    store: Store,
    ids: ItemIds,
    labels: LabelCodes,
    groups: LabelCodes,
    folds: NDArray[np.intp],
    progress: ProgressCallback,
    stop: Event | None,
) -> tuple[dict[int, _FoldModel], dict[int, Calibration]]:
    """Fit a model and a calibration for each fold whose complement has at least two labels."""
    is_large = len(ids) > _LARGE_STORE_ITEMS
    label_count = int(labels.max(initial=0)) + 1
    fit_scorer = partial(
        fit_label_scorer,
        label_count=label_count,
        max_landmarks=_MAX_LANDMARKS_OF_LARGE_STORE if is_large else _MAX_LANDMARKS,
    )
    rows = sample_stratified(labels * _FOLD_COUNT + folds, _MAX_TRAINING_ITEMS)
    ids, labels, groups, folds = ids[rows], labels[rows], groups[rows], folds[rows]
    usable_folds = [f for f in np.unique(folds).tolist() if len(np.unique(labels[folds != f])) > 1]
    if not usable_folds:
        return {}, {}
    signatures, layout = store.signatures(ids), store.layout

    def fit_fold(fold: int) -> _FoldModel:
        held_out, no_categories = folds == fold, np.full(len(ids), -1)
        training_labels = np.where(held_out, -1, labels)
        scorer = fit_scorer(TrainingSet(layout, signatures, training_labels, folds, no_categories))
        landmark_ids = ids[scorer.landmark_rows]
        points = scorer.project_signatures(signatures[held_out])
        return _FoldModel(scorer, landmark_ids, ids[held_out], groups[held_out], points)

    models, scores = {}, np.full((len(ids), label_count, SCORE_COUNT), np.nan, np.float32)
    for fold, model in zip(usable_folds, map_ordered(fit_fold, usable_folds), strict=True):
        raise_if_cancelled(stop)
        models[fold] = model
        scores[folds == fold] = model.compute_scores(
            model.peer_points, model.peer_ids, model.peer_groups
        )
        progress(len(models), len(usable_folds), "Training without each case")
    is_judged = np.isfinite(scores[np.arange(len(ids)), labels, 0])
    calibrations = {}
    for fold in models:
        raise_if_cancelled(stop)
        selected = is_judged & (folds != fold)
        calibrations[fold] = fit_calibration(scores[selected], labels[selected])
    return models, calibrations
