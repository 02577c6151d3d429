"""ASSERT: feature extraction time, ranking fit time, and region against global features."""

import csv
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from common import Results, create_parser, measure_median_time, time_call
from PIL import Image

import napari_runlength_cbir as cbir
from napari_runlength_cbir.file_output import write_csv
from napari_runlength_cbir.search.rankings import RANKINGS, fit_ranker

MIN_REGION_COUNT = 1000


def measure_extraction(data: Path, results: Results) -> None:
    """Time a region of a real slice from its file, so that reading and the lung mask count."""
    mask = np.zeros((512, 512), bool)
    mask[280:380, 90:190] = True
    for method in ("assert", "assert-lung"):
        duration = measure_median_time(
            partial(cbir.signature, data / "ct" / "chest.dcm", mask, method), 10
        )
        results.add_row(f"{method}: a 100 px region of a 512 px slice", duration, "s", at_most=0.1)


def write_mask_table(ebhi: Path, directory: Path, split_masks: bool) -> Path:
    """Write a label table with a row for each mask that is not empty, or for each half of one."""
    directory.mkdir()
    rows = []
    for row in csv.DictReader((ebhi / "labels.csv").read_text("utf-8").splitlines()):
        mask_path = ebhi / "masks" / Path(row["path"]).relative_to("images")
        if not mask_path.exists():  # Two images have no mask.
            continue
        with Image.open(mask_path) as file:
            mask = np.asarray(file.convert("L")) > 127
        pixel_ranks = mask.cumsum().reshape(mask.shape)
        upper_half = pixel_ranks <= pixel_ranks.max() // 2
        for region_mask in filter(
            np.any, [mask & upper_half, mask & ~upper_half] if split_masks else [mask]
        ):
            Image.fromarray(region_mask).save(path := directory / f"{len(rows)}.png")
            rows.append([ebhi / row["path"], row["label"], row["case"], path])
    write_csv(directory / "labels.csv", ["path", "label", "case", "mask"], rows)
    return directory / "labels.csv"


def measure_fitting(ebhi: Path, directory: Path, results: Results) -> None:
    """Fit every ranking to real regions, with their true labels and with 2, 40 and 300 labels."""
    table = write_mask_table(ebhi, directory / "halves", split_masks=True)
    for method in ("assert", "multiscale", "zheng"):
        with cbir.Store(directory / f"{method}.cbir", method) as store:
            store.add(ebhi / "images", labels=table)
            training = store.sample_training_data(store.get_catalog().is_region)
        region_count, true_labels = len(training.labels), training.labels
        assert region_count >= MIN_REGION_COUNT, f"only {region_count} regions"
        labelings = [
            true_labels,
            true_labels % 2,
            np.arange(region_count) % 40,
            np.arange(region_count) % 300,
        ]
        for name in RANKINGS:
            times = {
                len(set(labels)): time_call(
                    partial(fit_ranker, name, replace(training, labels=labels, label_names=()))
                )
                for labels in labelings
            }
            notes = "; ".join(f"{labels} labels: {s:.2g} s" for labels, s in times.items())
            measure = f"{method}: fitting {name} to {region_count:,} regions"
            results.add_row(measure, max(times.values()), "s", at_most=30, notes=notes)


def compare_region_and_global(ebhi: Path, directory: Path, results: Results) -> None:
    """Compare region features with global ones over the four best hits, the case left out."""
    with cbir.Store(directory / "whole.cbir", "assert") as store:
        store.add(
            ebhi / "images", labels=write_mask_table(ebhi, directory / "masks", split_masks=False)
        )
        store.remove([item for item in store.items() if item.kind != "region"])
        rankings = [name for name in RANKINGS if name != "labels"]
        evaluation = cbir.evaluate(store, top=4, rankings=rankings)
    for result in evaluation.region_results + evaluation.results:
        scores = result.overall
        notes = f"{scores['queries']} queries, chance {100 * scores['chance']:.1f}%"
        results.add_row(f"ebhi, 4 hits: {result.name}", 100 * scores["precision"], "%", notes=notes)


def main() -> int:
    """Run the selected measurements."""
    parser = create_parser(__doc__)
    parser.add_argument("--only", choices=["describe", "fit", "precision"])
    options, results = parser.parse_args(), Results("ASSERT")
    data = options.data.resolve()
    with tempfile.TemporaryDirectory() as directory:
        if options.only in (None, "describe"):
            measure_extraction(data, results)
        if options.only in (None, "fit"):
            measure_fitting(data / "ebhi", Path(directory), results)
        if options.only in (None, "precision"):
            compare_region_and_global(data / "ebhi", Path(directory), results)
    return results.print_table()


if __name__ == "__main__":
    sys.exit(main())
