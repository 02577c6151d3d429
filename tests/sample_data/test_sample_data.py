import json
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
import tifffile
from PIL import Image

import napari_runlength_cbir as cbir
from napari_runlength_cbir import cli
from napari_runlength_cbir.gui.display import can_open_window
from napari_runlength_cbir.sample_data import download, images


def test_demo_without_display_prints_areas_and_hits_and_writes_images(monkeypatch, capsys):
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
    directory = images.get_sample_directory()
    assert cli.run_command(["demo"]) == 0
    area_lines, hit_lines = (text.splitlines() for text in capsys.readouterr().out.split("\n\n"))
    assert [line.split()[0] for line in area_lines[1:4]] == ["epithelium", "stroma", "lumen"]
    assert len(hit_lines) == 12
    assert cli.run_command(["demo", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert sum(area["pixel_count"] for area in result["areas"]) == 512**2
    assert result["overlay"] == str(directory / "segmentation-2.png")
    for name in "hits-1", "hits-2", "segmentation-1":
        with Image.open(directory / f"{name}.png") as image:
            assert image.convert("L").entropy() > 3
    # An unpainted gland, and unpainted stroma.
    assert tifffile.imread(directory / "segmentation-1.mask.ome.tif")[
        [400, 450], [320, 220]
    ].tolist() == [1, 2]
    with cbir.Store(directory / "demo.cbir") as store:
        assert cbir.evaluate(store, 5).results[0].overall["precision"] > 0.9


def test_display_is_detected():
    assert can_open_window()


@pytest.fixture
def served_path(tmp_path, monkeypatch):
    """The file that a loopback server returns instead of the real download."""
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever).start()
    monkeypatch.setattr(download, "URL", f"http://127.0.0.1:{server.server_port}/slide.svs")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield tmp_path / "slide.svs"
    server.shutdown()
    server.server_close()


def test_slide_is_downloaded_once(served_path, data):
    shutil.copy(data / "slides/CMU-1-Small-Region.svs", served_path)
    path = download.download_skin_slide()
    served_path.unlink()
    assert download.download_skin_slide() == path
    assert cbir.open_image(path).shape == (2967, 2220)


def test_failed_or_corrupt_download_is_reported_and_discarded(served_path, user_directory):
    with pytest.raises(cbir.CbirError, match="Cannot download"):
        download.download_skin_slide()
    served_path.write_bytes(b"something else")
    with pytest.raises(cbir.CbirError, match="expected file"):
        download.download_skin_slide()
    assert not list(user_directory.rglob("*.svs"))
