"""The Quantize and Signature tabs, in a window."""

import csv
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import tifffile
from gui_driver import click_widget, make_texture, press_button, run_menu_action, wait_until_idle
from qtpy.QtGui import QDesktopServices

import napari_runlength_cbir as cbir
from napari_runlength_cbir.gui.layers.codes import CODES, ERROR
from napari_runlength_cbir.gui.layers.roles import find_layer
from napari_runlength_cbir.gui.widgets import quantize
from napari_runlength_cbir.gui.widgets.signature import SignatureWidget
from napari_runlength_cbir.quantization.api import coerce_to_sample
from napari_runlength_cbir.quantization.distortion import suggest_k


@pytest.fixture
def panel(viewer):
    panel = quantize.QuantizeWidget(viewer)
    viewer.window.add_dock_widget(panel, name="Quantize")
    return panel


def test_k_slider_shows_codes_and_error(viewer, panel, choose_paths, tmp_path):
    pixels = make_texture()
    assert "Open an image" in panel.task_status.message.text()
    image = viewer.add_image(pixels, scale=(2, 2), translate=(5, 7), rotate=20, units=("um", "um"))
    for k in range(3, 13):
        panel.k.value = k
    wait_until_idle(panel)
    codes, error = find_layer(viewer, CODES), find_layer(viewer, ERROR)
    expected = cbir.quantize(pixels, 12)
    assert codes.data.dtype == np.uint8
    np.testing.assert_array_equal(codes.data, expected.codes + 1)
    np.testing.assert_array_equal(error.data, expected.error)
    np.testing.assert_allclose(error.contrast_limits, (0, 25.5))
    np.testing.assert_allclose(codes.get_color(5)[:3] * 255, expected.palette[4], atol=0.51)
    np.testing.assert_allclose(codes.data_to_world((9, 4)), image.data_to_world((9, 4)))
    np.testing.assert_allclose(panel.strip.fractions, expected.shares)
    assert codes.units == image.units
    assert viewer.layers.selection.active is image

    click_widget(panel.strip, x=2.5 / 12)
    panel.display_mode.value = quantize.CONTRAST
    assert (codes.selected_label, codes.show_selected_label) == (3, True)
    assert codes.get_color(4)[3] == 0
    click_widget(panel.strip, x=2.5 / 12)
    assert np.abs(codes.get_color(5)[:3] * 255 - expected.palette[4]).max() > 5
    panel.display_mode.value = quantize.ERROR
    assert (codes.visible, error.visible) == (False, True)
    assert codes.opacity < 1 and error.opacity < 1 and error.colormap.map([0.0])[0, 3] == 0

    path = choose_paths(tmp_path / "codes.tif")
    run_menu_action(panel, panel.export_button, "Codes")
    with tifffile.TiffFile(path) as file:
        assert file.pages[0].bitspersample == 4
        np.testing.assert_array_equal(file.asarray(), expected.codes)

    press_button(panel, panel.suggest_button)
    assert panel.k.value == suggest_k(pixels) == codes.data.max()
    assert len(viewer.layers) == 3


def test_report_is_written_and_opened(viewer, panel, choose_paths, tmp_path, monkeypatch):
    opened_urls = []
    monkeypatch.setattr(QDesktopServices, "openUrl", opened_urls.append)
    viewer.add_image(make_texture(), name="<b>gland")
    path = choose_paths(tmp_path / "report.html")
    run_menu_action(panel, panel.export_button, "Report")
    assert "&lt;b&gt;gland" in path.read_text(encoding="utf-8")
    assert [Path(url.toLocalFile()) for url in opened_urls] == [path]


