"""Changing a store's settings: by emptying it, or with `rebuild`."""

import threading

import numpy as np
import pytest
import tifffile
from synthetic_archives import dump_contents, make_tissue, save_image, summarize_hits
from synthetic_slides import write_slide

from napari_runlength_cbir import Annotation, CbirError, Region, Store
from napari_runlength_cbir.errors import MissingFileError, StoreSettingsError

OUTLINE = Region.from_box((8, 8, 40, 40))


def populate_store(store, directory, mpp):
    store.add(directory, directory / "labels.csv", mpp=mpp)
    store.relabel(directory / "stroma", label="reviewed", case="edited")
    store.add_regions(directory / "tumour/tumour0.png", [Annotation(OUTLINE, "drawn", "nodular")])
    return store


def test_emptied_store_accepts_any_scale_and_kind(store, image_directory):
    store.remove(image_directory)
    store.add_image(make_tissue()[..., 0], mpp=0.5)
    assert (store.settings.kind, store.settings.resolution) == ("grey", 1)
    store.remove(store.items())
    assert len(store.add(image_directory).added) == len(store.query(make_tissue())) == 9


def test_empty_store_adopts_requested_or_merged_settings(store, tmp_path):
    path = Store(tmp_path / "other", "histogram").path
    other = Store(path, "zheng", 2)
    other.add_image(make_tissue(), mpp=1)
    other.remove(other.items())
    assert (other.settings.extractor.name, other.settings.resolution) == ("zheng", 2)
    other.merge(store.path)
    assert (other.settings, dump_contents(other)) == (store.settings, dump_contents(store))


@pytest.mark.parametrize(
    ("old_mpp", "arguments"),
    [
        (0.5, {"resolution": 0.5}),
        (0.5, {"method": "zheng", "parameters": {"k": 8}}),
        (0.5, {"method": "assert", "resolution": 0.75}),
        (None, {"mpp": 0.5}),
        (None, {"method": "histogram"}),
    ],
)
def test_rebuild_equals_indexing_from_scratch(
    empty_store, image_directory, tmp_path, old_mpp, arguments
):
    store = populate_store(empty_store, image_directory, old_mpp)
    reader = Store(store.path)
    old_query = reader.prepare(make_tissue(), mpp=old_mpp)
    assert len(store.rebuild(**arguments).added) == 9
    mpp = old_mpp or arguments.get("mpp")
    settings = {name: value for name, value in arguments.items() if name != "mpp"}
    expected = populate_store(Store(tmp_path / "expected", **settings), image_directory, mpp)
    assert (store.settings, dump_contents(store)) == (expected.settings, dump_contents(expected))
    assert store.regions()[0].category == "nodular"
    hits, expected_hits = (s.query(make_tissue(), mpp=mpp) for s in (reader, expected))
    assert summarize_hits(hits) == summarize_hits(expected_hits)
    assert not any(store.check().values())
    with pytest.raises(StoreSettingsError):
        store.query(old_query)


def test_uncalibrated_store_is_calibrated_per_file(store, image_directory):
    assert "rebuild" in store.recalibrate(image_directory / "stroma", 2).notes[0]
    with pytest.raises(CbirError, match=r"Nothing was rebuilt.*no pixel size"):
        store.rebuild(resolution=1)
    store.rebuild(resolution=1, mpp=0.5)
    assert {file.label: file.mpp for file in store.files()} == {
        "stroma": 2,
        "tumour": 0.5,
        "lymphocytes": 0.5,
    }


def test_rebuild_keeps_a_relabelled_tile_without_duplicating_it(empty_store, tmp_path):
    empty_store.add(save_image(tmp_path / "a.png", make_tissue(4, shape=(64, 128))), tile=64)
    empty_store.relabel(empty_store.items()[0], label="reviewed")
    before = dump_contents(empty_store)
    empty_store.rebuild()
    assert dump_contents(empty_store) == before
    empty_store.rebuild(tile=32)
    assert [item.label for item in empty_store.items()] == [None] * 8 + ["reviewed"]


