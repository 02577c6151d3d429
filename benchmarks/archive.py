"""Accuracy and cost of duplicates, label errors, outliers, the map and clusters."""

import io
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from itertools import combinations, cycle
from pathlib import Path

import numpy as np
from common import Results, create_parser
from PIL import Image, ImageEnhance, ImageFilter
from scipy.spatial import KDTree
from sklearn.metrics import average_precision_score, normalized_mutual_info_score

import napari_runlength_cbir as cbir

TILE_SIZE = 128
COPIES_PER_CHANGE = 40
LABEL_SEEDS = 8

TIMING_SCRIPT = """
import json, sys, time, psutil, threading
import napari_runlength_cbir as cbir
store, task, result, peak = cbir.Store(sys.argv[1]), sys.argv[2], {}, [0]
def watch_memory(process=psutil.Process()):
    while True:
        peak[0] = max(peak[0], process.memory_info().rss)
        time.sleep(0.02)
threading.Thread(target=watch_memory, daemon=True).start()
start, cpu_start = time.perf_counter(), time.process_time()
if task == "map":
    store.compute_embedding(on_preview=lambda _: result.update(first=time.perf_counter() - start))
    store.compute_clusters()
elif task == "duplicates":
    result["groups"] = [[item.name for item in group] for group in store.find_duplicates()]
else:
    store.find_label_errors()
result.update(wall=time.perf_counter() - start, cpu=time.process_time() - cpu_start, peak=peak[0])
print(json.dumps(result))
"""


def recompress_image(image, rng):
    image.save(buffer := io.BytesIO(), "JPEG", quality=int(rng.integers(30, 80)))
    return Image.open(buffer)


def resize_image(image, rng):
    factor = rng.choice([0.5, 0.6, 0.75, 0.9, 1.25, 1.5])
    return image.resize((round(image.width * factor), round(image.height * factor)))


def crop_image(image, rng):
    size = round(image.width * rng.uniform(0.85, 0.97))
    left, top = rng.integers(image.width - size + 1, size=2).tolist()
    return image.crop((left, top, left + size, top + size))


def combine_changes(image, rng):
    for name in rng.choice([name for name in CHANGES if name != "three changes"], 3, replace=False):
        image = CHANGES[name](image, rng)
    return image


CHANGES = {
    "rotated": lambda image, rng: image.rotate(90 * int(rng.integers(1, 4))),
    "mirrored": lambda image, _: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "recompressed": recompress_image,
    "resized": resize_image,
    "cropped": crop_image,
    "brightened": lambda image, rng: ImageEnhance.Brightness(image).enhance(rng.uniform(1.05, 1.2)),
    "three changes": combine_changes,
}


def cut_distinct_tiles(data):
    """Cut the segmentation images into adjacent tiles, by name, omitting those of background."""
    tiles = {}
    for index, path in enumerate(sorted(data.glob("segmentation/*/images/*"))):
        image = Image.open(path).convert("RGB")
        for top in range(0, image.height - TILE_SIZE + 1, TILE_SIZE):
            for left in range(0, image.width - TILE_SIZE + 1, TILE_SIZE):
                tile = image.crop((left, top, left + TILE_SIZE, top + TILE_SIZE))
                if np.mean(np.asarray(tile.convert("L")) < 220) > 0.25:
                    tiles[f"{index}-{top}-{left}"] = tile
    return tiles


