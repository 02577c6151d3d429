import csv
import json

import numpy as np
import pytest
from PIL import Image
from synthetic_textures import compute_iou, generate_block_texture, generate_texture_mosaic

import napari_runlength_cbir as cbir
from napari_runlength_cbir.segmentation.label_suggestion import _merge_blocks

IMAGE, TRUTH = generate_texture_mosaic([[2, 2, 8, 8, 0], [8, 2, 8, 2, 0], [2, 8, 8, 2, 0]])


def annotate_box(label, *box):
    return cbir.Annotation(cbir.Region.from_box(box), label)


def create_store(path, method=None, **options):
    store = cbir.Store(path / "store.cbir", method)
    for seed in range(8):
        size, label = [(2, "fine"), (8, "=coarse")][seed % 2]
        store.add_image(generate_block_texture(size, (64, 64), 100 + seed), label=label, **options)
    return store


REGIONS = [annotate_box("fine", 20, 20, 90, 200), annotate_box("coarse", 20, 280, 90, 200)]


def test_one_region_of_each_label_labels_all_tissue_of_an_unsaved_image(tmp_path):
    shown = []
    with cbir.Store(tmp_path / "store.cbir") as store:
        store.add_regions(IMAGE, REGIONS)
        result = cbir.suggest_labels(store, IMAGE, view=(0, 0, 100, 100), show=shown.append)
    labels = result.resample_labels()
    assert result.names == ("coarse", "fine")
    assert compute_iou(labels == 2, TRUTH == 2) > 0.85
    assert compute_iou(labels == 1, TRUTH == 8) > 0.85
    assert labels[:, :500].all() and not labels[:, 550:].any()
    assert {annotation.label for annotation in result.annotations()} == {"coarse", "fine"}
    assert 0 < shown[0].done < 1 and shown[0].resample_labels()[:100, :100].all()


@pytest.mark.parametrize("is_whole_image", [False, True])
def test_pixels_of_other_files_are_used_while_they_exist(tmp_path, is_whole_image):
    paths = [tmp_path / f"{index}.png" for index in range(4 if is_whole_image else 1)]
    with cbir.Store(tmp_path / "store.cbir") as store:
        for index, path in enumerate(paths):
            if is_whole_image:
                size, label = [(2, "fine"), (8, "coarse")][index % 2]
                Image.fromarray(generate_block_texture(size, (128, 128), index)).save(path)
                store.add(path, label=label)
            else:
                Image.fromarray(generate_texture_mosaic([[2, 2, 8, 8]], seed=50)[0]).save(path)
                store.add_regions(path, REGIONS)
        by_pixel = cbir.suggest_labels(store, IMAGE)
        for path in paths:
            path.unlink()
        by_window = cbir.suggest_labels(store, IMAGE)
    assert by_pixel.step < by_window.step
    assert compute_iou(by_pixel.resample_labels() == 2, TRUTH == 2) > 0.8
    assert compute_iou(by_window.resample_labels() == 2, TRUTH == 2) > 0.5


def test_unknown_tissue_stays_blank_without_the_stored_images(tmp_path):
    image = IMAGE.copy()
    image[256:, 128:384] = np.where(np.arange(256)[:, None] % 6 < 3, (30, 160, 40), (20, 60, 20))
    with cbir.Store(tmp_path / "store.cbir") as store:
        store.add_regions(IMAGE, REGIONS)
        result = cbir.suggest_labels(store, image)
    labels = result.resample_labels()
    assert result.window == 64
    assert (labels[:256][TRUTH[:256] == 2] == 2).mean() > 0.6
    assert (labels[:256][TRUTH[:256] == 8] == 1).mean() > 0.6
    assert not labels[300:, 170:340].any() and not labels[:, 550:].any()


@pytest.mark.parametrize("method", ["multiscale", "zheng"])
def test_labels_come_from_other_images(tmp_path, method):
    with create_store(tmp_path, method) as store:
        labels = cbir.suggest_labels(store, IMAGE).resample_labels()
    assert (
        compute_iou(labels == 1, TRUTH == 8) > 0.55 and compute_iou(labels == 2, TRUTH == 2) > 0.55
    )
    assert (labels[TRUTH == 2] == 1).mean() < 0.1


def test_tissue_that_has_two_labels_stays_blank(tmp_path):
    with create_store(tmp_path) as store:
        for seed in (0, 2, 4, 6):
            store.add_image(generate_block_texture(2, (64, 64), 200 + seed), label="also fine")
        labels = cbir.suggest_labels(store, IMAGE).resample_labels()
    assert (labels[TRUTH == 2] == 0).mean() > 0.5 and (labels[TRUTH == 8] == 1).mean() > 0.55


def test_image_is_resampled_to_the_store_resolution(tmp_path):
    doubled = IMAGE.repeat(2, 0).repeat(2, 1)
    with create_store(tmp_path, mpp=1) as store:
        with pytest.raises(cbir.CbirError, match="no pixel size"):
            cbir.suggest_labels(store, doubled)
        labels = cbir.suggest_labels(store, doubled, mpp=0.5).resample_labels(2)
    assert compute_iou(labels == 2, TRUTH == 2) > 0.55


def test_errors_name_the_cause(tmp_path):
    with cbir.Store(tmp_path / "one.cbir") as store:
        with pytest.raises(cbir.CbirError, match=r"at least 2 labels .* has 0"):
            cbir.suggest_labels(store, IMAGE)
        store.add_image(IMAGE, label="only")
        with pytest.raises(cbir.CbirError, match="has 1"):
            cbir.suggest_labels(store, IMAGE)
    with create_store(tmp_path) as store:
        with pytest.raises(cbir.CbirError, match="no tissue"):
            cbir.suggest_labels(store, np.full((300, 300, 3), 242, np.uint8))
        with pytest.raises(cbir.CbirError, match="separate store"):
            cbir.suggest_labels(store, IMAGE[..., 0])


def test_hits_are_exported_with_their_settings(tmp_path):
    with create_store(tmp_path) as store:
        first = store.query(generate_block_texture(8, (64, 64)), top=2)
        hits = store.query(generate_block_texture(8, (64, 64)), top=3, relevant=first)
        cbir.export_hits(path := tmp_path / "hits.csv", hits, store, top=3, relevant=first)
        with pytest.raises(cbir.CbirError, match="exists"):
            cbir.export_hits(path, hits, store)
    rows = list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))
    assert [(row["rank"], float(row["distance"])) for row in rows] == [
        (str(rank), hit.distance) for rank, hit in enumerate(hits, 1)
    ]
    assert rows[0]["label"] == "'=coarse"
    for row in rows:
        assert (row["store_method"], row["search_ranking"]) == ("multiscale", "appearance")
        assert json.loads(row["search_relevant"]) == [hit.id for hit in first]


def test_adjacent_blocks_of_a_row_are_merged_up_to_a_limit():
    first_row = {(0, 10 * column, 10, 10) for column in range(18)} | {(0, 190, 10, 4)}
    assert _merge_blocks(first_row | {(10, 0, 7, 10), (10, 10, 7, 10)}) == [
        (0, 0, 10, 160),
        (0, 160, 10, 20),
        (0, 190, 10, 4),
        (10, 0, 7, 20),
    ]
