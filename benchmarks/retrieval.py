"""Retrieval accuracy, robustness and cost of the multiscale signature, on labelled directories.

The argument is a directory with labels.csv (path,label[,case]) or with images/<label>/, or a parent
of such directories. Masks, if any, mirror images/ in masks/. A query excludes its own case, except
where a copy must retrieve its original.
"""

import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from common import Results, create_parser
from PIL import Image
from retrieval_costs import TOP, measure_search_costs, measure_signature_costs
from retrieval_transforms import COPY_TRANSFORMS, PERTURBATIONS, REGION_TRANSFORMS
from rich.console import Console
from rich.markup import escape
from rich.table import Table

import napari_runlength_cbir as cbir
from napari_runlength_cbir.evaluation.dataset import EvaluationDataset
from napari_runlength_cbir.search.feedback import (
    DEFAULT_FEEDBACK,
    FEEDBACK_METHODS,
)
from napari_runlength_cbir.search.ranker import FeatureLayout, TrainingSet
from napari_runlength_cbir.search.rankings import fit_ranker
from napari_runlength_cbir.search.top_k import select_top_k
from napari_runlength_cbir.signatures.methods import FeatureExtractor

JUDGED_COUNT = 20
# What an independent NumPy version of "zheng" scored on these sets.
ZHENG_REFERENCE_SCORES = {"ebhi": 0.329, "kather-grey": 0.574, "kather": 0.368}
REGION_DATASET = "ebhi"  # the set for which the targets of crops, masks and feedback are stated


class LabelledArchive:
    """A labelled directory in a store, and the items that serve as queries."""

    def __init__(self, directory, store, queries):
        self.directory, self.store = directory, store
        table = directory / "labels.csv"
        images = directory / "images" if (directory / "images").is_dir() else directory
        labels = {"labels": table} if table.exists() else {"folder_labels": True}
        store.add(images, tile=0, **labels)
        self.dataset = EvaluationDataset.from_catalog(store.get_catalog(), "case", {})
        self.rows = self.dataset.sample_rows(queries, balanced=False)
        self.items = store.items(self.dataset.ids[self.rows])
        self.images = [self._read_pixels(item) for item in self.items]

    def _read_pixels(self, item):
        with self.store.open(item) as source:
            return source.render_thumbnail(max_size=max(source.shape))[
                ..., 0 if source.kind == "grey" else np.s_[:]
            ]

    def query_other_cases(self, query, item, top=TOP, **options):
        exclusion = {"exclude_case": item.case} if item.case else {"exclude_path": item.path}
        return self.store.query(query, top, **exclusion, **options)

    def score_transform(self, transform):
        """Return the fraction of transformed images whose top hit is the original, and P@10."""
        top_matches, precisions = [], []
        for index, (item, pixels) in enumerate(zip(self.items, self.images, strict=True)):
            query = self.store.prepare(*transform(pixels, index), mpp=item.mpp)
            # A directory may hold the same image twice.
            top_matches.append(
                np.array_equal(*self.store.signatures([self.store.query(query, 1)[0].id, item.id]))
            )
            precisions.append(compute_precision(self.query_other_cases(query, item), item))
        return np.mean(top_matches), np.mean(precisions)

    def apply_dataset_mask(self, pixels, index):
        """Mask an image by its file in masks/, where it has one that is not empty."""
        path = (
            self.directory / "masks" / self.items[index].path.relative_to(self.directory / "images")
        )
        mask = np.asarray(Image.open(path).convert("L")) > 127 if path.exists() else None
        return pixels, mask if np.any(mask) else None

    def score_feedback(self):
        """Judge the first 20 hits by label, and return each rule's precision in the next 10."""
        precisions = defaultdict(list)
        for item in self.items:
            hits = self.query_other_cases(item, item, JUDGED_COUNT + TOP)
            precisions["none"].append(compute_precision(hits[JUDGED_COUNT:], item))
            marks = {
                "relevant": [hit for hit in hits[:JUDGED_COUNT] if hit.label == item.label],
                "irrelevant": [hit for hit in hits[:JUDGED_COUNT] if hit.label != item.label],
            }
            for rule in FEEDBACK_METHODS:
                hits = self.query_other_cases(item, item, feedback=rule, **marks)
                precisions[rule].append(compute_precision(hits, item))
        return {rule: np.mean(values) for rule, values in precisions.items()}

    def score_blocks(self, kinds, ranking, in_folds, queries=None):
        """Return P@10 on the block `kinds`. With `in_folds`, the query fold is not stored.

        `queries` holds a signature to query with instead of each item's own.
        """
        dataset, layout = self.dataset, self.store.layout
        selected = [i for i, name in enumerate(layout.names) if get_block_kind(name) in kinds]
        layout = FeatureLayout(tuple(layout.names[i] for i in selected), layout.distance)
        signatures, labels = self.store.signatures(dataset.ids)[:, selected], dataset.labels.codes
        queries = signatures[self.rows] if queries is None else queries[:, selected]
        folds = dataset.fold_indices if in_folds else np.zeros(len(dataset))
        precisions = []
        for fold in np.unique(folds[self.rows]):
            is_stored = (folds != fold) | (not in_folds)
            targets = (
                labels[is_stored],
                dataset.groups[is_stored],
                dataset.categories.codes[is_stored],
            )
            ranker = fit_ranker(ranking, TrainingSet(layout, signatures[is_stored], *targets))
            vectors = ranker.embed_signatures(signatures)
            is_query = folds[self.rows] == fold
            for row, query in zip(self.rows[is_query], queries[is_query], strict=True):
                distances = ranker.compute_distances(query[None], vectors)
                hits = select_top_k(
                    distances, TOP, is_stored & (dataset.groups != dataset.groups[row])
                )
                precisions.append(np.mean(labels[hits] == labels[row]))
        return np.mean(precisions)


