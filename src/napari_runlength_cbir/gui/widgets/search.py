"""The Search tab: from a region to a gallery of hits, refined by marking them."""

from collections.abc import Callable, Iterator
from functools import partial

from napari.components import ViewerModel
from napari.utils.events import Event

from ..layers.hit_navigator import HitNavigator
from ..layers.lung_anatomy import create_context_loader
from ..layers.montage import find_hit_index
from ..layers.mouse_events import is_click
from ..layers.planes import Plane
from ..models.search import SearchModel
from ..models.selection import NO_IMAGE
from ..models.store_handle import EMPTY_STORE_MESSAGE
from .controls import create_button, create_menu_button, create_options_button, create_row
from .explanation import ExplanationDialog
from .gallery import Gallery
from .hit_labels import relabel_hit, undo_relabelling
from .panel import Panel, error_reporting_slot
from .prompts import create_scale_error_handler
from .search_options import SearchOptionsForm
from .selectors import create_image_row, create_region_row
from .task_status import TaskStatusWidget

START_MESSAGE = "Press Draw, draw round some tissue, and press Q."


class SearchWidget(Panel):
    """Finds the store's items that resemble the image, the view or the drawn regions."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.model = SearchModel[Plane](self.session.store, self.runner)
        self.navigator = HitNavigator(self.session.selection, self.model, self.runner)
        self.explanation_dialog: ExplanationDialog | None = None
        # The delay lets the gallery paint before the layers, which are slower.
        self._schedule_layer_update = self.create_debounced_slot(self.navigator.update_layers, 10)
        self._create_controls()
        self._connect_signals()
        self._bind_keys()
        self._update_controls()

    def _create_controls(self) -> None:
        self.options, self.gallery = SearchOptionsForm(), Gallery()
        self.search_button = create_button("Search (Q)", self.start_search)
        self.options_button = create_options_button(self.options)
        self.again_button = create_button(
            "Search again", self.search_again, "Learn from hits marked right (G) or wrong (W)."
        )
        self.back_button = create_button("Back", self.go_back, "Return to where you were (H).")
        self.more_button = create_menu_button(
            "More",
            {
                "Why did this hit match?": self.explain_hit,
                "Undo the last mark or round (U)": self.model.undo_step,
                "Relabel this hit…": lambda: relabel_hit(
                    self, self.model, self.gallery.currentRow()
                ),
                "Undo the last relabelling": lambda: undo_relabelling(self, self.model),
                "Zoom to the hits": self.navigator.zoom_to_montage,
                "Export hits as CSV…": self.export_csv,
            },
        )
        self._result_row = create_row(self.again_button, self.back_button, self.more_button)
        label_runner = self.session.archive.labels.runner
        self.form.addRow(TaskStatusWidget(label_runner, owns_runner=False, shows_status=False))
        self.add_row("Image", create_image_row(self))
        self.add_row("Region", create_region_row(self))
        search_row = create_row(self.search_button, self.options_button, stretch=0)
        for widget in (search_row, self.options, self.task_status, self.gallery, self._result_row):
            self.column.addWidget(widget, int(widget is self.gallery))

    def _connect_signals(self) -> None:
        self.options.changed.connect(self.search_again)
        self.gallery.hit_activated.connect(self.open_hit)
        self.gallery.mark_requested.connect(self.model.toggle_mark)
        self.gallery.currentRowChanged.connect(self.create_debounced_slot(self._update_explanation))
        self.connect_signal(self.model.hits_changed, self._on_hits_changed)
        for signal in (
            self.model.result_changed,
            self.navigator.view_changed,
            self.session.store.summary_changed,
            self.session.selection.choices_changed,
        ):
            self.connect_signal(signal, self._update_controls)
        self.viewer.mouse_drag_callbacks.append(self._on_canvas_pressed)
        self.cleanup.callback(self.viewer.mouse_drag_callbacks.remove, self._on_canvas_pressed)

    def _bind_keys(self) -> None:
        bindings: dict[str, Callable[[], object]] = {
            "Q": self.start_search,
            "Shift-Q": self.search_again,
            "G": partial(self._mark_current_hit, True),
            "W": partial(self._mark_current_hit, False),
            "U": self.model.undo_step,
            "J": partial(self._open_adjacent_hit, 1),
            "K": partial(self._open_adjacent_hit, -1),
            "H": self.go_back,
        }
        for key, callback in bindings.items():
            self.bind_key(key, callback)

    @error_reporting_slot
    def start_search(self) -> None:
        """Search with the selected image or regions."""
        self.activation_requested.emit()
        plane = self.session.selection.get_plane()
        self.model.start_search(
            plane,
            self.options.get_options(),
            self.session.selection.get_region_loader(plane),
            create_context_loader(self.viewer, plane),
            create_scale_error_handler(self, plane, self.start_search),
        )

    @error_reporting_slot
    def search_again(self) -> None:
        """Repeat the query with the current options and marks."""
        self.model.repeat_search(self.options.get_options())

    def open_hit(self, index: int) -> None:
        """Show the hit at `index` of the gallery within its image."""
        self.gallery.setCurrentRow(index)
        self.navigator.open_hit(index)

    @error_reporting_slot
    def go_back(self) -> None:
        """Return to the view before the hit was opened, or else before the search."""
        self.navigator.go_back()

    def explain_hit(self) -> None:
        """Open a window on why the current hit matched. It follows the gallery's cursor."""
        if (result := self.model.result) and result.hits:
            self.explanation_dialog = self.explanation_dialog or ExplanationDialog(self)
            self.explanation_dialog.explain_hit(result, self.gallery.currentRow())

    def export_csv(self) -> None:
        """Write the hits as CSV, with the settings that found them."""
        if result := self.model.result:
            name = f"{result.request.plane.file_stem}-hits.csv"
            self.export_file("Export hits", name, lambda path, _: result.write_csv(path))

    def _mark_current_hit(self, relevant: bool) -> None:
        if self.gallery.count():
            self.model.toggle_mark(self.gallery.currentRow(), relevant)
            next_index = min(self.gallery.currentRow() + 1, self.gallery.count() - 1)
            self.gallery.setCurrentRow(next_index)
            if self.navigator.is_visiting_hit:
                self.open_hit(next_index)

    def _open_adjacent_hit(self, offset: int) -> None:
        if count := self.gallery.count():
            offset = offset if self.navigator.is_visiting_hit else 0
            self.open_hit((self.gallery.currentRow() + offset) % count)

    def _update_explanation(self) -> None:
        if self.explanation_dialog and self.explanation_dialog.isVisible():
            self.explain_hit()

    def _on_canvas_pressed(self, _: object, event: Event) -> Iterator[None]:
        mode = getattr(self.viewer.layers.selection.active, "mode", "pan_zoom")
        if mode == "pan_zoom" and (yield from is_click(event)):
            index = find_hit_index(self.viewer, event.position, self.gallery.count())
            if index is not None:
                self.open_hit(index)

    def _on_hits_changed(self) -> None:
        if result := self.model.result:
            self.gallery.show_hits(result.hits, result.thumbnails)
            self._schedule_layer_update()
        else:
            self.gallery.clear()

    def _update_controls(self) -> None:
        """Enable the available actions, and show the result's summary or the next step."""
        result, summary = self.model.result, self.session.store.summary
        if result:
            self.gallery.show_marks(result.hits, result.marks)
        if summary and summary.settings:
            self.options.set_ranking_choices(summary.uses_assert)
        self._result_row.setVisible(result is not None)
        self.again_button.setEnabled(bool(result and result.marks))
        self.back_button.setEnabled(self.navigator.can_go_back)
        if self.runner.is_busy:
            return
        if result:
            self.runner.set_status(result.format_summary())
        elif self.session.selection.image is None:
            self.runner.set_status(NO_IMAGE)
        elif summary and not summary.item_count:
            message = summary.error_message
            self.runner.set_status(message or EMPTY_STORE_MESSAGE, error=bool(message))
        else:
            self.runner.set_status(START_MESSAGE)
