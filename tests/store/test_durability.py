"""Kills, full disks, concurrent programs, and files that are not a valid store."""

import os
import random
import shutil
import sqlite3
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pytest
from store_subprocess import (
    count_statements,
    index_directory,
    rebuild_store,
    run_process,
    run_until,
    run_with_size_limit,
    start_process,
)
from synthetic_archives import (
    dump_contents,
    execute_sql,
    make_tissue,
    open_read_only,
    save_image,
    summarize_hits,
    write_archive,
)
from synthetic_slides import write_slide

from napari_runlength_cbir import CbirError, Store
from napari_runlength_cbir.store.database import update_state

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and resource limits")


class Scenario(NamedTuple):
    """A store, an image directory that has changed since, and the expected result of indexing."""

    initial_store: Store
    directory: Path
    final_store: Store

    def copy_store(self, name):
        return shutil.copy(self.initial_store.path, self.directory.with_name(name))

    def count_indexing_statements(self):
        return count_statements(index_directory, self.copy_store("counted"), self.directory)

    def assert_atomic_and_resumable(self, path):
        """Require each file to be exactly as before the run or as after it; return the size."""
        store = Store(path)
        assert not store.check()["damage"]
        versions = [dump_contents(s) for s in (store, self.initial_store, self.final_store)]
        for name in {row[0] for row in versions[2]}:
            rows, *valid_rows = ([r for r in version if r[0] == name] for version in versions)
            assert rows in valid_rows
        assert store.query(make_tissue(), mpp=1)
        assert not store.add(self.directory, self.directory / "labels.csv", mpp=1).failed
        assert dump_contents(store) == versions[2]
        hits, expected_hits = (s.query(make_tissue(), mpp=1) for s in (store, self.final_store))
        assert summarize_hits(hits) == summarize_hits(expected_hits)
        return len(versions[0])


@pytest.fixture
def scenario(tmp_path):
    directory = write_archive(tmp_path / "images", images_per_class=2)
    write_slide(directory / "m.svs", make_tissue(4, shape=(384, 384)), mpp=1)
    initial_store, final_store = Store(tmp_path / "initial"), Store(tmp_path / "final")
    initial_store.add([directory / "stroma", directory / "m.svs"], directory / "labels.csv", mpp=1)
    save_image(directory / "stroma/stroma0.png", make_tissue(3))
    write_slide(directory / "m.svs", make_tissue(2, shape=(512, 512)), mpp=1)
    final_store.add(directory, directory / "labels.csv", mpp=1)
    return Scenario(initial_store, directory, final_store)


def test_fifty_kills_lose_nothing(scenario):
    item_counts, journal_count = Counter(), 0
    for index in random.Random(0).sample(range(scenario.count_indexing_statements()), 50):
        path = scenario.copy_store(f"killed-{index}")
        arguments = index, "SIGKILL", index_directory, path, scenario.directory
        assert run_process(run_until, *arguments) not in (0, 1, None)
        journal_count += Path(f"{path}-journal").exists()
        item_counts[scenario.assert_atomic_and_resumable(path)] += 1
    assert journal_count >= 10, "Too few kills fell inside a transaction to prove anything"
    assert len(item_counts) >= 4


