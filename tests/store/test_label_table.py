"""Parsing of label tables as spreadsheets save them."""

import openpyxl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from napari_runlength_cbir.errors import ArgumentError, CbirError, TextEncodingError
from napari_runlength_cbir.store import label_table
from napari_runlength_cbir.store.label_matching import match_label_table

CLEAN = "path,label,case,mpp\na/\u00e9.png,NA,007,0.5\nb/y.png,Ad\u00e9nome,12,\n"
EXPECTED = {"\u00e9.png": ("NA", "007", 0.5), "y.png": ("Ad\u00e9nome", "12", None)}


def read_values(table, *names, encoding=None):
    """Return (label, case, mpp) by file name, and the warnings."""
    paths = [table.parent / name for name in names or ("a/\u00e9.png", "b/y.png")]
    matches = match_label_table(table, paths, encoding)
    values = {path.name: (row.label, row.case, row.mpp) for path, (row,) in matches.rows.items()}
    return values, matches.warnings


def write_table(tmp_path, content):
    path = tmp_path / "labels.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace("0.5", "0,5"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").replace("/", "\\"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("path,label,case", "File Name, LABEL ,Case_ID"),
        CLEAN.replace("\n", "\n\n,,,\n"),
        "Colon study, second batch\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("a/", "").replace("b/y.png", "Y"),
        CLEAN.replace("a/\u00e9", "./a/e\u0301"),
        CLEAN.replace("12,", "12\0,NA"),
        CLEAN + "b/y.png,Ad\u00e9nome,,\n",
    ],
)
def test_table_variant_equals_clean_table(tmp_path, content):
    assert read_values(write_table(tmp_path, content)) == (EXPECTED, [])


@pytest.mark.parametrize(
    ("encoding", "label"),
    [
        ("cp1252", "Ad\u00e9nome"),
        ("cp1251", "\u041e\u043f\u0443\u0445\u043e\u043b\u044c"),
        ("gbk", "\u80bf\u7624"),
        ("shift_jis", "\u816b\u760d"),
        ("mac_roman", "N\u00e9crose"),
    ],
)
def test_code_page_requires_encoding(tmp_path, encoding, label):
    table = write_table(tmp_path, f"path,label\r\na.png,{label}\r\n".encode(encoding))
    with pytest.raises(TextEncodingError, match=r"not valid UTF-8 text: line 2 .*--encoding"):
        read_values(table, "a.png")
    assert read_values(table, "a.png", encoding=encoding) == ({"a.png": (label, None, None)}, [])


@pytest.mark.parametrize("encoding", ["klingon", "hex", 1252])
def test_invalid_encoding_names_the_parameter(tmp_path, encoding):
    with pytest.raises(ArgumentError, match="encoding must"):
        read_values(write_table(tmp_path, CLEAN), encoding=encoding)


@given(st.text(st.characters(categories=["L", "N", "P", "S"], exclude_characters="'"), min_size=1))
@example("$\\nope{$ \u817a\u764c")
@example("'tis 5' end")
@example("two\nlines")
def test_any_label_survives_utf_8(tmp_path, label):
    table = write_table(tmp_path, 'path,label\na.png,"{}"'.format(label.replace('"', '""')))
    assert read_values(table, "a.png") == ({"a.png": (label, None, None)}, [])


def test_workbook_preserves_typed_values(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in ["Study"], [], ["Path", "Label", "Case", "MPP"], ["a/\u00e9.png", "NA", "007", 0.5]:
        sheet.append(row)
    sheet.append(["b\\y.png", "Ad\u00e9nome", 12])
    book.save(tmp_path / "labels.XLSX")
    assert read_values(tmp_path / "labels.XLSX") == (EXPECTED, [])


def test_merged_cell_applies_to_each_row(tmp_path):
    book = openpyxl.Workbook()
    for row in ["Study"], ["path", "label"], ["a.png", "polyp"], ["b.png"], ["c.png"]:
        book.active.append(row)
    book.active.merge_cells("A1:B1")
    book.active.merge_cells("B3:B4")
    book.save(tmp_path / "labels.xlsx")
    values, _ = read_values(tmp_path / "labels.xlsx", "a.png", "b.png", "c.png")
    assert [label for label, *_ in values.values()] == ["polyp", "polyp", None]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        ("a.png,polyp\n", "no header"),
        ("path,mpp\na.png,40x\n", "row 2: the mpp '40x'"),
        ("file,image,label\n", "could both be the path"),
        ('path,label\na.png,"polyp\nb.png,normal\n', "open quote"),
    ],
)
def test_unusable_table_names_the_cause(tmp_path, content, message):
    with pytest.raises(CbirError, match=message):
        read_values(write_table(tmp_path, content))


def test_missing_or_oversized_table_is_rejected(tmp_path, monkeypatch):
    with pytest.raises(CbirError, match="Cannot read the label table"):
        read_values(tmp_path / "none.csv")
    monkeypatch.setattr(label_table, "MAX_TABLE_BYTES", 10)
    with pytest.raises(CbirError, match="Too many bytes"):
        read_values(write_table(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("path,Tissue type,case", "'Tissue type'. No column is headed 'label'"),
        ("path,label,Patient No", "'Patient No'. No column is headed 'case'"),
        ("path,label,", "column 3."),
        ("path,case,patient", "'patient'."),
    ],
)
def test_unused_column_is_reported(tmp_path, header, expected):
    _, (warning,) = read_values(write_table(tmp_path, f"{header}\ny.png,fat,1"), "y.png")
    assert warning.startswith(f"labels.csv: columns not used: {expected}")
