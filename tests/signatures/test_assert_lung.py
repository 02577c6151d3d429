import numpy as np
import pytest
from phantoms import (
    GAS_HU,
    PATCH_SIZE,
    PIXEL_SIZE_MM,
    WALL_HU,
    add_scanner_noise,
    draw_discs,
    draw_honeycomb,
    make_chest_slice,
    make_ellipse_mask,
    make_grid_centers,
    make_lesion_sample,
    make_lung_sample,
)
from scipy.spatial.distance import cdist

from napari_runlength_cbir import CbirError, signature
from napari_runlength_cbir.search.ranker import FeatureLayout, TrainingSet
from napari_runlength_cbir.search.rankings import fit_ranker
from napari_runlength_cbir.signatures.assert_features.lung import (
    METHOD,
    compute_lung_features,
    list_categories,
    lung_structures,
)

parametrize_noise = pytest.mark.parametrize("noise", [10, 30, 60])
SHAPE = (PATCH_SIZE, PATCH_SIZE)


def compute_disc_area(diameter):
    return np.pi * diameter**2 / 4


def list_detected_structures(sample):
    return {name for name, objects in lung_structures(sample).items() if objects.any()}


@parametrize_noise
def test_healthy_lung_has_no_structures(noise):
    assert list_detected_structures(make_lung_sample(draw_discs([]), noise)) == set()


@parametrize_noise
@pytest.mark.parametrize(("lumen", "wall"), [(3, 1.4), (5, 2), (8, 3)])
def test_bronchi_are_counted_and_measured(noise, lumen, wall):
    centres = make_grid_centers(7)
    values = draw_discs(centres, (lumen + 2 * wall, WALL_HU), (lumen, GAS_HU))
    features = compute_lung_features(make_lung_sample(values, noise))
    assert features["linear/count"] == 7
    assert features["linear/wall thickness mm"] == pytest.approx(wall, abs=0.25)
    assert features["linear/mean area mm2"] == pytest.approx(compute_disc_area(lumen), rel=0.3)
    assert (
        features["small nodules/count"]
        == features["cystic/count"]
        == features["reticular/count"]
        == 0
    )


def test_adjacent_artery_does_not_affect_wall_thickness():
    values = draw_discs([(70, 70)], (10, WALL_HU), (6, GAS_HU))
    values[make_ellipse_mask(SHAPE, (70, 79), 4)] = WALL_HU
    assert compute_lung_features(make_lung_sample(values))[
        "linear/wall thickness mm"
    ] == pytest.approx(2, abs=0.25)


@parametrize_noise
@pytest.mark.parametrize(("cells", "pitch"), [(3, 20), (5, 12), (8, 8)])
def test_honeycomb_cells_are_counted_and_measured(noise, cells, pitch):
    sample = make_lung_sample(draw_honeycomb(cells, pitch), noise)
    features = compute_lung_features(sample)
    assert features["reticular/count"] == cells**2
    assert features["reticular/mean area mm2"] == pytest.approx(
        ((pitch - 1) * PIXEL_SIZE_MM) ** 2, rel=0.12
    )
    assert features["reticular/count at pleura or fissure"] == 0
    assert list_detected_structures(sample) == {"cells"}


def test_cells_at_pleura_and_fissure_are_counted():
    values, organ, fissure = draw_honeycomb(5, 12), np.ones(SHAPE, bool), np.zeros(SHAPE, bool)
    values[:23], organ[:23], fissure[81] = 40, False, True
    at_pleura = compute_lung_features(make_lung_sample(values, organ=organ))
    assert at_pleura["reticular/count"] == 25
    assert at_pleura["reticular/count at pleura or fissure"] == 5
    at_both = compute_lung_features(make_lung_sample(values, organ=organ, landmarks=fissure))
    assert at_both["reticular/count at pleura or fissure"] == 10


