import gc
import json
import shutil
import signal
import sqlite3
import subprocess
import sys
import weakref
from contextlib import closing
from pathlib import Path

import pytest

import napari_runlength_cbir as cbir
from napari_runlength_cbir.annotations import database_file
from napari_runlength_cbir.annotations.annotation import Feature
from napari_runlength_cbir.annotations.database import AnnotationDatabase
from napari_runlength_cbir.annotations.image_id import ImageId

SLIDE, OTHER_SLIDE = ImageId("slide"), ImageId("slide", plane=1)


class Window:
    """One program's view of a database, with the messages that it has received."""

    def __init__(self, path, image_id=SLIDE):
        self.database = AnnotationDatabase(path)
        self.classes = self.database.classes
        self.annotations = self.database.open_annotations(image_id, (200, 300))
        self.failures, self.conflicts = [], []
        self.database.save_failed.connect(self.failures.append)
        self.database.conflict_detected.connect(self.conflicts.append)

    def paint_dot(self, position, name="tumour"):
        if name not in self.classes:
            self.classes.add(name)
        return self.annotations.paint_stroke((position, position), 5, name)

    def get_state(self):
        objects = [
            (o.id, o.kind, o.predicted, o.name, o.geometry.wkb, self.annotations.get_class(o))
            for o in self.annotations
        ]
        return list(self.classes), objects


@pytest.fixture
def path(tmp_path):
    return tmp_path / "Präparate #1" / "annotations.sqlite"


def execute_sql(path, statement):
    with closing(sqlite3.connect(path, autocommit=True)) as connection:
        return connection.execute(statement).fetchall()


def restrict_connections(monkeypatch, pragma):
    """Make SQLite itself report a full or read-only medium."""
    connect = sqlite3.connect

    def connect_with_pragma(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute(pragma)
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect_with_pragma)


def test_every_edit_is_saved_before_it_returns(path):
    window = Window(path)
    annotations, classes = window.annotations, window.classes
    region = cbir.Region.from_box((0, 0, 90, 90))
    assert not path.exists()
    for edit in (
        lambda: window.paint_dot(20),
        lambda: window.paint_dot(24, "stroma"),
        lambda: annotations.accept_prediction([Feature(region, "fat", name="Präp. 1")]),
        lambda: annotations.erase_stroke((22, 22), 2),
        lambda: classes.update("fat", name="'); DROP TABLE classes; --", key="1", visible=False),
        lambda: classes.merge("stroma", "tumour"),
        annotations.undo,
        annotations.redo,
        lambda: classes.delete("tumour"),
    ):
        edit()
        assert Window(path).get_state() == window.get_state()
    assert not (window.failures or window.conflicts or window.database.has_unsaved_changes)


def test_default_path_is_in_the_user_directory(user_directory):
    Window(None).paint_dot(20)
    assert (user_directory / "annotations.sqlite").exists()


def test_classes_are_shared_with_images_that_are_not_loaded(path):
    Window(path, OTHER_SLIDE).paint_dot(20, "stroma")
    window = Window(path)
    assert len(window.annotations) == 0
    window.paint_dot(40)
    with window.annotations.transaction("Merge"):
        window.classes.merge("stroma", "tumour")
    assert window.database.count_objects(cls="tumour") == 2
    assert Window(path, OTHER_SLIDE).annotations.snapshot.count_objects() == {2: 1}
    window.annotations.undo()
    assert window.database.count_objects(OTHER_SLIDE, "stroma") == 1


def test_metadata_is_stored_per_image(path):
    database = AnnotationDatabase(path)
    database.set_metadata(SLIDE, status="done", mpp=0.25)
    database.set_metadata(SLIDE, status="reviewed")
    database.set_metadata(None, directories=["a"])
    reopened = AnnotationDatabase(path)
    assert reopened.get_metadata(SLIDE) == {"status": "reviewed", "mpp": 0.25}
    assert (reopened.get_metadata(OTHER_SLIDE), reopened.get_metadata()) == (
        {},
        {"directories": ["a"]},
    )


