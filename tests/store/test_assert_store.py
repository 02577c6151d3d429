"""ASSERT from files to hits, through a real store."""

import csv

import numpy as np
import pydicom
import pytest
from phantoms import (
    LESION_BOX,
    WALL_HU,
    add_scanner_noise,
    make_chest_slice,
    make_diseased_slice,
    make_ellipse_mask,
    write_slice,
)
from PIL import Image
from statsmodels.regression.linear_model import OLS
from synthetic_slides import make_tissue

import napari_runlength_cbir as cbir
from napari_runlength_cbir.evaluation.feature_importance import feature_table
from napari_runlength_cbir.search.rankings import RANKINGS
from napari_runlength_cbir.store import snapshot

DISEASES = {"reticular": "fibrosis", "small nodules": "=sarcoid", "low opacities": "emphysema"}
LESION = cbir.Region.from_box(LESION_BOX)


def read_features(store, item):
    return dict(zip(store.layout.names, store.signatures([item.id])[0], strict=True))


@pytest.fixture(scope="module")
def ct_directory(tmp_path_factory):
    """Six patients with a series of two slices each, and a table that names their masks."""
    directory = tmp_path_factory.mktemp("ct")
    Image.fromarray(LESION.to_mask((0, 0, 512, 512), (512, 512))).save(directory / "mask.png")
    rows = ["path,label,category,mask"]
    for seed in range(12):
        patient, number = divmod(seed, 2)
        category, name = [*DISEASES][patient % 3], f"{patient}/IM{number}"
        write_slice(
            directory / name, make_diseased_slice(category, seed), f"Synthetic^{patient}", number
        )
        rows.append(f"{name},{DISEASES[category]},{category},mask.png")
    (directory / "labels.csv").write_text("\n".join(rows))
    return directory


@pytest.fixture(scope="module", params=["assert", "assert-lung"])
def store(request, ct_directory, tmp_path_factory):
    with cbir.Store(tmp_path_factory.mktemp("store") / "ct.cbir", request.param) as store:
        report = store.add(ct_directory, labels=ct_directory / "labels.csv")
        assert (len(report.added), report.failed) == (12, [])
        yield store


def test_masks_become_regions_with_the_patient_as_the_case(store):
    assert (store.settings.kind, store.settings.resolution) == ("Hounsfield", 700)
    items = store.items()
    assert {(item.kind, item.box) for item in items} == {("region", LESION_BOX)}
    assert {item.category: item.label for item in items} == DISEASES
    cases = {(item.path.parent.name, item.case) for item in items}
    assert len(cases) == len({case for _, case in cases}) == 6


def test_no_header_text_reaches_the_store_or_its_export(store, ct_directory, tmp_path):
    files = [*store.path.parent.iterdir(), *store.export(tmp_path / "export")]
    written = b"".join(file.read_bytes() for file in files if file.is_file())
    assert b"emphysema" in written
    series_uid = pydicom.dcmread(ct_directory / "0" / "IM0").SeriesInstanceUID
    for text in ("Synthetic", "Infirmary", "19470311", series_uid):
        assert text.encode() not in written


@pytest.mark.parametrize("ranking", RANKINGS)
def test_query_at_another_spacing_finds_the_disease(store, ranking, tmp_path):
    finer = cbir.Region.from_box(tuple(2 * n for n in LESION_BOX))
    for category, disease in DISEASES.items():
        values = make_diseased_slice(category, 99).repeat(2, 0).repeat(2, 1)
        path = write_slice(tmp_path / category, values, "Synthetic^New", mm=0.35)
        hits = store.query(path, top=3, regions=[finer], ranking=ranking)
        assert [hit.label for hit in hits] == [disease] * 3


def test_query_patient_can_be_excluded(store, ct_directory):
    path = ct_directory / "0" / "IM0"
    (own_hit,) = store.query(path, top=1, regions=[LESION])
    assert (own_hit.path, own_hit.distance) == (path, pytest.approx(0, abs=1e-5))
    hits = store.query(path, top=None, regions=[LESION], exclude_case=store.get_case(path))
    assert {hit.path.parent.name for hit in hits} == set("12345")


def test_feature_table_matches_statsmodels_and_escapes_formulas(store, tmp_path):
    table, items = feature_table(store), store.items()
    assert table.by == "category"
    assert {(row.group, row.items) for row in table.rows} == {(name, 4) for name in DISEASES}
    for category in DISEASES:
        rows = [row for row in table.rows if row.group == category]
        if store.settings.extractor.name == "assert-lung":
            assert all(row.feature.startswith(f"{category}/") for row in rows)
        values = [[read_features(store, item)[row.feature] for row in rows] for item in items]
        # For two groups, MANOVA's F is that of regressing the group on the features.
        member = [float(item.category == category) for item in items]
        fit = OLS(member, np.column_stack([np.ones(12), values])).fit()
        # Where a count separates the groups perfectly, F is only rounding error.
        assert min(rows[0].f, 1e9) == pytest.approx(min(fit.fvalue, 1e9), rel=1e-3)
        assert rows[0].p < 0.001
        assert rows[0].weight == max(row.weight for row in rows) > 1

    feature_table(store, "label").to_csv(path := tmp_path / "features.csv")
    written = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    assert {row["label"] for row in written} == {"fibrosis", "'=sarcoid", "emphysema"}
    with pytest.raises(cbir.CbirError, match="Choose from: label, category"):
        feature_table(store, "case")


