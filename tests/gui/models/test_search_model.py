"""`SearchModel`: options, feedback, undo and the suggested label."""

import csv
import json
import threading
from dataclasses import replace

import numpy as np
import pytest
from gui_driver import make_texture

import napari_runlength_cbir as cbir
from napari_runlength_cbir.gui.formatting import format_caption
from napari_runlength_cbir.gui.models import search
from napari_runlength_cbir.gui.models.explanation import compute_explanation
from napari_runlength_cbir.gui.models.search_request import (
    EXCLUDE_CASE,
    EXCLUDE_IMAGE,
    SearchOptions,
)
from napari_runlength_cbir.gui.models.store_handle import EMPTY_STORE_MESSAGE, StoreHandle

QUERY = make_texture(50, (96, 96), 2)
DEFAULTS = SearchOptions()


@pytest.fixture
def store(labelled_directory):
    with cbir.Store() as store:
        store.add(labelled_directory / "images", labelled_directory / "labels.csv")
        yield store


@pytest.fixture
def model(store_model, runner):
    return search.SearchModel(store_model, runner)


@pytest.fixture
def run_search(loop, model, create_plane):
    def run_search(image):
        model.start_search(create_plane(image), DEFAULTS)
        loop.run_until_idle()
        return model.result

    return run_search


def test_marks_are_learned_exported_and_undone(loop, store, model, run_search, tmp_path):
    first = run_search(QUERY).hits
    assert first == store.query(QUERY) and not model.can_undo
    for index, relevant in [(0, True), (1, False), (7, False), (5, True), (5, True)]:
        model.toggle_mark(index, relevant)
    marks = {first[0]: True, first[1]: False, first[7]: False}
    assert model.result.marks == marks
    model.repeat_search(DEFAULTS)
    loop.run_until_idle()
    expected = store.query(QUERY, relevant=first[:1], irrelevant=[first[1], first[7]])
    assert model.result.hits == expected

    model.result.write_csv(path := tmp_path / "hits.csv")
    with path.open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["path"] for row in rows] == [str(hit.path) for hit in expected]
    assert json.loads(rows[0]["search_irrelevant"]) == [first[1].id, first[7].id]

    model.undo_step()
    assert (model.result.hits, model.result.marks) == (first, marks)
    model.undo_step()
    assert model.result.marks == marks | {first[5]: True}


def test_options_match_the_library_query(loop, store, labelled_directory, model, run_search):
    def repeat_search(**options):
        model.repeat_search(SearchOptions(**options))
        loop.run_until_idle()
        return model.result.hits

    path = labelled_directory / "images" / "fine" / "00.png"
    best = run_search(path).hits[0]
    assert (best.path, best.distance) == (path, 0)
    assert repeat_search(leave_out=EXCLUDE_IMAGE) == store.query(path, exclude_path=path)
    expected = store.query(path, 5, exclude_case="case 0", ranking="labels")
    assert repeat_search(leave_out=EXCLUDE_CASE, ranking="labels", top=5) == expected
    assert not repeat_search(label="absent") and "No hits" in model.result.format_summary()


def test_few_labelled_hits_suggest_no_label(labelled_directory, run_search):
    with cbir.Store() as store:
        store.add(labelled_directory / "images")
        store.relabel(store.files("00.png"), label="carcinoma")
    summary = run_search(QUERY).format_summary()
    assert summary == "Too mixed to suggest a label: unlabelled (9), carcinoma (1)."


def test_tie_suggests_no_label_and_query_has_no_vote(store, labelled_directory, run_search):
    store.remove([file for file in store.files() if file.name > "02.png"])
    summary = run_search(labelled_directory / "images" / "fine" / "00.png").format_summary()
    assert summary == "Too mixed to suggest a label: fine (1), coarse (1)."


def test_empty_store_is_reported_and_not_created(runner, run_search, user_directory):
    assert run_search(QUERY) is None and runner.status == EMPTY_STORE_MESSAGE
    assert not list(user_directory.iterdir())


def test_new_search_supersedes_running_one(loop, store, model, create_plane, monkeypatch):
    started, resume, run_search = threading.Event(), threading.Event(), search.run_search

    def run_blocked_search(*arguments):
        started.set()
        resume.wait()
        return run_search(*arguments)

    monkeypatch.setattr(search, "run_search", run_blocked_search)
    model.start_search(create_plane(QUERY), DEFAULTS)
    started.wait()
    model.start_search(create_plane(pixels := make_texture(52, (96, 96), 12)), DEFAULTS)
    resume.set()
    loop.run_until_idle()
    assert model.result.hits == store.query(pixels) and not model.can_undo


def test_rebuilding_or_switching_the_store_clears_the_hits(
    loop, store, store_model, model, run_search, tmp_path
):
    run_search(QUERY)
    store.relabel(store.files("00.png"), label="other")
    store_model.refresh_summary()
    loop.run_until_idle()
    assert model.result
    store.rebuild("histogram")
    store_model.refresh_summary()
    loop.run_until_idle()
    assert model.result is None
    assert run_search(QUERY).hits == store.query(QUERY)
    model.toggle_mark(0, True)
    store_model.use_store(StoreHandle(tmp_path / "other.cbir"))
    assert model.result is None and not model.can_undo


def test_explanation_matches_the_library(store, run_search):
    result = run_search(QUERY)
    hit, explanation = result.hits[8], compute_explanation(result, 8)
    assert explanation.distance_fractions == store.explain(store.prepare(QUERY), hit)
    for sample, pixels in ((explanation.query, QUERY), (explanation.hit, store.picture(hit))):
        expected = cbir.run_lengths(cbir.quantize(pixels).codes)
        np.testing.assert_array_equal(sample.curves.counts, expected)
    hit.path.unlink()
    assert "thumbnail" in compute_explanation(result, 8).format_summary()


def test_caption_names_its_values(store):
    hit = replace(store.query(QUERY)[0], distance=0.25, name="a.png", label="two\nlines")
    expected = ["3. two lines", "Distance 0.250", "Case 007"]
    assert format_caption(3, replace(hit, case="007")) == expected
    assert format_caption(3, replace(hit, case="case 7"))[2] == "case 7"
    assert format_caption(1, replace(hit, case=None, label=None))[::2] == ["1. Unlabelled", "a.png"]
