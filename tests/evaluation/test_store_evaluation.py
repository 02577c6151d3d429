"""Retrieval scores against those computed from `Store.query` and scikit-learn."""

import csv
import json
from threading import Event

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

import napari_runlength_cbir as cbir
from napari_runlength_cbir.errors import CancelledError
from napari_runlength_cbir.evaluation import candidate_methods
from napari_runlength_cbir.evaluation.dataset import EvaluationDataset


def get_precision(evaluation, index=0):
    return evaluation.results[index].overall["precision"]


def compute_search_precisions(store, top, map_label=lambda label: label, **options):
    """Return tiles_per_file item's precision, from `Store.query`."""
    return [
        np.mean([map_label(hit.label) == map_label(item.label) for hit in hits])
        for item in store.items()
        for hits in [store.query(item, top, exclude_case=item.case, **options)]
    ]


@pytest.mark.parametrize("method", ["zheng", "multiscale"])
def test_scores_equal_those_of_store_query(make_store, method):
    store = make_store(method)
    result = cbir.evaluate(store, 5).results[0]
    assert 0.4 < result.overall["precision"] < 0.99
    assert result.overall["precision"] == pytest.approx(
        np.mean(compute_search_precisions(store, 5))
    )
    for label, summary in result.classes.items():
        items = [item for item in store.items() if item.label == label]
        rankings = [store.query(item, None, exclude_case=item.case) for item in items]
        relevant = np.array([[hit.label == label for hit in hits] for hits in rankings])
        average_precisions = [
            average_precision_score(row, -np.arange(len(row))) for row in relevant
        ]
        rank_at_20 = -(-relevant[0].sum() // 5)
        precisions_at_20 = [
            rank_at_20 / (np.flatnonzero(row)[rank_at_20 - 1] + 1) for row in relevant
        ]
        top_labels = [hit.label for hits in rankings for hit in hits[:5]]
        assert summary["items"] == summary["queries"] == len(items)
        assert summary["precision"] == pytest.approx(relevant[:, :5].mean())
        assert summary["recall"] == pytest.approx(relevant[:, :5].sum() / relevant.sum())
        assert summary["max_recall"] == pytest.approx(5 / (len(items) - 3))
        assert summary["chance"] == pytest.approx((len(items) - 3) / (len(store) - 3))
        assert summary["map"] == pytest.approx(np.mean(average_precisions), abs=1e-3)
        assert summary["precision_at_20_recall"] == pytest.approx(np.mean(precisions_at_20))
        assert summary["hits"] == pytest.approx(
            [top_labels.count(name) / len(items) for name in "abc"]
        )


def test_leave_out_unit_sets_the_chance_level(store, make_store):
    def compute_chance(store, **options):
        return cbir.evaluate(store, **options).results[0].classes["a"]["chance"]

    assert compute_chance(store) == pytest.approx(15 / 42)
    assert compute_chance(store, leave_out="file") == pytest.approx(17 / 44)
    tiled = cbir.Store(make_store(cases=False).path.with_name("tiled.cbir"), "histogram")
    tiled.add(tiled.path.parent, labels=tiled.path.with_name("labels.csv"), tile=32)
    tiles_per_file = len(tiled) // 45
    assert tiles_per_file > 1
    assert compute_chance(tiled) == pytest.approx(17 / 44)
    assert compute_chance(tiled, leave_out="item") == pytest.approx(
        (18 * tiles_per_file - 1) / (45 * tiles_per_file - 1)
    )
    assert "without a case" in cbir.evaluate(tiled).notes[0]


def test_merged_labels_count_as_one(store):
    merged = cbir.evaluate(store, merge={"fine": ["a", "b"]})
    assert merged.results[0].labels == ("c", "fine")
    assert get_precision(merged) == pytest.approx(
        np.mean(compute_search_precisions(store, 10, lambda x: x == "c"))
    )


def test_unlabelled_items_and_single_case_labels_are_reported(make_store):
    store = make_store(counts={"a": 9, "b": 3, "c": 3})
    store.relabel([item for item in store.items() if item.label == "c"], label="")
    report = json.loads(json.dumps(cbir.evaluate(store).to_dict(), allow_nan=False))
    single_case_summary = report["results"][0]["classes"]["b"]
    assert report["labels"] == ["a", "b"] and report["results"][0]["items"] == 12
    assert (
        single_case_summary["precision"],
        single_case_summary["recall"],
        single_case_summary["map"],
    ) == (0, None, None)
    assert "no label: 3" in report["notes"][0] and "own case: 3" in report["notes"][1]


def test_cross_validation_equals_stores_without_each_fold(store, tmp_path):
    result = cbir.evaluate(store, 5, rankings="labels").results[0]
    dataset = EvaluationDataset.from_catalog(store.get_catalog(), "case", {})
    items = store.items(dataset.ids)
    assert (
        len({(item.case, fold) for item, fold in zip(items, dataset.fold_indices, strict=True)})
        == 15
    )
    expected = {}
    for fold in range(5):
        query_items = store.items(dataset.ids[dataset.fold_indices == fold])
        with cbir.Store(tmp_path / f"{fold}.cbir", "zheng") as training_store:
            paths = [item.path for item in items if item not in query_items]
            training_store.add(paths, labels=store.path.with_name("labels.csv"))
            for item in query_items:
                hits = training_store.query(item.path, 5, ranking="labels")
                expected[item.id] = np.mean([hit.label == item.label for hit in hits])
    assert result.scores.precision.tolist() == [expected[i] for i in result.query_ids]


def test_arbitrary_labels_do_not_leak_across_folds(make_store):
    store = make_store(counts={"a": 60})
    for item in store.items():
        store.relabel(item, label="xy"[int(item.case[2:]) % 2])
    assert (
        np.mean(compute_search_precisions(store, 5, ranking="labels")) > 0.9
    )  # the score if labels leaked
    assert get_precision(cbir.evaluate(store, 5, rankings="labels")) < 0.65


def test_recomputed_methods_equal_their_own_stores(store, make_store):
    revision, variant = store.revision, ("zheng", {"divergence": "symmetric"})
    evaluation = cbir.evaluate(store, methods=["histogram", "multiscale", variant])
    assert get_precision(evaluation, 0) == get_precision(cbir.evaluate(make_store("histogram")))
    assert get_precision(evaluation, 1) == get_precision(cbir.evaluate(make_store("multiscale")))
    assert get_precision(evaluation, 2) == pytest.approx(
        np.mean(compute_search_precisions(store, 10, **variant[1]))
    )
    assert store.revision == revision


def test_methods_are_compared_on_the_same_readable_items(make_store, monkeypatch):
    store = make_store()
    store.items()[0].path.unlink()
    evaluation = cbir.evaluate(store, methods=["zheng", "histogram"])
    assert [result.overall["items"] for result in evaluation.results] == [44, 44]
    assert "missing" in evaluation.notes[0]
    assert cbir.evaluate(store).results[0].overall["items"] == 45

    monkeypatch.setattr(candidate_methods, "MAX_RECOMPUTED_ITEMS", 20)
    assert "20 of 45" in cbir.evaluate(store, methods=["zheng", "histogram"]).notes[0]
    for item in store.items()[1:]:
        item.path.unlink()
    with pytest.raises(cbir.CbirError, match="needs the images"):
        cbir.evaluate(store, methods="histogram")


def test_sampled_queries_are_weighted_by_label_size(store):
    exhaustive, sampled = (cbir.evaluate(store, queries=n).results[0] for n in (None, 12))
    assert [summary["queries"] for summary in sampled.classes.values()] == [4, 4, 4]
    by_id = dict(zip(exhaustive.query_ids, exhaustive.scores.precision, strict=True))
    assert sampled.scores.precision.tolist() == [by_id[i] for i in sampled.query_ids]
    by_label = [summary["precision"] for summary in sampled.classes.values()]
    assert sampled.overall["precision"] == pytest.approx(np.average(by_label, weights=[18, 15, 12]))
    assert sampled.overall["chance"] == pytest.approx(exhaustive.overall["chance"])


def test_simulated_feedback_equals_store_query(store):
    report = cbir.evaluate(store, 4, rounds=2, feedback=["rocchio"]).feedback
    pages = []
    for item in store.items():
        judged = []
        for _ in range(3):
            relevant = [hit for hit in judged if hit.label == item.label]
            irrelevant = [hit for hit in judged if hit.label != item.label]
            options = {"relevant": relevant, "irrelevant": irrelevant, "feedback": "rocchio"}
            judged += store.query(item, 4, exclude_case=item.case, **options)
        pages.append([hit.label == item.label for hit in judged])
    assert report["rocchio"] == pytest.approx(np.reshape(pages, (-1, 3, 4)).mean(axis=(0, 2)))
    assert np.mean(report["none"]) == pytest.approx(np.mean(compute_search_precisions(store, 12)))
    assert len(cbir.evaluate(store, 30, rounds=5, feedback="mars").feedback["mars"]) == 2


def test_assert_store_has_region_and_feature_tables(make_store, store):
    regions = make_store("assert", masks=True)
    evaluation = cbir.evaluate(regions)
    names = ["region", "global", "region (selected)", "global (selected)"]
    assert [(r.name, r.top) for r in evaluation.region_results] == [(name, 4) for name in names]

    items = regions.items()
    values = regions.signatures([item.id for item in items]).astype(float)
    values = values[:, regions.layout.blocks["global"]]
    values = values[:, values.std(axis=0) > 1e-6 * np.abs(values).max(axis=0)]
    values /= values.std(axis=0)
    relevant = []
    for item, row in zip(items, values, strict=True):
        order = np.argsort(np.linalg.norm(values - row, axis=1))
        hits = [items[i] for i in order if items[i].case != item.case][:4]
        relevant.append(sum(hit.label == item.label for hit in hits))
    tables = {table.title: table for table in evaluation.tables()}
    cell = f"{np.mean(relevant):.2f} ± {np.std(relevant):.2f} ({np.mean(relevant) / 4:.1%})"
    assert tables["Region against global features"].rows[-1][3] == cell
    assert {row[0] for row in tables["Features that matter"].rows} == set("abc")
    assert not cbir.evaluate(store).region_results


def test_csv_contains_scores_and_no_formula(make_store, tmp_path):
    evaluation = cbir.evaluate(make_store(names={"a": "=1+1"}))
    evaluation.to_csv(path := tmp_path / "scores.csv")
    with path.open(encoding="utf-8-sig", newline="") as table:
        rows = list(csv.DictReader(table))
    assert [row["label"] for row in rows] == ["", "'=1+1", "b", "c"]
    assert float(rows[0]["precision"]) == get_precision(evaluation)
    assert float(rows[2]["hits: b"]) == pytest.approx(10 * float(rows[2]["precision"]))
    with pytest.raises(cbir.CbirError, match="exists"):
        evaluation.to_csv(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top": 0}, "top must be"),
        ({"queries": 1.5}, "queries must be"),
        ({"rounds": -1}, "rounds must be"),
        ({"feedback": "mars"}, "rounds must be"),
        ({"rounds": 1, "feedback": "luck"}, "no feedback method"),
        ({"rankings": "best"}, "no ranking"),
        ({"methods": "best"}, "no method"),
        ({"methods": [("zheng", {"k": 1})]}, "k must be"),
        ({"methods": ("zheng", {"k": 1})}, "k must be"),
        ({"methods": [("zheng", 8)]}, "methods takes"),
        ({"methods": {"zheng": {"k": 8}}}, "methods takes"),
        ({"merge": ["a", "b"]}, "merge must be"),
        ({"merge": {"x": 3}}, "labels in merge"),
        ({"rankings": 3}, "rankings must be"),
        ({"leave_out": ["case"]}, "no unit"),
        ({"progress": True}, "progress must be"),
        ({"stop": True}, "stop must be"),
        ({"leave_out": "slide"}, "no unit"),
        ({"merge": {"x": ["z"]}}, "no label 'z'"),
        ({"merge": {"x": "a", "y": "a"}}, "two others"),
    ],
)
def test_invalid_argument_is_named(store, options, message):
    with pytest.raises(cbir.CbirError, match=message):
        cbir.evaluate(store, **options)


def test_unscorable_store_names_the_cause(make_store, tmp_path):
    with pytest.raises(cbir.CbirError, match="empty"):
        cbir.evaluate(cbir.Store(tmp_path / "empty.cbir"))
    with pytest.raises(cbir.CbirError, match="nothing to find"):
        cbir.evaluate(make_store(counts={"a": 3}))
    with pytest.raises(cbir.CbirError, match="cannot be fitted without"):
        cbir.evaluate(make_store(counts={"a": 6, "b": 3}), rankings="labels")


def test_stop_event_cancels_evaluation(store):
    stop, completed_counts = Event(), []

    def set_stop(completed, total, description):
        completed_counts.append(completed)
        stop.set()

    with pytest.raises(CancelledError):
        cbir.evaluate(store, progress=set_stop, stop=stop)
    assert 0 < len(completed_counts) < len(store)
