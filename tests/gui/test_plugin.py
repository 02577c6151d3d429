"""The plugin's contributions to napari: widgets, menus, keys, the reader and samples; the demo."""

from contextlib import ExitStack

import numpy as np
import pytest
import tifffile
from gui_driver import (
    drag_on_canvas,
    make_texture,
    press_button,
    trigger_menu_action,
    type_on_canvas,
    wait_until,
    wait_until_idle,
)
from napari.components import ViewerModel
from npe2 import PluginManifest
from qtpy.QtWidgets import QPushButton
from synthetic_slides import make_tissue, write_slide

from napari_runlength_cbir.gui.layers import slide_opening
from napari_runlength_cbir.gui.layers.key_bindings import KeyBindings
from napari_runlength_cbir.gui.models.autosave import AutosaveModel
from napari_runlength_cbir.gui.models.store_handle import StoreHandle
from napari_runlength_cbir.gui.models.task_runner import TaskRunner
from napari_runlength_cbir.gui.widgets.demo import run_demo_steps
from napari_runlength_cbir.gui.widgets.dispatcher import dispatch_to_main_thread
from napari_runlength_cbir.gui.widgets.dock import TABS
from napari_runlength_cbir.gui.widgets.gl_context import make_canvas_current
from napari_runlength_cbir.gui.widgets.selectors import open_slide
from napari_runlength_cbir.gui.widgets.task_status import TaskStatusWidget
from napari_runlength_cbir.images.loader import SLIDE_SUFFIXES
from napari_runlength_cbir.sample_data.demo import create_demo

PLUGIN_NAME = "napari-runlength-cbir"
PIXEL_SIZE = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}


def test_every_widget_opens_alone_and_fits_a_laptop(viewer, plugins):
    contributions = PluginManifest.from_distribution(PLUGIN_NAME).contributions
    menu_commands = {entry.command for menu in contributions.menus.values() for entry in menu}
    assert menu_commands == {widget.command for widget in contributions.widgets}
    names = [widget.display_name for widget in contributions.widgets]
    assert set(names) >= {"All tabs", "Evaluate", *TABS} and len(TABS) <= 6
    for name in names:
        container, widget = viewer.window.add_plugin_dock_widget(PLUGIN_NAME, name)
        wait_until_idle(widget)
        size = container.minimumSizeHint()
        assert size.width() <= 450 and size.height() <= 660, name
        viewer.window.remove_dock_widget(container)


def test_reader_is_offered_for_every_slide_suffix():
    patterns = (
        PluginManifest.from_distribution(PLUGIN_NAME).contributions.readers[0].filename_patterns
    )
    assert set(patterns) == {f"*{suffix}" for suffix in SLIDE_SUFFIXES}


def test_progress_bar_is_not_animated_while_the_total_is_unknown(qapp):
    widget = TaskStatusWidget(runner := TaskRunner(dispatch_to_main_thread))
    runner.run_task("Waiting", lambda task: task.stop.wait(120), bool)
    wait_until(lambda: widget.bar.isVisibleTo(widget))
    runner.close()
    assert widget.bar.maximum() > 0 and not widget.bar.isTextVisible()


def test_key_bindings_leave_the_users_own_keys_alone():
    def user_callback(_):
        calls.append("user")

    def press_keys():
        for callback in viewer.keymap.values():
            callback(viewer)

    viewer, calls = ViewerModel(), []
    bindings = KeyBindings(viewer)
    viewer.bind_key("K", user_callback)
    with ExitStack() as first_widget:
        for key in "KQJ":
            bindings.bind_key(first_widget, key, lambda: calls.append("first"))
        viewer.bind_key("J", user_callback, overwrite=True)
        with ExitStack() as second_widget:
            bindings.bind_key(second_widget, "Q", lambda: calls.append("second"))
            press_keys()
        press_keys()
    assert calls == ["user", "second", "user", "user", "first", "user"]
    assert list(viewer.keymap.values()) == [user_callback] * 2


def test_context_workaround_ignores_a_viewer_without_the_private_canvas():
    assert make_canvas_current(ViewerModel()) is None


def test_reader_opens_a_slide_lazily_and_alone(viewer, dock, plugins, tmp_path):
    write_slide(tmp_path / "é.svs", pixels := make_tissue((1024, 1536), 0))
    earlier = viewer.add_image(make_texture(), units=("um", "um"))
    (layer,) = viewer.open(tmp_path / "é.svs", plugin=PLUGIN_NAME)
    wait_until_idle(dock)
    assert layer.multiscale and not isinstance(layer.data[0], np.ndarray) and not earlier.visible
    assert (tuple(layer.scale), str(layer.units[0])) == ((0.5, 0.5), "micrometer")
    assert np.abs(layer.data[0][:256, :256] - pixels[:256, :256].astype(int)).mean() < 8


