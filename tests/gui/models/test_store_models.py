"""Adding to, editing and listing the selected store."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from unittest.mock import create_autospec

import pytest
from gui_driver import make_texture
from PIL import Image
from synthetic_slides import make_tissue, write_slide

import napari_runlength_cbir as cbir
from napari_runlength_cbir.gui.models import store_contents
from napari_runlength_cbir.gui.models.search import SearchModel
from napari_runlength_cbir.gui.models.search_request import SearchOptions
from napari_runlength_cbir.gui.models.store_editor import StoreEditor
from napari_runlength_cbir.gui.models.store_handle import StoreHandle
from napari_runlength_cbir.gui.models.store_importer import (
    ImportOptions,
    ImportPrompts,
    StoreImporter,
)


@pytest.fixture
def prompts():
    return create_autospec(ImportPrompts, instance=True)


@pytest.fixture
def details():
    """The lines that the importer and the editor report."""
    return []


@pytest.fixture
def importer(store_model, runner, prompts, details):
    importer = StoreImporter(store_model, runner, prompts)
    importer.details_reported.connect(lambda lines: details.extend(lines))
    return importer


@pytest.fixture
def editor(store_model, runner, details):
    editor = StoreEditor(store_model, runner)
    editor.details_reported.connect(lambda lines: details.extend(lines))
    return editor


@pytest.fixture
def wait_for_status(loop, runner):
    def wait_for_status():
        loop.run_until_idle()
        return runner.status

    return wait_for_status


@pytest.fixture
def add_paths(importer, wait_for_status):
    def add_paths(*paths, **options):
        importer.add_paths(paths, ImportOptions(**options))
        return wait_for_status()

    return add_paths


def list_file_fields(*fields):
    with cbir.Store() as store:
        return {file.name: tuple(getattr(file, name) for name in fields) for file in store.files()}


def test_existing_file_is_neither_replaced_nor_opened(
    store_model, editor, labelled_directory, wait_for_status
):
    path, handle = labelled_directory / "labels.csv", store_model.handle
    contents = path.read_bytes()
    editor.switch_store(path, "multiscale")
    assert "exists" in wait_for_status()
    editor.switch_store(path)
    assert "not a store" in wait_for_status()
    assert path.read_bytes() == contents and store_model.handle is handle


def test_store_on_missing_drive_is_not_recreated(store_model, labelled_directory, add_paths):
    store_model.use_store(StoreHandle(labelled_directory / "drive" / "mine.cbir"))
    assert "no store" in add_paths(labelled_directory / "images")
    assert (
        "no store" in store_model.summary.error_message
        and not (labelled_directory / "drive").exists()
    )


def test_one_prompt_calibrates_only_new_files(labelled_directory, add_paths, prompts, details):
    write_slide(slide := labelled_directory / "a.svs", make_tissue((512, 512), 0))
    prompts.ask_pixel_size.return_value = 2
    assert "7 added, 0 unchanged, 0 failed" in add_paths(
        slide, labelled_directory / "images" / "fine"
    )
    prompts.ask_pixel_size.assert_called_once()
    assert "6 files" in prompts.ask_pixel_size.call_args.args[0]
    prompts.ask_pixel_size.return_value = 1.5
    assert "6 added, 6 unchanged" in add_paths(labelled_directory / "images")
    assert sorted(list_file_fields("mpp").values()) == [(0.5,)] + [(1.5,)] * 6 + [(2,)] * 6


def test_uncalibrated_store_asks_before_ignoring_scale(labelled_directory, add_paths, prompts):
    add_paths(labelled_directory / "images" / "fine" / "00.png")
    write_slide(slide := labelled_directory / "a.svs", make_tissue((512, 512), 0))
    prompts.confirm_ignore_scale.return_value = False
    assert "0 added, 0 unchanged, 1 failed" in add_paths(slide)
    prompts.confirm_ignore_scale.return_value = True
    assert "1 added" in add_paths(slide)


def test_adding_again_preserves_labels(
    labelled_directory, importer, add_paths, create_plane, wait_for_status
):
    add_paths(labelled_directory / "images" / "fine", label="first", case="A")
    add_paths(labelled_directory / "images", label="second", case="B")
    plane = create_plane(labelled_directory / "images" / "fine" / "00.png")
    importer.add_image(plane, "third", "C")
    assert wait_for_status() == f"The store already has {plane.name}."
    fields = list_file_fields("label", "case")
    assert sorted(fields.values()) == [("first", "A")] * 6 + [("second", "B")] * 6

    region = cbir.Region.from_box((10, 10, 50, 50))
    for label in ("gland", "stroma"):
        importer.add_regions(plane, lambda label=label: [cbir.Annotation(region, label)], case="D")
        status = wait_for_status()
    assert [(item.label, item.case) for item in cbir.Store().regions()] == [("gland", "A")]
    assert "stroma (1)" not in status


def test_table_encoding_is_asked_for(labelled_directory, add_paths, prompts):
    table = labelled_directory / "labels.csv"
    table.write_bytes("path,label\nimages/fine/00.png,карцинома\n".encode("cp1251"))
    prompts.ask_encoding.return_value = None
    assert "encoding" in add_paths(labelled_directory / "images" / "fine", labels=table)
    assert not list_file_fields("label")
    prompts.ask_encoding.return_value = "cp1251"
    assert "6 added" in add_paths(labelled_directory / "images" / "fine", labels=table)
    assert list_file_fields("label")["00.png"] == ("карцинома",)


def test_unused_columns_and_unlabelled_files_are_reported(labelled_directory, add_paths, details):
    table = labelled_directory / "labels.csv"
    table.write_text("path,label,remark\nimages/fine/00.png,fine,x\n")
    add_paths(labelled_directory / "images" / "fine", labels=table)
    assert any("remark" in line for line in details) and any("02.png" in line for line in details)


def test_table_of_another_directory_is_reported_in_one_line(labelled_directory, add_paths, details):
    (labelled_directory / "next").mkdir()
    Image.fromarray(make_texture(50)).save(labelled_directory / "next" / "other.png")
    assert "1 added" in add_paths(
        labelled_directory / "next", labels=labelled_directory / "labels.csv"
    )
    assert details[0].startswith("12 rows of labels.csv match none")
    assert not any("matches no file" in line for line in details[1:])


def test_moved_files_are_reported_and_relinked(
    labelled_directory, add_paths, editor, wait_for_status, details
):
    add_paths(labelled_directory / "images")
    directory = (labelled_directory / "images").rename(labelled_directory / "moved")
    editor.check_store()
    assert wait_for_status() == "Found 12 problems." and details[0].startswith("Missing: ")
    editor.relink_files(directory)
    assert wait_for_status() == "Found 12 files. Missing: 0."
    assert all(file.path.exists() for file in cbir.Store().files())
    editor.check_store(full=True)
    assert "intact" in wait_for_status()


def test_rebuild_and_recalibrate_preserve_labels(
    store_model, labelled_directory, add_paths, editor, wait_for_status
):
    add_paths(labelled_directory / "images" / "fine", label="fine", case="A")
    editor.rebuild_store("histogram", 1, 0.5)
    assert wait_for_status() == "Rebuilt 6 files."
    settings = store_model.summary.settings
    assert (settings.extractor.name, settings.resolution) == ("histogram", 1)
    editor.recalibrate_entries(cbir.Store().files("00.png"), 2)
    assert wait_for_status() == "Recalibrated 1 file."
    fields = list_file_fields("label", "case", "mpp")
    assert fields.pop("00.png") == ("fine", "A", 2) and set(fields.values()) == {("fine", "A", 0.5)}


def test_lock_wait_is_visible_and_cancellable(loop, runner, labelled_directory, add_paths, editor):
    add_paths(labelled_directory / "images" / "fine", label="fine")
    store = cbir.Store()
    files = store.files()
    with closing(sqlite3.connect(store.path, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        editor.relabel_entries(files, "other")
        loop.run_until(lambda: "Waiting" in runner.task.progress[2])
        runner.cancel_task()
        loop.run_until_idle()
    assert (runner.status, runner.is_error) == ("Cancelled.", False)
    assert set(list_file_fields("label").values()) == {("fine",)}


def test_changes_by_another_process_are_listed_and_searched(
    loop, runner, store_model, labelled_directory, create_plane, wait_for_status, monkeypatch
):
    monkeypatch.setattr(store_contents, "MAX_ROWS", 8)
    contents = store_contents.StoreContentsModel(store_model, runner)
    loop.run_until_idle()
    script = "import sys, napari_runlength_cbir as cbir; cbir.Store().add(sys.argv[1])"
    subprocess.run([sys.executable, "-c", script, labelled_directory / "images"], check=True)
    store_model.poll_summary()
    loop.run_until_idle()
    contents.load_entries()
    status = wait_for_status()
    assert len(contents.entries) == 8 and "12 items" in status and "newest 8" in status

    Image.fromarray(pixels := make_texture(99)).save(labelled_directory / "new.png")
    cbir.Store().add(labelled_directory / "new.png")
    search = SearchModel(store_model, runner)
    search.start_search(create_plane(pixels), SearchOptions())
    loop.run_until_idle()
    assert search.result.hits[0].name == "new.png"
    store_model.use_store(StoreHandle(labelled_directory / "other.cbir"))
    assert not contents.entries
