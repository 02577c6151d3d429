"""Stores of every released format open completely, and today's signatures still match theirs.

A failure here means that the format or a method's arithmetic has changed. Increment its version
and write a migration; do not regenerate a fixture. `write_fixture` creates one for a new format.
"""

import json
import re
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import shapely
from store_subprocess import count_statements, migrate_store, run_process, run_until
from synthetic_archives import dump_contents, execute_sql, get_labels, open_read_only

import napari_runlength_cbir as cbir
from napari_runlength_cbir import Annotation, Region, Store
from napari_runlength_cbir.errors import StoreDamagedError, StoreReadOnlyError, StoreWarning
from napari_runlength_cbir.images.pseudonyms import KEY_FILE_VARIABLE, compute_pseudonym
from napari_runlength_cbir.signatures.methods import METHODS
from napari_runlength_cbir.store import format1

FIXTURES = Path(__file__).parent
UNKEYED_PSEUDONYM = re.compile(r"patient-[0-9a-f]{12}\b")


def summarize_query(store, directory):
    name = "ct/0.dcm" if store.settings.kind == "Hounsfield" else "query.png"
    hits = store.query(directory / name, None, mpp=1 if name == "query.png" else None)
    return {f"{h.name} {h.kind} {h.box} {h.label} {h.case} {h.category}": h.distance for h in hits}


def read_expected_hits(directory, method):
    text = (directory / "expected.json").read_text()
    return json.loads(UNKEYED_PSEUDONYM.sub(lambda m: compute_pseudonym(m[0]), text))[method]


def copy_fixture(version, directory):
    """Copy a format's stores. All formats share the images of format 1."""
    shutil.copytree(FIXTURES / "format-1", directory)
    return shutil.copytree(FIXTURES / f"format-{version}", directory, dirs_exist_ok=True)


def write_fixture(directory):
    """Replace the stores in a copy of format-1. Its absolute path is recorded in them."""
    images = directory / "images"
    outline = Region.from_geometry(shapely.Point(50, 84).buffer(28))
    painted = Region.from_mask(np.tri(48, dtype=bool), (60, 100))
    annotations = [Annotation(outline, "round", "nodules"), Annotation(painted, "painted")]
    expected = {}
    for method in METHODS:
        (path := directory / f"{method}.cbir").unlink()
        with Store(path, method) as store:
            if method == "assert-lung":
                store.add_regions(directory / "ct/1.dcm", annotations)
                store.add(directory / "ct/2.dcm")
            else:
                store.add(images, images / "labels.csv", mpp=1)
                store.add_regions(images / "slide.svs", annotations, case="007")
                store.relabel(images / "stroma/stroma0.png", label="n\u00e9crose")
            expected[method] = summarize_query(store, directory)
    (directory / "expected.json").write_text(json.dumps(expected, indent=1))


def read_schema(path):
    with closing(sqlite3.connect(path)) as db:
        names = db.execute("SELECT type, name FROM sqlite_schema ORDER BY name").fetchall()
        pragmas = ("table_info", "index_info", "foreign_key_list")
        return [(n, [db.execute(f"PRAGMA {p}({n[1]})").fetchall() for p in pragmas]) for n in names]


@pytest.fixture
def format1_directory(tmp_path):
    return copy_fixture(1, tmp_path / "fixture")


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("method", METHODS)
def test_released_store_gives_its_expected_hits(version, method, tmp_path, monkeypatch):
    directory = copy_fixture(version, tmp_path / "fixture")
    monkeypatch.setenv(KEY_FILE_VARIABLE, str(FIXTURES / "format-2/test-key.txt"))
    with Store(directory / f"{method}.cbir", create=False) as store:
        assert store.info()["format"] == 2
        assert not any(store.check(full=True).values())
        expected = read_expected_hits(directory, method)
        assert summarize_query(store, directory) == pytest.approx(expected, rel=0.01)
        items, extractor = store.items(), store.settings.extractor
        recomputed = [
            np.mean([*map(extractor.compute_signature, store.read_samples(item))], axis=0)
            for item in items
        ]
        tolerance = 1 / 255 if extractor.method.compact else 1e-4
        assert np.allclose(recomputed, store.signatures(items), 1e-3, tolerance)
        labels = get_labels(store)
        paths = [file.path for file in store.files() if file.items > file.regions]
        assert not store.add(paths, directory / "images/labels.csv").added
        assert get_labels(store) == labels


def test_stored_names_are_those_of_format_2(format1_directory, store):
    expected = read_schema(shutil.copy(FIXTURES / "format-2/zheng.cbir", format1_directory / "new"))
    assert read_schema(store.path) == expected
    assert read_schema(Store(format1_directory / "zheng.cbir").path) == expected
    assert " ".join(store.settings.to_dict()) == "method method_version parameters kind resolution"
    assert " ".join(store.items()[0].to_dict()) == (
        "id file_id name path plane box kind label case category mpp"
    )


