"""A report as one self-contained HTML file without scripts."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

import numpy as np
from jinja2 import Environment, StrictUndefined
from numpy.typing import NDArray
from PIL import Image

from ...file_output import StrPath, write_atomically
from .tables import Table

NUMBERING_NOTE = (
    "Table and figure numbers are those of Zheng's dissertation (2005), "
    "unless they name ASSERT's authors."
)


@dataclass(frozen=True)
class EmbeddedImage:
    """An image with a title and a caption. `source` is a data URI."""

    title: str
    source: str
    caption: str = ""


@dataclass(frozen=True)
class Heading:
    """The title of a section."""

    text: str


type PageElement = Heading | Table | EmbeddedImage | list[EmbeddedImage] | str
"""A list of images is laid out as one row, and a string as a paragraph."""


def encode_data_uri(media_subtype: str, data: bytes) -> str:
    """Return a data URI for the encoded image `data`, whose `media_subtype` is e.g. "png"."""
    return f"data:image/{media_subtype};base64,{base64.b64encode(data).decode()}"


def embed_png(title: str, rgb: NDArray[np.uint8]) -> EmbeddedImage:
    """Encode the (H, W, 3) array `rgb` losslessly, under `title`."""
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(buffer, "PNG")
    return EmbeddedImage(title, encode_data_uri("png", buffer.getvalue()))


def write_page(path: StrPath, title: str, elements: Sequence[PageElement], overwrite: bool) -> None:
    """Write a report, escaping all text.

    Parameters
    ----------
    path
        The output file.
    title
        The page's title.
    elements
        The content, from top to bottom.
    overwrite
        Whether an existing file may be replaced.
    """
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    environment.tests["instance"] = isinstance
    template = environment.from_string(
        files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    )
    element_types = {"Heading": Heading, "Table": Table, "list": list}
    html = template.render(title=title, elements=elements, **element_types)
    with write_atomically(path, overwrite) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8", errors="replace")
