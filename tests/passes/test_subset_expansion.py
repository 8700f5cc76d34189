import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import duacompiler as duac
from tests.networks import mlp, normal, parse, reference_evaluator, run
from tests.oracles import assert_export_matches_oracle, expectation

F64 = np.float64


def output(source, x):
    return duac.interpret(duac.load(source), {"x": x}, None, reference_evaluator)["y"]


def terms(ir):
    return sum(
        len(node.counts)
        for node in ir.network.nodes
        if isinstance(node, duac.Ensemble) and node.name != "constant"
    )


def joint(blocks, seed):
    return duac.Joint(table=np.random.default_rng(seed).dirichlet(np.ones(2**blocks)))


@given(
    st.sampled_from([(1, 2, 1), (2, 1, 2), (2, 2), (1, 1, 2, 1), (1, 2, 1, 1)]),
    st.sampled_from(["Relu", "Tanh", "Sigmoid"]),
    st.sampled_from([None, "Tanh", "Softplus"]),
    st.sampled_from(["dropconnect", "node-dropout"]),
    st.floats(0.05, 0.7),
    st.booleans(),
    st.integers(0, 99),
)
def test_the_expectation_is_the_source(widths, activation, last, scheme, rate, literal, seed):
    source, x = (
        mlp(*widths, activation=activation, last=last, seed=seed, dtype=F64),
        normal(3, widths[0], dtype=F64),
    )
    ir = duac.opt(source, scheme=scheme, drop_rate=rate, passes=[duac.SubsetExpansion(literal=literal)])
    np.testing.assert_allclose(expectation(ir, x=x), output(source, x), rtol=0, atol=1e-10)


@settings(max_examples=20)
@given(st.integers(0, 999), st.booleans(), st.sampled_from([None, "Tanh"]))
def test_the_expectation_is_the_source_under_dependent_filters(seed, literal, last):
    rng = np.random.default_rng(seed)
    source, x = mlp(1, 2, 1, last=last, seed=seed, dtype=F64), normal(3, 1, dtype=F64)
    numbers = rng.permutation(4) if seed % 2 else rng.permutation([0, 1, 2, 2])
    blocks = {"dense1": numbers[None, :2], "dense2": numbers[None, 2:]}
    plain = duac.AttachFilters(
        custom=(duac.CustomFilters(blocks=blocks, law=joint(numbers.max() + 1, seed)),)
    )
    ir = duac.opt(source, passes=[plain, duac.SubsetExpansion(literal=literal)])
    np.testing.assert_allclose(expectation(ir, x=x), output(source, x), rtol=0, atol=1e-10)


def test_each_subset_may_have_a_law_of_its_own():
    source, x = mlp(2, 1, 1, last="Tanh", dtype=F64), normal(3, 2, dtype=F64)

    def law(subset):
        return (
            joint(3, sum(subset)) if len(subset) % 2 else duac.Independent(drop_rate=0.1 + 0.2 * len(subset))
        )

    ir = duac.opt(source, passes=[duac.SubsetExpansion(laws=law)])
    np.testing.assert_allclose(expectation(ir, x=x), output(source, x), rtol=0, atol=1e-10)
    assert_export_matches_oracle(ir, x=x)


def test_the_oracle_sees_the_bias_of_plain_dropout():
    source, x = mlp(1, 2, 1, dtype=F64), normal(3, 1, dtype=F64)
    ir = duac.opt(source, passes=["edge-replication", "copy-averaging:copies=1"])
    assert np.abs(expectation(ir, x=x) - output(source, x)).max() > 1e-3


