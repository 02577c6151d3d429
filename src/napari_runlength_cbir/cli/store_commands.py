"""The commands that inspect and maintain a store."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from .options import Json, Overwrite, Paths, StorePath, open_existing_store
from .terminal import print_json, print_line, print_table, show_progress


def show_info(
    store_path: StorePath = None,
    files: Annotated[bool, Option("--files", help="List the files instead.")] = False,
    as_json: Json = False,
) -> None:
    """Show a store's settings and contents."""
    with open_existing_store(store_path) as store:
        report: Any = [asdict(file) for file in store.files()] if files else store.info()
    if as_json:
        print_json(report)
    elif files:
        columns = ["items", "regions", "label", "case", "mpp"]
        rows = ([*map(file.get, columns), file["path"] or file["name"]] for file in report)
        print_table([*columns, "path"], rows)
    else:
        resolution = report["resolution"]
        report["resolution"] = f"{resolution:g} um/px" if resolution else "pixels"
        for name in ("parameters", "labels"):
            report[name] = ", ".join(f"{key}: {value}" for key, value in report[name].items())
        print_table((), report.items())


def check_store(
    store_path: StorePath = None,
    full: Annotated[
        bool, Option("--full", help="Also read every image file whole, and verify its contents.")
    ] = False,
    as_json: Json = False,
) -> int:
    """Verify a store, and list the files that are missing or have changed."""
    with open_existing_store(store_path) as store, show_progress() as progress:
        report = store.check(full, progress=progress)
    if as_json:
        print_json(report)
    else:
        print_table((), [(kind, line) for kind, lines in report.items() for line in lines])
        print_line(f"{store.path} is {'damaged' if report['damage'] else 'sound'}.")
    return int(bool(report["damage"]))


def relabel_files(
    paths: Annotated[
        list[Path] | None, Argument(metavar="PATH...", help="Files and directories.")
    ] = None,
    store_path: StorePath = None,
    item_ids: Annotated[
        list[int] | None,
        Option("--item", metavar="ID", help="An image, tile or region. May be repeated."),
    ] = None,
    label: Annotated[str | None, Option(metavar="TEXT", help='The new label; "" clears.')] = None,
    case: Annotated[str | None, Option(metavar="TEXT", help='The new case; "" clears.')] = None,
    as_json: Json = False,
) -> None:
    """Replace the label or the case of stored files or items."""
    if not (paths or item_ids):
        raise BadParameter("pass a PATH or --item.")
    if label is None and case is None:
        raise BadParameter("pass --label, --case or both.")
    with open_existing_store(store_path) as store:
        old_files, old_items = store.files(), store.items(item_ids or [])
        store.relabel([*(paths or ()), *old_items], label=label, case=case)
        old_values = {file.id: (file.label, file.case) for file in old_files}
        files = [
            file.path or file.name
            for file in store.files()
            if old_values.get(file.id) != (file.label, file.case)
        ]
        new_items = set(store.items(item_ids or [])).difference(old_items)
    if as_json:
        print_json({"files": files, "items": sorted(item.id for item in new_items)})
    else:
        print_line(
            f"Files changed: {len(files):,}."
            + f" Items changed: {len(new_items):,}." * bool(item_ids)
        )


def remove_files(paths: Paths, store_path: StorePath = None, as_json: Json = False) -> None:
    """Remove files from a store, with their labels and regions. The images are not modified."""
    with open_existing_store(store_path) as store:
        removed_count, item_count = store.remove(paths), len(store)
    if as_json:
        print_json({"removed": removed_count, "items": item_count})
    else:
        print_line(f"Removed {removed_count:,} items; {item_count:,} remain.")


def relink_files(
    directories: Annotated[
        list[Path] | None, Argument(metavar="DIR...", help="Default: the store's directory.")
    ] = None,
    store_path: StorePath = None,
    as_json: Json = False,
) -> int:
    """Find moved or renamed files by their contents."""
    with open_existing_store(store_path) as store, show_progress() as progress:
        report = store.relink(directories or store.path.parent, progress=progress)
    if as_json:
        relinked = {str(old_path): new_path for old_path, new_path in report.relinked.items()}
        print_json({"relinked": relinked, "missing": report.missing})
    else:
        print_table((), [("missing", path) for path in report.missing])
        print_line(f"Relinked {len(report.relinked):,} files; {len(report.missing):,} are missing.")
    return int(bool(report.missing))


def export_store(
    directory: Annotated[Path, Argument(metavar="DIR", help="The output directory.")] = Path(
        "export"
    ),
    store_path: StorePath = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write items, labels, regions and signatures as CSV, GeoJSON, NumPy and JSON files."""
    with open_existing_store(store_path) as store:
        paths = store.export(directory, overwrite)
    if as_json:
        print_json({"written": paths})
    else:
        print_table((), [("Wrote", path) for path in paths])


def manage_key(
    export_path: Annotated[
        Path | None, Option("--export", metavar="FILE", help="Write the key, for colleagues.")
    ] = None,
    import_path: Annotated[
        Path | None, Option("--import", metavar="FILE", help="Use a colleague's exported key.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Identify or share the secret key of DICOM pseudonyms."""
    from ..images.pseudonyms import export_pseudonym_key, import_pseudonym_key, load_key

    if export_path and import_path:
        raise BadParameter("pass either --export or --import.")
    if export_path:
        key_id = export_pseudonym_key(export_path, overwrite)
    else:
        key_id = import_pseudonym_key(import_path) if import_path else load_key().key_id
    if as_json:
        print_json({"key_id": key_id})
    else:
        print_line(f"The active pseudonym key has the id {key_id}.")
