import json
import shutil

import pytest
from synthetic_archives import write_archive

from napari_runlength_cbir import cli


@pytest.fixture(scope="session")
def archive_template(tmp_path_factory):
    return write_archive(tmp_path_factory.mktemp("archive"))


@pytest.fixture
def run_cli(archive_template, capsys, tmp_path, monkeypatch):
    """Run a command beside "in", a directory of nine images, and check its exit status.

    The function returns standard output, parsed if it is JSON, and sets its attribute `stderr`.
    """
    monkeypatch.chdir(tmp_path)
    shutil.copytree(archive_template, tmp_path / "in")

    def run_cli(line, *arguments, status=0):
        actual_status = cli.run_command([*line.split(), *map(str, arguments)])
        stdout, run_cli.stderr = capsys.readouterr()
        assert actual_status == status, run_cli.stderr
        return json.loads(stdout) if "--json" in line else stdout

    return run_cli
