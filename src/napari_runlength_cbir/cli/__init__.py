"""The command line: each command parses arguments, calls the library once, and prints.

Commands import the library only when they run, so that `--help` starts quickly.
"""

import gc
import logging
import os
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, NoReturn

import typer

from ..errors import CbirError
from . import (
    archive_commands,
    image_commands,
    index_commands,
    search_commands,
    segmentation,
    store_commands,
)
from .terminal import print_warning, redirect_diagnostics

_INTERRUPTED_STATUS = 130  # Typer's result after Ctrl-C

_COMMANDS: dict[str, Callable[..., object]] = {
    "demo": image_commands.run_demo,
    "quantize": image_commands.quantize_image,
    "index": index_commands.index_images,
    "query": search_commands.query_store,
    "find": image_commands.find_regions,
    "train": segmentation.train_from_files,
    "segment": segmentation.segment_images,
    "measure": segmentation.measure_masks,
    "evaluate": search_commands.evaluate_store,
    "info": store_commands.show_info,
    "check": store_commands.check_store,
    "relabel": store_commands.relabel_files,
    "recalibrate": index_commands.recalibrate_files,
    "rebuild": index_commands.rebuild_store,
    "remove": store_commands.remove_files,
    "relink": store_commands.relink_files,
    "merge": index_commands.merge_stores,
    "export": store_commands.export_store,
    "key": store_commands.manage_key,
    "audit": archive_commands.audit_store,
    "duplicates": archive_commands.list_duplicates,
    "label-errors": archive_commands.list_label_errors,
    "outliers": archive_commands.list_outliers,
    "clusters": archive_commands.list_clusters,
    "embed": archive_commands.embed_store,
    "export-dataset": archive_commands.export_dataset,
}

app = typer.Typer(
    help="Find similar tissue by the run lengths of a few colour codes.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _name, _function in _COMMANDS.items():
    app.command(_name)(_function)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(version("napari-runlength-cbir"))
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def run_command(arguments: Sequence[str]) -> int:
    """Run one command in this process.

    Parameters
    ----------
    arguments
        The command line, without the program's name.

    Returns
    -------
    int
        The exit status: 0 for success, 1 if anything failed, or 2 for a usage error.
    """
    status = _invoke_app(arguments)
    return 1 if status == _INTERRUPTED_STATUS else status


def _invoke_app(arguments: Sequence[str]) -> int:
    """Run a command, reporting each expected error as one line."""
    try:
        with redirect_diagnostics():
            status = app(arguments, prog_name="runlength-cbir", standalone_mode=False)
    except (CbirError, OSError) as error:
        print_warning(f"Error: {error}")
        return 1
    except MemoryError:
        print_warning("Error: Out of memory. Use a smaller --box, or fewer threads.")
        return 1
    except typer.TyperException as error:
        print_warning(f"Error: {error.format_message().rstrip('.')}. See --help.")
        return 2
    if status == _INTERRUPTED_STATUS:
        print_warning("Interrupted. Finished work is saved; run the command again for the rest.")
        return _INTERRUPTED_STATUS
    return int(bool(status))


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit."""
    # Threads come from `concurrency`. Starting OpenBLAS's own would only slow a short command.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    logging.getLogger("tifffile").disabled = True  # A damaged file is reported as a CbirError.
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Imports create many long-lived objects. Collecting them, then and at exit, takes 10% of a run.
    gc.set_threshold(100_000)
    status = _invoke_app(sys.argv[1:] or ["--help"])
    if status == _INTERRUPTED_STATUS:
        # A normal exit would join pool threads that are still decoding or waiting for a lock.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(1)
    gc.freeze()
    sys.exit(status)
