"""The command line, run in this process."""

import json
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest
import tifffile
from synthetic_archives import make_tissue, save_image

import napari_runlength_cbir as cbir


def test_index_query_and_maintain_the_default_store(run_cli, user_directory, tmp_path):
    assert len(run_cli("index in --labels in/labels.csv --json")["added"]) == 9
    assert "0 added, 9 unchanged" in run_cli("index in")
    hits = run_cli("query in/tumour/tumour1.png --top 4 --exclude-case c0 --json")
    expected = cbir.Store().query("in/tumour/tumour1.png", 4, exclude_case="c0")
    assert hits == [hit.to_dict() for hit in expected]
    assert {"path", "box", "distance", "label", "case"} <= hits[0].keys()
    refined_hits = run_cli(
        f"query in/tumour/tumour1.png --json --irrelevant {hits[0]['id']} --csv hits.csv"
    )
    assert hits[0]["id"] not in [hit["id"] for hit in refined_hits]
    assert len((tmp_path / "hits.csv").read_text().splitlines()) == 1 + len(refined_hits)
    assert run_cli("info --json")["labels"] == {"lymphocytes": 3, "stroma": 3, "tumour": 3}
    assert str(user_directory) in run_cli("info")
    assert "stroma" in run_cli("evaluate --top 2")
    assert run_cli("evaluate --top 2 --json") == json.loads(
        json.dumps(cbir.evaluate(cbir.Store(), 2).to_dict())
    )
    assert run_cli("remove in/stroma --json") == {"removed": 3, "items": 6}
    (tmp_path / "in").rename(tmp_path / "moved")
    assert len(run_cli("check --json")["missing"]) == 6
    assert len(run_cli("relink --json", status=1)["missing"]) == 6
    assert "Relinked 6" in run_cli("relink moved")
    assert "sound" in run_cli("check")
    assert run_cli("merge --store new.cbir --json", cbir.Store().path)["items"] == 6
    assert run_cli("info --store new.cbir --files").count("moved") == 6
    assert len(run_cli("export out --json")["written"]) == 4


def test_uncalibrated_store_is_announced_and_equal_failures_are_counted(run_cli, tmp_path):
    assert "store is uncalibrated" in run_cli("index in")
    assert "store is uncalibrated" not in run_cli("index in") + run_cli(
        "index in --mpp 1 --store b.cbir"
    )
    for index in range(12):
        save_image(tmp_path / f"extra/{index}.png", make_tissue(1, index, (32, 32)))
    assert "12 failed" in run_cli("index extra --mpp 1", status=1)
    *named_failures, remainder = run_cli.stderr.splitlines()
    assert (
        len(named_failures) == 10 and "2 more" in remainder and "store is uncalibrated" in remainder
    )


def test_box_and_mask_select_the_same_region(run_cli, tmp_path):
    run_cli("index in")
    save_image(tmp_path / "q.png", np.hstack([make_tissue(1), make_tissue(2)]))
    save_image(tmp_path / "mask.png", np.repeat([[0, 255]], 64, 0).repeat(64, 1).astype(np.uint8))
    hits = run_cli("query q.png --box 0 64 64 64 --json")
    assert hits == run_cli("query q.png --mask mask.png --json")
    assert hits[0]["name"].startswith("lymphocytes")


def test_quantize_output_equals_python_result(run_cli):
    report = run_cli("quantize in/stroma/stroma0.png -k 5 --codes c.tif --error e.tif --json")
    expected = cbir.quantize("in/stroma/stroma0.png", 5)
    assert report["palette"] == expected.palette.tolist()
    assert np.array_equal(tifffile.imread("c.tif"), expected.codes)
    assert np.array_equal(tifffile.imread("e.tif"), expected.error)


def test_find_outlines_the_similar_half(run_cli, tmp_path):
    pixels = np.hstack([make_tissue(kind, shape=(256, 256)) for kind in (1, 2)])
    save_image(tmp_path / "q.png", pixels)
    (match,) = run_cli("find q.png --box 64 320 64 64 --geojson out.geojson --label lymph --json")
    assert match["box"][1] >= 224 and match["area"] > 0.7 * 256**2
    assert [annotation.label for annotation in cbir.read_geojson("out.geojson")] == ["lymph"]


def test_one_bad_file_fails_the_command_but_not_the_other_files(run_cli, tmp_path):
    (tmp_path / "in/bad.png").write_text("not an image")
    report = run_cli("index in --json", status=1)
    assert (len(report["added"]), len(report["failed"])) == (9, 1)
    assert "bad.png" in run_cli.stderr


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("query", 2, "Missing argument"),
        ("query a.png --top many", 2, "--top"),
        ("index in --parameter k", 2, "equals sign"),
        ("frobnicate", 2, "No such command"),
        ("query in/stroma/stroma0.png --store typo.cbir", 1, "no store"),
        ("info --store in/labels.csv", 1, "not a store"),
        ("index in --labels none.csv", 1, "label table"),
        ("index in --method best", 1, "Choose from"),
        ("merge typo.cbir --store new.cbir", 1, "no store"),
        ("quantize none.png", 1, "no file"),
        ("quantize in/stroma/stroma0.png -k 1", 1, "from 2 to 255"),
        ("quantize in/stroma/stroma0.png --codes a.tif --error in/labels.csv", 1, "exists"),
        ("quantize in/stroma/stroma0.png --codes a.png", 2, "TIFF"),
        ("quantize in/stroma/stroma0.png --codes a.tif --error a.tif", 2, "same file"),
        ("quantize in/stroma/stroma0.png --codes a.tif --error none/a.tif", 1, "Cannot write"),
        ("find in/stroma/stroma0.png", 1, "region"),
    ],
)
def test_invalid_command_prints_one_line_and_writes_nothing(
    run_cli, tmp_path, line, status, message
):
    assert run_cli(line, status=status) == ""
    assert message in run_cli.stderr
    assert run_cli.stderr.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_version_is_printed(run_cli):
    assert run_cli("--version").strip() == version("napari-runlength-cbir")


def test_control_characters_in_labels_are_escaped(run_cli):
    run_cli("index in --label", "[bold]\x1b[2Jx")
    for line in "query in/stroma/stroma0.png", "info", "info --files":
        assert "[bold]\\x1b[2Jx" in run_cli(line)


def test_help_imports_no_heavy_library():
    code = (
        "import sys; from napari_runlength_cbir.cli import run_command;"
        "run_command(['--help']); print(*sys.modules)"
    )
    *lines, modules = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert "Commands:" in lines
    assert not {"numpy", "numba", "napari", "qtpy"} & set(modules.split())


def test_public_names_import_without_the_viewer():
    code = "import sys; from napari_runlength_cbir import *; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"napari", "qtpy"} & set(modules)


def test_output_never_replaces_an_input(run_cli):
    run_cli("index in --store s.cbir")
    run_cli("query in/tumour/tumour1.png --store s.cbir --csv s.cbir --overwrite", status=2)
    run_cli("quantize in/tumour/tumour1.png --codes in/tumour/tumour1.png --overwrite", status=2)
    assert run_cli("check --store s.cbir --json") == {"damage": [], "missing": [], "changed": []}


def test_unknown_case_is_reported(run_cli):
    run_cli("index in --labels in/labels.csv")
    run_cli("query in/tumour/tumour1.png --exclude-case C0 --case c1 --label tumour")
    assert run_cli.stderr == "The store has no case 'C0'.\n"
