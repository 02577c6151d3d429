"""Adding never overwrites; tables, edits and recalibration do, each by its own rule."""

import numpy as np
import pytest
import tifffile
from synthetic_archives import dump_contents, get_labels, make_tissue, save_image

from napari_runlength_cbir import Annotation, Region, Store

OUTLINE = Region.from_box((8, 8, 40, 40))


@pytest.fixture
def image_path(tmp_path):
    return save_image(tmp_path / "in/a.png", make_tissue(1, shape=(128, 128)))


@pytest.fixture
def add_table(empty_store, image_path):
    """A function that indexes the directory of `image_path` with these lines as its table."""

    def write_and_add(*lines, **options):
        (table := image_path.with_name("labels.csv")).write_text("\n".join(lines))
        report = empty_store.add(image_path.parent, table, **options)
        assert not report.failed
        return report

    return write_and_add


def write_calibrated_tiff(path, mpp, seed=0):
    metadata = {"PhysicalSizeX": mpp, "PhysicalSizeY": mpp} if mpp else {}
    tifffile.imwrite(path, make_tissue(4, seed, (128, 128)), ome=True, metadata=metadata)
    return path


@pytest.mark.parametrize(
    "options",
    [
        {"label": "new", "case": "batch"},
        {"folder_labels": True, "folder_cases": True},
        {"mpp": 0.25},
        {"tile": 32},
    ],
)
@pytest.mark.parametrize("names_each_file", [False, True])
def test_arguments_apply_to_new_files_only(empty_store, image_directory, options, names_each_file):
    empty_store.add(image_directory, image_directory / "labels.csv", mpp=0.5)
    empty_store.relabel(image_directory / "stroma", label="reviewed")
    empty_store.relabel(image_directory / "tumour", case="")
    before = dump_contents(empty_store)
    new_path = save_image(image_directory / "x/y/new.png", make_tissue(3))
    paths = image_directory.rglob("*.png") if names_each_file else image_directory
    report = empty_store.add(paths, **{"mpp": 0.5} | options)
    assert report.added == [new_path]
    assert "was kept" in report.notes[0]
    assert [row for row in dump_contents(empty_store) if row[0] != "new.png"] == before


def test_label_argument_does_not_fill_the_blanks_of_an_archive(empty_store, image_directory):
    empty_store.add(image_directory)
    save_image(image_directory / "new.png", make_tissue(3))
    empty_store.add(image_directory, label="tumour")
    assert [file.name for file in empty_store.files() if file.label] == ["new.png"]


def test_single_image_arguments_fill_blanks_but_replace_nothing(empty_store, image_path):
    empty_store.add(image_path, label="first", mpp=0.5)
    report = empty_store.add_image(image_path, label="second", case="filled", mpp=0.25)
    empty_store.add_regions(image_path, [Annotation(OUTLINE, "drawn")], case="other", mpp=2)
    assert len(report.notes) == 2
    assert get_labels(empty_store) == {"a.png": ("first", "filled")}
    assert {item.mpp for item in empty_store.items()} == {0.5}
    assert empty_store.query(image_path, regions=[OUTLINE])[0].distance == 0


def test_add_regions_replaces_a_label_only_with_relabel(empty_store, image_path):
    empty_store.add_regions(image_path, [Annotation(OUTLINE, "first")])
    second = [Annotation(OUTLINE, "second", "nodular")]
    assert empty_store.add_regions(image_path, second).notes
    assert [(item.label, item.category) for item in empty_store.items()] == [("first", "nodular")]
    empty_store.add_regions(image_path, second, relabel=True)
    assert [item.label for item in empty_store.items()] == ["second"]


def test_directory_label_follows_a_moved_file(empty_store, image_directory):
    empty_store.add(image_directory, folder_labels=True)
    (image_directory / "stroma/stroma0.png").rename(image_directory / "tumour/stroma0.png")
    empty_store.add(image_directory, folder_labels=True)
    assert get_labels(empty_store)["stroma0.png"] == ("tumour", None)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["path,label,case", "a.png,y,q"], ("y", "q")),
        (["path,label,case", "a.png,,p"], (None, "p")),
        (["path,label,case", "a.png,x,"], ("x", None)),
        (["path,label,case", "a.png,y,p", "a.png,z,p"], (None, "p")),
        (["path,case", "a.png,q"], ("x", "q")),
        (["path,label,case", "b.png,y,q"], ("x", "p")),
    ],
    ids=["changed", "blank label", "blank case", "conflict", "no column", "no row"],
)
def test_corrected_table_updates_or_clears(empty_store, add_table, lines, expected):
    add_table("path,label,case", "a.png,x,p")
    assert not add_table(*lines).added
    assert get_labels(empty_store) == {"a.png": expected}


def test_blank_cell_does_not_clear_a_value_from_an_argument(empty_store, add_table):
    add_table("path,label,case", "a.png,,", label="x", case="p")
    add_table("path,label,case", "a.png,,")
    assert get_labels(empty_store) == {"a.png": ("x", "p")}


@pytest.mark.parametrize(("cell", "edit"), [("x", "reviewed"), ("x", ""), ("", "reviewed")])
def test_edit_survives_until_its_cell_changes(empty_store, add_table, image_path, cell, edit):
    add_table("path,label", f"a.png,{cell}")
    empty_store.relabel(image_path, label=edit)
    for _ in range(2):
        add_table("path,label", f"a.png,{cell}")
        assert empty_store.files()[0].label == (edit or None)
    add_table("path,label", "a.png,corrected")
    assert empty_store.files()[0].label == "corrected"


