import io
import json
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from duacompiler.boltzmann.sources import read_source
from duacompiler.ir_schemas.errors import DuacError, TooLargeError
from tests.boltzmann.oracles import QUICK, states, values

CSV = "a,b,count\n0,0,1\n1,0,2\n0,1,3\n1,1,4\n"
JSON = '{"vartype": "BINARY", "energy": [[["a", "b", "c"], 1.5], [["b"], -2]]}'


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def read(folder, suffix, content, floor=None):
    path = folder / f"source{suffix}"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_source(path, floor)


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeffSurvey of 2020\r\n\r\nWeight;a;b\r\n4,0;1;1\r\n3,0;0;1\r\n2,0;1;0\r\n1,0;0;0\r\n",
        ",a,b,probability\n0,False,False,1\n1,True,False,2\n2,False,True,3\n3,True,True,1\n4,True,True,3\n",
        "a,b\n" + "0,0\n" + "1,0\n" * 2 + "0,1\n" * 3 + "1,1\n" * 4,
    ],
)
def test_forms_of_one_csv_table(text, tmp_path):
    source = read(tmp_path, ".csv", text)
    assert source.labels == ["a", "b"]
    assert np.allclose(np.exp(source.polynomial.evaluate(states(2))), [1, 2, 3, 4])


def test_states_never_observed_get_the_floor(tmp_path):
    source = read(tmp_path, ".csv", "1,1\n0,1\n0,1\n", floor=0.5)
    assert (source.labels, source.zeros, source.floor) == (["x1", "x2"], 2, 0.5)
    assert np.allclose(np.exp(source.log_weights), [0.5, 0.5, 2, 1])


@pytest.mark.parametrize("dtype", ["u1", ">i4", "f2", "f4"])
def test_npy_tables_of_any_real_type(dtype, tmp_path):
    source = read(tmp_path, ".npy", npy(np.array([[1], [2], [3], [4]], dtype)))
    assert np.array_equal(source.log_weights, np.log([1, 2, 3, 4]))


@pytest.mark.parametrize(("key", "sign"), [("energy", -1), ("log_weight", 1)])
def test_the_key_gives_the_sign_and_variables_are_sorted(key, sign, tmp_path):
    terms = [[["x10", "x2", 7], 1.5], [["x2", "x2"], -2], [[], 3]]
    source = read(tmp_path, ".json", json.dumps({"vartype": "SPIN", key: terms}))
    x = states(3, "SPIN")
    assert source.labels == [7, "x2", "x10"]
    assert np.array_equal(source.polynomial.evaluate(x), sign * values(terms, source.labels, x))


def test_a_list_of_variables_fixes_the_columns():
    source = read_source({"vartype": "BINARY", "variables": ["z", "idle", "a"], "log_weight": {("a",): 1}})
    assert source.polynomial.evaluate(np.eye(3)).tolist() == [0, 0, 1]


def test_the_table_of_a_sparse_machine_has_its_terms_alone():
    terms = [((0, 5, 11), 0.7), ((2, 3), -1.3), ((4,), 0.1)]
    assert read_source(np.exp(values(terms, range(12), states(12)))).polynomial.term_count == 3


@pytest.mark.parametrize(
    ("suffix", "content", "message"),
    [
        (".npy", npy([1, -2]), "-2 at index 1; a weight cannot be negative"),
        (".npy", npy([1, np.nan]), "NaN at index 1"),
        (".npy", npy([1, np.inf]), "inf at index 1"),
        (".npy", npy([1, 2, 3]), "no power of two"),
        (".npy", npy([1]), "no power of two"),
        (".npy", npy([0, 0]), "is zero"),
        (".npy", npy(np.ones((2, 2))), "shape"),
        (".npy", npy([1j, 1]), "real numbers"),
        (".npy", npy(np.ones(8))[:-1], "cannot read"),
        (".csv", CSV.replace(",4", ",-4"), "line 5: 'count' is -4"),
        (".csv", CSV.replace("count", "freq"), "line 3: 'freq' is 2.*named weight"),
        (".csv", CSV.replace("b,", "a,"), "used twice"),
        (".csv", CSV.replace("b,", "weight,"), "at most one"),
        (".csv", ",".join("1" * 70), "70 variables, past the limit of 24"),
        (".json", JSON.replace("energy", "terms"), 'either "energy" or "log_weight"'),
        (".json", JSON.replace("{", '{"log_weight": [],'), 'either "energy" or "log_weight"'),
        (".json", JSON.replace("{", '{"energy": [],'), "appears twice"),
        (".json", JSON.replace("{", '{"offset": 1,'), "'offset' is none of"),
        (".json", JSON.replace("{", '{"variables": ["a", "b"],'), "uses 'c'"),
        (".json", JSON.replace("{", '{"variables": ["a", "a"],'), "listed twice"),
        (".json", JSON.replace("1.5", "NaN"), "must be finite"),
        (".json", JSON.replace("1.5", "1" + "0" * 400), "real number"),
        (".json", JSON.replace("1.5", "[1.5]"), "term 1"),
        (".json", JSON.replace("1.5", '"1.5"'), "term 1"),
        (".json", JSON.replace('["b"]', '"b"'), "term 2"),
        (".json", JSON.replace('"a", "b"', '1, "1"'), "by a number and by its text"),
        (".json", '{"vartype": "SPIN", "energy": [[[], 1]]}', "no variables"),
        (".json", "[" * 100_000, "not valid JSON"),
        (".json", JSON.encode("utf-16-le"), "UTF-8"),
        (".txt", CSV, "must be a .npy"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_refusals_name_the_cause(suffix, content, message, tmp_path):
    with pytest.raises(DuacError, match=message):
        read(tmp_path, suffix, content)


def test_a_table_past_the_limit_is_refused_from_its_shape():
    with pytest.raises(TooLargeError, match="40 variables, past the limit of 24"):
        read_source(np.broadcast_to(1.0, 2**40))


def test_only_regular_files_are_read(tmp_path):
    with pytest.raises(DuacError, match="does not exist"):
        read_source(tmp_path / "absent.csv")
    (tmp_path / "folder.csv").mkdir()
    with pytest.raises(DuacError, match="not a file"):
        read_source(tmp_path / "folder.csv")


def test_nothing_is_unpickled(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    with pytest.raises(DuacError, match="cannot read"):
        read(tmp_path, ".npy", npy(np.array([MakesAFolder(), 1])))
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("suffix", "clean"),
    [(".npy", npy(np.arange(1.0, 9))), (".csv", CSV.encode()), (".json", JSON.encode())],
    ids=["npy", "csv", "json"],
)
@QUICK
@given(start=st.integers(0, 200), length=st.integers(0, 3) | st.just(999), patch=st.binary(max_size=3))
def test_a_damaged_file_is_read_or_refused_by_name(suffix, clean, start, length, patch, tmp_path_factory):
    start %= len(clean)
    try:
        source = read(tmp_path_factory.getbasetemp(), suffix, clean[:start] + patch + clean[start + length :])
    except DuacError as error:
        assert f"source{suffix}" in str(error)
    else:
        assert np.isfinite(source.polynomial.coefficients).all()
