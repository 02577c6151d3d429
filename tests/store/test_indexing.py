import hashlib
import sqlite3
import threading
from contextlib import closing

import numpy as np
import pytest
import tifffile
from synthetic_archives import dump_contents, get_labels, make_tissue, save_image
from synthetic_slides import paste_on_background, write_slide

import napari_runlength_cbir as cbir
from napari_runlength_cbir import Annotation, CbirError, Region, Store
from napari_runlength_cbir.store import file_identity
from napari_runlength_cbir.store.indexing import pipeline


def test_add_skips_unchanged_files_and_replaces_changed_ones(store, image_directory):
    changed = save_image(image_directory / "stroma/stroma0.png", make_tissue(3))
    report = store.add(image_directory)
    assert (report.added, len(report.unchanged), report.failed) == ([changed], 8, [])
    hit = store.query(make_tissue(3))[0]
    assert (len(store), hit.path, hit.distance, hit.label) == (9, changed, 0, "stroma")


def test_add_reports_unreadable_files_and_continues(empty_store, image_directory):
    (image_directory / "a.png").write_bytes(
        (image_directory / "stroma/stroma0.png").read_bytes()[:200]
    )
    (image_directory / "b.tif").touch()
    report = empty_store.add([image_directory, image_directory / "gone.png"])
    reasons = {failure.path.name: failure.reason for failure in report.failed}
    assert len(report.added) == len(empty_store) == 9
    assert "truncated" in reasons["a.png"]
    assert "empty" in reasons["b.tif"]
    assert "no file" in reasons["gone.png"]


def test_corrupted_file_keeps_its_items(store, image_directory):
    before = dump_contents(store)
    (image_directory / "stroma/stroma0.png").write_bytes(b"broken")
    assert len(store.add(image_directory).failed) == 1
    assert dump_contents(store) == before


def test_directory_names_give_labels_only_on_request(empty_store, tmp_path):
    path = save_image(tmp_path / "in/polyp/007/a.png", make_tissue())
    empty_store.add(path)
    assert get_labels(empty_store) == {"a.png": (None, None)}
    empty_store.add(path, folder_labels=True, folder_cases=True)
    assert get_labels(empty_store) == {"a.png": ("polyp", "007")}


def test_reindexing_preserves_edits_and_regions(store, image_directory):
    path, outline = image_directory / "stroma/stroma0.png", Region.from_box((8, 8, 40, 40))
    store.relabel(path, label="mine", case="my case")
    store.add_regions(path, [Annotation(outline, "drawn")])
    save_image(path, make_tissue(3))
    report = store.add(image_directory, image_directory / "labels.csv")
    assert get_labels(store)["stroma0.png"] == ("mine", "my case")
    assert any("stroma0.png" in note for note in report.notes)
    (region,) = store.regions()
    assert (region.label, store.read_region(region).box) == ("drawn", outline.box)
    hit = store.query(path, regions=[outline])[0]
    assert (hit.id, hit.distance) == (region.id, 0)


def test_corrected_table_relabels_without_reindexing(store, image_directory):
    table = image_directory / "labels.csv"
    table.write_text(table.read_text().replace("stroma0.png,stroma", "stroma0.png,scar"))
    assert not store.add(image_directory, table).added
    assert get_labels(store)["stroma0.png"] == ("scar", "c0")


def test_table_masks_become_regions_and_are_not_indexed(empty_store, tmp_path):
    save_image(tmp_path / "in/a.png", make_tissue())
    mask = np.zeros((64, 64), np.uint8)
    mask[10:50, 20:60] = 255
    save_image(tmp_path / "in/masks/a.png", mask)
    (table := tmp_path / "in/t.csv").write_text("path,label,mask\na.png,gland,masks\\a.png")
    assert not empty_store.add(tmp_path / "in", table).failed
    assert [(i.kind, i.box, i.label) for i in empty_store.items()] == [
        ("region", (10, 20, 40, 40), "gland")
    ]
    assert len(empty_store.add(tmp_path / "in", table).unchanged) == 1


