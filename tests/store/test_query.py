from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import entropy
from synthetic_archives import dump_contents, make_tissue, save_image, summarize_hits
from synthetic_slides import write_slide

import napari_runlength_cbir as cbir
from napari_runlength_cbir import CbirError, Region, Store
from napari_runlength_cbir.errors import ArgumentError, StaleItemError
from napari_runlength_cbir.signatures.methods import METHODS
from napari_runlength_cbir.store.items import find_majority_label


@pytest.mark.parametrize("method", [name for name in METHODS if name != "assert-lung"])
def test_each_method_ranks_the_image_and_its_class_first(tmp_path, image_directory, method):
    with Store(tmp_path / "a.cbir", method) as store:
        store.add(image_directory, image_directory / "labels.csv")
        hits = store.query(image_directory / "lymphocytes/lymphocytes1.png", 3)
    assert (hits[0].name, hits[0].box) == ("lymphocytes1.png", (0, 0, 64, 64))
    assert hits[0].distance == pytest.approx(0, abs=1e-4)
    assert {hit.label for hit in hits} == {"lymphocytes"}


def test_zheng_distances_match_scipy_entropy(tmp_path, image_directory):
    def compute_distributions(image):
        return cbir.signature(image, method="zheng").reshape(16, 40)

    with Store(tmp_path / "a.cbir", "zheng") as store:
        store.add(image_directory)
        for hit in store.query(make_tissue()):
            expected = entropy(
                compute_distributions(make_tissue()), compute_distributions(hit.path), axis=1
            ).sum()
            assert hit.distance == pytest.approx(expected, rel=1e-4)


def test_filters_preserve_the_order_of_hits(store, image_directory):
    path = image_directory / "stroma/stroma0.png"
    all_hits = store.query(path, None)
    assert [hit.distance for hit in all_hits] == sorted(hit.distance for hit in all_hits)
    for options, predicate in (
        ({"label": "tumour"}, lambda hit: hit.label == "tumour"),
        ({"case": ["c1", "c2"]}, lambda hit: hit.case != "c0"),
        ({"exclude_case": "c1"}, lambda hit: hit.case != "c1"),
        ({"exclude_own": True}, lambda hit: hit.path != path),
        ({"exclude_path": all_hits[2].path}, lambda hit: hit != all_hits[2]),
        ({"within": all_hits[4].distance}, lambda hit: hit in all_hits[:5]),
        ({"label": "unknown"}, lambda hit: False),
    ):
        assert store.query(path, None, **options) == list(filter(predicate, all_hits))


def test_results_are_independent_of_insertion_order(store, image_directory, tmp_path):
    with Store(tmp_path / "other.cbir") as other:
        extra = other.add_image(make_tissue(3)).added
        for file in reversed(store.files()):
            other.add(file.path, label=file.label, case=file.case)
        other.remove(extra)
        for ranking in "appearance", "labels":
            ours, theirs = (s.query(make_tissue(), ranking=ranking) for s in (store, other))
            assert summarize_hits(ours) == summarize_hits(theirs)


def test_query_does_not_write(store):
    before = store.path.read_bytes()
    hits = Store(store.path).query(make_tissue(), ranking="labels")
    store.query(make_tissue(), relevant=hits[:1], irrelevant=hits[1:2])
    assert store.path.read_bytes() == before


def test_feedback_excludes_judged_hits(store):
    hits = store.query(make_tissue(1), None)
    relevant_hit = next(hit for hit in hits if hit.label == "tumour")
    refined_hits = store.query(make_tissue(1), None, relevant=[relevant_hit], irrelevant=hits[:2])
    assert {hit.id for hit in refined_hits} == {
        h.id for h in hits if h not in [relevant_hit, *hits[:2]]
    }
    assert refined_hits[0].label == "tumour"


def test_pixels_outside_the_mask_are_ignored(store):
    mask = np.zeros((64, 128), bool)
    mask[:, 64:] = True
    left, other = (np.hstack([make_tissue(kind), make_tissue(2)]) for kind in (1, 4))
    assert (
        store.query(left, mask=mask) == store.query(other, mask=mask) == store.query(make_tissue(2))
    )


def test_whole_slide_ranks_files_and_per_file_limits_tiles(empty_store, tmp_path):
    def write_tissue_slide(name, kind, seed):
        return write_slide(tmp_path / f"{name}.svs", make_tissue(kind, seed, (384, 384)), mpp=1)

    empty_store.add(
        [
            write_tissue_slide("stroma", 1, 0),
            write_tissue_slide("tumour", 4, 0),
            write_tissue_slide("lymph", 2, 0),
        ]
    )
    hits = empty_store.query(write_tissue_slide("query", 4, 1))
    assert (len(hits), hits[0].name) == (3, "tumour.svs")
    hits = empty_store.query(make_tissue(4, 2, (128, 128)), mpp=1, per_file=2)
    assert [hit.name for hit in hits].count("tumour.svs") == 2
    assert len(hits) == 6