def test_planes_of_stack_use_one_codebook(viewer, panel):
    stack = np.stack([make_texture(channels=1)[..., 0] // 4 + 60 * i for i in range(4)])
    viewer.add_image(stack)
    press_button(panel, panel.preview_button)
    palette = panel.model.quantized.quantization.palette
    for z in (0, 3):
        viewer.dims.set_point(0, z)
        wait_until_idle(panel)
        np.testing.assert_array_equal(panel.model.quantized.quantization.palette, palette)
        codes = find_layer(viewer, CODES)
        nearest = np.abs(stack[z][..., None] - palette[:, 0]).min(axis=2)
        np.testing.assert_allclose(np.abs(stack[z] - palette[codes.data[0] - 1, 0]), nearest)
        assert codes.translate[0] == z
        assert len(np.unique(codes.data)) > 2


def test_slide_is_quantized_lazily_and_new_k_reads_nothing(viewer, panel):
    tile, reads = make_texture(shape=(500, 500), grain=10), []

    def create_level(size):
        def read_block(block_id=None):
            reads.append(size)
            return tile

        chunks = ((500,) * (size // 500),) * 2 + ((3,),)
        return da.map_blocks(read_block, chunks=chunks, dtype=np.uint8, meta=tile[:0, :0, :0])

    viewer.add_image(make_texture())
    press_button(panel, panel.preview_button)
    viewer.add_image([create_level(16_000), create_level(4000), create_level(1000)], rgb=True)
    viewer.reset_view()
    press_button(panel, panel.preview_button)
    codes = find_layer(viewer, CODES)
    assert codes.multiscale and codes.data.shape == (16_000, 16_000)
    assert find_layer(viewer, ERROR).multiscale and len(viewer.layers) == 4
    assert reads.count(16_000) < 32 * 32 / 4
    corner = codes.data[0][:200, :200]
    np.testing.assert_array_equal(
        corner - 1,
        panel.model.quantized.quantization.codebook.quantize_sample(
            coerce_to_sample(tile[:200, :200])
        ).codes,
    )
    viewer.screenshot(flash=False)
    reads.clear()
    panel.k.value = 5
    wait_until_idle(panel)
    viewer.screenshot(flash=False)
    assert codes.data[0][:200, :200].max() == 5
    assert not reads


@pytest.mark.parametrize("role", [CODES, None])
def test_deleting_a_layer_ends_the_preview(viewer, panel, role):
    image = viewer.add_image(make_texture())
    press_button(panel, panel.preview_button)
    previous_codes = find_layer(viewer, CODES).data
    panel.k.value = 3
    viewer.layers.remove(find_layer(viewer, role) if role else image)
    wait_until_idle(panel)
    assert len(viewer.layers) == 2
    assert role or find_layer(viewer, CODES).data is previous_codes


def test_signature_follows_drawn_region(viewer, choose_paths, tmp_path):
    pixels, panel = make_texture(), SignatureWidget(viewer)
    viewer.window.add_dock_widget(panel, name="Signature")
    viewer.add_image(pixels, scale=(2, 2))
    wait_until_idle(panel)
    image_counts = cbir.run_lengths(cbir.quantize(pixels).codes)
    np.testing.assert_array_equal(panel.model.curves.counts, image_counts)

    shapes = viewer.add_shapes()
    wait_until_idle(panel)
    assert panel.model.curves is None and "Draw" in panel.task_status.message.text()
    shapes.add_rectangles([[[19, 39], [99, 159]]])
    panel.angle.value = 90
    wait_until_idle(panel)
    counts = cbir.run_lengths(cbir.quantize(pixels[10:50, 20:80]).codes, angle=90)
    np.testing.assert_array_equal(panel.model.curves.counts, counts)
    assert len(panel.plot.item.items) == 32

    panel.weighted.value = True
    click_widget(panel.strip, x=0.5 / 16)
    _, line = panel.plot.item.items
    np.testing.assert_allclose(line.yData, counts[0] / counts[0].sum() * np.arange(1, 41))

    path = choose_paths(tmp_path / "runs.csv")
    press_button(panel, panel.export_button)
    with path.open(encoding="utf-8-sig") as file:
        assert [int(row["runs"]) for row in csv.DictReader(file)] == counts.ravel().tolist()


def test_codes_lie_above_second_image(viewer, panel):
    for seed in range(2):
        image = viewer.add_image(make_texture(seed))
        press_button(panel, panel.preview_button)
    assert list(viewer.layers)[-3:] == [image, find_layer(viewer, CODES), find_layer(viewer, ERROR)]


def test_name_without_suffix_is_completed_and_overwrite_is_confirmed(
    viewer, panel, choose_paths, choose_button, tmp_path
):
    viewer.add_image(make_texture())
    path = tmp_path / "codes.tif"
    press_button(panel, panel.preview_button)
    choose_paths(tmp_path / "codes")
    assert run_menu_action(panel, panel.export_button, "Codes") == f"Saved {path}"
    path.write_bytes(b"mine")
    questions = choose_button("Cancel")
    run_menu_action(panel, panel.export_button, "Codes")
    assert questions == ["codes.tif exists. Replace it?"] and path.read_bytes() == b"mine"
