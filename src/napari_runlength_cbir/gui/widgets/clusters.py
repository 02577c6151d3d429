"""The Clusters page: tissue types found without labels, with typical tiles of each."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from napari.components import ViewerModel
from qtpy.QtWidgets import QSpinBox

from ...errors import CbirError
from ...store.items import Item
from ..formatting import format_count
from ..layers.cluster_layer import CLUSTERS, annotate_cluster, show_cluster_map
from ..layers.codes import generate_contrasting_colors
from ..layers.planes import Plane
from ..layers.roles import hide_layers
from ..models.item_list import ItemListModel
from ..models.task_runner import Task
from .browse import show_items
from .controls import create_button, create_line_edit, create_menu_button, create_row
from .item_grid import COLUMN_COUNT, ItemGrid
from .panel import Panel, error_reporting_slot
from .prompts import create_scale_error_handler
from .task_status import TaskStatusWidget

if TYPE_CHECKING:
    from ...archive.cluster_map import ClusterMap
    from ...archive.clustering import Clusters

_START_MESSAGE = "Press Find clusters to group the store's items by appearance. It needs no labels."
_RESULT_MESSAGE = "Typical items of each cluster. Click one, and name its cluster below."


class ClustersWidget(Panel):
    """Clusters the selected store, and turns a cluster into a label, a layer or a class."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self._analysis, self._labels = self.session.archive.analysis, self.session.archive.labels
        self._row_clusters: list[int] = []
        self._sizes: dict[int, int] = {}
        self._painted_plane: Plane | None = None
        self.count = QSpinBox()
        self.count.setRange(2, 32)
        self.count.setValue(8)
        self.count.setToolTip("The number of clusters")
        self.find_button = create_button("Find clusters", self.find_clusters)
        self.paint_button = create_button("Show on the image", self.paint_clusters)
        items = ItemListModel(self.session.store, self.create_runner())
        self.grid = ItemGrid(self, items, self._format_caption)
        self.grid.setSelectionMode(ItemGrid.SelectionMode.SingleSelection)
        self.name = create_line_edit("name of the selected cluster")
        self.action_button = create_menu_button(
            "Use",
            {
                "Label its unlabelled items": partial(self.label_cluster, True),
                "Relabel all its items": partial(self.label_cluster, False),
                "Start a class on the image": self.start_class,
                "Browse its items": self.browse_cluster,
                "Undo the last relabelling": self.undo_relabelling,
            },
        )
        self.cluster_status = TaskStatusWidget(self._analysis.cluster_runner, owns_runner=False)
        for widget in (
            create_row(self.count, self.find_button, self.paint_button),
            self.cluster_status,
            self.grid,
            TaskStatusWidget(self._labels.runner, owns_runner=False, shows_status=False),
            self.task_status,
            create_row(self.name, self.action_button),
        ):
            self.column.addWidget(widget, int(widget is self.grid))
        self.connect_signal(self._analysis.clusters_changed, self._on_clusters_changed)
        self.connect_signal(self.session.selection.plane_changed, self._hide_stale_layer)
        self._on_clusters_changed()

    def find_clusters(self) -> None:
        """Cluster the store."""
        self._analysis.compute_clusters(self.count.value())

    @error_reporting_slot
    def paint_clusters(self) -> None:
        """Show the cluster of each tile of the selected image as a layer."""
        count = len(self._get_clusters())

        def on_result(plane: Plane, cluster_map: ClusterMap) -> None:
            show_cluster_map(self.viewer, plane, cluster_map, count)
            self._painted_plane = plane
            self._hide_stale_layer()
            self.runner.set_status("The Clusters layer has the colours of the stripes above.")

        self._map_image(on_result, self.paint_clusters)

    def label_cluster(self, unlabelled_only: bool) -> None:
        """Label the selected cluster's items, or its `unlabelled_only`, with the typed name."""
        with self.runner.report_errors():
            select_ids = self._analysis.create_cluster_selector(
                self._get_cluster(), unlabelled_only
            )
            self._labels.relabel_items(select_ids, self._get_name(), self.runner.set_status)

    @error_reporting_slot
    def start_class(self) -> None:
        """Annotate the selected cluster on the selected image, as a class with the typed name."""
        cluster, name, annotation = self._get_cluster(), self._get_name(), self.session.annotation
        _, annotations = annotation.get_image()

        def on_result(_: Plane, cluster_map: ClusterMap) -> None:
            annotate_cluster(annotations, cluster_map, cluster, name)
            annotation.select_class(name)
            self.runner.set_status(f"Cluster {cluster} is now class {name} in the Annotate tab.")

        self._map_image(on_result, self.start_class)

    @error_reporting_slot
    def browse_cluster(self) -> None:
        """List the selected cluster's items on the Browse page, most typical first."""
        cluster = self._get_cluster()
        show_items(self, self._get_clusters().get_item_ids(cluster), f"in cluster {cluster}")

    @error_reporting_slot
    def undo_relabelling(self) -> None:
        """Revert the latest relabelling."""
        self._labels.undo_edit(self.runner.set_status)

    def _map_image(
        self, on_result: Callable[[Plane, ClusterMap], object], retry: Callable[[], object]
    ) -> None:
        plane, handle = self.session.selection.get_plane(), self.session.store.handle
        clusters, ignore_scale = self._get_clusters(), self.session.store.ignore_scale

        def assign_tiles(task: Task) -> ClusterMap:
            from ...archive.cluster_map import paint_clusters

            store, source = handle.open_store(), plane.open_source()
            if ignore_scale and not store.settings.resolution:
                source = source.replace(mpp=None)
            return paint_clusters(
                store, clusters, source, progress=task.report_progress, stop=task.stop
            )

        self.runner.run_task(
            "Assigning tiles",
            assign_tiles,
            lambda result: plane.is_in_viewer(self.viewer) and on_result(plane, result),
            create_scale_error_handler(self, plane, retry),
        )

    def _hide_stale_layer(self) -> None:
        with suppress(CbirError):  # no image, or a slider has left it
            if self.session.selection.get_plane().is_same_plane(self._painted_plane):
                return
        self._hide_layer()

    def _hide_layer(self) -> None:
        if self._painted_plane is not None:
            hide_layers(self.viewer, CLUSTERS)
        self._painted_plane = None

    def _get_clusters(self) -> Clusters:
        if self._analysis.clusters is None:
            raise CbirError(_START_MESSAGE)
        return self._analysis.clusters

    def _get_cluster(self) -> int:
        if not len(rows := self.grid.get_selected_rows()):
            raise CbirError("Click a thumbnail of the cluster first.")
        return self._row_clusters[int(rows[0])]

    def _get_name(self) -> str:
        if not (name := self.name.text().strip()):
            raise CbirError("Type a name for the cluster first.")
        return name

    def _format_caption(self, row: int, item: Item) -> list[str]:
        cluster = self._row_clusters[row]
        if row and self._row_clusters[row - 1] == cluster:
            return [f"Cluster {cluster}", item.label or "Unlabelled"]
        return [f"Cluster {cluster}", format_count(self._sizes[cluster], "item")]

    def _on_clusters_changed(self) -> None:
        self._hide_layer()
        clusters, ids = self._analysis.clusters, []
        self._sizes, self._row_clusters = {} if clusters is None else clusters.sizes, []
        for cluster in self._sizes:
            typical_ids = self._get_clusters().get_typical_ids(cluster, COLUMN_COUNT).tolist()
            ids += typical_ids
            self._row_clusters += [cluster] * len(typical_ids)
        palette = generate_contrasting_colors(len(self._sizes))
        self.grid.set_item_colors(palette[[cluster - 1 for cluster in self._row_clusters]])
        self.grid.items.set_ids([])  # clears the selection
        self.grid.items.set_ids(ids)
        self._analysis.cluster_runner.set_status(_RESULT_MESSAGE if ids else _START_MESSAGE)
        for button in (self.paint_button, self.action_button):
            button.setEnabled(bool(ids))