@pytest.mark.parametrize("is_unsaved", [False, True])
def test_unavailable_image_prevents_a_change_of_settings(store, image_directory, is_unsaved):
    if is_unsaved:
        store.add_image(make_tissue(3))
    else:
        (image_directory / "stroma/stroma0.png").unlink()
    before = dump_contents(store)
    with pytest.raises(MissingFileError, match="Nothing was rebuilt"):
        store.rebuild("zheng")
    assert len(store.rebuild().failed) == 1
    assert dump_contents(store) == before


def test_cancelled_rebuild_changes_nothing(store):
    before, stop = store.path.read_bytes(), threading.Event()
    report = store.rebuild("zheng", stop=stop, progress=lambda count, *_: count == 4 and stop.set())
    assert (report.cancelled, report.added, store.path.read_bytes()) == (True, [], before)


def test_rebuild_keeps_concurrent_edits_and_rejects_concurrent_additions(store, image_directory):
    store.rebuild("zheng", progress=lambda *_: store.relabel(image_directory, label="meanwhile"))
    assert {item.label for item in store.items()} == {"meanwhile"}
    with pytest.raises(CbirError, match="Another program changed"):
        store.rebuild("histogram", progress=lambda *_: store.add_image(make_tissue(3)))
    assert (len(store), store.settings.extractor.name) == (10, "zheng")


@pytest.fixture
def incomplete_stack(empty_store, tmp_path):
    """The path of a stored three-plane stack whose middle plane has been removed."""
    planes = np.stack([make_tissue(kind) for kind in range(3)])
    tifffile.imwrite(path := tmp_path / "stack.tif", planes, photometric="rgb")
    empty_store.add(path, label="x", mpp=1)
    empty_store.remove(empty_store.items()[1])
    return path


@pytest.mark.parametrize(("method", "mpp"), [("histogram", 1), (None, 2)])
def test_incomplete_stack_is_recomputed(empty_store, incomplete_stack, tmp_path, method, mpp):
    if method:
        empty_store.rebuild(method)
    else:
        empty_store.recalibrate(incomplete_stack, mpp)
    expected = Store(tmp_path / "expected.cbir", method)
    expected.add(incomplete_stack, label="x", mpp=mpp)
    complete_contents = dump_contents(expected)
    expected.remove(expected.items()[1])
    assert dump_contents(empty_store) == dump_contents(expected)
    with empty_store.session.database.read() as db:
        assert [row[0] for row in db.execute("SELECT plane FROM planes")] == [0, 2]
    empty_store.add(incomplete_stack)
    empty_store.rebuild()
    assert dump_contents(empty_store) == complete_contents


def test_removed_tile_stays_out_until_its_file_changes(empty_store, tmp_path):
    path = write_slide(tmp_path / "a.svs", pixels := make_tissue(4, shape=(512, 512)))
    empty_store.add(path)
    empty_store.remove(empty_store.items()[0])
    empty_store.rebuild(tile=0)
    merged = Store(tmp_path / "merged.cbir")
    merged.merge(empty_store.path)
    merged.rebuild(tile=64)
    origins = {(y, x) for y in range(0, 512, 128) for x in range(0, 512, 128) if max(y, x) >= 256}
    assert {item.box[:2] for item in merged.items()} == origins
    assert not merged.check()["damage"]
    merged.add(write_slide(path, pixels[::-1]))
    merged.rebuild()
    assert len(merged) == 16


def test_removed_plane_loses_its_overview(empty_store, incomplete_stack):
    with empty_store.session.database.read() as db:
        assert [row[0] for row in db.execute("SELECT plane FROM planes")] == [0, 2]
    assert not empty_store.check()["damage"]


def test_rebuild_reports_a_changed_file(store, image_directory):
    save_image(image_directory / "stroma/stroma0.png", make_tissue(3))
    (note,) = store.rebuild().notes
    assert "contents of stroma0.png changed" in note


def test_rebuild_reports_an_unused_mpp_argument(empty_store, image_directory):
    empty_store.add(image_directory / "stroma", mpp=1)
    (note,) = empty_store.rebuild(mpp=2).notes
    assert "use recalibrate" in note
    assert {file.mpp for file in empty_store.files()} == {1}
