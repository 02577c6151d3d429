"""Export of search hits as a table that records how they were found."""

import json
from collections.abc import Iterable
from importlib.metadata import version

import numpy as np

from ..file_output import StrPath, write_csv
from ..search.rankings import APPEARANCE
from ..validation import check_type, coerce_path, coerce_to_list
from .items import ITEM_COLUMNS, Hit, Item
from .store import Store


def export_hits(
    path: StrPath,
    hits: Hit | Iterable[Hit],
    store: Store,
    *,
    overwrite: bool = False,
    **search_arguments: object,
) -> None:
    """Write hits as CSV. Every row repeats the settings, so that tables can be concatenated.

    Parameters
    ----------
    path
        The output file.
    hits
        The hits of a query, best first.
    store
        The store that was searched. Its path, method, parameters and resolution are written.
    overwrite
        Whether to replace an existing file.
    **search_arguments
        The arguments of the search, such as ``query="slide.svs", ranking="labels", per_file=3``.
        Each becomes a column "search_NAME". Items are written as their ids.
    """
    path = coerce_path("path", path)
    hits = coerce_to_list("hits", hits, Hit, "Pass the result of Store.query.")
    check_type("store", store, Store, "Open it with Store(path).")
    arguments = {"ranking": APPEARANCE} | search_arguments
    settings: dict[str, object] = {f"search_{name}": value for name, value in arguments.items()}
    settings["store"] = str(store.path)
    settings |= {f"store_{name}": value for name, value in store.settings.to_dict().items()}
    settings["version"] = version("napari-runlength-cbir")
    cells = [_format_cell(value) for value in settings.values()]
    rows = ([rank, hit.distance, *hit.to_row(), *cells] for rank, hit in enumerate(hits, 1))
    write_csv(path, ["rank", "distance", *ITEM_COLUMNS, *settings], rows, overwrite)


def _format_cell(value: object) -> object:
    """Return a scalar as it is, and a collection as JSON text."""
    if isinstance(value, list | tuple | set | dict):
        return json.dumps(value, default=_convert_for_json, ensure_ascii=False)
    return value if value is None or isinstance(value, int | float) else _convert_for_json(value)


def _convert_for_json(value: object) -> object:
    if isinstance(value, Item):
        return value.id
    if isinstance(value, np.generic):
        return value.item()
    return sorted(value, key=str) if isinstance(value, set) else str(value)
