"""The commands that train a segmenter, apply it, and measure its masks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ..limits import UNFAMILIAR_WARNING_FRACTION
from .index_commands import Scheduler, WorkerTimeout
from .options import Box, Json, Overwrite, Paths, Plane, check_outputs
from .terminal import print_json, print_line, print_table, print_warning, show_progress

if TYPE_CHECKING:
    from ..segmentation.measurements import ClassArea

DefaultMpp = Annotated[
    float | None, Option(metavar="X", help="Micrometres per pixel of images that state none.")
]


def train_from_files(
    paths: Annotated[
        list[Path],
        Argument(metavar="PATH...", help="Images, directories, or a table: path, mask, case, mpp."),
    ],
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="The segmenter to write.")
    ],
    annotations: Annotated[
        Path | None,
        Option(metavar="PATH", help="The annotation files' directory. Default: beside the images."),
    ] = None,
    directory_cases: Annotated[
        bool, Option("--folder-cases", help="Take each case from the image's directory.")
    ] = False,
    resolution: Annotated[
        float | None, Option(metavar="X", help="Working micrometres, or pixels, per pixel.")
    ] = None,
    texture_scale: Annotated[
        float | None, Option(metavar="X", help="Pool texture over X times the usual radius.")
    ] = None,
    validate: Annotated[bool, Option(help="Score each class, leaving out one case.")] = True,
    mpp: DefaultMpp = None,
    plane: Plane = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train a segmenter on images with annotation files or masks."""
    from ..segmentation.segmenter import train_segmenter
    from ..segmentation.training_files import find_training_files
    from ..segmentation.validation import cross_validate_segmenter

    files, warnings = find_training_files(paths, annotations)
    inputs = [path for file in files for path in (file.image_path, file.annotation_path)]
    check_outputs(overwrite, output, reading=[*paths, *inputs])
    for warning in warnings:
        print_warning(warning)
    cases = [file.image_path.parent if directory_cases else file.case for file in files]
    scores: dict[str, float] = {}
    with show_progress() as progress:
        examples = [file.load_example(mpp, plane) for file in files]
        segmenter = train_segmenter(
            examples, resolution=resolution, texture_scale=texture_scale, progress=progress
        )
        segmenter.save(output, overwrite)
        if validate:
            scores = cross_validate_segmenter(
                examples,
                cases,
                resolution=segmenter.resolution or segmenter.downsample,
                texture_scale=segmenter.texture_scale,
                progress=progress,
            )
    if as_json:
        classes = [
            asdict(segment_class) | {"iou": scores.get(segment_class.name)}
            for segment_class in segmenter.classes
        ]
        report = {"segmenter": output, "images": len(files), "resolution": segmenter.resolution}
        print_json(report | {"classes": classes, "warnings": warnings})
        return
    print_line(f"Trained on {len(files):,} image{'s' * (len(files) > 1)}, and wrote {output}.")
    print_table(
        ["value", "class", "held-out IoU"],
        [
            [
                segment_class.value,
                segment_class.name,
                f"{scores[segment_class.name]:.3f}" if segment_class.name in scores else "-",
            ]
            for segment_class in segmenter.classes
        ],
    )
    if validate and len(scores) < len(segmenter.classes):
        print_line("A class needs annotations in at least two images, or cases, to be scored.")


def segment_images(
    segmenter_path: Annotated[Path, Argument(metavar="SEGMENTER", help="A file from train.")],
    paths: Paths,
    output_directory: Annotated[
        Path, Option("--output", "-o", metavar="DIRECTORY", help="Where to write the results.")
    ],
    mpp: DefaultMpp = None,
    plane: Plane = None,
    scheduler: Scheduler = None,
    worker_timeout: WorkerTimeout = 60,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> int:
    """Write each image's mask, outlines and preview, and a table of areas. Resumes by itself."""
    from ..segmentation.batch import segment_files
    from ..segmentation.segmenter import load_segmenter
    from ..store.indexing.cluster import cluster_executor

    segmenter = load_segmenter(segmenter_path)
    cluster = nullcontext() if scheduler is None else cluster_executor(scheduler, worker_timeout)
    with cluster as executor, show_progress() as progress:
        report = segment_files(
            segmenter,
            paths,
            output_directory,
            mpp=mpp,
            plane=plane,
            executor=executor,
            overwrite=overwrite,
            progress=progress,
        )
    for result in report.results:
        if result.error:
            print_warning(f"Failed: {result.path}: {result.error}")
        for warning in result.warnings:
            print_warning(f"Warning: {result.path}: {warning}")
        if (fraction := result.unfamiliar_fraction or 0) >= UNFAMILIAR_WARNING_FRACTION:
            print_warning(
                f"Warning: {result.path}: {fraction:.0%} of the tissue is unlike the training "
                "images. Check its preview."
            )
    counts = Counter(result.status for result in report.results)
    if as_json:
        print_json({"table": report.table_path, "files": list(map(asdict, report.results))})
    else:
        print_line(
            f"Segmented {counts['segmented']:,}, already finished {counts['resumed']:,}, "
            f"failed {counts['failed']:,}. The areas are in {report.table_path}."
        )
    return int(counts["failed"] > 0)


def measure_masks(
    paths: Annotated[list[Path], Argument(metavar="MASK...", help="Masks, or their directories.")],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE.csv", help="Also write the table.")
    ] = None,
    box: Box = None,
    regions: Annotated[
        Path | None, Option(metavar="FILE", help="Measure inside the annotations in this file.")
    ] = None,
    mpp: Annotated[float | None, Option(metavar="X", help="Micrometres per mask pixel.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> int:
    """Measure each class of label masks: pixels, area, fraction of tissue and components."""
    from ..errors import CbirError
    from ..images.regions import Region
    from ..segmentation.mask_files import find_masks, measure_mask, read_mask_regions
    from ..segmentation.measurements import write_area_table

    masks = find_masks(paths)
    check_outputs(overwrite, output, reading=[*masks, regions])
    areas = {}
    with show_progress() as progress:
        for path in masks:
            try:
                selection = [Region.from_box(box)] if box else []
                selection += read_mask_regions(regions, path) if regions else []
                region = selection if box or regions else None
                areas[str(path)] = measure_mask(path, region, mpp=mpp, progress=progress)
            except CbirError as error:
                print_warning(f"Failed: {path}: {error}")
    if areas and output:
        write_area_table(output, areas, overwrite)
    if as_json:
        print_json([{"image": name} | asdict(row) for name, rows in areas.items() for row in rows])
    elif areas:
        _print_areas(areas)
    return int(len(areas) < len(masks))


def _print_areas(areas: Mapping[str, Sequence[ClassArea]]) -> None:
    print_table(
        ["class", "pixels", "mm2", "of tissue", "components", "mask"],
        [
            [
                *(
                    row.name,
                    row.pixel_count,
                    "-" if row.area_mm2 is None else f"{row.area_mm2:.4g}",
                ),
                *(f"{row.tissue_fraction:.1%}", row.component_count, name),
            ]
            for name, rows in areas.items()
            for row in rows
        ],
    )
