import subprocess
import sys

import numpy as np
import pytest

import duacompiler as duac
from duacompiler.ir_schemas.verifier import verify
from tests.networks import mlp, normal, run


def test_the_printed_ir_shows_layers_edges_blocks_and_sizes():
    ir = duac.opt(mlp(2, 3, 1), scheme="node-dropout", drop_rate=0.2, passes=["edge-replication:copies=5/7"])
    assert duac.inspect(ir).splitlines() == [
        "network (x: float32[N, 2]) -> (y: float32[N, 1])",
        "  z1 = edge 'dense1' Gemm(x) dense [2, 3] + bias",
        "    filters 'dense1': blocks [2, 1], drop rate 0.2, copies 5, scale 1.25, mean merge",
        "  h1 = layer 'h1' Tanh(z1)",
        "  z2 = edge 'dense2' Gemm(h1) dense [1, 3] + bias",
        "    filters 'dense2': blocks [1, 3], drop rate 0.2, copies 7, scale 1.25, mean merge",
        "  y = layer 'y' Identity(z2)",
        "2 weighted layers, 9 weights, 51 droppable edges, 31 filters",
    ]
    assert duac.inspect(duac.export(ir)) == duac.inspect(ir)


def sharing(nodes):
    return [n.replace(filters=n.filters.replace(identity="same")) if n.kind == "edge" else n for n in nodes]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda nodes: nodes[1:], "'h1' reads 'z1'"),
        (lambda nodes: nodes[:-1], "no node defines the output 'y'"),
        (lambda nodes: [*nodes, nodes[0]], "two nodes are named 'dense1'"),
        (lambda nodes: [*nodes, nodes[0].replace(name="again")], "defines 'z1' a second time"),
        (sharing, "shares the filters 'same'"),
    ],
)
def test_the_verifier_names_what_is_broken(damage, message):
    ir = duac.AttachFilters()(duac.load(mlp(2, 3, 1)))
    with pytest.raises(duac.DuacError, match=message):
        verify(ir.with_nodes(damage(ir.network.nodes)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda edge: edge.replace(bias=np.zeros(7)), "one value per unit"),
        (lambda edge: edge.replace(filters=edge.filters.replace(shape=(2, 2))), "do not partition"),
        (lambda edge: duac.Independent(drop_rate=1.0), "drop rate must be"),
        (lambda edge: duac.Joint(table=np.array([1.0, 0.0])), "every block on"),
    ],
)
def test_a_record_checks_its_own_fields(make, message):
    with pytest.raises(ValueError, match=message):
        make(duac.AttachFilters()(duac.load(mlp(2, 3))).network.nodes[0])


def test_a_users_own_pass_runs_beside_ours_and_is_verified():
    class Halve(duac.Pass):
        name = "halve"
        broken: bool = False

        def apply(self, model):
            return duac.map_edges(
                model, lambda e: [] if self.broken else e.replace(weight=e.weight / 2, bias=e.bias / 2)
            )

    source, x = mlp(2, 3), normal(4, 2)
    ir = duac.opt(source, passes=["edge-replication", Halve()])
    np.testing.assert_allclose(run(duac.export(ir, "mean"), x=x), run(source, x=x) / 2, atol=1e-6)
    with pytest.raises(duac.DuacError, match="no earlier node defines"):
        Halve(broken=True)(ir)


def test_the_ir_and_the_passes_load_no_runtime():
    code = (
        "import sys, duacompiler.passes.registry; print({'onnx', 'onnxruntime', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
