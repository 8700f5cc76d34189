import numpy as np
import pytest

import duacompiler as duac
from tests.networks import mlp, normal, residual_cnn, seeded_draws
from tests.oracles import assert_export_matches_oracle


def rates(ir):
    return [edge.filters and edge.filters.law.drop_rate for edge in duac.edges(ir.network)]


def test_the_last_matching_rate_wins_and_zero_is_reliable():
    step = duac.AttachFilters(drop_rate=0.3, rates={"conv*": 0.1, "conv2": 0})
    assert rates(step(duac.load(residual_cnn()))) == [0.1, None, 0.3]


def test_node_dropout_has_a_filter_per_input_unit_or_channel():
    size = duac.size_of(duac.AttachFilters(scheme="node-dropout")(duac.load(residual_cnn())))
    assert [(layer.filters, layer.edges) for layer in size.layers] == [(2, 72), (4, 72), (36, 108)]


def test_a_dropped_unit_is_the_same_as_a_zero_input():
    source, x = mlp(1, 3), normal(1, 1)
    ir = duac.AttachFilters(scheme="node-dropout")(duac.load(source))
    outcomes = np.unique(seeded_draws(duac.export(ir, "seeded"), 20, x=x), axis=0)
    expected = [duac.interpret(duac.load(source), {"x": value})["y"] for value in (x, 0 * x)]
    np.testing.assert_allclose(outcomes, np.unique(expected, axis=0), atol=1e-6)


def test_any_partition_may_span_layers_with_a_rate_per_block():
    blocks = {"dense1": np.array([[0, 1, 2], [2, 2, 0]]), "dense2": np.array([3, 3, 1])}
    custom = duac.CustomFilters(blocks=blocks, law=duac.Independent(drop_rate=np.array([0.1, 0.2, 0.3, 0.4])))
    ir = duac.EdgeReplication(copies=5)(duac.AttachFilters(custom=(custom,))(duac.load(mlp(2, 3, 2))))
    assert (duac.size_of(ir).filters, duac.size_of(ir).edges) == (20, 60)
    assert_export_matches_oracle(ir, x=normal(4, 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"rates": {"dense9": 0.1}}, "matches no layer.*dense1"), ({"drop_rate": 0}, "no weight is left")],
)
def test_refusals(options, message):
    with pytest.raises(duac.DuacError, match=message):
        duac.AttachFilters(**options)(duac.load(mlp(2, 2)))
