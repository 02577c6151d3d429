"""Child processes for the durability tests. Each stops at a chosen SQL statement."""

import multiprocessing
import os
import signal
import sqlite3
import sys
from contextlib import contextmanager
from itertools import count
from unittest.mock import patch

from napari_runlength_cbir import Store, cli
from napari_runlength_cbir.store.indexing import batch_writer

_TIMEOUT_SECONDS = 120


def start_process(function, *arguments):
    """Run `function` in a process that inherits no threads or connections."""
    context = multiprocessing.get_context("forkserver" if os.name == "posix" else "spawn")
    context.set_forkserver_preload(["store_subprocess", "store_preload"])
    process = context.Process(target=function, args=arguments)
    with patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)):
        process.start()
    return process


def run_process(function, *arguments):
    """Return the exit code of `function` in another process."""
    process = start_process(function, *arguments)
    process.join(_TIMEOUT_SECONDS)
    return process.exitcode


@contextmanager
def _trace_statements(on_statement):
    """Call `on_statement` before each SQL statement, and commit each file separately."""

    class TracedConnection(sqlite3.Connection):
        def execute(self, statement, *parameters):
            on_statement()
            cursor = super().execute(statement, *parameters)
            if statement == "BEGIN EXCLUSIVE":
                # With so small a cache, a transaction writes to the file long before it commits.
                super().execute("PRAGMA cache_size = 1")
            return cursor

    connect = sqlite3.connect
    with (
        patch.object(
            sqlite3, "connect", lambda *a, **k: connect(*a, **k, factory=TracedConnection)
        ),
        patch.object(batch_writer, "_COMMIT_INTERVAL_SECONDS", 0),
    ):
        yield


def index_directory(path, directory, mpp=1):
    command = ["index", directory, "--store", path, "--labels", directory / "labels.csv"]
    return cli.run_command([*map(str, command), *(["--mpp", str(mpp)] if mpp else [])])


def migrate_store(path, user_directory):
    with patch.dict(os.environ, RUNLENGTH_CBIR_HOME=str(user_directory)):
        Store(path).close()


def rebuild_store(path, resolution):
    Store(path).rebuild(resolution=resolution)


def count_statements(operation, *arguments):
    counter = count()
    with _trace_statements(lambda: next(counter)):
        assert not operation(*arguments)
    return next(counter)


def run_until(statement_index, signal_name, operation, *arguments):
    """Send this process a signal before the statement at `statement_index`, if that is not None."""
    counter = count()

    def send_signal_if_due():
        if next(counter) == statement_index:
            os.kill(os.getpid(), getattr(signal, signal_name, 9))

    signal.signal(signal.SIGINT, signal.default_int_handler)
    with _trace_statements(send_signal_if_due):
        sys.exit(operation(*arguments))


def run_with_size_limit(max_file_bytes, operation, *arguments):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    run_until(None, None, operation, *arguments)