def test_explained_fractions_sum_to_one(store):
    query = store.prepare(make_tissue())
    fractions = store.explain(query, store.query(query)[3])
    assert list(fractions) == list(store.layout.blocks)
    assert sum(fractions.values()) == pytest.approx(1)


def test_empty_store_returns_no_hits(empty_store):
    assert empty_store.query(make_tissue()) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top": 0}, "top must be"),
        ({"top": 10**9}, "Too many hits"),
        ({"within": float("nan")}, "within must be"),
        ({"mpp": -1}, "positive"),
        ({"ranking": "best"}, "Choose from"),
        ({"feedback": "best"}, "Choose from"),
        ({"relevant": ["a.png"]}, "relevant must be"),
        ({"mask": np.zeros((64, 64))}, "empty"),
        ({"mask": np.ones((3, 3))}, "shape"),
        ({"regions": [Region.from_box((500, 500, 9, 9))]}, "off the image"),
        ({"divergence": "kl"}, "no search option"),
    ],
)
def test_invalid_query_argument_is_named(store, options, message):
    with pytest.raises(CbirError, match=message):
        store.query(make_tissue(), **options)


def test_refill_raises_per_file_until_the_list_is_full(empty_store, tmp_path):
    for kind in 1, 4:
        empty_store.add(
            save_image(tmp_path / f"{kind}.png", make_tissue(kind, 0, (64, 128))), tile=32
        )
    query = empty_store.prepare(make_tissue(4, 1, (32, 32)))
    assert len(empty_store.query(query, 10, per_file=3)) == 6
    assert empty_store.query(query, 10, per_file=3, refill=True) == empty_store.query(
        query, 10, per_file=5
    )
    assert len(empty_store.query(query, 100, per_file=3, refill=True)) == 16


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("aab", ("a", 2)),
        ("aab-", ("a", 2)),
        ("aabb", None),
        ("a--", None),
        ("aabc-", None),
        ("", None),
    ],
)
def test_majority_label_needs_half_of_all_hits(labels, expected):
    item = cbir.Item(1, 1, "a.png", None, 0, (0, 0, 1, 1), "image", None, None, None, None)
    hits = [replace(item, label=label.strip("-") or None) for label in labels]
    assert find_majority_label(hits) == expected


def test_items_of_another_store_are_rejected(store, tmp_path):
    other = Store(tmp_path / "other.cbir")
    other.add_image(make_tissue())
    (item,), before = other.items(), dump_contents(store)
    for call in store.remove, store.query, lambda target: store.relabel(target, label="x"):
        with pytest.raises(StaleItemError):
            call(item)
    with pytest.raises(StaleItemError):
        store.remove(other.files())
    assert dump_contents(store) == before


@pytest.mark.parametrize(
    ("call", "parameter"),
    [
        (lambda store: store.items("a.png"), "ids"),
        (lambda store: store.signatures([1.5]), "ids"),
        (lambda store: store.files(3), "containing"),
        (lambda store: store.files(limit=-1), "limit"),
        (lambda store: store.regions("a.png"), "file"),
        (lambda store: store.open(1), "item"),
        (lambda store: store.picture(store.items()), "item"),
        (lambda store: store.picture(store.items()[0], 0), "side"),
        (lambda store: store.explain(store.items()[0], 1), "hit"),
        (lambda store: store.add([], label=["a", "b"]), "label"),
        (lambda store: store.add([], executor="cluster"), "executor"),
        (lambda store: store.add([], labels={"a.png": "x"}), "labels"),
        (lambda store: store.add_regions(make_tissue(), [], organ=np.ones((64, 64))), "organ"),
        (lambda store: store.recalibrate(store.files(), "0.5"), "mpp"),
        (lambda store: store.rebuild(parameters=[1]), "parameters"),
        (lambda store: store.rebuild(executor=3), "executor"),
        (lambda store: store.rebuild(np.ones(2)), "method"),
        (lambda store: store.merge(store), "others"),
        (lambda store: store.check(progress=True), "progress"),
        (lambda store: cbir.vote(["a"]), "hits"),
    ],
)
def test_argument_of_wrong_type_is_named(empty_store, call, parameter):
    empty_store.add_image(make_tissue())
    with pytest.raises(ArgumentError, match=parameter):
        call(empty_store)
