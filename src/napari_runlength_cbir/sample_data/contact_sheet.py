"""The demo as a single image, for a machine without a display."""

from collections.abc import Sequence
from itertools import count
from math import ceil
from pathlib import Path

from PIL import Image, ImageDraw

from ..file_output import write_atomically
from ..images.loader import open_image
from ..mapping.heat_map import heat_map
from ..quantization.api import quantize
from ..store.items import Hit
from ..store.store import Store
from .demo import Demo

_THUMBNAIL_SIZE, _MARGIN, _COLUMN_COUNT = 160, 24, 6
_CELL_SIZE = _THUMBNAIL_SIZE + _MARGIN
_THRESHOLD = 0.75


def write_contact_sheet(demo: Demo, store: Store, hits: Sequence[Hit]) -> Path:
    """Render the query, its k-codes, its hits and the slide's heat map.

    Parameters
    ----------
    demo, store
        The demo and its open store.
    hits
        The hits of the demo's query.

    Returns
    -------
    Path
        A new PNG file beside the store.
    """
    with open_image(demo.image_path) as source:
        query = source.render_thumbnail(demo.region.box)
    quantization = quantize(query, 8)
    cells = [(query, "query"), (quantization.codebook.colours[quantization.codes], "its 8 codes")]
    for rank, (hit, thumbnail) in enumerate(zip(hits, store.read_thumbnails(hits), strict=True), 1):
        cells.append((thumbnail, f"{rank}. {hit.label or hit.name} {hit.distance:.2f}"))
    width, map_top = (
        _COLUMN_COUNT * _CELL_SIZE,
        ceil(len(cells) / _COLUMN_COUNT) * _CELL_SIZE + _MARGIN,
    )
    overlay = Image.fromarray(
        heat_map(demo.slide_path, demo.slide_region).picture(width, _THRESHOLD)
    )
    sheet = Image.new("RGB", (width + _MARGIN, map_top + _MARGIN + overlay.height), "white")
    draw = ImageDraw.Draw(sheet)
    for index, (pixels, caption) in enumerate(cells):
        y, x = (_MARGIN + position * _CELL_SIZE for position in divmod(index, _COLUMN_COUNT))
        sheet.paste(Image.fromarray(pixels).resize((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE)), (x, y))
        draw.text((x, y - 18), caption, "black", font_size=14)
    title = f"The synthetic slide, green where its similarity to some glands is above {_THRESHOLD}"
    draw.text((_MARGIN, map_top), title, "black", font_size=14)
    sheet.paste(overlay, (_MARGIN // 2, map_top + _MARGIN))
    candidates = (store.path.with_name(f"hits-{number}.png") for number in count(1))
    path = next(candidate for candidate in candidates if not candidate.exists())
    with write_atomically(path) as temporary_path:
        sheet.save(temporary_path)
    return path
