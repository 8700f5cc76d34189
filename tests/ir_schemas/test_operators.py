"""What a row of the table of operators claims is true. The oracle is onnxruntime."""

from typing import get_args

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duacompiler.importing import weights
from duacompiler.ir_schemas.network import Layer
from duacompiler.ir_schemas.operators import (
    OPERATORS,
    Family,
    Operator,
    data_inputs,
    is_affine,
    lipschitz,
    operator_of,
)
from duacompiler.runtime.session import evaluate
from duacompiler.sizing.gradients import derivatives
from duacompiler.sizing.proving import intervals
from tests.networks import normal

OPSETS = {"": 21}
X = (2, 4, 2, 2)
# Operands and attributes, for operators that take more than one X. A tuple is the shape of a random operand.
CALLS = {
    **dict.fromkeys(("Add", "Sum", "Sub", "Mul", "Div", "MatMul", "Max"), ([X, X], {})),
    **dict.fromkeys(("ReduceSum", "ReduceMean", "Unsqueeze"), ([X, [1]], {})),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), ([X], {"blocksize": 2})),
    "Reshape": ([X, [4, -1]], {}),
    "Cast": ([X], {"to": 11}),
    "Split": ([X, [1, 1]], {}),
    "Expand": ([X, [3, 1, 1, 1, 1]], {}),
    "Tile": ([X, [1, 2, 1, 2]], {}),
    "Pad": ([X, [0, 1, 0, 1, 0, 0, 2, 0], ()], {}),
    "Concat": ([X, X], {"axis": 1}),
    "Gather": ([X, [1, 1, 0]], {}),
    "Slice": ([X, [1], [3], [1]], {}),
    "AveragePool": ([X], {"kernel_shape": (2, 1)}),
    "BatchNormalization": ([X, (4,), (4,), (4,), (4,)], {}),
}


def rows(claim):
    return [name for name, operator in OPERATORS.items() if claim(operator)]


def layer_of(op, count=1, **attributes):
    outputs = ("y", "z") if op == "Split" else ("y",)
    return Layer(name=op, op=op, inputs=tuple("abcde"[:count]), outputs=outputs, attributes=attributes)


def bend(layer, operands, changing, seed):
    """How far the layer is from affine, along a random line on which only `changing` move."""
    rng = np.random.default_rng(seed)

    def draw(operand):
        return rng.uniform(0.5, 2, operand).astype(np.float32) if isinstance(operand, tuple) else operand

    start = [draw(operand) for operand in operands]
    # Ends of both signs show a kink at zero.
    end = [
        -draw(o) if name in changing else v for name, o, v in zip(layer.inputs, operands, start, strict=True)
    ]
    between = [a if a is b else 0.9 * a + 0.1 * b for a, b in zip(start, end, strict=True)]
    first, last, found = (evaluate(layer, values, OPSETS)[0] for values in (start, end, between))
    return np.abs(0.9 * first + 0.1 * last - found).max()


@pytest.mark.parametrize("op", rows(lambda operator: operator.affine != "never"))
@settings(max_examples=8)
@given(data=st.data(), seed=st.integers(0, 2**16))
def test_a_layer_is_affine_exactly_where_its_row_says(op, data, seed):
    operands, attributes = CALLS.get(op, ([X], {}))
    layer = layer_of(op, len(operands), **attributes)
    changing = data.draw(st.sets(st.sampled_from(data_inputs(layer)), min_size=1))
    if is_affine(layer, changing):
        assert bend(layer, operands, changing, seed) < 1e-4
    elif op != "BatchNormalization":  # It is also affine in its gain and its shifts, which no pass needs.
        assert bend(layer, operands, changing, seed) > 1e-2


@pytest.mark.parametrize(("op", "attributes"), [("Relu", {}), ("Max", {}), ("Cast", {"to": 6})])
def test_layers_that_bend_are_not_affine(op, attributes):
    operands = [X, X] if op == "Max" else [X]
    layer = layer_of(op, len(operands), **attributes)
    assert bend(layer, operands, {"a"}, 0) > 1e-2
    assert not is_affine(layer, {"a"})


@pytest.mark.parametrize("op", rows(lambda operator: operator.lipschitz or operator.monotone))
@settings(max_examples=6)
@given(alpha=st.none() | st.floats(0.125, 4), shift=st.floats(0, 1))
def test_an_activations_slopes_are_those_of_its_row(op, alpha, shift):
    operator = OPERATORS[op]
    layer = layer_of(op, **({"alpha": alpha} if alpha and callable(operator.lipschitz) else {}))
    x = (np.arange(-12, 12, 1 / 128) + shift).astype(np.float32)
    slopes = np.diff(evaluate(layer, [x], OPSETS)[0].astype(float)) / np.diff(x.astype(float))
    assert 0.98 * lipschitz(layer) <= np.abs(slopes).max() <= lipschitz(layer) + 5e-4
    assert operator.monotone == (slopes.min() > -5e-4)


def test_a_negative_alpha_voids_the_constant():
    assert lipschitz(layer_of("LeakyRelu", alpha=-2.0)) is None


def test_each_row_names_an_operator_of_onnx():
    assert OPERATORS.keys() <= {schema.name for schema in onnx.defs.get_all_schemas()}


@pytest.mark.parametrize("module", [derivatives, intervals, weights])
def test_each_family_has_a_rule_or_is_declared_without(module):
    assert module.RULES.keys() == set(get_args(Family)) == {row.family for row in OPERATORS.values()}


def test_another_domain_may_reuse_a_name():
    assert operator_of(layer_of("Relu").replace(domain="local")).family == "other"


def test_one_row_gives_a_new_operator_its_gradient_and_its_bounds(monkeypatch):
    layer, x = layer_of("Asinh"), normal(3, 4)
    step = derivatives.Step(layer, [x], 0, np.arcsinh(x), np.ones((1, 3, 4), np.float32), OPSETS)
    site = intervals.Site(layer, [intervals.Bound(x - 1, x + 1, 0 * x)], [x], [True], x.shape, OPSETS)
    assert derivatives.layer_gradient(step, 0) is None
    assert intervals.through_layer(site) is None
    monkeypatch.setitem(OPERATORS, "Asinh", Operator("activation", lipschitz=1, monotone=True))
    np.testing.assert_allclose(derivatives.layer_gradient(step, 0)[0], (1 + x**2) ** -0.5, atol=1e-3)
    (bound,) = intervals.through_layer(site)
    np.testing.assert_allclose([bound.low, bound.high], np.arcsinh([x - 1, x + 1]), atol=1e-4)
