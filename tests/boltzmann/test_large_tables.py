"""Tables whose exported file shares its work between the states of a batch."""

from dataclasses import replace

import numpy as np
import pytest

from duacompiler import Model, Network, PairwiseReduction, Polynomial, Port, compile_boltzmann
from duacompiler.boltzmann.check import check_network
from duacompiler.exporting.exporter import export_model
from duacompiler.passes.pairwise_reduction import is_large_table
from duacompiler.runtime.session import Session

N = 17
WEIGHTS = np.random.default_rng(5).uniform(0.1, 9, 2**N)


@pytest.fixture(scope="module")
def result():
    return compile_boltzmann(WEIGHTS)


def test_all_states_are_checked(result):
    assert is_large_table(result.layered)
    assert result.passed and result.check.exhaustive and result.check.states == 2**N


@pytest.mark.parametrize("batch", [0, 1, 2, 700])
def test_any_batch_gives_the_weights_of_its_states(result, batch):
    numbers = np.random.default_rng(batch).integers(2**N, size=batch)
    numbers[1::5] = numbers[:1]
    x = (numbers[:, None] >> np.arange(N) & 1).astype(float)
    found = Session(result.file).run({"x": x})["log_weight"]
    np.testing.assert_allclose(found, np.log(WEIGHTS[numbers]), atol=1e-9)
    assert found.shape == (batch,)


@pytest.mark.parametrize("state", [0, 77_777, 2**N - 1])
def test_one_wrong_state_fails_the_check(result, state):
    other = np.log(WEIGHTS)
    other[state] += 0.25
    source = replace(result.source, log_weights=other)
    assert check_network(Session(result.file), source, result.layered, None).error == pytest.approx(0.25)


def test_spins_of_a_high_order():
    rng = np.random.default_rng(1)
    spins = np.where(rng.random((50, N)) < 0.5, 1.0, -1.0)
    theta = rng.normal(size=2**N) / 300
    table = Polynomial(
        name="h",
        inputs=("x",),
        outputs=("y",),
        variables=tuple(f"s{i}" for i in range(N)),
        vartype="SPIN",
        coefficients=theta,
    )
    ports = {"inputs": (Port(name="x", dtype="float64", shape=("batch", N)),)}
    network = Network(name="n", **ports, outputs=(Port(name="y", dtype="float64"),), nodes=(table,))
    file = export_model(PairwiseReduction()(Model(network=network)), "mean")
    down = (spins < 0) @ 2 ** np.arange(N)
    expected = [theta @ (1 - 2.0 * (np.bitwise_count(np.arange(2**N) & d) & 1)) for d in down]
    np.testing.assert_allclose(Session(file).run({"x": spins})["y"], expected, atol=1e-6)
