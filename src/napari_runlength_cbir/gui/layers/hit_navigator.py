"""Moving the camera to the hits of a search, to one hit in its image, and back."""

from dataclasses import dataclass

import numpy as np
from psygnal import Signal

from ..models.search import SearchModel
from ..models.search_request import SearchRequest
from ..models.task_runner import TaskRunner
from .hits import OpenedHit, compute_world_edges, open_hit, show_hit, show_outline
from .image_choices import HIT
from .layer_selection import LayerSelection
from .montage import CAPTIONS, MONTAGE, show_montage
from .planes import Plane
from .roles import find_layer, get_layer_role
from .transforms import PlaneTransform, compute_layer_corners, compute_view_corners, fit_camera


@dataclass(frozen=True)
class _SavedView:
    """A camera position, and the hit that the hit layer showed at the time."""

    center: tuple[float, ...]
    zoom: float
    opened: OpenedHit | None


class HitNavigator:
    """Shows the hits of a search as layers, and keeps the views to return to.

    There are at most two such views: the one before the search, and the one before the first hit
    was opened.

    Parameters
    ----------
    selection
        The viewer's selected image.
    search
        The hits.
    runner
        Opens hits.

    Attributes
    ----------
    is_visiting_hit
        Whether the camera was moved to a hit, and has not gone back.
    """

    view_changed = Signal()

    def __init__(
        self, selection: LayerSelection, search: SearchModel[Plane], runner: TaskRunner
    ) -> None:
        self.is_visiting_hit = False
        self._viewer, self._selection = selection.viewer, selection
        self._search, self._runner = search, runner
        self._saved_views: list[_SavedView] = []
        self._opened: OpenedHit | None = None
        self._is_new_request = False
        search.request_changed.connect(self._on_request_changed)

    @property
    def can_go_back(self) -> bool:
        """Whether there is a view to return to."""
        return bool(self._search.result and self._saved_views)

    def update_layers(self) -> None:
        """Show the current hits. Those of a new request are brought into view beside its image."""
        if (result := self._search.result) is None:
            return
        plane = result.request.plane
        show_montage(
            self._viewer, result.hits, result.thumbnails, plane.get_top_layer(self._viewer)
        )
        if self._is_new_request and result.hits:
            self._is_new_request = False
            self._reveal_montage(plane)
        if not self.is_visiting_hit:
            self._outline_query(result.request)
        self.view_changed.emit()

    def zoom_to_montage(self) -> None:
        """Fill the canvas with the montage, which is recreated if the user has deleted it."""
        self.update_layers()
        if (layer := find_layer(self._viewer, MONTAGE)) is not None:
            if not self._saved_views:
                self._save_view()
            self._show_montage_layers()
            fit_camera(self._viewer, compute_layer_corners(self._viewer, layer))
            self.view_changed.emit()

    def open_hit(self, index: int) -> None:
        """Open the hit at `index` in a task, then zoom to it and outline it."""
        if (result := self._search.result) is None:
            return
        request, hit = result.request, result.hits[index]
        self._runner.run_task(
            "Opening",
            lambda _: (open_hit(request.store, hit), request.contains_hit(hit)),
            lambda outcome: self._visit_hit(request.plane, *outcome),
        )

    def go_back(self) -> None:
        """Return to the last saved view. If it showed an earlier hit, that hit returns too."""
        if (result := self._search.result) is None or not self._saved_views:
            return
        self._runner.discard_task()
        view, plane = self._saved_views.pop(), result.request.plane
        self.is_visiting_hit = False
        is_replaced = view.opened is not self._opened and find_layer(self._viewer, HIT)
        if view.opened and is_replaced and get_layer_role(plane.layer) == HIT:
            self._show_hit_layer(view.opened, plane)
        camera = self._viewer.scene.camera
        camera.center, camera.zoom = view.center, view.zoom
        if plane.is_in_viewer(self._viewer):  # drawing on the hit has selected its image
            self._selection.select_image(plane.choice)
        self._outline_query(result.request)
        self.view_changed.emit()

    def _on_request_changed(self) -> None:
        if self.is_visiting_hit:
            self._saved_views.clear()
        self._is_new_request, self.is_visiting_hit = True, False

    def _reveal_montage(self, plane: Plane) -> None:
        viewer = self._viewer
        self._show_montage_layers()
        corners = compute_layer_corners(viewer, find_layer(viewer, MONTAGE))
        view = compute_view_corners(viewer)
        if ((corners >= view.min(axis=0)) & (corners <= view.max(axis=0))).all():
            return
        self._saved_views.clear()
        self._save_view()
        if plane.is_in_viewer(viewer):
            corners = np.concatenate([corners, compute_layer_corners(viewer, plane.layer)])
        fit_camera(viewer, corners, 0.97)

    def _show_montage_layers(self) -> None:
        for role in (MONTAGE, CAPTIONS):
            if (layer := find_layer(self._viewer, role)) and not layer.visible:
                layer.visible = True

    def _visit_hit(self, plane: Plane, opened: OpenedHit, is_on_query_plane: bool) -> None:
        if not self.is_visiting_hit:
            self._save_view()
        self.is_visiting_hit, self._is_new_request = True, False
        transform = None
        if is_on_query_plane and not opened.error_message:  # it needs no layer of its own
            transform = self._get_displayed_transform(plane)
        transform = transform or self._show_hit_layer(opened, plane)
        fit_camera(self._viewer, transform.to_world(opened.view_corners))
        show_outline(self._viewer, transform.to_world(opened.edges))
        self.view_changed.emit()
        if opened.error_message:
            self._runner.set_status(f"{opened.error_message} This is the store's overview.", True)

    def _get_displayed_transform(self, plane: Plane) -> PlaneTransform | None:
        """Return the transform of `plane`, or None if it is removed, hidden or not displayed."""
        layer, expected = plane.layer, plane.transform
        if not plane.is_in_viewer(self._viewer) or get_layer_role(layer) or not layer.visible:
            return None
        current = PlaneTransform.from_layer(self._viewer, layer, plane.choice.channel_axis)
        return current if (current.axes, current.index) == (expected.axes, expected.index) else None

    def _save_view(self) -> None:
        camera = self._viewer.scene.camera
        self._saved_views.append(_SavedView(camera.center, camera.zoom, self._opened))

    def _show_hit_layer(self, opened: OpenedHit, plane: Plane) -> PlaneTransform:
        transform = show_hit(self._viewer, opened, above=plane.get_top_layer(self._viewer))
        if self._opened:
            self._opened.source.close()
        self._opened = opened
        return transform

    def _outline_query(self, request: SearchRequest[Plane]) -> None:
        edges = compute_world_edges(request.widened_regions, request.plane.transform)
        show_outline(self._viewer, edges)