def test_slide_is_tiled_on_tissue_with_level_0_boxes(empty_store, tmp_path):
    pixels = paste_on_background(make_tissue(4, shape=(512, 768)), (2048, 2048), (512, 256))
    empty_store.add(write_slide(tmp_path / "a.svs", pixels, compression="zlib"))
    assert {item.box for item in empty_store.items()} == {
        (y, x, 256, 256) for y in (512, 768) for x in (256, 512, 768)
    }
    hit = empty_store.query(pixels[768:1024, 512:768], mpp=0.5)[0]
    assert (hit.box, hit.kind, hit.distance) == ((768, 512, 256, 256), "tile", 0)
    assert np.array_equal(empty_store.picture(hit), pixels[768:1024, 512:768])


def test_tile_argument_retiles_a_single_file(empty_store, tmp_path):
    path = save_image(tmp_path / "a.png", make_tissue(4, shape=(128, 192)))
    for tile, count in (None, 1), (64, 6), (None, 6), (0, 1):
        empty_store.add(path, tile=tile)
        assert len(empty_store) == count
    with pytest.raises(CbirError, match="tile must be"):
        empty_store.add(path, tile=5)


def test_blank_image_is_indexed(empty_store, tmp_path):
    empty_store.add(save_image(tmp_path / "blank.png", np.full((64, 64, 3), 245, np.uint8)))
    assert len(empty_store) == 1


def test_every_plane_of_a_stack_is_an_item(empty_store, tmp_path):
    planes = np.stack([make_tissue(kind)[..., 0] for kind in (1, 2, 4)])
    tifffile.imwrite(tmp_path / "stack.tif", planes, photometric="minisblack")
    empty_store.add(tmp_path / "stack.tif")
    assert [empty_store.query(plane)[0].plane for plane in planes] == [0, 1, 2]
    with pytest.raises(CbirError, match="stack"):
        empty_store.query(tmp_path / "stack.tif")


def test_calibrated_store_requires_a_pixel_size(empty_store, image_directory, tmp_path):
    empty_store.add(write_slide(tmp_path / "a.svs", make_tissue(4, shape=(512, 512))))
    assert all(
        "pixel size" in failure.reason for failure in empty_store.add(image_directory).failed
    )
    with pytest.raises(CbirError, match="pixel size"):
        empty_store.query(make_tissue())
    assert len(empty_store.add(image_directory, mpp=1).added) == 9
    assert empty_store.query(image_directory / "stroma/stroma1.png")[0].distance == 0


def test_uncalibrated_store_requires_ignore_scale(store, tmp_path):
    slide = write_slide(tmp_path / "a.svs", make_tissue(4, shape=(512, 512)))
    assert "ignore the scale" in store.add(slide).failed[0].reason
    assert store.add(slide, ignore_scale=True).added == [slide]
    assert store.add(slide).unchanged == [slide]


def test_store_rejects_another_pixel_kind(store, tmp_path):
    grey = make_tissue()[..., 0]
    with pytest.raises(CbirError, match="grey, but the store is RGB"):
        store.query(grey)
    with Store(tmp_path / "grey.cbir") as other:
        other.add_image(grey)
        assert other.query(np.dstack([grey] * 3))[0].distance == 0
        with pytest.raises(CbirError, match="RGB, but the store is grey"):
            other.add_image(make_tissue())


def test_reopening_with_other_settings_raises(store):
    for options in {"method": "zheng"}, {"resolution": 2}:
        with pytest.raises(CbirError, match="other settings"):
            Store(store.path, **options)
    assert len(Store(store.path, "multiscale")) == 9


def test_invalid_settings_create_no_file(tmp_path):
    for options in {"method": "x"}, {"resolution": 0}, {"method": "zheng", "parameters": {"k": 1}}:
        with pytest.raises(CbirError):
            Store(tmp_path / "a.cbir", **options)
    assert not any(tmp_path.iterdir())


def test_cancelling_keeps_finished_files_and_resumes(empty_store, image_directory):
    stop = threading.Event()
    report = empty_store.add(
        image_directory, stop=stop, progress=lambda done, *_: done == 4 and stop.set()
    )
    assert (report.cancelled, len(report.added), len(empty_store)) == (True, 4, 4)
    assert len(empty_store.add(image_directory).added) == 5


