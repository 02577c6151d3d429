import csv
import gzip
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
import tifffile
from PIL import Image
from synthetic_archives import make_tissue, save_image

import napari_runlength_cbir as cbir
from napari_runlength_cbir.annotations.database import AnnotationDatabase
from napari_runlength_cbir.annotations.image_id import ImageId
from napari_runlength_cbir.annotations.last_database import write_last_database_path
from napari_runlength_cbir.archive.splits import assign_splits
from napari_runlength_cbir.archive.store import Store
from napari_runlength_cbir.errors import CbirError, OutputExistsError


def read_table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_pixels(report, relative_path):
    return np.asarray(Image.open(report.manifest.parent / relative_path))


def test_tiles_equal_their_sources_and_cases_stay_whole(labelled_store, tmp_path):
    report = labelled_store.export_dataset(tmp_path / "out", split=(6, 2, 2))
    assert (report.image_counts, report.warnings) == ({"train": 18, "validation": 6, "test": 6}, [])
    assert set(report.class_counts["test"].values()) == {2}
    rows = read_table(report.manifest)
    items = labelled_store.items([int(row["item_id"]) for row in rows])
    for row, item in zip(rows, items, strict=True):
        assert row["path"].startswith(f"{row['split']}/{item.label}/")
        np.testing.assert_array_equal(read_pixels(report, row["path"]), Image.open(item.path))
    assert len({(item.case, row["split"]) for row, item in zip(rows, items, strict=True)}) == 10


def test_duplicates_join_their_cases_for_every_seed(labelled_store, tmp_path):
    originals = [item for item in labelled_store.items() if item.case in ("c0", "c1")][:2]
    for index, item in enumerate(
        originals
    ):  # Unlabelled copies link c0 and c1 through a third case.
        copy = save_image(tmp_path / f"{index}.png", labelled_store.picture(item)[::-1])
        labelled_store.add(copy, case="bridge")
    for seed in range(3):
        report = labelled_store.export_dataset(tmp_path / str(seed), seed=seed, identifiers=True)
        rows = [row for row in read_table(report.manifest) if row["case_name"] in ("c0", "c1")]
        assert (len(rows), len({(row["split"], row["group"]) for row in rows})) == (6, 1)


def test_labels_and_patients_stay_out_of_paths(index_images, tmp_path):
    labels = ["../../up", "/absolute", "..", "CON", "a\\b:c", "Tumor", "tumor", "é" * 300, "=1+1"]
    labels.append("Patient7")
    images = {f"Patient7-{i}.png": make_tissue(1, i) for i in range(len(labels))}
    store = index_images(images, case="Patient7")
    for file, label in zip(store.files(), labels, strict=True):
        store.relabel(file, label=label)
    before, directory = set(tmp_path.rglob("*")), tmp_path / "out"
    report = store.export_dataset(directory)
    created = set(tmp_path.rglob("*")) - before
    assert all(path.is_relative_to(directory) for path in created)
    assert not any("Patient7" in path.name for path in created)
    names = {path.parent.name.casefold() for path in directory.glob("train/*/*.png")}
    assert (len(names), "con" in names) == (len(labels), False)
    rows = read_table(report.manifest)
    assert [row["label"] for row in rows] == [*labels[:-2], "'=1+1", "Patient7"]
    assert not any("Patient7" in cell for row in rows[:-1] for cell in row.values())
    assert "validation has no" in report.warnings[0]


def test_size_and_resolution_cut_a_calibrated_image(index_images, two_tissue_image, tmp_path):
    store = index_images({"a.png": two_tissue_image}, mpp=0.5, label="x")
    report = store.export_dataset(tmp_path / "out", size=32, mpp=2)
    rows = read_table(report.manifest)
    assert [(r["y"], r["x"], r["height"], r["mpp"]) for r in rows[2:]] == [
        *(("128", "0", "128", "2.0"), ("128", "128", "128", "2.0"))
    ]
    expected = two_tissue_image[128:, 128:].reshape(32, 4, 32, 4, 3).mean(axis=(1, 3))
    np.testing.assert_allclose(read_pixels(report, rows[3]["path"]), expected, atol=1)


def test_small_image_is_padded_and_region_tiles_lie_inside(
    index_images, two_tissue_image, tmp_path
):
    store = index_images({"small.png": two_tissue_image[:48, :48]}, label="small")
    mask = np.tri(256, dtype=bool)
    path = save_image(tmp_path / "large.png", two_tissue_image)
    store.add_regions(path, [cbir.Annotation(cbir.Region.from_mask(mask), "triangle")])
    report = store.export_dataset(tmp_path / "out", size=64)
    padded, *inner = read_table(report.manifest)
    expected = np.pad(two_tissue_image[:48, :48], [(8, 8), (8, 8), (0, 0)], constant_values=255)
    np.testing.assert_array_equal(read_pixels(report, padded["path"]), expected)
    assert float(padded["coverage"]) == 0.5625
    assert len(inner) == 6
    assert all(int(row["y"]) > int(row["x"]) for row in inner)


def test_16_bit_values_are_preserved(tmp_path):
    pixels = make_tissue(1, 0)[..., 0].astype(np.uint16) * 200
    tifffile.imwrite(tmp_path / "deep.tif", pixels)
    store = Store(tmp_path / "deep.cbir")
    store.add(tmp_path / "deep.tif", label="x")
    (row,) = read_table(store.export_dataset(tmp_path / "out").manifest)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out" / row["path"]), pixels)