def plant_duplicates(data, directory):
    """Write distinct tiles, blank tiles and altered copies, named "ORIGINAL+CHANGE.png"."""
    rng, tiles = np.random.default_rng(0), cut_distinct_tiles(data)
    originals = rng.choice(list(tiles), COPIES_PER_CHANGE * len(CHANGES), replace=False)
    for original, (name, change) in zip(originals, cycle(CHANGES.items())):
        tiles[f"{original}+{name}"] = change(tiles[original], rng)
    for index in range(50):
        noise = np.random.default_rng(index // 2).normal(240, index // 10, (TILE_SIZE,) * 2)
        tiles[f"blank{index}"] = Image.fromarray(noise.clip(0, 255).astype(np.uint8)).convert("RGB")
    directory.mkdir()
    for name, tile in tiles.items():
        tile.save(directory / f"{name}.png", compress_level=1)
    return directory


def score_duplicates(groups):
    """Return the recall of each change, and the number of false pairs, from groups of names."""
    recalls, false_count = dict.fromkeys(CHANGES, 0.0), 0
    for group in groups:
        for names in combinations(sorted(Path(name).stem for name in group), 2):
            if names[1].startswith(f"{names[0]}+"):
                recalls[names[1].partition("+")[2]] += 1 / COPIES_PER_CHANGE
            else:
                false_count += 1
    return recalls, false_count


def measure_duplicates(data, directory, results):
    with cbir.Store(directory / "duplicates.cbir") as store:
        store.add(plant_duplicates(data, directory / "tiles"))
        groups = [[item.name for item in group] for group in store.find_duplicates()]
        size_note = f"among {len(store):,} tiles"
    recalls, false_count = score_duplicates(groups)
    notes = ", ".join(f"{name} {recall:.2f}" for name, recall in recalls.items())
    results.add_row("duplicates: recall", np.mean([*recalls.values()]), at_least=0.97, notes=notes)
    false_rate = 100 * false_count / (sum(recalls.values()) * COPIES_PER_CHANGE)
    results.add_row("duplicates: false pairs per 100 true", false_rate, at_most=1, notes=size_note)


def measure_labels(data, directory, results):
    for name in ("ebhi", "kather-grey"):
        with cbir.Store(directory / f"{name}.cbir") as store:
            store.add(data / name / "images", labels=data / name / "labels.csv")
            embedding, labels = store.compute_embedding(), store.get_catalog().labels
            neighbours = KDTree(embedding.coordinates).query(embedding.coordinates, 11)[1][:, 1:]
            agreement = np.mean(labels.codes[neighbours] == labels.codes[:, None])
            results.add_row(f"{name}: map neighbours with the same label", agreement)
            nmi = normalized_mutual_info_score(labels.codes, store.compute_clusters().assignments)
            results.add_row(f"{name}: mutual information of clusters and labels", nmi)
            scores = [score_label_errors(store, seed) for seed in range(LABEL_SEEDS)]
        notes = f"{min(scores):.2f} to {max(scores):.2f} over {LABEL_SEEDS} draws"
        results.add_row(f"{name}: label errors, AP", np.mean(scores), at_least=0.9, notes=notes)


def score_label_errors(store, seed):
    """Flip 5% of the labels at random, and return the average precision of their ranking."""
    items, rng = store.items(), np.random.default_rng(100 + seed)
    names = {item.label for item in items}
    flipped = [items[i] for i in rng.choice(len(items), round(0.05 * len(items)), replace=False)]
    for item in flipped:
        store.relabel(item, label=rng.choice(sorted(names - {item.label})))
    scores = {suspect.item.id: suspect.score for suspect in store.find_label_errors(len(items))}
    for item in flipped:
        store.relabel(item, label=item.label)
    return average_precision_score(
        [item in flipped for item in items], [scores.get(item.id, 0) for item in items]
    )


def measure_outliers(data, directory, results):
    """Blur 2% of ebhi, and draw a stroke of translucent ink on another 2%."""
    rng, paths = np.random.default_rng(0), sorted(data.glob("ebhi/images/*/*"))
    inks = cycle([(0.2, 0.35, 0.8), (0.25, 0.65, 0.45), (0.2, 0.2, 0.2), (0.95, 0.3, 0.3)])
    (directory := directory / "outliers").mkdir()
    for index, path in enumerate(paths):
        kind = {0: "blurred", 25: "inked"}.get(index % 50, "unchanged")
        pixels = np.array(image := Image.open(path).convert("RGB"))
        if kind == "blurred":
            pixels = np.array(image.filter(ImageFilter.GaussianBlur(rng.uniform(1.5, 4))))
        elif kind == "inked":
            stroke = np.s_[50 : 50 + rng.integers(35, 130)]
            pixels[stroke] = pixels[stroke] * next(inks)
        Image.fromarray(pixels).save(directory / f"{kind}-{index}.png", compress_level=1)
    with cbir.Store(directory / "outliers.cbir") as store:
        store.add(directory)
        flagged, outcomes = {outlier.item for outlier in store.find_outliers()}, defaultdict(list)
        for item in store.items():
            outcomes[item.name.partition("-")[0]].append(item in flagged)
    for kind, values in outcomes.items():
        results.add_row(
            f"outliers: {kind} tiles flagged", np.mean(values), notes=f"of {len(values)}"
        )


def measure_scale(data, directory, results, sizes):
    """Time each task in a new process, on stores that hold the planted copies among fillers."""
    from archive_filler import build_filled_store

    tiles = plant_duplicates(data, directory / "planted")
    cpu_times = defaultdict(list)
    for size in sizes:
        path = build_filled_store(directory, tiles, size)
        for task in ("map", "duplicates", "label errors"):
            run = json.loads(
                subprocess.check_output([sys.executable, "-c", TIMING_SCRIPT, path, task])
            )
            name, is_map = f"{size:,} tiles, {task}", task == "map"
            cpu_times[task].append(run["cpu"] / size)
            if is_map:
                target = 3 if size <= 100_000 else None
                results.add_row(f"{name}: first preview", run["first"], "s", at_most=target)
            notes = f"{run['cpu']:.1f} s of CPU{'; with t-SNE and clusters' * is_map}"
            results.add_row(name, run["wall"], "s", at_most=None if is_map else 120, notes=notes)
            results.add_row(f"{name}: peak memory", run["peak"] / 1e6, "MB", at_most=1000)
            if task == "duplicates":
                recalls = score_duplicates(run["groups"])[0]
                notes = ", ".join(f"{change} {recall:.2f}" for change, recall in recalls.items())
                results.add_row(f"{name}: recall", np.mean([*recalls.values()]), notes=notes)
    for task, times in cpu_times.items():
        results.add_row(
            f"{task}: growth of CPU time per tile", times[-1] / times[0], "x", at_most=1.5
        )


def main():
    sections = {
        "duplicates": measure_duplicates,
        "labels": measure_labels,
        "outliers": measure_outliers,
        "scale": lambda *arguments: measure_scale(*arguments, options.tiles),
    }
    parser = create_parser(__doc__)
    parser.add_argument("--only", choices=sections, nargs="+", default=sections)
    parser.add_argument("--tiles", type=int, nargs="+", default=[100_000, 1_000_000])
    options, results = parser.parse_args(), Results("Archive")
    with tempfile.TemporaryDirectory() as directory:
        for name in options.only:
            sections[name](options.data.resolve(), Path(directory), results)
    return results.print_table()


if __name__ == "__main__":
    sys.exit(main())
