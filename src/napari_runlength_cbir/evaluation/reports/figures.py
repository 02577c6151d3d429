"""Rendering of matplotlib figures as embedded SVG, with users' text kept literal."""

import io
import warnings
from collections.abc import Callable
from functools import wraps
from threading import Lock
from typing import Concatenate

from matplotlib import style
from matplotlib.figure import Figure

from .page import EmbeddedImage, encode_data_uri

_STYLE = {
    "text.parse_math": False,  # A label may contain dollar signs.
    "svg.fonttype": "none",  # The browser renders the text, in any script.
    "svg.hashsalt": "runlength-cbir",
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_style_lock = Lock()  # matplotlib's settings are shared by all threads.


def report_figure[**P](
    title: str, caption: str
) -> Callable[[Callable[Concatenate[Figure, P], None]], Callable[P, EmbeddedImage]]:
    """Return a decorator for a function that draws on the figure in its first argument.

    Parameters
    ----------
    title, caption
        The text above and below the figure.

    Returns
    -------
    callable
        The decorator. The decorated function takes the remaining arguments, and returns the
        figure as an `EmbeddedImage`.
    """

    def wrap_function(draw: Callable[Concatenate[Figure, P], None]) -> Callable[P, EmbeddedImage]:
        @wraps(draw)
        def render_figure(*args: P.args, **kwargs: P.kwargs) -> EmbeddedImage:
            buffer = io.BytesIO()
            with _style_lock, style.context(["default", _STYLE]), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does")
                figure = Figure((9, 3.2), layout="constrained")
                draw(figure, *args, **kwargs)
                figure.savefig(buffer, format="svg", dpi=130, metadata={"Date": None})
            return EmbeddedImage(title, encode_data_uri("svg+xml", buffer.getvalue()), caption)

        return render_figure

    return wrap_function
