import numpy as np
import pytest

import duacompiler as duac
from tests.networks import mlp, normal, parse, residual_cnn, run, seeded_draws
from tests.oracles import assert_export_matches_oracle, assert_fused_matches_explicit

X = normal(1, 2)


def averaged(copies, *first):
    return duac.opt(mlp(2, 3, 1), passes=[*first, duac.CopyAveraging(copies=copies)])


def test_the_error_falls_as_the_root_of_the_copies():
    counts = 10 ** np.arange(1, 9)
    draws = (
        seeded_draws(duac.export(averaged(int(m), "subset-expansion"), "seeded"), 300, x=X) for m in counts
    )
    errors = [np.sqrt(np.mean((y - run(mlp(2, 3, 1), x=X)) ** 2)) for y in draws]
    assert np.polyfit(np.log(counts), np.log(errors), 1)[0] == pytest.approx(-0.5, abs=0.02)


def test_averaging_alone_keeps_the_bias():
    draws = seeded_draws(duac.export(averaged(10**8, "edge-replication"), "seeded"), 20, x=X)
    assert np.abs(draws - run(mlp(2, 3, 1), x=X)).min() > 20 * draws.std()


@pytest.mark.parametrize(
    ("first", "copies"),
    [("subset-expansion", 12), ("subset-expansion", 1), ("edge-replication:copies=2", 4)],
    ids=["by outcome", "one copy each", "copy by copy"],
)
def test_fused_and_explicit_exports_have_one_law(first, copies):
    assert_fused_matches_explicit(averaged(copies, first), averaged(3 * copies, first), 4000, x=X)


@pytest.mark.parametrize("first", ["edge-replication:copies=2", "first-layer-precomposition:copies=2"])
def test_any_random_network_can_be_averaged(first):
    plain = duac.opt(residual_cnn(), passes=[first])
    ir = duac.CopyAveraging(copies=3)(plain)
    assert duac.size_of(ir).edges == 3 * duac.size_of(plain).edges
    assert_export_matches_oracle(ir, x=normal(2, 2, 6, 6))


def test_each_term_may_have_its_own_count():
    ir = averaged(tuple(range(1, 10)), "subset-expansion")
    assert ir.network.nodes[0].counts.tolist() == list(range(1, 10))
    assert_export_matches_oracle(ir, x=X)
    with pytest.raises(duac.DuacError, match="2 counts were given for 9 terms"):
        averaged((1, 2), "subset-expansion")


def test_ensembles_nest():
    inner = averaged((2,), "edge-replication:copies=2").network.nodes[0].replace(outputs=("mid",))
    plain = duac.AttachFilters()(
        duac.load(parse("g (float[N, 1] mid) => (float[N, 1] z) { z = MatMul (mid, w) }", w=normal(1, 1)))
    )
    network = plain.network.replace(
        inputs=(duac.Port(name="x", dtype="float32", shape=("N", 2)),), nodes=(inner, *plain.network.nodes)
    )
    right, wrong = (duac.CopyAveraging(copies=m)(plain.replace(network=network)) for m in (3, 6))
    assert duac.size_of(right).filters == 3 * (2 * 18 + 1)
    assert_export_matches_oracle(right, x=X)
    assert_fused_matches_explicit(right, wrong, 1500, x=X)


def test_labels_are_taken_after_the_mean():
    source = parse(
        "g (float[N, 2] x) => (int64[N] y) { s = MatMul (x, w)  y = ArgMax <axis = 1, keepdims = 0> (s) }",
        w=normal(2, 3),
    )
    ir, x = duac.opt(source, passes=["subset-expansion", "copy-averaging:copies=100000000"]), normal(30, 2)
    assert np.array_equal(seeded_draws(duac.export(ir, "seeded"), 1, x=x)[0], run(source, x=x))


def test_nodes_do_not_grow_with_the_copies():
    def nodes(graph):
        return sum(1 + sum(nodes(attribute.g) for attribute in node.attribute) for node in graph.node)

    for first in ("subset-expansion", "edge-replication:copies=2"):
        few, many = (nodes(duac.export(averaged(m, first)).graph) for m in (2, 100000))
        assert few == many
