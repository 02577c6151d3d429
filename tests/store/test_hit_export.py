import csv

import numpy as np
import pytest
from synthetic_textures import generate_block_texture

import napari_runlength_cbir as cbir


@pytest.fixture
def store(tmp_path):
    with cbir.Store(tmp_path / "a.cbir") as opened:
        for size in 2, 4, 8:
            region = cbir.Annotation(cbir.Region.from_box((0, 0, 64, 64)), f"={size}")
            opened.add_regions(generate_block_texture(size, (64, 64)), [region])
        yield opened


def export_rows(path, *arguments, **options):
    cbir.export_hits(path, *arguments, overwrite=True, **options)
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_hits_may_be_an_iterator_or_one_hit(store, tmp_path):
    hits, path = store.query(generate_block_texture(4, (64, 64))), tmp_path / "hits.csv"
    rows = export_rows(path, iter(hits), store, top=np.int64(3), relevant=[hits[0]])
    assert [(row["rank"], int(row["id"])) for row in rows] == [
        (str(rank), hit.id) for rank, hit in enumerate(hits, 1)
    ]
    assert len(rows) == 3 and rows[0]["label"] == "'=4"
    assert (rows[2]["search_top"], rows[2]["search_relevant"]) == ("3", f"[{hits[0].id}]")
    assert len(export_rows(path, hits[0], store)) == 1


def test_invalid_arguments_name_the_parameter(store, tmp_path):
    path = tmp_path / "hits.csv"
    for name, arguments in {
        "path": (7, [], store),
        "hits": (path, [1], store),
        "store": (path, [], store.path),
    }.items():
        with pytest.raises(cbir.CbirError, match=f"{name} must be"):
            cbir.export_hits(*arguments)
    assert not path.exists()
