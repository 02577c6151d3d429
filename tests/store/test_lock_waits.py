"""Waits for another program's lock are visible, interruptible and bounded."""

import sqlite3
import threading
from contextlib import closing, contextmanager

import pytest
from synthetic_archives import make_tissue

from napari_runlength_cbir import Store
from napari_runlength_cbir.errors import CancelledError, StoreBusyError
from napari_runlength_cbir.store import lock_waits


@pytest.fixture(autouse=True)
def report_every_wait(monkeypatch):
    monkeypatch.setattr(lock_waits, "_SILENT_SECONDS", 0)


@contextmanager
def hold_lock(path, mode):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute(f"BEGIN {mode}")
        db.execute("SELECT * FROM state").fetchall()
        yield db


@pytest.mark.parametrize("mode", ["DEFERRED", "IMMEDIATE"])
def test_waiting_writer_is_reported_and_blocks_no_reader(store, image_directory, caplog, mode):
    reader = Store(store.path)
    with hold_lock(store.path, mode) as db:

        def read_then_release(_elapsed, timeout, description):
            assert (timeout, description[:7]) == (60, "Waiting")
            assert len(reader.query(make_tissue())) == 9
            db.rollback()

        with lock_waits.monitor_lock_waits(read_then_release, None):
            store.relabel(image_directory, label="waited")
    assert "Waiting for another program" in caplog.text
    assert {item.label for item in store.items()} == {"waited"}


def test_wait_ends_at_the_timeout(store, image_directory, monkeypatch):
    monkeypatch.setattr(lock_waits, "LOCK_TIMEOUT_SECONDS", 0.01)
    with hold_lock(store.path, "DEFERRED"), pytest.raises(StoreBusyError, match="reading"):
        store.relabel(image_directory, label="timed out")
    with hold_lock(store.path, "EXCLUSIVE"), pytest.raises(StoreBusyError):
        Store(store.path)
    assert "timed out" not in {item.label for item in store.items()}


@pytest.mark.parametrize("mode", ["IMMEDIATE", "EXCLUSIVE"])
def test_stop_cancels_a_waiting_add(store, image_directory, mode):
    stop = threading.Event()

    def stop_when_waiting(_completed, _total, description):
        if description.startswith("Waiting"):
            stop.set()

    with hold_lock(store.path, mode):
        assert store.add(image_directory, progress=stop_when_waiting, stop=stop).cancelled


def test_stop_cancels_a_waiting_query(store):
    (stop := threading.Event()).set()
    with (
        hold_lock(store.path, "EXCLUSIVE"),
        lock_waits.monitor_lock_waits(None, stop),
        pytest.raises(CancelledError),
    ):
        store.query(make_tissue())


def test_check_holds_no_lock_between_its_steps(store, image_directory):
    def write_meanwhile(*_):
        Store(store.path).relabel(image_directory, label="meanwhile")

    assert not any(store.check(progress=write_meanwhile).values())
