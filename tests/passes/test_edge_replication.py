import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import duacompiler as duac
from tests.networks import mlp, normal, residual_cnn, run, seeded_draws
from tests.oracles import assert_export_matches_oracle, assert_fused_matches_explicit, same_law

SCHEMES, TOPOLOGIES = ["dropconnect", "node-dropout"], ["shared", "layered", "tree"]


def built(source, scheme, topology, copies, first="replicate", activation="relu"):
    passes = [duac.KeepFirstLayer()] * (first == "keep") + [
        duac.EdgeReplication(copies=copies, topology=topology)
    ]
    passes += [duac.FirstLayerPrecomposition(activation=activation)] * (first == "precompose")
    return duac.opt(source, scheme=scheme, drop_rate=0.3, passes=passes)


def paper_edges(widths, topology, n, first):
    """Edges by layer, from the table of the three wirings."""
    depth, counts = len(widths) - 1, []
    for k in range(1, depth + 1):
        vertices = {"tree": n ** (depth - k), "layered": n if k < depth else 1, "shared": 1}[topology]
        per_vertex = n * widths[k - 1] * widths[k]
        if k == 1:
            per_vertex = {"replicate": per_vertex, "keep": 0, "precompose": 2 * (per_vertex + n * widths[0])}[
                first
            ]
        counts.append(vertices * per_vertex)
    return counts


@pytest.mark.parametrize("first", ["replicate", "keep", "precompose"])
@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_explicit_export_is_the_oracle_and_mean_mode_the_source(scheme, topology, first):
    source, x = mlp(3, 4, 5, 2, last="Sigmoid"), normal(6, 3)
    ir = built(source, scheme, topology, 3, first)
    assert_export_matches_oracle(ir, x=x)
    assert duac.size_of(ir).edges == sum(paper_edges((3, 4, 5, 2), topology, 3, first))
    np.testing.assert_allclose(run(duac.export(ir, "mean"), x=x), run(source, x=x), atol=1e-5)


@given(
    st.lists(st.integers(1, 5), min_size=2, max_size=5), st.integers(1, 10**6), st.sampled_from(TOPOLOGIES)
)
def test_sizes_follow_the_formulas_at_any_count(widths, n, topology):
    connect, nodes = (duac.size_of(built(mlp(*widths), scheme, topology, n)) for scheme in SCHEMES)
    expected = paper_edges(widths, topology, n, "replicate")
    assert [layer.edges for layer in connect.layers] == [layer.edges for layer in nodes.layers] == expected
    assert connect.filters == sum(expected)
    by_edge = [edges // width for edges, width in zip(expected, widths[1:], strict=True)]
    assert nodes.filters == (sum(by_edge) if topology == "tree" else n * sum(widths[:-1]))


def test_each_level_may_have_its_own_size():
    ir = built(mlp(2, 3, 3, 1), "dropconnect", "tree", (4, 3, 2))
    assert [layer.edges for layer in duac.size_of(ir).layers] == [24 * 6, 6 * 9, 2 * 3]
    assert_export_matches_oracle(ir, x=normal(2, 2))


@pytest.mark.parametrize("topology", ["layered", "tree"])
def test_a_reliable_layer_may_stand_inside_the_chain(topology):
    step = duac.EdgeReplication(copies=3, topology=topology)
    source, x = mlp(2, 3, 4, 1), normal(2, 2)
    ir = duac.opt(source, drop_rate={"dense2": 0}, passes=[step])
    assert_export_matches_oracle(ir, x=x)
    np.testing.assert_allclose(run(duac.export(ir, "mean"), x=x), run(source, x=x), atol=1e-5)


@pytest.mark.parametrize("topology", ["layered", "tree"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_fused_and_explicit_exports_have_one_law(scheme, topology):
    right, wrong = (built(mlp(3, 4, 1), scheme, topology, n) for n in (4, 2))
    assert_fused_matches_explicit(right, wrong, x=normal(1, 3))


def test_layers_under_node_dropout_have_the_law_of_shared_but_a_tree_does_not():
    shared, layered, tree = (
        seeded_draws(
            duac.export(built(mlp(3, 8, 1), "node-dropout", topology, 6), "seeded"), 8000, x=2 * normal(1, 3)
        )
        for topology in TOPOLOGIES
    )
    assert same_law(shared, layered) and not same_law(shared, tree)


def test_layers_in_mean_mode_are_a_plain_wider_mlp():
    model = duac.export(built(mlp(3, 4, 5, 2), "dropconnect", "layered", 6), "mean")
    assert {node.op_type for node in model.graph.node} == {"Gemm", "Tanh", "Identity"}
    assert [tuple(t.dims) for t in model.graph.initializer if len(t.dims) == 2] == [
        (3, 24),
        (24, 30),
        (30, 2),
    ]


@pytest.mark.parametrize("topology", ["layered", "tree"])
def test_nodes_do_not_grow_with_the_copies(topology):
    few, many = (duac.export(built(mlp(16, 16, 32, 16), "dropconnect", topology, n)) for n in (2, 61))
    assert len(few.graph.node) == len(many.graph.node)


def test_max_merge_is_exact_unless_all_copies_of_a_unit_drop():
    source, x = mlp(3, 4, 1), normal(1, 3)
    ir = duac.opt(source, scheme="node-dropout", passes=["edge-replication:copies=5,merge=max"])
    exact = np.mean(np.abs(seeded_draws(duac.export(ir, "seeded"), 4000, x=x) - run(source, x=x)) < 1e-6)
    expected = (1 - 0.5**5) ** 7
    assert abs(exact - expected) < 4 * math.sqrt(expected * (1 - expected) / 4000)


def test_a_tree_needs_a_dense_chain():
    with pytest.raises(duac.DuacError, match="'conv1' is not a dense layer; use the shared topology"):
        built(residual_cnn(), "dropconnect", "tree", 2)
