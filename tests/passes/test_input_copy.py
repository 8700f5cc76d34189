import numpy as np
import pytest

import duacompiler as duac
from tests.networks import mlp, normal, run, seeded_draws
from tests.oracles import assert_export_matches_oracle, same_law

SOURCE, X = mlp(2, 3, 4, 1), normal(3, 2)


def grown(*leaves):
    return duac.opt(SOURCE, passes=[f"input-copy:leaf={leaf}" for leaf in leaves])


def test_an_uneven_tree_has_its_own_sizes_and_laws_and_keeps_mean_mode():
    ir = grown(
        "root,size=3", "root/1,size=4,scheme=node-dropout,drop_rate=0.2", "root/1/3,size=5", "root/2,size=1"
    )
    assert duac.size_of(ir).edges == 3 * 4 + 4 * 12 + 5 * 6 + 1 * 12
    assert duac.size_of(ir).filters == 3 * 4 + 4 * 3 + 5 * 6 + 1 * 12
    assert_export_matches_oracle(ir, x=X)
    np.testing.assert_allclose(run(duac.export(ir, "mean"), x=X), run(SOURCE, x=X), atol=1e-6)


def test_growing_every_leaf_gives_the_tree_topology():
    full = grown("root", "root/0", "root/1", "root/0/0", "root/0/1", "root/1/1", "root/1/0")
    tree, shared = (
        duac.opt(SOURCE, passes=[f"edge-replication:copies=2,topology={t}"]) for t in ("tree", "shared")
    )
    assert duac.size_of(full).edges == duac.size_of(tree).edges
    assert all(edge.droppable for edge in duac.edges(full.network))
    a, b, c = (seeded_draws(duac.export(ir, "seeded"), 20000, x=4 * X[:1]) for ir in (full, tree, shared))
    assert same_law(a, b) and not same_law(a, c)


def test_the_law_may_be_a_joint_table():
    step = duac.InputCopy(
        size=4, blocks=np.array([[0], [0], [1], [1]]), law=duac.Joint(table=np.array([0.2, 0.1, 0.1, 0.6]))
    )
    ir = step(duac.load(SOURCE))
    assert_export_matches_oracle(ir, x=X)
    np.testing.assert_allclose(run(duac.export(ir, "mean"), x=X), run(SOURCE, x=X), atol=1e-6)


@pytest.mark.parametrize(
    ("leaves", "message"),
    [
        (["root/0"], "grow its parent first"),
        (["root", "root/0", "root/0"], "each leaf once"),
        (["root", "root/2"], "only 2 children"),
        (["root", "root/0", "root/0/0", "root/0/0/0"], "is an input"),
    ],
)
def test_only_a_leaf_can_grow(leaves, message):
    with pytest.raises(duac.DuacError, match=message):
        grown(*leaves)