@requires_posix
def test_ctrl_c_loses_nothing(scenario):
    statement_count = scenario.count_indexing_statements()
    for index in range(statement_count // 12, statement_count, statement_count // 6):
        path = scenario.copy_store(f"interrupted-{index}")
        arguments = index, "SIGINT", index_directory, path, scenario.directory
        assert run_process(run_until, *arguments) == 1
        scenario.assert_atomic_and_resumable(path)


def test_kill_during_creation_leaves_a_usable_path(image_directory, tmp_path):
    for index in 0, 3, 6, 7, 9, 15:
        path = tmp_path / f"new-{index}"
        assert run_process(run_until, index, "SIGKILL", index_directory, path, image_directory)
        assert len(Store(path)) == 0


def test_killed_rebuild_leaves_the_old_or_the_new_store(scenario, tmp_path):
    old_path = scenario.final_store.path
    new_path = shutil.copy(old_path, tmp_path / "rebuilt")
    statement_count = count_statements(rebuild_store, new_path, 2)
    versions = [dump_contents(Store(path)) for path in (old_path, new_path)]
    outcomes = set()
    for index in range(statement_count - 1, 0, -statement_count // 8):
        path = shutil.copy(old_path, tmp_path / f"killed-{index}")
        assert run_process(run_until, index, "SIGKILL", rebuild_store, path, 2) not in (0, 1, None)
        store = Store(path)
        assert not store.check()["damage"]
        outcomes.add((versions.index(dump_contents(store)), store.settings.resolution))
    assert outcomes == {(0, 1), (1, 2)}


@requires_posix
def test_failed_write_loses_nothing(scenario):
    path = scenario.copy_store("full")
    arguments = path.stat().st_size, index_directory, path, scenario.directory
    assert run_process(run_with_size_limit, *arguments) == 1
    assert scenario.assert_atomic_and_resumable(path) < len(scenario.final_store)


def test_full_disk_is_named(store, monkeypatch):
    connect = sqlite3.connect

    def connect_without_free_space(*arguments, **options):
        db = connect(*arguments, **options)
        db.execute("PRAGMA max_page_count = 1")  # SQLite raises this to the current size.
        return db

    monkeypatch.setattr(sqlite3, "connect", connect_without_free_space)
    with pytest.raises(CbirError, match="disk is full"):
        store.add_image(make_tissue(shape=(1024, 1024)))
    assert (len(store), store.check()["damage"]) == (9, [])


def test_reader_sees_the_commits_of_two_other_processes(store, tmp_path):
    directories = [write_archive(tmp_path / name, images_per_class=8) for name in "ab"]
    writers = [
        start_process(run_until, None, None, index_directory, store.path, directory, None)
        for directory in directories
    ]
    hit_counts = [9]
    while any(writer.is_alive() for writer in writers):
        hit_counts.append(len(store.query(make_tissue(), None)))
    assert [writer.exitcode for writer in writers] == [0, 0]
    assert hit_counts == sorted(hit_counts)
    assert len(store.query(make_tissue(), None)) == 9 + 48
    assert not store.check()["damage"]


def test_read_only_store_is_searchable_and_rejects_changes(store, image_directory, monkeypatch):
    open_read_only(monkeypatch)
    reader = Store(store.path)
    assert len(reader.query(make_tissue(), ranking="labels")) == 9
    with pytest.raises(CbirError, match="read-only"):
        reader.remove(image_directory)
    assert store.path.read_bytes()[18:20] == b"\1\1", "not a rollback journal"


def replace_with_foreign_database(store):
    store.path.unlink()
    execute_sql(store.path, "CREATE TABLE patients (name)")


def lower_method_version(store):
    settings = store.settings.to_json().replace('"method_version": 1', '"method_version": 0')
    with store.session.database.write() as db:
        update_state(db, settings=settings)


@pytest.mark.parametrize(
    ("invalidate", "message"),
    [
        (lambda store: os.truncate(store.path, store.path.stat().st_size // 2), "truncated"),
        (lambda store: os.truncate(store.path, store.path.stat().st_size - 100), "truncated"),
        (lambda store: os.truncate(store.path, 1), "not a store"),
        (lambda store: store.path.write_text("path,label\n" * 50), "not a store"),
        (replace_with_foreign_database, "not a store"),
        (lambda store: execute_sql(store.path, "PRAGMA user_version = 3"), "newer"),
        (lower_method_version, "method_version"),
    ],
)
def test_unusable_file_is_rejected_and_left_unchanged(store, invalidate, message):
    invalidate(store)
    before = store.path.read_bytes()
    with pytest.raises(CbirError, match=message):
        Store(store.path)
    assert store.path.read_bytes() == before
