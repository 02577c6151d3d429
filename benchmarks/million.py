"""Search, feedback, opening and adding at 100,000 and 1,000,000 tiles, beside faiss."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import faiss
import numpy as np
from common import Results, compare_interleaved, create_parser, measure_median_time, time_call
from large_store import build_large_store, read_real_images, write_placeholder_slide
from PIL import Image

import napari_runlength_cbir as cbir
from napari_runlength_cbir.concurrency import THREAD_COUNT

SIZES = (10_000, 100_000, 1_000_000)
QUERY_COUNT = 20

FIRST_QUERY_SCRIPT = """
import json, sys, time, numpy, psutil
import napari_runlength_cbir as cbir
Store, image = cbir.Store, numpy.load(sys.argv[2])
start = time.perf_counter()
store = Store(sys.argv[1])
store.query(image, mpp=1, exclude_case="case 0")
print(json.dumps([time.perf_counter() - start, psutil.Process().memory_info().rss]))
"""


def measure_first_query(path: Path, query: np.ndarray) -> tuple[float, float]:
    """Open and query in a new process. Return the median seconds and resident bytes."""
    np.save(file := path.with_name("query.npy"), query)
    command = [sys.executable, "-c", FIRST_QUERY_SCRIPT, path, file]
    return tuple(np.median([json.loads(subprocess.check_output(command)) for _ in range(3)], 0))


def measure_label_query_command(path: Path, query: np.ndarray, results: Results) -> None:
    """Time `query --ranking labels` in new processes: with an empty cache, and then with it."""
    with tempfile.TemporaryDirectory() as directory:
        Image.fromarray(query).save(image := Path(directory, "query.png"))
        command = ["runlength-cbir", "query", image, "--store", path, "--mpp", "1"]
        environment = os.environ | {"RUNLENGTH_CBIR_HOME": directory}

        def run_command() -> None:
            subprocess.check_output([*command, "--ranking", "labels"], env=environment)

        times = {"first": time_call(run_command), "later": measure_median_time(run_command)}
    for name, time in times.items():
        results.add_row(f"command by labels at 100,000: {name}", time, "s", at_most=1)


def compare_with_faiss(store: cbir.Store, queries: list[np.ndarray], results: Results) -> None:
    """Time whole queries, signatures included, and check them against unrounded vectors."""
    ranker, ids = store.get_ranker()[0], store.get_catalog().ids
    blocks = np.array_split(ids, 100)
    exact = np.vstack(
        [ranker.project_signatures(store.signatures(b)).astype(np.float32) for b in blocks]
    )
    index = faiss.IndexFlatL2(exact.shape[1])
    index.add(exact)
    points = ranker.project_signatures(
        np.vstack([store.prepare(q, mpp=1).signatures for q in queries])
    )
    points = points.astype(np.float32)
    excluded = store.get_catalog().cases.match_names("case 0")

    def run_queries(**options: object) -> list[list[cbir.Hit]]:
        return [store.query(q, mpp=1, exclude_case="case 0", **options) for q in queries]

    judged = store.query(queries[0], 20, mpp=1)

    def search_flat_index(threads: int) -> None:
        faiss.omp_set_num_threads(threads)
        for point in points:
            index.search(point[None], 10)

    times = compare_interleaved(
        {
            "ours": run_queries,
            "faiss": lambda: search_flat_index(1),
            "faiss, threads": lambda: search_flat_index(THREAD_COUNT),
            "feedback": lambda: run_queries(relevant=judged[::2], irrelevant=judged[1::2]),
        }
    )
    times["faiss"] = min(times["faiss"], times["faiss, threads"])
    match_count = 0
    for point, hits in zip(points, run_queries(), strict=True):
        squares = np.where(excluded, np.inf, np.square(exact - point).sum(axis=1))
        match_count += len({hit.id for hit in hits} & set(ids[np.argpartition(squares, 10)[:10]]))
    row = {name: f"{1000 * time / len(queries):.1f} ms" for name, time in times.items()}
    notes = f"{row['ours']} against {row['faiss']}; {exact.shape[1]} wide"
    results.add_row("query / faiss", times["ours"] / times["faiss"], "x", at_most=0.5, notes=notes)
    results.add_row("recall of the 10 best", match_count / (10 * len(queries)), at_least=0.99)
    ratio = times["feedback"] / times["ours"]
    results.add_row("feedback / query", ratio, "x", at_most=5, notes=row["feedback"])
    distinct = len(np.unique(exact.view(f"V{exact.strides[0]}")))
    results.add_row("distinct vectors", distinct / len(exact))


def measure_task_costs(path: Path, slide: Path, query: np.ndarray) -> dict[str, float]:
    """Time each task on a copy of a store."""
    first_query_time, memory = measure_first_query(path, query)
    copy = shutil.copy(path, path.with_name("copy.cbir"))
    with cbir.Store(copy) as store:

        def run_queries() -> None:
            store.query(query, mpp=1, exclude_case="case 0")

        times = {
            "open and first answer": first_query_time,
            "query": measure_median_time(run_queries),
            "list the files": measure_median_time(lambda: (store.info(), store.files("", 1000))),
            "add a slide of 10,000 tiles": time_call(lambda: store.add(slide)),
            "the next query": time_call(run_queries),
            "evaluate": time_call(lambda: cbir.evaluate(store, leave_out="item")),
        }
    Path(copy).unlink()
    return times | {"memory": memory}


def main() -> int:
    parser = create_parser(__doc__)
    parser.add_argument("--directory", type=Path, help="keep the stores here for another run")
    options = parser.parse_args()
    results = Results(f"A million tiles, {THREAD_COUNT} threads")
    with tempfile.TemporaryDirectory() as temporary:
        directory = (options.directory or Path(temporary)).resolve()
        paths = [build_large_store(directory, options.data, size) for size in SIZES]
        images = read_real_images(options.data)
        queries = [image[:128, -128:].copy() for image in images[:: len(images) // QUERY_COUNT]]
        with cbir.Store(paths[-1]) as store:
            compare_with_faiss(store, queries[:QUERY_COUNT], results)
        measure_label_query_command(paths[1], queries[0], results)
        slide = write_placeholder_slide(directory, images)
        small, middle, large = (measure_task_costs(path, slide, queries[0]) for path in paths)
        bytes_per_tile = paths[-1].stat().st_size / SIZES[-1]
    results.add_row("disk per tile", bytes_per_tile, "B", at_most=1500, notes="overviews included")
    memory = large.pop("memory") / 1e6
    results.add_row("memory", memory, "MB", at_most=500, notes="the whole process")
    results.add_row("open and first answer", large["open and first answer"], "s", at_most=2)
    for task, time in large.items():
        notes = ", ".join(f"{1000 * row[task]:,.1f}" for row in (small, middle, large))
        notes += " ms at 10,000, 100,000 and 1,000,000"
        results.add_row(f"{task}: 10x the data", time / middle[task], "x", at_most=10, notes=notes)
    return results.print_table()


if __name__ == "__main__":
    sys.exit(main())
