"""Relabelling a hit from the Search tab."""

from ..layers.planes import Plane
from ..models.search import SearchModel
from .dialogs import ask_value
from .panel import Panel


def relabel_hit(panel: Panel, model: SearchModel[Plane], index: int) -> None:
    """Ask, over `panel`, for the new label of the hit of `model` at `index`, and store it."""
    if model.result and model.result.hits:
        hit = model.result.hits[index]
        question = f"The label of hit {index + 1}, in {hit.name}:"
        if (label := ask_value(panel, "Relabel", question, str.strip, hit.label or "")) is not None:
            with panel.runner.report_errors():
                labels = panel.session.archive.labels
                labels.relabel_items(lambda _: [hit.id], label, model.reload_labels)


def undo_relabelling(panel: Panel, model: SearchModel[Plane]) -> None:
    """Revert the latest relabelling in `panel`'s store, and update the hits of `model`."""
    with panel.runner.report_errors():
        panel.session.archive.labels.undo_edit(model.reload_labels)
