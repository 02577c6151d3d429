"""Missing, moved, renamed and changed files."""

import os
import shutil
from unittest.mock import patch

import numpy as np
import pytest
import zarr
from synthetic_archives import dump_contents, get_labels, make_tissue, save_image

from napari_runlength_cbir import Annotation, CbirError, Region, Store
from napari_runlength_cbir.errors import ChangedFileError
from napari_runlength_cbir.store import file_identity, file_locations

OUTLINE = Region.from_box((8, 4, 40, 48))


def test_missing_file_keeps_its_items_and_thumbnail(store, image_directory):
    hit = store.query(make_tissue(1))[0]
    thumbnail = store.picture(hit)
    shutil.rmtree(image_directory)
    assert len(store.add(image_directory).failed) == 1
    assert store.query(make_tissue(1))[0] == hit
    assert np.abs(store.picture(hit).astype(int) - thumbnail).mean() < 6
    assert len(store.check()["missing"]) == 9
    with pytest.raises(CbirError, match="missing"):
        store.open(hit)


@pytest.mark.parametrize("keep_original", [False, True])
def test_store_moved_with_its_images_finds_them(store, tmp_path_factory, keep_original):
    moved = tmp_path_factory.mktemp("elsewhere") / "project"
    shutil.copytree(store.path.parent, moved, copy_function=shutil.copy)
    if not keep_original:
        shutil.rmtree(store.path.parent)
    with Store(moved / store.path.name) as moved_store:
        assert all(hit.path.is_relative_to(moved) for hit in moved_store.query(make_tissue()))
        assert len(moved_store.add(moved / "images").unchanged) == len(moved_store) == 9


def test_store_moved_alone_finds_the_original_images(store, image_directory, tmp_path_factory):
    moved = shutil.move(store.path, tmp_path_factory.mktemp("elsewhere"))
    assert len(Store(moved).add(image_directory).unchanged) == 9


def test_relink_matches_by_content(store, image_directory, tmp_path):
    before = dump_contents(store)
    new = image_directory.rename(tmp_path / "new")
    (new / "stroma/stroma0.png").rename(new / "renamed.png")
    save_image(new / "stroma/stroma1.png", make_tissue(3))
    report = store.relink(new)
    assert report.relinked[image_directory / "stroma/stroma0.png"] == new / "renamed.png"
    assert (len(report.relinked), report.missing) == (8, [image_directory / "stroma/stroma1.png"])
    assert sorted(row[1:] for row in dump_contents(store)) == sorted(row[1:] for row in before)


def test_adding_a_moved_directory_preserves_labels_and_regions(store, image_directory, tmp_path):
    store.add_regions(image_directory / "tumour/tumour0.png", [Annotation(OUTLINE, "drawn")])
    before = dump_contents(store)
    report = store.add(image_directory.rename(tmp_path / "new"))
    assert (len(report.unchanged), dump_contents(store)) == (9, before)
    assert "relinked" in report.notes[0]
    assert not store.check()["missing"]


def test_copy_or_file_of_the_same_name_is_stored_separately(store, image_directory, tmp_path):
    copy = shutil.copytree(image_directory / "stroma", tmp_path / "copy")
    (image_directory / "tumour/tumour0.png").unlink()
    save_image(copy / "tumour0.png", make_tissue(3))
    assert (len(store.add(copy).added), len(store)) == (4, 13)


def test_file_is_identified_through_a_linked_directory(store, image_directory, tmp_path):
    link = tmp_path / "link"
    link.symlink_to(image_directory, target_is_directory=True)
    for route, other in (link, image_directory), (image_directory, link):
        hits = store.query(route / "stroma/stroma0.png", exclude_own=True)
        assert {hit.path for hit in hits} == {*other.glob("*/*")} - {other / "stroma/stroma0.png"}
        assert len(store.add(route).unchanged) == len(store) == 9


