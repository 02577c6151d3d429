import io
import json

import pytest

import napari_runlength_cbir as cbir
from napari_runlength_cbir import cli


@pytest.fixture
def run_cli(labelled_store, capsys, tmp_path, monkeypatch):
    """Return a function that runs a command on the labelled store, and returns its output."""
    monkeypatch.chdir(tmp_path)

    def run_cli(line, answers="", status=0):
        monkeypatch.setattr("sys.stdin", io.StringIO(answers))
        actual_status = cli.run_command([*line.split(), "--store", labelled_store.path.name])
        stdout, stderr = capsys.readouterr()
        assert actual_status == status, stderr
        return json.loads(stdout) if "--json" in line else stdout + stderr

    return run_cli


@pytest.mark.parametrize(
    ("options", "answers", "item_count"),
    [("", "y\n", 31), ("--remove", "", 31), ("--remove", "y\n", 30), ("--remove --yes", "", 30)],
)
def test_duplicates_are_removed_only_after_confirmation(
    run_cli, labelled_store, options, answers, item_count
):
    original = labelled_store.items()[0]
    labelled_store.add_image(labelled_store.picture(original)[::-1])
    assert original.name in run_cli(f"duplicates {options}", answers)
    assert (len(labelled_store), labelled_store.items()[0]) == (item_count, original)


def test_review_applies_only_the_accepted_suggestion(run_cli, labelled_store):
    items = labelled_store.items()
    labelled_store.relabel(items[0], label=items[-1].label)
    report = run_cli("label-errors --top 3 --review --json", "y\nn\nq\n")
    assert report["label_errors"][0]["item"]["id"] == items[0].id
    assert labelled_store.items() == items


def test_clusters_are_named_and_painted(run_cli, labelled_store, tmp_path):
    first, *others = labelled_store.items()
    labelled_store.relabel(others, label="")
    (tmp_path / "image.png").write_bytes(first.path.read_bytes())
    report = run_cli("clusters --clusters 3 --paint image.png --output map.geojson --json")
    (number,) = (row["cluster"] for row in report["clusters"] if row["labels"])
    assert [a.label for a in cbir.read_annotations("map.geojson")] == [f"cluster {number}"]
    run_cli(f"clusters --clusters 3 --name {number}=named")
    assert labelled_store.info()["labels"] == {first.label: 1, "named": 9}
    assert "from 1 to 3" in run_cli("clusters --clusters 3 --name 4=x", status=2)


def test_reports_and_exports_are_written(run_cli, tmp_path):
    assert run_cli("audit --json")["items"] == 30
    assert "--overwrite" in run_cli("audit", status=1)
    assert run_cli("embed --output map.csv --json")["items"] == 30
    assert "reason" in run_cli("outliers")
    assert "Wrote 120 images of 32 px" in run_cli("export-dataset out --size 32 --split 8 1 1")
    assert len([*tmp_path.glob("out/train/*/*.png")]) == 96
