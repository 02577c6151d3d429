"""Adding the selected image, or its regions, to the store from any tab."""

from collections.abc import Callable
from functools import partial

from ...annotations.annotation import Annotation
from ..layers.lung_anatomy import create_context_loader
from ..models.store_importer import StoreImporter
from .panel import Panel
from .prompts import DialogPrompts, create_scale_error_handler


def create_importer(panel: Panel) -> StoreImporter:
    """Return an importer that uses the runner of `panel`, and asks its questions in dialogs."""
    session, prompts = panel.session, DialogPrompts(panel)
    return StoreImporter(session.store, panel.runner, prompts, session.get_annotation_database)


def add_regions(
    panel: Panel,
    load_annotations: Callable[[], list[Annotation]],
    case: str | None = None,
    importer: StoreImporter | None = None,
) -> None:
    """Store regions of the selected image, asking for a missing pixel size.

    Parameters
    ----------
    panel
        Shows the progress and the outcome.
    load_annotations
        Called in the task. A region that is already stored keeps its label.
    case
        The case of the image, if it has none yet.
    importer
        By default, a new one.
    """
    plane, importer = panel.session.selection.get_plane(), importer or create_importer(panel)
    retry = partial(add_regions, panel, load_annotations, case, importer)
    on_error = create_scale_error_handler(panel, plane, retry)
    load_context = create_context_loader(panel.viewer, plane)
    importer.add_regions(plane, load_annotations, load_context, case, on_error)
