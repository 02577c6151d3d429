"""The subprocesses that compile kernels into the disk cache."""

from napari_runlength_cbir.gui import kernel_warmup

start_processes = kernel_warmup.start_compiler_processes.__wrapped__


def test_subprocesses_fill_the_cache_and_are_not_started_again(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(kernel_warmup, "is_missing_from_cache", lambda _: True)
        statuses = {name: process.wait() for name, process in start_processes().items()}
    assert statuses == {"prediction": 0, "search": 0}
    assert start_processes() == {}


def test_missing_interpreter_is_not_an_error(monkeypatch, tmp_path):
    monkeypatch.setattr(kernel_warmup, "is_missing_from_cache", lambda _: True)
    monkeypatch.setattr("sys.executable", str(tmp_path / "missing"))
    assert start_processes() == {}
