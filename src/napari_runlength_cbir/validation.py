"""Argument checks for public functions. Each raises an `ArgumentError` naming the parameter."""

import math
import os
from collections.abc import Iterable
from numbers import Real
from pathlib import Path
from types import UnionType
from typing import Any, get_args, overload

from .errors import ArgumentError

type ClassInfo = type | UnionType | tuple[type, ...]


def check_type(name: str, value: object, expected_type: ClassInfo, hint: str = "") -> None:
    """Reject a value that is not an instance of `expected_type`.

    Parameters
    ----------
    name
        The parameter's name.
    value
        The argument.
    expected_type
        As for `isinstance`.
    hint
        A sentence to append to the error message.
    """
    if not isinstance(value, expected_type):
        classes = expected_type if isinstance(expected_type, tuple) else get_args(expected_type)
        names = " or ".join(getattr(cls, "__name__", "") for cls in classes or [expected_type])
        raise ArgumentError(f"{name} must be {names}, got {type(value).__name__}. {hint}".strip())


@overload
def coerce_to_list[T](name: str, values: object, item_type: type[T], hint: str = "") -> list[T]: ...
@overload
def coerce_to_list(
    name: str, values: object, item_type: ClassInfo, hint: str = ""
) -> list[Any]: ...
def coerce_to_list(name: str, values: object, item_type: ClassInfo, hint: str = "") -> list[Any]:
    """Convert one value, an iterable of values, or None to a list.

    Parameters
    ----------
    name
        The parameter's name.
    values
        The argument. An iterator is consumed once, and a string counts as one value.
    item_type
        The type of each value, as for `isinstance`.
    hint
        A sentence to append to the error message.

    Returns
    -------
    list
        The values; empty for None.
    """
    if values is None:
        return []
    if isinstance(values, (item_type, str, bytes)) or not isinstance(values, Iterable):
        values = [values]
    try:
        iterator = iter(values)
    except TypeError:  # a zero-dimensional array
        iterator = iter([values])
    items = list(iterator)
    for item in items:
        if not isinstance(item, item_type):
            check_type(f"Each of {name}", item, item_type, hint)
    return items


def coerce_path(name: str, path: object) -> Path:
    """Convert an argument to an absolute path, expanding "~" and keeping symbolic links.

    Parameters
    ----------
    name
        The parameter's name.
    path
        The argument: a string or a path-like object.

    Returns
    -------
    Path
        The normalized absolute path, which need not exist.
    """
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str):
        raise ArgumentError(f"{name} must be a path, got {type(text).__name__}.")
    if "\0" in text:
        raise ArgumentError(f"{name} must be a path without a null character, got {text!r}.")
    # Path.expanduser raises on a name such as "~draft.png".
    return Path(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111


def coerce_number(
    name: str, value: object, minimum: float = -math.inf, maximum: float = math.inf
) -> float:
    """Convert an argument to a finite float within bounds.

    Parameters
    ----------
    name
        The parameter's name.
    value
        The argument: a Python or NumPy real number.
    minimum, maximum
        Inclusive bounds.

    Returns
    -------
    float
        The value.
    """
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and minimum <= number <= maximum:
            return number
    bounds = [f" >= {minimum:g}"] * (minimum > -math.inf)
    bounds += [f" <= {maximum:g}"] * (maximum < math.inf)
    raise ArgumentError(f"{name} must be a finite number{' and'.join(bounds)}, got {value!r}.")
