"""Merging stores."""

import shutil
import threading

import pytest
from synthetic_archives import dump_contents, get_labels, make_tissue, save_image, summarize_hits

from napari_runlength_cbir import Annotation, CbirError, Region, Store

OUTLINE = Region.from_box((8, 4, 40, 48))


def test_merged_halves_equal_the_whole(store, image_directory, tmp_path):
    halves = [Store(tmp_path / name) for name in "ab"]
    halves[0].add(
        [image_directory / "stroma", image_directory / "tumour"], image_directory / "labels.csv"
    )
    halves[1].add(
        [image_directory / "lymphocytes", image_directory / "tumour"],
        image_directory / "labels.csv",
    )
    for target in store, halves[1]:
        target.add_regions(image_directory / "tumour/tumour0.png", [Annotation(OUTLINE, "drawn")])
    source_bytes = halves[1].path.read_bytes()
    with Store(tmp_path / "merged") as merged:
        merged.merge([half.path for half in halves])
        assert dump_contents(merged) == dump_contents(store)
        assert summarize_hits(merged.query(make_tissue())) == summarize_hits(
            store.query(make_tissue())
        )
        assert not merged.merge(halves[1].path).added
        assert not merged.check()["damage"]
    assert halves[1].path.read_bytes() == source_bytes


def test_merge_keeps_the_target_label_and_reports_the_conflict(store, image_directory, tmp_path):
    Store(tmp_path / "other").add(image_directory / "stroma/stroma0.png", label="scar")
    before = dump_contents(store)
    assert "other labels" in store.merge(tmp_path / "other").notes[0]
    assert dump_contents(store) == before


def test_incompatible_store_is_rejected_before_copying(store, tmp_path):
    Store(tmp_path / "like").add_image(make_tissue())
    Store(tmp_path / "method", "zheng").add_image(make_tissue())
    Store(tmp_path / "resolution").add_image(make_tissue(), mpp=1)
    Store(tmp_path / "kind").add_image(make_tissue()[..., 0])
    for cause in "method", "resolution", "kind":
        with pytest.raises(CbirError, match=f"its {cause} is"):
            store.merge([tmp_path / "like", tmp_path / cause])
    with pytest.raises(CbirError, match="itself"):
        store.merge(store.path)
    assert len(store) == 9


def test_merge_fills_a_blank_category(store, image_directory, tmp_path):
    path = image_directory / "tumour/tumour0.png"
    store.add_regions(path, [Annotation(OUTLINE, "ours")])
    Store(tmp_path / "other").add_regions(path, [Annotation(OUTLINE, "theirs", "nodular")])
    assert "other labels" in store.merge(tmp_path / "other").notes[0]
    assert [(r.label, r.category) for r in store.regions()] == [("ours", "nodular")]


def test_merge_does_not_block_writers_of_its_source(store, tmp_path):
    def write_to_source(completed, *_):
        if completed == 1:
            store.remove(store.files()[-1])

    merged = Store(tmp_path / "merged")
    assert len(merged.merge(store.path, write_to_source).added) == 8
    assert dump_contents(merged) == dump_contents(store)


def test_merge_identifies_a_file_from_another_computer_by_content(store, image_directory, tmp_path):
    remote = shutil.copy(image_directory / "stroma/stroma0.png", tmp_path / "renamed.png")
    Store(tmp_path / "other").add_regions(remote, [Annotation(OUTLINE, "drawn")])
    remote.unlink()
    store.merge(tmp_path / "other")
    assert [(item.name, item.case) for item in store.regions()] == [("stroma0.png", "c0")]


def test_merge_reports_different_versions_of_a_file(store, image_directory, tmp_path):
    before = dump_contents(store)
    Store(tmp_path / "other").add(
        save_image(image_directory / "stroma/stroma0.png", make_tissue(3))
    )
    assert "different versions" in store.merge(tmp_path / "other").failed[0].reason
    assert dump_contents(store) == before


def test_merge_does_not_restore_cleared_text(store, image_directory, tmp_path):
    backup = shutil.copy(store.path, tmp_path / "backup")
    store.relabel(image_directory, case="")
    store.merge(backup)
    assert {case for _, case in get_labels(store).values()} == {None}


def test_cancelled_merge_is_resumable(store, tmp_path):
    merged, stop = Store(tmp_path / "merged"), threading.Event()
    assert merged.merge(store.path, lambda *_: stop.set(), stop=stop).cancelled
    merged.merge(store.path)
    assert dump_contents(merged) == dump_contents(store)