SMALL = {"w": normal(2, 2, dtype=F64), "v": normal(2, 1, dtype=F64), "u": normal(2, 1, seed=1, dtype=F64)}
KERNEL = {"k": normal(2, 1, 2, dtype=F64), "b": normal(2, dtype=F64), "head": normal(4, 1, dtype=F64)}
VECTOR, SIGNAL = "g (double[3, 2] x) => (double[3, K] y)", "g (double[3, 1, 3] x) => (double[3, 1] y)"


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (SIGNAL + "{ c = Conv (x, k, b)  r = Tanh (c)  f = Flatten (r)  y = MatMul (f, head) }", 6),
        (
            VECTOR
            + "{ a = MatMul (x, v)  s = Tanh (a)  c = MatMul (x, u)  t = Sigmoid (c)  y = Add (s, t) }",
            6,
        ),
        (VECTOR + "{ a = MatMul (x, v)  s = Tanh (a)  c = MatMul (x, u)  y = Mul (s, c) }", 4),
        (VECTOR + "{ a = MatMul (x, w)  s = Tanh (a)  r = Add (s, x)  y = MatMul (r, v) }", 16),
        (VECTOR + "{ a = MatMul (x, v)  y = Mul (a, a) }", 3),
    ],
    ids=["convolution", "two branches", "gate", "residual", "square"],
)
def test_other_graphs_expand_exactly_and_part_by_part_where_that_is_valid(text, count):
    source = parse(text, **SMALL, **KERNEL)
    x = normal(3, 1, 3, dtype=F64) if "Conv" in text else normal(3, 2, dtype=F64)
    ir = duac.opt(source, drop_rate=0.3, passes=["subset-expansion"])
    assert terms(ir) == count
    np.testing.assert_allclose(expectation(ir, x=x), output(source, x), rtol=0, atol=1e-10)


def test_example_5_of_the_paper():
    one = np.ones((1, 1), np.float32)
    source = parse(
        "g (float[N, 1] x) => (float[N, 1] y) { z = Gemm (x, w, b)  h = Relu (z)  y = MatMul (h, w) }",
        w=one,
        b=-one[0],
    )
    ir, x = duac.opt(source, passes=["subset-expansion"]), np.linspace(-2, 4, 13, dtype=np.float32)[:, None]
    assert [node.kind for node in ir.network.nodes] == ["ensemble"]
    explicit = duac.export(ir, "inputs")
    for f1, f2 in np.ndindex(2, 2):
        y = run(explicit, x=x, duac_filter_0=one[0] * f2, duac_filter_1=one[0] * f1)
        np.testing.assert_allclose(y, 4 * f1 * np.maximum(f2 * x - 1, 0))
    np.testing.assert_allclose(run(duac.export(ir, "mean"), x=x), 2 * np.maximum(x / 2 - 1, 0))


def test_the_literal_form_has_the_coefficients_of_proposition_9():
    (ensemble,) = duac.opt(mlp(2, 2, 1), drop_rate=0.2, passes=["subset-expansion:literal"]).network.nodes
    kept = sum(mask.sum(axis=1) for mask in ensemble.masks.values())
    np.testing.assert_allclose(ensemble.coefficients, 1.25**kept * (-0.25) ** (6 - kept))
    assert len(kept) == 64


@pytest.mark.parametrize("order", [0, 1, 2, 3])
def test_the_bias_of_order_k_falls_as_p_to_the_k_plus_one(order):
    source, x = mlp(4, 1, 1, dtype=F64), 2 * normal(5, 4, dtype=F64)

    def bias(rate):
        ir = duac.opt(source, drop_rate=rate, passes=[duac.SubsetExpansion(order=order)])
        return np.abs(expectation(ir, x=x) - output(source, x)).max()

    assert np.log2(bias(0.02) / bias(0.01)) == pytest.approx(order + 1, abs=0.15)


def test_one_hidden_layer_takes_a_term_per_unit_and_zero_weights_none():
    assert terms(duac.opt(mlp(1, 64, 1), passes=["subset-expansion"])) == 64
    sparse = parse(VECTOR + "{ a = MatMul (x, w)  y = Tanh (a) }", w=np.eye(2))
    assert terms(duac.opt(sparse, passes=["subset-expansion"])) == 2


@pytest.mark.parametrize("scheme", ["dropconnect", "node-dropout"])
def test_the_explicit_export_is_the_oracle(scheme):
    ir = duac.opt(
        mlp(2, 3, 2, activation="Softplus"),
        scheme=scheme,
        passes=["subset-expansion", "copy-averaging:copies=3"],
    )
    assert_export_matches_oracle(ir, x=normal(4, 2))


def test_too_many_terms_are_refused_with_their_number():
    with pytest.raises(duac.TooLargeError, match=r"2\^128\.0 terms.*--method replicate"):
        duac.opt(mlp(1, 64, 1), passes=["subset-expansion:literal"])
