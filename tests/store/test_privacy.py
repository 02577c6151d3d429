"""Replaced text leaves the file, and pseudonyms depend on a secret."""

import hashlib
import hmac
import shutil
import stat

import numpy as np
import pytest
from phantoms import write_slice
from synthetic_archives import get_labels, make_tissue, save_image

import napari_runlength_cbir as cbir
from napari_runlength_cbir import Annotation, CbirError, Region, Store
from napari_runlength_cbir.images.pseudonyms import (
    KEY_FILE_VARIABLE,
    export_pseudonym_key,
    import_pseudonym_key,
    load_key,
)

NAME = "Jane Doe"


@pytest.fixture
def switch_user(monkeypatch, tmp_path):
    return lambda name: monkeypatch.setenv("RUNLENGTH_CBIR_HOME", str(tmp_path / name))


def write_patient_slice(path, patient, seed=0):
    values = np.random.default_rng(seed).integers(-1000, 200, (64, 64))
    return write_slice(path, values, f"Synthetic^{patient}")


def get_cases(store):
    return [file.case for file in store.files()]


@pytest.mark.parametrize("operation", ["relabel", "clear", "table", "remove"])
def test_replaced_text_leaves_the_store_and_its_merged_copy(store, tmp_path, operation):
    path = save_image(tmp_path / "in/a.png", make_tissue(3))
    (table := tmp_path / "table.csv").write_text(f"path,label,case\nin/a.png,{NAME},{NAME}")
    store.add(path, table)
    store.add_regions(path, [Annotation(Region.from_box((8, 8, 40, 40)), NAME, NAME)])
    assert NAME.encode() in store.path.read_bytes()
    store.relabel(store.regions(), label="x", category="")
    if operation == "remove":
        store.remove(path)
    elif operation == "table":
        table.write_text("path,label,case\nin/a.png,,anonymous")
        store.add(path, table)
    else:
        text = "anonymous" if operation == "relabel" else ""
        store.relabel(path, label=text, case=text)
    Store(tmp_path / "merged").merge(store.path)
    for store_path in store.path, tmp_path / "merged":
        assert NAME.encode() not in store_path.read_bytes()


def test_old_path_leaves_the_store_after_a_rename(empty_store, tmp_path):
    empty_store.add(path := save_image(tmp_path / f"in/{NAME}.png", make_tissue()))
    empty_store.add(path.rename(path.with_name("anonymous.png")))
    assert NAME.encode() not in empty_store.path.read_bytes()


def test_scrub_erases_stale_copies_in_unused_page_space(store):
    """Rebalancing leaves such copies too rarely to provoke, so this plants one."""
    with store.session.database.read() as db:
        page = db.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'files'").fetchone()[0]
    with store.path.open("r+b") as file:
        file.seek((page - 1) * 16384 + 1000)
        file.write(NAME.encode())
    store.relabel(store.files()[0], case="anonymous")
    assert NAME.encode() not in store.path.read_bytes()
    assert not store.check()["damage"]


def test_pseudonym_is_the_hmac_of_the_format_1_pseudonym(empty_store, tmp_path):
    empty_store.add(path := write_patient_slice(tmp_path / "a.dcm", "A"))
    digest = hashlib.pbkdf2_hmac("sha256", b"ID-Synthetic^A", b"runlength-cbir", 100_000)
    unkeyed, secret = f"patient-{digest[:6].hex()}", load_key().secret
    expected = f"patient-{hmac.new(secret, unkeyed.encode(), 'sha256').hexdigest()[:16]}"
    assert get_cases(empty_store) == [expected] == [cbir.open_image(path).patient]
    for forbidden in digest[:6].hex().encode(), secret, secret.hex().encode():
        assert forbidden not in empty_store.path.read_bytes()


def test_users_share_pseudonyms_only_through_the_key(switch_user, monkeypatch, tmp_path):
    path, key_path = write_patient_slice(tmp_path / "a.dcm", "A"), tmp_path / "team.key"

    def index_as(user):
        switch_user(user)
        store = Store(tmp_path / user / "store.cbir")
        store.add(path)
        return get_cases(store)

    owner_cases = index_as("owner")
    key_id = export_pseudonym_key(key_path)
    assert stat.S_IMODE(key_path.stat().st_mode) & 0o077 == 0
    assert index_as("stranger") != owner_cases
    switch_user("colleague")
    assert import_pseudonym_key(key_path) == key_id
    assert index_as("colleague") == owner_cases
    monkeypatch.setenv(KEY_FILE_VARIABLE, str(key_path))
    assert index_as("container") == owner_cases


