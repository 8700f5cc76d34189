import numpy as np
import pytest

from duacompiler.ir_schemas.network import Model, Network, Port
from duacompiler.ir_schemas.polynomial import Polynomial
from duacompiler.ir_schemas.storage import read_ir, write_ir
from tests.boltzmann.oracles import states, values

TERMS = [((), 0.5), ((1,), -1.0), ((0, 1, 2), 2.0)]
NAMES = {"name": "h", "inputs": ("x",), "outputs": ("y",), "variables": ("a", "b", "c")}
LISTED = Polynomial(
    **NAMES, coefficients=np.array([0.5, -1, 2]), orders=np.array([0, 1, 3]), members=np.array([1, 0, 1, 2])
)
TABLE = Polynomial(**NAMES, coefficients=np.array([0.5, 0, -1, 0, 0, 0, 0, 2]))
both_forms = pytest.mark.parametrize("polynomial", [LISTED, TABLE], ids=["listed", "table"])


@both_forms
@pytest.mark.parametrize("vartype", ["BINARY", "SPIN"])
def test_evaluates_its_terms(polynomial, vartype):
    x = states(3, vartype)
    assert np.array_equal(polynomial.replace(vartype=vartype).evaluate(x), values(TERMS, range(3), x))


@both_forms
def test_lists_and_describes_its_terms(polynomial):
    assert [(tuple(rows[0]), theta[0]) for rows, theta in polynomial.terms().values()] == TERMS
    assert polynomial.describe() == "3 terms up to order 3 in 3 binary variables"


@both_forms
def test_survives_a_saved_file(polynomial, tmp_path):
    network = Network(inputs=(Port(name="x"),), outputs=(Port(name="y"),), nodes=(polynomial,))
    with (tmp_path / "saved").open("wb") as stream:
        write_ir(Model(network=network), stream)
    (loaded,) = read_ir(tmp_path / "saved").network.nodes
    assert loaded.variables == ("a", "b", "c")
    assert np.array_equal(loaded.evaluate(states(3)), values(TERMS, range(3), states(3)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"coefficients": np.array([1, np.nan, 1])}, "finite"),
        ({"members": np.array([1, 0, 0, 2])}, "ascending"),
        ({"members": np.array([3, 0, 1, 2])}, "variables of the polynomial"),
        ({"orders": np.array([2, -1, 3])}, "split the members"),
        ({"orders": None}, "orders and members"),
        ({"orders": None, "members": None}, "each subset"),
        ({"inputs": ()}, "one input"),
    ],
)
def test_refuses_malformed_terms(change, message):
    with pytest.raises(ValueError, match=message):
        LISTED.replace(**change)