def get_block_kind(feature):
    return feature.partition("/")[0].split()[0]


BLOCK_KINDS = dict.fromkeys(
    map(get_block_kind, FeatureExtractor.from_name().list_feature_names("RGB"))
).keys()


def compute_precision(hits, item):
    return sum(hit.label == item.label for hit in hits) / max(len(hits), 1)


def measure_accuracy(archive, queries):
    """Yield (table, row, value) for one directory."""
    evaluate = partial(cbir.evaluate, archive.store, TOP, queries=queries)
    results = evaluate(methods=["histogram", "zheng", "multiscale"]).results
    yield "P@10", "chance", results[0].overall["chance"]
    for result in results + evaluate(rankings="labels").results:
        yield "P@10", result.name, result.overall["precision"]

    # A stored item gains from its own case having shaped the metric, even though that is no hit.
    unseen = archive.score_blocks(BLOCK_KINDS, "appearance", in_folds=True)
    yield "P@10", "multiscale, case not stored", unseen

    baseline = np.mean(
        [compute_precision(archive.query_other_cases(item, item), item) for item in archive.items]
    )
    masks = (
        {"own mask": archive.apply_dataset_mask} if (archive.directory / "masks").is_dir() else {}
    )
    for name, transform in (COPY_TRANSFORMS | PERTURBATIONS | REGION_TRANSFORMS | masks).items():
        top_match_rate, transformed = archive.score_transform(transform)
        if name in COPY_TRANSFORMS | PERTURBATIONS:
            yield "finds its original first", name, top_match_rate
        yield "fraction of P@10 retained", name, transformed / baseline
    # A crop gains from its own image being stored, even though that is never a hit.
    score_unseen = partial(archive.score_blocks, BLOCK_KINDS, "appearance", True)
    for name in ("centre 64 px", "random 64 px"):
        crops = [REGION_TRANSFORMS[name](pixels, n)[0] for n, pixels in enumerate(archive.images)]
        crop_signatures = np.array([cbir.signature(crop) for crop in crops])
        yield (
            "fraction of P@10 retained",
            f"{name}, case not stored",
            score_unseen(crop_signatures) / unseen,
        )
    for rule, value in archive.score_feedback().items():
        yield "precision after feedback", rule, value