@pytest.mark.parametrize("source", ["regions", "viewer", "directory", "mapping"])
def test_masks_align_with_their_images(index_images, two_tissue_image, tmp_path, source):
    store = index_images({"a.png": two_tissue_image[:200], "b.png": make_tissue(2, 0)})
    path, annotations = store.files()[0].path, None
    boxes = {"tumour": (10, 20, 60, 140), "stroma": (150, 140, 50, 100)}
    outlines = [cbir.Annotation(cbir.Region.from_box(box), label) for label, box in boxes.items()]
    if source == "regions":
        store.add_regions(path, outlines)
    elif source == "viewer":
        with closing(AnnotationDatabase()) as database:
            database.open_annotations(ImageId.from_image(path), (200, 256)).add_annotations(
                outlines
            )
    elif source == "directory":
        cbir.write_annotations(tmp_path / "a.geojson", outlines)
        annotations = tmp_path
    else:
        annotations = {path: outlines}
    report = store.export_dataset(tmp_path / "out", 128, masks=True, annotations=annotations)
    classes = read_table(tmp_path / "out" / "classes.csv")
    assert [(row["value"], row["label"]) for row in classes] == [("1", "stroma"), ("2", "tumour")]
    expected_mask = np.zeros((256, 256), np.uint8)
    expected_mask[10:70, 20:160], expected_mask[150:200, 140:240] = 2, 1
    expected_image = two_tissue_image.copy()
    expected_image[200:] = 255
    rows = read_table(report.manifest)
    assert len(rows) == 3
    for row in rows:
        window = np.s_[int(row["y"]) : int(row["y"]) + 128, int(row["x"]) : int(row["x"]) + 128]
        np.testing.assert_array_equal(read_pixels(report, row["mask"]), expected_mask[window])
        np.testing.assert_array_equal(read_pixels(report, row["path"]), expected_image[window])


def test_overwrite_replaces_only_an_earlier_dataset(labelled_store, tmp_path):
    directory = tmp_path / "out"
    labelled_store.export_dataset(directory)
    with pytest.raises(OutputExistsError, match="--overwrite"):
        labelled_store.export_dataset(directory)
    labelled_store.export_dataset(directory, split=(1, 0, 0), overwrite=True)
    assert len([*directory.rglob("*.png")]) == len([*directory.glob("train/*/*.png")]) == 30
    labelled_store.add(next(directory.rglob("*.png")))
    with pytest.raises(OutputExistsError, match="would delete"):
        labelled_store.export_dataset(directory, overwrite=True)
    (tmp_path / "project" / "test").mkdir(parents=True)
    with pytest.raises(OutputExistsError, match="no exported dataset"):
        labelled_store.export_dataset(tmp_path / "project", overwrite=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "size"),
        ({"split": (1, 1)}, "split"),
        ({"split": (1, -1, 1)}, "split"),
        ({"mpp": 1}, "no pixel size"),
        ({"masks": True}, "nothing to export"),
        ({"annotations": {"unknown.png": []}}, "not in the store"),
    ],
)
def test_invalid_options_write_nothing(labelled_store, tmp_path, options, message):
    with pytest.raises(CbirError, match=message):
        labelled_store.export_dataset(tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_missing_image_leaves_no_partial_dataset(index_images, tmp_path):
    store = index_images({f"{seed}.png": make_tissue(1, seed) for seed in range(2)}, label="x")
    store.files()[1].path.unlink()
    with pytest.raises(CbirError, match=r"1\.png"):
        store.export_dataset(tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_splits_are_stratified_and_reach_rare_classes():
    rng, fractions = np.random.default_rng(0), np.array([0.7, 0.15, 0.15])
    groups = [Counter(map(str, rng.integers(3, size=rng.integers(1, 30)))) for _ in range(80)]
    splits = assign_splits([*groups, *(Counter(rare=5) for _ in range(3))], fractions, seed=0)
    assert sorted(splits[80:]) == [0, 1, 2]
    for name in "012":
        counts = np.bincount(splits[:80], [group[name] for group in groups])
        np.testing.assert_allclose(counts / counts.sum(), fractions, atol=0.02)


def outline_box(label):
    return [cbir.Annotation(cbir.Region.from_box((10, 10, 40, 40)), label)]


def test_masks_come_from_the_database_that_the_viewer_used_last(index_images, tmp_path):
    store = index_images({"a.png": make_tissue(1, 0)})
    image_id, database_path = ImageId.from_image(store.files()[0].path), tmp_path / "study.sqlite"
    for path, label in [(None, "outdated"), (database_path, "current")]:
        with AnnotationDatabase(path) as database:
            database.open_annotations(image_id).add_annotations(outline_box(label))
    write_last_database_path(database_path)
    report = store.export_dataset(tmp_path / "out", 64, masks=True)
    assert list(report.class_counts["train"]) == ["current"]
    database_path.unlink()
    with pytest.raises(CbirError, match=r"study\.sqlite was not found"):
        store.export_dataset(tmp_path / "other", 64, masks=True)


def test_compressed_annotations_are_read_and_unmatched_files_reported(index_images, tmp_path):
    store = index_images({"a.png": make_tissue(1, 0)})
    (directory := tmp_path / "outlines").mkdir()
    cbir.write_annotations(directory / "misnamed.geojson", outline_box("gland"))
    with pytest.raises(CbirError, match=r"nothing to export.*misnamed\.geojson"):
        store.export_dataset(tmp_path / "out", 64, annotations=directory)
    content = (directory / "misnamed.geojson").read_bytes()
    (directory / "a.geojson.gz").write_bytes(gzip.compress(content))
    report = store.export_dataset(tmp_path / "out", 64, annotations=directory, split=(1, 0, 0))
    assert report.class_counts["train"] == {"gland": 1}
    assert ["misnamed.geojson" in warning for warning in report.warnings] == [True]
