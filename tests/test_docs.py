"""The examples in the docs run, page by page, in a directory that holds the demo's files."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from napari_runlength_cbir import cli, limits
from napari_runlength_cbir.sample_data.demo import create_demo

ROOT = Path(__file__).parents[1]
PAGES = {p.name: p.read_text("utf-8") for p in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
EXAMPLE = re.compile(r"^```(python|console)\n(.*?)^```", re.M | re.S)


@pytest.fixture(scope="module")
def demo_directory(tmp_path_factory):
    return create_demo(tmp_path_factory.mktemp("demo")).store_path.parent


@pytest.mark.parametrize("page", sorted(name for name in PAGES if EXAMPLE.search(PAGES[name])))
def test_examples_run(page, demo_directory, tmp_path, monkeypatch):
    shutil.copytree(demo_directory, tmp_path / "demo")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")  # `demo` must not wait in a window
    namespace = {}
    for language, code in EXAMPLE.findall(PAGES[page]):
        if language == "python":
            exec(compile(code, page, "exec"), namespace)
        for line in re.findall(r"^\$ runlength-cbir (.*)", code.replace("\\\n", ""), re.M):
            assert cli.run_command(shlex.split(line, comments=True)) == 0, line


@pytest.mark.parametrize("page", sorted(PAGES))
def test_link_targets_exist(page):
    directory = ROOT if page == "README.md" else ROOT / "docs"
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", PAGES[page])
    assert [target for target in targets if not (directory / target).exists()] == []


def test_every_limit_is_documented():
    values = {name: f"{value:,}" for name, value in vars(limits).items() if name[:4] == "MAX_"}
    documented_values = re.findall(r"\d[\d,]*\d", PAGES["limits.md"])
    assert [name for name, value in values.items() if value not in documented_values] == []
