"""Damage inside rows, which SQLite itself does not detect."""

import random
import warnings
from contextlib import suppress

import pytest
from synthetic_archives import dump_contents, execute_sql, make_tissue, save_image

from napari_runlength_cbir import Annotation, CbirError, Region, Store
from napari_runlength_cbir.errors import StoreDamagedError, StoreWarning

ZERO_SIGNATURE = "UPDATE signatures SET signature = zeroblob(length(signature)) WHERE item_id = 2"


@pytest.fixture
def store(store, image_directory):
    annotation = Annotation(Region.from_box((8, 8, 40, 40)), "drawn")
    store.add_regions(image_directory / "tumour/tumour0.png", [annotation])
    return store


def read_everything(path):
    with Store(path) as store:
        hits = store.query(make_tissue(), None, ranking="labels")
        overviews = [store.read_overview(hit)[0].tobytes() for hit in hits]
        outlines = [store.read_region(hit).to_bytes() for hit in hits]
        return hits, store.query(make_tissue(), None), overviews, outlines, dump_contents(store)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("UPDATE state SET settings = '{'", None),
        ("UPDATE state SET settings = json_set(settings, '$.resolution', 2)", None),
        ("DELETE FROM state", None),
        ("UPDATE state SET items = 2", "counts"),
        ("DROP TABLE regions", "regions"),
        ("DELETE FROM files WHERE id = 3", "gone"),
        ("UPDATE files SET label = 'stromb' WHERE id = 4", "stroma0.png"),
        ("UPDATE files SET case_name = CAST(x'ff' AS TEXT) WHERE id = 4", "stroma0.png"),
        ("UPDATE files SET mpp = 2 WHERE id = 4", "stroma0.png"),
        ("UPDATE items SET y = 500 WHERE id = 2", "outside"),
        ("UPDATE items SET file_id = 3 WHERE id = 2", "checksum"),
        ("UPDATE planes SET overview = x'00'", "thumbnail"),
        ("UPDATE regions SET label = 'other'", "region of"),
        ("UPDATE regions SET outline = zeroblob(length(outline))", "region of"),
        ("DELETE FROM signatures WHERE item_id = 2", "no signature"),
        ("UPDATE signatures SET signature = x'00' WHERE item_id = 2", "wrong length"),
        (ZERO_SIGNATURE, "lymphocytes1.png"),
    ],
)
def test_damage_is_reported_by_check_and_by_use(store, statement, message):
    execute_sql(store.path, statement)
    if message is not None:  # Otherwise the store does not open.
        assert message in " ".join(Store(store.path).check()["damage"])
    with pytest.raises(StoreDamagedError):
        read_everything(store.path)


def test_damaged_signature_is_neither_ranked_nor_hidden_by_adding(store, tmp_path):
    before = dump_contents(store)
    execute_sql(store.path, ZERO_SIGNATURE)
    report = store.add(new_path := save_image(tmp_path / "new.png", make_tissue(3)))
    assert "lymphocytes1.png" in report.failed[0].reason
    assert store.check()["damage"]
    for call in lambda: store.query(make_tissue()), lambda: Store(tmp_path / "m").merge(store.path):
        with pytest.raises(StoreDamagedError, match=r"lymphocytes1\.png"):
            call()
    store.rebuild()
    store.remove(new_path)
    assert (dump_contents(store), store.check()["damage"]) == (before, [])


def test_damaged_label_is_not_overwritten_but_can_be_removed(store, image_directory):
    path = image_directory / "stroma/stroma0.png"
    execute_sql(store.path, "UPDATE files SET label = 'stromb' WHERE name = 'stroma0.png'")
    for call in lambda: store.relabel(path, case="x"), lambda: store.add(path):
        with pytest.raises(StoreDamagedError):
            call()
    assert (store.remove(path), store.check()["damage"]) == (1, [])


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("UPDATE metric SET arrays = substr(arrays, 1, 999)", "metric"),
        ("UPDATE blocks SET vectors = x'0000'", "vectors"),
        ("UPDATE blocks SET vectors = zeroblob(length(vectors))", "vectors"),
    ],
)
def test_damaged_derived_data_is_reported_and_recomputed(store, statement, message):
    expected_hits = store.query(make_tissue())
    execute_sql(store.path, statement)
    reopened = Store(store.path)
    assert message in reopened.check()["damage"][0]
    with pytest.warns(StoreWarning, match=message):
        assert reopened.query(make_tissue()) == expected_hits
    assert message in reopened.add([]).notes[-1]
    assert not reopened.check()["damage"]


def test_random_damage_gives_the_same_results_or_an_error(store, tmp_path):
    expected, original = read_everything(store.path), store.path.read_bytes()
    used_offsets = [offset for offset in range(0, len(original), 61) if original[offset]]
    detected_count = 0
    for offset in random.Random(0).sample(used_offsets, 40):
        damaged = bytearray(original)
        damaged[offset] ^= 0x10
        (path := tmp_path / f"damaged-{offset}").write_bytes(damaged)
        with suppress(CbirError), warnings.catch_warnings(action="ignore", category=StoreWarning):
            detected_count += bool(Store(path).check()["damage"])
            assert read_everything(path) == expected
    assert detected_count >= 30
