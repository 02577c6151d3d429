"""The tasks that breadth.py times: images, stores, segmentation, annotation files and archives."""

import json
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import openslide
from common import measure_median_time, time_call
from PIL import Image

import napari_runlength_cbir as cbir
from napari_runlength_cbir.concurrency import map_ordered


@dataclass
class Feature:
    """One task. `floor` is in seconds, and `reset` undoes the task, untimed."""

    name: str
    call: Callable[[], object]
    command: list[object] | None
    floor: float
    reset: Callable[[], object] = lambda: None
    max_seconds: float | None = None  # the target of the command


def time_decoding(*paths: Path) -> float:
    return measure_median_time(lambda: [np.asarray(Image.open(path)) for path in paths], 2)


def time_openslide_read(path: Path, box: tuple[int, int, int, int]) -> float:
    """Time OpenSlide over a box at level 0, on every thread."""
    y, x, height, width = box
    corners = [(a, b) for b in range(y, y + height, 1024) for a in range(x, x + width, 1024)]
    with openslide.OpenSlide(path) as slide:

        def read_block(corner: tuple[int, int]) -> None:
            slide.read_region(corner, 0, (1024, 1024))

        return time_call(lambda: list(map_ordered(read_block, corners)))


def list_image_features(size: str, write_image: Callable[[], Path]) -> Iterator[Feature]:
    """Yield the tasks on one image file, which `write_image` replaces before each call."""
    for feature in _list_file_features(size, write_image()):
        yield replace(feature, reset=write_image)


def _list_file_features(size: str, path: Path) -> Iterator[Feature]:
    floor, codes, report = time_decoding(path), cbir.quantize(path).codes, path.with_suffix(".html")
    yield Feature(f"quantize, {size}", lambda: cbir.quantize(path), ["quantize", path], floor)
    yield Feature(f"run lengths, {size}", lambda: cbir.run_lengths(codes, 16), None, floor)
    yield Feature(f"suggest k, {size}", lambda: cbir.suggest_k(path), None, floor)
    for method in ("multiscale", "zheng", "histogram", "assert"):
        name = f"{method} signature, {size}"
        yield Feature(name, lambda m=method: cbir.signature(path, method=m), None, floor)
    yield Feature(
        f"image report, {size}",
        lambda: cbir.image_report(path, report, overwrite=True),
        ["quantize", path, "--report", report, "--overwrite"],
        floor,
    )


def create_indexing_feature(size: str, path: Path, floor: float, new_store_path: Path) -> Feature:
    return Feature(
        f"index, {size}",
        lambda: cbir.Store(new_store_path).add(path),
        ["index", path, "--store", new_store_path],
        floor,
        lambda: new_store_path.unlink(missing_ok=True),
    )


def create_heat_map_feature(
    size: str, path: Path, box: tuple[int, int, int, int], floor: float
) -> Feature:
    command = ["find", path, "--box", *box]
    return Feature(f"find, {size}", lambda: cbir.heat_map(path, box).regions(), command, floor)


def list_store_features(
    size: str, path: Path, image: Path, working_directory: Path
) -> Iterator[Feature]:
    store, copy, output_directory = (
        cbir.Store(path),
        working_directory / "copy.cbir",
        working_directory / "export",
    )
    store_option, query_command = ["--store", path], ["query", image, "--mpp", 1, "--store", path]
    decode_time, copy_time = (
        time_decoding(image),
        measure_median_time(lambda: shutil.copy(path, copy), 2),
    )
    hits, file = store.query(image, mpp=1), store.files()[0].path
    marks = {"relevant": hits[:1], "irrelevant": hits[1:2]}
    feedback_command = [*query_command, "--relevant", hits[0].id, "--irrelevant", hits[1].id]
    max_seconds = 1.5 if len(store) < 1000 else None
    yield Feature(
        f"query, {size}",
        lambda: store.query(image, mpp=1),
        query_command,
        decode_time,
        max_seconds=max_seconds,
    )
    for name, call, command, floor in (
        ("feedback", lambda: store.query(image, mpp=1, **marks), feedback_command, decode_time),
        (
            "query by labels",
            lambda: store.query(image, mpp=1, ranking="labels"),
            [*query_command, "--ranking", "labels"],
            decode_time,
        ),
        ("evaluate", lambda: cbir.evaluate(store), ["evaluate", *store_option], copy_time),
        ("info", store.info, ["info", *store_option], copy_time),
        ("check", store.check, ["check", *store_option], copy_time),
        ("relink", store.relink, ["relink", *store_option], copy_time),
        (
            "export",
            lambda: store.export(output_directory, True),
            ["export", output_directory, "--overwrite", *store_option],
            copy_time,
        ),
    ):
        target = 1 if name == "query by labels" else None
        yield Feature(f"{name}, {size}", call, command, floor, max_seconds=target)
    store_option = ["--store", copy]
    merge, remove = (lambda: cbir.Store(copy).merge(path)), (lambda: cbir.Store(copy).remove(file))
    yield Feature(f"merge, {size}", merge, ["merge", path, *store_option], copy_time, copy.unlink)
    restore_copy = lambda: shutil.copy(path, copy)  # noqa: E731
    yield Feature(
        f"remove a file, {size}", remove, ["remove", file, *store_option], copy_time, restore_copy
    )
    yield Feature(
        f"relabel a file, {size}",
        lambda: cbir.Store(copy).relabel(file, label="checked"),
        ["relabel", file, "--label", "checked", *store_option],
        copy_time,
        restore_copy,
    )