def test_sets_are_shared_while_in_use_and_then_freed(path):
    database = AnnotationDatabase(path)
    annotations = database.open_annotations(SLIDE)
    gc.collect()
    assert database.open_annotations(SLIDE) is annotations
    annotations.paint_stroke((5, 5), 2, database.classes.add("tumour"))
    reference = weakref.ref(annotations)
    del annotations
    gc.collect()
    assert reference() is None and len(database.open_annotations(SLIDE)) == 1


def test_two_windows_converge(path):
    first, second = Window(path), Window(path)
    first.paint_dot(20)
    second.paint_dot(60, "stroma")
    second.paint_dot(100)
    first.classes.update("tumour", color=(1, 2, 3))
    second.classes.update("tumour", name="carcinoma")
    first.annotations.undo()
    first.paint_dot(140, "fat")
    first.database.refresh()
    second.database.refresh()
    assert first.get_state() == second.get_state() == Window(path).get_state()
    assert [(record.name, record.value) for record in first.classes] == [
        ("carcinoma", 1),
        ("stroma", 2),
        ("fat", 3),
    ]
    assert first.classes[1].color == (1, 2, 3)
    assert first.annotations.snapshot.count_objects() == {1: 1, 2: 1, 3: 1}


def test_both_windows_may_create_the_same_class(path):
    first, second = Window(path), Window(path)
    first.paint_dot(20)
    second.paint_dot(60)
    assert Window(path).annotations.snapshot.count_objects() == {1: 2}


def test_conflicting_edits_retain_both_versions(path):
    first = Window(path)
    stroke = first.paint_dot(20)
    second = Window(path)
    first.annotations.erase_stroke((20, 15), 3)
    second.annotations.update_object(stroke.id, cls=second.classes.add("stroma"))
    assert "another window" in second.conflicts[0]
    first.database.refresh()
    assert first.annotations.snapshot.count_objects() == {1: 1, 2: 1}
    assert not first.annotations.can_undo


def test_painting_restores_a_class_that_another_window_deleted(path):
    first = Window(path)
    first.paint_dot(20)
    second = Window(path)
    first.classes.delete("tumour")
    second.paint_dot(60)
    assert len(Window(path).annotations) == 2


def test_undoing_a_new_class_retains_another_windows_objects(path):
    first = Window(path)
    with first.annotations.transaction("Add class"):
        first.classes.add("tumour")
    Window(path, OTHER_SLIDE).paint_dot(20)
    first.annotations.undo()
    assert len(Window(path, OTHER_SLIDE).annotations) == 1


@pytest.mark.parametrize(
    ("pragma", "message"),
    [("max_page_count = 1", "disk is full"), ("query_only = ON", "read-only")],
)
def test_failed_save_is_reported_and_retried(path, monkeypatch, pragma, message):
    Window(path).paint_dot(20)
    with monkeypatch.context() as patch:
        restrict_connections(patch, f"PRAGMA {pragma}")
        window = Window(path)
        for position in range(30, 130, 4):
            window.paint_dot(position)
        window.database.refresh()
        assert message in window.failures[-1] and window.database.has_unsaved_changes
        assert 1 <= len(Window(path).annotations) < len(window.annotations) == 26
        with pytest.raises(cbir.CbirError, match=message):
            window.database.close()
    window.database.refresh()
    assert not window.database.has_unsaved_changes
    assert Window(path).get_state() == window.get_state()


