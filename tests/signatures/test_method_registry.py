"""Adding a signature method, as docs/architecture.md describes."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import napari_runlength_cbir as cbir
from napari_runlength_cbir.signatures.method import Method
from napari_runlength_cbir.signatures.methods import METHODS


def test_registered_method_is_used_by_signature_and_store(monkeypatch, tmp_path):
    method = Method(
        version=1,
        sign=lambda sample: np.float32([sample.pixels.mean(), sample.pixels.std()]),
        features=lambda kind: ["tone/mean", "tone/deviation"],
        distance="standardized",
    )
    module = SimpleNamespace(METHOD=method)
    monkeypatch.setitem(sys.modules, "napari_runlength_cbir.signatures.tone", module)
    monkeypatch.setitem(METHODS, "tone", "tone")
    dark, light, query = (np.full((64, 64), value, np.uint8) for value in (20, 200, 180))
    assert cbir.signature(query, method="tone") == pytest.approx([180, 0])
    with cbir.Store(tmp_path / "store.cbir", "tone") as store:
        store.add_image(dark, label="dark")
        store.add_image(light, label="light")
        assert [hit.label for hit in store.query(query)] == ["light", "dark"]
