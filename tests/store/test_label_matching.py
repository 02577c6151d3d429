"""A table's row labels a file only if the match is certain."""

import os

import pytest

from napari_runlength_cbir.store.label_matching import match_label_table


@pytest.fixture
def match_table(tmp_path):
    """Match CSV text against files, all given relative to a temporary directory."""

    def match_table(text, names, table="labels.csv", other_names=(), stored_names=()):
        for name in [*names, *other_names, table]:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        (tmp_path / table).write_text(text)
        paths, stored_paths = (
            [tmp_path / name for name in group] for group in (names, stored_names)
        )
        return match_label_table(tmp_path / table, paths, stored_paths=stored_paths)

    return match_table


@pytest.mark.parametrize(
    ("written", "name", "table"),
    [
        ("S21.2", "a/S21.2.png", "labels.csv"),
        ("s21", "a/S21.ome.tif", "labels.csv"),
        ("HE/1.PNG", "p2/HE/1.png", "labels.csv"),
        ("../p2/1.png", "p2/1.png", "tables/labels.csv"),
        ("D:\\study\\p2\\HE\\1.png", "p2/HE/1.png", "labels.csv"),
        ("/old/study/p2/HE/1.png", "p2/HE/1.png", "tables/labels.csv"),
        ("\\\\server\\share\\p2\\HE\\1.png", "p2/HE/1.png", "p2/labels.csv"),
        ("D:\\p2\\HE\\1.png", "slides/p2/HE/1.png", "tables/labels.csv"),
    ],
)
def test_certain_match_is_used(match_table, tmp_path, written, name, table):
    matches = match_table(f"path,label\n{written},fat", [name], table)
    assert (matches.rows[tmp_path / name][0].label, matches.warnings) == ("fat", [])


@pytest.mark.parametrize(
    ("rows", "name", "options"),
    [
        (["S21"], "S21.2.png", {}),
        (["a.tif"], "a.tif.png", {}),
        (["1.png"], "11.png", {}),
        (["old/x.png"], "new/x.png", {}),
        (["1.png"], "p2/1.png", {"other_names": ["1.png"]}),
        (["1"], "p2/1.png", {"other_names": ["1.png"]}),
        (["HE/1.png"], "p2/HE/1.png", {"other_names": ["HE/2.png"]}),
        (["1.png"], "p2/1.png", {"stored_names": ["p1/1.png"]}),
        (["D:\\study\\smith\\HE\\1.png"], "jones/HE/1.png", {}),
        (["D:\\study\\smith\\HE\\1.png"], "jones/HE/1.png", {"table": "tables/labels.csv"}),
        (["D:\\study\\p1\\HE\\1.png"], "p2/HE/1.png", {"table": "p2/labels.csv"}),
        (["D:\\s\\smith\\HE\\1.png,smith"], "jones/HE/1.png", {"table": "jones/labels.csv"}),
        (["/s/smith/HE/1.png", "/s/jones/HE/2.png"], "jones/HE/1.png", {"table": "jones/t.csv"}),
        (["/s/smith/HE/1.png", "/s/jones/HE/1.png"], "HE/1.png", {}),
    ],
)
def test_uncertain_match_is_reported_and_not_used(match_table, rows, name, options):
    text = "\n".join(["label,path,case", *(f"fat,{row}" for row in rows)])
    matches = match_table(text, [name], **options)
    assert matches.rows == {}
    assert "no usable row" in matches.warnings[0] and os.path.split(name)[1] in matches.warnings[0]
    for number in range(2, 2 + len(rows)):
        assert sum(f"row {number}:" in warning for warning in matches.warnings) == 1


def test_foreign_paths_match_below_one_root(match_table):
    text = "path,label\nC:\\old\\a\\x.png,1\n/old/p/b/y.png,2\n/old/q/b/y.png,3\n/old/d/z.png,4"
    matches = match_table(text, ["a/x.png", "q/b/y.png", "c/z.png"])
    labels = {path.name: row.label for path, (row,) in matches.rows.items()}
    assert labels == {"x.png": "1", "y.png": "3"}
    assert matches.unmatched_rows == ["labels.csv, row 5: /old/d/z.png matches no file."]


def test_unmatched_ambiguous_and_conflicting_rows_are_reported(match_table):
    text = "path,label\nx.png,a\nnone.png,b\ny.png,c\ny.png,d\n,e\n"
    matches = match_table(text, ["a/x.png", "b/x.png", "a/y.png"])
    assert [(path.name, row.label) for path, (row,) in matches.rows.items()] == [("y.png", None)]
    for expected in "row 2: x.png matches 2", "row 3: none.png matches no", "rows 4 and 5", "row 6":
        assert sum(expected in warning for warning in matches.warnings) == 1


def test_blank_and_conflicting_cells_are_marked_as_cleared(match_table):
    text = "path,label,case\na.png,,1\nb.png,x,1\nb.png,y,1\nc.png,x,\nc.png,,2\nd.png"
    matches = match_table(text, ["a.png", "b.png", "c.png", "d.png"])
    assert [(row.label, row.case, row.cleared) for (row,) in matches.rows.values()] == [
        (None, "1", {"label"}),
        (None, "1", {"label"}),
        ("x", "2", set()),
        (None, None, {"label", "case"}),
    ]
    assert "labels.csv has a blank label for: a.png, b.png and d.png." in matches.warnings


def test_every_file_without_a_row_is_named(match_table):
    names = [f"{number:02}.png" for number in range(14)]
    warnings = match_table("path,label\n00.png,fat", names).warnings
    assert "and 3 more" in warnings[0]
    assert [sum(name in warning for warning in warnings) for name in names] == [0] + [1] * 13


def test_directory_with_the_name_of_a_slide_does_not_hide_it(match_table, tmp_path):
    matches = match_table("slide,label\ns1,fat", ["s1.mrxs"], other_names=["s1/Slidedat.ini"])
    assert matches.rows[tmp_path / "s1.mrxs"][0].label == "fat"


def test_mask_is_found_beside_its_image(match_table, tmp_path):
    matches = match_table("path,mask\ny.png,m.png", ["b/y.png", "b/m.png"])
    assert matches.rows[tmp_path / "b/y.png"][0].mask_path == tmp_path / "b/m.png"
    assert matches.warnings == []


def test_linked_directory_needs_linearly_many_system_calls(match_table, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(tmp_path / "real", target_is_directory=True)
    calls, stat = [], os.stat
    monkeypatch.setattr(
        os, "stat", lambda *args, **kwargs: calls.append(1) or stat(*args, **kwargs)
    )
    names = [f"real/{number}/1.png" for number in range(200)]
    rows = [f"link/{number}/1.png,{number}" for number in range(200)]
    matches = match_table("\n".join(["path,label", *rows]), names)
    assert [row.label for (row,) in matches.rows.values()] == [p.parent.name for p in matches.rows]
    assert len(matches.rows) == 200 and 0 < len(calls) < 20 * 200
