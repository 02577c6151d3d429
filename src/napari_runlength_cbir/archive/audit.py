"""Running every analysis of a store."""

from dataclasses import dataclass
from threading import Event

import numpy as np

from ..concurrency import ProgressCallback
from ..errors import LimitError
from ..store.catalog import Catalog
from ..store.store import Store
from .clustering import DEFAULT_CLUSTER_COUNT, Clusters, compute_clusters
from .duplicates import DuplicateGroup, find_duplicates
from .embedding import Embedding, compute_embedding
from .label_errors import SuspectLabel, TooFewLabelsError, find_label_errors
from .neighbours import group_rows
from .outliers import Outlier, find_outliers

MIN_SUSPECT_SCORE = 0.5


@dataclass(frozen=True)
class ClassBalance:
    """How many `items`, `files` and known `cases` have a `label`, which is None for unlabelled."""

    label: str | None
    items: int
    files: int
    cases: int


@dataclass(frozen=True, eq=False)
class Audit:
    """The state of a store.

    Attributes
    ----------
    balance
        A row for each label, largest first.
    embedding, clusters, duplicates, outliers
        The results of the `Store` methods.
    label_errors
        The labels that are more probably wrong than right.
    warnings
        Why an analysis was skipped.
    """

    balance: list[ClassBalance]
    embedding: Embedding
    clusters: Clusters
    duplicates: list[DuplicateGroup]
    label_errors: list[SuspectLabel]
    outliers: list[Outlier]
    warnings: list[str]

    def to_dict(self) -> dict[str, object]:
        """Return the findings as JSON values, without the per-item arrays."""
        return {
            "items": len(self.embedding),
            "balance": [vars(row) for row in self.balance],
            "clusters": self.clusters.list_summaries(),
            "duplicates": [group.to_dict() for group in self.duplicates],
            "label_errors": [suspect.to_dict() for suspect in self.label_errors],
            "outliers": [outlier.to_dict() for outlier in self.outliers],
            "warnings": self.warnings,
        }


def compute_audit(
    store: Store,
    top: int = 50,
    cluster_count: int = DEFAULT_CLUSTER_COUNT,
    *,
    progress: ProgressCallback | None = None,
    stop: Event | None = None,
) -> Audit:
    """Run every analysis of this package.

    Parameters
    ----------
    store
        A store with at least one item.
    top
        The maximum number of label errors, and of outliers of each kind.
    cluster_count
        The number of clusters.
    progress, stop
        A progress callback, and an event that raises `CancelledError`.

    Returns
    -------
    Audit
        The findings.
    """
    outliers = find_outliers(store, top, progress=progress, stop=stop)
    clusters = compute_clusters(store, cluster_count, progress=progress, stop=stop)
    embedding = compute_embedding(store, progress=progress, stop=stop)
    suspects, warnings = [], []
    try:
        suspects = find_label_errors(store, top, progress=progress, stop=stop)
    except (TooFewLabelsError, LimitError) as error:
        warnings.append(f"Labels were not checked. {error}")
    return Audit(
        compute_class_balance(embedding.catalog),
        embedding,
        clusters,
        find_duplicates(store, progress=progress, stop=stop),
        [suspect for suspect in suspects if suspect.score >= MIN_SUSPECT_SCORE],
        outliers,
        warnings,
    )


def compute_class_balance(catalog: Catalog) -> list[ClassBalance]:
    """Count the items, files and cases of each label of `catalog`, largest first."""
    names = (None, *catalog.labels.names)
    balance = [
        ClassBalance(
            name,
            len(rows),
            len(np.unique(catalog.file_ids[rows])),
            int(np.count_nonzero(np.unique(catalog.cases.codes[rows]) >= 0)),
        )
        for name, rows in zip(names, group_rows(catalog.labels.codes + 1, len(names)), strict=True)
        if len(rows)
    ]
    return sorted(balance, key=lambda row: -row.items)
