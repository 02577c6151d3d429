import numpy as np
import pydicom
import pytest
from phantoms import (
    GAS_HU,
    WALL_HU,
    add_scanner_noise,
    draw_honeycomb,
    make_chest_slice,
    make_ellipse_mask,
)
from scipy import ndimage as ndi

from napari_runlength_cbir import CbirError, lung_mask

SHAPE = (512, 512)


def compute_dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


def assert_lungs_detected(values, lungs, noise=30):
    mask = lung_mask(add_scanner_noise(values, noise))
    assert compute_dice(mask, lungs) > 0.97
    assert not (mask & ~ndi.binary_dilation(lungs, iterations=8)).any()


@pytest.mark.parametrize("noise", [0, 30, 90])
@pytest.mark.parametrize("density", [-980, -850, -450])
@pytest.mark.parametrize("vessels", [0, 60])
def test_lungs_exclude_trachea_and_table_at_any_density(density, vessels, noise):
    assert_lungs_detected(*make_chest_slice(density, vessels=vessels), noise)


@pytest.mark.parametrize("padding", [-32768, -3024, -2000, -1024, 0, 3071, np.nan])
@pytest.mark.parametrize("body", [(170, 230), (170, 300)])
def test_lungs_are_found_with_any_padding_value(padding, body):
    values, lungs = make_chest_slice(body=body)
    values = np.where(make_ellipse_mask(SHAPE, (256, 256), 256), add_scanner_noise(values), padding)
    assert compute_dice(lung_mask(values), lungs) > 0.98


def test_adjacent_lungs_exclude_heart():
    values, lungs = make_chest_slice(gap=60)
    heart = make_ellipse_mask(SHAPE, (250, 256), (45, 42))
    values[heart] = 40
    assert_lungs_detected(values, lungs & ~heart)


def test_lungs_cropped_by_field_of_view_are_found():
    values, lungs = make_chest_slice()
    crop = np.s_[100:400, 120:400]
    assert compute_dice(lung_mask(add_scanner_noise(values)[crop], 700), lungs[crop]) > 0.97


def test_bowel_gas_is_not_lung():
    values, lungs = make_chest_slice()
    values[make_ellipse_mask(SHAPE, (270, 256), (45, 28))] = GAS_HU
    assert_lungs_detected(values, lungs)


def test_slice_without_lungs_gives_empty_mask():
    values, _ = make_chest_slice(density=40)
    values[make_ellipse_mask(SHAPE, (230, 330), (40, 55))] = GAS_HU
    values[make_ellipse_mask(SHAPE, (300, 150), 12)] = -940
    assert not lung_mask(add_scanner_noise(values)).any()


def test_masses_pleural_nodules_and_honeycomb_are_lung():
    values, lungs = make_chest_slice(vessels=0)
    mass, nodule = (
        make_ellipse_mask(SHAPE, (250, 366), 25),
        make_ellipse_mask(SHAPE, (250, 81), 6) & lungs,
    )
    values[mass | nodule] = WALL_HU
    cells = np.zeros(SHAPE, bool)
    cells[300:363, 100:163] = True
    values[cells & lungs] = draw_honeycomb(6, 10, (0, 0))[:63, :63][lungs[300:363, 100:163]]
    mask = lung_mask(add_scanner_noise(values))
    assert mask[mass].all()
    assert mask[nodule].mean() > 0.7
    assert mask[cells & lungs].mean() > 0.85


@pytest.mark.parametrize("shape", [(1, 1), (2, 700), (40, 40)])
@pytest.mark.parametrize("value", [-1000, 0, np.nan])
def test_constant_slice_gives_empty_mask(shape, value):
    mask = lung_mask(np.full(shape, value))
    assert mask.shape == shape
    assert not mask.any()


@pytest.mark.parametrize("shape", [(5,), (0, 4), (8, 8, 3)])
def test_invalid_shape_is_rejected(shape):
    with pytest.raises(CbirError, match="one CT slice"):
        lung_mask(np.zeros(shape))


@pytest.fixture(scope="module")
def real_slice(data):
    file = pydicom.dcmread(data / "ct" / "chest.dcm")
    return pydicom.pixels.apply_modality_lut(file.pixel_array, file)


def test_real_slice_gives_two_lungs(real_slice):
    mask = lung_mask(real_slice)
    components, count = ndi.label(mask)
    assert count == 2
    assert {components[250, 110], components[300, 420]} == {1, 2}
    spaces, _ = ndi.label(real_slice < -300)
    aerated = np.isin(spaces, [spaces[250:260, 100:110].max(), spaces[310:320, 420:430].max()])
    assert mask[aerated].mean() > 0.99
    assert not (mask & ~ndi.binary_dilation(aerated, iterations=14)).any()


@pytest.mark.parametrize(
    "transform",
    [
        np.rot90,
        np.flipud,
        lambda a: a[::2, ::2],
        lambda a: a[::4, ::4],
        lambda a: a.repeat(2, 0).repeat(2, 1),
        lambda a: a[140:460, 30:490],
        lambda a: a[150:400, 110:420],
        lambda a: np.pad(a, 90, mode="edge"),
    ],
)
def test_real_mask_is_stable_under_geometric_transforms(real_slice, transform):
    assert compute_dice(lung_mask(transform(real_slice)), transform(lung_mask(real_slice))) > 0.95


@pytest.mark.parametrize(
    "transform",
    [
        lambda a, lungs: np.where(a < -1500, 0, a),
        lambda a, lungs: np.maximum(a, -1024),
        lambda a, lungs: add_scanner_noise(a, 100),
        lambda a, lungs: np.where(lungs & (a < -500), np.maximum(a - 260, -1024), a),
        lambda a, lungs: np.where(lungs, np.maximum(a, a * 0.6), a),
    ],
)
def test_real_mask_is_stable_under_intensity_changes(real_slice, transform):
    lungs = lung_mask(real_slice)
    assert compute_dice(lung_mask(transform(real_slice, lungs)), lungs) > 0.93
