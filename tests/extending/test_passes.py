"""A user's passes, partitions and scenarios in a compile, and the IR as a source or a result."""

import numpy as np
import pytest

import duacompiler as duac
from tests.networks import mlp, normal

SOURCE, DATA, NEW = mlp(4, 6, 2), normal(900, 4), normal(400, 4, seed=1)
OPTIONS = {"data": DATA, "epsilon": 0.1, "draws": 300}
COLUMNS, SPANNING = {"dense1": np.arange(6)}, {"dense1": np.arange(6) % 3, "dense2": np.array([[2], [3]])}


class Scaled(duac.Pass):
    name, needs_filters = "scaled", False

    def apply(self, model):
        return duac.map_edges(model, lambda edge: edge.replace(weight=edge.weight * 1.5))


class Either(duac.FaultModel):
    rate_built: float
    rates: tuple[float, ...] = ()

    def outcomes(self):
        return np.array([0, 1]), np.array([self.rate_built, 1 - self.rate_built])

    def scenarios(self):
        return tuple(Either(rate_built=rate) for rate in self.rates) or (self,)


@pytest.mark.parametrize(
    ("blocks", "law"),
    [
        (COLUMNS, duac.Independent(drop_rate=np.linspace(0.1, 0.6, 6))),
        (SPANNING, duac.Independent(drop_rate=0.3)),
        ({"dense1": np.arange(6) % 2}, duac.Joint(table=np.array([0.2, 0.1, 0.1, 0.6]))),
    ],
)
def test_custom_filters_are_sized(blocks, law):
    attach = duac.AttachFilters(custom=(duac.CustomFilters(blocks=blocks, law=law),))
    compiled = duac.compile(SOURCE, passes=[attach], **OPTIONS)
    assert compiled.passed and duac.verify(SOURCE, compiled.model, data=NEW).passed
    assert not duac.verify(SOURCE, compiled.model, data=NEW, epsilon=0.03).passed
    with pytest.raises(duac.DuacError, match="--prove does not cover the filters"):
        duac.compile(SOURCE, passes=[attach], prove=True)


def test_the_check_is_against_the_source_as_it_was_before_the_passes():
    with pytest.raises(duac.ContractError):
        duac.compile(SOURCE, passes=[Scaled()], copies=100_000, **OPTIONS)
    with pytest.raises(duac.DuacError, match="a pass changes the source"):
        duac.compile(SOURCE, passes=[Scaled()], prove=True)


def test_passes_that_leave_an_option_nothing_to_do_are_refused():
    with pytest.raises(duac.DuacError, match="no counts to choose"):
        duac.compile(SOURCE, passes=["edge-replication:copies=4"])
    with pytest.raises(duac.DuacError, match="--drop-rate takes no effect"):
        duac.compile(SOURCE, passes=["attach-filters"], drop_rate=0.1)


def test_every_scenario_must_pass():
    narrow, wide = (Either(rate_built=0.2, rates=(0.201, other)) for other in (0.01, 0.9999))
    assert duac.compile(SOURCE, faults=narrow, copies=100_000, **OPTIONS).passed
    with pytest.raises(duac.ContractError):
        duac.compile(SOURCE, faults=wide, copies=100_000, **OPTIONS)


def test_the_ir_serves_as_a_source_and_as_a_compiled_network(tmp_path):
    source, network = tmp_path / "source.duac", tmp_path / "network.duac"
    duac.opt(SOURCE, passes=["attach-filters:drop_rate=0.25"], output=source)
    compiled = duac.compile(source, save_ir=network, **OPTIONS)
    assert compiled.report.layers[0].drop_rate == 0.25
    assert duac.verify(source, compiled.model, data=NEW).same_source
    assert duac.verify(SOURCE, network, data=NEW, epsilon=0.15).passed
    assert not duac.verify(duac.load(SOURCE), compiled.ir, data=NEW, epsilon=0.01).passed
    by_file, by_ir = (duac.run(form, data=NEW[:3], draws=2)["y"] for form in (compiled.model, network))
    assert np.array_equal(by_file, by_ir)
    with pytest.raises(duac.DuacError, match="already compiled"):
        duac.compile(network)


def test_opt_writes_counts_and_advises_only_its_own_options(tmp_path):
    duac.opt(SOURCE, passes=["edge-replication:copies=7"], counts=tmp_path / "counts.npz")
    assert np.all(np.load(tmp_path / "counts.npz")["dense1.copies"] == 7)
    with pytest.raises(duac.TooLargeError, match=r"use the shared topology, or fewer copies$"):
        duac.opt(
            SOURCE, passes=["edge-replication:copies=10000000000,topology=tree"], output=tmp_path / "a.onnx"
        )
    with pytest.raises(duac.TooLargeError, match="--topology shared, fewer --copies"):
        duac.compile(SOURCE, copies=10**10, topology="tree")
