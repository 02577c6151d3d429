"""The commands that need no store of the user's."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from .options import (
    Box,
    Image,
    Json,
    Mpp,
    Overwrite,
    Plane,
    Regions,
    check_outputs,
    open_query_image,
    stage_outputs,
)
from .terminal import print_hits, print_json, print_line, print_table, print_warning, show_progress


def run_demo(
    directory: Annotated[
        Path | None,
        Option(
            "--folder", metavar="DIR", help="For the demo's files. Default: your data directory."
        ),
    ] = None,
    no_window: Annotated[
        bool, Option("--no-window", help="Print the areas and hits, and write images.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Open napari with a segmented sample, a ready store and a first search."""
    from ..gui.display import can_open_window
    from ..sample_data.demo import create_demo

    print_warning("Preparing the demo. The first run compiles for a moment.")
    with show_progress() as progress:
        demo = create_demo(directory, progress)
    if not (no_window or as_json):
        if can_open_window():
            from ..gui.widgets.demo import show_demo

            show_demo(demo)
            return
        print_warning(
            "napari cannot open a window: there is no display, no OpenGL or no Qt ('all' extra)."
        )
    from ..sample_data.headless_demo import run_headless_demo

    result = run_headless_demo(demo)
    if as_json:
        print_json(
            {
                "store": demo.store_path,
                "picture": result.contact_sheet_path,
                "hits": [hit.to_dict() for hit in result.hits],
                "overlay": result.overlay_path,
                "areas": [asdict(area) for area in result.areas],
            }
        )
        return
    rows = [(a.name, f"{a.area_mm2:.4g}", f"{a.tissue_fraction:.1%}") for a in result.areas]
    print_table(["class", "mm2", "of tissue"], rows)
    print_line(f"Wrote {result.overlay_path}")
    print_line("")
    print_hits(result.hits)
    print_line(f"Wrote {result.contact_sheet_path}")


def quantize_image(
    image: Image,
    k: Annotated[int, Option("-k", "--k", metavar="K", help="The number of codes, 2 to 255.")] = 16,
    codes: Annotated[Path | None, Option(metavar="OUT.tif", help="Write a palette TIFF.")] = None,
    error: Annotated[Path | None, Option(metavar="OUT.tif", help="Write the error.")] = None,
    report: Annotated[Path | None, Option(metavar="OUT.html", help="Write a report.")] = None,
    colour_space: Annotated[str, Option(metavar="NAME", help="rgb, lab or od.")] = "rgb",
    box: Box = None,
    plane: Plane = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Reduce an image to k colour codes."""
    from ..images.loader import open_image
    from ..quantization.api import quantize
    from ..quantization.tiff_export import save_codes, save_error

    check_outputs(overwrite, codes, error, report, reading=[image])
    if any(path and path.suffix.lower() not in (".tif", ".tiff") for path in (codes, error)):
        raise BadParameter("--codes and --error write TIFF files. End their names in .tif.")
    with open_image(image, plane) as source:
        sample = source.read(box)
    quantization = quantize(sample, k, colour_space=colour_space)
    with stage_outputs(overwrite, codes, error, report) as (codes_path, error_path, report_path):
        if codes_path:
            save_codes(codes_path, quantization)
        if error_path:
            save_error(error_path, quantization)
        if report_path:
            from ..evaluation.reports.image_report import image_report

            image_report(sample, report_path, k, name=image.name, colour_space=colour_space)
    palette, fractions = quantization.palette.tolist(), quantization.shares.tolist()
    if as_json:
        print_json({"k": k, "mse": quantization.mse, "palette": palette, "shares": fractions})
    else:
        colours = (" ".join(f"{value:.4g}" for value in colour) for colour in palette)
        rows = zip(range(k), (f"{fraction:.1%}" for fraction in fractions), colours, strict=True)
        print_table(["code", "share", "colour"], rows)
        print_line(f"Mean squared error: {quantization.mse:.4g}")


def find_regions(
    image: Image,
    box: Box = None,
    regions: Regions = None,
    geojson: Annotated[
        Path | None, Option(metavar="OUT.geojson", help="Write the matches, for QuPath.")
    ] = None,
    label: Annotated[str | None, Option(metavar="TEXT", help="Their class in that file.")] = None,
    threshold: Annotated[float, Option(metavar="X", help="The minimum similarity, 0 to 1.")] = 0.5,
    mpp: Mpp = None,
    plane: Plane = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Outline everything in one image that resembles a region of it."""
    from ..annotations.annotation import Annotation
    from ..annotations.formats.geojson import write_geojson
    from ..mapping.heat_map import heat_map

    check_outputs(overwrite, geojson, reading=[image, regions])
    with open_query_image(image, plane, box, regions) as (source, query_regions):
        with show_progress() as progress:
            matches = heat_map(source, query_regions, mpp=mpp, progress=progress).regions(threshold)
        if geojson:
            annotations = [Annotation(region, label) for region in matches]
            write_geojson(geojson, annotations, source, overwrite=overwrite)
    if as_json:
        print_json([{"box": region.box, "area": region.area} for region in matches])
    else:
        rows = [(*region.box, round(region.area)) for region in matches]
        print_table(["y", "x", "height", "width", "area"], rows)