def test_series_without_a_table_is_stored_by_slice(ct_directory, tmp_path):
    with cbir.Store(tmp_path / "ct.cbir", "assert-lung") as store:
        store.add(ct_directory / "1")
        with pytest.raises(cbir.CbirError, match="directory of 2 images"):
            store.add_image(ct_directory / "1")
        first, second = store.items()
        assert (first.kind, second.kind, first.case) == ("image", "image", second.case)
        assert read_features(store, first)["small nodules/count"] >= 5
        with pytest.raises(cbir.CbirError, match="Label 6 more"):
            feature_table(store)


def test_organ_and_landmarks_are_stored_used_and_cleared(tmp_path):
    values, lungs = make_chest_slice(vessels=0)
    for centre in ((220, 146), (250, 146), (280, 146)):
        values[make_ellipse_mask(values.shape, centre, 4)] = WALL_HU
    path, fissure = write_slice(tmp_path / "IM0", add_scanner_noise(values)), (254, 80, 2, 130)
    lungs[:235] = False
    outlines = {"organ": cbir.Region.from_mask(lungs), "landmarks": cbir.Region.from_box(fissure)}

    def count_nodules(store):
        (item,) = store.items()
        assert (item.label, item.category) == ("sarcoid", "small nodules")
        features = read_features(store, item)
        return features["small nodules/count"], features["small nodules/count at pleura or fissure"]

    with cbir.Store(tmp_path / "ct.cbir", "assert-lung") as store:
        store.add_regions(path, [cbir.Annotation(LESION, "sarcoid", "small nodules")])
        assert count_nodules(store) == (3, 0)
        store.add_regions(path, [], **outlines)
    with cbir.Store(tmp_path / "ct.cbir") as store:
        assert count_nodules(store) == (2, 1)
        assert np.array_equal(
            store.get_context(path).organ.to_mask((0, 0, 512, 512), (512, 512)), lungs
        )
        assert store.query(path, regions=[LESION])[0].distance == 0
        store.add_regions(path, [], landmarks=False)
        assert count_nodules(store) == (2, 0)
        store.add_regions(path, [], organ=False)
        assert count_nodules(store) == (3, 0)


@pytest.mark.parametrize("method", ["assert", "assert-lung"])
def test_array_in_hounsfield_units_is_ct(method, tmp_path):
    values = make_diseased_slice("cystic", 0)
    mask = LESION.to_mask((0, 0, 512, 512), (512, 512))
    with cbir.Store(tmp_path / "ct.cbir", method) as store:
        store.add_regions(values, [cbir.Annotation(LESION, "cysts")], mpp=700)
        assert store.settings.kind == "Hounsfield"
        expected = cbir.signature(values, mask, method, mpp=700)
        assert np.array_equal(store.signatures([store.items()[0].id])[0], expected)


def test_lung_store_rejects_histology_and_then_accepts_ct(ct_directory, tmp_path):
    with cbir.Store(tmp_path / "ct.cbir", "assert-lung") as store:
        with pytest.raises(cbir.CbirError, match="needs CT"):
            store.add_image(make_tissue((64, 64), 0))
        assert len(store.add(ct_directory / "0").added) == 2


@pytest.fixture(scope="module")
def tissue_directory(tmp_path_factory):
    """Synthetic H&E in which only a small region differs: pale and coarse, or dense and fine."""
    directory, rows = tmp_path_factory.mktemp("fields"), ["path,label,case,mask"]
    for seed in range(12):
        pixels, label = make_tissue((128, 128), seed).copy(), ("dense", "pale")[seed % 2]
        mask = make_ellipse_mask((128, 128), (40 + 4 * seed, 64), 24)
        coarse = pixels[::8, ::8].repeat(8, 0).repeat(8, 1)
        pixels[mask] = (coarse // 2 + 100 if seed % 2 else pixels // 2)[mask]
        Image.fromarray(pixels).save(directory / f"{seed}.png")
        Image.fromarray(mask).save(directory / f"{seed}-mask.png")
        rows.append(f"{seed}.png,{label},case {seed // 2},{seed}-mask.png")
    (directory / "labels.csv").write_text("\n".join(rows))
    return directory


@pytest.mark.parametrize("method", ["assert", "multiscale", "zheng", "histogram"])
def test_assert_rankings_work_with_every_method(method, tissue_directory, tmp_path):
    with cbir.Store(tmp_path / "he.cbir", method) as store:
        store.add(tissue_directory, labels=tissue_directory / "labels.csv")
        for ranking in ("selected", "tree", "customized", "weighted"):
            is_relevant = [
                hit.label == item.label
                for item in store.items()
                for hit in store.query(item, top=4, exclude_case=item.case, ranking=ranking)
            ]
            assert np.mean(is_relevant) > 0.9, ranking
        assert {row.group for row in feature_table(store).rows} == {"dense", "pale"}


def test_ranking_is_fitted_once_per_revision(tissue_directory, tmp_path, monkeypatch):
    fits, fit = [], snapshot.fit_ranker
    with cbir.Store(tmp_path / "he.cbir", "assert") as store:
        store.add(tissue_directory, labels=tissue_directory / "labels.csv")
        monkeypatch.setattr(snapshot, "fit_ranker", lambda n, t: fits.append(n) or fit(n, t))
        for item in store.items()[:3]:
            store.query(item, ranking="tree")
        assert fits == ["tree"]
        store.relabel(item, label="other")
        for _ in range(2):
            store.query(item, ranking="tree")
        assert fits == ["tree", "tree"]