@pytest.mark.parametrize("stored_by_link", [False, True])
def test_remove_follows_a_linked_directory(empty_store, image_directory, tmp_path, stored_by_link):
    link = tmp_path / "link"
    link.symlink_to(image_directory, target_is_directory=True)
    stored, named = (link, image_directory) if stored_by_link else (image_directory, link)
    empty_store.add(stored)
    assert empty_store.remove([named / "stroma", named / "tumour/tumour0.png"]) == 4
    with pytest.raises(CbirError, match="no file at or under"):
        empty_store.remove(named / "tum")
    assert empty_store.remove(named) == 5


def test_relink_gives_identical_copies_their_own_paths(empty_store, tmp_path):
    for label in "abc":
        save_image(tmp_path / "old" / label / "1.png", make_tissue())
    empty_store.add(tmp_path / "old", folder_labels=True)
    new = (tmp_path / "old").rename(tmp_path / "new")
    (new / "a").rename(new / "z")
    empty_store.relink(new)
    assert [(f.label, f.path.parent.name) for f in empty_store.files()] == [
        *zip("abc", "zbc", strict=True)
    ]


def test_relink_distinguishes_zarr_directories_of_equal_size(empty_store, tmp_path):
    for kind in 1, 2:
        group = zarr.open_group(tmp_path / f"{kind}.zarr", mode="w", zarr_format=2)
        group.create_array("0", data=make_tissue(kind)[..., 0], compressors=None)
        group.attrs["multiscales"] = [{"axes": ["y", "x"], "datasets": [{"path": "0"}]}]
    assert empty_store.add(tmp_path / "1.zarr").added
    assert empty_store.add(tmp_path / "1.zarr/.zattrs").unchanged == [tmp_path / "1.zarr"]
    moved = (tmp_path / "1.zarr").rename(tmp_path / "3.zarr")
    assert empty_store.relink(tmp_path).relinked == {tmp_path / "1.zarr": moved}


@pytest.mark.parametrize(
    "renames",
    [
        [("0", "0_HE")],
        [("0", "temporary"), ("1", "0"), ("temporary", "1")],
        [("2", "3"), ("1", "2"), ("0", "1")],
    ],
    ids=["rename", "swap", "renumber"],
)
def test_labels_follow_contents_through_renames(empty_store, tmp_path, renames):
    directory = tmp_path / "in"
    for index in range(3):  # Uncompressed files of equal size and date, as from a zip archive.
        os.utime(path := save_image(directory / f"{index}.tif", make_tissue(index)), (1e9, 1e9))
        empty_store.add(path, label=f"label {index}", case=f"case {index}")
    for old, new in renames:
        (directory / f"{old}.tif").rename(directory / f"{new}.tif")
    expected_cases = {
        path.name: f"case {index}"
        for path in directory.iterdir()
        for index in range(3)
        if np.array_equal(empty_store.prepare(path).signatures, empty_store.signatures(index + 1))
    }
    assert {
        name: empty_store.get_case(directory / name) for name in expected_cases
    } == expected_cases
    assert any(empty_store.check().values())
    assert len(empty_store.add(directory).unchanged) == len(empty_store) == 3
    assert {name: case for name, (_, case) in get_labels(empty_store).items()} == expected_cases
    assert not any(empty_store.check(full=True).values())


def test_file_renamed_over_another_keeps_its_own_label(store, image_directory):
    target = (image_directory / "stroma/stroma0.png").replace(
        image_directory / "tumour/tumour1.png"
    )
    assert "missing" in store.add(image_directory).notes[1]
    assert [(f.label, f.case) for f in store.files() if f.path == target] == [("stroma", "c0")]
    (displaced,) = store.check()["missing"]
    assert store.remove(displaced) == 1


@pytest.fixture
def large_file(empty_store, tmp_path):
    """A stored file of 6 MB, of which the sampled digest covers a third."""
    path = save_image(tmp_path / "large.bmp", make_tissue())
    path.write_bytes(path.read_bytes().ljust(6_000_000))
    empty_store.add(path)
    return path


