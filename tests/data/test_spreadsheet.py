import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from duacompiler.data.spreadsheet import read_table
from duacompiler.ir_schemas.errors import DuacError

VALUES = [[0.5, -1200], [1, 0]]


def read(folder, text):
    (folder / "table.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_table(folder / "table.csv")


@pytest.mark.parametrize(
    ("text", "header"),
    [
        ("0.5,-1200\n1,0", None),
        ("a,b\n0.5,-1200\n1,0\n", ["a", "b"]),
        ("\ufeffsep=;\r\na;b;\r\n0,5;-1.200;\r\n;;\r\n1;0;\r\n", ["a", "b"]),
        ("Results of May\n\na\tb\n5e-1\t−1 200\n\nTRUE\tFALSE\n", ["a", "b"]),
        ('"a", "b"\r"0.5", "-1,200"\r"1", "0"\r', ["a", "b"]),
        ("# made by numpy\n0.5 -1200\n1 0\n", None),
        ("Results of May\n0.5,-1200\n1,0\n", None),
        (",a,b\n0,0.5,-1200\n1,1,0\n", ["a", "b"]),
        (",0,1\n0,0.5,-1200\n1,1,0\n", ["0", "1"]),
    ],
)
def test_forms_of_one_table(text, header, tmp_path):
    table = read(tmp_path, text)
    assert (table.header, table.values.tolist()) == (header, VALUES)


@pytest.mark.parametrize(
    ("text", "header"), [("3\n1\n", None), ("true label\n3\n1\n", ["true label"]), ("May\n\ny\n3\n1", ["y"])]
)
def test_one_column(text, header, tmp_path):
    table = read(tmp_path, text)
    assert (table.header, table.values.tolist()) == (header, [[3], [1]])


@pytest.mark.parametrize("header", ["0,1,count", "7,8,count"])
def test_columns_may_be_named_by_their_numbers(header, tmp_path):
    table = read(tmp_path, f"{header}\n\n1,1,5\n")
    assert (table.header, table.values.tolist(), table.lines) == (header.split(","), [[1, 1, 5]], [3])


def test_thousands_of_columns(tmp_path):
    values = np.random.default_rng(0).normal(size=(3, 5000))
    np.savetxt(tmp_path / "wide.csv", values, delimiter=",")
    assert np.array_equal(read_table(tmp_path / "wide.csv").values, values)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    arrays(float, array_shapes(min_dims=2, max_dims=2), elements=st.floats(allow_nan=False)),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ",")]),
)
def test_numbers_come_back_exactly(tmp_path_factory, values, marks):
    separator, decimal = marks
    lines = [
        ["a", "b", *"cdefghi"[: values.shape[1] - 1]],
        *([f"{x:.17e}" for x in (*row, 1)] for row in values),
    ]
    text = "\n".join(separator.join(line).replace(".", decimal) for line in lines)
    assert np.array_equal(read(tmp_path_factory.getbasetemp(), text).values[:, :-1], values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no row of numbers"),
        ("a,b\n", "no row of numbers"),
        ("a,b\n1,2\n3\n", "line 3: expected 2 columns, found 1"),
        ("a,b\n1,2\n#DIV/0!,3\n", "line 3, column 1: expected a number, not '#DIV/0!'"),
        ("#N/A\n1\n", "line 1, column 1"),
        ("n/a\n1\n", "line 1, column 1"),
        ('y\n""\n1\n', "line 2, column 1"),
        ("y\nabout 3\n1\n", "line 2: expected a number, not 'about 3'"),
        ("a,b\nkg,m\n1,2\n", "line 2.*single row of names"),
        ("1,2\n1_0,3\n", "'1_0'"),
        ("a;b\n1.200;3\n", "decimal mark or a thousands separator"),
        ("1,2\n".encode("utf-16-le"), "UTF-8"),
        ("0,1\n1,1\n0,0\n1,0\n1,1\n", "line 1: 0, 1 may be names of columns or a row of data"),
        ("# counts\n1,2,3\n7,9,8\n", "line 2: 1, 2, 3 may be names"),
        ("0,1,2\n" + "4,0,9\n" * 50, "line 1: 0, 1, 2 may be names"),
        ("1990,2000,2010\n0.5,1,3\n", "line 1: 1990, 2000, 2010 may be names"),
    ],
)
def test_refusals_name_the_cause(text, message, tmp_path):
    with pytest.raises(DuacError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("2001,2002", "5,7\n"),
        ("-1,0,1", "0.5,-3,2\n" * 4),
        ("0,1", "0.5,0.25\n" * 4),
        ("0,1,2", "0,1,1\n1,0,1\n" * 2),
        ("1,2,3,4,5,6,7,8", "0,255,3,9,0,0,1,1\n"),
    ],
)
@pytest.mark.parametrize("title", ["", "Sales by year\n"])
def test_a_header_of_consecutive_numbers_is_no_row(header, rows, title, tmp_path):
    table = read(tmp_path, f"{title}{header}\n{rows}")
    assert table.header == header.split(",")
    assert table.values.tolist() == [list(map(float, row.split(","))) for row in rows.split()]


@pytest.mark.parametrize(
    "text", ["0,1,2\n3,4,5\n", "37,38\n50,21\n", "a,b,c\n1,2,3\n0.5,0,0\n", "2,4,6\n1,9,3\n"]
)
def test_a_true_first_row_stays(text, tmp_path):
    assert len(read(tmp_path, text).values) == 2


def test_numbers_as_names_are_matched_but_bits_are_not_taken_for_them(tmp_path):
    (path := tmp_path / "table.csv").write_text("2002,7,2001\n1,2,3\n")
    assert read_table(path, ["2001", "2002"]).values.tolist() == [[3, 1]]
    path.write_text("1,0\n1,1\n")
    with pytest.raises(DuacError, match="line 1"):
        read_table(path, ["0", "1"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("header", [["€", "£"], ["Größe", "µ °C"]])
def test_encodings(header, encoding, tmp_path):
    table = read(tmp_path, f"{';'.join(header)}\r\n0,5;-1\u00a0200\r\n1;0".encode(encoding))
    assert (table.header, table.values.tolist()) == (header, VALUES)
