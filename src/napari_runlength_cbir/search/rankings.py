"""The registry of rankings."""

from importlib import import_module

from ..errors import ArgumentError, get_registry_entry
from .ranker import Ranker, TrainingSet

APPEARANCE, LABELS = "appearance", "labels"

# Ranking name -> "module:function", imported on first use. All but APPEARANCE are supervised.
RANKINGS = {
    APPEARANCE: "rankers.appearance:fit_appearance_ranker",
    LABELS: "rankers.labels:fit_label_ranker",
    "selected": "rankers.feature_selection:fit_selected_ranker",
    "tree": "rankers.decision_tree:fit_tree_ranker",
    "customized": "rankers.customized:fit_customized_ranker",
    "weighted": "rankers.weighted:fit_weighted_ranker",
}


def fit_ranker(name: str, training: TrainingSet, /, **options: object) -> Ranker:
    """Fit a ranking by name.

    Parameters
    ----------
    name
        A key of `RANKINGS`.
    training
        The items to fit on.
    **options
        Only "appearance" accepts any; see `DivergenceRanker.from_layout`.

    Returns
    -------
    Ranker
        The fitted ranking.
    """
    module_name, _, function_name = get_registry_entry(RANKINGS, name, "ranking").partition(":")
    if options and name != APPEARANCE:
        raise ArgumentError(f"The ranking {name!r} has no option {min(options)!r}.")
    fit_function = getattr(import_module(f".{module_name}", __package__), function_name)
    ranker: Ranker = fit_function(training, **options)
    return ranker
