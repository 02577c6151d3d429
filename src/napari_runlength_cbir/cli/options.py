"""Options that several commands share, and their conversion to library objects."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

if TYPE_CHECKING:
    from ..images.regions import Region
    from ..images.source import ImageSource
    from ..store.store import Store

# Typer reads these at run time, and does not unwrap aliases made by the `type` statement.
Image = Annotated[Path, Argument(metavar="IMAGE", help="An image or a slide.")]
Paths = Annotated[list[Path], Argument(metavar="PATH...", help="Files and directories.")]
StorePath = Annotated[
    Path | None,
    Option("--store", metavar="FILE", help="The store. Default: one in your data directory."),
]
Json = Annotated[bool, Option("--json", help="Report as JSON.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that exist.")]
Plane = Annotated[int | None, Option(metavar="N", help="The index of a stack's plane, from 0.")]
Mpp = Annotated[float | None, Option(metavar="X", help="The image's micrometres per pixel.")]
Box = Annotated[
    tuple[int, int, int, int] | None,
    Option(metavar="Y X HEIGHT WIDTH", help="Use this rectangle, in full-resolution pixels."),
]
Regions = Annotated[
    Path | None, Option(metavar="FILE.geojson", help="Search for the regions in this QuPath file.")
]
IgnoreScale = Annotated[
    bool, Option("--ignore-scale", help="Use calibrated images with an uncalibrated store.")
]


def open_existing_store(path: Path | None) -> Store:
    """Open the store at `path` without creating one, so that a mistyped path is reported."""
    from ..store.store import Store

    return Store(path, create=False)


@contextmanager
def open_query_image(
    image: Path,
    plane: int | None,
    box: tuple[int, int, int, int] | None,
    geojson: Path | None,
    mask: Path | None = None,
) -> Iterator[tuple[ImageSource, list[Region]]]:
    """Open an image, and read the regions of it that the options select.

    Parameters
    ----------
    image, plane
        The file, and the index of a stack's plane.
    box
        (y, x, height, width) in full-resolution pixels.
    geojson, mask
        A file of outlines, and an image that is nonzero inside a region.

    Yields
    ------
    source : ImageSource
        The open image.
    regions : list of Region
        Empty if no option selects any.
    """
    from ..images.loader import open_image
    from ..images.regions import Region
    from ..store.indexing.table_rows import read_mask

    with open_image(image, plane) as source:
        regions = [Region.from_box(box)] if box else []
        if mask:
            regions.append(read_mask(mask, source.shape))
        if geojson:
            from ..annotations.formats.geojson import read_geojson

            regions += [annotation.region for annotation in read_geojson(geojson, source)]
        yield source, regions


def check_outputs(overwrite: bool, *paths: Path | None, reading: Iterable[Path | None]) -> None:
    """Reject unusable output paths before any work is done.

    Parameters
    ----------
    overwrite
        Whether existing files may be replaced.
    *paths
        The command's outputs; None for one that is not requested.
    reading
        The command's inputs, which no output may replace.
    """
    from ..file_output import check_output_path
    from ..validation import coerce_path

    outputs = [coerce_path("path", path).resolve() for path in paths if path is not None]
    if len(set(outputs)) < len(outputs):
        raise BadParameter("two outputs name the same file.")
    for path in filter(None, reading):
        if coerce_path("path", path).resolve() in outputs:
            raise BadParameter(f"{path} is an input, so it cannot also be an output.")
    for path in outputs:
        check_output_path(path, overwrite)


@contextmanager
def stage_outputs(overwrite: bool, *paths: Path | None) -> Iterator[list[Path | None]]:
    """Yield a temporary path for each of `paths` but None, and commit all of them or none."""
    from ..file_output import write_files_atomically

    with write_files_atomically(list(filter(None, paths)), overwrite) as temporary_paths:
        remaining = iter(temporary_paths)
        yield [path and next(remaining) for path in paths]


def parse_assignments(assignments: list[str] | None) -> dict[str, str]:
    """Split each NAME=VALUE in `assignments` at its first equals sign."""
    if invalid := [text for text in assignments or () if "=" not in text]:
        raise BadParameter(f"{invalid[0]!r} needs an equals sign.")
    return dict(text.split("=", 1) for text in assignments or ())


def parse_method_parameters(assignments: list[str] | None) -> dict[str, object]:
    """Parse each NAME=VALUE in `assignments`, reading a value as JSON where it is valid JSON."""
    parameters: dict[str, object] = {}
    for name, text in parse_assignments(assignments).items():
        parameters[name] = text
        with suppress(ValueError):
            parameters[name] = json.loads(text)
    return parameters
