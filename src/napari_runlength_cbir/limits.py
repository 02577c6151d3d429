"""Input size limits. docs/limits.md states each of them."""

from numbers import Integral

from .errors import ArgumentError, LimitError

MAX_PIXELS = 400_000_000  # values of one channel held in memory at once
MAX_BYTES = 1_600_000_000  # of one decoded image
MAX_IMAGE_DIMENSION = 2_000_000  # of a slide, in pixels
MAX_SLIDE_PIXELS = 250_000_000_000  # 500,000 pixels square
MAX_CHANNELS = 64
MAX_PLANES = 10_000
MAX_PAGES = 4 * MAX_PLANES  # of a TIFF, where a plane has a page for each channel
MAX_TILES = 40_000_000  # of one image
MAX_ENLARGEMENT = 16  # an image's pixel size over the store's resolution
MAX_K = 255
MAX_RUN_LENGTH = 10_000  # bins of a run-length histogram
MAX_HITS = 100_000
MAX_VERTICES = 1_000_000  # of one region
MAX_TABLE_BYTES = 200_000_000
MAX_SCORED_LABELS = 1_000  # of one evaluation, whose confusion matrix is their square
MAX_QUERIES = 100_000  # of one evaluation
MAX_ROUNDS = 20  # of feedback, in one evaluation
MAX_MARKS = 1_000  # regions, or clicks, of one heat map
MAX_CLASS_COUNT = 255  # so that a class value fits a byte
MAX_MASK_PIXELS = 100_000_000  # of a map as a mask, or of a Labels layer that is outlined
MAX_SAVED_PIXELS = 8192**2  # of a slide's k-codes, saved from the viewer
MAX_MAP_CELLS = 16_000_000  # of one heat map
MAX_CACHED_WINDOW_BYTES = 256_000_000  # of a heat map's signatures

UNFAMILIAR_WARNING_FRACTION = 0.2
"""The fraction of tissue unlike a segmenter's training images from which the user is warned."""


def check_limit(count: float, limit: int, description: str) -> None:
    """Raise `LimitError` if `count` exceeds `limit`.

    Parameters
    ----------
    count
        The size of the input.
    limit
        The largest accepted size.
    description
        A plural noun phrase for what is counted, such as "channels".
    """
    if count > limit:
        raise LimitError(f"Too many {description}: {count:,.0f}, where the limit is {limit:,}.")


def check_count(name: str, value: int, maximum: int, minimum: int = 1) -> None:
    """Raise `ArgumentError` unless `value` is an integer within bounds.

    Parameters
    ----------
    name
        The parameter's name.
    value
        The argument.
    maximum, minimum
        Inclusive bounds.
    """
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not minimum <= value <= maximum
    ):
        raise ArgumentError(
            f"{name} must be a whole number from {minimum} to {maximum:,}, not {value!r}."
        )
