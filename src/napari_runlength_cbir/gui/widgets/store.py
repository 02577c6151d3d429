"""The Store tab: selecting a store, adding to it, and editing its contents."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from napari.components import ViewerModel

from ...annotations.annotation import Annotation
from ...errors import CbirError, EmptyStoreError
from ...signatures.methods import DEFAULT_METHOD, METHODS
from ...store.database import get_default_store_path
from ...store.items import Item
from ..formatting import format_count
from ..layers.annotations import get_selected_annotations
from ..models.store_contents import Entry
from ..models.store_editor import StoreEditor, count_replaced_entries
from ..models.store_handle import EMPTY_STORE_MESSAGE
from . import dialogs, store_actions, store_exports
from .controls import PlainTextLabel, create_button, create_menu_button, create_row, format_tooltip
from .detail_list import DetailList
from .label_source import LabelSourceControls
from .panel import Panel, error_reporting_slot
from .prompts import DialogPrompts, create_scale_error_handler
from .rebuild_dialog import RebuildDialog
from .store_table import StoreTable

_STORE_FILTER = "Stores (*.cbir);;All files (*)"


class StoreWidget(Panel):
    """Creates and opens stores, indexes images and regions, and edits or removes them."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.importer = store_actions.create_importer(self)
        self.editor = StoreEditor(
            self.session.store, self.runner, self.session.get_annotation_database
        )
        self.name, self.details, self.contents = PlainTextLabel(), DetailList(), StoreTable(self)
        self._create_buttons()
        self.add_row("Store", create_row(self.name, self.store_button, stretch=0))
        self.labelling = LabelSourceControls(self)
        self.column.addWidget(create_row(self.directory_button, self.add_button))
        for widget in (self.task_status, self.details, self.contents, self.edit_button):
            self.column.addWidget(widget, int(widget is self.contents))
        self.contents.table.itemSelectionChanged.connect(self._update_controls)
        self.contents.cell_edited.connect(self._on_cell_edited)
        for model in (self.importer, self.editor):
            self.connect_event(model.details_reported, lambda lines: self.details.set_lines(lines))
        self.connect_signal(self.editor.edit_finished, self.contents.reload_rows)
        self.connect_signal(self.runner.busy_changed, self._update_controls)
        self.connect_signal(self.session.store.store_switched, self._update_controls)
        self._update_controls()

    def _create_buttons(self) -> None:
        other_methods = [name for name in METHODS if name != DEFAULT_METHOD]
        self.store_button = create_menu_button(
            "Manage",
            {
                "Open…": self.open_store,
                "New…": partial(self.create_store, DEFAULT_METHOD),
                "New with another method": {
                    m: partial(self.create_store, m) for m in other_methods
                },
                "Relink moved files…": self.relink_files,
                "Check": partial(self.editor.check_store, False),
                "Check, reading every file": partial(self.editor.check_store, True),
                "Rebuild…": self.rebuild_store,
                "Audit report…": partial(store_exports.write_audit_report, self),
                "Export dataset…": partial(
                    store_exports.export_dataset, self, self.details.set_lines
                ),
            },
        )
        self.directory_button = create_button(
            "Add directory…", self.add_directory, "Add its images and slides, recursively."
        )
        self.add_button = create_menu_button(
            "Add other",
            {
                "Files…": self.add_files,
                "Open image": self.add_image,
                "Drawn regions": self.add_regions,
            },
        )
        self.edit_button = create_menu_button(
            "Edit selected rows",
            {
                "Relabel as typed above": self.relabel_selection,
                "Recalibrate…": self.recalibrate_selection,
                "Remove…": self.remove_selection,
            },
        )

    def open_store(self) -> None:
        """Ask for a store, and switch to it."""
        if path := dialogs.ask_open_path(self, "Open a store", _STORE_FILTER):
            self.editor.switch_store(path)

    def create_store(self, method: str = DEFAULT_METHOD) -> None:
        """Ask for a new file, and make it an empty store that uses `method`."""
        if path := dialogs.ask_save_path(self, "New store", "store.cbir", _STORE_FILTER, False):
            self.editor.switch_store(path, method)

    def add_directory(self) -> None:
        """Ask for a directory, and index the images and slides in it."""
        if directory := dialogs.ask_directory(self, "Add a directory"):
            self.add_paths([directory])

    def add_files(self) -> None:
        """Ask for files, and index them."""
        if paths := dialogs.ask_open_paths(self, "Add images or slides"):
            self.add_paths(paths)

    def add_paths(self, paths: Sequence[Path]) -> None:
        """Index the files and directories in `paths`, labelled as the controls specify."""
        self.importer.add_paths(paths, self.labelling.get_import_options())

    @error_reporting_slot
    def add_image(self) -> None:
        """Index the selected image."""
        plane = self.session.selection.get_plane()
        on_error = create_scale_error_handler(self, plane, self.add_image)
        self.importer.add_image(plane, *self.labelling.get_typed_values(), on_error)

    @error_reporting_slot
    def add_regions(self) -> None:
        """Store the drawn regions. Only one without a label of its own gets the typed label."""
        selection, (label, case) = self.session.selection, self.labelling.get_typed_values()
        if isinstance(layer := selection.region_source, str):
            raise CbirError("Draw some regions, or select the layer that holds them.")
        load_annotations = get_selected_annotations(self.viewer, layer, selection.get_plane())

        def load_labelled() -> list[Annotation]:
            return [replace(item, label=item.label or label) for item in load_annotations()]

        store_actions.add_regions(self, load_labelled, case, self.importer)

    @error_reporting_slot
    def relabel_selection(self) -> None:
        """Apply the typed label and case to the selected rows. A blank field changes nothing."""
        if not any(values := self.labelling.get_typed_values()):
            raise CbirError("Type a label or a case above, or double-click a cell to edit it.")
        entries = self.contents.get_selected_entries()
        if replaced_count := count_replaced_entries(entries, *values):
            rows = format_count(replaced_count, "row")
            if not dialogs.ask_confirmation(
                self, f"Replace the label or case of {rows}?", "Replace"
            ):
                return
        self.editor.relabel_entries(entries, *values)

    def recalibrate_selection(self) -> None:
        """Ask for the pixel size of the selected files, and index them again with it."""
        entries = self.contents.get_selected_entries()
        sizes = {entry.mpp for entry in entries}
        question = f"The files of {format_count(len(entries), 'row')} will be indexed again."
        current_mpp = sizes.pop() if len(sizes) == 1 else None
        if mpp := DialogPrompts(self).ask_pixel_size(question, current_mpp):
            self.editor.recalibrate_entries(entries, mpp)

    def remove_selection(self) -> None:
        """Remove the selected rows from the store, after confirmation."""
        entries = self.contents.get_selected_entries()
        target = f"these {len(entries):,} entries"
        if len(entries) == 1:
            target = f"{'this region of ' if isinstance(entries[0], Item) else ''}{entries[0].name}"
        consequence = "Labels and regions are lost. Images stay on disk."
        if dialogs.ask_confirmation(
            self, f"Remove {target} from the store? {consequence}", "Remove"
        ):
            self.editor.remove_entries(entries)

    def relink_files(self) -> None:
        """Ask for a directory, and find the store's missing files in it."""
        if directory := dialogs.ask_directory(self, "Look for moved files in"):
            self.editor.relink_files(directory)

    @error_reporting_slot
    def rebuild_store(self) -> None:
        """Ask for a method and a resolution, and recompute the store with them."""
        summary = self.session.store.summary
        if not (summary and summary.settings and summary.item_count):
            raise EmptyStoreError((summary and summary.error_message) or EMPTY_STORE_MESSAGE)
        dialog = RebuildDialog(self, summary.settings)
        if dialog.exec():
            self.editor.rebuild_store(*dialog.get_arguments())
        dialog.deleteLater()

    def _on_cell_edited(self, entry: Entry, field: str, text: str) -> None:
        self.editor.relabel_entries([entry], **{field: text})

    def _update_controls(self) -> None:
        """Leave only Cancel enabled during a task, which a new request would stop."""
        path, is_idle = self.session.store.handle.path, not self.runner.is_busy
        self.name.setText("Default store" if path == get_default_store_path() else path.name)
        self.name.setToolTip(format_tooltip(str(path)))
        for widget in (
            self.store_button,
            self.directory_button,
            self.add_button,
            self.contents.table,
        ):
            widget.setEnabled(is_idle)
        self.edit_button.setEnabled(is_idle and bool(self.contents.table.selectedRanges()))
