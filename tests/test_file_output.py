"""Output files are complete or absent, and synced before they are renamed."""

import csv
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_runlength_cbir.errors import ArgumentError, CbirError, OutputExistsError
from napari_runlength_cbir.file_output import (
    FORMULA_PREFIXES,
    unescape_formula,
    write_atomically,
    write_csv,
    write_directory_atomically,
    write_files_atomically,
)


def read_tree(directory):
    """Return the text of each file, and None for each directory, by relative path."""
    return {
        path.relative_to(directory).as_posix(): path.read_text() if path.is_file() else None
        for path in directory.rglob("*")
    }


def test_file_is_synced_before_its_rename_and_directory_after(tmp_path, monkeypatch):
    events, replace = [], Path.replace
    monkeypatch.setattr(os, "fsync", lambda descriptor: events.append(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(Path, "replace", lambda *paths: events.append("rename") or replace(*paths))
    with write_atomically(tmp_path / "a.txt") as temporary_path:
        temporary_path.write_text("new")
    assert events == [(tmp_path / "a.txt").stat().st_ino, "rename", tmp_path.stat().st_ino]
    assert read_tree(tmp_path) == {"a.txt": "new"}


@pytest.mark.parametrize("failing_call", range(5))
@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_failed_rename_restores_the_old_set(tmp_path, monkeypatch, failing_call, error):
    for name in "ab":
        (tmp_path / name).write_text("old")
    calls, replace = [], Path.replace

    def replace_or_fail(source, target):
        calls.append(source)
        contents = {path.read_text() for path in tmp_path.iterdir() if path.is_file()}
        assert len(contents) <= 1, "a kill here would leave old files beside new ones"
        if len(calls) == failing_call + 1:
            raise error
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_or_fail)
    with (
        pytest.raises(CbirError if isinstance(error, OSError) else KeyboardInterrupt),
        write_files_atomically([tmp_path / name for name in "abc"], True) as temporary_paths,
    ):
        for path in temporary_paths:
            path.write_text("new")
    assert read_tree(tmp_path) == {"a": "old", "b": "old"}


def test_file_created_during_the_write_is_not_replaced(tmp_path):
    with pytest.raises(OutputExistsError), write_atomically(tmp_path / "a") as temporary_path:
        temporary_path.write_text("ours")
        (tmp_path / "a").write_text("theirs")
    assert read_tree(tmp_path) == {"a": "theirs"}


def test_overwrite_preserves_permissions_and_spares_directories(tmp_path):
    (tmp_path / "private.csv").touch(0o600)
    write_csv(tmp_path / "private.csv", ["a"], [], overwrite=True)
    assert (tmp_path / "private.csv").stat().st_mode & 0o777 == 0o600
    with pytest.raises(CbirError, match="is a directory"):
        write_csv(tmp_path, ["a"], [], overwrite=True)


def test_directory_appears_whole_and_keeps_unrelated_entries(tmp_path):
    with pytest.raises(ValueError), write_directory_atomically(tmp_path / "out") as staging:
        (staging / "a").write_text("partial")
        raise ValueError
    assert read_tree(tmp_path) == {}
    for text in "12":
        with write_directory_atomically(tmp_path / "out", overwrite=True) as staging:
            (staging / "tiles").mkdir()
            (staging / "tiles" / text).write_text(text)
        (tmp_path / "out" / f"note{text}").write_text("mine")
    expected = {"tiles": None, "tiles/2": "2", "note1": "mine", "note2": "mine"}
    assert read_tree(tmp_path / "out") == expected


@given(st.text("'=+-@\t\rx, \"\n", max_size=5))
def test_formula_escaping_is_reversible(tmp_path, text):
    write_csv(tmp_path / "a.csv", [text, "b"], [], overwrite=True)
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        ((cell, _),) = csv.reader(file)
    assert not cell.startswith(FORMULA_PREFIXES) and unescape_formula(cell) == text


def test_invalid_path_or_text_raises_cbir_error(tmp_path):
    with pytest.raises(ArgumentError, match="path must be"):
        write_csv(None, ["a"], [])
    with pytest.raises(CbirError, match="not valid Unicode"):
        write_csv(tmp_path / "a.csv", ["caf\udce9"], [])
    assert read_tree(tmp_path) == {}
