"""Decoding of users' text files."""

import json
from pathlib import Path

from .errors import ArgumentError, CbirError, TextEncodingError
from .limits import check_limit

COMMON_ENCODINGS = {
    "cp1252": "Western European (Windows-1252)",
    "cp1250": "Central European (Windows-1250)",
    "cp1251": "Cyrillic (Windows-1251)",
    "cp1253": "Greek (Windows-1253)",
    "cp1254": "Turkish (Windows-1254)",
    "cp1255": "Hebrew (Windows-1255)",
    "cp1256": "Arabic (Windows-1256)",
    "cp1257": "Baltic (Windows-1257)",
    "cp1258": "Vietnamese (Windows-1258)",
    "cp874": "Thai (Windows-874)",
    "gb18030": "Simplified Chinese (GB 18030, GBK)",
    "cp950": "Traditional Chinese (Big5)",
    "cp932": "Japanese (Shift JIS)",
    "cp949": "Korean (Windows-949)",
    "mac_roman": "Western European (Mac OS Roman)",
}
"""Display names of the code pages in which spreadsheets save CSV files, by codec name."""


def read_text(path: Path, encoding: str | None = None, *, max_bytes: int) -> str:
    """Read a text file, preserving its line endings.

    Parameters
    ----------
    path
        The file.
    encoding
        A Python codec name. By default, UTF-8, or UTF-16 with a byte order mark.
    max_bytes
        The largest accepted file size.

    Returns
    -------
    str
        The text, without a byte order mark.

    Raises
    ------
    TextEncodingError
        If the bytes are invalid in that encoding. A code page is never guessed.
    """
    try:
        check_limit(path.stat().st_size, max_bytes, f"bytes in {path.name}")
        data = path.read_bytes()
    except OSError as error:
        raise CbirError(f"Cannot read {path}: {error.strerror}.") from error
    try:
        # json.detect_encoding is the standard library's reader of byte order marks.
        return data.decode(encoding or json.detect_encoding(data)).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise TextEncodingError(
            f"{path} is not valid {(encoding or error.encoding).upper()} text: line {line_number} "
            f"has the byte {error.object[error.start]:#04x}. Save it as UTF-8, or pass its "
            "encoding (--encoding), such as cp1252, cp1251, gbk or shift_jis."
        ) from error
    except (LookupError, TypeError, ValueError) as error:
        raise ArgumentError(
            f"encoding must name a text encoding, such as 'cp1252', got {encoding!r}."
        ) from error