def measure_ablation(archive):
    """Yield (table, row, value) without each kind of block, and with it but no other texture."""
    kinds = [kind for kind in BLOCK_KINDS if kind != "size"]  # which affects only small regions
    color_blocks = {"palette", "colour"}
    choices = {"all": set(kinds)} | {f"without {kind}": set(kinds) - {kind} for kind in kinds}
    choices["palette and colour"] = color_blocks
    choices |= {
        f"these and {kind}": color_blocks | {kind} for kind in kinds if kind not in color_blocks
    }
    for ranking in ("appearance", "labels"):
        for name, selected_kinds in choices.items():
            value = archive.score_blocks(selected_kinds, ranking, in_folds=ranking == "labels")
            yield f"ablation: P@10 by {ranking}", name, value


def check_targets(figures, results):
    """Compare `figures`, {table: {row: {directory: value}}}, with their targets."""
    scores = figures["P@10"]
    for name, target in (("multiscale", 0.72), ("multiscale (labels)", 0.81)):
        results.add_row(f"mean P@10, {name}", np.mean([*scores[name].values()]), at_least=target)
    for directory, score in scores["multiscale"].items():
        lead = score - max(scores["histogram"][directory], scores["zheng"][directory])
        results.add_row(f"{directory}: lead over histogram and zheng", lead, at_least=0)
        worst = min(
            figures["finds its original first"][name][directory] for name in COPY_TRANSFORMS
        )
        results.add_row(f"{directory}: worst kind of copy found first", worst, at_least=0.99)
        if directory in ZHENG_REFERENCE_SCORES:
            gap = abs(scores["zheng"][directory] - ZHENG_REFERENCE_SCORES[directory])
            results.add_row(
                f"{directory}: zheng's gap from {ZHENG_REFERENCE_SCORES[directory]}",
                gap,
                at_most=0.04,
            )
    if REGION_DATASET in scores["multiscale"]:
        for name in ("centre 64 px", "random 64 px", "random outline", "own mask"):
            if selected := figures["fraction of P@10 retained"].get(name, {}).get(REGION_DATASET):
                results.add_row(f"{REGION_DATASET}: P@10 retained, {name}", selected, at_least=0.85)
        after = figures["precision after feedback"][DEFAULT_FEEDBACK][REGION_DATASET]
        results.add_row(f"{REGION_DATASET}: precision after feedback", after, at_least=0.8)


def print_figures(figures, directories):
    for title, rows in figures.items():
        table = Table("", *map(escape, directories), "mean", title=title)
        for row, values in rows.items():
            cells = [f"{values[name]:.3f}" if name in values else "" for name in directories]
            table.add_row(row, *cells, f"{np.mean([*values.values()]):.3f}")
        Console(width=120).print(table)


def find_labelled_directories(data):
    def is_labelled(directory):
        return (directory / "labels.csv").exists() or (directory / "images").is_dir()

    return [data] if is_labelled(data) else sorted(filter(is_labelled, data.iterdir()))


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--queries", type=int, default=1000, help="at most, for each directory")
    parser.add_argument("--only", choices=["accuracy", "ablation", "cost"], help="run one part")
    options = parser.parse_args()
    directories = find_labelled_directories(options.data.resolve())
    if not directories:
        parser.error("no directory holds labels.csv or images/")
    sections = [options.only] if options.only else ["accuracy", "ablation", "cost"]
    figures, results = defaultdict(lambda: defaultdict(dict)), Results("Retrieval")
    for directory in directories:
        with (
            tempfile.TemporaryDirectory() as temporary_directory,
            cbir.Store(Path(temporary_directory, "s.cbir")) as store,
        ):
            archive, measurements = LabelledArchive(directory, store, options.queries), []
            if "accuracy" in sections:
                measurements += measure_accuracy(archive, options.queries)
            if "ablation" in sections:
                measurements += measure_ablation(archive)
            if "cost" in sections and directory == directories[0]:
                measure_signature_costs(archive.images[0], results)
                measure_search_costs(store.sample_training_data(), results)
        for table, row, value in measurements:
            figures[table][row][directory.name] = value
    print_figures(figures, [directory.name for directory in directories])
    if "accuracy" in sections:
        check_targets(figures, results)
    return 0 if sections == ["ablation"] else results.print_table()


if __name__ == "__main__":
    sys.exit(main())