def test_locked_database_is_reported_and_retried(path, monkeypatch):
    monkeypatch.setattr(database_file, "LOCK_TIMEOUT_SECONDS", 0.01)
    window = Window(path)
    window.paint_dot(20)
    with closing(sqlite3.connect(path, autocommit=True)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        window.database.refresh()
        assert not window.failures
        window.paint_dot(40)
        assert "locked" in window.failures[0]
    window.database.refresh()
    assert len(Window(path).annotations) == 2


def test_save_as_includes_other_images_and_unsaved_edits(path, tmp_path, monkeypatch):
    Window(path, OTHER_SLIDE).paint_dot(20)
    window = Window(path)
    with monkeypatch.context() as patch:
        restrict_connections(patch, "PRAGMA query_only = ON")
        window.paint_dot(40, "stroma")
    with pytest.raises(cbir.CbirError, match="exists"):
        window.database.save_as(path)
    window.database.save_as(copy_path := tmp_path / "copy.sqlite")
    window.paint_dot(60)
    assert AnnotationDatabase(copy_path).count_objects() == 3
    assert AnnotationDatabase(path).count_objects() == 1


def test_open_images_survive_the_loss_of_the_file(path, tmp_path):
    window = Window(path)
    window.paint_dot(20)
    path.unlink()
    window.paint_dot(40)
    window.database.refresh()
    assert "cannot be opened" in window.failures[0] and not path.exists()
    window.database.save_as(copy_path := tmp_path / "copy.sqlite")
    assert Window(copy_path).get_state() == window.get_state() and len(window.annotations) == 2
    assert "Only the open images" in window.conflicts[0]


def test_damaged_object_is_reported_and_left_in_the_file(path):
    window = Window(path)
    window.paint_dot(20)
    stroke = window.paint_dot(40)
    execute_sql(path, f"UPDATE objects SET geometry = zeroblob(90) WHERE id = {stroke.id}")
    reopened = Window(path)
    reopened.paint_dot(60)
    assert len(reopened.annotations) == 2 and "1 stored annotation" in reopened.conflicts[0]
    assert execute_sql(path, "SELECT count(*) FROM objects") == [(3,)]


def test_other_files_are_refused_and_left_unchanged(tmp_path):
    Window(newer := tmp_path / "newer.sqlite").paint_dot(20)
    execute_sql(newer, "PRAGMA user_version = 99")
    execute_sql(foreign := tmp_path / "foreign.sqlite", "CREATE TABLE notes (text)")
    (image := tmp_path / "slide.tif").write_bytes(b"II*\0" * 100)
    for path, message in (newer, "Upgrade"), (foreign, "not an annot"), (image, "not an annot"):
        content = path.read_bytes()
        with pytest.raises(cbir.CbirError, match=message):
            AnnotationDatabase(path)
        assert path.read_bytes() == content


def test_format_1_opens_whole(tmp_path):
    path = shutil.copy(Path(__file__).with_name("format_1.sqlite"), tmp_path)
    window = Window(path)
    assert [(c.value, c.name, c.color, c.key, c.visible) for c in window.classes] == [
        (1, "tumour", (200, 0, 0), "t", True),
        (2, "Stroma: ödem", (0, 110, 255), "2", False),
    ]
    assert [
        (window.annotations.get_class(o).value, o.kind, o.predicted, o.name, o.box)
        for o in window.annotations
    ] == [
        (2, "outline", True, "field 1", (0, 0, 90, 80)),
        (1, "stroke", False, None, (15, 15, 10, 10)),
        (1, "outline", False, None, (100, 100, 50, 60)),
        (2, "point", False, None, (7, 9, 1, 1)),
    ]
    assert list(window.annotations)[2].geometry.area == 50 * 60 - 10 * 10
    assert window.database.get_metadata(SLIDE) == {"mpp": 0.5}
    assert window.database.count_objects(OTHER_SLIDE) == 1
    window.paint_dot(60)
    assert Window(path).get_state() == window.get_state() and not window.conflicts


def test_sigkill_loses_at_most_the_stroke_in_progress(path):
    path.parent.mkdir()
    command = [sys.executable, Path(__file__).with_name("autosave_crash_loop.py"), path]
    rounds = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    assert len(rounds) == 50
    stroke_count = 0
    for exit_code, integrity, confirmed_count, strokes in rounds:
        assert (exit_code, integrity) == (-signal.SIGKILL, "ok")
        assert len(strokes) - stroke_count - confirmed_count in (0, 1)
        stroke_count = len(strokes)
        assert strokes == [[10 * number, f"class {number % 20}"] for number in range(stroke_count)]
    assert stroke_count >= 45
