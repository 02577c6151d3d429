"""The accuracy of DINOv2-small on the protocols of retrieval.py, archive.py and segmentation.py.

It needs the `dinov2` dependency group, and downloads facebook/dinov2-small from Hugging Face.
"""

import sys
from collections.abc import Iterator
from functools import cache
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from common import Results, create_parser
from PIL import Image
from retrieval import find_labelled_directories
from retrieval_costs import TOP
from scipy import ndimage
from segmentation_accuracy import CORRECTION_COUNT, SET_NAMES, load_protocol, load_set
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler, normalize
from transformers import AutoModel

import napari_runlength_cbir as cbir
from napari_runlength_cbir.evaluation.dataset import EvaluationDataset

MODEL_NAME = "facebook/dinov2-small"
INPUT_SIZE, PATCH_SIZE = 224, 14
CHANNEL_MEANS, CHANNEL_DEVIATIONS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of ImageNet
FLIPPED_FRACTION, LABEL_SEEDS = 0.05, 8
MAX_TRAINING_PIXELS = 1000  # of one image; neighbouring pixels have nearly the same features
PARTS = ("retrieval", "label-errors", "segmentation")


@cache
def load_model() -> torch.nn.Module:
    return AutoModel.from_pretrained(MODEL_NAME).eval()


def compute_tokens(image: Image.Image, size: tuple[int, int], cache_directory: Path) -> np.ndarray:
    """Return the class token and the patch tokens of `image`, resized to (width, height) `size`."""
    pixels = np.asarray(image.convert("RGB").resize(size, Image.Resampling.BICUBIC))
    path = cache_directory / f"{sha256(pixels).hexdigest()}.npy"
    if not path.exists():
        values = np.float32((pixels / 255 - CHANNEL_MEANS) / CHANNEL_DEVIATIONS)
        with torch.inference_mode():
            output = load_model()(torch.from_numpy(values).permute(2, 0, 1)[None])
        np.save(path, output.last_hidden_state[0].numpy().astype(np.float16))
    return np.load(path).astype(np.float32)


def embed_directory(directory: Path, cache_directory: Path) -> tuple[EvaluationDataset, np.ndarray]:
    """Return the labels, cases and folds that retrieval.py uses, and each image's class token."""
    with TemporaryDirectory() as name, cbir.Store(Path(name, "labels.cbir")) as store:
        store.add(directory / "images", tile=0, labels=directory / "labels.csv")
        dataset = EvaluationDataset.from_catalog(store.get_catalog(), "case", {})
        paths = [item.path for item in store.items(dataset.ids)]
    size = INPUT_SIZE, INPUT_SIZE
    tokens = [compute_tokens(Image.open(path), size, cache_directory)[0].copy() for path in paths]
    return dataset, np.array(tokens)


def create_classifier() -> Pipeline:
    return make_pipeline(StandardScaler(), LogisticRegression(alpha=10, max_iter=1000))


def score_retrieval(dataset: EvaluationDataset, vectors: np.ndarray, uses_labels: bool) -> float:
    """Return P@10 by cosine similarity, excluding the query's case.

    With `uses_labels`, the query's fold is excluded. A logistic regression is fitted on the other
    folds, whose items are ranked by the probability that the query has their label.
    """
    labels, unit_vectors = dataset.labels.codes, normalize(vectors)
    scores = np.float64(unit_vectors @ unit_vectors.T)
    groups = dataset.fold_indices if uses_labels else dataset.groups
    for fold in np.unique(groups) if uses_labels else ():
        is_query = groups == fold
        classifier = create_classifier().fit(vectors[~is_query], labels[~is_query])
        probabilities = np.zeros((is_query.sum(), labels.max() + 1))
        probabilities[:, classifier.classes_] = classifier.predict_proba(vectors[is_query])
        scores[is_query] = probabilities[:, labels] + 1e-9 * scores[is_query]
    scores[groups[:, None] == groups] = -np.inf
    return float(np.mean(labels[np.argsort(-scores)[:, :TOP]] == labels[:, None]))


def score_label_errors(labels: np.ndarray, vectors: np.ndarray, seed: int) -> float:
    """Flip some labels, and return the average precision of a cross-validated classifier."""
    random, class_count, row_count = np.random.default_rng(seed), labels.max() + 1, len(labels)
    flipped = random.choice(row_count, round(FLIPPED_FRACTION * row_count), replace=False)
    noisy = labels.copy()
    noisy[flipped] = (labels[flipped] + random.integers(1, class_count, len(flipped))) % class_count
    folds = KFold(5, shuffle=True, random_state=seed)
    probabilities = cross_val_predict(
        create_classifier(), vectors, noisy, cv=folds, method="predict_proba"
    )
    return average_precision_score(noisy != labels, -probabilities[np.arange(row_count), noisy])


