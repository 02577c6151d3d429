"""The labelled items that serve as the queries and the candidates of an evaluation."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..errors import ArgumentError, CbirError, get_registry_entry
from ..limits import MAX_SCORED_LABELS, check_limit
from ..search.ranker import LabelCodes
from ..search.sampling import sample_stratified
from ..store.catalog import Catalog, CategoricalColumn, Ids
from ..validation import check_type, coerce_to_list

type RowIndices = NDArray[np.intp]
type LabelMerge = Mapping[str, Iterable[str] | str]

FOLD_COUNT = 5


@dataclass(frozen=True, eq=False)
class EvaluationDataset:
    """Arrays of shape (items,) over the labelled items, in the store's tie-breaking order.

    Attributes
    ----------
    labels
        The labels that are scored, after merging.
    training_labels, categories
        The store's own labels and perceptual categories, on which rankers are fitted.
    groups
        The leave-out unit: a query never retrieves an item of its own group.
    """

    ids: Ids
    labels: CategoricalColumn
    training_labels: CategoricalColumn
    categories: CategoricalColumn
    groups: LabelCodes
    is_region: NDArray[np.bool_]

    @classmethod
    def from_catalog(cls, catalog: Catalog, leave_out: str, merge: LabelMerge) -> Self:
        """Select a store's labelled items.

        Parameters
        ----------
        catalog
            The store's catalog.
        leave_out
            "case", "file" or "item".
        merge
            The old labels to score as each new label.

        Returns
        -------
        EvaluationDataset
            One row per labelled item.
        """
        units = {"case": catalog.groups, "file": catalog.file_ids, "item": catalog.ids}
        groups = get_registry_entry(units, leave_out, "unit for leave_out")
        labels = catalog.labels
        if not labels.count_items():
            raise CbirError("Evaluation needs labels, and no item has one. Label some items first.")
        merged = _merge_labels(labels, merge)
        check_limit(len(merged.names), MAX_SCORED_LABELS, "labels to score")
        dataset = cls(catalog.ids, merged, labels, catalog.categories, groups, catalog.is_region)
        return dataset.select_rows(np.flatnonzero(labels.codes >= 0))

    def __len__(self) -> int:
        return len(self.ids)

    def select_rows(self, rows: RowIndices) -> Self:
        """Return the dataset restricted to the row indices `rows`, in that order."""
        labels, training_labels, categories = (
            replace(column, codes=column.codes[rows])
            for column in (self.labels, self.training_labels, self.categories)
        )
        groups, is_region = self.groups[rows], self.is_region[rows]
        return type(self)(self.ids[rows], labels, training_labels, categories, groups, is_region)

    @cached_property
    def label_counts(self) -> NDArray[np.intp]:
        """The (labels,) number of items of each label."""
        return np.bincount(self.labels.codes, minlength=len(self.labels.names))

    @property
    def has_two_groups(self) -> bool:
        """Whether any candidate remains once a query's group is left out."""
        return bool((self.groups != self.groups[:1]).any())

    def sample_rows(self, max_count: int, balanced: bool) -> RowIndices:
        """Draw a deterministic sample, stratified by label.

        Parameters
        ----------
        max_count
            The maximum number of rows.
        balanced
            Whether each label gets an equal number of rows, instead of a proportional one.

        Returns
        -------
        ndarray
            Row indices.
        """
        if len(self) <= max_count:
            return np.arange(len(self))
        labels = self.labels.codes
        return sample_stratified(labels, max_count, None if balanced else self.label_counts[labels])

    def compute_weights(self, rows: RowIndices) -> NDArray[np.float64]:
        """Return the number of items that each of the sampled `rows` represents."""
        labels = self.labels.codes[rows]
        return np.asarray(self.label_counts[labels] / np.bincount(labels)[labels])

    @cached_property
    def fold_indices(self) -> LabelCodes:
        """Each item's fold. A label's groups are assigned round-robin, and never split."""
        _, first_rows, group_indices = np.unique(
            self.groups, return_index=True, return_inverse=True
        )
        # Order groups by first occurrence, as their numbers depend on the order of indexing.
        order = np.argsort(first_rows)[np.random.default_rng(0).permutation(len(first_rows))]
        order = order[np.argsort(self.labels.codes[first_rows[order]], kind="stable")]
        return np.argsort(order)[group_indices] % FOLD_COUNT


def _merge_labels(labels: CategoricalColumn, merge: LabelMerge) -> CategoricalColumn:
    """Recode the labels, dropping the names that no item has."""
    example = 'For example: {"benign": ["normal", "polyp"]}.'
    check_type("merge", merge, Mapping, example)
    counts, new_names = labels.count_items(), dict[str, str]()
    for new_name, old_names in merge.items():
        check_type("Each key of merge", new_name, str, example)
        for old_name in coerce_to_list("the labels in merge", old_names, str):
            get_registry_entry(counts, old_name, "label")
            if new_names.setdefault(old_name, new_name) != new_name:
                raise ArgumentError(f"merge maps the label {old_name!r} to two others. Choose one.")
    names = tuple(sorted({new_names.get(name, name) for name in counts}))
    codes = {name: code for code, name in enumerate(names)}
    new_codes = [codes.get(new_names.get(name, name), -1) for name in labels.names]
    return CategoricalColumn(names, np.array([*new_codes, -1])[labels.codes])
