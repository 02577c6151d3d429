"""One dock that holds every widget, in at most six tabs."""

from functools import partial
from typing import Any

from napari.components import ViewerModel
from qtpy.QtWidgets import QTabWidget, QWidget

from .annotate import AnnotateWidget
from .assert_panel import AssertWidget
from .browse import BrowseWidget
from .clusters import ClustersWidget
from .evaluate import EvaluateWidget
from .panel import Dockable, Panel
from .quantize import QuantizeWidget
from .review import ReviewWidget
from .search import SearchWidget
from .signature import SignatureWidget
from .store import StoreWidget
from .study import StudyWidget

TABS: dict[str, dict[str, type[Panel]]] = {
    "Annotate": {"Annotate": AnnotateWidget},
    "Study": {"Study": StudyWidget},
    "Search": {"Search": SearchWidget},
    "Store": {
        "Store": StoreWidget,
        "Browse": BrowseWidget,
        "Clusters": ClustersWidget,
        "Review": ReviewWidget,
        "Evaluate": EvaluateWidget,
        "ASSERT": AssertWidget,
    },
    "Quantize": {"Quantize": QuantizeWidget},
    "Signature": {"Signature": SignatureWidget},
}
"""The panels of each tab, by name. A tab with several panels shows them as pages."""

_FIRST_PAGE_TITLE = "Contents"


class Dock(Dockable):
    """All the widgets. `dock["Search"]` brings a panel to the front and returns it.

    Parameters
    ----------
    napari_viewer
        The viewer. napari passes it to a parameter of this name.
    """

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__()
        self.tabs = _create_tab_widget()
        self.tabs.setStyleSheet("QTabBar::tab { padding: 3px 6px; min-width: 0; }")
        self.panels: dict[str, Any] = {}
        # For each panel: the tab widgets above it, each with the child that leads to the panel.
        self._paths: dict[str, list[tuple[QTabWidget, QWidget]]] = {}
        for title, panel_types in TABS.items():
            panels = {name: panel_type(napari_viewer) for name, panel_type in panel_types.items()}
            self._add_tab(title, panels)
        pages, assert_panel = self._paths["ASSERT"][-1][0], self.panels["ASSERT"]
        set_assert_visible = partial(pages.setTabVisible, pages.indexOf(assert_panel))
        assert_panel.applicable_changed.connect(set_assert_visible)
        set_assert_visible(assert_panel.is_applicable)
        self.column.setContentsMargins(0, 2, 0, 0)
        self.column.addWidget(self.tabs)

    def __getitem__(self, name: str) -> Any:
        _show_path(self._paths[name])
        return self.panels[name]

    def _add_tab(self, title: str, panels: dict[str, Panel]) -> None:
        pages = _create_tab_widget() if len(panels) > 1 else None
        tab = panels[title] if pages is None else pages
        self.tabs.addTab(tab, title)
        for name, panel in panels.items():
            self.panels[name], self._paths[name] = panel, [(self.tabs, tab)]
            if pages is not None:
                pages.addTab(panel, _FIRST_PAGE_TITLE if name == title else name)
                self._paths[name].append((pages, panel))
            panel.activation_requested.connect(partial(_show_path, self._paths[name]))


def _create_tab_widget() -> QTabWidget:
    tabs = QTabWidget()
    tabs.setUsesScrollButtons(False)  # the dock is then wide enough for every tab
    return tabs


def _show_path(path: list[tuple[QTabWidget, QWidget]]) -> None:
    for tabs, child in path:
        tabs.setCurrentWidget(child)
