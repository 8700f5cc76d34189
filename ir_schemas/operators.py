"""What passes, gradients and proofs know about an operator."""

from dataclasses import dataclass
from typing import Literal

from duacompiler.ir_schemas.network import Layer


@dataclass(frozen=True)
class Operator:
    """`role` says how outputs depend on data operands; see `OPERATORS`.

    `lipschitz` is a function's constant where it has one that no attribute changes, and `monotone` says
    that it never decreases. `linear` operators commute with taking the mean, up to a constant.
    """

    role: Literal["activation", "arithmetic", "reshape", "move", "pool", "other"]
    linear: bool = False
    lipschitz: float | None = None
    monotone: bool = False


def _rows(names: str, operator: Operator) -> dict[str, Operator]:
    return dict.fromkeys(names.split(), operator)


OPERATORS: dict[str, Operator] = {
    # Activations act on each element of their first operand alone.
    **_rows("Relu Tanh Softplus Softsign Clip Atan", Operator("activation", lipschitz=1, monotone=True)),
    "Sigmoid": Operator("activation", lipschitz=0.25, monotone=True),
    "Erf": Operator("activation", lipschitz=1.1284, monotone=True),
    **_rows("LeakyRelu Elu HardSigmoid", Operator("activation", monotone=True)),
    **_rows("Abs Sin Cos", Operator("activation", lipschitz=1)),
    "Neg": Operator("activation", linear=True, lipschitz=1),
    "Gelu": Operator("activation", lipschitz=1.13),
    "Mish": Operator("activation", lipschitz=1.09),
    "HardSwish": Operator("activation", lipschitz=1.5),
    **_rows("Selu Celu Swish Exp Log Sqrt Reciprocal ThresholdedRelu", Operator("activation")),
    # Arithmetic combines broadcast operands element by element.
    **_rows("Add Sub Sum", Operator("arithmetic", linear=True)),
    **_rows("Mul Div Pow PRelu Max Min Where", Operator("arithmetic")),
    # Reshapes keep the order of the first operand's elements; moves copy elements to new places.
    **_rows("Identity Reshape Flatten Squeeze Unsqueeze Cast", Operator("reshape", linear=True)),
    **_rows(
        "Transpose Concat Slice Split Gather Expand Tile Pad DepthToSpace SpaceToDepth",
        Operator("move", linear=True),
    ),
    # Pools take a mean or a maximum within each channel.
    **_rows("AveragePool GlobalAveragePool", Operator("pool", linear=True)),
    **_rows("MaxPool GlobalMaxPool", Operator("pool")),
    **_rows("ReduceMean ReduceSum BatchNormalization", Operator("other", linear=True)),
}
RANDOM_OPERATORS = frozenset(
    ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
)
_UNKNOWN = Operator("other")


def operator_of(layer: Layer) -> Operator:
    return OPERATORS.get(layer.op, _UNKNOWN) if not layer.domain else _UNKNOWN


def data_inputs(layer: Layer) -> tuple[str, ...]:
    """The operands whose values reach the output, without shapes, axes and indices."""
    role = operator_of(layer).role
    if layer.op in ("Shape", "Size"):
        return ()
    if layer.op == "Pad":
        return tuple(name for name in layer.inputs[:3:2] if name)
    if (role in ("reshape", "move") and layer.op != "Concat") or layer.op.startswith("Reduce"):
        return layer.inputs[:1]
    return tuple(name for name in layer.inputs if name)


def lipschitz(layer: Layer) -> float | None:
    """An activation's Lipschitz constant, if it has one."""
    alpha = layer.attributes.get("alpha", {"LeakyRelu": 0.01, "Elu": 1.0, "HardSigmoid": 0.2}.get(layer.op))
    if layer.op in ("LeakyRelu", "Elu", "HardSigmoid") and isinstance(alpha, float):
        # With a negative alpha these are no longer monotone, which the table promises.
        return None if alpha < 0 else alpha if layer.op == "HardSigmoid" else max(1.0, alpha)
    return operator_of(layer).lipschitz
