"""The accuracy protocols of segmentation.py, on simulated strokes."""

import csv
import importlib.util
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import NamedTuple
from unittest import mock

import numpy as np
from common import Results
from PIL import Image
from scipy import ndimage

import napari_runlength_cbir as cbir
from napari_runlength_cbir.segmentation.self_training import SelfTraining

SET_NAMES = ("ocdc", "wsss4luad", "camelyon")
CORRECTION_COUNT = 5
DRAW_COUNT = 6
# Optical densities of haematoxylin, eosin and a residual stain.
STAIN_VECTORS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])

TEACHER_ONLY = SelfTraining(1, 1, 0.02, 1e-4, prior_weight=0, novelty_weight=0)
ABLATIONS = {
    "the full method": {},
    "no self-training": {
        "classifier._SELF_TRAINING": TEACHER_ONLY,
        "adaptation._SELF_TRAINING": TEACHER_ONLY,
    },
    "no smoothing of scores": {"classifier._SMOOTHING_SIGMA": 0.01},
    "no texture k-codes": {"pixel_features._BLOCK_WEIGHTS": (0.6, 0.4, 0, 0.25)},
    "no run lengths": {"pixel_features._BLOCK_WEIGHTS": (0.6, 0, 3, 0)},
    "texture on the mean of RGB": {
        "color_normalization._OPPONENT_AXES": np.array([[1 / 3] * 3, [1, -1, 0], [0.5, 0.5, -1]])
    },
    "no pseudo-labels": {"training._MIN_PSEUDO_LABEL_MARGIN": np.inf},
    "pseudo-labels at any distance from the strokes": {"training._MAX_PSEUDO_LABEL_NOVELTY": 1e9},
    "no class fractions in an image's offset": {"transfer._OFFSET_ITERATION_COUNT": 0},
    "no adaptation to the new image": {"adaptation._MAX_STAIN_ANGLE_DEGREES": 0},
    "no shrinking of differences between images": {
        "transfer._NUISANCE_GAIN": 0.0,
        "transfer._SCATTER_GAIN": 0.0,
    },
}
"""For each variant, the constants of the `segmentation` package that it replaces."""


class LabelledImage(NamedTuple):
    pixels: np.ndarray
    mask: np.ndarray
    strokes: np.ndarray
    split: str
    case: str