def overwrite_unsampled_byte(path):
    status = path.stat()
    with path.open("r+b") as file:
        file.seek(100_000)
        file.write(b"x")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_edit_that_preserves_size_date_and_sample_is_detected(empty_store, large_file):
    overwrite_unsampled_byte(large_file)
    assert empty_store.check()["changed"] == [str(large_file)]
    with pytest.raises(ChangedFileError):
        empty_store.open(empty_store.items()[0])
    assert empty_store.add(large_file).added == [large_file]


def test_full_check_detects_a_change_that_leaves_the_metadata_alone(empty_store, large_file):
    fingerprint = file_identity.compute_fingerprint(large_file)
    overwrite_unsampled_byte(large_file)
    with patch.object(file_identity, "compute_fingerprint", return_value=fingerprint):
        assert not empty_store.check()["changed"]
        assert empty_store.check(full=True)["changed"] == [str(large_file)]


def test_file_is_hashed_only_once_after_its_metadata_changes(empty_store, large_file):
    os.utime(large_file, (1e9, 1e9))
    compute_hash = file_identity.compute_content_hash
    with patch.object(file_identity, "compute_content_hash", wraps=compute_hash) as spy:
        for _ in range(2):
            assert empty_store.add(large_file).unchanged == [large_file]
            assert not empty_store.check()["changed"]
    assert spy.call_count == 1


def test_arrays_with_equal_thumbnails_are_distinct(empty_store):
    pixels = make_tissue()[..., 0].astype(np.uint16) * 257
    edited = pixels.copy()
    edited[5, 5] ^= 1
    assert [len(empty_store.add_image(p).added) for p in (pixels, edited, pixels)] == [1, 1, 0]


def test_path_lookup_in_a_moved_store_uses_indexes(store, image_directory):
    with store.session.database.read() as db:
        statements = []
        db.set_trace_callback(statements.append)
        file_locations.find_file_by_path(db, image_directory / "new.png", store.path.parent)
        plan = [row["detail"] for row in db.execute(f"EXPLAIN QUERY PLAN {statements[0]}")]
    assert not [step for step in plan if step.startswith("SCAN")]


def test_links_are_resolved_once_per_directory(store, image_directory, tmp_path):
    (link := tmp_path / "link").symlink_to(image_directory, target_is_directory=True)
    with patch.object(os.path, "realpath", wraps=os.path.realpath) as spy:
        store.relabel(sorted(link.glob("*/*.png")), label="x")
    assert spy.call_count == 6
    assert {file.label for file in store.files()} == {"x"}


@pytest.mark.parametrize("copy_label", [None, "other"])
def test_relink_joins_a_missing_file_with_its_unlabelled_copy(store, image_directory, copy_label):
    original = image_directory / "stroma/stroma0.png"
    store.add(copy := shutil.copy(original, image_directory / "copy.png"), label=copy_label)
    original.unlink()
    report = store.relink(image_directory)
    assert report.relinked == ({} if copy_label else {original: copy})
    assert get_labels(store)["copy.png"] == (("other", None) if copy_label else ("stroma", "c0"))
    assert len(store) == (10 if copy_label else 9)


@pytest.mark.parametrize("user_data", ["organ", "cleared case"])
def test_relink_keeps_a_copy_that_has_user_data(store, image_directory, user_data):
    original = image_directory / "stroma/stroma0.png"
    store.add(copy := shutil.copy(original, image_directory / "copy.png"), case="c0")
    if user_data == "organ":
        store.add_regions(copy, [], organ=OUTLINE)
    else:
        store.relabel(copy, case="")
    original.unlink()
    assert store.relink(image_directory).missing == [original]
    assert len(store) == 10


def test_path_in_another_letter_case_is_the_same_file(store, image_directory):
    """A hard link stands in for a case-insensitive file system."""
    old_path = image_directory / "stroma/stroma0.png"
    if not (new_path := old_path.with_name("STROMA0.png")).exists():
        new_path.hardlink_to(old_path)
    assert store.get_file_id(new_path) == store.get_file_id(old_path)
    assert store.add(new_path).unchanged == [new_path]
    assert (len(store), get_labels(store)["STROMA0.png"]) == (9, ("stroma", "c0"))
