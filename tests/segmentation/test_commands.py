import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tifffile
from PIL import Image
from synthetic_segments import draw_strokes, make_disc_image

import napari_runlength_cbir as cbir
from napari_runlength_cbir import load_segmenter, read_batch_results, segment_files
from napari_runlength_cbir.cli import run_command

MODEL_PATH = Path(__file__).with_name("format1.segmenter")
TRUTH = make_disc_image()[1]
SEGMENT = ["segment", str(MODEL_PATH), "study", "-o", "out", "--mpp", "0.5"]


@pytest.fixture(autouse=True)
def study_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study").mkdir()
    for seed, name in enumerate("ab"):
        Image.fromarray(make_disc_image(seed=seed)[0]).save(f"study/{name}.png")


def run_json(capsys, *arguments, expected_status=0):
    capsys.readouterr()
    assert run_command([*arguments, "--json"]) == expected_status
    return json.loads(capsys.readouterr().out)


def get_statuses(report):
    return [file["status"] for file in report["files"]]


def read_table(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8-sig").splitlines()))


def test_train_segment_and_measure(capsys):
    for name in "ab":
        Image.fromarray(draw_strokes(TRUTH.shape, (2, 5))).save(f"study/{name}_mask.png")
    report = run_json(capsys, "train", "study", "-o", "m.segmenter", "--mpp", "0.5")
    assert [segment_class["value"] for segment_class in report["classes"]] == [2, 5]
    assert min(segment_class["iou"] for segment_class in report["classes"]) > 0.9
    report = run_json(capsys, "segment", "m.segmenter", "study/a.png", *SEGMENT[3:])
    mask = tifffile.imread("out/a.mask.ome.tif")
    assert ((mask == 5) == (TRUTH == 2)).mean() > 0.9
    assert Image.open("out/a.preview.png").size == (300, 200)
    assert {annotation.label for annotation in cbir.read_geojson("out/a.outlines.geojson")} == {
        "2",
        "5",
    }
    assert int(read_table("out/areas.csv")[1]["pixels"]) == (mask == 5).sum()
    rows = run_json(capsys, "measure", "out", "-o", "measured.csv")
    assert [row | {"image": ""} for row in rows] == [
        row | {"image": ""} for row in report["files"][0]["areas"]
    ]
    assert len(read_table("measured.csv")) == 2
    cbir.write_geojson("r.geojson", [cbir.Annotation(cbir.Region.from_box((0, 0, 10, 20)))])
    assert run_json(capsys, "measure", "out", "--regions", "r.geojson")[0]["pixel_count"] == 200
    assert run_command(["measure", "out", "--box", "0", "0", "10", "10"]) == 0
    assert "100.0%" in capsys.readouterr().out


def test_train_reads_a_table_and_reports_missing_annotations(capsys):
    assert run_command(["train", "study", "-o", "m"]) == 1
    assert "No image has an annotation file" in capsys.readouterr().err
    boxes = {"fine": (20, 20, 160, 40), "coarse": (85, 150, 30, 90)}
    annotations = [cbir.Annotation(cbir.Region.from_box(b), name) for name, b in boxes.items()]
    cbir.write_geojson("study/a.geojson", annotations)
    assert run_command(["train", "study", "-o", "m"]) == 0
    output = capsys.readouterr()
    assert "b.png has no annotation file" in output.err and "two images" in output.out
    Path("study/t.csv").write_text("image,mask,case\na.png,a.geojson,1\nb.png,a.geojson,2\n")
    report = run_json(capsys, "train", "study/t.csv", "-o", "m", "--overwrite")
    assert {
        segment_class["name"] for segment_class in report["classes"] if segment_class["iou"] > 0.9
    } == set(boxes)
    assert run_command(["train", "study", "-o", "study/a.geojson", "--overwrite"]) == 2


def test_batch_continues_past_a_bad_file_and_separates_equal_names(capsys):
    Path("study/0.png").write_text("not an image")
    Path("study/more").mkdir()
    Path("study/b.png").rename("study/more/A.png")
    report = run_json(capsys, *SEGMENT, expected_status=1)
    assert get_statuses(report) == ["failed", "segmented", "segmented"]
    assert len({file["mask_path"].lower() for file in report["files"][1:]}) == 2
    assert len(read_table("out/areas.csv")) == 4
    assert read_batch_results("out")[Path("study/0.png").absolute()].status == "failed"


def test_batch_resumes_after_a_kill(capsys):
    script = (
        "import os, sys; from napari_runlength_cbir.cli import run_command\n"
        "from napari_runlength_cbir.segmentation import batch\n"
        "write_record = batch.write_record\n"
        "def write_or_exit(directory, stem, record):\n"
        "    if stem == 'b' and record.error is None: os._exit(9)\n"
        "    write_record(directory, stem, record)\n"
        "batch.write_record = write_or_exit; run_command(sys.argv[1:])"
    )
    assert subprocess.run([sys.executable, "-c", script, *SEGMENT], check=False).returncode == 9
    assert get_statuses(run_json(capsys, *SEGMENT)) == ["resumed", "segmented"]
    assert len(read_table("out/areas.csv")) == 4
    Path("out/a.preview.png").unlink()
    assert get_statuses(run_json(capsys, *SEGMENT)) == ["segmented", "resumed"]


def test_other_results_are_replaced_only_on_request(capsys):
    Path("out").mkdir()
    Path("out/a.outlines.geojson").write_text("edited")
    for _ in range(2):
        assert get_statuses(run_json(capsys, *SEGMENT, expected_status=1))[0] == "failed"
    assert Path("out/a.outlines.geojson").read_text() == "edited"
    os.utime("study/b.png", (1, 1))
    assert get_statuses(run_json(capsys, *SEGMENT, expected_status=1)) == ["failed"] * 2
    assert get_statuses(run_json(capsys, *SEGMENT, "--overwrite")) == ["segmented"] * 2


def test_changed_strokes_segment_an_image_again():
    strokes = draw_strokes(TRUTH.shape)

    def run_batch():
        def load_image(path):
            return cbir.open_image(path), strokes

        model = load_segmenter(MODEL_PATH)
        return segment_files(model, "study/a.png", "out", mpp=0.5, load_image=load_image).results[0]

    assert [run_batch().status for _ in range(2)] == ["segmented", "resumed"]
    strokes[0, 0] = 2
    assert tifffile.imread(run_batch().mask_path)[0, 0] == 2


def test_cluster_gives_the_same_table(capsys):
    from distributed import LocalCluster

    run_json(capsys, *SEGMENT)
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    with LocalCluster(n_workers=1, dashboard_address=None, **options) as cluster:
        run_json(capsys, *SEGMENT, "-o", "remote", "--scheduler", cluster.scheduler_address)
    assert read_table("remote/areas.csv") == read_table("out/areas.csv")
