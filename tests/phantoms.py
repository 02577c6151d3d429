"""Synthetic CT slices whose structures are known."""

import numpy as np
from pydicom import Dataset, uid
from scipy import ndimage as ndi

from napari_runlength_cbir.images.sample import HOUNSFIELD, Sample

PIXEL_SIZE_MM = 0.7  # per pixel
LUNG_HU, WALL_HU, GAS_HU = -850.0, 20.0, -1000.0


def make_ellipse_mask(shape, center, radii):
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    y_radius, x_radius = np.broadcast_to(radii, 2)
    return ((rows - center[0]) / y_radius) ** 2 + ((columns - center[1]) / x_radius) ** 2 <= 1


def add_scanner_noise(values, noise=30, seed=0):
    """Add a scanner's blur and noise."""
    rng = np.random.default_rng(seed)
    return (ndi.gaussian_filter(values, 0.5) + rng.normal(0, noise, values.shape)).astype("f4")


def make_chest_slice(density=LUNG_HU, body=(170, 230), gap=110, vessels=60, seed=0):
    """Return a noiseless 512 px slice with trachea and table, and the mask of its lungs."""
    shape = (512, 512)
    values = np.full(shape, GAS_HU)
    values[426:470, 40:472] = 200
    values[430:466, 44:468] = -930
    values[make_ellipse_mask(shape, (256, 256), body)] = -90
    values[make_ellipse_mask(shape, (256, 256), np.subtract(body, 14))] = 40
    values[make_ellipse_mask(shape, (380, 256), 22)] = 600
    lungs = make_ellipse_mask(shape, (250, 256 - gap), (110, 70)) | make_ellipse_mask(
        shape, (250, 256 + gap), (105, 66)
    )
    values[lungs] = density
    rng = np.random.default_rng(seed)
    for center in rng.choice(np.argwhere(ndi.binary_erosion(lungs, iterations=8)), vessels):
        values[make_ellipse_mask(shape, center, rng.uniform(1, 3, 2))] = WALL_HU
    values[make_ellipse_mask(shape, (140, 256), 13)] = GAS_HU
    return values, lungs


def write_slice(path, values, patient="Synthetic^A", number=0, mm=PIXEL_SIZE_MM):
    """Write Hounsfield units as a scanner does, with identifying header text."""
    file = Dataset()
    file.SOPClassUID, file.Modality = uid.CTImageStorage, "CT"
    file.PatientName, file.PatientID = patient, f"ID-{patient}"
    file.PatientBirthDate, file.InstitutionName = "19470311", "Phantom Infirmary"
    file.SeriesInstanceUID = uid.generate_uid(entropy_srcs=[patient])
    file.PixelSpacing, file.ImagePositionPatient = [mm, mm], [0, 0, 5 * number]
    file.RescaleSlope, file.RescaleIntercept = 1, -1024
    file.set_pixel_data(np.rint(values + 1024).clip(0).astype(np.uint16), "MONOCHROME2", 16)
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return path


PATCH_SIZE = 140


def make_grid_centers(count, seed=0, pitch=30):
    """Return centres on a jittered grid inside a patch."""
    rng = np.random.default_rng(seed)
    line = np.arange(25, PATCH_SIZE - 24, pitch)
    grid = np.stack(np.meshgrid(line, line), -1).reshape(-1, 2)
    return rng.permutation(grid)[:count] + rng.uniform(-1, 1, (count, 2))


def draw_discs(centers, *rings):
    """Draw (diameter in mm, HU) discs on a patch of lung, each over the one before."""
    values = np.full((PATCH_SIZE, PATCH_SIZE), LUNG_HU)
    for center in centers:
        for diameter, density in rings:
            values[make_ellipse_mask(values.shape, center, diameter / PIXEL_SIZE_MM / 2)] = density
    return values


def draw_honeycomb(cells, pitch, corner=(20, 20)):
    """Draw cells x cells air spaces, `pitch` px apart, with walls of 3 px."""
    values = np.full((PATCH_SIZE, PATCH_SIZE), LUNG_HU)
    inside = np.arange(cells * pitch + 3) % pitch >= 3
    (top, left), size = corner, len(inside)
    values[top : top + size, left : left + size] = np.where(np.outer(inside, inside), -950, WALL_HU)
    return values


def make_lung_sample(values, noise=30, seed=0, **fields):
    """Return a sample of a patch that is all lung and all region."""
    full_mask = np.ones(values.shape, bool)
    fields = {"mask": full_mask, "organ": full_mask, "spacing": PIXEL_SIZE_MM * 1000, **fields}
    pixels = add_scanner_noise(values, noise, seed)[..., None]
    return Sample(pixels, kind=HOUNSFIELD, value_range=(-1024.0, 400.0), **fields)


def draw_lesion(category, seed):
    """Draw a patch of one perceptual category, with random counts and sizes."""
    rng = np.random.default_rng(seed)
    dense_centers, sparse_centers, size = (
        make_grid_centers(rng.integers(6, 14), seed),
        make_grid_centers(2, seed, 60),
        rng.uniform(0.8, 1.2),
    )
    return {
        "linear": lambda: draw_discs(dense_centers, (9 * size, WALL_HU), (5 * size, GAS_HU)),
        "reticular": lambda: draw_honeycomb(rng.integers(4, 7), round(12 * size)),
        "small nodules": lambda: draw_discs(dense_centers, (5 * size, WALL_HU)),
        "big nodules": lambda: draw_discs(sparse_centers, (16 * size, WALL_HU)),
        "high opacities": lambda: draw_discs([(70, 70)], (60 * size, -50)),
        "ground glass": lambda: draw_discs([(70, 70)], (60 * size, -520)),
        "calcification": lambda: draw_discs(dense_centers, (5 * size, 700)),
        "low opacities": lambda: draw_discs(dense_centers, (10 * size, -990)),
        "cystic": lambda: draw_discs(
            dense_centers, (15 * size + 2.4, WALL_HU), (15 * size, GAS_HU)
        ),
    }[category]()


def make_lesion_sample(category, seed):
    """Return a sample of one perceptual category."""
    return make_lung_sample(
        draw_lesion(category, seed), np.random.default_rng(seed).uniform(15, 40), seed
    )


LESION_BOX = (200, 96, 100, 100)


def make_diseased_slice(category, seed):
    """Return a noisy slice that shows one perceptual category inside `LESION_BOX`."""
    values, _ = make_chest_slice(seed=seed)
    y, x, height, width = LESION_BOX
    values[y : y + height, x : x + width] = draw_lesion(category, seed)[15:115, 15:115]
    return add_scanner_noise(values, seed=seed)
