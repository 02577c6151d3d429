"""The models that the pages for browsing and curating a store share."""

from .browser import BrowserModel
from .label_history import LabelHistory
from .store import StoreModel
from .store_analysis import StoreAnalysis
from .task_runner import Dispatch, TaskRunner


class ArchiveModels:
    """Owns the label history, the analysis and the browser of `store`, which use `dispatch`."""

    def __init__(self, store: StoreModel, dispatch: Dispatch) -> None:
        self.labels = LabelHistory(store, TaskRunner(dispatch))
        self.analysis = StoreAnalysis(store, dispatch)
        self.browser = BrowserModel(store, self.analysis, dispatch)

    def close(self) -> None:
        """Stop the tasks."""
        for model in (self.labels.runner, self.analysis, self.browser):
            model.close()
