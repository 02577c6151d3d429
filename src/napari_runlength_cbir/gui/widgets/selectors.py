"""The Image and Region lists, which display the session's selection in every tab."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from qtpy.QtWidgets import QComboBox, QWidget

from ..layers.image_choices import is_image_layer, raise_above_images
from ..layers.layer_order import bring_image_to_front
from ..layers.roles import suspend_selection_tracking
from ..layers.slide_opening import add_slide
from ..layers.slide_reader import read_slide
from ..layers.transforms import PlaneTransform
from ..models.selection import WHOLE_IMAGE
from ..warmup import LAYERS_READY, compile_shapes_kernels
from .controls import LetterKeyFilter, create_button, create_menu_button, create_row
from .dialogs import ask_directory, ask_open_path
from .panel import Panel
from .prompts import ask_pixel_size

_REGION_LAYER_NAME = "Regions"
_REGION_EDGE_WIDTH = 2.5  # screen pixels


class ValueComboBox(QComboBox):
    """A drop-down list of (text, value) pairs, which long texts do not widen.

    Parameters
    ----------
    tooltip, placeholder
        The tooltip, and the text that is shown while the list is empty.
    """

    def __init__(self, tooltip: str = "", placeholder: str = "") -> None:
        super().__init__()
        self.values: list[Any] = []
        self.setToolTip(tooltip)
        self.setPlaceholderText(placeholder)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setMinimumContentsLength(8)
        LetterKeyFilter(self)

    @property
    def current_value(self) -> Any:
        """The selected value, or None."""
        return self.values[self.currentIndex()] if self.currentIndex() >= 0 else None

    def set_choices(self, choices: Sequence[tuple[str, object]], value: object) -> None:
        """Replace the `choices` and select `value`, or else the first, without a signal."""
        self.values = [choice for _, choice in choices]
        self.blockSignals(True)
        self.clear()
        self.addItems([text for text, _ in choices])
        self.setCurrentIndex(self.values.index(value) if value in self.values else 0)
        self.blockSignals(False)


def create_image_selector(panel: Panel) -> ValueComboBox:
    """Return the list of images for `panel`."""
    selection, tooltip = panel.session.selection, "Select several grey layers to use as channels."
    selector = ValueComboBox(tooltip, "No image is open")

    def update_choices() -> None:
        selector.set_choices(
            [(choice.name, choice) for choice in selection.list_images()], selection.image
        )

    def on_index_changed(_: int) -> None:
        image = selector.current_value
        selection.select_image(image)
        bring_image_to_front(panel.viewer, image)
        selected_layers = panel.viewer.layers.selection
        if is_image_layer(selected_layers.active):  # or a click on it could not select it again
            with suspend_selection_tracking():
                selected_layers.clear()
                selected_layers.update(image.layers)

    selector.currentIndexChanged.connect(on_index_changed)
    panel.connect_signal(selection.choices_changed, update_choices)
    update_choices()
    return selector


def create_image_row(panel: Panel) -> QWidget:
    """Return the list of images for `panel`, with buttons to open one and set its pixel size."""

    def open_file() -> None:
        open_slide(panel, ask_open_path(panel, "Open a slide or an image"))

    def open_directory() -> None:
        open_slide(panel, ask_directory(panel, "Open OME-Zarr or DICOM"))

    def edit_pixel_size() -> None:
        with panel.runner.report_errors():
            plane = panel.session.selection.get_plane()
            panel.runner.run_task(
                "Reading the pixel size",
                lambda _: plane.open_source().mpp,
                lambda mpp: ask_pixel_size(panel, plane, mpp),
            )

    open_button = create_button("Open slide…", open_file, "Open a slide of any size.")
    entries = {
        "Open an OME-Zarr or DICOM directory…": open_directory,
        "Pixel size…": edit_pixel_size,
    }
    menu_button = create_menu_button("", entries, "Open a directory, or set the pixel size.")
    menu_button.setFixedWidth(20)
    return create_row(create_image_selector(panel), open_button, menu_button, stretch=0)


def open_slide(panel: Panel, path: str | Path | None, close_others: bool = False) -> None:
    """Read a slide in the background, and show it alone.

    Parameters
    ----------
    panel
        Its runner reads the file and reports errors.
    path
        The file or directory. With None, as from a cancelled dialog, nothing happens.
    close_others
        Remove the slides that are open, instead of hiding them.
    """
    if path:
        panel.runner.run_task(
            "Opening",
            lambda _: read_slide(path),
            lambda layer_data: add_slide(panel.viewer, layer_data, close_others),
        )


def create_region_row(panel: Panel, whole_image_text: str = WHOLE_IMAGE) -> QWidget:
    """Return the list of regions for `panel`, which shows no region as `whole_image_text`."""
    selection = panel.session.selection
    selector = ValueComboBox(
        "On a Shapes layer: the selected shapes. On Labels: the selected label."
    )

    def update_choices() -> None:
        sources = selection.list_region_sources()
        texts = [source if isinstance(source, str) else source.name for source in sources]
        texts[sources.index(WHOLE_IMAGE)] = whole_image_text
        selector.set_choices(list(zip(texts, sources, strict=True)), selection.region_source)

    selector.currentIndexChanged.connect(
        lambda _: selection.set_selection(selection.image, selector.current_value)
    )
    panel.connect_signal(selection.choices_changed, update_choices)
    update_choices()
    tooltip = "Draw round some tissue with the lasso."
    draw_button = create_button("Draw", lambda: start_drawing(panel), tooltip)
    return create_row(selector, draw_button, stretch=0)


def start_drawing(panel: Panel) -> None:
    """Activate the lasso on the Shapes layer of `panel`'s image, which is created if necessary."""
    selection, viewer, runner = panel.session.selection, panel.viewer, panel.runner
    if not LAYERS_READY.is_set():  # creating the layer now would compile on the main thread
        runner.run_task(
            "Preparing", lambda _: compile_shapes_kernels(), lambda _: start_drawing(panel)
        )
        return
    with runner.report_errors():
        plane = selection.get_plane()
        layer = selection.get_shapes_layer(plane.choice) or viewer.add_shapes(
            name=_REGION_LAYER_NAME,
            ndim=plane.layer.ndim,
            scale=plane.layer.scale,
            units=plane.layer.units,
            face_color="transparent",
            edge_color="#00e5ff",
            opacity=1,
        )
        if layer.name.startswith(_REGION_LAYER_NAME):
            zoom = PlaneTransform.from_layer(viewer, layer).compute_zoom(viewer)
            layer.selected_data = set()
            layer.current_edge_width = max(1, round(_REGION_EDGE_WIDTH / zoom))
        raise_above_images(viewer, layer)
        viewer.layers.selection.active = layer
        selection.set_selection(selection.image, layer)
        layer.visible, layer.mode = True, "add_polygon_lasso"
