"""Thread counts, the kernel cache and argument checks."""

import importlib
import os
import subprocess
import sys

import numpy as np
import pytest
from numba.core import caching

from napari_runlength_cbir import concurrency, jit
from napari_runlength_cbir.errors import ArgumentError, CbirError
from napari_runlength_cbir.jit import is_missing_from_cache, kernel
from napari_runlength_cbir.validation import coerce_number, coerce_path, coerce_to_list


def add_one(value):
    return value + 1


def test_thread_count_follows_cpu_affinity(monkeypatch):
    monkeypatch.delenv("RUNLENGTH_CBIR_THREADS", raising=False)
    code = (
        "import os; os.sched_setaffinity(0, {min(os.sched_getaffinity(0))});"
        "from napari_runlength_cbir.concurrency import THREAD_COUNT; print(THREAD_COUNT)"
    )
    if not hasattr(os, "sched_setaffinity"):  # macOS and Windows
        code = f"import os; os.process_cpu_count = lambda: 1;{code.split(';', 2)[2]}"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "1"


@pytest.mark.parametrize("text", ["0", "-2", "many"])
def test_invalid_thread_count_names_the_variable(monkeypatch, text):
    monkeypatch.setenv("RUNLENGTH_CBIR_THREADS", text)
    with pytest.raises(CbirError, match="RUNLENGTH_CBIR_THREADS"):
        concurrency._read_thread_count()


def test_kernel_is_loaded_from_the_disk_cache():
    assert kernel()(add_one)(1) == 2
    recompiled = kernel()(add_one)
    assert recompiled(1) == 2 and sum(recompiled.stats.cache_hits.values()) == 1


def test_cached_kernel_is_recompiled_after_its_subroutine_changes(tmp_path, monkeypatch):
    (tmp_path / "example_kernel.py").write_text(
        "from example_subroutine import add_offset\n"
        "from napari_runlength_cbir.jit import kernel\n"
        "@kernel()\ndef call_subroutine(value): return add_offset(value)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for offset, is_missing in (1, True), (1, False), (2, True):
        (tmp_path / "example_subroutine.py").write_text(
            "from napari_runlength_cbir.jit import subroutine\n"
            f"# {tmp_path.as_posix()}\n"
            f"@subroutine()\ndef add_offset(value): return value + {offset}\n"
        )
        jit._hash_file.cache_clear()  # as in a new process
        function = importlib.import_module("example_kernel").call_subroutine
        assert is_missing_from_cache(function) == is_missing
        assert function(10) == 10 + offset
        del sys.modules["example_kernel"], sys.modules["example_subroutine"]


@pytest.mark.parametrize(
    ("owner", "method"),
    [(caching._CacheLocator, "ensure_cache_path"), (caching.IndexDataCacheFile, "save")],
    ids=["read-only file system", "full disk"],
)
def test_kernel_runs_without_a_writable_cache(monkeypatch, owner, method):
    calls = []

    def raise_os_error(*_):
        calls.append(method)
        raise OSError

    monkeypatch.setattr(owner, method, raise_os_error)
    assert kernel()(add_one)(1.5) == 2.5 and calls


@pytest.mark.parametrize(
    ("values", "expected"),
    [(None, []), ("ab", ["ab"]), (iter("ab"), ["a", "b"]), (np.array(["a"]), ["a"])],
)
def test_coerce_to_list_accepts_one_value_or_any_iterable(values, expected):
    assert coerce_to_list("labels", values, str) == expected


@pytest.mark.parametrize(
    "call",
    [
        lambda: coerce_to_list("target", ["a", 1], str),
        lambda: coerce_to_list("target", np.array(1), str),
        lambda: coerce_number("target", "0.5"),
        lambda: coerce_number("target", float("nan")),
        lambda: coerce_number("target", 2, 0, 1),
        lambda: coerce_path("target", 3),
        lambda: coerce_path("target", "a\0"),
    ],
)
def test_invalid_argument_names_the_parameter(call):
    with pytest.raises(ArgumentError, match="target must be"):
        call()