@parametrize_noise
@pytest.mark.parametrize(
    ("block", "other_block", "diameter"),
    [("small", "big", 4), ("small", "big", 8), ("big", "small", 14)],
)
def test_nodules_are_measured_and_vessel_is_ignored(noise, block, other_block, diameter):
    centres = make_grid_centers(9)
    values = draw_discs(centres, (diameter, WALL_HU))
    values[130:134, 20:120] = WALL_HU
    features = compute_lung_features(make_lung_sample(values, noise))
    neighbour_distances = np.sort(cdist(centres, centres))[:, 1] * PIXEL_SIZE_MM
    assert (features[f"{block} nodules/count"], features[f"{other_block} nodules/count"]) == (9, 0)
    assert features[f"{block} nodules/mean area mm2"] == pytest.approx(
        compute_disc_area(diameter), rel=0.1
    )
    assert features[f"{block} nodules/neighbour distance mm"] == pytest.approx(
        neighbour_distances.mean(), rel=0.02
    )
    assert features[f"{block} nodules/roundness"] > 0.85
    assert -120 < features[f"{block} nodules/mean HU"] < WALL_HU


def test_roundness_threshold_is_lower_for_big_nodules():
    values = draw_discs([])
    values[
        make_ellipse_mask(SHAPE, (40, 70), (10, 20)) | make_ellipse_mask(SHAPE, (100, 70), (3, 7))
    ] = WALL_HU
    features = compute_lung_features(make_lung_sample(values))
    assert (features["big nodules/count"], features["small nodules/count"]) == (1, 0)
    assert features["big nodules/roundness"] == pytest.approx(0.5, abs=0.03)


@parametrize_noise
@pytest.mark.parametrize(
    ("block", "density"), [("ground glass", -520), ("high opacities", -40), ("low opacities", -990)]
)
def test_diffuse_changes_are_measured(noise, block, density):
    values = draw_discs([(70, 70)], (50, density))
    features = compute_lung_features(make_lung_sample(values, noise))
    for name in ("ground glass", "high opacities", "low opacities"):
        expected_fraction = np.mean(values == density) * (name == block)
        assert features[f"{name}/share of region"] == pytest.approx(expected_fraction, abs=0.015)
    assert features[f"{block}/mean HU"] == pytest.approx(density, abs=15)
    assert (
        features[f"{block}/energy"]
        > compute_lung_features(make_lung_sample(values, noise + 15))[f"{block}/energy"]
    )
    assert (features["ground glass/bimodality"] > 0.8) == (block != "high opacities")


@parametrize_noise
@pytest.mark.parametrize("density", [-650, -350])
def test_ground_glass_of_any_density_is_not_a_nodule(noise, density):
    sample = make_lung_sample(draw_discs([(70, 70)], (40, density)), noise)
    expected_fraction = compute_disc_area(40) / (PATCH_SIZE * PIXEL_SIZE_MM) ** 2
    assert compute_lung_features(sample)["ground glass/share of region"] == pytest.approx(
        expected_fraction, rel=0.12
    )
    assert "big nodules" not in list_detected_structures(sample)


def test_vessels_affect_ground_glass_texture():
    values = draw_discs([(70, 70)], (60, -520))
    without_vessels = compute_lung_features(make_lung_sample(values, 10))
    values[50:95:10, 45:95] = 100
    name = "ground glass/homogeneity range over angles"
    assert compute_lung_features(make_lung_sample(values, 10))[name] > 2 * without_vessels[name]


@parametrize_noise
@pytest.mark.parametrize(
    ("block", "rings"),
    [
        ("calcification", [(6, 600)]),
        ("low opacities", [(10, -990)]),
        ("cystic", [(16.8, WALL_HU), (14, GAS_HU)]),
        ("cystic", [(14.4, -200), (12, GAS_HU)]),
        ("cystic", [(16, WALL_HU), (12, GAS_HU)]),
    ],
)
def test_calcifications_emphysema_and_cysts_are_counted_and_measured(noise, block, rings):
    features = compute_lung_features(
        make_lung_sample(draw_discs(make_grid_centers(6), *rings), noise)
    )
    assert features[f"{block}/count"] == 6
    assert features[f"{block}/mean area mm2"] == pytest.approx(
        compute_disc_area(rings[-1][0]), rel=0.2
    )
    assert features["linear/count"] == features["reticular/count"] == 0


