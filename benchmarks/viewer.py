"""The response times of the widgets, in a real napari window. It needs a display.

Painting and the live prediction are timed by workspace.py, and first use by first_use.py.
"""

import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from common import create_parser, time_call
from large_store import build_large_store
from viewer_window import SKIN_SLIDE, BenchmarkWindow

import napari_runlength_cbir as cbir
from napari_runlength_cbir.gui.layers.codes import CODES
from napari_runlength_cbir.gui.layers.roles import find_layer
from napari_runlength_cbir.gui.models.review import REVIEW_KINDS
from napari_runlength_cbir.gui.models.store_handle import StoreHandle
from napari_runlength_cbir.gui.models.task_runner import TaskRunner

PARTS = ("images", "slides", "stores", "curation", "maps")
CALIBRATION = {"scale": (0.5, 0.5), "units": ("um", "um")}


def benchmark_k_slider(window: BenchmarkWindow, name: str, max_ms: float | None = None) -> None:
    """Time new values of k until their codes are in the layer, with painting turned off."""
    panel = window.dock["Quantize"]
    window.add_times(f"Quantize: first preview, {name}", [window.time_action(panel.update_preview)])

    def time_change(k: int) -> float:
        previous = panel.model.quantized
        set_k = partial(setattr, panel.k, "value", k)
        return window.time_action(set_k, lambda: panel.model.quantized is not previous)

    window.canvas.setUpdatesEnabled(False)
    times = [time_change(k) for k in (*range(10, 22), 16)]
    window.add_times(f"Quantize: k slider, {name}", times, max_ms)
    times = [time_change(k) for k in (*range(249, 256), 16)][:-1]
    window.add_times(f"Quantize: k slider near 255, {name}", times, max_ms)
    window.canvas.setUpdatesEnabled(True)


def benchmark_images(window: BenchmarkWindow) -> None:
    """Time Quantize and Signature."""
    for name, size, max_ms in (("256 px", 256, None), ("4 megapixels", 2048, 50)):
        top = 1400 - size // 2
        window.viewer.add_image(window.skin_pixels[top : top + size, -size:].copy(), **CALIBRATION)
        benchmark_k_slider(window, name, max_ms)
        window.time_action(lambda: window.dock["Signature"])
        times = [window.time_action(window.dock["Signature"].compute_curves) for _ in range(3)]
        window.add_times(f"Signature: {name}", times)
        window.dock["Quantize"]
        window.remove_layers()