def test_edit_survives_the_table_of_a_user_without_the_key(
    empty_store, add_table, image_path, monkeypatch, tmp_path
):
    add_table("path,label", "a.png,x")
    empty_store.relabel(image_path, label="reviewed")
    monkeypatch.setenv("RUNLENGTH_CBIR_HOME", str(tmp_path / "colleague"))
    assert "was kept" in add_table("path,label", "a.png,x").notes[0]
    assert empty_store.files()[0].label == "reviewed"


def test_corrected_table_updates_mask_regions(empty_store, add_table, image_path):
    save_image(image_path.with_name("mask.png"), OUTLINE.to_mask((0, 0, 128, 128), (128, 128)))
    add_table("path,label,category,mask", "a.png,x,nodular,mask.png")
    empty_store.relabel(empty_store.items(), category="reviewed")
    add_table("path,label,category,mask", "a.png,,nodular,mask.png")
    assert [(item.label, item.category) for item in empty_store.items()] == [(None, "reviewed")]


def test_table_mpp_updates_and_yields_to_recalibration(empty_store, add_table, image_path):
    add_table("path,mpp", "a.png,0.5")
    assert add_table("path,mpp", "a.png,1").added == [image_path]
    empty_store.recalibrate(image_path, 2)
    assert not add_table("path,mpp", "a.png,1").added
    assert empty_store.files()[0].mpp == 2
    add_table("path,mpp", "a.png,0.75")
    add_table("path,mpp", "a.png,")
    assert empty_store.files()[0].mpp == 0.75


def test_blank_mpp_cell_restores_the_header_value(empty_store, add_table, image_path):
    image_path.unlink()
    write_calibrated_tiff(image_path.with_name("b.ome.tif"), 0.5)
    for cell, expected in ("2", 2), ("", 0.5):
        add_table("path,mpp", f"b.ome.tif,{cell}")
        assert empty_store.files()[0].mpp == expected


def test_replaced_file_drops_the_calibration_of_its_old_header(empty_store, tmp_path):
    path = write_calibrated_tiff(tmp_path / "a.ome.tif", 0.5)
    empty_store.add(path)
    empty_store.recalibrate(path, 2)
    for seed, (header_mpp, expected) in enumerate([(0.5, 2), (0.25, 0.25)], 1):
        empty_store.add(write_calibrated_tiff(path, header_mpp, seed))
        assert empty_store.files()[0].mpp == expected
    assert "no pixel size" in empty_store.add(write_calibrated_tiff(path, None)).failed[0].reason


def test_replaced_file_reports_an_unused_mpp_argument(empty_store, image_path):
    empty_store.add(image_path, mpp=0.5, case="p")
    notes = empty_store.add(save_image(image_path, make_tissue(2)), mpp=0.25).notes
    assert empty_store.files()[0].mpp == 0.5
    assert "pixel size of a.png was kept" in notes[0]
    assert "contents of a.png changed" in notes[1]


def test_note_on_a_kept_label_precedes_unmatched_rows(empty_store, add_table, image_path):
    add_table("path,label", "a.png,x")
    empty_store.relabel(image_path, label="reviewed")
    assert "was kept" in add_table("path,label", "other.png,y", "a.png,x").notes[0]


def test_recalibrate_follows_swapped_names(empty_store, image_path):
    other_path = save_image(image_path.with_name("b.png"), make_tissue(2))
    for path in image_path, other_path:
        empty_store.add(path, label=path.stem, mpp=1)
    temporary_path = image_path.rename(image_path.with_name("temporary"))
    other_path.rename(image_path)
    temporary_path.rename(other_path)
    assert len(empty_store.recalibrate(image_path.parent, 2).added) == 2
    assert get_labels(empty_store) == {"a.png": ("b", None), "b.png": ("a", None)}


def test_replaced_file_drops_automatic_tiling_and_old_planes(empty_store, tmp_path):
    path, grey = tmp_path / "a.tif", make_tissue(4, shape=(192, 192))[..., 0]
    tifffile.imwrite(path, np.stack([np.tile(grey, 11)] * 2), photometric="minisblack")
    empty_store.add(path)
    assert {item.kind for item in empty_store.items()} == {"tile"}
    tifffile.imwrite(path, grey)
    empty_store.add(path)
    assert [(item.kind, item.plane) for item in empty_store.items()] == [("image", 0)]
    with empty_store.session.database.read() as db:
        assert db.execute("SELECT count(*) FROM planes").fetchone()[0] == 1


def test_recalibrate_equals_indexing_at_that_pixel_size(empty_store, image_path, tmp_path):
    expected = Store(tmp_path / "expected.cbir")
    for store, mpp in (empty_store, 0.5), (expected, 2):
        store.add(image_path, label="x", case="p", mpp=mpp)
        store.add_regions(image_path, [Annotation(OUTLINE, "drawn")])
    assert empty_store.recalibrate(image_path.parent, 2).added == [image_path]
    assert dump_contents(empty_store) == dump_contents(expected)


def test_relabel_items_is_reverted_and_redone_exactly(store, image_path):
    store.add(image_path, tile=64, label="file")
    store.add_regions(image_path, [Annotation(OUTLINE, "drawn")])
    before = dump_contents(store)
    edit = store.relabel_items(np.array([item.id for item in store.items()]), "bulk")
    after = dump_contents(store)
    assert (len(edit), {item.label for item in store.items()}) == (14, {"bulk"})
    redo = store.revert_labels(edit)
    assert dump_contents(store) == before
    store.revert_labels(redo)
    assert dump_contents(store) == after
    store.relabel(store.items()[0], label="later")
    store.remove(store.items()[-2])
    assert len(store.revert_labels(edit)) == 12
    assert store.items()[0].label == "later"
    assert not store.check()["damage"]
