"""The commands that change stored data explicitly, and how they wait."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import napari_runlength_cbir as cbir


def read_file_fields(run_cli, *fields):
    return {
        file["name"]: tuple(file[field] for field in fields)
        for file in run_cli("info --files --json")
    }


def test_index_preserves_labels_and_relabel_replaces_them(run_cli):
    run_cli("index in --labels in/labels.csv")
    expected = read_file_fields(run_cli, "label", "case")
    run_cli("index in --label other --case other")
    assert read_file_fields(run_cli, "label", "case") == expected
    run_cli("relabel in/stroma", status=2)
    assert len(run_cli("relabel in/stroma --json --label fibre --case", "")["files"]) == 3
    expected |= {f"stroma{index}.png": ("fibre", None) for index in range(3)}
    assert read_file_fields(run_cli, "label", "case") == expected


def test_relabel_changes_one_tile(run_cli):
    run_cli("index in/stroma/stroma0.png --label stroma --tile 32")
    tile, *other_tiles = cbir.Store().items()
    report = run_cli(f"relabel --item {tile.id} --label vessel --json")
    assert report == {"files": [], "items": [tile.id]}
    assert run_cli("info --json")["labels"] == {"stroma": len(other_tiles), "vessel": 1}


def test_corrected_table_clears_blank_and_conflicting_cells(run_cli, tmp_path):
    run_cli("index in --labels in/labels.csv")
    expected = read_file_fields(run_cli, "label", "case")
    (tmp_path / "new.csv").write_text("path,label\nstroma0,\nstroma1,a\nstroma1,b\nstroma2,c")
    run_cli("index in --labels new.csv")
    assert "rows 3 and 4: conflict" in run_cli.stderr and "no usable row" in run_cli.stderr
    expected |= {"stroma0.png": (None, "c0"), "stroma1.png": (None, "c1")}
    assert read_file_fields(run_cli, "label", "case") == expected | {"stroma2.png": ("c", "c2")}


def test_bare_name_does_not_label_a_second_file_of_that_name(run_cli, tmp_path):
    (tmp_path / "table.csv").write_text("path,label\nstroma0.png,fibre")
    run_cli("index in/stroma --labels table.csv")
    (tmp_path / "in/tumour/tumour0.png").rename(tmp_path / "in/tumour/stroma0.png")
    run_cli("index in/tumour --labels table.csv")
    assert "row 2: stroma0.png matches 2" in run_cli.stderr
    assert run_cli("info --json")["labels"] == {"fibre": 1}


def test_encoding_option_decodes_a_code_page(run_cli, tmp_path):
    (tmp_path / "table.csv").write_text("path,label\nstroma0,\u0141agodny", encoding="cp1250")
    run_cli("index in --labels table.csv", status=1)
    assert "--encoding" in run_cli.stderr
    run_cli("index in --labels table.csv --encoding cp1250")
    assert run_cli("info --json")["labels"] == {"\u0141agodny": 1}


def test_rebuild_calibrates_and_recalibrate_corrects(run_cli):
    run_cli("index in --labels in/labels.csv")
    expected = read_file_fields(run_cli, "label", "case")
    run_cli("rebuild --method zheng --parameter k=8 --resolution 1 --mpp 1")
    info = run_cli("info --json")
    assert (info["method"], info["parameters"]["k"], info["resolution"]) == ("zheng", 8, 1)
    run_cli("recalibrate in/stroma --mpp 2")
    assert read_file_fields(run_cli, "mpp") == {
        name: (2 if name.startswith("stroma") else 1,) for name in expected
    }
    assert read_file_fields(run_cli, "label", "case") == expected


def test_full_check_detects_an_edit_with_equal_size_and_date(run_cli, tmp_path):
    run_cli("index in")
    path = tmp_path / "in/stroma/stroma0.png"
    content, stat = bytearray(path.read_bytes()), path.stat()
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert run_cli("check --full --json")["changed"] == [str(path)]


def test_exported_key_can_be_imported_by_another_user(run_cli, tmp_path, monkeypatch):
    expected = run_cli("key --export team.key --json")
    monkeypatch.setenv("RUNLENGTH_CBIR_HOME", str(tmp_path / "colleague"))
    assert run_cli("key --json") != expected
    assert run_cli("key --import team.key --json") == expected == run_cli("key --json")


def test_lock_wait_is_announced_and_ends_on_ctrl_c(tmp_path):
    cbir.Store(path := tmp_path / "store.cbir").close()
    code = (  # A test runner in the background inherits an ignored SIGINT.
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "from napari_runlength_cbir.cli import main; main()"
    )
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        command = [sys.executable, "-c", code, "info", "--store", path]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            assert "Waiting" in process.stderr.readline()
            process.send_signal(signal.SIGINT)
            assert process.stderr.read().startswith("Interrupted.")
    assert process.returncode == 1