def test_remove_accepts_directories_files_and_hits(store, image_directory):
    assert store.remove(image_directory / "stroma") == 3
    assert store.remove(store.query(make_tissue(2), 1)) == 1
    assert len(store.query(make_tissue(), top=None)) == len(store.files()) == 5
    with pytest.raises(CbirError, match="no file at or under"):
        store.remove(image_directory / "tum")
    assert (image_directory / "stroma/stroma0.png").exists()


def test_sql_metacharacters_are_stored_literally(empty_store, tmp_path):
    text = "'); DROP TABLE items; -- %_\u00c4"
    empty_store.add(save_image(tmp_path / "\u00e9 %41#'.png", make_tissue()), label=text, case=text)
    assert empty_store.query(make_tissue(), label=text)[0].case == text
    assert [len(empty_store.files(part)) for part in ("%_\u00e4", "%%")] == [1, 0]


def test_ebhi_is_indexed_with_every_label(empty_store, data):
    report = empty_store.add(data / "ebhi/images", data / "ebhi/labels.csv")
    assert (len(report.added), report.failed, report.notes) == (511, [], [])
    assert all(file.label == file.path.parent.name for file in empty_store.files())
    assert cbir.vote(empty_store.query(report.added[0], 1)) == (report.added[0].parent.name, 1)


def test_three_channel_store_accepts_channels_that_are_inferred_as_rgb(empty_store, tmp_path):
    pixels, path = make_tissue(), tmp_path / "unnamed.ome.tif"
    planes = np.moveaxis(pixels, 2, 0)
    tifffile.imwrite(path, planes, photometric="minisblack", metadata={"axes": "CYX"})
    assert cbir.open_image(path).kind == "RGB"
    empty_store.add_image(cbir.ImageSource.from_array(pixels, kind="3-channel"))
    assert empty_store.add(path).added == [path]
    assert [hit.distance for hit in empty_store.query(pixels)] == pytest.approx([0, 0], abs=1e-3)


def test_each_plane_keeps_its_own_pixel_size(empty_store, tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "scans.ome.tif") as writer:
        for mpp, size in (0.5, 128), (2, 96):
            metadata = {"PhysicalSizeX": mpp, "PhysicalSizeY": mpp}
            writer.write(make_tissue(4, shape=(size, size)), photometric="rgb", metadata=metadata)
    empty_store.add(path)
    source, outline = cbir.open_image(path, 1), Region.from_box((8, 8, 40, 40))
    empty_store.add_regions(source, [Annotation(outline, "drawn")])
    assert [(item.plane, item.mpp) for item in empty_store.items()] == [(0, 0.5), (1, 2), (1, 2)]
    assert empty_store.query(source, regions=[outline])[0].distance == 0


def test_undecodable_tile_is_skipped_and_reported(empty_store, tmp_path):
    path = write_slide(
        tmp_path / "a.svs", make_tissue(4, shape=(512, 512)), mpp=1, downsamples=(1,)
    )
    with tifffile.TiffFile(path) as tiff:
        offset, size = tiff.pages[0].dataoffsets[0], tiff.pages[0].databytecounts[0]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(size))
    report = empty_store.add(path)
    assert report.added == [path]
    assert report.notes[0].startswith("a.svs: ")
    assert 0 < len(empty_store) < 16


def test_large_file_is_hashed_while_it_is_indexed(empty_store, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "_LARGE_FILE_BYTES", 0)
    paths = [write_slide(tmp_path / f"{name}.svs", make_tissue(shape=(512, 512))) for name in "ab"]
    compute_hash = file_identity.compute_content_hash

    def fail_on_second_file(path, stop):
        if path == paths[1]:
            raise CbirError("Cannot read b.svs.")
        return compute_hash(path, stop)

    monkeypatch.setattr(file_identity, "compute_content_hash", fail_on_second_file)
    report = empty_store.add(paths)
    assert (report.added, [failure.path for failure in report.failed]) == (paths[:1], paths[1:])
    with closing(sqlite3.connect(empty_store.path)) as db:
        hashes = db.execute("SELECT content_hash FROM files").fetchall()
    assert hashes == [(hashlib.sha256(paths[0].read_bytes()).hexdigest(),)]
