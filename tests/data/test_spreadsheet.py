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


@pytest.mark.parametrize("header", ["0,1,2", "0,1,count"])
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
        ("1,2\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_refusals_name_the_cause(text, message, tmp_path):
    with pytest.raises(DuacError, match=message):
        read(tmp_path, text)
