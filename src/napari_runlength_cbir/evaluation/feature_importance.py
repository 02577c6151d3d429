"""The features that discriminate each label or perceptual category (ASSERT, 4.5 to 4.7)."""

from dataclasses import asdict, astuple, dataclass, fields

from ..errors import get_registry_entry
from ..file_output import StrPath, write_csv
from ..search.rankers.feature_selection import compute_learnable_mask
from ..search.rankers.weighted import analyse_categories
from ..store.store import Store
from ..validation import check_type


@dataclass(frozen=True)
class FeatureRow:
    """One feature of the subset that best separates a group from the rest.

    Attributes
    ----------
    group, items
        The label or category, and the number of its items that were tested.
    f, p
        The MANOVA of the whole subset. The subset was selected for its F, so p is optimistic.
    feature
        The feature's name.
    weight
        Its Bonferroni weight: 0 if it separates the group significantly from no other group.
    """

    group: str
    items: int
    f: float
    p: float
    feature: str
    weight: float


@dataclass(frozen=True)
class FeatureTable:
    """The discriminating features of each group.

    Attributes
    ----------
    by
        "label" or "category".
    rows
        Within each group, in descending order of weight.
    """

    by: str
    rows: list[FeatureRow]

    def to_dicts(self) -> list[dict[str, str | float]]:
        """Return the rows as JSON values."""
        return [asdict(row) for row in self.rows]

    def to_csv(self, path: StrPath, overwrite: bool = False) -> None:
        """Write the rows, with `by` as the heading of the first column.

        Parameters
        ----------
        path
            The output file.
        overwrite
            Whether an existing file may be replaced.
        """
        header = [self.by, *(field.name for field in fields(FeatureRow)[1:])]
        write_csv(path, header, map(astuple, self.rows), overwrite)


def feature_table(store: Store, by: str | None = None) -> FeatureTable:
    """Test each group of a store's items against the rest, for any signature method.

    Parameters
    ----------
    store
        An open store.
    by
        "label" or "category". By default, categories if the store has enough of them. Groups of
        fewer than 3 items are left out.

    Returns
    -------
    FeatureTable
        The selected features of each group.
    """
    check_type("store", store, Store, "Open the file with Store(path) first.")
    training = store.sample_training_data()
    if by is None:
        by = "category" if compute_learnable_mask(training.categories).any() else "label"
    group_names = get_registry_entry(
        {"label": training.label_names, "category": training.category_names}, by, "group"
    )
    rows = []
    for analysis in analyse_categories(training, by == "category"):
        group = (group_names[analysis.code], analysis.item_count, analysis.test.f, analysis.test.p)
        weighted_features = zip(analysis.features, analysis.weights.tolist(), strict=True)
        for feature, weight in sorted(weighted_features, key=lambda pair: -pair[1]):
            rows.append(FeatureRow(*group, training.layout.names[feature], weight))
    return FeatureTable(by, rows)