def test_emphysema_at_pleura_is_counted():
    organ = np.ones(SHAPE, bool)
    values = draw_discs([(14, 30), (14, 90), (80, 70)], (10, -990))
    values[:10], organ[:10] = 40, False
    features = compute_lung_features(make_lung_sample(values, organ=organ))
    assert features["low opacities/count"] == 3
    assert features["low opacities/count at pleura or fissure"] == 2


def test_sizes_depend_on_pixel_spacing():
    values = draw_discs(make_grid_centers(4), (12, WALL_HU))
    assert compute_lung_features(make_lung_sample(values, spacing=None))["big nodules/count"] == 4
    features = compute_lung_features(make_lung_sample(values, spacing=350))
    assert features["small nodules/mean area mm2"] == pytest.approx(compute_disc_area(6), rel=0.1)


def test_loose_outline_excludes_chest_wall_and_outside_nodules():
    values, _ = make_chest_slice(vessels=0)
    for centre in ((230, 100), (260, 110), (250, 160)):
        values[make_ellipse_mask(values.shape, centre, 4)] = WALL_HU
    region = make_ellipse_mask(values.shape, (250, 100), 38)
    features = compute_lung_features(make_lung_sample(values, mask=region, organ=None))
    assert (features["small nodules/count"], features["big nodules/count"]) == (2, 0)
    assert (
        features["high opacities/share of region"] == features["ground glass/share of region"] == 0
    )


def test_opacity_is_measured_relative_to_both_lungs():
    values, lungs = make_chest_slice(vessels=0)
    opacity_mask = make_ellipse_mask(values.shape, (250, 146), 30)
    values[opacity_mask] = -520
    features = compute_lung_features(
        make_lung_sample(values, mask=make_ellipse_mask(values.shape, (250, 146), 45), organ=lungs)
    )
    assert features["ground glass/share of lungs"] == pytest.approx(
        opacity_mask.sum() / lungs.sum(), rel=0.1
    )
    assert features["ground glass/share of region"] == pytest.approx((30 / 45) ** 2, rel=0.1)


@pytest.mark.parametrize("dtype", [np.int16, np.float64])
def test_array_in_hounsfield_units_is_treated_as_ct(dtype):
    structures = lung_structures(
        add_scanner_noise(draw_discs(make_grid_centers(5), (6, WALL_HU))).astype(dtype), mpp=700
    )
    assert len(np.unique(structures["small nodules"])) == 1 + 5


def test_non_ct_image_is_rejected():
    with pytest.raises(CbirError, match="needs CT"):
        signature(np.zeros((64, 64, 3), np.uint8), method="assert-lung")


def test_every_ranking_retrieves_nine_categories():
    names = tuple(list_categories())
    codes = np.arange(9 * 8) % 9
    signatures = np.array(
        [METHOD.sign(make_lesion_sample(names[code], seed)) for seed, code in enumerate(codes)]
    )
    layout = FeatureLayout(tuple(METHOD.features("Hounsfield")), METHOD.distance)
    stored, queries = signatures[:54], signatures[54:]
    training = TrainingSet(
        layout, stored, codes[:54], np.arange(54), codes[:54], category_names=names
    )
    for name in ("appearance", "weighted", "selected", "tree", "customized"):
        ranker = fit_ranker(name, training)
        hits = [
            ranker.compute_distances(query[None], ranker.embed_signatures(stored)).argsort()[:4]
            for query in queries
        ]
        assert np.mean(codes[hits] == codes[54:, None]) > 0.9, name
