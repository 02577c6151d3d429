"""A store's export is complete or absent, and reads back equal."""

import csv
import errno
import json

import numpy as np
import pytest
from synthetic_archives import make_tissue, save_image

import napari_runlength_cbir as cbir
from napari_runlength_cbir.errors import OutputExistsError, StoreBusyError
from napari_runlength_cbir.store.maintenance import export

TEXTS = [
    "+ve",
    "-3",
    "=1+1",
    "'@quoted",
    "'plain",
    'a, "b"; c',
    "two\nlines",
    "\u817a\u764c",
    "007",
]
REGION = cbir.Region.from_box((8, 4, 40, 48))


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def labelled_store(tmp_path):
    """A calibrated store with one tiled file and one region for each of `TEXTS`."""
    with cbir.Store(tmp_path / "store.cbir", "histogram") as store:
        for index, text in enumerate(TEXTS):
            path = save_image(tmp_path / f"images/{index}.png", make_tissue(1, index))
            store.add(path, label=text, case=TEXTS[index - 1], mpp=1, tile=32)
            store.add_regions(path, cbir.Annotation(REGION, TEXTS[index - 2], "nodular"))
        yield store


def test_export_reads_back_equal(labelled_store, tmp_path):
    table, signatures, regions, settings = labelled_store.export(tmp_path / "out")
    ids = [int(row["id"]) for row in read_rows(table)]
    assert sorted(ids) == sorted(item.id for item in labelled_store.items())
    assert np.array_equal(np.load(signatures), labelled_store.signatures(ids))
    assert len(json.loads(settings.read_text())["features"]) == np.load(signatures).shape[1]
    assert [(a.label, a.category, a.region.box) for a in cbir.read_geojson(regions)] == [
        (TEXTS[index - 2], "nodular", REGION.box) for index in range(len(TEXTS))
    ]
    with cbir.Store(tmp_path / "copy.cbir", "histogram") as copy:
        report = copy.add(tmp_path / "images", table)
        assert [(file.path, file.label, file.case, file.mpp) for file in copy.files()] == [
            (file.path, file.label, file.case, file.mpp) for file in labelled_store.files()
        ]
    assert len(report.notes) == 1 and "regions.geojson" in report.notes[0]


def test_failed_export_changes_nothing(labelled_store, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    labelled_store.export(tmp_path / "old")
    expected = read_files(tmp_path / "old")
    labelled_store.remove(tmp_path / "images/0.png")
    with pytest.raises(OutputExistsError):
        labelled_store.export(tmp_path / "old")
    monkeypatch.setattr(export, "write_geojson", raise_disk_full)
    for name in "old", "new":
        with pytest.raises(cbir.CbirError, match="No space left"):
            labelled_store.export(tmp_path / name, overwrite=True)
    assert read_files(tmp_path / "old") == expected and not (tmp_path / "new").exists()


def test_export_restarts_after_a_concurrent_write(labelled_store, tmp_path, monkeypatch):
    removals = [tmp_path / f"images/{index}.png" for index in range(4)]
    write_csv = export.write_csv

    def write_then_remove(*arguments):
        write_csv(*arguments)
        if removals:
            labelled_store.remove(removals.pop())

    monkeypatch.setattr(export, "write_csv", write_then_remove)
    with pytest.raises(StoreBusyError, match="3 attempts"):
        labelled_store.export(tmp_path / "out")
    table, signatures, *_ = labelled_store.export(tmp_path / "out")
    assert len(read_rows(table)) == len(np.load(signatures)) == len(labelled_store)


def test_export_writes_every_item_and_does_not_overwrite(store, image_directory, tmp_path):
    store.add_regions(
        image_directory / "tumour/tumour0.png",
        [cbir.Annotation(cbir.Region.from_box((8, 4, 40, 48)), "=1+1")],
    )
    table, vectors, outlines, settings = store.export(tmp_path / "out")
    rows = list(csv.DictReader(table.read_text("utf-8-sig").splitlines()))
    assert [row["label"] for row in rows] == [i.label for i in store.items()[:-1]] + ["'=1+1"]
    assert np.array_equal(np.load(vectors), store.signatures([int(row["id"]) for row in rows]))
    assert len(json.loads(settings.read_text())["features"]) == np.load(vectors).shape[1]
    (feature,) = json.loads(outlines.read_text())["features"]
    assert feature["properties"]["label"] == "=1+1"
    assert [52, 48] in feature["geometry"]["coordinates"][0]
    table.write_text("mine")
    with pytest.raises(cbir.CbirError, match="exists"):
        store.export(tmp_path / "out")
    assert table.read_text() == "mine"