@cache
def load_protocol(data: Path) -> ModuleType:
    """Import the definition of the strokes and the score from beside the data directory."""
    path = data.resolve().parent / "benchmark" / "strokes.py"
    specification = importlib.util.spec_from_file_location("strokes", path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


@cache
def load_set(data: Path, name: str, seed: int = 0) -> list[LabelledImage]:
    directory, images = data / "segmentation" / name, []
    for row in csv.DictReader((directory / "index.csv").read_text().splitlines()):
        pixels, mask = (np.asarray(Image.open(directory / row[key])) for key in ("image", "mask"))
        strokes = load_protocol(data).draw_initial_strokes(mask, seed)
        images.append(
            LabelledImage(pixels, mask, strokes, row["split"], row["case"] or row["image"])
        )
    return images


def simulate_other_laboratory(pixels: np.ndarray, seed: int) -> np.ndarray:
    """Randomly change the stains' strengths and hues, and the gamma, white and focus."""
    random = np.random.default_rng(seed)
    amounts = -np.log((pixels + 1.0) / 256) @ np.linalg.inv(STAIN_VECTORS)
    amounts *= np.exp(random.normal(0, [0.3, 0.3, 0.15]))
    values = np.exp(-amounts @ (STAIN_VECTORS + random.normal(0, 0.05, (3, 3))))
    values = values ** np.exp(random.normal(0, 0.15)) * (1 - abs(random.normal(0, 0.04, 3)))
    values += random.uniform(-0.5, 0.9) * (ndimage.gaussian_filter(values, (1, 1, 0)) - values)
    return (256 * values - 1).clip(0, 255).astype(np.uint8)


def score_strokes(data: Path, name: str, correction_count: int) -> float:
    """Return the mean IoU of each image's own initial strokes and corrections."""
    protocol, scores = load_protocol(data), []
    for pixels, mask, strokes, *_ in load_set(data, name):
        session = cbir.SegmentationSession(pixels)
        labels = session.train(strokes).labels[:]
        for seed in range(correction_count):
            strokes = protocol.add_correction(strokes, labels, mask, seed)
            labels = session.train(strokes).labels[:]
        scores.append(protocol.compute_mean_iou(labels, mask, strokes))
    return float(np.mean(scores))


def score_transfer(data: Path, name: str, is_restained: bool) -> float:
    """Return the mean IoU on the test images of a segmenter of the training images' strokes."""
    images = load_set(data, name)
    test_images = [
        image._replace(pixels=simulate_other_laboratory(image.pixels, seed))
        if is_restained
        else image
        for seed, image in enumerate(images)
        if image.split == "test"
    ]
    return score_split(load_protocol(data), [i for i in images if i.split == "train"], test_images)


def score_split(protocol: ModuleType, training_images: list, test_images: list) -> float:
    segmenter = cbir.train_segmenter([(i.pixels, i.strokes) for i in training_images])
    results = ((segmenter.segment(i.pixels).labels[:], i.mask) for i in test_images)
    return float(np.mean([protocol.compute_mean_iou(*result) for result in results]))


def score_other_draws(data: Path, name: str, is_transfer: bool) -> float:
    """Return the mean IoU over other strokes and, for transfer, other training images."""
    protocol, scores = load_protocol(data), []
    for seed in range(1, 1 + DRAW_COUNT):
        images = load_set(data, name, seed)
        if is_transfer:
            scores.append(score_split(protocol, *shuffle_split(images, seed)))
            continue
        for pixels, mask, strokes, *_ in images:
            labels = cbir.segment_image(pixels, strokes).labels[:]
            scores.append(protocol.compute_mean_iou(labels, mask, strokes))
    return float(np.mean(scores))


def shuffle_split(images: list[LabelledImage], seed: int) -> tuple[list, list]:
    """Return a random training and test set of the usual sizes, keeping each case in one."""
    cases = np.random.default_rng(seed).permutation(sorted({i.case for i in images})).tolist()
    shuffled = sorted(images, key=lambda image: cases.index(image.case))
    training_count = sum(image.split == "train" for image in images)
    return shuffled[:training_count], shuffled[training_count:]


def score_suggestions(data: Path, name: str) -> float:
    """Return the error rate at the first three suggested points, over that of all pixels."""
    suggested, overall = [], []
    for pixels, mask, strokes, *_ in load_set(data, name):
        result = cbir.segment_image(pixels, strokes)
        is_error = result.labels[:] != mask
        suggested += [is_error[point] for point in result.suggest_strokes(3) if mask[point]]
        overall.append(is_error[mask > 0].mean())
    return float(np.mean(suggested) / np.mean(overall))


def add_set_scores(results: Results, measure: str, scores: list, target: float | None) -> None:
    notes = ", ".join(f"{name} {score:.3f}" for name, score in zip(SET_NAMES, scores, strict=True))
    results.add_row(measure, round(float(np.mean(scores)), 3), at_least=target, notes=notes)


def measure_accuracy(results: Results, data: Path) -> None:
    for measure, score, option, target in [
        ("mean IoU, initial strokes", score_strokes, 0, 0.77),
        ("after five corrections", score_strokes, CORRECTION_COUNT, 0.87),
        ("transfer to other images", score_transfer, False, 0.62),
        ("transfer, simulated stain and scanner changes", score_transfer, True, None),
        (f"initial strokes, {DRAW_COUNT} other draws", score_other_draws, False, None),
        (f"transfer, {DRAW_COUNT} other draws", score_other_draws, True, None),
    ]:
        add_set_scores(results, measure, [score(data, name, option) for name in SET_NAMES], target)
    ratios = [score_suggestions(data, name) for name in SET_NAMES]
    add_set_scores(results, "error rate at suggested points, over the mean", ratios, None)


def measure_ablation(results: Results, data: Path) -> None:
    for variant, constants in ABLATIONS.items():
        with ExitStack() as stack:
            for name, value in constants.items():
                stack.enter_context(mock.patch(f"{cbir.__name__}.segmentation.{name}", value))
            initial = [score_strokes(data, name, 0) for name in SET_NAMES]
            transfer = [score_transfer(data, name, False) for name in SET_NAMES]
        add_set_scores(results, f"{variant}: initial", initial, None)
        add_set_scores(results, f"{variant}: transfer", transfer, None)