def list_segmentation_features(
    size: str, slide: Path, points: list[tuple[int, int]], floor: float, working_directory: Path
) -> Iterator[Feature]:
    """Train on one stroke per (y, x) of `points`, then segment `slide` and measure the mask."""
    with cbir.open_image(slide) as source:
        strokes = cbir.AnnotationSet(source.shape)
    for index, (y, x) in enumerate(points):
        strokes.paint_stroke([(y, x), (y + 150, x)], 20, strokes.classes.add(f"class {index}"))
    directory = working_directory / f"{slide.stem}-study"
    directory.mkdir()
    cbir.write_annotations(directory / f"{slide.stem}.geojson", strokes)
    model, mask, output = (
        directory / "model.segmenter",
        directory / "mask.tif",
        directory / "output",
    )
    train = partial(cbir.train_segmenter, [(slide, strokes)])
    command = ["train", slide, "--annotations", directory, "-o", model, "--overwrite"]
    yield Feature(f"detect tissue, {size}", partial(cbir.detect_tissue, slide), None, floor)
    yield Feature(f"train, {size}", train, command, floor)
    train().save(model, overwrite=True)
    yield Feature(
        f"segment, {size}",
        lambda: cbir.segment_files(cbir.load_segmenter(model), slide, output),
        ["segment", model, slide, "-o", output],
        floor,
        partial(shutil.rmtree, output, ignore_errors=True),
    )
    cbir.load_segmenter(model).segment(slide).save_mask(mask)
    yield Feature(f"measure, {size}", partial(cbir.measure_mask, mask), ["measure", mask], floor)
    yield Feature(f"read a mask, {size}", partial(cbir.read_annotations, mask), None, floor)
    with cbir.Store(directory / "strokes.cbir") as store:
        store.add_regions(slide, strokes.snapshot.to_annotations())
        suggest_labels = partial(cbir.suggest_labels, store, slide)
        yield Feature(f"suggest labels, {size}", suggest_labels, None, floor)


def list_annotation_features(size: str, path: Path, working_directory: Path) -> Iterator[Feature]:
    """Write and read the GeoJSON file `path` in other formats. The floor is parsing its JSON."""
    floor = measure_median_time(lambda: json.loads(path.read_bytes()), 2)
    annotations = cbir.read_annotations(path)
    for suffix in ("geojson", "xml"):
        copy = working_directory / f"annotations.{suffix}"
        write = partial(cbir.write_annotations, copy, annotations, overwrite=True)
        yield Feature(f"write {suffix}, {size}", write, None, floor)
        write()
        yield Feature(f"read {suffix}, {size}", partial(cbir.read_annotations, copy), None, floor)


def list_archive_features(size: str, path: Path, working_directory: Path) -> Iterator[Feature]:
    """Analyse a copy of the store `path`. Each call opens it again, so that nothing is cached."""
    copy, output = working_directory / "archive.cbir", working_directory / "dataset"
    report, open_store = working_directory / "audit.html", partial(cbir.Store, copy)
    table = working_directory / "map.csv"

    def reset() -> None:
        shutil.copy(path, copy)
        shutil.rmtree(output, ignore_errors=True)
        report.unlink(missing_ok=True)

    floor = measure_median_time(reset, 2)
    for call, name, *arguments in (
        (lambda: open_store().find_duplicates(), "duplicates"),
        (lambda: open_store().find_label_errors(), "label-errors"),
        (lambda: open_store().find_outliers(), "outliers"),
        (lambda: open_store().compute_clusters(), "clusters"),
        (lambda: open_store().compute_embedding(), "embed", "--output", table, "--overwrite"),
        (lambda: cbir.audit_store(open_store(), report), "audit", "--output", report),
        (lambda: open_store().export_dataset(output), "export-dataset", output),
        (lambda: open_store().rebuild(), "rebuild"),
    ):
        yield Feature(f"{name}, {size}", call, [name, *arguments, "--store", copy], floor, reset)