def compute_patch_grid(pixels: np.ndarray, cache_directory: Path) -> np.ndarray:
    """Return the (rows, columns, 384) patch tokens of an image at its own resolution."""
    rows, columns = (round(length / PATCH_SIZE) for length in pixels.shape[:2])
    size = columns * PATCH_SIZE, rows * PATCH_SIZE
    tokens = compute_tokens(Image.fromarray(pixels), size, cache_directory)
    return tokens[1:].reshape(rows, columns, -1)


def train_forest(examples: list[tuple[np.ndarray, np.ndarray]]) -> RandomForestClassifier:
    """Fit a forest on the interpolated tokens under the strokes of (grid, strokes) `examples`."""
    features, labels = [], []
    for grid, strokes in examples:
        points = np.random.default_rng(0).permutation(np.argwhere(strokes))[:MAX_TRAINING_PIXELS]
        coordinates = ((points + 0.5) / strokes.shape * grid.shape[:2] - 0.5).T
        planes = np.moveaxis(grid, 2, 0)
        features += [
            [
                ndimage.map_coordinates(plane, coordinates, order=1, mode="nearest")
                for plane in planes
            ]
        ]
        labels.append(strokes[*points.T])
    forest = RandomForestClassifier(100, random_state=0)
    return forest.fit(np.hstack(features).T, np.concatenate(labels))


def predict_labels(forest: RandomForestClassifier, grid: np.ndarray, shape: tuple) -> np.ndarray:
    """Classify each patch, and interpolate the probabilities to the (H, W) `shape`."""
    probabilities = forest.predict_proba(grid.reshape(-1, grid.shape[2])).astype(np.float32)
    planes = [Image.fromarray(column.reshape(grid.shape[:2])) for column in probabilities.T]
    resized = [plane.resize(shape[::-1], Image.Resampling.BILINEAR) for plane in planes]
    return forest.classes_[np.argmax(resized, axis=0)]


def score_segmentation(data: Path, name: str, cache_directory: Path) -> Iterator[tuple[str, float]]:
    """Yield each protocol's mean IoU on the set `name`."""
    protocol, images, scores = load_protocol(data), load_set(data, name), []
    grids = [compute_patch_grid(image.pixels, cache_directory) for image in images]
    for grid, (_, mask, strokes, *_) in zip(grids, images, strict=True):
        scores.append([])
        for seed in range(CORRECTION_COUNT + 1):
            labels = predict_labels(train_forest([(grid, strokes)]), grid, mask.shape)
            scores[-1].append(protocol.compute_mean_iou(labels, mask, strokes))
            strokes = protocol.add_correction(strokes, labels, mask, seed)
    yield "mean IoU, initial strokes", np.mean(scores, axis=0)[0]
    yield "after five corrections", np.mean(scores, axis=0)[-1]
    pairs = list(zip(grids, images, strict=True))
    forest = train_forest(
        [(grid, image.strokes) for grid, image in pairs if image.split == "train"]
    )
    scores = [
        protocol.compute_mean_iou(predict_labels(forest, grid, image.mask.shape), image.mask)
        for grid, image in pairs
        if image.split == "test"
    ]
    yield "transfer to other images", np.mean(scores)


def measure_accuracy(
    data: Path, parts: list[str], cache_directory: Path
) -> Iterator[tuple[str, str, float]]:
    """Yield (set name, measure, value) for the selected `parts`."""
    for directory in find_labelled_directories(data) if set(parts) - {"segmentation"} else ():
        dataset, vectors = embed_directory(directory, cache_directory)
        if "retrieval" in parts:
            yield directory.name, "P@10", score_retrieval(dataset, vectors, False)
            yield directory.name, "P@10 with labels", score_retrieval(dataset, vectors, True)
        if "label-errors" in parts:
            labels = dataset.labels.codes
            scores = [score_label_errors(labels, vectors, seed) for seed in range(LABEL_SEEDS)]
            yield directory.name, "label errors, AP", np.mean(scores)
    for name in SET_NAMES if "segmentation" in parts else ():
        for measure, value in score_segmentation(data, name, cache_directory):
            yield name, measure, value


def main() -> int:
    parser = create_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--directory", type=Path, help="keeps the tokens between runs")
    options, results, scores = parser.parse_args(), Results("DINOv2-small"), {}
    with TemporaryDirectory() as name:
        (cache_directory := options.directory or Path(name)).mkdir(parents=True, exist_ok=True)
        for set_name, measure, value in measure_accuracy(
            options.data, options.only, cache_directory
        ):
            scores.setdefault(measure, {})[set_name] = value
            print(f"{set_name}: {measure}: {value:.3f}", file=sys.stderr)
    for measure, values in scores.items():
        notes = ", ".join(f"{name} {value:.3f}" for name, value in values.items())
        results.add_row(measure, round(float(np.mean([*values.values()])), 3), notes=notes)
    return results.print_table()


if __name__ == "__main__":
    sys.exit(main())
