"""Any sequence of operations gives the contents that a dictionary model predicts."""

import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from synthetic_archives import make_tissue, save_image, summarize_hits

from napari_runlength_cbir import Annotation, Region, Store
from napari_runlength_cbir.store import metric, snapshot

IMAGES = [make_tissue(seed % 5, seed) for seed in range(6)]
NAMES = st.sampled_from(["a.png", "b.png", "c.png", "d.png"])
LABELS = st.sampled_from(["x", "y", "007"])


class StoreStateMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.temporary_directory = tempfile.TemporaryDirectory()
        self.directory = Path(self.temporary_directory.name)
        self.store, self.reader = Store(self.directory / "s"), Store(self.directory / "s")
        self.model, self.version = {}, 0

    def teardown(self):
        self.temporary_directory.cleanup()

    def draw_name(self, data):
        return data.draw(st.sampled_from(sorted(self.model)))

    @rule(name=NAMES, image_index=st.integers(0, 5), label=st.none() | LABELS)
    def write_and_add(self, name, image_index, label):
        # Trailing bytes make each version unique, because identity follows content.
        self.version += 1
        path = save_image(self.directory / name, IMAGES[image_index])
        path.write_bytes(path.read_bytes() + bytes(self.version))
        assert self.store.add(path, label=label).added
        file = self.model.setdefault(name, {"label": None, "regions": {}})
        file.update(image_index=image_index, label=file["label"] or label)

    @precondition(lambda self: self.model)
    @rule(data=st.data(), new_name=NAMES)
    def rename_file(self, data, new_name):
        name = self.draw_name(data)
        if not (self.directory / new_name).exists():
            path = (self.directory / name).rename(self.directory / new_name)
            assert self.store.add(path).unchanged
            self.model[new_name] = self.model.pop(name)

    @rule()
    def rebuild_store(self):
        assert len(self.store.rebuild().added) == len(self.model)

    @precondition(lambda self: self.model)
    @rule(data=st.data(), corner=st.sampled_from([0, 16]), label=LABELS)
    def add_region(self, data, corner, label):
        name, box = self.draw_name(data), (corner, corner, 40, 40)
        self.store.add_regions(self.directory / name, [Annotation(Region.from_box(box), label)])
        self.model[name]["regions"][box] = label

    @precondition(lambda self: self.model)
    @rule(data=st.data(), label=LABELS | st.just(""))
    def relabel_file(self, data, label):
        name = self.draw_name(data)
        self.store.relabel(self.directory / name, label=label)
        self.model[name]["label"] = label or None

    @precondition(lambda self: self.model)
    @rule(data=st.data())
    def remove_file(self, data):
        name = self.draw_name(data)
        assert self.store.remove(self.directory / name) == 1 + len(self.model.pop(name)["regions"])

    @rule()
    def reopen_store(self):
        self.store = Store(self.store.path)

    @invariant()
    def check_against_model(self):
        expected = {
            (name, box, label)
            for name, file in self.model.items()
            for box, label in [((0, 0, 64, 64), file["label"]), *file["regions"].items()]
        }
        hits = self.reader.query(IMAGES[0], None)
        assert len(hits) == len(self.store) == len(expected)
        assert {(hit.name, hit.box, hit.label) for hit in hits} == expected
        assert summarize_hits(hits) == summarize_hits(Store(self.store.path).query(IMAGES[0], None))
        for hit in hits:
            y, x, height, width = hit.box
            pixels = IMAGES[self.model[hit.name]["image_index"]][y : y + height, x : x + width]
            stored = self.store.signatures([hit.id])
            assert np.array_equal(stored, self.store.prepare(pixels).signatures)
        assert not any(self.store.check().values())


def run_state_machine():
    StoreStateMachine.TestCase.settings = settings(max_examples=12, stateful_step_count=12)
    StoreStateMachine.TestCase().runTest()


def test_store_that_refits_after_every_change():
    run_state_machine()


def test_store_that_refits_only_when_it_doubles():
    with patch.object(metric, "MAX_FIT_ITEMS", 2), patch.object(snapshot, "MAX_FIT_ITEMS", 2):
        run_state_machine()
