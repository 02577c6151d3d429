"""A corrected tissue mask selects the tiles, and outlives every kind of reindexing."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from synthetic_slides import make_tissue, write_slide

import napari_runlength_cbir as cbir
from napari_runlength_cbir.annotations.database import AnnotationDatabase
from napari_runlength_cbir.annotations.image_id import ImageId
from napari_runlength_cbir.annotations.last_database import write_last_database_path
from napari_runlength_cbir.annotations.tissue_corrections import write_tissue_correction

PIXELS = make_tissue()
DIAGONAL = np.eye(2, dtype=bool)
DIAGONAL_ORIGINS = [(0, 0), (256, 256)]


@pytest.fixture
def slide(tmp_path):
    (tmp_path / "slides").mkdir()
    return write_slide(tmp_path / "slides" / "a.svs", PIXELS)


def list_origins(store):
    return [item.box[:2] for item in store.items()]


def correct_mask(image, mask, path=None):
    write_tissue_correction(database := AnnotationDatabase(path), ImageId.from_image(image), mask)
    return database


def test_explicit_mask_survives_rebuild_recalibrate_and_merge(empty_store, slide, tmp_path):
    empty_store.add(slide)
    masked = cbir.open_image(slide).replace(tissue_mask=DIAGONAL)
    assert empty_store.add_image(masked).added
    assert empty_store.add_image(masked).unchanged
    empty_store.rebuild(tile=0)
    empty_store.rebuild(tile=128)
    empty_store.recalibrate(slide, 0.501)
    assert list_origins(empty_store) == DIAGONAL_ORIGINS
    with cbir.Store(tmp_path / "merged.cbir") as merged:
        merged.merge(empty_store.path)
        merged.rebuild()
        assert list_origins(merged) == DIAGONAL_ORIGINS
        assert not merged.check()["damage"]


def test_viewer_correction_reaches_add_and_rebuild(empty_store, slide):
    correct_mask(slide, DIAGONAL)
    empty_store.add(slide.parent)
    assert list_origins(empty_store) == DIAGONAL_ORIGINS
    assert empty_store.add(slide).unchanged
    correct_mask(slide, ~DIAGONAL)
    assert empty_store.add(slide.parent).unchanged
    assert empty_store.add(slide).added
    assert list_origins(empty_store) == [(0, 256), (256, 0)]
    correct_mask(slide, None)
    empty_store.rebuild()
    assert len(empty_store) == 4


def test_correction_of_unsaved_image_comes_from_named_database(empty_store, tmp_path):
    levels = cbir.ImageSource.from_array(np.tile(PIXELS, (5, 1, 1)), mpp=1)
    mask = np.zeros((20, 4), bool)
    mask[3, 1] = True
    empty_store.add_image(levels)
    empty_store.add_image(levels, annotations=correct_mask(levels, mask, tmp_path / "a.sqlite"))
    assert list_origins(empty_store) == [(384, 128)]


def test_changed_file_drops_its_mask(empty_store, slide):
    empty_store.add_image(cbir.open_image(slide).replace(tissue_mask=DIAGONAL))
    empty_store.add(write_slide(slide, PIXELS[::-1]))
    empty_store.rebuild()
    assert len(empty_store) == 4


def test_missing_viewer_database_is_reported_and_stored_mask_applies(empty_store, slide, tmp_path):
    empty_store.add(slide, annotations=correct_mask(slide, DIAGONAL, tmp_path / "a.sqlite"))
    write_last_database_path(tmp_path / "absent.sqlite")
    assert "absent.sqlite was not found" in empty_store.rebuild().notes[0]
    assert list_origins(empty_store) == DIAGONAL_ORIGINS


def test_check_reports_damaged_mask(empty_store, slide):
    empty_store.add_image(cbir.open_image(slide).replace(tissue_mask=DIAGONAL))
    with closing(sqlite3.connect(empty_store.path)) as db, db:
        db.execute("UPDATE tissue_masks SET tissue = '{}'")
    assert empty_store.check()["damage"] == [f"A row of tissue_masks for {slide} is damaged."]
    empty_store.remove(slide)
    empty_store.add(slide)
    assert not empty_store.check()["damage"]