@pytest.mark.parametrize("method", METHODS)
def test_read_only_format_1_store_is_searchable(format1_directory, monkeypatch, tmp_path, method):
    path = format1_directory / f"{method}.cbir"
    original, expected = path.read_bytes(), read_expected_hits(format1_directory, method)
    open_read_only(monkeypatch)
    with Store(path) as store:
        assert summarize_query(store, format1_directory) == pytest.approx(expected, rel=0.01)
        assert (store.info()["format"], any(store.check().values())) == (1, False)
        assert store.picture(store.items()[0]).any()
        assert store.export(tmp_path / "export")
        with pytest.raises(StoreReadOnlyError):
            store.relabel(store.files(), label="x")
    assert path.read_bytes() == original


@pytest.mark.parametrize("method", ["multiscale", "assert-lung"])
def test_merge_reads_format_1_without_migrating_it(format1_directory, empty_store, method):
    path = format1_directory / f"{method}.cbir"
    original = path.read_bytes()
    assert not empty_store.merge(path).notes
    assert path.read_bytes() == original
    assert dump_contents(empty_store) == dump_contents(Store(path))
    assert empty_store.info()["key_id"] == Store(path).info()["key_id"]


def test_migration_rekeys_pseudonyms_and_keeps_one_case_per_patient(format1_directory):
    path = format1_directory / "assert-lung.cbir"
    (unkeyed,) = set(UNKEYED_PSEUDONYM.findall((format1_directory / "expected.json").read_text()))
    with Store(path) as store:
        store.add(new_path := format1_directory / "ct/0.dcm")
        assert [file.case for file in store.files()] == [cbir.open_image(new_path).patient] * 3
    assert unkeyed.encode() not in path.read_bytes()


def test_migration_scrubs_replaced_text_and_keeps_edits(format1_directory, empty_store):
    path, table = format1_directory / "multiscale.cbir", format1_directory / "images/labels.csv"
    table.write_text("path,label,case\nstroma/stroma0.png,,Jane Doe")
    execute_sql(
        path,
        "UPDATE files SET case_name = 'patient-000000000001', imported_case = 'Jane Doe'"
        " WHERE name = 'stroma0.png'",
    )
    empty_store.merge(path)
    for store in Store(path), empty_store:
        store.add(table.parent, table)
        assert get_labels(store)["stroma0.png"] == (None, "patient-000000000001")
        assert b"Jane Doe" not in store.path.read_bytes()


def test_damaged_format_1_signature_acquires_no_valid_checksum(format1_directory, empty_store):
    path = format1_directory / "multiscale.cbir"
    execute_sql(
        path, "UPDATE signatures SET signature = zeroblob(length(signature)) WHERE item_id = 2"
    )
    with pytest.raises(StoreDamagedError, match=r"multiscale\.cbir is damaged"):
        empty_store.merge(path)
    assert not len(empty_store)
    with Store(path) as store:
        assert "A signature of" in store.check()["damage"][0]
        with pytest.raises(StoreDamagedError):
            store.signatures(2)


@pytest.mark.parametrize(
    ("options", "expected"), [({"resolution": 1}, 1), ({"method": "histogram"}, None), ({}, None)]
)
def test_emptied_format_1_store_keeps_only_a_requested_resolution(
    format1_directory, options, expected
):
    execute_sql(
        path := format1_directory / "zheng.cbir", "PRAGMA foreign_keys = 1; DELETE FROM files"
    )
    settings = Store(path, **options).settings
    assert (settings.kind, settings.resolution) == (None, expected)


def test_ctrl_c_inside_a_sql_function_aborts_the_migration(format1_directory, monkeypatch):
    path = format1_directory / "multiscale.cbir"
    original = path.read_bytes()
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    compute_checksum = format1.compute_checksum

    def interrupt_at_slide_row(*values):
        if "slide.svs" in values:
            signal.raise_signal(signal.SIGINT)
        return compute_checksum(*values)

    monkeypatch.setattr(format1, "compute_checksum", interrupt_at_slide_row)
    try:
        with pytest.raises(KeyboardInterrupt):
            Store(path)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert path.read_bytes() == original


def test_failed_migration_leaves_a_searchable_store(format1_directory, monkeypatch):
    path = format1_directory / "assert-lung.cbir"
    original = path.read_bytes()
    monkeypatch.setenv("RUNLENGTH_CBIR_HOME", str(path / "not a directory"))
    with pytest.warns(StoreWarning, match="stays in format 1.*pseudonym key"):
        store = Store(path)
    assert len(summarize_query(store, format1_directory)) == len(store)
    assert path.read_bytes() == original


@pytest.mark.parametrize("method", ["multiscale", "assert-lung"])
def test_killed_migration_leaves_format_1(format1_directory, user_directory, method):
    original_path = format1_directory / f"{method}.cbir"
    reference_path = shutil.copy(original_path, format1_directory / "reference")
    statement_count = count_statements(migrate_store, reference_path, user_directory)
    expected, original_schema = dump_contents(Store(reference_path)), read_schema(original_path)
    journal_count = 0
    for index in range(statement_count - 1, 0, -5):
        path = shutil.copy(original_path, format1_directory / f"killed-{index}")
        arguments = index, "SIGKILL", migrate_store, path, user_directory
        assert run_process(run_until, *arguments) not in (0, 1, None)
        journal_count += Path(f"{path}-journal").exists()
        assert read_schema(path) == original_schema
        with Store(path) as store:
            assert (dump_contents(store), store.check()["damage"]) == (expected, [])
    assert journal_count >= 5