def test_invalid_key_file_is_rejected(tmp_path):
    key_id = export_pseudonym_key(path := tmp_path / "team.key")
    path.write_text(path.read_text().replace(key_id, "0" * 12))
    with pytest.raises(CbirError, match="not a valid pseudonym key"):
        import_pseudonym_key(path)
    assert load_key().key_id == key_id


def test_store_keeps_its_key_after_another_is_imported(empty_store, switch_user, tmp_path):
    export_pseudonym_key(tmp_path / "team.key")
    switch_user("colleague")
    empty_store.add(write_patient_slice(tmp_path / "a.dcm", "A"))
    import_pseudonym_key(tmp_path / "team.key")
    path = write_patient_slice(tmp_path / "b.dcm", "A", 1)
    assert [empty_store.get_case(path)] == get_cases(empty_store)
    empty_store.add(path)
    assert len(set(get_cases(empty_store))) == 1


def test_user_without_the_key_cannot_split_a_patient(empty_store, switch_user, tmp_path):
    empty_store.add(write_patient_slice(tmp_path / "a.dcm", "A"))
    old_cases = get_cases(empty_store)
    switch_user("stranger")
    path = write_patient_slice(tmp_path / "b.dcm", "A", 1)
    assert "key" in empty_store.add(path).failed[0].reason
    empty_store.rebuild()
    assert get_cases(empty_store) == old_cases
    empty_store.rebuild(rekey=True)
    empty_store.add(path)
    assert get_cases(empty_store) == [cbir.open_image(path).patient] * 2


@pytest.mark.parametrize("is_reachable", [True, False])
def test_merge_reports_another_key(
    empty_store, switch_user, user_directory, tmp_path, is_reachable
):
    empty_store.add(write_patient_slice(tmp_path / "a.dcm", "A"))
    switch_user("stranger")
    Store(tmp_path / "other").add(write_patient_slice(tmp_path / "remote/b.dcm", "A", 1))
    if not is_reachable:
        shutil.rmtree(tmp_path / "remote")
    switch_user(user_directory)
    (note,) = empty_store.merge(tmp_path / "other").notes
    assert "keyed differently" in note
    assert len(set(get_cases(empty_store))) == (1 if is_reachable else 2)
    assert ("b.dcm" in note) != is_reachable


def test_replaced_file_gets_the_pseudonym_of_its_new_header(empty_store, tmp_path):
    paths = [write_patient_slice(tmp_path / f"in/{i}.dcm", "A", i) for i in range(2)]
    empty_store.add(tmp_path / "in")
    empty_store.relabel(paths[1], case="edited")
    for seed, path in enumerate(paths, 5):
        write_patient_slice(path, "B", seed)
    expected = cbir.open_image(paths[0]).patient
    assert empty_store.get_case(paths[0]) == expected
    empty_store.add(tmp_path / "in")
    assert get_labels(empty_store) == {"0.dcm": (None, expected), "1.dcm": (None, "edited")}


def test_reading_an_export_keeps_the_pseudonym_tied_to_the_header(empty_store, tmp_path):
    empty_store.add(path := write_patient_slice(tmp_path / "a.dcm", "A"))
    empty_store.add(path, empty_store.export(tmp_path / "export")[0])
    empty_store.add(write_patient_slice(path, "B", 1))
    assert get_cases(empty_store) == [cbir.open_image(path).patient]


def test_rekey_updates_an_assigned_pseudonym(empty_store, switch_user, tmp_path):
    paths = [write_patient_slice(tmp_path / f"{name}.dcm", name) for name in "AB"]
    empty_store.add(paths)
    empty_store.relabel(paths[1], case=get_cases(empty_store)[0])
    switch_user("stranger")
    empty_store.rebuild(rekey=True)
    assert get_cases(empty_store) == [cbir.open_image(paths[0]).patient] * 2


def test_merge_rekeys_all_files_of_a_patient_from_one_header(
    empty_store, switch_user, user_directory, tmp_path
):
    empty_store.add(write_patient_slice(tmp_path / "a.dcm", "A"))
    switch_user("stranger")
    paths = [write_patient_slice(tmp_path / f"{i}.dcm", p, i) for i, p in enumerate("AAB", 1)]
    other = Store(tmp_path / "other")
    other.add(paths)
    other.relabel(paths[2], case=get_cases(other)[0])
    paths[0].unlink()
    switch_user(user_directory)
    (note,) = empty_store.merge(other.path).notes
    assert "each patient remains one case" in note
    assert get_cases(empty_store) == [cbir.open_image(paths[1]).patient] * 4


def test_merge_reports_an_adopted_key_that_the_user_lacks(empty_store, switch_user, tmp_path):
    empty_store.add(write_patient_slice(tmp_path / "a.dcm", "A"))
    switch_user("stranger")
    (note,) = Store(tmp_path / "merged").merge(empty_store.path).notes
    assert empty_store.info()["key_id"] in note