def benchmark_slides(window: BenchmarkWindow) -> None:
    """Time previewing and panning."""
    process = psutil.Process()
    initial_bytes = peak_bytes = process.memory_info().rss
    duration = window.open_slide(window.create_slide(is_huge=True), "Quantize")
    window.add_times("Open slide: 100,000 px", [duration])
    benchmark_k_slider(window, "100,000 px")
    for zoom in (0.02, 0.1, 0.5, 2):
        window.time_panning((25_000, 11_000), zoom)
        peak_bytes = max(peak_bytes, process.memory_info().rss)
    added_mb = (peak_bytes - initial_bytes) / 1e6
    window.results.add_row("Previewing 100,000 px: memory added", added_mb, "MB", at_most=1000)
    window.remove_layers()

    window.open_slide(window.create_slide(), "Quantize")
    window.time_action(window.dock["Quantize"].update_preview)
    window.profiler.longest_stalls.clear()
    frame_times: dict[bool, list[float]] = {False: [], True: []}
    for row in range(8):  # each pass is over tissue that has not been read
        has_codes = find_layer(window.viewer, CODES).visible = bool(row % 2)
        frame_times[has_codes] += window.time_panning((3000 + 1200 * row, 3000), (2, 0.6)[row // 4])
    window.add_times("Panning a gigapixel slide: a frame", frame_times[False])
    ratio = sum(frame_times[True]) / sum(frame_times[False])
    window.results.add_row("Panning with the k-codes over without", ratio, "x", at_most=1.3)
    window.remove_layers()


def benchmark_store(window: BenchmarkWindow, name: str, path: Path) -> None:
    """Time listing, searching and evaluating one store."""
    from gui_driver import type_on_canvas

    search, table = window.dock["Search"], window.dock["Store"].contents
    use_store, time_action = window.session.store.use_store, window.time_action

    def time_key(key: str) -> float:
        previous = search.model.result
        press_key = partial(type_on_canvas, window.viewer, key)
        return time_action(press_key, lambda: search.model.result is not previous)

    time_action(partial(use_store, StoreHandle(window.user_directory / "missing.cbir")))
    duration = time_action(partial(use_store, StoreHandle(path)), lambda: table.model.entries)
    window.add_times(f"Store: open and list {name}", [duration])
    times = []
    for index in range(8):
        window.draw_square(700 + 100 * index, 900)
        times.append(time_key("q"))
    window.add_times(f"Search: key to gallery, {name}", times, 150 if "100,000" in name else None)
    window.results.add_row(f"Search: the first of them, {name}", 1e3 * times[0], "ms")
    times = [
        time_action(partial(search.open_hit, index), lambda: not search.runner.is_busy)
        for index in range(5)
    ]
    window.add_times(f"Search: open a hit, {name}", times)
    time_action(search.go_back)
    times = [time_key("g") + time_key("Q") for _ in range(3)]
    window.add_times(f"Search: mark, and again, {name}", times)
    window.add_times(f"Search: why it matched, {name}", [time_action(search.explain_hit)])
    dialog = search.explanation_dialog
    assert dialog.explanation, dialog.task_status.message.text()
    dialog.close()
    evaluate = window.dock["Evaluate"]
    window.add_times(f"Evaluate: {name}", [time_action(evaluate.run_evaluation)])
    assert evaluate.model.evaluation, evaluate.runner.status


def benchmark_stores(window: BenchmarkWindow, tile_counts: list[int]) -> None:
    """Time Store, Search and Evaluate."""
    ebhi_directory = window.data_directory / "ebhi"
    with cbir.Store(window.user_directory / "ebhi.cbir") as small_store:
        small_store.add(ebhi_directory / "images", ebhi_directory / "labels.csv", mpp=1)
    window.open_slide(window.data_directory / SKIN_SLIDE, "Search")
    benchmark_store(window, "511 images", small_store.path)
    for count in tile_counts:
        path = build_large_store(window.cache_directory, window.data_directory, count)
        benchmark_store(window, f"{count:,} tiles", path)
    window.remove_layers()
    panel = window.dock["Store"]
    inputs = {"511 images": ebhi_directory / "images", "a gigapixel slide": window.create_slide()}
    for name, path in inputs.items():
        window.session.store.use_store(
            handle := StoreHandle(window.user_directory / f"{name}.cbir")
        )
        store = handle.open_store(create=True)
        duration = window.time_action(partial(panel.add_paths, [path]))
        window.add_times(f"Store: add {name}", [duration])
        assert len(store), panel.runner.status


def benchmark_curation(window: BenchmarkWindow) -> None:
    """Time Browse, Clusters and Review on 10,000 tiles."""
    path = build_large_store(window.cache_directory, window.data_directory, 10_000)
    window.time_action(partial(window.session.store.use_store, StoreHandle(path)))
    dock = window.dock

    def start_review(kind: str) -> None:
        dock["Review"].kind.setCurrentText(kind)
        dock["Review"].start_review()

    for name, action in {
        "Browse: list": lambda: dock["Browse"],
        "Browse: map": lambda: dock["Browse"].map_button.click(),
        "Clusters: find": lambda: dock["Clusters"].find_clusters(),
        **{f"Review: {kind.lower()}": partial(start_review, kind) for kind in REVIEW_KINDS},
    }.items():
        window.add_times(f"{name}, 10,000 tiles", [window.time_action(action)])
    assert not any(runner.is_error for runner in TaskRunner.instances)


def benchmark_heat_map(window: BenchmarkWindow, name: str, path: Path, offset: int) -> None:
    """Time the heat maps of a slide that is wholly in view, and the same without a viewer."""
    window.open_slide(path, "Annotate")
    window.draw_square(offset, offset)
    panel, display_times = window.dock["Annotate"], []
    model, selection = panel.workspace.heat_map, window.session.selection

    def record_display_time() -> None:
        if model.result is not None and not display_times:
            window.canvas.grabFramebuffer()  # waits until the map has been drawn
            display_times.append(time.perf_counter() - start)

    model.result_changed.connect(record_display_time)
    start = time.perf_counter()
    duration = window.time_action(panel.find_regions)
    model.result_changed.disconnect(record_display_time)
    assert model.result.done == 1
    window_size = model.result.window
    window.results.add_row(f"Heat map: first in view, {name}", display_times[0], "s", at_most=2)
    window.add_times(f"Heat map: whole, {name}, {window_size} px windows", [duration])
    regions = selection.get_region_loader(selection.get_plane())()
    duration = time_call(lambda: cbir.heat_map(path, regions))
    window.results.add_row(f"Heat map: the same from Python, {name}", 1e3 * duration, "ms")
    window.canvas.setUpdatesEnabled(False)
    times = []
    for index in range(1, 6):
        window.draw_square(offset + 40 * index, offset)
        times.append(window.time_action(panel.find_regions, lambda: model.result is not None))
        assert (model.result.done, model.result.window) == (1, window_size)
    window.canvas.setUpdatesEnabled(True)
    window.add_times(f"Heat map: a second one, {name}", times, 100)
    window.remove_layers()


def benchmark_maps(window: BenchmarkWindow) -> None:
    """Time heat maps on a small and on a large slide."""
    benchmark_heat_map(window, "6 Mpx", window.data_directory / SKIN_SLIDE, 1000)
    benchmark_heat_map(window, "1 Gpx", window.create_slide(), 9000)


def main() -> int:
    """Run the selected parts, and print the table."""
    parser = create_parser(__doc__)
    parser.add_argument("--directory", type=Path, help="keeps large stores and slides between runs")
    parser.add_argument("--tiles", type=int, nargs="*", default=[100_000, 1_000_000])
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    benchmarks = {
        "images": benchmark_images,
        "slides": benchmark_slides,
        "stores": partial(benchmark_stores, tile_counts=arguments.tiles),
        "curation": benchmark_curation,
        "maps": benchmark_maps,
    }
    with TemporaryDirectory() as user_directory:
        cache_directory = Path(arguments.directory or user_directory).resolve()
        cache_directory.mkdir(parents=True, exist_ok=True)
        window = BenchmarkWindow(arguments.data.resolve(), cache_directory, Path(user_directory))
        for name in arguments.only:
            print(f"{name}: {time_call(partial(benchmarks[name], window)):.0f} s", file=sys.stderr)
        if stalls := window.plugin_stalls:
            measure = max(stalls, key=stalls.get)
            stall_ms, title = 1e3 * stalls[measure], "Plugin code blocks the main thread"
            window.results.add_row(title, stall_ms, "ms", at_most=100, notes=measure)
        window.viewer.close()
    return window.results.print_table()


if __name__ == "__main__":
    sys.exit(main())
