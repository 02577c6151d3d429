"""`EvaluationModel`: its status for an empty, changed or replaced store."""

import napari_runlength_cbir as cbir
from napari_runlength_cbir.gui.models.evaluation import (
    STALE_MESSAGE,
    START_MESSAGE,
    EvaluationModel,
    EvaluationOptions,
)
from napari_runlength_cbir.gui.models.store_handle import EMPTY_STORE_MESSAGE, StoreHandle


def test_status_follows_the_store(loop, runner, store_model, labelled_directory):
    def run_evaluation():
        model.run_evaluation(EvaluationOptions(top=3))
        loop.run_until_idle()
        return runner.status

    model = EvaluationModel(store_model, runner)
    assert runner.status == START_MESSAGE
    assert run_evaluation() == EMPTY_STORE_MESSAGE
    with cbir.Store(method="histogram") as store:
        store.add(labelled_directory / "images", labelled_directory / "labels.csv")
        assert "of the hits are right" in run_evaluation()
        store.relabel(store.items(), label="")
    store_model.poll_summary()
    loop.run_until_idle()
    assert runner.status == STALE_MESSAGE
    assert "needs labels" in run_evaluation()

    model.merge_labels(["b", "c"])
    model.merge_labels(["b + c", "a"])
    assert model.merged_labels == {"a + b + c": ["a", "b", "c"]}
    model.run_evaluation(EvaluationOptions())
    store_model.use_store(StoreHandle(store.path))
    loop.run_until_idle()
    assert (runner.status, model.evaluation, model.merged_labels) == (START_MESSAGE, None, {})