@pytest.mark.parametrize("is_pyramid", [False, True])
@pytest.mark.parametrize("channel_count", [1, 2, 3])
def test_every_plane_of_a_stack_is_reachable(workspace, tmp_path, channel_count, is_pyramid):
    stack = np.stack([make_texture(seed, channels=channel_count) for seed in range(5)])
    axes, written, subsampled = {
        1: ("ZYX", stack[..., 0], stack[:, ::2, ::2, 0]),
        2: ("ZCYX", stack.transpose(0, 3, 1, 2), stack[:, ::2, ::2].transpose(0, 3, 1, 2)),
        3: ("ZYXS", stack, stack[:, ::2, ::2]),
    }[channel_count]
    options = {"tile": (32, 32), "photometric": "rgb" if channel_count == 3 else "minisblack"}
    with tifffile.TiffWriter(path := tmp_path / "z.ome.tif") as writer:
        metadata = {"axes": axes, **PIXEL_SIZE}
        writer.write(written, metadata=metadata, subifds=int(is_pyramid), **options)
        if is_pyramid:
            writer.write(subsampled, subfiletype=1, **options)
    layer = workspace.open_slide(path)
    workspace.viewer.dims.set_point(0, 3)
    source = workspace.selection.get_plane().open_source()
    np.testing.assert_array_equal(source.read().pixels, stack[3])
    assert (source.mpp, source.plane, source.path) == (0.5, 3, path)
    displayed = np.asarray((layer.data[0] if is_pyramid else layer.data)[3])
    np.testing.assert_array_equal(displayed, stack[3] if layer.rgb else stack[3, ..., 0])


def test_scenes_of_different_size_become_separate_layers(workspace, tmp_path):
    scenes = [make_texture(0, (96, 128)), make_texture(1, (160, 96))]
    with tifffile.TiffWriter(path := tmp_path / "scenes.ome.tif") as writer:
        for pixels in scenes:
            writer.write(pixels, photometric="rgb", tile=(32, 32), metadata=PIXEL_SIZE)
    workspace.open_slide(path)
    assert [layer.visible for layer in workspace.viewer.layers] == [True, False]
    for index, layer in enumerate(workspace.viewer.layers):
        workspace.viewer.layers.selection.active = layer
        workspace.wait_until_idle()
        np.testing.assert_array_equal(workspace.annotation.source.read().pixels, scenes[index])
        assert workspace.annotation.image_id.plane == index


def test_implausible_pixel_size_is_reported(workspace, tmp_path, monkeypatch):
    messages = []
    monkeypatch.setattr(slide_opening, "show_warning", messages.append)
    metadata = {"PhysicalSizeX": 1e-7, "PhysicalSizeY": 1e-7}
    tifffile.imwrite(tmp_path / "a.ome.tif", make_texture(), photometric="rgb", metadata=metadata)
    workspace.open_slide(tmp_path / "a.ome.tif")
    assert "pixel size" in messages[0].lower()


def test_stack_can_be_quantized(viewer, dock, tmp_path):
    stack = np.stack([make_texture(seed) for seed in range(5)])
    tifffile.imwrite(tmp_path / "z.ome.tif", stack, metadata={"axes": "ZYXS", **PIXEL_SIZE})
    panel = dock["Quantize"]
    open_slide(panel, tmp_path / "z.ome.tif")
    wait_until_idle(panel)
    assert "16 codes" in press_button(panel, panel.preview_button)


def test_dicom_slide_is_named_after_its_directory(workspace, data):
    layer = workspace.open_slide(data / "slides" / "CMU-1-Small-Region-dicom")
    assert layer.name == "CMU-1-Small-Region-dicom"


def test_user_can_correct_a_pixel_size(viewer, dock, type_replies):
    viewer.add_image(make_texture(), units=("um", "um"))
    panel, questions = dock["Search"], type_replies("0.25")
    menu_button = next(child for child in panel.findChildren(QPushButton) if not child.text())
    trigger_menu_action(menu_button, "Pixel size")
    wait_until_idle(panel)
    assert "has 1 µm" in questions[0]
    assert panel.session.selection.get_plane().open_source().mpp == 0.25


def test_demo_is_ready_to_paint_and_search_and_samples_open(viewer, plugins, dock):
    demo = create_demo()
    run_demo_steps(viewer, dock, demo)
    wait_until_idle(dock)
    session = dock["Annotate"].session
    areas = {row.name: row.tissue_fraction for row in session.segmentation.areas}
    assert areas["epithelium"] > areas["stroma"] > areas["lumen"] > 0
    drag_on_canvas(viewer, [viewer.layers[0].data_to_world((450, 100))])
    assert len(session.annotation.annotations) == len(demo.strokes) + 1
    type_on_canvas(viewer, "q")
    wait_until_idle(dock)
    assert dock["Search"].model.result.hits[0].path == demo.image_path
    assert StoreHandle.from_last_used().path != demo.store_path
    assert not len(AutosaveModel().database.classes)  # the user's own database is untouched

    (sample,) = viewer.open_sample(PLUGIN_NAME, "immunohistochemistry")
    np.testing.assert_array_equal(sample.data[0], demo.image)
    (slide,) = viewer.open_sample(PLUGIN_NAME, "synthetic_slide")
    assert slide.multiscale and tuple(slide.scale) == (0.5, 0.5)
